"""Finds the files that each of a series of commits added and removed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pyiceberg.manifest import DataFile, DataFileContent, ManifestEntryStatus, ManifestFile
from pyiceberg.table.snapshots import Operation, Snapshot

from dq_assets.model.collector import collector_paused
from dq_assets.tables.iceberg.read.reader import SnapshotReader
from dq_assets.tables.iceberg.read.snapshots import operation, stated_added_rows, stated_count, summary_count

Files = dict[str, DataFile]


@dataclass(frozen=True)
class CommitFiles:
    added: Files = field(default_factory=dict)
    removed: Files = field(default_factory=dict)
    # The paths of the delete files that it added.
    deletes: set[str] = field(default_factory=set)


@collector_paused()
def files_of(version: SnapshotReader, commits: Sequence[Snapshot]) -> dict[int, CommitFiles]:
    """Return each commit's files, by its id. The commits are ancestors of one another, oldest first.

    A manifest list names all of the table's manifests, so reading each commit's own would take quadratic time. A later
    list still has a commit's manifests unless they were rewritten since, which the commit's counts then show.
    """
    by_id = {one.snapshot_id: one for one in version.table.metadata.snapshots} if len(commits) > 1 else {}
    found: dict[int, CommitFiles] = {}
    listed: dict[int | None, list[ManifestFile]] = defaultdict(list)
    for commit in reversed(commits):
        files = _listed_in(version, commit, listed[commit.snapshot_id])
        if not found or not _are_all(files, commit, by_id.get(commit.parent_snapshot_id or 0)):
            listed.clear()
            for manifest in version.manifests.of(commit, version.table.io):
                listed[manifest.added_snapshot_id].append(manifest)
            files = _listed_in(version, commit, listed[commit.snapshot_id] + listed[None])
        found[commit.snapshot_id] = files
    return found


def _listed_in(version: SnapshotReader, commit: Snapshot, manifests: Iterable[ManifestFile]) -> CommitFiles:
    files = CommitFiles()
    for manifest in manifests:
        for entry in version.manifests.entries(manifest, version.table.io):
            if entry.snapshot_id != commit.snapshot_id or entry.status == ManifestEntryStatus.EXISTING:
                continue
            file, is_new = entry.data_file, entry.status == ManifestEntryStatus.ADDED
            if file.content == DataFileContent.DATA:
                (files.added if is_new else files.removed)[file.file_path] = file
            elif is_new:
                files.deletes.add(file.file_path)
    return files


def _are_all(files: CommitFiles, commit: Snapshot, parent: Snapshot | None) -> bool:
    """Say whether a commit's summary shows that it has no files besides these. Counts that it lacks show nothing."""
    if sum(file.record_count for file in files.added.values()) != stated_added_rows(commit, parent):
        return False
    counts = {"deleted-data-files": len(files.removed), "added-delete-files": len(files.deletes)}
    if any(summary_count(commit, key) != count for key, count in counts.items()):
        return False
    if operation(commit) is Operation.APPEND:
        return True
    # Writers leave out a count of zero, so only the totals show that a missing count is one.
    growth = {
        "total-data-files": len(files.added) - len(files.removed),
        "total-delete-files": len(files.deletes) - summary_count(commit, "removed-delete-files"),
    }
    return all(
        (before := stated_count(parent, key)) is not None and stated_count(commit, key) == before + more
        for key, more in growth.items()
    )
