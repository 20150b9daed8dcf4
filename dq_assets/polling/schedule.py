"""Polls a catalog for the sensor at a limited rate. The store keeps the schedule, so any machine can go on with it."""

import json
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from math import ceil
from typing import NamedTuple

from dq_assets.model.names import TableName
from dq_assets.polling import turns
from dq_assets.polling.discovery import selected_names
from dq_assets.project.workspace import Workspace
from dq_assets.store.states import TableState
from dq_assets.store.store import Records
from dq_assets.tables.iceberg.catalog.listing import THREADS, ask_each
from dq_assets.tables.polled import CatalogSource, Observation

TABLE_KEY, NAMESPACE_KEY, TICK_KEY = "polled table ", "polled namespace ", "polled at "
# After a longer gap the sensor was stopped, and it does not make up for the requests that it missed.
LONGEST_TICK_SECONDS = 60
Namespace = tuple[str, ...]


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
    ) -> dict[str, str]:
        """Ask about the tables whose turn it is, and return their change tokens.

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
        listings = self._allowed / 2 if whole.fits_a_tick else ours.listing_rate * self._seconds
        self._list(ceil(listings / turns.LISTING_REQUESTS), known, (time.monotonic() + deadline) / 2)

        every = self._with_new_tables(known)
        last = {name: self._tables.get(key, PolledTable()) for key, name in every.items() if is_ours(name)}
        waiting = sorted(last, key=lambda name: (last[name].asked_at, name))
        first, others = ([name for name in waiting if (name in self._tier_1) is wanted] for wanted in (True, False))
        likely = [
            name for name in first + others if not last[name].asked_at or seems_due(name, last[name].change_token)
        ]
        likely += [name for name in others if TableName(name) in failing or self._expects_commit(last[name])]
        likely += first + others if whole.fits_a_tick else []
        rates = self._demand(waiting).rates(limit)
        seen: dict[str, Observation] = {}
        for names in self._within_limit(turns.tables_in_turn(first, others, likely, rates, self._seconds), deadline):
            answers = ask_each(lambda name: self._observe(name, last[name]), names)
            seen |= {name: answer for name, answer in zip(names, answers, strict=True) if answer}
        self._save(seen, states, self._tables.keys() - every.keys())
        return {name: one.change_token for name, one in seen.items()}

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

    def _within_limit(self, names: list[str], deadline: float) -> Iterator[list[str]]:
        """Yield the names a few at a time, for as long as requests and time are left."""
        while names and (size := min(THREADS, int(self._left))) > 0 and time.monotonic() < deadline:
            yield names[:size]
            names = names[size:]

    def _list(self, count: int, known: Mapping[str, str], deadline: float) -> None:
        """List the `count` namespaces that have waited longest, and new ones with up to a quarter of the requests."""
        done: set[Namespace] = set()
        while time.monotonic() < deadline and self._left >= turns.LISTING_REQUESTS:
            tree = self._tree()
            waiting = sorted((one.asked_at, namespace) for namespace, one in tree.items() if namespace not in done)
            most = max(count, int(self._allowed / 4 / turns.LISTING_REQUESTS))
            turn = [name for at, (asked, name) in enumerate(waiting, len(done)) if at < (count if asked else most)]
            if not (turn := turn[:THREADS]):
                return
            done.update(turn)
            for namespace, answer in zip(turn, ask_each(self._source.list_namespace, turn), strict=True):
                inside, tables = answer or ([], [])
                new = [
                    it
                    for it in selected_names(tables, self._name, self._workspace.settings)
                    if TableName(it) not in known
                ]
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
        self._changes[self._tick_key] = json.dumps([self._now, max(-self._left, 0)])
        dropped = [NAMESPACE_KEY + json.dumps(one) for one in self._namespaces.keys() - self._tree().keys()]
        with self._workspace.store.write() as records:
            records.source_values.put_all(self._name, self._changes)
            for key in [*dropped, *(TABLE_KEY + key for key in gone)]:
                records.source_values.remove(self._name, key)
