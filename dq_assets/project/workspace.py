"""Opens a project's folder, and gives access to its rulebook, its store and its sources."""

import re
import subprocess
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from dq_assets.engines.base import EngineChoice
from dq_assets.model.errors import DqError, Place, Problem, RuleError, StoreError
from dq_assets.model.names import TableName
from dq_assets.model.records.description import Description
from dq_assets.model.records.discovered import Discovered
from dq_assets.model.table import TableSpec
from dq_assets.project.environment import require_own_store, take_store
from dq_assets.project.source_state import StoredState
from dq_assets.rules.discovery import DISCOVERED_FILE, read_discovered
from dq_assets.rules.drafts import TableDraft
from dq_assets.rules.files.excerpt import Excerpt
from dq_assets.rules.files.loader import RulebookLoader
from dq_assets.rules.remembered.descriptions import DescriptionChanges, description_changes
from dq_assets.rules.remembered.newcomers import under_lost_patterns
from dq_assets.rules.rulebook import Rulebook
from dq_assets.rules.settings.project import RULES_FOLDER, Settings, load_settings, rule_roots, settings_path
from dq_assets.rules.variables.environments import chosen_environment
from dq_assets.store.store import Records, Store
from dq_assets.tables.base import Source, TableWriter, writer_of
from dq_assets.tables.registry import SourceRequest, local_lake, open_source

__all__ = ["LOCAL_CATALOG", "RULES_FOLDER", "STATE_FOLDER", "Workspace", "existing_source", "store_address"]

STATE_FOLDER = ".dq"
LOCAL_CATALOG = f"{STATE_FOLDER}/catalog.db"


