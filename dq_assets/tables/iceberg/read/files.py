"""Reads an Iceberg table's data files as a relation, less the rows that its delete files remove."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, Table
from sqlglot import exp

from dq_assets.engines.footers import read_footer
from dq_assets.engines.remote.deletes import has_positions, remaining_rows
from dq_assets.engines.remote.files import RemoteFiles, RemoteParquet
from dq_assets.model.errors import DataError, UnsupportedTableError
from dq_assets.model.privacy.masking import without_secrets
from dq_assets.model.queries.relation import FILE_COLUMN, ParquetFiles, Relation, Stream, empty, leaf
from dq_assets.model.wording import counted
from dq_assets.tables.base import local_path
from dq_assets.tables.iceberg.errors import lake_errors
from dq_assets.tables.iceberg.read import projection
from dq_assets.tables.iceberg.read.delete_index import equality_deletes
from dq_assets.tables.iceberg.read.direct import (
    StoredNames,
    engine_can_project,
    has_ids,
    named_values,
    repeats_partition,
    stored_names,
    zones_agree,
)
from dq_assets.tables.iceberg.read.equality import EqualityJoin
from dq_assets.tables.iceberg.read.formats import deleted_positions, stored_batches
from dq_assets.tables.iceberg.read.projection import arrow_schema
from dq_assets.tables.iceberg.read.statistics import ManifestStatistics, contradicts_partition
from dq_assets.tables.intact import require_intact

KEPT_DELETE_FILES = 32


def require_distinct_names(name: str, schema: Schema) -> None:
    """Refuse column names that differ only in case, since a rule could read the wrong column."""
    for siblings in (schema.fields, *(projection.members(one.field_type) for one in projection.all_fields(schema))):
        seen: dict[str, str] = {}
        for field in siblings:
            if (other := seen.setdefault(field.name.lower(), field.name)) != field.name:
                raise UnsupportedTableError(
                    f'{name} has the columns "{other}" and "{field.name}", whose names differ only in case, '
                    "so SQL cannot tell them apart; rename one of them"
                )


def remote_files(name: str, table: Table) -> RemoteFiles:
    """Return a reader of the table's files in an object store, which has fetched nothing yet."""
    return RemoteFiles(lambda location: table.io.new_input(location).open(), partial(_errors, name, "data"))


@contextmanager
def _errors(name: str, kind: str, path: str) -> Iterator[None]:
    subject = without_secrets(f"{name}: the {kind} file {path}")
    try:
        with lake_errors(subject):
            yield
    except projection.ProjectionError as error:
        raise DataError(f"{subject} {error}") from None


def read_files(
    name: str,
    table: Table,
    schema: Schema,
    tasks: Sequence[FileScanTask],
    origin: exp.Expr,
    remote: RemoteFiles | None = None,
    *,
    with_file: bool = False,
) -> Relation:
    """Return the files' rows, with their deletes applied. `with_file` adds each row's path, in FILE_COLUMN."""
    require_distinct_names(name, schema)
    files, shown = _Files(name, table, origin, remote), _columns(schema, with_file)
    parts = []
    if plain := [task for task in tasks if not equality_deletes(task)]:
        parts.append(files.read(schema, plain, with_file))
    if with_equality_deletes := [task for task in tasks if equality_deletes(task)]:
        parts.append(EqualityJoin(name, table.metadata, schema, with_equality_deletes, files.read).remaining(shown))
    rows = reduce(Relation.union, parts or [empty(name, shown)])
    if len(parts) != 1 or not isinstance(rows.tree, exp.Table):
        rows = rows.shown_as(origin)
    exact = not with_file and not with_equality_deletes and not any(task.delete_files for task in tasks)
    if exact and table.name_mapping():  # a partition value takes the place of a column that has no field id
        exact = not any(contradicts_partition(table.metadata, schema, task.file) for task in tasks)
    statistics = ManifestStatistics([task.file for task in tasks], schema, shown) if exact else None
    return Relation(name, rows.tree, shown, statistics)


def read_deleted(name: str, table: Table, schema: Schema, tasks: Sequence[FileScanTask], origin: exp.Expr) -> Relation:
    """Return the rows that the tasks' equality deletes remove."""
    join = EqualityJoin(name, table.metadata, schema, tasks, _Files(name, table, origin).read)
    return join.deleted(arrow_schema(schema)).shown_as(origin)


