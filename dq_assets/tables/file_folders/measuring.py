"""Reads what a manifest records of one finished file: its schema, its rows, and the partitions that they lie in."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from datetime import UTC, tzinfo
from functools import cache, cached_property

import pyarrow as pa
import pyarrow.parquet as pq
from sqlglot import exp

from dq_assets.engines import open_engine
from dq_assets.engines.base import Engine, EngineChoice
from dq_assets.engines.footers import FooterStatistics, read_footer
from dq_assets.engines.remote.files import RemoteFile, RemoteFiles, fetch_footers
from dq_assets.model import sql
from dq_assets.model.columns.types import find_field, is_moment, is_text, loses_meaning, sql_type, storable
from dq_assets.model.errors import DataError, EngineError
from dq_assets.model.partition import Partition, Partitioning
from dq_assets.model.queries.measure import python_value
from dq_assets.model.queries.relation import Relation, Statistics
from dq_assets.model.table import TableSpec
from dq_assets.tables.file_folders.manifest import FileRecord
from dq_assets.tables.file_folders.storage import Entry, Storage, on_disk
from dq_assets.tables.files.csv_layout import find_layout
from dq_assets.tables.files.folders import CSV, PARQUET, DataFiles, format_of
from dq_assets.tables.files.frames import open_frame, require_distinct_names
from dq_assets.tables.files.opening import declarations, read_text
from dq_assets.tables.files.text_types import NULL_MARKERS, Declarations


@dataclass(frozen=True)
class TableFiles:
    """Where a table's files are, and the rules under which they are read."""

    name: str
    storage: Storage
    spec: TableSpec | None
    engine_choice: EngineChoice
    # None on a disk.
    remote: RemoteFiles | None

    @property
    def zone(self) -> tzinfo:
        return self.spec.zone if self.spec else UTC

    @cached_property
    def declared(self) -> Declarations:
        return declarations(self.spec.rules) if self.spec else {}

    def location(self, path: str) -> str:
        return f"{self.storage.root}/{path}"

    def remote_file(self, path: str, stamp: str) -> RemoteFile:
        assert self.remote
        return self.remote.file(self.location(path), stamp)

    def open(self, path: str, stamp: str) -> pa.NativeFile:
        return self.storage.open(path) if self.storage.is_local else self.remote_file(path, stamp).open()

    def footer(self, path: str, stamp: str) -> pa.NativeFile:
        return self.storage.open(path) if self.storage.is_local else self.remote_file(path, stamp).footer()

    def fetch_footers(self, files: Iterable[Entry]) -> None:
        """Fetch the footers of a bucket's Parquet files several at a time, before they are measured one by one."""
        if not self.storage.is_local:
            fetch_footers([self.remote_file(one.path, one.stamp) for one in files if format_of(one.name) == PARQUET])

    def on_disk(self, stamps: Mapping[str, str]) -> AbstractContextManager[list[str]]:
        """Give paths on this machine to the files, which are named by their paths and stamps."""
        return on_disk(self.storage, list(stamps), lambda path: self.open(path, stamps[path]))

    def release(self) -> None:
        if self.remote:
            self.remote.release()

    def engine(self) -> AbstractContextManager[Engine]:
        return open_engine(self.engine_choice, self.zone)

    def parsed(self, files: DataFiles, engine: Engine, as_text: tuple[str, ...] = ()) -> Relation:
        """Parse text files. A column that does not fit its declared type gets another, which its rule then reports."""
        declared = {**self.declared, **{name.lower(): pa.string() for name in as_text}}
        return read_text(self.name, files, declared, self.spec, (), engine)[0]


def layout_key(by: Partitioning | None, zone: tzinfo) -> str:
    return f"{by.column.lower()} {by.grain} {zone}" if by else ""


@dataclass(frozen=True)
class _Opened:
    schema: pa.Schema
    statistics: Statistics
    # Gives the rows, with at least the named column.
    rows_with: Callable[[str], Relation]
    delimiter: str = ""
    # The text columns that hold nothing but markers such as NA.
    unfilled: tuple[str, ...] = ()


def measure(
    table: TableFiles, file: Entry, by: Partitioning | None, in_folders: Mapping[str, str | None]
) -> tuple[FileRecord, pa.Schema]:
    """Return a file's record and schema, or raise DataError. Of a Parquet file, the footer is mostly enough."""
    if not file.size and format_of(file.name) != PARQUET:
        return FileRecord(stamp=file.stamp, modified=file.modified), pa.schema([])
    with ExitStack() as stack:
        engine = cache(lambda: stack.enter_context(table.engine()))
        if format_of(file.name) == PARQUET:
            opened = _parquet(table, file)
        else:
            opened = _text(table, stack.enter_context(table.on_disk({file.path: file.stamp}))[0], engine())
        for key, value in in_folders.items():
            _require_agreement(table.location(file.path), opened, key, value, engine)
        partitions = _partitions(opened, by, table.zone, engine) if by else ()
        rows, known = opened.statistics.rows, {name: opened.statistics.column(name) for name in opened.schema.names}
    times = {
        field.name: (one.min.isoformat(), one.max.isoformat())
        for field, one in zip(opened.schema, known.values(), strict=True)
        if is_moment(field.type) and one.min is not None and not (table.spec and table.spec.is_pii(field.name))
    }
    blank = [f.name for f in opened.schema if not rows or known[f.name].nulls == rows or pa.types.is_null(f.type)]
    record = FileRecord(
        stamp=file.stamp,
        modified=file.modified,
        rows=rows,
        delimiter=opened.delimiter,
        nulls=tuple(one.nulls for one in known.values()),
        blank=tuple(sorted({*blank, *opened.unfilled})),
        times=times,
        partitions=partitions,
    )
    return record, opened.schema


