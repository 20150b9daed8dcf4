"""The adapters' settings, and an adapter that another package adds."""

import json
import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest

import dq_assets
from dq_assets.engines import open_engine
from dq_assets.engines.base import EngineChoice
from dq_assets.engines.warehouse import connection, registry
from dq_assets.model.errors import DqError, RuleError, TimeLimitError
from dq_assets.rules.settings.project import load_settings
from dq_assets.rules.settings.sources import SourceSettings
from dq_assets.tables.files.frames import open_frame
from tests.support.sqlite_adapter import SqliteAdapter


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Installs a package whose entry point adds the type sqlite, and returns a database's file."""
    package = tmp_path / "site" / "dq_sqlite-1.0.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: dq-sqlite\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        "[dq_assets.adapters]\nsqlite = tests.support.sqlite_adapter:SqliteAdapter"
    )
    monkeypatch.syspath_prepend(package.parent)
    registry._installed.cache_clear()
    yield str(tmp_path / "shop.db")
    registry._installed.cache_clear()


def test_a_package_adds_a_type_of_source(installed, write_rules, tmp_path, dq, monkeypatch):
    def change(statement):
        with closing(sqlite3.connect(installed)) as database:
            database.executescript(statement)

    def judged():
        return [(one.failing_rows, one.checked_rows) for report in project.watch() for one in report if one.id == "n"]

    change("CREATE TABLE orders (n INT); INSERT INTO orders VALUES (1), (2)")
    monkeypatch.setenv("SHOP", installed)
    (tmp_path / "dq.yaml").write_text("sources: {shop: {type: sqlite, file: '${SHOP}'}}")
    write_rules("table: main.orders\ntier: 3\nchecks: [{range: {column: n, min: 0}, id: n}]")
    assert dq("init")[0] == 0
    project = dq_assets.Project(tmp_path)
    assert judged() == [(0, 2)]
    with monkeypatch.context() as patch:  # its change token has not moved, so nothing is scanned
        patch.setattr(SqliteAdapter, "row_hash", lambda self, schema: pytest.fail("a scan"))
        assert judged() == []
    change("INSERT INTO orders VALUES (-1)")
    assert judged() == [(1, 3)]
    schema = SourceSettings.model_json_schema()["properties"]
    assert ({"file", "url"} <= schema.keys(), {"sqlite", "postgres"} <= set(schema["type"]["enum"])) == (True, True)


def test_a_query_that_its_server_does_not_stop_is_cancelled(installed, monkeypatch):
    monkeypatch.setattr(connection, "GRACE", connection.GRACE * -0.45)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    with open_engine(EngineChoice("sqlite", {"file": installed, "timeout": "1s"}, is_named=True)) as engine:
        with pytest.raises(TimeLimitError, match="time limit of 1s"):
            engine.run_native(endless)
        assert engine.run(open_frame("t", pa.table({"n": [7]})).select()).to_pylist() == [{"n": 7}]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{type: postgres}", '"url" is missing'),
        ("{type: postgres, ulr: 'postgresql://me:hunter22@db/x'}", 'did you mean "url"'),
        ("{type: postgres, url:postgresql://me:hunter22@db/x}", "have run together"),
        ("{type: postgres, url: [a]}", "url: expected text"),
        ("{type: postgres, url: x, engine: duckdb}", 'unknown key "engine"'),
        ("{type: postgres, url: x, catalog: {uri: y}}", "start with quarantine"),
        ("{type: postgre, url: x}", "write one of iceberg"),
        ("{url: 'postgresql://me:hunter22@db/x'}", 'unknown key "url"'),
    ],
)
def test_a_mistake_in_a_sources_settings_is_refused(tmp_path, source, cause):
    (tmp_path / "dq.yaml").write_text(f"sources:\n  db: {source}")
    with pytest.raises(RuleError, match=cause) as refusal:
        load_settings(tmp_path)
    assert ("dq.yaml:2" in str(refusal.value), "hunter22" in str(refusal.value)) == (True, False)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql+psycopg://me:hunter@HOST/x", "PostgreSQL at HOST/x cannot be reached"),
        ("postgresql://HOST/x?password=hunter", "cannot be reached"),
        ("postgresql://me:a@hunter@HOST/x", "as %40"),
        ("postgresql://me:hunter/a@HOST/x", "as %2F"),
        ("postgresql://me:hunter%zz@HOST/x", "as %25"),
        ("me:hunter@HOST/x", "write postgresql://"),
    ],
)
def test_no_error_shows_the_password(tmp_path, closed, url, cause):
    source = {"type": "postgres", "url": url.replace("HOST", closed)}
    (tmp_path / "dq.yaml").write_text(json.dumps({"sources": {"db": source}}))
    choice = load_settings(tmp_path).engine_of("db")
    with pytest.raises(DqError, match=cause.replace("HOST", closed)) as error, open_engine(choice) as engine:
        engine.run_native("SELECT 1")
    assert "hunter" not in str(error.value) + repr(choice)
