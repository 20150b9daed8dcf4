"""Audits what other writers committed. The results and the checkpoint are saved together, so no commit is missed."""

import hashlib
from contextlib import suppress
from dataclasses import replace

from sqlglot import exp

from dq_assets.audit.auditor import not_judged
from dq_assets.batches import quarantine
from dq_assets.batches.finding_rows import partitions_named
from dq_assets.batches.recording import record_audit
from dq_assets.checks import traits_of
from dq_assets.model.errors import DataError
from dq_assets.model.partition import WHOLE, Partition
from dq_assets.model.queries.user_sql import batch_origin
from dq_assets.model.records.batch import WATCH_PREFIX, Origin, Outcome
from dq_assets.model.result import Report, Result, Status
from dq_assets.model.scope import CLOCK_SKEW, AuditSubject
from dq_assets.model.table import Rule
from dq_assets.model.wording import counted
from dq_assets.monitors.baseline import Baseline
from dq_assets.monitors.monitoring import Monitoring, monitor_write
from dq_assets.project.session import Session
from dq_assets.store.states import TableState
from dq_assets.store.store import Records
from dq_assets.tables.base import Load, TableVersion
from dq_assets.watch.copies import copy_bad_rows, replace_copies
from dq_assets.watch.finding_review import review_after_additions, review_findings
from dq_assets.watch.new_rows import NewRows, find_new_rows, with_statistics_of_the_rest
from dq_assets.watch.row_loss import save_contents


def audit_commits(session: Session, current: TableVersion, run_id: str | None = None) -> Outcome | None:
    """Audit the commits since the checkpoint, and return the recorded audit, or None if nothing needed one.

    The caller holds the table's lock. Raises DataError if the table cannot be read.
    """
    table, store = session.table, session.workspace.store
    with store.read() as records:
        state, waiting = records.states.get(table.name), records.waiting.of(table.name)
    partitions = {key: Partition.from_key(key, table.zone) for key in waiting}
    closed = {key: one for key, one in partitions.items() if not table.is_open(one, session.now)}
    reshaped = state.seen_schema is None or not state.seen_schema.equals(current.schema)
    if state.is_copying:  # an audit that was cut short may have left copies of rows that are gone by now
        with suppress(DataError):
            replace_copies(session, _next_batch_id(session, state), None)
    is_current = state.checkpoint == current.checkpoint and state.column_ids == current.column_ids
    if is_current and not reshaped and not closed and not state.is_copying:
        return None
    new = find_new_rows(session, current, state.checkpoint, state.contents)
    count = new.count or session.count(new.rows)
    changed = bool(count or new.shrunk is not None or state.checkpoint is None)
    outcome = monitoring = None
    if changed or reshaped or closed:
        judged = replace(new, partitions=tuple(sorted({*new.partitions, *partitions_named(table, closed)})))
        outcome, monitoring = _judge(session, current, state, judged, count, changed=changed, run_id=run_id)
    with store.write() as records:
        expired = new.removals.expired if new.removals else ()
        for partition in expired:
            records.findings.clear(table.name, partition.key)
        if new.removals:
            save_contents(records, table, new.removals.contents, session.now)
        if outcome and monitoring:
            outcome = record_audit(records, outcome, session)
            monitoring.save(records, outcome.batch_id, outcome.report)
            records.waiting.remove(table.name, closed)
            touched = [partition.key for partition in new.partitions] or ([] if expired else [WHOLE])
            records.events.add(table.name, touched if changed else (), "changed", outcome.batch_id, run_id)
            _note_reach(records, state, new, outcome)
        records.states.commits_audited(table, current, outcome.batch_id if outcome else None, session.now)
        if new.shrunk is not None or (changed and any(rule.check.needs_other_rows for rule in table.rules)):
            records.states.request_review(table.name, session.now)
    if new.shrunk is not None:
        review_findings(session, current, None if new.whole else new.shrunk)
    elif changed:
        review_after_additions(session, current)
    return outcome


def _note_reach(records: Records, state: TableState, new: NewRows, outcome: Outcome) -> None:
    """Record the oldest partition that audits have covered, if the first audit left out old partitions."""
    keys = [partition.key for partition in new.partitions]
    if keys and new.bounded:
        failing = [key for one in outcome.report for key, status in one.partitions.items() if key and status.is_bad]
        records.states.audits_reach(state.table, min(keys + failing))
    elif keys and state.audited_from and min(keys) < state.audited_from:
        records.states.audits_reach(state.table, min(keys))


