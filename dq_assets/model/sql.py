"""Small builders for SQL trees. Each copies its arguments, so a tree can be used in many places."""

import math
from collections.abc import Sequence
from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, time
from decimal import Decimal

from sqlglot import exp

Expr = exp.Expr
# The functions of DuckDB's that we use on every engine, and for which sqlglot has no node. Each dialect has them.
PORTABLE_FUNCTIONS = frozenset(
    {"entropy", "epoch", "histogram", "list_distinct", "list_sort", "range", "strlen", "to_minutes"}
)
# The same, for the engines that have nested types.
MAP_FUNCTIONS = frozenset({"map_entries", "map_from_entries", "map_keys", "map_values"})


def identifier(name: str) -> exp.Identifier:
    return exp.Identifier(this=name, quoted=True)


def column(name: str, table: str | None = None) -> exp.Column:
    return exp.Column(this=identifier(name), table=identifier(table) if table else None)


def named(value: Expr, name: str) -> exp.Alias:
    return exp.Alias(this=value.copy(), alias=identifier(name))


def table(name: str) -> exp.Table:
    return exp.to_table(".".join(identifier(part).sql("duckdb") for part in name.split(".")), dialect="duckdb")


def literal(value: object) -> Expr:
    """Return a typed literal. The node remembers its value, so that statistics can be compared with it."""
    node: Expr
    if value is None:
        return exp.Null()
    if isinstance(value, bool):
        node = exp.Boolean(this=value)
    elif isinstance(value, str):
        node = exp.Literal.string(value)
    elif isinstance(value, int | Decimal):
        node = exp.Literal(this=format(Decimal(value), "f"), is_string=False)
    elif isinstance(value, float):
        node = _typed(repr(value) if math.isfinite(value) else str(Decimal(value)), exp.DataType.Type.DOUBLE)
    elif isinstance(value, datetime) and value.tzinfo:
        # In the first or last year, UTC could lie beyond what Python can hold.
        moment = value.astimezone(UTC) if MINYEAR < value.year < MAXYEAR else value
        node = _typed(moment.isoformat(" "), exp.DataType.Type.TIMESTAMPTZ)
    elif isinstance(value, datetime):
        node = _typed(value.isoformat(" "), exp.DataType.Type.TIMESTAMPNTZ)
    elif isinstance(value, date):
        node = _typed(value.isoformat(), exp.DataType.Type.DATE)
    elif isinstance(value, time):
        node = _typed(value.isoformat(), exp.DataType.Type.TIME)
    else:
        raise TypeError(f"no SQL literal for {type(value).__name__}")
    node.meta["value"] = value
    return node


def _typed(text: str, type_: exp.DType) -> Expr:
    return exp.Cast(this=exp.Literal.string(text), to=exp.DataType(this=type_))


def cast(value: Expr, type_: exp.DataType) -> Expr:
    return exp.Cast(this=value.copy(), to=type_.copy())


def call(function: str, *arguments: Expr) -> Expr:
    """Return a call of DuckDB's function. On any other engine it is an error, unless it is in the lists above."""
    return exp.Anonymous(this=function, expressions=[argument.copy() for argument in arguments])


def native(dialect: str, function: str, *arguments: Expr) -> Expr:
    """Return a call of another engine's own function, which only that engine is given."""
    return as_native(call(function, *arguments), dialect)


def as_native(node: Expr, dialect: str) -> Expr:
    node.meta["dialect"] = "spark" if dialect == "databricks" else dialect
    return node


def is_native(node: Expr, dialect: str) -> bool:
    return bool(node.meta_get("dialect") == dialect)


def compare(left: Expr, operator: type[exp.Binary], right: Expr) -> Expr:
    return operator(this=grouped(left), expression=grouped(right))


def grouped(value: Expr) -> Expr:
    """Return the value in brackets if an operator around it could bind more tightly."""
    loose = isinstance(value, exp.Binary | exp.Not | exp.Between | exp.In) and not isinstance(value, exp.Dot)
    return exp.Paren(this=value.copy()) if loose else value.copy()


def negate(predicate: Expr) -> Expr:
    return exp.Not(this=grouped(predicate))


def is_null(value: Expr) -> Expr:
    return exp.Is(this=grouped(value), expression=exp.Null())


def not_null(value: Expr) -> Expr:
    return exp.Not(this=exp.Paren(this=is_null(value)))


def is_in(value: Expr, choices: list[Expr]) -> Expr:
    return exp.In(this=grouped(value), expressions=choices) if choices else exp.false()


def is_true(predicate: Expr) -> bool:
    """Return whether the predicate is the constant TRUE. This is cheaper than comparing trees."""
    return isinstance(predicate, exp.Boolean) and bool(predicate.this)


def holds(predicate: Expr) -> Expr:
    """Return the predicate with NULL turned into false."""
    return exp.Coalesce(this=predicate.copy(), expressions=[exp.false()])


def when(condition: Expr | None, predicate: Expr) -> Expr:
    """Return `condition AND predicate` in a form that never evaluates the predicate, which may raise, on other rows."""
    if condition is None:
        return predicate
    return exp.Case(ifs=[exp.If(this=condition.copy(), true=predicate.copy())], default=exp.false())


def all_of(*predicates: Expr) -> Expr:
    return _joined(exp.And, predicates, exp.true())


def any_of(*predicates: Expr) -> Expr:
    return _joined(exp.Or, predicates, exp.false())


def _joined(connector: type[exp.And] | type[exp.Or], predicates: tuple[Expr, ...], neutral: Expr) -> Expr:
    parts = [part for part in predicates if not (isinstance(part, exp.Boolean) and part.this == neutral.this)]
    if len(parts) < 2:
        return parts[0].copy() if parts else neutral
    first, *rest = [grouped(part) if isinstance(part, exp.Connector) else part.copy() for part in parts]
    for part in rest:
        first = connector(this=first, expression=part)
    return first


def count(predicate: Expr | None = None) -> Expr:
    if predicate is None or is_true(predicate):
        return exp.Count(this=exp.Star())
    # On DuckDB, COUNT_IF gives NULL for no rows, and many FILTERs in one query cost the square of their number.
    return exp.Count(this=exp.Case(ifs=[exp.If(this=predicate.copy(), true=exp.Literal.number(1))]))


def counted(aggregate: exp.Count) -> Expr | None:
    """Return the predicate whose rows a COUNT counts, if it has the form that `count` gives it."""
    match aggregate.this:
        case exp.Case(args={"ifs": [only]} as given) if not (given.get("this") or given.get("default")):
            return only.this if isinstance(only.args["true"], exp.Literal) else None
    return None


def subquery(query: Expr, alias: str) -> exp.Subquery:
    return exp.Subquery(this=query.copy(), alias=exp.TableAlias(this=identifier(alias)))


def select(*values: Expr, source: Expr, where: Expr | None = None) -> exp.Select:
    return select_from(source.copy(), values, where)


def select_from(own_source: Expr, values: Sequence[Expr], where: Expr | None) -> exp.Select:
    """Return a SELECT that takes over `own_source` without copying it."""
    query = exp.Select(expressions=[value.copy() for value in values] or [exp.Star()], from_=exp.From(this=own_source))
    if where is not None and not is_true(where):
        query.set("where", exp.Where(this=where.copy()))
    return query


def plain(value: Expr) -> str:
    """Return SQL text for a message, with quotes only around the names that need them."""
    shown = value.copy()
    for name in shown.find_all(exp.Identifier):
        name.set("quoted", not name.name.isidentifier())
    return shown.sql("duckdb", copy=False)
