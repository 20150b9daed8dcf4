"""Builds a table from its inputs, unless a hold stops it."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.batches.failures import note_build
from dq_assets.gate import publishing
from dq_assets.gate.staging import Request
from dq_assets.model.clock import current_time
from dq_assets.model.errors import BlockedError, DataError, DqError, SourceThrottledError, StoreError
from dq_assets.model.names import TableName
from dq_assets.model.partition import Partition, key_of, label
from dq_assets.model.queries.relation import Relation
from dq_assets.model.queries.user_sql import UserSql, name_of, parse_sql
from dq_assets.model.records.batch import Origin, Outcome
from dq_assets.model.scope import placeholder_value
from dq_assets.model.table import TableSpec
from dq_assets.polling.passes import watch_table
from dq_assets.polling.poll import is_polled_in_turns
from dq_assets.project.backoff import backing_off
from dq_assets.project.session import Session, open_existing, open_session
from dq_assets.project.workspace import Workspace
from dq_assets.status.stops import Stops
from dq_assets.tables.base import Span
from dq_assets.tables.files.frames import is_pandas, is_spark
from dq_assets.tables.files.opening import declarations, declared_types, is_path, open_data


@dataclass(frozen=True)
class Inputs:
    """What a build reads: each table at its last audited version, and never while it is held."""

    session: Session
    partition: Partition | None
    # For a table without partitions: the day that `{date}` stands for, if one was named.
    day: Partition | None = None

    def admit(self) -> None:
        """Pin the audited version of each declared input, or raise BlockedError if a hold stops the build."""
        workspace, table = self.session.workspace, self.session.table
        for dependency in table.depends_on:
            name = dependency.table
            may_be_stale = is_polled_in_turns(workspace, workspace.source_name(name))
            if may_be_stale or not _has_audited_version(workspace, name) or _has_untried_rules(workspace, name):
                watch_table(workspace, name, self.session.now)
        # One transaction, so that no version is pinned whose hold was not seen.
        with workspace.store.read() as records:
            stops = Stops(workspace.rulebook, records.holds.open()).of_build(table.name, self.partition)
            for dependency in table.depends_on:
                state = records.states.get(dependency.table)
                if state.audited_version:
                    self.session.pins[TableName(dependency.table)] = state.audited_version
                elif state.change_token and not state.retired:
                    stops.append(f"{dependency.table} could not be audited; see dq status {dependency.table}")
        if stops:
            with workspace.store.write() as records:
                records.builds.stopped(table.name, key_of(self.partition))
            raise BlockedError(f"{label(table.name, key_of(self.partition))} was not built: {'; '.join(stops[:5])}")

    def _relation(self, name: str) -> Relation:
        table = self.session.table
        key = self.session.workspace.settings.key_of(name)
        if key not in (table.folded_name, *(TableName(dependency.table) for dependency in table.depends_on)):
            raise DataError(f"{table.name} reads {name}, whose holds would not stop it; add {name} to its depends_on")
        return self.session.other(name)

    def bind(self, query: UserSql) -> exp.Expr:
        partitions = [named] if (named := self.partition or self.day) else []
        own = self.session.table.name
        return query.bind(
            lambda table: self._relation(own if name_of(table).startswith("{") else name_of(table)),
            lambda name: placeholder_value(name, self.session.table, partitions, self.session.now),
        )

    def sql(self, text: str) -> pa.Table:
        try:
            return self.session.engine.run(self.bind(parse_sql(text, query=True)))
        except ValueError as error:
            raise DataError(f"{self.session.table.name}: {error}") from None

    def read(self, name: str) -> pa.Table:
        """Return the partitions of an input that this build depends on."""
        rows, rulebook = self._relation(name), self.session.workspace.rulebook
        parent = rulebook.find(name)
        for edge in rulebook.lineage.parents(self.session.table.name):
            partitions = rulebook.lineage.partitions_read(edge, self.partition)
            if parent and parent.partition_by and edge.parent == parent.name and partitions is not None:
                rows = self.session.version(name).rows(Span(parent.partition_by, partitions))
        return self.session.engine.run(rows.select())


def _has_audited_version(workspace: Workspace, name: str) -> bool:
    """Return whether the table has been audited, and that version can still be read."""
    with workspace.store.read() as records:
        version = records.states.get(name).audited_version
    try:
        return version is not None and open_existing(workspace, name, version) is not None
    except DataError:
        return False


def _has_untried_rules(workspace: Workspace, name: str) -> bool:
    table = workspace.rulebook.find(name)
    with workspace.store.read() as records:
        return table is not None and any(rule.rests_on_rows for rule in records.states.get(name).untried(table))


def offer(session: Session, data: Any, partition: Partition | None) -> Request:
    """Open a frame or a file, and return the request to publish its rows."""
    table = session.table
    with session.before_writing():
        if is_spark(data):
            session.use_engine("spark")
        if is_path(data):
            return Request(_file_rows(session, data), table.write, partition)
        rows = open_data(table.name, data, session.engine)
        return Request(rows, table.write, partition, guessed_types=is_pandas(data))


def _file_rows(session: Session, data: Any) -> Relation:
    table = session.table
    current = session.source.open(table.name)
    stored = {field.name.lower(): field.type for field in current.schema} if current else {}
    # Where the table's type is one that the schema rule accepts, it is the more exact of the two.
    changed = {
        name: type_
        for name, type_ in declared_types(table.rules).items()
        if name not in stored or not type_.accepts(stored[name])
    }
    declared = {**declarations(table.rules), **stored, **changed}
    rows = open_data(table.name, data, session.engine, declared, zone=table.zone, table=table, to_publish=True)
    blank = {f.name: stored.get(f.name.lower(), pa.string()) for f in rows.schema if pa.types.is_null(f.type)}
    typed = pa.schema([(f.name, blank.get(f.name, f.type)) for f in rows.schema])
    # Copied, so that what is published is what was audited.
    return session.engine.materialize(rows.name, rows.project(typed).select())


def build(
    workspace: Workspace,
    name: str,
    partition: date | str | None,
    function: Callable[[Inputs], Any] | None = None,
    *,
    run_id: str | None = None,
    now: datetime | None = None,
    idempotency_key: str | None = None,
) -> Outcome:
    """Run the table's query, or else `function`, and put the rows through the gate."""
    table = workspace.usable(name)
    with _noting_failure(workspace, table, partition, current_time(now)), backing_off(workspace, table.name, now):
        with open_session(workspace, table, now) as session:
            inputs = Inputs(session, *table.partition_and_day(partition))
            with workspace.store.read() as records:
                seen = records.events.latest()
            inputs.admit()
            if function:
                request = offer(session, function(inputs), inputs.partition)
            else:
                request = Request(_query_rows(table, inputs), table.write, inputs.partition)
            key = idempotency_key or (_append_key(inputs, run_id) if table.write == "append" else None)
            request = replace(request, origin=Origin.BUILD, run_id=run_id, idempotency_key=key, day=inputs.day)
            outcome = publishing.publish(session, request)
        with workspace.store.write() as records:
            records.builds.finished(table.name, key_of(inputs.partition), seen)
    return outcome


