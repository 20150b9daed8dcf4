"""Writes rows as data files, a piece at a time, so that no batch has to fit in memory.

PyIceberg's own `write_file` rebuilds nested columns without their NULLs, so a NULL list of structs becomes empty.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from uuid import UUID

import pyarrow as pa
from pyiceberg.io import FileIO
from pyiceberg.io.fileformat import FileFormatFactory, FileFormatModel
from pyiceberg.io.pyarrow import (
    _determine_partitions,
    _get_field_from_arrow_table,
    bin_pack_arrow_table,
    schema_to_pyarrow,
)
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionKey
from pyiceberg.schema import sanitize_column_names
from pyiceberg.table import TableProperties, WriteTask
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.typedef import Record
from pyiceberg.types import FixedType, ListType, MapType, NestedField, StructType, UUIDType
from pyiceberg.utils.concurrent import ExecutorFactory
from sqlglot import exp

from dq_assets.engines.base import Engine
from dq_assets.engines.batch_sizes import BATCH_BYTES, joined, sliced
from dq_assets.engines.duckdb_database import memory_limit
from dq_assets.model import sql
from dq_assets.model.columns.types import sql_type
from dq_assets.model.errors import DataError
from dq_assets.model.queries.relation import Derived, Frame, Relation, attachment
from dq_assets.tables.iceberg.read.projection import arrow_schema
from dq_assets.tables.iceberg.write.by_executors import write_by_executors

# Rows pass through this process in pieces of at most this size, of which this many are in memory at once.
CHUNK_BYTES, CHUNKS_AT_ONCE = 256 * 2**20, 2
# A piece is copied to split it by partition and to encode it, so it gets a small share of the memory limit.
_CHUNKS_IN_MEMORY = 12
# PyIceberg ends a row group after a million rows. Those of rows wider than this end at BATCH_BYTES.
_WIDE_ROW_BYTES = 2048
# A frame in smaller batches than the least goes through the engine, which joins them.
_FRAME_BATCH_ROWS, _LEAST_BATCH_ROWS = 131_072, 10_000
# PyIceberg goes through all the rows that it is given once for each of their partitions.
_FEW_PARTITIONS = 4
_BARE_SELECT = {"expressions", "from_"}


def write_files(
    metadata: TableMetadata, io: FileIO, rows: Relation, mark: UUID, engine: Engine, written: list[DataFile]
) -> None:
    """Write the rows as data files. Each is added to `written` at once, so a caller can delete them on failure."""
    if write_by_executors(metadata, io, rows, mark, engine, written):
        return
    schema, numbers = arrow_schema(metadata.schema()), count()

    def write(chunk: pa.Table) -> None:
        columns = chunk.rename_columns(schema.names).cast(schema).columns
        stored = pa.table(list(map(_as_stored, columns, metadata.schema().fields)), schema.names)
        for part in _by_partition(stored, metadata):
            written.extend(_write_data_files(metadata, io, part, mark, numbers))

    chunk_bytes = min(CHUNK_BYTES, memory_limit(engine.limits) // _CHUNKS_IN_MEMORY)
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(CHUNKS_AT_ONCE) as writers:
        for chunk in joined(sliced(_batches(rows, schema, engine)), chunk_bytes):
            pending.append(writers.submit(write, chunk))
            del chunk
            if len(pending) == CHUNKS_AT_ONCE:
                pending.popleft().result()
        for last in pending:
            last.result()


def _batches(rows: Relation, schema: pa.Schema, engine: Engine) -> Iterable[pa.RecordBatch]:
    """Return the rows in batches. A frame that is already as the table stores it is not copied through the engine."""
    frame = _frame_of(rows.tree)
    if frame is not None and frame.column_names == schema.names and all(map(_is_plain, frame.schema, schema)):
        batches: list[pa.RecordBatch] = frame.to_batches(_FRAME_BATCH_ROWS)
        if len(batches) <= 1 + len(frame) // _LEAST_BATCH_ROWS:
            return batches
    return engine.stream(rows.project(schema).select())


def _is_plain(given: pa.Field, stored: pa.Field) -> bool:
    type_ = pa.string() if given.type == pa.large_string() else given.type
    return bool(type_ == stored.type and not pa.types.is_nested(type_))


def _frame_of(tree: exp.Expr) -> pa.Table | None:
    """Return the frame that the query reads, if it reads all of it unchanged, and otherwise None."""
    source = attachment(tree)
    if isinstance(source, Frame):
        return source.table
    if isinstance(source, Derived):
        return _frame_of(source.query)
    if isinstance(tree, exp.Subquery):
        return _frame_of(tree.this)
    if not isinstance(tree, exp.Select) or {name for name, part in tree.args.items() if part} != _BARE_SELECT:
        return None
    frame = _frame_of(tree.args["from_"].this)
    if frame is None or tree.expressions in ([exp.Star()], list(map(_as_conformed, frame.schema))):
        return frame
    return None


def _as_conformed(field: pa.Field) -> exp.Expr:
    value = sql.column(field.name)
    return sql.named(sql.cast(value, sql_type(pa.string())), field.name) if field.type == pa.large_string() else value


def _by_partition(rows: pa.Table, metadata: TableMetadata) -> Iterator[pa.Table]:
    """Yield the rows of a few partitions at a time, in their order."""
    schema, keys = metadata.schema(), {}
    for part in metadata.spec().fields:
        if name := schema.find_column_name(part.source_id):
            transform = part.transform.pyarrow_transform(schema.find_type(part.source_id))
            keys[str(part.field_id)] = transform(_get_field_from_arrow_table(rows, name))
    if not keys or pa.table(keys).group_by(list(keys)).aggregate([]).num_rows <= _FEW_PARTITIONS:
        yield rows
        return
    numbered = pa.table({**keys, "row": pa.arange(0, len(rows))})
    groups = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])["row_list"].combine_chunks()
    rows = rows.combine_chunks()
    for start in range(0, len(groups), _FEW_PARTITIONS):
        yield rows.take(groups.slice(start, _FEW_PARTITIONS).flatten())


def _write_data_files(
    metadata: TableMetadata, io: FileIO, rows: pa.Table, mark: UUID, numbers: Iterator[int]
) -> Iterator[DataFile]:
    """Write rows that have the table's columns in its order. Files are named after `mark` and `numbers`."""
    properties, schema = metadata.properties, sanitize_column_names(metadata.schema())
    format_ = FileFormat(properties.get(TableProperties.WRITE_FILE_FORMAT, TableProperties.WRITE_FILE_FORMAT_DEFAULT))
    model, locations = FileFormatFactory.get(format_), load_location_provider(metadata.location, properties)
    size = properties.get(
        TableProperties.WRITE_TARGET_FILE_SIZE_BYTES, TableProperties.WRITE_TARGET_FILE_SIZE_BYTES_DEFAULT
    )

    def labelled(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.RecordBatch.from_struct_array(_labelled_struct(batch.to_struct_array(), schema.as_struct(), model))

    def write(task: WriteTask) -> DataFile:
        path = locations.new_data_location(task.generate_data_file_filename(model.file_extension()), task.partition_key)
        file = io.new_output(path)
        with model.create_writer(file, schema, properties) as writer:
            for group in _row_groups(pa.Table.from_batches(task.record_batches)):
                writer.write(pa.Table.from_batches(list(map(labelled, group.to_batches()))))
        return DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=path,
            file_format=format_,
            partition=task.partition_key.partition if task.partition_key else Record(),
            file_size_in_bytes=len(file),
            spec_id=metadata.default_spec_id,
            **writer.result().to_serialized_dict(),
        )

    parts: list[tuple[PartitionKey | None, pa.Table]] = [(None, rows)]
    if not metadata.spec().is_unpartitioned():
        found = _determine_partitions(metadata.spec(), metadata.schema(), rows)
        parts = [(part.partition_key, part.arrow_table_partition) for part in found]
    tasks = [
        WriteTask(mark, next(numbers), schema, batches, partition_key=key)
        for key, part in parts
        for batches in bin_pack_arrow_table(part, int(size))
    ]
    return ExecutorFactory.get_or_create().map(write, tasks)


