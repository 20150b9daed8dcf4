"""Keeps the rows that broke a quarantine rule in a table beside their own, with the rules that they broke.

A batch commits to quarantine first. If its other rows then do not land, a further commit undoes that one. Moving the
table back instead would lose what others have committed since, and needs a snapshot that may have expired.
"""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.auditor import failing_rows
from dq_assets.batches.conflicts import retried
from dq_assets.model import sql
from dq_assets.model.columns.schema_changes import drift, grown
from dq_assets.model.columns.types import storable_schema
from dq_assets.model.errors import DataError
from dq_assets.model.privacy.masking import mask, to_json
from dq_assets.model.queries.measure import python_rows
from dq_assets.model.queries.relation import Relation
from dq_assets.model.records.batch import WATCH_PREFIX, Batch, Origin
from dq_assets.model.result import Result
from dq_assets.model.scope import AuditSubject
from dq_assets.model.table import Rule, TableSpec
from dq_assets.project.session import Session, open_existing, open_session
from dq_assets.project.workspace import Workspace
from dq_assets.tables.base import Removal, TableVersion, Write
from dq_assets.tables.committed_batches import landed_as

log = logging.getLogger("dq_assets")
RULES, BATCH, AT = "_dq_rules", "_dq_batch", "_dq_quarantined_at"
_OWN_FIELDS = [(RULES, pa.list_(pa.string())), (BATCH, pa.string()), (AT, pa.timestamp("us", "UTC"))]


def routed_rules(table: TableSpec, origin: Origin, results: Iterable[Result]) -> list[Rule]:
    """Return the rules whose failing rows go to quarantine, given their results on a batch."""
    if origin is Origin.REPLAY:  # a row comes back only if it passes by itself, whatever `mostly` allows a batch
        broken = [result for result in results if result.failing_rows]
    else:
        broken = [result for result in results if result.has_failed and table.mode == "enforce"]
    ids = {result.id for result in broken if origin.quarantines(result.severity)}
    rules = [rule for rule in table.rules if rule.id in ids]
    return [replace(rule, mostly=Decimal(1)) for rule in rules] if origin is Origin.REPLAY else rules


def split(session: Session, subject: AuditSubject, rules: Sequence[Rule]) -> tuple[Relation, Relation]:
    """Return the new rows that pass all these rules, and the other rows with the column RULES."""
    rows = subject.new
    flags = [sql.holds(failing_rows(subject, rule, session.planner)) for rule in rules]
    names = [f"_dq_broke{number}" for number in range(len(rules))]
    # Each row is judged once and the verdict kept, so even a rule that calls now() puts it on exactly one side.
    flagged = session.engine.materialize(rows.name, rows.select(exp.Star(), *map(sql.named, flags, names)))
    broke_any = sql.any_of(*map(sql.column, names))
    ids = [exp.If(this=sql.column(name), true=sql.literal(rule.id)) for name, rule in zip(names, rules, strict=True)]
    broken = sql.call("list_sort", sql.call("list_distinct", exp.Array(expressions=ids)))  # drops the NULLs
    kept = flagged.filter(sql.negate(broke_any)).project(rows.schema)
    return (
        kept.shown_as(rows.select(where=sql.negate(sql.any_of(*flags)))),
        flagged.filter(broke_any).project(rows.schema.append(pa.field(*_OWN_FIELDS[0])), {RULES: broken}),
    )


def not_a_copy() -> exp.Expr:
    """Return a condition that leaves out the copies of rows from a watched table, which are still in that table."""
    return sql.negate(exp.Like(this=sql.column(BATCH), expression=sql.literal(f"{WATCH_PREFIX}%")))


def of_batch(batch_id: str) -> exp.Expr:
    return sql.compare(sql.column(BATCH), exp.EQ, sql.literal(batch_id))


def rows_from(*batch_ids: str) -> Removal:
    ids = [sql.literal(one) for one in batch_ids]
    return Removal(matching=lambda rows: sql.is_in(sql.column(BATCH), ids) if ids else exp.false())


def replaced(session: Session, base: TableVersion | None, removal: Removal | None) -> Relation | None:
    """Return the quarantined rows that a removal takes out, or None if there are none."""
    rows = removal.removed(base.rows(removal.span)) if base and removal else None
    return rows if rows and session.count(rows) else None


def data_columns(quarantined: Relation) -> Relation:
    return quarantined.project(pa.schema([field for field in quarantined.schema if not field.name.startswith("_dq_")]))


def with_own_columns(schema: pa.Schema) -> pa.Schema:
    return pa.schema([*(field for field in storable_schema(schema) if field.name != RULES), *_OWN_FIELDS])


