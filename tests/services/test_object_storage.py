"""Lakes in a bucket of moto's S3 server. Every client is given its endpoint, region and keys, so none looks further."""

import json
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

import boto3
import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

import dq_assets
from dq_assets.polling.poll import poll
from tests.support.frames import DAY1, DAY2, PAYMENTS, payments, seen, values
from tests.support.lake import compact, create
from tests.support.leftovers import killed_at, later

pytestmark = [pytest.mark.services, pytest.mark.filterwarnings("ignore:Delete operation did not match")]

T, REGION = "finance.payments", "us-east-1"
KEY_ID, SECRET = "AKIATESTKEYID0000001", "test-secret-that-must-not-show"
RULES = f"table: {T}\ntier: 1\nchecks:\n  - range: {{column: amount, min: 0, id: amount}}\n"


@dataclass(frozen=True)
class Server:
    url: str
    log: Path

    def client(self):
        keys = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET}
        return boto3.client("s3", endpoint_url=self.url, region_name=REGION, **keys)

    def keys(self, bucket):
        return [one["Key"] for one in self.client().list_objects_v2(Bucket=bucket).get("Contents", [])]

    def check_keys(self, on):
        """It knows no key, so while it checks them it refuses all."""
        count, headers = "0" if on else "inf", {"content-type": "text/plain"}
        httpx.post(
            f"{self.url}/moto-api/reset-auth", content=count, headers=headers, trust_env=False
        ).raise_for_status()

    def data_reads(self):
        return [line for line in self.log.read_text().splitlines() if "GET " in line and ".parquet" in line]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("s3") / "log"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 60
            while "Running on" not in log.read_text():
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield Server(f"http://127.0.0.1:{port}", log)
        finally:
            process.terminate()


@pytest.fixture
def bucket(server, monkeypatch):
    for name, value in {"AWS_EC2_METADATA_DISABLED": "true", "LAKE_KEY_ID": KEY_ID, "LAKE_SECRET": SECRET}.items():
        monkeypatch.setenv(name, value)
    name = f"lake-{uuid4().hex[:8]}"
    server.client().create_bucket(Bucket=name)
    return name


def iceberg(server, bucket):
    catalog = {"uri": "sqlite:///catalog.db", "warehouse": f"s3://{bucket}/lake"}
    keys = {"s3.access-key-id": "${LAKE_KEY_ID}", "s3.secret-access-key": "${LAKE_SECRET}"}
    return {"catalog": {**catalog, "s3.endpoint": server.url, "s3.region": REGION, **keys}}


def delta_options(server, key_id=KEY_ID, secret=SECRET):
    keys = {"aws_access_key_id": key_id, "aws_secret_access_key": secret}
    return {"aws_endpoint_url": server.url, "aws_region": REGION, "aws_allow_http": "true", **keys}


def delta(server, bucket):
    options = delta_options(server, "${LAKE_KEY_ID}", "${LAKE_SECRET}")
    return {"type": "delta", "path": f"s3://{bucket}/lake", "catalog": options}


@pytest.fixture
def start(server, bucket, tmp_path, write_rules, dq):
    def start(source, rules):
        (tmp_path / "dq.yaml").write_text(json.dumps({"sources": {"lake": source(server, bucket)}}))
        write_rules(rules)
        assert dq("init")[0] == 0
        return dq_assets.Project(tmp_path)

    yield start
    kept = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert SECRET.encode() not in kept and KEY_ID.encode() not in kept


def judged(project):
    return [(one.failing_rows, one.checked_rows) for report in project.watch() for one in report if one.id == "amount"]


