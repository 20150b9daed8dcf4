"""Bitmaps for a cluster: neighbouring integer keys share a word, so a group-by moves words and not rows."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.statistics import column_statistics
from dq_assets.model import sql
from dq_assets.model.measure import ContainedKey, UniqueKey
from dq_assets.model.relation import Column, Relation
from dq_assets.model.types import sql_type

WORD_BITS = 63  # engines disagree on a shift into the sign
MAX_BITS_PER_ROW = 16  # so there are four rows to a word, or more
_BIGINT = sql_type(pa.int64())


def proves(claim: UniqueKey | ContainedKey, run: Callable[[exp.Expr], pa.Table]) -> bool:
    """False means only that it was not shown."""
    rows = claim.peers if isinstance(claim, UniqueKey) else claim.rows
    spans = _dense_spans(rows, claim.key)
    if spans is None:
        return False
    bits, in_parent = exp.BitwiseOrAgg(this=sql.column("_bit")), sql.column("_in_parent")
    marked: exp.Expr
    if isinstance(claim, UniqueKey):
        marked = _marked(rows, claim.key, spans)
        faulty = sql.compare(exp.BitwiseCount(this=bits), exp.NEQ, sql.count())
    elif all(pa.types.is_signed_integer(part.type) for part in claim.parent_key):
        child = _marked(rows, claim.key, spans).select(sql.named(sql.literal(0), in_parent.name))
        parent = _marked(claim.parent, claim.parent_key, spans).select(sql.named(sql.literal(1), in_parent.name))
        marked = exp.Union(this=child, expression=parent, distinct=False)
        faulty = sql.compare(bits, exp.NEQ, exp.BitwiseOrAgg(this=sql.compare(bits.this, exp.Mul, in_parent)))
    else:
        return False
    words = sql.select(sql.column("_word"), source=sql.subquery(marked, "marked")).group_by(sql.column("_word"))
    found = run(sql.select(sql.count(), source=sql.subquery(words.having(faulty), "faulty")))
    return not found.column(0)[0].as_py()


def _dense_spans(rows: Relation, key: Sequence[Column]) -> list[range] | None:
    known = [column_statistics(rows, part.sql) for part in key]
    if not all(pa.types.is_signed_integer(part.type) for part in key) or any(one.min is None for one in known):
        return None
    assert rows.statistics
    dense = prod(one.max - one.min + 1 for one in known) <= rows.statistics.rows * MAX_BITS_PER_ROW
    return [range(one.min, one.max + 1) for one in known] if dense else None


def _marked(rows: Relation, key: Sequence[Column], spans: list[range]) -> exp.Select:
    """The word and the bit of each key within the spans."""
    terms, inside = [], []
    for at, (part, span) in enumerate(zip(key, spans, strict=True)):
        value, low = sql.cast(part.sql, _BIGINT), exp.Paren(this=sql.literal(span[0]))
        inside.append(exp.Between(this=value, low=low, high=sql.literal(span[-1])))
        stride = sql.literal(prod(map(len, spans[at + 1 :])))
        terms.append(sql.compare(sql.compare(value, exp.Sub, low), exp.Mul, stride))
    position = reduce(lambda left, right: sql.compare(left, exp.Add, right), terms)
    offset = sql.compare(position, exp.Mod, sql.literal(WORD_BITS))
    bit = sql.compare(sql.cast(sql.literal(1), _BIGINT), exp.BitwiseLeftShift, sql.cast(offset, sql_type(pa.int32())))
    word = sql.compare(position, exp.Sub, offset)
    return rows.select(sql.named(word, "_word"), sql.named(bit, "_bit"), where=sql.all_of(*inside))
