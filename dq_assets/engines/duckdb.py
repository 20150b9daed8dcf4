"""The embedded engine. It reads Parquet where it lies and spills to disk, so no table has to fit in memory."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import tzinfo
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from sqlglot import exp
from sqlglot.errors import ErrorLevel, UnsupportedError

from dq_assets.engines.base import EngineChoice
from dq_assets.engines.duckdb_database import new_connection
from dq_assets.engines.error_text import masked_error
from dq_assets.engines.footers import FooterStatistics
from dq_assets.model import sql
from dq_assets.model.errors import DataError, EngineError
from dq_assets.model.masking import without_secrets
from dq_assets.model.relation import (
    FILE_COLUMN,
    Attachment,
    Derived,
    Frame,
    ParquetFiles,
    Relation,
    RowFunction,
    Stream,
    attachment,
    fresh_name,
    leaf,
)
from dq_assets.model.types import sql_type

STREAM_ROWS = 122_880
# These are raised before any row is read, or are about files and memory, so their text holds no cell value.
_VALUE_FREE = (
    duckdb.BinderException,
    duckdb.CatalogException,
    duckdb.ParserException,
    duckdb.IOException,
    duckdb.OutOfMemoryException,
    duckdb.InterruptException,
)


class DuckDBEngine:
    def __init__(self, zone: tzinfo, show_values: bool) -> None:
        self._show_values = show_values
        self._function_error: DataError | None = None
        self._attached: set[Attachment] = set()
        self._cleanup = ExitStack()
        self._connection = self._cleanup.enter_context(new_connection())
        self._connection.execute(f"SET TimeZone = {_text(str(zone))}; SET enable_progress_bar = false")

    def close(self) -> None:
        self._cleanup.close()

    def run(self, query: exp.Expr) -> pa.Table:
        with self._errors(query):
            return self._connection.sql(self._prepare(query)).to_arrow_table()

    def stream(self, query: exp.Expr) -> Iterator[pa.RecordBatch]:
        with self._errors(query):
            yield from self._connection.sql(self._prepare(query)).to_arrow_reader(STREAM_ROWS)

    def describe(self, query: exp.Expr) -> pa.Schema:
        return self.run(sql.select(source=sql.subquery(query, "described")).limit(0)).schema

    def materialize(self, name: str, query: exp.Expr) -> Relation:
        schema = self.describe(query)
        # Parquet has no 128-bit integer, and DuckDB would write a sum of integers as a double.
        exact = [
            sql.named(sql.cast(sql.column(field.name), sql_type(field.type)), field.name)
            if pa.types.is_decimal(field.type)
            else sql.column(field.name)
            for field in schema
        ]
        path = self._scratch_file()
        with self._errors(query):
            rows = self._prepare(sql.select(*exact, source=sql.subquery(query, "kept")))
            self._connection.execute(f"COPY ({rows}) TO {_text(path)} (FORMAT parquet, COMPRESSION lz4)")
        statistics = FooterStatistics([path])
        return Relation(name, leaf(ParquetFiles(query, [path], rows=statistics.rows)), schema, statistics)

    def gather(self, files: exp.Expr) -> None:
        """Read a leaf's many small files once, so that each later query opens only one."""
        path = self._scratch_file()
        with self._errors(files):
            rows = self._prepare(sql.select(source=files))
            self._connection.execute(
                f"COPY ({rows}) TO {_text(path)} (FORMAT parquet, COMPRESSION uncompressed, PRESERVE_ORDER false)"
            )
            self._connection.execute(
                f"CREATE OR REPLACE TEMP VIEW {files.name} AS {_read_parquet(ParquetFiles(files, [path]))}"
            )

    @cached_property
    def _folder(self) -> str:
        return self._cleanup.enter_context(TemporaryDirectory(prefix="dq-"))

    def _scratch_file(self) -> str:
        return str(Path(self._folder, f"{fresh_name()}.parquet"))

    def _prepare(self, query: exp.Expr) -> str:
        for node in query.find_all(exp.Table, exp.Anonymous):
            source = attachment(node)
            if source is not None and source not in self._attached:
                self._attach(node.name, source)
                self._attached.add(source)
        return query.sql("duckdb", unsupported_level=ErrorLevel.RAISE)

    def _attach(self, name: str, source: Attachment) -> None:
        match source:
            case Frame():
                self._connection.register(name, source.table)
                return
            case RowFunction():
                self._create_function(name, source)
                return
            case Derived():
                rows = self._prepare(source.query)
            case ParquetFiles():
                rows = _read_parquet(source)
            case Stream():
                # A stream can be read once, and rules read many times.
                path = self._scratch_file()
                with pq.ParquetWriter(path, source.schema, compression="lz4") as writer:
                    for batch in source.batches():
                        writer.write_batch(batch)
                rows = _read_parquet(ParquetFiles(source.origin, [path]))
            case _:
                raise EngineError(f"DuckDB cannot read {type(source).__name__}")
        self._connection.execute(f"CREATE TEMP VIEW {name} AS {rows}")

    def _create_function(self, name: str, function: RowFunction) -> None:
        def accepts(rows: pa.ChunkedArray) -> pa.Array:
            try:
                return function.accepts(pa.RecordBatch.from_struct_array(rows.combine_chunks()))
            except DataError as error:
                self._function_error = error  # DuckDB keeps only its text, which would then be masked
                raise

        members = pa.struct([(column.name, column.type) for column in function.columns])
        row_type = self._connection.sqltype(sql_type(members).sql("duckdb"))
        boolean = self._connection.sqltype("BOOLEAN")
        self._connection.create_function(name, accepts, [row_type], boolean, type="arrow", null_handling="special")  # type: ignore[call-overload]
        self._cleanup.callback(self._connection.remove_function, name)  # it would outlive the connection

    @contextmanager
    def _errors(self, query: exp.Expr) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            raise EngineError(f"the SQL cannot run on DuckDB: {error}") from None
        except DataError:
            raise
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raised, self._function_error = self._function_error, None
            if raised:
                raise raised from None
            raise EngineError(error_message(error, query, self._paths(), show_values=self._show_values)) from None

    def _paths(self) -> list[str]:
        return [path for source in self._attached if isinstance(source, ParquetFiles) for path in source.paths]


