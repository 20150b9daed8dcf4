"""3,000 Iceberg tables under a real Dagster daemon and code server: the idle CPU, then a new day in 300 of them.

python benchmarks/daemon.py FOLDER [IDLE_SECONDS]

The first use builds and audits the estate. Dagster is not shown those first audits. It needs Linux, for /proc.
"""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from multiprocessing import get_context
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pyarrow.compute as pc
from dagster._core.scheduler.instigation import InstigatorStatus
from watching import day_of_rows, new_project

import dq_assets
from dq_assets.builds.dagster_records import shown_up_to
from dq_assets.defs import names
from dq_assets.defs.build_sensor import UNFINISHED
from dq_assets.model.records.batch import Batch
from dq_assets.polling.discovery import discover
from dq_assets.polling.passes import watch
from dq_assets.project.workspace import Workspace

BIN = Path(sys.executable).parent
TABLES = [f"shop.t{number:04}" for number in range(3_000)]
CHANGED = TABLES[::10]
FAULTY = CHANGED[::10]
NEW_ROWS = 20_000
# Whole minutes, since the daemon fetches the definitions once a minute.
IDLE_SECONDS = 120
PATIENCE_SECONDS = 900
RULES = """table: {name}
partition_by: day
checks:
  - not_null: [id, day]
  - range: {{column: amount, min: 0}}
  - matches: {{column: code, regex: '[A-Z]-\\d+'}}
  - unique: [day, id]
"""


def create(folder: Path, tables: list[str]) -> None:
    catalog, rows = dq_assets.Project(folder).catalog, day_of_rows(0, 100)
    for name in (name for name in tables if not catalog.table_exists(name)):
        with catalog.create_table_transaction(name, rows.schema) as table:
            table.update_spec().add_identity("day").commit()
            table.append(rows)


def audit(folder: Path, tables: list[str]) -> None:
    watch(Workspace(folder).refresh(), only=tables)


def require_audited(folder: Path) -> None:
    with Workspace(folder).refresh().store.read() as records:
        if missed := [name for name in TABLES if records.states.get(name).audited_version is None]:
            raise SystemExit(f"{len(missed):,} tables were not audited, such as {missed[0]}")


def build(folder: Path) -> None:
    subprocess.run([BIN / "dq", "init", folder], check=True, stdout=subprocess.DEVNULL)
    new_project(folder)
    halves = [folder, folder], [TABLES[::2], TABLES[1::2]]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        list(pool.map(create, *halves))
        for name in TABLES:
            (folder / f"rules/{name}.yaml").write_text(RULES.format(name=name))
        discover(Workspace(folder).refresh())
        list(pool.map(audit, *halves))
    require_audited(folder)
    with closing(sqlite3.connect(folder / ".dq/store.db")) as store, store:
        store.execute("DELETE FROM events")
    (folder / "built").touch()


