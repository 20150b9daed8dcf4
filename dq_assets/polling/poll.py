"""Finds the tables that are due for an audit, without reading a data file."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from dq_assets.batches.failures import note_conditions
from dq_assets.engines.error_text import as_table_error
from dq_assets.model.errors import SourceThrottledError, StoreError
from dq_assets.model.fingerprint import fingerprint
from dq_assets.model.names import TableName
from dq_assets.model.records.incident import SOURCE, Subject
from dq_assets.model.result import Status
from dq_assets.model.table import TableSpec
from dq_assets.polling.discovery import list_tables_by
from dq_assets.project.backoff import backoff_of, note_answer, note_refusal, wait_for_turn
from dq_assets.project.workspace import Workspace
from dq_assets.store.states import TableState
from dq_assets.tables.base import Source
from dq_assets.tables.polled import CatalogSource, LogSource
from dq_assets.tables.sql.warehouse import WarehouseSource

# A table whose audit ended its process is not taken up again at once, in case it was the cause.
AFTER_CRASH = timedelta(minutes=2)
_NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class DueTable:
    name: str
    # The token from before the audit. It is saved afterwards, so a commit made meanwhile is still noticed.
    change_token: str


@dataclass
class PollResult:
    due: list[DueTable] = field(default_factory=list)
    # Sources that could not be asked, with the cause.
    faults: dict[str, str] = field(default_factory=dict)
    # Sources that have asked to be left alone for a while, with the reason.
    busy: dict[str, str] = field(default_factory=dict)
    # Sources that are still listing their tables.
    unanswered: list[str] = field(default_factory=list)
    # Sources with too many tables for their commits to be seen in the promised times, with the figures.
    shortfalls: dict[str, str] = field(default_factory=dict)
    # Each source's first table that there was no time for, as JSON; the next poll starts there.
    resume_at: str = ""


def poll(
    workspace: Workspace,
    now: datetime,
    *,
    only: Sequence[str] | None = None,
    domains: Collection[str] | None = None,
    deadline: float | None = None,
    resume_at: str = "",
    retry_at_once: bool = False,
    for_reader: bool = False,
) -> PollResult:
    """Return the tables that are due: the most important first, and last those whose audit a crash cut short.

    `deadline` is a time of `time.monotonic`, and marks the sensor's poll, which may leave tables for a later one.
    That can go on from the result's `resume_at`. Any other poll looks at the present of every table. `for_reader`
    says that the tables are about to be read, for which a warehouse looks harder.
    """
    rulebook, settings, found = workspace.rulebook, workspace.settings, PollResult()
    with workspace.store.read() as records:
        states, faulted = records.states.all(), records.findings.tables()
        erring = records.findings.tables(Status.ERROR) if retry_at_once else set()

    def is_ours(name: str) -> bool:
        return _is_ours(rulebook.tables.get(TableName(name)), domains)

    def is_due(name: str, change_token: str) -> bool:
        key = TableName(name)
        table, state = rulebook.tables.get(key), states.get(key) or TableState(name)
        # A table that does not exist can be owed a review, if its first publish was cut short.
        is_owed = change_token or state.owes_review or is_expected(table, state)
        if (rulebook.problems and rulebook.problems_of(name)) or not is_owed:
            return False
        if state.unfinished_since and now < state.unfinished_since + AFTER_CRASH and not retry_at_once:
            return False
        retries = retry_at_once and (state.owes_review or key in erring)
        if table is None or retries or (state.due_at is not None and state.due_at < now):
            return True
        return state.change_token != token_with_rules(DueTable(name, change_token), table, states, key in faulted)

    def due_among(change_tokens: Mapping[str, str]) -> list[DueTable]:
        return [DueTable(name, token) for name, token in change_tokens.items() if is_due(name, token)]

    by_source: dict[str, dict[str, str]] = {source: {} for source in settings.source_names}
    for name in [table.name for table in rulebook] if only is None else map(settings.canonical, only):
        by_source[workspace.source_name(name)][TableName(name)] = name
    resume, starts = json.loads(resume_at or "{}"), dict[str, str]()
    began = time.monotonic()
    for position, (source, known) in enumerate(by_source.items()):
        # A slow source gets its share of the time, and no more.
        until = deadline and time.monotonic() + (deadline - time.monotonic()) / (len(by_source) - position)
        backoff = backoff_of(workspace, source) if only is None or known else None
        if reason := wait_for_turn(backoff, now, is_sensor=deadline is not None):
            found.busy[source] = reason
            continue
        change_tokens: dict[str, str] = {}
        try:
            if until and only is None and (catalog := scheduled_catalog(workspace, source)):
                from dq_assets.polling.schedule import ScheduledPoll  # loads PyIceberg, which other sources do without

                scheduled = ScheduledPoll(workspace, source, catalog, domains, now)
                for answered in scheduled.change_tokens(known, states, is_ours, is_due, faulted, until):
                    change_tokens |= answered
                wanted = list(change_tokens)
                found.shortfalls |= {source: scheduled.shortfall} if scheduled.shortfall else {}
            else:
                halfway = until and (time.monotonic() + until) / 2
                there = [] if only is not None else list_tables_by(workspace, source, halfway)
                if there is None:
                    found.unanswered.append(source)
                    continue
                names = {TableName(name): name for name in there} | known
                wanted = [names[key] for key in sorted(names, key=lambda key: (key < resume.get(source, ""), key))]
                wanted = list(filter(is_ours, wanted))
                change_tokens = (
                    _change_tokens(workspace.source(source), wanted, states, now, until, for_reader) if wanted else {}
                )
        except StoreError:
            raise
        except SourceThrottledError as error:
            found.busy[source], refused_at = str(error), now + timedelta(seconds=time.monotonic() - began)
            note_refusal(workspace, source, error, refused_at, "poll" if only is None else "audit")
            found.due += due_among(change_tokens)  # their turn is over
            continue
        except Exception as error:  # the other sources go on
            found.faults[source] = str(as_table_error(f"source {source}", error))
            continue
        if left := [TableName(name) for name in wanted if name not in change_tokens]:
            starts[source] = left[0]
        due_before = len(found.due)
        found.due += due_among(change_tokens)
        note_answer(workspace, source, backoff, polled=only is None, caught_up=len(found.due) == due_before)
    starts |= {source: resume[source] for source in (*found.unanswered, *found.busy) if source in resume}
    found.resume_at = json.dumps(starts) if starts else ""
    if only is None:
        _note_sources(workspace, found, now)
    found.due.sort(key=lambda due: _urgency(rulebook.find(due.name), states.get(TableName(due.name))))
    return found


def scheduled_catalog(workspace: Workspace, name: str) -> CatalogSource | None:
    """Return the source if the sensor asks about its tables in turns, so that its knowledge may be minutes old."""
    source = workspace.source(name)
    return source if isinstance(source, CatalogSource) and not source.answers_for_all() else None


def is_polled_in_turns(workspace: Workspace, name: str) -> bool:
    """Return whether the sensor may take minutes to notice a change in one of the source's tables."""
    return isinstance(workspace.source(name), LogSource) or scheduled_catalog(workspace, name) is not None


