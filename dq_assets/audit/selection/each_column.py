"""Judges a row rule on each column that its pattern selects. A row fails once, in however many columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

from sqlglot import exp

from dq_assets.audit.row_rules import RowRule
from dq_assets.model import sql
from dq_assets.model.check import RowTest, Verdict
from dq_assets.model.queries.measure import Count
from dq_assets.model.result import Status
from dq_assets.model.scope import Scope
from dq_assets.model.values import listing


def on_column(scope: Scope, name: str) -> RowRule:
    return RowRule.of(scope, scope.rule.check.on_columns((name,)))


def on_each_column(scope: Scope) -> "EachColumnRule":
    """Return the scope's rule as one predicate over all of its selected columns."""
    each = {name: on_column(scope, name) for name in scope.rule.selected}
    tests = [one.test for one in each.values()]
    failing = sql.any_of(*(one.broken for one in each.values()))
    judged = sql.any_of(*(one.judged for one in tests))
    columns = [column for one in tests for column in one.columns]
    test = RowTest(failing, judged, columns, tests[0].claim if len(tests) == 1 else None)
    return EachColumnRule(scope, test, each=each)


@dataclass(frozen=True, kw_only=True)
class EachColumnRule(RowRule):
    each: Mapping[str, RowRule]

    @cached_property
    def broken(self) -> exp.Expr:
        return self.test.failing

    @property
    def shares(self) -> list[tuple[str, str]]:
        # `mostly` applies to each column, so that a full column does not dilute a sparse one's failures.
        return [(f"failing {name}", f"checked {name}") for name in self.each]

    def measures(self) -> Mapping[str, Count]:
        own = {f"{what} {name}": count for name, one in self.each.items() for what, count in one.measures().items()}
        return {**super().measures(), **own}

    def verdict_on(self, values: Mapping[str, Any]) -> Verdict:
        failing = {name: count for name in self.each if (count := values[f"failing {name}"])}
        whole = self.verdict_on_counts(self.scope.rule.check, values["failing"], values["checked"])
        if not failing:
            return replace(whole, message=f"{whole.message}, in {listing(list(self.each))}")
        verdicts = {
            name: self.verdict_on_counts(self.scope.rule.check.on_columns((name,)), count, values[f"checked {name}"])
            for name, count in failing.items()
        }
        worst = max(failing, key=lambda name: Fraction(failing[name], values[f"checked {name}"]))
        failed = [name for name, verdict in verdicts.items() if verdict.status is Status.FAIL]
        return replace(
            whole,
            status=verdicts[worst].status,
            message=verdicts[worst].message,
            details={"columns": failed, "failing rows by column": failing},
        )
