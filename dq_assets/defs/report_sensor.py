"""The sensor that shows in Dagster what happened outside its runs: publishes, releases, discards and rollbacks."""

from collections.abc import Iterator, Mapping

import dagster as dg

from dq_assets.defs import names, verdicts
from dq_assets.defs.partitions import dagster_key
from dq_assets.model.batch import BatchState, Outcome
from dq_assets.model.table import TableSpec
from dq_assets.store.events import Event
from dq_assets.store.store import Records
from dq_assets.workflows.workspace import Workspace

# The daemon writes about 60 of Dagster's events a second, and one of ours makes about ten.
EVENTS_PER_TICK = 100
AssetEvent = dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation


def report_sensor(workspace: Workspace, loaded: Mapping[str, TableSpec]) -> dg.SensorDefinition:
    @dg.sensor(
        name="dq_report",
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Shows publishes, results and holds that came about outside Dagster's runs.",
    )
    def report(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        # Dagster keeps this cursor, so it moves only if the events were taken.
        shown, cursor = new_asset_events(workspace.refresh(), loaded, int(context.cursor or 0))
        return dg.SensorResult(asset_events=shown, cursor=str(cursor))

    return report


def new_asset_events(
    workspace: Workspace, loaded: Mapping[str, TableSpec], cursor: int
) -> tuple[list[AssetEvent], int]:
    shown: list[AssetEvent] = []
    gates: dict[str, bool] = {}
    with workspace.store.read() as records:
        if cursor > records.events.latest():  # the store was restored or started anew
            cursor = 0
        reported: set[str | None] = set()
        for event in records.events.after(cursor, EVENTS_PER_TICK * 50):
            if len(shown) >= EVENTS_PER_TICK * 10:
                break
            cursor = event.number
            if table := loaded.get(event.table):
                gates[event.table] = gates.get(event.table, False) or event.run_id is None
                if event.run_id is None:
                    shown += _shown(workspace, records, table, event, with_results=event.batch_id not in reported)
                    reported.add(event.batch_id)
        for name, outside_runs in gates.items():
            # A run shows another partition's hold as a warning, so as not to stop its dependants; it is red again here.
            if (holds := records.holds.open(name)) or outside_runs:
                shown.append(verdicts.gate_evaluation(loaded[name], holds).runless())
    return shown, cursor


def _shown(
    workspace: Workspace, records: Records, table: TableSpec, event: Event, *, with_results: bool
) -> Iterator[AssetEvent]:
    batch = records.batches.get(event.batch_id) if event.batch_id else None
    if event.kind == "changed":
        metadata = verdicts.batch_metadata(batch) if batch else {}
        partition = dagster_key(table, event.partition)
        yield dg.AssetMaterialization(names.asset_key(table.name), metadata=metadata, partition=partition)
    if batch and with_results and batch.state is not BatchState.ABANDONED:
        outcome = Outcome(batch, records.batches.report(batch.id))
        current = workspace.catalogue.find(table.name) or table
        yield from (one.runless() for one in verdicts.rule_evaluations(table, current, outcome, stops=True))
