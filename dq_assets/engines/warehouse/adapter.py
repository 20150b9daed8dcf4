"""What an adapter gives for one kind of warehouse. Time limits, masking and scratch tables are the engine's work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta, tzinfo
from typing import ClassVar, Literal, Self

import pyarrow as pa
from pydantic import BaseModel, Field, ValidationError
from sqlglot import exp
from sqlglot.errors import ErrorLevel

from dq_assets.engines.base import Capabilities
from dq_assets.engines.translation import Rewriter
from dq_assets.model import sql
from dq_assets.model.errors import DqError, suggestion
from dq_assets.model.queries.relation import RemoteTable
from dq_assets.model.values import Duration

# Runs a statement in the warehouse's own SQL, within the time limit, and raises EngineError if it fails.
Run = Callable[[exp.Expr | str], pa.Table]
# Stores the rows of some queries in one scratch table, and returns a query that reads it.
Keep = Callable[[Iterable[exp.Expr], pa.Schema], exp.Select]


class Options(BaseModel, frozen=True):
    """The settings of every warehouse. An adapter's subclass adds its own, and each field is a key in dq.yaml."""

    timeout: Duration = Field(
        timedelta(hours=1), ge=timedelta(seconds=1), description="For one query; by default `time` under `limits`."
    )
    poll_every: Duration = Field(timedelta(minutes=15), description="How often tables are read for changes.")
    compare_every: Duration = Field(timedelta(hours=23), description="How often older rows are read for changes too.")
    compare_budget: Duration = Field(
        timedelta(minutes=10), ge=timedelta(seconds=1), description="How long one poll may spend on that."
    )

    @classmethod
    def read(cls, given: Mapping[str, str], type_: str) -> Self:
        """Return the validated options, or raise DqError with a message that quotes no value."""
        if unknown := sorted(given.keys() - cls.model_fields.keys()):
            raise DqError(f'dq.yaml: {type_}: unknown key "{unknown[0]}"; {suggestion(unknown[0], cls.model_fields)}')
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ")
            raise DqError(": ".join(["dq.yaml", type_, *map(str, first["loc"][:1]), cause])) from None


@dataclass(frozen=True)
class ListedTable:
    """A table or a view as the warehouse's catalog lists it, with names in their real letter case."""

    namespace: str
    table: str
    is_view: bool = False
    comment: str | None = None
    # The columns of its primary key.
    key: Sequence[str] = ()
    # The names, as `namespace.table`, of the tables that a view reads.
    reads: Sequence[str] = ()

    @property
    def name(self) -> str:
        return f"{self.namespace}.{self.table}"

    @classmethod
    def each_of(cls, found: pa.Table) -> list[Self]:
        """Return a table for each row of a result whose columns are in the order of these fields."""
        return [cls(*row) for row in zip(*(column.to_pylist() for column in found.columns), strict=True)]


class TableCounters(BaseModel, frozen=True):
    """What a warehouse's catalog has counted of one table's changes."""

    # How many rows have been inserted; for a view, into the tables that it reads.
    inserted: int
    # Text that changes with anything else: an update, a delete, a truncation, a new column or a lost right.
    rewritten: str
    is_view: bool = False
    # Whether every change shows in the counters sooner or later.
    is_counted: bool = True
    # False if it can change with no commit, as a view does that reads the clock.
    needs_commit: bool = True


@dataclass(frozen=True)
class Counters:
    # The adapter's `change_token`, from just before the tables were looked at.
    commits: str
    # All tables and views, by `namespace.table`.
    tables: Mapping[str, TableCounters]
    # Whether there may be commits that the counters do not show yet.
    may_lag: bool = False


@dataclass(frozen=True)
class Failure:
    """What one of the driver's exceptions means."""

    kind: Literal["unreachable", "timed out", "locked", "failed"]
    message: str
    # The warehouse's own name for the error, which is shown as it is.
    code: str = ""
    # Whether the message is known to hold no cell value. Otherwise it is masked.
    is_value_free: bool = False