@contextmanager
def running(folder: Path, program: str, *arguments: str) -> Iterator[int]:
    with (folder / f"{program}.log").open("w") as log:
        environment = os.environ | {"DAGSTER_HOME": str(folder)}
        process = subprocess.Popen(
            [BIN / program, *arguments], cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield process.pid
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):  # it leads its own group, which has its runs
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def cpu_seconds(pid: int) -> float:
    """With that of its children that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}; see the logs in the folder")
        time.sleep(1)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Estate:
    def __init__(self, folder: Path, instance: dg.DagsterInstance) -> None:
        self.workspace, self.instance, self.began = Workspace(folder).refresh(), instance, time.time()

    def ticks(self) -> dict[str, list[float]]:
        """The seconds that each finished tick took, by sensor, with the daemon's writing of its events."""
        found: dict[str, list[float]] = {}
        for state in self.instance.all_instigator_state():
            for tick in self.instance.get_ticks(state.instigator_origin_id, state.selector_id, after=self.began):
                if tick.error:
                    raise SystemExit(f"a tick of {state.instigator_name} failed: {tick.error}")
                if tick.end_timestamp:
                    found.setdefault(state.instigator_name, []).append(tick.end_timestamp - tick.timestamp)
        return found

    def is_shown(self) -> bool:
        shown = shown_up_to(self.workspace) or 0
        with self.workspace.store.read() as records:
            return shown >= records.events.latest()

    def is_quiet(self) -> bool:
        has_ticked = self.ticks().keys() >= {"dq_commits", "dq_report", "dq_alerts", "dq_results"}
        return has_ticked and self.is_shown() and not self.instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))

    def has_settled(self) -> bool:
        """A new Dagster home first gets an event for each asset, from its freshness daemon."""
        newest = self.instance.event_log_storage.get_maximum_record_id
        before = newest()
        time.sleep(10)
        return self.is_quiet() and newest() == before

    @contextmanager
    def sensors_stopped(self) -> Iterator[None]:
        self._set_sensors(InstigatorStatus.STOPPED)
        try:
            yield
        finally:
            self._set_sensors(InstigatorStatus.DECLARED_IN_CODE)

    def _set_sensors(self, status: InstigatorStatus) -> None:
        for _ in range(2):  # a tick that is under way may write back the old status
            for state in self.instance.all_instigator_state():
                self.instance.update_instigator_state(state.with_status(status))
            time.sleep(2)

    def change(self) -> dict[str, str]:
        """Returns the new snapshots."""
        catalog, snapshots = dq_assets.Project(self.workspace.root).catalog, {}
        good = day_of_rows(len(catalog.load_table(CHANGED[0]).snapshots()), NEW_ROWS)
        bad = good.set_column(2, "amount", pc.subtract(good["amount"], pa.scalar(1.0)))
        for name in CHANGED:
            table = catalog.load_table(name)
            table.append(bad if name in FAULTY else good)
            snapshots[name] = str(table.metadata.current_snapshot_id)
        return snapshots

    def has_audited(self, snapshots: dict[str, str]) -> bool:
        with self.workspace.store.read() as records:
            return all(records.states.get(name).audited_version == one for name, one in snapshots.items())

    def require_right_verdicts(self) -> None:
        for name in CHANGED:
            with self.workspace.store.read() as records:
                batch: Batch | None = records.batches.get(records.states.get(name).last_batch_id or "")
                report = records.batches.report(batch.id if batch else "")
            table = self.workspace.rulebook.known(name)
            (in_range,) = (result for result in report if result.kind == "range")
            check_names = names.check_names(name, [rule.id for rule in table.rules])
            key = dg.AssetCheckKey(names.asset_key(name), check_names[in_range.id])
            record = self.instance.get_latest_asset_check_evaluation_record(key)
            shown = record and record.evaluation
            found = (in_range.checked_rows, in_range.bad, isinstance(shown, dg.AssetCheckEvaluation) and shown.passed)
            if found != (NEW_ROWS, name in FAULTY, name not in FAULTY) or not batch or batch.id not in repr(shown):
                raise SystemExit(f"{name} has {in_range}, and Dagster shows {shown}")
        since = datetime.fromtimestamp(self.began, UTC)
        if failed := self.instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], created_after=since)):
            raise SystemExit(f"a run of {failed[0].job_name} failed")


def idle_cpu(server: int, daemon: int, seconds: float) -> str:
    before = cpu_seconds(server), cpu_seconds(daemon)
    time.sleep(seconds)
    shares = [(cpu_seconds(pid) - at) / seconds for pid, at in zip((server, daemon), before, strict=True)]
    return f"{sum(shares):.1%} of a core over {seconds:.0f} s (code server {shares[0]:.1%}, daemon {shares[1]:.1%})"


def measure(estate: Estate, server: int, daemon: int, idle_seconds: float) -> None:
    wait_for("a quiet estate", estate.has_settled)
    print(f"quiet after {time.time() - estate.began:.0f} s")
    print(f"idle: {idle_cpu(server, daemon, idle_seconds)}")
    with estate.sensors_stopped():
        print(f"  of which Dagster's own, with our sensors stopped: {idle_cpu(server, daemon, idle_seconds / 2)}")
    start = time.monotonic()
    snapshots = estate.change()
    print(f"from the first commit: {len(snapshots)} tables written after {time.monotonic() - start:.0f} s")
    wait_for("the audits", lambda: estate.has_audited(snapshots))
    print(f"  all verdicts in the store after {time.monotonic() - start:.0f} s")
    wait_for("Dagster to show them", estate.is_shown)
    print(f"  all shown in Dagster after {time.monotonic() - start:.0f} s")
    wait_for("a quiet estate", estate.is_quiet)
    for sensor, seconds in sorted(estate.ticks().items()):
        print(f"longest of {len(seconds)} ticks of {sensor}: {max(seconds):.1f} s")
    estate.require_right_verdicts()


def main(folder: Path, idle_seconds: float) -> None:
    if not (folder / "built").exists():
        build(folder)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (folder / "served.yaml").write_text(
        f"load_from: [grpc_server: {{host: 127.0.0.1, port: {port}, location_name: dq}}]"
    )
    serve = ("api", "grpc", "--host", "127.0.0.1", "--port", str(port), "--python-file", "definitions.py")
    with ExitStack() as stack:
        estate = Estate(folder, stack.enter_context(dg.DagsterInstance.from_config(str(folder))))
        server = stack.enter_context(running(folder, "dagster", *serve, "--location-name", "dq"))
        wait_for("the code server", lambda: is_listening(port))
        daemon = stack.enter_context(running(folder, "dagster-daemon", "run", "--workspace", "served.yaml"))
        measure(estate, server, daemon, idle_seconds)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), float(sys.argv[2]) if len(sys.argv) > 2 else IDLE_SECONDS)
