"""Rules and SQL mean on a real PostgreSQL what they mean on DuckDB."""

# ruff: noqa: F811 - the imported fixtures are arguments too

import itertools
import json
import math
import random
from collections import Counter
from datetime import UTC, date, datetime, time
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import sqlglot

import dq_assets
from dq_assets.doctor.conformance import runner
from dq_assets.doctor.conformance.case import engine_cases
from dq_assets.engines import open_engine
from dq_assets.engines.base import EngineChoice
from dq_assets.engines.postgres import dialect
from dq_assets.engines.postgres.adapter import PostgresAdapter
from dq_assets.engines.warehouse.regex import spelled_out
from dq_assets.model.errors import DqError, EngineError, TimeLimitError
from dq_assets.model.partition import Partitioning
from dq_assets.tables.files.frames import open_frame
from tests.services.postgres_source import database, server  # noqa: F401
from tests.support.dialects import BY_ROW, BY_TABLE, TRAPS, answer, patterns_and_texts, plain
from tests.support.frames import frame

pytestmark = pytest.mark.services


def chosen(database, **options):
    return EngineChoice("postgres", {"url": database.url, **options}, is_named=True)


def conformance(dq, folder, url):
    (folder / "dq.yaml").write_text(json.dumps({"sources": {"db": {"type": "postgres", "url": url}}}))
    return dq("doctor", "--conformance", "db", "--format", "json")


def test_the_rule_cases_pass_for_a_role_that_cannot_write(database, dq, tmp_path):
    code, output, _ = conformance(dq, tmp_path, database.url)
    outcomes = json.loads(output)
    others = [(one["case"], one["message"]) for one in outcomes if one["status"] != "passed"]
    refused = [one for one in others if one[0].startswith("nested: ") and one[1].endswith("refused")]
    assert len(refused) == 3
    others = [one for one in others if one not in refused]
    assert others == [("rules: a dotted name and a nested field", "needs the capability nested_types")]
    assert (code, len(outcomes)) == (0, len(engine_cases()))


def test_a_wrong_dialect_fails_the_rule_cases(server, dq, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "engine_cases", lambda: [one for one in engine_cases() if "whole value" in one.name])
    monkeypatch.setattr(dialect, "spelled_out", lambda pattern: spelled_out(pattern).strip("^$"))
    code, output, _ = conformance(dq, tmp_path, server.url)
    (outcome,) = json.loads(output)
    assert (code, outcome["status"]) == (1, "failed")
    assert 'expected {"status": "fail", "failing_rows": 2}, found {"status": "pass"' in outcome["message"]


@pytest.mark.parametrize(
    "url", ["reader;hunter2@{}/postgres", "readerhunter2@{}/postgres", "127.0.0.1:hunter2{}/postgres"]
)
def test_a_slip_in_the_url_shows_no_password(server, url):
    choice = EngineChoice("postgres", {"url": "postgresql://" + url.format(f"127.0.0.1:{server.port}")})
    with pytest.raises(DqError, match=r"cannot be reached|write postgresql://") as error, open_engine(choice) as engine:
        engine.run_native("SELECT 1")
    assert "hunter2" not in str(error.value)


def test_no_case_passes_on_a_server_that_does_not_let_us_in(server, dq, tmp_path):
    code, output, error = conformance(dq, tmp_path, server.url.replace("reader", "nobody"))
    assert (code, output, "cannot be reached" in error, "s3cret" in error) == (2, "", True, False)


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_sql_means_what_it_means_on_duckdb(database, zone):
    rows, hours = frame(TRAPS), Partitioning(column="seen", grain="hour")
    with open_engine(chosen(database), ZoneInfo(zone)) as postgres, open_engine("duckdb", ZoneInfo(zone)) as embedded:
        for listed, order in ((BY_ROW, "ORDER BY id"), (BY_TABLE, "")):
            values = [one.strip() for one in listed.replace("\n", ";").split(";")]
            query = "SELECT " + ", ".join(values) + f" FROM t {order}"
            found, wanted = (
                {value: list(map(plain, column.to_pylist())) for value, column in zip(values, result, strict=True)}
                for result in (answer(one, query, rows) for one in (postgres, embedded))
            )
            assert found == wanted
        table = open_frame("t", rows)
        starts = postgres.run(table.select(hours.start_of(table)).order_by("id")).column(0).to_pylist()
        assert [start and start.hour for start in starts] == [20, 0, 1, None]


def test_patterns_match_what_they_match_in_re2(database):
    patterns, texts = patterns_and_texts()
    rows = pa.table({"id": range(len(texts)), "s": texts})
    tests = ", ".join(f"regexp_matches(s, '{one}')" for one in patterns)
    with open_engine(chosen(database)) as engine:
        found = answer(engine, f"SELECT {tests} FROM t ORDER BY id", rows)
    for one, column in zip(patterns, found, strict=True):
        pairs = zip(texts, column.to_pylist(), pc.match_substring_regex(rows["s"], one).to_pylist(), strict=True)
        assert [text for text, ours, re2 in pairs if ours != re2 and (text.isascii() or r"\B" not in one)] == [], one


