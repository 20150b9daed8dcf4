"""Shows that a watch pass costs what changed: after many commits, in a long history, and when it ends holds.

python benchmarks/commits.py FOLDER [catch-up | history | holds]...

The tables are kept in FOLDER. Each timed pass starts from the same store, with a project that has read nothing yet.
"""

import gc
import logging
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

import duckdb
import pyarrow as pa
from one_day import copy_databases
from streaming import show_version, write_commits

import dq_assets

TABLE, START, ROWS, HOLDS = "shop.orders", datetime(2025, 1, 1, tzinfo=UTC), 10, 10
RULES = f"table: {TABLE}\ntier: 1\nowner: shop\nchecks:\n  - range: {{column: amount, min: 0, id: amount}}\n"
KEYED = RULES + "  - unique: id\n"


def orders(first: int, count: int, amount: str = "i % 100") -> pa.Table:
    query = f"SELECT i AS id, {amount} AS amount, md5(CAST(i AS TEXT)) AS token FROM range($1, $2) AS numbers(i)"
    return duckdb.sql(query, params=[first, first + count]).to_arrow_table()


def time_of(commit: int) -> datetime:
    return START + timedelta(hours=commit)


def project_with(folder: Path, rules: str) -> dq_assets.Project:
    (folder / "rules").mkdir(parents=True, exist_ok=True)
    (folder / "rules/orders.yaml").write_text(rules)
    return dq_assets.Project(folder)


def restore(folder: Path, saved: str) -> None:
    gc.collect()  # closes the connections to the databases that are about to be replaced
    copy_databases(folder / saved, folder / ".dq")


def save(folder: Path, name: str) -> None:
    gc.collect()
    copy_databases(folder / ".dq", folder / name)


def build_stream(folder: Path, versions: list[int], merge_every: int | None) -> None:
    if (folder / "built").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    catalog, rows = project_with(folder, RULES).catalog, orders(0, max(versions) * ROWS)
    catalog.create_namespace("shop")
    loads = ((time_of(number + 1), rows.slice(number * ROWS, ROWS)) for number in range(max(versions)))
    write_commits(catalog.create_table(TABLE, rows.schema), loads, versions, merge_every)
    save(folder, "built")


def fall_behind(folder: Path, rules: str, audited: int, newest: int) -> None:
    """Make `behind` a state in which one version of the table was audited, and the catalog has a newer one."""
    project, name = project_with(folder, rules), f"{'keyed' if rules == KEYED else 'plain'}-{audited}-{newest}"
    if not (folder / name).exists():
        restore(folder, "built")
        show_version(project.catalog, TABLE, audited)
        project.watch(time_of(audited))
        show_version(project.catalog, TABLE, newest)
        save(folder, name)
    copy_databases(folder / name, folder / "behind")


def seconds_of_pass(folder: Path, now: datetime | None, new_rows: int) -> float:
    restore(folder, "behind")
    start = time.perf_counter()
    (report,) = dq_assets.Project(folder).watch(now)
    took = time.perf_counter() - start
    if [(str(one.status), one.checked_rows) for one in report if one.id == "amount"] != [("pass", new_rows)]:
        raise SystemExit(f"expected {new_rows} good rows:\n{report}")
    return took


def catch_up(folder: Path) -> None:
    build_stream(folder, [1, 151, 1_501], merge_every=None)
    for commits in (150, 1_500):
        fall_behind(folder, KEYED, 1, commits + 1)
        took = median(seconds_of_pass(folder, time_of(commits + 1), commits * ROWS) for _ in range(3))
        print(f"catching up on {commits:,} commits: {took:.2f} s", flush=True)


def history(folder: Path) -> None:
    sizes = (10_000, 1_000, 365)
    build_stream(folder, [size + more for size in sizes for more in (0, 1)], merge_every=100)
    for size in sizes:
        figures = []
        for rules in (RULES, KEYED):
            fall_behind(folder, rules, size, size + 1)
            figures.append(median(seconds_of_pass(folder, time_of(size + 1), ROWS) for _ in range(3)))
        print(f"one commit after {size:,}: {figures[0]:.2f} s, and {figures[1]:.2f} s with a unique key", flush=True)
    start = time.perf_counter()
    subprocess.run([sys.executable, __file__, str(folder), "fresh", str(sizes[-1] + 1)], check=True)
    print(f"that process, with its start: {time.perf_counter() - start:.2f} s", flush=True)


def holds(folder: Path) -> None:
    for size in (200_000, 2_000_000):
        shutil.rmtree(folder, ignore_errors=True)
        project = project_with(folder, RULES)
        project.catalog.create_namespace("shop")
        table = project.catalog.create_table(TABLE, orders(0, 0).schema)
        table.append(orders(0, size))
        project.watch()
        for number in range(HOLDS):
            table.append(orders(size + number * ROWS, ROWS, "i % 2 - 1"))
            project.watch()
        table.delete("amount < 0")
        before, start = project.status(TABLE), time.perf_counter()
        dq_assets.Project(folder).watch()
        print(f"ending {HOLDS} holds on {size:,} rows: {time.perf_counter() - start:.2f} s", flush=True)
        if (before, after := project.status(TABLE)) != ("blocked", "healthy"):
            raise SystemExit(f"the table was {before}, and is {after}")


CASES: dict[str, Callable[[Path], None]] = {"catch-up": catch_up, "history": history, "holds": holds}

if __name__ == "__main__":
    logging.disable(logging.WARNING)  # with no channels, every alert is logged
    root, asked = Path(sys.argv[1]).resolve(), sys.argv[2:]
    if asked[:1] == ["fresh"]:
        dq_assets.Project  # noqa: B018 - imports the product before the clock starts
        print(f"the last of those in a new process: {seconds_of_pass(root, time_of(int(asked[1])), ROWS):.2f} s")
    else:
        for name in asked or CASES:
            CASES[name](root / name)
