"""Matches a user's assets with their tables, and saves what assets and functions declare for other processes."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import dagster as dg

from dq_assets.builds.dagster_records import forget_assets, save_assets
from dq_assets.defs.builders import Builder
from dq_assets.defs.user_assets import UserAsset, asset_of
from dq_assets.model.errors import MOST_HINTS, Place, Problem, RuleError, suggestion
from dq_assets.model.names import TableName
from dq_assets.model.records.discovered import AssetFacts, Discovered
from dq_assets.model.table import TableSpec
from dq_assets.model.values import table_name
from dq_assets.project.workspace import Workspace
from dq_assets.rules.discovery import DISCOVERED_FILE
from dq_assets.rules.drafts import AssetDraft
from dq_assets.rules.rulebook import Rulebook


def tables_of(workspace: Workspace, assets: Iterable[UserAsset]) -> dict[str, UserAsset]:
    """Return each asset by the name that its table has, or would have."""
    found: dict[str, tuple[str, UserAsset]] = {}
    # Of two assets for one table, that which declares and names it comes first.
    for asset in sorted(assets, key=lambda asset: (not asset.is_declared, not asset.table_name)):
        with suppress(ValueError):  # no table can have such a name
            name = _table_of(workspace, asset)
            found.setdefault(TableName(name), (name, asset))
    return dict(found.values())


def checked_table(workspace: Workspace, asset: UserAsset) -> TableSpec | None:
    """Return the asset's table, or None if the rules have none for it."""
    with suppress(ValueError):  # no table can have such a name
        return workspace.rulebook.find(_table_of(workspace, asset))
    return None


def possible_tables(workspace: Workspace, asset: UserAsset) -> list[str]:
    """Return each name by which a rule file may describe the asset's table."""
    with suppress(ValueError):  # no table can have such a name
        name = _full_name(workspace, asset)
        return [asset.name, name, name.partition(".")[2]]
    return []


def _full_name(workspace: Workspace, asset: UserAsset) -> str:
    return _in_a_source(workspace, asset) or table_name(asset.table_name or asset.name)


def _table_of(workspace: Workspace, asset: UserAsset) -> str:
    name, rulebook = _full_name(workspace, asset), workspace.rulebook
    if asset.table_name and name.count(".") == 2 and not (_in_a_source(workspace, asset) or rulebook.find(name)):
        # The first part is what their query engine calls the catalog.
        short = name.partition(".")[2]
        name = short if rulebook.find(short) or rulebook.find(asset.name) else name
    known = rulebook.find(name)
    return known.name if known else workspace.settings.canonical(name)


def _in_a_source(workspace: Workspace, asset: UserAsset) -> str | None:
    """Return the table's name if its metadata or its IO manager gives the database, and that is a source."""
    database, _, rest = table_name(asset.table_name).partition(".") if asset.table_name else ("", "", "")
    if asset.stored_as and not asset.table_name:
        database, rest = Path(asset.stored_as.database).stem, table_name(asset.stored_as.name)
    for name in workspace.settings.source_names if "." in rest else ():
        # DuckDB names a database after its file.
        path = source.path if (source := workspace.settings.sources.get(name)) and source.type == "duckdb" else None
        if database.lower() in (name.lower(), Path(os.path.expandvars(path or name)).stem.lower()):
            return f"{name}.{rest}"
    return None


def asset_drafts(
    workspace: Workspace, by_table: Mapping[str, UserAsset], assets: Sequence[UserAsset], location: str
) -> list[AssetDraft]:
    """Return what each asset that is a table declares about it. Other assets, such as files, get no checks."""
    rulebook = workspace.rulebook
    tables = {
        asset.spec.key: name
        for name, asset in by_table.items()
        if rulebook.find(name)
        or rulebook.find(asset.name)
        or (_in_a_source(workspace, asset) and workspace.settings.includes(name))
    }
    parents = {asset.spec.key: [dep.asset_key for dep in asset.spec.deps] for asset in assets}
    readers = defaultdict(list)
    for asset in assets:
        if asset.spec.key not in tables:
            for name in _unstopping(asset, parents, tables):
                readers[name].append(asset.name)
    drafts = []
    for name, asset in by_table.items():
        if (key := asset.spec.key) in tables:
            facts = AssetFacts(
                key=asset.name,
                location=location,
                options=asset.options(),
                parents=nearest_tables(key, parents, tables),
                readers=tuple(readers[name]),
                is_guarded=asset.is_guarded,
                built_with=_built_with(asset, tables),
                grain=asset.grain,
            )
            drafts.append(AssetDraft(name, Place(DISCOVERED_FILE), asset=facts))
    return drafts


