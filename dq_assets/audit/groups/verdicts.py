"""Combines the verdicts on a rule's groups into one, which names the worst group and lists the failing ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal

from dq_assets.checks.bounds import Bounds
from dq_assets.checks.scheduled.freshness import Freshness
from dq_assets.checks.tables.aggregates import HasValues
from dq_assets.model.check import Verdict
from dq_assets.model.privacy.masking import Json, is_measured, mask, to_json
from dq_assets.model.queries.groups import group_key
from dq_assets.model.records.segment import MAX_FAILING_GROUPS, Segment, in_words
from dq_assets.model.result import Status
from dq_assets.model.scope import Scope
from dq_assets.model.values import parse_number
from dq_assets.model.wording import counted


@dataclass(frozen=True)
class Group:
    """One group with its verdict. Its values, one for each column of `by`, may not be masked yet."""

    values: Sequence[object]
    rows: int
    verdict: Verdict


def combined(groups: Sequence[Group], scope: Scope, *, show_values: bool) -> Verdict:
    """Return the worst group's verdict, with that group named in the message and the failing groups as segments."""
    # An engine gives groups in any order, so their keys settle ties.
    ranked = sorted(groups, key=lambda one: group_key(one.values))
    ranked.sort(key=lambda one: (-_urgency(one.verdict, scope), -_excess(one.verdict, scope), -one.rows))
    failing = [one for one in ranked if one.verdict.status is Status.FAIL]
    worst = ranked[0].verdict
    segments = [_segment(one, scope, show_values) for one in failing[:MAX_FAILING_GROUPS] or ranked[:1]]
    alike = sum(one.verdict.status is worst.status for one in groups)
    outcome = {Status.FAIL: "failed", Status.PASS: "passed", Status.SKIPPED: "not judged"}[worst.status]
    name = in_words(segments[0]) + " is missing" * (not ranked[0].rows)
    expiries = [one.verdict.holds_until for one in groups if one.verdict.holds_until]
    return replace(
        worst,
        message=f"{name}: {worst.message} ({alike:,} of {counted(len(groups), 'group')} {outcome})",
        segments=segments if failing else (),
        details={**worst.details, "groups": len(groups), "failing groups": len(failing)},
        holds_until=None if failing else min(expiries, default=None),
    )


def _urgency(verdict: Verdict, scope: Scope) -> int:
    """Rank a failure first, then a verdict that is waited for, then a pass, and last a monitor that is learning."""
    if verdict.status is Status.SKIPPED:
        return 2 if verdict.waits or not scope.rule.is_statistical else 0
    return 3 if verdict.status is Status.FAIL else 1


def _excess(verdict: Verdict, scope: Scope) -> float:
    """Return how far the group is beyond what the rule allows, as a number that orders the groups of one rule."""
    check, observed, details = scope.rule.check, verdict.observed, verdict.details
    if scope.rule.is_row_rule and scope.rule.mostly < 1:
        return (verdict.failing_rows or 0) / (verdict.checked_rows or 1)
    if observed is None or observed != observed:
        return math.inf
    if (value := _as_number(observed)) is None:
        return 0
    if (usual := details.get("expected value")) is not None:
        edge = details.get("band high" if value > usual else "band low", math.inf)
        return float(abs(value - usual) / max(abs(edge - usual), 1e-12))
    if isinstance(check, Bounds):
        is_low = check.too_low(observed, scope.table.zone) or check.max is None
        bound = _number_in(check.min if is_low else check.max) or 0
        return float(bound) - value if is_low else value - float(bound)
    return -value if isinstance(check, HasValues) else value


def _as_number(value: object) -> float | None:
    if isinstance(value, datetime):
        return (value.replace(tzinfo=None) - datetime.min).total_seconds()
    if isinstance(value, date):
        return value.toordinal()
    return float(value) if isinstance(value, int | float | Decimal) else None


def _number_in(bound: str | None) -> Decimal | None:
    try:
        return None if bound is None else parse_number(bound)
    except ValueError:
        return None


def _allowed(verdict: Verdict, scope: Scope) -> Json:
    """Return what was usual or allowed in the group: a number where there is one, and else the rule in words."""
    rule, check = scope.rule, scope.rule.check
    if rule.is_row_rule:
        return int((1 - rule.mostly) * (verdict.checked_rows or 0))
    if (usual := verdict.details.get("expected value", verdict.details.get("band high"))) is not None:
        return to_json(usual)
    if isinstance(check, Bounds):
        is_low = check.min is not None and check.too_low(verdict.observed, scope.table.zone)
        bound = check.min if is_low else check.max
        return to_json(bound if (number := _number_in(bound)) is None else number)
    if isinstance(check, Freshness) and check.max_delay is not None and check.by is None:
        return round(check.max_delay.total_seconds())
    return check.expected()


def _segment(group: Group, scope: Scope, show_values: bool) -> Segment:
    observed = group.verdict.observed
    is_shown = show_values or scope.shows_results or is_measured(observed)
    return Segment(
        where=scope.shown_group(scope.rule.by, group.values, show_values=show_values),
        rows=group.rows,
        observed=to_json(observed) if is_shown else mask(observed),
        expected=_allowed(group.verdict, scope),
    )