def _change_tokens(
    source: Source,
    tables: list[str],
    states: Mapping[str, TableState],
    now: datetime,
    deadline: float | None,
    for_reader: bool,
) -> dict[str, str]:
    if deadline and isinstance(source, LogSource):
        saved = ((name, state.change_token) for name in tables if (state := states.get(TableName(name))))
        audited = {name: token.partition(" ")[2] for name, token in saved if token}
        return source.probable_tokens(tables, audited, now, deadline)
    if isinstance(source, WarehouseSource):
        return source.change_tokens(tables, deadline, for_reader=for_reader)
    return source.change_tokens(tables, deadline)


def _note_sources(workspace: Workspace, found: PollResult, now: datetime) -> None:
    """Record a failed source as a failure at once, and a busy source only when it has been busy for long."""
    with workspace.store.write() as records:
        # A source that is busy, or slow to fail, has not recovered in between.
        unknown = map(Subject.source, [*found.unanswered, *found.busy])
        faults = {it: one.message for it in unknown for one in records.failures.lasting(it.label, it.kind)}
        for name in workspace.settings.source_names:
            if (backoff := records.source_values.backoff(name)) and backoff.has_lasted(now):
                faults[Subject.source(name)] = backoff.lasting_reason(name)
        faults |= {Subject.source(name): why for name, why in found.faults.items()}
        note_conditions(records, workspace.rulebook, SOURCE, faults, now)
        records.states.note_poll(now)


def _is_ours(table: TableSpec | None, domains: Collection[str] | None) -> bool:
    """Whether the table is in these domains. A new table has no domain yet, so any code location may register it."""
    return domains is None or table is None or table.domain in domains


def is_expected(table: TableSpec | None, state: TableState) -> bool:
    """Whether a table's absence is a failure. It is not for one that has yet to be built."""
    return not state.retired and table is not None and (table.is_discovered or state.audited_version is not None)


def _urgency(table: TableSpec | None, state: TableState | None) -> tuple[datetime, int]:
    return (state and state.unfinished_since) or _NEVER, table.tier if table else 3


def token_with_rules(due: DueTable, table: TableSpec, states: Mapping[str, TableState], faulted: bool) -> str:
    """Return the table's change token, with a digest of its rules and of the tables that could end its findings."""
    # A branch that is held has no finding, and a change in those tables could end its hold too.
    waits = faulted or table.audit_branch
    read = [states.get(TableName(name)) for rule in table.rules for name in rule.tables()] if waits else []
    versions = [state.audited_version for state in read if state and state.audited_version]
    own = states.get(table.folded_name)
    return f"{fingerprint(table.fingerprint, bool(own and own.untried(table)), versions)} {due.change_token}"
