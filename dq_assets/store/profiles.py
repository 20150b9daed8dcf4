"""Keeps the profiles of periods, people's feedback on them, and the monitors' fixed reference windows."""

import json
import secrets
from collections.abc import Mapping
from datetime import datetime, tzinfo

import sqlalchemy as sa

from dq_assets.model.partition import Partition
from dq_assets.model.records.batch import BatchState
from dq_assets.model.records.history import Mark, Reference
from dq_assets.model.records.profile import Profile
from dq_assets.store.queries import TABLE, Queries
from dq_assets.store.schema import batches, keys, marks, profiles, reference_windows

# A period keeps its last few totals, so that a rollback finds the one before.
KEPT_PER_PERIOD = 5
_VOID = (BatchState.PENDING, BatchState.ABANDONED, BatchState.ROLLED_BACK)
WITH_BATCHES = profiles.outerjoin(batches, batches.c.id == profiles.c.batch_id)
# For a profile in that join: the rows that it counts are in the table.
IS_IN_TABLE = batches.c.state.is_(None) | batches.c.state.not_in(_VOID)
# Profiles with their periods, by the period's key and the stored text.
Parsed = dict[tuple[str, str], tuple[Partition, Profile]]

_OF_TABLE = profiles.c.table == TABLE
_IN_SPAN = profiles.c.start.between(sa.bindparam("first"), sa.bindparam("last"))
# The number of each period's newest profile whose batch is in the table.
_CURRENT = (
    sa.select(sa.func.max(profiles.c.number))
    .select_from(WITH_BATCHES)
    .where(_OF_TABLE, IS_IN_TABLE)
    .group_by(profiles.c.period)
    .correlate(None)
)
_IS_CURRENT_IN_SPAN = profiles.c.number.in_(_CURRENT.where(_IN_SPAN))
_LAST_BATCHES = sa.select(profiles.c.period, profiles.c.batch_id).where(_IS_CURRENT_IN_SPAN)
_BETWEEN = (
    sa.select(profiles.c.period, sa.cast(profiles.c.body, sa.Text))
    .where(_IS_CURRENT_IN_SPAN)
    .order_by(profiles.c.start)
)
_PLACE = sa.func.row_number().over(partition_by=profiles.c.period, order_by=profiles.c.number.desc())
_RANKED = sa.select(profiles.c.number, _PLACE.label("place")).where(_OF_TABLE, _IN_SPAN).subquery()
_PRUNE = profiles.delete().where(
    profiles.c.number.in_(sa.select(_RANKED.c.number).where(_RANKED.c.place > KEPT_PER_PERIOD))
)


class Profiles(Queries):
    def add(self, table: str, found: Mapping[Partition, Profile], batch_id: str | None) -> None:
        """Save each period's total so far. `batch_id` is None if the profiles were measured from the table."""
        if not found:
            return
        span = {"table_name": table, "first": min(found).start, "last": max(found).start}
        # A measurement holds the rows of the period's last batch, so it is undone with that batch.
        owners = {} if batch_id else {row["period"]: row["batch_id"] for row in self._rows(_LAST_BATCHES, **span)}
        rows = [
            {"table": table, "period": period.key, "start": period.start, "rows": profile.rows}
            | {"batch_id": owners.get(period.key, batch_id), "body": profile.to_dict()}
            for period, profile in found.items()
        ]
        self._connection.execute(profiles.insert(), rows)
        self._connection.execute(_PRUNE, span)

    def between(
        self, table: str, first: datetime, last: datetime, zone: tzinfo, parsed: Parsed | None = None
    ) -> dict[Partition, Profile]:
        """Return the periods' profiles, oldest first. Calls for one zone that share `parsed` parse each only once."""
        parsed = {} if parsed is None else parsed
        rows = self._connection.execute(_BETWEEN, {"table_name": table, "first": first, "last": last})
        stored = [(key, body) for key, body in rows]
        for key, body in set(stored) - parsed.keys():
            parsed[key, body] = Partition.from_key(key, zone), Profile.from_dict(json.loads(body))
        return dict(parsed[one] for one in stored)

    def latest(self, table: str, count: int, zone: tzinfo, parsed: Parsed | None = None) -> dict[Partition, Profile]:
        """Return the profiles of the newest periods, oldest first."""
        starts = sa.select(profiles.c.start).where(profiles.c.table == table).distinct()
        found = list(self._connection.scalars(starts.order_by(profiles.c.start.desc()).limit(count)))
        return self.between(table, found[-1], found[0], zone, parsed) if found else {}

    def recent_loads(self, table: str, count: int) -> list[Profile]:
        """Return the totals that the last writes left, newest first. Several may be of one period."""
        query = sa.select(profiles.c.body).select_from(WITH_BATCHES).order_by(profiles.c.number.desc()).limit(count)
        bodies = self._connection.scalars(query.where(profiles.c.table == table, IS_IN_TABLE))
        return [Profile.from_dict(body) for body in bodies]

    def batches(self, table: str) -> dict[str, str]:
        """Return the id of the last batch that added to each period, by the period's key."""
        current = (profiles.c.number.in_(_CURRENT), profiles.c.batch_id.is_not(None))
        query = sa.select(profiles.c.period, profiles.c.batch_id).where(*current)
        return {row["period"]: row["batch_id"] for row in self._rows(query, table_name=table)}

    def last_load(self, table: str, before: datetime) -> datetime | None:
        """Return the start of the newest period that has rows."""
        loaded = (profiles.c.table == table, profiles.c.rows > 0, profiles.c.start <= before)
        start: datetime | None = self._connection.scalar(sa.select(sa.func.max(profiles.c.start)).where(*loaded))
        return start

    def forget(self, table: str) -> None:
        self._delete(profiles, profiles.c.table == table)

    def forget_unaudited(self, table: str) -> None:
        self._delete(profiles, profiles.c.table == table, profiles.c.batch_id.is_(None))

    def mark(self, table: str, period: str, rule_id: str, kind: Mark) -> None:
        self._upsert(marks, table=table, period=period, rule_id=rule_id, kind=kind)

    def unmark(self, table: str, period: str, rule_id: str) -> None:
        self._delete(marks, marks.c.table == table, marks.c.period == period, marks.c.rule_id == rule_id)

    def marks(self, table: str) -> dict[tuple[str, str], Mark]:
        rows = self._rows(sa.select(marks).where(marks.c.table == table))
        return {(row["period"], row["rule_id"]): row["kind"] for row in rows}

    def references(self, table: str) -> dict[str, Reference]:
        rows = self._rows(sa.select(reference_windows).where(reference_windows.c.table == table))
        return {row["probe"]: row["body"] for row in rows}

    def fix_reference(self, table: str, probe: str, rule_id: str, reference: Reference) -> None:
        self._upsert(reference_windows, table=table, probe=probe, rule_id=rule_id, body=list(reference))

    def drop_reference(self, table: str, rule_id: str) -> None:
        self._delete(reference_windows, reference_windows.c.table == table, reference_windows.c.rule_id == rule_id)

    def secret(self) -> bytes | None:
        value = self._value("categories")
        return bytes.fromhex(value) if value else None

    def make_secret(self) -> bytes:
        if (secret := self.secret()) is None:
            secret = secrets.token_bytes(32)
            self._upsert(keys, name="categories", value=secret.hex())
        return secret
