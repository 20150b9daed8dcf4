"""Finds the Arrow schema of a DuckDB query. Where its types are plain, the query is only bound, and not run."""

import re
from datetime import tzinfo

import duckdb
import pyarrow as pa

_PLAIN = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
}


def arrow_schema(no_rows: duckdb.DuckDBPyRelation, zone: tzinfo) -> pa.Schema:
    """Return the schema of `no_rows.to_arrow_table()`, in a session with this time zone."""
    types = [_plain_type(str(type_), zone) for type_ in no_rows.types]
    if any(type_ is None for type_ in types):
        return no_rows.to_arrow_table().schema
    return pa.schema(zip(no_rows.columns, types, strict=True))


def _plain_type(name: str, zone: tzinfo) -> pa.DataType | None:
    if decimal := re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", name):
        return pa.decimal128(*map(int, decimal.groups()))
    # DuckDB may know another zone by another name.
    if name == "TIMESTAMP WITH TIME ZONE" and str(zone) == "UTC":
        return pa.timestamp("us", "UTC")
    return _PLAIN.get(name)
