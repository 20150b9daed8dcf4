"""What a search for segments is asked to explain."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from dq_assets.model.queries.measure import Count


@dataclass(frozen=True)
class Search:
    """A predicate to explain."""

    predicate: exp.Expr
    # The rows that could have matched. The others say nothing for or against a segment.
    among: exp.Expr
    # How many rows each of the two is true for.
    matching: int
    judged: int
    # The columns that would only restate the predicate.
    without: Sequence[str] = ()
    # The measure that counted the matching rows, whose shortcut or marks the planner can take again.
    count: Count | None = None
