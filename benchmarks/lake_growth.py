"""Work on the lake at a usual size and at ten times that, to show what grows faster than its job.

python benchmarks/lake_growth.py FOLDER [SCENARIO[=SIZE]...]

Each scenario changes its table, so it is built afresh.
"""

import logging
import resource
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow as pa
from deltalake import write_deltalake
from streaming import show_version, write_commits

import dq_assets

TABLE, START = "shop.orders", datetime(2025, 1, 1, tzinfo=UTC)
APPEND = "write: append\n"


@contextmanager
def timed(name: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"{name:56} {time.perf_counter() - wall:6.2f} s ({time.process_time() - cpu:.2f} s of CPU)", flush=True)


def project_with(folder: Path, rules: str) -> dq_assets.Project:
    (folder / "rules").mkdir(parents=True, exist_ok=True)
    (folder / "rules/orders.yaml").write_text(f"table: {TABLE}\ntier: 1\nowner: shop\n{rules}")
    return dq_assets.Project(folder)


def orders(first: int, count: int, seconds_apart: float = 1, every: int = 1) -> duckdb.DuckDBPyRelation:
    return duckdb.sql(f"""
        SELECT i AS id, TIMESTAMP '2025-01-01' + to_seconds(i * {seconds_apart}) AS placed,
            hash(i) % 10000 / 100 AS amount, ['new', 'paid', 'sent'][CAST(hash(i, 1) % 3 AS INT) + 1] AS state,
            if(hash(i, 2) % 10 > 0, 'A-' || hash(i, 3) % 50000, NULL) AS code
        FROM range({first}, {first + count * every}, {every}) AS numbers(i)
    """)


def publish(project: dq_assets.Project, rows: duckdb.DuckDBPyRelation | Path, hours: float | None = None) -> str:
    data: pa.Table | Path = rows if isinstance(rows, Path) else rows.to_arrow_table()
    outcome = project.publish(TABLE, data, now=None if hours is None else START + timedelta(hours=hours))
    if not outcome.published:
        raise SystemExit(f"held: {outcome.batch.held_for}")
    return outcome.batch_id


def snapshots(folder: Path, size: int) -> None:
    project = project_with(folder, APPEND + "checks:\n  - unique: id\n")
    rows, earlier = orders(0, size * 100).to_arrow_table(), size - 2
    project.catalog.create_namespace("shop")
    loads = ((START + timedelta(hours=number), rows.slice(number * 100, 100)) for number in range(earlier))
    write_commits(project.catalog.create_table(TABLE, rows.schema), loads, [earlier], merge_every=100)
    show_version(project.catalog, TABLE, earlier)
    batches = [publish(project, orders(number * 100, 100), number) for number in range(earlier, size)]
    with timed(f"{size:,} snapshots: publish"):
        publish(dq_assets.Project(folder), orders(size * 100, 100), size)
    project.catalog.load_table(TABLE).append(orders((size + 1) * 100, 100).to_arrow_table())
    with timed(f"{size:,} snapshots: watch"):
        dq_assets.Project(folder).watch(START + timedelta(hours=size + 1))
    with timed(f"{size:,} snapshots: explain"):
        dq_assets.Project(folder).explain(TABLE, {"id": 150})
    with timed(f"{size:,} snapshots: rollback"):
        dq_assets.Project(folder).rollback(TABLE, batches[-2], force=True)


def partitions(folder: Path, size: int) -> None:
    checks = "checks:\n  - row_count: {min: 1}\n  - aggregate: {metric: AVG(amount), min: 0}\n  - unique: id\n"
    project = project_with(folder, f"{APPEND}partition_by: placed\n{checks}")
    for name, first in (("a new table", 0), ("filled partitions", 1)):
        with timed(f"an append to {size} days of {name}"):
            publish(project, orders(first, size * 1_000, 43.2, every=2), size * 24)
    with timed(f"a backtest of {size} days"):
        project.backtest(TABLE, days=size, now=START + timedelta(days=size + 1))


def hours(folder: Path, size: int) -> None:
    project = project_with(folder, APPEND + "partition_by: {column: placed, grain: hour}\n")
    publish(project, orders(0, size * 100, 36), size)
    with timed(f"24 hourly partitions after {size}"):
        publish(project, orders(size * 100, 2_400, 36), size + 24)


def merge(folder: Path, size: int) -> None:
    rules = "partition_by: {column: placed, grain: month}\nchecks:\n  - unique: id\n"
    project = project_with(folder, APPEND + rules)
    publish(project, orders(0, size, 10))
    project = project_with(folder, "write: {merge: [id]}\n" + rules)
    with timed(f"a merge of 10,000 recent keys into {size:,} rows"):
        publish(project, orders(size - 5_000, 10_000, 10))


def quarantine(folder: Path, size: int) -> None:
    rules = APPEND + "checks:\n  - range: {column: amount, min: LEAST}\n    severity: quarantine\n"
    with timed(f"{size:,} rows, 0.5% quarantined"):
        publish(project_with(folder, rules.replace("LEAST", "0.5")), orders(0, size))
    with timed("their replay"):
        project_with(folder, rules.replace("LEAST", "0")).replay(TABLE)


def parquet(folder: Path, size: int) -> None:
    project, path = project_with(folder, APPEND), folder / "orders.parquet"
    orders(0, size).write_parquet(str(path))
    with timed(f"{size:,} rows from Parquet"):
        publish(project, path)
    print(f"peak memory of this process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024:,} MB")


def delta(folder: Path, size: int) -> None:
    project = project_with(folder, "checks:\n  - unique: id\n")
    (folder / "dq.yaml").write_text("sources:\n  lake: {type: delta, path: ./tables}\n")
    project.workspace.open_store(create=True)
    for number in range(size + 1):
        if number == size:
            project.watch()
        write_deltalake(folder / "tables/shop/orders", orders(number * 10_000, 10_000).to_arrow_table(), mode="append")
    with timed(f"a watch pass over Delta commit {size + 1}"):
        (_,) = dq_assets.Project(folder).watch()


def duckdb_file(folder: Path, size: int) -> None:
    project = project_with(folder, APPEND + "checks:\n  - unique: id\n")
    (folder / "dq.yaml").write_text("sources:\n  lake: {type: duckdb, path: shop.duckdb}\n")
    project.workspace.open_store(create=True)
    publish(project, orders(0, size))
    with timed(f"10,000 rows into a DuckDB file of {size:,}"):
        publish(project, orders(size, 10_000))


SCENARIOS: dict[str, tuple[Callable[[Path, int], None], int]] = {
    "parquet": (parquet, 2_000_000),
    "snapshots": (snapshots, 100),
    "partitions": (partitions, 36),
    "hours": (hours, 72),
    "delta": (delta, 36),
    "duckdb": (duckdb_file, 1_000_000),
    "merge": (merge, 500_000),
    "quarantine": (quarantine, 500_000),
}


def main(folder: Path, asked: list[str]) -> None:
    for name, _, given in (word.partition("=") for word in asked or SCENARIOS):
        scenario, usual = SCENARIOS[name]
        for size in [int(given)] if given else [usual, usual * 10]:
            shutil.rmtree(place := folder / f"{name}-{size}", ignore_errors=True)
            scenario(place, size)
            shutil.rmtree(place)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # with no channels, every alert is logged
    main(Path(sys.argv[1]), sys.argv[2:])
