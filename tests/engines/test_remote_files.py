"""Reading parts of remote files, with a store in memory that notes each request."""

import io
import random
import time
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sqlglot import exp

from dq_assets.engines import open_engine
from dq_assets.engines.base import EngineChoice
from dq_assets.engines.remote import spool
from dq_assets.engines.remote.costs import costly_columns
from dq_assets.engines.remote.files import RemoteFiles, RemoteParquet
from dq_assets.model import sql
from dq_assets.model.errors import DataError
from dq_assets.model.limits import Limits
from dq_assets.model.queries.relation import FILE_COLUMN, Relation, leaf

COUNT = 200_000
ROWS = pa.table({"id": np.arange(COUNT), "noise": np.random.default_rng(0).random(COUNT), "kind": np.arange(COUNT) % 2})


class Store:
    def __init__(self, content, delay=0):
        self.content, self.delay, self.requests, self.most = content, delay, [], None
        self.files = RemoteFiles(self.connect, self.errors)

    def connect(self, location):
        store = self

        class Object(io.BytesIO):
            def read(self, size):
                store.requests.append(range(self.tell(), self.tell() + size))
                time.sleep(store.delay)
                return super().read(size)[: store.most]

        return Object(self.content)

    @contextmanager
    def errors(self, location):
        try:
            yield
        except OSError as error:
            raise DataError(f"{location}: {error}") from None

    def rows(self, *locations):
        files = list(map(self.files.file, locations))
        source = RemoteParquet(sql.table("t"), locations, with_file_column=True, alike=True, files=files)
        return Relation("t", leaf(source), ROWS.schema)


@pytest.fixture(scope="module")
def parquet():
    pq.write_table(ROWS, sink := pa.BufferOutputStream(), row_group_size=COUNT // 10)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("seed", range(10))
def test_any_ranges_are_read_rightly_and_fetched_once(seed, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100)
    draw = random.Random(seed)
    store = Store(draw.randbytes(300))
    file, wanted = store.files.file("s3://b/a"), set()
    for _ in range(30):
        start, length = draw.randrange(310), draw.randrange(40)
        assert file.read(start, length) == store.content[start : start + length]
        wanted |= set(range(start, min(start + length, 300)))
    assert sorted(at for request in store.requests for at in request) == sorted(wanted)


def test_only_the_needed_columns_and_row_groups_are_fetched(parquet):
    store, location = Store(parquet), "s3://b/it's *[odd]%20 é+.parquet"
    last = sql.compare(sql.column("id"), exp.EQ, sql.literal(COUNT - 1))
    with open_engine() as engine:
        query = store.rows(location).select(sql.column("kind"), sql.column(FILE_COLUMN), where=last)
        assert engine.run(query).to_pylist() == [{"kind": 1, FILE_COLUMN: location}]
        assert sum(map(len, store.requests)) < 0.06 * len(parquet)
        store.requests.clear()
        engine.run(query)
    assert not store.requests


def test_a_read_that_is_cut_off_is_an_error_until_the_session_ends(parquet):
    store = Store(parquet)
    query = store.rows("s3://b/a").select(exp.Count(this=sql.column("noise")), exp.Sum(this=sql.column("noise")))
    store.most = 50_000
    with open_engine() as engine:
        for read in (engine.run, lambda query: list(engine.stream(query))):
            with pytest.raises(DataError, match="s3://b/a: the store sent 50,000 of"):
                read(query)
            store.most = None
    with open_engine() as engine:
        assert engine.run(query)[0][0].as_py() == COUNT


def test_a_damaged_file_is_named_by_its_location(parquet):
    with open_engine(show_values=True) as engine, pytest.raises(DataError) as caught:
        engine.run(Store(parquet[:-1]).rows("s3://b/a").select())
    assert "s3://b/a" in str(caught.value) and "dq-remote" not in str(caught.value)


def test_a_stream_can_be_left_while_reads_are_under_way(parquet):
    rows = Store(parquet, delay=0.002).rows(*(f"s3://b/{number}" for number in range(20)))
    with open_engine() as engine:
        assert next(engine.stream(rows.select())).num_rows
        assert engine.run(rows.select().limit(1)).num_rows == 1


def test_a_column_is_costly_until_it_has_been_fetched(parquet):
    rows = Store(parquet).rows("s3://b/a")
    assert costly_columns(rows, ["noise", "kind", "id"]) == ["id", "noise"]
    with open_engine() as engine:
        engine.run(rows.select(exp.Sum(this=sql.column("id"))))
        assert costly_columns(rows, ["noise", "kind", "id"]) == ["noise"]


def test_a_row_group_that_is_too_large_for_the_memory_is_divided():
    texts = pa.array(f"{number:05}" * 10_000 for number in range(1500))
    pq.write_table(
        pa.table({"text": texts}), sink := pa.BufferOutputStream(), use_dictionary=False, write_batch_size=16
    )
    rows = Store(sink.getvalue().to_pybytes()).rows("s3://b/a%20")
    with open_engine(EngineChoice(limits=Limits(memory="200MB"))) as engine:
        found = [(len(batch), batch[FILE_COLUMN][0].as_py()) for batch in engine.stream(rows.select())]
    assert (sum(count for count, _ in found), {file for _, file in found}) == (1500, {"s3://b/a%20"})
    assert max(found)[0] < 500
