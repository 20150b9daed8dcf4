"""A large catalog in memory, and the sensor's polls of it under a simulated clock."""

import json
import random
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from pyiceberg.exceptions import NoSuchTableError

import dq_assets
from dq_assets.model.records.discovered import Discovered
from dq_assets.polling.poll import poll, token_with_rules
from dq_assets.store.states import TableState

START = datetime(2026, 5, 4, tzinfo=UTC)


class Estate:
    """Stands in for the catalog's client, and counts a request for each call."""

    def __init__(self, folder, tables, tier_1, namespaces):
        (folder / "rules").mkdir(parents=True, exist_ok=True)
        (folder / "dq.yaml").write_text(json.dumps({"sources": {"lake": {"catalog": {"uri": "http://127.0.0.1:1"}}}}))
        self.folder, self.requests = folder, []
        self.versions = {f"n{number % namespaces}.t{number}": 0 for number in range(tables)}
        self.first = set(list(self.versions)[:tier_1])
        dq_assets.Project(folder).workspace.open_store(create=True)
        self.restart()
        self.audit([SimpleNamespace(name=name, change_token="v0") for name in self.versions])

    def restart(self):
        self.workspace = dq_assets.Project(self.folder).workspace
        self.source = self.workspace.source("lake")
        self.source.catalog = self

    def audit(self, tables):
        """Saves what an audit would, without reading a table."""
        if new := [due.name for due in tables if not self.workspace.rulebook.find(due.name)]:
            with self.workspace.store.write() as records:
                records.discoveries.put(
                    [Discovered(name=it, stated={"tier": 1 if it in self.first else 3}) for it in new]
                )
            self.workspace.refresh()
        with self.workspace.store.write() as records:
            for due in tables:
                table = self.workspace.rulebook.known(due.name)
                token = token_with_rules(due, table, {table.folded_name: TableState(due.name)}, False)
                records.states._set(due.name, change_token=token)

    def _asked(self):
        self.requests.append(None)
        self.source._count_request()

    def list_namespaces(self, parent=()):
        self._asked()
        return [] if parent else sorted({(name.split(".")[0],) for name in self.versions})

    def list_tables(self, namespace):
        self._asked()
        return [tuple(name.split(".")) for name in self.versions if name.startswith(f"{namespace[0]}.")]

    def load_table(self, identifier):
        self._asked()
        if (version := self.versions.get(".".join(identifier))) is None:
            raise NoSuchTableError
        return SimpleNamespace(metadata_location=f"v{version}", properties={})

    def tick(self, seconds, domains=None):
        now = START + timedelta(seconds=seconds)
        return poll(self.workspace, now, domains=domains, deadline=time.monotonic() + 600)

    def simulate(self, seconds, seed, gaps=(15,), restarts=0.0):
        """Returns each tick's requests a second, and the worst delays of commits on tier 1 and on the others."""
        chance, now, unseen, rates, worst = random.Random(seed), 0, {}, [], {True: 0, False: 0}
        names, gap = list(self.versions), 15
        while now < seconds:
            self.requests.clear()
            due = self.tick(now).due
            rates.append(len(self.requests) / gap)
            for name, since in unseen.items():
                worst[name in self.first] = max(worst[name in self.first], now - since)
            for one in due:
                del unseen[one.name]  # a table that has not changed is never due
            self.audit(due)
            new = [f"{chance.choice(['n0', f'new{now}'])}.new{now}"] if chance.random() < 0.05 else []
            for name in [*chance.sample(names, 3), *chance.sample(sorted(self.first), min(len(self.first), 1)), *new]:
                self.versions[name] = self.versions.get(name, 0) + 1
                unseen.setdefault(name, now)
            if chance.random() < restarts:
                self.restart()
            now += (gap := chance.choice(gaps))
        return rates, worst[True], worst[False]
