"""Says when an engine can read a data file itself: by field ids or, if it has none, by the names of the mapping."""

from collections.abc import Sequence

import pyarrow as pa
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.types import NestedField, StructType, TimestamptzType, UUIDType
from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.columns.types import sql_type, storable
from dq_assets.tables.iceberg.read import projection
from dq_assets.tables.iceberg.read.statistics import contradicts_partition, outer_bounds

# For each of the table's columns, its name in a file, or None if the file lacks it.
StoredNames = tuple[str | None, ...]


def has_ids(layout: pa.Schema, schema: Schema, filled: set[int]) -> bool:
    """Say whether a file with these columns is read rightly by their field ids alone."""
    stored = set(map(projection.stored_id, projection.stored_fields(layout)))
    return None not in stored and filled <= stored and zones_agree(layout, schema)


def zones_agree(layout: pa.Schema, schema: Schema) -> bool:
    """Say whether a file's timestamps have a zone where the table's do. An engine would add its own zone, not UTC."""

    def agrees(field: pa.Field) -> bool:
        field_id = projection.stored_id(field)
        if pa.types.is_timestamp(field.type) and field_id is not None and field_id in schema.field_ids:
            return bool(field.type.tz) == isinstance(schema.find_type(field_id), TimestamptzType)
        return all(agrees(field.type.field(at)) for at in range(field.type.num_fields))

    return all(map(agrees, layout))


def engine_can_project(fields: Sequence[NestedField]) -> bool:
    """Say whether an engine reads these fields rightly. It fails on nanoseconds, and on structs in lists."""
    collections = (one.field_type for one in fields if not isinstance(one.field_type, StructType))
    return (
        len({field.field_id for field in fields}) == len(fields)
        and not any(isinstance(field.field_type, projection.NANOSECONDS) for field in fields)
        and not any(
            isinstance(one.field_type, StructType) for type_ in collections for one in projection.members(type_)
        )
    )


def repeats_partition(metadata: TableMetadata, schema: Schema, file: DataFile) -> bool:
    """Say whether the statistics prove that the file's columns hold the values that its partition gives them."""
    for field_id, value in projection.identity_values(metadata, file).items():
        if value is not None and field_id in schema.field_ids:
            ends = outer_bounds(file, schema.find_field(field_id))
            if ends is None or ends[0] != ends[1] or (isinstance(value, str) and ends[0] != value.encode()):
                return False
    return not contradicts_partition(metadata, schema, file)


def stored_names(layout: pa.Schema, schema: Schema, names: projection.Names, filled: set[int]) -> StoredNames | None:
    """Return the columns' names in a file, or None if it has ids, or values that must be converted or filled in."""
    is_numbered = any(projection.stored_id(field) is not None for field in layout)
    if is_numbered or len({name.lower() for name in layout.names}) < len(layout):
        return None
    mapped = ((projection.mapped_field(names, field.name), field) for field in layout)
    by_id = {entry.field_id: field for entry, field in mapped if entry is not None}
    found = [by_id.get(field.field_id) for field in schema.fields]
    for own, wanted in zip(found, schema.fields, strict=True):
        is_converted = own is not None and (
            not wanted.field_type.is_primitive
            or isinstance(wanted.field_type, UUIDType)
            or _as_in_table(own.type) != projection.arrow_type(wanted.field_type)
        )
        if is_converted:
            return None
    return tuple(None if own is None else own.name for own in found) if filled <= by_id.keys() else None


def _as_in_table(type_: pa.DataType) -> pa.DataType:
    """Return the type as a table would have it. Nanoseconds stay, since engines differ in how they cut them short."""
    return type_ if pa.types.is_timestamp(type_) and type_.unit == "ns" else storable(type_)


def named_values(stored: StoredNames, columns: pa.Schema) -> list[exp.Expr]:
    """Return the SQL for each of the table's columns, over files that have them under these names."""
    return [
        sql.named(sql.cast(exp.Null() if name is None else sql.column(name), sql_type(field.type)), field.name)
        for name, field in zip(stored, columns, strict=True)
    ]
