"""Keeps running totals of results, which reports read and which outlive the results themselves."""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date
from typing import Any

import sqlalchemy as sa

from dq_assets.model.names import TableName
from dq_assets.model.records.batch import Batch, BatchState, Origin
from dq_assets.model.records.decision import Basis
from dq_assets.model.result import Report, Status, blocks
from dq_assets.store.queries import Queries
from dq_assets.store.rollups.timelines import is_timed
from dq_assets.store.schema import Name, metadata, serial

# The upper bounds of the audit histogram, in seconds. Stored counts are by bucket, so a change needs a migration.
AUDIT_BUCKETS = (0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, float("inf"))
_COLUMN = {Status.PASS: "passed", Status.FAIL: "failed", Status.ERROR: "errors", Status.SKIPPED: "skipped"}


def _counts() -> list[sa.Column[int]]:
    return [sa.Column(name, sa.BigInteger, nullable=False) for name in _COLUMN.values()]


group_days = sa.Table(
    "group_days",
    metadata,
    sa.Column("day", sa.Date, primary_key=True),
    sa.Column("domain", sa.Text, primary_key=True),
    # Empty for none.
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("dimension", sa.Text, primary_key=True),
    *_counts(),
    sqlite_with_rowid=False,
)

table_days = sa.Table(
    "table_days",
    metadata,
    sa.Column("table", Name, primary_key=True),
    sa.Column("day", sa.Date, primary_key=True),
    *_counts(),
    sqlite_with_rowid=False,
)

# Totals since the store began. `number` is the order of first sight, by which a series keeps its place under a cap.
counters = sa.Table(
    "counters",
    metadata,
    serial("number"),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("labels", sa.Text, nullable=False),
    sa.Column("value", sa.Double, nullable=False),
    sa.Index("counters_by_name", "name", "labels", unique=True),
)


@dataclass(frozen=True)
class Counts:
    passed: int = 0
    failed: int = 0
    errors: int = 0
    skipped: int = 0

    @property
    def judged(self) -> int:
        return self.passed + self.failed + self.errors

    @property
    def score(self) -> float | None:
        """The share that passed. An error counts against it and a skip not at all."""
        return self.passed / self.judged if self.judged else None

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.passed + other.passed,
            self.failed + other.failed,
            self.errors + other.errors,
            self.skipped + other.skipped,
        )


class Scores(Queries):
    def add(self, settled: Iterable[tuple[Batch, Report, Basis]]) -> None:
        """Add the batches' results to the totals, in three statements however many there are."""
        groups: dict[tuple[Any, ...], Counter[Status]] = defaultdict(Counter)
        tables: dict[tuple[Any, ...], Counter[Status]] = defaultdict(Counter)
        totals: dict[tuple[str, ...], float] = defaultdict(float)
        for batch, report, basis in settled:
            table, definition = TableName(batch.table), basis.definition
            day, domain = batch.created_at.astimezone(UTC).date(), definition.domain
            rules = {rule.id: rule for rule in definition.rules}
            for result in report:
                status, rule = result.status, rules.get(result.id)
                dimension = rule.dimension if rule else "validity"
                totals["results", domain, dimension, status] += 1
                if status.is_bad:
                    blocking = batch.state is BatchState.HELD and blocks(status, result.severity)
                    totals["issues", domain, table, result.id, result.severity, status, str(blocking).lower()] += 1
                if not batch.origin.repeats_audit and not is_timed(batch, result):
                    owner = (rule and rule.owner) or definition.owner or ""
                    groups[day, domain, owner, dimension][status] += 1
                    tables[table, day][status] += 1
            if batch.origin.reads_rows:
                totals["batches", domain, batch.state] += 1
                totals["audits", domain, str(bisect_left(AUDIT_BUCKETS, basis.audit_seconds))] += 1
                totals["audit_seconds", domain] += basis.audit_seconds
                newly = batch.state is not BatchState.HELD and batch.origin is not Origin.REPLAY
                totals["quarantined", domain] += batch.quarantined_rows if newly else 0
        for into, found in ((group_days, groups), (table_days, tables)):
            keys = into.primary_key.columns.keys()
            rows = [
                dict(zip(keys, key, strict=True)) | {name: seen[status] for status, name in _COLUMN.items()}
                for key, seen in found.items()
            ]
            self._increase(into, keys, rows)
        series = [{"name": key[0], "labels": json.dumps(key[1:]), "value": value} for key, value in totals.items()]
        self._increase(counters, ["name", "labels"], series)

    def _sums(
        self, of: sa.Table, keys: Sequence[str], first: date, last: date, equal: Mapping[str, str | None]
    ) -> list[tuple[Any, ...]]:
        by = [of.c[key] for key in keys]
        sums = [sa.cast(sa.func.sum(of.c[name]), sa.BigInteger) for name in _COLUMN.values()]
        same = [sa.func.lower(of.c[key]) == sa.func.lower(value) for key, value in equal.items() if value is not None]
        query = sa.select(*by, *sums).where(of.c.day.between(first, last), *same).group_by(*by)
        return [(*row[: len(by)], Counts(*row[len(by) :])) for row in self._connection.execute(query)]

    def by_group(
        self, by: str, first: date, last: date, *, domain: str | None = None, owner: str | None = None
    ) -> list[tuple[date, str, Counts]]:
        """Return the counts by UTC day and by domain, owner or dimension. Both the first and the last day count."""
        return self._sums(group_days, ("day", by), first, last, {"domain": domain, "owner": owner})

    def by_table(self, first: date, last: date) -> dict[str, Counts]:
        return dict(self._sums(table_days, ("table",), first, last, {}))

    def counter(self, name: str) -> list[tuple[tuple[str, ...], float]]:
        """Return each series' labels and value, in the order in which they first appeared."""
        query = sa.select(counters.c.labels, counters.c.value).where(counters.c.name == name)
        rows = self._connection.execute(query.order_by(counters.c.number))
        return [(tuple(json.loads(labels)), value) for labels, value in rows]