def _row_groups(rows: pa.Table) -> Iterable[pa.Table]:
    is_wide = rows.nbytes > _WIDE_ROW_BYTES * len(rows)
    return joined(sliced(rows.to_batches()), BATCH_BYTES) if is_wide else [rows]


def _as_stored(values: pa.ChunkedArray, field: NestedField) -> pa.ChunkedArray:
    """Return a column as its file must hold it. The engine knows nothing of required, uuid or fixed columns."""
    if field.required and values.null_count:
        raise DataError(
            f'column "{field.name}" is required in the lake, and the batch has NULLs in it; '
            "fill them, or quarantine them with a not_null rule of severity quarantine"
        )
    if not isinstance(field.field_type, UUIDType | FixedType):
        return values
    type_ = schema_to_pyarrow(field.field_type)
    try:
        if isinstance(field.field_type, FixedType):
            return values.cast(type_)
        return pa.chunked_array(pa.array(map(_uuid_bytes, chunk.to_pylist()), type_) for chunk in values.chunks)
    except ValueError:  # its message would quote a value
        form = (
            "an Arrow uuid, or as lower-case text with hyphens"
            if isinstance(field.field_type, UUIDType)
            else "that length"
        )
        raise DataError(f'column "{field.name}" is {field.field_type} in the lake; give each value as {form}') from None


def _uuid_bytes(text: str | None) -> bytes | None:
    if text is None:
        return None
    value = UUID(text)
    if str(value) != text:  # the audit compared text, so another spelling could hide a repeated key
        raise ValueError
    return value.bytes


def _labelled_struct(values: pa.StructArray, type_: StructType, model: FileFormatModel) -> pa.StructArray:
    members = [_labelled(values.field(number), field, model) for number, field in enumerate(type_.fields)]
    fields, arrays = zip(*members, strict=True)
    return pa.StructArray.from_arrays(arrays, fields=fields, mask=values.is_null() if values.null_count else None)


def _labelled(values: pa.Array, field: NestedField, model: FileFormatModel) -> tuple[pa.Field, pa.Array]:
    """Return the same values, with the table's names and field ids at every depth."""
    type_ = field.field_type
    if isinstance(type_, StructType):
        values = _labelled_struct(values, type_, model)
    elif isinstance(type_, ListType):
        element, elements = _labelled(values.values, type_.element_field, model)
        values = _with_elements(values, pa.list_(element), elements)
    elif isinstance(type_, MapType):
        entries = _labelled_struct(values.values, StructType(type_.key_field, type_.value_field), model)
        values = _with_elements(values, pa.map_(*entries.type), entries)
    elif values.type in (pa.string(), pa.binary()):
        # A required member is NULL wherever its parent is, so the file's writer checks for NULLs instead.
        optional = field.model_copy(update={"required": False})
        values = _as_stored(pa.chunked_array([values]), optional).chunk(0)
    notes = {b"doc": field.doc.encode()} if field.doc else {}
    model.add_field_metadata(field, notes, True)
    return pa.field(field.name, values.type, field.optional, notes), values


def _with_elements(lists: pa.Array, type_: pa.DataType, elements: pa.Array) -> pa.Array:
    nulls_and_offsets = lists.buffers()[:2]
    return pa.Array.from_buffers(type_, len(lists), nulls_and_offsets, offset=lists.offset, children=[elements])
