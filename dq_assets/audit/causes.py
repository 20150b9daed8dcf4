"""Counts a rule's failing rows by the way in which they fail."""

from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.faults import optional
from dq_assets.audit.marks.numbering import reads_whole_row
from dq_assets.audit.planner import Planner
from dq_assets.audit.row_rules import RowRule
from dq_assets.model import sql
from dq_assets.model.check import Verdict
from dq_assets.model.queries.measure import Count
from dq_assets.model.queries.relation import Relation
from dq_assets.model.wording import counted

# In fewer rows, judging all of them again costs less than a copy.
MIN_ROWS = 20_000
MAX_COPIED_ROWS = 10_000


def with_causes(verdict: Verdict, rule: RowRule, planner: Planner) -> Verdict:
    """Add to a verdict with failing rows how many of them fail in each way."""
    if not rule.test.causes:
        return verdict
    counts = _in_a_copy(rule, verdict.failing_rows or 0, planner) or {
        name: planner.value(Count(rule.scope.unfiltered, sql.when(cause, rule.failing)))
        for name, cause in rule.test.causes.items()
    }
    if not (found := {name: number for name, number in counts.items() if number}):
        return verdict
    named = ", ".join(f"{name} ({counted(number, 'row')})" for name, number in found.items())
    return replace(verdict, message=f"{verdict.message}: {named}", details={**verdict.details, **found})


def _in_a_copy(rule: RowRule, failing: int, planner: Planner) -> dict[str, int] | None:
    """Return the counts from a copy of the failing rows alone, or None if that cannot be made or would not pay."""
    scope, rows = rule.scope, rule.scope.unfiltered
    if rows.size < MIN_ROWS or failing > MAX_COPIED_ROWS or scope.rule.by or scope.rule.selected:
        return None
    if scope.where and reads_whole_row(scope.where, rows.aliased().alias):
        return None
    with optional():
        if copied := planner.copy_of(_failing_rows(rule, failing, planner)):
            causes = RowRule.of(replace(scope, copied=copied), scope.rule.check).test.causes
            return {name: planner.value(Count(copied, cause)) for name, cause in causes.items()}
    return None


def _failing_rows(rule: RowRule, failing: int, planner: Planner) -> Relation:
    """Return the failing rows with the columns that the rule names. Marked rows are not judged again."""
    rows = rule.scope.unfiltered
    named = {column.name.lower() for column in rule.failing.find_all(exp.Column)}
    schema = pa.schema(field for field in rows.schema if field.name.lower() in named)
    columns = [sql.column(name) for name in schema.names]
    if marked := planner.marked(rule.count):
        found = marked.numbered.at(marked.failing[rule.count].first(failing), *columns)
        return Relation(rows.name, sql.select(*columns, source=sql.subquery(found, "marked")), schema)
    return Relation(rows.name, rows.select(*columns, where=rule.failing), schema)
