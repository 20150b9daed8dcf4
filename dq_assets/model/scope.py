"""What an audit judges, and the part of it that one rule sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

import pyarrow as pa
from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.check import Extent, TableCheck
from dq_assets.model.history import History
from dq_assets.model.partition import Partition
from dq_assets.model.relation import Relation
from dq_assets.model.table import Rule, TableSpec
from dq_assets.model.user_sql import UserSql, name_of

# The rows in these partitions, or all of them; None where there is no table to read.
Slicer = Callable[[Sequence[Partition] | None], Relation | None]
CLOCK_SKEW = timedelta(minutes=10)


@dataclass(frozen=True)
class Subject:
    """New rows, and the table as it would stand with them."""

    table: TableSpec
    new: Relation
    now: datetime
    # Finds another table by name, or raises DataError.
    other: Callable[[str], Relation]
    # The partitions that the write touches.
    partitions: tuple[Partition, ...] = ()
    # The table as it would stand. Where this gives None, the new rows are all there is.
    standing: Slicer = lambda partitions: None
    # The rows that the write removes to make room.
    replaced: Relation | None = None
    # More rows may follow for a partition that is still open.
    fed_in_parts: bool = False
    accepted_schema: pa.Schema | None = None
    offered_schema: pa.Schema | None = None
    # When rows were committed to the table, oldest first; None where there are no commits, as for a file.
    commit_times: Sequence[datetime] | None = None
    history: History | None = None
    # False for a first look at a table, which cannot tell how many writes made a partition.
    loads_are_known: bool = True
    _slices: dict[tuple[Partition, ...] | None, Relation] = field(default_factory=dict, init=False, repr=False)

    def past_commits(self) -> list[datetime] | None:
        """A commit a little ahead of now is one by a writer whose clock runs fast, or made during this audit."""
        if self.commit_times is None:
            return None
        return [min(moment, self.now) for moment in self.commit_times if moment <= self.now + CLOCK_SKEW]

    def rows_in(self, partitions: tuple[Partition, ...] | None) -> Relation:
        if partitions not in self._slices:
            rows = self.standing(partitions)
            if rows is None:
                rows = self.new
                if partitions and partitions != self.partitions and self.table.partition_by:
                    rows = rows.filter(self.table.partition_by.contains(rows, *partitions))
            self._slices[partitions] = rows
        return self._slices[partitions]

    def extent(self, rule: Rule) -> Extent:
        check = rule.check
        if not isinstance(check, TableCheck):
            return rule.scope or "batch"
        return rule.scope if rule.scope and not check.judges_write else check.extent(self.table)

    def scopes(self, rule: Rule) -> list["Scope"]:
        """One for each partition that the rule judges by itself, or else a single one."""
        extent = self.extent(rule)
        if extent == "partition" and self.partitions:
            return [Scope(self, rule, (partition,)) for partition in self.partitions]
        return [Scope(self, rule, self.partitions)]


@dataclass(frozen=True)
class Scope:
    subject: Subject
    rule: Rule
    partitions: tuple[Partition, ...]

    @property
    def table(self) -> TableSpec:
        return self.subject.table

    @property
    def partition(self) -> Partition | None:
        return self.partitions[0] if len(self.partitions) == 1 else None

    @cached_property
    def unfiltered(self) -> Relation:
        """The rows in scope, before `where`."""
        extent = self.subject.extent(self.rule)
        if extent == "batch" or (extent == "partition" and self.table.partition_by and not self.partitions):
            return self.subject.new
        return self.subject.rows_in(self.partitions or None if extent == "partition" else None)

    @cached_property
    def where(self) -> exp.Expr | None:
        return self._bind(self.rule.where, self.unfiltered) if self.rule.where else None

    @property
    def rows(self) -> Relation:
        return self.unfiltered.filter(self.where)

    @property
    def still_filling(self) -> bool:
        """Minimums and reconciliation wait while this is true."""
        subject = self.subject
        judged_whole = subject.fed_in_parts and subject.extent(self.rule) == "partition"
        return judged_whole and any(self.table.is_open(partition, subject.now) for partition in self.partitions)

    def peers(self, key: Sequence[str]) -> Relation:
        """The rows among which a key must not repeat, before `where`. They include the rows in scope."""
        if self.rule.scope:
            return self.unfiltered
        partition_by = self.table.partition_by
        local = partition_by is not None and partition_by.column.lower() in (name.lower() for name in key)
        return self.subject.rows_in(self.partitions or None if local else None)

    def other(self, name: str) -> Relation:
        own = name.lower() in (self.table.name.lower(), "{whole_table}")
        return self.subject.rows_in(None) if own else self.subject.other(name)

    def bind(self, written: UserSql) -> exp.Expr:
        return self._bind(written, self.rows)

    def _bind(self, written: UserSql, rows: Relation) -> exp.Expr:
        return written.bind(
            lambda table: rows if name_of(table) == "{table}" else self.other(name_of(table)),
            lambda name: placeholder_value(name, self.table, self.partitions, self.subject.now),
        )


def placeholder_value(name: str, table: TableSpec, partitions: Sequence[Partition], now: datetime) -> exp.Expr:
    """`{date}`, `{start}` or `{end}` of the newest partition, else of today."""
    partition = max(partitions, default=None) or Partition.containing(now, "day", table.zone)
    if name == "date" and partition.grain != "hour":
        return sql.literal(partition.day)
    return sql.literal(partition.end if name == "end" else partition.start)
