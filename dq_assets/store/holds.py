"""Keeps the holds, the overrides that people made, and the rollbacks that are under way."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import datetime

import sqlalchemy as sa
from pydantic import TypeAdapter

from dq_assets.model.names import TableName
from dq_assets.model.records.batch import Hold, Override
from dq_assets.store.queries import TABLE, Queries, pages
from dq_assets.store.schema import holds, keys, overrides

_OPEN = (
    sa.select(*holds.c["table", "partition", "batch_id", "reason", "opened_at"])
    .where(holds.c.closed_at.is_(None))
    .order_by(holds.c.number)
)
_OPEN_OF_TABLE = _OPEN.where(holds.c.table == TABLE)


class Holds(Queries):
    def add(self, opened: Iterable[Hold]) -> None:
        self._add_rows(holds, [asdict(hold) for hold in opened])

    def open(self, table: str | None = None) -> list[Hold]:
        return [Hold(**row) for row in self._rows(_OPEN_OF_TABLE if table else _OPEN, table_name=table)]

    def reword(self, hold: Hold) -> None:
        """Save the new reason of an open hold."""
        same = (holds.c.batch_id == hold.batch_id, holds.c.partition == hold.partition, holds.c.closed_at.is_(None))
        self._update(holds, *same, reason=hold.reason)

    def ended_at(self, batch_ids: Iterable[str]) -> datetime | None:
        latest = sa.select(sa.func.max(holds.c.closed_at))
        moments = (self._connection.scalar(latest.where(holds.c.batch_id.in_(page))) for page in pages(list(batch_ids)))
        return max(filter(None, moments), default=None)

    def close(self, batch_id: str, at: datetime, partition: str | None = None) -> None:
        """Close all of a batch's holds, or only the one on a partition."""
        query = holds.update().where(holds.c.batch_id == batch_id, holds.c.closed_at.is_(None)).values(closed_at=at)
        self._connection.execute(query if partition is None else query.where(holds.c.partition == partition))


@dataclass(frozen=True)
class Rewind:
    """A rollback that has begun. Batches are named by their ids."""

    override: Override
    target: str
    undone: list[str]
    restored: list[str]


def _rewind_key(table: str) -> str:
    return f"rewind {TableName(table)}"


class Overrides(Queries):
    def add(self, override: Override) -> None:
        self._connection.execute(overrides.insert().values(asdict(override)))

    def of(self, table: str | None = None) -> list[Override]:
        """Return the overrides of one table or of all, newest first."""
        query = sa.select(*(column for column in overrides.c if column.name != "number"))
        query = query.order_by(overrides.c.number.desc())
        return [Override(**row) for row in self._rows(query.where(overrides.c.table == table) if table else query)]

    def begin_rewind(self, rewind: Rewind) -> None:
        text = TypeAdapter(Rewind).dump_json(rewind).decode()
        self._upsert(keys, name=_rewind_key(rewind.override.table), value=text)

    def rewind_of(self, table: str) -> Rewind | None:
        text = self._value(_rewind_key(table))
        return TypeAdapter(Rewind).validate_json(text) if text else None

    def end_rewind(self, table: str) -> None:
        self._delete(keys, keys.c.name == _rewind_key(table))
