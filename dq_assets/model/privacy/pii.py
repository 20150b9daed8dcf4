"""Decides whether values of `pii:` columns can reach the result of a user's SQL. When in doubt, they can."""

from collections.abc import Collection

from sqlglot import exp

# What is under these gives a count, a length or a yes or no, or only decides which rows there are.
_SHOWS_NO_VALUE = (
    *(exp.Count, exp.CountIf, exp.ApproxDistinct, exp.Length, exp.Predicate),
    *(exp.Where, exp.Having, exp.Qualify, exp.Group),
)
# These read columns without naming them.
_UNNAMED = (exp.Star, exp.Columns, exp.PositionalColumn, exp.Pivot)
# These can give a column another's name without an alias.
_RENAMING = (exp.SetOperation, exp.Columns, exp.PositionalColumn, exp.Pivot, exp.Explode, exp.Unnest, exp.Lateral)


def overlaps(column: str, listed: Collection[str]) -> bool:
    """Return whether the column is listed, is a field of a listed one, or has a listed field."""
    steps = _steps(column)
    # A map's `[]` stands for any of its keys.
    return any(all(a == b or "[]" in (a, b) for a, b in zip(steps, _steps(name), strict=False)) for name in listed)


def _steps(name: str) -> list[str]:
    return name.lower().replace('"', "").replace("[]", ".[]").split(".")


def reaches_result(tree: exp.Expr, pii: Collection[str], table: str) -> bool:
    """Return whether the value of a query or an aggregate over `table` may be made from the `pii` columns."""
    if not pii:
        return False
    names = {spelling for name in pii for spelling in (name.lower(), _steps(name)[0])}
    whole_rows = _table_names(tree) | {table.lower().rpartition(".")[2]}
    for node in tree.walk(prune=lambda node: isinstance(node, _SHOWS_NO_VALUE)):
        if isinstance(node, _UNNAMED) or (isinstance(node, exp.TableAlias) and node.columns):
            return True
        if isinstance(node, exp.Identifier) and not isinstance(node.parent, exp.Table | exp.TableAlias):
            is_qualifier = isinstance(node.parent, exp.Column) and node.arg_key != "this"
            if node.name.lower() in names or (node.name.lower() in whole_rows and not is_qualifier):
                return True
    return False


def keeps_its_name(query: exp.Expr, column: str) -> bool:
    """Return whether a column of the query's result is surely the stored column of that name."""
    if not isinstance(query, exp.Query):
        return False
    tables = _table_names(query)
    for node in query.walk():
        if isinstance(node, _RENAMING) or (isinstance(node, exp.TableAlias) and node.columns):
            return False
        if isinstance(node, exp.Alias | exp.Dot) and node.output_name.lower() in (column.lower(), "*"):
            return False
        is_field = isinstance(node, exp.Column) and node.table and node.table.lower() not in tables
        if is_field and node.name.lower() in (column.lower(), "*"):
            return False
    return True


def _table_names(tree: exp.Expr) -> set[str]:
    return {node.name.lower() for node in tree.find_all(exp.Table, exp.TableAlias)}
