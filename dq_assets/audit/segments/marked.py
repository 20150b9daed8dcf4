"""Draws and counts rows for the search from their marks, so that only the segment columns are read."""

from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from operator import or_

import numpy as np
import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.marks.marked_rows import MarkedRows
from dq_assets.audit.marks.numbering import POSITION
from dq_assets.audit.marks.positions import Marks
from dq_assets.audit.planner import Planner
from dq_assets.audit.segments.search import Search
from dq_assets.model import sql
from dq_assets.model.queries.relation import Frame, Relation, leaf

# If a rule judges this share of the rows, a sample of all rows stands for those.
NEARLY_ALL = 0.85
_FLAGS_PER_WORD = 16
# Up to this many rows are fetched by their positions.
FEW_ROWS = 10_000


def shared_by(searches: Iterable[Search], planner: Planner) -> MarkedRows | None:
    """Return the marks that hold the matching rows of every search, if there are such."""
    found = {planner.marked(search.count) for search in searches}
    return found.pop() if len(found) == 1 else None


def matching(rows: MarkedRows, search: Search) -> Marks:
    assert search.count
    return rows.failing[search.count]


def judged(rows: MarkedRows, searches: Collection[Search]) -> list[Marks]:
    """Return the rows that each search judges, or all rows if it judges nearly all of them."""
    partial = list({one.among for one in searches if one.judged < NEARLY_ALL * rows.present.count})
    found = dict(zip(partial, rows.where(partial), strict=True))
    return [found.get(one.among, rows.present) for one in searches]


def draw(rows: MarkedRows, flags: dict[str, tuple[Marks, float]], values: Sequence[exp.Expr], share: float) -> pa.Table:
    """Return the values of some rows from the first share of all, and under each flag's name whether it drew the row.

    A flag draws each of its marked rows with its chance.
    """
    end = round(share * rows.numbered.size)
    drawn = {name: set(marks.drawn(chance, end)) for name, (marks, chance) in flags.items()}
    found = rows.engine.run(rows.numbered.at(list(set().union(*drawn.values())), *values))
    positions = found.column(0).to_pylist()
    for name, own in drawn.items():
        found = found.append_column(name, pa.array([position in own for position in positions], pa.bool_()))
    return found


def grouped(rows: MarkedRows, flags: dict[str, Marks], keys: Sequence[exp.Expr]) -> Relation:
    """Return groups of rows: their named keys, and under each flag's name the number of its marked rows."""
    names, marks = [key.alias for key in keys], list(flags.values())
    words = {f"_dq_w{at}": marks[at : at + _FLAGS_PER_WORD] for at in range(0, len(marks), _FLAGS_PER_WORD)}
    any_flag = reduce(or_, marks)
    few = any_flag.first(any_flag.count) if any_flag.count <= FEW_ROWS else None
    query = rows.numbered.at(few, *keys) if few else rows.numbered.rows.select(POSITION, *keys)
    parts = []
    for batch in rows.engine.stream(query):
        if not len(batch):
            continue
        positions = batch.column(0).to_numpy()
        start, end = int(positions.min()), int(positions.max()) + 1
        # A row's flags are the bits of a number, so that grouping by it counts them all at once.
        for name, own in words.items():
            word = np.zeros(end - start, np.uint16)
            for bit, one in enumerate(own):
                word |= np.left_shift(one.flags(start, end), bit, dtype=np.uint16)
            batch = batch.append_column(name, pa.array(word[positions - start]))
        parts.append(pa.table(batch).group_by([*names, *words], use_threads=False).aggregate([([], "count_all")]))
    groups = pa.concat_tables(parts)
    sizes = groups["count_all"].to_numpy()
    counts = {
        name: sizes * (groups[f"_dq_w{at - at % _FLAGS_PER_WORD}"].to_numpy() >> at % _FLAGS_PER_WORD & 1)
        for at, name in enumerate(flags)
    }
    table = pa.table({**{name: groups[name] for name in names}, **counts})
    return Relation("groups", leaf(Frame(sql.table("marked_groups"), table)), table.schema)
