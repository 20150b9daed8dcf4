"""Measures a local PostgreSQL source: the 30 checks beside Soda, the rows that one new day reads, and an idle pass.

python benchmarks/postgres.py FOLDER [checks|day|idle ...]
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import psycopg
import yaml
from checking import PEERS, output_of, peer_python, require_same
from datasets import MAKERS, dataset, tpch
from peers.clients import SCHEMA

import dq_assets

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.services.postgres import USER, Postgres, postgres_server

SCALE, REPEATS = 0.1, 3
ROWS_A_DAY, IDLE_TABLES = 1_644, 1_000
_EVENTS = f"""
    INSERT INTO events SELECT n, moment::date, moment, n % 100, (ARRAY['web', 'shop', 'phone'])[n % 3 + 1]
    FROM generate_series({{}} * {ROWS_A_DAY}, {{}} * {ROWS_A_DAY} - 1) n,
        LATERAL (SELECT current_date - 365 + interval '1 day' * n / {ROWS_A_DAY}) AS given(moment)"""
_EVENT_RULES = """
table: events
tier: 1
loaded_at: loaded_at
partition_by: day
checks:
  - not_null: [id, amount]
  - range: {column: amount, min: 0}
  - accepted_values: {column: channel, values: [web, shop, phone]}
"""


class Database:
    def __init__(self, server: Postgres, name: str) -> None:
        self._server, self.url = server, f"postgresql://{USER}@127.0.0.1:{server.port}/{name}"
        with psycopg.connect(self.url.removesuffix(name) + "postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")

    def run(self, statement: str) -> Any:
        """Runs it once all other sessions have ended, and so have reported their statistics."""
        others = "SELECT count(*) > 1 FROM pg_stat_activity WHERE datname = current_database() AND usesysid > 0"
        with psycopg.connect(self.url, autocommit=True) as connection:
            while connection.execute(others).fetchall()[0][0]:
                time.sleep(0.01)
            cursor = connection.execute(statement)
            return cursor.fetchall()[0][0] if cursor.description else None

    def load(self, name: str, parquet: str, csv: Path) -> None:
        rows = duckdb.read_parquet(parquet)
        columns = ", ".join(f"{column} {type_}" for column, type_ in zip(rows.columns, rows.types, strict=True))
        self.run(f"CREATE TABLE {name} ({columns})")
        rows.write_csv(str(csv), header=False)
        with psycopg.connect(self.url) as connection, connection.cursor().copy(f"COPY {name} FROM STDIN CSV") as copy:
            copy.write(csv.read_bytes())
        self.run(f"VACUUM ANALYZE {name}")

    def cpu_seconds(self) -> float:
        """The CPU time of the server's sessions and parallel workers that have ended. It needs Linux."""
        self.run("SELECT 1")
        fields = Path(f"/proc/{self._server.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def write_settings(self, folder: Path) -> None:
        (folder / "dq.yaml").write_text(yaml.safe_dump({"sources": {"db": {"type": "postgres", "url": self.url}}}))

    def project(self, folder: Path, rules: str = "") -> dq_assets.Project:
        self.write_settings(folder)
        (folder / "rules").mkdir()
        if rules:
            (folder / "rules/table.yaml").write_text(rules)
        project = dq_assets.Project(folder)
        project.workspace.open_store(create=True)
        return project

    def measure(self, title: str, work: Callable[[], object], table_rows: int = 0) -> None:
        read = "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0))::int8 FROM pg_stat_user_tables"
        scans = "SELECT sum(seq_scan + coalesce(idx_scan, 0))::int8 FROM pg_stat_user_tables"
        rows_before, scans_before, server = self.run(read), self.run(scans), self.cpu_seconds()
        began, used = time.perf_counter(), time.process_time()
        work()
        times = _times(time.perf_counter() - began, time.process_time() - used, self.cpu_seconds() - server)
        rows = self.run(read) - rows_before
        share = f" ({rows / table_rows:.2%} of the table)" if table_rows else ""
        print(f"{title:24} {times}, {self.run(scans) - scans_before:,} scans of {rows:,} rows{share}", flush=True)


def _times(wall: float, client: float, server: float) -> str:
    return f"{wall:6.2f} s, client {client:6.2f} CPU s, server {server:6.2f} CPU s"


def checks(database: Database, folder: Path, root: Path) -> None:
    MAKERS["lineitem-postgres"] = partial(tpch, scale=SCALE)
    data = dataset("lineitem-postgres", root)
    database.run(f"CREATE SCHEMA {SCHEMA}")
    for name, path in data.files.items():
        database.load(f"{SCHEMA}.{name}", path, folder / f"{name}.csv")
    database.write_settings(folder)
    (rules := folder / "ours.yaml").write_text(data.rules.read_text().replace("table: ", f"table: {SCHEMA}."))
    os.environ["BENCH_POSTGRES_URL"] = database.url
    soda = peer_python("soda-postgres", root)
    runners: dict[str, list[Any]] = {
        "ours": [sys.executable, PEERS / "run_cluster.py", "postgres", rules],
        "soda": [soda, PEERS / "run_soda_cluster.py", "postgres", shutil.copy(data.rules, folder)],
    }
    ours = None
    for name, command in runners.items():
        before = database.cpu_seconds()
        run = json.loads(output_of([*command, str(REPEATS)]).splitlines()[-1])
        server = (database.cpu_seconds() - before) / (REPEATS + 1)  # a runner's first run is not timed
        ours = ours or run
        require_same(ours["findings"], run["findings"], name)
        title, times = f"{len(run['findings'])} checks, {name}", _times(run["seconds"], run["cpu"], server)
        print(f"{title:24} {times} {run['seconds'] / ours['seconds']:5.1f}x", flush=True)


def day(database: Database, folder: Path, root: Path) -> None:
    database.run("CREATE TABLE events (id int, day date, loaded_at timestamptz, amount int, channel text)")
    database.run(_EVENTS.format(0, 364) + "; CREATE INDEX ON events (loaded_at)")
    database.run("VACUUM ANALYZE events")
    project = database.project(folder, _EVENT_RULES)
    database.measure("first pass", project.watch, 364 * ROWS_A_DAY)
    database.run(_EVENTS.format(364, 365))
    database.measure("one new day of 365", project.watch, 365 * ROWS_A_DAY)


def idle(database: Database, folder: Path, root: Path) -> None:
    database.run("; ".join(f"CREATE TABLE t{number} AS SELECT 1 AS id" for number in range(IDLE_TABLES)))
    project = database.project(folder)
    database.measure(f"first pass, {IDLE_TABLES:,} tables", project.watch)
    database.run("CREATE TABLE other (); DROP TABLE other")  # so that something has committed
    database.measure(f"idle pass, {IDLE_TABLES:,} tables", project.watch)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (checks, day, idle)}
    with postgres_server() as started:
        for chosen in sys.argv[2:] or parts:
            with TemporaryDirectory() as work:
                parts[chosen](Database(started, chosen), Path(work), Path(sys.argv[1]).resolve())
