"""What checks ask for. The planner decides how each is obtained."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.model.relation import Column, Relation

SAMPLE_ROWS = 5


@dataclass(frozen=True)
class UniqueKey:
    rows: Relation
    key: Sequence[Column]


@dataclass(frozen=True)
class ContainedKey:
    rows: Relation
    key: Sequence[Column]
    parent: Relation
    parent_key: Sequence[Column]


@dataclass(frozen=True)
class Count:
    """The number of rows for which the predicate is true."""

    rows: Relation
    predicate: exp.Expr = field(default_factory=exp.true)
    # If the planner can show this more cheaply, it may read the predicate's EXISTS as settled.
    claim: UniqueKey | ContainedKey | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Aggregate:
    """The value of one aggregate expression."""

    rows: Relation
    value: exp.Expr


@dataclass(frozen=True)
class Rows:
    """The first rows of a query, as an Arrow table."""

    query: exp.Expr
    limit: int


Measure = Count | Aggregate | Rows


def python_rows(rows: pa.Table) -> list[dict[str, Any]]:
    """A sample as Python values. A date beyond Python's range, a usual kind of bad value, comes as text."""
    columns = []
    for column in rows.columns:
        try:
            columns.append(column.to_pylist())
        except (OverflowError, ValueError):
            columns.append(["out of range"] * len(column))
    return [dict(zip(rows.column_names, row, strict=True)) for row in zip(*columns, strict=True)]
