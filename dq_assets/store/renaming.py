"""Moves all that the store has of a table to another name of the same table."""

import sqlalchemy as sa

from dq_assets.store.queries import Queries
from dq_assets.store.schema import failures, holds, incidents, metadata, mutes, table_states


class Renaming(Queries):
    def names(self) -> set[str]:
        """Return the folded names of the tables that have a state or have had a hold."""
        return set(self._connection.scalars(sa.union(sa.select(table_states.c.table), sa.select(holds.c.table))))

    def move(self, old: str, new: str) -> None:
        """Give the records of `old` to `new`. Where both have one under the same key, that of `old` is kept."""
        query = sa.select(failures.c.number, failures.c.body).where(failures.c.table == old)
        for number, body in self._connection.execute(query).all():
            renamed = body | {"table": new, "rule_id": _rule_id(body["rule_id"], old, new)}
            self._connection.execute(failures.update().where(failures.c.number == number).values(body=renamed))
        for id_, body in self._connection.execute(
            sa.select(incidents.c.id, incidents.c.body).where(incidents.c.table == old)
        ).all():
            self._connection.execute(incidents.update().where(incidents.c.id == id_).values(body=body | {"table": new}))
        self._connection.execute(mutes.update().where(sa.func.lower(mutes.c.pattern) == old).values(pattern=new))
        for table in metadata.sorted_tables:
            # A description is found under any name of its table.
            if "table" in table.c and table.name != "descriptions":
                self._move_rows(table, old, new)

    def _move_rows(self, table: sa.Table, old: str, new: str) -> None:
        is_old = table.c.table == old
        if "rule_id" in table.c:
            for id_ in self._connection.scalars(sa.select(table.c.rule_id).where(is_old).distinct()).all():
                if id_ and (renamed := _rule_id(id_, old, new)) != id_:
                    self._connection.execute(
                        table.update().where(is_old, table.c.rule_id == id_).values(rule_id=renamed)
                    )
        if table.c.table.primary_key or table.c.table.unique:
            other = table.alias()
            rest = [one for one in table.primary_key if one.key != "table" and not table.c.table.unique]
            clash = sa.exists().where(other.c.table == old, *(other.c[one.key] == one for one in rest))
            self._delete(table, table.c.table == new, clash)
        self._connection.execute(table.update().where(is_old).values(table=new))


def _rule_id(id_: str, old: str, new: str) -> str:
    """Return a rule's id under the table's new name, with which a derived id starts."""
    return new + id_[len(old) :] if id_.lower().startswith(f"{old}.") else id_
