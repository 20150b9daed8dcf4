"""Fits a data file's columns to a table's schema, as "Column Projection" in Iceberg's spec says, at any depth."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from uuid import UUID

import pyarrow as pa
from pyiceberg.conversions import from_json
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import (
    IcebergType,
    ListType,
    MapType,
    NestedField,
    PrimitiveType,
    StructType,
    TimestampNanoType,
    TimestamptzNanoType,
    UUIDType,
)

from dq_assets.model.columns.types import storable
from dq_assets.model.errors import DataError

NANOSECONDS = (TimestampNanoType, TimestamptzNanoType)
Names = Sequence[MappedField]
_ID_KEYS = (b"PARQUET:field_id", b"iceberg.id")


class ProjectionError(DataError):
    """Says what is wrong with a file, in words that follow the file's name."""


def arrow_type(type_: IcebergType) -> pa.DataType:
    if isinstance(type_, StructType):
        return pa.struct([(field.name, arrow_type(field.field_type)) for field in type_.fields])
    if isinstance(type_, ListType):
        return pa.list_(arrow_type(type_.element_type))
    if isinstance(type_, MapType):
        return pa.map_(arrow_type(type_.key_type), arrow_type(type_.value_type))
    return schema_to_pyarrow(type_) if isinstance(type_, NANOSECONDS) else storable(schema_to_pyarrow(type_))


def arrow_schema(schema: Schema) -> pa.Schema:
    return pa.schema([(field.name, arrow_type(field.field_type)) for field in schema.fields])


def members(type_: IcebergType | Schema) -> Sequence[NestedField]:
    if isinstance(type_, ListType):
        return [type_.element_field]
    if isinstance(type_, MapType):
        return [type_.key_field, type_.value_field]
    return type_.fields if isinstance(type_, StructType | Schema) else []


def all_fields(type_: IcebergType | Schema) -> Iterator[NestedField]:
    for field in members(type_):
        yield field
        yield from all_fields(field.field_type)


def identity_values(metadata: TableMetadata, file: DataFile) -> dict[int, Any]:
    """Return the values that the file's partition gives to columns, by field id."""
    spec = next(spec for spec in metadata.partition_specs if spec.spec_id == file.spec_id)
    parts = enumerate(spec.fields)
    return {part.source_id: file.partition[at] for at, part in parts if isinstance(part.transform, IdentityTransform)}


def stored_id(field: pa.Field) -> int | None:
    metadata = field.metadata or {}
    return next((int(metadata[key]) for key in _ID_KEYS if key in metadata), None)


def stored_fields(fields: pa.Schema | pa.DataType) -> Iterator[pa.Field]:
    """Yield a file's columns and the members of its structs."""
    for field in fields:
        yield field
        if pa.types.is_struct(field.type):
            yield from stored_fields(field.type)


def require_ids(fields: pa.Schema | pa.StructType, names: Names) -> None:
    """Refuse a file whose columns cannot be identified, as they would all read as NULL."""
    if len(fields) and all(stored_id(field) is None and mapped_field(names, field.name) is None for field in fields):
        raise ProjectionError(
            f'has no field id for "{fields[0].name}" or the columns beside it, and the table has no name mapping for '
            "them; set the table property schema.name-mapping.default, or write the file again"
        )
    for field in fields:
        if pa.types.is_struct(field.type):
            require_ids(field.type, _inside(names, field.name))


def mapped_field(names: Names, name: str) -> MappedField | None:
    return next((one for one in names if name in one.names), None)


def _inside(names: Names, name: str) -> Names:
    mapped = mapped_field(names, name)
    return () if mapped is None else mapped.fields


def project(
    values: pa.StructArray, wanted: Sequence[NestedField], names: Names, partition: Mapping[int, Any]
) -> list[pa.Array]:
    """Return one array for each wanted field of a file's rows or of a struct. `names` is the name mapping."""
    require_ids(values.type, names)
    by_id, by_name = {}, {}
    for field, child in zip(values.type, values.flatten(), strict=True):
        if (field_id := stored_id(field)) is not None:
            by_id[field_id] = child, _inside(names, field.name)
        elif (mapped := mapped_field(names, field.name)) is not None:
            by_name[mapped.field_id] = child, mapped.fields
    arrays = []
    for field in wanted:
        found = by_id.get(field.field_id)
        if found is None and partition.get(field.field_id) is None:
            found = by_name.get(field.field_id)
        if found:
            arrays.append(_fitted(found[0], field, found[1], partition))
        else:
            arrays.append(pa.repeat(pa.scalar(_absent(field, partition), arrow_type(field.field_type)), len(values)))
    return arrays


