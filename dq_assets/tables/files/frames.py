"""Opens Arrow, pandas, Polars and Spark frames as relations."""

from collections import Counter
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from dq_assets.engines.base import EmbeddedEngine, Engine
from dq_assets.engines.batch_sizes import byte_size, sliced
from dq_assets.model import sql
from dq_assets.model.columns.types import CAST_IT, MAX_DIGITS, has_nanoseconds, loses_meaning, nested_types, storable
from dq_assets.model.errors import DataError
from dq_assets.model.queries.relation import Frame, Relation, SparkFrame, Stream, leaf

# Arrow keeps every value of a column that has only one of these Python types, or raises an error.
_PLAIN = (str, bytes, bool, int, float, Decimal, date)
# An Arrow stream that is longer than this goes to scratch space.
STREAM_BYTES = 64 * 2**20
_SAME_IN_PARQUET = (
    *(pa.bool_(), pa.float32(), pa.float64(), pa.date32(), pa.uuid(), pa.null()),
    *(pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()),
)


def is_pandas(data: object) -> bool:
    return _is_frame_of("pandas", data)


def is_spark(data: object) -> bool:
    return _is_frame_of("pyspark.sql", data)


def _is_frame_of(package: str, data: object, name: str = "DataFrame") -> bool:
    return any(base.__module__.startswith(package) and base.__name__ == name for base in type(data).__mro__)


def open_spark_frame(name: str, data: Any, engine: Engine) -> Relation:
    """Evaluate a Spark frame once and return its rows, since a second evaluation could give other rows."""
    return engine.materialize(name, sql.select(source=leaf(SparkFrame(sql.table(name), data))))


def is_stream(data: object) -> bool:
    """Say whether the data gives Arrow batches, and is no frame that holds them all already."""
    is_frame = is_pandas(data) or _is_frame_of("polars", data) or isinstance(data, pa.Table | pa.RecordBatch)
    return hasattr(data, "__arrow_c_stream__") and not is_frame


def open_stream(name: str, data: Any, engine: EmbeddedEngine) -> Relation:
    """Read an Arrow stream once. A short one stays in memory, as does one with types that Parquet would change."""
    reader = data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
    require_distinct_names(name, reader.schema.names)
    can_keep, first, size = all(map(_survives_parquet, reader.schema.types)), [], 0
    for batch in reader:
        first.append(batch)
        size += byte_size(batch)
        if can_keep and size > STREAM_BYTES:
            plain = pa.schema((field.name, _writable(field.type)) for field in reader.schema)
            batches = (one.cast(plain) for one in sliced(chain(first, reader)))
            kept = engine.keep(Stream(sql.table(name), plain, partial(iter, batches)))
            first.clear()
            return Relation(name, leaf(kept), reader.schema)
    return open_frame(name, pa.Table.from_batches(first, reader.schema))


def _writable(type_: pa.DataType) -> pa.DataType:
    """Return the type with room for NULL. Parquet refuses one in a dictionary or a required field; Arrow does not."""
    if pa.types.is_dictionary(type_):
        return type_.value_type
    if pa.types.is_struct(type_):
        return pa.struct((member.name, _writable(member.type)) for member in type_)
    if pa.types.is_map(type_):
        return pa.map_(_writable(type_.key_type), _writable(type_.item_type))
    return pa.large_list(_writable(type_.value_type)) if pa.types.is_nested(type_) else type_


