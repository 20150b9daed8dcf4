"""Runs rules on a subject. What could not be judged is an error for that rule alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dq_assets.audit.grouped_scans import measure_in_scopes
from dq_assets.audit.partitions import partitions_of
from dq_assets.audit.planner import Planner
from dq_assets.audit.results import to_result
from dq_assets.audit.row_rules import RowRule
from dq_assets.model import sql
from dq_assets.model.check import RowCheck, TableCheck, Verdict
from dq_assets.model.errors import DataError
from dq_assets.model.measure import Count, Measure, python_rows
from dq_assets.model.partition import WHOLE
from dq_assets.model.result import Result, Status
from dq_assets.model.scope import Scope, Subject
from dq_assets.model.table import Rule, TableSpec


@dataclass(frozen=True)
class _Question:
    scope: Scope
    measures: Mapping[str, Measure]
    judge: Callable[[Mapping[str, Any]], Verdict]
    row_rule: RowRule | None = None


def row_rule(scope: Scope) -> RowRule:
    check = scope.rule.check
    assert isinstance(check, RowCheck)
    return RowRule(scope, check.test(scope))


def audit(subject: Subject, rules: Sequence[Rule], planner: Planner, *, show_values: bool = False) -> list[Result]:
    """One result for each rule, in their order."""
    questions = [[_ask(scope) for scope in subject.scopes(rule)] for rule in rules]
    wanted = ((one.scope, measure) for parts in questions for one in parts for measure in one.measures.values())
    values = measure_in_scopes(subject, wanted, planner)
    return [
        to_result([(question.scope, _answer(question, values, planner)) for question in parts], show_values=show_values)
        for parts in questions
    ]


def not_judged(table: TableSpec, rule: Rule, status: Status, why: str) -> Result:
    return Result(rule.id, table.name, rule.check.kind, status, rule.severity, rule.expected(), why)


def _error(scope: Scope, error: DataError) -> Verdict:
    return Verdict(Status.ERROR, f"{scope.rule.place}: {error}")


def _ask(scope: Scope) -> _Question:
    check = scope.rule.check
    try:
        if isinstance(check, TableCheck):
            return _Question(scope, check.measures(scope), partial(check.judge, scope=scope))
        rule = row_rule(scope)
        return _Question(scope, rule.measures(), rule.judge, rule)
    except DataError as error:
        verdict = _error(scope, error)
        return _Question(scope, {}, lambda values: verdict)


def _answer(question: _Question, values: Mapping[Measure, Any], planner: Planner) -> Verdict:
    own = {name: values[measure] for name, measure in question.measures.items()}
    try:
        for value in own.values():
            if isinstance(value, DataError):
                raise value
        verdict = question.judge(own)
        if question.row_rule and verdict.failing_rows:
            verdict = replace(verdict, sample=python_rows(planner.value(question.row_rule.sample())))
            if verdict.status is Status.FAIL and question.scope.partitions:
                verdict = replace(verdict, failing_partitions=_failing_partitions(question.row_rule, planner))
        return verdict
    except DataError as error:
        return _error(question.scope, error)


def _failing_partitions(rule: RowRule, planner: Planner) -> tuple[str, ...] | None:
    """Where the failing rows lie, so that a good partition is not held for its neighbour. None if there is no doubt."""
    scope, by = rule.scope, rule.scope.table.partition_by
    if by is None or scope.subject.extent(scope.rule) == "partition":
        return None
    undated = sql.is_null(by.column_of(scope.unfiltered).sql)
    has_undated = bool(planner.value(Count(scope.unfiltered, undated)))
    if len(scope.partitions) == 1 and not has_undated and scope.subject.extent(scope.rule) == "batch":
        return None
    failing = scope.unfiltered.filter(rule.failing)
    keys = [partition.key for partition in partitions_of(failing, scope.table, planner)]
    return (*keys, WHOLE) if has_undated and planner.value(Count(failing, undated)) else tuple(keys)
