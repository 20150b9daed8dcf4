"""Works out what a branch's commits would change on main, and whether they can be applied there safely."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import dropwhile, takewhile

from pyiceberg.manifest import DataFile
from pyiceberg.table import FileScanTask
from pyiceberg.table.snapshots import Operation, Snapshot

from dq_assets.engines.base import Engine
from dq_assets.model.queries.relation import Relation
from dq_assets.model.table import TableSpec
from dq_assets.tables.base import Changes, Span
from dq_assets.tables.file_history import FileDiff
from dq_assets.tables.iceberg.branches.refs import SOURCE_SNAPSHOT, as_main, published_ids, stated
from dq_assets.tables.iceberg.errors import lake_errors
from dq_assets.tables.iceberg.read.changes import with_deletes
from dq_assets.tables.iceberg.read.commit_files import Files, files_of
from dq_assets.tables.iceberg.read.delete_index import file_state
from dq_assets.tables.iceberg.read.snapshots import operation
from dq_assets.tables.iceberg.version import IcebergVersion


@dataclass(frozen=True)
class Rewrite:
    """Files of the branch that are not promoted, and the rows to write in their place."""

    tasks: Sequence[FileScanTask]
    rows: Relation


@dataclass(frozen=True)
class FileChange:
    """The net effect of a branch's commits on the table's files."""

    added: Files
    removed: Files
    has_delete_files: bool
    # Whether a commit took back rows that an earlier one on the branch had written.
    has_corrections: bool
    # The files that were written to replace their partitions, even if those were empty.
    replacing: Files

    @property
    def written_rows(self) -> int:
        """The number of rows in the added files, including those that were only carried into them."""
        return sum(file.record_count for file in self.added.values())


def _partition(file: DataFile) -> tuple[int, Hashable]:
    return file.spec_id, file.partition


@dataclass(frozen=True)
class Proposal:
    """The commits up to `head` that main lacks."""

    main: IcebergVersion
    head: Snapshot

    @cached_property
    def tip(self) -> IcebergVersion:
        """The table as the branch has it."""
        return as_main(self.main, self.head)

    @cached_property
    def _history(self) -> list[Snapshot]:
        return self.tip.history()

    @cached_property
    def _cherry_picked(self) -> set[str | None]:
        return {stated(one, SOURCE_SNAPSHOT) for one in self.main.history()}

    @cached_property
    def commits(self) -> list[Snapshot]:
        """The commits to promote, oldest first. One that main once had is not among them, even after a rollback."""
        published = published_ids(self.main)
        newer = list(takewhile(lambda one: str(one.snapshot_id) not in published, self._history))
        return list(dropwhile(lambda one: str(one.snapshot_id) in self._cherry_picked, reversed(newer)))

    @cached_property
    def base(self) -> IcebergVersion:
        """The table as the first of the commits found it. It is empty if the branch shares no snapshot with main."""
        return as_main(self.main, next(iter(self._history[len(self.commits) :]), None))

    @property
    def is_ahead(self) -> bool:
        """Whether the branch descends from main as it is now."""
        is_complete = self.base.snapshot is not None or self._history[-1].parent_snapshot_id is None
        return self.base.version == self.main.version and is_complete

    @property
    def is_related(self) -> bool:
        return self.is_ahead or self.base.snapshot is not None

    @property
    def snapshot_ids(self) -> set[int]:
        """The snapshots without which the commits could not be promoted: their own, and their base."""
        return {one.snapshot_id for one in (*self.commits, self.base.snapshot) if one}

    def includes(self, snapshot_id: str) -> bool:
        return any(str(one.snapshot_id) == snapshot_id for one in self.commits)

    @cached_property
    def files(self) -> FileChange:
        diff, delete_files, has_corrections = FileDiff[DataFile](), set[str](), False
        replacing: Files = {}
        with lake_errors(self.main.name):
            files = files_of(self.tip, self.commits)
            for commit in self.commits:
                added, deleted = files[commit.snapshot_id].added, files[commit.snapshot_id].removed
                delete_files |= files[commit.snapshot_id].deletes
                takes_back = not diff.fresh.keys().isdisjoint(deleted)
                has_corrections |= takes_back and operation(commit) is not Operation.REPLACE
                diff.follow(added, deleted)
                overwrites_nothing = operation(commit) is Operation.OVERWRITE and not deleted
                if overwrites_nothing or stated(commit, "replace-partitions") == "true":
                    replacing |= added
        return FileChange(diff.fresh, diff.removed, bool(delete_files), has_corrections, replacing)

    @property
    def start(self) -> IcebergVersion:
        """The version with which the branch is compared: its base, or main if it has none."""
        return self.base if self.is_related else self.main

    def changes(self, table: TableSpec, engine: Engine) -> Changes:
        """Return the rows that the commits add and remove."""
        return self.tip.changes_since(self.start.version, table, engine)

    def added_tasks(self) -> Sequence[FileScanTask]:
        with lake_errors(self.main.name):
            return with_deletes(self.tip, self.files.added)

    @property
    def _unrepeatable(self) -> str | None:
        """What keeps us from making the branch's change again as one snapshot on main, or None."""
        metadata = self.main.table.metadata
        if self.files.has_delete_files:
            return "deletes or updates rows by delete files"
        if metadata.format_version > 2:
            return f"is in Iceberg format {metadata.format_version}, which the gate cannot write"
        if any(file.spec_id != metadata.default_spec_id for file in self.files.added.values()):
            return "has files from before the table's partitioning was changed"
        return None

    def builds_on_head(self, rewrite: Rewrite | None) -> bool:
        """Return whether main takes over the branch's own snapshots, and not one new snapshot with their net effect.

        Those snapshots are avoided if they have rows that were taken back, which an incremental reader would see.
        """
        return self.is_ahead and (self._unrepeatable is not None or not (rewrite or self.files.has_corrections))

    def rows(self, span: Span | None = None, rewrite: Rewrite | None = None) -> Relation:
        """Return the rows that main would have after the promotion."""
        if self.is_ahead and rewrite is None:
            return self.tip.rows(span)
        left_out = {task.file.file_path for task in rewrite.tasks} if rewrite else set()
        own = [task for task in self.tip.tasks(span) if task.file.file_path not in left_out]
        parts = [self.tip.read([task for task in own if self.is_ahead or task.file.file_path in self.files.added])]
        if not self.is_ahead:
            stored = self.main.tasks(span)
            staying = [task for task in stored if task.file.file_path not in self.files.removed]
            parts.append(self.main.read(stored if len(staying) == len(stored) else staying))
        rows = reduce(Relation.union, [*parts, rewrite.rows] if rewrite else parts)
        return rows.filter(span.contains(rows) if span else None)

    @cached_property
    def _overwritten(self) -> set[tuple[int, Hashable]]:
        return {_partition(file) for file in (*self.files.removed.values(), *self.files.replacing.values())}

    def _narrowed(self, span: Span | None) -> Span | None:
        """Return the span if every file that the branch overwrites is in it. One with undated rows may not be."""
        inside = {task.file.file_path for task in (*self.base.tasks(span), *self.tip.tasks(span))}
        written = self.files.replacing.keys() & self.files.added.keys()
        return span if inside >= self.files.removed.keys() | written else None

    def _in_overwritten(self, version: IcebergVersion, span: Span | None) -> list[FileScanTask]:
        """Return the files that may have rows in a partition that the branch overwrites."""
        specs = {spec for spec, _ in self._overwritten}
        tasks = version.tasks(span) if specs else []
        return [task for task in tasks if _partition(task.file) in self._overwritten or specs != {task.file.spec_id}]

    def replaces_whole_partitions(self, span: Span | None) -> bool:
        """Return whether each partition from which the branch removes files loses all of them.

        `span` has the days that the branch touches, which divide a table that the lake does not partition by time.
        """
        stored = self._in_overwritten(self.base, self._narrowed(span))
        return not self.files.has_delete_files and all(task.file.file_path in self.files.removed for task in stored)

    def refusal(self, span: Span | None) -> str | None:
        """Return why the commits cannot be applied to main, in words that follow the branch's name, or None."""
        if not self.is_related:
            return "does not descend from main, or the snapshots that would show it have expired"
        if self.is_ahead:
            return None
        on_main = {task.file.file_path for task in self.main.tasks()}
        is_picked = any(str(one.snapshot_id) in self._cherry_picked for one in self.commits)
        if is_picked or not on_main.isdisjoint(self.files.added.keys() - self.files.removed.keys()):
            return "has commits of which some are on main already"
        if self._unrepeatable:
            return f"{self._unrepeatable}, and main has moved since it began"
        if not self._overwritten or set(map(file_state, self.base.tasks())) == set(map(file_state, self.main.tasks())):
            return None
        if not self.replaces_whole_partitions(span):
            return "deletes or updates single rows, and main has moved since it began"
        before, now = (self._in_overwritten(version, self._narrowed(span)) for version in (self.base, self.main))
        if set(map(file_state, before)) != set(map(file_state, now)):
            return "overwrites a partition that has changed on main since it began"
        return None
