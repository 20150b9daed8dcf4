"""Translates the tests of each row's values: dbt's own, and those of dbt_utils and dbt_expectations."""

import re
from functools import partial
from typing import Any

from sqlglot import exp

from dq_assets.checks.rows.text import portable_regex
from dq_assets.model import sql
from dq_assets.model.queries.user_sql import parse_sql
from dq_assets.model.values import Quoted, as_list, parse_number
from dq_assets.rules.importers.dbt.translation import DbtTest, TranslatedTest, Translator, each_row, no_rows
from dq_assets.rules.importers.sql_templates import fill, spelled


def _not_null(test: DbtTest) -> TranslatedTest:
    return each_row(sql.not_null(test.value), {"not_null": test.column})


def _repeated(key: list[exp.Expr], among: exp.Expr) -> exp.Expr:
    return fill("SELECT $key FROM own WHERE $among GROUP BY $key HAVING COUNT(*) > 1", key=key, among=among)


def _unique(test: DbtTest) -> TranslatedTest:
    return TranslatedTest([{"unique": test.column}], _repeated([test.value], sql.not_null(test.value)))


def _unique_together(argument: str, ignored: str | None, test: DbtTest) -> TranslatedTest:
    test.get("quote_columns")
    names = test.names(argument)
    key: list[exp.Expr] = [sql.column(name) for name in names]
    present = [sql.not_null(part) for part in key]
    ignored = test.get("ignore_row_if", ignored)
    judged = {"any_value_is_missing": sql.all_of(*present), "all_values_are_missing": sql.any_of(*present)}
    among = judged.get(str(ignored), exp.true())
    checks: list[dict[str, Any]] = [{"unique": names}]
    optional = [sql.is_null(sql.column(name)) for name in names if name.lower() not in test.required]
    if optional and ignored != "any_value_is_missing":
        # Unlike `unique`, dbt also compares keys that have a NULL part.
        checks += no_rows(_repeated(key, sql.all_of(sql.any_of(*optional), among))).checks
    return TranslatedTest(checks, _repeated(key, among))


def _listed(
    kind: str, argument: str, test: DbtTest, *, distinct: bool = True, nulls_fail: bool = False
) -> TranslatedTest:
    """Translate a test of listed values. `distinct` says whether dbt counts the wrong values or their rows."""
    quoted = test.flag("quote", True) and test.flag("quote_values", True)
    values = [_value(value, quoted) for value in as_list(test.need(argument)) if value is not None]
    listed = sql.is_in(
        test.value, [value if isinstance(value, exp.Expr) else sql.literal(str(value)) for value in values]
    )
    holds = listed if kind == "accepted_values" else sql.negate(listed)
    holds = sql.all_of(sql.not_null(test.value), holds) if nulls_fail else holds
    query = f"SELECT {'DISTINCT ' * distinct}$value FROM own WHERE NOT $holds"
    check: dict[str, Any] = {kind: {"column": test.column, "values": [_as_typed(value) for value in values]}}
    if any(isinstance(value, exp.Expr) for value in values):
        check = {"expression": spelled(holds)}
    elif nulls_fail:
        check["nulls"] = "fail"
    return TranslatedTest([check], fill(query, value=test.value, holds=holds))


def _value(written: Any, quoted: bool) -> Any:
    """Return a listed value as dbt pastes it into SQL, with or without quotes: a constant, or else a tree."""
    if isinstance(written, dict | list):
        raise ValueError("a listed value must be a single value")
    if quoted:
        return _unescaped(written) if "''" in str(written) else written
    tree = parse_sql(written, query=False).tree
    if tree.is_string:
        return Quoted(tree.name)
    return str(written).strip() if tree.is_number or isinstance(tree, exp.Boolean) else tree


def _unescaped(text: str) -> str:
    return text.replace("''", "'")


def _as_typed(value: Any) -> Any:
    """Return a bare whole number as an int, so that it is not written out in quotes."""
    return int(value) if type(value) is str and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) else value


def _relationships(test: DbtTest) -> TranslatedTest:
    other, to = test.table("to"), test.names("field")[0]
    parents: exp.Expr = sql.not_null(sql.column(to))
    narrowed = str(test.get("to_condition", "1=1")).replace(" ", "") != "1=1"
    if narrowed:
        parents = sql.all_of(parents, test.expression("to_condition"))
    template = (
        "SELECT $value FROM own WHERE $value IS NOT NULL AND $value NOT IN (SELECT $key FROM other WHERE $parents)"
    )
    failures = fill(template, value=test.value, key=sql.column(to), parents=parents, other=other)
    if narrowed:
        return no_rows(failures)
    return TranslatedTest([{"references": {"column": test.column, "table": other, "to": to}}], failures)


def bounds(test: DbtTest) -> dict[str, Any]:
    """Return a test's bounds, which are SQL in dbt: a constant as its value, and anything else as a tree."""
    strict = test.flag("strictly") or not test.flag("inclusive", True)
    found: dict[str, Any] = {}
    for side in ("min", "max"):
        if test.get(f"{side}_value") is not None:
            tree = test.expression(f"{side}_value")
            found[side] = tree.to_py() if tree.is_number or tree.is_string else tree
            found |= {f"strict_{side}": True} if strict else {}
    if not found:
        raise ValueError("it has no bound, so it could never fail")
    return found


