"""Reads `dq.yaml`, which says where tables and the store live, and what applies to many tables at once."""

import os
import re
from collections.abc import Iterable
from datetime import time, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PrivateAttr,
    model_validator,
)

from dq_assets.engines import ENGINES
from dq_assets.engines.base import EngineChoice
from dq_assets.model.errors import Place, Problem, RuleError
from dq_assets.model.limits import Limits
from dq_assets.model.names import TableName
from dq_assets.model.values import Duration, Strict, Text, Typed
from dq_assets.rules.files.options import DefaultName, Names, Switch, TableOptions, Tier
from dq_assets.rules.files.validation import FileReader
from dq_assets.rules.files.yaml_reader import Map, line_of, read_bytes, read_yaml
from dq_assets.rules.patterns.selection import Narrowing, any_match
from dq_assets.rules.settings.services import (
    RESULT_TABLES,
    CleanupSettings,
    OpenMetadataSettings,
    PolicySettings,
    ResultSettings,
)
from dq_assets.rules.settings.sources import SourceSettings
from dq_assets.rules.variables.environments import EnvironmentKeys, Variables, chosen_environment, read_variables
from dq_assets.rules.variables.filling import fill

SETTINGS_FILE = "dq.yaml"
RULES_FOLDER = "rules"
LOCAL_SOURCE = "lake"


class Pattern(TableOptions, Narrowing):
    match: Names = Field(description="Table names, where `*` stands for anything.")
    # Read with the rule files, since they may use templates, and a mistake in them closes only these tables.
    checks: Any = Field(None, description="Rules for each of these tables, as in a table file.")

    @model_validator(mode="after")
    def _is_not_circular(self) -> Self:
        if why := self.why_circular(self):
            raise ValueError(why)
        return self


class AlertSettings(Strict):
    wait: Duration = Field(timedelta(minutes=2), description="Before a first message, for a cause upstream to show.")
    digest_at: time = Field(time(8), description="In UTC.")
    dagster_url: Text = "http://localhost:3000"
    pagerduty_url: Text = "https://events.pagerduty.com/v2/enqueue"
    heartbeat: Text | None = Field(None, description="A URL that each pass pings.")


