"""Translates SQL from DuckDB's meaning, in which rules are written, to Snowflake's."""

import pyarrow as pa
from sqlglot import exp
from sqlglot.errors import UnsupportedError

from dq_assets.engines.translation import keep_order, over_same_rows
from dq_assets.engines.warehouse.dialect import STANDARD_NODES, StrictRewriter, is_to_text, regex_of
from dq_assets.engines.warehouse.regex import EXTENDED, spelled_out
from dq_assets.model import sql

_Type = exp.DataType.Type
# As on DuckDB, NaN equals itself and is greater than any number, so comparisons need no rewrite.
_SQL = {
    "approxdistinct": "COUNT(DISTINCT x)",
    "countif": "SUM(CASE WHEN x THEN 1 WHEN NOT x THEN 0 END)",
    # A quotient of NUMBERs would be rounded to six more places, and a zero would be an error.
    "div": "IFF(y = 0, x::DOUBLE * 'inf'::DOUBLE, x::DOUBLE / NULLIF(y::DOUBLE, 0))",
    "isfinite": "ABS(x::DOUBLE) < 'inf'::DOUBLE",
    "isinf": "ABS(x::DOUBLE) = 'inf'::DOUBLE",
    "isnan": "x::DOUBLE = 'NaN'::DOUBLE",
    "left": "LEFT(x, IFF(y < 0, GREATEST(LENGTH(x) + y, 0), y))",
    "list_distinct": "ARRAY_DISTINCT(ARRAY_COMPACT(x))",
    "list_sort": "ARRAY_SORT(x)",
    "now": "CURRENT_TIMESTAMP()",
    "right": "RIGHT(x, IFF(y < 0, GREATEST(LENGTH(x) + y, 0), y))",
    "strlen": "LENGTH(HEX_ENCODE(x)) / 2",
}
_SQL |= dict.fromkeys(("epoch", "timetounix"), "DATE_PART(EPOCH_MICROSECOND, x)::DOUBLE / 1000000")
_BY_VALUE = {
    "histogram": "OBJECT_AGG(IFF(x IS NULL, NULL, TO_JSON(TO_VARIANT(x))), TO_VARIANT(y))",
    "entropy": """COALESCE(LN(NULLIF(COUNT(x), 0))
        - SUM(IFF(x IS NULL, NULL, y * LN(y))) / NULLIF(COUNT(x), 0), 0) / LN(2)""",
}
_PARTS = {name: name for name in ("year", "quarter", "month", "day", "hour", "minute", "second", "dayofyear")}
_PARTS |= {"week": "weekiso", "dayofweekiso": "dayofweekiso", "isodow": "dayofweekiso", "doy": "dayofyear"}
# TIMESTAMP_TZ would take its date and hour from each value's own offset, and TIMESTAMP is whatever an account says.
_TYPES = {_Type.TIMESTAMPTZ: "TIMESTAMP_LTZ", _Type.TIMESTAMP: "TIMESTAMP_NTZ"}
_TYPES |= dict.fromkeys((_Type.UTINYINT, _Type.USMALLINT, _Type.UINT, _Type.UBIGINT, _Type.INT128), "BIGINT")
_CLOCKS = (_Type.TIME, _Type.TIMESTAMPNTZ, _Type.TIMESTAMPLTZ)
# The session writes six places and a whole offset. DuckDB leaves out the zeros at the end of each.
_CLOCK_TEXT = r"""REGEXP_REPLACE(REGEXP_REPLACE(REPLACE(x::VARCHAR, '.000000', ''), '([.][0-9]*[1-9])0*', '\\1'),
    '([+-][0-9][0-9]):00$', '\\1')"""
# On a NUMBER, each of these rounds its result to a few places.
_IN_DOUBLES = (exp.Avg, exp.Median, exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop)


