"""Builds a large project's rule files and store once, with no lake, and times the reports on it.

python benchmarks/estate.py FOLDER [--tables 3000] [--days 90]
"""

import argparse
import json
import random
import sqlite3
import time
from collections import defaultdict
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import pyarrow as pa

from dq_assets.batches.failures import symptom_of
from dq_assets.model.partition import WHOLE
from dq_assets.model.records.batch import Batch, BatchState, Hold, Origin
from dq_assets.model.records.decision import Basis, Definition
from dq_assets.model.records.incident import Failure, Incident, Level
from dq_assets.model.records.profile import ColumnProfile, Profile
from dq_assets.model.result import Report, Result, Status
from dq_assets.model.severity import Severity
from dq_assets.project.workspace import Workspace
from dq_assets.reports.coverage import coverage
from dq_assets.reports.metrics import exposition
from dq_assets.reports.score_details import score_details
from dq_assets.reports.scorecards import scorecards
from dq_assets.reports.service_levels import Window, response_times, service_levels

DOMAINS = "finance sales marketing product logistics support risk people billing search ads platform".split()  # noqa: SIM905
TEAMS_PER_DOMAIN = 3
SCHEMA = pa.schema({"id": pa.int64(), "day": pa.date32(), "amount": pa.float64()})
DAY, MINUTE = timedelta(days=1), timedelta(minutes=1)
RULES = """table: {name}
tier: {tier}
owner: {owner}
partition_by: day
depends_on: [{parent}]
consumers: [{consumer}]
defaults: {{null_share: off, category_drift: off, segments: off}}
checks:
  - unique: id
  - not_null: id
  - {{id: amount_non_negative, range: {{column: amount, min: 0}}, severity: block}}
  - {{id: ids_match_amounts, expression: id > 0 OR amount = 0, dimension: consistency}}
  - freshness: 26h
"""


def write_rules(root, tables):
    """Each domain is a tree in which a table has four dependants."""
    owners = set()
    for number in range(tables):
        place, domain = number // len(DOMAINS), DOMAINS[number % len(DOMAINS)]
        owner = f"team-{domain}-{place % TEAMS_PER_DOMAIN + 1}"
        owners.add(owner)
        text = RULES.format(
            name=f"{domain}.table_{place:03}",
            tier=1 if place % 10 == 0 else 2 if place % 2 else 3,
            owner=owner,
            parent=f"{domain}.table_{(place - 1) // 4:03}" if place else "",
            consumer=f"{domain}-dashboard" if place % 10 == 0 else "",
        )
        (root / "rules" / domain).mkdir(parents=True, exist_ok=True)
        (root / "rules" / domain / f"table_{place:03}.yaml").write_text(text)
    (root / "rules" / "teams.yaml").write_text("teams:\n" + "".join(f"  {one}: {{}}\n" for one in sorted(owners)))


def _stored(moment):
    return f"{moment:%Y-%m-%d %H:%M:%S.%f}"


