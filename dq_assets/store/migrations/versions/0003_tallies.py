"""Running totals for reports and metrics, filled from the history that the store already holds."""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import groupby, islice
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

# All as they stood in this format, so that later releases cannot change what this step does.
STATUSES = {"pass": "passed", "fail": "failed", "error": "errors", "skipped": "skipped"}
BUCKETS = (0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0)
TIMED = ("freshness", "rhythm", "available")
WAS_HELD = ("held", "released", "discarded", "superseded", "repaired")
# For batches with no decision record. Every other kind is about validity.
KINDS = {
    "completeness": "available daily_rows empty_batch has_values no_gaps not_blank not_null "
    "null_share row_count row_count_anomaly",
    "consistency": "column_position reconcile reconcile_rows references schema schema_drift schema_growth sql",
    "timeliness": "freshness rhythm",
    "uniqueness": "primary_key unique unique_with_nulls",
}
DIMENSIONS = {kind: dimension for dimension, kinds in KINDS.items() for kind in kinds.split()}


def upgrade() -> None:
    def key(name: str, type_: Any = sa.Text) -> sa.Column[Any]:
        return sa.Column(name, type_, primary_key=True)

    def needed(type_: Any, *names: str) -> list[sa.Column[Any]]:
        return [sa.Column(name, type_, nullable=False) for name in names]

    def moments(*names: str) -> list[sa.Column[Any]]:
        return [sa.Column(name, sa.DateTime) for name in names]

    serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    for name, keys in (
        ("group_days", [key("day", sa.Date), key("domain"), key("owner"), key("dimension")]),
        ("table_days", [key("table"), key("day", sa.Date)]),
    ):
        op.create_table(name, *keys, *needed(sa.BigInteger, *STATUSES.values()), sqlite_with_rowid=False)
    op.create_table("counters", key("number", serial), *needed(sa.Text, "name", "labels"), *needed(sa.Double, "value"))
    op.create_index("counters_by_name", "counters", ["name", "labels"], unique=True)
    history = [*needed(sa.BigInteger, "runs"), *needed(sa.DateTime, "first_run"), *moments("last_fired")]
    op.create_table("firings", key("table"), key("rule_id"), *history)
    turn = [*needed(sa.Text, "table", "rule_id"), *needed(sa.DateTime, "at"), *needed(sa.Text, "status")]
    op.create_table("turns", key("number", serial), *turn)
    op.create_index("turns_by_rule", "turns", ["table", "rule_id", "at"])
    op.create_table("lapses", key("table"), key("start", sa.DateTime), *needed(sa.DateTime, "end"))
    op.create_table(
        "responses",
        key("incident_id"),
        *needed(sa.Text, "table", "owner"),
        *needed(sa.Boolean, "counts", "at_gate"),
        *moments("began_at"),
        *needed(sa.DateTime, "opened_at"),
        *moments("acknowledged_at", "resolved_at"),
    )
    op.create_index("responses_by_time", "responses", ["opened_at"])
    store = sa.MetaData()
    store.reflect(op.get_bind())
    for fill in (_fill_tallies, _fill_turns, _fill_responses):
        fill(op.get_bind(), store.tables)


def _insert(table: sa.Table, rows: Iterable[Sequence[Any]]) -> None:
    names = [name for name in table.c.keys() if name != "number"]  # noqa: SIM118
    named = (dict(zip(names, row, strict=True)) for row in rows)
    while some := list(islice(named, 10_000)):
        op.get_bind().execute(table.insert(), some)


def _moment(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text).astimezone(UTC).replace(tzinfo=None) if text else None


