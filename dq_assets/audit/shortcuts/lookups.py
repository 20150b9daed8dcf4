"""Chooses a cheaper way to check that keys are unique, or present in a parent table."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.marks.numbering import Numbered
from dq_assets.audit.shortcuts import bitmaps, hashes, packed_keys
from dq_assets.engines.base import Runner
from dq_assets.engines.remote.files import RemoteParquet
from dq_assets.model import sql
from dq_assets.model.columns.types import is_text
from dq_assets.model.queries import keys
from dq_assets.model.queries.measure import Aggregate, ContainedKey, Count, Measure, UniqueKey
from dq_assets.model.queries.relation import Column, ParquetFiles, Relation, attachment, has_exact_bounds, inputs

MANY_FILES, SMALL_FILE_ROWS, GATHERED_COLUMNS = 100, 2_000, 40
Measurer = Callable[[list[Aggregate]], dict[Any, Any]]
Numberer = Callable[[Relation], Numbered | None]


@dataclass(frozen=True)
class Shortcut:
    how: str
    lookup: exp.Expr
    # Where the rows that share a key have been counted, their number. No scan then needs `lookup` to count.
    repeating_rows: int = 0
    # The positions of those rows, if they are known.
    bitmap: bytes | None = None


def shortcut(claim: UniqueKey | ContainedKey, engine: Runner, measure: Measurer, numbered: Numberer) -> Shortcut | None:
    """Return a cheaper lookup for the claim on DuckDB, or None if there is none."""
    near = _narrowed(claim, measure)
    if bitmaps.proves_on_duckdb(near, engine):
        return _proven(claim)
    if isinstance(claim, UniqueKey) and hashes.applies(claim):
        return _by_hashes(claim, engine, numbered)
    return _in_fewer_files(claim, near)


def cluster_shortcut(
    claim: UniqueKey | ContainedKey, run: Callable[[exp.Expr], pa.Table], measure: Measurer
) -> Shortcut | None:
    """Return a cheaper lookup in SQL that every engine has, which neither fetches rows nor creates a table."""
    other = claim.peers if isinstance(claim, UniqueKey) else claim.parent
    # A server picks files by itself, and a long list of them would not fit in its query.
    near = claim if any(source.remote for source in inputs(other.tree)) else _narrowed(claim, measure)
    if bitmaps.proves_on_cluster(near, run):
        return _proven(claim)
    if isinstance(claim, UniqueKey) and claim.can_count_by_groups:
        return _by_groups(claim, run)
    return _in_fewer_files(claim, near)


def row_store_shortcut(
    claim: UniqueKey | ContainedKey, run: Callable[[exp.Expr], pa.Table], measure: Measurer
) -> Shortcut | None:
    """Return a cheaper lookup on a server such as PostgreSQL, or None if there is none."""
    if isinstance(claim, UniqueKey) and packed_keys.proves_unique(claim, run):
        return Shortcut("keys settled by one sort", exp.false())
    return cluster_shortcut(claim, run, measure)


def _proven(claim: UniqueKey | ContainedKey) -> Shortcut:
    return Shortcut("keys settled by a bitmap", exp.Boolean(this=isinstance(claim, ContainedKey)))


def _in_fewer_files(claim: UniqueKey | ContainedKey, near: UniqueKey | ContainedKey) -> Shortcut | None:
    return None if near is claim else Shortcut("keys looked up only in the files of their range", near.lookup())


def _group_sizes(claim: UniqueKey, rows: Relation) -> exp.Select:
    return keys.repeats(claim.key, rows, keys.complete(claim.key)).select(sql.named(sql.count(), "_rows"))


def _by_groups(claim: UniqueKey, run: Callable[[exp.Expr], pa.Table]) -> Shortcut:
    """Count repeated keys from the sizes of their groups, so that only a sample needs a join back to the rows."""
    sizes = _group_sizes(claim, claim.rows)
    total = run(sql.select(exp.Sum(this=sql.column("_rows")), source=sql.subquery(sizes, "repeats")))
    repeating = int(total.column(0)[0].as_py() or 0)
    return Shortcut("repeats counted by one group-by", claim.lookup() if repeating else exp.false(), repeating)


def _by_hashes(claim: UniqueKey, engine: Runner, numbered: Numberer) -> Shortcut:
    shared = hashes.shared_hashes(claim, engine)
    if shared is not None and not len(shared):
        return Shortcut("keys settled by their hashes", exp.false())
    if shared is None or (found := hashes.repeats(claim, shared, numbered(claim.rows), engine)) is None:
        return _by_groups(claim, engine.run)
    return Shortcut("keys compared where their hashes repeat", found.lookup, found.rows, found.bitmap)


def _narrowed(claim: UniqueKey | ContainedKey, measure: Measurer) -> UniqueKey | ContainedKey:
    if isinstance(claim, ContainedKey):
        parent = near_keys(claim.parent, claim.parent_key, claim.rows, claim.key, measure)
        return claim if parent is claim.parent else replace(claim, parent=parent)
    if claim.is_self_contained:
        return claim
    peers = near_keys(claim.peers, claim.key, claim.rows, claim.key, measure)
    return claim if peers is claim.peers else replace(claim, peers=peers)


def near_keys(
    other: Relation, other_key: Sequence[Column], rows: Relation, key: Sequence[Column], measure: Measurer
) -> Relation:
    """Narrow `other` to the files whose bounds show that they could hold a key of `rows`."""
    for theirs, own in zip(other_key, key, strict=True):
        if other.prune and isinstance(theirs.sql, exp.Column) and _ordered_alike(own.type, theirs.type):
            ends = [Aggregate(rows, end(this=own.sql.copy())) for end in (exp.Min, exp.Max)]
            low, high = map(measure(ends).get, ends)
            if not any(end is None or isinstance(end, Exception) for end in (low, high)):
                other = other.near(theirs.name, low, high)
    return other


def _ordered_alike(one: pa.DataType, other: pa.DataType) -> bool:
    """Whether two types sort alike. A comparison that casts, as of text with numbers, cannot use file bounds."""
    families = (is_text, pa.types.is_integer)
    return any(test(one) and test(other) for test in families) or (one == other and has_exact_bounds(one))


def worth_gathering(wanted: Iterable[Measure]) -> list[exp.Expr]:
    """Return the tables of many small files, which are cheaper to copy into one than to open for each key lookup."""
    keyed = {measure.rows for measure in wanted if isinstance(measure, Count) and measure.claim}
    return [rows.tree for rows in keyed if _is_scattered(rows)]


def _is_scattered(rows: Relation) -> bool:
    files = attachment(rows.tree)
    if not isinstance(files, ParquetFiles) or len(files.paths) < MANY_FILES:
        return False
    if isinstance(files, RemoteParquet):  # a copy would fetch every column
        return False
    return 0 < files.rows <= SMALL_FILE_ROWS * len(files.paths) and len(rows.schema) <= GATHERED_COLUMNS
