"""Finds mistakes that need no data to see, in rule files that are each valid by themselves."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Any, Literal

from dq_assets.checks.contracts import NotEnforced
from dq_assets.model.errors import MOST_HINTS, Place, Problem, RuleError, suggestion
from dq_assets.model.lineage import Lineage
from dq_assets.model.names import TableName
from dq_assets.model.severity import Severity
from dq_assets.model.table import Rule, TableSpec
from dq_assets.rules.files.yaml_reader import Map, Seq, read_yaml
from dq_assets.rules.rulebook import Rulebook
from dq_assets.rules.runbooks import find_runbook, is_url
from dq_assets.rules.settings.project import SETTINGS_FILE
from dq_assets.rules.settings.teams import Teams

CYCLE = "lineage has a cycle"


@dataclass(frozen=True, order=True)
class LintFinding:
    place: Place
    level: Literal["error", "warning"]
    code: str
    message: str

    @classmethod
    def of(cls, problem: Problem) -> "LintFinding":
        return cls(problem.place, "error", "invalid", problem.message)

    def __str__(self) -> str:
        return f"{self.place}: {self.level}: {self.message}"


class Mentions:
    """Finds the line on which a name is written. The rulebook keeps only where each table and rule starts."""

    def __init__(self, project: Path, most_files: float = inf) -> None:
        self._project, self._most_files = project, most_files
        self._files: dict[str, dict[str, list[int]]] = {}

    def find(self, name: str, start: Place) -> Place:
        """Return the first mention of the name from `start` on, else the nearest before it, else one in dq.yaml."""
        if start.file not in self._files and len(self._files) >= self._most_files:
            return start
        for file in (start.file, SETTINGS_FILE):
            if lines := self._lines(file).get(name.lower()):
                return Place(file, min(lines, key=lambda line: (line < start.line, abs(line - start.line))))
        return start

    def _lines(self, file: str) -> dict[str, list[int]]:
        if file not in self._files:
            lines = self._files[file] = {}
            with suppress(RuleError):  # reported when it was loaded
                for document in read_yaml(self._project / file, file):
                    for line, text in _scalars(document, 1):
                        lines.setdefault(text.lower(), []).append(line)
        return self._files[file]


def _scalars(node: Any, line: int) -> Iterator[tuple[int, str]]:
    if isinstance(node, str):
        yield line, node
    elif isinstance(node, Map | Seq):
        lines: dict[Any, int] = node.lines
        for key, inner in lines.items():
            yield from _scalars(node[key], inner)


def written_rules(table: TableSpec) -> list[Rule]:
    return [rule for rule in table.rules if not rule.is_default]


def option_columns(table: TableSpec) -> list[str]:
    """Return the columns that the table's own options name, other than `unmasked` and `pii`, which take paths too."""
    partition = [table.partition_by.column] if table.partition_by else []
    watermark = [table.loaded_at.column] if table.loaded_at else []
    return [*partition, *watermark, *table.merge_key, *(table.segments or ())]


def tables_read(table: TableSpec) -> list[tuple[str, Place]]:
    """Return the other tables that a table or its rules name, each with the place at which to start looking."""
    read = [(dependency.table, table.place) for dependency in table.depends_on]
    return read + [(name, rule.place) for rule in written_rules(table) for name in rule.tables()]


class TableHints:
    """Suggests the table that a name may mean. Each suggestion compares every name, so only a few are made."""

    def __init__(self, rulebook: Rulebook) -> None:
        self._rulebook, self._given = rulebook, dict[str, str]()

    def of(self, unknown: str) -> str:
        if unknown not in self._given and len(self._given) < MOST_HINTS:
            names = [table.name for table in self._rulebook]
            self._given[unknown] = suggestion(unknown, names, most_listed=5).removesuffix("?")
        return self._given.get(unknown, "one of many that are unknown")


def absent_table(table: TableSpec) -> LintFinding:
    message = f"the lake has no table {table.name}; correct the name, unless it is yet to be published"
    return LintFinding(table.place, "warning", "unknown-table", message)


def unknown_table(name: str, place: Place, hint: str, *, is_certain: bool) -> LintFinding:
    """Return the finding for a table that no file describes. It is an error if the lake is known to lack it too."""
    if is_certain:
        message = f'unknown table "{name}" ({hint}); correct it, or add a file with "table: {name}"'
    else:
        message = f'no rule file describes "{name}", and the lake was not asked; check the name ({hint})'
    return LintFinding(place, "error" if is_certain else "warning", "unknown-table", message)


def _described(tables: Iterable[TableSpec]) -> Iterator[TableSpec | Rule]:
    for table in tables:
        yield table
        yield from written_rules(table)


