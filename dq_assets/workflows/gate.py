"""The one way into a table: stage, audit, quarantine, then one guarded commit or a hold."""

import random
import time
from contextlib import suppress
from dataclasses import replace

from dq_assets.model import keys, sql
from dq_assets.model.batch import Batch, BatchState, Outcome, new_batch_id
from dq_assets.model.decision import Basis
from dq_assets.model.errors import CommitConflictError, DataError, SourceBusyError, VersionGoneError
from dq_assets.model.partition import WHOLE, key_of
from dq_assets.tables.base import Removal, TableVersion, Write
from dq_assets.workflows import quarantine
from dq_assets.workflows.commits import audit_commits
from dq_assets.workflows.decision import Decision, decide
from dq_assets.workflows.policy import ask_policy, refusal
from dq_assets.workflows.recording import add_batch, record_held, record_published
from dq_assets.workflows.recovery import exclusive, settle_pending
from dq_assets.workflows.review import review
from dq_assets.workflows.session import Session, open_existing
from dq_assets.workflows.staging import Request, Staged, same_keys, stage
from dq_assets.workflows.upkeep import judge_upkeep, with_upkeep

MAX_ATTEMPTS = 20


def publish(session: Session, request: Request) -> Outcome:
    with exclusive(session.workspace, session.table, session.now):
        return publish_locked(session, request)


def publish_locked(session: Session, request: Request) -> Outcome:
    if request.idempotency_key is not None:
        with session.workspace.store.read() as records:
            if earlier := records.batches.published_with_key(session.table.name, request.idempotency_key):
                _refuse_reused_key(earlier, request)
                return Outcome(earlier, records.batches.report(earlier.id))
    for attempt in range(MAX_ATTEMPTS):
        try:
            return _with_upkeep(session, *_attempt(session, request))
        except CommitConflictError:
            # Someone else wrote. The audit compared keys with a version that is gone, so it runs again.
            time.sleep(random.uniform(0, 0.05 * attempt))
    raise DataError(f"other writers changed {session.table.name} during each of {MAX_ATTEMPTS} audits; try again later")


def _with_upkeep(session: Session, outcome: Outcome, landed: TableVersion | None) -> Outcome:
    """Freshness is judged afterwards, on the published table, so that a late load can always land."""
    with suppress(DataError, SourceBusyError):  # the batch's fate is settled, and the next watch pass will report this
        if current := landed or session.source.open(session.table.name):
            return with_upkeep(outcome, judge_upkeep(session, current, outcome.batch.run_id)[0], session)
    return outcome


def _refuse_reused_key(earlier: Batch, request: Request) -> None:
    if (earlier.named_partition or WHOLE) != key_of(request.partition):
        raise DataError(
            f'the idempotency key "{request.idempotency_key}" already published {earlier.label}; '
            "give each batch a key of its own"
        )


def _attempt(session: Session, request: Request) -> tuple[Outcome, TableVersion | None]:
    """With the version that it made, if that is at hand."""
    batch_id = new_batch_id()
    base = session.source.open(session.table.name)
    if base:  # other writers' commits come first, or this one would carry the cursor past them
        audit_commits(session, base)
    decision = decide(stage(session, request, base, batch_id))
    staged = decision.staged
    batch = Batch(
        id=batch_id,
        table=session.table.name,
        state=BatchState.PENDING,
        origin=request.origin,
        created_at=session.now,
        partitions=tuple(partition.key for partition in staged.partitions) or (WHOLE,),
        write=request.write,
        named_partition=request.partition.key if request.partition else None,
        input_rows=decision.input_rows,
        idempotency_key=request.idempotency_key,
        run_id=request.run_id,
        releases=request.releases.id if request.releases else None,
        supersedes=_superseded(staged),
        held_for=decision.held_for,
        schema=staged.request.rows.schema,
        inputs={**(request.releases.inputs if request.releases else {}), **session.versions_read},
    )
    forced = request.origin == "release" or (session.table.mode == "observe" and request.origin != "replay")
    passes = not decision.objections or (forced and decision.writable)
    if request.origin == "replay" and decision.set_aside_rows == decision.input_rows:
        passes = False
    answer = None
    if passes and not request.releases:
        answer = ask_policy(session, replace(batch, quarantined_rows=decision.set_aside_rows), decision.report)
    if answer and not answer.allowed:
        passes, batch = False, replace(batch, held_for=refusal(answer))
    basis = session.basis(batch, answer)
    if passes:
        return _commit(session, replace(batch, held_for=None) if request.releases else batch, decision, basis)
    if request.origin == "replay":
        return _leave_in_quarantine(session, batch, decision, basis), None
    if request.releases:
        raise DataError(f"batch {request.releases.id} cannot be released: {decision.held_for}")
    return _hold(session, batch, decision, basis), None


