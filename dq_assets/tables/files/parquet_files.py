"""Reads Parquet files as one relation. Where their types differ, a column takes a type that changes no value."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce

import pyarrow as pa
import pyarrow.parquet as pq
from sqlglot import exp

from dq_assets.engines.base import Engine
from dq_assets.engines.footers import FooterStatistics, read_footer
from dq_assets.engines.remote.files import RemoteFile, RemoteParquet, at_once
from dq_assets.model import sql
from dq_assets.model.columns.casts import altered_by_cast, common_type
from dq_assets.model.columns.types import CAST_IT, find_field, loses_meaning, nested_types, type_name
from dq_assets.model.errors import DataError
from dq_assets.model.queries.relation import ParquetFiles, Relation, leaf
from dq_assets.tables.files.folders import DataFiles, suffix
from dq_assets.tables.files.frames import require_distinct_names


class ParquetReader:
    """Reads Parquet files as one relation. It opens every footer first, so that a bad file is named at once."""

    def __init__(self, name: str, files: DataFiles) -> None:
        self._name, self._files = name, files
        self._statistics = FooterStatistics(files.paths)
        try:
            if files.remote:
                self._statistics.footers = at_once(_remote_footer, files.remote)
            footers = self._statistics.footers
        except DataError as error:
            if all(suffix(path) == ".parquet" for path in files.paths):
                raise
            raise DataError(f"{error} If it is text, end its name with .csv or .jsonl") from None
        self.alike = self._statistics.alike
        kinds: dict[tuple[pa.Schema, tuple[str, ...]], list[str]] = defaultdict(list)
        if self.alike:
            kinds[_kind(footers[0])] = files.paths
        else:
            for path, footer in zip(files.paths, footers, strict=True):
                kinds[_kind(footer)].append(path)
        self._groups = [(schema, paths) for (schema, _), paths in kinds.items()]
        for schema, paths in self._groups:
            require_distinct_names(f"{name} in {paths[0]}", schema.names)

    @property
    def origin(self) -> exp.Expr:
        """Return the SQL with which a person would read the same files in DuckDB."""
        pattern, paths = self._files.pattern, self._files.paths
        named = sql.literal(pattern) if pattern else exp.Array(expressions=list(map(sql.literal, paths)))
        options = [] if self.alike else [exp.EQ(this=exp.var("union_by_name"), expression=exp.true())]
        return exp.Table(this=sql.call("read_parquet", named, *options))

    def require_exact(self) -> None:
        """Refuse a column that an engine reads as other values than were written, such as a duration as a number."""
        for schema, paths in self._groups:
            for field in schema:
                if type_ := next(filter(loses_meaning, nested_types(field.type)), None):
                    raise DataError(f'{paths[0]}: column "{field.name}": the type {type_} is not supported; {CAST_IT}')
        for path, footer in zip(self._files.paths, self._statistics.footers, strict=True):
            for column in footer.schema:
                if column.physical_type == "INT96" and _has_nanoseconds(path, column.path):
                    raise DataError(f'{path}: column "{column.path}" has nanoseconds; round it to microseconds')

    def rows(self, engine: Engine) -> Relation:
        parts = {paths[0]: self._part(paths, engine) for _, paths in self._groups}
        if len(parts) == 1:
            (only,) = parts.values()
            return Relation(self._name, only.tree, only.schema, self._statistics)
        names = {name.lower(): name for part in reversed(parts.values()) for name in part.schema.names}
        ordered = dict.fromkeys(names[name.lower()] for part in parts.values() for name in part.schema.names)
        schema = pa.schema([(name, _shared_type(name, parts, engine)) for name in ordered])
        selects = [part.project(schema, _blanks(part, schema)).select() for part in parts.values()]
        return Relation(self._name, _union(selects), schema, self._statistics).shown_as(self.origin)

    def _part(self, paths: list[str], engine: Engine) -> Relation:
        size = self._statistics.rows * len(paths) // len(self._files.paths)
        with_file = bool(self._files.partitions)
        files = ParquetFiles(self.origin, paths, with_file_column=with_file, alike=True, rows=size)
        if remote := {file.location: file for file in self._files.remote}:
            files = RemoteParquet.of(files, [remote[path] for path in paths])
        rows = leaf(files)
        return Relation(self._name, rows, engine.describe(sql.select(source=rows)))


def _remote_footer(file: RemoteFile) -> pq.FileMetaData:
    with file.owner.errors(file.location):
        return read_footer(file.footer())


def _kind(footer: pq.FileMetaData) -> tuple[pa.Schema, tuple[str, ...]]:
    """Return a key that is equal for files that can be read together with no cast."""
    return footer.schema.to_arrow_schema().remove_metadata(), tuple(column.physical_type for column in footer.schema)


def _has_nanoseconds(path: str, column: str) -> bool:
    """Say whether an INT96 timestamp of Hive or Impala has nanoseconds, which an engine would cut off."""
    import pyarrow.compute as pc  # slow to import, and seldom needed

    def counts(unit: str) -> Iterator[pa.Array]:
        with pq.ParquetFile(path, coerce_int96_timestamp_unit=unit) as file:
            for batch in file.iter_batches(columns=[column]):
                values = batch.column(0)
                while pa.types.is_nested(values.type):
                    values = (
                        values.field(values.type.num_fields - 1) if pa.types.is_struct(values.type) else values.values
                    )
                yield values.cast(pa.int64())

    # Beyond the year 2262 both sides wrap around alike.
    pairs = zip(counts("ns"), counts("us"), strict=True)
    return any(not fine.equals(pc.multiply(coarse, 1000)) for fine, coarse in pairs)


def _union(selects: list[exp.Select]) -> exp.Expr:
    """Join the queries as a balanced tree of unions, since a chain of hundreds would be too deep to parse."""
    if len(selects) == 1:
        return selects[0]
    halves = selects[: len(selects) // 2], selects[len(selects) // 2 :]
    top, rest = (exp.Subquery(this=_union(half)) for half in halves)
    return exp.Union(this=top, expression=rest, distinct=False)


def _blanks(part: Relation, schema: pa.Schema) -> dict[str, exp.Expr]:
    """Return NULL for each column whose type cannot be cast. Such a column has no values."""
    own = {field.name: found.type for field in schema if (found := find_field(part.schema, field.name))}
    return {name: exp.Null() for name, type_ in own.items() if common_type(type_, schema.field(name).type) is None}


def _shared_type(name: str, parts: dict[str, Relation], engine: Engine) -> pa.DataType:
    columns = {path: part.column(name) for path, part in parts.items() if find_field(part.schema, name)}

    def has_row(path: str, condition: exp.Expr) -> bool:
        return bool(engine.run(parts[path].select(sql.literal(1), where=condition).limit(1)).num_rows)

    if len({column.type for column in columns.values()}) > 1:
        # Writers guess the type of a column that has no values.
        filled = {path: column for path, column in columns.items() if has_row(path, sql.not_null(column.sql))}
        columns = filled or dict([next(iter(columns.items()))])
    shared = _common(column.type for column in columns.values())
    if shared is None or any(
        column.type != shared and has_row(path, altered_by_cast(column.sql, column.type, shared))
        for path, column in columns.items()
    ):
        examples = {column.type: path for path, column in columns.items()}
        found = " and ".join(f"{type_name(type_)} in {path}" for type_, path in list(examples.items())[:3])
        raise DataError(f'column "{name}" is {found}, and no type holds all its values; write the files with one type')
    return shared


def _common(types: Iterable[pa.DataType]) -> pa.DataType | None:
    return reduce(lambda one, other: None if one is None else common_type(one, other), types)
