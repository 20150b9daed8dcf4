"""Keeps a few stray rows from replacing a partition that nobody named."""

from contextlib import suppress

from dq_assets.gate.retries import count_shared
from dq_assets.gate.staging import StagedWrite, same_keys
from dq_assets.gate.superseding import superseded
from dq_assets.model.errors import DataError
from dq_assets.model.queries.relation import Relation
from dq_assets.model.wording import counted

# With this share of the stored number of rows, the data is a reload, even if it changes every row.
RELOAD_SHARE = 0.9


def require_reload(staged: StagedWrite) -> None:
    """Raise DataError if a partition that nobody named would shrink, and lose most of its stored or held rows."""
    session, request = staged.session, staged.request
    if request.write != "replace" or not request.guessed_partition:
        return
    offered = session.count(staged.rows)
    if loss := _stored_loss(staged, offered) or _held_loss(staged, offered):
        raise DataError(
            f"{staged.table.name} {request.partition} has {loss}, and the data would replace them with {offered:,}; "
            "nobody named that partition, so it was left as it is; to replace it, publish its rows with "
            f"--partition {request.partition}, or name a range that includes it"
        )


def _stored_loss(staged: StagedWrite, offered: int) -> str | None:
    if staged.base is None:
        return None
    stored = staged.removed()
    count = staged.session.count(stored)
    is_lost = offered < RELOAD_SHARE * count and 2 * _count_kept(staged, stored) < count
    return counted(count, "row") if is_lost else None


def _held_loss(staged: StagedWrite, offered: int) -> str | None:
    """Describe a much larger held batch that the rows would pass for the repair of."""
    ids = superseded(staged)
    with staged.session.workspace.store.read() as records:
        larger = [one for one in map(records.batches.get, ids) if one and one.input_rows > 2 * offered]
    return f"{counted(larger[0].input_rows, 'row')} in held batch {larger[0].id}" if larger else None


def _count_kept(staged: StagedWrite, stored: Relation) -> int:
    """Count the stored rows that the data has too, by the table's key if it has one."""
    if staged.table.key_in(staged.rows.schema):
        with suppress(DataError):  # the key is missing on one side, or its types differ
            return staged.session.count(same_keys(staged.session, staged.rows).removed(stored))
    return count_shared(staged.session, staged.rows, stored)
