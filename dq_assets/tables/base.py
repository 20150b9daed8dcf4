"""The protocols that each type of source implements, and the values that they exchange."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa
from sqlglot import exp

from dq_assets.engines import LAKE_ENGINES
from dq_assets.engines.base import Engine
from dq_assets.model import sql
from dq_assets.model.errors import DataError
from dq_assets.model.names import TableName
from dq_assets.model.partition import Partition, Partitioning
from dq_assets.model.queries.neighbours import Removed
from dq_assets.model.queries.relation import ColumnStatistics, Relation
from dq_assets.model.table import QUARANTINE_SUFFIX, TableSpec
from dq_assets.tables.file_history import FileHistory, Sought

MIN_FILES_TO_PRUNE = 4


def may_overlap(bounds: ColumnStatistics, low: Any, high: Any) -> bool:
    """Say whether a file with these bounds could hold a value from `low` to `high`, both included."""
    return bounds.min is None or bounds.max is None or bool(bounds.min <= high and low <= bounds.max)


@dataclass(frozen=True)
class Span:
    """A selection of a table's partitions."""

    partitioning: Partitioning
    partitions: Sequence[Partition]

    def contains(self, rows: Relation) -> exp.Expr:
        return self.partitioning.contains(rows, *self.partitions)

    def bounds(self, type_: pa.DataType) -> tuple[date, date]:
        """Return the first value in the first partition, and the first value after the last partition."""
        return min(self.partitions).bounds(type_)[0], max(self.partitions).bounds(type_)[1]

    @cached_property
    def is_open_ended(self) -> bool:
        """Say whether the span reaches an end of the calendar, where `bounds` leave out some of its values."""
        return min(self.partitions).is_first or max(self.partitions).is_last

    def overlap_test(self, type_: pa.DataType) -> Callable[[ColumnStatistics], bool]:
        """Return a test of whether a file with given statistics could hold a row of the span."""
        low, high = self.bounds(type_)
        if self.is_open_ended:
            return lambda known: may_overlap(known, low, high)
        return lambda known: may_overlap(known, low, high) and (known.min is None or known.min < high)

    @cached_property
    def _members(self) -> frozenset[Partition]:
        return frozenset(self.partitions)

    def encloses(self, known: ColumnStatistics, type_: pa.DataType) -> bool:
        """Say whether a file's statistics show that all its rows lie in one partition of the span."""
        if known.nulls != 0 or known.min is None or known.max is None:
            return False
        partition = Partition.containing(known.min, self.partitioning.grain, self.partitions[0].zone)
        return partition in self._members and bool(known.max < partition.bounds(type_)[1])


@dataclass(frozen=True)
class Removal:
    """The rows that a write takes out: those in a span, those that match, or with neither, all of them."""

    span: Span | None = None
    matching: Callable[[Relation], exp.Expr] | None = None
    # Leaves out files in which no row can match.
    narrow: Callable[[Relation], Relation] = lambda rows: rows

    def predicate(self, rows: Relation) -> exp.Expr:
        """Return the condition under which a row is removed. It is never NULL, so each row goes or stays."""
        if self.span:
            return sql.holds(self.span.contains(rows))
        return sql.holds(self.matching(rows)) if self.matching else exp.true()

    def removed(self, rows: Relation) -> Relation:
        return self.narrow(rows).filter(self.predicate(rows))

    def removed_from(self, version: "TableVersion") -> Relation:
        rows = version.rows(self.span)
        return self.removed(rows) if self.matching else rows

    def remaining(self, rows: Relation) -> Relation:
        return rows.filter(sql.negate(self.predicate(rows)))


@dataclass(frozen=True)
class Write:
    """What one commit does to a table: the rows that it adds, the rows that it removes, and the new schema."""

    batch_id: str
    rows: Relation
    # The table's schema afterwards. Where a type changes, the rows that remain are cast.
    schema: pa.Schema
    removal: Removal | None = None
    # Used only to lay out a new table.
    partitioning: Partitioning | None = None
    # The hashed idempotency key, which the table keeps with the commit.
    key: str | None = None


