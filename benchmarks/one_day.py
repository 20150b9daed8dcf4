"""One new day of a 365-day table, watched and published, against a check of the whole table by the same rules.

python benchmarks/one_day.py FOLDER [ROWS_A_DAY]

The table has one commit for each day, by default of 200,000 rows. Each run starts from the same store and catalog.
"""

import gc
import shutil
import sys
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from statistics import median

import duckdb
import pyarrow as pa
from pyiceberg import manifest

import dq_assets
from dq_assets.model.result import Report

DAYS, CUSTOMERS, RUNS = 365, 100_000, 3
ROWS_A_DAY = int(sys.argv[2]) if __name__ == "__main__" and sys.argv[2:] else 200_000
FIRST_DAY = date(2025, 1, 1)
NOW = datetime(2026, 1, 2, 6, tzinfo=UTC)
KEYS = {"growing keys": "id", "random keys": "token"}
RULES = """
table: shop.orders
tier: 1
owner: shop
partition_by: day
write: append
checks:
  - not_null: [id, day, customer]
  - range: {column: amount, min: 0}
  - matches: {column: code, regex: '[A-Z]-\\d+'}
  - references: {column: customer, table: shop.customers, to: id}
  - unique: KEY
  - row_count: {min: 1}
"""


def day_of_rows(number: int) -> pa.Table:
    query = """
        SELECT i AS id, CAST(hash(i) >> 1 AS BIGINT) AS token, $day AS day,
            CAST(hash(i, 1) % $customers AS BIGINT) AS customer, hash(i, 2) % 10000 / 100 AS amount,
            'A-' || hash(i, 3) % 50000 AS code
        FROM range($first, $first + $rows) AS numbers(i)
    """
    day = FIRST_DAY + timedelta(days=number)
    params = {"day": day, "first": number * ROWS_A_DAY, "rows": ROWS_A_DAY, "customers": CUSTOMERS}
    return duckdb.sql(query, params=params).to_arrow_table()


def copy_databases(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for path in target.glob("*.db*"):
        path.unlink()
    for path in source.glob("*.db*"):
        shutil.copy(path, target)


def build(folder: Path) -> None:
    (folder / "rules").mkdir(parents=True, exist_ok=True)
    catalog = dq_assets.Project(folder).catalog
    catalog.create_namespace("shop")
    customers = pa.table({"id": range(CUSTOMERS)})
    catalog.create_table("shop.customers", customers.schema).append(customers)
    table = catalog.create_table("shop.orders", day_of_rows(0).schema)
    table.update_spec().add_identity("day").commit()
    for number in range(DAYS):
        table.append(day_of_rows(number))
    copy_databases(folder / ".dq", folder / "built")


def seconds(folder: Path, key: str, work: Callable[[dq_assets.Project], Report], *, append: bool) -> float:
    gc.collect()  # closes the connections to the databases that are about to be replaced
    copy_databases(folder / key, folder / ".dq")
    if append:
        dq_assets.Project(folder).catalog.load_table("shop.orders").append(day_of_rows(DAYS))
    manifest.clear_manifest_cache()
    start = time.perf_counter()
    report = work(dq_assets.Project(folder))
    took = time.perf_counter() - start
    verdicts = {str(result.status) for result in report if result.kind in ("unique", "references", "matches")}
    if verdicts != {"pass"}:
        raise SystemExit(f"unexpected findings:\n{report}")
    return took


def main(folder: Path) -> None:
    if not (folder / "built").exists():
        build(folder)
    rows = day_of_rows(DAYS)
    for name, key in KEYS.items():
        (folder / "rules/orders.yaml").write_text(RULES.replace("KEY", key))
        if not (folder / key).exists():
            copy_databases(folder / "built", folder / ".dq")
            dq_assets.Project(folder).watch(NOW - timedelta(days=1))
            gc.collect()
            copy_databases(folder / ".dq", folder / key)
        whole = seconds(folder, key, lambda project: dq_assets.check(folder / "rules", now=NOW), append=True)
        watch = median(seconds(folder, key, lambda project: project.watch(NOW)[-1], append=True) for _ in range(RUNS))
        publish = median(
            seconds(folder, key, lambda project: project.publish("shop.orders", rows, now=NOW).report, append=False)
            for _ in range(RUNS)
        )
        print(
            f"{name}: whole table {whole:.2f} s; watch {watch:.3f} s ({whole / watch:.1f} times faster); "
            f"publish {publish:.3f} s ({whole / publish:.1f} times faster)",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1], str(ROWS_A_DAY)))