def test_publish_quarantine_hold_and_release(start, server, bucket, tmp_path, dq):
    project = start(iceberg, PAYMENTS)
    assert project.publish(T, payments(DAY1, [1, 2, 3, 4], currency=["EUR"] * 3 + ["GBP"]), DAY1).published
    assert (seen(project, T), values(project.quarantined(T))) == ([1, 2, 3], [4])
    held = project.publish(T, payments(DAY2, [5], -1), DAY2)
    assert (held.published, seen(project, T)) == (False, [1, 2, 3])
    assert f"lake/finance/payments__dq_held/data/{held.batch_id}.parquet" in server.keys(bucket)
    shown = [dq("status"), dq("batches", T, "--format", "json"), dq("release", held.batch_id, "--reason", "a refund")]
    assert (shown[-1][0], seen(project, T)) == (0, [1, 2, 3, 5])
    assert SECRET not in str(shown) and KEY_ID not in str(shown)
    assert not list(tmp_path.rglob("*.parquet"))


def test_merge(start):
    project = start(iceberg, RULES + "write: {merge: [id]}")
    project.publish(T, payments(DAY1, [1, 2]))
    assert project.publish(T, payments(DAY1, [2, 3], 7)).published
    assert (seen(project, T), seen(project, T, "amount")) == ([1, 2, 3], [7, 7, 10])


def test_watching_iceberg(start):
    project = start(iceberg, RULES)
    table = create(project, T, payments(DAY1, [1, 2]), "day")
    assert judged(project) == [(0, 2)]
    table.append(payments(DAY1, [3], -1))
    compact(table)
    assert (judged(project), project.status(T)) == ([(1, 1)], "blocked")
    table.delete("id = 3")
    project.watch()
    assert project.status(T) == "healthy"


def test_watching_delta_fetches_only_the_files_that_changed(start, server, bucket):
    url, options = f"s3://{bucket}/lake/finance/payments", delta_options(server)
    layout = {"partition_by": ["day", "currency"], "storage_options": options}
    write_deltalake(url, payments(DAY1, [1, 2], currency="a b/%"), **layout)
    project = start(delta, RULES)
    assert (project.discover().added, judged(project)) == ([T], [(0, 2)])
    write_deltalake(url, payments(DAY2, [3, 4], [1, -1]), mode="append", **layout)
    earlier = len(server.data_reads())
    assert (judged(project), judged(project), project.status(T)) == ([(1, 2)], [], "blocked")
    fetched = server.data_reads()[earlier:]
    assert fetched and all(str(DAY2) in line for line in fetched)
    DeltaTable(url, storage_options=options).update({"amount": "1"}, predicate="id = 4")
    assert (judged(project), project.status(T)) == ([(0, 1)], "healthy")
    assert values(project.sql(f"SELECT DISTINCT currency FROM {T}"), "currency") == ["EUR", "a b/%"]


def test_an_idle_delta_table_takes_one_request(start, server, bucket):
    url, options = f"s3://{bucket}/lake/finance/payments", delta_options(server)
    write_deltalake(url, payments(DAY1, [1]), storage_options=options)
    project, now = start(delta, RULES), datetime.now(UTC)
    project.watch()

    def polled():
        earlier = len(server.log.read_text().splitlines())
        found = poll(project.workspace, now, deadline=time.monotonic() + 60)
        return len(found.due), [line for line in server.log.read_text().splitlines()[earlier:] if "payments" in line]

    polled()
    due, (request,) = polled()
    assert due == 0 and "HEAD" in request and "00001.json" in request
    write_deltalake(url, payments(DAY2, [2]), mode="append", storage_options=options)
    assert polled()[0] == 1


@pytest.mark.parametrize("source", [iceberg, delta])
def test_refused_keys_fail_the_pass_and_are_not_shown(start, server, bucket, dq, source):
    project = start(source, RULES)
    if source is delta:
        write_deltalake(
            f"s3://{bucket}/lake/finance/payments", payments(DAY1, [1]), storage_options=delta_options(server)
        )
    else:
        create(project, T, payments(DAY1, [1]))
    server.check_keys(True)
    try:
        code, *texts = dq("watch")
    finally:
        server.check_keys(False)
    shown = "".join(texts)
    assert code and "failed with" in " ".join(shown.split())
    assert not any(word in shown for word in (SECRET, KEY_ID, "Traceback"))


