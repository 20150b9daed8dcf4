"""Runs the checks that need a schedule, such as freshness, because they fail when nothing happens."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from dq_assets.audit.auditor import not_judged
from dq_assets.batches.recording import open_holds, record_audit
from dq_assets.model.clock import current_time
from dq_assets.model.errors import DataError, UnsupportedTableError
from dq_assets.model.partition import Partition
from dq_assets.model.queries.relation import empty
from dq_assets.model.records.batch import Origin, Outcome
from dq_assets.model.records.incident import LATENESS_ACCEPTED_FOR
from dq_assets.model.result import Report, Result, Status
from dq_assets.model.scope import CLOCK_SKEW
from dq_assets.model.table import TableSpec
from dq_assets.monitors.quiet_periods import judge_quiet_period
from dq_assets.project.session import Session
from dq_assets.stats.rhythm import loads
from dq_assets.store.findings import Finding
from dq_assets.store.rollups.timelines import GRACE
from dq_assets.store.store import Records
from dq_assets.tables.base import TableVersion

RETRY = timedelta(minutes=5)


def judge_scheduled_checks(
    session: Session, current: TableVersion, run_id: str | None = None, *, reviewed: bool = True
) -> tuple[Report, Outcome | None]:
    """Run the scheduled checks. Return their results, and the audit that was recorded if any of them changed."""
    table = session.table
    with session.workspace.store.read() as records:
        state = records.states.get(table.name)
    # Kept in the store too, since snapshots are often expired within days.
    commits = loads([*map(datetime.fromisoformat, state.loads or ()), *current.commit_times()])
    rules = [rule for rule in table.rules if rule.is_scheduled]
    subject = replace(session.subject_in(current, empty(table.name, current.schema), ()), commit_times=commits)
    results = session.audit(subject, rules, current)
    quiet, come_back = judge_quiet_period(session, current)
    # A commit by a writer whose clock runs fast counts once its time has come.
    ahead = [moment - CLOCK_SKEW for moment in commits if moment > session.now + CLOCK_SKEW]
    changed = _save(session, results, current, run_id, [*filter(None, [come_back]), *ahead], commits, reviewed)
    if quiet and changed:
        changed = Outcome(changed.batch, Report(changed.report.results + quiet.report.results))
    return Report(tuple(results)), changed or quiet


def report_unavailable(
    session: Session, error: DataError | None, run_id: str | None = None
) -> tuple[Report, Outcome | None]:
    """Record that `error` kept the table from being audited, or without an error, that the table has vanished."""
    table = session.table
    rule = next(rule for rule in table.rules if rule.check.judges_availability)
    gone = f"{table.name} has vanished from its source; restore it, or run dq retire {table.name}"
    result = not_judged(table, rule, Status.ERROR if error else Status.FAIL, str(error or gone))
    again = [session.now + RETRY] if error and not isinstance(error, UnsupportedTableError) else []
    return Report((result,)), _save(session, [result], None, run_id, again, None, False)


def _save(
    session: Session,
    results: Sequence[Result],
    current: TableVersion | None,
    run_id: str | None,
    come_back: Sequence[datetime],
    commits: Sequence[datetime] | None,
    reviewed: bool,
) -> Outcome | None:
    """Record the verdicts that have changed, and when the table is next due."""
    table, now = session.table, session.now
    with session.workspace.store.write() as records:
        state = records.states.get(table.name)
        before = state.scheduled_verdicts or {}
        verdicts = {result.id: f"{result.status} {result.severity}" for result in results}
        # An edit can change what an open failure says and does.
        edited = {rule.id for rule in state.untried(table)} if current and state.judged_rules else set()
        decided = [one for one in records.findings.of(table.name, accepted=True) if one.decision]
        edited -= {one.rule_id for one in decided}
        accepted = _lateness_accepted_until(records, table, decided)
        anew = edited | {rule_id for rule_id, until in accepted.items() if until <= now}
        changed = [one for one in results if before.get(one.id) != verdicts[one.id] or (one.bad and one.id in anew)]
        outcome = None
        if changed:
            batch = session.audit_batch(Origin.SCHEDULE, current, (), run_id)
            outcome = record_audit(records, Outcome(batch, Report(tuple(changed))), session)
        records.scheduled.put(table, results, now)
        _reword(records, table, [one for one in results if one.bad and one not in changed], now)
        expiries = [datetime.fromisoformat(result.holds_until) for result in results if result.holds_until]
        due = [*expiries, *come_back, *(until for until in accepted.values() if until > now)]
        if current:
            due += [table.closes_at(Partition.from_key(key, table.zone)) for key in records.waiting.of(table.name)]
            has_errors = any(one.status is Status.ERROR for one in records.findings.of(table.name))
            has_held_branch = bool(records.batches.held_promotions(table.name))
            due += [now + RETRY] if has_errors or has_held_branch or (state.owes_review and not reviewed) else []
        records.states.scheduled_checks_judged(
            table,
            verdicts if current else before | verdicts,
            due_at=min(due, default=None),
            # By the machine's clock, which is the one that a stopped watcher falls behind.
            overdue_at=current_time(None) + (min(expiries) - now) + GRACE if expiries else None,
            reviewed=reviewed,
            loads=commits,
        )
    return outcome


def _lateness_accepted_until(records: Records, table: TableSpec, decided: Sequence[Finding]) -> dict[str, datetime]:
    """Return when the acceptance ends, for each freshness rule whose failure someone has accepted."""
    timed = {rule.id for rule in table.rules if rule.check.judges_freshness}
    batches = {one.rule_id: one.batch_id for one in decided if one.decision == "accepted" and one.rule_id in timed}
    return {
        one.rule_id: one.ended_at + LATENESS_ACCEPTED_FOR
        for one in (records.failures.of_table(table.name) if batches else ())
        if one.ended_at and batches.get(one.rule_id) in one.accepted_batches
    }


def _reword(records: Records, table: TableSpec, still_bad: Sequence[Result], now: datetime) -> None:
    """Update the messages of checks that still fail, as when a late table gets a load that is late too."""
    if not (messages := {result.id: result.message for result in still_bad}):
        return
    findings = records.findings.of(table.name, accepted=True)
    reworded = [replace(one, message=messages.get(one.rule_id, one.message)) for one in findings]
    if reworded == findings:
        return
    for finding in set(reworded) - set(findings):
        records.findings.put(finding)
    open_holds(records, table, reworded, now)
    for failure in records.failures.lasting(table.name):
        if failure.rule_id in messages:
            records.failures.put(failure.model_copy(update={"message": messages[failure.rule_id]}))


def with_scheduled_checks(outcome: Outcome, scheduled_verdicts: Report, session: Session) -> Outcome:
    """Return the outcome with the scheduled checks' results added to its report, in the order of the rules."""
    results = {result.id: result for result in (*outcome.report, *scheduled_verdicts)}
    return Outcome(outcome.batch, Report(tuple(results[rule.id] for rule in session.table.rules if rule.id in results)))
