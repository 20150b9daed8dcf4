"""Tells how much memory the row groups of a Parquet file take, and reads them a few rows at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from dq_assets.engines import batch_sizes
from dq_assets.engines.footers import read_footer

# DuckDB works on this many rows at a time, or on a whole row group if that has fewer.
VECTOR_ROWS = 2048
# No value is longer than its column chunk, so the dictionary of a chunk this small is not worth opening.
_SMALL_CHUNK_BYTES = 4096
# A footer gives only the mean width of a group's rows, and the wide ones may lie together.
_MOST_ROWS_READ = 512
_READ_BUFFER_BYTES = 2**20


@dataclass(frozen=True)
class RowGroup:
    """The size of a Parquet row group, or of an Arrow batch."""

    rows: int
    # A value in a dictionary counts once here, however many rows repeat it.
    size: int
    # The most that values from dictionaries can add to a row.
    repeated: int = 0

    @property
    def row_size(self) -> int:
        return self.size // self.rows + self.repeated + 1

    @property
    def memory(self) -> int:
        """Roughly what one of DuckDB's threads holds while it reads the group."""
        return self.size + min(self.rows, VECTOR_ROWS) * self.repeated


def rows_per_batch(groups: Iterable[RowGroup]) -> int:
    """Return how many of these rows fit in a batch, even if a filter leaves only the widest."""
    rows, room = 0, batch_sizes.BATCH_BYTES
    for group in sorted(groups, key=lambda group: -group.row_size):
        if group.rows * group.row_size > room:
            return max(1, min(rows + room // group.row_size, batch_sizes.BATCH_ROWS))
        rows, room = rows + group.rows, room - group.rows * group.row_size
    return batch_sizes.BATCH_ROWS


def row_groups(file: str | IO[bytes], *, footer_only: bool = False) -> dict[int, RowGroup]:
    """Return the size of each row group that has rows, by its number. A footer alone tells nothing of repeats."""
    footer, source = read_footer(file), None if footer_only else file
    groups = {number: footer.row_group(number) for number in range(footer.num_row_groups)}
    return {number: _measured(source, footer, number) for number, group in groups.items() if group.num_rows}


def _measured(file: str | IO[bytes] | None, footer: pq.FileMetaData, number: int) -> RowGroup:
    group, size, repeated = footer.row_group(number), 0, 0
    for position in range(group.num_columns):
        chunk = group.column(position)
        # Runs of one number take almost no room in the file.
        size += max(chunk.total_uncompressed_size, 8 * chunk.num_values)
        has_dictionary = chunk.physical_type == "BYTE_ARRAY" and any("DICTIONARY" in name for name in chunk.encodings)
        if file is not None and has_dictionary and chunk.num_values > 1:
            longest = chunk.total_uncompressed_size
            if longest * chunk.num_values > _SMALL_CHUNK_BYTES * group.num_rows:
                longest = _longest_entry(file, footer, number, position)
            repeated += longest * chunk.num_values // group.num_rows
    return RowGroup(group.num_rows, size, repeated)


def _longest_entry(file: str | IO[bytes], footer: pq.FileMetaData, group: int, column: int) -> int:
    """Return the length of the longest value in a column chunk's dictionary, which comes with its first row."""
    import pyarrow.compute as pc  # slow to import

    reader = pq.ParquetReader()
    reader.open(file, metadata=footer, read_dictionary=[column], buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)
    for batch in reader.iter_batches(1, [group], [column], use_threads=False):
        values = batch.column(0)
        while pa.types.is_nested(values.type):
            values = values.field(0) if pa.types.is_struct(values.type) else values.values
        if not pa.types.is_dictionary(values.type):  # a decimal, say
            break
        if len(values.dictionary):
            return int(pc.max(pc.binary_length(values.dictionary)).as_py())
    return 0


def has_wide_rows(footer: pq.FileMetaData, rows: int, local_path: str | None) -> bool:
    """Say whether this many of a file's rows could be far more than a batch. Only a local file is looked into."""
    if local_path:
        groups = list(row_groups(local_path).values())
    else:
        stated = map(footer.row_group, range(footer.num_row_groups))
        groups = [RowGroup(one.num_rows, one.total_byte_size) for one in stated if one.num_rows]
    return any(min(rows, one.rows) * one.row_size > 4 * batch_sizes.BATCH_BYTES for one in groups)


def open_parquet(file: str | IO[bytes]) -> pq.ParquetFile:
    """Open a file so that it is read page by page. As nanoseconds, Hive's timestamps would overflow."""
    return pq.ParquetFile(file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us")


def read_batches(file: str | IO[bytes]) -> Iterator[pa.RecordBatch]:
    """Yield the file's rows in their order, without holding a whole row group that is larger than a batch."""
    parquet = open_parquet(file)
    for number in range(parquet.num_row_groups):
        if not parquet.metadata.row_group(number).num_rows:
            continue
        group = _measured(file, parquet.metadata, number)
        rows = rows_per_batch([group])
        rows = rows if rows >= group.rows else min(rows, _MOST_ROWS_READ)
        yield from parquet.iter_batches(rows, row_groups=[number], use_threads=False)


def copy_in_small_groups(path: str | IO[bytes], copy: str) -> None:
    """Write a file again with the same columns, field ids and rows, in row groups of at most BATCH_BYTES."""
    with open_parquet(path) as parquet:
        fields = parquet.schema_arrow
    # Each row group would otherwise get the whole dictionary.
    schema = pa.schema(
        one.with_type(one.type.value_type) if pa.types.is_dictionary(one.type) else one for one in fields
    )
    batches = (batch.cast(schema) for batch in read_batches(path))
    batch_sizes.write_parquet(copy, schema, batches, compression="lz4", use_dictionary=False)
    pa.default_memory_pool().release_unused()  # the file's pages may have been large, and DuckDB needs the room next
