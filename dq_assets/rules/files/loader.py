"""Finds and reads rule files. A broken file closes its own tables, which stops their writes, and no others."""

import operator
import os
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dq_assets.model.collector import collector_paused
from dq_assets.model.errors import Place, Problem, RuleError
from dq_assets.model.names import TableName
from dq_assets.model.records.description import Description
from dq_assets.model.records.discovered import Discovered
from dq_assets.model.table import TableSpec
from dq_assets.model.values import table_name
from dq_assets.rules.contracts.linking import (
    ContractDraft,
    Link,
    LinkedDraft,
    apply,
    contract_path,
    join,
    with_contracts_last,
)
from dq_assets.rules.contracts.reading import is_contract, objects_named, read_contract
from dq_assets.rules.discovery import DISCOVERED_FILE
from dq_assets.rules.drafts import TableDraft, tables_by_asset_key
from dq_assets.rules.files.table_file import read_table_file
from dq_assets.rules.files.validation import FileReader
from dq_assets.rules.files.yaml_reader import Map, Seq, parse_yaml, read_bytes
from dq_assets.rules.lint import cycle_problems, without_bad_start
from dq_assets.rules.remembered.descriptions import stand_in
from dq_assets.rules.remembered.lost_files import LoadedFiles
from dq_assets.rules.resolve import resolve_table
from dq_assets.rules.rulebook import Rulebook
from dq_assets.rules.settings.project import Settings, root_domain

_NOT_RULES = {"teams", "dq", "workspace", "dagster"}
_NAMES_A_TABLE = re.compile(rb"""(?im)^(?:\xef\xbb\xbf)?(?:table|[ \t-]*dataset)[ \t]*:[ \t]*["']?([\w.-]+)""")


@dataclass(frozen=True)
class RuleFile:
    # Text, since making a Path of each of thousands of files costs more than looking at them.
    location: str
    # As messages name it.
    shown: str
    # The first folder below its root, which names the domain.
    folder: str | None
    # Changes when the file does.
    change_token: tuple[int, ...]

    @property
    def path(self) -> Path:
        return Path(self.location)


@dataclass(frozen=True)
class _Resolved:
    parts: list[TableDraft]
    folder: str | None
    discovered: Discovered | None
    table: TableSpec
    problems: list[Problem]

    def is_of(self, parts: list[TableDraft], folder: str | None, discovered: Discovered | None) -> bool:
        # The same objects, not equal ones: 1.0 equals 1, and is shown differently.
        same_parts = len(parts) == len(self.parts) and all(map(operator.is_, parts, self.parts))
        return same_parts and folder == self.folder and discovered is self.discovered


@dataclass(frozen=True)
class _Content:
    drafts: list[TableDraft]
    problems: list[Problem]


def rule_files(roots: Sequence[Path], base: Path) -> list[RuleFile]:
    """Return the YAML files in or below the roots, but for settings files and hidden ones."""
    files, inside_base = {}, f"{base}{os.sep}"
    for root in roots:
        for folder, names in _walk(root) if root.is_dir() else [(root.parent, [root.name])]:
            below = folder.parts[len(root.parts) :]
            domain = below[0] if below else root_domain(root, base)
            start = str(folder / "_")[:-1]
            for path in (start + name for name in names):
                files[path] = RuleFile(path, path.removeprefix(inside_base), domain, _change_token(path))
    return list(files.values())


def _change_token(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)  # noqa: PTH116 - see RuleFile.location
    except OSError:  # reading it will say what is wrong
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    def unreadable(error: OSError) -> None:
        message = f"cannot be read: {error.strerror}; check its permissions"
        raise RuleError([Problem(Place(str(error.filename)), message)])

    seen = set()
    for folder, children, names in os.walk(root, onerror=unreadable, followlinks=True):
        real = os.path.realpath(folder)
        children[:] = [] if real in seen else sorted(name for name in children if not name.startswith("."))
        found = []
        for name in [] if real in seen else sorted(names):
            stem, _, suffix = name.lower().rpartition(".")
            reserved = stem in _NOT_RULES and Path(folder) == root
            if suffix in ("yaml", "yml") and not name.startswith(".") and not reserved:
                found.append(name)
        if found:
            yield Path(folder), found
        seen.add(real)