@dataclass(frozen=True)
class Changes:
    """What other writers did between two versions."""

    # Never fewer than the rows that were added or changed. Rows that were only compacted are not new.
    new: Relation
    # Rows that were removed, perhaps with others beside them; or, where they cannot be read, their partitions.
    removed: Relation | None = None
    shrunk: Sequence[Partition] = ()
    # Whether `new` is the whole table, because what changed is not known.
    everything: bool = False
    note: str | None = None
    # How many rows `new` has, and its partitions with the oldest first, where that is known without reading it.
    count: int | None = None
    partitions: Sequence[Partition] | None = None
    # Whether `removed` has rows of NULLs, which give only the number of the removed rows.
    blank: bool = False

    @property
    def removal(self) -> Removed | None:
        """What an audit of `new` must know of the removed rows, or None if there are none or it reads every row."""
        rows = self.removed
        if self.everything:
            return None
        if self.shrunk or (rows and self.blank):
            return Removed()
        return Removed(lambda: rows) if rows else None


@dataclass(frozen=True)
class Load:
    """A commit that added rows."""

    at: datetime
    rows: int
    # Whether they are then the whole table.
    replaces: bool = False


@dataclass(frozen=True)
class KeyedCommit:
    """A commit that was made under an idempotency key."""

    key: str
    batch_id: str
    version: str
    rows: int


class TableVersion(Protocol):
    """A table as it stood at one moment."""

    @property
    def version(self) -> str: ...

    @property
    def schema(self) -> pa.Schema: ...

    @property
    def column_ids(self) -> Mapping[str, str]:
        """Return the format's id of each column, by name. A column that is dropped and re-added has a new id."""

    @property
    def renamed_columns(self) -> Mapping[str, str]:
        """Return today's name of each column that is known to be renamed, by its former name in lower case."""

    @property
    def partitioning(self) -> Partitioning | None:
        """Return the table's own partitioning, or None if it is not partitioned by time."""

    @property
    def partition_columns(self) -> list[str]:
        """Return the columns by which the table is partitioned, whether by time or not."""

    @property
    def checkpoint(self) -> str:
        """Return the text by which `changes_since` finds this version. Equal checkpoints mean equal rows."""

    @property
    def properties(self) -> Mapping[str, str]: ...

    def require_readable(self) -> None:
        """Raise UnsupportedTableError if the table uses a feature that cannot be read correctly."""

    def rows(self, span: Span | None = None) -> Relation: ...

    def newest_rows(self, most: int) -> Relation | None:
        """Return about `most` of the rows written last, or None if the table has no more than that."""

    def changes_since(self, checkpoint: str, table: TableSpec, engine: Engine) -> Changes:
        """Return the rows that were added and removed since the version that has this checkpoint."""

    def loads(self, since: str | None = None) -> list[Load]:
        """Return the loads after a checkpoint, or all on record, oldest first. Some formats record none."""

    def commit_times(self) -> list[datetime]:
        """Return the times at which rows were added, as far back as the table's history goes."""

    def written_by(self, batch_id: str) -> Relation:
        """Return the new rows of the batch that made this version."""

    def commit_of(self, batch_id: str) -> str | None:
        """Return the version that a batch made, or None if it is neither this one nor an earlier one."""

    def keyed_commit(self, key: str) -> KeyedCommit | None:
        """Return the last commit that was made under a hashed idempotency key, even if it has been undone."""

    def untraced_rows(self, batch_ids: Iterable[str] | None, span: Span | None) -> Relation:
        """Return the span's rows, less those that the table shows to be from these batches or, with None, any batch."""

    def only_grew_since(self, version: str) -> bool:
        """Say whether the table shows that it still has every row of an earlier version."""

    def file_history(self, sought: Sought, batch_ids: Iterable[str]) -> FileHistory | None:
        """Return the history that traces rows to their commits, or None if the table keeps none."""

    def foreign_commits_since(self, version: str, own: Container[str]) -> int:
        """Count the commits that changed rows since `version`, apart from the batches in `own`."""