class Translation(StrictRewriter):
    dialect = "snowflake"
    functions = (*_SQL, *_BY_VALUE, "range", "to_minutes")
    templates = _SQL
    nodes = frozenset((*STANDARD_NODES.split(), "contains", "endswith", "lower", "upper"))
    by_value = _BY_VALUE

    def _restructure(self, root: exp.Expr) -> None:
        super()._restructure(root)
        keep_order(root.this)
        for filtered in reversed(list(root.find_all(exp.Filter))):
            filtered.replace(self._unfiltered(filtered.this, filtered.expression.this))

    def _unfiltered(self, aggregate: exp.Expr, condition: exp.Expr) -> exp.Expr:
        """Return an aggregate that sees NULL in the rows that a FILTER would leave out, since there is no FILTER."""
        if isinstance(aggregate, exp.Count) and (aggregate.this is None or aggregate.this.is_star):
            aggregate = exp.Count(this=sql.literal(1))
        if not isinstance(aggregate, exp.AggFunc) or isinstance(aggregate, exp.FirstValue | exp.LastValue):
            raise UnsupportedError("this function takes no FILTER there; use CASE inside it")
        return over_same_rows(aggregate, lambda value: exp.If(this=condition.copy(), true=value.copy()))

    def _types_of(self, value: exp.Expr) -> set[pa.DataType]:
        return super()._types_of(value.args["true"] if isinstance(value, exp.If) else value)

    def _is_flag(self, value: object) -> bool:
        return super()._is_flag(value.args["true"] if isinstance(value, exp.If) else value)

    def _is_whole_type(self, type_: pa.DataType) -> bool:
        return super()._is_whole_type(type_) or (pa.types.is_decimal(type_) and type_.scale == 0)

    def _needs_doubles(self, node: exp.Expr) -> bool:
        return isinstance(node, _IN_DOUBLES) or (isinstance(node, exp.PercentileCont) and bool(node.expression))

    def _rewritten(self, node: exp.Expr) -> exp.Expr:
        if sql.is_native(node, self.dialect):
            return node
        match node:
            case exp.DataType() if node.this in _TYPES:
                return exp.DataType.build(_TYPES[node.this], self.dialect)
            case exp.Div() if node.args.get("typed"):
                raise UnsupportedError("it has no / that drops a remainder; write the SQL in DuckDB's dialect, with //")
            case exp.IntDiv():
                divided = "((x - x % y) / y)::BIGINT" if node.meta_get("whole") else "x::DOUBLE / y"
                return own(divided, node.this, node.expression)
            case exp.Is() if isinstance(node.expression, exp.Boolean):
                test = own("COALESCE(x = y, FALSE)", node.this, node.expression)
                return exp.Paren(this=sql.negate(test)) if node.args.get("negate") else test
            case exp.TimeToUnix():
                return self._part(node.key, node.this)
            case exp.Anonymous() if node.name.lower() == "epoch":
                return self._part("epoch", node.expressions[0])
            case exp.Anonymous() if node.name.lower() == "to_minutes" and not _adds_minutes(node.parent):
                raise UnsupportedError("to_minutes() can only be added to a moment, or subtracted from one")
            case exp.Add() | exp.Sub() if _adds_minutes(node):
                sign = "-" * isinstance(node, exp.Sub)
                return own(f"DATEADD(MINUTE, {sign}y, x)", node.this, node.expression.expressions[0])
            case exp.Table() if isinstance(node.this, exp.Anonymous) and node.this.name.lower() == "range":
                rows = own("SELECT 1 AS one FROM TABLE(GENERATOR(ROWCOUNT => x))", *node.this.expressions)
                return sql.subquery(rows, "numbers")
            case exp.Log() if not node.expression:  # sqlglot would write LN
                return own("LOG(10, x)", node.this)
            case exp.Window() if isinstance(node.this, exp.RowNumber) and not node.args.get("order"):
                node.set("order", exp.Order(expressions=[exp.Ordered(this=exp.Null())]))  # it must have one
            case exp.Cast():
                return self._cast(node)
            case exp.RegexpLike() | exp.RegexpFullMatch():  # REGEXP_LIKE always matches the whole text
                regex, is_whole = regex_of(node)
                around = "" if is_whole else ".*"
                spelled = sql.literal(f"{around}({spelled_out(regex, EXTENDED)}){around}")
                return own("REGEXP_LIKE(x, y, 's')", node.this, spelled)
        return super()._rewritten(node)

    def _part(self, name: str, moment: exp.Expr) -> exp.Expr:
        if name in ("epoch", "timetounix"):
            is_date = self._types_of(moment) == {pa.date32()}
            return own(_SQL["epoch"], own("x::TIMESTAMP_NTZ", moment) if is_date else moment)
        if name in ("dayofweek", "dow"):  # its own depends on the account's WEEK_START
            return own("DATE_PART(DAYOFWEEKISO, x) % 7", moment)
        if name not in _PARTS:
            return super()._part(name, moment)
        return own(f"DATE_PART({_PARTS[name]}, x)", moment)

    def _cast(self, cast: exp.Cast) -> exp.Expr:
        value, types = cast.this.unnest(), self._types_of(cast.this)
        is_clock = any(pa.types.is_timestamp(one) or pa.types.is_time(one) for one in types)
        if is_to_text(cast) and (is_clock or (isinstance(value, exp.Cast) and value.to.is_type(*_CLOCKS))):
            return own(_CLOCK_TEXT, value)
        is_text = is_to_text(value) if isinstance(value, exp.Cast) else types <= {pa.string()} and not value.is_number
        # TRY_CAST takes only text. Any other value that cannot be cast is an error, and not NULL.
        if isinstance(cast, exp.TryCast):
            cast.set("requires_string", True)  # or sqlglot would write CAST for text too
        return super()._rewritten(cast if is_text and not self._is_flag(value) else sql.cast(cast.this, cast.to))


own = Translation.own


def _adds_minutes(node: exp.Expr | None) -> bool:
    added = node.expression if isinstance(node, exp.Add | exp.Sub) else None
    return isinstance(added, exp.Anonymous) and added.name.lower() == "to_minutes"
