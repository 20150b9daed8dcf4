"""Plans and reads the files of an Iceberg table at one snapshot."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyiceberg.expressions import And, BooleanExpression, GreaterThanOrEqual, LessThan
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, Table
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.types import NestedField, UUIDType
from sqlglot import exp

from dq_assets.engines.base import EngineChoice
from dq_assets.engines.remote.files import RemoteFiles
from dq_assets.model import sql
from dq_assets.model.columns.types import sql_type
from dq_assets.model.queries.relation import ColumnStatistics, Relation, RemoteTable, empty
from dq_assets.tables.base import MIN_FILES_TO_PRUNE, Span, at_version
from dq_assets.tables.iceberg.errors import lake_errors
from dq_assets.tables.iceberg.read.delete_index import file_state
from dq_assets.tables.iceberg.read.direct import repeats_partition
from dq_assets.tables.iceberg.read.files import read_files, remote_files
from dq_assets.tables.iceberg.read.manifests import Manifests
from dq_assets.tables.iceberg.read.projection import NANOSECONDS, arrow_schema, identity_values
from dq_assets.tables.iceberg.read.statistics import file_statistics, may_hold, partition_statistics

NO_SNAPSHOT = "0"
# Each plan goes through all manifests, so after this many the table is planned once and its files are picked by bounds.
MAX_PLANS = 4


@dataclass(frozen=True)
class SnapshotReader:
    name: str
    table: Table
    snapshot: Snapshot | None
    # The source's engine, if it reads snapshots by itself.
    server: EngineChoice | None = None
    manifests: Manifests = field(default_factory=Manifests, repr=False, compare=False)
    # Those of the reader that this one was made from, so that the two fetch no file twice.
    shared_files: RemoteFiles | None = field(default=None, repr=False, compare=False, kw_only=True)
    _plans: dict[BooleanExpression | None, list[FileScanTask]] = field(default_factory=dict, init=False, repr=False)
    _bounds: dict[str, list[ColumnStatistics]] = field(default_factory=dict, init=False, repr=False)

    def at(self, snapshot: Snapshot | None) -> "SnapshotReader":
        return SnapshotReader(self.name, self.table, snapshot, manifests=self.manifests, shared_files=self._remote)

    @cached_property
    def _remote(self) -> RemoteFiles:
        return self.shared_files or remote_files(self.name, self.table)

    @property
    def version(self) -> str:
        return str(self.snapshot.snapshot_id) if self.snapshot else NO_SNAPSHOT

    @cached_property
    def iceberg_schema(self) -> Schema:
        if self.snapshot is None or self.snapshot.snapshot_id == self.table.metadata.current_snapshot_id:
            return self.table.schema()
        return self.table.schemas().get(self.snapshot.schema_id or 0, self.table.schema())

    @cached_property
    def schema(self) -> pa.Schema:
        return arrow_schema(self.iceberg_schema)

    @cached_property
    def _shape(self) -> Relation:
        return empty(self.name, self.schema)

    @property
    def origin(self) -> exp.Expr:
        return at_version(self.name, int(self.version))

    def tasks(self, span: Span | None = None) -> list[FileScanTask]:
        """Return the files that may hold rows of the span, or of the whole table, each with its deletes."""
        if self.snapshot is None or (span and not span.partitions):
            return []
        wanted = self._file_filter(span) if span else None
        if wanted not in self._plans:
            if span and wanted is not None and len(self._plans) >= MAX_PLANS:
                return self._overlapping(span)
            with lake_errors(self.name):
                self._plans[wanted] = self.manifests.plan(self.table, self.snapshot, wanted)
        return self._plans[wanted]

    def _overlapping(self, span: Span) -> list[FileScanTask]:
        column, tasks = span.partitioning.column_of(self._shape), self.tasks()
        if column.name not in self._bounds:
            stored = self.iceberg_schema.find_field(column.name)
            self._bounds[column.name] = [
                partition_statistics(self.table.metadata, task.file, stored, column.type) for task in tasks
            ]
        overlaps = span.overlap_test(column.type)
        return [task for task, known in zip(tasks, self._bounds[column.name], strict=True) if overlaps(known)]

    def _file_filter(self, span: Span) -> BooleanExpression | None:
        column = span.partitioning.column_of(self._shape)
        stored = self.iceberg_schema.find_field(column.name)
        if self.table.schema().find_column_name(stored.field_id) != column.name:
            return None  # renamed since, and another column may have its name; the row filter still applies
        types = {
            one.find_type(stored.field_id) for one in self.table.metadata.schemas if stored.field_id in one.field_ids
        }
        if len(types) > 1 or isinstance(stored.field_type, NANOSECONDS) or span.is_open_ended:
            return None  # PyIceberg cannot compare with the bounds of these
        low, high = span.bounds(column.type)
        # As Any: PyIceberg's annotations do not describe these constructors.
        ends: tuple[tuple[Any, Any], ...] = ((GreaterThanOrEqual, low), (LessThan, high))
        return And(*(compare(column.name, end.isoformat()) for compare, end in ends))

    def lies_within(self, task: FileScanTask, span: Span) -> bool:
        """Say whether the manifest shows that every row of the file is in one partition of the span."""
        column = span.partitioning.column_of(self._shape)
        known = file_statistics(task.file, self.iceberg_schema.find_field(column.name), column.type)
        return span.encloses(known, column.type)

    def read(
        self, tasks: Sequence[FileScanTask], origin: exp.Expr | None = None, *, with_file: bool = False
    ) -> Relation:
        with lake_errors(self.name):
            schema = self.iceberg_schema
            rows = read_files(
                self.name, self.table, schema, tasks, origin or self.origin, self._remote, with_file=with_file
            )
        if tasks and self.server:
            return rows.with_remote(lambda: self._remote_table(tasks, rows.schema))

        def prune(name: str, low: Any, high: Any) -> Relation:
            stored, type_ = schema.find_field(name), self.schema.field(name).type
            metadata, is_mapped = self.table.metadata, bool(self.table.name_mapping())

            def has_other_values(file: DataFile) -> bool:
                """Say whether the column may be read from the file's partition, so that its bounds say nothing."""
                is_filled = is_mapped and stored.field_id in identity_values(metadata, file)
                return is_filled and not repeats_partition(metadata, schema, file)

            near = [one for one in tasks if may_hold(one.file, stored, type_, low, high) or has_other_values(one.file)]
            return self.read(near, origin, with_file=with_file)

        return replace(rows, prune=prune) if len(tasks) >= MIN_FILES_TO_PRUNE else rows

    def _remote_table(self, tasks: Sequence[FileScanTask], columns: pa.Schema) -> RemoteTable | None:
        """Describe the files for the server to read, or return None if no snapshot that it can read has them all."""
        assert self.snapshot
        if tasks is self._plans.get(None):
            return self._as_of(self.snapshot, None, columns)
        if {id(task) for plan in self._plans.values() for task in plan}.issuperset(map(id, tasks)):
            return self._as_of(self.snapshot, tasks, columns)
        # Files that were since removed or compacted are still in an earlier snapshot.
        wanted = set(map(file_state, tasks))
        for snapshot in self.history()[:MAX_PLANS]:
            holder = self if snapshot == self.snapshot else self.at(snapshot)
            if wanted <= set(map(file_state, holder.tasks())):
                return self._as_of(snapshot, tasks, columns)
        return None

    def _as_of(
        self, snapshot: Snapshot, tasks: Sequence[FileScanTask] | None, columns: pa.Schema
    ) -> RemoteTable | None:
        """Describe files of a snapshot, or with None all, for the server. Returns None if it would misread them."""
        assert self.server
        # A snapshot is read in the schema that it was written in, so columns are matched by id.
        then = self.table.schemas().get(snapshot.schema_id or 0, self.table.schema())
        stored = {one.field_id: one for one in then.fields}
        values: list[exp.Expr] = [exp.Null() for _ in columns]
        for at, wanted in enumerate(self.iceberg_schema.fields):
            if (value := _remote_value(wanted, stored.get(wanted.field_id), columns.types[at])) is None:
                return None
            values[at] = value
        *namespace, name = self.table.name()
        files = None if tasks is None else [task.file.file_path for task in tasks]
        url, catalog = self.server.options["url"], self.server.options["catalog"]
        return RemoteTable(url, catalog, ".".join(namespace), name, columns, values, snapshot.snapshot_id, files)

    def rows(self, span: Span | None = None) -> Relation:
        tasks = self.tasks(span)
        if span is None:
            return self.read(tasks)
        inside = span.contains(self._shape)
        if all(self.lies_within(task, span) for task in tasks):
            return self.read(tasks, sql.select(source=self.origin, where=inside))
        return self.read(tasks).filter(inside)

    def history(self) -> list[Snapshot]:
        """Return this snapshot and its ancestors that have not expired, newest first."""
        return self._ancestry(int(self.version))

    def _ancestry(self, snapshot_id: int | None) -> list[Snapshot]:
        by_id = {snapshot.snapshot_id: snapshot for snapshot in self.table.metadata.snapshots}
        chain = []
        while snapshot := by_id.get(snapshot_id or 0):
            chain.append(snapshot)
            snapshot_id = snapshot.parent_snapshot_id
        return chain


def _remote_value(field: NestedField, stored: NestedField | None, type_: pa.DataType) -> exp.Expr | None:
    """Return the server's SQL for a field that a snapshot has as `stored`, or None if no SQL gives its values."""
    if stored is None:
        return sql.cast(exp.Null(), sql_type(type_)) if field.initial_default is None else None
    column = sql.column(stored.name)
    if not field.field_type.is_primitive:  # the cast restores the case of members' names
        return sql.cast(column, sql_type(type_)) if stored.field_type == field.field_type else None
    same = stored.field_type == field.field_type and not isinstance(field.field_type, UUIDType)
    return column if same else sql.cast(column, sql_type(type_))
