"""Finds the keys of any type that repeat by sorting their hashes, which is cheaper than a group-by."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sqlglot import exp

from dq_assets.audit.marks.numbering import Numbered
from dq_assets.engines.base import Runner
from dq_assets.model import sql
from dq_assets.model.queries import keys
from dq_assets.model.queries.measure import UniqueKey
from dq_assets.model.queries.relation import Frame, leaf

MIN_ROWS = 100_000
MAX_ROWS = 100_000_000  # 13 bytes each, in memory
_AT_ONCE = 2**16


@dataclass(frozen=True)
class Repeats:
    """The rows whose key repeats: how many they are, a predicate for them, and their bitmap if they have positions."""

    rows: int
    lookup: exp.Expr
    bitmap: bytes | None


def applies(claim: UniqueKey) -> bool:
    return claim.can_count_by_groups and MIN_ROWS <= claim.rows.size <= MAX_ROWS


def key_hash(claim: UniqueKey) -> exp.Expr:
    return sql.call("hash", *(part.sql for part in claim.key))


def shared_hashes(claim: UniqueKey, engine: Runner) -> pa.Array | None:
    """Return each hash that several rows have, or None if the rows are more than their size said."""
    rows, filled = claim.rows, 0
    hashes = np.empty(rows.size, np.uint64)
    for batch in engine.stream(rows.select(key_hash(claim), where=keys.complete(claim.key))):
        if filled + len(batch) > len(hashes):
            return None
        hashes[filled : filled + len(batch)] = batch.column(0).to_numpy()
        filled += len(batch)
    return pa.array(_repeating(_suspects(hashes[:filled])))


def _suspects(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return the few hashes whose last bits could repeat. Sorting 32 bits takes a third of the time of 64."""
    suspected = np.zeros(1 << (len(hashes) // 4).bit_length(), np.bool_)
    last_bits = len(suspected) - 1
    suspected[_repeating(hashes.astype(np.uint32)) & last_bits] = True
    parts = np.array_split(hashes, len(hashes) // _AT_ONCE + 1)
    return np.concatenate([part[suspected.take(part.view(np.int64) & last_bits)] for part in parts])


def _repeating(values: NDArray[Any]) -> NDArray[Any]:
    """Sort the values in place, and return each one that repeats."""
    values.sort()
    again = values[1:][values[1:] == values[:-1]]
    return np.append(again[:1], again[1:][again[1:] != again[:-1]])


def repeats(claim: UniqueKey, shared: pa.Array, numbered: Numbered | None, engine: Runner) -> Repeats | None:
    """Return the rows that have these hashes, or None if two different keys among them have one hash."""
    table = leaf(Frame(sql.table("repeating_hashes"), pa.table({"hash": shared})))
    # As EXISTS, DuckDB would first find the distinct keys of all rows.
    lookup = exp.In(this=key_hash(claim), query=exp.Subquery(this=sql.select(sql.column("hash"), source=table)))
    parts = [part.sql for part in claim.key]
    distinct = exp.Count(this=exp.Distinct(expressions=[sql.call("row", *parts) if parts[1:] else parts[0].copy()]))
    rows, bitmap = (numbered.rows, numbered.bitmap()) if numbered else (claim.rows, exp.Null())
    found = engine.run(rows.select(sql.count(), distinct, bitmap, where=sql.all_of(keys.complete(claim.key), lookup)))
    count, different, marked = (column[0].as_py() for column in found.columns)
    # With as many keys as hashes, the rows that share a hash share their key.
    return Repeats(count, lookup, marked) if different == len(shared) else None
