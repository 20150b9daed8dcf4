"""Cuts and joins Arrow batches by their size in bytes, since a row can take ten bytes or ten million."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

# The size of a batch that passes through this process, and of a row group that is written to be read again.
BATCH_BYTES = 16 * 2**20
BATCH_ROWS = 122_880


def byte_size(rows: pa.RecordBatch) -> int:
    """Return how many bytes the rows take once every repeated value is spelled out."""
    return sum(map(_values_size, rows.columns))


def _values_size(values: pa.Array) -> int:
    import pyarrow.compute as pc  # slow to import

    type_, count = values.type, len(values)
    if not count:
        return 0
    if pa.types.is_dictionary(type_):
        entries = values.dictionary
        if entries.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            return 4 * count + int(pc.sum(pc.binary_length(entries).take(values.indices), min_count=0).as_py())
        return count * _values_size(entries) // max(len(entries), 1)
    if type_ in (pa.string_view(), pa.binary_view()):  # a view is four integers, of which the first is its length
        numbers = pa.Array.from_buffers(pa.int32(), 4 * count, [None, values.buffers()[1]], offset=4 * values.offset)
        return 16 * count + int(pc.sum(pc.list_element(pa.FixedSizeListArray.from_arrays(numbers, 4), 0)).as_py())
    if pa.types.is_struct(type_):
        return sum(_values_size(values.field(number)) for number in range(type_.num_fields))
    if isinstance(values, pa.ListArray | pa.LargeListArray):  # a map is one too
        start, end = values.offsets[0].as_py(), values.offsets[-1].as_py()
        return 4 * count + _values_size(values.values.slice(start, end - start))
    if isinstance(values, pa.FixedSizeListArray | pa.ListViewArray | pa.LargeListViewArray):
        return _values_size(values.flatten())
    return _values_size(values.storage) if isinstance(values, pa.ExtensionArray) else int(values.nbytes)


def sliced(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the same rows, uncopied, in batches of at most BATCH_BYTES. Only a single row can be larger."""
    for batch in batches:
        parts = min(-(-byte_size(batch) // BATCH_BYTES), len(batch))
        if parts <= 1:
            yield batch
        else:
            step = -(-len(batch) // parts)
            yield from sliced(batch.slice(start, step) for start in range(0, len(batch), step))


def joined(batches: Iterable[pa.RecordBatch], most_bytes: int, most_rows: int | None = None) -> Iterator[pa.Table]:
    """Yield the same rows, uncopied, as tables that are within the limits or hold a single batch."""
    pending: list[pa.RecordBatch] = []
    size = rows = 0
    for batch in filter(len, batches):
        own = byte_size(batch)
        if pending and (size + own > most_bytes or (most_rows and rows + len(batch) > most_rows)):
            yield pa.Table.from_batches(pending)
            pending, size, rows = [], 0, 0
        pending.append(batch)
        size, rows = size + own, rows + len(batch)
    if pending:
        yield pa.Table.from_batches(pending)


def write_parquet(file: Any, schema: pa.Schema, batches: Iterable[pa.RecordBatch], **options: Any) -> int:
    """Write the batches in row groups of at most BATCH_BYTES to a path or an open file. Returns the row count."""
    rows = 0
    with pq.ParquetWriter(file, schema, **options) as writer:
        for group in joined(sliced(batches), BATCH_BYTES, BATCH_ROWS):
            writer.write_table(group)
            rows += len(group)
    return rows