class Adapter(ABC):
    """One connection to a warehouse. It connects on first use, and imports its driver no earlier than that."""

    # The warehouse's name in messages.
    title: ClassVar[str]
    options_type: ClassVar[type[Options]] = Options
    capabilities: Capabilities = Capabilities()
    translation: ClassVar[type[Rewriter]]
    # If quoted names differ by letter case, the engine puts all names of a query in lower case, and restores them.
    case_sensitive: ClassVar[bool] = False
    longest_name_bytes: ClassVar[int] = 255
    # Of a table whose name has none.
    default_namespace: ClassVar[str] = "default"
    # The most text of rows that one statement may hold. Without scratch tables, no more can be sent.
    statement_characters: ClassVar[int] = 800_000

    def __init__(self, options: Options) -> None:
        self.options = options

    @property
    @abstractmethod
    def server(self) -> str:
        """Return an address without secrets, which is equal for adapters that see the same tables."""

    @property
    def address(self) -> str:
        """Return the server as messages name it."""
        return self.server

    @property
    def catalog(self) -> str:
        """Return the name that stands before a table's namespace, if any does."""
        return ""

    @property
    def scratch_catalog(self) -> str:
        return self.catalog

    def serves(self, remote: RemoteTable) -> bool:
        return remote.server == self.server

    @abstractmethod
    def execute(self, statement: str, zone: tzinfo, *, large: bool) -> Generator[pa.RecordBatch, None, None]:
        """Run a statement in a time zone, and yield one batch at least, so that its columns are known.

        With `large`, the rows may not fit in memory, and the types must not depend on the values.
        """

    @abstractmethod
    def cancel(self) -> None:
        """Cancel the running statement. It is called from another thread."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def diagnose(self, error: Exception) -> Failure | None:
        """Return what an exception from `execute` means, or None if it is not the driver's."""

    def render(self, statement: exp.Expr) -> str:
        """Return a translated statement as text, or raise UnsupportedError."""
        return statement.sql(self.translation.dialect, unsupported_level=ErrorLevel.RAISE)

    def in_zone(self, moment: exp.Expr, zone: tzinfo | str) -> exp.Expr | None:
        """Convert a moment to a zone, or return None if moments have no zone of their own but the session's."""
        return None

    @abstractmethod
    def literal_rows(self, rows: Sequence[str], schema: pa.Schema) -> exp.Select:
        """Return a query that holds these rows, each of which is a JSON list from `json_rows`."""

    @abstractmethod
    def readable(self, field: pa.Field) -> exp.Expr:
        """Return the SQL that reads a table's column as its Arrow type."""

    def read(self, remote: RemoteTable, keep: Keep) -> exp.Select:
        """Return a query for a table's rows, with the names of `remote.schema`."""
        table = exp.table_(remote.table, remote.namespace, remote.catalog or None, quoted=True)
        return sql.select(*map(sql.named, remote.values, remote.schema.names), source=table)

    @abstractmethod
    def row_hash(self, schema: pa.Schema) -> exp.Expr:
        """Return a 64-bit hash of a row's columns. Build the warehouse's own functions with `sql.native`."""

    @abstractmethod
    def tables(self, run: Run, name: str | None = None) -> list[ListedTable]:
        """List the tables and views. Given `namespace.table` in lower case, others than that one may be left out."""

    def columns(self, run: Run, table: ListedTable) -> pa.Schema:
        """Return a table's columns, without reading a row."""
        named = exp.table_(table.table, table.namespace, self.catalog or None, quoted=True)
        return run(sql.select(source=named).limit(0)).schema

    def change_token(self, run: Run) -> str | None:
        """Return text that changes whenever any table does, or None if only a scan can show a change."""
        return None

    def counters(self, run: Run) -> Counters | None:
        """Return what tells the tables that have changed from the others, or None if the catalog has nothing."""
        return None
