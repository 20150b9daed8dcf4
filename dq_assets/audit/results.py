"""Turns verdicts into results that are safe to show."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from sqlglot import exp

from dq_assets.model.check import Verdict, failed_columns
from dq_assets.model.privacy.masking import Json, is_measured, mask, to_json
from dq_assets.model.privacy.pii import keeps_its_name, overlaps
from dq_assets.model.queries.measure import SAMPLE_ROWS, Count
from dq_assets.model.queries.relation import written_text
from dq_assets.model.records.segment import Segment, in_words
from dq_assets.model.result import Result, Status
from dq_assets.model.scope import Scope

# The time at which a verdict runs out would give the newest value away, so it is judged again this often instead.
PII_RECHECK = timedelta(minutes=5)


def to_result(judged: Sequence[tuple[Scope, Verdict]], *, show_values: bool) -> Result:
    """Combine a rule's verdicts on its partitions into one masked result, which has the worst verdict's status."""
    # A pass on the undated rows must not hide that a partition is still waiting to be judged.
    candidates = [(part, one) for part, one in judged if not part.undated or one.status.is_bad] or judged
    scope, verdict = max(candidates, key=lambda pair: list(Status).index(pair[1].status))
    rule, table = scope.rule, scope.table
    if verdict.status is not Status.ERROR and not show_values and scope.reads_pii:
        verdict = _without_values(verdict, scope)
    partitions = {key: one.status for part, one in judged for key in part.keys}
    if len(judged) == 1 and verdict.failing_partitions is not None:
        partitions = dict.fromkeys(partitions, Status.PASS) | dict.fromkeys(verdict.failing_partitions, verdict.status)
    if len(judged) > 1:
        verdict = _summed(verdict, scope, [one for _, one in judged])
    elif scope.undated:
        verdict = replace(verdict, message=f"{scope.label}: {verdict.message}")
    about_table = rule.check.about_whole_table
    shows_observed = show_values or scope.shows_results or is_measured(verdict.observed)
    sample = [_shown(row, verdict, scope, show_values) for row in verdict.sample[:SAMPLE_ROWS]]
    segments = list(verdict.segments)
    if verdict.segment_sample and sample:
        segments[0] = {**segments[0], "sample": sample}
    return Result(
        id=rule.id,
        table=table.name,
        kind=rule.check.kind,
        status=verdict.status,
        severity=rule.severity,
        expected=rule.expected(),
        message=verdict.message,
        observed=to_json(verdict.observed) if shows_observed else mask(verdict.observed),
        failing_rows=verdict.failing_rows,
        checked_rows=verdict.checked_rows,
        query=_reproducing(verdict.query),
        sample=sample,
        details=verdict.details,
        segments=segments,
        scope="write" if rule.check.judges_write else scope.subject.extent(rule),
        waits=any(one.status is Status.SKIPPED and (one.waits or not rule.is_statistical) for _, one in judged),
        holds_until=verdict.holds_until.isoformat() if verdict.holds_until else None,
        partitions={} if about_table else partitions,
    )


def _without_values(verdict: Verdict, scope: Scope) -> Verdict:
    """Remove all that could reveal a value from the verdict of a rule that reads a `pii:` column."""
    if verdict.counts_only or not scope.rule.check.reports_values:
        return replace(verdict, measured_columns=())
    outcome = {Status.PASS: "passed", Status.FAIL: "failed", Status.SKIPPED: "not judged yet"}[verdict.status]
    segments: list[Segment] = [{**one, "observed": None} for one in verdict.segments if scope.rule.by]
    if segments:
        outcome += f" for {in_words(segments[0])}"
    return Verdict(
        verdict.status,
        f"{outcome}: expected {scope.rule.check.expected()}; the value is not shown, as it comes from a pii column",
        query=verdict.query,
        failing_rows=verdict.failing_rows,
        checked_rows=verdict.checked_rows,
        sample=verdict.sample,
        segments=segments,
        holds_until=verdict.holds_until and scope.subject.now + PII_RECHECK,
        waits=verdict.waits,
    )


def _reproducing(query: exp.Expr | Count | None) -> str | None:
    """Return the SQL that finds the failing rows, or None for a rule in Python, which no query can repeat."""
    if isinstance(query, Count):
        return query.rows.written_query(query.predicate)
    return None if query is None else written_text(query)


def _summed(worst: Verdict, scope: Scope, verdicts: list[Verdict]) -> Verdict:
    alike = sum(verdict.status is worst.status for verdict in verdicts)
    message = f"{scope.label}: {worst.message} ({alike:,} of {len(verdicts):,} partitions: {worst.status})"
    if worst.failing_rows is None:
        return replace(worst, message=message)
    failing = sum(verdict.failing_rows or 0 for verdict in verdicts)
    if scope.rule.selected and failing:
        counts = sum((Counter(one.details.get("failing rows by column")) for one in verdicts), Counter[str]())
        by_column = {"columns": failed_columns(verdicts), "failing rows by column": dict(counts)}
        worst = replace(worst, details={**worst.details, **by_column})
    checked = None if worst.checked_rows is None else sum(verdict.checked_rows or 0 for verdict in verdicts)
    return replace(worst, message=message, observed=failing, failing_rows=failing, checked_rows=checked)


def _shown(row: Mapping[str, object], verdict: Verdict, scope: Scope, show_values: bool) -> dict[str, Json]:
    check = scope.rule.check
    written = check.written_values()
    # A row rule's sample has the table's own columns. A query can give any value the name of an unmasked one.
    trees = [one.tree for one in check.user_sql()] if scope.pii and not scope.rule.is_row_rule else []
    queries = [tree for tree in trees if scope.reads_pii or isinstance(tree, exp.Query)]
    # The engine makes up names too, such as upper(email) or email_1, and only a stored column's name can be trusted.
    stored = _stored_columns(scope) if scope.reads_pii and not scope.rule.is_row_rule else None

    def visible(name: str, value: object) -> bool:
        if overlaps(name, scope.pii):
            return False
        measured = name in verdict.measured_columns and is_measured(value)
        is_stored = stored is None or name.lower() in stored
        unmasked = is_stored and scope.shown_table.shows(name) and all(keeps_its_name(one, name) for one in queries)
        return measured or unmasked or scope.shows_results or str(value) in written

    return {name: to_json(value) if show_values or visible(name, value) else mask(value) for name, value in row.items()}


def _stored_columns(scope: Scope) -> set[str]:
    """Return the names, in lower case, of the columns of every table that the rule reads."""
    tables = (scope.unfiltered, *map(scope.other, scope.rule.check.tables()))
    return {name.lower() for table in tables for name in table.schema.names}
