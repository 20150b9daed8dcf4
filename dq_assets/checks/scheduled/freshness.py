"""Checks that compare a table's times with the present: `freshness` and `not_in_future`."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema, model_validator
from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.calendar import holidays_of
from dq_assets.model.check import RowCheck, RowTest, TableCheck, Verdict
from dq_assets.model.columns.literals import in_column_terms
from dq_assets.model.columns.types import is_moment, type_name
from dq_assets.model.errors import DataError
from dq_assets.model.partition import Partition
from dq_assets.model.queries.measure import Aggregate, Measure
from dq_assets.model.queries.relation import Column
from dq_assets.model.result import Status
from dq_assets.model.scope import Scope
from dq_assets.model.table import TableSpec
from dq_assets.model.values import Columns, Duration, Text, as_list, show_duration

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_SPANS = {"daily": "mon-sun", "all": "mon-sun", "weekdays": "mon-fri", "business": "mon-fri", "weekends": "sat-sun"}


def _weekday(word: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(word) >= 3 and name.startswith(word):
            return number
    raise ValueError(f'"{word}" is not a day; write weekdays, mon-fri, or a list like [mon, thu]')


def _days(given: Any) -> frozenset[int]:
    days: set[int] = set()
    for word in re.split(r"[, ]+", ",".join(map(str, as_list(given))).lower().replace(" - ", "-")):
        first, _, last = _SPANS.get(word, word).partition("-")
        start = _weekday(first)
        days.update((start + step) % 7 for step in range((_weekday(last or first) - start) % 7 + 1))
    return frozenset(days)


def _clock(given: Any) -> Any:
    if not isinstance(given, time) and not re.fullmatch(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d)?", str(given)):
        raise ValueError(f'"{given}" is not a time of day; write it like "06:30", or use per to judge each group')
    return given if isinstance(given, time) else time(*map(int, str(given).split(":")))  # type: ignore[arg-type]


def _time_column(scope: Scope, name: str) -> tuple[Column, exp.Expr]:
    """Return the date or timestamp column, and the present time as a literal of its type."""
    column = scope.rows.column(name)
    if not is_moment(column.type):
        raise DataError(f'"{column.name}" is {type_name(column.type)}; it must be a date or a timestamp')
    return column, sql.literal(in_column_terms(scope.subject.now, column.type, scope.table.zone))


class NotInFuture(RowCheck):
    """The value is not after now. A date is not after today in the table's zone."""

    kind = "not_in_future"
    compares_order = True
    dimension = "validity"
    shorthand = "column"

    column: Text

    def expected(self) -> str:
        return f"{self.column} not in the future"

    def test(self, scope: Scope) -> RowTest:
        column, now = _time_column(scope, self.column)
        return RowTest(sql.compare(column.sql, exp.GT, now), sql.not_null(column.sql), [column])


