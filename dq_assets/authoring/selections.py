"""Finds the rules with `if_present` that apply to none of their tables, which is most often a misspelling."""

from collections.abc import Iterator

import pyarrow as pa

from dq_assets.model.errors import Place
from dq_assets.model.selection import columns_in
from dq_assets.model.table import Rule, TableSpec
from dq_assets.rules.lint import LintFinding


class Selections:
    """Collects, table by table, whether each written rule applies anywhere. Many tables can share one rule."""

    def __init__(self) -> None:
        self._rules: dict[tuple[Place, str], Rule] = {}
        self._may_apply: set[tuple[Place, str]] = set()

    def note(self, table: TableSpec, schema: pa.Schema | None) -> None:
        """Record which of the table's rules apply to it. If its schema is unknown, any of them may."""
        for rule in (rule for rule in table.rules if rule.if_present):
            key = rule.place, rule.expected()
            self._rules[key] = rule
            if schema is None or columns_in(rule, schema):
                self._may_apply.add(key)

    def unmatched(self) -> Iterator[LintFinding]:
        for key, rule in self._rules.items():
            if key not in self._may_apply:
                message = f"no table with this rule has a column for {rule.expected()}; correct the name"
                yield LintFinding(rule.place, "warning", "no-column", message)