def _columns(schema: Schema, with_file: bool) -> pa.Schema:
    columns = arrow_schema(schema)
    return columns.append(pa.field(FILE_COLUMN, pa.string())) if with_file else columns


@dataclass(frozen=True)
class _CheckedPaths(Sequence[str]):
    """Checks the files when an engine asks for their paths. Most relations are pruned first, or never read."""

    paths: Sequence[str]
    check: Callable[[], object]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, at: Any) -> Any:
        self.check()
        return self.paths[at]


class _Files:
    """Reads data files. An engine reads plain Parquet itself, by field id; the rest is projected here and streamed."""

    def __init__(self, name: str, table: Table, origin: exp.Expr, remote: RemoteFiles | None = None) -> None:
        self._name, self._table, self._origin = name, table, origin
        self._remote = remote or remote_files(name, table)
        self._names = list(table.name_mapping() or ())

    def read(self, schema: Schema, tasks: Sequence[FileScanTask], with_file: bool) -> Relation:
        """Return the files' rows with position deletes applied, but not equality deletes."""
        name, shown = self._name, _columns(schema, with_file)
        fields = list(projection.all_fields(schema))
        defaults = {field.field_id for field in fields if field.initial_default is not None}
        by_id = engine_can_project(fields)

        def filled(task: FileScanTask) -> set[int]:
            return defaults | projection.identity_values(self._table.metadata, task.file).keys()

        paths = {
            id(task): path
            for task in tasks
            if by_id and (path := _direct_path(task, schema, filled(task), bool(self._names)))
        }
        indirect = [task for task in tasks if id(task) not in paths]
        parts, layouts = [], cache(lambda: self._checked_layouts(tasks))

        def stream(part: Sequence[FileScanTask]) -> Stream:
            batches = partial(self._batches, schema, part, shown)
            return Stream(self._origin, shown, batches, require_intact=layouts, release=self._remote.release)

        @cache
        def in_parts() -> exp.Expr:
            layouts()  # an engine would not notice a file with fewer rows than the table lists
            ranged, rest = self._in_parts(schema, indirect, filled, with_file)
            streamed = [Relation(name, leaf(stream(rest)), shown)] if rest else []
            return reduce(Relation.union, ranged + streamed).select()

        if paths:
            direct = [task for task in tasks if id(task) in paths]
            own = cache(lambda: self._checked_layouts(direct)) if indirect else layouts
            files = ParquetFiles(
                self._origin,
                _CheckedPaths(list(paths.values()), own),
                schema_to_pyarrow(schema),
                with_file,
                rows=sum(task.file.record_count for task in direct),
                substitute=cache(lambda: None if all(zones_agree(one, schema) for one in own()) else stream(direct)),
                require_intact=layouts,
            )
            parts.append(Relation(name, leaf(files), shown))
        if indirect:
            is_remote = by_id and not all(local_path(task.file.file_path) for task in indirect)
            streamed = replace(stream(indirect), in_parts=in_parts if is_remote else None)
            parts.append(Relation(name, leaf(streamed), shown))
        return reduce(Relation.union, parts)

    def _open(self, location: str) -> Any:
        return self._remote.connect(location) if local_path(location) else self._remote.file(location).open()

    def _footer(self, location: str) -> Any:
        return self._remote.connect(location) if local_path(location) else self._remote.file(location).footer()

    def _in_parts(
        self, schema: Schema, tasks: Sequence[FileScanTask], filled: Callable[[FileScanTask], set[int]], with_file: bool
    ) -> tuple[list[Relation], list[FileScanTask]]:
        """Return the rows of the remote files that DuckDB can read in parts, and the other files."""
        # Those that are read by field id are under the empty key.
        alike: dict[StoredNames | None, list[FileScanTask]] = defaultdict(list)
        for task in tasks:
            alike[self._way_to_read(schema, task, filled(task))].append(task)
        rest, parts, shown = alike.pop(None, []), [], _columns(schema, with_file)
        deleted = self._deletes()
        for names, some in alike.items():
            locations, ids = [task.file.file_path for task in some], None if names else schema_to_pyarrow(schema)
            files = list(map(self._remote.file, locations))
            source = RemoteParquet(self._origin, locations, ids, with_file, files=files)
            rows = Relation(self._name, remaining_rows(source, list(map(deleted, some))), shown)
            values = named_values((*names, *[FILE_COLUMN] * with_file), shown) if names else []
            parts.append(Relation(self._name, rows.select(*values), shown))
        return parts, rest

    def _way_to_read(self, schema: Schema, task: FileScanTask, filled: set[int]) -> StoredNames | None:
        """Return no names for a remote file that is read by id, those by which it is read, or None for neither."""
        file = task.file
        if file.file_format != FileFormat.PARQUET or local_path(file.file_path):
            return None
        with _errors(self._name, "data", file.file_path):
            layout = read_footer(self._footer(file.file_path)).schema.to_arrow_schema()
        if not has_positions([*layout.names, *schema.column_names]):
            return None
        if has_ids(layout, schema, filled):
            return ()
        if not repeats_partition(self._table.metadata, schema, file):
            return None
        return stored_names(layout, schema, self._names, filled)

    def _deletes(self) -> Callable[[FileScanTask], pa.ChunkedArray]:
        """Return a function that gives the numbers of a file's deleted rows. It keeps the last few delete files."""

        @lru_cache(KEPT_DELETE_FILES)
        def positions(file: DataFile) -> dict[str, Sequence[pa.Array]]:
            with _errors(self._name, "delete", file.file_path):
                return deleted_positions(self._table.io, file, self._open)

        def deleted(task: FileScanTask) -> pa.ChunkedArray:
            found = [one for file in task.delete_files for one in positions(file).get(task.file.file_path, ())]
            return pa.chunked_array(found, "int64")

        return deleted

    def _batches(self, schema: Schema, tasks: Sequence[FileScanTask], shown: pa.Schema) -> Iterator[pa.RecordBatch]:
        for task, deleted in zip(tasks, map(self._deletes(), tasks), strict=True):
            path, start = task.file.file_path, 0
            partition = projection.identity_values(self._table.metadata, task.file)
            with _errors(self._name, "data", path):
                for batch in stored_batches(self._table.io, task.file, self._open):
                    arrays = projection.project(batch.to_struct_array(), schema.fields, self._names, partition)
                    paths = [pa.repeat(path, batch.num_rows)] if len(shown) > len(arrays) else []
                    rows, end = pa.record_batch(arrays + paths, schema=shown), start + batch.num_rows
                    near = deleted.filter(pc.and_(pc.greater_equal(deleted, start), pc.less(deleted, end)))
                    yield rows.filter(pc.invert(pc.is_in(pa.arange(start, end), near))) if len(near) else rows
                    start = end
                if start != task.file.record_count:
                    raise projection.ProjectionError(
                        f"has {counted(start, 'row')}, where the table lists {task.file.record_count:,}"
                    )

    def _checked_layouts(self, tasks: Sequence[FileScanTask]) -> list[pa.Schema]:
        """Return the schemas that the Parquet files have, and raises DataError if a file is missing or damaged."""
        io, sound = self._table.io, list[pq.ParquetSchema]()

        def require_ids(path: str, footer: pq.FileMetaData) -> None:
            if not any(map(footer.schema.equals, reversed(sound))):
                with _errors(self._name, "data", path):
                    projection.require_ids(footer.schema.to_arrow_schema(), self._names)
                sound.append(footer.schema)

        listed = {
            one.file.file_path: one.file.record_count for one in tasks if one.file.file_format == FileFormat.PARQUET
        }
        with lake_errors(self._name):
            require_intact(self._name, listed, self._footer, require_ids)
            for path in {task.file.file_path for task in tasks} - listed.keys():
                if not io.new_input(path).exists():
                    raise DataError(without_secrets(f"{self._name}: the data file {path} is missing"))
        return [one.to_arrow_schema() for one in sound]


def _direct_path(task: FileScanTask, schema: Schema, filled: set[int], is_mapped: bool) -> str | None:
    """Return the file's path if an engine that reads it by field id gets exactly its rows, and otherwise None.

    `filled` are the fields that are not NULL in a file that lacks them. Only a table with a name mapping has files
    that were not written for it.
    """
    file, path = task.file, local_path(task.file.file_path)
    if path is None or task.delete_files or file.file_format != FileFormat.PARQUET:
        return None
    if not is_mapped and filled.issubset(file.column_sizes or ()):
        return path
    try:
        layout = read_footer(path).schema.to_arrow_schema()
    except (pa.ArrowException, OSError):
        return None  # reading its rows will say what is wrong
    return path if has_ids(layout, schema, filled) else None
