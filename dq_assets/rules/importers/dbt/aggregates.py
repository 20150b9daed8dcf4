"""Translates the tests of a whole table from dbt_utils and dbt_expectations."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.values import parse_number
from dq_assets.rules.importers.dbt.columns import bounds, exactly, is_constant, within
from dq_assets.rules.importers.dbt.translation import DbtTest, TranslatedTest, Translator, no_rows
from dq_assets.rules.importers.sql_templates import fill, spelled

Limits = Callable[[DbtTest], dict[str, Any]]
_SHARE_PRESENT = "COUNT($value) / NULLIF(COUNT(*), 0)"
_DISTINCT = "COUNT(DISTINCT $value)"
_COUNTS = ("COUNT(*)", "COUNT($value)", _DISTINCT)


def _measured(template: str, read_limits: Limits, test: DbtTest) -> TranslatedTest:
    metric = fill(template, value=test.value) if "$value" in template else fill(template)
    limits, groups = read_limits(test), test.groups()
    wrong = sql.negate(within(metric, limits))
    query = "SELECT $groups FROM own GROUP BY $groups" if groups else "SELECT $metric FROM own"
    failures = fill(query + " HAVING $wrong", groups=groups, metric=metric, wrong=wrong)
    # dbt passes a metric that is NULL for want of values, which an aggregate rule would fail. A count never is.
    if groups or not is_constant(limits) or template not in _COUNTS:
        return no_rows(failures)
    check = {"row_count": limits} if template == "COUNT(*)" else {"aggregate": {"metric": spelled(metric), **limits}}
    return TranslatedTest([check], failures)


def _proportion(test: DbtTest) -> dict[str, Any]:
    return {"min": parse_number(test.need("at_least")), "max": parse_number(test.get("at_most", 1))}


def _beyond(side: str, test: DbtTest) -> dict[str, Any]:
    return {side: parse_number(test.need("value")), f"strict_{side}": True}


def _not_constant(test: DbtTest) -> TranslatedTest:
    groups = test.groups()
    query = "SELECT $groups FROM own GROUP BY $groups" if groups else "SELECT COUNT(*) FROM own"
    return no_rows(fill(query + " HAVING COUNT(DISTINCT $value) = 1", groups=groups, value=test.value))


def duration(count: Any, period: Any) -> str:
    unit = str(period).lower().removesuffix("s")
    if unit not in ("second", "minute", "hour", "day", "week"):
        raise ValueError(f'"{period}" is no period of fixed length; give minutes, hours, days or weeks')
    return f"{parse_number(count)}{unit[0]}"


def _recent(argument: str, test: DbtTest) -> TranslatedTest:
    if test.flag("ignore_time_component"):
        raise ValueError("ignore_time_component has no counterpart; write a freshness check on a date column")
    delay = duration(test.need("interval"), test.need("datepart"))
    return TranslatedTest([{"freshness": {"max_delay": delay, "column": test.names(argument)[0]}}], fails_once=True)


def _same_row_count(test: DbtTest, theirs: exp.Expr | None = None) -> TranslatedTest:
    groups, other = test.groups(), test.table("compare_model")
    against = sql.select(*groups, sql.count(), source=sql.table(other), where=theirs)
    options = {"against": spelled(against.group_by(*groups) if groups else against), "metric": "COUNT(*)"}
    if groups:
        return TranslatedTest([{"reconcile": {**options, "by": [spelled(group) for group in groups]}}])
    count = fill("SELECT ABS(COUNT(*) - (SELECT COUNT(*) FROM other)) FROM own", other=other)
    return TranslatedTest([{"reconcile": options}], count=count)


def _same_filtered_row_count(test: DbtTest) -> TranslatedTest:
    """Compare row counts. As in dbt, `row_condition` filters the other table too, unless it has its own."""
    key = next((key for key in ("compare_row_condition", "row_condition") if test.get(key)), None)
    checks = _same_row_count(test, test.expression(key) if key else None).checks
    if not (groups := test.groups()):
        return TranslatedTest(checks, fails_once=True)
    # It joins the two sides' groups, so a group with a NULL part never finds its partner.
    unmatched = fill("SELECT $groups FROM own WHERE $null", groups=groups, null=sql.any_of(*map(sql.is_null, groups)))
    return TranslatedTest(checks + no_rows(unmatched).checks)


def _fewer_rows(test: DbtTest) -> TranslatedTest:
    other, excess = test.table("compare_model"), "COUNT(*) - (SELECT COUNT(*) FROM other)"
    failures = fill("SELECT COUNT(*) FROM own HAVING COUNT(*) >= (SELECT COUNT(*) FROM other)", other=other)
    count = fill(f"SELECT CASE WHEN {excess} = 0 THEN 1 ELSE GREATEST({excess}, 0) END FROM own", other=other)
    return TranslatedTest(no_rows(failures).checks, count=count)


def _differences(select: str, ours: list[exp.Expr], theirs: list[exp.Expr], other: str) -> TranslatedTest:
    left, right = select.format("$ours", "own"), select.format("$theirs", "other")
    query = f"({left} EXCEPT {right}) UNION ALL ({right} EXCEPT {left})"
    return no_rows(fill(query, ours=ours, theirs=theirs, other=other))


def _equality(test: DbtTest) -> TranslatedTest:
    columns: list[exp.Expr] = [exp.Star()]
    if test.get("compare_columns"):
        columns = [sql.column(name) for name in test.names("compare_columns")]
    other = test.table("compare_model")
    # dbt adds the difference between the two sides' extra rows to their sum, which is twice the greater.
    count = fill(
        "SELECT 2 * GREATEST("
        "(SELECT COUNT(*) FROM (SELECT $columns FROM own EXCEPT SELECT $columns FROM other) AS ours), "
        "(SELECT COUNT(*) FROM (SELECT $columns FROM other EXCEPT SELECT $columns FROM own) AS theirs))",
        columns=columns,
        other=other,
    )
    return replace(_differences("SELECT {0} FROM {1}", columns, columns, other), count=count)


def _same_cardinality(test: DbtTest) -> TranslatedTest:
    theirs = sql.column(test.names("field")[0])
    return _differences("SELECT {0}, COUNT(*) FROM {1} GROUP BY {0}", [test.value], [theirs], test.table("to"))


def _sequential(test: DbtTest) -> TranslatedTest:
    step = sql.literal(parse_number(test.get("interval", 1)))
    if part := test.get("datepart"):
        duration(1, part)
        step = exp.Interval(this=step, unit=exp.var(str(part).upper()))
    groups = test.groups()
    window = "PARTITION BY $groups ORDER BY $value" if groups else "ORDER BY $value"
    query = f"SELECT $value FROM own QUALIFY $value <> LAG($value) OVER ({window}) + $step"
    return no_rows(fill(query, value=test.value, groups=groups, step=step))


def _every_period(test: DbtTest) -> TranslatedTest:
    step = str(test.get("date_part", "day")).lower()
    return TranslatedTest([{"no_gaps": {"column": test.names("date_col")[0], "step": step}}])


def _has_columns(argument: str, test: DbtTest, **options: bool) -> TranslatedTest:
    test.get("transform")
    names = test.names(argument)
    return TranslatedTest([{"schema": {"columns": names, **options}}], fails_once=len(names) == 1 and not options)


def _column_count(read_limits: Limits, test: DbtTest) -> TranslatedTest:
    limits = read_limits(test)
    if not is_constant(limits):
        raise ValueError("its bounds are not plain numbers; write them out")
    return TranslatedTest([{"schema": {"count": limits}}], fails_once=True)


def _of_type(argument: str, test: DbtTest) -> TranslatedTest:
    return TranslatedTest([{"schema": {"columns": {test.column: test.need(argument)}}}], fails_once=True)


_COLUMN, _TABLE = "dbt_expectations.expect_column", "dbt_expectations.expect_table"
_METRICS = {
    "mean": "AVG($value)",
    "median": "MEDIAN($value)",
    "min": "MIN($value)",
    "max": "MAX($value)",
    "sum": "SUM($value)",
    "stdev": "STDDEV($value)",
    "unique_value_count": _DISTINCT,
    "proportion_of_unique_values": f"{_DISTINCT} / NULLIF(COUNT($value), 0)",
}
TABLE_TESTS: dict[str, Translator] = {
    "dbt_utils.at_least_one": partial(_measured, "COUNT($value)", lambda test: {"min": 1}),
    "dbt_utils.not_null_proportion": partial(_measured, _SHARE_PRESENT, _proportion),
    "dbt_utils.not_constant": _not_constant,
    "dbt_utils.recency": partial(_recent, "field"),
    "dbt_utils.equal_rowcount": _same_row_count,
    "dbt_utils.fewer_rows_than": _fewer_rows,
    "dbt_utils.equality": _equality,
    "dbt_utils.cardinality_equality": _same_cardinality,
    "dbt_utils.sequential_values": _sequential,
    **{f"{_COLUMN}_{name}_to_be_between": partial(_measured, metric, bounds) for name, metric in _METRICS.items()},
    f"{_COLUMN}_distinct_count_to_equal": partial(_measured, _DISTINCT, exactly),
    f"{_COLUMN}_distinct_count_to_be_greater_than": partial(_measured, _DISTINCT, partial(_beyond, "min")),
    f"{_COLUMN}_distinct_count_to_be_less_than": partial(_measured, _DISTINCT, partial(_beyond, "max")),
    f"{_COLUMN}_to_exist": partial(_has_columns, "column_name"),
    f"{_COLUMN}_values_to_be_of_type": partial(_of_type, "column_type"),
    f"{_COLUMN}_values_to_be_in_type_list": partial(_of_type, "column_type_list"),
    f"{_TABLE}_columns_to_match_set": partial(_has_columns, "column_list", exact=True),
    f"{_TABLE}_columns_to_match_ordered_list": partial(_has_columns, "column_list", exact=True, ordered=True),
    f"{_TABLE}_column_count_to_equal": partial(_column_count, exactly),
    f"{_TABLE}_column_count_to_be_between": partial(_column_count, bounds),
    f"{_TABLE}_columns_to_contain_set": partial(_has_columns, "column_list"),
    f"{_TABLE}_row_count_to_be_between": partial(_measured, "COUNT(*)", bounds),
    f"{_TABLE}_row_count_to_equal": partial(_measured, "COUNT(*)", exactly),
    f"{_TABLE}_row_count_to_equal_other_table": _same_filtered_row_count,
    "dbt_expectations.expect_row_values_to_have_recent_data": partial(_recent, "column_name"),
    "dbt_expectations.expect_row_values_to_have_data_for_every_n_datepart": _every_period,
}
