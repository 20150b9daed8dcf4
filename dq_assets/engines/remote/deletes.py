"""Leaves deleted rows out of remote Parquet files by their positions, so that such files too are read in parts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from dq_assets.engines.footers import read_footer, row_count
from dq_assets.engines.remote.files import RemoteParquet
from dq_assets.model import sql
from dq_assets.model.queries.relation import POSITION_COLUMN, Frame, Numbering, aliased, leaf


def has_positions(columns: Iterable[str]) -> bool:
    """Say whether rows with these columns can be numbered, which a column named as DuckDB's own would prevent."""
    return {"file_row_number", POSITION_COLUMN}.isdisjoint(map(str.lower, columns))


def remaining_rows(source: RemoteParquet, deleted: Sequence[pa.ChunkedArray]) -> exp.Expr:
    """Return a leaf or a query of the files' rows. `deleted` has each file's row numbers that are left out."""
    if not any(map(len, deleted)):
        return leaf(source)
    counts = [row_count(read_footer(file.footer())) for file in source.files]
    starts, positions = list(accumulate(counts[:-1], initial=0)), []
    for own, start, count in zip(deleted, starts, counts, strict=True):
        # A number past the file's end must not remove a row of the next file.
        positions += pc.add(own.filter(pc.and_(pc.greater_equal(own, 0), pc.less(own, count))), start).chunks
    gone = Frame(source.origin, pa.table({POSITION_COLUMN: pa.chunked_array(positions, pa.int64())}))
    numbered = aliased(leaf(replace(source, numbering=Numbering(starts))), "numbered")
    query = sql.select(exp.Star(except_=[sql.column(POSITION_COLUMN)]), source=numbered)
    return query.join(aliased(leaf(gone), "gone"), using=[sql.identifier(POSITION_COLUMN)], join_type="anti")
