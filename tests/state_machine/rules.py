"""Rows and rule files as plain values. Nothing here imports the product."""

import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

# Noon and late evening around a month's end, so that both the grain and the zone move rows between partitions.
# They fall in at most seven partitions, which is what a first audit reads.
INSTANTS = [datetime(2026, 4, 29, hour, tzinfo=UTC) + timedelta(days=day) for day in range(4) for hour in (12, 23)]
CODES = [f"c{number:02}" for number in range(1, 30)]
SERIOUS = ("block", "quarantine", "high")
# The limits that edits choose from, by kind. For accepted_values it is the thirtieth value.
LIMITS = {
    "range": (0, -10, 10),
    "accepted_values": ("x", "y"),
    "not_null": (None,),
    "sql": (100, 1000),
    "aggregate": (100, 1000),
}
QUIET = dict.fromkeys(("volume", "null_share", "category_drift", "segments", "freshness", "direct_commit"), "off")


class Row(NamedTuple):
    # No two offered rows share an id. A merge replaces rows by key.
    id: int
    key: int
    ts: datetime | None
    amount: int | None = 50
    code: str = "c01"
    note: str | None = "n"

    def __repr__(self):
        when = f"{self.ts:%m-%dT%H}" if self.ts else None
        return f"(#{self.id} key={self.key} {when} {self.amount} {self.code})"


@dataclass(frozen=True)
class Rule:
    kind: str
    limit: object
    severity: str
    id: str | None = None
    nulls_fail: bool = False

    def __repr__(self):
        parts = (self.limit, self.severity, self.id, "nulls fail" if self.nulls_fail else None)
        return f"{self.kind}({', '.join(str(part) for part in parts if part is not None)})"

    @property
    def judges_rows(self):
        """The other kinds judge each touched partition whole, with the rows that were already there."""
        return self.kind not in ("sql", "aggregate")

    def broken_by(self, row):
        if self.kind == "accepted_values":
            return row.code not in (*CODES, self.limit)
        if row.amount is None:
            return self.kind == "not_null" or self.nulls_fail
        if self.kind == "range":
            return row.amount < self.limit
        return self.kind != "not_null" and row.amount > self.limit

    def entry(self):
        check = {
            "range": {"column": "amount", "min": self.limit},
            "accepted_values": {"column": "code", "values": [*CODES, self.limit]},
            "not_null": "amo*",  # a pattern must keep every promise that a name does
            "sql": f"SELECT id FROM {{table}} WHERE amount > {self.limit}",
            "aggregate": {"metric": "COALESCE(MAX(amount), 0)", "max": self.limit},
        }[self.kind]
        options = {"severity": self.severity, "id": self.id, "nulls": "fail" if self.nulls_fail else None}
        return {self.kind: check} | {name: value for name, value in options.items() if value}


@dataclass(frozen=True)
class RuleFile:
    tier: int
    rules: tuple[Rule, ...]
    # None where the file does not state it, which means replace.
    write: str | None = None
    # None for a table with no partitions.
    grain: str | None = "day"
    zone: str = "UTC"
    mode: str = "enforce"

    @property
    def layout(self):
        return self.grain, self.zone

    @property
    def enforced(self):
        return self.mode == "enforce"

    @property
    def write_mode(self):
        return self.write or "replace"

    def with_severity(self, *severities):
        return [rule for rule in self.rules if rule.severity in severities]

    def breaches(self, rows, *severities):
        """Each pair of a row and a rule of these severities that it breaks."""
        return [(row, rule) for rule in self.with_severity(*severities) for row in rows if rule.broken_by(row)]

    def breaking(self, rows, *severities):
        return {row for row, _ in self.breaches(rows, *severities)}

    def asks_more_than(self, old):
        """Whether a serious rule asks for something new, whatever it is called."""
        now, before = ({replace(rule, id=None) for rule in file.with_severity(*SERIOUS)} for file in (self, old))
        return bool(now - before or (now and (self.regroups(old) or self.mode != old.mode)))

    def regroups(self, old):
        """Whether the layout surely differs. With no grain in its file, a table may have the lake's own."""
        return self.zone != old.zone or bool(self.grain and old.grain and self.grain != old.grain)

    def partition(self, instant):
        if self.grain is None or instant is None:
            return None
        return instant.astimezone(ZoneInfo(self.zone)).strftime("%Y-%m-%d" if self.grain == "day" else "%Y-%m")

    def partitions(self, rows):
        return {self.partition(row.ts) for row in rows}

    def text(self, table, checks=None):
        options = {
            "table": table,
            "tier": self.tier,
            "write": {"merge": ["key"]} if self.write == "merge" else self.write,
            "partition_by": self.grain and {"column": "ts", "grain": self.grain},
            "timezone": self.zone,
            "mode": self.mode,
            "max_quarantine": "50%",
            "defaults": QUIET,
            "checks": [rule.entry() for rule in self.rules] if checks is None else checks,
        }
        return "".join(f"{name}: {json.dumps(value)}\n" for name, value in options.items() if value)
