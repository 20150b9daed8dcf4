"""Loads only the part of a project's rules from which some domains' assets can be defined."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count

from dq_assets.model.collector import collector_paused
from dq_assets.model.records.description import Description
from dq_assets.model.records.discovered import Discovered
from dq_assets.rules.drafts import TableDraft
from dq_assets.rules.files.finding import RuleFile
from dq_assets.rules.files.loader import RulebookLoader
from dq_assets.rules.files.skimming import Skimmed, skim
from dq_assets.rules.patterns.pattern import PatternDraft
from dq_assets.rules.rulebook import Rulebook
from dq_assets.rules.settings.project import Settings

# Each round follows the lineage one step upstream. Past this many, reading everything costs less.
MAX_ROUNDS = 30


class Excerpt:
    """Some domains' tables, all that is upstream of them, and a table of each other domain, each with all its files.

    It leaves out only ordinary files of other tables. Their mistakes go unseen, so no work may be done by its rulebook.
    """

    @collector_paused()
    def __init__(self, loader: RulebookLoader, settings: Settings, domains: Collection[str]) -> None:
        self._loader, self._settings, self._domains = loader, settings, set(domains)
        self._files = loader.files()
        # By table, the files that nothing has needed so far.
        self._unread: dict[str, list[tuple[RuleFile, Skimmed]]] = defaultdict(list)
        self._table_in: dict[str, str] = {}
        for file in self._files:
            if skimmed := skim(file):
                self._table_in[file.shown] = key = self._key(skimmed.table)
                self._unread[key].append((file, skimmed))
        self._has_domains = False

    def add(self, names: Iterable[str]) -> bool:
        """Have the next load read these tables too. Return whether any of them was left out so far."""
        return self._add_keys(map(self._key, names))

    @collector_paused()
    def load(
        self,
        declared: Sequence[TableDraft],
        discovered: Mapping[str, Discovered],
        remembered: Mapping[str, Description],
    ) -> Rulebook:
        """Return the rulebook of the excerpt. The arguments are those of `RulebookLoader.load`."""
        keys = {name: self._key(name) for name in (*discovered, *remembered)}
        self.add(name for name, found in discovered.items() if found.asset)
        self.add(name for name, one in remembered.items() if one.options.get("domain") in self._domains)
        for rounds in count(1):
            if rounds > MAX_ROUNDS:
                self._unread.clear()
            recalled = {name: one for name, one in remembered.items() if keys[name] not in self._unread}
            rulebook = self._loader.load(
                declared,
                {name: one for name, one in discovered.items() if keys[name] not in self._unread},
                recalled,
                only=[file for file in self._files if self._table_in.get(file.shown) not in self._unread],
            )
            paths = {path for one in recalled.values() for path in one.own_paths if path in self._table_in}
            grew = self._add_keys(self._table_in[path] for path in paths) | self.add(set(_names_in(rulebook)))
            if not self._has_domains:  # only now are the patterns known
                grew |= self._add_domains(rulebook.patterns, {keys[name]: one for name, one in discovered.items()})
                self._has_domains = True
            if not grew:
                break
        return rulebook

    def _key(self, name: str) -> str:
        """Return what all spellings of a table's name have in common, whichever of them its files use."""
        source, own = self._settings.locate(name)
        configured = self._settings.sources.get(source)
        namespace = f"{configured.default_namespace}." if configured and configured.keeps_spelling else ""
        return f"{source}.{own.lower().removeprefix(namespace)}"

    def _add_keys(self, keys: Iterable[str]) -> bool:
        before = len(self._unread)
        for key in keys:
            self._unread.pop(key, None)
        return len(self._unread) < before

    def _add_domains(self, patterns: Sequence[PatternDraft], discovered: Mapping[str, Discovered]) -> bool:
        """Add each table that may be in our domains, and one of all those whose domain is decided alike."""
        setting = [pattern for pattern in patterns if pattern.options.domain]
        wanted, seen = [], set()
        for key, files in self._unread.items():
            possible = tuple(self._possible_domains(files, setting, discovered.get(key)))
            if possible not in seen or not self._domains.isdisjoint(possible):
                seen.add(possible)
                wanted.append(key)
        return self._add_keys(wanted)

    def _possible_domains(
        self, files: list[tuple[RuleFile, Skimmed]], patterns: Sequence[PatternDraft], found: Discovered | None
    ) -> Iterator[str | None]:
        """Yield what each thing that can decide a table's domain says, or None for one that says nothing."""
        for file, skimmed in files:
            yield skimmed.domain
            yield file.folder or self._settings.canonical(skimmed.table).rpartition(".")[0] or "default"
            spellings = self._settings.spellings(skimmed.table, in_project=True) if patterns else ()
            yield from (pattern.options.domain if pattern.names(spellings) else None for pattern in patterns)
        if found:
            yield from (options.get("domain") and str(options["domain"]) for options in (found.stated, found.hinted))


def _names_in(rulebook: Rulebook) -> Iterator[str]:
    """Yield the names whose files bear on the rulebook's tables."""
    for table in rulebook:
        yield table.name
        yield from (dependency.table for dependency in table.depends_on)
        if table.asset:
            yield table.asset.key
    for datasets in rulebook.datasets.values():
        yield from datasets