def _fill_tallies(connection: sa.Connection, tables: Any) -> None:
    batches, results, decisions = tables["batches"], tables["results"], tables["decisions"]
    definitions = {
        digest: (
            body["domain"],
            body["owner"],
            {rule["id"]: (rule["dimension"], rule["owner"]) for rule in body["rules"]},
        )
        for digest, body in connection.execute(sa.select(tables["definitions"]).execution_options(yield_per=500))
    }
    # A pending batch is counted when it settles.
    query = (
        sa.select(*batches.c["id", "table", "state", "origin", "created_at", "quarantined_rows"])
        .add_columns(*decisions.c["definition", "audit_seconds"], *results.c["rule_id", "status", "severity"])
        .add_columns(results.c.body["kind"].as_string())
        .select_from(batches.outerjoin(decisions).outerjoin(results))
        .where(batches.c.state.not_in(["pending", "abandoned"]))
        .order_by(batches.c.number)
    )
    groups: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    days: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    totals: dict[tuple[str, ...], float] = defaultdict(float)
    firings: dict[tuple[str, str], tuple[int, datetime, datetime | None]] = {}
    for batch, rows in groupby(connection.execute(query.execution_options(yield_per=10_000)), lambda row: row[:8]):
        _, table, state, origin, at, quarantined, digest, seconds = batch
        domain, table_owner, rules = definitions.get(digest) or (
            table.rpartition(".")[0] or "default",
            "(not recorded)",
            {},
        )
        held, day = state in WAS_HELD, at.date()
        for rule_id, status, severity, kind in (row[8:] for row in rows if row[8] is not None):
            dimension, owner = rules.get(rule_id) or (DIMENSIONS.get(kind, "validity"), None)
            totals["results", domain, dimension, status] += 1
            if status in ("fail", "error"):
                blocking = held and (severity == "block" or (status, severity) == ("error", "quarantine"))
                totals["issues", domain, table, rule_id, severity, status, str(blocking).lower()] += 1
            if origin not in ("release", "replay", "recheck") and not (origin == "schedule" and kind in TIMED):
                groups[day, domain, owner or table_owner or "", dimension][status] += 1
                days[table, day][status] += 1
            if status in ("pass", "fail"):
                runs, first, fired = firings.get((table, rule_id.lower()), (0, at, None))
                fired = max(fired or at, at) if status == "fail" else fired
                firings[table, rule_id.lower()] = runs + 1, min(first, at), fired
        if origin != "schedule":
            totals["batches", domain, "held" if held else "published" if state == "rolled_back" else state] += 1
            totals["quarantined", domain] += 0 if held or origin == "replay" else quarantined
            if seconds is not None:
                totals["audits", domain, str(bisect_left(BUCKETS, seconds))] += 1
                totals["audit_seconds", domain] += seconds
    for name, found in (("group_days", groups), ("table_days", days)):
        _insert(tables[name], ((*key, *(seen[status] for status in STATUSES)) for key, seen in found.items()))
    _insert(tables["counters"], ((key[0], json.dumps(key[1:]), value) for key, value in totals.items()))
    _insert(tables["firings"], ((*key, *history) for key, history in firings.items()))


def _fill_turns(connection: sa.Connection, tables: Any) -> None:
    """Nothing says who was watching, so an old pass stands for as long as it said, and the rest is not measured."""
    batches, results = tables["batches"], tables["results"]
    newest = sa.select(batches.c.table, sa.func.max(batches.c.created_at)).group_by(batches.c.table)
    last_seen = {table: at for table, at in connection.execute(newest)}  # noqa: C416
    query = sa.select(*results.c["table", "rule_id", "created_at", "status", "body"]).join(batches)
    query = query.where(batches.c.origin == "schedule").order_by(*results.c["table", "rule_id"], batches.c.number)
    turns = []
    for (table, rule_id), found in groupby(connection.execute(query), lambda row: row[:2]):
        rows = [row for row in found if row.body["kind"] in TIMED]
        for row, following in zip(rows, [*rows[1:], None], strict=False):
            name = "" if row.body["kind"] == "available" else rule_id
            turns.append((table, name, row.created_at, row.status))
            expiry = _moment(row.body.get("holds_until"))
            if expiry and expiry < (following.created_at if following else last_seen[table]):
                turns.append((table, name, expiry, "skipped"))
                turns += [] if following else [(table, name, last_seen[table], row.status)]
    _insert(tables["turns"], turns)


def _fill_responses(connection: sa.Connection, tables: Any) -> None:
    incidents, results, batches = tables["incidents"], tables["results"], tables["batches"]
    at_gate = sa.exists().where(
        results.c.table == incidents.c.table,
        results.c.rule_id == incidents.c.body["rule_id"].as_string(),
        results.c.created_at == incidents.c.opened_at,
        batches.c.id == results.c.batch_id,
        batches.c.origin.in_(["publish", "build"]),
    )
    rows = []
    for one in connection.execute(sa.select(incidents, at_gate.label("at_gate"))):
        body = one.body
        real = body.get("resolution") not in ("merged", "expected", "false-alarm")
        counts = real and body["level"] > 0 and not body.get("observed")
        times = (None, one.opened_at, _moment(body.get("acknowledged_at")), one.resolved_at)
        rows.append((one.id, one.table, body["owner"], counts, one.at_gate, *times))
    _insert(tables["responses"], rows)
