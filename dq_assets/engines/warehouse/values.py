"""Converts values between Arrow and the forms in which warehouses take and give them."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Context, Decimal
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.model.columns.types import MAX_DIGITS

FETCHED_ROWS = 20_000
ZONED = pa.timestamp("us", "UTC")
# The scale of a decimal column that declares none. It leaves room for any 64-bit integer.
DEFAULT_SCALE = 18
_SPECIAL = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_DIGITS = Context(prec=MAX_DIGITS)
# Takes a column's description and its values, and returns them as Arrow with the metadata of their field.
ColumnReader = Callable[[Any, list[Any]], tuple[pa.Array, Mapping[bytes, bytes] | None]]


def fetched(cursor: Any, read: ColumnReader, *, large: bool) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a DB-API cursor as Arrow, in parts if they are `large`. There is always one part at least."""
    yield _to_batch(cursor.fetchmany(FETCHED_ROWS) if large else cursor.fetchall(), cursor.description or (), read)
    while large and (rows := cursor.fetchmany(FETCHED_ROWS)):
        yield _to_batch(rows, cursor.description, read)


def numeric_type(precision: int | None, scale: int | None, values: Sequence[Decimal | None] = ()) -> pa.DataType:
    """Return the Arrow type for a warehouse's decimal: the declared one, or else one that fits the values.

    It is a double if one of the values is NaN or infinite, or if they need too many digits.
    """
    numbers = [value for value in values if value is not None]
    if not all(number.is_finite() for number in numbers):
        return pa.float64()
    if precision and scale is not None and 0 <= scale <= precision <= MAX_DIGITS:
        return pa.decimal128(precision, scale)
    if not numbers:
        return pa.decimal128(MAX_DIGITS, DEFAULT_SCALE if scale is None else min(max(scale, 0), DEFAULT_SCALE))
    places = max(0, *(-int(number.as_tuple().exponent) for number in numbers))
    whole = max(0, *(number.adjusted() + 1 for number in numbers))
    return pa.decimal128(MAX_DIGITS, places) if whole + places <= MAX_DIGITS else pa.float64()


def from_python(values: Sequence[Any], type_: pa.DataType) -> pa.Array:
    """Return a driver's values as Arrow. Decimals are rounded to the type's scale, and any value can become text."""
    return pa.array([_fitted(value, type_) for value in values] if _needs_fitting(type_) else values, type_)


def histograms(counts: Sequence[Sequence[tuple[Any, int]] | None]) -> pa.Array:
    """Return lists of values with their counts as the maps that DuckDB's `histogram` gives."""
    keys = pa.array([key for pairs in counts for key, _ in pairs or ()])
    return pa.array([pairs or None for pairs in counts], pa.map_(keys.type if len(keys) else pa.string(), pa.int64()))


def _to_batch(rows: Sequence[Any], columns: Sequence[Any], read: ColumnReader) -> pa.RecordBatch:
    arrays, fields = [], []
    for at, column in enumerate(columns):
        array, metadata = read(column, [row[at] for row in rows])
        arrays.append(array)
        fields.append(pa.field(column.name, array.type, metadata=metadata))
    return pa.record_batch(arrays, schema=pa.schema(fields))


def _needs_fitting(type_: pa.DataType) -> bool:
    return bool(type_ in (pa.string(), pa.float64()) or pa.types.is_decimal(type_) or pa.types.is_list(type_))


def _fitted(value: Any, type_: pa.DataType) -> Any:
    if value is None:
        return None
    if isinstance(type_, pa.ListType):
        return [_fitted(item, type_.value_type) for item in value]
    if isinstance(value, Decimal):
        is_exact = pa.types.is_decimal(type_)
        if is_exact and not value.is_finite():
            raise ValueError("a decimal cannot be NaN")
        return value.quantize(Decimal(1).scaleb(-type_.scale), context=_DIGITS) if is_exact else float(value)
    if isinstance(value, str) or type_ != pa.string():
        return value
    return json.dumps(value) if isinstance(value, dict | list) else str(value)


def _as_text(values: pa.Array) -> list[Any]:
    """Return each value as text that a warehouse casts back exactly, and each nested value as a list of such text."""
    is_, type_ = pa.types, values.type
    if is_.is_nested(type_):
        if is_.is_struct(type_):
            whole: list[Any] = list(zip(*map(_as_text, values.flatten()), strict=True))
        else:
            spans = [slice(*pair) for pair in pairwise(values.offsets.to_pylist())]
            if is_.is_map(type_):
                pairs = list(zip(_as_text(values.keys), _as_text(values.items), strict=True))
                whole = [dict(pairs[span]) for span in spans]
            else:
                items = _as_text(values.values)
                whole = [items[span] for span in spans]
        return [value if valid else None for value, valid in zip(whole, values.is_valid().to_pylist(), strict=True)]
    if is_.is_binary(type_):
        return [None if value is None else value.hex() for value in values.to_pylist()]
    if is_.is_decimal(type_):
        return [None if value is None else format(value, "f") for value in values.to_pylist()]
    if type_ == ZONED:
        return [value and f"{value} UTC" for value in _as_text(values.cast(pa.timestamp("us")))]
    texts: list[Any] = pc.cast(values, pa.string()).to_pylist()
    return [_SPECIAL.get(text, text) for text in texts] if is_.is_floating(type_) else texts


def json_rows(batch: pa.RecordBatch) -> Iterator[str]:
    """Yield each row as a JSON list of texts. Bytes are in hexadecimal."""
    for start in range(0, batch.num_rows, 10_000):
        columns = [_as_text(pa.concat_arrays([column.slice(start, 10_000)])) for column in batch.columns]
        yield from (json.dumps(row, separators=(",", ":")) for row in zip(*columns, strict=True))
