"""What makes a small audit cheap must change no answer, and no time limit."""

import threading
import time
from datetime import UTC
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa
import pytest
from sqlglot import exp, parse_one

from dq_assets.engines import open_engine
from dq_assets.engines.duckdb_sql import duckdb_sql
from dq_assets.engines.time_limits import cancelled_at
from dq_assets.model import sql
from dq_assets.model.queries.relation import written_text
from dq_assets.tables.files.frames import open_frame

ROWS = """(VALUES (1, true, {'a': 1, 'b': NULL}, [NULL]), (NULL, false, {'a': NULL, 'b': NULL}, []),
    (2, NULL, NULL, NULL)) AS t(n, b, s, l)"""


@pytest.mark.parametrize(
    ("query", "respelled"),
    [
        ("SELECT COUNT(CASE WHEN NOT (n IS NULL) AND n > 1 THEN 1 END) FROM {}", 1),
        ("SELECT COUNT(CASE WHEN NOT (s IS NULL) THEN 1 END), COUNT(CASE WHEN NOT (l IS NULL) THEN 1 END) FROM {}", 2),
        ("SELECT COUNT(CASE WHEN NOT ((n > 1 OR b) IS NULL) OR NOT (NOT (b IS NULL)) THEN 1 END) FROM {}", 1),
        ("SELECT COUNT(CASE WHEN b = (NOT (n IS NULL)) AND NOT (b IS TRUE) THEN 1 END) FROM {}", 0),
        ("SELECT b AND NOT (n IS NULL), COUNT(*) FROM {} GROUP BY b, NOT (n IS NULL) ORDER BY ALL", 0),
    ],
)
def test_the_spelling_for_duckdb_keeps_the_meaning_and_the_tree(query, respelled):
    tree = parse_one(query.format(ROWS), "duckdb")
    before = tree.sql("duckdb")
    text = duckdb_sql(tree)
    assert text.count("IS NOT NULL") == respelled
    assert tree.sql("duckdb") == before
    with duckdb.connect() as connection:
        assert connection.sql(text).fetchall() == connection.sql(before).fetchall()


@pytest.mark.parametrize("condition", ["TRUE", "n > 1 OR n IS NULL", "n IN (WITH c AS (SELECT 1) SELECT * FROM c)"])
def test_a_stored_query_is_that_of_the_whole_tree(condition):
    rows, where = open_frame("shop.fees", pa.table({"n": [1]})), parse_one(condition, "duckdb")
    for one in (rows, rows.filter(parse_one("n > 0")), rows.union(rows)):
        assert one.written_query(where) == written_text(one.select(where=where))


@pytest.mark.parametrize("zone", [UTC, ZoneInfo("UTC"), ZoneInfo("Asia/Calcutta")], ids=str)
def test_a_query_is_described_as_it_runs(zone):
    types = "boolean tinyint smallint int bigint hugeint ubigint real double text json uuid blob date timestamptz"
    types += " timestamp timestamp_ns time decimal(4,1) decimal(18,0) decimal(38,10) int[] enum('a')"
    values = [f"CAST(NULL AS {name})" for name in types.split()] + ["NULL", '1 AS a, 2 AS A, 3 AS " b" -- note\n']
    with open_engine("duckdb", zone) as engine:
        for value in values:
            query = parse_one(f"SELECT {value}", "duckdb")
            ran = engine.run(sql.select(source=sql.subquery(query, "ran"))).schema
            assert engine.describe(query).equals(ran, check_metadata=True), value


def test_quick_queries_start_no_thread_each(monkeypatch):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (started.append(thread), start(thread)))
    with open_engine("duckdb", UTC) as engine:
        for _ in range(20):
            engine.run(exp.select("1"))
    assert len(started) < 10


def test_each_deadline_is_met_beside_a_later_one_and_a_cancellation_that_hangs():
    hanging, cancelled, early = threading.Event(), threading.Event(), []
    with cancelled_at(time.monotonic() + 0.05, lambda: early.append("ended")):
        pass
    with (
        cancelled_at(time.monotonic() + 3600, lambda: early.append("late")),
        cancelled_at(time.monotonic(), lambda: (hanging.set(), cancelled.wait(30))),
    ):
        assert hanging.wait(10)
        with cancelled_at(time.monotonic() + 0.1, cancelled.set):
            assert cancelled.wait(10)
    assert not early
