"""Serves the tables and views of any warehouse that has an adapter. They are watched, and never written."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa

from dq_assets.engines.base import EngineChoice
from dq_assets.engines.warehouse.adapter import Counters, ListedTable, TableCounters
from dq_assets.engines.warehouse.connection import UnreachableError, holds_snapshot, new_adapter
from dq_assets.engines.warehouse.engine import WarehouseEngine
from dq_assets.model.clock import current_time
from dq_assets.model.errors import DataError, UnsupportedTableError
from dq_assets.model.names import TableName
from dq_assets.model.partition import shifted
from dq_assets.model.values import listing
from dq_assets.tables.base import Lake, TableVersion, is_quarantine
from dq_assets.tables.quarantine_lake import QuarantineLake
from dq_assets.tables.registry import SourceRequest
from dq_assets.tables.sql.content import Content, readable_type
from dq_assets.tables.sql.observations import Observation, Scan
from dq_assets.tables.sql.scanned import ScannedSource
from dq_assets.tables.sql.staleness import QUICK_SCAN_ROWS, Need, Reading, Readings, Situation
from dq_assets.tables.sql.warehouse_version import WarehouseVersion
from dq_assets.tables.sql.window import SMALL_TABLE_ROWS, Measurer

# Where nothing shows that a table is unchanged, its audit uses the poll's scan if that is no older than this.
REUSE_SECONDS = 300
# A poll that has scanned this many tables lists the whole source once, instead of looking up each further table.
SCANS_BEFORE_LISTING = 5


class WarehouseSource(ScannedSource):
    unreachable = UnreachableError

    def __init__(self, request: SourceRequest) -> None:
        self.type_, self._choice, self._adapter = request.engine.name, request.engine, new_adapter(request.engine)
        self.default_namespace = self._adapter.default_namespace
        super().__init__(request, self._adapter.catalog, self._adapter.options.poll_every)
        self._quarantine = QuarantineLake(replace(request, engine=EngineChoice(limits=self._choice.limits)), self.type_)
        # When the last poll scanned each table, by `time.monotonic`.
        self._polled: dict[str, float] = {}
        # The tables as that poll found them.
        self.last_polled: dict[str, WarehouseVersion] = {}
        # The source's change token at that poll, and its listing if it made one.
        self._polled_commits = ""
        self._listing: dict[TableName, list[ListedTable]] | None = None

    def has_side_lake(self) -> bool:
        return self._quarantine.exists()

    def side_lake(self) -> Lake:
        return self._quarantine.lake

    def table_names(self) -> list[str]:
        with closing(WarehouseEngine(self._choice, UTC)) as engine:
            return [one.name for one in engine.adapter.tables(engine.run_native)]

    def change_tokens(
        self, tables: Sequence[str], deadline: float | None = None, *, for_reader: bool = False
    ) -> dict[str, str]:
        """Return the tokens as any source does. `for_reader` says that the tables are about to be read."""
        ours = {table: self._quarantine.change_token(table) for table in tables if is_quarantine(table)}
        return ours | self._poll([table for table in tables if table not in ours], deadline, for_reader)

    def open(self, table: str, version: str | None = None) -> TableVersion | None:
        return self._quarantine.open(table, version) if is_quarantine(table) else super().open(table, version)

    def open_unmeasured(self, table: str) -> TableVersion | None:
        if is_quarantine(table):
            return self.open(table)
        with closing(WarehouseEngine(self._choice, UTC)) as engine:
            return self._unmeasured(table, engine)

    def _poll(self, tables: Sequence[str], deadline: float | None, for_reader: bool) -> dict[str, str]:
        """Return the tables' change tokens, and scan as much of each as the catalog leaves in doubt."""
        options, period, at = self._adapter.options, self._validity_token(), current_time(None)
        commits, counters, may_lag = self._read_catalog()
        self._polled, self.last_polled, self._polled_commits, self._listing = {}, {}, commits, None
        seen = self._observations.of_each(map(self._own_name, tables))
        listed = {table: self._listed_name(table) for table in tables}
        now = {
            table: Reading(at=at, commits=commits, counters=counters and counters[name])
            for table, name in listed.items()
            if counters is None or name in counters
        }
        known = self._caught_up({table: seen[self._own_name(table)] for table in now}, now, commits)
        found, budget = dict.fromkeys(listed.keys() - now.keys(), ""), options.compare_budget.total_seconds()
        # One comparison is made whatever is spent, or tables that are slow to scan could put off the others for ever.
        compared = {table: one.whole.at for table, one in known.items() if one}
        longest_due = min(compared, key=compared.__getitem__, default=None)
        for table, reading in now.items():
            before = seen[self._own_name(table)]
            fits = before.layout == self._layout(table).key
            overdue = shifted(at, -options.compare_every) if budget > 0 or table == longest_due else None
            was_just_read = fits and before.file_token == period and not holds_snapshot(self._choice)
            situation = Situation(reading, deadline is None, may_lag, was_just_read, overdue)
            need = situation.need(known[table] if fits else None)
            if need is Need.NOTHING:
                found[table] = before.change_token
            elif deadline is None or time.monotonic() < deadline:
                is_in_doubt = need is not Need.ALL_ROWS and not situation.counters_tell
                # A repair may lie in old rows.
                if is_in_doubt and (_is_small(known[table]) or self._observations.is_held(table)):
                    need = Need.ALL_ROWS
                began = time.monotonic()
                found[table] = self._scan_for_poll(table, need, reading, period)
                budget -= time.monotonic() - began if need is Need.ALL_ROWS else 0
            if for_reader and reading.counters and not situation.counters_tell and self._may_hide_change(table):
                found[table] = self._scan_for_poll(table, Need.ALL_ROWS, reading, period)
        return found

    def _may_hide_change(self, table: str) -> bool:
        """Say whether a commit that the recent rows did not show may lie in older ones, which are quick to scan."""
        known = self._observations.of(self._own_name(table)).readings
        return bool(known and known.last.found_nothing and known.last.rows < QUICK_SCAN_ROWS)

    def _listed_name(self, table: str) -> TableName:
        entry = self._entry(table)
        return TableName(f"{entry.namespace}.{entry.table}")

    def _read_catalog(self) -> tuple[str, dict[TableName, TableCounters] | None, bool]:
        """Return the source's change token, the counters of its tables, and whether those may lag."""
        if holds_snapshot(self._choice):  # they could count commits that a scan in this snapshot would not see
            return "", None, True
        with closing(WarehouseEngine(self._choice, UTC)) as engine:
            if (counters := engine.adapter.counters(engine.run_native)) is None:
                return engine.adapter.change_token(engine.run_native) or "", None, True
        if not counters.may_lag:
            self._observations.note_settled(counters.commits)
        return counters.commits, _by_folded_name(counters), counters.commits != self._observations.settled()

    def _commits(self) -> str:
        with closing(WarehouseEngine(self._choice, UTC)) as engine:
            return engine.adapter.change_token(engine.run_native) or ""

    def _caught_up(
        self, seen: dict[str, Observation], now: dict[str, Reading], commits: str
    ) -> dict[str, Readings | None]:
        """Return each table's readings, and save the counters that have only caught up with an earlier scan."""
        known = {table: one.readings for table, one in seen.items()}
        later = {table: one.caught_up(now[table]) for table, one in known.items() if one and commits}
        later = {table: one for table, one in later.items() if one != known[table]}
        # Counters are read a moment after the token, and a commit in that moment was seen by no scan.
        if not later or self._commits() != commits:
            return known
        self._observations.replace_readings({self._own_name(name): (seen[name], one) for name, one in later.items()})
        return known | later

    def _scan_for_poll(self, table: str, need: Need, reading: Reading, period: str) -> str:
        try:
            if (scanned := self._scan_as_needed(table, need, reading, period)) is None:
                return ""
        except UnreachableError:
            raise
        except DataError:  # its audit will say why
            self._note_unread(table, period, "unreadable")
            return "unreadable"
        self._polled[table], self.last_polled[table] = time.monotonic(), scanned
        return self._observations.of(self._own_name(table)).change_token

    def _current(self, table: str) -> WarehouseVersion | None:
        return self._scan_as_needed(table, Need.RECENT_ROWS, None, self._validity_token())

    def _scan_as_needed(self, table: str, need: Need, reading: Reading | None, period: str) -> WarehouseVersion | None:
        """Measure a table and record what was found. Only a poll has a `reading`; others may reuse a scan."""
        layout, spec, now = self._layout(table), self._spec_of(table), current_time(None)
        seen = self._observations.of(self._own_name(table))
        known = seen.readings
        before = self._observations.content(self._own_name(table), seen.versions[0]) if known else None
        watermark = spec.loaded_at if spec and spec.loaded_at and not spec.is_pii(spec.loaded_at.column) else None
        with closing(WarehouseEngine(self._choice, layout.zone)) as engine:
            if not reading and known and before and (polled := self._as_polled(table, known, before, engine)):
                return polled
            if (
                shape := self._unmeasured(table, engine, self._from_listing(table, engine) if reading else None)
            ) is None:
                return None
            measurer = Measurer(shape.content, shape.rows(), shape.hash_sum, layout, watermark, engine.run, now)
            if not reading and known and before and measurer.fits(before) and self._still_holds(table, known, engine):
                return replace(shape, content=before.model_copy(update={"entry": shape.content.entry}))
            if before and known and measurer.can_follow(before) and need.is_met_by(before.window):
                content = measurer.measure(before.model_copy(update={"older_rows_read": known.whole.at}))
            else:
                content = measurer.measure()
            readings = _after_scan(known, reading, content, now, before)
            # If recent rows have gone, older ones may have too, as in a wipe.
            has_shrunk = before is not None and content.total.rows < before.total.rows
            if content.older_rows_read and (has_shrunk or (reading and readings.misses_rows)):
                content = measurer.measure()
                readings = _after_scan(known, reading, content, now, before)
        self._observations.note([Scan(table, content, period, datetime.now(UTC), readings=readings)])
        return replace(shape, content=content)

    def _as_polled(
        self, table: str, known: Readings, before: Content, engine: WarehouseEngine
    ) -> WarehouseVersion | None:
        """Return the table as the last poll found it, if nothing at all has committed since."""
        polled = self.last_polled.get(table)
        if not (polled and polled.content.version == before.version and before.layout == self._layout(table).key):
            return None
        is_same_moment = self._polled_commits and known.last.commits == self._polled_commits and known.needs_commit
        return replace(polled, content=before) if is_same_moment and self._still_holds(table, known, engine) else None

    def _from_listing(self, table: str, engine: WarehouseEngine) -> ListedTable | None:
        """Return the table from the poll's listing, or None if it must be looked up."""
        if self._listing is None and len(self._polled) >= SCANS_BEFORE_LISTING:
            self._listing = {}
            for one in engine.adapter.tables(engine.run_native):
                self._listing.setdefault(TableName(one.name), []).append(one)
        found = (self._listing or {}).get(self._listed_name(table), [])
        return found[0] if len(found) == 1 else None

    def _still_holds(self, table: str, known: Readings, engine: WarehouseEngine) -> bool:
        """Say whether the last scan can stand for the table as this engine sees it."""
        if known.last.commits and known.needs_commit:
            return engine.adapter.change_token(engine.run_native) == known.last.commits
        is_recent = table in self._polled and time.monotonic() - self._polled[table] < REUSE_SECONDS
        return is_recent and not engine.capabilities.snapshot

    def _unmeasured(
        self, table: str, engine: WarehouseEngine, listed: ListedTable | None = None
    ) -> WarehouseVersion | None:
        if (listed := listed or _find(engine, self._listed_name(table))) is None:
            return None
        columns = engine.adapter.columns(engine.run_native, listed)
        _require_distinct(table, columns.names, "columns", "rename one, or watch a view that does")
        schema = pa.schema([field.with_type(readable_type(field.type)) for field in columns])
        entry = self._entry(table).model_copy(update={"comment": listed.comment, "is_view": listed.is_view})
        shape = Content.unmeasured(entry, schema)
        return WarehouseVersion(table, shape, self._observations, self._name, listed, self._choice, self._adapter)


