"""Puts a table back as one of its batches left it."""

from collections.abc import Mapping
from dataclasses import dataclass

from dq_assets.model.batch import Batch, BatchState
from dq_assets.model.clock import current_time
from dq_assets.model.errors import DataError
from dq_assets.model.result import Report
from dq_assets.model.table import TableSpec
from dq_assets.store.store import Records
from dq_assets.tables.base import Removal
from dq_assets.workflows import quarantine
from dq_assets.workflows.batch_rows import find_batch
from dq_assets.workflows.exported import reports_of
from dq_assets.workflows.overrides import override
from dq_assets.workflows.recording import end_repaired_holds, record_findings
from dq_assets.workflows.recovery import exclusive
from dq_assets.workflows.session import open_existing, open_session
from dq_assets.workflows.workspace import Workspace


@dataclass(frozen=True)
class Rollback:
    target: Batch
    undone: list[Batch]
    # Batches that an earlier rollback had undone.
    restored: list[Batch]


def rollback(
    workspace: Workspace, name: str, batch_id: str, reason: str, who: str | None = None, *, force: bool = False
) -> Rollback:
    """Undo every later batch, in all partitions, and its quarantine. Rolling back to an undone batch restores it."""
    table, now = workspace.catalogue.known(name), current_time(None)
    record = override(table, "rollback", batch_id, reason, who, now)
    with exclusive(workspace, table, now):
        with workspace.store.read() as records:
            landed = records.batches.of(table.name, BatchState.PUBLISHED, BatchState.ROLLED_BACK)
        target = _target(find_batch(workspace, batch_id), landed, table)
        then = open_existing(workspace, table.name, target.version)
        current = open_existing(workspace, table.name)
        foreign = current.foreign_commits_since(then.version)
        if foreign and not force:
            raise DataError(
                f"other writers made {foreign} commits to {table.name} after batch {target.id}, "
                "and a rollback would undo those too; add --force to go ahead"
            )
        restored = [b for b in landed if b.state is BatchState.ROLLED_BACK and then.commit_of(b.id)]
        # After an earlier rollback, a batch older than the target can stand on another line of history.
        undone = [
            batch
            for batch in landed
            if batch.state is BatchState.PUBLISHED
            and (batch.number > target.number or (current.commit_of(batch.id) and not then.commit_of(batch.id)))
        ]
        reports = reports_of(workspace, landed)
        source = workspace.source_of(table.name)
        if target.quarantine_version:
            open_existing(workspace, table.quarantine_name, target.quarantine_version)  # refuses if it has expired
        source.restore(table.name, target.version)
        _restore_quarantine(workspace, table, target)
        with workspace.store.write() as records:
            records.overrides.add(record)
            for batches, state in ((undone, BatchState.ROLLED_BACK), (restored, BatchState.PUBLISHED)):
                for batch in batches:
                    records.batches.update(batch.id, state=state)
            _restore_findings(records, table, target, reports)
            end_repaired_holds(records, table, now)
            records.states.set(
                table.name,
                accepted_schema=then.schema,
                accepted_breaks=None,
                seen_schema=then.schema,
                bookmark=then.bookmark,
                audited_version=then.version,
                audited_at=now,
                last_batch_id=target.id,
            )
            changed = {partition for batch in undone + restored for partition in batch.partitions}
            records.events.add(table.name, sorted(changed or target.partitions), "changed")
    return Rollback(target, undone, restored)


def _restore_findings(records: Records, table: TableSpec, target: Batch, reports: Mapping[str, Report]) -> None:
    """Those of published batches are worked out again. Those of other writers' earlier rows stay as they are."""
    origins = {one.batch_id: records.batches.get(one.batch_id) for one in records.findings.of(table.name)}
    kept = [
        finding
        for finding in records.findings.of(table.name)
        if (batch := origins[finding.batch_id])
        and batch.in_place
        and (batch.origin == "schedule" or batch.number < target.number)
    ]
    records.findings.clear(table.name)
    for batch in reversed(records.batches.of(table.name, BatchState.PUBLISHED)):
        record_findings(records, table, batch, reports[batch.id])
    for finding in kept:
        records.findings.put(finding)


def _restore_quarantine(workspace: Workspace, table: TableSpec, target: Batch) -> None:
    source = workspace.source_of(table.name)
    if target.quarantine_version:
        source.restore(table.quarantine_name, target.quarantine_version)
    elif set_aside := source.open(table.quarantine_name):
        # Emptied, not dropped, so that its history can bring the rows back.
        with open_session(workspace, table) as session:
            quarantine.write(session, set_aside, f"rollback-to-{target.id}", None, Removal())


def _target(named: Batch, landed: list[Batch], table: TableSpec) -> Batch:
    if named.table != table.name.lower():
        raise DataError(f"batch {named.id} belongs to {named.table}, not {table.name}; see dq batches {table.name}")
    for batch in landed:
        if named.id in (batch.id, batch.releases):
            return batch
    raise DataError(f"batch {named.id} is {named.state} and was never published; see dq batches {table.name}")
