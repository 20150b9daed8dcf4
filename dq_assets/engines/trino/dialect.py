"""Translates SQL from DuckDB's meaning, in which rules are written, to Trino's."""

from contextlib import suppress
from datetime import tzinfo
from functools import partial

import pyarrow as pa
from sqlglot import exp, parse_one
from sqlglot.errors import ErrorLevel

from dq_assets.engines.translation import Operations, Rewriter, from_template, is_wrapped, keep_order, over_same_rows
from dq_assets.model import sql
from dq_assets.model.columns.literals import read_as
from dq_assets.model.columns.types import is_moment, is_number, sql_type
from dq_assets.model.errors import DataError
from dq_assets.model.queries.relation import NESTED_ROWS

call = partial(sql.native, "trino")
_Type = exp.DataType.Type
_DOUBLE = sql_type(pa.float64())
_CLOCKS = (_Type.TIMESTAMP, _Type.TIMESTAMPNTZ, _Type.TIMESTAMPTZ, _Type.TIME)
_WIDER = {_Type.UTINYINT: "INT", _Type.USMALLINT: "INT", _Type.UINT: "BIGINT", _Type.UBIGINT: "DECIMAL(20, 0)"}
_WIDER |= {_Type.INT128: "DECIMAL(38, 0)"}
# Trino's SQL for DuckDB's functions. `x` and `y` are the arguments.
_SORTED = "array_sort(filter(array_agg(CAST(x AS DOUBLE)), _v -> _v IS NOT NULL))"
_FUNCTIONS = {
    "epoch": "to_unixtime(with_timezone(CAST(x AS TIMESTAMP(6)), 'UTC'))",
    "epoch_zoned": "to_unixtime(x)",
    "to_minutes": "x * INTERVAL '1' MINUTE",
    "list_sort": "array_sort(x)",
    "list_distinct": "filter(array_distinct(x), _v -> _v IS NOT NULL)",
    "strlen": "length(to_utf8(x))",
    "isfinite": "is_finite(x)",
    "entropy": """log2(count(x))
        - reduce(map_values(histogram(x)), 0e0, (_s, _n) -> _s + _n * log2(_n), _s -> _s) / count(x)""",
    "quantile": f"""element_at(transform(ARRAY[{_SORTED}], _a -> IF(cardinality(_a) > 0, element_at(transform(
        ARRAY[(cardinality(_a) - 1) * CAST(y AS DOUBLE)], _p -> IF(_p = floor(_p), element_at(_a, CAST(_p AS INT) + 1),
        element_at(_a, CAST(floor(_p) AS INT) + 1) * (ceil(_p) - _p)
        + element_at(_a, CAST(ceil(_p) AS INT) + 1) * (_p - floor(_p)))), 1))), 1)""",
    "full_match": r"regexp_like(x, '\A(?:' || y || ')\z')",
}
_JSON_TYPE = r"""CASE substr(json_format(x), 1, 1) WHEN '{' THEN 'OBJECT' WHEN '[' THEN 'ARRAY' WHEN '"' THEN 'VARCHAR'
    WHEN 't' THEN 'BOOLEAN' WHEN 'f' THEN 'BOOLEAN' WHEN 'n' THEN 'NULL'
    ELSE CASE regexp_like(json_format(x), '[.eE]') WHEN TRUE THEN 'DOUBLE' WHEN FALSE THEN 'BIGINT' END END"""
_OPERATIONS: Operations = {
    "list_filter": partial(call, "filter"),
    "list_transform": partial(call, "transform"),
    "list_length": partial(call, "cardinality"),
    "list_first": partial(call, "element_at"),
    "map_item": partial(call, "element_at"),
    "json_valid": lambda text: sql.grouped(sql.not_null(call("try", call("json_parse", text)))),
    "json_parse": lambda text: call("try", call("json_parse", text)),
    "json_type": partial(from_template, _JSON_TYPE, "trino"),
    "json_member": lambda value, path: call(
        "element_at", from_template("TRY_CAST(x AS MAP(VARCHAR, JSON))", "trino", value), sql.literal(path.name[3:-1])
    ),
    "json_elements": partial(from_template, "TRY_CAST(x AS ARRAY(JSON))", "trino"),
    "json_text": partial(call, "json_extract_scalar"),
}


def render(statement: exp.Expr) -> str:
    def exact(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.DataType) and node.this in _CLOCKS:  # Trino's default is milliseconds
            node.set("expressions", [exp.DataTypeParam(this=exp.Literal.number(6))])
        elif isinstance(node, exp.DataType) and node.this in _WIDER:
            return exp.DataType.build(_WIDER[node.this])
        return node

    statement = statement.transform(exact)
    for division in reversed(list(statement.find_all(exp.IntDiv))):
        # Trino's / is DuckDB's //. sqlglot would write a cast to INTEGER, which rounds.
        division.replace(exp.Div(this=division.this, expression=division.expression, typed=True))
    return statement.sql("trino", unsupported_level=ErrorLevel.RAISE, copy=False)


