"""Defines the sensor that notices other writers' commits, and the job that audits them."""

import json
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import timedelta
from math import ceil

import dagster as dg

from dq_assets.defs.build_sensor import TABLES_PER_RUN, UNFINISHED
from dq_assets.defs.jobs import failing_plainly, job_of
from dq_assets.model.clock import current_time
from dq_assets.model.errors import DqError
from dq_assets.model.names import TableName
from dq_assets.polling.passes import watch
from dq_assets.polling.poll import poll
from dq_assets.polling.turns import TICK_SECONDS
from dq_assets.project.workspace import Workspace

JOB = "dq_watch"
WATCHING_TAG = "dq/watching"
# Dagster abandons a tick after 60 s.
POLL_SECONDS = 25
MAX_UNFINISHED_RUNS = 3
MAX_TABLES_PER_RUN = 200
# A run whose machine died stays unfinished for ever. If it is only slow, the tables' locks keep two audits apart.
PRESUMED_DEAD = timedelta(minutes=30)


class WatchConfig(dg.Config):
    # Left empty in a run launched by hand, every table is looked at.
    tables: list[str] | None = None


def watch_definitions(workspace: Workspace, domains: Collection[str] | None) -> dg.Definitions:
    # A plain op and not the assets' checks, which exist only for the tables that Dagster has loaded.
    @dg.op(name="dq_audit_commits")
    def audit_commits(context: dg.OpExecutionContext, config: WatchConfig) -> None:
        with failing_plainly():
            done = watch(workspace.refresh(), only=config.tables, domains=domains)
        for outcome in done.outcomes:
            context.log.info(str(outcome))
        for source in done.busy:  # its tables stay due, and it becomes an incident if that lasts
            context.log.warning(done.faults[source])
        faults = [cause for subject, cause in done.faults.items() if subject not in done.busy]
        if WATCHING_TAG not in context.run.tags:  # the sensor may name a table that has been dropped since
            faults += _not_audited(workspace.refresh(), config.tables or (), domains)
        if faults:
            raise dg.Failure("; ".join(faults), allow_retries=False)

    job = job_of(audit_commits, JOB, "Audits new commits. dq_report shows them.")

    @dg.sensor(
        name="dq_commits",
        job=job,
        minimum_interval_seconds=TICK_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Audits tables that are new, have new commits, or whose freshness is due.",
    )
    def commits(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        deadline = time.monotonic() + POLL_SECONDS
        mine = {WATCHING_TAG: "all" if domains is None else json.dumps(sorted(domains))}
        runs = live_runs(context.instance, JOB)
        room = MAX_UNFINISHED_RUNS - sum(mine.items() <= run.tags.items() for run in runs)
        if room <= 0:
            return dg.SensorResult(skip_reason="Waiting for earlier audits to finish.")
        workspace.refresh().save_descriptions()
        found = poll(workspace, current_time(None), domains=domains, deadline=deadline, resume_at=context.cursor or "")
        faults = [f"{source} could not be asked: {cause}" for source, cause in found.faults.items()]
        for fault in faults:
            context.log.error(fault)
        for source, shortfall in found.shortfalls.items():
            context.log.warning(f"source {source}: {shortfall}")
        under_way = {TableName(name) for run in runs for name in _tables_of(run)}
        due = [one.name for one in found.due if TableName(one.name) not in under_way]
        requests = [
            dg.RunRequest(run_config=dg.RunConfig({audit_commits.name: WatchConfig(tables=tables)}), tags=mine)
            for tables in _shares(due, room)
        ]
        if faults and not requests and found.resume_at == (context.cursor or ""):
            raise dg.Failure("; ".join(faults))  # only now, since a failed tick loses its runs and its cursor
        waiting = "".join(f" {source} is still listing its tables." for source in found.unanswered)
        idle = None if requests else ("; ".join(found.busy.values()) or "No table has changed.") + waiting
        return dg.SensorResult(requests, skip_reason=idle, cursor=found.resume_at)

    return dg.Definitions(jobs=[job], sensors=[commits])


def live_runs(instance: dg.DagsterInstance, job: str) -> Sequence[dg.DagsterRun]:
    """Return the job's unfinished runs, apart from those that are presumed dead."""
    since = current_time(None) - PRESUMED_DEAD
    return instance.get_runs(dg.RunsFilter(job_name=job, statuses=UNFINISHED, updated_after=since))


def _not_audited(workspace: Workspace, tables: Iterable[str], domains: Collection[str] | None) -> Iterator[str]:
    """Yield why a pass leaves out any of these tables: it is unknown, closed, or in another domain."""
    for name in tables:
        try:
            table = workspace.rulebook.usable(name)
        except DqError as error:
            yield str(error)
            continue
        if domains is not None and table.domain not in domains:
            yield f'{table.name} is in the domain "{table.domain}"; launch {JOB} in the code location that has it'


def _tables_of(run: dg.DagsterRun) -> list[str]:
    ops = run.run_config.get("ops")
    steps = ops.values() if isinstance(ops, dict) else ()
    return [name for step in steps for name in step.get("config", {}).get("tables") or ()]


def _shares(due: list[str], room: int) -> list[list[str]]:
    """Split the tables among at most `room` runs, since each run has to load the definitions. The rest stay due."""
    size = min(max(ceil(len(due) / room), TABLES_PER_RUN), MAX_TABLES_PER_RUN)
    return [due[first : first + size] for first in range(0, len(due), size)][:room]
