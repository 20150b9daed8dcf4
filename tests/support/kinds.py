"""One rule of each kind, for tests that must cover the whole registry."""

from pydantic import BaseModel, Field

from dq_assets.checks import writable_kinds

# In each, N is a number column, W a text column and D and day are date columns.
_RULES = {
    "accepted_values": "column: W, values: [a]",
    "aggregate": "metric: MAX(N), max: 5",
    "available": "",
    "category_drift": "",
    "column_position": "column: N, position: 1",
    "daily_rows": "column: D, max: 1",
    "distribution": "column: N",
    "empty_batch": "",
    "expression": "sql: N < 5",
    "forbidden_pattern": "column: W, regex: '..'",
    "forbidden_values": "column: W, values: [bad]",
    "freshness": "column: D, max_delay: 2d",
    "has_values": "column: W, values: [a], exact: true",
    "kl_divergence": "column: W, values: [a], weights: [1], max: 0.1",
    "length": "column: W, max: 1",
    "matches": "column: W, regex: '^a$'",
    "metric_anomaly": "metric: MAX(N)",
    "model": "model: 'tests.support.kinds:Small', columns: N",
    "no_gaps": "column: D",
    "not_blank": "column: W",
    "not_in_future": "column: D",
    "not_null": "column: W",
    "null_share": "",
    "primary_key": "column: N",
    "python": "function: 'tests.support.kinds:small', columns: N",
    "range": "column: N, max: 5",
    "reconcile": "metric: MAX(N), against: SELECT MIN(N) FROM source",
    "reconcile_rows": "table: source, key: N",
    "references": "column: N, table: source",
    "rhythm": "",
    "row_count": "max: 1",
    "row_count_anomaly": "",
    "schema": "columns: {N: text}",
    "schema_drift": "",
    "schema_growth": "",
    "segment_anomaly": "",
    "sql": "query: 'SELECT * FROM {table} WHERE N > 5'",
    "unique": "column: N",
    "unique_with_nulls": "column: N",
    "validity_windows": "key: W, start: D, end: day, allow_ended: true",
}
KINDS = list(writable_kinds())


def rule(kind, *options):
    """As an item of `checks`. A new kind needs a line in _RULES, or every test over KINDS fails for it."""
    return f"\n  - {kind}: {{{', '.join(filter(None, (_RULES[kind], *options)))}}}"


def small(batch):
    return [None if value is None else value < 5 for value in batch[0].to_pylist()]


class Small(BaseModel):
    n: int | None = Field(lt=5)
