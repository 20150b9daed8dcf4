"""Settles batches whose process ended, or lost the lake, between recording them and recording their commit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime

from dq_assets.model.batch import Batch, BatchState, Outcome
from dq_assets.model.errors import VersionGoneError
from dq_assets.model.table import TableSpec
from dq_assets.store.store import LOCK_SECONDS
from dq_assets.workflows.recording import record_published
from dq_assets.workflows.workspace import Workspace


@contextmanager
def exclusive(workspace: Workspace, table: TableSpec, now: datetime, wait: float = LOCK_SECONDS) -> Iterator[None]:
    """Sole use of a table, with whatever an earlier user left unfinished settled first."""
    with workspace.store.lock(table.name, wait):
        settle_pending(workspace, table, now)
        yield


def settle_pending(workspace: Workspace, table: TableSpec, now: datetime) -> None:
    """Only under the table's lock, where a pending batch cannot still be running."""
    with workspace.store.read() as records:
        pending = records.batches.of(table.name, BatchState.PENDING)
    for batch in pending:
        _settle(workspace, table, batch, now)


def _settle(workspace: Workspace, table: TableSpec, batch: Batch, now: datetime) -> None:
    source = workspace.source_of(table.name)
    current, quarantine = source.open(table.name), source.open(table.quarantine_name)
    version = current.commit_of(batch.id) if current else None
    quarantine_version = quarantine.commit_of(batch.id) if quarantine else None
    if current and version:
        try:
            as_left = source.open(table.name, version) or current
        except VersionGoneError:
            as_left = current
        landed = replace(batch, version=version, quarantine_version=quarantine_version or batch.quarantine_version)
        with workspace.store.write() as records:
            record_published(records, Outcome(landed, records.batches.report(batch.id)), table, as_left, now)
            if as_left.version != version:  # what others wrote since has yet to be audited
                records.states.set(table.name, bookmark=version)
        return
    if quarantine_version:
        source.restore(table.quarantine_name, batch.quarantine_version)
    with workspace.store.write() as records:
        records.batches.update(batch.id, state=BatchState.ABANDONED)