def _readable(schema: pa.Schema) -> pa.Schema:
    """Return the types in which columns are read. One that SQL cannot name, such as a duration, is read as text."""

    def readable(type_: pa.DataType) -> pa.DataType:
        try:
            sql_type(type_)
        except ValueError:
            return pa.string()
        return type_ if pa.types.is_null(type_) else pa.string() if loses_meaning(type_) else storable(type_)

    return pa.schema([(field.name, readable(field.type)) for field in schema])


def _parquet(table: TableFiles, file: Entry) -> _Opened:
    location = table.location(file.path)
    statistics = FooterStatistics([location])
    with table.footer(file.path, file.stamp) as opened:
        try:
            statistics.footers = [read_footer(opened)]
        except pa.ArrowInvalid as error:
            hint = (
                "" if file.name.lower().endswith(".parquet") else ", or if it is text, end its name with .csv or .jsonl"
            )
            raise DataError(f"{location} cannot be read as Parquet: {error} Replace or remove it{hint}") from None
    schema = statistics.footers[0].schema.to_arrow_schema()
    require_distinct_names(f"{table.name} in {location}", schema.names)

    def rows_with(column: str) -> Relation:
        with table.open(file.path, file.stamp) as opened:
            parquet = pq.ParquetFile(opened, metadata=statistics.footers[0], coerce_int96_timestamp_unit="us")
            values = parquet.read([column])
        return open_frame(table.name, values)

    return _Opened(_readable(schema), statistics, rows_with)


def _text(table: TableFiles, path: str, engine: Engine) -> _Opened:
    rows = table.parsed(DataFiles(format_of(path), [path], None), engine)
    statistics = rows.statistics or engine.materialize(table.name, rows.select()).statistics
    assert statistics is not None
    if format_of(path) != CSV:
        return _Opened(_readable(rows.schema), statistics, lambda column: rows)
    texts, markers = [f.name for f in rows.schema if is_text(f.type)], list(map(sql.literal, NULL_MARKERS))
    plain = (exp.Upper(this=exp.Trim(this=sql.column(name))) for name in texts)
    counts = engine.run(rows.select(sql.count(), *(sql.count(sql.negate(sql.is_in(one, markers))) for one in plain)))
    unfilled = tuple(name for name, count in zip(texts, counts.columns[1:], strict=True) if not count[0].as_py())
    return _Opened(_readable(rows.schema), statistics, lambda column: rows, find_layout(path).delimiter, unfilled)


def _require_agreement(
    location: str, opened: _Opened, key: str, text: str | None, engine: Callable[[], Engine]
) -> None:
    """Raise DataError if the file has a column of the same name as a folder's key, with other values."""
    if (field := find_field(opened.schema, key)) is None:
        return
    known = opened.statistics.column(field.name)
    if known.nulls == 0 and known.min is not None and str(known.min) == str(known.max) == text:
        return
    rows, type_ = opened.rows_with(field.name), sql_type(field.type)
    named, own = exp.TryCast(this=sql.literal(text), to=type_), sql.cast(sql.column(field.name), type_.copy())
    if engine().run(rows.select(sql.literal(1), where=sql.compare(named, exp.NullSafeNEQ, own)).limit(1)).num_rows:
        raise DataError(
            f'{location} has a column "{field.name}" with other values than its folder\'s name gives; '
            "rename the folder or the column"
        )


def _partitions(opened: _Opened, by: Partitioning, zone: tzinfo, engine: Callable[[], Engine]) -> tuple[str, ...]:
    """Return the keys of the partitions that the rows lie in, which cannot be asked once the file is deleted."""
    field = find_field(opened.schema, by.column) or find_field(opened.schema, by.column.partition(".")[0])
    if field is None or not opened.statistics.rows:
        return ()
    if is_moment(field.type) and (only := by.only_partition(opened.statistics.column(field.name), zone)):
        return (only.key,)
    rows = opened.rows_with(field.name)
    try:
        start = by.start_of(rows)
        starts = engine().run(rows.select(start, where=sql.not_null(start)).distinct()).column(0)
        return tuple(sorted({Partition.containing(python_value(one), by.grain, zone).key for one in starts}))
    except EngineError:
        raise
    except (DataError, OverflowError, ValueError):  # the audit reports a column that is no time, or an impossible date
        return ()
