"""The Snowflake adapter on fakesnow's in-process patch. test_snowflake.py runs this file in its own environment.

A real connection must never be opened: the connector probes cloud metadata addresses as it connects.
"""

import json
import threading
from datetime import UTC, date, datetime, time
from decimal import Decimal
from unittest import mock
from zoneinfo import ZoneInfo

import duckdb
import fakesnow
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import snowflake.connector
from fakesnow import rowtype, transforms
from fakesnow.conn import FakeSnowflakeConnection
from fakesnow.cursor import FakeSnowflakeCursor
from snowflake.connector import errors
from snowflake.connector.connection import DEFAULT_CONFIGURATION

import dq_assets
from dq_assets.doctor.conformance.runner import prove
from dq_assets.engines import open_engine
from dq_assets.engines.base import EngineChoice
from dq_assets.engines.snowflake.adapter import SnowflakeOptions
from dq_assets.engines.warehouse import connection
from dq_assets.engines.warehouse.adapter import Options
from dq_assets.engines.warehouse.connection import UnreachableError
from dq_assets.model.errors import EngineError, TimeLimitError
from dq_assets.project.creation import create_project
from tests.support.dialects import BY_ROW, BY_TABLE, TRAPS, answer, patterns_and_texts, plain
from tests.support.kinds import KINDS, rule

SETTINGS = {"account": "example", "user": "reader", "password": "pw-7", "database": "shop"}


def chosen(**options):
    return EngineChoice("snowflake", SETTINGS | options, is_named=True)


@pytest.fixture(autouse=True)
def connect(monkeypatch):
    """The patched `connect`. Without the patch, making a connection fails the test before anything is sent."""
    monkeypatch.setattr(
        snowflake.connector.SnowflakeConnection, "__init__", lambda *_, **__: pytest.fail("a real connection")
    )
    for small in ("TINYINT", "SMALLINT"):  # fakesnow cannot describe these of DuckDB's results
        monkeypatch.setitem(rowtype.duckdb_to_sf_type, small, "fixed")
    # It would add up every NUMBER as a double, which Snowflake does not.
    monkeypatch.setattr(transforms, "numeric_agg_implicit_cast", lambda node: node)
    with fakesnow.patch():
        patched = snowflake.connector.connect
        assert isinstance(patched, mock.MagicMock)
        fake = patched.side_effect

        def in_zone(**given):  # fakesnow ignores session parameters
            made = fake(**given)
            assert isinstance(made, FakeSnowflakeConnection)
            made._duck_conn.execute(f"SET TimeZone = '{given.get('session_parameters', {}).get('TIMEZONE', 'UTC')}'")
            return made

        patched.side_effect = in_zone
        yield patched


def configure(folder):
    (folder / "dq.yaml").write_text(json.dumps({"sources": {"db": {"type": "snowflake", **SETTINGS}}}))


def test_the_rule_cases(tmp_path):
    configure(tmp_path)
    outcomes = prove(tmp_path, "db", dq_assets.check, lambda case: None)
    failed = [f"{one.case}: {one.message}" for one in outcomes if one.status == "failed"]
    assert not failed, "\n".join(failed)
    skipped = sorted(one.message.split()[-1] for one in outcomes if one.status == "skipped")
    assert skipped == ["nested_types", *["refused"] * 5, "scratch_tables"]


def test_sql_means_what_it_means_on_duckdb():
    rows, zone = duckdb.sql(TRAPS).to_arrow_table(), ZoneInfo("Europe/Berlin")
    # Lists and JSON are refused, and Snowflake has no 32-bit float.
    left_out = ("l[1]", "list_contains", "array_length", "doc ->", "sum(narrow)")
    with open_engine(chosen(), zone) as warehouse, open_engine("duckdb", zone) as embedded:
        for listed, order in ((BY_ROW, "ORDER BY id"), (BY_TABLE, "")):
            values = [
                one.strip() for one in listed.replace("\n", ";").split(";") if not one.strip().startswith(left_out)
            ]
            query = "SELECT " + ", ".join(f"{one} AS c{at}" for at, one in enumerate(values)) + f" FROM t {order}"
            found, wanted = (
                {value: list(map(plain, column.to_pylist())) for value, column in zip(values, result, strict=True)}
                for result in (answer(one, query, rows) for one in (warehouse, embedded))
            )
            assert found == wanted