def test_rows_and_names_survive_the_journey(server):
    row = {"Text": "é'\"\\😀%s", "bytes": b"\xff", "float": -math.inf, "exact": Decimal("1E-18"), "day": date.max}
    row |= {"at": datetime(1, 1, 1, microsecond=1, tzinfo=UTC), "clock": time(1, 2, 3, 4), "list": ['a"', None]}
    row |= {"É" * 70 + "a": 1, "É" * 70 + "b": 2}
    rows = pa.Table.from_pylist([row, dict.fromkeys(row)])
    with open_engine(chosen(server)) as engine:
        assert answer(engine, "SELECT * FROM t ORDER BY text", rows).to_pylist() == rows.to_pylist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("SELECT s::INT FROM t", "invalid input syntax for type integer"),
        ("SELECT age(now(), now()) FROM t", r"age\(\) has no translation"),
        ("SELECT regexp_replace(s, 'a|ab', '') FROM t", r"regexp_replace\(\) has no translation"),
        ("SELECT substr(s, -2) FROM t", "from the end"),
        ("SELECT point.x FROM t", "which PostgreSQL cannot hold"),
        ("SELECT big FROM t", "MB of rows from elsewhere"),
    ],
)
def test_what_cannot_run_is_a_masked_error_and_the_session_goes_on(server, monkeypatch, text, cause):
    monkeypatch.setattr(PostgresAdapter, "statement_characters", 100)
    rows = pa.table({"s": ["hunter2"] * 2, "point": [{"x": 1}] * 2, "big": ["x" * 80] * 2})
    with open_engine(chosen(server)) as engine:
        with pytest.raises(EngineError, match=cause) as error:
            answer(engine, text, rows)
        assert "hunter2" not in str(error.value)
        assert answer(engine, "SELECT initcap(s) AS s FROM t", rows, "postgres")["s"].to_pylist() == ["Hunter2"] * 2


def test_a_session_is_tagged_read_only_and_limited_in_time(database):
    database.sql("CREATE SEQUENCE counter; GRANT ALL ON counter TO reader")
    with open_engine(chosen(database, timeout="1s")) as engine:
        with pytest.raises(EngineError, match="read-only transaction"):
            engine.run_native("SELECT nextval('counter')")
        with pytest.raises(TimeLimitError, match="time limit of 1s"):
            engine.run_native("SELECT pg_sleep(30)")
        engine.run(sqlglot.select("1"))
        sessions = f"SELECT application_name, query FROM pg_stat_activity WHERE datname = '{database.name}'"
        assert ("dq-assets", "/* dq-assets */ SELECT 1") in database.sql(sessions)


def test_key_rules_count_what_a_plain_model_counts(database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dq.yaml").write_text(json.dumps({"sources": {"db": {"type": "postgres", "url": database.url}}}))
    chance, edges = random.Random(7), [None, 0, 1, -1, 2**21, 2**32, 2**63 - 1, -(2**63)]
    # The first two differ, but pack into the same number.
    rows = [(0, 2**32, 0, 0), (1, 0, 0, 1), *((*chance.choices(edges, k=3), at) for at in range(2, 40))]
    values = ", ".join(map(str, rows)).replace("None", "NULL")
    database.sql(f"CREATE TABLE t (a int8, b int8, c int8, id int); INSERT INTO t VALUES {values}")
    database.sql("CREATE TABLE parent (a int8); INSERT INTO parent VALUES (0), (0), (NULL), (-1)")
    database.sql("GRANT SELECT ON t, parent TO reader")
    checks, wanted = [], []
    for key, most in itertools.product(("a", "ab", "abc", "ad", "d"), (2, 8, 40)):
        names = [name.replace("d", "id") for name in key]
        checks.append({"unique": {"columns": names, "where": f"id < {most}"}})
        keys = Counter(tuple(row["abcd".index(name)] for name in key) for row in rows[:most])
        wanted.append(sum(times for one, times in keys.items() if times > 1 and None not in one))
    checks.append({"references": {"column": "a", "table": "parent", "to": "a"}})
    wanted.append(sum(row[0] not in (None, 0, -1) for row in rows))
    (tmp_path / "t.yaml").write_text(json.dumps({"table": "t", "checks": checks}))
    report = list(dq_assets.check(tmp_path / "t.yaml", engine="postgres"))
    assert [one.failing_rows for one in report] == wanted
    assert len(report[-1].sample) == 5


def test_references_reads_the_parent_once_for_rows_that_are_newer_than_the_statistics(database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = {"type": "postgres", "url": database.url, "timeout": "5s"}
    (tmp_path / "dq.yaml").write_text(json.dumps({"sources": {"db": source}}))
    database.sql("""CREATE TABLE parent AS SELECT generate_series(1, 50000) AS id;
        CREATE TABLE loads WITH (autovacuum_enabled = off) AS SELECT id, 1 AS day FROM parent; ANALYZE loads, parent;
        INSERT INTO loads SELECT generate_series(40001, 60000), 2;
        CREATE VIEW t AS SELECT id FROM loads WHERE day = 2; GRANT SELECT ON t, parent TO reader""")
    (tmp_path / "t.yaml").write_text("table: t\nchecks:\n  - references: {column: id, table: parent, to: id}")
    (result,) = dq_assets.check(tmp_path / "t.yaml", engine="postgres")
    assert (result.status, result.failing_rows) == ("fail", 10_000)


@pytest.mark.parametrize("exact", ["int8", "numeric(18, 0)"])
def test_references_compares_a_double_with_an_exact_number(database, tmp_path, monkeypatch, exact):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dq.yaml").write_text(json.dumps({"sources": {"db": {"type": "postgres", "url": database.url}}}))
    database.sql(f"""CREATE TABLE t (id {exact}); INSERT INTO t VALUES (1), (2), (NULL), ({2**53}), ({2**53 + 1});
        CREATE TABLE parent (id float8); INSERT INTO parent VALUES (1), (2.5), ('NaN'), ({2**53});
        GRANT SELECT ON t, parent TO reader""")
    (tmp_path / "t.yaml").write_text("table: t\nchecks:\n  - references: {column: id, table: parent, to: id}")
    (result,) = dq_assets.check(tmp_path / "t.yaml", engine="postgres")
    assert (result.status, result.failing_rows) == ("fail", 2)
