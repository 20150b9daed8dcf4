"""Proves that integer keys are unique by sorting one number for each, which a row store does faster than a group-by."""

from collections.abc import Callable

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.shortcuts.bitmaps import BIGINT
from dq_assets.model import sql
from dq_assets.model.queries import keys
from dq_assets.model.queries.measure import UniqueKey

# With more, each part has so few bits that different keys would often get the same number.
MAX_PARTS = 3


def proves_unique(claim: UniqueKey, run: Callable[[exp.Expr], pa.Table]) -> bool:
    """Return True if no two keys pack into the same number. False means only that the claim was not proven.

    Equal keys always give equal numbers, so a part that overflows its bits can cost the proof but never falsify it.
    """
    are_integers = all(pa.types.is_signed_integer(part.type) for part in claim.key)
    if not (are_integers and claim.is_self_contained and len(claim.key) <= MAX_PARTS):
        return False
    packed, *others = (sql.cast(part.sql, BIGINT) for part in claim.key)
    for part in others:
        shifted = sql.compare(packed, exp.BitwiseLeftShift, sql.literal(64 // len(claim.key)))
        packed = sql.compare(shifted, exp.BitwiseXor, part)
    each_once = sql.compare(exp.Count(this=exp.Distinct(expressions=[packed])), exp.EQ, sql.count())
    return run(claim.rows.select(each_once, where=keys.complete(claim.key))).column(0)[0].as_py() is True
