"""Tells the reader of `dq check --explain` about each query before it runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.shortcuts.bitmaps import without_key_bounds
from dq_assets.engines.base import Runner
from dq_assets.model.queries.relation import as_written


@dataclass(frozen=True)
class Explained:
    """Runs queries on an engine, and gives their SQL to `explain` if there is one."""

    engine: Runner
    explain: Callable[[str], None] | None

    def run(self, query: exp.Expr) -> pa.Table:
        self._show(query)
        return self.engine.run(query)

    def stream(self, query: exp.Expr) -> Iterator[pa.RecordBatch]:
        self._show(query)
        return self.engine.stream(query)

    def note(self, text: str) -> None:
        if self.explain:
            self.explain("-- " + " ".join(text.split()))

    def _show(self, query: exp.Expr) -> None:
        if self.explain:
            self.explain(without_key_bounds(as_written(query)).sql("duckdb", pretty=True) + ";")
