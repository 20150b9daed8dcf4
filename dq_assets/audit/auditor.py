"""Runs rules on a subject's rows. A rule that cannot be run gets an error, and the other rules are unaffected."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlglot import exp

from dq_assets.audit.causes import with_causes
from dq_assets.audit.faults import UnexpectedError, contained
from dq_assets.audit.groups import monitors as grouped_monitors
from dq_assets.audit.groups import rows as grouped_rows
from dq_assets.audit.groups.missing import MissingGroups
from dq_assets.audit.groups.tables import GroupedCheck
from dq_assets.audit.partitions import has_undated, partitions_of
from dq_assets.audit.planner import Planner
from dq_assets.audit.results import to_result
from dq_assets.audit.row_rules import RowRule
from dq_assets.audit.segments.row_failures import with_segments
from dq_assets.audit.selection.each_column import on_each_column
from dq_assets.audit.selection.fitting import Fitted, fit, with_renames
from dq_assets.audit.shortcuts.grouped_scans import measure_in_scopes
from dq_assets.checks.monitors.monitor import Monitor
from dq_assets.model.check import TableCheck, Verdict
from dq_assets.model.errors import DataError, TimeLimitError
from dq_assets.model.partition import WHOLE
from dq_assets.model.queries.measure import SAMPLE_ROWS, Measure, Rows, python_rows
from dq_assets.model.result import Result, Status
from dq_assets.model.scope import AuditSubject, Scope
from dq_assets.model.table import Rule, TableSpec


@dataclass(frozen=True)
class _Question:
    scope: Scope
    measures: Mapping[str, Measure]
    judge: Callable[[Mapping[str, Any]], Verdict]
    row_rule: RowRule | None = None


def row_rule(scope: Scope) -> RowRule:
    return on_each_column(scope) if scope.rule.selected else RowRule.of(scope, scope.rule.check)


def failing_rows(subject: AuditSubject, rule: Rule, planner: Planner) -> exp.Expr:
    """Return a predicate that is true for the new rows that break a row rule, each judged in its own partition."""
    scopes = _with_undated(subject, planner).scopes(fit(rule, subject).runnable or rule)
    failing = [grouped_rows.in_failing_groups(row_rule(scope)).failing for scope in scopes]
    if all(one == failing[0] for one in failing):
        return failing[0]
    pairs = zip(scopes, failing, strict=True)
    return exp.Case(ifs=[exp.If(this=scope.contains(subject.new), true=one.copy()) for scope, one in pairs])


def _with_undated(subject: AuditSubject, planner: Planner) -> AuditSubject:
    return replace(subject, has_undated=True) if has_undated(subject.new, subject.table, planner) else subject


def audit(subject: AuditSubject, rules: Sequence[Rule], planner: Planner, *, show_values: bool = False) -> list[Result]:
    """Run the rules on the subject, and return one result for each rule, in their order."""
    fitted = [fit(rule, subject) for rule in rules]
    judged = iter(_run(subject, [one.runnable for one in fitted if one.runnable], planner, show_values))
    results = [one.completed(next(judged)) if one.runnable else _without_columns(subject, one) for one in fitted]
    return [with_renames(result, rule, subject) for result, rule in zip(results, rules, strict=True)]


def _without_columns(subject: AuditSubject, fitted: Fitted) -> Result:
    """Return the result of a rule that has no column to judge: an error if it should have, or else a skip."""
    verdict = Verdict(Status.ERROR, fitted.error) if fitted.faults else Verdict(Status.SKIPPED, fitted.why_skipped)
    result = to_result([(scope, verdict) for scope in subject.scopes(fitted.written)], show_values=True)
    return replace(result, message=verdict.message, waits=False)


def _run(subject: AuditSubject, rules: Sequence[Rule], planner: Planner, show_values: bool) -> list[Result]:
    damage = None
    if any(rule.rests_on_rows for rule in rules):
        try:
            with contained():
                damage = subject.new.damage()
                subject = subject if damage else _with_undated(subject, planner)
        except DataError as error:
            damage = error
    missing = MissingGroups(planner)
    questions = [
        [_ask(scope, planner, missing, damage, show_values) for scope in subject.scopes(rule)] for rule in rules
    ]
    values = None
    if sum(any(one.measures for one in parts) for parts in questions) > 1:
        # After one of these errors each rule is measured alone, so that only the rule at fault fails.
        with suppress(TimeLimitError, UnexpectedError), contained():
            values = _measure(subject, [one for parts in questions for one in parts], planner)

    def result(parts: Sequence[_Question]) -> Result:
        scopes = [one.scope for one in parts]
        try:
            with contained():
                judged = list(zip(scopes, _verdicts(subject, parts, values, planner), strict=True))
                return to_result(judged, show_values=show_values)
        except DataError as error:
            return to_result([(scope, _error(scope, error)) for scope in scopes], show_values=show_values)

    row_rules = [[one.row_rule for one in parts] for parts in questions]
    return with_segments([result(parts) for parts in questions], row_rules, planner, show_values=show_values)


def _measure(subject: AuditSubject, questions: Sequence[_Question], planner: Planner) -> Mapping[Measure, Any]:
    wanted = ((one.scope, measure) for one in questions for measure in one.measures.values())
    return measure_in_scopes(subject, wanted, planner)


def _verdicts(
    subject: AuditSubject, parts: Sequence[_Question], values: Mapping[Measure, Any] | None, planner: Planner
) -> list[Verdict]:
    """Return one rule's verdict in each of its scopes."""
    rule_id = parts[0].scope.rule.id
    refusal = planner.timed_out.refusal(rule_id) if values is None and any(one.measures for one in parts) else None
    if refusal is None:
        try:
            values = _measure(subject, parts, planner) if values is None else values
            return [_answer(one, values, planner) for one in parts]
        except TimeLimitError as error:
            planner.timed_out.add(rule_id, error)
            refusal = error
    return [_error(one.scope, refusal) for one in parts]


