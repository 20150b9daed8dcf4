"""Makes scans of text cheaper, by judging each distinct value once and by testing lengths in bytes first."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import pyarrow as pa
from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.columns.types import find_field, is_text
from dq_assets.model.queries.measure import Count, Measure
from dq_assets.model.queries.relation import Relation

MIN_ROWS = 100_000
# Each further query reads the footers again, and they grow with the number of columns.
MIN_ROWS_PER_COLUMN = 10_000
SAMPLE_ROWS, FEW_VALUES = 8_192, 1_000
_WEIGHT = "_dq_rows"
# What may give two equal values different answers, or read more than the value.
_NOT_BY_VALUE = (exp.Anonymous, exp.Rand, exp.Uuid, exp.Query, exp.Star, exp.Columns, exp.Window, exp.PositionalColumn)


def by_value(
    rows: Relation, wanted: Mapping[Measure, exp.Expr], run: Callable[[exp.Expr], pa.Table]
) -> dict[Relation, dict[Measure, exp.Expr]]:
    """Rewrite the counts that depend on one text column with few values as sums over its distinct values."""
    if rows.size < MIN_ROWS_PER_COLUMN * len(rows.schema):
        return {}
    by_column: dict[str, list[Count]] = defaultdict(list)
    for measure in wanted:
        if isinstance(measure, Count) and (name := _only_text_column(measure.predicate, rows)):
            by_column[name].append(measure)
    if not by_column:
        return {}
    # Only a guess, and a wrong one costs only time.
    first = sql.subquery(rows.select(*map(sql.column, by_column)).limit(SAMPLE_ROWS), "first_rows")
    distinct = run(sql.select(*(exp.ApproxDistinct(this=sql.column(name)) for name in by_column), source=first))
    return {
        _values_of(rows, name): {measure: _weighted(measure.predicate) for measure in counts}
        for (name, counts), values in zip(by_column.items(), distinct.columns, strict=True)
        if values[0].as_py() <= FEW_VALUES
    }


def _only_text_column(predicate: exp.Expr, rows: Relation) -> str | None:
    columns = list(predicate.find_all(exp.Column))
    if len({column.name.lower() for column in columns}) != 1 or any(column.table for column in columns):
        return None
    field = find_field(rows.schema, columns[0].name)
    if field is None or not is_text(field.type) or predicate.find(*_NOT_BY_VALUE):
        return None
    return str(field.name)


def _values_of(rows: Relation, name: str) -> Relation:
    grouped = rows.select(sql.column(name), sql.named(sql.count(), _WEIGHT)).group_by(sql.column(name), copy=False)
    return Relation(rows.name, grouped, pa.schema([rows.schema.field(name), (_WEIGHT, pa.int64())]))


def _weighted(predicate: exp.Expr) -> exp.Expr:
    total = exp.Sum(this=exp.Case(ifs=[exp.If(this=predicate.copy(), true=sql.column(_WEIGHT))]))
    return sql.cast(exp.Coalesce(this=total, expressions=[sql.literal(0)]), exp.DataType.build("bigint"))


def bytes_first(value: exp.Expr) -> exp.Expr:
    """Guard each test for long text with a test of its length in bytes, which is known without reading it."""

    def guarded(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.GT | exp.GTE) and isinstance(node.expression, exp.Literal):
            text = node.this.this if isinstance(node.this, exp.Length) else None
            if isinstance(text, exp.Cast) and text.to.this in (exp.DType.TEXT, exp.DType.VARCHAR):
                in_bytes = sql.compare(sql.call("strlen", text), type(node), node.expression)
                return sql.grouped(sql.all_of(in_bytes, node.copy()))
        return node

    return value.transform(guarded) if value.find(exp.Length) else value
