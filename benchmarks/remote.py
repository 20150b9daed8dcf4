"""Rules on 2 of 40 columns of files in a bucket: the share of bytes that is fetched, and the time on a slow network.

python benchmarks/remote.py FOLDER [FILES]

The bucket is on moto's S3 server, which runs on this machine and shares its cores. FILES is 200 by default.
"""

import json
import logging
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from bucket import KEY_ID, REGION, SECRET, Server, running_server
from deltalake import write_deltalake
from pyarrow.fs import S3FileSystem

import dq_assets

TABLE, BAD_EVERY, DELAY = "shop.events", 1000, 0.03
LARGE_ROWS, SMALL_ROWS = 100_000, 2_000
RULES = """
table: shop.events
tier: {tier}
owner: shop
checks:
  - range: {{column: amount, min: 0, id: amount}}
  - matches: {{column: code, regex: 'A-\\d+', id: code}}
"""


def events(count: int, seed: int) -> pa.Table:
    """Return 40 columns of numbers and text, some with few values. One amount in BAD_EVERY is negative."""
    random = np.random.default_rng(seed)

    def text(prefix: str, values: int) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(random.integers(values, size=count)).cast("string"), "-")

    makers = (
        lambda: random.random(count),
        lambda: random.integers(10**9, size=count),
        lambda: text("user", 10**9),
        lambda: text("kind", 20),
    )
    columns = {f"c{number}": makers[number % len(makers)]() for number in range(38)}
    amounts = np.where(np.arange(count) % BAD_EVERY, random.random(count), -1)
    return pa.table({"amount": amounts, **columns, "code": text("A", 50_000)})


class Lake:
    """One table in a bucket of its own, and a project that watches it."""

    def __init__(self, server: Server, folder: Path, kind: str, tier: int, name: str) -> None:
        self.server, self.kind, self.bucket, self.root = server, kind, name, folder / name
        self.client = server.client()
        self.client.create_bucket(Bucket=name)
        url = f"s3://{name}/lake"
        source = {
            "iceberg": {"catalog": {"uri": "sqlite:///catalog.db", "warehouse": url, **server.options()}},
            "delta": {"type": "delta", "path": url, "catalog": server.delta_options()},
            "files": {"type": "files", "path": url, "catalog": server.options()},
        }[kind]
        (self.root / "rules").mkdir(parents=True)
        (self.root / "dq.yaml").write_text(json.dumps({"sources": {"lake": source}}))
        self.project, self.url, self.files = dq_assets.Project(self.root), f"{url}/shop/events", 0
        (self.root / "rules/events.yaml").write_text(RULES.format(tier=tier))
        self.project.workspace.open_store(create=True)

    def append(self, rows: pa.Table) -> None:
        self.files += 1
        if self.kind == "iceberg":
            self.project.catalog.create_namespace_if_not_exists("shop")
            self.project.catalog.create_table_if_not_exists(TABLE, rows.schema).append(rows)
        elif self.kind == "delta":
            write_deltalake(self.url, rows, mode="append", storage_options=self.server.delta_options())
        else:
            pq.write_table(rows, sink := pa.BufferOutputStream())
            key = f"lake/shop/events/{self.files}.parquet"
            self.client.put_object(Bucket=self.bucket, Key=key, Body=sink.getvalue().to_pybytes())

    def stored_bytes(self) -> int:
        objects = self.client.list_objects_v2(Bucket=self.bucket).get("Contents", [])
        return sum(one["Size"] for one in objects if one["Key"].endswith(".parquet"))

    def watch(self) -> int:
        return sum(one.failing_rows or 0 for report in self.project.watch() for one in report)

    def check(self) -> int:
        return sum(one.failing_rows or 0 for one in dq_assets.check(self.root / "rules", {TABLE: self.url}))

    def query(self) -> int:
        found = self.project.sql(f"SELECT count(*) AS bad FROM {TABLE} WHERE amount < 0 OR code NOT LIKE 'A-%'")
        return int(found["bad"][0].as_py())

    def read_with_pyarrow(self) -> int:
        system = S3FileSystem(endpoint_override=self.server.url, region=REGION, access_key=KEY_ID, secret_key=SECRET)
        rows = ds.dataset(self.url.removeprefix("s3://"), filesystem=system).to_table(["amount", "code"])
        return int(pc.sum(pc.less(rows["amount"], 0)).as_py())


def measure(server: Server, label: str, work: Callable[[], int], bad: int, size: int, delay: float = 0) -> float:
    server.meter(delay=delay)
    start = time.perf_counter()
    found = work()
    seconds, reads = time.perf_counter() - start, server.meter()
    assert found == bad, f"{label}: found {found} bad rows of {bad}"
    share = sum(read.size for read in reads) / size
    print(f"  {label:<28}{share:7.1%} of the bytes {len(reads):6,} requests {seconds:6.2f} s", flush=True)
    return seconds


def one_new_file(server: Server, folder: Path) -> None:
    print(f"One new file of {LARGE_ROWS:,} rows, some of them bad")
    rows, bad = events(LARGE_ROWS, 1), LARGE_ROWS // BAD_EVERY
    for kind, tier in (("iceberg", 3), ("delta", 3), ("files", 3), ("files", 2)):
        lake = Lake(server, folder, kind, tier, f"{kind}-{tier}")
        lake.append(events(100, 0).slice(1))
        lake.watch()
        before = lake.stored_bytes()
        lake.append(rows)
        timed = partial(measure, server, bad=bad, size=lake.stored_bytes() - before)
        timed(f"dq watch, {kind}, tier {tier}", lake.watch)
        if tier == 3:
            timed(f"dq sql, {kind}", lake.query)
    timed("dq check", lake.check)


def many_files(server: Server, folder: Path, count: int) -> None:
    print(f"{count} files of {SMALL_ROWS:,} rows, with {DELAY * 1000:.0f} ms added to each request")
    lake, rows = Lake(server, folder, "files", 3, "many"), events(SMALL_ROWS, 2)
    for _ in range(count):
        lake.append(rows)
    timed = partial(measure, server, bad=count * SMALL_ROWS // BAD_EVERY, size=lake.stored_bytes(), delay=DELAY)
    peer = timed("pyarrow's dataset reader", lake.read_with_pyarrow)
    for label, work in (("dq check", lake.check), ("dq watch, files, tier 3", lake.watch)):
        print(f"  {'':<28}{timed(label, work) / peer:7.2f} times pyarrow's")


def main(folder: Path, count: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    logging.disable()  # the alerts about the bad rows
    with running_server() as server, TemporaryDirectory(dir=folder) as projects:
        os.environ.update(server.environment())
        one_new_file(server, Path(projects))
        many_files(server, Path(projects), count)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]) if sys.argv[2:] else 200)