def test_cleanup_and_erasure(start, server, bucket):
    project = start(iceberg, PAYMENTS)
    for ids in ([1, 2, 3, 4], [5, 6, 7, 8]):
        project.publish(T, payments(DAY1, [9], -1), DAY1)
        project.publish(T, payments(DAY1, ids, currency=["EUR"] * 3 + ["GBP"]), DAY1)
    with killed_at(SqlCatalog, "commit_table"):
        project.publish(T, payments(DAY2, [10]), DAY2)
    project.publish(T, payments(DAY2, [8, 11], -1), DAY2)
    foreign = "lake/finance/payments__dq_held/data/notes.parquet"
    server.client().put_object(Bucket=bucket, Key=foreign, Body=b"theirs")

    def files(folder):
        return [key for key in server.keys(bucket) if folder in key and key.endswith(".parquet")]

    done = project.cleanup(now=later(31))
    assert [done.total(kind) for kind in ("held files", "abandoned files", "quarantine versions")] == [2, 3, 1]
    assert (len(files("_dq_held")), len(files("__quarantine")), files(str(DAY2))) == (2, 1, [])
    erased = project.erase(T, {"id": 8})
    assert (erased.quarantined_rows, erased.held_rows, files("__quarantine")) == (1, 1, [])
    assert (seen(project, T), foreign in files("_dq_held")) == ([5, 6, 7], True)


def files(server, bucket):
    options = {key: value for key, value in iceberg(server, bucket)["catalog"].items() if key.startswith("s3.")}
    return {"type": "files", "path": f"s3://{bucket}/lake", "catalog": options}


def test_watching_files_fetches_only_the_new_ones(start, server, bucket, dq):
    def put(key, body):
        server.client().put_object(Bucket=bucket, Key=f"lake/finance/{key}", Body=body)

    def parquet(**columns):
        pq.write_table(pa.table(columns), sink := pa.BufferOutputStream())
        return sink.getvalue().to_pybytes()

    project = start(files, RULES)
    assert "is not a folder" in " ".join("".join(dq("watch")[1:]).split())
    put(f"payments/day={DAY1}/a b.parquet", parquet(id=[1, 2], amount=[1, 2]))
    put("payments/_temporary/0/a.parquet", b"PAR1")
    put("payments/_SUCCESS", b"")
    put("notes/a.csv", b"id,note\n1,a")
    assert (project.discover().added, judged(project)) == (["finance.notes", T], [(0, 2)])
    server.client().delete_object(Bucket=bucket, Key="lake/finance/payments/_temporary/0/a.parquet")
    put(f"payments/day={DAY2}/a.parquet", parquet(id=[3, 4], amount=[1, -1]))
    earlier = len(server.data_reads())
    assert (judged(project), project.status(T)) == ([(1, 2)], "blocked")
    fetched = server.data_reads()[earlier:]
    assert fetched and all(str(DAY2) in line for line in fetched)
    assert (judged(project), server.data_reads()[earlier:]) == ([], fetched)
    put(f"payments/day={DAY2}/a.parquet", parquet(id=[3, 4], amount=[1, 11]))
    put("notes/a.csv", b"id,note\n1,a\n2,b,c\n")
    assert (judged(project), project.status(T)) == ([(0, 2)], "healthy")
    with pytest.raises(dq_assets.DataError, match=f"s3://{bucket}/lake/finance/notes/a.csv:3"):
        project.sql("SELECT * FROM finance.notes")
    server.check_keys(True)
    try:
        code, *texts = dq("watch")
    finally:
        server.check_keys(False)
    assert code and "failed with" in " ".join("".join(texts).split())
    assert SECRET not in str(texts) and KEY_ID not in str(texts)