def _superseded(staged: Staged) -> tuple[str, ...]:
    """The held batches that this one repairs. A later append repairs nothing unless it is the same piece of work."""
    session, request = staged.session, staged.request
    if request.origin in ("replay", "release"):
        return ()
    with session.workspace.store.read() as records:
        held = records.batches.of(session.table.name, BatchState.HELD)

    def takes_place_of(earlier: Batch) -> bool:
        if request.idempotency_key is not None and earlier.idempotency_key == request.idempotency_key:
            return True
        same_partition = (earlier.named_partition or WHOLE) == key_of(request.partition)
        if request.write == earlier.write == "replace" or request.origin == earlier.origin == "build":
            return same_partition
        return request.write == earlier.write == "merge" and _has_every_key_of(staged, earlier)

    return tuple(earlier.id for earlier in held if takes_place_of(earlier))


def _has_every_key_of(staged: Staged, earlier: Batch) -> bool:
    session, key = staged.session, staged.table.merge_key
    try:
        held = session.source.unstash(staged.table.name, earlier.held_file or "")
        left_out = sql.all_of(
            keys.complete(held.columns(key)), sql.negate(keys.shares_key(key, held, staged.conformed.rows))
        )
        keyed = session.count(held.filter(keys.complete(held.columns(key))))
        return bool(keyed) and not session.count(held.filter(left_out))
    except DataError:  # it cannot be compared, so it stays held
        return False


def _hold(session: Session, batch: Batch, decision: Decision, basis: Basis) -> Outcome:
    address = session.source.stash(session.table.name, batch.id, decision.staged.request.rows, session.engine)
    with session.workspace.store.write() as records:
        held = record_held(
            records, session.table, replace(batch, state=BatchState.HELD, held_file=address), decision.report, basis
        )
    return Outcome(held, decision.report)


def _leave_in_quarantine(session: Session, batch: Batch, decision: Decision, basis: Basis) -> Outcome:
    why = batch.held_for or "every row still fails"
    judged = replace(batch, state=BatchState.AUDITED, quarantined_rows=decision.input_rows, held_for=why)
    with session.workspace.store.write() as records:
        return Outcome(add_batch(records, judged, decision.report, basis), decision.report)


def _commit(session: Session, batch: Batch, decision: Decision, basis: Basis) -> tuple[Outcome, TableVersion | None]:
    staged, table, store = decision.staged, session.table, session.workspace.store
    set_aside = session.source.open(table.quarantine_name)
    batch = replace(
        batch,
        published_rows=decision.input_rows - decision.set_aside_rows,
        quarantined_rows=decision.set_aside_rows,
        quarantine_version=set_aside.version if set_aside else None,
    )
    # Recorded first, so that after a crash the lake can be asked whether this batch landed.
    with store.write() as records:
        batch = add_batch(records, batch, decision.report, basis)
        decision.monitoring.save(records, batch.id, decision.report)
        if staged.request.override and staged.request.override not in records.overrides.of(table.name):
            records.overrides.add(staged.request.override)
    try:
        # Quarantine first: if the publish then fails it can be undone, and no row is ever in neither table.
        quarantine_version = quarantine.write(
            session, set_aside, batch.id, decision.set_aside, _stale_quarantine(staged)
        )
        write = Write(batch.id, staged.rows, staged.conformed.stored, staged.removal, table.partition_by)
        version = session.source.commit(table.name, staged.base, write, session.engine)
    except (DataError, CommitConflictError):
        settle_pending(session.workspace, table, session.now)
        with store.read() as records:
            settled = records.batches.get(batch.id)
        if settled is None or settled.state is not BatchState.PUBLISHED:
            raise
        return Outcome(settled, decision.report), None
    batch = replace(batch, state=BatchState.PUBLISHED, version=version, quarantine_version=quarantine_version)
    landed: TableVersion | None
    try:
        landed = open_existing(session.workspace, table.name, version)
        with store.write() as records:
            record_published(records, Outcome(batch, decision.report), table, landed, session.now)
        if staged.removal:
            review(session, landed, staged.partitions)
    except (SourceBusyError, VersionGoneError):
        # The rows have landed, so this must not look like a failure. The next look settles and reviews the batch.
        with store.write() as records:
            records.states.set(table.name, retry=True, due_at=session.now)
        landed = None
    return Outcome(batch, decision.report), landed


def _stale_quarantine(staged: Staged) -> Removal | None:
    """The quarantined rows that this batch replaces."""
    if staged.request.origin == "replay":
        return Removal(matching=lambda rows: quarantine.not_a_copy())
    return same_keys(staged.session, staged.conformed.rows) if staged.request.write == "merge" else staged.removal
