"""Provides `dq_assets.check`, which runs rule files on data that the caller gives, and stores nothing."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, get_args

from dq_assets.audit.stateless import Opener, check_table
from dq_assets.engines.base import Engine, EngineChoice
from dq_assets.model.clock import current_time
from dq_assets.model.errors import DataError, DqError, Place, Problem, RuleError, suggestion
from dq_assets.model.queries.relation import Relation
from dq_assets.model.records.discovered import Discovered
from dq_assets.model.result import Report, Result, Status
from dq_assets.model.table import Rule, Stage, TableSpec
from dq_assets.rules.files.loader import RulebookLoader
from dq_assets.rules.patterns.reach import named_by
from dq_assets.rules.rulebook import Rulebook
from dq_assets.rules.settings.project import SETTINGS_FILE, Settings, load_settings, rule_roots, settings_path
from dq_assets.tables.files.code_columns import looked_up
from dq_assets.tables.files.frames import is_spark
from dq_assets.tables.files.opening import declarations, declared_types, open_data
from dq_assets.tables.files.text_types import Misfit

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


def check(
    rules: PathLike | Sequence[PathLike],
    data: Mapping[str, Any] | None = None,
    partition: date | str | None = None,
    now: datetime | None = None,
    engine: str | EngineChoice = "duckdb",
    *,
    stage: str | None = None,
    env: str | None = None,
    show_values: bool = False,
    explain: Callable[[str], None] | None = None,
    progress: Callable[[str], None] = lambda table: None,
) -> Report:
    """Run the written rules, with their tier's severities and no default checks. Nothing is stored.

    `data` maps table names to a path, a glob or a frame; without it, the project's own tables are read.
    Rules that read a Spark DataFrame run on Spark, whatever `engine` says.
    With `partition`, a table that has `partition_by` is judged on that partition's rows only.
    With `stage`, only that stage's rules run, and those that name no stage. `explain` is given the SQL that runs.
    `env` is the environment, by default that of `DQ_ENV`. Raises RuleError if a rule file cannot be used.
    """
    if stage is not None and stage not in get_args(Stage):
        raise DqError(f'unknown stage "{stage}"; {suggestion(stage, get_args(Stage))}')
    paths = [Path(path) for path in ([rules] if isinstance(rules, str | os.PathLike) else rules)]
    rulebook = load_rules(
        paths,
        env,
        lambda: _in_project(project_root(paths[0]), env) if data is None else (Discovered(name=name) for name in data),
    )
    given = _GivenData(data or {}, rulebook)
    opener = _from_project(project_root(paths[0]), env) if data is None else given.open

    def open_with_pii(name: str, engine: Engine) -> Relation:
        rows, pii = opener(name, engine), rulebook.pii_of(name)
        return replace(rows, pii=pii) if pii else rows

    now = current_time(now)
    results: list[tuple[Place, Result]] = []
    for table in rulebook:
        if written := [r for r in table.rules if not r.is_default and (stage is None or r.stage in (None, stage))]:
            progress(table.name)
            chosen = "spark" if given.has_spark_frame(table, written) else engine
            if isinstance(chosen, str):
                chosen = rulebook.settings.engine_of(rulebook.settings.locate(table.name)[0], chosen)
            found = check_table(
                table,
                written,
                open_with_pii,
                partition=partition,
                now=now,
                engine_name=chosen,
                show_values=show_values,
                explain=explain,
            )
            results += [(r.place, given.with_misfits(table, r, one)) for r, one in zip(written, found, strict=True)]
    if not results:
        missing = f"there is no rule to run at stage {stage}" if stage else "there is no rule to run"
        raise RuleError([Problem(Place(str(paths[0])), f'{missing}; add one under "checks:"')])
    given.warn_of_unused()
    return Report(tuple(result for _, result in sorted(results, key=lambda pair: pair[0])))


def project_root(rules: Path) -> Path:
    """Return the nearest project folder at or above the rules, or else the working directory."""
    for folder in (rules.resolve(), *rules.resolve().parents):
        if settings_path(folder):
            return folder
        if folder.name == "rules":
            return folder.parent
    return Path.cwd()


def load_rules(
    paths: Sequence[Path], env: str | None = None, candidates: Callable[[], Iterable[Discovered]] = tuple
) -> Rulebook:
    """Load these rule files and folders, or raise RuleError. A folder with a `dq.yaml` stands for its rule folders.

    They may use the project's templates, and those inside it get its patterns. A pattern among them is also applied
    to the tables that `candidates` gives.
    """
    roots, project = [root for path in paths for root in _rule_roots(path, env)], project_root(paths[0])
    settings = load_settings(project, env)
    folders = _folders_at_hand(project, settings)
    is_inside = any(root.resolve().is_relative_to(folder) for root in roots for folder in folders)
    loader = RulebookLoader(roots, Path.cwd(), settings, beside=folders, inherits=is_inside)
    rulebook = loader.load()
    is_whole = any(path.resolve() in (project, *folders) for path in paths)
    asked = [
        one
        for one in rulebook.patterns
        if one.rules and (is_whole if one.place.file == SETTINGS_FILE else loader.is_named(one.place.file))
    ]
    if asked:
        rulebook = loader.load((), named_by(asked, candidates(), settings))
    rulebook.require_sound()
    return rulebook


def _folders_at_hand(project: Path, settings: Settings) -> list[Path]:
    """Return the project's rule folders. One file can be checked although another repository's folder is absent."""
    folders = []
    for written in settings.rules or [None]:
        try:
            folders += rule_roots(project, settings.model_copy(update={"rules": written and (written,)}))
        except RuleError:
            logger.warning('the folder "%s" is absent, so its patterns and templates are not applied', written)
    return [folder.resolve() for folder in folders]


def _rule_roots(path: Path, env: str | None) -> list[Path]:
    if not settings_path(path):
        return [path]
    settings = load_settings(path, env)
    return rule_roots(path, settings) or [path]


class _GivenData:
    """Opens the files and frames that the caller gave, by their tables' names."""

    def __init__(self, data: Mapping[str, Any], rulebook: Rulebook) -> None:
        self._data, self._rulebook = data, rulebook
        self._key = rulebook.settings.key_of
        self._names = {self._key(name): name for name in data}
        self._misfits: dict[str, list[Misfit]] = {}

    def open(self, name: str, engine: Engine) -> Relation:
        key, table = self._key(name), self._rulebook.find(name)
        if key not in self._names:
            raise DataError(f"no data was given for {name}, only for: {', '.join(self._data) or 'nothing'}; add it")
        data, declared = self._data[self._names[key]], declarations(table.rules if table else ())
        misfits = self._misfits[key] = []
        zone = table.zone if table else UTC
        name = self._rulebook.settings.canonical(name)
        readers = [rule for one in self._rulebook for rule in one.rules if key in map(self._key, rule.check.tables())]
        keys = [column for rule in readers for column in looked_up(rule)]
        return open_data(name, data, engine, declared, misfits.append, zone, table, keys)

    def has_spark_frame(self, table: TableSpec, rules: Sequence[Rule]) -> bool:
        read = {self._key(name) for rule in rules for name in (table.name, *rule.tables())}
        return any(is_spark(self._data[self._names[key]]) for key in read & self._names.keys())

    def with_misfits(self, table: TableSpec, rule: Rule, result: Result) -> Result:
        """Return the result, as a failure that names the cells if any do not fit the types that the rule declares."""
        declared = declared_types([rule])
        own = [one for one in self._misfits.get(self._key(table.name), ()) if one.column.lower() in declared]
        if not own:
            return result
        explained = tuple(f"{misfit.column.lower()} is " for misfit in own)
        others = [fault for fault in result.details.get("faults", ()) if not fault.lower().startswith(explained)]
        faults = [misfit.message for misfit in own] + others
        return replace(
            result, status=Status.FAIL, message="; ".join(faults), observed=len(faults), details={"faults": faults}
        )

    def warn_of_unused(self) -> None:
        written = [(table, rule) for table in self._rulebook for rule in table.rules if not rule.is_default]
        used = {self._key(name) for table, rule in written for name in (table.name, *rule.tables())}
        for key in sorted(self._names.keys() - used):
            logger.warning("no rule reads the data given for %s; %s", self._names[key], suggestion(key, used, 10))


def _in_project(root: Path, env: str | None) -> list[Discovered]:
    """Return the tables that the project's sources have now, with what discovery has recorded of them."""
    from dq_assets.polling.discovery import list_tables
    from dq_assets.project.workspace import Workspace

    workspace = Workspace(root, refreshed=True, env=env)
    sources = [] if workspace.is_first_use else workspace.settings.source_names
    listed = [Discovered(name=name) for source in sources for name in list_tables(workspace, source)]
    return [*listed, *workspace.discovered.values()]


def _from_project(root: Path, env: str | None) -> Opener:
    # Imported here: checking files needs neither the store's libraries nor the lake's.
    from dq_assets.project.session import present_rows
    from dq_assets.project.workspace import Workspace

    workspace = Workspace(root, env=env)
    return lambda name, engine: present_rows(workspace, name)
