"""Showing with a bitmap that dense integer keys are unique, or all present in a parent, at a tenth of a join's cost."""

from collections.abc import Sequence
from math import prod

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.statistics import column_statistics
from dq_assets.engines.base import Engine
from dq_assets.model import keys, sql
from dq_assets.model.measure import ContainedKey, UniqueKey
from dq_assets.model.relation import Column, Relation
from dq_assets.model.types import sql_type

MAX_BITS = 999_999_999  # DuckDB's limit, and 125 MB a thread
MAX_BITS_PER_ROW = 256
Ranges = list[tuple[int, int]]


def proves(claim: UniqueKey | ContainedKey, engine: Engine) -> bool:
    """False means only that it was not shown."""
    if isinstance(claim, UniqueKey):
        sides = [(claim.peers, claim.key)]
    else:
        sides = [(claim.rows, claim.key), (claim.parent, claim.parent_key)]
    ranges = _ranges(sides)
    if ranges is None:
        return False
    bitmaps = [_bitmap(key, ranges) for _, key in sides]
    if isinstance(claim, UniqueKey):
        each_once = sql.compare(sql.call("bit_count", bitmaps[0]), exp.EQ, sql.count(keys.complete(claim.key)))
        query = claim.peers.select(each_once)
    else:
        child, parent = (
            exp.Subquery(this=rows.select(bitmap)) for (rows, _), bitmap in zip(sides, bitmaps, strict=True)
        )
        orphans = exp.BitwiseAnd(this=child, expression=exp.Paren(this=exp.BitwiseNot(this=parent)))
        query = exp.Select(expressions=[sql.compare(sql.call("bit_count", orphans), exp.EQ, sql.literal(0))])
    return engine.run(query).column(0)[0].as_py() is True


def _ranges(sides: list[tuple[Relation, Sequence[Column]]]) -> Ranges | None:
    """Each key part's least and greatest value on all sides, if they are few enough for a bitmap."""
    ranges = []
    for parts in zip(*(key for _, key in sides), strict=True):
        known = [column_statistics(rows, part.sql) for (rows, _), part in zip(sides, parts, strict=True)]
        if not all(pa.types.is_signed_integer(part.type) for part in parts) or any(one.min is None for one in known):
            return None
        ranges.append((min(one.min for one in known), max(one.max for one in known)))
    rows_read = sum(rows.statistics.rows for rows, _ in sides if rows.statistics)
    return ranges if _bits(ranges) <= min(MAX_BITS, rows_read * MAX_BITS_PER_ROW) else None


def _bits(ranges: Ranges) -> int:
    return prod(high - low + 1 for low, high in ranges)


def _bitmap(key: Sequence[Column], ranges: Ranges) -> exp.Expr:
    packed: exp.Expr | None = None
    for part, (low, high) in zip(key, ranges, strict=True):
        offset = sql.compare(sql.cast(part.sql, sql_type(pa.int64())), exp.Sub, exp.Paren(this=sql.literal(low)))
        shifted = packed and sql.compare(packed, exp.Mul, sql.literal(high - low + 1))
        packed = sql.compare(shifted, exp.Add, offset) if shifted else offset
    assert packed is not None
    return sql.call("bitstring_agg", packed, sql.literal(0), sql.literal(_bits(ranges) - 1))
