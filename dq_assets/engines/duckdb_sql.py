"""Renders a query for DuckDB, in the spelling that it plans fastest."""

from sqlglot import exp
from sqlglot.errors import ErrorLevel


def duckdb_sql(query: exp.Expr) -> str:
    """Return the query's text, or raise UnsupportedError. The query is not changed."""
    own = query.copy()
    # Only inside a count, since any other expression may have to match one in a GROUP BY.
    for negation in list(own.find_all(exp.Not)):
        if isinstance(negation.find_ancestor(exp.Count, exp.Query), exp.Count):
            _as_is_not_null(negation)
    return own.sql("duckdb", copy=False, unsupported_level=ErrorLevel.RAISE)


def _as_is_not_null(negation: exp.Not) -> None:
    """Respell `NOT (x IS NULL)`, which most row rules begin with. DuckDB takes a third longer to plan many of them."""
    test = negation.this.unnest()
    is_null = isinstance(test, exp.Is) and isinstance(test.expression, exp.Null) and not test.args.get("negate")
    if is_null and isinstance(negation.parent, exp.And | exp.Or | exp.If):
        test.set("negate", True)
        negation.replace(test)
