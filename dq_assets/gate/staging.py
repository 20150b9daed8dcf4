"""Works out what a write would do to a table, before anything is written."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa

from dq_assets.audit.partitions import partitions_of
from dq_assets.audit.shortcuts.lookups import near_keys
from dq_assets.gate.conform import Conformed, conform, lossy, with_guessed_types_fixed
from dq_assets.model import sql
from dq_assets.model.columns.schema_changes import Change, drift
from dq_assets.model.columns.types import find_field
from dq_assets.model.errors import DataError
from dq_assets.model.partition import Partition, key_of
from dq_assets.model.queries import keys
from dq_assets.model.queries.measure import Count
from dq_assets.model.queries.neighbours import Removed
from dq_assets.model.queries.relation import Relation
from dq_assets.model.queries.user_sql import batch_origin
from dq_assets.model.records.batch import Batch, BatchState, Branch, Origin, Override, new_batch_id
from dq_assets.model.scope import AuditSubject
from dq_assets.model.table import Rule, TableSpec, WriteMode
from dq_assets.model.wording import counted
from dq_assets.project.session import Session
from dq_assets.tables.base import Removal, TableVersion, Write


@dataclass(frozen=True)
class Request:
    """Rows that are offered to the gate, and how they are to be written."""

    rows: Relation
    write: WriteMode
    partition: Partition | None = None
    origin: Origin = Origin.PUBLISH
    idempotency_key: str | None = None
    run_id: str | None = None
    # Whether the column types were guessed from the values, as pandas does.
    guessed_types: bool = False
    # Whether the partition was taken from the rows, since nobody named it.
    guessed_partition: bool = False
    # For a release: the held batch, and who let it through.
    releases: Batch | None = None
    override: Override | None = None
    # For a replay: the version of the quarantine that its rows were read from.
    replays: TableVersion | None = None
    # For a replay: the quarantined rows that these rows take the place of.
    replayed: Removal | None = None
    # For a table without partitions: the day that `{date}` stands for, if one was named.
    day: Partition | None = None
    # For a promotion: the commits that hold the rows.
    branch: Branch | None = None

    def as_batch(self, session: Session, batch_id: str, state: BatchState) -> Batch:
        """Return a batch with everything that is known before the rows are read."""
        return Batch(
            id=batch_id,
            table=session.table.name,
            state=state,
            origin=self.origin,
            created_at=session.now,
            partitions=(key_of(self.partition),),
            write=self.write,
            named_partition=self.partition.key if self.partition else None,
            idempotency_key=self.idempotency_key,
            releases=self.releases.id if self.releases else None,
            branch=self.branch,
        )


@dataclass(frozen=True)
class StagedWrite:
    """A request whose rows have been fitted to the table. `base` is the version that it would be committed on."""

    session: Session
    request: Request
    batch_id: str
    base: TableVersion | None
    conformed: Conformed
    # The rows to publish: at first all of them, then those that stay out of quarantine.
    rows: Relation
    quarantined: Relation | None = field(default=None, kw_only=True)

    @property
    def table(self) -> TableSpec:
        return self.session.table

    @cached_property
    def removal(self) -> Removal | None:
        if self.request.write == "replace":
            return Removal(self.session.span([self.request.partition]) if self.request.partition else None)
        if self.request.write == "merge":
            return same_keys(self.session, self.rows)
        return None

    @property
    def removes_rows(self) -> bool:
        return self.removal is not None

    @property
    def rewritten(self) -> Sequence[Partition] | None:
        """The partitions that may lose rows, or None if the write replaces all that it touches."""
        return {"replace": None, "append": (), "merge": self.partitions}[self.request.write]

    def is_judged_by(self, rule: Rule, subject: AuditSubject) -> bool:
        """Return whether the rule has anything to judge in this write."""
        return True

    def write_to_lake(self, key: str | None) -> str:
        """Commit the rows on top of `base` and return the new version, or raise CommitConflictError."""
        write = Write(self.batch_id, self.rows, self.conformed.stored, self.removal, self.table.partition_by, key)
        return self.session.workspace.writer_of(self.table.name).commit(
            self.table.name, self.base, write, self.session.engine
        )

    @cached_property
    def partitions(self) -> tuple[Partition, ...]:
        """The partitions that gain or lose rows."""
        named, planner = self.request.partition, self.session.planner
        touched = {named} if named else set(partitions_of(self.conformed.rows, self.table, planner))
        if self.request.write == "merge" and self.base and self.removal and self.table.partition_by:
            touched.update(partitions_of(self.removal.removed(self.base.rows()), self.table, planner))
        return tuple(sorted(touched))

    def _remaining(self, partitions: Sequence[Partition] | None) -> Relation | None:
        """Return the stored rows that the write leaves in place."""
        replaces = self.request.write == "replace" and (self.request.partition is None or partitions is not None)
        if self.base is None or replaces:
            return None
        before = self.base.rows(self.session.span(partitions))
        return self.removal.remaining(before) if self.removal else before

    def _after_write(self, partitions: Sequence[Partition] | None) -> Relation | None:
        remaining, span = self._remaining(partitions), self.session.span(partitions)
        if remaining is None:
            return None
        new = self.rows.filter(span.contains(self.rows) if span else None)
        return new if span and remaining.statistics and not remaining.statistics.rows else new.union(remaining)

    def subject(self) -> AuditSubject:
        replaced = None
        kept = self.table.merge_key if self.removal and self.request.write == "merge" else ()
        if self.base and self.removal and self.request.write == "replace":
            replaced = self.base.rows(self.removal.span)
        return AuditSubject(
            table=self.table,
            new=self.rows,
            now=self.session.now,
            other=self._other,
            partitions=self.partitions,
            after_write=self._after_write,
            replaced=replaced,
            removed=Removed(self.removed, kept) if self.base and self.removes_rows else None,
            fed_in_parts=self.request.write != "replace" and self.table.write != "replace",
            accepted_schema=self.conformed.accepted,
            offered_schema=self.request.rows.schema,
            day=self.request.day,
        )

    def _other(self, name: str) -> Relation:
        if self.session.workspace.rulebook.find(name) is self.table:  # named with its source in front
            return self._after_write(None) or self.rows
        return self.session.other(name)

    def removed(self) -> Relation:
        """Return the stored rows that the write removes."""
        assert self.base is not None and self.removal is not None
        return self.removal.removed_from(self.base)

    @property
    def overwrites(self) -> Removal | None:
        """What the write would remove if no row went to quarantine."""
        return same_keys(self.session, self.conformed.rows) if self.request.write == "merge" else self.removal

    def misfits(self) -> list[Change]:
        """Return the changes of type that would alter a new value, or one that is already in the table."""
        changes = drift(self.base.schema, self.conformed.stored) if self.base else []
        remaining = self._remaining(None) if any(change.breaks for change in changes) else None
        return self.conformed.misfits + (lossy(remaining, changes, self.session.planner) if remaining else [])


def same_keys(session: Session, rows: Relation) -> Removal:
    """Return the removal of the stored rows that have the same key as one of these."""
    key = session.table.key_in(rows.schema)
    return Removal(
        matching=lambda before: keys.shares_key(key, before, rows),
        narrow=lambda before: near_keys(before, before.columns(key), rows, rows.columns(key), session.planner.measure),
    )


def stage(session: Session, request: Request, base: TableVersion | None) -> StagedWrite:
    """Fit the request's rows to the table, without writing them. Raises DataError if the request does not fit."""
    table, batch_id = session.table, new_batch_id()
    _refuse_unnamed_replace(table, request, base)
    if request.guessed_types and base:
        request = replace(request, rows=with_guessed_types_fixed(request.rows, base.schema, session.planner))
    with session.workspace.store.read() as records:
        state = records.states.get(table.name)
    if base and not state.accepted_breaks and (typed := _first_typed(session, base, request.rows)):
        state = replace(state, accepted_schema=request.rows.schema, accepted_breaks=typed)
    conformed = conform(request.rows, base.schema if base else None, state, session.planner)
    rows = conformed.rows.shown_as(batch_origin(batch_id))
    rows.columns(table.merge_key if request.write == "merge" else ())
    if request.partition:
        _refuse_rows_outside(session, rows, request.partition)
        _refuse_repeated_hour(table, rows, request)
    return StagedWrite(session, request, batch_id, base, conformed, rows)