def _fitted(values: pa.Array, field: NestedField, names: Names, partition: Mapping[int, Any]) -> pa.Array:
    type_, target, is_ = field.field_type, arrow_type(field.field_type), pa.types
    if is_.is_null(values.type):
        return pa.nulls(len(values), target)
    if isinstance(type_, StructType) and is_.is_struct(values.type):
        children = project(values, type_.fields, names, partition)
        return pa.StructArray.from_arrays(children, fields=list(target), mask=values.is_null())
    if isinstance(type_, ListType) and is_.is_list(storable(values.type)):
        values = _from_zero(values.cast(pa.list_(values.type.value_field)))
        items = _fitted(values.values, type_.element_field, _inside(names, "element"), {})
        return pa.ListArray.from_arrays(values.offsets, items, target, mask=values.is_null())
    if isinstance(type_, MapType) and is_.is_map(values.type):
        values = _from_zero(values)
        keys = _fitted(values.keys, type_.key_field, _inside(names, "key"), {})
        items = _fitted(values.items, type_.value_field, _inside(names, "value"), {})
        return pa.MapArray.from_arrays(values.offsets, keys, items, target, mask=values.is_null())
    if isinstance(type_, UUIDType) and storable(values.type) in (pa.binary(), pa.string()):
        return pa.array([_uuid_text(value) for value in values.to_pylist()], target)
    if type_.is_primitive and _promotes(storable(values.type), storable(target)):
        # A table of microseconds may hold files of nanoseconds, which every reader cuts short.
        return values.cast(target, safe=not (is_.is_timestamp(values.type) and values.type.unit == "ns"))
    raise ProjectionError(f'has "{field.name}" as {values.type}, which cannot be read as {type_}')


def _from_zero(values: pa.Array) -> pa.Array:
    """Copy a sliced array so that it starts at 0, since Arrow cannot give a NULL mask to the offsets of a slice."""
    return pa.concat_arrays([values]) if values.offset else values


def _promotes(stored: pa.DataType, wanted: pa.DataType) -> bool:
    is_ = pa.types
    if any(kind(stored) and kind(wanted) for kind in (is_.is_integer, is_.is_floating, is_.is_decimal)):
        return True
    if is_.is_timestamp(wanted):
        return bool(is_.is_timestamp(stored) or is_.is_date(stored))
    # Old writers leave text unmarked, and ORC keeps a time of day as a number.
    pairs = {(pa.binary(), pa.string()), (pa.string(), pa.binary()), (pa.int64(), pa.time64("us"))}
    return bool(stored == wanted) or (stored, wanted) in pairs


def _uuid_text(value: UUID | bytes | str | None) -> str | None:
    if isinstance(value, bytes):
        value = UUID(bytes=value)
    return None if value is None else str(value)


def _absent(field: NestedField, partition: Mapping[int, Any]) -> Any:
    """Return the value of a field that the file lacks."""
    type_ = field.field_type
    if isinstance(type_, StructType):
        is_divided = any(partition.get(one.field_id) is not None for one in all_fields(type_))
        if field.initial_default is None and not is_divided:
            return None
        return {one.name: _absent(one, partition) for one in type_.fields}
    value = partition.get(field.field_id, field.initial_default)
    if isinstance(type_, UUIDType):
        return _uuid_text(value)
    return value if type_.is_primitive else _from_json(value, type_)


def _from_json(value: Any, type_: IcebergType) -> Any:
    if value is None:
        return None
    if isinstance(type_, StructType):
        return {one.name: _from_json(value.get(str(one.field_id)), one.field_type) for one in type_.fields}
    if isinstance(type_, ListType):
        return [_from_json(item, type_.element_type) for item in value]
    if isinstance(type_, MapType):
        pairs = zip(value["keys"], value["values"], strict=True)
        return [(_from_json(key, type_.key_type), _from_json(item, type_.value_type)) for key, item in pairs]
    assert isinstance(type_, PrimitiveType)
    return value if isinstance(type_, UUIDType) else from_json(type_, value)
