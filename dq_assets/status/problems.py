"""Finds the mistakes in a project that its files and the store show. Unlike `dq lint`, it opens no table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from sqlglot import exp

from dq_assets.model.errors import DataError, RuleError
from dq_assets.model.names import TableName
from dq_assets.model.queries.paths import require_column, require_path
from dq_assets.model.queries.relation import Relation
from dq_assets.model.table import QUARANTINE_SUFFIX, Rule, TableSpec
from dq_assets.rules import lint
from dq_assets.rules.lint import LintFinding, Mentions, TableHints
from dq_assets.rules.rulebook import Rulebook
from dq_assets.rules.settings.teams import load_teams
from dq_assets.store.store import Records

# Finding the exact line means reading a file again. Past this many, a problem points at the start of its table or rule.
MOST_FILES_READ = 50


@dataclass(frozen=True, order=True)
class ProjectProblem(LintFinding):
    # The tables that it is about. A mistake in teams.yaml has none.
    tables: tuple[str, ...] = ()


def project_problems(
    rulebook: Rulebook, records: Records, roots: Sequence[Path], project: Path, only: TableSpec | None = None
) -> list[ProjectProblem]:
    """Return the project's problems, errors first. With `only`, the problems of other tables are left out."""
    found: dict[LintFinding, list[str]] = defaultdict(list)
    for problem in rulebook.problems.get(None, ()):
        found[LintFinding.of(problem)] = []
    teams = None
    try:
        teams = load_teams(roots, project)
    except RuleError as error:
        for problem in error.problems:
            message = f"{problem.message} (no alert is sent until this is fixed)"
            found[LintFinding(problem.place, "error", "invalid-teams", message)] = []
    mentions = Mentions(project, MOST_FILES_READ)
    names = _Names(rulebook, records, mentions, only)
    for table in [only] if only else rulebook:
        own = [
            *map(LintFinding.of, rulebook.problems.get(table.folded_name, ())),
            *(lint.unknown_owners([table], teams, mentions) if teams else ()),
            *lint.missing_runbooks([table], roots, project, mentions),
            *names.unknown_tables(table),
            *names.unknown_columns(table),
        ]
        for finding in dict.fromkeys(own):
            found[finding].append(table.name)
    if not only:  # a closed table that the rulebook could not even name
        found = {LintFinding.of(problem): [] for problem in rulebook.all_problems()} | found
    problems = (ProjectProblem(**vars(finding), tables=tuple(tables)) for finding, tables in found.items())
    return sorted(problems, key=lambda one: (one.level != "error", one))


class _Names:
    """Checks the names in rule files against the tables and columns that watch passes and publishes have seen."""

    def __init__(self, rulebook: Rulebook, records: Records, mentions: Mentions, only: TableSpec | None) -> None:
        self._rulebook, self._mentions, self._hints = rulebook, mentions, TableHints(rulebook)
        self._columns: Mapping[str, Sequence[pa.Schema]] = records.states.schemas(only.name if only else None)
        self._has_polled = records.states.last_poll() is not None
        self._accounted_for = {hold.table for hold in records.holds.open()} | records.timelines.retired()
        self._accounted_for |= records.findings.tables()

    def _would_be_discovered(self, name: str) -> bool:
        return self._rulebook.settings.includes(name) and not TableName(name).endswith(QUARANTINE_SUFFIX)

    def unknown_tables(self, table: TableSpec) -> Iterator[LintFinding]:
        key = table.folded_name
        is_seen = table.is_discovered or key in self._columns or key in self._accounted_for
        if self._has_polled and not (is_seen or table.query or self._rulebook.problems_of(table.name)):
            yield lint.absent_table(table)
        for name, start in lint.tables_read(table):
            if self._rulebook.find(name) is None and self._would_be_discovered(name):
                place = self._mentions.find(name, start)
                yield lint.unknown_table(name, place, self._hints.of(name), is_certain=self._has_polled)

    def unknown_columns(self, table: TableSpec) -> Iterator[LintFinding]:
        schemas = self._columns.get(table.folded_name, ())
        if not schemas or not table.is_described:
            return
        rules = lint.written_rules(table)
        # A declared column counts before it is published, so that it and its rules can arrive in one change.
        declared = (name for rule in rules if rule.check.declares_columns for name in rule.check.column_names())
        known = {name.lower() for name in (*declared, *(name for schema in schemas for name in schema.names))}
        named = [(name, table.place, False) for name in lint.option_columns(table)]
        named += [(name, table.place, True) for name in (*table.unmasked, *table.pii)]
        named += [
            (name, rule.place, rule.is_row_rule and name not in rule.by)
            for rule in rules
            for name in _columns_needed(rule)
        ]
        for name, start, takes_path in named:
            if name.lower() not in known:
                try:
                    require = require_path if takes_path else require_column
                    require(Relation(table.name, exp.Select(), schemas[0]), name)
                except DataError as error:
                    yield LintFinding(self._mentions.find(name, start), "error", "unknown-column", str(error))


def _columns_needed(rule: Rule) -> list[str]:
    """Return the columns without which the rule ends in an error. A rule on the schema fails instead."""
    if rule.if_present:
        return []
    reads_named = rule.is_row_rule or rule.is_scheduled or rule.is_statistical
    return [
        name for name in rule.columns_needed if reads_named or name in rule.by or name not in rule.check.column_names()
    ]
