"""Records what scans found in tables that keep no snapshots. This is their only history, so all machines share it."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from dq_assets.model.names import TableName
from dq_assets.tables.source_state import COMPARED_KEY, SourceState, StateTransaction
from dq_assets.tables.sql.content import CatalogEntry, Content
from dq_assets.tables.sql.staleness import Readings

KEPT_VERSIONS = 10
KEPT_TIMES = 200
Record = TypeVar("Record", bound=BaseModel)


class FileListing(BaseModel, frozen=True):
    file_token: str
    entries: dict[str, CatalogEntry]


class Observation(BaseModel, frozen=True):
    """What is known of a table from its scans so far."""

    # The observation is valid for as long as its source gives this token.
    file_token: str = ""
    layout: str = ""
    # The table's own change token.
    change_token: str = ""
    # A count that is part of the change token, so that a change that is undone is noticed too.
    changes: int = 0
    # Newest first, as are the times when each change was first seen.
    versions: tuple[str, ...] = ()
    times: tuple[datetime, ...] = ()
    # For a view that can change while its file does not: when to scan it again.
    expires_at: datetime | None = None
    # For a warehouse's table whose last scan succeeded.
    readings: Readings | None = None


@dataclass(frozen=True)
class Scan:
    # As the project names it.
    table: str
    content: Content
    file_token: str
    # The latest that the rows can have been written.
    written: datetime
    # Whether it counts as a load even if the rows are the same as before.
    loaded: bool = False
    readings: Readings | None = field(default=None, kw_only=True)
    expires_at: datetime | None = None


@dataclass(frozen=True)
class Observations:
    state: SourceState
    # Where release 0.2.0 kept observations. It is read for what the store lacks, and never written.
    old_folder: Path

    def listing(self) -> FileListing | None:
        with self.state.transaction(writes=False) as values:
            return _get(values, FileListing, "listing")

    def note_listing(self, listing: FileListing) -> None:
        with self.state.transaction(writes=True) as values:
            values.put("listing", listing.model_dump_json())

    def settled(self) -> str | None:
        """Return the source's last change token at which its counters were known to be up to date."""
        with self.state.transaction(writes=False) as values:
            return values.get(["settled"]).get("settled")

    def note_settled(self, commits: str) -> None:
        if commits != self.settled():
            with self.state.transaction(writes=True) as values:
                values.put("settled", commits)

    def is_held(self, table: str) -> bool:
        with self.state.transaction(writes=False) as values:
            return values.is_held(table)

    def replace_readings(self, changes: Mapping[str, tuple[Observation, Readings]]) -> None:
        """Give each named observation new readings, unless another process has changed it meanwhile."""
        with self.state.transaction(writes=True) as values:
            for name, (before, readings) in changes.items():
                if _get(values, Observation, key := _observation_key(name)) == before:
                    values.put(key, before.model_copy(update={"readings": readings}).model_dump_json())

    def of(self, name: str) -> Observation:
        return self.of_each([name])[name]

    def of_each(self, names: Iterable[str]) -> dict[str, Observation]:
        keys = {name: _observation_key(name) for name in names}
        with self.state.transaction(writes=False) as values:
            found = values.get(keys.values())
        return {name: Observation.model_validate_json(found.get(key, "{}")) for name, key in keys.items()}

    def content(self, name: str, version: str) -> Content | None:
        with self.state.transaction(writes=False) as values:
            return _get(values, Content, _content_key(name, version)) or self._old(Content, "content", name, version)

    def note(self, scans: Sequence[Scan]) -> dict[str, Observation]:
        """Record the scans in one transaction. Returns what is now known, by table."""
        if not scans:
            return {}
        with self.state.transaction(writes=True) as values:
            return {scan.table: self._note(values, scan) for scan in scans}

    def _note(self, values: StateTransaction, scan: Scan) -> Observation:
        content, name, version = scan.content, scan.content.entry.name, scan.content.version
        stored = _get(values, Observation, _observation_key(name))
        before = stored if stored and stored.versions else self._inherited(values, scan)
        changed = before.versions[:1] != (version,)
        # A rule can fail on an older row that no scan of recent rows read, and then no digest shows its repair.
        was_partial = before.readings is None or before.readings.last != before.readings.whole
        is_compared = scan.readings is not None and content.older_rows_read is None and was_partial
        is_reviewed = is_compared and values.request_review(scan.table)
        changes, versions = before.changes + (changed or is_reviewed), tuple(dict.fromkeys((version, *before.versions)))
        # The file's time says nothing of a change that came from outside it.
        written = datetime.now(UTC) if scan.expires_at and before.versions else scan.written
        is_load = (scan.loaded or changed) and content.total.rows
        observation = Observation(
            file_token=scan.file_token,
            layout=content.layout,
            changes=changes,
            change_token=f"{version} {changes} {hashlib.sha256(repr(content.entry.comment).encode()).hexdigest()[:8]}",
            versions=versions[:KEPT_VERSIONS],
            times=(written, *before.times)[:KEPT_TIMES] if is_load else before.times,
            expires_at=scan.expires_at,
            readings=scan.readings,
        )
        key, text = _content_key(name, version), content.model_dump_json()
        if values.get([key]).get(key) != text:
            values.put(key, text)
        values.put(_observation_key(name), observation.model_dump_json())
        if content.older_rows_read:
            values.put(COMPARED_KEY + TableName(scan.table), content.older_rows_read.isoformat())
        elif was_partial:
            values.remove(COMPARED_KEY + TableName(scan.table))
        for old in versions[KEPT_VERSIONS:]:
            values.remove(_content_key(name, old))
        return observation

    def _inherited(self, values: StateTransaction, scan: Scan) -> Observation:
        """Return what is known of a table before its first scan, so that old rows do not count as a load."""
        old = self._old(Observation, "sighting", scan.content.entry.name) or Observation()
        audit = values.last_audit(scan.table)
        # The old folder may be behind another machine's audit, or missing.
        if old.versions[:1] == (scan.content.version,) or audit.version is None:
            return old
        times = tuple(sorted({*old.times, *audit.loads}, reverse=True))[:KEPT_TIMES]
        return Observation(changes=old.changes, versions=(audit.version,) if times else (), times=times)

    def amend(self, name: str, **changes: object) -> None:
        with self.state.transaction(writes=True) as values:
            before = _get(values, Observation, _observation_key(name)) or Observation()
            values.put(_observation_key(name), before.model_copy(update=changes).model_dump_json())

    def _old(self, kind: type[Record], *key: str) -> Record | None:
        path = self.old_folder / f"{hashlib.sha256(repr(key).lower().encode()).hexdigest()[:32]}.json"
        with suppress(OSError, ValueError):
            return kind.model_validate_json(path.read_bytes())
        return None


def _observation_key(name: str) -> str:
    return f"observation {TableName(name)}"


def _content_key(name: str, version: str) -> str:
    return f"content {version} {TableName(name)}"


def _get(values: StateTransaction, kind: type[Record], key: str) -> Record | None:
    text = values.get([key]).get(key)
    return kind.model_validate_json(text) if text else None
