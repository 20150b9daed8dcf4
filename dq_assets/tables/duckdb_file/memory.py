"""What was last seen in the file, kept outside it. Losing this costs a wider audit, never a missed one."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from pydantic import BaseModel

from dq_assets.tables.duckdb_file.content import Content, Entry

KEPT_VERSIONS = 10
KEPT_TIMES = 200
Record = TypeVar("Record", bound=BaseModel)


class Listing(BaseModel, frozen=True):
    file_stamp: str
    entries: dict[str, Entry]


class Sighting(BaseModel, frozen=True):
    """It holds for as long as the file has this stamp."""

    file_stamp: str = ""
    layout: str = ""
    # Of the table itself.
    stamp: str = ""
    # In the stamp, so that a change that is undone is noticed too.
    changes: int = 0
    # Newest first, as are the times when each change was first seen.
    versions: tuple[str, ...] = ()
    times: tuple[datetime, ...] = ()


@dataclass(frozen=True)
class Memory:
    folder: Path
    writable: bool

    def listing(self) -> Listing | None:
        return self._read(Listing, "listing")

    def note_listing(self, listing: Listing) -> None:
        self._write(listing, "listing")

    def sighting(self, name: str) -> Sighting:
        return self._read(Sighting, "sighting", name) or Sighting()

    def content(self, name: str, version: str) -> Content | None:
        return self._read(Content, "content", name, version)

    def note(self, content: Content, file_stamp: str, written: datetime, *, loaded: bool = False) -> Sighting:
        """`written` is the latest that the rows can have been written. `loaded` counts equal rows as a load."""
        name, version = content.entry.name, content.version
        before = self.sighting(name)
        added = (loaded or before.versions[:1] != (version,)) and content.total.rows
        changes = before.changes + (before.versions[:1] != (version,))
        versions = tuple(dict.fromkeys((version, *before.versions)))
        sighting = Sighting(
            file_stamp=file_stamp,
            layout=content.layout,
            changes=changes,
            stamp=f"{version} {changes} {hashlib.sha256(repr(content.entry.comment).encode()).hexdigest()[:8]}",
            versions=versions[:KEPT_VERSIONS],
            times=(written, *before.times)[:KEPT_TIMES] if added else before.times,
        )
        self._write(content, "content", name, version)
        self._write(sighting, "sighting", name)
        for old in versions[KEPT_VERSIONS:] if self.writable else ():
            self._path("content", name, old).unlink(missing_ok=True)
        return sighting

    def amend(self, name: str, **changes: str) -> None:
        self._write(self.sighting(name).model_copy(update=changes), "sighting", name)

    def _path(self, *key: str) -> Path:
        return self.folder / f"{hashlib.sha256(repr(key).lower().encode()).hexdigest()[:32]}.json"

    def _read(self, kind: type[Record], *key: str) -> Record | None:
        with suppress(OSError, ValueError):
            return kind.model_validate_json(self._path(*key).read_bytes())
        return None

    def _write(self, record: BaseModel, *key: str) -> None:
        if self.writable:
            self.folder.mkdir(parents=True, exist_ok=True)
            draft = self.folder / f"{uuid4().hex}.new"
            draft.write_text(record.model_dump_json(), encoding="utf-8")
            draft.replace(self._path(*key))