def test_patterns_match_what_they_match_in_re2():
    patterns, texts = patterns_and_texts()
    patterns = [one for one in patterns if "(?m)" not in one] + [r"[\^-]", r"[^\\\]]", r"^[Z-^]$", r"[^\^]", r"\\"]
    rows = pa.table({"s": [*texts, *"[\\]^-"]})
    tests = ", ".join(f"regexp_matches(s, '{one}') AS c{at}" for at, one in enumerate(patterns))
    with open_engine(chosen()) as engine:
        found = answer(engine, f"SELECT s, {tests} FROM t", rows)
    for at, one in enumerate(patterns):
        columns = found["s"], found[f"c{at}"], pc.match_substring_regex(found["s"], one)
        differing = [text for text, ours, re2 in zip(*(c.to_pylist() for c in columns), strict=True) if ours != re2]
        assert [text for text in differing if text.isascii() or r"\B" not in one] == [], one


def test_rows_and_names_survive_the_journey():
    row = {"Text": "é'\"\\😀%s", "bytes": b"\xff", "float": float("-inf"), "exact": Decimal("1E-18"), "day": date.max}
    row |= {"at": datetime(2026, 1, 1, microsecond=1, tzinfo=UTC), "clock": time(1, 2, 3, 4), "flag": True}
    rows = pa.Table.from_pylist([row, dict.fromkeys(row)])
    with open_engine(chosen()) as engine:
        assert answer(engine, "SELECT * FROM t ORDER BY text", rows).to_pylist() == rows.to_pylist()


def test_bad_rows_hold_a_discovered_table_until_they_are_repaired(tmp_path, connect):
    owner = connect(database="shop").cursor()
    owner.execute("CREATE SCHEMA sales")
    owner.execute(
        """CREATE TABLE sales.orders (id INT, day DATE, "Amount" NUMBER(10, 2), shop VARCHAR, seen TIMESTAMP_TZ,
        score FLOAT, doc VARIANT) COMMENT = 'All orders'"""
    )
    rows = (
        f"({n}, '2026-05-0{1 + n % 3}', {n}.5, '{'ab'[n % 2]}', '2026-05-01 10:00:00+02:00', 1.5)" for n in range(30)
    )
    owner.execute(f"""INSERT INTO sales.orders (id, day, "Amount", shop, seen, score) VALUES {", ".join(rows)}""")
    configure(tmp_path)
    create_project(tmp_path)
    (tmp_path / "rules" / "orders.yaml").write_text(
        "table: sales.orders\ntier: 1\npartition_by: day\nchecks:\n  - range: {column: amount, min: 0, id: amount}\n"
        "  - primary_key: id\n"
    )
    project = dq_assets.Project(tmp_path)

    def watched():
        found = {one.id: one for report in project.watch() for one in report}
        assert [one.message for one in found.values() if one.status == "error"] == []
        return found

    assert [table.name.lower() for table in project.discover().tables] == ["sales.orders"]
    assert (watched()["amount"].checked_rows, project.status("sales.orders")) == (30, "healthy")
    real = FakeSnowflakeCursor.execute
    with mock.patch.object(FakeSnowflakeCursor, "execute", autospec=True, side_effect=real) as ran:
        watched()
        owner.execute("CREATE TABLE sales.other (a INT)")
        watched()
    assert [call.args[1] for call in ran.call_args_list if '"ORDERS"' in call.args[1]] == []
    owner.execute("""INSERT INTO sales.orders (id, day, "Amount") VALUES (99, '2026-05-01', -0.01)""")
    assert (watched()["amount"].failing_rows, project.status("sales.orders")) == (1, "blocked")
    # fakesnow keeps no LAST_ALTERED, so the repair has to change the number of rows that its catalog shows.
    owner.execute("CREATE OR REPLACE TABLE sales.orders AS SELECT * FROM sales.orders WHERE id < 99")
    watched()
    assert project.status("sales.orders") == "healthy"