def write(
    session: Session, base: TableVersion | None, batch_id: str, rows: Relation | None, removal: Removal | None
) -> str | None:
    """Add a batch's rows, in place of the quarantined rows that it replaces. Returns the version afterwards."""
    if rows is None:
        if base is None or (stale := replaced(session, base, removal)) is None:
            return base.version if base else None
        change = Write(batch_id, stale.filter(exp.false()), base.schema, removal)
    else:
        own_values = {BATCH: sql.literal(batch_id), AT: sql.literal(session.now)}
        added = rows.project(with_own_columns(rows.schema), own_values)
        change = Write(batch_id, added, holding_both(base.schema, added.schema) if base else added.schema, removal)
    return session.workspace.writer_of(session.table.quarantine_name).commit(
        session.table.quarantine_name, base, change, session.engine
    )


def holding_both(old: pa.Schema, new: pa.Schema) -> pa.Schema:
    """Return a schema that loses no value of either schema: a column whose types disagree becomes text."""
    clashing = {c.column for c in drift(old, new) if c.kind == "retyped"}
    return pa.schema([field.with_type(pa.string()) if field.name in clashing else field for field in grown(old, new)])


def listing(workspace: Workspace, name: str, limit: int, *, show_values: bool) -> tuple[list[dict[str, object]], int]:
    """Return the newest quarantined rows, masked unless values are asked for, and the number of all of them."""
    table = workspace.rulebook.known(name)
    with open_session(workspace, table) as session:
        quarantined = session.source.open(table.quarantine_name)
        if quarantined is None:
            return [], 0
        rows = quarantined.rows()
        newest = rows.select().order_by(exp.Ordered(this=sql.column(AT), desc=True)).limit(limit)
        found, total = python_rows(session.engine.run(newest)), session.count(rows)
    table = workspace.shown_table(table, rows.schema)

    def shown(column: str, value: object) -> object:
        if column == RULES:
            return value
        return to_json(value) if show_values or column in (BATCH, AT) or table.shows(column) else mask(value)

    return [{column: shown(column, value) for column, value in row.items()} for row in found], total


def undo(workspace: Workspace, table: TableSpec, batch: Batch) -> None:
    """Remove the batch's quarantined rows, and put back those that they replaced. A second call does nothing."""
    source, name, undoing = workspace.source_of(table.name), table.quarantine_name, f"undo-{batch.id}"

    def attempt() -> None:
        base = source.open(name)
        made = landed_as(base, batch.id)
        if base is None or made is None or landed_as(base, undoing):
            return
        with open_session(workspace, table) as session:
            back = _rows_replaced_by(session, batch, made) or base.rows().filter(exp.false())
            change = Write(undoing, back.project(base.schema), base.schema, rows_from(batch.id))
            workspace.writer_of(name).commit(name, base, change, session.engine)

    retried(name, attempt)


def _rows_replaced_by(session: Session, batch: Batch, made: str) -> Relation | None:
    workspace, table = session.workspace, session.table
    if batch.held_file:
        return session.workspace.writer_of(table.name).read_held_rows(table.name, batch.held_file)
    if batch.quarantine_version is None:
        return None
    try:  # no copy was kept: it replaced nothing, or its commit came after it was abandoned
        before, after = (
            open_existing(workspace, table.quarantine_name, version).rows()
            for version in (batch.quarantine_version, made)
        )
    except DataError:
        return None
    lost = session.count(before) + batch.quarantined_rows - session.count(after)
    return before.project(after.schema).without(after) if lost else None


def redo(workspace: Workspace, table: TableSpec, batch: Batch) -> str | None:
    """Restore the quarantined rows of a batch that landed after its undo. Returns the quarantine's version for it."""
    source, name = workspace.source_of(table.name), table.quarantine_name
    undoing, redoing = f"undo-{batch.id}", f"redo-{batch.id}"

    def written(base: TableVersion, commit_id: str) -> Relation:
        return open_existing(workspace, name, base.commit_of(commit_id)).written_by(commit_id).project(base.schema)

    def attempt() -> str | None:
        base = source.open(name)
        if base is None or landed_as(base, redoing) or not landed_as(base, undoing):
            return landed_as(base, redoing) or landed_as(base, batch.id) or batch.quarantine_version
        if not base.commit_of(batch.id):
            log.warning("batch %s landed late, and the snapshot with its quarantined rows has expired", batch.id)
            return base.version
        rows = base.rows().without(written(base, undoing)).union(written(base, batch.id))
        with open_session(workspace, table) as session:
            return workspace.writer_of(name).commit(
                name, base, Write(redoing, rows, base.schema, Removal()), session.engine
            )

    return retried(name, attempt)


def drop_replaced(workspace: Workspace, table: TableSpec, batch: Batch) -> None:
    """Delete the copy of the quarantined rows that a settled batch replaced."""
    if batch.held_file:
        with suppress(DataError):  # dq cleanup removes it
            workspace.writer_of(table.name).drop_held_rows(table.name, batch.held_file)
