"""Judges any row rule from its one predicate: `where`, `nulls` and `mostly` are applied here, once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.check import RowCheck, RowTest, Verdict
from dq_assets.model.columns.types import find_field
from dq_assets.model.kind import Check
from dq_assets.model.path_tests import row_test
from dq_assets.model.queries.measure import SAMPLE_ROWS, Count, Rows
from dq_assets.model.result import Status
from dq_assets.model.scope import Scope
from dq_assets.model.wording import row_message


@dataclass(frozen=True)
class RowRule:
    scope: Scope
    test: RowTest
    # With `by`: a condition that leaves out the rows of groups that pass.
    among: exp.Expr | None = None

    @staticmethod
    def of(scope: Scope, check: Check) -> "RowRule":
        """Return the scope's rule with the predicate of this row check, or raise DataError."""
        assert isinstance(check, RowCheck)
        return RowRule(scope, row_test(check, scope))

    @cached_property
    def broken(self) -> exp.Expr:
        """The predicate for the rows that break the rule, before `where` and `by`."""
        judged, failing = self.test.judged, self.test.failing
        if self.scope.rule.nulls_fail and not sql.is_true(judged):
            return sql.any_of(sql.negate(judged), failing)
        return sql.all_of(judged, failing)

    @cached_property
    def failing(self) -> exp.Expr:
        """The predicate that is true for exactly the rows that break the rule."""
        broken = sql.when(self.scope.where, self.broken)
        return broken if self.among is None else sql.all_of(broken, self.among)

    @cached_property
    def count(self) -> Count:
        return Count(self.scope.unfiltered, self.failing, self.test.claim, self.sample)

    @property
    def checked(self) -> exp.Expr:
        """The predicate for the rows that the rule has an opinion on."""
        return sql.when(self.scope.where, exp.true() if self.scope.rule.nulls_fail else self.test.judged)

    @property
    def shares(self) -> list[tuple[str, str]]:
        """The names of each pair of measures, of failing and of checked rows, that must meet `mostly`."""
        return [("failing", "checked")]

    def measures(self) -> Mapping[str, Count]:
        rows, where = self.scope.unfiltered, self.scope.where
        return {
            "failing": self.count,
            "checked": Count(rows, self.checked),
            **{f"part {name}": Count(rows, sql.when(where, part)) for name, part in self.test.parts.items()},
        }

    def judge(self, values: Mapping[str, Any]) -> Verdict:
        return replace(self.verdict_on(values), query=self.count)

    def verdict_on(self, values: Mapping[str, Any]) -> Verdict:
        """Return the verdict on these counts, without a query."""
        verdict = self.verdict_on_counts(self.scope.rule.check, values["failing"], values["checked"])
        return replace(verdict, details={name: values[f"part {name}"] for name in self.test.parts})

    def verdict_on_counts(self, check: Check, failing: int, checked: int) -> Verdict:
        rule = self.scope.rule
        passed = checked - failing >= Fraction(rule.mostly) * checked
        allowance = None if rule.mostly == 1 else f"{((1 - rule.mostly) * 100).normalize():f}%"
        return Verdict(
            Status.of(passed),
            row_message(check.expected(), failing, checked, allowance, passed=passed),
            observed=failing,
            failing_rows=failing,
            checked_rows=checked,
        )

    def sample(self) -> Rows:
        """Ask for some failing rows, with the rule's columns and the key and unmasked columns that identify them."""
        rows, table = self.scope.unfiltered, self.scope.table
        wanted = (*table.key_in(rows.schema), *self.scope.rule.by, *table.unmasked)
        shown = [name for name in wanted if find_field(rows.schema, name)]
        columns = {column.name: column for column in (*self.test.columns, *rows.columns(shown))}
        values = [sql.named(column.sql, name) for name, column in columns.items()]
        return Rows(rows.select(*values, where=self.failing), SAMPLE_ROWS, self.count)
