"""Polls a catalog for the sensor at a limited rate. The store keeps the schedule, so any machine can go on with it."""

import json
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from math import ceil, floor
from typing import NamedTuple, TypeVar

from dq_assets.model.errors import SourceThrottledError
from dq_assets.model.names import TableName
from dq_assets.polling import turns
from dq_assets.polling.discovery import selected_names
from dq_assets.project.workspace import Workspace
from dq_assets.store.states import TableState
from dq_assets.store.store import Records
from dq_assets.tables.base import name_in_source
from dq_assets.tables.iceberg.catalog.listing import THREADS, ask_each
from dq_assets.tables.polled import CatalogSource, Observation

TABLE_KEY, NAMESPACE_KEY, TICK_KEY = "polled table ", "polled namespace ", "polled at "
# After a longer gap the sensor was stopped, and it does not make up for the requests that it missed.
LONGEST_TICK_SECONDS = 60
Namespace = tuple[str, ...]
Name = TypeVar("Name", str, Namespace)


class PolledTable(NamedTuple):
    asked_at: float = 0
    change_token: str = ""
    etag: str | None = None
    # When a commit is likely, and the audited version that this was learned at.
    likely_times: Sequence[Sequence[float]] = ()
    learned_at: str | None = None


class PolledNamespace(NamedTuple):
    asked_at: float = 0
    namespaces: Sequence[Sequence[str]] = ()
    # The canonical names of its tables that the rulebook did not have.
    new_tables: Sequence[str] = ()


