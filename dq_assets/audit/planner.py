"""Obtains the measures that checks ask for. It merges equal requests, and picks the cheapest exact way for each."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.explaining import Explained
from dq_assets.audit.faults import TimedOutRules, optional
from dq_assets.audit.marks.marked_rows import MarkedRows
from dq_assets.audit.marks.numbering import Numbered, numbered
from dq_assets.audit.shortcuts import statistics, text_scans
from dq_assets.audit.shortcuts.lookups import Shortcut, cluster_shortcut, row_store_shortcut, shortcut, worth_gathering
from dq_assets.engines.base import Engine, is_embedded
from dq_assets.model import sql
from dq_assets.model.errors import DataError, TimeLimitError
from dq_assets.model.queries.measure import Aggregate, ContainedKey, Count, Measure, Rows, UniqueKey, python_value
from dq_assets.model.queries.relation import Input, Relation, as_written, calls_python, inputs

# Marks are kept until the planner ends, so a rule that scans each of many partitions alone must not add some for each.
MAX_MARKED_RELATIONS = 8


class Planner:
    def __init__(self, engine: Engine, explain: Callable[[str], None] | None = None) -> None:
        """`explain` is called with the SQL of each query that runs, and with a comment for each shortcut taken."""
        self.engine = engine
        self.timed_out = TimedOutRules()
        # Caches whether rows have a NULL in the partition column, since a write is audited in several steps.
        self.has_undated: dict[Relation, bool] = {}
        self._explain = explain
        self._local = Explained(engine, explain)
        self._marked: dict[Relation, MarkedRows] = {}
        self._shortcuts: dict[Measure, Shortcut] = {}
        self._gathered: set[exp.Expr] = set()
        self._pushdowns: dict[Input, Callable[[], Engine]] = {}

    def push_down(self, rows: Relation, engine: Callable[[], Engine]) -> None:
        """Run queries that read only these rows on the given engine, so that only their results are transferred."""
        self._pushdowns |= dict.fromkeys(inputs(rows.tree), engine)

    def _engine_for(self, query: exp.Expr) -> Engine:
        engines = {self._pushdowns.get(source) for source in inputs(query)} if self._pushdowns else set()
        remote = engines.pop() if len(engines) == 1 else None
        return remote() if remote else self.engine

    def measure(self, wanted: Iterable[Measure]) -> dict[Measure, Any]:
        """Return each measure's value, or the DataError that prevented it. A time-out is raised instead."""
        wanted = list(dict.fromkeys(wanted))
        for files in worth_gathering(wanted):
            if is_embedded(self.engine) and files not in self._gathered:
                self._gathered.add(files)
                self._local.note("many small files are read once, into one")
                with optional():
                    self.engine.gather(files)
        values: dict[Measure, Any] = {}
        scans: dict[tuple[Relation, Measure | bool], dict[Measure, exp.Expr]] = defaultdict(dict)
        simpler: dict[Measure, Count | Aggregate] = {}
        for measure in wanted:
            try:
                if isinstance(measure, Rows):
                    values[measure] = self._rows(measure)
                    continue
                plain = simpler[measure] = self._without_claim(measure)
                settled = None if self._is_gathered(plain.rows) else statistics.settle(plain)
            except TimeLimitError:
                raise
            except DataError as error:
                values[measure] = error
                continue
            if settled is not None:
                values[plain] = settled
                self._explain_shortcut("settled by file statistics", plain)
            else:
                value = plain.value
                # A join would drag the other measures' columns through its hash table, so it scans alone.
                # Python rules share a scan of their own, which an engine may have to run elsewhere.
                scans[plain.rows, plain if value.find(exp.Select) else calls_python(value)][plain] = value
        for (rows, _), shared in scans.items():
            if self._is_embedded(rows):
                values |= self._scan_embedded(rows, shared)
            else:
                values |= self._scan(rows, {one: text_scans.bytes_first(value) for one, value in shared.items()})
        found = {one: self._whole(one, values[one if one in values else simpler[one]]) for one in wanted}
        for measure, plain in simpler.items():
            if isinstance(measure, Count) and isinstance(plain, Count) and measure.sample:
                self._keep_marks(measure, plain, found[measure])
        return found

    def value(self, measure: Measure) -> Any:
        """Return one measure's value, or raise the DataError that prevented it."""
        found = self.measure([measure])[measure]
        if isinstance(found, DataError):
            raise found
        return found

    def copy_of(self, rows: Relation) -> Relation | None:
        """Return a copy of rows that are costly to find. It is None off the local DuckDB, or if copying fails."""
        if self._is_embedded(rows):
            self._local.note("rows that several queries need are found once, and copied")
            with optional():
                return replace(self.engine.materialize(rows.name, rows.select()), schema=rows.schema)
        return None

    def marked(self, count: Count | None) -> MarkedRows | None:
        """Return the marks that hold the rows of this count, or None if it was measured without them."""
        marked = self._marked.get(count.rows) if count else None
        return marked if marked and count in marked.failing else None

    def _marks_on(self, rows: Relation) -> MarkedRows | None:
        has_room = len(self._marked) < MAX_MARKED_RELATIONS
        if rows not in self._marked and has_room and (with_positions := numbered(rows)):
            self._marked[rows] = MarkedRows(rows, with_positions, self._local)
        return self._marked.get(rows)

    def _numbered(self, rows: Relation) -> Numbered | None:
        marked = self._marks_on(rows)
        return marked.numbered if marked else None

    def _keep_marks(self, count: Count, scanned: Count, rows: int | DataError) -> None:
        if not rows or isinstance(rows, DataError) or not self._is_embedded(count.rows):
            return
        if marked := self._marks_on(count.rows):
            bitmap = self._shortcuts[count].bitmap if count in self._shortcuts else None
            marked.keep(count, rows, scanned.predicate, bitmap)

    def _rows(self, measure: Rows) -> pa.Table:
        if marked := self.marked(measure.of):
            with optional():
                if (sample := marked.sample(measure)) is not None:
                    return sample
        query = self._first_rows(measure)
        if not measure.quotes_values:
            return self._run(query)
        self._local.note("a sample is fetched by a query that is not shown, since it quotes values")
        return self._engine_for(query).run(query)

    def _is_embedded(self, rows: Relation) -> bool:
        """Whether the rows are read by the local DuckDB, where extra scans can pay. On a cluster they do not."""
        return is_embedded(self.engine) and self._engine_for(rows.tree) is self.engine

    def _is_gathered(self, rows: Relation) -> bool:
        """Whether the rows were copied into one file. Scanning that costs less than the statistics of the many."""
        return bool(self._gathered) and rows.tree in self._gathered

    def _without_guards(self, value: exp.Expr, rows: Relation) -> exp.Expr:
        return value if self._is_gathered(rows) else statistics.without_settled_guards(value, rows)

    def _is_row_store(self, rows: Relation) -> bool:
        return self.engine.capabilities.row_store and self._engine_for(rows.tree) is self.engine

    def _run(self, query: exp.Expr) -> pa.Table:
        return Explained(self._engine_for(query), self._explain).run(query)

    def _explain_shortcut(self, how: str, measure: Count | Aggregate) -> None:
        if self._explain:
            self._local.note(f"{measure.rows.name}: {how}: {sql.plain(as_written(measure.value))}")

    def _without_claim(self, measure: Count | Aggregate) -> Count | Aggregate:
        if not (isinstance(measure, Count) and measure.claim):
            return measure
        if measure not in self._shortcuts:
            with optional():
                if found := self._shortcut(measure.claim):
                    self._shortcuts[measure] = found
                    self._explain_shortcut(found.how, measure)
        if (found := self._shortcuts.get(measure)) is None:
            # Only in a WHERE can the lookup become an anti-join, which parallel workers can share.
            in_where = isinstance(measure.claim, ContainedKey) and self._is_row_store(measure.rows)
            return Count(measure.rows.filter(measure.predicate)) if in_where else measure
        lookup = exp.false() if found.repeating_rows else found.lookup
        return replace(measure, predicate=_with_lookup(measure.predicate, lookup), claim=None)

    def _shortcut(self, claim: UniqueKey | ContainedKey) -> Shortcut | None:
        if is_embedded(self.engine):
            return shortcut(claim, self._local, self.measure, self._numbered)
        cheaper = row_store_shortcut if self._is_row_store(claim.rows) else cluster_shortcut
        return cheaper(claim, self._run, self.measure)

    def _whole(self, measure: Measure, value: Any) -> Any:
        found = self._shortcuts.get(measure)
        return value + found.repeating_rows if found and not isinstance(value, DataError) else value

    def _first_rows(self, measure: Rows) -> exp.Expr:
        found = measure.of and self._shortcuts.get(measure.of)
        query = _with_lookup(measure.query, found.lookup) if found else measure.query
        return sql.select_from(sql.subquery(query, "first_rows"), [], None).limit(measure.limit, copy=False)

    def _scan_embedded(self, rows: Relation, wanted: dict[Measure, exp.Expr]) -> dict[Measure, Any]:
        if rows.size < text_scans.MIN_ROWS:
            return self._scan(rows, wanted)
        values: dict[Measure, Any] = {}
        with optional():
            for distinct, sums in text_scans.by_value(rows, wanted, self._run).items():
                values |= self._scan(distinct, sums)
        rest = {
            measure: text_scans.bytes_first(self._without_guards(value, rows))
            for measure, value in wanted.items()
            if measure not in values
        }
        if any(isinstance(one, Count) and one.sample for one in rest) and (marked := self._marks_on(rows)):
            with optional():
                if found := marked.scan(rest, self._scan_once):
                    return values | found
        return values | self._scan(rows, rest) if rest else values

    def _scan_once(self, rows: Relation, wanted: dict[Any, exp.Expr]) -> dict[Any, Any]:
        # The count makes it an aggregate query even if a metric is not an aggregate, which is then an error.
        named = [sql.named(value, f"_dq_m{number}") for number, value in enumerate(wanted.values())]
        query = rows.select()
        query.set("expressions", [*named, sql.count()])  # `select` would copy them once more
        found = self._run(query)
        if found.num_rows != 1 or found.num_columns != len(wanted) + 1:
            raise DataError("the metric must give one value")
        return {measure: _scalar(found.column(number)) for number, measure in enumerate(wanted)}

    def _scan(self, rows: Relation, wanted: dict[Measure, exp.Expr]) -> dict[Measure, Any]:
        try:
            return self._scan_once(rows, wanted)
        except TimeLimitError:
            raise
        except DataError as error:
            if len(wanted) == 1:
                return dict.fromkeys(wanted, error)
        # One broken rule must not hide its neighbours, so halve the scan until the fault stands alone.
        pairs = list(wanted.items())
        half = len(pairs) // 2
        return self._scan(rows, dict(pairs[:half])) | self._scan(rows, dict(pairs[half:]))


def _with_lookup(tree: exp.Expr, lookup: exp.Expr) -> exp.Expr:
    return tree.transform(lambda node: lookup.copy() if node.meta_get("claimed") else node)


def _scalar(column: pa.ChunkedArray) -> Any:
    try:
        return python_value(column[0])
    except (OverflowError, ValueError):
        raise DataError("the result is a date or time beyond the years 1 to 9999") from None
