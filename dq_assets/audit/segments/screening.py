"""Picks, from a sample of many rows, the few columns that are worth an exact count. Most failures have none."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.planner import Planner
from dq_assets.audit.segments import marked
from dq_assets.audit.segments.columns import shortened
from dq_assets.audit.segments.ranking import CONDITION_PRICE, MIN_MATCHING, Cell, concentration
from dq_assets.audit.segments.search import Search
from dq_assets.model import sql
from dq_assets.model.privacy.pii import overlaps
from dq_assets.model.queries.measure import Rows
from dq_assets.model.queries.relation import Column, Relation

MAX_LIKELY_COLUMNS = 4
# For each search, about this many matching rows are compared with this many of all the judged rows.
SAMPLED_MATCHING = 300
SAMPLED_JUDGED = 1500
# The first rows stand for all if they have about this many matches, at a rate within this factor of the overall one.
FIRST_MATCHING = 100
EVEN_FACTOR = 1.4
MIN_FIRST_ROWS = 10_000
MAX_FIRST_SHARE = 0.25


@dataclass(frozen=True)
class _Sample:
    """One search's drawn rows: for each column, its values in the matching rows and in the judged rows."""

    matching: list[list[object]]
    judged: list[list[object]]

    def is_typical(self, search: Search, share: float) -> bool:
        """Return whether the rows that were drawn from match about as often as all rows do."""
        of_matching, of_judged = _chances(search, share)
        found = len(self.matching[0])
        expected = of_matching * len(self.judged[0]) / of_judged * search.matching / search.judged
        return found >= FIRST_MATCHING / 2 and expected / EVEN_FACTOR <= found <= expected * EVEN_FACTOR

    def concentration(self, at: int) -> float:
        matching, judged = Counter(self.matching[at]), Counter(self.judged[at])
        cells = [Cell(0, count + judged[value], count) for value, count in matching.items() if count >= MIN_MATCHING]
        return concentration(Cell(0, matching.total() + judged.total(), matching.total()), cells)


def likely_columns(
    rows: Relation, searches: Sequence[Search], columns: Sequence[Column], planner: Planner
) -> list[list[int]]:
    """Return, for each search, the positions of the columns in which its matching rows stand out."""
    size = max(search.judged for search in searches)
    shares = [max(FIRST_MATCHING / search.matching, MIN_FIRST_ROWS / size) for search in searches]
    samples: dict[int, _Sample] = {}
    if early := {at: searches[at] for at, share in enumerate(shares) if share <= MAX_FIRST_SHARE}:
        share = max(shares[at] for at in early)
        first = _draw(rows, early, columns, planner, share, round(share * size))
        samples = {at: sample for at, sample in first.items() if sample.is_typical(searches[at], share)}
    if rest := {at: search for at, search in enumerate(searches) if at not in samples}:
        samples |= _draw(rows, rest, columns, planner)
    return [_standing_out(samples[at], search, columns) for at, search in enumerate(searches)]


def _chances(search: Search, share: float) -> tuple[float, float]:
    """Return the chances that a matching row, and that a judged row, is drawn from this share of the rows."""
    return min(1.0, SAMPLED_MATCHING / (search.matching * share)), min(1.0, SAMPLED_JUDGED / (search.judged * share))


def _standing_out(sample: _Sample, search: Search, columns: Sequence[Column]) -> list[int]:
    gains = {at: sample.concentration(at) for at, one in enumerate(columns) if not overlaps(one.name, search.without)}
    best = sorted(gains, key=lambda at: -gains[at])[:MAX_LIKELY_COLUMNS]
    return sorted(at for at in best if gains[at] >= CONDITION_PRICE)


def _draw(
    rows: Relation,
    searches: dict[int, Search],
    columns: Sequence[Column],
    planner: Planner,
    share: float = 1,
    first_rows: int | None = None,
) -> dict[int, _Sample]:
    """Return each search's random sample of all rows, or of the first ones, which are about this share of them."""
    names = [f"_dq_c{at}" for at in range(len(columns))]
    if marks := marked.shared_by(searches.values(), planner):
        flags = {}
        each_judged = marked.judged(marks, searches.values())
        for (at, search), judged in zip(searches.items(), each_judged, strict=True):
            of_matching, of_judged = _chances(search, share)
            flags[f"_dq_m{at}_drawn"] = marked.matching(marks, search), of_matching
            flags[f"_dq_j{at}_drawn"] = judged, of_judged * search.judged / judged.count
        values = [sql.named(shortened(one.sql, one.type), name) for one, name in zip(columns, names, strict=True)]
        found = marked.draw(marks, flags, values, share)
    else:
        found = _drawn_by_query(rows, searches, dict(zip(names, columns, strict=True)), planner, share, first_rows)
    # Numbers in place of the values make NaN equal to itself, and spare turning text and times into Python's.
    codes = [found[name].combine_chunks().dictionary_encode().indices.to_pylist() for name in names]

    def rows_of(flag: str) -> list[list[object]]:
        is_drawn = found[f"{flag}_drawn"].to_pylist()
        return [list(compress(column, is_drawn)) for column in codes]

    return {at: _Sample(rows_of(f"_dq_m{at}"), rows_of(f"_dq_j{at}")) for at in searches}


def _drawn_by_query(
    rows: Relation,
    searches: dict[int, Search],
    columns: dict[str, Column],
    planner: Planner,
    share: float,
    first_rows: int | None,
) -> pa.Table:
    read = [sql.named(column.sql, name) for name, column in columns.items()]
    drawn: dict[str, exp.Expr] = {}
    for at, search in searches.items():
        flags = {f"_dq_m{at}": search.predicate, f"_dq_j{at}": search.among}
        for (name, flag), chance in zip(flags.items(), _chances(search, share), strict=True):
            read.append(sql.named(flag, name))
            drawn[name] = sql.all_of(sql.column(name), sql.compare(sql.column("_dq_luck"), exp.LT, sql.literal(chance)))
    flagged = rows.select(*read, sql.named(exp.Rand(), "_dq_luck"))
    values = [sql.named(shortened(sql.column(name), one.type), name) for name, one in columns.items()]
    query = sql.select_from(
        sql.subquery(flagged.limit(first_rows, copy=False) if first_rows else flagged, "sampled"),
        [*values, *(sql.named(flag, f"{name}_drawn") for name, flag in drawn.items())],
        sql.any_of(*drawn.values()),
    )
    counts = [search.count for search in searches.values()]
    most = 10 * len(searches) * (SAMPLED_MATCHING + SAMPLED_JUDGED)
    # With so large a limit and no order, DuckDB would scan on one thread.
    query = query.order_by(sql.column("_dq_luck"), copy=False).limit(most, copy=False)
    return planner.value(Rows(query, most, counts[0] if len(counts) == 1 else None))
