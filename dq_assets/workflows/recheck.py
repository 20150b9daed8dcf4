"""Judges a table as it stands, without writing to it. This never ends a hold."""

from datetime import date, datetime

from dq_assets.audit.partitions import partitions_of
from dq_assets.model.batch import Batch, BatchState, Outcome
from dq_assets.model.partition import key_of
from dq_assets.model.result import Report
from dq_assets.model.scope import Subject
from dq_assets.workflows.gate import new_batch_id
from dq_assets.workflows.recording import record_findings
from dq_assets.workflows.recovery import exclusive
from dq_assets.workflows.session import open_existing, open_session
from dq_assets.workflows.workspace import Workspace


def recheck(
    workspace: Workspace,
    name: str,
    partition: date | str | None,
    run_id: str | None = None,
    now: datetime | None = None,
) -> Outcome:
    """One partition, by default the newest; or the whole of an unpartitioned table."""
    table = workspace.catalogue.usable(name)
    with open_session(workspace, table, now) as session, exclusive(workspace, table, session.now):
        current = open_existing(workspace, table.name)
        named = table.partition(partition)
        partitions = (named,) if named else partitions_of(current.rows(), table, session.planner)[-1:]
        rows = current.rows(session.span(partitions or None))
        with workspace.store.read() as records:
            state = records.states.get(table.name)
        subject = Subject(
            table,
            rows,
            session.now,
            session.other,
            partitions,
            standing=lambda wanted: None if wanted == (partitions or None) else current.rows(session.span(wanted)),
            fed_in_parts=table.write != "replace",
            accepted_schema=None if state.accepted_breaks else state.accepted_schema,
            offered_schema=current.schema,
        )
        report = Report(tuple(session.audit(subject, table.rules, current)))
        batch = Batch(
            new_batch_id(),
            table.name,
            BatchState.AUDITED,
            "recheck",
            session.now,
            (key_of(max(partitions, default=None)),),
            input_rows=session.count(rows),
            run_id=run_id,
            version=current.version,
            inputs=session.versions_read,
        )
        with workspace.store.write() as records:
            batch = records.batches.add(batch, report)
            record_findings(records, batch, report)
            records.events.add(table.name, batch.partitions, "judged", batch.id, run_id)
    return Outcome(batch, report)
