"""Finds the rows that differ, with one full join if the key is unique, and keeps them for the summaries.

Rows that are the same on both sides cancel one for one, and the rest are paired by key. So no count depends on
whether the files that two snapshots share were read, even if a key repeats.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.shortcuts import bitmaps, hashes
from dq_assets.audit.shortcuts.statistics import column_statistics
from dq_assets.diffs.columns import Matching
from dq_assets.diffs.request import Request
from dq_assets.engines.base import Engine
from dq_assets.model import sql
from dq_assets.model.columns.types import MAX_DIGITS, is_exact_number, is_number, sql_type
from dq_assets.model.queries.differences import NEW_ROWS, OLD_ROWS, Pair, part_names, row_counts
from dq_assets.model.queries.measure import UniqueKey
from dq_assets.model.queries.relation import Column, Relation

IS_ADDED, IS_REMOVED, IS_CHANGED, IS_REPEATED = map(sql.column, ("added", "removed", "changed", "repeated"))
IS_DIFFERENT = sql.any_of(IS_ADDED, IS_REMOVED, IS_CHANGED)
# In doubles, 1.01 - 1.00 is a little more than 0.01.
_ROUNDING = 2.0**-51


@dataclass(frozen=True)
class Differences:
    """A row for each that was added, was removed or has any other value, even within the tolerance."""

    rows: Relation
    # As `rows` has them, with the key first. Where both sides have the same value it is NULL, but for the new key.
    pairs: Sequence[Pair]
    old_rows: int
    new_rows: int
    added: int
    removed: int
    changed: int
    # The changed rows that were paired in the order of their values, as their key repeats.
    repeated: int


def is_changed(position: int) -> exp.Expr:
    """Return the predicate that a row of the differences has changed in the column at this position."""
    return sql.column(f"changed{position}")


def kept_value(position: int) -> exp.Expr:
    """Return the old value of a column that was kept, which the differences have even where it did not change."""
    return sql.column(f"kept{position}")


def aggregates(rows: Relation, values: Sequence[exp.Expr], engine: Engine) -> list[pa.Scalar]:
    named = (sql.named(value, f"_dq_m{at}") for at, value in enumerate(values))
    return [column[0] for column in engine.run(rows.select(*named)).columns]


def find_differences(
    old: Relation, new: Relation, matching: Matching, request: Request, kept: Collection[str], engine: Engine
) -> Differences:
    """Compare the rows. The old values of the columns whose new names are in `kept` are kept for `kept_value`."""
    join = _Join(matching, request, kept, engine)
    before, after = join.renamed(old, "old"), join.renamed(new, "new")
    old_rows, new_rows = (aggregates(rows, [sql.count()], engine)[0].as_py() for rows in (before, after))
    key = [part for pair in join.key for part, _ in pair.parts]
    if key and (_is_dense_and_unique(old, matching, engine) or _is_unique(before, key, old_rows, engine)):
        found = join.run(before, after, old_rows, new_rows, is_ranked=False)
        # The rows add up unless an old row has met several new ones.
        if found.added - found.removed == new_rows - old_rows:
            return found
    return join.run(*join.unmatched(before, after), old_rows, new_rows, is_ranked=True)


def _is_dense_and_unique(old: Relation, matching: Matching, engine: Engine) -> bool:
    """Return whether a bitmap proves that the key does not repeat. It must not be NULL, or be cast for the join."""
    pairs = matching.key
    key = [pair.old for pair in pairs]
    if any(pair.old.type != pair.new.type or column_statistics(old, pair.old.sql).nulls != 0 for pair in pairs):
        return False
    return bitmaps.proves_on_duckdb(UniqueKey(old, key, old), engine)


def _is_unique(rows: Relation, key: Sequence[exp.Expr], count: int, engine: Engine) -> bool:
    """Return whether no key repeats, NULLs included. Different keys with one hash only lead to the slower way."""
    hashed = Column("hash", pa.uint64(), sql.call("hash", *key))
    claim = UniqueKey(rows, [hashed], rows)
    if hashes.applies(claim) and count <= rows.size:
        shared = hashes.shared_hashes(claim, engine)
        return shared is not None and not len(shared)
    return bool(aggregates(rows, [exp.Count(this=exp.Distinct(expressions=[hashed.sql]))], engine)[0].as_py() == count)


@dataclass(frozen=True)
class _Join:
    matching: Matching
    request: Request
    kept: Collection[str]
    engine: Engine

    @cached_property
    def pairs(self) -> list[Pair]:
        """The columns under names of our own, which cannot clash."""
        return [
            Pair(replace(pair.old, sql=sql.column(f"old{at}")), replace(pair.new, sql=sql.column(f"new{at}")))
            for at, pair in enumerate(self.matching.pairs)
        ]

    @property
    def key(self) -> list[Pair]:
        return self.pairs[: len(self.matching.key)]

    def renamed(self, rows: Relation, side: str) -> Relation:
        columns: list[Column] = [getattr(pair, side) for pair in self.matching.pairs]
        values = [sql.named(column.sql, f"{side}{at}") for at, column in enumerate(columns)]
        return Relation(side, rows.select(*values, sql.named(exp.true(), f"is_{side}")), pa.schema([]))

    def unmatched(self, old: Relation, new: Relation) -> tuple[Relation, Relation]:
        """Return each side's rows that no equal row cancels, with their rank among those of their key."""
        pairs = [replace(pair, new=replace(pair.new, name=f"part{at}")) for at, pair in enumerate(self.pairs)]
        uneven = sql.compare(sql.column(OLD_ROWS), exp.NEQ, sql.column(NEW_ROWS))
        counts = self.engine.materialize("counts", row_counts(old, new, pairs).having(uneven, copy=False))
        names = [sql.column(name) for group in part_names(pairs) for name in group]
        key = names[: sum(len(pair.parts) for pair in self.key)]

        def surplus(rows: Relation, side: int, own: str, other: str) -> Relation:
            parts = [part[side] for pair in pairs for part in pair.parts]
            same = sql.all_of(*(sql.compare(a, exp.NullSafeEQ, b) for a, b in zip(parts, names, strict=True)))
            more = sql.compare(sql.column(own), exp.Sub, sql.column(other))
            left = rows.select().join(counts.aliased(), on=same, copy=False)
            left = left.qualify(sql.compare(_over(exp.RowNumber(), names), exp.LTE, more), copy=False)
            # With no key, no row has a partner.
            rank = _over(exp.RowNumber(), key, names) if key else sql.literal(side)
            repeats = sql.compare(_over(sql.count(), key), exp.GT, sql.literal(1)) if key else exp.false()
            values = [sql.column(f"{rows.name}{at}") for at in range(len(pairs))] + [sql.column(f"is_{rows.name}")]
            ranks = sql.named(rank, f"{rows.name}_rank"), sql.named(repeats, f"{rows.name}_repeats")
            return replace(rows, tree=sql.select_from(sql.subquery(left, "left"), [*values, *ranks], None))

        return surplus(old, 0, OLD_ROWS, NEW_ROWS), surplus(new, 1, NEW_ROWS, OLD_ROWS)

    def run(self, old: Relation, new: Relation, old_rows: int, new_rows: int, *, is_ranked: bool) -> Differences:
        rows = self.engine.materialize("differences", self._query(old, new, is_ranked))
        flags = IS_ADDED, IS_REMOVED, IS_CHANGED, sql.all_of(IS_CHANGED, IS_REPEATED)
        counts = (one.as_py() for one in aggregates(rows, list(map(sql.count, flags)), self.engine))
        return Differences(rows, self.pairs, old_rows, new_rows, *counts)

    def _query(self, old: Relation, new: Relation, is_ranked: bool) -> exp.Select:
        equal = [part for pair in self.key for part in pair.parts]
        equal += [(sql.column("old_rank"), sql.column("new_rank"))] if is_ranked else []
        on = sql.all_of(*(sql.compare(before, exp.NullSafeEQ, after) for before, after in equal))
        added, removed = sql.is_null(sql.column("is_old")), sql.is_null(sql.column("is_new"))
        repeated = sql.any_of(sql.column("old_repeats"), sql.column("new_repeats")) if is_ranked else exp.false()
        values: list[exp.Expr] = [
            sql.named(added, "added"),
            sql.named(removed, "removed"),
            sql.named(repeated, "repeated"),
        ]
        is_paired, differing, changes = sql.negate(sql.any_of(added, removed)), [], []
        for at, pair in enumerate(self.pairs):
            is_key = at < len(self.key)
            for column in (pair.old, pair.new):
                # NULLs cost next to nothing to write, and a change often touches one column of every row.
                sparse = exp.Case(ifs=[exp.If(this=sql.any_of(added, removed, pair.differs), true=column.sql.copy())])
                values.append(column.sql if is_key and column is pair.new else sql.named(sparse, column.sql.name))
            if pair.name in self.kept:
                values.append(sql.named(pair.old.sql, kept_value(at).name))
            if not is_key:
                differing.append(pair.differs)
                changes.append(is_changed(at))
                changed = sql.all_of(is_paired, pair.differs, *map(sql.negate, _is_close(pair, self.request)))
                values.append(sql.named(changed, is_changed(at).name))
        joined = old.select(*values, where=sql.any_of(added, removed, *differing))
        joined = joined.join(new.aliased(), on=on, join_type="full", copy=False)
        flagged = [exp.Star(), sql.named(sql.any_of(*changes), "changed")]
        return sql.select_from(sql.subquery(joined, "joined"), flagged, None)


