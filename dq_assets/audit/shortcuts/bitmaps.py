"""Uses bitmaps to prove that dense integer keys are unique, or all present in a parent, without a join."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.shortcuts.statistics import column_statistics
from dq_assets.engines.base import Runner
from dq_assets.model import sql
from dq_assets.model.columns.types import sql_type
from dq_assets.model.queries import keys
from dq_assets.model.queries.measure import ContainedKey, UniqueKey
from dq_assets.model.queries.relation import Column, Relation

MAX_BITS = 999_999_999  # DuckDB's limit, and 125 MB a thread
MAX_BITS_PER_ROW = 256
WORD_BITS = 63  # engines disagree on a shift into the sign
MAX_CLUSTER_BITS_PER_ROW = 16  # so there are four rows to a word, or more
BIGINT = sql_type(pa.int64())
Side = tuple[Relation, Sequence[Column]]
# Each key part's least and greatest value.
Ranges = list[tuple[int, int]]


def proves_on_duckdb(claim: UniqueKey | ContainedKey, engine: Runner) -> bool:
    """Return True if one bitmap of the keys proves the claim. False means only that it was not proven."""
    if isinstance(claim, UniqueKey):
        sides = [(claim.peers, claim.key)]
    else:
        sides = [(claim.rows, claim.key), (claim.parent, claim.parent_key)]
    ranges = _dense_ranges(sides, MAX_BITS_PER_ROW)
    if ranges is None or _bit_count(ranges) > MAX_BITS:
        return False
    ends = sql.literal(0), _key_bound(_bit_count(ranges) - 1)
    bitmaps = [sql.call("bitstring_agg", _position(key, ranges), *ends) for _, key in sides]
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


def proves_on_cluster(claim: UniqueKey | ContainedKey, run: Callable[[exp.Expr], pa.Table]) -> bool:
    """Return True if bitmaps prove the claim. Neighbouring keys share a word, so a group-by moves few rows."""
    rows = claim.peers if isinstance(claim, UniqueKey) else claim.rows
    ranges = _dense_ranges([(rows, claim.key)], MAX_CLUSTER_BITS_PER_ROW)
    if ranges is None:
        return False
    bits, in_parent = exp.BitwiseOrAgg(this=sql.column("_bit")), sql.column("_in_parent")
    marked: exp.Expr
    if isinstance(claim, UniqueKey):
        marked = _marked(rows, claim.key, ranges)
        faulty = sql.compare(exp.BitwiseCount(this=bits), exp.NEQ, sql.count())
    elif all(pa.types.is_signed_integer(part.type) for part in claim.parent_key):
        child = _marked(rows, claim.key, ranges).select(sql.named(sql.literal(0), in_parent.name))
        parent = _marked(claim.parent, claim.parent_key, ranges).select(sql.named(sql.literal(1), in_parent.name))
        marked = exp.Union(this=child, expression=parent, distinct=False)
        faulty = sql.compare(bits, exp.NEQ, exp.BitwiseOrAgg(this=sql.compare(bits.this, exp.Mul, in_parent)))
    else:
        return False
    words = sql.select(sql.column("_word"), source=sql.subquery(marked, "marked")).group_by(sql.column("_word"))
    found = run(sql.select(sql.count(), source=sql.subquery(words.having(faulty), "faulty")))
    return not found.column(0)[0].as_py()


def _marked(rows: Relation, key: Sequence[Column], ranges: Ranges) -> exp.Select:
    """Select the word and the bit of each key within the ranges."""
    inside = [
        exp.Between(this=sql.cast(part.sql, BIGINT), low=_key_bound(low), high=_key_bound(high))
        for part, (low, high) in zip(key, ranges, strict=True)
    ]
    place = _position(key, ranges)
    offset = sql.compare(place, exp.Mod, sql.literal(WORD_BITS))
    bit = sql.compare(sql.cast(sql.literal(1), BIGINT), exp.BitwiseLeftShift, sql.cast(offset, sql_type(pa.int32())))
    word = sql.compare(place, exp.Sub, offset)
    return rows.select(sql.named(word, "_word"), sql.named(bit, "_bit"), where=sql.all_of(*inside))


def _dense_ranges(sides: Sequence[Side], bits_per_row: int) -> Ranges | None:
    """Return each key part's range over all sides, if statistics give them and they span few enough keys."""
    if not all(pa.types.is_signed_integer(part.type) for _, key in sides for part in key):
        return None
    ranges = []
    for parts in zip(*(key for _, key in sides), strict=True):
        known = [column_statistics(rows, part.sql) for (rows, _), part in zip(sides, parts, strict=True)]
        if any(one.min is None for one in known):
            return None
        ranges.append((min(one.min for one in known), max(one.max for one in known)))
    rows_read = sum(rows.statistics.rows for rows, _ in sides if rows.statistics)
    return ranges if _bit_count(ranges) <= rows_read * bits_per_row else None


def _bit_count(ranges: Ranges) -> int:
    return prod(high - low + 1 for low, high in ranges)


def _key_bound(value: int) -> exp.Expr:
    """Return a literal that is marked as a cell's value, so that `without_key_bounds` hides it."""
    node = sql.literal(value)
    node.meta["key_bound"] = True
    return node


def without_key_bounds(query: exp.Expr) -> exp.Expr:
    """Return the query with the bounds of keys masked, so that it may be shown."""
    return query.transform(lambda node: exp.var("masked") if node.meta_get("key_bound") else node)


def _position(key: Sequence[Column], ranges: Ranges) -> exp.Expr:
    """Return an expression that numbers the keys within the ranges from 0."""
    terms = []
    for at, (part, (low, _)) in enumerate(zip(key, ranges, strict=True)):
        offset = sql.compare(sql.cast(part.sql, BIGINT), exp.Sub, exp.Paren(this=_key_bound(low)))
        stride = _bit_count(ranges[at + 1 :])
        terms.append(offset if stride == 1 else sql.compare(offset, exp.Mul, _key_bound(stride)))
    return reduce(lambda left, right: sql.compare(left, exp.Add, right), terms)