def _judge(
    session: Session,
    current: TableVersion,
    state: TableState,
    new: NewRows,
    count: int,
    *,
    changed: bool,
    run_id: str | None,
) -> tuple[Outcome, Monitoring]:
    table = session.table
    batch_id = _next_batch_id(session, state)
    subject = replace(
        session.subject_in(current, new.rows.shown_as(batch_origin(batch_id)), new.partitions),
        accepted_schema=None if state.accepted_breaks else state.accepted_schema,
        offered_schema=current.schema,
        removed=new.removed,
        is_direct_commit=changed and state.checkpoint is not None and not new.whole,
    )
    monitoring = _monitored(session, current, state, new, subject, count)
    subject = monitoring.subject
    rules = [rule for rule in table.rules if not rule.is_scheduled]
    due = [rule for rule in rules if applies(rule, subject, count, changed)]
    found = dict(zip((rule.id for rule in due), session.audit(subject, due, current), strict=True))
    if session.engine.capabilities.snapshot and any(one.status is Status.ERROR for one in found.values()):
        # This raises if the connection was lost, so that the checkpoint stays and these rows are audited again.
        session.engine.run(exp.select("1"))
    results = [found.get(rule.id) or not_judged(table, rule, Status.SKIPPED, "there are no new rows") for rule in rules]
    results = [_with_known_count(one, count) for one in results]
    if new.bounded:
        pairs = zip(results, rules, strict=True)
        results = [with_statistics_of_the_rest(session, current, *pair) for pair in pairs]
    if loss := new.removals and new.removals.loss:
        results = [loss.as_result(one) if traits_of(one.kind).judges_row_loss else one for one in results]
    are_all_new = state.checkpoint is not None and new.shrunk is None
    copied, results = _copy_to_quarantine(session, current, subject, results, batch_id, are_all_new=are_all_new)
    if new.note:
        results = [replace(result, message=f"{result.message} ({new.note})") for result in results]
    batch = session.audit_batch(Origin.WATCH, current, new.partitions, run_id, count)
    batch = replace(batch, id=batch_id, quarantined_rows=copied, since=state.checkpoint, note=new.note)
    return Outcome(batch, Report(tuple(results))), monitoring


def _with_known_count(result: Result, count: int) -> Result:
    """Mend an error of the empty-batch check, which no review could end. All that it needs is known already."""
    if result.status is not Status.ERROR or not traits_of(result.kind).judges_row_loss:
        return result
    passed = dict.fromkeys(result.partitions, Status.PASS)
    return replace(result, status=Status.PASS, message=f"the commits added {counted(count, 'row')}", partitions=passed)


def _monitored(
    session: Session, current: TableVersion, state: TableState, new: NewRows, subject: AuditSubject, count: int
) -> Monitoring:
    first = state.checkpoint is None or new.whole
    subject = replace(subject, loads_are_known=not first, commit_times=current.commit_times())
    if session.table.partition_by:
        return monitor_write(session, current, subject, rewritten=None if first else new.shrunk or ())
    if state.checkpoint is None:
        Baseline(session, current, subject).start_from_commits(current.loads())
        return monitor_write(session, current, subject, rewritten=None)
    replaces = new.shrunk is not None and count == session.count(current.rows())
    loads = current.loads(state.checkpoint) if count and not new.whole else []
    # A writer's clock may be off; what is certain is that the commits came since the last audit.
    earliest = (state.audited_at or session.now) - CLOCK_SKEW
    if count and not (loads and all(earliest <= load.at <= session.now + CLOCK_SKEW for load in loads)):
        loads = [Load(session.now, count, replaces or any(load.replaces for load in loads))]
    if new.shrunk is None:
        loads = [replace(load, replaces=False) for load in loads]
    elif sum(load.rows for load in loads) > count and not any(load.replaces for load in loads):
        # A merge that rewrites files counts the rows that it carried over, and so did those in the table's past.
        loads = [Load(loads[-1].at, count, replaces=False)]
        with session.workspace.store.write() as records:
            records.profiles.forget_unaudited(session.table.name)
    return monitor_write(session, current, subject, rewritten=None, loads=loads)


def applies(rule: Rule, subject: AuditSubject, count: int, changed: bool) -> bool:
    """Return whether a rule has anything to judge in commits that added `count` rows, and `changed` any row."""
    if rule.check.judges_write:
        return changed or rule.check.about_whole_table
    extent = subject.extent(rule)
    if extent == "batch":
        return bool(count) or (changed and rule.is_row_rule)
    return bool(subject.partitions or count) if extent == "partition" and subject.table.partition_by else changed


def _copy_to_quarantine(
    session: Session,
    current: TableVersion,
    subject: AuditSubject,
    results: list[Result],
    batch_id: str,
    *,
    are_all_new: bool,
) -> tuple[int, list[Result]]:
    """Copy the rows that break a quarantine rule. Return their number, and the results with any error noted."""
    routed = quarantine.routed_rules(session.table, Origin.WATCH, results)
    if not routed:
        return 0, results
    try:
        return copy_bad_rows(session, current, subject, routed, batch_id, are_all_new=are_all_new), results
    except DataError as error:  # the rows are still in their table, so the results are recorded without the copy
        note, failed = f"; its rows were not copied to quarantine: {error}", {rule.id for rule in routed}
        return 0, [replace(one, message=one.message + note) if one.id in failed else one for one in results]


def _next_batch_id(session: Session, state: TableState) -> str:
    """Return an id that is the same after a crash, so that a second try replaces the first one's quarantined rows."""
    with session.workspace.store.write() as records:
        # The store's secret keeps two projects that watch one table from replacing each other's copies.
        seed = repr((records.profiles.make_secret(), session.table.folded_name, state.checkpoint, state.last_batch_id))
        # A rollback brings back a state that an earlier audit started from.
        while records.batches.get(batch_id := WATCH_PREFIX + hashlib.sha256(seed.encode()).hexdigest()[:12]):
            seed = batch_id
    return batch_id