class RulebookLoader:
    """Loads a rulebook. It rereads only the files that changed, so it can be asked before every piece of work."""

    def __init__(
        self, roots: Sequence[Path], base: Path, settings: Settings, domains: Collection[str] | None = None
    ) -> None:
        self._roots, self._base, self._settings, self._domains = roots, base, settings, domains
        self._written_settings = settings
        self._held: Collection[TableName] = ()
        self._contents: dict[RuleFile, _Content] = {}
        self._files: list[RuleFile] = []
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
    ) -> Rulebook:
        """Return the current rulebook.

        `declared` are the tables that Python code describes. `discovered` are those found in sources, and `remembered`
        the store's descriptions, both by name in lower case. The names in `held` have holds, so none is an alias.
        """
        files = rule_files(self._roots, self._base)
        known_rules: dict[Hashable, Any] = {}
        contents = {file: self._contents.get(file) or self._read(file, known_rules) for file in files}
        contracts = [self._contract_file(file, draft) for file, draft in _linking(files, contents)]
        for file in filter(None, contracts):
            contents[file] = contents.get(file) or self._contents.get(file) or self._read(file, known_rules)
        given = (files, contracts, list(declared), discovered or {}, remembered or {})
        before = (self._files, self._contracts, self._declared, self._discovered, self._remembered)
        if self._rulebook is None or given != before or held != self._held:
            self._files, self._contracts, self._declared, self._discovered, self._remembered = given
            self._contents, self._held = contents, held
            self._find_aliases()
            self._by_asset_key = tables_by_asset_key(self._declared, self._discovered)
            self._rulebook = self._merge()
        return self._rulebook

    def _find_aliases(self) -> None:
        """Let a table's other spelling stand for the one that its file gives, unless that would hide anything."""
        if self._written_settings.has_aliases:
            written = [draft.name for file in self._files for draft in self._contents[file].drafts]
            of_assets = [name for name, table in self._discovered.items() if table.asset]
            taken = [*(draft.name for draft in self._declared), *of_assets, *self._remembered, *self._held]
            if (settings := self._written_settings.with_aliases(written, taken)) != self._settings:
                self._settings, self._resolved = settings, {}

    def _contract_file(self, file: RuleFile, draft: LinkedDraft) -> RuleFile | None:
        path = contract_path(draft.path, file.path, self._base)
        return rule_files([path], self._base.resolve())[0] if path else None

    def _read(self, file: RuleFile, known_rules: dict[Hashable, Any]) -> _Content:
        path = file.path
        reader = FileReader(file.shown, {"sets": self._settings.sets, "path": path}, known_rules=known_rules)
        content, drafts = b"", []
        try:
            content = read_bytes(path, file.shown)
            documents = parse_yaml(content, file.shown)
            drafts = [draft for document in documents for draft in read_document(document, reader)]
        except RuleError as error:
            reader.problems += error.problems
        if reader.problems:
            # Even a file that does not parse usually shows which tables it is about.
            known = {draft.name for draft in drafts}
            named = [found.decode() for found in _NAMES_A_TABLE.findall(content) + objects_named(content)]
            for name in dict.fromkeys(named):
                with suppress(ValueError):
                    drafts += [] if name in known else [TableDraft(table_name(name), Place(file.shown))]
        return _Content(drafts, reader.problems)

    def _key(self, draft: TableDraft) -> TableName:
        return self._by_asset_key.get(TableName(draft.name)) or self._settings.key_of(draft.name)

    def _links(self) -> Iterator[Link]:
        for (_, draft), file in zip(_linking(self._files, self._contents), self._contracts, strict=True):
            content = self._contents[file] if file else _Content([], [])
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
        written = [draft for file in self._files for draft in self._contents[file].drafts] + self._declared
        described = {self._key(draft) for draft in written if applied and not isinstance(draft, ContractDraft)}
        broken: dict[str, list[Problem]] = {}
        unnamed = set()
        for file in self._files:
            content, path = self._contents[file], os.path.realpath(file.location) if linked else ""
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
                if not keys and path not in linked:
                    unnamed.add(file.shown)
        for draft in self._declared:
            drafts[self._key(draft)].append(draft)
        for name, table in self._discovered.items():
            if not self._settings.is_alias(key := TableName(name)):
                drafts[key] = drafts[key] or [TableDraft(table.name, Place(DISCOVERED_FILE))]
        self._resolved = {
            key: self._resolve(key, drafts[key], folders.get(key)) for key in dict.fromkeys([*folders, *drafts])
        }
        for key, resolved in self._resolved.items():
            if resolved.problems:
                problems[key] += resolved.problems
        tables = {key: resolved.table for key, resolved in self._resolved.items()}
        cycles = cycle_problems(tables, self._base)
        loaded = LoadedFiles(self._base, self._roots, {file.shown for file in self._files}, self._domains)
        # A process that did not yet know an asset's key for another name of its table may have saved that key.
        stored = {TableName(name): one for name, one in self._remembered.items() if name not in self._by_asset_key}
        remembered = loaded.own(stored, tables)
        closures = loaded.closures(remembered, tables, broken)
        for key, closure in closures.items():
            problems[key] += closure.problems
            unnamed -= remembered[key].paths
        for shown in sorted(unnamed):
            problems[None] += broken[shown]
        tables |= {key: self._as_remembered(key, remembered[key]) for key in problems if key and key in remembered}
        for key, problem in cycles.items():
            problems[key].append(problem)
        lost_files = {key: closure.lost_files for key, closure in closures.items() if closure.lost_files}
        return Rulebook(self._settings, tables, dict(problems), dict(datasets), remembered, lost_files)

    def _as_remembered(self, key: TableName, description: Description) -> TableSpec:
        """Return a closed table with its last valid owner, tier, lineage and freshness rules."""
        left = self._resolved.get(key)
        parts = with_contracts_last(left.parts, self._settings) if left else []
        draft = stand_in(description, left.table if left else None)
        parts = [*parts, draft] if left and left.table.is_described else [draft, *parts]
        table, _ = resolve_table(parts, None, self._settings, self._discovered.get(key), description.options)
        return replace(without_bad_start(table, self._base)[0], files=left.table.files if left else ())

    def _resolve(self, key: TableName, parts: list[TableDraft], folder: str | None) -> _Resolved:
        discovered = self._discovered.get(key)
        if (before := self._resolved.get(key)) and before.is_of(parts, folder, discovered):
            return before
        ordered = with_contracts_last(parts, self._settings)
        table, problems = resolve_table(ordered, folder, self._settings, discovered)
        table, bad_start = without_bad_start(table, self._base)
        return _Resolved(parts, folder, discovered, table, problems + bad_start)


def _linking(files: list[RuleFile], contents: dict[RuleFile, _Content]) -> list[tuple[RuleFile, LinkedDraft]]:
    return [(file, draft) for file in files for draft in contents[file].drafts if isinstance(draft, LinkedDraft)]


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


def read_document(document: Any, reader: FileReader) -> list[TableDraft]:
    """Read one YAML document as a contract, a table file or a list of entries, and return its drafts."""
    if is_contract(document):
        contract = read_contract(document, reader)
        return [apply(contract, dataset, dataset.name, {}) for dataset in contract.datasets] if contract else []
    if isinstance(document, Map):
        return read_table_file(document, reader)
    if isinstance(document, Seq):
        from dq_assets.rules.files.entries import read_entries  # it brings every GX translation with it

        return read_entries(document, reader)
    reader.refuse(1, 'this is not a rule file; start it with "table: NAME"')
    return []
