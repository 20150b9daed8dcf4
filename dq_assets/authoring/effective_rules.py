"""Lists a table's effective rules, and those that differ from a git commit's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from dq_assets.model.table import Rule, TableSpec
from dq_assets.rules.rulebook import Rulebook


@dataclass(frozen=True)
class RuleChange:
    table: TableSpec
    # As it is now, or as it was if it has been removed.
    rule: Rule
    change: Literal["added", "changed", "removed"]

    def to_dict(self) -> dict[str, Any]:
        return {"change": self.change, **rule_facts(self.table, self.rule)}


def rule_facts(table: TableSpec, rule: Rule) -> dict[str, Any]:
    """Return what a rule expects and where it comes from, as plain values."""
    origin, place = rule.origin, None if rule.is_default else rule.place
    return {
        "table": table.name,
        "id": rule.id,
        "kind": rule.check.kind,
        "severity": rule.severity.value,
        "expected": rule.expected(),
        "file": place and place.file,
        "line": place and place.line,
        "pattern": origin.pattern,
        "template": origin.template,
        "template_file": origin.defined_at and origin.defined_at.file,
        "template_line": origin.defined_at and origin.defined_at.line,
        "replaces": origin.replaces and str(origin.replaces),
        "source": table.source_of_rule(rule),
    }


def changed_rules(before: Rulebook, after: Rulebook) -> Iterator[RuleChange]:
    """Yield each rule that could judge differently, or with another effect. A new reason or place is no change."""
    for key in sorted({*before.tables, *after.tables}):
        old, new = before.tables.get(key), after.tables.get(key)
        was, now = _meanings(old), _meanings(new)
        if new:
            edited = (rule for rule in new.rules if was.get(rule.id) != now[rule.id])
            yield from (RuleChange(new, rule, "changed" if rule.id in was else "added") for rule in edited)
        if old:
            yield from (RuleChange(old, rule, "removed") for rule in old.rules if rule.id not in now)


def _meanings(table: TableSpec | None) -> dict[str, object]:
    if table is None:
        return {}
    digests = table.rule_fingerprints
    return {
        rule.id: (digests[rule.id], rule.max_quarantine, rule.severity.value == "quarantine" and table.max_quarantine)
        for rule in table.rules
    }
