"""`dq_assets.check`: the rules as written, on data that the caller gives."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any

from dq_assets.audit.stateless import Opener, check_table
from dq_assets.catalogue.catalogue import Catalogue
from dq_assets.catalogue.loader import CatalogueLoader
from dq_assets.catalogue.settings import load_settings, settings_path
from dq_assets.engines.base import Engine
from dq_assets.model.clock import current_time
from dq_assets.model.errors import DataError, Place, Problem, RuleError
from dq_assets.model.relation import Relation
from dq_assets.model.result import Report, Result
from dq_assets.tables.files import open_data

PathLike = str | os.PathLike[str]


def check(
    rules: PathLike | Sequence[PathLike],
    data: Mapping[str, Any] | None = None,
    partition: date | str | None = None,
    now: datetime | None = None,
    engine: str = "duckdb",
    *,
    show_values: bool = False,
    progress: Callable[[str], None] = lambda table: None,
) -> Report:
    """Run the written rules, with their tier's severities and no default checks. Nothing is stored.

    `data` maps table names to a path, a glob or a frame; without it, the project's own tables are read.
    With `partition`, a table that has `partition_by` is judged on that partition's rows only.
    Raises RuleError if a rule file cannot be used.
    """
    paths = [Path(path) for path in ([rules] if isinstance(rules, str | os.PathLike) else rules)]
    catalogue = load_rules(paths)
    opener = _from_project(project_root(paths[0])) if data is None else _from_data(data, catalogue)
    now = current_time(now)
    results: list[tuple[Place, Result]] = []
    for table in catalogue:
        if written := [rule for rule in table.rules if not rule.is_default]:
            progress(table.name)
            found = check_table(
                table, written, opener, partition=partition, now=now, engine_name=engine, show_values=show_values
            )
            results += zip((rule.place for rule in written), found, strict=True)
    if not results:
        raise RuleError([Problem(Place(str(paths[0])), 'there is no rule to run; add one under "checks:"')])
    return Report(tuple(result for _, result in sorted(results, key=lambda pair: pair[0])))


def project_root(rules: Path) -> Path:
    """The nearest folder above the rules that is a project; its `dq.yaml` gives tiers and named sets."""
    folders = [rules.resolve(), *rules.resolve().parents]
    for inner, folder in zip([None, *folders], folders, strict=False):
        if settings_path(folder) or (inner and inner.name == "rules"):
            return folder
    return Path.cwd()


def load_rules(paths: Sequence[Path]) -> Catalogue:
    catalogue = CatalogueLoader(paths, Path.cwd(), load_settings(project_root(paths[0]))).load()
    catalogue.require_sound()
    return catalogue


def _from_data(data: Mapping[str, Any], catalogue: Catalogue) -> Opener:
    canonical = catalogue.settings.canonical
    given = {canonical(name).lower(): value for name, value in data.items()}

    def open_table(name: str, engine: Engine) -> Relation:
        key = canonical(name).lower()
        if key not in given:
            raise DataError(f"no data was given for {name}, only for: {', '.join(data) or 'nothing'}; add it")
        return open_data(canonical(name), given[key], engine)

    return open_table


def _from_project(root: Path) -> Opener:
    # Imported here: checking files needs neither the store's libraries nor the lake's.
    from dq_assets.workflows.session import open_existing
    from dq_assets.workflows.workspace import Workspace

    workspace = Workspace(root)
    return lambda name, engine: open_existing(workspace, name).rows()