def in_zone(moment: exp.Expr, zone: tzinfo | str) -> exp.Expr:
    """Convert a moment to a zone, since Trino takes its date and hour from the value's zone and not the session's."""
    return call("at_timezone", moment, sql.literal(str(zone)))


def _function(name: str, *arguments: exp.Expr) -> exp.Expr:
    return from_template(_FUNCTIONS[name], "trino", *arguments)


def _is_nan(value: exp.Expr) -> exp.Expr:
    """Test for NaN. Unlike Trino's is_nan, this takes a value of any type."""
    return sql.compare(value, exp.NEQ, value)


def _with_nan_greatest(left: exp.Expr, operator: type[exp.Binary], right: exp.Expr) -> exp.Expr:
    if operator is exp.NEQ:
        return exp.Paren(this=sql.negate(_with_nan_greatest(left, exp.EQ, right)))
    high, low = (right, left) if operator in (exp.LT, exp.LTE) else (left, right)
    other = {exp.EQ: _is_nan(low), exp.GT: sql.negate(_is_nan(low)), exp.LT: sql.negate(_is_nan(low))}
    by_nan = sql.all_of(_is_nan(high), other.get(operator, sql.not_null(low)))
    return exp.Paren(this=sql.any_of(sql.compare(left, operator, right), by_nan))


class Translation(Rewriter):
    dialect = "trino"
    functions = (*_FUNCTIONS, *sql.MAP_FUNCTIONS, "histogram", "range", "now")
    operations = _OPERATIONS

    def _restructure(self, root: exp.Expr) -> None:
        keep_order(root.this)
        for table in list(root.find_all(exp.Table)):
            if isinstance(table.this, exp.Anonymous) and table.this.name.lower() == "range":
                table.replace(_numbers(table.this.expressions[0]))

    def _types_of_alias(self, value: exp.Expr) -> set[pa.DataType]:
        return self._types_of(value) | ({pa.float64()} if self._may_be_nan(value) else set())

    def _may_be_nan(self, value: exp.Expr) -> bool:
        counted = (exp.Count, exp.Predicate, exp.Length)
        return any(
            any(map(pa.types.is_floating, self._types_of(node)))
            or isinstance(node, exp.Div | exp.IntDiv)
            or (isinstance(node, exp.Cast) and node.to.is_type("double", "float") and node.name.lower() == "nan")
            for node in value.walk(prune=lambda node: isinstance(node, counted))
        )

    def _typed(self, value: exp.Expr, beside: exp.Expr) -> exp.Expr:
        """Return a text literal as the date or the number that it is compared with, which Trino does not do."""
        types = self._types_of(beside)
        if value.is_string and len(types) == 1 and (is_moment(type_ := next(iter(types))) or is_number(type_)):
            with suppress(DataError):
                return sql.literal(read_as(value.name, type_, self._zone))
        return value

    def _compared(self, left: exp.Expr, operator: type[exp.Binary], right: exp.Expr) -> exp.Expr:
        left, right = self._typed(left, right), self._typed(right, left)
        sides = [self._may_be_nan(left), self._may_be_nan(right)]
        if all(sides) if operator is exp.EQ else any(sides):
            return _with_nan_greatest(left, operator, right)
        return sql.compare(left, operator, right)

    def _rewritten(self, node: exp.Expr) -> exp.Expr:
        match node:
            case exp.EQ() | exp.NEQ() | exp.GT() | exp.GTE() | exp.LT() | exp.LTE():
                quantified = isinstance(node.expression, exp.Any | exp.All)
                return node if quantified else self._compared(node.this, type(node), node.expression)
            case exp.Except() | exp.Intersect() if names := node.meta_get(NESTED_ROWS):
                return _by_counting(node, names)
            case exp.Between():
                node.set("low", self._typed(node.args["low"], node.this))
                node.set("high", self._typed(node.args["high"], node.this))
            case exp.In() if node.expressions:
                node.set("expressions", [self._typed(choice, node.this) for choice in node.expressions])
                if nans := [choice for choice in node.expressions if self._may_be_nan(choice)]:
                    equal = (self._compared(node.this, exp.EQ, choice) for choice in nans)
                    return exp.Paren(this=sql.any_of(node, *equal))
            case exp.Cast() if node.to.is_type("timestamptz") and str(self._zone) != "UTC":
                return in_zone(node, self._zone)
            case exp.Avg() if not any(map(is_moment, self._types_of(node.this))):  # it would round decimals
                return over_same_rows(node, lambda value: sql.cast(value, _DOUBLE))
            case exp.Sum():
                return over_same_rows(node, self._widened)
            case exp.Max() | exp.Filter() | exp.Window():
                return self._greatest(node)
            case exp.BitwiseCount():
                return call("bit_count", node.this, sql.literal(64))
            case exp.Median():
                return _function("quantile", node.this, sql.literal(0.5))
            case exp.PercentileCont() if node.expression:
                return _function("quantile", node.this, node.expression)
            case exp.RegexpFullMatch():
                return _function("full_match", node.this, node.expression)
            case exp.Least() | exp.Greatest() if node.expressions:  # a NULL would win
                given = [node.this, *node.expressions]
                filled = [call("coalesce", one, *given) for one in given]
                return call(node.key, *filled)
            case exp.Trim() if not node.expression:  # it would take tabs too
                node.set("expression", sql.literal(" "))
            case exp.TimeToUnix():
                return self._epoch(node.this)
            case exp.Anonymous():
                return self._call(node)
        return node

    def _call(self, node: exp.Anonymous) -> exp.Expr:
        name, arguments = node.name.lower(), node.expressions
        if name == "epoch":
            return self._epoch(arguments[0])
        return _function(name, *arguments) if name in _FUNCTIONS else node

    def _epoch(self, moment: exp.Expr) -> exp.Expr:
        zoned = moment.name == "at_timezone" or any(getattr(type_, "tz", None) for type_ in self._types_of(moment))
        return _function("epoch_zoned" if zoned else "epoch", moment)

    def _widened(self, value: exp.Expr) -> exp.Expr:
        """Widen a value so that its sum cannot overflow. Adding a decimal zero leaves a double a double."""
        if self._types_of(value) == {pa.float32()}:
            return sql.cast(value, _DOUBLE)
        if self._types_of(value) == {pa.bool_()} or isinstance(value.unnest(), exp.Predicate | exp.Connector):
            value = sql.cast(value, sql_type(pa.int32()))
        return sql.compare(value, exp.Add, sql.cast(sql.literal(0), sql_type(pa.decimal128(1, 0))))

    def _greatest(self, node: exp.Expr) -> exp.Expr:
        """Rewrite a MAX, together with its FILTER or OVER, so that a NaN wins. Trino's own passes over it."""
        inner = node
        while isinstance(inner, exp.Filter | exp.Window):
            inner = inner.this
        if is_wrapped(node) or not isinstance(inner, exp.Max) or not self._may_be_nan(inner.this):
            return node
        plain = node.copy()
        inner.set("this", over_same_rows(inner, lambda value: exp.If(this=_is_nan(value), true=value.copy())).this)
        return exp.Coalesce(this=node.copy(), expressions=[plain])


