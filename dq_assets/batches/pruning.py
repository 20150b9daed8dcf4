"""Leaves out the files of a table in which a query's WHERE can match no row."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.engines.base import Engine
from dq_assets.model import sql
from dq_assets.model.columns.types import find_field, is_exact_number, is_text, sql_type
from dq_assets.model.errors import DataError
from dq_assets.model.queries.measure import python_value
from dq_assets.model.queries.relation import Relation, has_exact_bounds

# An expression of only these has one value, whenever it is evaluated.
_CONSTANT = (
    *(exp.Literal, exp.Cast, exp.DataType, exp.DataTypeParam, exp.Interval, exp.Var),
    *(exp.Neg, exp.Paren, exp.Add, exp.Sub),
)
# The values that a column must lie between, by the least of the first list and the greatest of the second.
_Range = tuple[exp.Expr, list[exp.Expr], list[exp.Expr]]


def pruned(rows: Relation, table: exp.Table, engine: Engine) -> Relation:
    """Return fewer of the rows that a query names as `table`, among which are all that bear on its result."""
    select = table.parent.parent if isinstance(table.parent, exp.From | exp.Join) else None
    if not (rows.prune and isinstance(select, exp.Select) and select.args.get("where") and _is_plain(select, table)):
        return rows
    qualifiers = {table.alias_or_name.lower()} | (set() if select.args.get("joins") else {""})
    ranges: dict[str, list[tuple[Any, Any]]] = defaultdict(list)
    for column, lows, highs in _ranges(select.args["where"].this):
        is_own = isinstance(column, exp.Column) and not column.db and column.table.lower() in qualifiers
        field = find_field(rows.schema, column.name) if is_own else None
        # A name before a dot may also be that of a struct.
        if field and not find_field(rows.schema, column.text("table")):
            with suppress(DataError, ValueError, OverflowError):  # the query itself says what is wrong
                found = _bounds(field.type, lows, highs, engine)
                ranges[field.name].append(found)
    for name, ends in ranges.items():
        rows = rows.near(name, max(low for low, _ in ends), min(high for _, high in ends))
    return rows


def _is_plain(select: exp.Select, table: exp.Table) -> bool:
    """Say whether the WHERE sees the table's own columns, and rows that it rejects have no effect on others."""
    joins = select.args.get("joins") or ()
    reshaped = any(node.args.get(part) for node in (select, table, *joins) for part in ("sample", "pivots"))
    paired = any(join.method or join.kind not in ("", "INNER", "OUTER", "CROSS") for join in joins)
    renamed = table.alias_column_names or table.args.get("joins") or any(join.args.get("using") for join in joins)
    return not (reshaped or paired or renamed)


def _ranges(condition: exp.Expr) -> Iterator[_Range]:
    """Yield a range for each comparison that must hold for the condition to."""
    match condition:
        case exp.Paren():
            yield from _ranges(condition.this)
        case exp.And():
            for part in condition.flatten():
                yield from _ranges(part)
        case exp.Between() if not condition.args.get("symmetric"):
            yield condition.this, [condition.args["low"]], [condition.args["high"]]
        case exp.In() if condition.expressions:
            yield condition.this, condition.expressions, condition.expressions
        case exp.EQ():
            yield condition.left, [condition.right], [condition.right]
            yield condition.right, [condition.left], [condition.left]
        case exp.GT() | exp.GTE():
            yield condition.left, [condition.right], []
            yield condition.right, [], [condition.left]
        case exp.LT() | exp.LTE():
            yield condition.left, [], [condition.right]
            yield condition.right, [condition.left], []


def _bounds(type_: pa.DataType, lows: list[exp.Expr], highs: list[exp.Expr], engine: Engine) -> tuple[Any, Any]:
    """Return a range's ends as values of the column's type, or raise ValueError if they could mislead."""
    constants = [*lows, *highs]
    if not all(isinstance(node, _CONSTANT) for one in constants for node in one.walk()):
        raise ValueError("an end is not a constant")
    if not (has_exact_bounds(type_) or (is_text(type_) and lows and highs)):
        raise ValueError("files have no bounds for such a range")
    both = [value for one in constants for value in (one.copy(), sql.cast(one.copy(), sql_type(type_)))]
    found = engine.run(exp.Select(expressions=[sql.named(one, f"v{at}") for at, one in enumerate(both)])).columns
    values = [python_value(cast[0]) for cast in found[1::2]]
    for written, own, value in zip(constants, found[::2], values, strict=True):
        # Otherwise the engine may convert the column instead, which can change its order.
        takes_type = written.is_string or own.type == type_ or (own.type == pa.date32() and pa.types.is_temporal(type_))
        is_same_number = is_exact_number(own.type) and is_exact_number(type_) and own[0].as_py() == value
        if value is None or not (takes_type or is_same_number):
            raise ValueError("an end is of another type")
    least, greatest = _extremes(type_)
    return min(values[: len(lows)], default=least), max(values[len(lows) :], default=greatest)


def _extremes(type_: pa.DataType) -> tuple[Any, Any]:
    if pa.types.is_timestamp(type_):
        zone = UTC if type_.tz else None
        return datetime.min.replace(tzinfo=zone), datetime.max.replace(tzinfo=zone)
    return (date.min, date.max) if pa.types.is_date(type_) else (-math.inf, math.inf)
