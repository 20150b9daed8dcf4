"""Finds when rows were added, and how many. A snapshot's summary is optional, so the manifests fill its gaps."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from pyiceberg.manifest import ManifestContent, ManifestEntry, ManifestEntryStatus, ManifestFile
from pyiceberg.table.snapshots import Operation, Snapshot, SnapshotLogEntry

from dq_assets.tables.base import Load
from dq_assets.tables.iceberg.read.reader import SnapshotReader
from dq_assets.tables.iceberg.read.snapshots import operation, stated_added_rows, stated_count

_LOADING = (Operation.APPEND, Operation.OVERWRITE)


def loads(version: SnapshotReader, since: str | None) -> list[Load]:
    """Return the commits after a snapshot that added rows, oldest first."""
    found = []
    for snapshot, at, added in _loading_commits(version, since):
        # In format 1 every sequence number is 0.
        is_first = snapshot.parent_snapshot_id is None and (snapshot.sequence_number or 0) <= 1
        found.append(Load(at, added, not is_first and added == _total(version, snapshot)))
    return found[::-1]


def load_times(version: SnapshotReader) -> list[datetime]:
    """Return when each commit that added rows reached main, oldest first."""
    return [at for _, at, _ in _loading_commits(version, None)][::-1]


def _loading_commits(version: SnapshotReader, since: str | None) -> Iterator[tuple[Snapshot, datetime, int]]:
    history = version.history()
    arrivals = _arrivals(history, version.table.metadata.snapshot_log)
    for snapshot, parent, arrival in zip(history, [*history[1:], None], arrivals, strict=False):
        if str(snapshot.snapshot_id) == since:
            break
        if operation(snapshot) in _LOADING and (added := _added(version, snapshot, parent)):
            yield snapshot, datetime.fromtimestamp(arrival / 1000, UTC), added


def _arrivals(history: Sequence[Snapshot], log: Sequence[SnapshotLogEntry]) -> list[int]:
    """Return when main first had each snapshot. For one written on a branch, that is the fast-forward."""
    logged = {entry.snapshot_id: entry.timestamp_ms for entry in reversed(log)}
    # Expiry cuts the log short, so it says nothing of the snapshots before its oldest.
    covered = max((at for at, one in enumerate(history) if one.snapshot_id in logged), default=-1)
    found: list[int] = []
    moved: int | None = None
    for at, snapshot in enumerate(history):
        moved = logged.get(snapshot.snapshot_id, moved)
        found.append(max(snapshot.timestamp_ms, moved) if moved and at <= covered else snapshot.timestamp_ms)
    return found


def _added(version: SnapshotReader, snapshot: Snapshot, parent: Snapshot | None) -> int:
    if (stated := stated_added_rows(snapshot, parent)) is not None:
        return stated
    return sum(
        entry.data_file.record_count
        for entry in _data_entries(version, version.manifests.written_by(snapshot, version.table.io))
        if entry.status == ManifestEntryStatus.ADDED and entry.snapshot_id == snapshot.snapshot_id
    )


def _total(version: SnapshotReader, snapshot: Snapshot) -> int:
    if (stated := stated_count(snapshot, "total-records")) is not None:
        return stated
    total = 0
    for manifest in version.manifests.of(snapshot, version.table.io):
        if manifest.added_rows_count is None or manifest.existing_rows_count is None:
            live = (one for one in _data_entries(version, [manifest]) if one.status != ManifestEntryStatus.DELETED)
            total += sum(entry.data_file.record_count for entry in live)
        elif manifest.content == ManifestContent.DATA:
            total += manifest.added_rows_count + manifest.existing_rows_count
    return total


def _data_entries(version: SnapshotReader, manifests: Iterable[ManifestFile]) -> Iterable[ManifestEntry]:
    for manifest in manifests:
        if manifest.content == ManifestContent.DATA:
            yield from version.manifests.entries(manifest, version.table.io)
