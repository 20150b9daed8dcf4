"""Runs SQL trees on Spark. Rows enter and leave as Parquet in a scratch folder, so none pile up in the driver."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import cloudpickle
from pyspark.sql import DataFrame, SparkSession
from sqlglot import exp
from sqlglot.errors import UnsupportedError

from dq_assets.engines.base import Capabilities, EngineChoice
from dq_assets.engines.batch_sizes import BATCH_ROWS
from dq_assets.engines.duckdb import DuckDBEngine
from dq_assets.engines.footers import FooterStatistics
from dq_assets.engines.scratch import scratch_folder
from dq_assets.engines.spark import parquet, releases
from dq_assets.engines.spark.dialect import to_spark
from dq_assets.engines.spark.errors import SparkLostError, engine_error, first_line
from dq_assets.engines.spark.session import is_remote, open_session
from dq_assets.engines.time_limits import Watchdog
from dq_assets.model import sql
from dq_assets.model.columns.types import storable, storable_schema
from dq_assets.model.errors import DataError, DqError, EngineError
from dq_assets.model.queries.relation import (
    Attachment,
    Derived,
    Frame,
    Input,
    ParquetFiles,
    Relation,
    RowFunction,
    SparkFrame,
    Stream,
    attachment,
    fresh_name,
    leaf,
)
from dq_assets.model.user_code import modules_from_files

_LOCAL = (ParquetFiles, Frame, Derived)


@dataclass(frozen=True, eq=False)
class CatalogRows(Stream):
    """Rows of a catalog's table, which a Spark session with the same options can query directly."""

    query: exp.Expr
    options: Mapping[str, str] = field(repr=False)


