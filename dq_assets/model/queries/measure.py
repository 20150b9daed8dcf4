"""The measures that checks ask for. The planner decides how each is obtained."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.columns.types import Float32
from dq_assets.model.queries import keys
from dq_assets.model.queries.relation import Column, Relation

SAMPLE_ROWS = 5
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class UniqueKey:
    """The claim that a key does not repeat. It tells the planner that a row fails for no other reason."""

    rows: Relation
    key: Sequence[Column]
    # Where the key must not repeat, before `where`. They include `rows`.
    peers: Relation
    where: exp.Expr | None = None

    @property
    def is_self_contained(self) -> bool:
        return self.peers.filter(self.where) is self.rows

    @property
    def can_count_by_groups(self) -> bool:
        """Whether GROUP BY can count the failing rows. Not for floats, where a NaN row would count twice."""
        return self.is_self_contained and not any(part.may_be_nan for part in self.key)

    def lookup(self) -> exp.Expr:
        """Return a predicate that is true for a row whose key repeats."""
        return _claimed(keys.repeated(self.key, self.rows, self.peers.filter(self.where)))


@dataclass(frozen=True)
class ContainedKey:
    """The claim that each row's key exists in a parent table."""

    rows: Relation
    key: Sequence[Column]
    parent: Relation
    parent_key: Sequence[Column]

    def lookup(self) -> exp.Expr:
        """Return a predicate that is true for a row whose key is in the parent."""
        return _claimed(keys.found_in(self.key, self.parent, self.parent_key))


def _claimed(lookup: exp.Expr) -> exp.Expr:
    lookup.meta["claimed"] = True  # tells it from any other EXISTS, such as one that a user wrote
    return lookup


@dataclass(frozen=True)
class Count:
    """The number of rows for which the predicate is true."""

    rows: Relation
    predicate: exp.Expr = field(default_factory=exp.true)
    # What the lookup in the predicate is about, so that the planner can put a cheaper one in its place.
    claim: UniqueKey | ContainedKey | None = field(default=None, compare=False)
    # Of a rule's failing rows: the sample that follows if there are any.
    sample: "Callable[[], Rows] | None" = field(default=None, compare=False)

    @property
    def value(self) -> exp.Expr:
        return sql.count(self.predicate)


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
    # For a sample: the count of the rows that it is taken from.
    of: Count | None = field(default=None, compare=False)
    # Whether cell values stand in the query, which then must not be printed.
    quotes_values: bool = False


@dataclass(frozen=True)
class Groups(Rows):
    """A query with a row for each group in a rule's scope: its key, and then the values of some aggregates."""

    key: tuple[exp.Expr, ...] = field(kw_only=True, compare=False)
    aggregates: tuple[exp.Expr, ...] = field(kw_only=True, compare=False)


Measure = Count | Aggregate | Rows


def python_value(value: pa.Scalar) -> Any:
    """Return an Arrow scalar as a Python value. Dates past the years 1 to 9999 raise OverflowError or ValueError."""
    if value.is_valid and pa.types.is_float32(value.type):
        return Float32(value.as_py())
    try:
        return value.as_py()
    except (OverflowError, ValueError):
        if not (pa.types.is_timestamp(value.type) and value.type.tz):
            raise
    # The end of 9999 in one zone is the year 10000 in another, so this takes the nearest zone that can show it.
    since = timedelta(microseconds=value.cast(pa.timestamp("us", "UTC")).value)
    beyond = max(since - (datetime.max - _EPOCH), (datetime.min - _EPOCH) - since, timedelta())
    hours = -(-beyond // timedelta(hours=1))
    offset = timedelta(hours=-hours if since > timedelta() else hours)
    return (_EPOCH + (since + offset)).replace(tzinfo=timezone(offset))


def python_rows(rows: pa.Table) -> list[dict[str, Any]]:
    """Return a sample as dictionaries. A column with a date beyond Python's range reads "out of range"."""
    columns = []
    for column in rows.columns:
        try:
            columns.append(list(map(python_value, column)))
        except (OverflowError, ValueError):
            columns.append(["out of range"] * len(column))
    return [dict(zip(rows.column_names, row, strict=True)) for row in zip(*columns, strict=True)]
