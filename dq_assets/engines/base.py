"""The protocol that every engine implements, and the settings that choose one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeGuard

import pyarrow as pa
from sqlglot import exp

from dq_assets.model.limits import Limits
from dq_assets.model.queries.relation import ParquetFiles, Relation, Stream

# Where an engine keeps its short-lived tables. Discovery skips it.
SCRATCH_NAMESPACE = "_dq_scratch"


@dataclass(frozen=True)
class EngineChoice:
    name: str = "duckdb"
    # The source's settings under the engine's name, with environment variables filled in.
    options: Mapping[str, str] = field(default_factory=dict, repr=False)
    limits: Limits = field(default_factory=Limits)
    # Whether a caller asked for this engine by name, so that it should run even queries that read only local rows.
    is_named: bool = field(default=False, compare=False)
    # Whether to do without scratch tables, even where the warehouse has them.
    read_only: bool = False


@dataclass(frozen=True)
class Capabilities:
    """What an engine can do. Code that must tell engines apart asks these, and never for the engine's class."""

    # It is the DuckDB in this process: it has all of DuckDB's functions, and one more scan costs little.
    embedded: bool = False
    # It holds structs, maps and lists of lists.
    nested_types: bool = True
    # It is a warehouse in which we may create tables, so any number of rows can be sent to it.
    scratch_tables: bool = False
    # It is a warehouse whose tables stay as they were at a session's first query, until the session ends.
    snapshot: bool = False
    # It is one server that works row by row, where sorting integers and an anti-join cost far less than a group-by.
    row_store: bool = False


class Runner(Protocol):
    def run(self, query: exp.Expr) -> pa.Table:
        """Run a query whose result is small, and return all its rows."""

    def stream(self, query: exp.Expr) -> Iterator[pa.RecordBatch]:
        """Run a query whose result may be of any size, and yield its rows in batches."""


class Engine(Runner, Protocol):
    """A query session in one table's time zone. A failed query raises EngineError, with cell values masked."""

    @property
    def limits(self) -> Limits: ...

    @property
    def capabilities(self) -> Capabilities: ...

    def describe(self, query: exp.Expr) -> pa.Schema: ...

    def materialize(self, name: str, query: exp.Expr) -> Relation:
        """Run the query once and keep its rows until the session ends, so that every later read sees the same."""

    def close(self) -> None: ...


class EmbeddedEngine(Engine, Protocol):
    def gather(self, files: exp.Expr) -> None:
        """Read a leaf's many small files once, so that each later query opens only one."""

    def keep(self, source: Stream) -> ParquetFiles:
        """Copy a stream to a Parquet file that lasts until the session ends."""


def is_embedded(engine: Engine) -> TypeGuard[EmbeddedEngine]:
    return engine.capabilities.embedded