class ScheduledPoll:
    """One tick's requests to one catalog. It returns only what the catalog has said in this tick."""

    def __init__(
        self, workspace: Workspace, name: str, source: CatalogSource, domains: Collection[str] | None, now: datetime
    ) -> None:
        self._workspace, self._name, self._source, self._now = workspace, name, source, now.timestamp()
        self._tick_key = TICK_KEY + json.dumps(domains and sorted(domains))
        with workspace.store.read() as records:
            kept = records.source_values
            tables, namespaces = kept.under(name, TABLE_KEY), kept.under(name, NAMESPACE_KEY)
            last_tick, overrun = json.loads(kept.get(name, [self._tick_key]).get(self._tick_key, "[0, 0]"))
        self._tables = {key: PolledTable(*json.loads(text)) for key, text in tables.items()}
        self._namespaces = {tuple(json.loads(key)): PolledNamespace(*json.loads(it)) for key, it in namespaces.items()}
        gap = self._now - last_tick
        self._seconds = gap if 0 <= gap <= LONGEST_TICK_SECONDS else turns.TICK_SECONDS
        self._counted_from: float = source.requests - overrun
        self._allowed = 0.0
        self._tier_1 = {table.name for table in workspace.rulebook if table.tier == 1}
        self._changes: dict[str, str] = {}
        # Why commits are seen later than promised, if they are.
        self.shortfall: str | None = None

    def change_tokens(
        self,
        known: Mapping[str, str],
        states: Mapping[str, TableState],
        is_ours: Callable[[str], bool],
        seems_due: Callable[[str, str], bool],
        failing: Collection[str],
        deadline: float,
    ) -> Iterator[dict[str, str]]:
        """Ask about the tables whose turn it is, and yield their change tokens a few at a time.

        `known` has the rulebook's tables by folded name. `seems_due` is given a table and the token last seen of it.
        """
        every = self._with_new_tables(known)
        ours = self._demand([name for name in every.values() if is_ours(name)])
        whole = self._demand(list(every.values()))
        # Code locations divide the limit by what their tables need.
        limit = turns.REQUESTS_A_SECOND * ours.wanted_rate / whole.wanted_rate
        self.shortfall = ours.shortfall(limit)
        if whole.fits_a_tick:
            self._seconds, self._counted_from = max(self._seconds, turns.TICK_SECONDS), self._source.requests
            limit = turns.REQUESTS_A_SECOND
        self._allowed = limit * self._seconds
        # A location's share can be a request or two in a tick, so it must not spend more than its due on anything.
        is_shared = ours != whole and not whole.fits_a_tick
        rate = (limit / 2 if whole.fits_a_tick else ours.listing_rate) / turns.LISTING_REQUESTS
        evenly = floor(self._now * rate) - floor((self._now - self._seconds) * rate)
        seen: dict[str, Observation] = {}
        try:
            self._list(evenly if is_shared else ceil(rate * self._seconds), known, (time.monotonic() + deadline) / 2)
            every = self._with_new_tables(known)
            last = {name: self._tables.get(key, PolledTable()) for key, name in every.items() if is_ours(name)}
            rounds, spare = self._in_turn(last, limit, seems_due, failing, whole.fits_a_tick)
            if is_shared:
                rounds.sort(key=lambda it: last[it].asked_at + turns.PROMISED_SECONDS[it not in self._tier_1])
            for names in self._within_limit(list(dict.fromkeys(rounds + spare)), deadline):
                answers = ask_each(lambda name: self._observe(name, last[name]), names)
                seen |= zip(names, filter(None, answers), strict=True)
                yield {name: seen[name].change_token for name in names}
            for namespaces in self._within_limit(self._tier_1_namespaces(last), deadline, turns.LISTING_REQUESTS):
                self._list_each(namespaces, known)
        except SourceThrottledError:  # or every tick would start with the same tables, and be refused at the same one
            self._save(seen, states, ())
            raise
        self._save(seen, states, self._tables.keys() - every.keys())

    def _in_turn(
        self,
        last: Mapping[str, PolledTable],
        limit: float,
        seems_due: Callable[[str, str], bool],
        failing: Collection[str],
        fits_a_tick: bool,
    ) -> tuple[list[str], list[str]]:
        """Return the tables of this tick's rounds, and those that get the spare requests."""
        waiting = sorted(last, key=lambda name: (last[name].asked_at, name))
        first, others = ([name for name in waiting if (name in self._tier_1) is wanted] for wanted in (True, False))
        likely = [
            name for name in first + others if not last[name].asked_at or seems_due(name, last[name].change_token)
        ]
        likely += [name for name in others if TableName(name) in failing or self._expects_commit(last[name])]
        likely += first + others if fits_a_tick else []
        return turns.tables_in_turn(first, others, self._demand(waiting).rates(limit), self._seconds), likely

    def _tier_1_namespaces(self, tables: Collection[str]) -> list[Namespace]:
        """Return the namespaces of these tier-1 tables that were not just listed. A new one is likeliest there."""
        homes = {name_in_source(name, self._name).rpartition(".")[0] for name in self._tier_1.intersection(tables)}
        wanted, recent = {TableName(home or "default") for home in homes}, self._now - turns.TIER_1_SECONDS / 2
        waiting = sorted((one.asked_at, name) for name, one in self._tree().items() if one.asked_at < recent)
        return [name for _, name in waiting if TableName(".".join(name)) in wanted]

    def _expects_commit(self, table: PolledTable) -> bool:
        is_likely = any(start <= self._now <= end for start, end in table.likely_times)
        return is_likely and self._now - table.asked_at >= turns.TIER_1_SECONDS

    def _demand(self, names: Sequence[str]) -> turns.Demand:
        first = len(self._tier_1.intersection(names))
        return turns.Demand(first, len(names) - first, len(self._tree()))

    def _tree(self) -> dict[Namespace, PolledNamespace]:
        """Return the namespaces that the last listings lead to from the catalog's root."""
        tree: dict[Namespace, PolledNamespace] = {}
        left: list[Namespace] = [()]
        while left:
            namespace = left.pop()
            tree[namespace] = self._namespaces.get(namespace, PolledNamespace())
            left += map(tuple, tree[namespace].namespaces)
        return tree

    def _with_new_tables(self, known: Mapping[str, str]) -> dict[str, str]:
        listed = (name for namespace in self._tree().values() for name in namespace.new_tables)
        return {**{TableName(name): name for name in listed if self._workspace.settings.includes(name)}, **known}

    @property
    def _left(self) -> float:
        return self._allowed - (self._source.requests - self._counted_from)

    def _within_limit(self, names: list[Name], deadline: float, requests_each: int = 1) -> Iterator[list[Name]]:
        """Yield the names a few at a time, for as long as requests and time are left."""
        while names and (size := min(THREADS, int(self._left / requests_each))) > 0 and time.monotonic() < deadline:
            yield names[:size]
            names = names[size:]

    def _list(self, count: int, known: Mapping[str, str], deadline: float) -> None:
        """List the `count` namespaces that have waited longest, and new ones with up to a quarter of the requests."""
        done: set[Namespace] = set()
        while time.monotonic() < deadline and self._left > 0:
            tree = self._tree()
            waiting = sorted((one.asked_at, namespace) for namespace, one in tree.items() if namespace not in done)
            most = max(count, int(self._allowed / 4 / turns.LISTING_REQUESTS))
            turn = [name for at, (asked, name) in enumerate(waiting, len(done)) if at < (count if asked else most)]
            if not (turn := turn[:THREADS]):
                return
            done.update(turn)
            self._list_each(turn, known)

    def _list_each(self, namespaces: Sequence[Namespace], known: Mapping[str, str]) -> None:
        for namespace, answer in zip(namespaces, ask_each(self._source.list_namespace, namespaces), strict=True):
            inside, tables = answer or ([], [])
            selected = selected_names(tables, self._name, self._workspace.settings)
            new = [name for name in selected if TableName(name) not in known]
            self._namespaces[namespace] = listed = PolledNamespace(self._now, inside, new)
            self._changes[NAMESPACE_KEY + json.dumps(namespace)] = json.dumps(listed)

    def _observe(self, name: str, last: PolledTable) -> Observation:
        return self._source.observe(name, Observation(last.change_token, last.etag))

    def _learned(self, records: Records, name: str, state: TableState | None) -> PolledTable:
        """Return what is kept of a table, with its rhythm learned again if it has been audited since."""
        kept, table = self._tables.get(TableName(name), PolledTable()), self._workspace.rulebook.find(name)
        if table is None or state is None or state.audited_version == kept.learned_at or state.unfinished_since:
            return kept
        loads = [datetime.fromisoformat(load) for load in records.states.get(name).loads or ()]
        return kept._replace(likely_times=turns.likely_times(table, loads), learned_at=state.audited_version)

    def _save(self, seen: Mapping[str, Observation], states: Mapping[str, TableState], gone: Collection[str]) -> None:
        with self._workspace.store.read() as records:
            for name, (change_token, etag) in seen.items():
                kept = self._learned(records, name, states.get(TableName(name)))
                kept = kept._replace(asked_at=self._now, change_token=change_token, etag=etag)
                self._changes[TABLE_KEY + TableName(name)] = json.dumps(kept)
        # Up to one unspent request is kept, or a location whose share is less would never ask.
        self._changes[self._tick_key] = json.dumps([self._now, max(-self._left, -1)])
        dropped = [NAMESPACE_KEY + json.dumps(one) for one in self._namespaces.keys() - self._tree().keys()]
        with self._workspace.store.write() as records:
            records.source_values.put_all(self._name, self._changes)
            for key in [*dropped, *(TABLE_KEY + key for key in gone)]:
                records.source_values.remove(self._name, key)
