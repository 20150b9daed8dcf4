"""How each rule has fared over all its results."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from dq_assets.model.result import Status
from dq_assets.store.queries import Queries
from dq_assets.store.schema import results


@dataclass(frozen=True)
class RuleHistory:
    # Results that passed or failed. An error or a skip says nothing about the data.
    runs: int
    first_run: datetime
    last_fired: datetime | None


class Firings(Queries):
    def by_rule(self) -> dict[tuple[str, str], RuleHistory]:
        """By table and id, both in lower case."""
        key = (results.c.table, sa.func.lower(results.c.rule_id))
        fired = sa.case((results.c.status == Status.FAIL.value, results.c.created_at))
        query = (
            sa.select(*key, sa.func.count(), sa.func.min(results.c.created_at), sa.func.max(fired))
            .where(results.c.status.in_([Status.PASS.value, Status.FAIL.value]))
            .group_by(*key)
        )
        rows = self._connection.execute(query)
        return {(table, id_.lower()): RuleHistory(runs, first, last) for table, id_, runs, first, last in rows}