def not_judged(table: TableSpec, rule: Rule, status: Status, why: str) -> Result:
    """Return a result with this status and message for a rule that was not run."""
    # A finding about a batch lasts until its rows are gone. One about the table ends with the next verdict.
    scope = "table" if rule.is_scheduled else "batch"
    return Result(rule.id, table.name, rule.check.kind, status, rule.severity, rule.expected(), why, scope=scope)


def _error(scope: Scope, error: DataError) -> Verdict:
    return Verdict(Status.ERROR, f"{scope.rule.place}: {error}")


def _ask(
    scope: Scope, planner: Planner, missing: MissingGroups, damage: DataError | None, show_values: bool
) -> _Question:
    check = scope.rule.check
    if damage and scope.rule.rests_on_rows:  # statistics could settle it, for rows that nobody can read
        return _unanswerable(scope, damage)
    try:
        with contained():
            if scope.rule.by:
                question = _ask_each_group(scope, missing, show_values)
            elif isinstance(check, TableCheck):
                question = _Question(scope, check.measures(scope), partial(check.judge, scope=scope))
            else:
                if scope.has_neighbours and not planner.timed_out.refusal(scope.rule.id):
                    scope = _with_copy(scope, planner)
                rule = row_rule(scope)
                question = _Question(scope, rule.measures(), rule.judge, rule)
    except DataError as error:
        return _unanswerable(scope, error)
    refusal = planner.timed_out.refusal(scope.rule.id) if question.measures else None
    return _unanswerable(scope, refusal) if refusal else question


def _with_copy(scope: Scope, planner: Planner) -> Scope:
    """Find the scope's rows once. Finding neighbours joins the whole table, which each query would do again."""
    try:
        return replace(scope, copied=planner.copy_of(scope.unfiltered))
    except TimeLimitError as error:
        planner.timed_out.add(scope.rule.id, error)
        raise


def _ask_each_group(scope: Scope, missing: MissingGroups, show_values: bool) -> _Question:
    check = scope.rule.check
    if isinstance(check, Monitor):
        grouped_monitors.require_watchable(scope)
        return _Question(
            scope, check.measures(scope), lambda values: grouped_monitors.judge(check, scope, show_values=show_values)
        )
    if isinstance(check, TableCheck):
        grouped = GroupedCheck(check, scope, missing, show_values)
        return _Question(scope, grouped.measures(), grouped.judge)
    rule = row_rule(scope)
    judge = partial(grouped_rows.judge, rule=rule, show_values=show_values)
    return _Question(scope, grouped_rows.measures(rule), judge, rule)


def _unanswerable(scope: Scope, error: DataError) -> _Question:
    return _Question(scope, {}, lambda values: _error(scope, error))


def _answer(question: _Question, values: Mapping[Measure, Any], planner: Planner) -> Verdict:
    own = {name: values[measure] for name, measure in question.measures.items()}
    try:
        for value in own.values():
            if isinstance(value, DataError):
                raise value
        verdict = question.judge(own)
        if question.scope.undated and verdict.status is Status.SKIPPED:  # nothing is waited for, and no row is bad
            verdict = replace(verdict, status=Status.PASS)
        if question.row_rule and verdict.failing_rows:
            rule = grouped_rows.in_failing_groups(question.row_rule) if verdict.status.is_bad else question.row_rule
            verdict = replace(verdict, sample=python_rows(planner.value(rule.sample())))
            verdict = with_causes(verdict, rule, planner)
            if verdict.status is Status.FAIL and question.scope.partitions:
                verdict = replace(verdict, failing_partitions=_failing_partitions(rule, planner))
        if verdict.segment_sample:
            with suppress(DataError):  # the verdict stands without a sample
                sample = planner.value(Rows(verdict.segment_sample, SAMPLE_ROWS, quotes_values=True))
                verdict = replace(verdict, sample=python_rows(sample))
        return verdict
    except TimeLimitError:
        raise
    except DataError as error:
        return _error(question.scope, error)


def _failing_partitions(rule: RowRule, planner: Planner) -> tuple[str, ...] | None:
    """Return the keys of the partitions with failing rows, or None if the scope already says where they are."""
    scope, by = rule.scope, rule.scope.table.partition_by
    if by is None or scope.subject.extent(scope.rule) == "partition":
        return None
    undated = has_undated(scope.unfiltered, scope.table, planner)
    is_batch = scope.unfiltered is scope.subject.new and scope.subject.extent(scope.rule) == "batch"
    if len(scope.partitions) == 1 and not undated and is_batch:
        return None
    failing = scope.unfiltered.filter(rule.failing)
    keys = [partition.key for partition in partitions_of(failing, scope.table, planner)]
    return (*keys, WHOLE) if undated and has_undated(failing, scope.table, planner) else tuple(keys)
