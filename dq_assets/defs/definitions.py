"""`dq_assets.build_definitions`: a project as a Dagster code location."""

import logging
import os
from collections.abc import Collection

import dagster as dg

from dq_assets.defs import builders
from dq_assets.defs.assets import built_asset, table_checks
from dq_assets.defs.build_sensor import build_sensor
from dq_assets.defs.report_sensor import report_sensor
from dq_assets.defs.specs import asset_spec
from dq_assets.model.errors import DqError, Problem, RuleError, suggestion
from dq_assets.workflows.workspace import Workspace

log = logging.getLogger("dq_assets")


def build_definitions(
    root: str | os.PathLike[str] = ".",
    existing: dg.Definitions | None = None,
    domains: Collection[str] | None = None,
) -> dg.Definitions:
    """Every table as an asset with its checks, and the sensors. It opens neither the lake nor the store.

    `domains` keeps only those domains' tables; holds still reach across code locations, through the store.
    """
    workspace = Workspace(os.fspath(root))
    functions = _functions(workspace)
    catalogue = workspace.catalogue
    for problem in catalogue.all_problems():
        log.error("%s (its tables are closed until it is fixed)", problem)
    known = {table.domain for table in catalogue}
    wanted = known if domains is None else {domains} if isinstance(domains, str) else set(domains)
    for unknown in wanted - known:
        raise DqError(f'no table is in the domain "{unknown}"; {suggestion(unknown, known)}')
    loaded = {key: table for key, table in catalogue.tables.items() if table.domain in wanted}
    built = {key: table for key, table in loaded.items() if table.query or key in functions}
    others = [table for key, table in loaded.items() if key not in built]
    location = ",".join(sorted(wanted)) if domains is not None else "all"
    ours = dg.Definitions(
        assets=[
            *(built_asset(workspace, table, functions.get(key)) for key, table in built.items()),
            *(asset_spec(table, catalogue, built=False) for table in others),
        ],
        asset_checks=[table_checks(workspace, table) for table in others],
        sensors=[report_sensor(workspace, loaded), *([build_sensor(workspace, built, location)] if built else [])],
        # A process for each step would load the definitions again for each table.
        executor=None if existing else dg.in_process_executor,
    )
    return dg.Definitions.merge(existing, ours) if existing else ours


def _functions(workspace: Workspace) -> dict[str, builders.Builder]:
    """The functions that build this project's tables: those in its folder, and those for a table in its rules."""
    found = {}
    for builder in builders.registered():
        table = workspace.catalogue.find(builder.draft.name)
        if builder.lives_in(workspace.root) and table and table.query:
            message = f"{table.name} also has a query at {table.place}; keep the query or the function"
            raise RuleError([Problem(builder.draft.place, message)])
        if builder.lives_in(workspace.root) or (table and not table.query):
            found[workspace.settings.canonical(builder.draft.name).lower()] = builder
    workspace.declare([builder.draft for builder in found.values()])
    return found
