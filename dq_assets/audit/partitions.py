"""Which partitions some rows lie in."""

from collections import Counter

from dq_assets.audit.planner import Planner
from dq_assets.model import sql
from dq_assets.model.errors import DataError
from dq_assets.model.measure import Rows
from dq_assets.model.partition import Partition
from dq_assets.model.relation import Relation
from dq_assets.model.table import TableSpec

MAX_PARTITIONS = 100_000


def partitions_of(rows: Relation, table: TableSpec, planner: Planner) -> tuple[Partition, ...]:
    """Oldest first. Rows with NULL in the partition column lie in none."""
    if table.partition_by is None:
        return ()
    if (counted := rows_by_partition(rows, table)) is not None:
        return tuple(sorted(counted))
    start = table.partition_by.start_of(rows)
    found = planner.value(Rows(rows.select(start, where=sql.not_null(start)).distinct(), MAX_PARTITIONS + 1))
    if found.num_rows > MAX_PARTITIONS:
        raise DataError(f"the rows of {table.name} lie in more than {MAX_PARTITIONS:,} partitions; split the batch")
    try:
        starts = found.column(0).to_pylist()
        partitions = {Partition.containing(moment, table.partition_by.grain, table.zone) for moment in starts}
        return tuple(sorted(partition for partition in partitions if partition.end))
    except (OverflowError, ValueError):
        raise DataError(
            f'"{table.partition_by.column}" of {table.name} holds a date at or beyond the years 1 and 9999; correct it'
        ) from None


def rows_by_partition(rows: Relation, table: TableSpec) -> Counter[Partition] | None:
    """From statistics alone. None unless they show that each file lies in one partition."""
    by = table.partition_by
    if by is None or rows.statistics is None or (column := by.column_of(rows)).name not in rows.schema.names:
        return None
    counted: Counter[Partition] = Counter()
    for count, part in rows.statistics.parts(column.name):
        if count == part.nulls or not count:
            continue
        if part.nulls is None or (home := by.only_partition(part, table.zone)) is None:
            return None
        counted[home] += count - part.nulls
    return counted
