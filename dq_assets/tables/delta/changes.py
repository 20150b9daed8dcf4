"""Finds the rows of a Delta table that were added or removed since a version."""

from collections.abc import Iterable, Sequence

from dq_assets.model.columns.types import widens
from dq_assets.tables.base import Changes
from dq_assets.tables.delta.files import DataFile
from dq_assets.tables.delta.log import FileAction, LogCommit
from dq_assets.tables.delta.snapshot import DeltaSnapshot
from dq_assets.tables.file_history import FileDiff

_VACUUMED = "VACUUM has deleted files that were needed to tell what changed"


def _everything(now: DeltaSnapshot, why: str) -> Changes:
    """Return changes in which the whole table counts as new, with a note that says why."""
    return Changes(now.rows(), everything=True, note=f"{why}, so all rows were judged")


def changes_since(now: DeltaSnapshot, checkpoint: str) -> Changes:
    if (number := now.number_of(checkpoint)) is None:
        return _everything(now, "the table was replaced")
    versions = range(number + 1, now.number + 1)
    commits = now.commits(versions) if set(versions) <= set(now.log.versions()) else None
    if commits is not None and all(map(_keeps_every_row, commits)):
        # With nothing deleted, appended files still hold exactly the new rows, even if they were compacted since.
        appended = {key: file for commit in commits if commit.changes_data for key, file in commit.added.items()}
        files = [now.files.get(key) or now.compacted(file) for key, file in appended.items()]
        if now.can_read(files):
            return Changes(now.read(files))
    then = now.earlier(number)
    if then is None:
        return _everything(now, "the last audited version has been cleaned out of the log")
    if not _reads_alike(now, then):
        return _everything(now, "the table was rewritten with other types or partitions")
    if commits is None:
        return _by_comparing_files(now, then, "part of the log has been cleaned up")
    if any(commit.operation == "RESTORE" for commit in commits):
        return _by_comparing_files(now, then, "the table was restored")
    if all(map(_keeps_every_row, commits)):
        return Changes(now.read(_only_in(now, then)), note=f"{_VACUUMED}, so every file that differs was judged")
    return _by_following_files(now, then, commits)


def _keeps_every_row(commit: LogCommit) -> bool:
    if commit.operation == "RESTORE":  # it may bring back a compacted file still marked as changing no data
        return False
    return not commit.changes_data or not (commit.removed or any(file.has_vector for file in commit.added.values()))


def _reads_alike(now: DeltaSnapshot, then: DeltaSnapshot) -> bool:
    """Say whether the earlier version's files can be read under today's columns."""
    types = {field.name: field.type for field in now.schema}
    same_partitions = now.layout.partition_fields.keys() == then.layout.partition_fields.keys()
    return same_partitions and all(widens(field.type, types.get(field.name, field.type)) for field in then.schema)


def _by_following_files(now: DeltaSnapshot, then: DeltaSnapshot, commits: Sequence[LogCommit]) -> Changes:
    file_diff = FileDiff[FileAction]()
    for commit in commits:
        if commit.replaces:  # a reload is all new, even where a row equals an old one
            file_diff.follow({}, commit.removed)
            file_diff.carried.clear()
            file_diff.follow(commit.added, {})
        else:
            file_diff.follow(commit.added, commit.removed, compaction=not commit.changes_data)
    if not (file_diff.fresh.keys() <= now.files.keys() and file_diff.removed.keys() <= then.files.keys()):
        # A file came and went in between, as when a compaction's output is rewritten. Both ends are still known.
        gone = then.files.keys() - now.files.keys()
        replaced = any(commit.replaces for commit in commits)
        return _between(now, then, now.files.keys() - then.files.keys(), gone, () if replaced else gone)
    return _between(now, then, file_diff.fresh, file_diff.removed, file_diff.carried)


def _between(
    now: DeltaSnapshot, then: DeltaSnapshot, fresh: Iterable[str], removed: Iterable[str], carried: Iterable[str]
) -> Changes:
    files = FileDiff(
        {key: now.files[key] for key in sorted(fresh)},
        {key: then.files[key] for key in sorted(removed)},
        {key: then.files[key] for key in sorted(carried)},
    )
    if not now.can_read(files.removed.values()):
        return _everything(now, _VACUUMED)
    new = files.new_rows(now.read(files.fresh.values()), lambda before: now.read(before.values()))
    return Changes(new, now.read(files.removed.values(), then.origin) if files.removed else None)


def _only_in(version: DeltaSnapshot, other: DeltaSnapshot) -> list[DataFile]:
    return [file for key, file in version.files.items() if key not in other.files]


def _by_comparing_files(now: DeltaSnapshot, then: DeltaSnapshot, why: str) -> Changes:
    gone = _only_in(then, now)
    if not now.can_read(gone):
        return _everything(now, _VACUUMED)
    note = f"{why}, so every file that differs was judged"
    return Changes(now.read(_only_in(now, then)), now.read(gone, then.origin) if gone else None, note=note)
