"""The two families of check, for rows and for tables. A check asks for measures and judges them, but runs no query."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Literal

from sqlglot import exp

from dq_assets.model.kind import Check, Extent
from dq_assets.model.queries.measure import ContainedKey, Count, Measure, UniqueKey
from dq_assets.model.queries.relation import Column
from dq_assets.model.records.segment import Segment
from dq_assets.model.result import Status
from dq_assets.model.scope import Scope


@dataclass(frozen=True)
class RowTest:
    """A row rule as one predicate. The count, the sample, the quarantine and the query all come from it."""

    # Only asked of judged rows.
    failing: exp.Expr
    # The rows that the rule has an opinion on. The others hold a NULL, and pass unless `nulls: fail`.
    judged: exp.Expr = field(default_factory=exp.true)
    # What a sample shows.
    columns: Sequence[Column] = ()
    claim: UniqueKey | ContainedKey | None = None
    # Further counts for the details, by name.
    parts: Mapping[str, exp.Expr] = field(default_factory=dict)
    # The ways in which a row can fail, by name. They are counted only once the rule has found failing rows.
    causes: Mapping[str, exp.Expr] = field(default_factory=dict)


@dataclass(frozen=True)
class Verdict:
    """What a check found. Values in `observed` and `sample` are not yet masked: the audit does that."""

    status: Status
    message: str
    observed: Any = None
    # The query that repeats the finding. A count stands for a query of the rows that it counts.
    query: exp.Expr | Count | None = None
    failing_rows: int | None = None
    checked_rows: int | None = None
    sample: Sequence[Mapping[str, object]] = ()
    # Columns of the sample that hold counts or sums, not cell values.
    measured_columns: tuple[str, ...] = ()
    # Whether the message and figures are counts, although its kind `reports_values`.
    counts_only: bool = False
    details: Mapping[str, Any] = field(default_factory=dict)
    # Unlike the rest, these are masked already, since a lost segment has no row to take its values from.
    segments: Sequence[Segment] = ()
    # The query for a sample of the first segment, which the audit then takes. It quotes the segment's real values.
    segment_sample: exp.Expr | None = None
    # For a scheduled check: when the verdict could change with no commit.
    holds_until: datetime | None = None
    # For a monitor that is skipped: whether that is only until its period is complete.
    waits: bool = False
    # For a row rule over several partitions: the keys of those that hold its failing rows.
    failing_partitions: tuple[str, ...] | None = None


def failed_columns(verdicts: Iterable[Verdict]) -> list[str]:
    """Return the columns in which a rule with a pattern failed, in any of these verdicts."""
    return list(dict.fromkeys(name for verdict in verdicts for name in verdict.details.get("columns", ())))


class RowCheck(Check):
    """A check that passes or fails each row, and so can quarantine rows."""

    judges_rows = True
    reports_values = False
    # For a kind that has its own view of NULL, and so takes no `nulls`: whether it fails, or is a value like any other.
    own_nulls: ClassVar[Literal["fail", "value"] | None] = None
    # Whether it reads its columns together, as a key or a record. It is then given a value inside JSON as text.
    reads_key: ClassVar[bool] = False
    # Whether it asks if a value is above or below another, so that a date inside JSON must not be read as text.
    compares_order: ClassVar[bool] = False
    # Why it takes no path with `[]`, and what to do instead.
    no_elements: ClassVar[str | None] = None

    def refusal_of(self, path: str) -> str:
        return f'{self.kind} takes no path with [], such as "{path}": {self.no_elements}'

    @abstractmethod
    def test(self, scope: Scope) -> RowTest:
        """Return the predicate that finds the failing rows of the scope. `row_test` adds paths to it."""


class TableCheck(Check):
    """A check that asks for measures of many rows, or of the write, and gives one verdict on them."""

    def extent(self, *, partitioned: bool) -> Extent:
        if self.judges_write:
            return "batch"
        if partitioned and not self.about_whole_table:
            return "partition"
        return "table" if self.judges_whole_table or self.about_whole_table else "batch"

    def limits_size(self) -> bool:
        """Return whether more rows alone can fail the check, so that many batches cannot be judged as one."""
        most, sums = getattr(self, "max", None), (one.tree.find(exp.Sum, exp.Count) for one in self.user_sql())
        most = most or getattr(getattr(self, "expect", None), "max", None)
        return most not in (None, "0") and (not self.user_sql() or any(sums))

    def measures(self, scope: Scope) -> Mapping[str, Measure]:
        """Return the measures that `judge` needs, by name. A check that reads no rows needs none."""
        return {}

    @abstractmethod
    def judge(self, values: Mapping[str, Any], scope: Scope) -> Verdict:
        """Return the verdict, given the value of each of `measures`."""
