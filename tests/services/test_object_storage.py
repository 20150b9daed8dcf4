"""Lakes in a bucket of moto's S3 server. Every client is given its endpoint, region and keys, so none looks further."""

import json
import time
from datetime import UTC, datetime
from itertools import pairwise
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

import dq_assets
from benchmarks.bucket import KEY_ID, REGION, SECRET, running_server
from dq_assets.engines import open_engine
from dq_assets.model import sql
from dq_assets.model.errors import TableMovedError
from dq_assets.polling.poll import poll
from dq_assets.tables.files.opening import open_data
from tests.support.frames import DAY1, DAY2, PAYMENTS, payments, seen, values
from tests.support.lake import compact, create, delete_positions
from tests.support.leftovers import killed_at, later

pytestmark = [pytest.mark.services, pytest.mark.filterwarnings("ignore:Delete operation did not match")]

T = "finance.payments"
RULES = f"table: {T}\ntier: 1\nchecks:\n  - range: {{column: amount, min: 0, id: amount}}\n"


@pytest.fixture(scope="module")
def server():
    with running_server() as server:
        yield server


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


def delta(server, bucket):
    options = server.delta_options("${LAKE_KEY_ID}", "${LAKE_SECRET}")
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
    url, options = f"s3://{bucket}/lake/finance/payments", server.delta_options()
    layout = {"partition_by": ["day", "currency"], "storage_options": options}
    write_deltalake(url, payments(DAY1, [1, 2], currency="a b/%"), **layout)
    project = start(delta, RULES)
    assert (project.discover().added, judged(project)) == ([T], [(0, 2)])
    write_deltalake(url, payments(DAY2, [3, 4], [1, -1]), mode="append", **layout)
    server.meter()
    assert (judged(project), judged(project), project.status(T)) == ([(1, 2)], [], "blocked")
    fetched = server.meter()
    assert fetched and all(str(DAY2) in read.path for read in fetched)
    DeltaTable(url, storage_options=options).update({"amount": "1"}, predicate="id = 4")
    assert (judged(project), project.status(T)) == ([(0, 1)], "healthy")
    assert values(project.sql(f"SELECT DISTINCT currency FROM {T}"), "currency") == ["EUR", "a b/%"]


def test_an_idle_delta_table_takes_one_request(start, server, bucket):
    url, options = f"s3://{bucket}/lake/finance/payments", server.delta_options()
    write_deltalake(url, payments(DAY1, [1]), storage_options=options)
    project, now = start(delta, RULES), datetime.now(UTC)
    project.watch()

    def polled():
        server.meter()
        found = poll(project.workspace, now, deadline=time.monotonic() + 60)
        return len(found.due), [one for one in server.meter(ending="") if "payments" in one.path]

    polled()
    due, (request,) = polled()
    assert due == 0 and request.method == "HEAD" and request.path.endswith("00001.json")
    write_deltalake(url, payments(DAY2, [2]), mode="append", storage_options=options)
    assert polled()[0] == 1


