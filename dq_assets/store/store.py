"""Opens the store and gives transactions on it. Any failure raises StoreError, which shuts the gate."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import sqlalchemy as sa

from dq_assets.model.errors import StoreError
from dq_assets.model.names import TableName
from dq_assets.model.privacy.masking import without_secrets
from dq_assets.store.batches import Batches
from dq_assets.store.databases.base import StoreDatabase
from dq_assets.store.databases.dry_run import current_dry_run
from dq_assets.store.databases.migrate import needs_upgrade, stored_format, upgrade
from dq_assets.store.databases.postgres import PostgresDatabase
from dq_assets.store.databases.sqlite import SqliteDatabase, backups_of
from dq_assets.store.decisions import Decisions
from dq_assets.store.events import Builds, Events
from dq_assets.store.findings import Findings, Waiting
from dq_assets.store.holds import Holds, Overrides
from dq_assets.store.incidents import Failures, Mutes
from dq_assets.store.known_tables import Descriptions, Discoveries
from dq_assets.store.maintenance.exports import Exports
from dq_assets.store.maintenance.leftovers import Leftovers
from dq_assets.store.maintenance.retention import RetentionQueries
from dq_assets.store.maintenance.shown_values import ShownValues
from dq_assets.store.outbox import Outbox
from dq_assets.store.profiles import Profiles
from dq_assets.store.rollups.responses import Responses, TimedIncidents
from dq_assets.store.rollups.rule_statistics import RuleStatistics
from dq_assets.store.rollups.scores import Scores
from dq_assets.store.rollups.timelines import Timelines
from dq_assets.store.row_digests import RowDigests
from dq_assets.store.scheduled import ScheduledResults
from dq_assets.store.sign_outs import SignOuts
from dq_assets.store.source_values import SourceValues
from dq_assets.store.states import States

LOCK_SECONDS = 3600


class Records:
    """Gives access to everything in the store, within one transaction."""

    def __init__(self, connection: sa.Connection, feeds: Sequence[str] = ()) -> None:
        self.batches = Batches(connection)
        self.decisions = Decisions(connection)
        self.row_digests = RowDigests(connection)
        self.holds = Holds(connection)
        self.overrides = Overrides(connection)
        self.states = States(connection)
        self.findings = Findings(connection)
        self.waiting = Waiting(connection)
        self.discoveries = Discoveries(connection)
        self.descriptions = Descriptions(connection)
        self.source_values = SourceValues(connection)
        self.profiles = Profiles(connection)
        self.failures = Failures(connection)
        self.incidents = TimedIncidents(connection)
        self.mutes = Mutes(connection)
        self.outbox = Outbox(connection, feeds)
        self.events = Events(connection)
        self.builds = Builds(connection)
        self.rule_statistics = RuleStatistics(connection)
        self.scores = Scores(connection)
        self.timelines = Timelines(connection)
        self.responses = Responses(connection)
        self.scheduled = ScheduledResults(connection)
        self.exports = Exports(connection)
        self.retention = RetentionQueries(connection)
        self.leftovers = Leftovers(connection)
        self.shown_values = ShownValues(connection)
        self.sign_outs = SignOuts(connection)


def open_database(address: Path | str, *, create: bool) -> StoreDatabase:
    """Open a SQLite file or a PostgreSQL URL without migrating it."""
    if isinstance(address, Path):
        return SqliteDatabase(address, create=create)
    return PostgresDatabase(address, create=create)


class Store:
    def __init__(self, address: Path | str, *, create: bool = False, feeds: Sequence[str] = ()) -> None:
        """Open the store at a SQLite path or a PostgreSQL URL, and migrate it. `feeds` get a message for each batch."""
        self._feeds, self._create = feeds, create
        self._name = str(address) if isinstance(address, Path) else "in PostgreSQL"
        with self._errors():
            self._database = open_database(address, create=create)
            self._name = self._database.name
            with self._database.transaction(writes=False) as connection:
                self._is_old = needs_upgrade(connection, create=create)
            self._migrated()

    def _migrated(self) -> StoreDatabase:
        """Return the database in this release's format: the store itself, or in a dry run a migrated copy."""
        if self._is_old:
            if dry_run := current_dry_run.get():
                return dry_run.migrated_copy(self._database)
            with self._database.transaction(writes=True) as connection:
                if needs_upgrade(connection, create=self._create):  # unless another process came first
                    if isinstance(self._database, SqliteDatabase) and (revision := stored_format(connection)):
                        self._database.back_up(revision)
                    upgrade(connection)
            self._is_old = False
        return self._database

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.SQLAlchemyError, OSError) as error:
            cause = without_secrets(str(getattr(error, "orig", error)).partition("\n")[0])
            raise StoreError(f"the store {self._name} cannot be used, so the gate is shut: {cause}") from None

    @contextmanager
    def _records(self, *, writes: bool) -> Iterator[Records]:
        with self._errors(), self._migrated().transaction(writes=writes) as connection:
            yield Records(connection, self._feeds)

    def read(self) -> AbstractContextManager[Records]:
        return self._records(writes=False)

    def write(self) -> AbstractContextManager[Records]:
        return self._records(writes=True)

    def backups(self) -> list[Path]:
        """Return the copies that were made before migrations."""
        return backups_of(Path(self._name)) if isinstance(self._database, SqliteDatabase) else []

    def kept_open(self) -> AbstractContextManager[None]:
        """Share a connection among the block's transactions, each of which is still committed by itself."""
        return self._database.kept_open()

    @contextmanager
    def lock(self, table: str, wait: float = LOCK_SECONDS) -> Iterator[None]:
        """Lock a table against other writers. The lock ends with its process, however that ends."""
        with ExitStack() as held:
            with self._errors():
                held.enter_context(self._database.lock(TableName(table), wait))
            yield