def test_every_kind_of_rule_runs(tmp_path, connect):
    owner = connect(database="shop", schema="public").cursor()
    rows = ", ".join(f"({n}, '{'abc'[n % 3]}', '2026-05-0{1 + n % 9}', NULL)" for n in range(1, 91))
    for name in ("t", "source"):
        owner.execute(f"CREATE TABLE {name} (n INT, w VARCHAR, d DATE, day DATE)")
        owner.execute(f"INSERT INTO {name} VALUES {rows}")
    configure(tmp_path)
    create_project(tmp_path)
    rules = "".join(rule(kind, f"id: {kind}_rule") for kind in KINDS)
    (tmp_path / "rules" / "t.yaml").write_text(f"table: t\ntier: 1\npartition_by: d\nchecks:{rules}")
    reports = dq_assets.Project(tmp_path).watch(now=datetime(2026, 5, 20, tzinfo=UTC))
    found = {one.id: one for report in reports for one in report}
    assert [one.message for one in found.values() if one.status == "error"] == []
    assert {f"{kind}_rule" for kind in KINDS} <= found.keys()


def test_a_session_is_tagged_and_limited_in_time(connect):
    with open_engine(chosen(timeout="90s")) as engine:
        engine.run_native("SELECT 1")
    given = connect.call_args.kwargs
    session = given["session_parameters"]
    assert (session["QUERY_TAG"], session["STATEMENT_TIMEOUT_IN_SECONDS"]) == ("dq-assets", 90)
    assert given.items() >= SETTINGS.items()
    assert SnowflakeOptions.model_fields.keys() - Options.model_fields.keys() <= DEFAULT_CONFIGURATION.keys()


def test_a_query_that_outlasts_its_limit_is_cancelled(monkeypatch):
    cancelled, real = threading.Event(), FakeSnowflakeCursor.execute

    def execute(cursor, statement):
        if statement == "SELECT SYSTEM$CANCEL_ALL_QUERIES(7)":
            return cancelled.set()
        assert cancelled.wait(10)
        return real(cursor, statement)

    monkeypatch.setattr(FakeSnowflakeCursor, "execute", execute)
    monkeypatch.setattr(FakeSnowflakeConnection, "session_id", 7, raising=False)
    monkeypatch.setattr(connection, "GRACE", connection.GRACE * 0)
    with open_engine(chosen(timeout="1s")) as engine, pytest.raises(TimeLimitError, match="time limit of 1s"):
        engine.run_native("SELECT 1")


@pytest.mark.parametrize(
    ("number", "state", "kind", "cause"),
    [
        (630, "57014", TimeLimitError, "time limit"),
        (625, "57014", TimeLimitError, "holds a lock"),
        (100038, "22018", EngineError, "100038"),
        (390114, "08001", UnreachableError, "cannot be reached"),
    ],
)
def test_errors_have_their_class_and_show_no_value(monkeypatch, number, state, kind, cause):
    text = "Numeric value 'hunter2' is not recognized" if kind is EngineError else "refused with pw-7"
    error = errors.ProgrammingError(msg=text, errno=number, sqlstate=state)
    monkeypatch.setattr(FakeSnowflakeCursor, "execute", mock.Mock(side_effect=error))
    with open_engine(chosen()) as engine, pytest.raises(kind, match=cause) as raised:
        engine.run_native("SELECT 1")
    assert [secret for secret in ("hunter2", "pw-7") if secret in str(raised.value)] == []


def test_a_refused_login_and_a_missing_table_say_so(connect):
    with open_engine(chosen()) as engine, pytest.raises(EngineError, match=r"002003.*let the source's role"):
        engine.run_native("SELECT * FROM shop.public.absent")
    connect.side_effect = errors.DatabaseError(msg="Incorrect username or password: pw-7", errno=250001)
    with open_engine(chosen()) as engine, pytest.raises(UnreachableError, match=r"password: \*\*\*$"):
        engine.run_native("SELECT 1")
