"""Shows that watching costs what changed: one new day of a long table against a short one, and an idle estate.

python benchmarks/watching.py FOLDER
"""

import sys
import time
from datetime import date, timedelta
from pathlib import Path
from statistics import median

import duckdb
import pyarrow as pa

import dq_assets

ROWS_A_DAY = 20_000
ESTATE = 3_000
RULES = """
table: shop.orders
tier: 1
checks:
  - not_null: [id, day]
  - range: {column: amount, min: 0}
  - matches: {column: code, regex: '[A-Z]-\\d+'}
  - unique: [day, id]
  - row_count: {min: 1}
"""


def day_of_rows(number: int, rows: int = ROWS_A_DAY) -> pa.Table:
    day = date(2025, 1, 1) + timedelta(days=number)
    query = "SELECT range AS id, $day AS day, range / 7 AS amount, 'A-' || range AS code FROM range($rows)"
    return duckdb.sql(query, params={"day": day, "rows": rows}).to_arrow_table()


def new_project(folder: Path) -> dq_assets.Project:
    (folder / "rules").mkdir(parents=True, exist_ok=True)
    project = dq_assets.Project(folder)
    project.catalog.create_namespace_if_not_exists("shop")
    return project


def seconds(project: dq_assets.Project, reports: int) -> float:
    start = time.perf_counter()
    if len(project.watch()) != reports:
        raise SystemExit(f"expected {reports} reports")
    return time.perf_counter() - start


def one_new_day(folder: Path, days: int) -> float:
    """The table has one commit for each day, as it would in use."""
    project = new_project(folder)
    (folder / "rules/orders.yaml").write_text(RULES)
    if not project.catalog.table_exists("shop.orders"):
        table = project.catalog.create_table("shop.orders", day_of_rows(0).schema)
        table.update_spec().add_identity("day").commit()
    table = project.catalog.load_table("shop.orders")
    while len(table.snapshots()) < days:
        table.append(day_of_rows(len(table.snapshots())))
    project.watch()
    times = []
    for _ in range(5):
        table.append(day_of_rows(len(table.snapshots())))
        times.append(seconds(dq_assets.Project(folder), 1))
    return median(times)


def idle_pass(folder: Path) -> float:
    """The data files are moved away for it, so it fails if it reads one."""
    project, rows = new_project(folder), day_of_rows(0, 10)
    for number in range(len(project.catalog.list_tables("shop")), ESTATE):
        project.catalog.create_table(f"shop.t{number}", rows.schema).append(rows)
    start = time.perf_counter()
    print(f"first audit of {len(project.watch()):,} tables: {time.perf_counter() - start:.0f} s")
    away = (folder / ".dq/lake").rename(folder / "away")
    try:
        return median(seconds(dq_assets.Project(folder), 0) for _ in range(5))
    finally:
        away.rename(folder / ".dq/lake")


def main(folder: Path) -> None:
    short, long = (one_new_day(folder / f"{days}-days", days) for days in (10, 365))
    print(f"one new day: {short:.3f} s after 10 days, {long:.3f} s after 365: {long / short:.2f} times")
    print(f"idle pass over {ESTATE:,} tables: {idle_pass(folder / 'estate'):.2f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
