"""Publishes rows to a table: stages them, audits them, decides, and then commits or holds the batch."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from dq_assets.batches.conflicts import retried
from dq_assets.batches.recovery import settle_pending
from dq_assets.gate.committing import FAULTS, Attempt, commit, hold
from dq_assets.gate.decision import Decision, decide
from dq_assets.gate.other_writers import require_own_rows
from dq_assets.gate.retries import earlier_outcome, require_not_forgotten
from dq_assets.gate.staging import Request, StagedWrite, stage
from dq_assets.gate.stray_rows import require_reload
from dq_assets.gate.superseding import superseded
from dq_assets.model.errors import RuleError
from dq_assets.model.records.batch import Batch, Outcome
from dq_assets.model.records.decision import DecisionRecord, PolicyAnswer
from dq_assets.project.session import Session
from dq_assets.tables.base import TableVersion
from dq_assets.watch.commits import audit_commits
from dq_assets.watch.finding_review import review_findings
from dq_assets.watch.scheduled_checks import judge_scheduled_checks, with_scheduled_checks
from dq_assets.watch.table_changes import audit_changes


def publish(session: Session, request: Request) -> Outcome:
    """Put the request's rows through the gate under the table's lock, and return what became of them."""
    store = session.workspace.store
    with store.lock(session.table.name), store.kept_open():
        return retried(session.table.name, lambda: submit(session, request, _publish_or_hold))


def _publish_or_hold(session: Session, request: Request, base: TableVersion | None) -> Attempt:
    with session.before_writing():
        staged = stage(session, request, base)
        decision = audit_staged(staged)
    return commit_or_hold(replace(decision.pending_batch(), supersedes=superseded(decision.staged)), decision)


def commit_or_hold(
    batch: Batch, decision: Decision, hold_batch: Callable[[Batch, Decision, PolicyAnswer | None], Attempt] = hold
) -> Attempt:
    """Commit the batch if its rules and then the policy allow it, and otherwise hold it."""
    only_observed = decision.staged.table.mode == "observe" and decision.writable
    if decision.objections and not only_observed:
        return hold_batch(batch, decision, None)
    answer = ask_policy(batch, decision)
    if answer and not answer.allowed:
        return hold_batch(replace(batch, held_for=refusal(answer)), decision, answer)
    return commit(batch, decision, answer)


def audit_staged(staged: StagedWrite) -> Decision:
    """Audit a staged write. Raises DataError if it would remove rows by mistake, or may add its own twice."""
    require_own_rows(staged)
    require_reload(staged)
    decision = decide(staged)
    require_not_forgotten(decision.staged)
    return decision


def submit(
    session: Session, request: Request, attempt: Callable[[Session, Request, TableVersion | None], Attempt]
) -> Outcome:
    """Catch up with the table, call `attempt` unless the request is a retry, and run the checks that follow a write.

    The caller holds the table's lock. Raises CommitConflictError if someone else wrote meanwhile.
    """
    base = open_settled(session)
    with session.workspace.store.read() as records:
        state = records.states.get(session.table.name)
    earlier = earlier_outcome(session, request, base)
    if base:
        catch_up(session, base, is_retry=earlier is not None)
    if earlier:
        if state.owes_review and state.untried(session.table):  # the first attempt ended before these checks
            return _with_later_checks(session, earlier, base)
        return earlier
    return follow_up(session, attempt(session, request, base))


def open_settled(session: Session) -> TableVersion | None:
    """Settle what an earlier process left pending, and return the version that the next write builds on."""
    name = session.table.name
    session.workspace.writer_of(name)  # refuses a table that is only watched
    base = session.source.open(name)
    # Opened first: an earlier batch's late commit is then either settled here, or conflicts with this one.
    while settle_pending(session.workspace, session.table, session.now):
        base = session.source.open(name)
    return base


def catch_up(session: Session, base: TableVersion, *, is_retry: bool = False) -> None:
    """Audit other writers' commits, since the next write moves the checkpoint past them. A retry writes nothing."""
    name = session.table.name
    with session.workspace.store.read() as records:
        owes_review = records.findings.of(name) and records.states.get(name).owes_review
    if owes_review or not is_retry:
        audit_commits(session, base)
    if owes_review:
        review_findings(session, base)


def follow_up(session: Session, attempt: Attempt) -> Outcome:
    """Run the checks that follow a write, and return its outcome with their results."""
    if attempt.outcome.published and attempt.landed is None:  # something failed on the way, so the table stays due
        return attempt.outcome
    if attempt.landed and session.table.audit_branch and not attempt.outcome.batch.branch:
        from dq_assets.tables.iceberg.branches.refs import follow_gate  # loads PyIceberg

        with suppress(*FAULTS):
            follow_gate(attempt.landed, session.table)
    return _with_later_checks(session, *attempt)


def _with_later_checks(session: Session, outcome: Outcome, landed: TableVersion | None) -> Outcome:
    """Run edited rules and scheduled checks on the table as a batch has left it."""
    with suppress(*FAULTS):  # the batch's fate is settled, and the next watch pass will report this
        if current := landed or session.source.open(session.table.name):
            # Edited rules come afterwards, so that they judge no rows that this batch has replaced.
            audit_changes(session, current, record_pass=False)
            # So does freshness, so that a late load can always land.
            return with_scheduled_checks(
                outcome, judge_scheduled_checks(session, current, outcome.batch.run_id)[0], session
            )
    return outcome


def ask_policy(batch: Batch, decision: Decision) -> PolicyAnswer | None:
    """Ask the publish policy about a batch that its rules let through. Returns None if the table has no policy."""
    session = decision.staged.session
    settings = session.workspace.settings
    if settings.policy is None or not settings.is_governed(batch.table):
        return None
    from dq_assets.integrations.opa import ask

    policy = settings.policy
    try:
        url = settings.expanded(policy.url, "policy", "url")
        token = policy.token and settings.expanded(policy.token, "policy", "token")
    except RuleError as error:
        return PolicyAnswer(path=policy.path, allowed=False, reasons=(str(error),))
    batch = replace(batch, quarantined_rows=decision.quarantined_rows)
    record = DecisionRecord(batch, decision.report, session.basis(batch))
    return ask(url, policy.path, token, policy.timeout.total_seconds(), record)


def refusal(answer: PolicyAnswer) -> str:
    return f"the policy {answer.path} did not allow it" + (f": {'; '.join(answer.reasons[:3])}" * bool(answer.reasons))