@contextmanager
def _noting_failure(
    workspace: Workspace, table: TableSpec, partition: date | str | None, now: datetime
) -> Iterator[None]:
    """Record a failed build as a failure, unless a hold stopped it or a busy source asked it to try later."""
    named, day = table.partition_and_day(partition)
    # A replace of a table without partitions makes up for the build of any day.
    key = key_of(named if table.write == "replace" else named or day)

    def note(message: str | None) -> None:
        with workspace.store.write() as records:
            note_build(records, table, key, message, now)

    try:
        yield
    except (BlockedError, SourceThrottledError, StoreError):
        raise
    except Exception as error:
        # The text of an error in users' code could quote a cell.
        cause = str(error) if isinstance(error, DqError) else f"{type(error).__name__}; its text is in the run's log"
        note(f"the build of {label(table.name, key)} failed: {cause}")
        raise
    note(None)


def _query_rows(table: TableSpec, inputs: Inputs) -> Relation:
    if table.query is None:
        raise DataError(f"{table.place}: {table.name} has no query to build it with; add one, or use publish")
    try:
        return inputs.session.engine.materialize(table.name, inputs.bind(table.query))
    except DataError as error:
        raise DataError(f"{table.place}: the query of {table.name} failed: {error}") from None


def _append_key(inputs: Inputs, run_id: str | None) -> str | None:
    """Return an idempotency key, so that a rebuild from the same inputs, or a retried run, does not append twice."""
    own = inputs.session.table.folded_name
    read = sorted(pair for pair in inputs.session.versions_read.items() if pair[0] != own) or run_id
    period = key_of(inputs.partition or inputs.day)
    return "build-" + hashlib.sha256(repr((period, read)).encode()).hexdigest()[:32] if read else None
