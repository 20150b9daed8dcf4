"""Merges rule files into a rulebook. A broken file closes its own tables, which stops their writes, and no others."""

import operator
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dq_assets.model.collector import collector_paused
from dq_assets.model.errors import Place, Problem
from dq_assets.model.names import TableName
from dq_assets.model.records.description import Description
from dq_assets.model.records.discovered import Discovered
from dq_assets.model.table import TableSpec
from dq_assets.rules.contracts.linking import ContractDraft, Link, LinkedDraft, contract_path, join, with_contracts_last
from dq_assets.rules.discovery import DISCOVERED_FILE
from dq_assets.rules.drafts import TableDraft, tables_by_asset_key
from dq_assets.rules.files.contents import Contents
from dq_assets.rules.files.finding import RuleFile, rule_files
from dq_assets.rules.lint import cycle_problems, without_bad_start
from dq_assets.rules.patterns.from_settings import settings_patterns
from dq_assets.rules.patterns.pattern import PatternDraft
from dq_assets.rules.patterns.selection import any_match
from dq_assets.rules.remembered.descriptions import stand_in
from dq_assets.rules.remembered.lost_files import LoadedFiles
from dq_assets.rules.resolve import resolve_table
from dq_assets.rules.rulebook import Rulebook
from dq_assets.rules.settings.project import Settings
from dq_assets.rules.templates.library import Lookup, problems_of


@dataclass(frozen=True)
class _Resolved:
    # Its own drafts, and then the patterns that name it.
    parts: list[TableDraft]
    folder: str | None
    discovered: Discovered | None
    table: TableSpec
    problems: list[Problem]

    def is_of(self, parts: list[TableDraft], folder: str | None, discovered: Discovered | None) -> bool:
        # The same objects, not equal ones: 1.0 equals 1, and is shown differently.
        same_parts = len(parts) == len(self.parts) and all(map(operator.is_, parts, self.parts))
        return same_parts and folder == self.folder and discovered is self.discovered