def error_message(
    error: Exception, query: exp.Expr | None = None, paths: Sequence[str] = (), *, show_values: bool = False
) -> str:
    """DuckDB's own words on one line, with no secret and by default no cell value."""
    message = re.split(r"\n+LINE \d+:|\n\s*Candidate functions", str(error))[0]
    if not (show_values or isinstance(error, (*_VALUE_FREE, FileNotFoundError, PermissionError))):
        message = masked_error(message, query or exp.Null(), list(paths))
    return without_secrets(" ".join(message.split())[:1000])


def _text(value: str) -> str:
    return exp.Literal.string(value).sql("duckdb")


def _read_parquet(files: ParquetFiles) -> str:
    options = [
        f"[{', '.join(_text(glob.escape(path)) for path in files.paths)}]",
        # Without this, filters skip files whose only offending value is a NaN.
        "can_have_nan = true",
        # Guessing columns from folder names turns NULL into 'null'.
        "hive_partitioning = false",
    ]
    if files.field_ids is not None:
        options.append(f"schema = {_by_field_id(files.field_ids)}")
    elif len(files.paths) > 1 and not files.alike:
        options.append("union_by_name = true")
    if files.with_file_column:
        options.append(f"filename = {_text(FILE_COLUMN)}")
    return f"SELECT * FROM read_parquet({', '.join(options)})"


def _by_field_id(fields: pa.Schema | pa.StructType) -> str:
    entries = []
    for field in fields:
        entry = f"name: {_text(field.name)}, type: {_text(sql_type(field.type).sql('duckdb'))}, default_value: NULL"
        if pa.types.is_struct(field.type):
            entry += f", children: {_by_field_id(field.type)}"
        entries.append(f"{int(field.metadata[b'PARQUET:field_id'])}: {{{entry}}}")
    return f"MAP {{{', '.join(entries)}}}"


def connect(choice: EngineChoice, zone: tzinfo, *, show_values: bool) -> DuckDBEngine:
    return DuckDBEngine(zone, show_values)
