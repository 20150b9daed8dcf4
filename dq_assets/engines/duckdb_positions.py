"""Writes DuckDB's SQL for reading Parquet files with each row's position, or only the rows at some positions."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence

from dq_assets.model.queries.relation import FILE_COLUMN, POSITION_COLUMN, ParquetFiles


def with_positions(files: ParquetFiles, paths: Sequence[str], source: str) -> str:
    """Return a query that numbers the rows of `source`, which has FILE_COLUMN. `paths` are the files' as SQL text."""
    assert files.numbering
    starts, only = files.numbering.starts, files.numbering.only
    start = f"[{_listed(starts)}][list_position([{_listed(paths)}], {FILE_COLUMN})]" if paths[1:] else starts[0]
    if paths[1:] and only is None:  # a row without a position would not be counted as failing
        start = f"coalesce({start}, error('a file was read under another name'))"
    own = "*" if files.with_file_column else f"* EXCLUDE ({FILE_COLUMN})"
    query = f"SELECT {own}, file_row_number + {start} AS {POSITION_COLUMN} FROM {source}"
    if not only:
        return query if only is None else f"{query} LIMIT 0"
    file_at = {position: bisect_right(starts, position) - 1 for position in only}
    # Only a condition on one column lets the reader skip files and row groups.
    conditions = [_among("file_row_number", {position - starts[at] for position, at in file_at.items()})]
    if paths[1:]:
        conditions.append(f"{FILE_COLUMN} IN ({_listed(paths[at] for at in set(file_at.values()))})")
        conditions.append(_among(POSITION_COLUMN, only))
    return f"{query} WHERE {' AND '.join(conditions)}"


def _among(column: str, numbers: Collection[int]) -> str:
    # One text is parsed far faster than thousands of numbers.
    listed = f"SELECT unnest(CAST('[{_listed(numbers)}]' AS BIGINT[]))"
    return f"{column} BETWEEN {min(numbers)} AND {max(numbers)} AND {column} IN ({listed})"


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))