class History:
    """Scores and incidents go through the store's own code. The bulky rows are gathered for `sqlite3`."""

    def __init__(self, records, table, chance, now, serial):
        self.records, self.table, self.chance, self.now, self.serial = records, table, chance, now, serial
        self.definition = Definition.of(table)
        self.rows, self.settled, self._results = defaultdict(list), [], {}
        self.rows["definitions"].append({"digest": self.definition.digest, "body": self.definition.model_dump_json()})

    def result(self, rule, status):
        if (rule.id, status) not in self._results:
            message = f"{rule.expected()} {'holds' if status is Status.PASS else 'does not hold'}"
            result = Result(rule.id, self.table.name, rule.check.kind, status, rule.severity, rule.expected(), message)
            self._results[rule.id, status] = result, json.dumps(result.to_dict())
        return self._results[rule.id, status]

    def batch(self, at, verdicts, state=BatchState.AUDITED, origin="schedule", partition=WHOLE, rows=0):
        name, id_, stored = self.table.name, f"b{next(self.serial):012x}", _stored(at)
        write = "replace" if origin == "publish" else None
        batch = Batch(id_, name, state, Origin(origin), at, (partition,), write, input_rows=rows)
        found = [self.result(rule, status) for rule, status in verdicts]
        report, seconds = Report(tuple(result for result, _ in found)), self.chance.lognormvariate(0, 1)
        self.settled.append((batch, report, Basis(self.definition, None, seconds, {})))
        self.rows["batches"].append(
            {"id": id_, "table": name, "state": state.value, "origin": origin, "created_at": stored, "write": write}
            | {"partitions": f'["{partition}"]', "input_rows": rows, "quarantined_rows": 0, "supersedes": "[]"}
            | {
                "published_rows": rows * (state is BatchState.PUBLISHED),
                "inputs": "{}",
                "version": str(int(id_[1:], 16)),
            }
            | {"held_for": "amount >= 0 does not hold" if state is BatchState.HELD else None}
        )
        self.rows["decisions"].append(
            {"batch_id": id_, "definition": self.definition.digest, "audit_seconds": seconds, "input_columns": "{}"}
        )
        self.rows["results"] += [
            {"batch_id": id_, "position": position, "table": name, "rule_id": result.id, "status": result.status.value}
            | {"severity": result.severity.value, "created_at": stored, "body": body}
            for position, (result, body) in enumerate(found)
        ]
        if origin == "schedule":
            self.records.timelines.add(batch, report)
        return batch

    def play(self, days):
        table, chance = self.table, self.chance
        judged = [rule for rule in table.rules if not rule.is_scheduled]
        scheduled = [rule for rule in table.rules if rule.is_scheduled]
        fresh = next(rule for rule in scheduled if rule.check.kind == "freshness")
        blocker = next(rule for rule in judged if rule.id.endswith("amount_non_negative"))
        size, flaky = 10 ** chance.uniform(3, 6), chance.expovariate(1) * (1 + DOMAINS.index(table.domain)) / 600
        first = self.now - (days - 1) * DAY - chance.randrange(300, 900) * MINUTE
        self.faults, self.loads, self.last = [], [], None
        for number in range(days):
            at = first + number * DAY
            if number == 0:
                self.batch(at, [(rule, Status.PASS) for rule in scheduled])
            elif chance.random() < flaky:
                late = self.batch(at + 120 * MINUTE, [(fresh, Status.FAIL)])
                at += chance.randrange(130, 290) * MINUTE
                self.batch(at, [(fresh, Status.PASS)])
                self.faults.append((late, fresh, at))
            bad = {rule.id for rule in judged if rule.severity is not Severity.BLOCK and chance.random() < flaky}
            held = chance.random() < flaky / 3
            bad |= {blocker.id} if held else set()
            day, rows = (at - DAY).date(), round(size * chance.gauss(1, 0.03) * (0.7 if at.weekday() > 4 else 1))
            verdicts = [(rule, Status.of(rule.id not in bad)) for rule in judged]
            state = BatchState.HELD if held else BatchState.PUBLISHED
            batch = self.batch(at, verdicts, state, "publish", str(day), rows)
            if held:
                ended = at + chance.randrange(10, 280) * MINUTE if number < days - 2 else None
                self.rows["batches"][-1]["state"] = "superseded" if ended else "held"
                self.faults.append((batch, blocker, ended))
                continue
            self.loads.append(at.isoformat())
            self.last = batch
            total = rows * 40 * chance.gauss(1, 0.02)
            amount = ColumnProfile(rows, rows // 100, rows // 2, 0, 990, rows, total, total)
            profile = Profile(rows, str(day), {"id": ColumnProfile(rows, 0, rows), "amount": amount}, loads=1)
            self.rows["profiles"].append(
                {"table": table.name, "period": str(day), "start": f"{day} 00:00:00.000000", "batch_id": batch.id}
                | {"rows": rows, "body": json.dumps(profile.to_dict())}
            )
        self.records.scores.add(self.settled)
        self.records.rule_statistics.add(one[:2] for one in self.settled)

    def finish(self, records):
        """What refers to the batches, once they are in the store."""
        table = self.table
        if self.last:
            state = {"audited_version": "1", "audited_at": self.last.created_at, "last_batch_id": self.last.id}
            records.states._set(table.name, **state, loads=self.loads, accepted_schema=SCHEMA, seen_schema=SCHEMA)
        for batch, rule, ended in self.faults:
            result, at, id_ = self.result(rule, Status.FAIL)[0], batch.created_at, f"i{next(self.serial)}"
            shared = {"table": table.name, "rule_id": rule.id, "severity": rule.severity, "message": result.message}
            held = batch.state is BatchState.HELD
            if held:
                records.holds.add([Hold(table.name, batch.partitions[0], batch.id, result.message, at)])
                if ended:
                    records.holds.close(batch.id, ended)
            failure = Failure(**shared, symptom=symptom_of(result, rule), opened_at=at, ended_at=ended, tier=table.tier)
            links = {"batch_id": batch.id, "first_batch_id": batch.id, "incident_id": id_}
            records.failures.put(failure.model_copy(update=links | {"held_batches": (batch.id,) * held}))
            level = Level.PAGE if table.tier == 1 else Level.ALERT
            end = {"resolved_at": ended, "resolution": "cleared"} if ended else {}
            end |= {"acknowledged_at": at + (ended - at) / 4, "acknowledged_by": "on-call"} if ended and held else {}
            incident = Incident(id=id_, **shared, owner=table.owner, level=level, opened_at=at, **end)
            records.incidents.put(incident, settled=bool(ended))


def build(root, tables=3000, days=90, now=None):
    root, now, chance = Path(root), now or datetime.now(UTC), random.Random(0)
    if root.exists() and any(root.iterdir()):
        raise SystemExit(f"{root} is not empty; name a new folder")
    write_rules(root, tables)
    workspace = Workspace(root)
    workspace.rulebook.require_sound()
    workspace.source(workspace.settings.default_source)
    specs, serial = list(workspace.rulebook), count(1)
    for start in range(0, tables, 100):
        with workspace.store.write() as records:
            histories = [History(records, table, chance, now, serial) for table in specs[start : start + 100]]
            for history in histories:
                history.play(days)
        with closing(sqlite3.connect(root / ".dq" / "store.db")) as connection, connection:
            for name, rows in (pair for history in histories for pair in history.rows.items()):
                columns, marks = ", ".join(f'"{key}"' for key in rows[0]), ", ".join("?" * len(rows[0]))
                insert = f"INSERT INTO {name} ({columns}) VALUES ({marks})"
                connection.executemany(insert, (tuple(row.values()) for row in rows))
        with workspace.store.write() as records:
            for history in histories:
                history.finish(records)
    return workspace


def measure(root, days):
    workspace = Workspace(root).refresh()
    rulebook, window = workspace.rulebook, Window(datetime.now(UTC), days)
    steps = {
        "scorecards": lambda records: scorecards(rulebook, records, window),
        "scores by table": lambda records: score_details(rulebook, records, window),
        "service levels": lambda records: service_levels(rulebook, records, window),
        "response times": lambda records: response_times(rulebook, records, window),
        "coverage": lambda records: coverage(rulebook, records.rule_statistics.by_rule(), window.now, 50),
        "scrape": lambda records: exposition(workspace),
    }
    for name, step in steps.items():
        seconds = []
        for _ in range(3):
            began = time.process_time()
            with workspace.store.read() as records:
                step(records)
            seconds.append(time.process_time() - began)
        print(f"{name:16} {sorted(seconds)[1]:.2f} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", type=int, default=3000)
    parser.add_argument("--days", type=int, default=90)
    given = parser.parse_args()
    if not (built := given.folder / "built").exists():
        build(given.folder, given.tables, given.days)
        built.touch()
    measure(given.folder, given.days)
