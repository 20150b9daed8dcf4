"""Translates SQL from DuckDB's meaning, in which rules are written, to Spark's."""

import math
import re
from collections.abc import Callable
from functools import partial

from sqlglot import exp
from sqlglot.errors import ErrorLevel, UnsupportedError

from dq_assets.engines.spark.releases import udf_argument
from dq_assets.engines.translation import Operations, count_by_value, portable_copy
from dq_assets.model import sql
from dq_assets.model.queries.relation import RowFunction, attachment
from dq_assets.model.sql import compare, literal

Expr = exp.Expr
call = partial(sql.native, "spark")
_REGEX_PART = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?P<\w+>|\$", re.DOTALL)
_TYPES = {
    exp.DType.UTINYINT: "SMALLINT",
    exp.DType.USMALLINT: "INT",
    exp.DType.UINT: "BIGINT",
    exp.DType.UBIGINT: "DECIMAL(20, 0)",
    exp.DType.INT128: "DECIMAL(38, 0)",
    exp.DType.TIME: "TIME",
}


def to_spark(query: Expr) -> str:
    """Return the query as Spark SQL, or raise UnsupportedError if part of it has no translation."""
    root = portable_copy(query, "spark", FUNCTIONS, _OPERATIONS)
    for select in list(root.find_all(exp.Select)):
        count_by_value(select, _by_value)
    for node in reversed(list(root.dfs())):  # children first
        parent, key, index = node.parent, node.arg_key, node.index
        if parent and key and (changed := _rewritten(node)) is not None:
            parent.set(key, changed, index)
    return str(root.this.sql("spark", unsupported_level=ErrorLevel.RAISE, copy=False))


def _rewritten(node: Expr) -> Expr | None:
    match node:
        case exp.Anonymous() if isinstance(attachment(node), RowFunction):
            return call(node.name, udf_argument(node.name, node.expressions[0]))
        case exp.Anonymous() if node.name.lower() in _FUNCTIONS and len(node.expressions) == 1:
            return _FUNCTIONS[node.name.lower()](node.expressions[0])
        case exp.JSONPathSubscript() if isinstance(node.this, int) and node.this < 0:
            raise UnsupportedError("Spark gives NULL for a JSON index from the end")
        case exp.DataType() if node.this in _TYPES:
            return _type(_TYPES[node.this])
        case exp.If() if not node.args.get("false") and node.arg_key != "ifs":
            node.set("false", exp.Null())
        case exp.Sum():  # a sum of BIGINT would overflow; a double stays a double
            return _scaled(node, sql.cast(literal(1), _type("DECIMAL(28, 0)")))
        case exp.Avg():  # an average of decimals would be rounded
            return _scaled(node, literal(1.0))
        case exp.Div() if not node.args.get("typed"):
            return _divided(node)
        case exp.IntDiv() if node.args.get("typed"):  # Spark's own DIV would also cut decimals short
            return exp.Div(this=node.this, expression=node.expression, typed=True)
        case exp.RegexpLike() | exp.RegexpFullMatch():
            return _regex_test(node)
        case exp.Like() | exp.ILike() if not isinstance(node.parent, exp.Escape):
            node.set("expression", call("replace", node.expression, literal("\\"), literal("\\\\")))
        case exp.PercentileCont() | exp.PercentileDisc() if node.expression:
            return _percentile(node, node.expression, exp.Order(expressions=[node.this.copy()]))
        case exp.WithinGroup(this=exp.PercentileCont() | exp.PercentileDisc()):
            return _percentile(node.this, node.this.this, node.expression.copy())
        case exp.DateDiff() if node.unit:  # boundaries crossed, not whole units passed
            ends = [call("date_trunc", literal(node.unit.name), end) for end in (node.expression, node.this)]
            return call("timestampdiff", exp.var(node.unit.name), *ends)
        case exp.DayOfWeek():
            return _weekday(node.this)
        case exp.Extract() if node.name.lower() in ("dow", "dayofweek"):
            return _weekday(node.expression)
        case exp.TimeToUnix():
            return _epoch(node.this)
    return None


def _type(name: str) -> exp.DataType:
    return exp.DataType(this=exp.DType.USERDEFINED, kind=name)


def _times(value: Expr, factor: Expr) -> Expr:
    return compare(value, exp.Mul, factor)


def _scaled(aggregate: Expr, one: Expr) -> Expr:
    value = aggregate.this
    if isinstance(value, exp.Distinct):
        return type(aggregate)(this=exp.Distinct(expressions=[_times(part, one) for part in value.expressions]))
    return type(aggregate)(this=_times(value, one))