class RulebookLoader:
    """Loads a rulebook. It rereads only the files that changed, so it can be asked before every piece of work."""

    def __init__(
        self,
        roots: Sequence[Path],
        base: Path,
        settings: Settings,
        domains: Collection[str] | None = None,
        *,
        beside: Sequence[Path] = (),
        inherits: bool = True,
    ) -> None:
        """`beside` are the project's rule folders, where `roots` are only some files.

        They give their templates and, with `inherits`, their patterns.
        """
        self._beside, self._inherits = beside, inherits
        self._roots, self._base, self._settings, self._domains = roots, base, settings, domains
        self._written_settings = settings
        self._held: Collection[TableName] = ()
        self._contents = Contents(settings)
        self._files: list[RuleFile] = []
        self._shared: list[RuleFile] = []
        self._from_settings: tuple[Lookup, list[tuple[PatternDraft, list[Problem]]]] | None = None
        # The file that each `contract:` names, in the order of `_linking`.
        self._contracts: list[RuleFile | None] = []
        self._declared: list[TableDraft] = []
        self._discovered: Mapping[str, Discovered] = {}
        self._remembered: Mapping[str, Description] = {}
        self._by_asset_key: Mapping[TableName, TableName] = {}
        self._resolved: dict[TableName, _Resolved] = {}
        self._rulebook: Rulebook | None = None

    @collector_paused()
    def load(
        self,
        declared: Sequence[TableDraft] = (),
        discovered: Mapping[str, Discovered] | None = None,
        remembered: Mapping[str, Description] | None = None,
        held: Collection[TableName] = (),
        *,
        only: list[RuleFile] | None = None,
    ) -> Rulebook:
        """Return the current rulebook.

        `declared` are the tables that Python code describes. `discovered` are those found in sources, and `remembered`
        the store's descriptions, both by name in lower case. The names in `held` have holds, so none is an alias.
        With `only`, no other file is read.
        """
        files = self.files() if only is None else only
        shared = self._files_beside(files)
        self._contents.update(files, shared)
        contracts = [self._contract_file(file, draft) for file, draft in self._linking(files)]
        self._contents.keep(filter(None, contracts))
        given = (files, shared, contracts, list(declared), discovered or {}, remembered or {})
        before = (self._files, self._shared, self._contracts, self._declared, self._discovered, self._remembered)
        if self._rulebook is None or given != before or held != self._held:
            self._files, self._shared, self._contracts, self._declared, self._discovered, self._remembered = given
            self._held = held
            self._find_aliases()
            self._by_asset_key = tables_by_asset_key(self._declared, self._discovered)
            self._rulebook = self._merge()
        return self._rulebook

    def files(self) -> list[RuleFile]:
        return rule_files(self._roots, self._base)

    def _find_aliases(self) -> None:
        """Let a table's other spelling stand for the one that its file gives, unless that would hide anything."""
        if self._written_settings.has_aliases:
            written = [draft.name for file in self._files for draft in self._contents.of(file).drafts]
            of_assets = [name for name, table in self._discovered.items() if table.asset]
            taken = [*(draft.name for draft in self._declared), *of_assets, *self._remembered, *self._held]
            if (settings := self._written_settings.with_aliases(written, taken)) != self._settings:
                self._settings, self._resolved = settings, {}

    def is_named(self, shown: str) -> bool:
        """Return whether the file, as messages name it, is in `roots`."""
        return any(file.shown == shown for file in self._files)

    def _files_beside(self, files: list[RuleFile]) -> list[RuleFile]:
        if not self._beside:
            return []
        named = {os.path.realpath(file.location) for file in files}
        return [file for file in rule_files(self._beside, self._base) if os.path.realpath(file.location) not in named]

    def _linking(self, files: list[RuleFile]) -> list[tuple[RuleFile, LinkedDraft]]:
        drafts = ((file, draft) for file in files for draft in self._contents.of(file).drafts)
        return [(file, draft) for file, draft in drafts if isinstance(draft, LinkedDraft)]

    def _contract_file(self, file: RuleFile, draft: LinkedDraft) -> RuleFile | None:
        path = contract_path(draft.path, file.path, self._base)
        return rule_files([path], self._base.resolve())[0] if path else None

    def _key(self, draft: TableDraft) -> TableName:
        return self._by_asset_key.get(TableName(draft.name)) or self._settings.key_of(draft.name)

    def _links(self) -> Iterator[Link]:
        for (_, draft), file in zip(self._linking(self._files), self._contracts, strict=True):
            content = self._contents.of(file)
            yield Link(draft, file.location if file else None, content.drafts, content.problems)

    def _merge(self) -> Rulebook:
        drafts: dict[TableName, list[TableDraft]] = defaultdict(list)
        folders: dict[TableName, str | None] = {}
        problems: dict[TableName | None, list[Problem]] = defaultdict(list)
        datasets: dict[TableName, set[str]] = defaultdict(set)
        # For each linked file and dataset, the tables that it is applied to.
        applied: dict[tuple[str | None, str], set[TableName]] = defaultdict(set)
        links = join(list(self._links()), self._settings)
        for link, contract, found in links:
            key = self._key(link.table)
            if found:
                problems[key] += found
            if contract and key not in applied[link.path, contract.dataset.name]:
                applied[link.path, contract.dataset.name].add(key)
                datasets[key].add(contract.dataset.name.lower())
                drafts[key].append(contract)
        linked = {link.path for link, _, _ in links}
        written = [draft for file in self._files for draft in self._contents.of(file).drafts] + self._declared
        described = {self._key(draft) for draft in written if applied and not isinstance(draft, ContractDraft)}
        broken: dict[str, list[Problem]] = {}
        unnamed = set()
        for file in self._files:
            content, path = self._contents.of(file), os.path.realpath(file.location) if linked else ""
            keys = []
            for draft in content.drafts:
                key = self._key(draft)
                # A linked dataset is a table of its own only if another file describes one of that name.
                takers = applied.get((path, draft.name))
                if not takers or (key in described and key not in takers):
                    keys.append(key)
                    drafts[key].append(draft)
                    folders[key] = folders.get(key) or file.folder
            if found := content.problems + _repeated_ids(content.drafts):
                broken[file.shown] = found
                for closed in dict.fromkeys(keys):
                    problems[closed] += found
                if not (keys or content.patterns or content.only_templates) and path not in linked:
                    unnamed.add(file.shown)
        for draft in self._declared:
            drafts[self._key(draft)].append(draft)
        for name, table in self._discovered.items():
            if not self._settings.is_alias(key := TableName(name)):
                drafts[key] = drafts[key] or [TableDraft(table.name, Place(DISCOVERED_FILE))]
        patterns = self._patterns()
        every = [pattern for pattern, _ in patterns]
        self._resolved = {
            key: self._resolve(key, drafts[key], folders.get(key), every) for key in dict.fromkeys([*folders, *drafts])
        }
        for key, resolved in self._resolved.items():
            if resolved.problems:
                problems[key] += resolved.problems
        tables = {key: resolved.table for key, resolved in self._resolved.items()}
        cycles = cycle_problems(tables, self._base)
        loaded = LoadedFiles(self._base, self._roots, {file.shown for file in self._files}, self._domains, every)
        # A process that did not yet know an asset's key for another name of its table may have saved that key.
        stored = {TableName(name): one for name, one in self._remembered.items() if name not in self._by_asset_key}
        remembered = loaded.own(stored, tables)
        closures = loaded.closures(remembered, tables, broken)
        for key, closure in closures.items():
            problems[key] += closure.problems
            unnamed -= remembered[key].paths
        for key, found in self._under_broken_patterns(patterns, remembered, broken):
            problems[key] += found
        for shown in sorted(unnamed):
            problems[None] += broken[shown]
        tables |= {key: self._as_remembered(key, remembered[key]) for key in problems if key and key in remembered}
        for key, problem in cycles.items():
            problems[key].append(problem)
        lost_files = {key: closure.lost_files for key, closure in closures.items() if closure.lost_files}
        # A template or a pattern that reaches no table closes none, and its mistakes are still reported.
        named = {file.shown for file in self._files}
        in_templates = [one for its in self._contents.library.values() for one in problems_of(its)]
        in_patterns = [one for _, found in patterns for one in found]
        return Rulebook(
            self._settings,
            tables,
            {key: list(dict.fromkeys(found)) for key, found in problems.items()},
            dict(datasets),
            remembered,
            lost_files,
            patterns=every,
            templates=self._contents.library,
            shared_problems=[one for one in in_templates + in_patterns if not self._beside or one.place.file in named],
            described_elsewhere={key for key, one in stored.items() if key not in remembered and one.own_paths},
        )

    def _patterns(self) -> list[tuple[PatternDraft, list[Problem]]]:
        """Return the patterns of rule files and then those of dq.yaml, each with the mistakes that bear on it."""
        library = self._contents.library
        if self._from_settings is None or self._from_settings[0].is_outdated(library):
            lookup = Lookup(library, self._settings.variables)
            self._from_settings = lookup, settings_patterns(self._settings, self._base, lookup)
        files = [*self._files, *self._shared] if self._inherits else self._files
        in_files = [(pattern, one.problems) for one in map(self._contents.of, files) for pattern in one.patterns]
        return sorted(in_files, key=lambda pair: pair[0].place) + self._from_settings[1]

    def _under_broken_patterns(
        self,
        patterns: list[tuple[PatternDraft, list[Problem]]],
        remembered: Mapping[TableName, Description],
        broken: Mapping[str, list[Problem]],
    ) -> Iterator[tuple[TableName, list[Problem]]]:
        """Yield the tables that a broken pattern selects, or may: its file may no longer show what it matched."""
        faulty = [(pattern, found) for pattern, found in patterns if found]
        read = {(pattern.place.file, pattern.match) for pattern, _ in faulty}
        files = (file for one in remembered.values() for file in one.files) if broken else ()
        unread = {(file.path, file.match) for file in files if file.match and file.path in broken} - read
        for key, resolved in self._resolved.items() if faulty or unread else ():
            applied = {one.place for one in resolved.table.patterns}
            yield from ((key, found) for pattern, found in faulty if pattern.place in applied)
            spellings = self._settings.spellings(resolved.table.name, in_project=True)
            yield from ((key, broken[path]) for path, match in unread if any_match(spellings, match))

    def _as_remembered(self, key: TableName, description: Description) -> TableSpec:
        """Return a closed table with its last valid owner, tier, lineage and freshness rules."""
        left = self._resolved.get(key)
        parts = with_contracts_last(left.parts) if left else []
        draft = stand_in(description, left.table if left else None)
        parts = [*parts, draft] if left and left.table.is_described else [draft, *parts]
        table, _ = resolve_table(parts, None, self._settings, self._discovered.get(key), description.options)
        files, patterns = (left.table.files, left.table.patterns) if left else ((), ())
        return replace(without_bad_start(table, self._base)[0], files=files, patterns=patterns)

    def _resolve(
        self, key: TableName, own: list[TableDraft], folder: str | None, patterns: list[PatternDraft]
    ) -> _Resolved:
        discovered = self._discovered.get(key)
        spellings = self._settings.spellings(key, in_project=True) if patterns else ()
        parts = [*own, *(pattern for pattern in patterns if pattern.names(spellings))]
        if (before := self._resolved.get(key)) and before.is_of(parts, folder, discovered):
            return before
        ordered = with_contracts_last(parts)
        table, problems = resolve_table(ordered, folder, self._settings, discovered)
        table, bad_start = without_bad_start(table, self._base)
        return _Resolved(parts, folder, discovered, table, problems + bad_start)


def _repeated_ids(drafts: list[TableDraft]) -> list[Problem]:
    """Return a problem for each id that two tables of one file use. `resolve_table` finds those within a table."""
    first: dict[str, tuple[str, Place]] = {}
    problems = []
    for draft in drafts:
        for rule in (rule for rule in draft.rules if rule.options.id):
            table, place = first.setdefault(str(rule.options.id).lower(), (draft.name, rule.place))
            if table != draft.name:
                problems.append(
                    Problem(rule.id_place, f'the id "{rule.options.id}" is repeated (first at {place}); rename one')
                )
    return problems
