"""Turns a project into a Dagster code location, through `build_definitions` or the `DataQuality` component."""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import dagster as dg

from dq_assets.builds.dagster_records import closed_definitions
from dq_assets.defs import adoption, builders, names, user_assets
from dq_assets.defs.alerting import alert_definitions
from dq_assets.defs.assets import built_asset, table_checks
from dq_assets.defs.build_sensor import build_sensor
from dq_assets.defs.existing.guard import guard_assets
from dq_assets.defs.loaded import LoadedTable, load_table
from dq_assets.defs.maintenance import cleanup_definitions, result_definitions
from dq_assets.defs.pinning import launched_with
from dq_assets.defs.report_sensor import report_sensor
from dq_assets.defs.specs import asset_spec
from dq_assets.defs.watch_sensor import watch_definitions
from dq_assets.model.collector import starting_up
from dq_assets.model.errors import DqError, Problem, RuleError, suggestion
from dq_assets.model.names import TableName
from dq_assets.project.workspace import Workspace
from dq_assets.rules.drafts import AssetDraft
from dq_assets.rules.rulebook import Rulebook
from dq_assets.rules.settings.services import RESULT_TABLES
from dq_assets.tables.duckdb_file.database import share

log = logging.getLogger("dq_assets")


def build_definitions(
    root: str | os.PathLike[str] = ".",
    existing: dg.Definitions | None = None,
    domains: Collection[str] | None = None,
    *,
    env: str | None = None,
) -> dg.Definitions:
    """Return every table as an asset with its checks, and the sensors. This needs neither the lake nor the store.

    `existing` are a user's own definitions: their assets keep their keys, get the checks of their tables, and are
    stopped while a table upstream is held.
    `domains` keeps only those domains' tables; holds still reach across code locations, through the store.
    `env` is the environment, by default that of `DQ_ENV`.
    """
    ours = _added_definitions(root, existing, domains, env)
    # A process for each step would load the definitions again for each table.
    return dg.Definitions.merge(existing or dg.Definitions(executor=dg.in_process_executor), ours)


@starting_up()
def _added_definitions(
    root: str | os.PathLike[str], existing: dg.Definitions | None, domains: Collection[str] | None, env: str | None
) -> dg.Definitions:
    """Return the assets, checks, jobs and sensors that we add, without those of `existing`."""
    domains = [domains] if isinstance(domains, str) else domains
    workspace = Workspace(os.fspath(root), domains=domains, env=env, excerpt=True)
    assets = user_assets.read_assets(existing) if existing else []
    workspace.add_to_excerpt(_named_by_code(workspace, assets))
    location = "all" if domains is None else ",".join(sorted(set(domains)))
    functions = _functions(workspace)
    function_drafts = [builder.draft for builder in functions.values()]
    workspace.declare(function_drafts)
    for resource in ((existing and existing.resources) or {}).values():
        if hasattr(resource, "connection_config"):  # a DuckDBResource
            share(resource)
    if _may_have_lost_rules(workspace, assets):
        workspace.recall_closed_tables()  # a table whose file is broken or lost must keep its asset and its gate
    by_table = adoption.tables_of(workspace, assets)
    user_assets.register(workspace.root, by_table)
    drafts: dict[str, AssetDraft] = {
        TableName(draft.name): draft for draft in adoption.asset_drafts(workspace, by_table, assets, location)
    }
    drafts |= {
        key: adoption.function_draft(workspace, one, drafts.get(key), location) for key, one in functions.items()
    }
    workspace.declare([*function_drafts, *drafts.values()])

    last_sound = closed_definitions(workspace)
    loaded: dict[str, LoadedTable] = {
        key: load_table(table, has_function=key in functions, last_sound=last_sound.get(key))
        for key, table in workspace.rulebook.tables.items()
        if domains is None or table.domain in domains
    }
    at_launch = launched_with(loaded, location)
    loaded |= at_launch
    specs = {key: table.spec for key, table in loaded.items()}
    rulebook = replace(
        workspace.rulebook, tables={**workspace.rulebook.tables, **{TableName(key): specs[key] for key in specs}}
    )
    built = {key: table for key, table in specs.items() if loaded[key].is_built}
    others = {key: table for key, table in specs.items() if key not in built}
    if not at_launch:  # a mistake that was made since the launch must not end a run of other tables
        _report_mistakes(workspace.rulebook, domains)
        if existing:
            adoption.require_known(workspace.rulebook, specs, built, by_table)
    sensors = [report_sensor(workspace, loaded, location)]
    sensors += [build_sensor(workspace, built, location)] if built else []
    recorded = [draft for key, draft in drafts.items() if key in loaded or key not in functions]
    sensors.append(adoption.record_sensor(workspace, recorded, location))
    declared = {asset.spec.key for asset in assets if asset.is_declared}
    external = [table for table in others.values() if names.asset_key(table.name) not in declared]
    ours = dg.Definitions(
        assets=[
            *(built_asset(workspace, rulebook, loaded[key], functions.get(key), drafts.get(key)) for key in built),
            *(asset_spec(table, rulebook, built=False) for table in external),
        ],
        asset_checks=[table_checks(workspace, loaded[key], drafts.get(key)) for key in others],
        sensors=sensors,
    )
    guard_assets(workspace, assets)
    taken = {asset.spec.key for asset in assets} | {names.asset_key(table.name) for table in workspace.rulebook}
    results = result_definitions(workspace, domains, taken)
    watching, alerting = watch_definitions(workspace, domains), alert_definitions(workspace)
    merged = dg.Definitions.merge(ours, watching, alerting, cleanup_definitions(workspace), results)
    workspace.end_excerpt()
    return merged