def within(value: exp.Expr, limits: dict[str, Any]) -> exp.Expr:
    sides = []
    for side, loose, strict in (("min", exp.GTE, exp.GT), ("max", exp.LTE, exp.LT)):
        if side in limits:
            limit = limits[side] if isinstance(limits[side], exp.Expr) else sql.literal(limits[side])
            sides.append(sql.compare(value, strict if f"strict_{side}" in limits else loose, limit))
    return sql.all_of(*sides)


def is_constant(limits: dict[str, Any]) -> bool:
    return not any(isinstance(limit, exp.Expr) for limit in limits.values())


def _between(kind: str, test: DbtTest) -> TranslatedTest:
    limits = bounds(test) if test.get("value") is None else exactly(test)
    value = exp.Length(this=test.value) if kind == "length" else test.value
    return each_row(within(value, limits), {kind: {"column": test.column, **limits}} if is_constant(limits) else None)


def exactly(test: DbtTest) -> dict[str, Any]:
    return dict.fromkeys(("min", "max"), parse_number(test.need("value")))


def _expression(test: DbtTest) -> TranslatedTest:
    subject = spelled(test.value) if test.get("column_name") else ""
    return each_row(parse_sql(f"{subject} {test.need('expression')}", query=False).tree)


def _not_empty(test: DbtTest) -> TranslatedTest:
    template = "TRIM($value) <> ''" if test.flag("trim_whitespace", True) else "$value <> ''"
    return each_row(fill(template, value=test.value))


def _patterns(argument: str, wanted: bool, test: DbtTest) -> TranslatedTest:
    test.get("is_raw")
    flags = str(test.get("flags", "")).replace("c", "")
    found: list[exp.Expr] = []
    for pattern in (_unescaped(str(item)) for item in as_list(test.need(argument))):
        if argument.startswith("like"):
            found.append(exp.Like(this=test.value, expression=sql.literal(pattern)))
        else:
            regex = portable_regex(f"(?{flags}){pattern}" if flags else pattern)
            found.append(exp.RegexpLike(this=test.value, expression=sql.literal(regex)))
    joined = sql.all_of if test.get("match_on", "any") == "all" else sql.any_of
    return each_row(joined(*(match if wanted else sql.negate(match) for match in found)))


def _pair(operator: type[exp.Binary], test: DbtTest) -> TranslatedTest:
    operator = exp.GTE if test.flag("or_equal") else operator
    return each_row(sql.compare(test.expression("column_A"), operator, test.expression("column_B")))


# dbt_expectations joins the column to the set, so a NULL finds no partner and fails.
_in_set = partial(_listed, "accepted_values", "value_set", nulls_fail=True)
_VALUES = "dbt_expectations.expect_column_values_to"
COLUMN_TESTS: dict[str, Translator] = {
    "not_null": _not_null,
    "unique": _unique,
    "accepted_values": partial(_listed, "accepted_values", "values"),
    "relationships": _relationships,
    "dbt_utils.relationships_where": _relationships,
    "dbt_utils.not_accepted_values": partial(_listed, "forbidden_values", "values"),
    "dbt_utils.unique_combination_of_columns": partial(_unique_together, "combination_of_columns", None),
    "dbt_utils.accepted_range": partial(_between, "range"),
    "dbt_utils.expression_is_true": _expression,
    "dbt_utils.not_empty_string": _not_empty,
    "dbt_expectations.expression_is_true": lambda test: each_row(test.expression("expression")),
    f"{_VALUES}_not_be_null": _not_null,
    f"{_VALUES}_be_null": lambda test: each_row(sql.is_null(test.value)),
    f"{_VALUES}_be_unique": _unique,
    f"{_VALUES}_be_in_set": partial(_in_set, distinct=False),
    f"{_VALUES}_not_be_in_set": partial(_listed, "forbidden_values", "value_set", distinct=False),
    f"{_VALUES}_be_between": partial(_between, "range"),
    **{
        f"{_VALUES}_{verb}_{argument}": partial(_patterns, argument, verb == "match")
        for verb in ("match", "not_match")
        for argument in ("regex", "regex_list", "like_pattern", "like_pattern_list")
    },
    "dbt_expectations.expect_column_distinct_values_to_be_in_set": _in_set,
    "dbt_expectations.expect_column_value_lengths_to_be_between": partial(_between, "length"),
    "dbt_expectations.expect_column_value_lengths_to_equal": partial(_between, "length"),
    "dbt_expectations.expect_column_pair_values_to_be_equal": partial(_pair, exp.EQ),
    "dbt_expectations.expect_column_pair_values_A_to_be_greater_than_B": partial(_pair, exp.GT),
    "dbt_expectations.expect_compound_columns_to_be_unique": partial(
        _unique_together, "column_list", "all_values_are_missing"
    ),
}