def _divided(node: exp.Div) -> Expr:
    """Divide as DuckDB does: in doubles, and with an infinite result where the divisor is zero."""
    by_zero = compare(node.expression, exp.EQ, literal(0))
    quotient = call("try_divide", _times(node.this, literal(1.0)), call("if", by_zero, literal(1), node.expression))
    beyond = exp.Null() if node.args.get("safe") else literal(math.inf)
    return exp.Paren(this=_times(quotient, call("if", by_zero, beyond, literal(1.0))))


def _percentile(function: Expr, share: Expr, order: Expr) -> Expr:
    # By its name, since sqlglot would put an estimate in its place.
    name = "percentile_cont" if isinstance(function, exp.PercentileCont) else "percentile_disc"
    return exp.WithinGroup(this=call(name, share), expression=order)


def _weekday(moment: Expr) -> Expr:
    return exp.Paren(this=compare(call("dayofweek", moment), exp.Sub, literal(1)))


def _seconds(moment: Expr) -> Expr:
    return call("date_part", literal("SECOND"), moment)


def _epoch(moment: Expr) -> Expr:
    """Return the seconds since 1970. A moment without a zone counts as UTC, whatever the session's zone."""
    clock = sql.cast(moment, _type("TIMESTAMP_NTZ"))
    seconds = _seconds(clock)
    for part, size in (
        (call("unix_date", sql.cast(clock, _type("DATE"))), 86_400),
        (call("hour", clock), 3600),
        (call("minute", clock), 60),
    ):
        seconds = compare(seconds, exp.Add, _times(part, literal(float(size))))
    instant = call("try_divide", call("unix_micros", sql.cast(moment, _type("TIMESTAMP"))), literal(1e6))
    return call("if", compare(call("typeof", moment), exp.EQ, literal("timestamp")), instant, seconds)


def _regex_test(node: Expr) -> Expr:
    pattern, flags = node.expression, node.args.get("flag") or node.args.get("options")
    if not pattern.is_string or (flags and flags.name not in ("i", "c", "s")):
        raise UnsupportedError("a regular expression must be a literal, with its options inside it, like (?i)")
    multiline = re.search(r"\(\?[a-zA-Z]*m", pattern.name)

    def in_java(found: re.Match[str]) -> str:
        part = found[0]
        if part == "$" and not multiline:  # Java's also matches before a final newline
            return r"\z"
        if part.startswith("["):  # Java has nested classes and intersections
            return "[" + re.sub(r"\\.|[\[&]", lambda inner: "\\" + inner[0][-1], part[1:], flags=re.DOTALL)
        return "(" if part.startswith("(") else part

    text = _REGEX_PART.sub(in_java, pattern.name)
    if isinstance(node, exp.RegexpFullMatch) or node.args.get("full_match"):
        text = rf"\A(?:{text})\z"
    # As in RE2, only \n ends a line, and case folds beyond ASCII.
    return call("regexp_like", node.this, literal(f"(?du{flags.name.strip('c') if flags else ''}){text}"))


def _by_value(function: str, value: Expr, times: Expr) -> Expr:
    """Return `histogram` or `entropy`, which Spark lacks, from each row's value and the number of its rows."""
    present = sql.not_null(value)
    if function == "histogram":
        entry = exp.If(this=present, true=call("struct", value, times))
        return call("map_from_entries", call("array_sort", call("collect_set", entry)))
    mean = exp.Avg(this=exp.If(this=present, true=call("log2", times)))
    return call("coalesce", compare(call("log2", exp.Count(this=value.copy())), exp.Sub, mean), literal(0.0))


_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "epoch": _epoch,
    "epoch_ns": lambda moment: exp.Paren(this=_times(_epoch(moment), literal(1e9))),
    "list_distinct": lambda values: call("array_distinct", call("array_compact", values)),
    "list_sort": lambda values: call("array_sort", values),
    "microsecond": lambda moment: exp.Paren(this=_times(_seconds(moment), literal(1_000_000))),
    "strlen": lambda text: call("octet_length", text),
    "to_microseconds": lambda count: _times(count, call("make_dt_interval", *map(literal, (0, 0, 0, 1e-6)))),
    "to_minutes": lambda count: call("make_dt_interval", literal(0), literal(0), count),
}
# It has none for JSON: Spark's parsers accept text that is not JSON, or lose a value's type.
_OPERATIONS: Operations = {
    "list_filter": partial(call, "filter"),
    "list_transform": partial(call, "transform"),
    "list_length": partial(call, "array_size"),
    "list_first": partial(call, "try_element_at"),
    "map_item": partial(call, "try_element_at"),
}
# The functions without a sqlglot node that are translated here, or that Spark has with the same name and meaning.
FUNCTIONS = {*_FUNCTIONS, *sql.MAP_FUNCTIONS, "histogram", "entropy", "range", "now"}
