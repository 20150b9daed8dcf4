"""What the dialects share. Rules have DuckDB's meaning, and what a dialect cannot give that meaning is an error."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import tzinfo
from functools import cache
from typing import ClassVar

import pyarrow as pa
from sqlglot import exp, parse_one
from sqlglot.errors import UnsupportedError

from dq_assets.model import sql
from dq_assets.model.queries.elements import OPERATION, VALUE_TYPE, Operation, feature_of
from dq_assets.model.queries.keys import LOOKUP
from dq_assets.model.queries.relation import attachment, fresh_name

NO_TRANSLATION = "has no translation"
# A dialect's SQL for the operations on lists, maps and JSON that it has, as functions of their arguments.
Operations = Mapping[Operation, Callable[..., exp.Expr]]


def untranslated(name: str, dialect: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name.lower()}() {NO_TRANSLATION}; use another function, "
        f"or write the file's SQL for this engine with dialect: {dialect}"
    )


def portable_copy(query: exp.Expr, dialect: str, known: Collection[str], operations: Operations) -> exp.Paren:
    """Return a copy of the query in brackets, or raise UnsupportedError if it calls a function that is not known.

    sqlglot hands on by name a function that it has no node for, and the engine's own of that name may differ.
    """
    root = exp.Paren(this=query.copy())
    for call in reversed(list(root.find_all(exp.Anonymous, exp.Array, exp.TryCast))):
        if operation := call.meta_get(OPERATION):
            if operation not in operations:
                raise UnsupportedError(
                    f"{feature_of(operation)} {NO_TRANSLATION}; use expression, with dialect: {dialect}"
                )
            translated = operations[operation](*call.expressions)
            translated.meta[VALUE_TYPE] = call.meta_get(VALUE_TYPE)
            call.replace(translated)
        if operation or not isinstance(call, exp.Anonymous):
            continue
        name, arguments = call.name.lower(), call.expressions
        if attachment(call) or sql.is_native(call, dialect) or name in known:
            continue
        if name != "date_part" or len(arguments) != 2 or not (arguments[0].is_string and arguments[0].name.isalpha()):
            raise untranslated(name, dialect)
        call.replace(exp.Extract(this=exp.var(arguments[0].name.upper()), expression=arguments[1]))
    return root


@cache
def _parsed(template: str, dialect: str) -> exp.Expr:
    return parse_one(template, dialect=dialect)


def from_template(template: str, dialect: str, *arguments: exp.Expr) -> exp.Expr:
    """Return an expression in a dialect's own SQL, with the arguments in place of `x` and `y`."""
    given = dict(zip("xy", arguments, strict=False))
    return sql.grouped(
        _parsed(template, dialect).transform(
            lambda node: sql.grouped(given[node.name]) if isinstance(node, exp.Column) and node.name in given else node
        )
    )


def over_same_rows(aggregate: exp.Expr, rewrite: Callable[[exp.Expr], exp.Expr]) -> exp.Expr:
    """Return the aggregate with its argument rewritten, inside any DISTINCT."""
    changed = aggregate.copy()
    argument = changed.this.expressions[0] if isinstance(changed.this, exp.Distinct) else changed.this
    argument.replace(rewrite(argument))
    return changed


def is_wrapped(aggregate: exp.Expr) -> bool:
    """Return whether a FILTER or an OVER follows the aggregate, which must then stay a single call."""
    return isinstance(aggregate.parent, exp.Filter | exp.Window) and aggregate.arg_key == "this"


def count_by_value(
    select: exp.Select, rewrite: Callable[[str, exp.Expr, exp.Expr], exp.Expr], *, once: bool = False
) -> None:
    """Rewrite `histogram` and `entropy` with a count of each row's value, which can spill to disk.

    `rewrite` takes the function's name, the value and its count. With `once`, the count is NULL in all rows of a value
    but the first.
    """
    calls = [
        node
        for value in select.expressions
        for node in value.find_all(exp.Anonymous)
        if node.name.lower() in ("histogram", "entropy") and node.parent_select is select
    ]
    if not calls:
        return
    group = select.args.get("group")
    keys = group.expressions if group else []
    plain_groups = not group or (keys and not any(key.is_int for key in keys))
    if (
        select.args.get("joins")
        or not plain_groups
        or any(isinstance(c.parent, exp.Filter | exp.Window) for c in calls)
    ):
        raise UnsupportedError("histogram and entropy take one table, no FILTER or OVER, and groups written out")
    counts = []
    for node in calls:
        value, name = node.expressions[0], fresh_name()
        times, place = (
            exp.Window(this=function, partition_by=[part.copy() for part in (*keys, value)], over="OVER")
            for function in (sql.count(), exp.RowNumber())
        )
        first = exp.If(this=sql.compare(place, exp.EQ, sql.literal(1)), true=times.copy())
        counts.append(sql.named(first if once else times, name))
        node.replace(rewrite(node.name.lower(), value, sql.column(name)))
    source, where = select.args["from_"].this, select.args.get("where")
    counted = sql.select(exp.Star(), *counts, source=source, where=where and where.this)
    select.set("from_", exp.From(this=sql.subquery(counted, source.alias_or_name)))
    select.set("where", None)


