"""Answers measures from file statistics, without reading a row."""

import operator
from typing import Any, cast

from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.columns.types import find_field
from dq_assets.model.queries.measure import Aggregate, Count
from dq_assets.model.queries.relation import ColumnStatistics, Relation, has_exact_bounds

_COMPARISONS: dict[type, Any] = {exp.LT: operator.lt, exp.LTE: operator.le, exp.GT: operator.gt, exp.GTE: operator.ge}


def column_statistics(rows: Relation, value: exp.Expr) -> ColumnStatistics:
    if rows.statistics and isinstance(value, exp.Column) and not value.table:
        field = find_field(rows.schema, value.name)
        if field is not None:
            return rows.statistics.column(field.name)
    return ColumnStatistics()


def settle(measure: Count | Aggregate) -> Any:
    """Return the measure's exact value, or None if statistics do not give it."""
    rows = measure.rows
    if rows.statistics is None:
        return None
    if isinstance(measure, Count):
        return _true_rows(measure.predicate, rows, rows.statistics.rows)
    value = measure.value
    if not isinstance(value, exp.Count | exp.Min | exp.Max) or value.expressions:
        return None
    if isinstance(value, exp.Count) and isinstance(value.this, exp.Star):
        return rows.statistics.rows
    known = column_statistics(rows, _unguarded(value.this, rows, rows.statistics.rows))
    if isinstance(value, exp.Count):
        return None if known.nulls is None else rows.statistics.rows - known.nulls
    return known.min if isinstance(value, exp.Min) else known.max


def _unguarded(value: exp.Expr, rows: Relation, total: int) -> exp.Expr:
    """Reduce `CASE WHEN column <= bound THEN column END` to the column, if all its values meet the condition."""
    if isinstance(value, exp.Case) and len(value.args["ifs"]) == 1 and not (value.this or value.args.get("default")):
        condition, column = value.args["ifs"][0].this, value.args["ifs"][0].args["true"]
        nulls = column_statistics(rows, column).nulls
        bounds_it = type(condition) in _COMPARISONS and condition.this == column
        if nulls is not None and bounds_it and _true_rows(condition, rows, total) == total - nulls:
            return cast(exp.Expr, column)
    return value


def _true_rows(predicate: exp.Expr, rows: Relation, total: int) -> int | None:
    predicate = predicate.unnest()
    if isinstance(predicate, exp.Boolean):
        return total if predicate.this else 0
    if isinstance(predicate, exp.Is) and isinstance(predicate.expression, exp.Null):
        return None if predicate.args.get("negate") else _nulls(predicate.this.unnest(), rows)
    if isinstance(predicate, exp.Not) and isinstance(predicate.this.unnest(), exp.Is | exp.Boolean):
        # Only these are never NULL, so only for them is the rest of the rows the answer.
        opposite = _true_rows(predicate.this, rows, total)
        return None if opposite is None else total - opposite
    if isinstance(predicate, exp.And | exp.Or):
        counts = [_true_rows(part, rows, total) for part in predicate.flatten()]
        # An unsettled part might name a missing column or raise, and that must be an error, not a pass.
        if None in counts:
            return None
        decisive, neutral = (0, total) if isinstance(predicate, exp.And) else (total, 0)
        open_counts = [count for count in counts if count != neutral]
        if decisive in counts:
            return decisive
        return neutral if not open_counts else open_counts[0] if len(open_counts) == 1 else None
    if type(predicate) in _COMPARISONS:
        return _compared_rows(predicate, rows, total)
    return None


def _nulls(value: exp.Expr, rows: Relation) -> int | None:
    """Return the NULLs of a column, or 0 for a comparison of two full columns of one type, which cannot raise."""
    if type(value) not in _COMPARISONS:
        return column_statistics(rows, value).nulls
    sides = value.this, value.expression
    if any(column_statistics(rows, side).nulls != 0 for side in sides):
        return None
    left, right = (rows.column(side.name).type for side in sides)
    return 0 if left == right and has_exact_bounds(left) else None


def without_settled_guards(value: exp.Expr, rows: Relation) -> exp.Expr:
    """Return a count without the conditions that all rows are known to meet, such as that a column is not NULL."""
    predicate = sql.counted(value) if isinstance(value, exp.Count) else None
    if rows.statistics is None or not isinstance(predicate, exp.And):
        return value
    total = rows.statistics.rows
    return sql.count(sql.all_of(*(part for part in predicate.flatten() if _true_rows(part, rows, total) != total)))


def _compared_rows(comparison: exp.Expr, rows: Relation, total: int) -> int | None:
    # Only literals that were typed from the column carry their value; any other is the engine's to cast.
    bound = comparison.expression.meta_get("value")
    known = column_statistics(rows, comparison.this)
    if bound is None or known.min is None:
        return None
    try:
        at_min, at_max = (_COMPARISONS[type(comparison)](end, bound) for end in (known.min, known.max))
    except TypeError:  # a date against a timestamp, say
        return None
    if at_min != at_max:
        return None
    if not at_min:
        return 0
    return None if known.nulls is None else total - known.nulls
