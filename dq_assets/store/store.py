"""Opens the store and gives transactions on it. Any failure raises StoreError, which shuts the gate."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa
from filelock import FileLock, Timeout

from dq_assets.model.errors import StoreError
from dq_assets.model.masking import without_secrets
from dq_assets.store.batches import Batches
from dq_assets.store.discoveries import Discoveries
from dq_assets.store.events import Builds, Events
from dq_assets.store.firings import Firings
from dq_assets.store.holds import Holds, Overrides
from dq_assets.store.incidents import Failures, Incidents, Mutes
from dq_assets.store.migrate import is_current, upgrade
from dq_assets.store.outbox import Outbox
from dq_assets.store.profiles import Profiles
from dq_assets.store.states import Findings, States, Waiting

BUSY_SECONDS = 30
LOCK_SECONDS = 3600


class Records:
    """Everything in the store, within one transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self.batches = Batches(connection)
        self.holds = Holds(connection)
        self.overrides = Overrides(connection)
        self.states = States(connection)
        self.findings = Findings(connection)
        self.waiting = Waiting(connection)
        self.discoveries = Discoveries(connection)
        self.profiles = Profiles(connection)
        self.failures = Failures(connection)
        self.incidents = Incidents(connection)
        self.mutes = Mutes(connection)
        self.outbox = Outbox(connection)
        self.events = Events(connection)
        self.builds = Builds(connection)
        self.firings = Firings(connection)


class Store:
    def __init__(self, path: Path, *, create: bool = False) -> None:
        self._path = path
        if not path.exists() and not create:
            raise StoreError(
                f"the store {path} is missing, so the gate is shut; restore it, or start anew with dq init"
            )
        with self._errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._engine = _sqlite_engine(path, create)
            if not (path.exists() and self._is_current()):
                with self.lock("(migrations)"), self._transaction("BEGIN IMMEDIATE") as connection:
                    upgrade(connection, create=create)
            if create:  # from here on, a deleted file must not come back empty
                self._engine = _sqlite_engine(path, create=False)

    def _is_current(self) -> bool:
        with self._transaction("BEGIN") as connection:
            return is_current(connection)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.SQLAlchemyError, OSError) as error:
            cause = without_secrets(str(getattr(error, "orig", error)))
            raise StoreError(f"the store {self._path} cannot be used, so the gate is shut: {cause}") from None

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        with self._errors(), self._engine.begin() as connection:
            connection.exec_driver_sql(begin)
            yield connection

    @contextmanager
    def _records(self, begin: str) -> Iterator[Records]:
        with self._transaction(begin) as connection:
            yield Records(connection)

    def read(self) -> AbstractContextManager[Records]:
        return self._records("BEGIN")

    def write(self) -> AbstractContextManager[Records]:
        # Taking the write lock first lets SQLite wait for it; an upgrade later would fail at once.
        return self._records("BEGIN IMMEDIATE")

    @contextmanager
    def lock(self, table: str, wait: float = LOCK_SECONDS) -> Iterator[None]:
        """One writer to a table at a time. The lock ends with its process, however that ends."""
        name = hashlib.sha256(table.lower().encode()).hexdigest()[:32]
        lock = FileLock(self._path.with_suffix(".locks") / name, timeout=wait)
        with self._errors():
            try:
                lock.acquire()
            except Timeout:
                raise TableBusyError(f"another process is still working on {table}; try again later") from None
        try:
            yield
        finally:
            lock.release()


class TableBusyError(StoreError):
    """The table's lock was not free in time."""


def _sqlite_engine(path: Path, create: bool) -> sa.Engine:
    query = {"uri": "true", "mode": "rwc" if create else "rw"}
    # No pool: a connection kept open would go on using a file that has been deleted or replaced.
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=f"file:{quote(str(path))}", query=query),
        poolclass=sa.NullPool,
        connect_args={"timeout": BUSY_SECONDS, "isolation_level": None},
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, record: Any) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        if create:
            connection.execute("PRAGMA journal_mode = WAL")

    return engine
