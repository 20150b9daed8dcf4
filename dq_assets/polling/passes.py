"""Makes one watch pass, which audits the tables that are new, have changed, or have a scheduled check due."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from dq_assets.batches.held_batches import move_old_files
from dq_assets.batches.private_evidence import mask_private_evidence
from dq_assets.batches.recovery import settle_pending
from dq_assets.engines.error_text import as_table_error
from dq_assets.model.clock import current_time
from dq_assets.model.errors import (
    DataError,
    SourceBusyError,
    SourceThrottledError,
    StoreError,
    TableMovedError,
    TableUnfinishedError,
)
from dq_assets.model.names import TableName
from dq_assets.model.records.batch import BatchState, Outcome
from dq_assets.model.result import Report
from dq_assets.polling.discovery import register_tables
from dq_assets.polling.poll import DueTable, PollResult, is_expected, poll, token_with_rules
from dq_assets.project.backoff import backoff_of, note_answer, note_refusal, wait_for_turn
from dq_assets.project.session import Session, open_existing, open_session
from dq_assets.project.workspace import Workspace
from dq_assets.store.databases.base import TableBusyError
from dq_assets.store.states import TableState
from dq_assets.store.store import LOCK_SECONDS
from dq_assets.tables.base import TableVersion
from dq_assets.watch.scheduled_checks import judge_scheduled_checks, report_unavailable, with_scheduled_checks
from dq_assets.watch.table_changes import audit_changes

# Whoever has the table's lock audits its commits too, so a pass over many tables does not wait for it.
BUSY_SECONDS = 5


@dataclass
class PassResult:
    outcomes: list[Outcome] = field(default_factory=list)
    # Sources that could not be asked, with the cause.
    faults: dict[str, str] = field(default_factory=dict)
    # The sources among `faults` that only asked for a pause.
    busy: set[str] = field(default_factory=set)


def watch(
    workspace: Workspace,
    now: datetime | None = None,
    *,
    only: Sequence[str] | None = None,
    domains: Collection[str] | None = None,
    run_id: str | None = None,
    progress: Callable[[str], None] = lambda table: None,
    for_reader: bool = False,
) -> PassResult:
    """Poll the sources and audit each table that is due. `run_id` names a Dagster run that shows the results."""
    move_old_files(workspace)
    polled = poll(workspace, current_time(now), only=only, domains=domains, retry_at_once=True, for_reader=for_reader)
    register_tables(
        workspace,
        [due.name for due in polled.due if due.change_token and workspace.settings.includes(due.name)],
        progress,
        now,
        just_polled=True,
    )
    wait = LOCK_SECONDS if only is not None and len(only) == 1 else BUSY_SECONDS
    with workspace.store.kept_open():
        return _audit_due_tables(workspace, polled, now, run_id, progress, wait)


def _audit_due_tables(
    workspace: Workspace,
    polled: PollResult,
    now: datetime | None,
    run_id: str | None,
    progress: Callable[[str], None],
    wait: float,
) -> PassResult:
    done = PassResult(faults=polled.faults | polled.busy, busy=set(polled.busy))
    backoffs = {name: backoff_of(workspace, name) for name in {workspace.source_name(due.name) for due in polled.due}}
    for name, backoff in backoffs.items():
        if reason := wait_for_turn(backoff, current_time(now)):  # it was refused while new tables were registered
            done.faults[name] = reason
            done.busy.add(name)
    for due in polled.due:
        table = workspace.rulebook.find(due.name)
        if table is None or workspace.rulebook.problems_of(table.name):
            continue
        if (source := workspace.source_name(table.name)) in done.faults:
            continue  # it is busy, and each of its tables would wait in vain
        progress(table.name)
        try:
            with open_session(workspace, table, now) as session, workspace.store.lock(table.name, wait):
                done.outcomes += _audit_table(session, due, run_id)
        except TableBusyError:
            if wait == LOCK_SECONDS:
                raise
            continue
        except SourceBusyError as error:
            # Its status says that its writer is waited for. Only one who asks for this very table is told.
            is_awaited = isinstance(error, TableUnfinishedError) and error.table == table.name and wait != LOCK_SECONDS
            if not is_awaited:
                done.faults[table.name if isinstance(error, TableMovedError) else source] = str(error)
            if isinstance(error, SourceThrottledError):
                done.busy.add(source)
                note_refusal(workspace, source, error, current_time(now), "audit")
            with workspace.store.write() as records:  # its review may be what was cut short
                records.states.request_review(table.name, current_time(now))
            continue
        except StoreError:
            raise
        except Exception as error:  # its engine could not be opened
            done.faults[table.name] = str(as_table_error(table.name, error))
            continue
    for name in backoffs.keys() - done.faults.keys():
        note_answer(workspace, name, backoffs[name], polled=False, caught_up=True)
    return done


def watch_table(
    workspace: Workspace, name: str, now: datetime | None = None, run_id: str | None = None
) -> Outcome | None:
    """Audit one table's new commits now, and promote its audit branches. Returns a held batch, or else the last.

    Raises DataError or SourceBusyError if its source cannot be asked.
    """
    done = watch(workspace, now, only=[name], run_id=run_id, for_reader=True)
    if done.faults:
        raise (SourceThrottledError if done.busy else DataError)("; ".join(done.faults.values()))
    return max(reversed(done.outcomes), key=lambda one: one.batch.state is BatchState.HELD, default=None)


def _audit_table(session: Session, due: DueTable, run_id: str | None) -> list[Outcome]:
    table, store = session.table, session.workspace.store
    with store.write() as records:
        state = records.states.get(table.name)
        records.states.begin_watch(table.name, session.now)
        mask_private_evidence(records, table)
    audited: Outcome | None = None
    promotions: list[Outcome] = []
    scheduled_verdicts: tuple[Report, Outcome | None] = Report(), None
    try:
        settled = settle_pending(session.workspace, table, session.now)
        if current := session.source.open(table.name):
            current.require_readable()
            is_new_context = not (state.change_token or "").startswith(_change_token(session, due).split()[0])
            review_all = bool(settled or state.owes_review or is_new_context)
            audited = audit_changes(session, current, run_id, review_all=review_all)
            # Before the scheduled checks, so that rows which wait on a branch do not count as late.
            if promotions := _promote_branches(session, current, run_id):
                current = open_existing(session.workspace, table.name)
            scheduled_verdicts = judge_scheduled_checks(session, current, run_id)
        elif is_expected(table, state):
            scheduled_verdicts = report_unavailable(session, None, run_id)
        else:
            with store.write() as records:
                records.states.end_watch_unbuilt(table.name)
            return []
    except (StoreError, SourceBusyError):
        raise
    except Exception as error:  # whatever is wrong with one table, the others are still audited
        scheduled_verdicts = report_unavailable(session, as_table_error(table.name, error), run_id)
    change_token = _change_token(session, due)
    with store.write() as records:
        records.states.end_watch(table.name, change_token, exists=bool(due.change_token))
    on_main = with_scheduled_checks(audited, scheduled_verdicts[0], session) if audited else scheduled_verdicts[1]
    return [on_main, *promotions] if on_main else promotions


def _promote_branches(session: Session, current: TableVersion, run_id: str | None) -> list[Outcome]:
    with session.workspace.store.read() as records:
        is_held = bool(records.batches.held_promotions(session.table.name))
    if not (session.table.audit_branch or is_held):
        return []
    from dq_assets.promotion.watching import promote_audit_branches  # loads PyIceberg, which other sources do without

    return promote_audit_branches(session, current, run_id)


def _change_token(session: Session, due: DueTable) -> str:
    table = session.table
    with session.workspace.store.read() as records:
        names = [table.name, *(name for rule in table.rules for name in rule.tables())]
        states: dict[str, TableState] = {TableName(name): records.states.get(name) for name in names}
        return token_with_rules(due, table, states, bool(records.findings.of(table.name)))
