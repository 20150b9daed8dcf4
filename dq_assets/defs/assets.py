"""Defines the Dagster step of each table, which builds the table through the gate or only checks it."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import dagster as dg

from dq_assets.builds.build import build
from dq_assets.builds.dagster_records import note_refused_run, row_count
from dq_assets.defs import names
from dq_assets.defs.adoption import save_drafts
from dq_assets.defs.builders import BuildContext, Builder
from dq_assets.defs.evaluations import TableChecks
from dq_assets.defs.jobs import failing_plainly
from dq_assets.defs.loaded import LoadedTable
from dq_assets.defs.materializations import batch_metadata
from dq_assets.defs.partitions import partitions_covered, run_window
from dq_assets.defs.specs import asset_spec, check_specs
from dq_assets.defs.verdicts import ERROR, WARN, Evaluation
from dq_assets.model.errors import BlockedError, RuleError
from dq_assets.model.partition import WHOLE
from dq_assets.model.records.batch import Outcome
from dq_assets.model.result import objection
from dq_assets.project.workspace import Workspace
from dq_assets.rules.drafts import AssetDraft
from dq_assets.rules.rulebook import Rulebook
from dq_assets.status.reader import reading_status
from dq_assets.watch.requested_audit import audit_on_request

Context = dg.AssetExecutionContext | dg.AssetCheckExecutionContext


def built_asset(
    workspace: Workspace, rulebook: Rulebook, table: LoadedTable, builder: Builder | None, draft: AssetDraft | None
) -> dg.AssetsDefinition:
    """Return the asset of a table that we build. Its dependencies come from `rulebook`, as it was when loaded."""
    spec = asset_spec(table.spec, rulebook, built=True)

    def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
        function = (lambda inputs: builder(BuildContext(inputs, context))) if builder else None
        save_drafts(workspace, [draft] if draft else [])
        outcome = build(workspace, table.name, _partition(context, table), function, run_id=context.run.run_id)
        checks = _selected(context, workspace, table, outcome, stops=not outcome.published)
        context.log.info(str(outcome))
        if outcome.published:
            rows = row_count(workspace, table.name, outcome.batch.version)
            with reading_status(workspace) as reader:
                metadata = batch_metadata(reader, workspace.rulebook.known(table.name), outcome.batch, rows)
            yield dg.MaterializeResult(asset_key=spec.key, metadata=metadata, check_results=checks)
            return
        yield from checks
        if not any(check.check_name == names.GATE for check in checks):
            raise dg.Failure(str(outcome), allow_retries=False)  # a run that left the checks out must still fail

    @dg.multi_asset(name=names.op_name(table.name), specs=[spec], check_specs=check_specs(table), can_subset=True)
    def build_table(context: dg.AssetExecutionContext) -> Iterator[Any]:
        is_selected = spec.key in context.selected_asset_keys
        work = materialize(context) if is_selected else _check_only(context, workspace, table)
        yield from _explaining_refusals(context, workspace, table, work)

    return build_table


def table_checks(workspace: Workspace, table: LoadedTable, draft: AssetDraft | None) -> dg.AssetChecksDefinition:
    """Return the checks of a table that someone else writes. `draft` is what their asset declares, if any."""

    def audit(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        from dq_assets.builds.written import judge_written  # loading definitions must not pay for PyIceberg

        current = workspace.rulebook.usable(table.name)
        covered = partitions_covered(current, context.run)
        record = context.instance.get_run_record_by_id(context.run.run_id) if current.audit_branch else None
        began = record.create_timestamp if record else None
        outcome = judge_written(workspace, current, covered, context.run.run_id, began)
        save_drafts(workspace, [draft] if draft else [])
        read = {WHOLE, *(partition.key for partition in covered or ())}
        with reading_status(workspace) as reader:
            checks = TableChecks(workspace, reader, table)
            # The holds decide, not this outcome: the sensor may have found the fault first, or someone released it.
            stops = any(covered is None or hold.partition in read for hold in checks.holds)
            evaluations = checks.of_run(outcome, stops=stops)
        yield from _in_run(context, evaluations)

    @dg.multi_asset_check(name=names.op_name(table.name), specs=check_specs(table), can_subset=True)
    def check_table(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        yield from _explaining_refusals(context, workspace, table, audit(context))

    return check_table


def _explaining_refusals(
    context: Context, workspace: Workspace, table: LoadedTable, work: Iterator[Any]
) -> Iterator[Any]:
    """Do the work under today's rules. If the table is closed or stopped, its gate says why before the step fails."""
    with failing_plainly():
        try:
            workspace.refresh()
            yield from work
        except (BlockedError, RuleError) as error:
            gate = dg.AssetCheckKey(names.asset_key(table.name), names.GATE)
            severity = WARN if isinstance(error, BlockedError) else ERROR
            yield from _in_run(context, [Evaluation(gate, False, severity, str(error), {})])
            note_refused_run(workspace, table.name, context.run.run_id)
            raise


def _check_only(context: Context, workspace: Workspace, table: LoadedTable) -> Iterator[dg.AssetCheckResult]:
    outcome = audit_on_request(workspace, table.name, _partition(context, table), context.run.run_id)
    enforced = workspace.rulebook.known(table.name).mode == "enforce"
    stops = enforced and any(objection(result) for result in outcome.report)
    yield from _selected(context, workspace, table, outcome, stops=stops)


def _partition(context: Context, table: LoadedTable) -> datetime | None:
    """Return when the run's partition starts, or None if the run is for the whole table."""
    window = run_window(table.spec, context.run)
    return window.start if window else None


def _selected(
    context: Context, workspace: Workspace, table: LoadedTable, outcome: Outcome, *, stops: bool
) -> list[dg.AssetCheckResult]:
    """Return the results of the checks that the run selected."""
    with reading_status(workspace) as reader:
        checks = TableChecks(workspace, reader, table)
        this_partition_held = any(hold.partition in (WHOLE, *outcome.batch.partitions) for hold in checks.holds)
        # A run for no partition cannot know what its dependants read; each of them asks the store.
        in_the_way = this_partition_held and (not table.spec.partition_by or "dagster/partition" in context.run.tags)
        # A run of checks alone has no dependant that an error could stop by mistake.
        only_checks = bool(context.run.asset_check_selection) and not context.run.asset_selection
        stops = stops or in_the_way or (only_checks and bool(checks.holds))
        return _in_run(context, checks.of_run(outcome, stops=stops))


def _in_run(context: Context, evaluations: Iterable[Evaluation]) -> list[dg.AssetCheckResult]:
    return [evaluation.in_run() for evaluation in evaluations if evaluation.key in context.selected_asset_check_keys]
