"""Discards a held batch or accepts a new schema, and records who did so, when and why."""

from dataclasses import replace

import pyarrow as pa

from dq_assets.batches.batch_rows import find_batch
from dq_assets.batches.recording import end_repaired_holds, override
from dq_assets.batches.recovery import exclusive
from dq_assets.model.clock import current_time
from dq_assets.model.columns.schema_changes import Change, drift_with_renames
from dq_assets.model.columns.types import storable_schema
from dq_assets.model.errors import DataError
from dq_assets.model.partition import WHOLE
from dq_assets.model.records.batch import Batch, BatchState
from dq_assets.model.table import TableSpec
from dq_assets.project.workspace import Workspace
from dq_assets.store.states import TableState
from dq_assets.tables.base import TableVersion


def still_held(workspace: Workspace, batch_id: str, action: str) -> Batch:
    """Return the batch, or raise DataError if it is not held."""
    batch = find_batch(workspace, batch_id)
    if batch.state is BatchState.SUPERSEDED:
        raise DataError(f"a later batch has superseded {batch.id} ({batch.label}), so there is nothing to {action}")
    if batch.state is not BatchState.HELD:
        raise DataError(f"batch {batch.id} ({batch.label}) is {batch.state}, not held, so there is nothing to {action}")
    return batch


def discard(workspace: Workspace, batch_id: str, reason: str, who: str | None = None) -> Batch:
    """Drop a held batch. Readers and dependants go on with the last good version."""
    table, now = workspace.rulebook.known(find_batch(workspace, batch_id).table), current_time(None)
    with exclusive(workspace, table, now):
        held = still_held(workspace, batch_id, "discard")
        if held.in_place:
            raise DataError(
                f"the rows of batch {held.id} are already in {table.name}, which is never modified from here; "
                f"have its writer remove them, or run dq release {held.id}"
            )
        with workspace.store.write() as records:
            records.overrides.add(override(table, "discard", held.id, reason, who, now))
            records.batches.update(held.id, state=BatchState.DISCARDED, held_file=None)
            records.holds.close(held.id, now)
            records.events.add(table.name, held.partitions[-1:], "judged")
        if held.held_file:
            workspace.writer_of(table.name).drop_held_rows(table.name, held.held_file)
    return replace(held, state=BatchState.DISCARDED, held_file=None)


def accept_schema(workspace: Workspace, name: str, reason: str, who: str | None = None) -> list[Change]:
    """Accept the breaking changes of another writer, or else of the newest batch that has any, and return them."""
    table, now = workspace.rulebook.known(name), current_time(None)
    with exclusive(workspace, table, now):
        opened = workspace.source_of(table.name).open(table.name)
        if opened is None:
            raise DataError(f"{table.name} has no schema yet, so there is nothing to accept")
        with workspace.store.write() as records:
            state = records.states.get(table.name)
            last = records.batches.of(table.name, BatchState.PUBLISHED, limit=1)
            offers = sorted(records.batches.of(table.name, BatchState.HELD) + last, key=lambda batch: -batch.number)
            batch_id, new, changes = _first_break(table, state, opened, offers)
            records.overrides.add(override(table, "accept-schema", batch_id, reason, who, now))
            # The table itself changes with the next batch that is published.
            pending = [change.column for change in changes] if batch_id else None
            records.states.accept_schema(table.name, storable_schema(new), pending)
            records.findings.supersede(table.name, WHOLE, [r.id for r in table.rules if r.check.judges_schema_break])
            end_repaired_holds(records, table, now)
    return changes


def _first_break(
    table: TableSpec, state: TableState, opened: TableVersion, offers: list[Batch]
) -> tuple[str | None, pa.Schema, list[Change]]:
    """Return the batch that breaks the schema (None for the table itself), with its schema and its changes."""
    current = opened.schema
    steps = [(None, state.accepted_schema, current)] if state.accepted_schema and not state.accepted_breaks else []
    for batch_id, old, new in (*steps, *((one.id, current, one.schema) for one in offers if not one.in_place)):
        if changes := [change for change in drift_with_renames(old, new, opened.renamed_columns) if change.breaks]:
            return batch_id, new, changes
    raise DataError(f"neither {table.name} nor a batch for it breaks its schema, so there is nothing to accept")