def function_draft(workspace: Workspace, builder: Builder, theirs: AssetDraft | None, location: str) -> AssetDraft:
    """Return the lineage of a table that a function builds. `theirs` is given if a user's asset reads the table."""
    name, inputs = workspace.rulebook.known(builder.draft.name).name, builder.draft.options.depends_on or ()
    facts = theirs.asset if theirs else AssetFacts(key=name, location=location)
    # `parents` add to a file's lineage, and have no room for a window.
    windows = [{"table": one.table, "window": f"{one.window.total_seconds():.0f}s"} for one in inputs if one.window]
    options = facts.options | ({"depends_on": windows} if windows else {})
    parents = tuple(one.table for one in inputs)
    facts = facts.model_copy(update={"parents": parents, "options": options, "is_guarded": True})
    return AssetDraft(name, Place(DISCOVERED_FILE), asset=facts)


def _built_with(asset: UserAsset, tables: Mapping[dg.AssetKey, str]) -> tuple[str, ...]:
    """Return the tables upstream of an asset that its own step builds."""
    if asset.step is None or len(keys := asset.step.keys) == 1:
        return ()
    queue, seen = [asset.spec.key], {asset.spec.key}
    for child in queue:
        fresh = {dep.asset_key for dep in asset.step.get_asset_spec(child).deps if dep.asset_key in keys} - seen
        seen |= fresh
        queue += fresh
    return tuple(sorted(tables[key] for key in queue[1:] if key in tables))


def _unstopping(
    asset: UserAsset, parents: Mapping[dg.AssetKey, list[dg.AssetKey]], tables: Mapping[dg.AssetKey, str]
) -> tuple[str, ...]:
    """Return the tables that an asset reads, and whose holds cannot stop it."""
    return _built_with(asset, tables) if asset.is_guarded else nearest_tables(asset.spec.key, parents, tables)


def nearest_tables(
    key: dg.AssetKey, parents: Mapping[dg.AssetKey, list[dg.AssetKey]], tables: Mapping[dg.AssetKey, str]
) -> tuple[str, ...]:
    """Return the tables directly upstream of an asset, looking through assets that are not tables."""
    queue, seen = [key], {key}
    for child in queue:
        fresh = set(parents.get(child, ())) - seen
        seen |= fresh
        queue += fresh - tables.keys()
    return tuple(sorted(tables[one] for one in seen - {key} if one in tables))


def require_known(
    rulebook: Rulebook, tables: Mapping[str, TableSpec], built: Collection[str], by_table: Mapping[str, UserAsset]
) -> None:
    """Raise RuleError for a rule file whose table is no asset's, or for a table that would be built twice.

    Dagster would show a misspelt name as a new asset, and the real one would go unchecked. If the store knows which
    table the file was about, that table is closed instead, and the rest can load.
    """
    closed = [rulebook.remembered[key] for key in rulebook.remembered if key in rulebook.problems]
    problems, accounted_for = [], {path for description in closed for path in description.paths}
    for key, table in tables.items():
        asset = asset_of(table.name)
        if key in built and asset and asset.is_declared:
            message = f"{table.name} is built here, and is also your asset {asset.name}; keep one of the two"
            problems.append(Problem(table.place, message))
        elif not (key in built or asset or table.is_discovered or table.place.file in accounted_for):
            hint = _likely_asset(table, tables, by_table) if len(problems) < MOST_HINTS else "check its name."
            message = f'"{table.name}" is not the table of any asset; {hint} If no asset writes it, run dq discover.'
            problems.append(Problem(table.place, message))
    if problems:
        raise RuleError(problems)


def _likely_asset(table: TableSpec, tables: Mapping[str, TableSpec], by_table: Mapping[str, UserAsset]) -> str:
    meant = [name for name, one in by_table.items() if TableName(one.name) == TableName(table.name)]
    known = [*by_table, *(one.name for one in tables.values() if one.is_discovered)]
    return suggestion(meant[0] if meant else table.name, known, most_listed=10)


def save_drafts(workspace: Workspace, drafts: Iterable[AssetDraft]) -> None:
    """Save in the store what the drafts say about their tables, where that has changed."""
    changed = []
    for draft in drafts:
        known = workspace.discovered.get(TableName(draft.name)) or Discovered(name=draft.name, listed=False)
        facts, table = draft.asset, workspace.rulebook.find(draft.name)
        if table and table.place.file.endswith(".py"):  # with no file, other processes would take it for tier 3
            facts = facts.model_copy(update={"options": facts.options | {"tier": table.tier}})
        if known.asset != facts and workspace.settings.includes(draft.name):
            changed.append(known.model_copy(update={"asset": facts}))
    save_assets(workspace, changed)


def record_sensor(workspace: Workspace, drafts: Sequence[AssetDraft], location: str) -> dg.SensorDefinition:
    """Return the sensor that keeps the store up to date with what this code location's Python code declares."""

    @dg.sensor(
        name="dq_record_assets",
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Saves the lineage, owners and tiers that Python code declares, for other processes.",
    )
    def record_assets() -> dg.SkipReason:
        save_drafts(workspace.refresh(), drafts)
        forget_assets(workspace, location, {TableName(draft.name) for draft in drafts})
        return dg.SkipReason("The store is up to date.")

    return record_assets
