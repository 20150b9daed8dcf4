"""Translates SQL from DuckDB's meaning, in which rules are written, to PostgreSQL's."""

import pyarrow as pa
from sqlglot import exp

from dq_assets.engines.translation import Operations, from_template, is_wrapped
from dq_assets.engines.warehouse.dialect import STANDARD_NODES, StrictRewriter, is_to_text, regex_of
from dq_assets.engines.warehouse.regex import spelled_out
from dq_assets.model import sql
from dq_assets.model.queries.elements import list_query

# Under "C", text compares by code point as on DuckDB, whatever the database's locale, but only ASCII has a case.
IN_ORDER = 'x COLLATE "C"'
_SQL = {
    "approxdistinct": "COUNT(DISTINCT x)",
    "contains": "strpos(x, y) > 0",
    "div": "CASE WHEN y = 0 THEN x::float8 * 'Infinity'::float8 ELSE x::float8 / NULLIF(y::float8, 0) END",
    "endswith": "right(x, length(y)) = y",
    "isfinite": "abs(x::float8) < 'Infinity'",
    "isinf": "abs(x::float8) = 'Infinity'",
    "isnan": "x = 'NaN'",
    "list_distinct": "CASE WHEN x IS NOT NULL THEN ARRAY(SELECT DISTINCT v FROM unnest(x) v WHERE v IS NOT NULL) END",
    "list_sort": "CASE WHEN x IS NOT NULL THEN ARRAY(SELECT v FROM unnest(x) v ORDER BY v) END",
    "lower": 'lower(x COLLATE "und-x-icu") COLLATE "C"',
    "range": "generate_series(0, x - 1)",
    "strlen": "octet_length(x)",
    "to_minutes": "x * INTERVAL '1 minute'",
    "upper": 'upper(x COLLATE "und-x-icu") COLLATE "C"',
}
_SQL |= dict.fromkeys(("epoch", "timetounix"), "CASE WHEN isfinite(x) THEN extract(epoch FROM x)::float8 END")
_BY_VALUE = {
    "histogram": "array_agg(ROW(x, y) ORDER BY x) FILTER (WHERE x IS NOT NULL AND y IS NOT NULL)",
    "entropy": "coalesce(ln(NULLIF(count(x), 0)) - sum(y * ln(y)) FILTER (WHERE x IS NOT NULL) / count(x), 0) / ln(2)",
}
_PARTS = {"dayofyear": "doy", "dayofweek": "dow", "dayofweekiso": "isodow"}
_NODES = "array arrayagg arraycontains arraysize explode groupconcat jsonextract jsonextractscalar unnest"
# It has none for JSON: before version 16, text that does not parse is an error of the whole query.
_OPERATIONS: Operations = {
    "list_filter": lambda values, test: list_query(values, _element(test), sql.column(_element(test)), test.this),
    "list_transform": lambda values, function: list_query(values, _element(function), function.this, None),
    "list_query": lambda query: exp.Array(expressions=[query]),
    "list_length": lambda values: sql.native("postgres", "cardinality", values),
    "list_first": lambda values, _: from_template("(x)[1]", "postgres", values),
}


def _element(function: exp.Lambda) -> str:
    return str(function.expressions[0].name)


class Translation(StrictRewriter):
    dialect = "postgres"
    functions = (*_SQL, *_BY_VALUE, "now")
    templates = _SQL
    operations = _OPERATIONS
    nodes = frozenset((*STANDARD_NODES.split(), *_NODES.split()))
    by_value = _BY_VALUE
    null_safe = "ARRAY[x] = ARRAY[y] AND (x IS NULL) = (y IS NULL)"
    has_anti_joins = True

    def _rewritten(self, node: exp.Expr) -> exp.Expr:
        types = self._types_of(node.this) if isinstance(node.this, exp.Expr) else set()
        match node:
            case exp.Div() if node.args.get("typed"):
                return node
            case exp.IntDiv():
                divided = "div(x, y)::bigint" if node.meta_get("whole") else "x / y"
                return own(divided, node.this, node.expression)
            case exp.TimestampTrunc() if types == {pa.date32()}:  # it would be given a zone
                node.set("this", own("x::timestamp", node.this))
            case exp.TryCast():  # a value that cannot be cast is an error, and not NULL
                value = node.this
                if isinstance(value, exp.Cast) and value.to.is_type("double") and node.to.is_type("decimal"):
                    value = own("x::text", value)  # a direct cast keeps only 15 digits
                return self._rewritten(sql.cast(value, node.to))
            case exp.Cast() if is_to_text(node):
                return own(IN_ORDER, super()._rewritten(node))
            case exp.Predicate() if any(self._types_of(side) == {pa.float32()} for side in node.iter_expressions()):
                for number in [side for side in node.iter_expressions() if side.is_number]:
                    number.replace(own("x::real", number))  # or 0.1 would not equal the column's 0.1
            case exp.Count() if (condition := sql.counted(node)) and not isinstance(node.parent, exp.Filter):
                return exp.Filter(this=sql.count(), expression=exp.Where(this=condition))  # cheaper than a CASE
            case exp.Avg() if types and all(map(pa.types.is_decimal, types)) and not is_wrapped(node):
                return own("sum(x)::float8 / count(x)", node.this)  # a numeric becomes a double by way of text
            case exp.Min() | exp.Max() if types == {pa.bool_()}:
                return (exp.LogicalAnd if isinstance(node, exp.Min) else exp.LogicalOr)(this=node.this)
            case exp.Round():  # it would round a double's half to the even number
                node.set("this", own("x::numeric", node.this))
            case exp.Like() | exp.ILike():
                sides = [node.this, node.expression]
                text, pattern = (own(_SQL["lower"], side) for side in sides) if node.key == "ilike" else sides
                like = exp.Like(this=text, expression=pattern, negate=node.args.get("negate"))
                has_escape = isinstance(node.parent, exp.Escape)
                return like if has_escape else exp.Paren(this=exp.Escape(this=like, expression=sql.literal("")))
            case exp.RegexpLike() | exp.RegexpFullMatch():
                regex, is_whole = regex_of(node)
                spelled = f"^(?:{spelled_out(regex)})$" if is_whole else spelled_out(regex)
                return own(f"({IN_ORDER}) ~ y", node.this, sql.literal(spelled))
            case exp.JSONExtract() | exp.JSONExtractScalar() if types:  # a column of JSON is read as text
                node.set("this", own("x::json", node.this))
        return super()._rewritten(node)

    def _part(self, name: str, moment: exp.Expr) -> exp.Expr:
        if not name.isalpha():
            return super()._part(name, moment)
        whole = f"CASE WHEN isfinite(x) THEN floor(extract({_PARTS.get(name, name)} FROM x))::int END"
        return own(_SQL["epoch"] if name == "epoch" else whole, moment)

    def _needs_doubles(self, node: exp.Expr) -> bool:
        sums_reals = isinstance(node, exp.Sum) and self._types_of(node.this) == {pa.float32()}
        return sums_reals or super()._needs_doubles(node)


own = Translation.own
