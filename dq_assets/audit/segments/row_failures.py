"""Adds to the results of failed row rules the segments in which their failing rows lie."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from sqlglot import exp

from dq_assets.audit.faults import contained, optional
from dq_assets.audit.planner import Planner
from dq_assets.audit.results import to_result
from dq_assets.audit.row_rules import RowRule
from dq_assets.audit.segments.columns import candidate_columns, segment_columns
from dq_assets.audit.segments.locating import Located, locate_each
from dq_assets.audit.segments.marked import shared_by
from dq_assets.audit.segments.ranking import could_be_explained
from dq_assets.audit.segments.search import Search
from dq_assets.engines.base import is_embedded
from dq_assets.engines.remote.costs import costly_columns, is_remote
from dq_assets.model.check import Verdict
from dq_assets.model.errors import DqError
from dq_assets.model.privacy.masking import Json
from dq_assets.model.queries.measure import Rows, python_rows
from dq_assets.model.queries.relation import Column, Relation, calls_python
from dq_assets.model.records.segment import in_words
from dq_assets.model.result import Result, Status
from dq_assets.model.wording import segment_sentence

log = logging.getLogger("dq_assets")


def with_segments(
    results: Sequence[Result], row_rules: Sequence[Sequence[RowRule | None]], planner: Planner, *, show_values: bool
) -> list[Result]:
    """Return the results, with segments for the failures that have them. `row_rules` has each result's scopes.

    Rules that judged the same rows share one scan. If that fails, their results stay as they are.
    """
    scans: dict[tuple[Relation, int | str], dict[int, RowRule]] = defaultdict(dict)
    for at, (result, parts) in enumerate(zip(results, row_rules, strict=True)):
        if rule := _worth_locating(result, parts):
            scans_alone = rule.failing.find(exp.Select) or calls_python(rule.failing)
            scan = "by marks" if planner.marked(rule.count) else at if scans_alone else "shared"
            scans[rule.scope.unfiltered, scan][at] = rule
    found = list(results)

    @cache
    def columns_of(rows: Relation) -> list[Column]:
        table = next(rule.scope.table for rules in scans.values() for rule in rules.values())
        is_chosen_here = table.segments is None and is_embedded(planner.engine) and is_remote(rows)
        names = [column.name for column in candidate_columns(rows, table)] if is_chosen_here else []
        return segment_columns(rows, table, planner, without=costly_columns(rows, names) if names else ())

    for (rows, _), rules in scans.items():
        with _unless_it_fails(rows):
            searches = [_search(rule, results[at], len(row_rules[at]), planner) for at, rule in rules.items()]
            located = locate_each(rows, searches, columns_of(rows), planner)
            explained = {at: segments for at, segments in zip(rules, located, strict=True) if segments}
            if explained and (marks := shared_by(searches, planner)):
                samples = {_inside(rules[at], best): best.condition for at, (best, *_) in explained.items()}
                with optional():
                    marks.fetch_inside(samples)
            for at, segments in explained.items():
                found[at] = _described(results[at], rules[at], segments, planner, show_values)
    return found


@contextmanager
def _unless_it_fails(rows: Relation) -> Iterator[None]:
    try:
        with contained():
            yield
    except DqError as error:
        # Only its type is logged, since the query that failed may quote a segment's values.
        log.info("%s: the search for a segment failed (%s), so none is named", rows.name, type(error).__name__)


def _worth_locating(result: Result, parts: Sequence[RowRule | None]) -> RowRule | None:
    """Return the rule in the scope that the result's message is about, if its counts leave room for a segment."""
    if result.status is not Status.FAIL or result.segments:
        return None
    if not could_be_explained(result.failing_rows or 0, result.checked_rows or 0):
        return None
    rules = [rule for rule in parts if rule]
    failed = (rule for rule in rules if any(result.partitions.get(key) is Status.FAIL for key in rule.scope.keys))
    return next(failed, rules[0] if len(rules) == 1 else None)


def _search(rule: RowRule, result: Result, scopes: int, planner: Planner) -> Search:
    check = rule.scope.rule.check
    # Of a rule on several columns, one in which nothing failed may well say where the others did.
    at_fault = [name for name in check.column_names() if result.details.get(name)]
    if rule.scope.rule.selected:
        at_fault = result.details["columns"]
    in_sql = [name for written in check.user_sql() for name in written.column_names()]
    own = at_fault or [*check.column_names(), *in_sql, *(column.name for column in rule.test.columns)]
    failing, checked = result.failing_rows or 0, result.checked_rows or 0
    if scopes > 1:  # the result has the totals of all its partitions
        failing, checked = (planner.value(rule.measures()[name]) for name in ("failing", "checked"))
    return Search(rule.failing, rule.checked, failing, checked, own, rule.count)


def _described(
    result: Result, rule: RowRule, located: Sequence[Located], planner: Planner, show_values: bool
) -> Result:
    scope, best = rule.scope, located[0]
    segments = [one.shown(scope.shown_table, show_values=show_values) for one in located]
    with _unless_it_fails(scope.unfiltered):
        segments[0]["sample"] = _sample(rule, best, planner, show_values)
    sentence = segment_sentence(
        in_words(segments[0]),
        best.cell.matching,
        best.total.matching,
        f"{_percent(best.cell.rows / best.total.rows)} of the {scope.subject.extent(scope.rule)}",
        others=len(segments) - 1,
    )
    return replace(result, message=f"{result.message}. {sentence}", segments=segments)


def _inside(rule: RowRule, located: Located) -> Rows:
    everywhere = rule.sample()
    assert isinstance(everywhere.query, exp.Select)
    return replace(everywhere, query=everywhere.query.where(located.condition), quotes_values=True)


def _sample(rule: RowRule, located: Located, planner: Planner, show_values: bool) -> list[dict[str, Json]]:
    verdict = Verdict(Status.FAIL, "", sample=python_rows(planner.value(_inside(rule, located))))
    return to_result([(rule.scope, verdict)], show_values=show_values).sample


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{100 * share:.1g}%" if share >= 0.0001 else "under 0.01%"
