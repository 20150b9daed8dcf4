"""Which rows are new since a snapshot, at a cost that follows the commits and not the table."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

from pyiceberg.manifest import DataFile, DataFileContent, ManifestEntryStatus
from pyiceberg.table import FileScanTask
from pyiceberg.table.snapshots import Operation, Snapshot

from dq_assets.tables.base import Changes
from dq_assets.tables.ledger import Ledger

if TYPE_CHECKING:
    from dq_assets.tables.iceberg.version import IcebergVersion

Files = dict[str, DataFile]


def operation(snapshot: Snapshot) -> Operation:
    return snapshot.summary.operation if snapshot.summary else Operation.OVERWRITE


def summary_count(snapshot: Snapshot | None, key: str) -> int:
    return int(snapshot.summary.additional_properties.get(key, 0)) if snapshot and snapshot.summary else 0


def changes_since(now: "IcebergVersion", then: "IcebergVersion | None") -> Changes:
    """`then` is None if its snapshot has expired."""
    if then is None:
        return Changes(
            now.rows(), everything=True, note="the last audited snapshot has expired, so all rows were judged"
        )
    if then.version == now.version:
        return Changes(now.read([]))
    history = now.history()
    commits = list(takewhile(lambda snapshot: str(snapshot.snapshot_id) != then.version, history))[::-1]
    from_the_start = then.snapshot is None and all(one.sequence_number in (0, 1) for one in commits[:1])
    if len(commits) == len(history) and not from_the_start:
        return _by_comparing_files(now, then)
    # With nothing deleted, appended files still hold exactly the new rows, even if they were compacted since.
    only_appends = all(operation(one) in (Operation.APPEND, Operation.REPLACE) for one in commits)
    ledger = Ledger[DataFile]()
    new_delete_files: set[str] = set()
    for snapshot in commits:
        compaction = operation(snapshot) is Operation.REPLACE
        if not (only_appends and compaction):
            ledger.follow(*_files_of(now, snapshot, new_delete_files), compaction=compaction)
    exact = only_appends and not new_delete_files
    fresh = now.read(_as_tasks(ledger.fresh) if exact else with_deletes(now, ledger.fresh))
    new = ledger.new_rows(fresh, lambda carried: now.read(with_deletes(then, carried)))
    if new_delete_files:
        shrunk = (task for task in now.tasks() if any(f.file_path in new_delete_files for f in task.delete_files))
        ledger.removed |= {task.file.file_path: task.file for task in shrunk}
        if any(operation(one) is Operation.REPLACE for one in commits):  # it may have folded those deletes in
            ledger.removed |= _gone(now, then)
    return Changes(new, now.read(_as_tasks(ledger.removed)) if ledger.removed else None)


def _files_of(version: "IcebergVersion", snapshot: Snapshot, delete_files: set[str]) -> tuple[Files, Files]:
    """The data files that one commit added and deleted. Its delete files are added to `delete_files`."""
    added: Files = {}
    deleted: Files = {}
    io = version.table.io
    for manifest in version.manifests.written_by(snapshot, io):
        for entry in version.manifests.entries(manifest, io):
            if entry.snapshot_id != snapshot.snapshot_id or entry.status == ManifestEntryStatus.EXISTING:
                continue
            file, is_new = entry.data_file, entry.status == ManifestEntryStatus.ADDED
            if file.content == DataFileContent.DATA:
                (added if is_new else deleted)[file.file_path] = file
            elif is_new:
                delete_files.add(file.file_path)
    return added, deleted


def _as_tasks(files: Files) -> list[FileScanTask]:
    return [FileScanTask(file) for file in files.values()]


def with_deletes(version: "IcebergVersion", files: Files) -> Sequence[FileScanTask]:
    """Only a plan of the whole table says which delete files apply, so it is made only if there are any."""
    if not summary_count(version.snapshot, "total-delete-files"):
        return _as_tasks(files)
    return [task for task in version.tasks() if task.file.file_path in files]


def state(task: FileScanTask) -> tuple[str, frozenset[str]]:
    return task.file.file_path, frozenset(file.file_path for file in task.delete_files)


def _differing(tasks: Iterable[FileScanTask], others: Iterable[FileScanTask]) -> list[FileScanTask]:
    known = set(map(state, others))
    return [task for task in tasks if state(task) not in known]


def _gone(now: "IcebergVersion", then: "IcebergVersion") -> Files:
    return {task.file.file_path: task.file for task in _differing(then.tasks(), now.tasks())}


def _by_comparing_files(now: "IcebergVersion", then: "IcebergVersion") -> Changes:
    gone = _gone(now, then)
    note = "the table was rolled back or lost part of its history, so every file that differs was judged"
    return Changes(
        now.read(_differing(now.tasks(), then.tasks())), now.read(_as_tasks(gone)) if gone else None, note=note
    )