class Workspace:
    def __init__(
        self,
        root: Path | str,
        *,
        refreshed: bool = False,
        domains: Collection[str] | None = None,
        env: str | None = None,
        excerpt: bool = False,
    ) -> None:
        """Open the project at `root`. With `refreshed`, also read the store, as `refresh` does.

        `domains` limits the workspace to the domains of one code location. `env` is by default that of `DQ_ENV`.
        With `excerpt`, the rulebook has only what defining those domains' assets needs, until `end_excerpt`.
        """
        self.root, self._domains = Path(root).resolve(), domains
        self.environment = chosen_environment(env)
        if not (self.root / RULES_FOLDER).is_dir() and settings_path(self.root) is None:
            message = "this is not a project: it has no rules/ folder; go to one, or create one with dq init"
            raise RuleError([Problem(Place(str(self.root)), message)])
        self._declared: Sequence[TableDraft] = ()
        self._excerpt: Excerpt | None = None
        self._loading = threading.RLock()  # sensors may share a workspace between threads
        self._use(load_settings(self.root, self.environment))
        if excerpt and domains is not None:
            self._excerpt = Excerpt(self._loader, self._settings, domains)
        if refreshed:
            self.refresh()
        else:
            self._load(None)

    def _use(self, settings: Settings) -> None:
        self.rule_roots = rule_roots(self.root, settings)
        # The first is dq.yaml alone. Each load gives the second the aliases that the rule files imply.
        self._written_settings = self._settings = settings
        self._loader = RulebookLoader(self.rule_roots, self.root, settings, self._domains)
        self._excerpt = None
        self._owes_full_load = False
        self._store: Store | None = None
        self._sources: dict[str, Source] = {}
        self._discovered_token: object = None
        self.discovered: Mapping[str, Discovered] = {}
        self._remembered_token: object = None
        self._remembered: Mapping[str, Description] = {}
        self._is_loaded_with_store = False
        self._unsaved: tuple[Rulebook, DescriptionChanges] | None = None

    @property
    def rulebook(self) -> Rulebook:
        if self._owes_full_load:
            with self._loading:
                if self._owes_full_load:  # unless another thread has made it meanwhile
                    self._load(None)
        return self._rulebook

    @property
    def settings(self) -> Settings:
        return self.rulebook.settings if self._owes_full_load and self._settings.has_aliases else self._settings

    def add_to_excerpt(self, names: Iterable[str]) -> None:
        """Make sure that the rulebook has these tables, if any file describes them."""
        if self._excerpt and self._excerpt.add(names):
            self._load(None)

    def end_excerpt(self) -> None:
        """Have the whole rulebook loaded when it is next used."""
        if self._excerpt:
            self._excerpt, self._owes_full_load = None, True

    def _load(self, store: Store | None) -> None:
        """Load the rulebook. Without the store, it has only the tables that files describe."""
        path, settings, held = self.root / DISCOVERED_FILE, self._written_settings, set[TableName]()
        with store.read() if store else nullcontext() as records:
            change_token = (path.exists() and path.stat().st_mtime_ns, records and records.discoveries.change_token())
            if change_token != self._discovered_token:
                found = read_discovered(self.root) + (records.discoveries.all() if records else [])
                names = ((settings.canonical(table.name), table) for table in found)
                self.discovered = {TableName(name): table for name, table in names if settings.includes(name)}
                self._discovered_token = change_token
            if records:
                self._read_descriptions(records)
            if records and settings.has_aliases:
                held = {TableName(hold.table) for hold in records.holds.open()}
        with self._loading:
            given = (self._declared, self.discovered, self._remembered)
            self._rulebook = self._excerpt.load(*given) if self._excerpt else self._loader.load(*given, held)
            self._settings, self._owes_full_load = self._rulebook.settings, False
            self._is_loaded_with_store = store is not None

    def _read_descriptions(self, records: Records) -> None:
        if (change_token := records.descriptions.change_token()) != self._remembered_token:
            self._remembered = {self._written_settings.key_of(one.name): one for one in records.descriptions.all()}
            self._remembered_token = change_token

    def recall_closed_tables(self) -> None:
        """Add the tables that have lost their files, and nothing else from the store, if it can be reached."""
        if not self.is_first_use:
            with suppress(StoreError, RuleError), self.store.read() as records:
                self._read_descriptions(records)
            self._load(None)

    def refresh(self) -> "Workspace":
        """Reload the files that were edited. Each piece of work starts with this, so that an edit needs no deploy."""
        settings = load_settings(self.root, self.environment)
        # Mappings are equal in any order, and the first source is the default.
        if (settings, settings.source_names) != (self._written_settings, self._settings.source_names):
            self._use(settings)
        try:
            self._load(None if self.is_first_use else self.store)
        except (StoreError, RuleError):  # work that needs the store will say so
            self._load(None)
        return self

    def usable(self, name: str) -> TableSpec:
        """Return the table for a publish or a build. Raises RuleError if its rule file is broken or lost."""
        if self.is_first_use:
            self.rulebook.usable(name)  # a refusal creates no store
        self.save_descriptions(name)
        return self.rulebook.usable(name)

    def save_descriptions(self, writing: str | None = None) -> None:
        """Have the store remember what the files now say. `writing` is a table that is about to be written."""
        require_own_store(self.store, self.settings, claim=True)
        if not self._is_loaded_with_store:  # only the store knows which tables have lost their rules
            self._load(self.store)
        while not self._save_unless_outdated(writing and self.settings.key_of(writing)):
            self._load(self.store)

    def _save_unless_outdated(self, writing: str | None) -> bool:
        """Save the changed descriptions, or return False if another process has saved any since they were read."""
        if self._unsaved is None or self._unsaved[0] is not self.rulebook:
            self._unsaved = self.rulebook, description_changes(self.rulebook, str(self.root), self._domains)
        changes = self._unsaved[1]
        with self.store.read() as records:
            if records.descriptions.change_token() != self._remembered_token:
                return False
            newcomers = [one for one in under_lost_patterns(self.rulebook) if _is_newcomer(records, one.name)]
            # The file of a retired table is about to be deleted, and that must not close it.
            retired = records.timelines.retired() - {writing} if changes.put or newcomers else set()
        latest = {TableName(one.name): one for one in (*changes.put, *newcomers)}
        put = [one for key, one in latest.items() if key not in retired]
        if put or changes.remove:
            with self.store.write() as records:
                if records.descriptions.change_token() != self._remembered_token:
                    return False
                self.forget_descriptions(records, [*changes.remove, *(one.name for one in put)])
                records.descriptions.put(put)
            self._load(self.store)
        return True

    def forget_descriptions(self, records: Records, names: Sequence[str]) -> None:
        """Remove these tables' saved descriptions, also under the names they had with another default source."""
        saved = [one.name for name in names if (one := self._remembered.get(TableName(name)))]
        records.descriptions.remove({*names, *saved})

    def declare(self, drafts: Sequence[TableDraft]) -> None:
        """Add what Python code, and no file, says about tables."""
        if drafts or self._declared:
            self._declared = drafts
            self._load(None)

    @property
    def is_first_use(self) -> bool:
        # Beside a lake that already exists, a new store would be one with no holds.
        return not self.settings.sources and not self.settings.store and not (self.root / LOCAL_CATALOG).exists()

    @property
    def store(self) -> Store:
        return self._store or self.open_store(create=self.is_first_use)

    def open_store(self, *, create: bool, take: bool = False) -> Store:
        """Open the store, or raise StoreError. With `take`, it becomes this environment's, whichever had it."""
        where = store_address(self.root, self.settings)
        store = Store(where, create=create, feeds=self.settings.feeds)
        if take:
            take_store(store, self.settings)
        require_own_store(store, self.settings)
        self._store = store
        if create:
            self._hide_from_git()
        return self._store

    def _hide_from_git(self) -> None:
        """Make git ignore the state folder, which can hold whole rows."""
        with suppress(OSError):  # it is there already, or nothing can be written here
            (self.root / STATE_FOLDER).mkdir(exist_ok=True)
            with (self.root / STATE_FOLDER / ".gitignore").open("x") as file:
                file.write("*\n")

    def pipeline_version(self) -> str | None:
        if given := self.settings.pipeline_version:
            return self.settings.expanded(given, "pipeline_version")
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            return subprocess.check_output(describe, cwd=self.root, stderr=subprocess.DEVNULL, text=True).strip()
        except (OSError, subprocess.CalledProcessError):
            return None

    def source_name(self, table: str) -> str:
        return self.settings.locate(table)[0]

    def engine_of(self, table: str) -> EngineChoice:
        return self.settings.engine_of(self.source_name(table))

    def source_of(self, table: str) -> Source:
        return self.source(self.source_name(table))

    def writer_of(self, table: str) -> TableWriter:
        """Return the write side of the table's source, or raise DataError if the table can only be watched."""
        return writer_of(self.source_of(table), table)

    def shown_table(self, table: TableSpec, schema: pa.Schema | None = None) -> TableSpec:
        """Return the table as it applies to stored rows of this schema, for deciding which of their columns to show."""
        if not (table.show_values and table.pii):
            return table
        # A quarantine keeps a renamed column under both names, so only the table itself shows that one has gone.
        try:
            current = self.source_of(table.name).open(table.name)
            return table.for_schemas(schema, current and current.schema)
        except DqError:
            return replace(table, show_values=False)

    def source(self, name: str) -> Source:
        if name not in self._sources:
            type_, request = _request(self.root, self.settings, name)
            shared = StoredState(name, lambda: self.store)
            request = replace(request, spec_of=lambda table: self.rulebook.find(table), shared=shared)
            source = self._sources[name] = open_source(type_, request)
            if name not in self.settings.sources:
                # The local store comes first, and two first users must not both create the catalog's tables.
                with self.store.lock("(local lake)"):
                    source.change_tokens([])  # connects
        return self._sources[name]


