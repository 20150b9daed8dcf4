"""Presents one version of a Delta table, with its changes and loads."""

from collections.abc import Container, Iterable, Mapping
from datetime import datetime
from itertools import accumulate

import pyarrow as pa

from dq_assets.engines.base import Engine
from dq_assets.model.errors import DataError
from dq_assets.model.partition import Partitioning
from dq_assets.model.queries.relation import Relation
from dq_assets.model.table import TableSpec
from dq_assets.tables.base import Changes, Load, UntracedVersion
from dq_assets.tables.commit_log import Commit
from dq_assets.tables.delta import changes
from dq_assets.tables.delta.history import DeltaHistory
from dq_assets.tables.delta.snapshot import DeltaSnapshot
from dq_assets.tables.file_history import FileHistory, Sought


class DeltaVersion(DeltaSnapshot, UntracedVersion):
    """A snapshot of a Delta table, with what its log says about changes and loads."""

    @property
    def column_ids(self) -> Mapping[str, str]:
        return {column.name.lower(): self.layout.stored_name(column) for column in self.layout.fields}

    @property
    def renamed_columns(self) -> Mapping[str, str]:
        return {}

    @property
    def partitioning(self) -> Partitioning | None:
        dates = (name for name in self.partition_columns if pa.types.is_date(self.schema.field(name).type))
        return next((Partitioning(column=name, grain="day") for name in dates), None)

    def newest_rows(self, most: int) -> Relation | None:
        if sum(file.rows or 0 for file in self.files.values()) <= most:
            return None
        written = dict(zip(self.files, self._actions["modification_time"].to_pylist(), strict=True))
        files = [self.files[key] for key in sorted(written, key=written.__getitem__, reverse=True)]
        totals = accumulate((file.rows or 0 for file in files), initial=0)
        return self.read(file for file, before in zip(files, totals, strict=False) if before < most)

    def changes_since(self, checkpoint: str, table: TableSpec, engine: Engine) -> Changes:
        with self._storage.errors(self.name):
            return changes.changes_since(self, checkpoint)

    def loads(self, since: str | None = None) -> list[Load]:
        commits = self.logged_commits(self.number_of(since) if since else None).values()
        return [Load(commit.at, rows, commit.replaces) for commit in commits if (rows := commit.loaded_rows)]

    def commits_since(self, checkpoint: str | None) -> list[Commit]:
        commits = self.logged_commits(self.number_of(checkpoint) if checkpoint else None)
        return [Commit(str(number), one.at, one.writer) for number, one in commits.items() if one.changes_data]

    def commit_times(self) -> list[datetime]:
        return [commit.at for commit in self.logged_commits().values() if commit.loaded_rows != 0]

    def written_by(self, batch_id: str) -> Relation:
        raise DataError(f"{self.name} is a Delta table now, and batch {batch_id} was not written to it")

    def file_history(self, sought: Sought, batch_ids: Iterable[str]) -> FileHistory | None:
        return DeltaHistory(self, sought)

    def foreign_commits_since(self, version: str, own: Container[str]) -> int:
        return sum(commit.changes_data for commit in self.logged_commits(int(version)).values())