class Freshness(TableCheck):
    """The column's newest value, or with no column the last data commit, is recent enough.

    This check never holds a batch. Values in the future are ignored, a date is fresh until its day ends, and a table
    with no rows fails.
    """

    kind = "freshness"
    judges_freshness = True
    is_promise = True
    dimension = "timeliness"
    shorthand = "max_delay"
    about_whole_table = True
    scheduled = True

    column: Text | None = None
    max_delay: Duration | None = Field(None, description="How old it may be; with `by`, how old at the deadline.")
    by: Annotated[time, BeforeValidator(_clock), WithJsonSchema({"type": "string"})] | None = Field(
        None, description="A time of day by which that day's data is there."
    )
    per: Columns | None = Field(None, description="Columns whose groups must each be fresh. It needs `column`.")
    days: Annotated[frozenset[int], PlainValidator(_days), WithJsonSchema({"type": ["string", "array"]})] | None = (
        Field(None, description="The days that have a deadline: `weekdays`, `mon-sat` or a list. By default all.")
    )
    holidays: bool | None = Field(
        None,
        description="Whether the holidays of the table's `country` have a deadline. By default, only if Sundays do.",
    )

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.max_delay is None and self.by is None:
            raise ValueError("it has no limit, so it could never fail; give max_delay or by")
        if self.by is None and (self.days is not None or self.holidays is not None):
            raise ValueError('days and holidays belong to a deadline; add by: "06:30"')
        if self.per and self.column is None:
            raise ValueError("a commit belongs to no group, so per needs the time of each row; add column")
        return self

    def own_groups(self) -> tuple[str, ...]:
        return self.per or ()

    def takes_where(self) -> bool:
        return self.column is not None

    def identity(self) -> list[str]:
        return ["deadline"] if self.by else []

    def expected(self) -> str:
        subject = f"newest {self.column}" if self.column else "last data commit"
        age = "from that day" if self.max_delay is None else f"at most {show_duration(self.max_delay)} old"
        days = f" on {', '.join(_DAYS[day][:3].title() for day in sorted(self.days))}" if self.days else ""
        return f"{subject} {age}" + (f" by {self.by:%H:%M}{days}" if self.by else "")

    def _newest(self, scope: Scope) -> exp.Expr:
        column, now = _time_column(scope, self.column or "")
        past = exp.If(this=sql.compare(column.sql, exp.LTE, now), true=column.sql.copy())
        return exp.Max(this=exp.Case(ifs=[past]))

    def measures(self, scope: Scope) -> Mapping[str, Measure]:
        return {"newest": Aggregate(scope.rows, self._newest(scope))} if self.column else {}

    def judge(self, values: Mapping[str, Any], scope: Scope) -> Verdict:
        now, table, commit_times = scope.subject.now, scope.table, scope.subject.past_commits()
        query = scope.rows.select(self._newest(scope)) if self.column else None
        if self.column:
            newest = values["newest"]
        elif commit_times is None:
            return Verdict(Status.SKIPPED, "given data has no commit time; name a column to judge its freshness")
        else:
            newest = max(commit_times, default=None)
        if newest is None:
            return Verdict(Status.FAIL, f"there are no rows to be fresh; expected {self.expected()}", query=query)
        reached = _instant(newest, table)
        age = max(now - reached, timedelta())
        shown = f"{reached.astimezone(table.zone):%Y-%m-%d %H:%M}" if isinstance(newest, datetime) else str(newest)
        subject = f"the newest {self.column}" if self.column else "the last data commit"
        passed = self._in_time(reached, now, table, day_only=not isinstance(newest, datetime))
        until = self._expiry(reached, now, table) if passed else None
        # The message is stored and read later, so it gives times and no age. Views add that from the details.
        found, details = f"{subject} is {shown}", {"newest": shown, "fresh as of": reached.isoformat()}
        if not passed:
            missed = self._first_miss(reached, table, day_only=not isinstance(newest, datetime))
            found += f", late since {missed.astimezone(table.zone):%Y-%m-%d %H:%M %Z}"
            details["late since"] = missed.isoformat()
        message, seconds = f"{found}; expected {self.expected()}", round(age.total_seconds())
        return Verdict(Status.of(passed), message, seconds, query, details=details, holds_until=until)

    def _first_miss(self, reached: datetime, table: TableSpec, *, day_only: bool) -> datetime:
        """Return the time at which data that reaches this far became late."""
        moment = reached + (self.max_delay or timedelta())
        while self.by:
            moment = self._deadline(moment, table, 1)
            if not self._in_time(reached, moment, table, day_only=day_only):
                break
        return moment

    def _in_time(self, reached: datetime, now: datetime, table: TableSpec, *, day_only: bool) -> bool:
        deadline = self._deadline(now, table, -1) if self.by else now
        if self.max_delay is not None:
            return deadline - reached <= self.max_delay
        midnight = Partition.containing(deadline, "day", table.zone).start
        return reached > midnight if day_only else reached >= midnight

    def _expiry(self, reached: datetime, now: datetime, table: TableSpec) -> datetime:
        if self.by:
            return self._deadline(now, table, 1) - timedelta(microseconds=1)
        return reached + (self.max_delay or timedelta())

    def _deadline(self, now: datetime, table: TableSpec, direction: int) -> datetime:
        """Return the last deadline up to now or, with a direction of 1, the first after now."""
        assert self.by is not None
        days = self.days or range(7)
        on_holidays = 6 in days if self.holidays is None else self.holidays
        closed = holidays_of(None if on_holidays else table.country)
        day = now.astimezone(table.zone).date()
        while True:
            deadline = datetime.combine(day, self.by, table.zone).astimezone(UTC)
            if (deadline > now) == (direction > 0) and day.weekday() in days and day not in closed:
                return deadline
            day += timedelta(days=direction)


def _instant(newest: date, table: TableSpec) -> datetime:
    """Return the time that the newest value reaches to, in UTC so that differences are real time."""
    try:
        if not isinstance(newest, datetime):
            return Partition.containing(newest, "day", table.zone).end
        return (newest if newest.tzinfo else newest.replace(tzinfo=table.zone)).astimezone(UTC)
    except (OverflowError, ValueError):
        raise DataError("the newest value lies at the very start of the calendar") from None
