"""A DuckDB database file as a source of tables."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from threading import Timer
from urllib.parse import quote

import duckdb
from filelock import FileLock

from dq_assets.engines.base import Engine
from dq_assets.engines.scratch import scratch_folder
from dq_assets.model.errors import DataError
from dq_assets.model.relation import Relation
from dq_assets.model.table import QUARANTINE_SUFFIX, TableSpec
from dq_assets.tables.base import Source, TableVersion, Write
from dq_assets.tables.duckdb_file import commit
from dq_assets.tables.duckdb_file.content import OWN_SCHEMA, Entry, Layout, entries, measure
from dq_assets.tables.duckdb_file.database import Connection, Database
from dq_assets.tables.duckdb_file.memory import Listing, Memory, Sighting
from dq_assets.tables.duckdb_file.version import FileVersion, no_history
from dq_assets.tables.registry import SourceRequest, local_lake, open_source

# dbt builds under these names, and renames when it is done.
_PASSING = ("__dbt_tmp", "__dbt_backup")


def connect(request: SourceRequest) -> "FileSource":
    path = (request.root / Path(request.options["path"]).expanduser()).resolve()
    if request.look_only and not path.is_file():
        raise DataError(f'source "{request.name}" has no database at {path}')
    return FileSource(request, path)


class FileSource:
    def __init__(self, request: SourceRequest, path: Path) -> None:
        self._name, self._look_only = request.name, request.look_only
        self._spec_of: Callable[[str], TableSpec | None] = request.spec_of
        self._folder = request.state / "duckdb" / quote(request.name.lower(), safe="")
        self._database = Database(path, request.lock_wait, None if request.look_only else self._folder / "file.lock")
        self._memory = Memory(self._folder / "seen", writable=not request.look_only)

    @cached_property
    def aside(self) -> Source:
        """Held and quarantined rows. They need history, and must not be put in a file that is only watched."""
        request = SourceRequest(self._name, self._folder, self._folder, local_lake("."), look_only=self._look_only)
        with FileLock(self._folder / "aside.lock"):
            source = open_source("iceberg", request)
            source.table_names()  # creates its catalog
        return source

    def _own_name(self, table: str) -> str:
        first, _, rest = table.partition(".")
        return rest if rest and first.lower() == self._name.lower() else table

    def _layout(self, table: str) -> Layout:
        return Layout.of(self._spec_of(table))

    def _entries(self, deadline: float | None = None) -> dict[str, Entry]:
        if not (file_stamp := self._database.stamp()):
            return {}
        if (listing := self._memory.listing()) and listing.file_stamp == file_stamp:
            return listing.entries
        with self._database.connect(f"source {self._name}", deadline=deadline) as connection:
            listing = Listing(file_stamp=self._database.stamp(), entries=entries(connection))
            self._memory.note_listing(listing)
        return listing.entries

    def table_names(self) -> list[str]:
        if not self._database.stamp():
            raise DataError(f"there is no database at {self._database.path}; create it, or correct path in dq.yaml")
        found = self._entries().values()
        return [one.name for one in found if one.namespace != OWN_SCHEMA and not one.table.endswith(_PASSING)]

    def _still_seen(self, table: str, file_stamp: str) -> Sighting | None:
        seen = self._memory.sighting(self._own_name(table))
        return seen if (seen.file_stamp, seen.layout) == (file_stamp, self._layout(table).key) else None

    def stamps(self, tables: Sequence[str], deadline: float | None = None) -> dict[str, str]:
        """Only once the file has changed does it read tables, to tell which of them did."""
        file_stamp, present = self._database.stamp(), self._entries(deadline)
        found = {table: "" for table in tables if self._own_name(table).lower() not in present}
        found |= {
            table: seen.stamp
            for table in tables
            if table not in found and (seen := self._still_seen(table, file_stamp))
        }
        if stale := [table for table in tables if table not in found]:
            with self._database.connect(f"source {self._name}", deadline=deadline) as connection:
                file_stamp, present = self._database.stamp(), entries(connection)
                with _interrupted_at(deadline, connection):
                    for table in stale:
                        if deadline is not None and time.monotonic() >= deadline:
                            break
                        entry = present.get(self._own_name(table).lower())
                        found[table] = self._stamp(connection, table, entry, file_stamp) if entry else ""
        return found

    def _stamp(self, connection: Connection, table: str, entry: Entry, file_stamp: str) -> str:
        layout = self._layout(table)
        try:
            return self._memory.note(
                measure(connection, entry, layout), file_stamp, self._database.last_written()
            ).stamp
        except duckdb.Error:  # broken, or too slow to read here; its audit will read it, or say why not
            stamp = f"unread {file_stamp}"
            self._memory.amend(entry.name, file_stamp=file_stamp, layout=layout.key, stamp=stamp)
            return stamp

    def open(self, table: str, version: str | None = None) -> TableVersion | None:
        if _is_quarantine(table):
            return self.aside.open(table, version) if (self._folder / "catalog.db").exists() else None
        current = self._current(table)
        if current and version not in (None, current.version):
            raise no_history(f"{table} has changed since version {version}")
        return current

    def _current(self, table: str) -> FileVersion | None:
        name, layout, file_stamp = self._own_name(table), self._layout(table), self._database.stamp()
        if not file_stamp:
            return None
        seen = self._still_seen(table, file_stamp)
        content = self._memory.content(name, seen.stamp.split()[0]) if seen else None
        if content is None:
            if name.lower() not in self._entries():
                return None
            with self._database.connect(table) as connection:
                file_stamp = self._database.stamp()
                if (entry := entries(connection).get(name.lower())) is None:
                    return None
                content = measure(connection, entry, layout)
                self._memory.note(content, file_stamp, self._database.last_written())
        return FileVersion(table, content, self._memory, layout, file_stamp, self._database)

    def commit(self, table: str, base: TableVersion | None, write: Write, engine: Engine) -> str:
        if _is_quarantine(table):
            return self.aside.commit(table, base, write, engine)
        with scratch_folder() as folder:
            staged = commit.stage(write, base, engine, folder)
            with self._database.connect(table, write=True) as connection:
                audited = base.version if base else None
                after = commit.apply(connection, self._own_name(table), audited, write, staged, self._layout(table))
                # With no stamp, since closing the file changes it.
                self._memory.note(after, "", datetime.now(UTC), loaded=True)
        return after.version

    def restore(self, table: str, base: TableVersion, version: str) -> None:
        if not _is_quarantine(table):
            raise no_history(f"{table} cannot be rolled back")
        self.aside.restore(table, base, version)

    def stash(self, table: str, batch_id: str, rows: Relation, engine: Engine) -> str:
        return self.aside.stash(table, batch_id, rows, engine)

    def unstash(self, table: str, address: str) -> Relation:
        return self.aside.unstash(table, address)

    def drop_stash(self, table: str, address: str) -> None:
        self.aside.drop_stash(table, address)


def _is_quarantine(table: str) -> bool:
    return table.lower().endswith(QUARANTINE_SUFFIX)


@contextmanager
def _interrupted_at(deadline: float | None, connection: Connection) -> Iterator[None]:
    if deadline is None:
        yield
        return
    timer = Timer(deadline - time.monotonic(), connection.interrupt)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