def _named_by_code(workspace: Workspace, assets: Sequence[user_assets.UserAsset]) -> Iterator[str]:
    """Yield the names that loading looks up, whichever domain they are in."""
    yield from (builder.draft.name for builder in builders.registered())
    yield from (name for asset in assets for name in adoption.possible_tables(workspace, asset))
    yield from (f"{workspace.settings.results.namespace}.{table}" for table in RESULT_TABLES)


def _may_have_lost_rules(workspace: Workspace, assets: Sequence[user_assets.UserAsset]) -> bool:
    """Return whether a file is broken, or an asset or an input has no file. Only then does loading read the store."""
    rulebook = workspace.rulebook
    inputs = (dependency.table for table in rulebook for dependency in table.depends_on)
    found = map(rulebook.find, {*inputs, *adoption.tables_of(workspace, assets)})
    return bool(rulebook.problems) or not all(found)


def _report_mistakes(rulebook: Rulebook, domains: Collection[str] | None) -> None:
    for problem in rulebook.all_problems():
        log.error("%s (its tables are closed until it is fixed)", problem)
    known = {table.domain for table in rulebook}
    for unknown in set(domains or ()) - known:
        message = f'no table is in the domain "{unknown}"; {suggestion(unknown, known)}'
        if not rulebook.problems:
            raise DqError(message)
        log.error("%s (a file that cannot be read may name it)", message)


def _functions(workspace: Workspace) -> dict[str, builders.Builder]:
    """Return the functions that build this project's tables: those in its folder, and those for a table it has."""
    found: dict[str, builders.Builder] = {}
    for builder in builders.registered():
        table = workspace.rulebook.find(builder.draft.name)
        if builder.lives_in(workspace.root) and table and table.query:
            message = f"{table.name} also has a query at {table.place}; keep the query or the function"
            raise RuleError([Problem(builder.draft.place, message)])
        if builder.lives_in(workspace.root) or (table and not table.query):
            found[workspace.settings.key_of(builder.draft.name)] = builder
    return found


class DataQuality(dg.Component, dg.Model, dg.Resolvable):
    """Adds data-quality checks and sensors.

    `root` is the folder with rules/, and `existing` lists the components or modules whose assets get checks.
    Both are relative to the folder of defs.yaml.
    """

    root: str = "."
    existing: list[str] | None = None
    domains: list[str] | None = None
    env: str | None = None

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        theirs = [context.build_defs((context.path / path).resolve()) for path in self.existing or ()]
        existing = dg.Definitions.merge(*theirs) if theirs else None
        return _added_definitions(context.path / self.root, existing, self.domains, self.env)
