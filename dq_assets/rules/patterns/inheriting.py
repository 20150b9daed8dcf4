"""Adds what patterns say to a table's own options and rules."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from dq_assets.model.errors import Place
from dq_assets.model.fingerprint import fingerprint
from dq_assets.model.origins import AppliedPattern
from dq_assets.model.table import Rule
from dq_assets.rules.drafts import RuleDraft
from dq_assets.rules.patterns.pattern import PatternDraft

# A table's own list must not take a column out of a pattern's `pii`, nor the table out of a selection.
_ADDING_UP = ("pii", "tags")


def with_inherited_options(own: dict[str, Any], patterns: Sequence[PatternDraft]) -> dict[str, Any]:
    """Return the options with those of the patterns, of which the first that gives a key wins."""
    given = dict(own)
    for pattern in patterns:
        inherited = pattern.options.given()
        sums = {
            key: tuple(dict.fromkeys((*given.get(key, ()), *inherited[key]))) for key in _ADDING_UP if key in inherited
        }
        given = {**inherited, **given, **sums, "defaults": inherited.get("defaults", {}) | given.get("defaults", {})}
    return given


def full_id(table: str, written: str) -> str:
    """Return, in lower case, an id that may have been written without its table's name."""
    return f"{table.lower()}.{written.lower().removeprefix(f'{table.lower()}.')}"


class Inheritance:
    """Gathers one table's rules. An inherited rule gives way only to an id that the table's own file states."""

    def __init__(self, table: str, own: dict[str, Rule], stated: set[str], drops: dict[str, Place]) -> None:
        """`own` are the table's rules by their ids in lower case, and `stated` those ids that are written out."""
        self._table, self.rules = table, dict(own)
        self._stated = {full_id(table, id_): id_ for id_ in stated}
        self._drops = {full_id(table, id_): (id_, place) for id_, place in drops.items()}
        self._offered: set[str] = set()

    def add(self, pattern: PatternDraft, rule_of: Callable[[RuleDraft], Rule]) -> AppliedPattern:
        """Add the pattern's rules, and return the record of what it gave."""
        given = []
        for draft in pattern.rules:
            rule = rule_of(draft)
            key = rule.id.lower()
            self._offered.add(key)
            if key in self._stated:
                self._replace(rule)
            elif key not in self._drops and (id_ := self._keep(rule, pattern)):
                given.append(id_)
        return AppliedPattern(pattern.place, pattern.match, pattern.select, tuple(given), pattern.narrowing_json)

    def _replace(self, inherited: Rule) -> None:
        """Let the table's own rule take the inherited one's id, so that its history goes on."""
        key = inherited.id.lower()
        own = self.rules.pop(self._stated[key])
        self.rules[key] = replace(own, id=inherited.id, origin=replace(own.origin, replaces=inherited.place))
        self._stated[key] = key

    def _keep(self, rule: Rule, pattern: PatternDraft) -> str | None:
        """Add the rule unless the table has the very same, and return its id. Two that only share an id both stay."""
        while first := self.rules.get(rule.id.lower()):
            if (first.fingerprint, first.max_quarantine) == (rule.fingerprint, rule.max_quarantine):
                return first.id.lower()
            rule = replace(rule, id=f"{rule.id}.{fingerprint(pattern.label)[:6]}")
            self._offered.add(rule.id.lower())
            if rule.id.lower() in self._drops:
                return None
        self.rules[rule.id.lower()] = rule
        return rule.id.lower()

    def idle_drops(self) -> tuple[tuple[str, Place], ...]:
        """Return the ids under `drop` that no pattern gives the table, each with its place."""
        return tuple(written for key, written in self._drops.items() if key not in self._offered)
