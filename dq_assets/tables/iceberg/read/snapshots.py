"""Reads a snapshot's summary: what its commit did, and which of our batches made it."""

from uuid import NAMESPACE_OID, UUID, uuid5

from pyiceberg.table.snapshots import Operation, Snapshot

BATCH_PROPERTY = "dq.batch-id"
# On a snapshot that a promotion made: the branch or wap.id whose files it adds.
BRANCH_PROPERTY = "dq.branch"
# On the snapshot of a batch with an idempotency key: its hash, and how many rows the batch brought.
KEY_PROPERTY, NEW_ROWS_PROPERTY = "dq.key", "dq.new-records"
# On a snapshot that took the place of others when rows were erased: their ids.
REPLACES_PROPERTY = "dq.replaces"


def operation(snapshot: Snapshot) -> Operation:
    return snapshot.summary.operation if snapshot.summary else Operation.OVERWRITE


def stated_count(snapshot: Snapshot | None, key: str) -> int | None:
    text = snapshot.summary.additional_properties.get(key, "") if snapshot and snapshot.summary else ""
    return int(text) if str(text).isdecimal() else None


def summary_count(snapshot: Snapshot | None, key: str) -> int:
    return stated_count(snapshot, key) or 0


def stated_added_rows(snapshot: Snapshot, parent: Snapshot | None) -> int | None:
    """Return how many rows a commit added, or None if its summary does not show that."""
    if (stated := stated_count(snapshot, "added-records")) is not None:
        return stated
    before, after = stated_count(parent, "total-records"), stated_count(snapshot, "total-records")
    # Writers leave out a count of zero.
    return 0 if before is not None and after == before - summary_count(snapshot, "deleted-records") else None


def write_id(batch_id: str) -> UUID:
    """Return the UUID that stands in the name of each file of a batch's new rows."""
    return uuid5(NAMESPACE_OID, batch_id)


def batch_of(snapshot: Snapshot) -> str | None:
    return snapshot.summary.additional_properties.get(BATCH_PROPERTY) if snapshot.summary else None


def versions_of(snapshot: Snapshot) -> list[str]:
    """Return the snapshot's id, and the ids of the snapshots that it replaced when rows were erased."""
    earlier = snapshot.summary.additional_properties.get(REPLACES_PROPERTY, "") if snapshot.summary else ""
    return [str(snapshot.snapshot_id), *earlier.split()]