def _over(function: exp.Expr, groups: Sequence[exp.Expr], order: Sequence[exp.Expr] = ()) -> exp.Expr:
    ordered = exp.Order(expressions=[one.copy() for one in order]) if order else None
    return exp.Window(this=function, partition_by=[one.copy() for one in groups], order=ordered, over="OVER")


def _is_close(pair: Pair, request: Request) -> list[exp.Expr]:
    """Return the predicate that two numbers are within the tolerance, or nothing if none applies."""
    types = pair.old.type, pair.new.type
    if not request.has_tolerance or not all(map(is_number, types)):
        return []
    double = sql_type(pa.float64())
    old, new = pair.old.finite, pair.new.finite
    larger = sql.call("greatest", exp.Abs(this=old.copy()), exp.Abs(this=new.copy()))
    gap: exp.Expr = exp.Abs(this=sql.compare(new, exp.Sub, old))
    slack = _ROUNDING
    if all(map(is_exact_number, types)):
        # A double would not tell two large integers apart.
        exact = sql_type(pa.decimal128(MAX_DIGITS, max(getattr(type_, "scale", 0) for type_ in types)))
        difference = sql.compare(sql.cast(pair.new.sql, exact), exp.Sub, sql.cast(pair.old.sql, exact))
        exact_gap = sql.cast(exp.Abs(this=sql.call("try", difference)), double)
        gap, slack = exp.Coalesce(this=exact_gap, expressions=[sql.literal(float("inf"))]), 0.0

    def times(share: Decimal | float) -> exp.Expr:
        return sql.compare(larger, exp.Mul, sql.literal(float(share)))

    limits = [times(float(request.relative_tolerance) * (1 + _ROUNDING))]
    if request.tolerance:
        tolerance = sql.literal(float(request.tolerance) * (1 + _ROUNDING))
        # The allowance for rounding never exceeds the tolerance itself, however large the numbers are.
        limits.append(sql.compare(tolerance, exp.Add, sql.call("least", times(slack), tolerance)))
    return [sql.holds(sql.any_of(*(sql.compare(gap, exp.LTE, limit) for limit in limits)))]