class Settings(EnvironmentKeys):
    sources: dict[Text, SourceSettings] = Field({}, description="The first is the default.")
    store: Text | None = None
    rules: Annotated[Names, Field(min_length=1)] | None = Field(None, description="Folders of rule files.")
    tables: tuple[Pattern, ...] = Field((), description="For each key, the first pattern that gives it wins.")
    tiers: dict[Tier, dict[Literal[DefaultName, "written"], Switch]] = Field({})
    sets: dict[Text, Annotated[tuple[Typed, ...], Field(min_length=1)]] = Field({})
    show_values: bool = Field(False, description="Show cell values, except in columns under `pii`.")
    limits: Limits = Limits()
    alerts: AlertSettings = AlertSettings()
    results: ResultSettings = ResultSettings()
    cleanup: CleanupSettings = CleanupSettings()
    dashboard_url: Text | None = Field(None, description="Where dq serve is reached, for links to it.")
    pipeline_version: Text | None = Field(None, description="By default, the project's git commit.")
    openlineage: dict[str, Any] | None = Field(None, description="The OpenLineage client's own settings.")
    openmetadata: OpenMetadataSettings | None = None
    policy: PolicySettings | None = None
    _document: Any = PrivateAttr(None)
    # By source and a table's other spelling in lower case, the name that its file gives it there.
    _aliases: dict[tuple[str, str], str] = PrivateAttr({})
    _variables: Variables = PrivateAttr(Variables())
    # Its folder and text, if it has variables or rules. Then a change of quotes or lines makes the settings unequal.
    _file: tuple[Path, bytes] | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _written_rules_have_a_severity(self) -> Self:
        if any(switches.get("written") in ("on", "off") for switches in self.tiers.values()):
            raise ValueError("tiers: written takes a severity: block, high, warn or low")
        return self

    @property
    def variables(self) -> Variables:
        return self._variables

    @property
    def folder(self) -> Path | None:
        """The project's folder, if these settings have rules that may name Python code in it."""
        return self._file[0] if self._file else None

    @property
    def default_source(self) -> str:
        return next(iter(self.sources), LOCAL_SOURCE)

    @property
    def source_names(self) -> list[str]:
        return list(self.sources) or [LOCAL_SOURCE]

    @property
    def feeds(self) -> tuple[str, ...]:
        """The names of the lineage systems that each batch is sent to."""
        return tuple(name for name in ("openlineage", "openmetadata") if getattr(self, name) is not None)

    def is_governed(self, table: str) -> bool:
        """Return whether the policy server must approve the table's writes."""
        return self.policy is not None and any_match(self.spellings(table, in_project=True), self.policy.tables)

    def is_results_table(self, table: str) -> bool:
        """Return whether the table is one of those that results are exported to."""
        source, name = self.locate(table)
        namespace, _, last = name.lower().rpartition(".")
        ours = namespace == self.results.namespace.lower() and last in RESULT_TABLES
        return ours and source.lower() == (self.results.source or self.default_source).lower()

    def includes(self, table: str) -> bool:
        """Return whether the source's `include` and `exclude` patterns let discovery find the table."""
        configured, spellings = self.sources.get(self.locate(table)[0]), self.spellings(table)
        if self.is_results_table(table):
            return False
        if configured is None:
            return True
        return any_match(spellings, configured.include) and not any_match(spellings, configured.exclude)

    def locate(self, table: str) -> tuple[str, str]:
        """Return the name of the table's source, and the table's name there."""
        first, _, rest = table.partition(".")
        for source in self.source_names:
            if rest and source.lower() == first.lower():
                return source, self._own_name(source, rest)
        owners = (source for source, configured in self.sources.items() if configured.is_database_of(table))
        source = next(owners, self.default_source)
        return source, self._own_name(source, table)

    def _own_name(self, source: str, table: str) -> str:
        if (configured := self.sources.get(source)) is None:
            return table
        if configured.keeps_spelling:
            return self._aliases.get((source, table.lower()), table)
        return configured.own_name(table)

    @property
    def has_aliases(self) -> bool:
        """Whether the rule files can decide a table's name."""
        return any(source.keeps_spelling for source in self.sources.values())

    def with_aliases(self, written: Iterable[str], taken: Iterable[str]) -> Self:
        """Return settings in which each written name's other spelling means it too, unless that is written or taken."""
        located = [self.locate(table) for table in written]
        in_use = {(source, name.lower()) for source, name in (*located, *map(self.locate, taken))}
        aliases = {}
        for source, name in located:
            if (configured := self.sources.get(source)) and configured.keeps_spelling:
                prefix, folded = f"{configured.default_namespace}.", name.lower()
                other = folded.removeprefix(prefix) if "." in name else prefix + folded
                if (source, other) not in in_use:
                    aliases[source, other] = name
        settings = self.model_copy()
        settings._aliases = aliases
        return settings

    def is_alias(self, table: TableName) -> bool:
        """Return whether a name that is otherwise canonical stands for a table that its file spells differently."""
        return bool(self._aliases) and self.key_of(table) != table

    def spellings(self, table: str, *, in_project: bool = False) -> tuple[str, ...]:
        """Return the names by which a pattern can match a table. With `in_project`, other sources must be named."""
        source, name = self.locate(table)
        names, (namespace, _, bare) = [name], name.rpartition(".")
        if configured := self.sources.get(source):
            default = "main" if configured.type == "duckdb" else configured.default_namespace
            if default and not namespace:
                names.append(f"{default}.{name}")
            elif namespace.lower() == configured.default_namespace and not configured.keeps_spelling:
                names.append(bare)
        implied = names if not in_project or self.canonical(table) == name else ()
        return (*implied, *(f"{source}.{one}" for one in names))

    def canonical(self, table: str) -> str:
        """Return the one name that a table goes by, which has its source in front unless that is the default."""
        source, name = self.locate(table)
        if source == self.default_source and self.locate(name) == (source, name):
            return name
        return f"{source}.{name}"

    def key_of(self, table: str) -> TableName:
        """Return the name by which a table is compared and looked up, however it was written."""
        return TableName(self.canonical(table))

    def engine_of(self, source: str, name: str | None = None) -> EngineChoice:
        """Return the source's own engine, or the one named, with the source's settings for it."""
        configured = self.sources.get(source, SourceSettings())
        is_named, name = name is not None, name or configured.engine_name
        given = configured.options_for(name)
        options = {keys[-1]: self.expanded(text, "sources", source, *keys) for keys, text in given.items()}
        if name not in ENGINES and options:
            options.setdefault("timeout", f"{int(self.limits.time.total_seconds())}s")
        return EngineChoice(name, options, self.limits, is_named)

    def place(self, *path: str | int) -> Place:
        return Place(SETTINGS_FILE, line_of(self._document, path, 1))

    def expanded(self, text: str, *path: str | int) -> str:
        return expand_environment(text, self.place(*path))


