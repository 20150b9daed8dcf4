"""What an audit judges, and the part of it that one rule sees."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

import pyarrow as pa
from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.columns.types import sql_type
from dq_assets.model.errors import DataError
from dq_assets.model.kind import Extent
from dq_assets.model.names import TableName
from dq_assets.model.partition import WHOLE, Partition, Partitioning
from dq_assets.model.privacy.masking import Json, mask, to_json
from dq_assets.model.privacy.pii import overlaps, reaches_result
from dq_assets.model.queries.neighbours import Removed, with_neighbours
from dq_assets.model.queries.relation import Column, Relation, has_columns
from dq_assets.model.queries.user_sql import UserSql, name_of, selecting_undated
from dq_assets.model.records.history import History
from dq_assets.model.records.profile import Profile
from dq_assets.model.table import Rule, TableSpec

# The rows in these partitions, or all of them; None where there is no table to read.
Slicer = Callable[[Sequence[Partition] | None], Relation | None]
CLOCK_SKEW = timedelta(minutes=10)


@dataclass(frozen=True)
class AuditSubject:
    """The input of an audit: the new rows, and the table as it would be after the write."""

    table: TableSpec
    new: Relation
    now: datetime
    # Finds another table by name, or raises DataError.
    other: Callable[[str], Relation]
    # The partitions that the write touches.
    partitions: tuple[Partition, ...] = ()
    # The table after the write. Where this gives None, the new rows are all there is.
    after_write: Slicer = lambda partitions: None
    # The rows that the write removes to make room.
    replaced: Relation | None = None
    # For rules that need other rows: what the write removes in any way, or None if that is nothing.
    removed: Removed | None = None
    # More rows may follow for a partition that is still open.
    fed_in_parts: bool = False
    accepted_schema: pa.Schema | None = None
    offered_schema: pa.Schema | None = None
    # For rules that select columns: the columns that the rows should have, since nobody has accepted their loss.
    expected_schema: pa.Schema | None = None
    # Today's name of each renamed column, by its former name in lower case.
    renamed_columns: Mapping[str, str] = field(default_factory=dict)
    # When rows were committed to the table, oldest first; None where there are no commits, as for a file.
    commit_times: Sequence[datetime] | None = None
    history: History | None = None
    # False for the first audit of a table, which cannot tell how many writes made a partition.
    loads_are_known: bool = True
    # Whether another job committed the new rows straight to main.
    is_direct_commit: bool = False
    # Whether a new row has NULL in the partition column. The audit finds that out.
    has_undated: bool = False
    # For a table without partitions: the day that placeholders stand for, in place of today.
    day: Partition | None = None
    # For rules with `by`: the rows of partitions that the write does not touch, if `after_write` may not give them.
    stored_rows: Slicer | None = None
    # For rules with `by`: the key of stored hashes, and the profiles of this many loads, newest first.
    recent_loads: Callable[[int], tuple[bytes, Sequence[Profile]]] | None = None
    _slices: dict[tuple[Partition, ...] | None, Relation] = field(default_factory=dict, init=False, repr=False)

    def past_commits(self) -> list[datetime] | None:
        """Return the commit times up to now. One slightly ahead, as from a fast clock, counts as now."""
        if self.commit_times is None:
            return None
        return [min(moment, self.now) for moment in self.commit_times if moment <= self.now + CLOCK_SKEW]

    def rows_in(self, partitions: tuple[Partition, ...] | None) -> Relation:
        """Return the rows that these partitions, or with None the whole table, would have after the write."""
        if partitions not in self._slices:
            rows = self.after_write(partitions)
            if rows is None:
                rows = self.new
                if partitions and (partitions != self.partitions or self.has_undated) and self.table.partition_by:
                    rows = rows.filter(self.table.partition_by.contains(rows, *partitions))
            self._slices[partitions] = rows
        return self._slices[partitions]

    def extent(self, rule: Rule) -> Extent:
        """Return whether the rule judges the batch, each partition, or the whole table."""
        check = rule.check
        if rule.scope and not check.judges_write:
            return rule.scope
        return check.extent(partitioned=self.table.partition_by is not None)

    def scopes(self, rule: Rule) -> list["Scope"]:
        """Return a scope for each partition that the rule judges separately, or else a single scope."""
        scopes = []
        if self.extent(rule) == "partition":
            scopes = [Scope(self, rule, (partition,)) for partition in self.partitions]
            if self.has_undated and rule.check.judges_undated:
                scopes.append(Scope(self, rule, (), undated=True))
        return scopes or [Scope(self, rule, self.partitions)]


@dataclass(frozen=True)
class Scope:
    """The rows on which one rule gives one verdict."""

    subject: AuditSubject
    rule: Rule
    partitions: tuple[Partition, ...]
    # Whether it is the group of rows whose partition column is NULL.
    undated: bool = False
    # While a kind tests the values at the end of paths: those values, which `rows` then gives as columns.
    path_values: Mapping[str, Column] = field(default_factory=dict, compare=False)
    # A copy of the rows in scope, or of some of them, which is read in their place.
    copied: Relation | None = field(default=None, compare=False)

    @property
    def table(self) -> TableSpec:
        return self.subject.table

    @property
    def partition(self) -> Partition | None:
        return self.partitions[0] if len(self.partitions) == 1 else None

    @property
    def keys(self) -> list[str]:
        """The partition keys under which the verdict is recorded. Rows in no partition go under WHOLE."""
        subject = self.subject
        has_undated = self.undated or (subject.has_undated and subject.extent(self.rule) == "batch")
        return [partition.key for partition in self.partitions] + [WHOLE] * has_undated

    @property
    def label(self) -> str:
        by = self.table.partition_by
        return f"rows with no {by.column}" if by and self.undated else str(self.partition)

    def contains(self, rows: Relation) -> exp.Expr:
        """Return a predicate for the rows in the scope's partitions or, for the undated group, in none."""
        by = self.table.partition_by
        assert by is not None
        return sql.is_null(by.column_of(rows).sql) if self.undated else by.contains(rows, *self.partitions)

    @property
    def unfiltered(self) -> Relation:
        """The rows in scope, before `where`."""
        return self.copied or self._uncopied

    @property
    def has_neighbours(self) -> bool:
        """Whether the rows in scope are the new ones and those of the keys that lost a row."""
        return bool(self._removal) and self._uncopied not in (self.subject.new, self.subject.rows_in(None))

    @property
    def _removal(self) -> Removed | None:
        """The rows that the write removed, if the rule must judge their neighbours again."""
        return self.subject.removed if self.rule.check.sequence() and not self.rule.scope else None

    @cached_property
    def _uncopied(self) -> Relation:
        if self.undated:
            everything = self.subject.rows_in(None)
            return everything.filter(self.contains(everything))
        if removed := self._removal:
            after = self.subject.rows_in(None)
            where = self._bind(self.rule.where, self.subject.new) if self.rule.where else None
            return with_neighbours(self.subject.new, after, removed, self.rule.check.sequence(), where)
        extent = self.subject.extent(self.rule)
        if extent == "batch" or (extent == "partition" and self.table.partition_by and not self.partitions):
            return self.subject.new
        return self.subject.rows_in(self.partitions or None if extent == "partition" else None)

    @cached_property
    def where(self) -> exp.Expr | None:
        return self._bind(self.rule.where, self._uncopied) if self.rule.where else None

    @property
    def rows(self) -> Relation:
        rows = self.unfiltered.filter(self.where)
        return replace(rows, path_values=self.path_values) if self.path_values else rows

    @property
    def still_filling(self) -> bool:
        """Whether more rows may arrive for the partition, so that minimums and reconciliation must wait."""
        subject = self.subject
        judged_whole = subject.fed_in_parts and subject.extent(self.rule) == "partition"
        return judged_whole and any(self.table.is_open(partition, subject.now) for partition in self.partitions)

    @property
    def dated_by(self) -> Partitioning | None:
        """What gives a row its day: the partition column, the rule's column, or an appended table's only timestamp."""
        if self.table.partition_by:
            return self.table.partition_by
        timestamps = [field.name for field in self.rows.schema if pa.types.is_timestamp(field.type)]
        columns = self.rule.check.column_names() or (timestamps if self.subject.fed_in_parts else ())
        return Partitioning(column=columns[0]) if len(columns) == 1 else None

    @property
    def columns_read(self) -> tuple[str, ...]:
        """The columns that the rule reads outside SQL."""
        check = self.rule.check
        if check.groups_by_day and self.dated_by:
            return (self.dated_by.column,)
        return self.rule.selected or check.column_names()

    @cached_property
    def _other_tables(self) -> list[Relation]:
        found = []
        for name in self.rule.check.tables():
            with suppress(DataError):  # a table that cannot be opened has given no value
                found += [self.subject.other(name)] if TableName(name) != self.table.folded_name else []
        return found

    @cached_property
    def pii(self) -> tuple[str, ...]:
        """The columns under `pii:` in the tables that the rule reads."""
        return (*self.table.pii, *(name for rows in self._other_tables for name in rows.pii))

    @cached_property
    def shown_table(self) -> TableSpec:
        """The table, without `show_values` if any table that the rule reads lacks one of its `pii:` columns."""
        table = self.table.for_schemas(self.subject.new.schema, self.subject.offered_schema)
        if table.show_values and not all(has_columns(rows.schema, rows.pii) for rows in self._other_tables):
            return replace(table, show_values=False)
        return table

    @cached_property
    def reads_pii(self) -> bool:
        """Whether what the rule measures may be made from values of a column under `pii:`."""
        check, pii = self.rule.check, self.pii
        return bool(pii) and (
            any(overlaps(name, pii) for name in self.columns_read)
            or any(reaches_result(written.tree, pii, self.table.name) for written in check.user_sql())
        )

    @property
    def shows_results(self) -> bool:
        """Whether the project shows values, and nothing that the rule measures can come from a column under `pii:`."""
        return self.shown_table.show_values and not self.reads_pii

    def shown_group(self, by: Sequence[str], values: Sequence[object], *, show_values: bool = False) -> dict[str, Json]:
        """Return a group's values by column, with a mask for each one that may not be shown."""
        pairs = zip((column.name for column in self.subject.new.columns(by)), values, strict=True)
        return {name: to_json(one) if show_values or self.shown_table.shows(name) else mask(one) for name, one in pairs}

    def peers(self, key: Sequence[str], *, with_nulls: bool = False) -> Relation:
        """Return the rows among which a key must not repeat, before `where`. They include the rows in scope."""
        if self.rule.scope:
            return self._uncopied
        partition_by = self.table.partition_by
        local = partition_by is not None and partition_by.column.lower() in (name.lower() for name in key)
        if with_nulls and self.subject.has_undated:
            local = False
        return self.subject.rows_in(self.partitions or None if local else None)

    def other(self, name: str) -> Relation:
        """Return the rows of the table that a rule names, which may be its own table."""
        own = TableName(name) in (self.table.folded_name, "{whole_table}")
        return self.subject.rows_in(None) if own else self.subject.other(name)

    def bind(self, written: UserSql) -> exp.Expr:
        """Return the user's SQL as a tree, with its tables and placeholders filled in for this scope."""
        return self._bind(written, self.rows)

    def _bind(self, written: UserSql, rows: Relation) -> exp.Expr:
        if self.undated and self.table.partition_by:
            written = selecting_undated(written, self.table.partition_by.column)
        return written.bind(
            lambda table: rows if name_of(table) == "{table}" else self.other(name_of(table)), self._placeholder
        )

    def _placeholder(self, name: str) -> exp.Expr:
        periods = [self.subject.day] if self.subject.day else self.partitions
        value = placeholder_value(name, self.table, periods, self.subject.now)
        if not self.undated:
            return value
        is_time = isinstance(value.meta["value"], datetime)
        return sql.cast(exp.Null(), sql_type(pa.timestamp("us", "UTC") if is_time else pa.date32()))


def placeholder_value(name: str, table: TableSpec, partitions: Sequence[Partition], now: datetime) -> exp.Expr:
    """Return the literal for `{date}`, `{start}` or `{end}`: that of the newest partition, or else of today."""
    partition = max(partitions, default=None) or Partition.containing(now, "day", table.zone)
    if name == "date" and partition.grain != "hour":
        return sql.literal(partition.day)
    return sql.literal(partition.end if name == "end" else partition.start)
