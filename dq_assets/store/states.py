"""Where each table stands now."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from dq_assets.model.result import Status
from dq_assets.model.severity import Severity
from dq_assets.store.exports import pages
from dq_assets.store.queries import Queries
from dq_assets.store.schema import findings, keys, table_states, waiting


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
    # Where the next audit of other writers' commits starts, and the schema there.
    bookmark: str | None = None
    seen_schema: pa.Schema | None = None
    # What the last poll saw. The table needs no look while that is unchanged and `due_at` has not passed.
    stamp: str | None = None
    due_at: datetime | None = None
    overdue_at: datetime | None = None
    # The latest verdict of each scheduled check, and when the table was loaded.
    upkeep: dict[str, str] | None = None
    loads: list[str] | None = None
    # Whether something ended in an error that may pass, or was cut short.
    retry: bool | None = None
    unfinished_since: datetime | None = None
    retired: bool | None = None
    # The last period that was judged because it ended.
    monitored_period: str | None = None


@dataclass(frozen=True)
class Finding:
    table: str
    partition: str
    rule_id: str
    batch_id: str
    status: Status
    severity: Severity
    message: str
    # It is about the batch's own rows, so it stands until they are gone, whatever later batches bring.
    sticky: bool = False


class States(Queries):
    def get(self, table: str) -> TableState:
        rows = self._rows(sa.select(table_states).where(table_states.c.table == table))
        return TableState(**rows[0]) if rows else TableState(table.lower())

    def all(self) -> dict[str, TableState]:
        """Without their schemas, bookmarks and loads, which are large."""
        large = ("accepted_schema", "seen_schema", "bookmark", "loads", "upkeep")
        query = sa.select(*(column for column in table_states.c if column.name not in large))
        return {row["table"]: TableState(**row) for row in self._rows(query)}

    def forget(self, table: str) -> None:
        self._connection.execute(table_states.delete().where(table_states.c.table == table))

    def set(self, table: str, **values: Any) -> None:
        self._upsert(table_states, table=table, **values)

    def look_again(self, table: str, now: datetime) -> None:
        """Before work that a crash could cut short: the table is due, and owed a review, until its next upkeep."""
        self.make_due(table, now, retry=True)

    def make_due(self, table: str, now: datetime, **values: Any) -> None:
        """An earlier time stays, since it tells for how long nobody has looked."""
        self.set(table, due_at=min(self.get(table).due_at or now, now), **values)

    def note_poll(self, now: datetime) -> None:
        """A pass that finds nothing to do leaves no other sign that something is watching."""
        self._upsert(keys, name="last poll", value=now.isoformat())

    def last_poll(self) -> datetime | None:
        noted = self._connection.scalar(sa.select(keys.c.value).where(keys.c.name == "last poll"))
        return datetime.fromisoformat(noted) if noted else None


class Findings(Queries):
    def of(self, table: str | None = None) -> list[Finding]:
        query = sa.select(findings).order_by(findings.c.partition.desc(), findings.c.rule_id)
        rows = self._rows(query.where(findings.c.table == table) if table else query)
        for row in rows:
            row.update(status=Status(row["status"]), severity=Severity(row["severity"]))
        return [Finding(**row) for row in rows]

    def put(self, finding: Finding) -> None:
        self._upsert(findings, **asdict(finding))

    def remove(self, finding: Finding) -> None:
        same = [column == getattr(finding, column.name) for column in findings.primary_key]
        self._connection.execute(findings.delete().where(*same))

    def clear(self, table: str, partition: str | None = None) -> None:
        query = findings.delete().where(findings.c.table == table)
        self._connection.execute(query if partition is None else query.where(findings.c.partition == partition))

    def supersede(self, table: str, partition: str, rule_ids: Collection[str]) -> None:
        """Drop the findings that a newer verdict replaces, which are all but the sticky ones."""
        same = (findings.c.table == table, findings.c.partition == partition, findings.c.rule_id.in_(rule_ids))
        self._connection.execute(findings.delete().where(*same, ~findings.c.sticky))

    def tables(self) -> set[str]:
        return set(self._connection.scalars(sa.select(findings.c.table).distinct()))


class Waiting(Queries):
    def add(self, table: str, partition: str) -> None:
        self._upsert(waiting, table=table, partition=partition)

    def of(self, table: str) -> list[str]:
        return list(self._connection.scalars(sa.select(waiting.c.partition).where(waiting.c.table == table)))

    def remove(self, table: str, partitions: Collection[str]) -> None:
        for page in pages(list(partitions)):
            self._connection.execute(waiting.delete().where(waiting.c.table == table, waiting.c.partition.in_(page)))
