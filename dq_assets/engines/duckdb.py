"""The embedded engine. It reads Parquet where it lies and spills to disk, so no table has to fit in memory."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import tzinfo
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import duckdb
import pyarrow as pa
from sqlglot import exp
from sqlglot.errors import UnsupportedError

from dq_assets.engines.base import Capabilities, EngineChoice
from dq_assets.engines.batch_sizes import BATCH_BYTES, BATCH_ROWS, write_parquet
from dq_assets.engines.duckdb_database import memory_limit, new_connection, one_thread
from dq_assets.engines.duckdb_inputs import Inputs, quoted
from dq_assets.engines.duckdb_schemas import arrow_schema
from dq_assets.engines.duckdb_sql import duckdb_sql
from dq_assets.engines.error_text import is_from_the_system, masked_error, masked_quotes
from dq_assets.engines.footers import FooterStatistics
from dq_assets.engines.remote.mounts import Mounts, with_locations
from dq_assets.engines.scratch import scratch_folder
from dq_assets.engines.time_limits import Watchdog, call_within
from dq_assets.model import sql
from dq_assets.model.columns.types import has_nanoseconds, nested_types, sql_type
from dq_assets.model.errors import DataError, EngineError
from dq_assets.model.limits import Limits
from dq_assets.model.privacy.masking import without_secrets
from dq_assets.model.queries.relation import (
    Attachment,
    Derived,
    Frame,
    ParquetFiles,
    Relation,
    RowFunction,
    Stream,
    attachment,
    fresh_name,
    inputs,
    leaf,
)

T = TypeVar("T")
# These are raised before any row is read, or are about files and memory, so their text holds no cell value.
_VALUE_FREE = (
    duckdb.BinderException,
    duckdb.CatalogException,
    duckdb.ParserException,
    duckdb.IOException,
    duckdb.OutOfMemoryException,
    duckdb.InterruptException,
)
# These describe a file or a feature in fixed words, and put any value in quotes.
_QUOTING = (duckdb.Error, duckdb.NotImplementedException, duckdb.PermissionException, duckdb.SerializationException)
_ANY_SIZE = {"varchar", "blob", "list", "array", "map", "struct", "union", "variant", "geometry"}
_RAISE_MEMORY = "raise memory under limits in dq.yaml"


class DuckDBEngine:
    capabilities = Capabilities(embedded=True)

    def __init__(self, zone: tzinfo, show_values: bool, limits: Limits) -> None:
        self.limits, self._zone, self._show_values = limits, zone, show_values
        self._function_error: DataError | None = None
        self._unreadable: dict[Stream, Exception] = {}
        self._cleanup, self._mounts = ExitStack(), Mounts()
        self._cleanup.callback(self._mounts.close)
        self._connect()

    def _connect(self) -> None:
        self._attached: set[Attachment] = set()
        self._connection = self._cleanup.enter_context(new_connection(self.limits.memory))
        self._connection.execute(f"SET TimeZone = {quoted(str(self._zone))}; SET enable_progress_bar = false")
        self._inputs = Inputs(self._connection, self._scratch_file, self._mounts)

    def close(self) -> None:
        self._cleanup.close()

    def _watchdog(self) -> Watchdog:
        return Watchdog(self.limits.time, self._connection.interrupt)

    def run(self, query: exp.Expr) -> pa.Table:
        with self._errors(query):
            text = self._prepare(query)
            return self._within_limits(query, lambda: self._connection.sql(text).to_arrow_table())

    def _within_limits(self, query: exp.Expr, work: Callable[[], T]) -> T:
        """Do the work of a query, and again if it ran out of memory on inputs that can be divided."""
        try:
            with self._watchdog().running():
                return work()
        except duckdb.OutOfMemoryException:
            if not self._inputs.divide(inputs(query), memory_limit(self.limits)):
                raise
        with self._watchdog().running():
            return work()

    def stream(self, query: exp.Expr) -> Iterator[pa.RecordBatch]:
        with self._errors(query):
            text, watchdog = self._prepare(query), self._watchdog()
            with watchdog.running():
                result = self._connection.sql(text)
            rows = min(BATCH_ROWS, BATCH_BYTES // (8 * len(result.types)))
            if any(type_.id in _ANY_SIZE for type_ in result.types):
                # Beforehand, since a query cannot start again once it has given rows.
                if self._inputs.divide(inputs(query), memory_limit(self.limits)):
                    result = self._connection.sql(text)
                rows = min(rows, self._inputs.rows_per_batch(inputs(query)))
            with watchdog.running():
                batches = iter(result.to_arrow_reader(rows))
            while True:
                with watchdog.running():
                    batch = next(batches, None)
                if batch is None:
                    return
                yield batch

    def describe(self, query: exp.Expr) -> pa.Schema:
        no_rows = sql.select_from(sql.subquery(query, "described"), [], None).limit(0, copy=False)
        with self._errors(query):
            text = self._prepare(no_rows)
            return self._within_limits(query, lambda: arrow_schema(self._connection.sql(text), self._zone))

    def materialize(self, name: str, query: exp.Expr) -> Relation:
        schema = self.describe(query)
        # Parquet has no 128-bit integer, and DuckDB would write a sum of integers as a double.
        exact = [
            sql.named(sql.cast(sql.column(field.name), sql_type(field.type)), field.name)
            if any(map(pa.types.is_decimal, nested_types(field.type))) and not has_nanoseconds(field.type)
            else sql.column(field.name)
            for field in schema
        ]
        with self._errors(query):
            path = self._copy(sql.select(*exact, source=sql.subquery(query, "kept")), "COMPRESSION lz4")
        statistics = FooterStatistics([path])
        return Relation(name, leaf(ParquetFiles(query, [path], rows=statistics.rows)), schema, statistics)

    def gather(self, files: exp.Expr) -> None:
        """Read a leaf's many small files once, so that each later query opens only one."""
        with self._errors(files):
            path = self._copy(sql.select(source=files), "COMPRESSION uncompressed, PRESERVE_ORDER false")
            self._inputs.add(files.name, next(inputs(files)), ParquetFiles(files, [path]))

    def _copy(self, query: exp.Expr, options: str) -> str:
        rows = self._prepare(query)
        with self._scratch_file() as path:
            copy = f"COPY ({rows}) TO {quoted(path)} (FORMAT parquet, ROW_GROUP_SIZE_BYTES {BATCH_BYTES}, {options})"
            try:
                self._within_limits(query, lambda: self._connection.execute(copy))
            except duckdb.OutOfMemoryException:  # each thread keeps rows that wait for their turn to be written
                with one_thread(self._connection), self._watchdog().running():
                    self._connection.execute(copy)
        return path

    def keep(self, source: Stream) -> ParquetFiles:
        """Copy a stream to a Parquet file, since a stream can be read only once."""
        if source in self._unreadable:  # else each rule would fetch it again, or wait for the same dead server
            raise self._unreadable[source]
        try:
            with self._scratch_file() as path:
                rows = write_parquet(path, source.schema, source.batches(), compression="lz4")
        except Exception as error:
            self._unreadable[source] = error
            raise
        return ParquetFiles(source.origin, [path], rows=rows)

    @cached_property
    def _folder(self) -> Path:
        return self._cleanup.enter_context(scratch_folder())

    @contextmanager
    def _scratch_file(self) -> Iterator[str]:
        path = self._folder / f"{fresh_name()}.parquet"
        try:
            yield str(path)
        except Exception:
            path.unlink(missing_ok=True)  # on a full disk, holding the batch needs the room
            raise

    def _prepare(self, query: exp.Expr) -> str:
        for node in query.find_all(exp.Table, exp.Anonymous):
            source = attachment(node)
            if source is not None and source not in self._attached:
                self._attach(node.name, source)
                self._attached.add(source)
        return duckdb_sql(query)

    def _attach(self, name: str, source: Attachment) -> None:
        match source:
            case RowFunction():
                self._create_function(name, source)
            case Derived():
                self._connection.execute(f"CREATE TEMP VIEW {name} AS {self._prepare(source.query)}")
            case ParquetFiles() if source.substitute and (stream := source.substitute()):
                self._inputs.add(name, source, self.keep(stream))
            case ParquetFiles() | Frame():
                self._inputs.add(name, source, source)
            case Stream() if source.in_parts:
                self._connection.execute(f"CREATE TEMP VIEW {name} AS {self._prepare(source.in_parts())}")
            case Stream():
                self._cleanup.callback(source.release)
                self._inputs.add(name, source, self.keep(source))
            case _:
                raise EngineError(f"DuckDB cannot read {type(source).__name__}")

    def _create_function(self, name: str, function: RowFunction) -> None:
        def accepts(rows: pa.ChunkedArray) -> pa.Array:
            batch = pa.RecordBatch.from_struct_array(rows.combine_chunks())
            try:
                # DuckDB cannot interrupt Python, and a rule that loops would keep a core busy for ever.
                return call_within(self.limits.time, lambda: function.accepts(batch), interrupt=True)
            except DataError as error:
                self._function_error = error  # DuckDB keeps only its text, which would then be masked
                raise

        members = pa.struct([(column.name, column.type) for column in function.columns])
        row_type = self._connection.sqltype(sql_type(members).sql("duckdb"))
        boolean = self._connection.sqltype("BOOLEAN")
        self._connection.create_function(name, accepts, [row_type], boolean, type="arrow", null_handling="special")  # type: ignore[call-overload]
        self._cleanup.callback(_remove_function, self._connection, name)

    @contextmanager
    def _errors(self, query: exp.Expr) -> Iterator[None]:
        self._function_error = None
        try:
            yield
            self._mounts.require_unchanged()
        except UnsupportedError as error:
            raise EngineError(f"the SQL cannot run on DuckDB: {error}") from None
        except DataError:
            raise
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if self._function_error:
                raise self._function_error from None
            self._mounts.raise_cause(error)
            paths = [path for source in self._attached if isinstance(source, ParquetFiles) for path in source.paths]
            message = error_message(with_locations(error), query, paths, show_values=self._show_values)
            if isinstance(error, duckdb.OutOfMemoryException) or str(error).startswith("Out of Memory Error"):
                cause = self._inputs.too_wide(inputs(query), memory_limit(self.limits))
                advice = f"{cause}; " if cause else "make the query cheaper, or "
                message = f"{message.partition(' Possible solutions')[0]}; {advice}{_RAISE_MEMORY}"
            elif isinstance(error, duckdb.FatalException | duckdb.InternalException):
                self._connect()  # the database is now unusable, and the other rules are not at fault
            raise EngineError(message) from None


def error_message(
    error: Exception, query: exp.Expr | None = None, paths: Sequence[str] = (), *, show_values: bool = False
) -> str:
    """Return DuckDB's message on one line, with no secret and by default no cell value."""
    message = re.split(r"\n+LINE \d+:|\n\s*Candidate functions", str(error))[0]
    if not (show_values or isinstance(error, _VALUE_FREE) or is_from_the_system(error)):
        is_quoting = type(error) in _QUOTING
        message = masked_quotes(message) if is_quoting else masked_error(message, query or exp.Null(), list(paths))
    return without_secrets(" ".join(message.split())[:1000])


def _remove_function(connection: duckdb.DuckDBPyConnection, name: str) -> None:
    """Unregister a Python function, which would otherwise outlive the connection."""
    with suppress(duckdb.Error):  # the database has failed, and the function goes with it
        connection.remove_function(name)


def connect(choice: EngineChoice, zone: tzinfo, *, show_values: bool) -> DuckDBEngine:
    return DuckDBEngine(zone, show_values, choice.limits)
