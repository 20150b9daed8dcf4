"""Finds the segments in which the rows that match a predicate lie. Several predicates share one grouped scan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.planner import Planner
from dq_assets.audit.segments import marked
from dq_assets.audit.segments.columns import MAX_COLUMNS
from dq_assets.audit.segments.ranking import MIN_MATCHING, SMALLEST_PART, Cell, explanation
from dq_assets.audit.segments.screening import likely_columns
from dq_assets.audit.segments.search import Search
from dq_assets.model import sql
from dq_assets.model.columns.types import sql_type
from dq_assets.model.privacy.masking import mask, to_json
from dq_assets.model.privacy.pii import overlaps
from dq_assets.model.queries.measure import Rows, python_rows
from dq_assets.model.queries.relation import Column, Relation, as_written, calls_python, has_value
from dq_assets.model.records.segment import Segment
from dq_assets.model.table import TableSpec

# Each column is tried alone, and the first of them in pairs too.
MAX_PAIRED_COLUMNS = 8
# With this many rows, a sample first picks a few columns for each search.
MANY_ROWS = 10_000
# The positions of the columns that rows are grouped by.
_Grouping = tuple[int, ...]
_Cells = dict[_Grouping, list[Cell]]


@dataclass(frozen=True)
class Located:
    """A segment with its real values, which must not leave the lake. `shown` gives the form that may."""

    source: Relation
    predicate: exp.Expr
    columns: Sequence[Column]
    cell: Cell
    total: Cell
    # How many segments over the same columns come before it, by their matching rows and then by their values.
    rank: int

    @property
    def condition(self) -> exp.Expr:
        """The predicate for the segment's rows. It quotes the real values."""
        return sql.all_of(*map(has_value, self.columns, self.cell.values))

    def shown(self, table: TableSpec | None, *, show_values: bool = False) -> Segment:
        """Return the segment, masked. `observed` is its matching rows, and `expected` those at the other rows' rate."""
        table = table and table.for_schemas(self.source.schema)
        cell, total = self.cell, self.total
        where, conditions = {}, []
        for column, value in zip(self.columns, cell.values, strict=True):
            is_shown = show_values or value is None or bool(table and table.shows(column.name))
            where[column.name] = to_json(value) if is_shown else mask(value)
            conditions.append(has_value(column, value) if is_shown else self._found_again(column))
        expected = round(cell.judged * (total.matching - cell.matching) / (total.judged - cell.judged))
        segment = Segment(where=where, rows=cell.rows, observed=cell.matching, expected=expected)
        query = as_written(self.source.select(where=sql.all_of(*conditions, self.predicate)))
        if not calls_python(query):
            segment["query"] = query.sql("duckdb", copy=False)
        return segment

    def _found_again(self, column: Column) -> exp.Expr:
        """Return a condition that looks the value up by its rank. A hash would not hide one of a few values."""
        keys = [one.sql for one in self.columns]
        lookup = self.source.select(column.sql, where=self.predicate).group_by(*(key.copy() for key in keys))
        lookup = lookup.order_by(exp.Ordered(this=sql.count(), desc=True), *map(_ascending, keys)).limit(1)
        return sql.compare(column.sql, exp.EQ, exp.Subquery(this=lookup.offset(self.rank) if self.rank else lookup))


def locate_each(
    rows: Relation, searches: Sequence[Search], columns: Sequence[Column], planner: Planner
) -> list[list[Located]]:
    """Return the segments over these columns that explain each search, best first. Their counts are exact."""
    columns = [one for one in columns if not all(overlaps(one.name, it.without) for it in searches)][:MAX_COLUMNS]
    tried = [list(range(len(columns)))] * len(searches)
    if columns and max(search.judged for search in searches) >= MANY_ROWS:
        tried = likely_columns(rows, searches, columns, planner)
    hopeful = {at: search for at, search in enumerate(searches) if tried[at]}
    used = sorted({at for own in tried for at in own})
    columns, tried = [columns[at] for at in used], [list(map(used.index, own)) for own in tried]
    groupings: list[_Grouping] = [(at,) for at in range(len(columns))]
    groupings += sorted({pair for own in tried for pair in combinations(own[:MAX_PAIRED_COLUMNS], 2)})
    counted = _cells(rows, list(hopeful.values()), columns, groupings, planner) if hopeful else []
    found = {at: _best(rows, searches[at], columns, cells) for at, cells in zip(hopeful, counted, strict=True)}
    return [found.get(at, []) for at in range(len(searches))]


def _best(rows: Relation, search: Search, columns: Sequence[Column], cells: _Cells) -> list[Located]:
    tried = [one for one in cells if one and not any(overlaps(columns[at].name, search.without) for at in one)]
    best = explanation(cells[()][0], [cells[one] for one in tried]) if cells[()] else None
    if best is None:
        return []
    grouping, chosen = tried[best[0]], best[1]
    ranked = sorted(cells[grouping], key=lambda cell: -cell.matching)
    by = [columns[at] for at in grouping]
    return [Located(rows, search.predicate, by, one, cells[()][0], ranked.index(one)) for one in chosen]


