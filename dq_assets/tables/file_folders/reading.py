"""Reads some of a version's files as a relation, under the version's columns."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
from sqlglot import exp

from dq_assets.engines.base import Engine
from dq_assets.engines.remote.files import RemoteParquet
from dq_assets.model import sql
from dq_assets.model.columns.casts import altered_by_cast
from dq_assets.model.columns.types import find_field, is_text, sql_type, storable_schema, type_name, widens
from dq_assets.model.errors import DataError, TableMovedError
from dq_assets.model.queries.nested import cast_by_name
from dq_assets.model.queries.relation import (
    FILE_COLUMN,
    ColumnStatistics,
    Derived,
    Frame,
    ParquetFiles,
    Relation,
    Stream,
    combined,
    empty,
    has_exact_bounds,
    leaf,
)
from dq_assets.tables.file_folders.manifest import FileRecord, Manifest, folder_value
from dq_assets.tables.file_folders.measuring import TableFiles
from dq_assets.tables.file_folders.storage import storage_errors
from dq_assets.tables.files.folders import PARQUET, DataFiles

Files = Mapping[str, FileRecord]
# Files are fetched and parsed this many at a time, which bounds the scratch space beside the rows' own copy.
FILES_AT_ONCE = 200
# More kinds of file than this are copied, since their union would be a very deep query.
MAX_KINDS_IN_PLACE = 20


@dataclass(frozen=True)
class RecordedStatistics:
    manifest: Manifest
    files: Sequence[FileRecord]

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    def column(self, name: str) -> ColumnStatistics:
        return combined(self.parts(name))

    def parts(self, name: str) -> list[tuple[int, ColumnStatistics]]:
        column = self.manifest.arrow_schema.field(name)
        known = [(file.rows, self.manifest.statistics_of(file, column)) for file in self.files]
        return known if has_exact_bounds(column.type) else [(rows, ColumnStatistics(one.nulls)) for rows, one in known]


@dataclass(frozen=True)
class Reader:
    table: TableFiles
    manifest: Manifest
    origin: exp.Expr

    @property
    def _schema(self) -> pa.Schema:
        return storable_schema(self.manifest.arrow_schema)

    def rows(self, files: Files) -> Relation:
        """Return the files' rows. Nothing is read until an engine asks for them."""
        name, kinds = self.table.name, defaultdict[object, dict[str, FileRecord]](dict)
        for path, file in files.items():
            kinds[file.shape, file.delimiter, self._without_values(file)][path] = file
        in_place = self.manifest.format == PARQUET and len(kinds) <= MAX_KINDS_IN_PLACE
        direct = [alike for alike in kinds.values() if in_place and not self._risky_casts(_any(alike))]
        copied = [alike for alike in kinds.values() if not in_place or self._risky_casts(_any(alike))]
        parts = [self._fitted(self._parquet(alike), alike) for alike in direct]
        if copied:
            stream = Stream(self.origin, self._schema, lambda: self._batches(copied), release=self.table.release)
            parts.append(Relation(name, leaf(stream), self._schema))
        rows, schema = reduce(Relation.union, parts or [empty(name, self._schema)]), self.manifest.arrow_schema
        # A column with no type stays so, for a rule of any type to be asked of it.
        values = [sql.named(exp.Null(), f.name) if pa.types.is_null(f.type) else sql.column(f.name) for f in schema]
        shown = Derived(self.origin, rows.select(*values), require_intact=lambda: self._require_unchanged(files))
        return Relation(name, leaf(shown), schema, RecordedStatistics(self.manifest, list(files.values())))

    def _require_unchanged(self, files: Files) -> None:
        # An object is replaced whole, and the next poll sees that. One that is read in parts is looked at again then.
        for path, file in files.items() if self.table.storage.is_local else ():
            with storage_errors(self.table.name):
                now = self.table.storage.stat(path)
            if now is None or now.stamp != file.stamp:
                raise TableMovedError(f"{self.table.location(path)} changed while it was being read; try again")

    def _own_columns(self, file: FileRecord) -> list[tuple[pa.Field, pa.Field]]:
        """Return each of the file's columns that is read, with the table's column of that name."""
        pairs = ((own, find_field(self._schema, own.name)) for own in self.manifest.schema_of(file))
        return [(own, column) for own, column in pairs if column and column.name not in file.values]

    def _without_values(self, file: FileRecord) -> tuple[str, ...]:
        """Return the columns that are read as NULL, since they have no values and a writer guessed their type."""
        pairs = self._own_columns(file) if file.blank else ()
        return tuple(own.name for own, column in pairs if own.name in file.blank and own.type != column.type)

    def _risky_casts(self, file: FileRecord) -> list[tuple[pa.Field, pa.Field]]:
        return [
            (own, column)
            for own, column in self._own_columns(file)
            if own.name not in file.blank and not widens(own.type, column.type) and not is_text(column.type)
        ]

    def _parquet(self, alike: Files, copies: list[str] | None = None) -> tuple[Relation, list[str]]:
        paths = copies or list(map(self.table.location, alike))
        size, first = sum(file.rows for file in alike.values()), _any(alike)
        files = ParquetFiles(self.origin, paths, with_file_column=bool(first.values), rows=size)
        if not copies and not self.table.storage.is_local:
            files = RemoteParquet.of(files, [self.table.remote_file(path, file.stamp) for path, file in alike.items()])
        return Relation("stored", leaf(files), self.manifest.schema_of(first)), paths

    def _fitted(self, read: tuple[Relation, list[str]], alike: Files) -> Relation:
        """Return the rows that were read from these paths under the table's columns, with their folders' values."""
        (stored, paths), first = read, _any(alike)
        absent = self._without_values(first)

        def value(column: pa.Field) -> exp.Expr:
            if column.name in first.values:
                return sql.column(column.name, "folders")
            own = find_field(stored.schema, column.name)
            if own is None or own.name in absent:
                return sql.cast(exp.Null(), sql_type(column.type))
            found = sql.column(own.name, "stored")
            if pa.types.is_nested(column.type) and own.type != column.type:
                return cast_by_name(found, own.type, column.type)
            return sql.cast(found, sql_type(column.type))

        values = [sql.named(value(column), column.name) for column in self._schema]
        query = sql.select(*values, source=stored.aliased("stored"))
        if first.values:
            named = {
                field.name: pa.array(
                    [folder_value(f.values[field.name], field.type) for f in alike.values()], field.type
                )
                for field in self._schema
                if field.name in first.values
            }
            frame = pa.table({FILE_COLUMN: paths, **named})
            folders = Relation("folders", leaf(Frame(self.origin, frame)), frame.schema)
            same_file = sql.compare(sql.column(FILE_COLUMN, "stored"), exp.EQ, sql.column(FILE_COLUMN, "folders"))
            query = query.join(folders.aliased(), on=same_file, join_type="left")
        return Relation(self.table.name, query, self._schema)

    def _batches(self, kinds: Sequence[Files]) -> Iterator[pa.RecordBatch]:
        for alike in kinds:
            paths = list(alike)
            for start in range(0, len(paths), FILES_AT_ONCE):
                some = {path: alike[path] for path in paths[start : start + FILES_AT_ONCE]}
                try:
                    yield from self._batches_of(some)
                except DataError:
                    self._require_unchanged(some)
                    raise
                self._require_unchanged(some)

    def _batches_of(self, alike: Files) -> Iterator[pa.RecordBatch]:
        table, stamps = self.table, {path: file.stamp for path, file in alike.items()}
        with storage_errors(table.name), table.on_disk(stamps) as paths, table.engine() as engine:
            if self.manifest.format == PARQUET:
                parts = [(self._parquet(alike, paths), alike)]
            else:
                parts = self._parsed(paths, alike, engine)
            for read, files in parts:
                self._require_exact(read[0], files, engine)
                for batch in engine.stream(self._fitted(read, files).select()):
                    yield batch.cast(self._schema)

    def _parsed(self, paths: list[str], alike: Files, engine: Engine) -> list[tuple[tuple[Relation, list[str]], Files]]:
        """Parse text files together, or one by one if together they would not be read as each was alone."""
        first = _any(alike)
        as_text = tuple(own.name for own, column in self._own_columns(first) if is_text(column.type))

        def parse(some: list[str]) -> Relation:
            in_folders = {key: list[str | None]() for key in first.values}  # any key asks for each row's file
            return self.table.parsed(DataFiles(self.manifest.format, some, None, in_folders), engine, as_text)

        if len(paths) > 1:
            with suppress(DataError):
                rows = parse(paths)
                own = [(one.name, one.type) for one, _ in self._own_columns(first) if one.name not in as_text]
                if all((found := find_field(rows.schema, name)) and found.type == type_ for name, type_ in own):
                    return [((rows, paths), alike)]
        return [((parse([path]), [path]), {key: alike[key]}) for path, key in zip(paths, alike, strict=True)]

    def _require_exact(self, stored: Relation, files: Files, engine: Engine) -> None:
        for own, column in self._risky_casts(_any(files)):
            altered = altered_by_cast(sql.column(own.name), own.type, column.type)
            if engine.run(stored.select(sql.literal(1), where=altered).limit(1)).num_rows:
                raise DataError(
                    f'column "{own.name}" is {type_name(own.type)} in {self.table.location(next(iter(files)))}, and '
                    f"other files make it {type_name(column.type)}, which would change a value; give them one type"
                )


def _any(alike: Files) -> FileRecord:
    return next(iter(alike.values()))