class UntracedVersion:
    """Default methods for a version whose files and commits do not name the batches that wrote them."""

    def commit_of(self, batch_id: str) -> str | None:
        return None

    def keyed_commit(self, key: str) -> KeyedCommit | None:
        return None

    def untraced_rows(self: TableVersion, batch_ids: Iterable[str] | None, span: Span | None) -> Relation:
        return self.rows(span)

    def only_grew_since(self: TableVersion, version: str) -> bool:
        return self.version == version


class Source(Protocol):
    """A place from which tables are read. A failure raises DataError, or SourceBusyError if it will pass by itself."""

    @property
    def type_(self) -> str:
        """Return its `type` in dq.yaml."""

    def table_names(self) -> list[str]:
        """Return the name that each table has in the source."""

    def change_tokens(self, tables: Sequence[str], deadline: float | None = None) -> dict[str, str]:
        """Return, for each table, text that changes whenever the table does, and is empty if the table is absent.

        Tables that are not reached by `deadline`, a time of `time.monotonic`, are left out.
        """

    def open(self, table: str, version: str | None = None) -> TableVersion | None:
        """Open a version, by default the newest. Returns None if the table is absent; raises if the version is gone."""


@runtime_checkable
class TableWriter(Protocol):
    """The write side of a source. A source that is only watched does not have it."""

    def commit(self, table: str, base: TableVersion | None, write: Write, engine: Engine) -> str:
        """Commit atomically on top of `base` and return the new version, or raise CommitConflictError."""

    def restore(self, table: str, base: TableVersion, version: str) -> None:
        """Make an earlier version the newest again, or raise CommitConflictError if `base` is no longer the newest."""

    def keep_held_rows(self, table: str, batch_id: str, rows: Relation, engine: Engine) -> str:
        """Save a held batch's rows where no reader of the table sees them, and return their address."""

    def read_held_rows(self, table: str, address: str) -> Relation: ...

    def drop_held_rows(self, table: str, address: str) -> None: ...


class Lake(Source, TableWriter, Protocol):
    """A source that is both read and written."""


@runtime_checkable
class SourceWithSideLake(Protocol):
    """A source that keeps quarantined and held rows in an Iceberg catalog beside its own tables."""

    def has_side_lake(self) -> bool: ...

    def side_lake(self) -> Lake:
        """Return that catalog, creating it on first use."""


@runtime_checkable
class ScanningSource(Protocol):
    """A source that must scan a table to tell its version."""

    def open_unmeasured(self, table: str) -> TableVersion | None:
        """Open a table without a scan. Only its schema, its properties and its rows mean anything."""


def open_for_reading(source: Source, table: str) -> TableVersion | None:
    """Open a table as cheaply as its source can, for a caller that needs neither its version nor its history."""
    return source.open_unmeasured(table) if isinstance(source, ScanningSource) else source.open(table)


def is_quarantine(table: str) -> bool:
    return TableName(table).endswith(QUARANTINE_SUFFIX)


def name_in_source(table: str, source: str) -> str:
    """Return the table's name without the source's name in front."""
    first, _, rest = table.partition(".")
    return rest if rest and TableName(first) == TableName(source) else table


def local_path(location: str) -> str | None:
    """Return a location's path on this machine, or None if it is remote. Percent signs are not decoded."""
    path = "/" + location.removeprefix("file:").lstrip("/") if location.startswith("file:") else location
    return None if "://" in path else path


def at_version(table: str, version: int) -> exp.Expr:
    """Return the SQL by which a person would name one version of a table."""
    named = sql.table(table)
    named.set("when", exp.HistoricalData(this="AT", kind="VERSION", expression=sql.literal(version)))
    return named


def writer_of(source: Source, table: str) -> TableWriter:
    """Return the writer for one of the source's tables, or raise DataError if the table can only be watched."""
    if is_quarantine(table) and isinstance(source, SourceWithSideLake):
        return source.side_lake()
    if isinstance(source, TableWriter):
        return source
    instead = f"source with engine: {source.type_}" if source.type_ in LAKE_ENGINES else "or duckdb source"
    raise DataError(
        f"{table} is in a {source.type_} source, which is only watched and never written; "
        f"publish it to an iceberg {instead}"
    )
