"""A gated publish of a million rows, with default checks and profile, against a bare PyIceberg write of them.

python benchmarks/publishing.py FOLDER [WORD...]

Only the cases whose name has every word are run, like `wide pandas`. The default is `narrow arrow partitioned`,
and `all` runs all twenty.
"""

import shutil
import sys
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import dq_assets

ROWS, PAST_DAYS, RUNS = 1_000_000, 30, 3
FIRST_DAY = date(2026, 1, 1)
NUMBERS = ["draw(i, {}, 1000)", "draw(i, {}, 10000000) / 997", "draw(i, {}, 1000000000)"]
TEXT = ["['view', 'click', 'buy', 'refund'][draw(i, {}, 4) + 1]", "'user-' || draw(i, {}, 400000)", "md5(i || '{}')"]
SHAPES = {
    "narrow numbers": NUMBERS,
    "narrow text": TEXT,
    "narrow mixed": NUMBERS + TEXT,
    "wide numbers": NUMBERS * 16,
    "wide mixed": (NUMBERS + TEXT) * 8,
}


def rows_of(folder: Path, shape: str) -> pa.Table:
    path = folder / f"{shape}.parquet"
    if not path.exists():
        with duckdb.connect() as connection:
            connection.execute("CREATE MACRO draw(i, salt, n) AS CAST(hash(i, salt) % n AS BIGINT)")
            values = ", ".join(f"{value.format(number)} AS c{number}" for number, value in enumerate(SHAPES[shape]))
            connection.sql(f"SELECT i AS id, {values} FROM range({ROWS}) AS numbers(i)").write_parquet(str(path))
    return pq.read_table(path)


def on_day(rows: pa.Table, number: int) -> pa.Table:
    return rows.append_column("day", pa.repeat(FIRST_DAY + timedelta(days=number), len(rows)))


def timed(work: Callable[..., object], *arguments: Any) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu


class Case:
    def __init__(self, folder: Path, tier: int, partitioned: bool) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "rules").mkdir(parents=True)
        layout = "partition_by: day\n" if partitioned else ""
        for number in range(RUNS):
            rules = f"table: shop.gated{number}\ntier: {tier}\nowner: shop\nwrite: append\n{layout}"
            (folder / f"rules/gated{number}.yaml").write_text(rules)
        self.project, self._partitioned = dq_assets.Project(folder), partitioned
        self.project.catalog.create_namespace("shop")
        self.project.watch()

    def gated(self, table: int, frame: Any, day: int) -> None:
        now = datetime.combine(FIRST_DAY + timedelta(days=day + 1), datetime.min.time(), UTC)
        batch = self.project.publish(f"shop.gated{table}", frame, now=now).batch
        if batch.published_rows != len(frame):
            raise SystemExit(f"the batch was not published whole: {batch.held_for}")

    def bare(self, table: int, frame: Any, day: int) -> None:
        rows = frame if isinstance(frame, pa.Table) else pa.Table.from_pandas(frame, preserve_index=False)
        catalog, name = self.project.catalog, f"shop.bare{table}"
        if day:
            catalog.load_table(name).append(rows)
            return
        with catalog.create_table_transaction(name, rows.schema) as transaction:
            if self._partitioned:
                with transaction.update_spec() as spec:
                    spec.add_identity("day")
            transaction.append(rows)

    def compare(self, name: str, steps: list[tuple[int, Any, int]]) -> None:
        times = [(*timed(self.bare, *step), *timed(self.gated, *step)) for step in steps]
        bare, bare_cpu, gated, gated_cpu = map(median, zip(*times, strict=True))
        ratios = f"{gated / bare:5.2f} times ({gated_cpu / bare_cpu:.2f} in CPU)"
        print(f"{name:58} bare {bare:5.2f} s, gated {gated:5.2f} s: {ratios}", flush=True)


def main(folder: Path, words: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # Tier 1 and tier 2 scan alike, so each is paired with one kind of frame.
    for shape, (kind, tier), layout in product(SHAPES, (("arrow", 1), ("pandas", 2)), ("plain", "partitioned")):
        name = f"{shape} {kind} tier-{tier} {layout}"
        if not set(words) <= {"all", *name.split()}:
            continue
        case, rows = Case(folder / "project", tier, layout == "partitioned"), rows_of(folder, shape)

        def frame(day: int, rows: pa.Table = rows, kind: str = kind) -> Any:
            return on_day(rows, day) if kind == "arrow" else on_day(rows, day).to_pandas()

        case.compare(f"{name}, first", [(table, frame(0), 0) for table in range(RUNS)])
        for day, write in product(range(1, PAST_DAYS), (case.bare, case.gated)):
            write(0, frame(day, rows.slice(0, 1_000)), day)
        case.compare(f"{name}, day {PAST_DAYS}", [(0, frame(PAST_DAYS + run), PAST_DAYS + run) for run in range(RUNS)])
    shutil.rmtree(folder / "project", ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["narrow", "arrow", "partitioned"])
