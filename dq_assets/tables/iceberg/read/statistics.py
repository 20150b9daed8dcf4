"""Reads the statistics that an Iceberg table's manifests keep for each file's columns."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any, cast

import pyarrow as pa
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.types import DateType, NestedField, PrimitiveType, StringType, TimestampType, TimestamptzType

from dq_assets.model.queries.relation import ColumnStatistics, combined, has_exact_bounds
from dq_assets.tables.base import may_overlap
from dq_assets.tables.iceberg.read.projection import arrow_type, identity_values

_DATE_BYTES = 4


def file_statistics(file: DataFile, field: NestedField, type_: pa.DataType) -> ColumnStatistics:
    nulls = (file.null_value_counts or {}).get(field.field_id) if field.field_type.is_primitive else None
    low, high = ((bounds or {}).get(field.field_id) for bounds in (file.lower_bounds, file.upper_bounds))
    # Writers round the bounds of timestamps in an ORC file to milliseconds.
    rounded = pa.types.is_timestamp(type_) and file.file_format == FileFormat.ORC
    if low is not None and high is not None and pa.types.is_floating(type_):
        return ColumnStatistics(nulls, rough_bounds=(_bound(field, low), _bound(field, high)))
    if low is None or high is None or rounded or not has_exact_bounds(type_):
        return ColumnStatistics(nulls)
    try:
        return ColumnStatistics(nulls, _bound(field, low), _bound(field, high))
    except OverflowError:
        return ColumnStatistics(nulls)


def partition_statistics(
    metadata: TableMetadata, file: DataFile, field: NestedField, type_: pa.DataType
) -> ColumnStatistics:
    """Return the file's statistics, or its partition's value where the column is only there."""
    known = file_statistics(file, field, type_)
    if known.min is not None or not has_exact_bounds(type_):
        return known
    value = identity_values(metadata, file).get(field.field_id)
    if not isinstance(value, int):
        return known
    try:
        value = pa.scalar(value, type_).as_py()
    except OverflowError:
        return known
    return ColumnStatistics(known.nulls, value, value)


def contradicts_partition(metadata: TableMetadata, schema: Schema, file: DataFile) -> bool:
    """Say whether the statistics show another value in a column than the file's partition gives it."""
    for field_id, value in identity_values(metadata, file).items():
        if value is not None and field_id in schema.field_ids:
            field = schema.find_field(field_id)
            type_ = arrow_type(field.field_type)
            known = file_statistics(file, field, type_)
            if known.nulls or (known.min is not None and {known.min, known.max} != {pa.scalar(value, type_).as_py()}):
                return True
    return False


def may_hold(file: DataFile, field: NestedField, type_: pa.DataType, low: Any, high: Any) -> bool:
    """Say whether the file's column could hold a value from `low` to `high`, both included."""
    if not isinstance(field.field_type, StringType):
        return may_overlap(file_statistics(file, field, type_), low, high)
    # Bounds of text are cut short, but outward.
    least, greatest = ((bounds or {}).get(field.field_id) for bounds in (file.lower_bounds, file.upper_bounds))
    return (least is None or least <= high.encode()) and (greatest is None or low.encode() <= greatest)


def outer_bounds(file: DataFile, field: NestedField) -> tuple[Any, Any] | None:
    """Return two values between which all of the column's lie, fit only to compare with another file's."""
    if isinstance(field.field_type, StringType):
        low, high = ((bounds or {}).get(field.field_id) for bounds in (file.lower_bounds, file.upper_bounds))
    else:
        known = file_statistics(file, field, arrow_type(field.field_type))
        low, high = known.min, known.max
    return None if low is None or high is None else (low, high)


def _bound(field: NestedField, encoded: bytes) -> Any:
    # This runs for every file, and isinstance is slow on pydantic's classes.
    kind = type(field.field_type)
    if kind is TimestampType and len(encoded) == _DATE_BYTES:  # the column was promoted
        return datetime(1970, 1, 1) + timedelta(days=int.from_bytes(encoded, "little", signed=True))
    value: Any = from_bytes(cast(PrimitiveType, field.field_type), encoded)
    if kind is DateType:
        return date(1970, 1, 1) + timedelta(days=value)
    if kind in (TimestampType, TimestamptzType):
        zone = UTC if kind is TimestamptzType else None
        return datetime(1970, 1, 1, tzinfo=zone) + timedelta(microseconds=value)
    return value


class ManifestStatistics:
    def __init__(self, files: Sequence[DataFile], schema: Schema, arrow: pa.Schema) -> None:
        self._files, self._arrow = files, arrow
        self._fields = {field.name: field for field in schema.fields}
        self._columns: dict[str, ColumnStatistics] = {}
        self._parts: dict[str, list[tuple[int, ColumnStatistics]]] = {}
        self.rows = sum(file.record_count for file in files)

    def column(self, name: str) -> ColumnStatistics:
        if name not in self._columns:
            self._columns[name] = combined(self.parts(name))
        return self._columns[name]

    def parts(self, name: str) -> list[tuple[int, ColumnStatistics]]:
        if name not in self._parts:
            field, type_ = self._fields[name], self._arrow.field(name).type
            self._parts[name] = [(file.record_count, file_statistics(file, field, type_)) for file in self._files]
        return self._parts[name]
