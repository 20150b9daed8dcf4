"""Finds the rows that were added or removed since a snapshot, at a cost that follows the commits, not the table."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import takewhile

from pyiceberg.manifest import DataFile
from pyiceberg.table import FileScanTask
from pyiceberg.table.snapshots import Operation

from dq_assets.model.queries.relation import Relation
from dq_assets.tables.base import Changes
from dq_assets.tables.file_history import FileDiff
from dq_assets.tables.iceberg.read.commit_files import Files, files_of
from dq_assets.tables.iceberg.read.delete_index import Task, equality_deletes, file_state
from dq_assets.tables.iceberg.read.files import read_deleted
from dq_assets.tables.iceberg.read.reader import SnapshotReader
from dq_assets.tables.iceberg.read.snapshots import operation


def changes_since(now: SnapshotReader, then: SnapshotReader | None) -> Changes:
    """Return what changed between two snapshots. `then` is None if the earlier snapshot has expired."""
    if then is None:
        return Changes(
            now.rows(), everything=True, note="the last audited snapshot has expired, so all rows were judged"
        )
    if then.version == now.version:
        return Changes(now.read([]))
    if then.snapshot is None:
        return Changes(now.rows())
    history = now.history()
    commits = list(takewhile(lambda snapshot: str(snapshot.snapshot_id) != then.version, history))[::-1]
    if len(commits) == len(history):
        return _by_comparing_files(now, then)
    writes = [one for one in commits if operation(one) is not Operation.REPLACE]
    files = files_of(now, writes)
    # With nothing deleted, appended files still hold exactly the new rows, even if they were compacted since.
    only_appends = all(operation(one) is Operation.APPEND and not files[one.snapshot_id].deletes for one in writes)
    if not only_appends:
        files |= files_of(now, [one for one in commits if operation(one) is Operation.REPLACE])
    new_delete_files = {path for one in files.values() for path in one.deletes}
    file_diff = FileDiff[DataFile]()
    for snapshot in commits:
        if own := files.get(snapshot.snapshot_id):
            file_diff.follow(own.added, own.removed, compaction=operation(snapshot) is Operation.REPLACE)
    fresh = now.read(_as_tasks(file_diff.fresh) if only_appends else with_deletes(now, file_diff.fresh))
    new = file_diff.new_rows(fresh, lambda carried: now.read(with_deletes(then, carried)))
    thinned: list[FileScanTask] = []
    if new_delete_files:
        shrunk = (task for task in now.tasks() if any(f.file_path in new_delete_files for f in task.delete_files))
        file_diff.removed |= {task.file.file_path: task.file for task in shrunk}
        if len(writes) < len(commits):  # a compaction may have folded those deletes in
            file_diff.removed |= _gone(now, then)
        older = (task for task in now.tasks() if task.file.file_path not in file_diff.fresh)
        thinned = _thinned_since(older, then.snapshot.sequence_number or 0)
    removed = [now.read(_as_tasks(file_diff.removed), then.origin)] if file_diff.removed else []
    if thinned := [task for task in thinned if task.file.file_path not in file_diff.removed]:
        removed.append(read_deleted(now.name, now.table, now.iceberg_schema, thinned, then.origin))
    return Changes(new, reduce(Relation.union, removed) if removed else None)


def _thinned_since(tasks: Iterable[FileScanTask], sequence_number: int) -> list[FileScanTask]:
    """Return the files that later equality deletes may reach, each with those deletes alone."""
    later = ((task, [one.after(sequence_number, task.file) for one in equality_deletes(task)]) for task in tasks)
    return [Task(task.file, task.delete_files, list(filter(None, found))) for task, found in later if any(found)]


def _as_tasks(files: Files) -> list[FileScanTask]:
    return [FileScanTask(file) for file in files.values()]


def with_deletes(version: SnapshotReader, files: Files) -> Sequence[FileScanTask]:
    """Return the files with the deletes that apply to them. The table is planned only if it has deletes."""
    if not (version.snapshot and version.manifests.has_deletes(version.snapshot, version.table.io)):
        return _as_tasks(files)
    return [task for task in version.tasks() if task.file.file_path in files]


def _differing(tasks: Iterable[FileScanTask], others: Iterable[FileScanTask]) -> list[FileScanTask]:
    known = set(map(file_state, others))
    return [task for task in tasks if file_state(task) not in known]


def _gone(now: SnapshotReader, then: SnapshotReader) -> Files:
    return {task.file.file_path: task.file for task in _differing(then.tasks(), now.tasks())}


def _by_comparing_files(now: SnapshotReader, then: SnapshotReader) -> Changes:
    gone = _gone(now, then)
    note = "the table was rolled back or lost part of its history, so every file that differs was judged"
    removed = now.read(_as_tasks(gone), then.origin) if gone else None
    return Changes(now.read(_differing(now.tasks(), then.tasks())), removed, note=note)
