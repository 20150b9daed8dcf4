"""Judges a row rule for each group, and finds the failing rows of the groups that fail."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.groups.tables import MAX_GROUPS
from dq_assets.audit.groups.verdicts import Group, combined
from dq_assets.audit.row_rules import RowRule
from dq_assets.model import sql
from dq_assets.model.check import Verdict, failed_columns
from dq_assets.model.columns.types import sql_type
from dq_assets.model.queries import keys
from dq_assets.model.queries.groups import group_columns, require_few, values_of
from dq_assets.model.queries.measure import Groups, Measure
from dq_assets.model.result import Status


def _counts(rule: RowRule) -> exp.Select:
    """Return a query for each group's key, its number of rows, and then each of the rule's counts."""
    scope = rule.scope
    key = group_columns(scope.unfiltered, scope.rule.by)
    names = keys.key_names(key)
    predicates = {f"_dq_{number}": count.predicate for number, count in enumerate(rule.measures().values())}
    # Rows are judged before they are grouped, since not every engine takes a lookup inside a grouped aggregate.
    judged = scope.unfiltered.select(
        *(sql.named(column.sql, name) for column, name in zip(key, names, strict=True)),
        *(sql.named(predicate, name) for name, predicate in predicates.items()),
        where=scope.where,
    )
    counts = [sql.named(sql.count(sql.column(name)), f"{name}_rows") for name in predicates]
    rows = sql.named(sql.count(), "_dq_rows")
    query = sql.select(*map(sql.column, names), rows, *counts, source=sql.subquery(judged, "judged"))
    return query.group_by(*map(sql.column, names), copy=False)


def in_failing_groups(rule: RowRule) -> RowRule:
    """Return the rule with its predicate narrowed to the groups that break `mostly`."""
    scope = rule.scope
    if not scope.rule.by or scope.rule.mostly == 1:
        return rule
    positions = list(rule.measures())
    allowed = 1 - Fraction(scope.rule.mostly)  # compared in whole numbers, as exactly as the verdict is

    def times(name: str, factor: int) -> exp.Expr:
        count = sql.cast(sql.column(f"_dq_{positions.index(name)}_rows"), sql_type(pa.decimal128(38, 0)))
        return sql.compare(count, exp.Mul, sql.literal(factor))

    too_many = sql.any_of(
        *(
            sql.compare(times(failing, allowed.denominator), exp.GT, times(checked, allowed.numerator))
            for failing, checked in rule.shares
        )
    )
    key = group_columns(scope.unfiltered, scope.rule.by)
    source = sql.subquery(_counts(rule), "counts")
    groups = sql.select(*map(sql.column, keys.key_names(key)), source=source, where=too_many)
    return replace(rule, among=keys.in_groups(key, groups))


def measures(rule: RowRule) -> Mapping[str, Measure]:
    key = tuple(column.sql for column in group_columns(rule.scope.unfiltered, rule.scope.rule.by))
    counts = (sql.count(), *(count.value for count in rule.measures().values()))
    return {"groups": Groups(_counts(rule), MAX_GROUPS + 1, key=key, aggregates=counts)}


def judge(values: Mapping[str, Any], rule: RowRule, *, show_values: bool) -> Verdict:
    """Return one verdict on all groups. If some fail, its failing rows are those of the failing groups alone."""
    scope, names = rule.scope, list(rule.measures())
    width = len(scope.rule.by)
    require_few(len(values["groups"]), MAX_GROUPS, scope.rule.by)
    found = [
        (row[:width], row[width], dict(zip(names, row[width + 1 :], strict=True)))
        for row in values_of(values["groups"])
    ]
    groups = [Group(key, rows, rule.verdict_on(counts)) for key, rows, counts in found]
    failing = [counts for (*_, counts), one in zip(found, groups, strict=True) if one.verdict.status is Status.FAIL]
    totals = {name: sum(counts[name] for *_, counts in found) for name in names}
    if failing:
        totals |= {name: sum(counts[name] for counts in failing) for name in names if not name.startswith("checked")}
    whole = (in_failing_groups(rule) if failing else rule).judge(totals)
    if not totals["failing"]:
        return whole
    worst = combined(groups, scope, show_values=show_values)
    details = {**worst.details, **whole.details}
    if scope.rule.selected:  # a column can fail in one group, and be within `mostly` over all
        details["columns"] = failed_columns(one.verdict for one in groups)
    return replace(whole, status=worst.status, message=worst.message, segments=worst.segments, details=details)
