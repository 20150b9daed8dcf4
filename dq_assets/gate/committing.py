"""Carries out the decision on a batch: commits it to its table, or holds it."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from dq_assets.batches import quarantine
from dq_assets.batches.finding_rows import partitions_named
from dq_assets.batches.held_batches import keep_rows
from dq_assets.batches.recording import add_batch, record_held, record_published
from dq_assets.batches.recovery import settle_pending
from dq_assets.gate.decision import Decision
from dq_assets.gate.retries import earlier_batch, lake_key
from dq_assets.gate.row_digests import digests_for
from dq_assets.gate.staging import StagedWrite
from dq_assets.model.errors import CommitConflictError, DataError, DqError, SourceBusyError, StoreError
from dq_assets.model.records.batch import Batch, BatchState, Outcome
from dq_assets.model.records.decision import PolicyAnswer
from dq_assets.model.result import Report
from dq_assets.project.session import Session, open_existing
from dq_assets.tables.base import Removal, TableVersion
from dq_assets.watch.finding_review import review_after_additions, review_findings
from dq_assets.watch.row_loss import follow_write
from dq_assets.watch.table_changes import audit_changes

log = logging.getLogger("dq_assets")
# A later watch pass reports these errors, and finishes the work that they interrupted.
FAULTS = (DataError, SourceBusyError, StoreError)


class Attempt(NamedTuple):
    outcome: Outcome
    # The table's new version. It is None if nothing was committed, or if the commit's records are unfinished.
    landed: TableVersion | None = None


def hold(batch: Batch, decision: Decision, answer: PolicyAnswer | None = None) -> Attempt:
    """Keep the batch's rows out of the table, and record the batch with its holds."""
    session = decision.staged.session
    basis, digests = session.basis(batch, answer), digests_for(decision, held=True)
    # A branch's rows stay where they are.
    address = None if batch.branch else keep_rows(session, batch.id, decision.staged.request.rows)
    with session.workspace.store.write() as records:
        held = replace(batch, state=BatchState.HELD, held_file=address)
        held = record_held(records, session.table, held, decision.report, basis)
        records.row_digests.add(batch.id, digests)
    return Attempt(Outcome(held, decision.report))


def commit(batch: Batch, decision: Decision, answer: PolicyAnswer | None = None) -> Attempt:
    """Record the batch as pending, commit its quarantined rows and then the others, and record it as published."""
    staged, session = decision.staged, decision.staged.session
    table, store, basis = session.table, session.workspace.store, session.basis(batch, answer)
    quarantined = staged.request.replays or session.source.open(table.quarantine_name)
    removal = staged.request.replayed or _stale_quarantine(staged)
    stale, digests = quarantine.replaced(session, quarantined, removal), digests_for(decision, held=False)
    batch = replace(
        batch,
        published_rows=decision.input_rows - decision.quarantined_rows,
        quarantined_rows=decision.quarantined_rows,
        quarantine_version=quarantined.version if quarantined else None,
        # Kept until the batch is settled, so that no row is ever in neither table, whatever snapshots expire.
        held_file=keep_rows(session, batch.id, stale) if stale else None,
    )
    # Recorded first, so that after a crash the lake can be asked whether this batch landed.
    with store.write() as records:
        batch = add_batch(records, batch, decision.report, basis)
        records.row_digests.add(batch.id, digests)
        decision.monitoring.save(records, batch.id, decision.report)
        if staged.request.override and staged.request.override not in records.overrides.of(table.name):
            records.overrides.add(staged.request.override)
        records.states.begin_write(table, session.now, creates_table=staged.base is None)
    try:
        # Quarantine first: if the publish then fails it can be undone.
        quarantine_version = quarantine.write(
            session, quarantined, batch.id, decision.quarantined, removal if stale else None
        )
        version = staged.write_to_lake(lake_key(staged.request))
    except (DataError, SourceBusyError, CommitConflictError) as error:
        return _after_failed_commit(session, batch, decision.report, error)
    published = replace(batch, state=BatchState.PUBLISHED, version=version, quarantine_version=quarantine_version)
    return _after_commit(published, decision)


def _after_commit(committed: Batch, decision: Decision) -> Attempt:
    """Record a batch as published, and review the findings on the rows that it replaced."""
    staged, session, table = decision.staged, decision.staged.session, decision.staged.table
    batch = replace(committed, held_file=None)
    outcome = Outcome(batch, decision.report)
    try:
        landed = open_existing(session.workspace, table.name, batch.version)
        with session.workspace.store.write() as records:
            record_published(records, outcome, table, landed, session.now)
        # The rows that earlier audits saw may just have been replaced, and this batch's may have gone to quarantine.
        session.recorded = set() if batch.quarantined_rows else {batch.id}
        follow_write(session, landed, batch)
        quarantine.drop_replaced(session.workspace, table, committed)
        if staged.removes_rows or batch.quarantined_rows:
            judged = partitions_named(table, {key for result in decision.report for key in result.by_partition})
            review_findings(session, landed, (*staged.partitions, *judged))
        else:
            review_after_additions(session, landed)
    except FAULTS as error:  # the rows have landed, and a caller who saw a failure would send them again
        log.warning("batch %s is published, and the next watch pass will finish its records: %s", batch.id, error)
        return Attempt(outcome)
    return Attempt(outcome, landed)


def _after_failed_commit(session: Session, batch: Batch, report: Report, error: DqError) -> Attempt:
    """Find out whether a commit that reported an error landed anyway, and raise the error if it did not."""
    try:
        settle_pending(session.workspace, session.table, session.now)
        with session.workspace.store.read() as records:
            settled = records.batches.get(batch.id)
    except FAULTS:
        if isinstance(error, CommitConflictError):
            raise
        error.args = (
            f"{error}. Whether batch {batch.id} landed is not known yet; the next publish or watch pass finds out, "
            "and a retry with the same idempotency key is safe",
        )
        raise error from None
    if settled is None or settled.state is not BatchState.PUBLISHED:
        raise error
    with suppress(*FAULTS):
        session.recorded.clear()
        current = open_existing(session.workspace, session.table.name)
        audit_changes(session, current, review_all=True, record_pass=False)
        return Attempt(Outcome(settled, report), current)
    return Attempt(Outcome(settled, report))


def _stale_quarantine(staged: StagedWrite) -> Removal | None:
    """Return the removal of the quarantined rows that this batch replaces."""
    session, request = staged.session, staged.request
    if not request.releases and not session.count(staged.conformed.rows):
        return None  # an empty batch removes no quarantined row either
    if request.write == "append" and (undone := earlier_batch(session, request, staged.base)):
        return quarantine.rows_from(undone.id)  # its rows have left the table, and this retry brings them all again
    return staged.overwrites
