"""Obtains measures: merges equal requests, and picks the cheapest exact way to get each."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit import bitmaps, statistics
from dq_assets.engines.base import Engine
from dq_assets.model import sql
from dq_assets.model.errors import DataError
from dq_assets.model.measure import Aggregate, Count, Measure, Rows, UniqueKey
from dq_assets.model.relation import Input, Relation, as_written, calls_python, inputs


class Planner:
    def __init__(self, engine: Engine, explain: Callable[[str], None] | None = None) -> None:
        """`explain` is told each query that runs, and each measure that needed none, as SQL."""
        self.engine = engine
        self._explain = explain
        self._homes: dict[Input, Callable[[], Engine]] = {}

    def measure_at_home(self, rows: Relation, engine: Callable[[], Engine]) -> None:
        """A query that reads only rows with this home runs on that engine, so that only its result moves."""
        self._homes |= dict.fromkeys(inputs(rows.tree), engine)

    def _engine_for(self, query: exp.Expr) -> Engine:
        homes = {self._homes.get(source) for source in inputs(query)} if self._homes else set()
        home = homes.pop() if len(homes) == 1 else None
        return home() if home else self.engine

    def measure(self, wanted: Iterable[Measure]) -> dict[Measure, Any]:
        """Each measure's value, or the DataError that kept it from being measured."""
        values: dict[Measure, Any] = {}
        scans: dict[tuple[Relation, Measure | bool], dict[Measure, exp.Expr]] = defaultdict(dict)
        for measure in dict.fromkeys(wanted):
            try:
                if isinstance(measure, Rows):
                    values[measure] = self._run(_first_rows(measure))
                    continue
                simpler = self._without_claim(measure)
                settled = statistics.settle(simpler)
            except DataError as error:
                values[measure] = error
                continue
            if settled is not None:
                values[measure] = settled
                self._tell("settled by file statistics", simpler.rows, _value_of(simpler))
            else:
                value = _value_of(simpler)
                # A join would drag the other measures' columns through its hash table, so it scans alone.
                # Python rules share a scan of their own, which an engine may have to run elsewhere.
                scans[measure.rows, measure if value.find(exp.Select) else calls_python(value)][measure] = value
        for (rows, _), shared in scans.items():
            values |= self._scan(rows, shared)
        return values

    def value(self, measure: Measure) -> Any:
        found = self.measure([measure])[measure]
        if isinstance(found, DataError):
            raise found
        return found

    def _run(self, query: exp.Expr) -> pa.Table:
        if self._explain:
            self._explain(as_written(query).sql("duckdb", pretty=True) + ";")
        return self._engine_for(query).run(query)

    def _tell(self, how: str, rows: Relation, value: exp.Expr) -> None:
        if self._explain:
            self._explain("-- " + " ".join(f"{rows.name}: {how}: {sql.plain(as_written(value))}".split()))

    def _without_claim(self, measure: Count | Aggregate) -> Count | Aggregate:
        if not (isinstance(measure, Count) and measure.claim):
            return measure
        with suppress(DataError):  # the plain plan will meet the same fault and report it
            if bitmaps.proves(measure.claim, self.engine):
                self._tell("keys settled by a bitmap", measure.rows, _value_of(measure))
                known = exp.Boolean(this=not isinstance(measure.claim, UniqueKey))
                predicate = measure.predicate.transform(lambda node: known.copy() if node.meta_get("lookup") else node)
                return Count(measure.rows, predicate)
        return measure

    def _scan(self, rows: Relation, wanted: dict[Measure, exp.Expr]) -> dict[Measure, Any]:
        try:
            # The count makes it an aggregate query even if a metric is not an aggregate, which is then an error.
            named = [sql.named(value, f"_dq_m{number}") for number, value in enumerate(wanted.values())]
            found = self._run(rows.select(*named, sql.count()))
            if found.num_rows != 1 or found.num_columns != len(wanted) + 1:
                raise DataError("the metric must give one value")
            return {measure: _scalar(found.column(number)) for number, measure in enumerate(wanted)}
        except DataError as error:
            if len(wanted) == 1:
                return dict.fromkeys(wanted, error)
        # One broken rule must not hide its neighbours, so halve the scan until the fault stands alone.
        pairs = list(wanted.items())
        half = len(pairs) // 2
        return self._scan(rows, dict(pairs[:half])) | self._scan(rows, dict(pairs[half:]))


def _value_of(measure: Count | Aggregate) -> exp.Expr:
    return sql.count(measure.predicate) if isinstance(measure, Count) else measure.value


def _first_rows(measure: Rows) -> exp.Expr:
    return sql.select(source=sql.subquery(measure.query, "first_rows")).limit(measure.limit, copy=False)


def _scalar(column: pa.ChunkedArray) -> Any:
    try:
        return column[0].as_py()
    except (OverflowError, ValueError):
        raise DataError("the result is a date or time beyond the years 1 to 9999") from None
