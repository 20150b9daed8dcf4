"""Writes what became of a batch to the store. Each function runs inside the caller's transaction."""

from collections import defaultdict
from datetime import datetime

import pyarrow as pa

from dq_assets.model.batch import Batch, BatchState, Hold
from dq_assets.model.result import Report, Status
from dq_assets.model.severity import Severity
from dq_assets.store.states import Finding
from dq_assets.store.store import Records


def record_held(records: Records, batch: Batch, report: Report) -> Batch:
    batch = records.batches.add(batch, report)
    _end_superseded(records, batch, batch.created_at)
    reason = batch.held_for or ""
    records.holds.add(
        Hold(batch.table, partition, batch.id, reason, batch.created_at) for partition in batch.partitions
    )
    records.events.add(batch.table, batch.partitions[-1:], "judged", batch.id, batch.run_id)
    return batch


def record_published(records: Records, batch: Batch, report: Report, schema: pa.Schema, now: datetime) -> None:
    """`batch` is already in the store as pending; `schema` is the table's, now that it has landed."""
    records.batches.update(
        batch.id, state=BatchState.PUBLISHED, version=batch.version, quarantine_version=batch.quarantine_version
    )
    _end_superseded(records, batch, now)
    if batch.releases:
        records.batches.update(batch.releases, state=BatchState.RELEASED)
        records.holds.close(batch.releases, now)
    record_findings(records, batch, report)
    records.states.set(
        batch.table,
        accepted_schema=schema,
        accepted_breaks=None,
        audited_version=batch.version,
        audited_at=now,
        last_batch_id=batch.id,
    )
    records.events.add(batch.table, batch.partitions, "changed", batch.id, batch.run_id)


def _end_superseded(records: Records, batch: Batch, now: datetime) -> None:
    for earlier in batch.supersedes:
        records.batches.update(earlier, state=BatchState.SUPERSEDED)
        records.holds.close(earlier, now)


def record_findings(records: Records, batch: Batch, report: Report) -> None:
    """Bring what is known to be wrong with the published rows up to date."""
    if batch.write == "replace":
        for partition in batch.partitions:
            records.findings.clear(batch.table, partition)
    cleared: dict[str, list[str]] = defaultdict(list)
    for result in report:
        # Rows that went to quarantine are not among the published ones.
        set_aside = (
            batch.quarantined_rows
            and result.status is Status.FAIL
            and (
                result.severity is Severity.QUARANTINE
                or (batch.origin == "replay" and result.severity is Severity.BLOCK)
            )
        )
        for partition, status in result.by_partition.items():
            if status is Status.PASS or set_aside:
                cleared[partition].append(result.id)
            elif status is not Status.SKIPPED:
                finding = Finding(batch.table, partition, result.id, batch.id, status, result.severity, result.message)
                records.findings.put(finding)
    # A replay judges a few rows, which says nothing about the rest of their partitions.
    for partition, rule_ids in cleared.items() if batch.origin != "replay" else ():
        records.findings.clear(batch.table, partition, rule_ids)
