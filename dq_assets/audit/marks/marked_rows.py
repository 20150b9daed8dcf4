"""Marks the failing rows, often in the scan that counts them, and fetches all rules' samples by their positions."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.explaining import Explained
from dq_assets.audit.faults import optional
from dq_assets.audit.marks.numbering import POSITION, Numbered, reads_whole_row
from dq_assets.audit.marks.positions import Marks
from dq_assets.audit.shortcuts.text_scans import bytes_first
from dq_assets.engines.base import Runner
from dq_assets.model import sql
from dq_assets.model.queries.measure import SAMPLE_ROWS, Count, Measure, Rows
from dq_assets.model.queries.relation import Relation

# Of all bitmaps of one scan together, on each thread.
MAX_BITS = 2**30
# With fewer rows for each measure, building the larger query costs more than marks can save.
MIN_ROWS_PER_MEASURE = 5_000
# So few failing rows get a scan of their own if they were counted without marks: their segments would need one anyway.
MAX_ROWS_MARKED_LATER = 400
_CHEAP_FUNCTIONS = (exp.Connector, exp.Case, exp.If, exp.Cast, exp.Coalesce, exp.IsNan, exp.Length)
Scan = Callable[[Relation, dict[Any, exp.Expr]], dict[Any, Any]]


class MarkedRows:
    """The marks on one relation. Those that disagree with their count are not used."""

    def __init__(self, rows: Relation, numbered: Numbered, engine: Explained) -> None:
        self.numbered, self.engine = numbered, engine
        self.failing: dict[Count, Marks] = {}
        self._rows = rows
        self._bitmaps: dict[exp.Expr, bytes | None] = {}
        self._samples: dict[Rows, pa.Table] = {}
        self._unsampled: list[Count] = []

    def scan(self, wanted: Mapping[Measure, exp.Expr], scan: Scan) -> dict[Measure, Any] | None:
        """Return the measures from one scan that also marks the failing rows, or None if it cannot or would not pay."""
        counts = [one for one in wanted if isinstance(one, Count) and one.sample]
        # Each predicate to mark, with the form in which it is run.
        marked = {one.predicate: sql.counted(wanted[one]) or one.predicate for one in counts}  # type: ignore[arg-type]
        size, alias = self.numbered.size, self._rows.aliased().alias
        if (
            not any(map(is_costly, marked))
            or len(marked) * size > MAX_BITS
            or size < MIN_ROWS_PER_MEASURE * len(wanted)
        ):
            return None
        if any(reads_whole_row(value, alias) for value in wanted.values()):
            return None
        columns = {predicate: sql.column(f"_dq_p{at}") for at, predicate in enumerate(marked)}
        positions = (sql.named(_position_if(marked[one]), column.name) for one, column in columns.items())
        flagged = Relation(self._rows.name, self.numbered.rows.select(exp.Star(), *positions), self._rows.schema)
        values: dict[Any, exp.Expr] = {
            **wanted,
            **{one: exp.Count(this=columns[one.predicate].copy()) for one in counts},
            **{predicate: self.numbered.bitmap(column) for predicate, column in columns.items()},
        }
        found = scan(flagged, values)
        self._bitmaps |= {predicate: found[predicate] for predicate in marked}
        return {measure: found[measure] for measure in wanted}

    def keep(self, count: Count, rows: int, scanned: exp.Expr, more: bytes | None) -> None:
        """Remember a count's failing rows: those that the scanned predicate marked, and those in one more bitmap."""
        if scanned not in self._bitmaps and more is None and rows <= MAX_ROWS_MARKED_LATER:
            self._mark(scanned)
        marks = self._marks(self._bitmaps.get(scanned)) | self._marks(more)
        if marks.count == rows and count not in self.failing:
            self.failing[count] = marks
            self._unsampled.append(count)

    def _mark(self, predicate: exp.Expr) -> None:
        if not reads_whole_row(predicate, self._rows.aliased().alias):
            query = self.numbered.rows.select(self.numbered.bitmap(), where=bytes_first(predicate))
            with optional():
                self._bitmaps[predicate] = self.engine.run(query)[0][0].as_py()

    @cached_property
    def present(self) -> Marks:
        """All rows of the relation."""
        known, size = self._rows.statistics, self.numbered.size
        if known and known.rows == size:
            return Marks.every(size)
        return self._marks(self.engine.run(self.numbered.rows.select(self.numbered.bitmap()))[0][0].as_py())

    def where(self, predicates: Sequence[exp.Expr]) -> list[Marks]:
        """Return the rows for which each predicate is true, from one scan. It costs least if most rows meet them."""
        others = [sql.negate(sql.holds(one)) for one in predicates]
        if new := list(dict.fromkeys(one for one in others if one not in self._bitmaps)):
            query = self.numbered.rows.select(*(self.numbered.bitmap(_position_if(one)) for one in new))
            self._bitmaps |= zip(new, (column[0].as_py() for column in self.engine.run(query).columns), strict=True)
        return [self.present - self._marks(self._bitmaps[one]) for one in others]

    def sample(self, wanted: Rows) -> pa.Table | None:
        """Return a marked count's sample, or None for any other query. The first call fetches the samples of all."""
        if wanted.of in self._unsampled:
            counts, self._unsampled = self._unsampled, []
            self._fetch({one.sample(): exp.true() for one in counts if one.sample}, SAMPLE_ROWS, self.engine)
        return self._samples.get(wanted)

    def fetch_inside(self, conditions: Mapping[Rows, exp.Expr]) -> None:
        """Try to fetch, with one query, samples of the failing rows that also meet a condition, which quotes values."""
        self.engine.note("samples are fetched by a query that is not shown, since it quotes values")
        self._fetch(conditions, 2 * SAMPLE_ROWS, self.engine.engine)

    def _fetch(self, conditions: Mapping[Rows, exp.Expr], tried: int, engine: Runner) -> None:
        """Read each sample's first failing rows, and keep the sample if enough of them meet its condition."""
        first = {sample: self.failing[sample.of].first(tried) for sample in conditions if sample.of}
        shown = (value.unalias() for sample in first for value in sample.query.expressions)
        names = {value: f"_dq_c{at}" for at, value in enumerate(dict.fromkeys([*shown, *conditions.values()]))}
        positions = list({position for own in first.values() for position in own})
        found = engine.run(self.numbered.at(positions, *map(sql.named, names, names.values())))
        row_at = {position: row for row, position in enumerate(found.column(0).to_pylist())}
        for sample, own in first.items():
            meets = found[names[conditions[sample]]].to_pylist()
            kept = [row_at[position] for position in own if position in row_at and meets[row_at[position]]]
            if len(kept) >= min(len(own), SAMPLE_ROWS):
                rows = pa.concat_tables(found.slice(row, 1) for row in kept[:SAMPLE_ROWS])
                columns = {one.alias: rows[names[one.unalias()]] for one in sample.query.expressions}
                self._samples[sample] = pa.table(columns)

    def _marks(self, bitmap: bytes | None) -> Marks:
        return Marks.of(bitmap, self.numbered.size)


def is_costly(predicate: exp.Expr) -> bool:
    """Return whether judging the rows again would cost much more than marking them, as with a pattern or a lookup."""
    return any(not isinstance(node, _CHEAP_FUNCTIONS) for node in predicate.find_all(exp.Func, exp.Select, exp.Like))


def _position_if(predicate: exp.Expr) -> exp.Expr:
    return exp.Case(ifs=[exp.If(this=predicate.copy(), true=POSITION.copy())])
