"""Which batches landed last. It is a table property, set by each commit, so it outlasts their snapshots."""

from collections.abc import Mapping

from dq_assets.tables.base import TableVersion

# Not under "dq.", where properties are settings.
PROPERTY = "dq-assets.recent-batches"
# A project settles its last batch before it writes another, so only other projects' batches can push that one out.
KEPT = 32


def receipts(properties: Mapping[str, str]) -> dict[str, str]:
    """The version that each batch made, by its id, oldest first."""
    pairs = (one.rpartition(":") for one in properties.get(PROPERTY, "").split())
    return {batch_id: version for batch_id, _, version in pairs}


def with_receipt(properties: Mapping[str, str], batch_id: str, version: str) -> dict[str, str]:
    earlier = [f"{other}:{made}" for other, made in receipts(properties).items() if other != batch_id]
    return {PROPERTY: " ".join([*earlier, f"{batch_id}:{version}"][-KEPT:])}


def landed_as(current: TableVersion | None, batch_id: str) -> str | None:
    """The version that a batch made, even if that has since expired or been rolled back."""
    return (receipts(current.properties).get(batch_id) or current.commit_of(batch_id)) if current else None