def _first_typed(session: Session, base: TableVersion, offered: Relation) -> list[str]:
    """Return the columns that are stored as text only because no batch has had a value in them until now."""
    changes = drift(base.schema, offered.schema)
    candidates = [change.column for change in changes if change.kind == "retyped" and change.old == pa.string()]
    if not candidates:
        return []
    with session.workspace.store.read() as records:
        schemas = [batch.schema for batch in records.batches.of(session.table.name, BatchState.PUBLISHED)]
    rows = base.rows()
    return [
        name
        for name in candidates
        if {found.type for schema in schemas if (found := find_field(schema, name))} == {pa.null()}
        and not session.count(rows.filter(sql.not_null(rows.column(name).sql)))
    ]


def _refuse_unnamed_replace(table: TableSpec, request: Request, base: TableVersion | None) -> None:
    if request.write != "replace" or request.partition:
        return
    if table.partition_by:
        raise DataError(
            f"{table.name} is partitioned by {table.partition_by.column}, and only a named partition is ever replaced; "
            f"name one, or set write: append in {table.place.file}"
        )
    if base and base.partitioning:
        raise DataError(
            f"{table.name} is partitioned by {base.partitioning.column} in the lake, and a replace would wipe every "
            f"partition; add partition_by to {table.place.file} and name one"
        )
    if base and base.partition_columns:
        raise DataError(
            f"{table.name} is partitioned by {', '.join(base.partition_columns)} in the lake, and a replace would wipe "
            f"every partition; set write: append or write: {{merge: [key]}} in {table.place.file}"
        )


def _refuse_rows_outside(session: Session, rows: Relation, partition: Partition) -> None:
    by = session.table.partition_by
    assert by is not None
    if outside := session.planner.value(Count(rows, sql.negate(sql.holds(by.contains(rows, partition))))):
        raise DataError(
            f"the batch for {rows.name} has {counted(outside, 'row')} whose {by.column} is NULL or outside partition "
            f"{partition}; publish each partition by itself, or set write: append"
        )


def _refuse_repeated_hour(table: TableSpec, rows: Relation, request: Request) -> None:
    """Refuse to replace the hour that repeats when clocks go back, if the column has no zone to tell the two apart."""
    assert table.partition_by is not None and request.partition is not None
    start = request.partition.local_start
    recomputed = request.origin is Origin.BUILD and table.query is not None
    if start.fold and request.write == "replace" and not recomputed and not table.partition_by.column_of(rows).type.tz:
        raise DataError(
            f"{table.partition_by.column} of {table.name} has no time zone, so it cannot tell {request.partition} from "
            "the hour before; give it a zone, or publish both hours together as the first"
        )