def _cells(
    rows: Relation,
    searches: Sequence[Search],
    columns: Sequence[Column],
    groupings: Sequence[_Grouping],
    planner: Planner,
) -> list[_Cells]:
    """Scan the rows, and return each search's counts. Its totals are under the empty grouping."""
    most = 1 + len(groupings) * len(searches) * SMALLEST_PART
    query = _counts(rows, searches, columns, groupings, planner).limit(most, copy=False)
    found: list[_Cells] = [{grouping: [] for grouping in [(), *groupings]} for _ in searches]
    for row in python_rows(planner.value(Rows(query, most, searches[0].count if len(searches) == 1 else None))):
        grouping = tuple(at for at in range(len(columns)) if not row[f"_dq_g{at}"])
        values = tuple(row[f"_dq_c{at}"] for at in grouping)
        for at, cells in enumerate(found):
            cells[grouping].append(Cell(row["_dq_rows"], row[f"_dq_j{at}"], row[f"_dq_m{at}"], values))
    return found


def _counts(
    rows: Relation,
    searches: Sequence[Search],
    columns: Sequence[Column],
    groupings: Sequence[_Grouping],
    planner: Planner,
) -> exp.Select:
    """Return the query for the totals, and for each segment that has a large part of some search's matching rows."""
    keys = [sql.column(f"_dq_c{at}") for at in range(len(columns))]
    matching = [sql.column(f"_dq_m{at}") for at in range(len(searches))]
    counts = ["_dq_rows", *(f"_dq_{flag}{at}" for flag in "mj" for at in range(len(searches)))]
    # Grouping by all columns first leaves few rows for the many groupings that follow.
    named = [sql.named(one.sql, key.name) for one, key in zip(columns, keys, strict=True)]
    finest = _finest(rows, searches, named, planner)
    sums = [sql.named(sql.cast(exp.Sum(this=sql.column(name)), sql_type(pa.int64())), name) for name in counts]
    left_out = [sql.named(exp.Grouping(expressions=[key.copy()]), f"_dq_g{at}") for at, key in enumerate(keys)]
    cube = sql.select_from(sql.subquery(finest, "finest"), [*keys, *left_out, *sums], None)
    sets = [exp.Tuple(expressions=[keys[at].copy() for at in grouping]) for grouping in [(), *groupings]]
    cube.set("group", exp.Group(expressions=[exp.GroupingSets(expressions=sets)]))
    enough = sql.any_of(*(sql.compare(one, exp.GTE, sql.literal(MIN_MATCHING)) for one in matching))
    totals = [sql.named(exp.Window(this=exp.Max(this=one.copy())), f"{one.name}_all") for one in matching]
    beside_totals = sql.select_from(sql.subquery(cube, "segments"), [exp.Star(), *totals], enough)
    parts = (sql.compare(one, exp.Mul, sql.literal(SMALLEST_PART)) for one in matching)
    large = (sql.compare(part, exp.GT, sql.column(total.alias)) for part, total in zip(parts, totals, strict=True))
    query = sql.select_from(sql.subquery(beside_totals, "compared"), [], sql.any_of(*large))
    return query.order_by(*map(_ascending, keys), copy=False)


def _finest(rows: Relation, searches: Sequence[Search], keys: Sequence[exp.Expr], planner: Planner) -> exp.Query:
    """Return a query for groups of rows with equal keys, with the number of all, of judged and of matching rows.

    A group may come in several parts.
    """
    marks = marked.shared_by(searches, planner)
    size = marks.present.count if marks else None
    flags = {f"_dq_j{at}": exp.true() if one.judged == size else one.among for at, one in enumerate(searches)}
    if marks is None:
        return _counted(rows, keys, flags | {f"_dq_m{at}": one.predicate for at, one in enumerate(searches)})
    matching = {f"_dq_m{at}": marked.matching(marks, one) for at, one in enumerate(searches)}
    in_all = _counted(rows, keys, flags).select(*map(_zero, matching), copy=False)
    names, zeros = (sql.column(key.alias) for key in keys), map(_zero, ["_dq_rows", *flags])
    in_marked = marked.grouped(marks, matching, keys).select(*names, *zeros, *map(sql.column, matching))
    return exp.Union(this=in_all, expression=in_marked, distinct=False)


def _counted(rows: Relation, keys: Sequence[exp.Expr], flags: Mapping[str, exp.Expr]) -> exp.Select:
    flagged = rows.select(*keys, *(sql.named(predicate, name) for name, predicate in flags.items()))
    names = [sql.column(key.alias) for key in keys]
    counts = [sql.named(sql.count(), "_dq_rows"), *(sql.named(sql.count(sql.column(name)), name) for name in flags)]
    return sql.select_from(sql.subquery(flagged, "flagged"), [*names, *counts], None).group_by(*names)


def _zero(name: str) -> exp.Expr:
    return sql.named(sql.literal(0), name)


def _ascending(value: exp.Expr) -> exp.Ordered:
    return exp.Ordered(this=value.copy(), nulls_first=False)
