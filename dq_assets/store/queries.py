"""Has the base class of each group of queries, and splits long lists of parameters into pages."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from dq_assets.store.schema import Name, keys

Item = TypeVar("Item")
# Well within what a database takes as the parameters of one statement.
PAGE = 5_000
# Building a statement costs more than running it, so those that run for every table are built once.
TABLE = sa.bindparam("table_name", type_=Name)
_VALUE = sa.select(keys.c.value).where(keys.c.name == sa.bindparam("name"))


def pages(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[first : first + PAGE] for first in range(0, len(items), PAGE))


def _insert(dialect: str, into: sa.Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(into) if dialect == "sqlite" else postgresql.insert(into)


@cache
def _insert_or_update(dialect: str, into: sa.Table, names: tuple[str, ...]) -> sa.Insert:
    insert = _insert(dialect, into)
    values = {name: insert.excluded[name] for name in names}
    return insert.on_conflict_do_update(index_elements=list(into.primary_key), set_=values)


@cache
def _insert_or_add(dialect: str, into: sa.Table, by: tuple[str, ...], names: tuple[str, ...]) -> sa.Insert:
    insert = _insert(dialect, into)
    sums = {name: into.c[name] + insert.excluded[name] for name in names if name not in by}
    return insert.on_conflict_do_update(index_elements=by, set_=sums)


class Queries:
    """A group of queries that run in one open transaction."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    def _rows(self, query: sa.Executable, **parameters: Any) -> list[dict[str, Any]]:
        result = self._connection.execute(query, parameters)
        names = list(result.keys())
        return [dict(zip(names, row, strict=True)) for row in result.all()]

    def _value(self, name: str) -> str | None:
        value: str | None = self._connection.scalar(_VALUE, {"name": name})
        return value

    def _insert(self, into: sa.Table) -> sqlite.Insert | postgresql.Insert:
        return _insert(self._connection.dialect.name, into)

    def _add_rows(self, into: sa.Table, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:  # an empty list would insert one row of defaults
            self._connection.execute(into.insert(), rows)

    def _update(self, table: sa.Table, /, *conditions: sa.ColumnElement[bool], **values: Any) -> int:
        """Set these columns on the rows that meet the conditions, and return how many rows those are."""
        return self._connection.execute(table.update().where(*conditions).values(values)).rowcount

    def _delete(self, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> int:
        """Delete the rows that meet the conditions, and return their number."""
        return self._connection.execute(table.delete().where(*conditions)).rowcount

    def _upsert(self, into: sa.Table, /, **values: Any) -> None:
        """Insert, or set just these columns on the row with the same primary key."""
        self._connection.execute(_insert_or_update(self._connection.dialect.name, into, tuple(values)), values)

    def _increase(self, into: sa.Table, by: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
        """Insert each row, or add its numbers to those of the row that has the same values in the columns `by`."""
        if rows:
            self._connection.execute(_insert_or_add(self._connection.dialect.name, into, (*by,), (*rows[0],)), rows)
