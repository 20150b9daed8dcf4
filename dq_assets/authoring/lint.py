"""Finds every mistake in the rules at once, for `dq lint`. It creates nothing, and says what it could not check."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import pyarrow as pa

from dq_assets.audit.stateless import check_table
from dq_assets.authoring import shared_rules
from dq_assets.authoring.known_columns import KnownColumns
from dq_assets.authoring.rule_files import Selection, select_rules
from dq_assets.authoring.selections import Selections
from dq_assets.model.columns.types import find_field
from dq_assets.model.errors import DataError, Place, RuleError
from dq_assets.model.queries.paths import require_column, require_path
from dq_assets.model.queries.relation import Relation
from dq_assets.model.records.discovered import Discovered
from dq_assets.model.result import Status
from dq_assets.model.selection import columns_in
from dq_assets.model.table import Rule, TableSpec
from dq_assets.model.values import listing
from dq_assets.rules import lint as files
from dq_assets.rules.discovery import read_discovered
from dq_assets.rules.lint import LintFinding, Mentions, written_rules
from dq_assets.rules.patterns.reach import named_by
from dq_assets.rules.settings.teams import load_teams


@dataclass(frozen=True)
class LintReport:
    findings: Sequence[LintFinding]
    not_checked: Sequence[str]

    def count(self, level: str) -> int:
        return sum(finding.level == level for finding in self.findings)


def lint(
    project: Path,
    paths: Sequence[Path],
    data: Mapping[str, str],
    now: datetime,
    *,
    offline: bool = False,
    progress: Callable[[str], None] = lambda table: None,
) -> LintReport:
    """Lint the rule files at these paths, or all of them. `data` names a file with the columns of each given table."""
    try:
        selection = select_rules(project, paths)
    except RuleError as error:
        return LintReport([LintFinding.of(problem) for problem in error.problems], ["the rules, until that is mended"])
    try:
        selection, idle = _with_matched_tables(selection, data, offline=offline)
    except RuleError as error:
        idle = [LintFinding.of(problem) for problem in error.problems]
    rulebook = selection.rulebook
    linter = _Linter(selection, KnownColumns(selection.project, rulebook, data, offline=offline), now)
    # A cycle closes each of its tables, and is one finding.
    problems = [problem for problem in rulebook.all_problems() if not problem.message.startswith(files.CYCLE)]
    found = [
        *map(LintFinding.of, problems + shared_rules.stand_ins(rulebook)[1]),
        *idle,
        *shared_rules.idle_drops(rulebook),
        *shared_rules.unfilled_variables(rulebook),
        *files.missing_runbooks(rulebook, selection.roots, selection.project, linter.mentions),
        *files.repeated_ids(rulebook, linter.mentions, selection.covers),
        *files.cycles(rulebook, linter.mentions, selection.covers),
        *files.unexplained_blocks(rulebook),
        *files.unenforced_clauses(rulebook),
    ]
    found = [finding for finding in found if selection.covers(finding.place)] + list(linter.owners())
    for table in rulebook:
        if selection.covers(table.place) or any(selection.covers(rule.place) for rule in table.rules):
            progress(table.name)
            found += (one for one in (*linter.tables(table), *linter.columns(table)) if selection.covers(one.place))
    found += (one for one in linter.selections.unmatched() if selection.covers(one.place))
    return LintReport(sorted(set(found)), linter.not_checked())


def _with_matched_tables(
    selection: Selection, data: Mapping[str, str], *, offline: bool
) -> tuple[Selection, list[LintFinding]]:
    """Add the tables that patterns match and no file names. Also return a finding for each pattern with no table."""
    rulebook, settings = selection.rulebook, selection.rulebook.settings
    if not any(pattern.describes for pattern in rulebook.patterns):
        return selection, []
    recorded = [table for table in read_discovered(selection.project) if settings.includes(table.name)]
    listed = KnownColumns(selection.project, rulebook, {}, offline=offline).table_names()
    bare = [Discovered(name=name) for name in (*(listed or ()), *data)]
    rulebook = selection.loader.load((), named_by(rulebook.patterns, [*bare, *recorded], settings))
    knows_names = listed is not None or bool(recorded)
    # A table's properties may give it a tier or a domain, and only discovery reads them.
    unread = set(map(settings.key_of, listed or ())) - {settings.key_of(table.name) for table in recorded}
    knows_traits = knows_names and all(table.is_described for key, table in rulebook.tables.items() if key in unread)
    idle = shared_rules.idle_patterns(rulebook, knows_names=knows_names, knows_traits=knows_traits)
    return replace(selection, rulebook=rulebook), list(idle)


def _names_untyped(rule: Rule, rows: Relation) -> bool:
    selected = columns_in(rule, rows.schema) if rule.has_pattern else ()
    fields = (find_field(rows.schema, name) for name in (*rule.check.column_names(), *selected))
    return any(field is not None and pa.types.is_null(field.type) for field in fields)


class _Linter:
    def __init__(self, selection: Selection, known: KnownColumns, now: datetime) -> None:
        self._selection, self._rulebook, self._known, self._now = selection, selection.rulebook, known, now
        self.mentions = Mentions(selection.project)
        self._notes = [] if self._rulebook.tables else ["anything: no file describes a table"]
        self._without_columns: dict[str, None] = {}
        self.selections = Selections()
        self._hints = files.TableHints(self._rulebook)

    def not_checked(self) -> list[str]:
        notes = [*self._notes, *self._known.unreached]
        if self._without_columns:
            names = listing(list(self._without_columns), 5)
            notes.append(f"the columns of {names}; give --data TABLE=PATH, or add a schema rule")
        return notes

    def owners(self) -> Iterator[LintFinding]:
        try:
            teams = load_teams(self._selection.roots, self._selection.project)
        except RuleError as error:
            yield from map(LintFinding.of, error.problems)
            self._notes.append("owners, until teams.yaml is mended")
            return
        if teams is None:
            self._notes.append("owners; list the teams in rules/teams.yaml")
            return
        found = files.unknown_owners(self._rulebook, teams, self.mentions)
        yield from (finding for finding in found if self._selection.covers(finding.place))

    def tables(self, table: TableSpec) -> Iterator[LintFinding]:
        if self._known.lake_lacks(table.name) and not table.query and not self._known.is_given(table.name):
            yield files.absent_table(table)
        for name, start in files.tables_read(table):
            if self._rulebook.find(name) is None and self._known.rows(name) is None:
                place, is_certain = self.mentions.find(name, start), not self._known.lake_might_have(name)
                yield files.unknown_table(name, place, self._hints.of(name), is_certain=is_certain)

    def _rows(self, name: str) -> Relation | None:
        rows = self._known.rows(name)
        if rows is None:
            self._without_columns[self._rulebook.settings.canonical(name)] = None
        return rows

    def columns(self, table: TableSpec) -> Iterator[LintFinding]:
        rows = self._rows(table.name)
        self.selections.note(table, rows.schema if rows else None)
        if rows is None:
            return
        yield from self._absent(rows, files.option_columns(table), table.place, require_column)
        yield from self._absent(rows, (*table.unmasked, *table.pii), table.place, require_path)
        runnable = []
        for rule in written_rules(table):
            named = [name for name in rule.check.column_names() if rule.is_row_rule and name in rule.columns_needed]
            absent = [] if rule.if_present else list(self._absent(rows, named, rule.place, require_path))
            absent += [] if rule.if_present else self._absent(rows, rule.by, rule.place, require_column)
            yield from absent
            others = [self._rows(name) for name in rule.tables()]
            if not absent and all(other is not None for other in others) and not _names_untyped(rule, rows):
                runnable.append(rule)
        yield from self._dry_run(table, runnable)

    def _absent(
        self, rows: Relation, names: Sequence[str], start: Place, require: Callable[[Relation, str], None]
    ) -> Iterator[LintFinding]:
        for name in names:
            try:
                require(rows, name)
            except DataError as error:
                message = f"{error}{self._known.caveat(rows.name)}"
                yield LintFinding(self.mentions.find(name, start), "error", "unknown-column", message)

    def _dry_run(self, table: TableSpec, rules: Sequence[Rule]) -> Iterator[LintFinding]:
        """Run the rules on no rows, where the engine still finds unknown names and values of the wrong type."""
        if not rules:
            return

        def open_table(name: str, engine: object) -> Relation:
            rows = self._known.rows(name)
            assert rows is not None
            return rows

        results = check_table(
            table, rules, open_table, partition=None, now=self._now, engine_name="duckdb", show_values=True
        )
        for rule, result in zip(rules, results, strict=True):
            # With no column, a rule on timeliness reads the table's commits, of which there are none here.
            needs_commits = rule.is_scheduled and not rule.check.column_names()
            if result.status is Status.ERROR and not needs_commits:
                message = result.message.removeprefix(f"{rule.place}: ") + self._known.caveat(table.name)
                yield LintFinding(rule.place, "error", "cannot-run", message)
