"""Where each table stands now."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from dq_assets.model.result import Status
from dq_assets.model.severity import Severity
from dq_assets.store.queries import Queries
from dq_assets.store.schema import findings, table_states


@dataclass(frozen=True)
class TableState:
    table: str
    accepted_schema: pa.Schema | None = None
    # Columns whose drop or new type was accepted, and is not yet in the table.
    accepted_breaks: list[str] | None = None
    # The version that dependants read.
    audited_version: str | None = None
    audited_at: datetime | None = None
    last_batch_id: str | None = None


@dataclass(frozen=True)
class Finding:
    table: str
    partition: str
    rule_id: str
    batch_id: str
    status: Status
    severity: Severity
    message: str


class States(Queries):
    def get(self, table: str) -> TableState:
        rows = self._rows(sa.select(table_states).where(table_states.c.table == table))
        return TableState(**rows[0]) if rows else TableState(table.lower())

    def all(self) -> dict[str, TableState]:
        return {row["table"]: TableState(**row) for row in self._rows(sa.select(table_states))}

    def set(self, table: str, **values: Any) -> None:
        self._upsert(table_states, table=table, **values)


class Findings(Queries):
    def of(self, table: str | None = None) -> list[Finding]:
        query = sa.select(findings).order_by(findings.c.partition.desc(), findings.c.rule_id)
        rows = self._rows(query.where(findings.c.table == table) if table else query)
        for row in rows:
            row.update(status=Status(row["status"]), severity=Severity(row["severity"]))
        return [Finding(**row) for row in rows]

    def put(self, finding: Finding) -> None:
        self._upsert(findings, **asdict(finding))

    def clear(self, table: str, partition: str | None = None, rule_ids: Collection[str] | None = None) -> None:
        query = findings.delete().where(findings.c.table == table)
        query = query if partition is None else query.where(findings.c.partition == partition)
        self._connection.execute(query if rule_ids is None else query.where(findings.c.rule_id.in_(rule_ids)))