def _by_counting(operation: exp.SetOperation, names: list[str]) -> exp.Expr:
    """Rewrite EXCEPT ALL or INTERSECT ALL to group its rows. Trino's own sorts them, which fails on a nested NULL."""
    columns = ", ".join(sql.identifier(name).sql("trino") for name in names)
    copies = "sum(_dq_l) - sum(_dq_r)" if isinstance(operation, exp.Except) else "least(sum(_dq_l), sum(_dq_r))"
    # A sequence has at most 10,000 numbers.
    query = parse_one(
        f"""SELECT {columns} FROM (
            SELECT {columns}, {copies} AS _dq_copies
            FROM (SELECT *, 1, 0 FROM this UNION ALL SELECT *, 0, 1 FROM expression) AS t ({columns}, _dq_l, _dq_r)
            GROUP BY {columns} HAVING {copies} > 0
        ) AS counted
        CROSS JOIN UNNEST(sequence(0, _dq_copies - 1, 10000)) AS blocks (_dq_first)
        CROSS JOIN UNNEST(sequence(1, least(10000, _dq_copies - _dq_first))) AS copies (_dq_copy)""",
        dialect="trino",
    )
    for side in list(query.find_all(exp.Table)):
        side.replace(sql.subquery(operation.args[side.name], "side"))
    return query


def _numbers(count: exp.Expr) -> exp.Expr:
    # One sequence has at most 10,000 members.
    digits = exp.Unnest(expressions=[call("sequence", sql.literal(1), sql.literal(10_000))])
    rows = sql.select(sql.named(sql.literal(1), "one"), source=digits)
    for _ in range(len(count.name) // 4):
        rows = rows.join(digits.copy(), join_type="cross")
    return sql.subquery(rows.limit(count), "numbers")