def expand_environment(text: str, place: Place) -> str:
    """Fill in `${NAME}`. It is done on use, so that work that needs no secret runs without one."""

    def value(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise RuleError([Problem(place, f"the environment variable {match[1]} is not set; set it")])
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", value, text)


def rule_roots(project: Path, settings: Settings) -> list[Path]:
    """Return the folders that hold rules. A missing one raises RuleError, or its tables would go unchecked."""
    if settings.rules is None:
        return [folder for folder in [project / RULES_FOLDER] if folder.is_dir()]
    roots: dict[Path, Path] = {}
    problems = []
    for position, written in enumerate(settings.rules):
        root = project / os.path.expanduser(settings.expanded(written, "rules", position))  # noqa: PTH111
        if os.path.isdir(root):  # noqa: PTH112 - never raises, whatever the text
            roots.setdefault(root.resolve(), root)
        else:
            message = f'rules: "{written}" is not a folder; check it out there, or correct the path'
            problems.append(Problem(settings.place("rules", position), message))
    if problems:
        raise RuleError(problems)
    return list(roots.values())


def root_domain(root: Path, project: Path) -> str | None:
    """Return the domain of files directly in a root: `finance` for `../finance` and for `../finance/rules`."""
    folder = Path(os.path.normpath(project / root))
    folder = folder.parent if folder.name.lower() == RULES_FOLDER else folder
    return None if folder == project or not folder.is_dir() else folder.name or None


def settings_path(root: Path) -> Path | None:
    return next((path for path in (root / SETTINGS_FILE, root / "dq.yml") if path.exists()), None)


def load_settings(root: Path, environment: str | None = None) -> Settings:
    """Read the project's settings for an environment, by default that of `DQ_ENV`. Raises RuleError."""
    path, environment = settings_path(root), chosen_environment(environment)
    documents = read_yaml(path, path.name) if path else []
    reader = FileReader(SETTINGS_FILE)
    document = documents[0] if documents else None
    variables = read_variables(document, environment, reader)
    if not path or not documents:
        return Settings()
    if len(documents) > 1:
        reader.refuse(getattr(documents[1], "line", 1), "a second document would be ignored; remove the ---")
    if isinstance(document, Map):
        document.update(fill(document.split({"tables"})[0], 1, variables, reader))
        if environment and (own := document["environments"][environment]).get("store"):
            document.put("store", own["store"], own.lines["store"])
    settings = reader.validate(Settings, document, 1)
    if settings is None or reader.problems:
        raise RuleError(reader.problems)
    settings._document, settings._variables = document, variables
    if settings.vars or any(entry.checks for entry in settings.tables):
        settings._file = root, read_bytes(path, path.name)
    return settings
