"""A base for a warehouse's dialect, which lists the functions that it has and refuses all others."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import ClassVar

import pyarrow as pa
from sqlglot import exp
from sqlglot.errors import UnsupportedError

from dq_assets.engines.translation import (
    Rewriter,
    count_by_value,
    from_template,
    lookups_as_joins,
    over_same_rows,
    untranslated,
)
from dq_assets.model import sql
from dq_assets.model.queries.relation import fresh_name

# The keys of sqlglot's nodes that standard SQL has. A dialect still rewrites those that mean something else there.
STANDARD_NODES = """abs and anonymous ascii avg case cast ceil chr coalesce concat concatws corr count countif covarpop
    covarsamp cumedist currentdate currenttimestamp dateadd datediff datefromparts datesub denserank exists exp extract
    firstvalue floor greatest grouping if lag lastvalue lead least left length ln log logicaland logicalor max md5
    median min ntile nullif or pad percentilecont percentiledisc percentrank pi pow rand rank regexpfullmatch regexplike
    repeat replace reverse right round rownumber sign splitpart sqrt startswith stddev stddevpop stddevsamp strposition
    substring sum timestamptrunc trim trunc trycast variance variancepop"""
# The keys of sqlglot's nodes for the parts of a date or a time.
DATE_PARTS = {"year", "quarter", "month", "week", "day", "hour", "minute", "second"}
DATE_PARTS |= {"dayofyear", "dayofweek", "dayofweekiso"}
_FLAGS = (exp.Predicate, exp.Connector, exp.Not)
_WHOLE = (exp.Paren, exp.Neg, exp.Add, exp.Sub, exp.Mul, exp.Mod, exp.IntDiv, exp.Sum, exp.Min, exp.Max, exp.Coalesce)


class StrictRewriter(Rewriter):
    # The dialect's SQL for a function, by its name or by the key of its sqlglot node. `x` and `y` are the arguments.
    templates: ClassVar[Mapping[str, str]]
    # The keys of the other nodes that it rewrites, or that sqlglot writes with the same meaning.
    nodes: ClassVar[Collection[str]]
    # Its SQL for `histogram` and `entropy`, where `y` is the count of `x` in one row of each value, and else NULL.
    by_value: ClassVar[Mapping[str, str]] = {}
    # An equality under which NULL equals NULL, and by which it can still join quickly.
    null_safe: ClassVar[str] = "x IS NOT DISTINCT FROM y"
    # Whether it runs NOT EXISTS in a WHERE as a join. Any other lookup of keys is written as one.
    has_anti_joins: ClassVar[bool] = False

    @classmethod
    def own(cls, template: str, *arguments: exp.Expr) -> exp.Expr:
        """Return an expression in the dialect's own SQL, with the arguments in place of `x` and `y`."""
        return from_template(template, cls.dialect, *arguments)

    def _restructure(self, root: exp.Expr) -> None:
        for node in root.walk():
            is_known = any(node.key in keys for keys in (self.nodes, self.templates, DATE_PARTS))
            if isinstance(node, exp.Func) and not is_known and not sql.is_native(node, self.dialect):
                raise untranslated(node.sql_name(), self.dialect)
            if isinstance(node, exp.IntDiv):  # a sum of integers may be a decimal, and would keep its remainder
                node.meta["whole"] = self._is_whole(node)
        for select in reversed(list(root.find_all(exp.Select))) if self.by_value else ():
            count_by_value(select, lambda name, value, times: self.own(self.by_value[name], value, times), once=True)
        for select in reversed(list(root.find_all(exp.Select))):
            lookups_as_joins(select, partial(self.own, self.null_safe), anti_joins=self.has_anti_joins)

    def _rewritten(self, node: exp.Expr) -> exp.Expr:
        """Apply the templates, add the casts that DuckDB implies, and refuse the rest. A subclass calls this last."""
        match node:
            case exp.Div() if node.args.get("safe"):
                return self.own("x::DOUBLE PRECISION / NULLIF(y::DOUBLE PRECISION, 0)", node.this, node.expression)
            case exp.Extract():
                return self._part(node.name.lower(), node.expression)
            case _ if node.key in DATE_PARTS:
                return self._part(node.key, node.this)
            case exp.Cast() if node.to.is_type(*exp.DataType.NUMERIC_TYPES) and self._is_flag(node.this):
                return sql.cast(self.own("x::INT", node.this), node.to)
            case exp.Sum() if self._is_flag(node.this):
                return over_same_rows(node, partial(self.own, "x::INT"))
            case _ if self._needs_doubles(node):
                as_double = "x::INT::DOUBLE PRECISION" if self._is_flag(node.this) else "x::DOUBLE PRECISION"
                return over_same_rows(node, partial(self.own, as_double))
            case exp.Anonymous() if node.name.lower() in self.templates and not sql.is_native(node, self.dialect):
                return self.own(self.templates[node.name.lower()], *node.expressions)
            case _ if node.key in self.templates:
                return self.own(self.templates[node.key], *filter(None, (node.this, node.expression)))
            case exp.Cast() if is_to_text(node) and any(map(pa.types.is_floating, self._types_of(node.this))):
                raise UnsupportedError("engines write a float as text differently; cast it to a decimal first")
            case exp.Substring() | exp.Bracket() if any(
                part is not node.this and part.find(exp.Neg) for part in node.iter_expressions()
            ):
                raise UnsupportedError("it does not count positions from the end; use right() or length()")
            case exp.Subquery() if isinstance(node.parent, exp.From | exp.Join) and not node.alias:
                return sql.subquery(node.this, fresh_name())
            case exp.Literal() if "\0" in node.name:
                raise UnsupportedError("its text cannot hold the character NUL")
        return node

    def _part(self, name: str, moment: exp.Expr) -> exp.Expr:
        """Return a part of a date or a time, by one of `DATE_PARTS` or by the name that EXTRACT was given."""
        raise UnsupportedError(f'the part "{name}" of a date has no translation')

    def _needs_doubles(self, node: exp.Expr) -> bool:
        """Say whether the node is an aggregate whose result would be rounded unless its values are doubles."""
        return isinstance(node, exp.Avg)

    def _is_flag(self, value: object) -> bool:
        return isinstance(value, exp.Expr) and (
            self._types_of(value) == {pa.bool_()} or isinstance(value.unnest(), _FLAGS)
        )

    def _is_whole(self, value: exp.Expr) -> bool:
        if isinstance(value, exp.Column):
            return bool(types := self._types_of(value)) and all(map(self._is_whole_type, types))
        if isinstance(value, _WHOLE):
            return all(map(self._is_whole, value.iter_expressions()))
        return isinstance(value, exp.Count | exp.CountIf) or value.is_int

    def _is_whole_type(self, type_: pa.DataType) -> bool:
        return bool(pa.types.is_integer(type_))

    def _types_of_alias(self, value: exp.Expr) -> set[pa.DataType]:
        return self._types_of(value) or ({pa.int64()} if self._is_whole(value) else set())


def is_to_text(cast: exp.Cast) -> bool:
    return cast.to.is_type(*exp.DataType.TEXT_TYPES)


def regex_of(test: exp.Expr) -> tuple[str, bool]:
    """Return a test's RE2 pattern with its options inside it, and whether it must match the whole text."""
    pattern, flags = test.expression, test.args.get("flag") or test.args.get("options")
    if not pattern.is_string or (flags and flags.name not in ("i", "c", "s")):
        raise UnsupportedError("a regular expression must be a literal, with its options inside it, like (?i)")
    is_whole = isinstance(test, exp.RegexpFullMatch) or bool(test.args.get("full_match"))
    return (f"(?{flags.name}){pattern.name}" if flags and flags.name != "c" else pattern.name), is_whole
