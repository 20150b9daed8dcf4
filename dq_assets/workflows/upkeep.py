"""The checks that run on a schedule, because their failure is that nothing happens."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from dq_assets.audit.auditor import not_judged
from dq_assets.checks.upkeep import Available
from dq_assets.model.batch import Batch, BatchState, Outcome, new_batch_id
from dq_assets.model.clock import current_time
from dq_assets.model.errors import DataError, UnsupportedTableError
from dq_assets.model.partition import WHOLE, Partition
from dq_assets.model.relation import empty
from dq_assets.model.result import Report, Result, Status
from dq_assets.stats.rhythm import loads
from dq_assets.store.timelines import GRACE
from dq_assets.tables.base import TableVersion
from dq_assets.workflows.quiet_periods import judge_quiet_period
from dq_assets.workflows.recording import record_audit
from dq_assets.workflows.session import Session

RETRY = timedelta(minutes=5)


def judge_upkeep(
    session: Session, current: TableVersion, run_id: str | None = None, *, reviewed: bool = True
) -> tuple[Report, Outcome | None]:
    """The verdicts now, and the batch that records them if any of them changed."""
    table = session.table
    with session.workspace.store.read() as records:
        state = records.states.get(table.name)
    # Kept in the store too, since snapshots are often expired within days.
    commits = loads([*map(datetime.fromisoformat, state.loads or ()), *current.commit_times()])
    rules = [rule for rule in table.rules if rule.is_scheduled]
    subject = replace(session.subject_in(current, empty(table.name, current.schema), ()), commit_times=commits)
    results = session.audit(subject, rules, current)
    quiet, come_back = judge_quiet_period(session, current)
    owed, times = bool(state.retry) and not reviewed, [one.isoformat() for one in commits]
    changed = _save(session, results, current, run_id, retry=owed, come_back=come_back, loads=times)
    if quiet and changed:
        changed = Outcome(changed.batch, Report(changed.report.results + quiet.report.results))
    return Report(tuple(results)), changed or quiet


def report_unavailable(
    session: Session, error: DataError | None, run_id: str | None = None
) -> tuple[Report, Outcome | None]:
    """With no error, the table has vanished."""
    table = session.table
    rule = next(rule for rule in table.rules if isinstance(rule.check, Available))
    gone = f"{table.name} has vanished from its source; restore it, or run dq retire {table.name}"
    result = not_judged(table, rule, Status.ERROR if error else Status.FAIL, str(error or gone))
    retry = error is not None and not isinstance(error, UnsupportedTableError)
    return Report((result,)), _save(session, [result], None, run_id, retry=retry)


def _save(
    session: Session,
    results: Sequence[Result],
    current: TableVersion | None,
    run_id: str | None,
    *,
    retry: bool = False,
    come_back: datetime | None = None,
    **more: object,
) -> Outcome | None:
    table, now = session.table, session.now
    with session.workspace.store.write() as records:
        before = records.states.get(table.name).upkeep or {}
        verdicts = {result.id: f"{result.status} {result.severity}" for result in results}
        outcome = None
        if changed := tuple(result for result in results if before.get(result.id) != verdicts[result.id]):
            version = current.version if current else None
            batch = Batch(new_batch_id(), table.name, BatchState.AUDITED, "schedule", now, (WHOLE,), version=version)
            outcome = record_audit(records, Outcome(replace(batch, run_id=run_id), Report(changed)), session)
        expiries = [datetime.fromisoformat(result.holds_until) for result in results if result.holds_until]
        expiry = min(expiries, default=None)
        closings = [Partition.from_key(key, table.zone) for key in records.waiting.of(table.name)] if current else []
        retry = retry or any(one.status is Status.ERROR for one in records.findings.of(table.name) if current)
        due = [
            *expiries,
            *map(table.closes_at, closings),
            *([now + RETRY] if retry else []),
            *([come_back] if come_back else []),
        ]
        records.states.set(
            table.name,
            upkeep=verdicts if current else before | verdicts,
            due_at=min(due, default=None),
            retry=retry,
            # By the machine's clock, which is the one that a stopped watcher falls behind.
            overdue_at=expiry and current_time(None) + (expiry - now) + GRACE,
            **more,
        )
    return outcome


def with_upkeep(outcome: Outcome, upkeep: Report, session: Session) -> Outcome:
    """One report, in the order of the rules."""
    results = {result.id: result for result in (*outcome.report, *upkeep)}
    return Outcome(outcome.batch, Report(tuple(results[rule.id] for rule in session.table.rules if rule.id in results)))
