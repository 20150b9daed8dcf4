"""Converts the values of PostgreSQL's binary protocol to Arrow."""

from collections.abc import Mapping
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.abc import Buffer
from psycopg.adapt import Loader

from dq_assets.engines.warehouse.values import ZONED, from_python, histograms, numeric_type
from dq_assets.model.columns.types import OPEN_NUMBER

_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": ZONED,
    "interval": pa.duration("us"),
}
_DAYS_TO_2000 = 10_957


class _MomentLoader(Loader):
    """Reads a date or a timestamp as Arrow counts it, since Python has no infinity and no year 10000."""

    format = psycopg.pq.Format.BINARY

    def load(self, data: Buffer) -> int:
        since_2000, infinity = int.from_bytes(data, signed=True), (1 << 8 * len(data) - 1) - 1
        if abs(since_2000) >= infinity:
            return infinity if since_2000 > 0 else -infinity
        return since_2000 + _DAYS_TO_2000 * (1 if len(data) == 4 else 86_400 * 10**6)


def connect(parameters: Mapping[str, Any]) -> psycopg.Connection[Any]:
    """Return a connection whose first statement begins a read-only snapshot."""
    connection = psycopg.connect(**parameters, prepare_threshold=None)
    connection.read_only, connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
    for name in ("date", "timestamp", "timestamptz"):
        connection.adapters.register_loader(name, _MomentLoader)
    return connection


def read_column(
    connection: psycopg.Connection[Any], column: psycopg.Column, values: list[Any], *, fixed: bool
) -> tuple[pa.Array, Mapping[bytes, bytes] | None]:
    """Return a column as Arrow. A NUMERIC with no precision gets a type that fits its values, unless it is `fixed`."""
    if known := psycopg.postgres.types.get(column.type_code):
        name, is_array = known.name, column.type_code == known.array_oid
    else:  # an enum, or another type of the database's own
        category = connection.execute("SELECT typcategory::text FROM pg_type WHERE oid = %s", [column.type_code])
        name, is_array = "", category.fetchone() == ("A",)
    if is_array and name == "record":
        return histograms(values), None
    type_ = _TYPES.get(name, pa.string())
    if name == "numeric":
        type_ = numeric_type(column.precision, column.scale, () if fixed or is_array else values)
    return from_python(values, pa.list_(type_) if is_array else type_), OPEN_NUMBER if name == "numeric" else None
