"""Runs rules on a subject. What could not be judged is an error for that rule alone."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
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
from dq_assets.model.errors import DataError, TimeLimitError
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
    damage = subject.new.damage() if any(rule.rests_on_rows for rule in rules) else None
    questions = [[_ask(scope, planner, damage) for scope in subject.scopes(rule)] for rule in rules]
    values = None
    if sum(any(one.measures for one in parts) for parts in questions) > 1:
        with suppress(TimeLimitError):  # each rule is then measured alone, so that only the one at fault waits again
            values = _measure(subject, [one for parts in questions for one in parts], planner)
    return [
        to_result(
            list(zip((one.scope for one in parts), _verdicts(subject, parts, values, planner), strict=True)),
            show_values=show_values,
        )
        for parts in questions
    ]


def _measure(subject: Subject, questions: Sequence[_Question], planner: Planner) -> Mapping[Measure, Any]:
    wanted = ((one.scope, measure) for one in questions for measure in one.measures.values())
    return measure_in_scopes(subject, wanted, planner)


def _verdicts(
    subject: Subject, parts: Sequence[_Question], values: Mapping[Measure, Any] | None, planner: Planner
) -> list[Verdict]:
    """Of one rule, in each of its scopes."""
    rule_id = parts[0].scope.rule.id
    refusal = planner.runaways.refusal(rule_id) if values is None and any(one.measures for one in parts) else None
    if refusal is None:
        try:
            values = _measure(subject, parts, planner) if values is None else values
            return [_answer(one, values, planner) for one in parts]
        except TimeLimitError as error:
            planner.runaways.add(rule_id, error)
            refusal = error
    return [_error(one.scope, refusal) for one in parts]


def not_judged(table: TableSpec, rule: Rule, status: Status, why: str) -> Result:
    # A finding about a batch lasts until its rows are gone. One about the table ends with the next verdict.
    scope = "table" if rule.is_scheduled else "batch"
    return Result(rule.id, table.name, rule.check.kind, status, rule.severity, rule.expected(), why, scope=scope)


def _error(scope: Scope, error: DataError) -> Verdict:
    return Verdict(Status.ERROR, f"{scope.rule.place}: {error}")


def _ask(scope: Scope, planner: Planner, damage: DataError | None) -> _Question:
    check = scope.rule.check
    if damage and scope.rule.rests_on_rows:  # statistics could settle it, for rows that nobody can read
        return _unanswerable(scope, damage)
    try:
        if isinstance(check, TableCheck):
            question = _Question(scope, check.measures(scope), partial(check.judge, scope=scope))
        else:
            rule = row_rule(scope)
            question = _Question(scope, rule.measures(), rule.judge, rule)
    except DataError as error:
        return _unanswerable(scope, error)
    refusal = planner.runaways.refusal(scope.rule.id) if question.measures else None
    return _unanswerable(scope, refusal) if refusal else question


def _unanswerable(scope: Scope, error: DataError) -> _Question:
    return _Question(scope, {}, lambda values: _error(scope, error))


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
    except TimeLimitError:
        raise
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