def unknown_owners(tables: Iterable[TableSpec], teams: Teams, mentions: Mentions) -> Iterator[LintFinding]:
    for item in _described(tables):
        for owner in (item.owner, *(consumer.owner for consumer in item.consumers)):
            if owner and not teams.knows(owner):
                message = f'the owner "{owner}" is not in teams.yaml; {teams.hint(owner)}'
                yield LintFinding(mentions.find(owner, item.place), "error", "unknown-owner", message)


def missing_runbooks(
    tables: Iterable[TableSpec], roots: Sequence[Path], project: Path, mentions: Mentions
) -> Iterator[LintFinding]:
    for item in _described(tables):
        if item.runbook and not is_url(item.runbook) and not find_runbook(item.runbook, item.place, roots, project):
            message = (
                f'the runbook "{item.runbook}" does not exist; '
                "give a URL, or a path from this file, the rules folder or the project"
            )
            yield LintFinding(mentions.find(item.runbook, item.place), "error", "unknown-runbook", message)


def repeated_ids(rulebook: Rulebook, mentions: Mentions, in_focus: Callable[[Place], bool]) -> Iterator[LintFinding]:
    """Yield a finding for each id that two files use. Of the two, the file being linted is blamed."""
    first: dict[str, Rule] = {}
    rules = [rule for table in rulebook for rule in written_rules(table)]
    for rule in sorted(rules, key=lambda rule: (in_focus(rule.place), rule.place)):
        earlier = first.setdefault(rule.id.lower(), rule)
        if earlier.place.file != rule.place.file:
            message = f'the id "{rule.id}" is repeated (also at {mentions.find(earlier.id, earlier.place)}); rename one'
            yield LintFinding(mentions.find(rule.id, rule.place), "error", "repeated-id", message)


def cycles(rulebook: Rulebook, mentions: Mentions, in_focus: Callable[[Place], bool]) -> Iterator[LintFinding]:
    """Yield one finding for each cycle of dependencies, with the whole path."""
    reads = {table.name: [edge.parent for edge in rulebook.lineage.parents(table.name)] for table in rulebook}
    while cycle := _a_cycle(reads):
        for child, parent in pairwise(cycle):
            reads[child].remove(parent)
        members = [rulebook.known(name) for name in cycle[:-1]]
        blamed = min(members, key=lambda table: (not in_focus(table.place), table.place))
        start = cycle.index(blamed.name)
        path = [*cycle[start:-1], *cycle[: start + 1]]
        message = f"{CYCLE}: {' reads '.join(path)}; remove one of these dependencies"
        yield LintFinding(mentions.find(path[1], blamed.place), "error", "cycle", message)


def _a_cycle(reads: dict[str, list[str]]) -> list[str]:
    """Return a cycle in which each table reads the next and the last is the first, or an empty list."""
    try:
        TopologicalSorter(reads).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def unenforced_clauses(rulebook: Rulebook) -> Iterator[LintFinding]:
    for table in rulebook:
        for rule in table.rules:
            if isinstance(rule.check, NotEnforced):
                yield LintFinding(
                    rule.place, "warning", "not-enforced", f'"{rule.id}" is not enforced: {rule.check.why}'
                )


def unexplained_blocks(rulebook: Rulebook) -> Iterator[LintFinding]:
    for table in rulebook:
        for rule in written_rules(table):
            if rule.severity is Severity.BLOCK and not (rule.reason or "").strip():
                # One finding for all of a pattern's tables.
                shown = rule.id.removeprefix(f"{table.name}.") if rule.origin.pattern else rule.id
                message = f'"{shown}" blocks and has no reason; add one, for whoever must judge a held batch'
                yield LintFinding(rule.place, "warning", "no-reason", message)


def cycle_problems(tables: Mapping[TableName, TableSpec], project: Path) -> dict[TableName, Problem]:
    """Return a problem for each table in a cycle, at the line of the dependency that leads into the cycle."""
    lineage, mentions, problems = Lineage(tables.values()), Mentions(project), {}
    for key in lineage.cycles:
        table = tables[key]
        parent = next(edge.parent for edge in lineage.parents(key) if lineage.is_in_cycle(edge))
        message = f"{CYCLE}: {table.name} reads {parent}, which depends on it; remove one of these dependencies"
        problems[key] = Problem(mentions.find(parent, table.place), message)
    return problems


FIRST_YEAR, LAST_YEAR = 1800, 2200


def without_bad_start(table: TableSpec, project: Path) -> tuple[TableSpec, list[Problem]]:
    """Return the table without a `partition_by.start` in a year that must be a typo, and a problem if it had one."""
    by = table.partition_by
    if by is None or by.start is None or FIRST_YEAR <= by.start.year <= LAST_YEAR:
        return table, []
    message = f"partition_by.start: {by.start} is not in the years {FIRST_YEAR} to {LAST_YEAR}; correct the year"
    problem = Problem(Mentions(project).find(by.start.isoformat(), table.place), message)
    return replace(table, partition_by=by.model_copy(update={"start": None})), [problem]
