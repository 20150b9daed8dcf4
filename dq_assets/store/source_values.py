"""Keeps what sources remember from one run to the next, as text under keys of their own choosing."""

from collections.abc import Collection, Mapping
from datetime import datetime

import sqlalchemy as sa

from dq_assets.model.records.backoff import BACKOFF_KEY, Backoff
from dq_assets.store.queries import Queries, pages
from dq_assets.store.schema import Name, metadata
from dq_assets.tables.source_state import COMPARED_KEY, UNREAD_KEY

source_values = sa.Table(
    "source_values",
    metadata,
    sa.Column("source", Name, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)


class SourceValues(Queries):
    def get(self, source: str, keys: Collection[str]) -> dict[str, str]:
        query = sa.select(source_values.c.key, source_values.c.value).where(source_values.c.source == source)
        found = (self._connection.execute(query.where(source_values.c.key.in_(page))) for page in pages(list(keys)))
        return {row.key: row.value for rows in found for row in rows}

    def put(self, source: str, key: str, value: str) -> None:
        self._upsert(source_values, source=source, key=key, value=value)

    def put_all(self, source: str, values: Mapping[str, str]) -> None:
        insert = self._insert(source_values)
        upsert = insert.on_conflict_do_update(index_elements=["source", "key"], set_={"value": insert.excluded.value})
        self._connection.execute(upsert, [{"source": source, "key": key, "value": values[key]} for key in values])

    def unread(self, source: str) -> dict[str, str]:
        """Return, by folded table name, why the source has yet to read some of a table's rows."""
        return self.under(source, UNREAD_KEY)

    def compared(self, source: str) -> dict[str, datetime]:
        """Return, for each table whose last scan read only its recent rows, when the older ones were compared."""
        return {table: datetime.fromisoformat(at) for table, at in self.under(source, COMPARED_KEY).items()}

    def under(self, source: str, prefix: str) -> dict[str, str]:
        """Return the values whose keys start with `prefix`, by the rest of their keys."""
        is_wanted = source_values.c.key.startswith(prefix)
        rows = self._connection.execute(sa.select(source_values).where(source_values.c.source == source, is_wanted))
        return {row.key.removeprefix(prefix): row.value for row in rows}

    def backoff(self, source: str) -> Backoff | None:
        kept = self.get(source, [BACKOFF_KEY]).get(BACKOFF_KEY)
        return Backoff.model_validate_json(kept) if kept else None

    def keep_backoff(self, source: str, backoff: Backoff | None) -> None:
        if backoff:
            self.put(source, BACKOFF_KEY, backoff.model_dump_json())
        else:
            self.remove(source, BACKOFF_KEY)

    def remove(self, source: str, key: str) -> None:
        self._delete(source_values, source_values.c.source == source, source_values.c.key == key)
