"""Presents one snapshot of an Iceberg table, with its changes, loads and batches."""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate, takewhile

from pyiceberg.schema import index_by_name
from pyiceberg.table import FileScanTask
from pyiceberg.table.snapshots import Operation
from pyiceberg.transforms import (
    BucketTransform,
    DayTransform,
    HourTransform,
    IdentityTransform,
    MonthTransform,
    VoidTransform,
    YearTransform,
)
from pyiceberg.types import DateType

from dq_assets.engines.base import Engine
from dq_assets.model.partition import Grain, Partitioning
from dq_assets.model.queries.relation import Relation
from dq_assets.model.table import TableSpec
from dq_assets.tables.base import Changes, KeyedCommit, Load, Span
from dq_assets.tables.commit_log import Commit, writer_in
from dq_assets.tables.committed_batches import committed_versions, keyed_commits
from dq_assets.tables.file_history import FileHistory, Sought
from dq_assets.tables.iceberg.errors import lake_errors
from dq_assets.tables.iceberg.read import changes
from dq_assets.tables.iceberg.read.files import require_distinct_names
from dq_assets.tables.iceberg.read.history import IcebergHistory
from dq_assets.tables.iceberg.read.loads import load_times, loads
from dq_assets.tables.iceberg.read.reader import NO_SNAPSHOT, SnapshotReader
from dq_assets.tables.iceberg.read.snapshots import (
    KEY_PROPERTY,
    NEW_ROWS_PROPERTY,
    batch_of,
    operation,
    summary_count,
    write_id,
)

# A batch's files are named with a version 5 UUID. Other writers, and files of carried rows, use random ones.
_WRITE_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-5[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}(?=\.parquet$)")
_GRAINS: dict[type, Grain] = {
    HourTransform: "hour",
    DayTransform: "day",
    MonthTransform: "month",
    YearTransform: "month",
}


