"""Everything that must leave the process. It is written with its cause, and stays until it is delivered."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dq_assets.model.incident import Message, Route
from dq_assets.store.queries import Queries
from dq_assets.store.schema import outbox


@dataclass(frozen=True)
class Letter:
    number: int
    route: Route
    message: Message
    created_at: datetime
    attempts: int
    # Not before this; None for at once.
    next_at: datetime | None
    delivered_at: datetime | None
    error: str | None


class Outbox(Queries):
    def add(self, route: Route, message: Message, now: datetime) -> None:
        bodies = {"route": route.model_dump(mode="json"), "message": message.model_dump(mode="json")}
        self._connection.execute(outbox.insert().values(**bodies, created_at=now, attempts=0))

    def _select(self, *conditions: sa.ColumnElement[bool]) -> list[Letter]:
        rows = self._rows(sa.select(outbox).where(*conditions).order_by(outbox.c.number))
        for row in rows:
            row.update(route=Route(**row["route"]), message=Message(**row["message"]))
        return [Letter(**row) for row in rows]

    def undelivered(self) -> list[Letter]:
        """Oldest first."""
        return self._select(outbox.c.delivered_at.is_(None))

    def since(self, moment: datetime) -> list[Letter]:
        return self._select(outbox.c.created_at > moment)

    def update(self, number: int, **values: Any) -> None:
        self._connection.execute(outbox.update().where(outbox.c.number == number).values(values))

    def times_by_team(self, since: datetime) -> dict[str, list[datetime]]:
        """When each team was written to. A message to several of its channels counts once; a summary, for all in it."""
        seen = {
            (one.route.team, one.created_at, one.message.incident_ids, one.message.occasion)
            for one in self.since(since)
        }
        times: dict[str, list[datetime]] = defaultdict(list)
        for team, moment, incident_ids, occasion in seen:
            times[team] += [moment] * len(incident_ids) if occasion != "digest" else []
        return times
