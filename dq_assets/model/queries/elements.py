"""SQL on the elements of lists and maps, and on JSON text. Each operation is marked, for a dialect to translate."""

from typing import Literal

from sqlglot import exp

from dq_assets.model import sql

Expr = exp.Expr
Operation = Literal[
    "list_filter", "list_transform", "list_query", "list_length", "list_first", "map_item",
    "json_valid", "json_parse", "json_type", "json_member", "json_elements", "json_text", "json_moment",
]  # fmt: skip
# The keys under which a node has its operation, and the Arrow type of an element or of a part of one.
OPERATION, VALUE_TYPE = "operation", "value_type"
# What DuckDB's parser accepts and JSON does not: outside strings, a trailing comma, NaN or Infinity.
_LAX_JSON = r'\A(?:[^"]|"(?:[^"\\]|\\.)*")*(?:,\s*[\]}]|[iIN]|n[aA])'
_ISO_MOMENT = r"\A\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?\z"


def _marked(operation: Operation, node: Expr) -> Expr:
    node.meta[OPERATION] = operation
    return node


def _call(operation: Operation, function: str, *arguments: Expr) -> Expr:
    return _marked(operation, sql.call(function, *arguments))


def feature_of(operation: Operation) -> str:
    """Return what a person wrote in a rule to need the operation."""
    if operation == "json_moment":
        return "a date or a time inside JSON text"
    if operation.startswith("json"):
        return "a path into JSON text, or format: json,"
    return "references on a [] path" if operation == "list_query" else "a path into a list or a map, or its length,"


def only_if(condition: Expr, value: Expr) -> Expr:
    """Return the value, or NULL where the condition is not true."""
    return exp.Case(ifs=[exp.If(this=condition.copy(), true=value.copy())])


def length(values: Expr) -> Expr:
    return _call("list_length", "len", values)


def item(map_: Expr, key: Expr) -> Expr:
    return _call("map_item", "map_extract_value", map_, key)


def list_query(values: Expr, element: str, value: Expr, where: Expr | None) -> Expr:
    """Return a list of `value` for each element that meets `where`, as a subquery and so without a lambda."""
    alias = exp.TableAlias(this=sql.identifier(f"{element}s"), columns=[sql.identifier(element)])
    rows = exp.Unnest(expressions=[values.copy()], alias=alias)
    return exp.Array(expressions=[sql.select(value, source=rows, where=where)])


def _selected(values: Expr, element: str, value: Expr, where: Expr) -> Expr:
    if where.find(exp.Select) or value.find(exp.Select):  # no engine takes a subquery in a lambda
        return _marked("list_query", list_query(values, element, value, where))

    def function(body: Expr) -> Expr:
        return exp.Lambda(this=body.copy(), expressions=[sql.identifier(element)], colon=True)

    kept = _call("list_filter", "list_filter", values, function(where))
    return kept if value == sql.column(element) else _call("list_transform", "list_transform", kept, function(value))


def any_element(values: Expr, element: str, predicate: Expr) -> Expr:
    """Return whether the predicate, which calls an element by that name, is true for any. It is never NULL."""
    kept = _selected(values, element, sql.column(element), predicate)
    return sql.holds(sql.compare(length(kept), exp.GT, sql.literal(0)))


def first_value(values: Expr, element: str, value: Expr, where: Expr) -> Expr:
    """Return `value` for the first element that meets `where`, or NULL if none does."""
    return _call("list_first", "list_extract", _selected(values, element, value, where), sql.literal(1))


def is_json(text: Expr) -> Expr:
    is_lax = exp.RegexpLike(this=text.copy(), expression=sql.literal(_LAX_JSON))
    return sql.all_of(_call("json_valid", "json_valid", text), sql.negate(is_lax))


def parsed(text: Expr) -> Expr:
    """Return the text as JSON, or NULL if it is not JSON."""
    return _call("json_parse", "json", only_if(is_json(text), text))


def has_json_type(value: Expr, *names: str) -> Expr:
    """Return whether the JSON value has one of these types, as DuckDB names them. A missing value has type NULL."""
    type_ = exp.Coalesce(this=_call("json_type", "json_type", value), expressions=[sql.literal("NULL")])
    return sql.is_in(type_, [*map(sql.literal, names)])


def json_member(value: Expr, key: str) -> Expr:
    return _call("json_member", "json_extract", value, sql.literal(f'$."{key}"'))


def json_elements(value: Expr) -> Expr:
    return _call("json_elements", "json_extract", value, sql.literal("$[*]"))


def json_text(value: Expr) -> Expr:
    """Return a JSON string without its quotes, or a number or a boolean as text."""
    return _call("json_text", "json_extract_string", value, sql.literal("$"))


def json_moment(value: Expr) -> Expr:
    """Return the instant that a JSON string gives in ISO 8601, or NULL for any other value."""
    text = json_text(value)
    written = only_if(exp.RegexpLike(this=text, expression=sql.literal(_ISO_MOMENT)), text)
    return _marked("json_moment", exp.TryCast(this=written, to=exp.DataType(this=exp.DType.TIMESTAMPTZ)))
