"""The base of each group of queries."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite


class Queries:
    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def _rows(self, query: sa.Executable) -> list[dict[str, Any]]:
        return [dict(row) for row in self._connection.execute(query).mappings()]

    def _upsert(self, into: sa.Table, /, **values: Any) -> None:
        """Insert, or set just these columns on the row with the same primary key."""
        insert = (sqlite if self._connection.dialect.name == "sqlite" else postgresql).insert(into)
        self._connection.execute(
            insert.values(values).on_conflict_do_update(index_elements=list(into.primary_key), set_=values)
        )