def _survives_parquet(type_: pa.DataType) -> bool:
    is_ = pa.types
    if is_.is_dictionary(type_):
        return bool(is_.is_string(type_.value_type))
    if isinstance(type_, pa.StructType | pa.MapType | pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        members = [type_.field(number).type for number in range(type_.num_fields)]
        return bool(members) and all(map(_survives_parquet, members))
    if is_.is_timestamp(type_):
        return bool(type_.unit != "ns")
    if is_.is_decimal128(type_):
        return not loses_meaning(type_)
    return bool(type_ in _SAME_IN_PARQUET or is_.is_integer(type_))


def open_frame(name: str, data: Any) -> Relation:
    table = _with_engine_types(_to_arrow(name, data))
    require_distinct_names(name, table.column_names)
    return Relation(name, leaf(Frame(sql.table(name), table)), table.schema)


def _with_engine_types(table: pa.Table) -> pa.Table:
    """Cast half floats and 256-bit decimals, since one such column would stop every query in DuckDB."""
    for number, field in enumerate(table.schema):
        types = list(nested_types(field.type))
        is_unread = any(pa.types.is_float16(one) or pa.types.is_decimal256(one) for one in types)
        if is_unread and not any(map(loses_meaning, types)) and not has_nanoseconds(field.type):
            table = table.set_column(number, field.name, table.column(number).cast(storable(field.type)))
    return table


def require_distinct_names(table: str, names: list[str]) -> None:
    if not names:
        raise DataError(f"the data for {table} has no columns; an empty batch still needs its schema")
    if repeated := [name for name, times in Counter(name.lower() for name in names).items() if times > 1]:
        raise DataError(f'the data for {table} has two columns named "{repeated[0]}", ignoring case; rename one')


def _to_arrow(name: str, data: Any) -> pa.Table:
    if _is_frame_of("polars", data) or _is_frame_of("polars", data, "LazyFrame"):
        return _from_polars(name, data)
    if not is_pandas(data):
        if not hasattr(data, "__arrow_c_stream__") and not isinstance(data, pa.RecordBatch):
            raise DataError(
                f"the data for {name} is a {type(data).__name__}; give a path, "
                "or an Arrow, pandas, Polars or Spark frame"
            )
        return data if isinstance(data, pa.Table) else pa.table(data)
    require_distinct_names(name, [str(column) for column in data.columns])
    # A named index is data; an unnamed one is just row numbers.
    named = [level for level in data.index.names if level is not None and level not in data.columns]
    items = (data.reset_index(level=named) if named else data).items()
    return pa.table({str(key): _column(f'column "{key}" of the data for {name}', values) for key, values in items})


def _from_polars(name: str, data: Any) -> pa.Table:
    """Return a Polars frame as Arrow. A lazy one is evaluated once, so that what is published is what was audited."""
    import polars as pl

    try:
        frame = data.collect() if isinstance(data, pl.LazyFrame) else data
    except pl.exceptions.PolarsError as error:  # its message could quote a value
        raise DataError(
            f"the lazy frame for {name} raised {type(error).__name__}; call its collect() to see why"
        ) from None
    require_distinct_names(name, frame.columns)
    return pa.table({one.name: _polars_column(f'column "{one.name}" of the data for {name}', one) for one in frame})


def _polars_column(place: str, values: Any) -> pa.Array:
    import polars as pl

    if values.dtype == pl.Object:  # Arrow would be given the objects' addresses in memory
        raise DataError(f"{place} holds Python objects, which no table can keep; convert them to text or numbers")
    try:
        # Arrow has no 128-bit integer.
        exact = values.cast(pl.Decimal(MAX_DIGITS, 0)) if str(values.dtype) in ("Int128", "UInt128") else values
        # The oldest level has no string views, which many of Arrow's functions do not take.
        return exact.to_arrow(compat_level=pl.CompatLevel.oldest())
    except (pl.exceptions.PolarsError, pa.ArrowException):
        raise DataError(f"{place}: the type {values.dtype} is not supported; {CAST_IT}") from None


def _column(place: str, values: Any) -> pa.Array:
    import pandas as pd

    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    mixed = DataError(f"{place} mixes types or time zones, or has a type that no table can keep; set one with astype")
    try:
        converted = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):  # its message would quote a value
        raise mixed from None
    if values.dtype == object:
        # Arrow takes the type of the first object, and would cut a later datetime down to a date.
        present = values.dropna()
        types = set(map(type, present))
        is_plain = len(types) <= 1 and types.issubset(_PLAIN)
        if not is_plain and not all(map(_is_kept, present, converted.drop_null().to_pylist())):
            raise mixed
    return converted


def _is_kept(given: Any, kept: Any) -> bool:
    """Say whether Arrow holds the same value as the Python object that it was made from."""
    import pandas as pd

    if kept is None:
        return pd.isna(given) is True
    if isinstance(kept, dict):
        return isinstance(given, dict) and all(_is_kept(value, kept.get(key)) for key, value in given.items())
    if isinstance(kept, list):
        return not isinstance(given, str | bytes) and len(given) == len(kept) and all(map(_is_kept, given, kept))
    if isinstance(given, datetime) and isinstance(kept, datetime) and given.tzinfo and kept.tzinfo:
        return not given - kept  # in a repeated hour, == is false between zones
    is_equal = given == kept or (given != given and kept != kept)
    return bool(is_equal) and pd.api.types.is_bool(given) == isinstance(kept, bool)