def lookups_as_joins(
    select: exp.Select, null_safe: Callable[[exp.Expr, exp.Expr], exp.Expr], *, anti_joins: bool = False
) -> None:
    """Turn our lookups of keys into outer joins, for an engine that would run the subquery again for each row.

    `null_safe` returns an equality under which NULL equals NULL, and by which the engine can still join quickly.
    With `anti_joins`, a NOT EXISTS that every row must meet is left for the engine to plan.
    """
    source, joined = select.args.get("from_"), dict[exp.Expr, str]()
    if source is None or select.args.get("joins"):
        return
    for lookup in [one for one in select.find_all(exp.Exists) if one.meta_get(LOOKUP) and one.parent_select is select]:
        if select.args.get("group") and lookup.find_ancestor(exp.AggFunc, exp.Where, exp.Select) is select:
            continue  # it is about a group, and not about a row
        if anti_joins and _is_anti_join(lookup, select):
            continue
        if lookup not in joined:
            name = joined[lookup.copy()] = fresh_name()
            pairs = _conjuncts(lookup.this.args["where"].this)
            keys = [sql.named(pair.this, f"{name}_{number}") for number, pair in enumerate(pairs)]
            found = sql.select(*keys, sql.named(exp.true(), name), source=lookup.this.args["from_"].this).distinct()
            sides = [(sql.column(key.alias), pair) for key, pair in zip(keys, pairs, strict=True)]
            equal = [
                null_safe(key, pair.expression)
                if isinstance(pair, exp.NullSafeEQ)
                else sql.compare(key, exp.EQ, pair.expression)
                for key, pair in sides
            ]
            select.append("joins", exp.Join(this=sql.subquery(found, name), side="LEFT", on=sql.all_of(*equal)))
        lookup.replace(exp.Paren(this=sql.not_null(sql.column(joined[lookup]))))
    for star in [value for value in select.expressions if joined and isinstance(value, exp.Star)]:
        star.replace(exp.Column(this=star.copy(), table=sql.identifier(source.this.alias_or_name)))


def _is_anti_join(lookup: exp.Expr, select: exp.Select) -> bool:
    where = select.args.get("where")
    required = _conjuncts(where.this.unnest()) if where else []
    is_required = any(isinstance(one, exp.Not) and one.this.unnest() is lookup for one in required)
    return is_required and not lookup.find(exp.NullSafeEQ)


def keep_order(query: exp.Expr) -> None:
    """Copy the query's LIMIT into its ordered subquery, whose ORDER BY some engines would otherwise drop."""
    source = query.args.get("from_")
    if source and isinstance(source.this, exp.Subquery) and query.args.get("limit"):
        inner = source.this.this
        only_limits = {key for key, value in query.args.items() if value} == {"expressions", "from_", "limit"}
        if only_limits and query.is_star and inner.args.get("order") and not inner.args.get("limit"):
            inner.set("limit", query.args["limit"].copy())


def _conjuncts(condition: exp.Expr) -> list[exp.Expr]:
    return list(condition.flatten()) if isinstance(condition, exp.And) else [condition]


class Rewriter:
    """The base of a dialect's translation. Types are known only by column name, so a rewrite must suit any type."""

    # sqlglot's name for the dialect.
    dialect: ClassVar[str]
    # The functions without a sqlglot node that it translates, or has with the same name and meaning.
    functions: ClassVar[Collection[str]]
    operations: ClassVar[Operations] = {}

    def __init__(self, schemas: Iterable[pa.Schema], zone: tzinfo) -> None:
        self._zone = zone
        self._types: dict[str, set[pa.DataType]] = defaultdict(set)
        fields = [field for schema in schemas for field in schema]
        for field in fields:
            self._types[field.name.lower()].add(field.type)
            fields.extend(field.type if pa.types.is_struct(field.type) else ())

    def of(self, query: exp.Expr) -> exp.Expr:
        """Return the query in the dialect, or raise UnsupportedError."""
        root = portable_copy(query, self.dialect, self.functions, self.operations)
        for group in root.find_all(exp.Group):
            self._spell_out(group)
        for alias in reversed(list(root.find_all(exp.Alias))):
            self._types[alias.alias.lower()] |= self._types_of_alias(alias.this)
        self._restructure(root)
        for node in reversed(list(root.walk())):  # children first
            if (changed := self._rewritten(node)) is not node:
                node.replace(changed)
        translated: exp.Expr = root.this
        return translated

    def _restructure(self, root: exp.Expr) -> None:
        """Change whole queries in place, before any single node is rewritten."""

    def _rewritten(self, node: exp.Expr) -> exp.Expr:
        """Return the node, or what takes its place. Its children are already rewritten."""
        return node

    def _spell_out(self, group: exp.Group) -> None:
        """Replace ALL, and names given in the same SELECT, with positions, since few engines group by them."""
        values = list(enumerate(group.parent.expressions if group.parent else (), 1))
        if group.args.get("all") and not group.expressions:
            keys = [at for at, value in values if value.find(exp.Column) and not value.find(exp.AggFunc, exp.Window)]
            group.set("all", None)
            group.set("expressions", [*map(sql.literal, keys)] or [exp.Tuple()])
        given = {value.alias.lower(): at for at, value in values if value.alias}
        for key in group.expressions:
            name = key.name.lower()
            if isinstance(key, exp.Column) and not key.table and name in given and not self._types.get(name):
                key.replace(sql.literal(given[name]))

    def _types_of(self, value: exp.Expr) -> set[pa.DataType]:
        """Return the types that a value may have, or none if that is not known."""
        value = value.unnest()
        if (type_ := value.meta_get(VALUE_TYPE)) is not None:
            return {type_}
        if isinstance(value, exp.Min | exp.Max | exp.Coalesce):
            return self._types_of(value.this)
        if isinstance(value, exp.Cast) and value.to.is_type("date"):
            return {pa.date32()}
        return self._types[value.name.lower()] if isinstance(value, exp.Column | exp.Dot) else set()

    def _types_of_alias(self, value: exp.Expr) -> set[pa.DataType]:
        return self._types_of(value)