def _is_small(known: Readings | None) -> bool:
    """Say whether a table costs so little to read whole that its counters are not worth waiting for."""
    return bool(known and known.last.counters and not known.is_view and known.last.rows < SMALL_TABLE_ROWS)


def _after_scan(
    known: Readings | None, reading: Reading | None, content: Content, now: datetime, before: Content | None
) -> Readings:
    """Return a table's readings after a scan. One outside a poll keeps the counters, which it has seen at least."""
    last = reading or Reading(at=now, counters=known.last.counters if known else None)
    is_same = bool(content.older_rows_read and before and before.version == content.version)
    found_nothing = is_same and bool(reading or (known and known.last.found_nothing))
    last = last.model_copy(update={"rows": content.total.rows, "found_nothing": found_nothing})
    whole = known.whole if known and content.older_rows_read else last
    return Readings(last=last, whole=whole, is_view=content.entry.is_view)


def _by_folded_name(counters: Counters) -> dict[TableName, TableCounters]:
    """Return the counters by folded name. Those of names that differ only in case cause a scan, which says so."""
    uses = Counter(map(TableName, counters.tables))
    clash = TableCounters(inserted=0, rewritten="")
    return {TableName(name): one if uses[TableName(name)] == 1 else clash for name, one in counters.tables.items()}


def _find(engine: WarehouseEngine, name: str) -> ListedTable | None:
    found = [one for one in engine.adapter.tables(engine.run_native, name) if TableName(one.name) == name]
    _require_distinct(name, [one.name for one in found], "tables", "rename one, or leave them out with exclude")
    return found[0] if found else None


def _require_distinct(table: str, names: list[str], what: str, remedy: str) -> None:
    """Raise UnsupportedTableError if names differ only in letter case, since a rule could not say which it means."""
    folded = [name.lower() for name in names]
    if len(set(folded)) < len(folded):
        alike = [name for name in names if folded.count(name.lower()) > 1]
        raise UnsupportedTableError(f"{table}: the {what} {listing(alike)} differ only in letter case; {remedy}")
