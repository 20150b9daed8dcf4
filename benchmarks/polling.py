"""Counts the sensor's requests: to a catalog of 3,000 tables over a simulated hour, and for an idle Delta table on S3.

python benchmarks/polling.py

The catalog is in memory, and four of its tables get a commit just after each tick. S3 is moto's server on loopback.
"""

import json
import os
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import boto3
import pyarrow as pa
from deltalake import write_deltalake

sys.path.append(str(Path(__file__).parents[1]))

import dq_assets
from dq_assets.polling.poll import poll
from tests.support.estates import Estate

TABLES, TIER_1, NAMESPACES = 3_000, 300, 30
# Enough for one listing of the log.
DELTA_TICKS = 60


def catalog(folder: Path) -> None:
    rates, first, others = Estate(folder, TABLES, TIER_1, NAMESPACES).simulate(3600, seed=1)
    print(f"{TABLES:,} tables, {TIER_1} in tier 1: {mean(rates):.1f} requests a second, {max(rates):.1f} at most")
    print(f"Worst delay: {first} s in tier 1, {others} s otherwise")
    assert max(rates) <= 10 and first <= 60 and others <= 900


def delta(folder: Path, url: str, log: Path) -> None:
    keys = {"aws_access_key_id": "bench", "aws_secret_access_key": "bench"}
    boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys).create_bucket(Bucket="lake")
    options = {"aws_endpoint_url": url, "aws_region": "us-east-1", "aws_allow_http": "true", **keys}
    write_deltalake("s3://lake/tables/events", pa.table({"id": [1]}), storage_options=options)
    source = {"type": "delta", "path": "s3://lake/tables", "catalog": options}
    (folder / "rules").mkdir(parents=True)
    (folder / "dq.yaml").write_text(json.dumps({"sources": {"lake": source}}))
    project, now = dq_assets.Project(folder), datetime.now(UTC)
    project.workspace.open_store(create=True)
    project.watch()

    def due(tick: int) -> int:
        return len(poll(project.workspace, now + timedelta(seconds=15 * tick), deadline=time.monotonic() + 60).due)

    earlier = len(log.read_text().splitlines())
    assert not any(due(tick) for tick in range(DELTA_TICKS))
    requests = log.read_text().splitlines()[earlier:]
    own = sum("events" in line for line in requests)
    print(f"An idle Delta table: {own / DELTA_TICKS:.2f} requests a poll")
    print(f"Its source's folder: {(len(requests) - own) / DELTA_TICKS:.2f} requests a poll")
    write_deltalake("s3://lake/tables/events", pa.table({"id": [2]}), mode="append", storage_options=options)
    assert due(DELTA_TICKS) == 1


def main(folder: Path) -> None:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    catalog(folder / "catalog")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log, command = folder / "s3.log", [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while "Running on" not in log.read_text():
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            delta(folder / "delta", f"http://127.0.0.1:{port}", log)
        finally:
            server.terminate()


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