def _is_newcomer(records: Records, table: str) -> bool:
    """Return whether the table has never been audited, and nobody has given up its lost rules."""
    if records.states.get(table).audited_at is not None:
        return False
    return not any(one.action == "retire-rules" for one in records.overrides.of(table))


def store_address(root: Path, settings: Settings) -> Path | str:
    """Return the path of a SQLite file, or a PostgreSQL URL as text. Raises RuleError for any other address."""
    address = settings.expanded(settings.store or f"{STATE_FOLDER}/store.db", "store")
    if re.match(r"postgres(ql)?(\+\w+)?://", address):
        return address
    if "://" in address and not address.startswith("sqlite:///"):
        message = f"store: {address.partition('://')[0]}:// is not supported; give a file's path, or postgresql://..."
        raise RuleError([Problem(settings.place("store"), message)])
    if re.match(r"(?!sqlite:)[^/\\]{2,}:.*@|.*\bpassword=", address):  # as a file's name, it would be printed
        message = "store: this is neither a file's path nor a URL; write postgresql://USER:PASSWORD@HOST/DATABASE"
        raise RuleError([Problem(settings.place("store"), message)])
    return root / address.removeprefix("sqlite:///")


def existing_source(root: Path, settings: Settings, name: str) -> Source:
    """Open a source without creating anything. Raises DqError if the source is absent or cannot be reached."""
    type_, request = _request(root, settings, name)
    return open_source(type_, replace(request, must_exist=True))


def _request(root: Path, settings: Settings, name: str) -> tuple[str, SourceRequest]:
    state, configured = root / STATE_FOLDER, settings.sources.get(name)
    if configured is None:
        return "iceberg", SourceRequest(name, root, state, local_lake(STATE_FOLDER))
    place = ("sources", name)
    options = {key: settings.expanded(value, *place, "catalog", key) for key, value in configured.catalog.items()}
    if configured.path:
        options["path"] = settings.expanded(configured.path, *place, "path")
    return configured.type, SourceRequest(
        name,
        root,
        state,
        options,
        configured.lock_wait.total_seconds(),
        engine=settings.engine_of(name),
        store_is_elsewhere=STATE_FOLDER not in Path(settings.store or STATE_FOLDER).parts,
        include=configured.include,
        exclude=configured.exclude,
        write_wait=configured.write_wait.total_seconds(),
    )
