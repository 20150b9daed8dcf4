"""`dq.yaml`: where tables and the store live, and what holds for many tables at once."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from dq_assets.catalogue.options import DefaultName, Names, Switch, TableOptions, Tier
from dq_assets.catalogue.validation import FileReader
from dq_assets.catalogue.yaml_reader import line_of, read_yaml
from dq_assets.model.errors import Place, Problem, RuleError
from dq_assets.model.values import AnyCase, Strict, Text, Typed

SETTINGS_FILE = "dq.yaml"
RULES_FOLDER = "rules"
LOCAL_SOURCE = "lake"


class SourceSettings(Strict):
    type: Annotated[Literal["iceberg"], AnyCase] = "iceberg"
    catalog: dict[str, Typed] = Field({}, description="Any PyIceberg catalog properties.")
    include: Names = Field(("*",), description="Patterns of the tables to discover.")
    exclude: Names = ()
    engine: Annotated[Literal["duckdb"], AnyCase] = "duckdb"


def _any_match(names: tuple[str, ...], patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for name in names for pattern in patterns)


class Pattern(TableOptions):
    match: Names = Field(description="Table names, where `*` stands for anything.")

    def matches(self, table: str) -> bool:
        return _any_match((table,), self.match)


class Settings(Strict):
    sources: dict[Text, SourceSettings] = Field({}, description="The first is the default.")
    store: Text | None = None
    rules: Annotated[Names, Field(min_length=1)] | None = Field(None, description="Folders of rule files.")
    tables: tuple[Pattern, ...] = Field((), description="For each key, the first pattern that gives it wins.")
    tiers: dict[Tier, dict[Literal[DefaultName, "written"], Switch]] = Field({})
    sets: dict[Text, Annotated[tuple[Typed, ...], Field(min_length=1)]] = Field({})
    _document: Any = PrivateAttr(None)

    @model_validator(mode="after")
    def _written_rules_have_a_severity(self) -> Self:
        if any(switches.get("written") in ("on", "off") for switches in self.tiers.values()):
            raise ValueError("tiers: written takes a severity: block, high, warn or low")
        return self

    @property
    def default_source(self) -> str:
        return next(iter(self.sources), LOCAL_SOURCE)

    @property
    def source_names(self) -> list[str]:
        return list(self.sources) or [LOCAL_SOURCE]

    def includes(self, table: str) -> bool:
        """Whether discovery takes the table in."""
        source, name = self.locate(table)
        configured, spellings = self.sources.get(source), (name, f"{source}.{name}")
        if configured is None:
            return True
        return _any_match(spellings, configured.include) and not _any_match(spellings, configured.exclude)

    def locate(self, table: str) -> tuple[str, str]:
        """The table's source, and its name there."""
        first, _, rest = table.partition(".")
        for source in self.source_names:
            if rest and source.lower() == first.lower():
                return source, rest
        return self.default_source, table

    def canonical(self, table: str) -> str:
        """The one name that a table goes by: without the default source in front."""
        source, name = self.locate(table)
        if source == self.default_source and self.locate(name) == (source, name):
            return name
        return f"{source}.{name}"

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
    """The folders that hold rules. One that is listed and missing is an error, or its tables would go unguarded."""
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
    """The domain of files directly in a root: `finance` for `../finance` and for `../finance/rules`."""
    folder = Path(os.path.normpath(project / root))
    folder = folder.parent if folder.name.lower() == RULES_FOLDER else folder
    return None if folder == project or not folder.is_dir() else folder.name or None


def settings_path(root: Path) -> Path | None:
    return next((path for path in (root / SETTINGS_FILE, root / "dq.yml") if path.exists()), None)


def load_settings(root: Path) -> Settings:
    path = settings_path(root)
    documents = read_yaml(path, path.name) if path else []
    if not documents:
        return Settings()
    reader = FileReader(SETTINGS_FILE)
    if len(documents) > 1:
        reader.refuse(getattr(documents[1], "line", 1), "a second document would be ignored; remove the ---")
    settings = reader.validate(Settings, documents[0], 1)
    if settings is None or reader.problems:
        raise RuleError(reader.problems)
    settings._document = documents[0]
    return settings