@dataclass(frozen=True)
class IcebergVersion(SnapshotReader):
    """A snapshot of an Iceberg table, with what its history says about changes, loads and batches."""

    @cached_property
    def column_ids(self) -> Mapping[str, str]:
        return {name.lower(): str(field_id) for name, field_id in index_by_name(self.iceberg_schema).items()}

    @cached_property
    def renamed_columns(self) -> Mapping[str, str]:
        schemas = sorted(self.table.metadata.schemas, key=lambda schema: schema.schema_id)
        if len(schemas) == 1:
            return {}
        former = {name.lower(): field_id for schema in schemas for name, field_id in index_by_name(schema).items()}
        gone = {name: field_id for name, field_id in former.items() if name not in self.column_ids}
        return {name: now for name, field_id in gone.items() if (now := self.iceberg_schema.find_column_name(field_id))}

    @property
    def partitioning(self) -> Partitioning | None:
        schema = self.table.schema()
        for part in self.table.spec().fields:
            column = schema.find_column_name(part.source_id)
            is_date = column and isinstance(schema.find_type(column), DateType)
            by_date = is_date and isinstance(part.transform, IdentityTransform)
            if column and (grain := "day" if by_date else _GRAINS.get(type(part.transform))):
                return Partitioning(column=column, grain=grain)
        return None

    @property
    def partition_columns(self) -> list[str]:
        # Buckets only spread rows over files: nobody writes one bucket at a time.
        parts = [p for p in self.table.spec().fields if not isinstance(p.transform, BucketTransform | VoidTransform)]
        return [name for part in parts if (name := self.table.schema().find_column_name(part.source_id))]

    @property
    def checkpoint(self) -> str:
        return self.version

    @property
    def properties(self) -> Mapping[str, str]:
        return self.table.properties

    def require_readable(self) -> None:
        require_distinct_names(self.name, self.iceberg_schema)

    def newest_rows(self, most: int) -> Relation | None:
        if sum(task.file.record_count for task in self.tasks()) <= most:
            return None
        # A plan lists the newest manifests first.
        totals = accumulate((task.file.record_count for task in self.tasks()), initial=0)
        return self.read([task for task, before in zip(self.tasks(), totals, strict=False) if before < most])

    def changes_since(self, checkpoint: str, table: TableSpec, engine: Engine) -> Changes:
        snapshot = self.table.snapshot_by_id(int(checkpoint)) if checkpoint.isdigit() else None
        then = self.at(snapshot) if snapshot or checkpoint == NO_SNAPSHOT else None
        with lake_errors(self.name):
            return changes.changes_since(self, then)

    def loads(self, since: str | None = None) -> list[Load]:
        with lake_errors(self.name):
            return loads(self, since)

    def commits_since(self, checkpoint: str | None) -> list[Commit]:
        later = takewhile(lambda snapshot: str(snapshot.snapshot_id) != checkpoint, self.history())
        return [
            Commit(
                str(one.snapshot_id),
                datetime.fromtimestamp(one.timestamp_ms / 1000, UTC),
                writer_in(one.summary.additional_properties if one.summary else {}),
            )
            for one in reversed(list(later))
            if operation(one) is not Operation.REPLACE
        ]

    @cached_property
    def _commit_times(self) -> list[datetime]:
        with lake_errors(self.name):
            return load_times(self)

    def commit_times(self) -> list[datetime]:
        return list(self._commit_times)

    def written_by(self, batch_id: str) -> Relation:
        mark = str(write_id(batch_id))
        return self.read([task for task in self.tasks() if mark in task.file.file_path])

    @cached_property
    def _commits(self) -> dict[str | None, str]:
        made = {batch_of(one): str(one.snapshot_id) for one in reversed(self.history())}
        versions = {str(one.snapshot_id) for one in self.history()}
        # A promotion that only moves main makes no snapshot that could name its batch.
        for batch_id, version in committed_versions(self.properties).items():
            if version in versions:
                made.setdefault(batch_id, version)
        return made

    def commit_of(self, batch_id: str) -> str | None:
        return self._commits.get(batch_id)

    def file_history(self, sought: Sought, batch_ids: Iterable[str]) -> FileHistory | None:
        return IcebergHistory(self, sought, batch_ids)

    def untraced_rows(self, batch_ids: Iterable[str] | None, span: Span | None) -> Relation:
        wanted = None if batch_ids is None else {str(write_id(batch_id)) for batch_id in batch_ids}

        def is_traced(task: FileScanTask) -> bool:
            found = _WRITE_ID.search(task.file.file_path)
            return found is not None and (wanted is None or found[0] in wanted)

        rows = self.read([task for task in self.tasks(span) if not is_traced(task)])
        return rows.filter(span.contains(rows) if span else None)

    def only_grew_since(self, version: str) -> bool:
        history = self.history()
        later = list(takewhile(lambda snapshot: str(snapshot.snapshot_id) != version, history))
        keeping = (Operation.APPEND, Operation.REPLACE)
        return len(later) < len(history) and all(operation(snapshot) in keeping for snapshot in later)

    def keyed_commit(self, key: str) -> KeyedCommit | None:
        if recent := next((one for one in keyed_commits(self.properties) if one.key == key), None):
            return recent
        for snapshot in self.history():
            if snapshot.summary and snapshot.summary.additional_properties.get(KEY_PROPERTY) == key:
                rows = summary_count(snapshot, NEW_ROWS_PROPERTY)
                return KeyedCommit(key, batch_of(snapshot) or "", str(snapshot.snapshot_id), rows)
        return None

    def foreign_commits_since(self, version: str, own: Container[str]) -> int:
        shared = {one.snapshot_id for one in self._ancestry(int(version))}
        return sum(
            (batch_of(one) or "") not in own and operation(one) is not Operation.REPLACE
            for one in self.history()
            if one.snapshot_id not in shared
        )
