"""Keeps what is known to be wrong with each table's rows, and the partitions that wait for a verdict."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import cache
from typing import Literal

import sqlalchemy as sa

from dq_assets.model.result import Status
from dq_assets.model.severity import Severity
from dq_assets.model.table import TableSpec
from dq_assets.store.queries import TABLE, Queries, pages
from dq_assets.store.schema import findings, waiting


@dataclass(frozen=True)
class Finding:
    """One rule's failure in one partition. It belongs to the rows of its batch, not to the rule's id."""

    table: str
    partition: str
    rule_id: str
    batch_id: str
    status: Status
    severity: Severity
    message: str
    # It is about the batch's own rows, so it lasts until they are gone, whatever later batches bring.
    sticky: bool = False
    # The batch whose hold on the partition lasts as long as this finding.
    held_by: str | None = None
    # A released finding holds nothing and leaves the table suspect. An accepted one leaves it healthy.
    decision: Literal["released", "accepted"] | None = None
    # How many rows the rule judged, which bounds what `mostly` allows once the batch's snapshot has expired.
    checked_rows: int | None = None
    # The rule as it then was, and its file; a tier's default has no file.
    fingerprint: str | None = None
    rule_file: str | None = None

    @property
    def is_serious(self) -> bool:
        return self.severity.at_least(Severity.HIGH)

    def has_lost_file(self, table: TableSpec) -> bool:
        """Return whether the file of the finding's rule no longer describes the table."""
        return self.rule_file is not None and self.rule_file not in table.files


_NOT_ACCEPTED = findings.c.decision.is_distinct_from("accepted")


@cache
def _selection(*, of_table: bool, accepted: bool) -> sa.Executable:
    query = sa.select(findings).order_by(findings.c.partition.desc(), findings.c.rule_id)
    query = query if accepted else query.where(_NOT_ACCEPTED)
    return query.where(findings.c.table == TABLE) if of_table else query


class Findings(Queries):
    def of(self, table: str | None = None, *, accepted: bool = False) -> list[Finding]:
        """Return the findings of one table or of all, newest partition first. Accepted ones are left out by default."""
        rows = self._rows(_selection(of_table=bool(table), accepted=accepted), table_name=table)
        for row in rows:
            row.update(status=Status(row["status"]), severity=Severity(row["severity"]))
        return [Finding(**row) for row in rows]

    def put(self, finding: Finding) -> None:
        self._upsert(findings, **asdict(finding))

    def remove(self, finding: Finding) -> None:
        self._delete(findings, *(column == getattr(finding, column.name) for column in findings.primary_key))

    def release(self, batch_id: str) -> None:
        """Note that someone has released the findings that this batch holds."""
        self._update(findings, findings.c.held_by == batch_id, held_by=None, decision="released")

    def retire_lost_files(self, table: TableSpec) -> None:
        """Let the next pass end the findings whose rules went with their file."""
        self._update(findings, findings.c.table == table.name, findings.c.rule_file.not_in(table.files), rule_file=None)

    def clear(self, table: str, partition: str | None = None, *, keep_rules: Collection[str] = ()) -> None:
        query = findings.delete().where(findings.c.table == table, findings.c.rule_id.not_in(keep_rules))
        self._connection.execute(query if partition is None else query.where(findings.c.partition == partition))

    def supersede(self, table: str, partition: str | None, rule_ids: Collection[str]) -> None:
        """Drop the findings that a newer verdict replaces, which are all but the sticky ones. None is any partition."""
        query = findings.delete().where(findings.c.table == table, findings.c.rule_id.in_(rule_ids), ~findings.c.sticky)
        self._connection.execute(query if partition is None else query.where(findings.c.partition == partition))

    def tables(self, status: Status | None = None) -> set[str]:
        query = sa.select(findings.c.table).where(_NOT_ACCEPTED).distinct()
        return set(self._connection.scalars(query.where(findings.c.status == status) if status else query))


class Waiting(Queries):
    """The partitions that have a rule which runs only once they are closed."""

    def add(self, table: str, partition: str) -> None:
        self._upsert(waiting, table=table, partition=partition)

    def of(self, table: str) -> list[str]:
        return list(self._connection.scalars(sa.select(waiting.c.partition).where(waiting.c.table == table)))

    def remove(self, table: str, partitions: Collection[str]) -> None:
        for page in pages(list(partitions)):
            self._delete(waiting, waiting.c.table == table, waiting.c.partition.in_(page))