class SparkEngine:
    capabilities = Capabilities()

    def __init__(self, choice: EngineChoice, zone: tzinfo, show_values: bool) -> None:
        self._options, self._zone, self._show_values = choice.options, zone, show_values
        self.limits = choice.limits
        self._attached: set[Attachment] = set()
        self._evaluated: dict[SparkFrame, list[str]] = {}
        self._resources = ExitStack()
        self._lost: SparkLostError | None = None

    def close(self) -> None:
        self._resources.close()

    def run(self, query: exp.Expr) -> pa.Table:
        with self._errors(query):
            rows = self._frame(query)
            with self._in_time():
                return releases.collect(rows)

    def stream(self, query: exp.Expr) -> Iterator[pa.RecordBatch]:
        try:
            with self._errors(query):
                rows = self._frame(query)
                with self._in_time():
                    paths = self._write(rows)
        except SparkLostError:
            if not all(isinstance(attachment(table), _LOCAL) for table in query.find_all(exp.Table)):
                raise
            # A staged batch outlives Spark, and must still be held.
            yield from self._local.stream(query)
            return
        for path in paths:
            with pq.ParquetFile(path) as file:
                yield from file.iter_batches(BATCH_ROWS)
            Path(path).unlink()

    def describe(self, query: exp.Expr) -> pa.Schema:
        with self._errors(query):
            return _schema(self._frame(query))

    def materialize(self, name: str, query: exp.Expr) -> Relation:
        with self._errors(query):
            if source := _whole_frame(query):
                paths, schema = self._files_of(source), _schema(source.frame)
                if parquet.hold_exactly(paths, schema):
                    return _kept(name, query, paths, schema)
            rows = self._frame(query)
            with self._in_time():
                return _kept(name, query, self._write(rows), _schema(rows))

    def write_parquet(self, query: exp.Expr, split_by: Sequence[str], codec: str) -> list[Path] | None:
        """Have the executors write the rows to the scratch folder. Returns the files, or None if Spark has stopped."""
        try:
            with self._errors(query):
                rows, folder = self._frame(query), self._scratch_path()
                with self._in_time():
                    parquet.write_split(rows, split_by, codec, folder)
        except SparkLostError:
            return None
        # With no rows there may be no file, so only this mark shows that the folder is the one that Spark wrote to.
        if not (folder / "_SUCCESS").exists():
            raise _not_shared(folder)
        return sorted(folder.rglob("part-*.parquet"))

    def table_names(self) -> list[str]:
        """Return the tables of the session's current catalog, without temporary views."""
        with self._errors(exp.Null()):
            spaces = [row[0] for row in self._session.sql("SHOW NAMESPACES").collect()]
            listed = (self._session.sql("SHOW TABLES IN IDENTIFIER(?)", [space]).collect() for space in spaces)
            return [f"{space}.{name}" for rows in listed for space, name, temporary in rows if not temporary]

    def has_table(self, table: exp.Table) -> bool:
        with self._errors(table):
            return self._session.catalog.tableExists(table.sql("spark"))

    @contextmanager
    def _in_time(self) -> Iterator[None]:
        """Cancel the block's jobs at the time limit. The user's jobs go on."""
        with releases.cancellable(self._session) as cancel, Watchdog(self.limits.time, cancel).running():
            yield

    @cached_property
    def _session(self) -> SparkSession:
        try:
            session = open_session(self._options, self._zone)
        except Exception as error:  # no row has been read, so its words are safe to show
            self._lost = SparkLostError(f"Spark could not be started: {first_line(error)}")
            raise self._lost from None
        if is_remote(session):
            self._resources.callback(_release, session)
        return session

    @cached_property
    def _local(self) -> DuckDBEngine:
        return self._resources.enter_context(closing(DuckDBEngine(self._zone, self._show_values, self.limits)))

    @cached_property
    def _folder(self) -> Path:
        return self._resources.enter_context(scratch_folder(self._options.get("scratch")))

    def _scratch_path(self) -> Path:
        return self._folder / f"rows{fresh_name()}"

    def _frame(self, query: exp.Expr) -> DataFrame:
        for node in query.find_all(exp.Table, exp.Anonymous):
            source = attachment(node)
            if source is not None and source not in self._attached:
                if isinstance(source, RowFunction):
                    _register(self._session, node.name, source)
                else:
                    self._rows_of(source).createOrReplaceTempView(node.name)
                self._attached.add(source)
        return self._session.sql(to_spark(query))

    def _rows_of(self, source: Attachment) -> DataFrame:
        match source:
            case Derived():
                return self._frame(source.query)
            case SparkFrame():
                return parquet.read(self._session, self._files_of(source), _schema(source.frame))
            case ParquetFiles() if (schema := parquet.direct_schema(source)) is not None:
                by_id = source.field_ids is not None
                return parquet.read(self._session, source.paths, schema, by_id=by_id, with_file=source.with_file_column)
            case CatalogRows() if source.options == self._options:
                return self._frame(source.query)
            case Stream():
                self._resources.callback(source.release)
                return self._staged(source.schema, source.batches())
            case ParquetFiles() | Frame():
                return self._converted(source)
        raise EngineError(f"Spark cannot read {type(source).__name__}")

    def _files_of(self, source: SparkFrame) -> list[str]:
        if source not in self._evaluated:
            # Written by its own session, under the settings that its author chose.
            self._evaluated[source] = self._write(source.frame)
        return self._evaluated[source]

    def _converted(self, source: Input) -> DataFrame:
        """Read rows through DuckDB, since Spark lacks types such as UUID and cannot join unlike files."""
        everything = sql.select(source=leaf(source))
        return self._staged(self._local.describe(everything), self._local.stream(everything))

    def _staged(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> DataFrame:
        path, kept = str(self._scratch_path()), storable_schema(schema)
        with pq.ParquetWriter(path, kept) as writer:
            for batch in batches:
                writer.write_batch(pa.record_batch(list(map(_as_kept, batch.columns, kept)), schema=kept))
        return parquet.read(self._session, [path], kept)

    def _write(self, rows: DataFrame) -> list[str]:
        folder = self._scratch_path()
        parquet.write(rows, _schema(rows), folder)
        # Spark writes a file even for no rows.
        if not (paths := sorted(map(str, folder.glob("part-*.parquet")))):
            raise _not_shared(folder)
        return paths

    @contextmanager
    def _errors(self, query: exp.Expr) -> Iterator[None]:
        if self._lost:
            raise self._lost
        try:
            with _quietly():
                yield
        except UnsupportedError as error:
            raise EngineError(f"the SQL cannot run on Spark: {error}") from None
        except DqError:
            raise
        except Exception as error:  # a JVM that has gone shows as almost any exception
            if self._answers():
                raise engine_error(error, query, show_values=self._show_values) from None
            self._lost = self._lost or SparkLostError("Spark stopped while it was in use; see its log, and run again")
            raise self._lost from None

    def _answers(self) -> bool:
        with suppress(Exception):
            return self._session.range(1).count() == 1
        return False


def _not_shared(folder: Path) -> EngineError:
    return EngineError(f"what Spark wrote is not in {folder}; set scratch to a folder that all machines share")


def _whole_frame(query: exp.Expr) -> SparkFrame | None:
    table = query.find(exp.Table)
    source = table and attachment(table)
    return source if table and isinstance(source, SparkFrame) and query == sql.select(source=table) else None


def _kept(name: str, query: exp.Expr, paths: list[str], schema: pa.Schema) -> Relation:
    return Relation(name, leaf(ParquetFiles(query, paths)), schema, FooterStatistics(paths))


def _schema(rows: DataFrame) -> pa.Schema:
    fields = releases.arrow_schema(rows)
    return pa.schema([(f.name, storable(f.type) if pa.types.is_nested(f.type) else f.type) for f in fields])


def _as_kept(values: pa.Array, column: pa.Field) -> pa.Array:
    try:
        return values.cast(column.type)
    except pa.ArrowException:  # its message would quote a value
        raise DataError(
            f'Spark cannot hold column "{column.name}", which is {values.type}, without loss; cast it to {column.type}'
        ) from None


def _release(session: SparkSession) -> None:
    """End a remote session. Calling `stop` would also end a local server that the user started."""
    with suppress(Exception):  # the server drops an idle session by itself
        session.client.release_session()
        session.client.close()


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence PySpark, which logs the cell on which a query failed and warns of things that no user can change."""
    logger, refuse = releases.query_logger(), logging.Filter("(nothing)")
    logger.addFilter(refuse)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pyspark")
            yield
    finally:
        logger.removeFilter(refuse)


def _register(session: SparkSession, name: str, function: RowFunction) -> None:
    # A module beside the rules cannot be imported by a worker, so its code travels with the function.
    shipped = modules_from_files()
    for module in shipped:
        cloudpickle.register_pickle_by_value(module)
    try:
        releases.register(session, name, function)
    finally:
        for module in shipped:
            cloudpickle.unregister_pickle_by_value(module)
