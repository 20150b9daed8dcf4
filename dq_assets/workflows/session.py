"""One piece of work on a table: an engine, and one version of each table that it reads."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime

from dq_assets.audit.auditor import audit
from dq_assets.audit.planner import Planner
from dq_assets.engines import open_engine
from dq_assets.engines.base import Engine
from dq_assets.model.clock import current_time
from dq_assets.model.errors import DataError
from dq_assets.model.measure import Count
from dq_assets.model.partition import Partition
from dq_assets.model.relation import Relation
from dq_assets.model.result import Result
from dq_assets.model.scope import Subject
from dq_assets.model.table import Rule, TableSpec
from dq_assets.tables.base import Source, Span, TableVersion
from dq_assets.workflows.workspace import Workspace


class Session:
    def __init__(self, workspace: Workspace, table: TableSpec, engine: Engine, now: datetime) -> None:
        self.workspace, self.table, self.engine, self.now = workspace, table, engine, now
        self.planner = Planner(engine)
        # Versions to read in place of the newest, by name in lower case.
        self.pins: dict[str, str] = {}
        self._opened: dict[str, TableVersion] = {}
        self._rows: dict[str, Relation] = {}

    @property
    def source(self) -> Source:
        return self.workspace.source_of(self.table.name)

    @property
    def versions_read(self) -> Mapping[str, str]:
        return {name: opened.version for name, opened in self._opened.items()}

    def _key(self, name: str) -> str:
        return self.workspace.settings.canonical(name).lower()

    def version(self, name: str) -> TableVersion:
        key = self._key(name)
        if key not in self._opened:
            self._opened[key] = open_existing(self.workspace, name, self.pins.get(key))
        return self._opened[key]

    def other(self, name: str) -> Relation:
        key = self._key(name)
        if key not in self._rows:
            self._rows[key] = self.version(name).rows()
        return self._rows[key]

    def span(self, partitions: Sequence[Partition] | None) -> Span | None:
        by = self.table.partition_by
        return Span(by, partitions) if by and partitions is not None else None

    def subject_in(self, current: TableVersion, rows: Relation, partitions: tuple[Partition, ...]) -> Subject:
        """For rows that are already in the table."""

        def standing(wanted: Sequence[Partition] | None) -> Relation:
            return current.rows(self.span(wanted))

        return Subject(self.table, rows, self.now, self.other, partitions, standing, fed_in_parts=True)

    def count(self, rows: Relation) -> int:
        return int(self.planner.value(Count(rows)))

    def audit(self, subject: Subject, rules: Sequence[Rule], base: TableVersion | None) -> list[Result]:
        """The results, each with the versions that it rests on."""
        results = audit(subject, rules, self.planner)
        own, read = {self.table.name: base.version} if base else {}, self.versions_read
        return [
            replace(result, snapshots=own | {key: read[key] for key in map(self._key, rule.tables()) if key in read})
            for rule, result in zip(rules, results, strict=True)
        ]


def open_existing(workspace: Workspace, name: str, version: str | None = None) -> TableVersion:
    known = workspace.catalogue.find(name)
    name = known.name if known else workspace.settings.canonical(name)
    found = workspace.source_of(name).open(name, version)
    if found is None:
        raise DataError(
            f'source "{workspace.source_name(name)}" has no table {name}; publish it first, or correct the name'
        )
    return found


@contextmanager
def open_session(workspace: Workspace, table: TableSpec, now: datetime | None = None) -> Iterator[Session]:
    with open_engine(workspace.engine_of(table.name), table.zone) as engine:
        yield Session(workspace, table, engine, current_time(now))
