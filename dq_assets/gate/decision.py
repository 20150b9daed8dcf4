"""Audits a staged write, and decides which rows go to quarantine and whether the rest may be published."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TypeVar

from dq_assets.audit.auditor import not_judged
from dq_assets.batches import quarantine
from dq_assets.batches.recording import MAX_REASONS, where_it_failed
from dq_assets.checks import traits_of
from dq_assets.gate.erased_values import DataLoss, loss_of
from dq_assets.gate.staging import StagedWrite
from dq_assets.model.errors import EngineError
from dq_assets.model.partition import WHOLE
from dq_assets.model.queries.relation import Relation
from dq_assets.model.records.batch import Batch, BatchState, Origin
from dq_assets.model.result import Report, Result, Status, objection
from dq_assets.model.scope import AuditSubject
from dq_assets.model.severity import Severity
from dq_assets.model.table import Rule
from dq_assets.model.wording import counted, with_clause
from dq_assets.monitors.monitoring import Monitoring, monitor_write
from dq_assets.tables.base import Load

Staged = TypeVar("Staged", bound=StagedWrite)


@dataclass(frozen=True)
class Decision:
    # The write, with only the rows that would be published.
    staged: StagedWrite
    report: Report
    input_rows: int
    quarantined: Relation | None
    quarantined_rows: int
    # The reasons to hold the batch. There are none if it passes.
    objections: list[str]
    # Whether it could be written even so: neither a release nor `mode: observe` forces what the table cannot keep,
    # and only a release erases stored values.
    writable: bool
    monitoring: Monitoring

    @property
    def held_for(self) -> str | None:
        more = len(self.objections) - MAX_REASONS
        reasons = "; ".join(self.objections[:MAX_REASONS] + [f"and {more} more"] * (more > 0))
        blamed = [one for one in self.report if objection(one)]
        blamed = blamed or [one for one in self.report if one.severity is Severity.QUARANTINE]
        failed = (key for one in blamed for key in one.failed_partitions)
        return reasons + where_it_failed(failed, [one.key for one in self.staged.partitions]) if reasons else None

    def pending_batch(self) -> Batch:
        """Return the record of the audited batch, before it is committed or held."""
        staged, request = self.staged, self.staged.request
        return replace(
            request.as_batch(staged.session, staged.batch_id, BatchState.PENDING),
            partitions=tuple(partition.key for partition in staged.partitions) or (WHOLE,),
            named_day=request.day.key if request.day else None,
            input_rows=self.input_rows,
            run_id=request.run_id,
            held_for=self.held_for,
            schema=request.rows.schema,
            inputs=dict(staged.session.versions_read),
        )


def decide(staged: Staged, find_loss: Callable[[Staged], DataLoss | None] = loss_of) -> Decision:
    """Run the row rules, split off the rows to quarantine, and run the other rules on the rows that are kept."""
    session, table = staged.session, staged.table
    subject = staged.subject()
    input_rows = session.count(staged.rows)
    on_new_rows = [rule for rule in table.rules if rule.is_row_rule and not rule.is_default]
    results = {result.id: result for result in session.audit(subject, on_new_rows, staged.base)}
    routed = quarantine.routed_rules(table, staged.request.origin, results.values())
    quarantined_rows, objections = 0, []
    try:
        kept, quarantined = quarantine.split(session, subject, routed) if routed else (None, None)
    except EngineError as error:
        cause = f"its failing rows could not be quarantined: {error}"
        for rule in routed:
            results[rule.id] = replace(results[rule.id], status=Status.ERROR, message=cause, partitions={})
        kept, quarantined, routed = None, None, []
    if kept and quarantined:
        staged = replace(staged, rows=kept, quarantined=quarantined)
        subject, quarantined_rows = staged.subject(), session.count(quarantined)
        if staged.request.origin is not Origin.REPLAY:
            objections += too_many_to_quarantine(routed, results, quarantined_rows, input_rows, staged)
        objections += _undone_by_quarantine(staged, on_new_rows)
    monitoring = _monitored(staged, subject)
    subject = monitoring.subject
    on_kept_rows = [rule for rule in table.rules if rule.id not in results and not rule.is_scheduled]
    due = [rule for rule in on_kept_rows if staged.is_judged_by(rule, subject)]
    results |= {result.id: result for result in session.audit(subject, due, staged.base)}
    for rule in (rule for rule in on_kept_rows if rule.id not in results):
        results[rule.id] = not_judged(table, rule, Status.SKIPPED, "there are no new rows")
    handled = {rule.id for rule in routed if results[rule.id].status is not Status.ERROR}
    if loss := find_loss(staged):
        reporting = [_blocking(result, loss) for result in results.values() if result.kind == loss.kind]
        objections.insert(0, reporting[0].message if reporting else loss.message)
        results |= {result.id: result for result in reporting}
        handled |= {result.id for result in reporting}
    objections += [why for result in results.values() if result.id not in handled and (why := objection(result))]
    misfits = [
        f"{change} would alter values; fix the type, or run dq accept-schema {table.name}"
        for change in staged.misfits()
    ]
    ambiguous_merge = any(results[rule.id].bad for rule in on_kept_rows if rule.is_row_rule)
    report = Report(tuple(results[rule.id] for rule in table.rules if not rule.is_scheduled))
    writable = not misfits and not ambiguous_merge and not loss
    objections += misfits
    return Decision(staged, report, input_rows, quarantined, quarantined_rows, objections, writable, monitoring)


def _blocking(result: Result, loss: DataLoss) -> Result:
    """Make the result that reports a loss a blocking failure, so that the hold has an incident on every tier."""
    message = (
        f"{result.message}; {loss.message}" if result.bad and not traits_of(loss.kind).judges_row_loss else loss.message
    )
    return replace(result, status=Status.FAIL, severity=Severity.BLOCK, message=message, partitions={})


def _monitored(staged: StagedWrite, subject: AuditSubject) -> Monitoring:
    session, rewritten = staged.session, staged.rewritten
    load = Load(session.now, 1, replaces=rewritten is None)
    return monitor_write(session, staged.base, subject, rewritten=rewritten, loads=[load])


def too_many_to_quarantine(
    rules: list[Rule], results: dict[str, Result], rows: int, total: int, staged: StagedWrite
) -> list[str]:
    """Return an objection if a rule's failing rows, or the `rows` of all together, exceed `max_quarantine`."""
    limits = {
        rule.id: staged.table.max_quarantine if rule.max_quarantine is None else rule.max_quarantine for rule in rules
    }
    shares = [(results[rule.id].message, results[rule.id].failing_rows or 0, limits[rule.id]) for rule in rules]
    together = (f"{rows:,} of {counted(total, 'row')} would be quarantined", rows, max(limits.values()))
    return [
        with_clause(what, f", above the {(limit * 100).normalize():f}% that max_quarantine allows")
        for what, count, limit in (*shares, together)
        if count > Fraction(limit) * total
    ][:1]


def _undone_by_quarantine(staged: StagedWrite, rules: list[Rule]) -> list[str]:
    """Check keys again without the quarantined rows, since a merge then keeps their old versions."""
    comparing = [
        rule
        for rule in rules
        if rule.severity.at_least(Severity.QUARANTINE)
        and (
            (staged.request.write == "merge" and rule.check.dimension == "uniqueness")
            or rule.check.needs_other_rows
            or any(staged.session.workspace.rulebook.find(name) is staged.table for name in rule.tables())
        )
    ]
    again = staged.session.audit(staged.subject(), comparing, staged.base)
    return [f"without the quarantined rows, {result.message}" for result in again if result.bad]
