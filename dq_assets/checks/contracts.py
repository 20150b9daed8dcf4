"""The kinds of check that only contracts need. A rule file cannot name them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.checks.bounds import Bounds
from dq_assets.checks.rows.membership import Values
from dq_assets.checks.tables.aggregates import judge_value
from dq_assets.model import sql
from dq_assets.model.check import RowCheck, RowTest, TableCheck, Verdict
from dq_assets.model.columns.literals import choices
from dq_assets.model.columns.types import type_name
from dq_assets.model.errors import DataError
from dq_assets.model.path_tests import row_test
from dq_assets.model.queries.measure import Count, Measure
from dq_assets.model.queries.user_sql import UserSql
from dq_assets.model.result import Status
from dq_assets.model.scope import Scope
from dq_assets.model.values import listing
from dq_assets.model.wording import counted, plural


class NotEnforced(TableCheck):
    """A promise that cannot be checked. It is reported, and never counted as passed."""

    kind = "not_enforced"
    writable = False
    dimension = "validity"
    judges_write = True

    promise: str
    why: str

    def expected(self) -> str:
        return self.promise

    def judge(self, values: Mapping[str, Any], scope: Scope) -> Verdict:
        return Verdict(Status.SKIPPED, f"not enforced: {self.why}")


class InZone(TableCheck):
    """The timestamps carry a zone, or the table reads them in the promised one."""

    kind = "timezone"
    writable = False
    reports_values = False
    dimension = "validity"
    judges_write = True

    column: str
    zone: str

    def expected(self) -> str:
        return f"{self.column} in {self.zone}"

    def judge(self, values: Mapping[str, Any], scope: Scope) -> Verdict:
        type_, zone = scope.rows.column(self.column).type, str(scope.table.zone)
        if not pa.types.is_timestamp(type_):
            return Verdict(Status.SKIPPED, f"{self.column} is {type_name(type_)}, which has no time zone")
        if type_.tz:
            return Verdict(Status.PASS, f"{self.column} carries its time zone")
        message = f"{self.column} has no time zone, and is read in {zone}"
        if zone == self.zone:
            return Verdict(Status.PASS, message)
        return Verdict(Status.FAIL, f"{message}; give its values a zone, or set the table's timezone to {self.zone}")


class NotMissing(RowCheck):
    """The value is none of those that stand for a missing one."""

    kind = "not_missing"
    writable = False
    dimension = "completeness"

    column: str
    values: Values
    null: bool

    def expected(self) -> str:
        return f"{self.column} not in ({listing([*['null'] * self.null, *map(repr, self.values)])})"

    def test(self, scope: Scope) -> RowTest:
        column = scope.rows.column(self.column)
        listed: list[exp.Expr] = []
        for value in self.values:
            with suppress(DataError):  # a column of numbers cannot hold "N/A"
                listed += choices((value,), column, scope.table.zone)
        absent = [sql.is_null(column.sql), column.is_nan] if self.null else []
        return RowTest(sql.any_of(*absent, sql.holds(sql.is_in(column.sql, listed))), columns=[column])


class ListedAndMatching(RowCheck):
    """The value is among the listed ones, and it matches the pattern."""

    kind = "valid_values"
    writable = False
    dimension = "validity"
    judges_spelling = True

    listed: RowCheck
    matching: RowCheck

    def expected(self) -> str:
        return f"{self.listed.expected()} and {self.matching.expected()}"

    def column_names(self) -> tuple[str, ...]:
        return self.listed.column_names()

    def test(self, scope: Scope) -> RowTest:
        listed = self.listed.test(scope)
        return replace(listed, failing=sql.any_of(listed.failing, self.matching.test(scope).failing))


class Tolerated(Bounds, TableCheck):
    """The number, or percentage, of rows that break a row rule is within the bounds."""

    kind = "failing_rows"
    writable = False
    reports_values = False
    dimension = "validity"

    rule: RowCheck
    percent: bool = False

    @property
    def _subject(self) -> str:
        return f"{'percent of ' if self.percent else ''}rows breaking ({self.rule.expected()})"

    def expected(self) -> str:
        return self.describe(self._subject)

    def column_names(self) -> tuple[str, ...]:
        return self.rule.column_names()

    def measures(self, scope: Scope) -> Mapping[str, Measure]:
        test = row_test(self.rule, scope)
        return {"failing": Count(scope.rows, sql.all_of(test.judged, test.failing)), "rows": Count(scope.rows)}

    def judge(self, values: Mapping[str, Any], scope: Scope) -> Verdict:
        test, failing, rows = row_test(self.rule, scope), values["failing"], values["rows"]
        query = scope.rows.select(where=sql.all_of(test.judged, test.failing))
        value = Decimal(failing) * 100 / max(rows, 1) if self.percent else failing
        verdict = judge_value(self, self._subject, value, scope, query)
        allowed = self.describe("percent" if self.percent else "rows")
        found = f"{failing:,} of {counted(rows, 'row')} {plural(failing, 'breaks', 'break')} {self.rule.expected()}"
        message = f"{found}; expected {allowed}"
        return replace(verdict, message=message, failing_rows=failing, checked_rows=rows)


class Outside(TableCheck):
    """The other rule's value lies outside that rule's bounds. NULL and NaN still fail."""

    kind = "outside"
    writable = False
    dimension = "validity"

    rule: TableCheck

    def expected(self) -> str:
        return f"not ({self.rule.expected()})"

    def column_names(self) -> tuple[str, ...]:
        return self.rule.column_names()

    def user_sql(self) -> list[UserSql]:
        return self.rule.user_sql()

    def measures(self, scope: Scope) -> Mapping[str, Measure]:
        return self.rule.measures(scope)

    def judge(self, values: Mapping[str, Any], scope: Scope) -> Verdict:
        inner = self.rule.judge(values, scope)
        if scope.undated and inner.status is Status.SKIPPED:
            return inner
        value = inner.observed
        holds = inner.status is not Status.PASS and value is not None and value == value
        message = f"{inner.message.partition(';')[0]}; expected {self.expected()}"
        return replace(inner, status=Status.of(holds), message=message)