@pytest.mark.parametrize("source", [iceberg, delta])
def test_refused_keys_fail_the_pass_and_are_not_shown(start, server, bucket, dq, source):
    project = start(source, RULES)
    if source is delta:
        write_deltalake(
            f"s3://{bucket}/lake/finance/payments", payments(DAY1, [1]), storage_options=server.delta_options()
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
    server.meter()
    assert (judged(project), project.status(T)) == ([(1, 2)], "blocked")
    fetched = server.meter()
    assert fetched and all(str(DAY2) in read.path for read in fetched)
    assert (judged(project), server.meter()) == ([], [])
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


def wide(first, count=5000):
    """Return rows of 40 columns, of which every hundredth has a negative amount."""
    ids, random = np.arange(first, first + count), np.random.default_rng(first)
    others = {f"c{number}": random.integers(2**40, size=count) for number in range(38)}
    return pa.table({"id": ids, "amount": np.where(ids % 100, 1, -1), **others})


def put_parquet(server, bucket, key, rows):
    pq.write_table(rows, sink := pa.BufferOutputStream())
    server.client().put_object(Bucket=bucket, Key=key, Body=sink.getvalue().to_pybytes())


@pytest.fixture
def wide_table(start, server, bucket):
    """Start a project on a source, and return it with a function that adds a file and returns the file's size."""

    def stored():
        objects = server.client().list_objects_v2(Bucket=bucket).get("Contents", [])
        return sum(one["Size"] for one in objects if one["Key"].endswith(".parquet"))

    def open_with(source, rules):
        project = start(source, rules)

        def append(rows):
            before = stored()
            if source is iceberg:
                project.catalog.create_namespace_if_not_exists("finance")
                project.catalog.create_table_if_not_exists(T, rows.schema).append(rows)
            elif source is delta:
                url = f"s3://{bucket}/lake/finance/payments"
                write_deltalake(url, rows, mode="append", storage_options=server.delta_options())
            else:
                put_parquet(server, bucket, f"lake/finance/payments/{uuid4().hex}.parquet", rows)
            server.meter()
            return stored() - before

        return project, append

    yield open_with
    server.meter()


def fetched_once(reads):
    """Return how many bytes were fetched, after checking that none was fetched twice."""
    parts = sorted((one.path, *map(int, one.part[6:].split("-"))) for one in reads if one.method == "GET")
    assert all(one[0] != other[0] or one[2] < other[1] for one, other in pairwise(parts)), parts
    return sum(one.size for one in reads)


@pytest.mark.parametrize("source", [iceberg, delta, files])
def test_a_pass_fetches_only_the_columns_that_it_judges(wide_table, server, source):
    rules = RULES + "  - unique: id\ndefaults: {null_share: off, category_drift: off, segments: off}"
    project, append = wide_table(source, rules)
    size = append(wide(0))
    assert judged(project) == [(50, 5000)]
    assert 0 < fetched_once(server.meter()) < 0.15 * size
    size = append(wide(5000))
    assert judged(project) == [(50, 5000)]
    assert 0 < fetched_once(server.meter()) < 0.15 * size
    server.meter(cut_over=18_000)
    with pytest.raises(dq_assets.DataError, match=r"s3://.*\.parquet"):
        project.sql(f"SELECT max(c7) FROM {T}")
    server.meter()
    assert values(project.sql(f"SELECT count(c7) AS id FROM {T}")) == [10_000]


@pytest.mark.parametrize("source", [iceberg, delta])
def test_a_query_opens_only_the_files_that_its_where_can_match(wide_table, server, source):
    project, append = wide_table(source, RULES)
    for first in range(0, 40, 10):
        append(wide(first, 10))
    assert values(project.sql(f"SELECT id FROM {T} WHERE id >= 12 AND id < 14")) == [12, 13]
    assert len({read.path for read in server.meter()}) == 1


def test_checking_a_url(server, bucket, tmp_path, monkeypatch):
    for name, value in server.environment().items():
        monkeypatch.setenv(name, value)
    rules = tmp_path / "rules.yaml"
    rules.write_text(RULES + "  - range: {column: part, max: 1}")
    for part in (1, 2):
        put_parquet(server, bucket, f"out/part={part}/a [b].parquet", wide(5000 * part))
    put_parquet(server, bucket, "out/_temporary/a.parquet", wide(0, 1))
    server.client().put_object(Bucket=bucket, Key="out/_SUCCESS", Body=b"")

    def checked(path):
        return dq_assets.check(rules, {T: f"s3://{bucket}/{path}"})

    server.meter()
    assert [one.failing_rows for one in checked("out/")] == [100, 5000]
    assert fetched_once(server.meter()) < 0.15 * 2 * wide(0).nbytes
    assert [one.failing_rows for one in checked("out/*=1/*.parquet")] == [50, 0]
    assert [one.failing_rows for one in checked("out/part=2/a [b].parquet")] == [50, None]
    assert all("no file matches" in one.message for one in checked("ou"))
    server.client().put_object(Bucket=bucket, Key="out/part=1/b.csv", Body=b"id\n1")
    assert all("has text files" in one.message for one in checked("out"))
    server.client().put_object(Bucket=bucket, Key="out/_delta_log/0.json", Body=b"{}")
    for path in ("out", "out/part=2"):
        assert all("is the folder of a Delta table" in one.message for one in checked(path))


def test_an_object_that_is_replaced_between_two_reads_is_refused(server, bucket, monkeypatch):
    for name, value in server.environment().items():
        monkeypatch.setenv(name, value)
    put_parquet(server, bucket, "a.parquet", wide(0))
    with open_engine() as engine:
        rows = open_data(T, f"s3://{bucket}/a.parquet", engine)
        put_parquet(server, bucket, "a.parquet", wide(0, 6000))
        with pytest.raises(TableMovedError, match=r"a\.parquet changed while it was being read"):
            engine.run(rows.select(sql.column("c3")))


def test_files_without_field_ids_or_with_deletes_are_read_in_parts_too(start, server, bucket):
    project = start(iceberg, RULES)
    table = create(project, T, wide(0))
    delete_positions(table, "id", 100)
    table.refresh()
    put_parquet(server, bucket, "added.parquet", wide(5000))
    table.add_files([f"s3://{bucket}/added.parquet"])
    table.update_schema().rename_column("amount", "price").commit()
    server.meter()
    found = project.sql(f"SELECT id FROM {T} WHERE price < 0")
    assert values(found) == [one for one in range(0, 10_000, 100) if one != 100]
    assert fetched_once(server.meter()) < 0.15 * 2 * wide(0).nbytes
