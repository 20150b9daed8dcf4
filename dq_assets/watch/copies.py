"""Copies a watched table's bad rows to its quarantine, each once however often it is read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from dq_assets.audit.partitions import has_undated
from dq_assets.batches import quarantine
from dq_assets.batches.conflicts import retried
from dq_assets.model import sql
from dq_assets.model.queries.relation import Relation, Stream, leaf
from dq_assets.model.scope import AuditSubject
from dq_assets.model.table import Rule
from dq_assets.project.session import Session
from dq_assets.tables.base import SourceWithSideLake, TableVersion
from dq_assets.tables.sql.by_content import ContentVersion


def copy_bad_rows(
    session: Session,
    current: TableVersion,
    subject: AuditSubject,
    rules: Sequence[Rule],
    batch_id: str,
    *,
    are_all_new: bool,
) -> int:
    """Copy the subject's rows that break these rules and have no copy yet, and return their number."""
    _, rows = quarantine.split(session, subject, rules)
    if not are_all_new and (base := session.source.open(session.table.quarantine_name)):
        session, rows = _beside_quarantine(session, rows)
        common = quarantine.holding_both(base.schema, rows.schema)
        schema = pa.schema([one for one in common if one.name.lower() in map(str.lower, rows.schema.names)])
        earlier = sql.negate(sql.any_of(quarantine.not_a_copy(), quarantine.of_batch(batch_id)))
        rows, copies = rows.project(schema), base.rows().filter(earlier).project(schema)
        # A scanned source reads equal rows again together. A commit can bring one, and leave its equals unread.
        if not isinstance(current, ContentVersion) and session.count(rows.also_in(copies)):
            is_dated = subject.partitions and not has_undated(subject.new, session.table, session.planner)
            span = session.span(subject.partitions if is_dated else None)
            unread = current.rows(span).without(subject.new.project(current.schema))
            copies = copies.without(quarantine.split(session, replace(subject, new=unread), rules)[1].project(schema))
        rows = session.engine.materialize(rows.name, rows.without(copies).select())
    with session.workspace.store.write() as records:
        records.states.begin_copy(session.table.name, session.now)
    count = session.count(rows)
    replace_copies(session, batch_id, rows if count else None)
    return count


def replace_copies(session: Session, batch_id: str, rows: Relation | None) -> None:
    """Write an audit's copies, in place of those that an earlier try of it left."""
    name, earlier = session.table.quarantine_name, quarantine.rows_from(batch_id)
    retried(name, lambda: quarantine.write(session, session.source.open(name), batch_id, rows, earlier))


def _beside_quarantine(session: Session, rows: Relation) -> tuple[Session, Relation]:
    """Return a session whose engine reads the quarantine where it lies, and the rows as that engine has them."""
    is_local = session.workspace.engine_of(session.table.name).name == "duckdb"
    if is_local or not isinstance(session.source, SourceWithSideLake):
        return session, rows

    def batches() -> Iterator[pa.RecordBatch]:
        yield from (batch.cast(rows.schema) for batch in session.engine.stream(rows.select()))

    local = session.renewed(session.now)
    local.use_engine("duckdb")
    return local, Relation(rows.name, leaf(Stream(sql.table(rows.name), rows.schema, batches)), rows.schema)
