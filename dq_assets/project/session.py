"""Holds what one piece of work on a table needs: an engine, a time, and one version of each table that it reads."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from datetime import datetime
from functools import cache

import pyarrow as pa

from dq_assets.audit.auditor import audit
from dq_assets.audit.planner import Planner
from dq_assets.engines import open_engine
from dq_assets.engines.base import Engine, EngineChoice
from dq_assets.model.clock import current_time
from dq_assets.model.columns.schema_changes import accepting
from dq_assets.model.errors import DataError, EngineError
from dq_assets.model.partition import WHOLE, Partition
from dq_assets.model.queries.measure import Count
from dq_assets.model.queries.relation import Relation
from dq_assets.model.records.batch import Batch, BatchState, Origin, new_batch_id
from dq_assets.model.records.decision import Basis, Definition, PolicyAnswer
from dq_assets.model.records.profile import Profile
from dq_assets.model.result import Result
from dq_assets.model.scope import AuditSubject
from dq_assets.model.table import Rule, TableSpec
from dq_assets.project.workspace import Workspace
from dq_assets.store.profiles import Parsed
from dq_assets.tables.base import Source, Span, TableVersion, open_for_reading


class Session:
    def __init__(self, workspace: Workspace, table: TableSpec, now: datetime, engines: ExitStack) -> None:
        self.workspace, self.table, self._engines = workspace, table, engines
        # The engines of other sources, each opened on first use.
        self._remote_engines: dict[str, Callable[[], Engine]] = {}
        self._begin(now)
        self._open(workspace.engine_of(table.name))

    def _begin(self, now: datetime) -> None:
        self.now, self._began = now, time.monotonic()
        # The ids of the audits that this piece of work has recorded.
        self.recorded: set[str] = set()
        # Versions to read in place of the newest, by folded table name.
        self.pins: dict[str, str] = {}
        # The monitors' history is read several times, and parsed once.
        self.parsed_profiles: Parsed = {}
        self._opened: dict[str, TableVersion] = {}
        self._rows: dict[str, Relation] = {}

    def renewed(self, now: datetime | None) -> "Session":
        """Return a session for the next piece of work. It shares the engines, and so can read the rows they keep."""
        fresh = copy(self)
        fresh._begin(current_time(now))
        fresh.planner = Planner(self.engine)
        return fresh

    def _open(self, choice: EngineChoice) -> None:
        self._choice = choice
        self.engine: Engine = self._engines.enter_context(open_engine(choice, self.table.zone))
        self.planner = Planner(self.engine)

    def use_engine(self, name: str) -> None:
        """Switch to another engine than the source's, for rows that only that engine can read."""
        if name != self._choice.name:
            self._open(self.workspace.settings.engine_of(self.workspace.source_name(self.table.name), name))

    @property
    def source(self) -> Source:
        return self.workspace.source_of(self.table.name)

    @property
    def versions_read(self) -> Mapping[str, str]:
        return {name: opened.version for name, opened in self._opened.items()}

    def version(self, name: str) -> TableVersion:
        key = self.workspace.settings.key_of(name)
        if key not in self._opened:
            self._opened[key] = open_existing(self.workspace, name, self.pins.get(key))
        return self._opened[key]

    def other(self, name: str) -> Relation:
        """Return the rows of a table that a rule reads, at the version that this session first opened."""
        key = self.workspace.settings.key_of(name)
        if key not in self._rows:
            rows, pii = self.version(name).rows(), self.workspace.rulebook.pii_of(name)
            self._rows[key] = replace(rows, pii=pii) if pii else rows
            source = self.workspace.source_name(name)
            if source != self.workspace.source_name(self.table.name):
                self._push_down(self._rows[key], source)
        return self._rows[key]

    def _push_down(self, rows: Relation, source: str) -> None:
        if (choice := self.workspace.settings.engine_of(source)) != self._choice:
            opened = cache(lambda: self._engines.enter_context(open_engine(choice, self.table.zone)))
            self.planner.push_down(rows, self._remote_engines.setdefault(source, opened))

    def basis(self, batch: Batch, policy: PolicyAnswer | None = None) -> Basis:
        """Return what the decision on a batch rested on, for its decision record."""
        version = None if batch.by_other_writer else self.workspace.pipeline_version()
        columns = {name: opened.schema.names for name, opened in self._opened.items()}
        return Basis(Definition.of(self.table), version, time.monotonic() - self._began, columns, policy)

    def audit_batch(
        self,
        origin: Origin,
        current: TableVersion | None,
        partitions: Sequence[Partition],
        run_id: str | None = None,
        input_rows: int = 0,
    ) -> Batch:
        """Return a new batch that records an audit of rows that are already in the table."""
        keys, version = tuple(one.key for one in partitions) or (WHOLE,), current.version if current else None
        batch = Batch(new_batch_id(), self.table.name, BatchState.AUDITED, origin, self.now, keys)
        if current and origin.reads_rows:
            batch = replace(batch, input_rows=input_rows, schema=current.schema, inputs=self.versions_read)
        return replace(batch, run_id=run_id, version=version)

    def span(self, partitions: Sequence[Partition] | None) -> Span | None:
        by = self.table.partition_by
        return Span(by, partitions) if by and partitions is not None else None

    def subject_in(self, current: TableVersion, rows: Relation, partitions: tuple[Partition, ...]) -> AuditSubject:
        """Return the subject for an audit of rows that are already in the table."""

        def rows_of(wanted: Sequence[Partition] | None) -> Relation:
            return current.rows(self.span(wanted))

        day = self._day_of(current) if self.table.takes_day else None
        return AuditSubject(self.table, rows, self.now, self.other, partitions, rows_of, fed_in_parts=True, day=day)

    def _day_of(self, current: TableVersion) -> Partition | None:
        """Return the day that was named for the batch that made this version, so that it is judged as it was then."""
        with self.workspace.store.read() as records:
            batches = records.batches.of(self.table.name, BatchState.PUBLISHED, limit=1)
        return next((self.table.day(one.named_day) for one in batches if one.version == current.version), None)

    @contextmanager
    def before_writing(self) -> Iterator[None]:
        """Add to an engine's failure in the block that the batch was neither published nor held."""
        try:
            yield
        except EngineError as error:
            raise type(error)(f"{self.table.name}: the batch was neither published nor held: {error}") from None

    def _recent_loads(self, count: int) -> tuple[bytes, Sequence[Profile]]:
        with self.workspace.store.read() as records:
            return records.profiles.secret() or b"", records.profiles.recent_loads(self.table.name, count)

    def _expected_schema(self, subject: AuditSubject) -> pa.Schema | None:
        """Return the schema that the write is measured against, with the columns whose loss nobody has accepted."""
        with self.workspace.store.read() as records:
            state = records.states.get(self.table.name)
        accepted = None if state.accepted_breaks else state.accepted_schema
        return accepting(accepted, subject.accepted_schema or accepted) if accepted else subject.accepted_schema

    def count(self, rows: Relation) -> int:
        return int(self.planner.value(Count(rows)))

    def audit(self, subject: AuditSubject, rules: Sequence[Rule], base: TableVersion | None) -> list[Result]:
        """Run the rules, and return their results with the table versions that each one read."""
        if any(rule.by for rule in rules):
            subject = replace(
                subject,
                stored_rows=lambda partitions: base.rows(self.span(partitions)) if base else None,
                recent_loads=self._recent_loads,
            )
        if base and base.renamed_columns:
            subject = replace(subject, renamed_columns=base.renamed_columns)
        if base and any(rule.selects_columns for rule in rules):
            subject = replace(subject, expected_schema=self._expected_schema(subject))
        results = audit(subject, rules, self.planner)
        own, read = {self.table.name: base.version} if base else {}, self.versions_read
        key_of = self.workspace.settings.key_of
        return [
            replace(result, snapshots=own | {key: read[key] for key in map(key_of, rule.tables()) if key in read})
            for rule, result in zip(rules, results, strict=True)
        ]


def open_existing(workspace: Workspace, name: str, version: str | None = None) -> TableVersion:
    return _existing(workspace, name, lambda source, table: source.open(table, version))


def present_rows(workspace: Workspace, name: str) -> Relation:
    """Return a table's rows without working out its version, which costs a warehouse a scan."""
    return _existing(workspace, name, open_for_reading).rows()


def _existing(workspace: Workspace, name: str, opener: Callable[[Source, str], TableVersion | None]) -> TableVersion:
    known = workspace.rulebook.find(name)
    name = known.name if known else workspace.settings.canonical(name)
    found = opener(workspace.source_of(name), name)
    if found is None:
        raise DataError(
            f'source "{workspace.source_name(name)}" has no table {name}; publish it first, or correct the name'
        )
    return found


@contextmanager
def open_session(workspace: Workspace, table: TableSpec, now: datetime | None = None) -> Iterator[Session]:
    with ExitStack() as engines:
        yield Session(workspace, table, current_time(now), engines)
