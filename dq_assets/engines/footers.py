"""Reads exact statistics from Parquet footers."""

from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from dq_assets.model.errors import DataError
from dq_assets.model.queries.relation import ColumnStatistics, combined, has_exact_bounds


def read_footer(file: str | pa.NativeFile) -> pq.FileMetaData:
    reader = pq.ParquetReader()  # half the cost of read_metadata, which also converts each schema
    reader.open(file)
    footer = reader.metadata
    if isinstance(file, str):  # an open file is its caller's to close
        reader.close()
    return footer


def row_count(footer: pq.FileMetaData) -> int:
    """Add up the rows of a file's row groups, since some writers leave the file's own total at zero."""
    return sum(footer.row_group(number).num_rows for number in range(footer.num_row_groups))


class FooterStatistics:
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._columns: dict[str, ColumnStatistics] = {}

    @cached_property
    def footers(self) -> list[pq.FileMetaData]:
        found = []
        for path in self._paths:
            try:
                found.append(read_footer(path))
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{path} cannot be read as Parquet: {error}") from None
        return found

    @cached_property
    def alike(self) -> bool:
        return all(footer.schema.equals(self.footers[0].schema) for footer in self.footers[1:])

    @cached_property
    def _layout(self) -> dict[str, tuple[int, pa.DataType]]:
        """Return each plain column's position and type, or nothing if the files' schemas differ."""
        schema = self.footers[0].schema
        if not self.alike:
            return {}
        paths = [schema.column(position).path for position in range(len(schema))]
        positions = {path: position for position, path in enumerate(paths)}
        if len(positions) != len(paths):
            return {}
        fields = schema.to_arrow_schema()
        return {f.name: (positions[f.name], f.type) for f in fields if f.name in positions and not f.type.num_fields}

    @cached_property
    def rows(self) -> int:
        return sum(map(row_count, self.footers))

    def column(self, name: str) -> ColumnStatistics:
        if name not in self._columns:
            self._columns[name] = combined(self.parts(name)) if name in self._layout else ColumnStatistics()
        return self._columns[name]

    def parts(self, name: str) -> list[tuple[int, ColumnStatistics]]:
        if name not in self._layout:
            return [(self.rows, ColumnStatistics())]
        (position, type_), parts = self._layout[name], []
        for group in (footer.row_group(n) for footer in self.footers for n in range(footer.num_row_groups)):
            found = group.column(position).statistics
            nulls = found.null_count if found is not None and found.has_null_count else None
            bounded = found is not None and found.has_min_max and has_exact_bounds(type_)
            try:
                part = ColumnStatistics(nulls, found.min, found.max) if bounded else ColumnStatistics(nulls)
            except (OverflowError, ValueError):  # a date beyond Python's range, such as infinity
                part = ColumnStatistics(nulls)
            parts.append((group.num_rows, part))
        return parts
