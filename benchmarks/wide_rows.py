"""The time and peak memory of publishing rows of 50 kB under a memory limit, at two sizes.

python benchmarks/wide_rows.py FOLDER [CASE...] [--megabytes 250 1000] [--memory 1GB]

A case is an input, like `csv`, or a kind of write, like `merge`; `all` runs each. Every run is a process of its own.
"""

import argparse
import json
import random
import resource
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from pyiceberg.catalog import sql  # noqa: F401  (loaded once, and not by each run)

import dq_assets
from dq_assets.api.project import Project

ROW_BYTES, GROUP_ROWS, TABLE = 50_000, 200, "shop.documents"
DOCUMENTS: dict[str, Callable[[random.Random, int], Any]] = {
    "dictionary": lambda draw, number: "ab"[number % 2] * ROW_BYTES,
    "uneven": lambda draw, number: draw.randbytes(10 * ROW_BYTES).hex() if number % 2000 >= 1900 else "short",
    "lists": lambda draw, number: [draw.randbytes(250).hex() for _ in range(ROW_BYTES // 500)],
    "binary": lambda draw, number: draw.randbytes(ROW_BYTES),
}
ONE_GROUP = ("one-group", "dictionary", "uneven")
INPUTS = ("parquet", *ONE_GROUP, "lists", "binary", "csv", "jsonl", "stream")
NOT_TENTH = "checks:\n  - {{expression: id % 10 <> 0, severity: {}}}\n"
WRITES = {
    "held": NOT_TENTH.format("block"),
    "release": NOT_TENTH.format("block"),
    "quarantine": "max_quarantine: 50%\n" + NOT_TENTH.format("quarantine"),
    "merge": "write: {merge: [id]}\n",
    "partitioned": "write: append\npartition_by: day\n",
    "watched": "checks:\n  - {expression: length(document) < 10, severity: warn}\n",
}


def groups(kind: str, rows: int) -> Iterator[pa.Table]:
    draw, document = random.Random(1), DOCUMENTS.get(kind, lambda draw, number: draw.randbytes(ROW_BYTES // 2).hex())
    for start in range(0, rows, GROUP_ROWS):
        ids = range(start, min(start + GROUP_ROWS, rows))
        days = [date(2026, 1, 1) + timedelta(days=number % 7) for number in ids]
        yield pa.table({"id": ids, "day": days, "document": [document(draw, number) for number in ids]})


def make_input(path: Path, kind: str, rows: int) -> None:
    partial, schema = path.with_suffix(".partial"), next(groups(kind, 1)).schema
    if kind == "jsonl":
        with partial.open("w") as file:
            file.writelines(
                f"{json.dumps(row, default=str)}\n" for one in groups(kind, rows) for row in one.to_pylist()
            )
    else:
        with (pyarrow.csv.CSVWriter if kind == "csv" else pq.ParquetWriter)(partial, schema) as writer:
            for group in [pa.concat_tables(groups(kind, rows))] if kind in ONE_GROUP else groups(kind, rows):
                writer.write_table(group)
    partial.rename(path)


def run(root: Path, case: str, path: Path, rows: int) -> tuple[float, int]:
    """Do one case and check the table's rows. Returns the seconds that it took, and the peak memory in MB."""
    project, started, expected = dq_assets.Project(root), time.perf_counter(), rows
    if case == "watched":
        watch(project, path)
    else:
        outcome = project.publish(TABLE, stream_of(path) if case == "stream" else path)
        if outcome.published == (case in ("held", "release")) or any(one.status == "error" for one in outcome.report):
            raise SystemExit(f"{case}: {outcome} {[one.message for one in outcome.report]}")
    if case == "release":
        project.release(outcome.batch_id, reason="a benchmark")
    elif case == "merge":  # of rows in every file, so that all are written again
        project.publish(TABLE, pa.concat_tables(pa.table(one).take([0]) for one in stream_of(path)))
    elif case == "quarantine":
        expected -= rows // 10
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    source = f"dq_batch('{outcome.batch_id}')" if case == "held" else TABLE
    found = project.sql(f"SELECT COUNT(document) AS documents, COUNT(DISTINCT id) AS ids FROM {source}").to_pylist()
    if found != [{"documents": expected, "ids": expected}]:
        raise SystemExit(f"{case}: expected {expected:,} rows, and found {found}")
    return seconds, peak


def stream_of(path: Path) -> pa.RecordBatchReader:
    file = pq.ParquetFile(path, pre_buffer=False)
    return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches(GROUP_ROWS))


def watch(project: Project, path: Path) -> None:
    project.catalog.create_namespace("shop")
    project.catalog.create_table(TABLE, pq.read_schema(path)).add_files([str(path)])
    project.watch()


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("fork")) as process:
        return process.submit(work, *arguments).result()


def main(folder: Path, cases: list[str], megabytes: list[int], memory: str) -> None:
    root = folder / "project"
    for case in [*INPUTS, *WRITES] if cases == ["all"] else cases:
        figures, kind = [], case if case in INPUTS and case != "stream" else "parquet"
        for size in megabytes:
            shutil.rmtree(root, ignore_errors=True)
            (root / "rules").mkdir(parents=True)
            (root / "dq.yaml").write_text("" if memory == "default" else f"limits: {{memory: {memory}}}\n")
            (root / "rules/table.yaml").write_text(f"table: {TABLE}\ntier: 1\nowner: shop\n{WRITES.get(case, '')}")
            rows = size * 10**6 // ROW_BYTES
            path = folder / f"{kind}-{size}.{kind if kind in ('csv', 'jsonl') else 'parquet'}"
            if not path.exists():
                in_new_process(make_input, path, kind, rows)
            seconds, peak = in_new_process(run, root, case, path, rows)
            figures.append(f"{size:,} MB in {seconds:4.1f} s, peak {peak:5,} MB")
        print(f"{case:12} memory: {memory}   {'   '.join(figures)}", flush=True)
    shutil.rmtree(root)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=["parquet", "one-group", "stream", "held", "merge"])
    parser.add_argument("--megabytes", nargs="+", type=int, default=[250, 1000])
    parser.add_argument("--memory", default="1GB", help="a size, or `default`")
    given = parser.parse_args()
    main(given.folder.absolute() / "wide-rows", given.cases, given.megabytes, given.memory)
