"""Reads Parquet, ORC and Avro files as they are stored, and the positions that delete files name."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.avro.file import MAGIC, AvroFile
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.typedef import Record
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StructType, UUIDType

from dq_assets.engines.row_groups import has_wide_rows, read_batches
from dq_assets.tables.base import local_path
from dq_assets.tables.iceberg.read.projection import ProjectionError

BATCH_ROWS = 65_536
# Opens a location for random access.
Opener = Callable[[str], Any]


def stored_batches(io: FileIO, file: DataFile, opened: Opener) -> Iterator[pa.RecordBatch]:
    """Yield the rows in their order. Each field has its id in its metadata, if the file gives it one."""
    source = io.new_input(file.file_path)
    if file.file_format == FileFormat.AVRO:
        with source.open() as stream:  # PyIceberg's decoder takes any bytes on trust
            if stream.read(len(MAGIC)) != MAGIC:
                raise ProjectionError("is not in the Avro format; restore it, or delete it from the table")
        with AvroFile[Record](source) as records:
            row = records.schema.as_struct()
            values = (_plain(record, row) for record in records)
            while rows := list(islice(values, BATCH_ROWS)):
                yield pa.RecordBatch.from_struct_array(pa.array(rows, _avro_type(row)))
        return
    with opened(file.file_path) as stream:
        if file.file_format == FileFormat.ORC:
            from pyarrow import orc

            stripes = orc.ORCFile(stream)
            yield from map(stripes.read_stripe, range(stripes.nstripes))
        else:
            # As nanoseconds, Hive's timestamps would overflow after the year 2262.
            parquet = pq.ParquetFile(stream, pre_buffer=True, coerce_int96_timestamp_unit="us")
            if has_wide_rows(parquet.metadata, BATCH_ROWS, local_path(file.file_path)):
                yield from read_batches(stream)
                return
            for group in range(parquet.num_row_groups):
                yield from parquet.iter_batches(BATCH_ROWS, row_groups=[group])


def _avro_type(type_: IcebergType) -> pa.DataType:
    def field(one: NestedField) -> pa.Field:
        return pa.field(one.name, _avro_type(one.field_type), metadata={"iceberg.id": str(one.field_id)})

    if isinstance(type_, StructType):
        return pa.struct(list(map(field, type_.fields)))
    if isinstance(type_, ListType):
        return pa.list_(_avro_type(type_.element_type))
    if isinstance(type_, MapType):
        return pa.map_(_avro_type(type_.key_type), _avro_type(type_.value_type))
    return pa.binary() if isinstance(type_, UUIDType) else schema_to_pyarrow(type_)


def _plain(value: Any, type_: IcebergType) -> Any:
    if value is None:
        return None
    if isinstance(type_, StructType):
        return tuple(_plain(value[at], field.field_type) for at, field in enumerate(type_.fields))
    if isinstance(type_, ListType):
        return [_plain(item, type_.element_type) for item in value]
    if isinstance(type_, MapType):
        return [(_plain(key, type_.key_type), _plain(item, type_.value_type)) for key, item in value.items()]
    return value.bytes if isinstance(value, UUID) else value


def deleted_positions(io: FileIO, file: DataFile, opened: Opener) -> dict[str, Sequence[pa.Array]]:
    """Return the row numbers in a position delete file or deletion vector, by the path of their data file."""
    found: dict[str, Any] = {}
    if file.file_format == FileFormat.PUFFIN:
        with opened(file.file_path) as stream:
            vectors = deletion_vectors_from_puffin_file(PuffinFile(stream.read()))
        for vector in vectors:
            found.setdefault(vector.referenced_data_file, []).extend(vector.to_vector().cast(pa.int64()).chunks)
        return found
    for batch in stored_batches(io, file, opened):
        groups = pa.table(batch.select(["file_path", "pos"])).group_by("file_path").aggregate([("pos", "list")])
        for path, positions in zip(groups["file_path"].to_pylist(), groups["pos_list"], strict=True):
            found.setdefault(path, []).append(positions.values.cast(pa.int64()))
    return found
