"""Watching the tables of a real PostgreSQL."""

# ruff: noqa: F811 - the imported fixtures are arguments too

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

import dq_assets
from dq_assets.engines.postgres.adapter import PostgresAdapter
from dq_assets.project.session import open_session
from dq_assets.project.workspace import Workspace
from tests.services.postgres_source import database, on_postgres, server  # noqa: F401
from tests.support.frames import values
from tests.support.kinds import KINDS, rule

pytestmark = pytest.mark.services
T = "shop.orders"
ORDERS = """
    CREATE TABLE shop."Orders" ("Id" int, day date, "Amount" numeric, shop text, PRIMARY KEY ("Id", day))
        PARTITION BY RANGE (day);
    CREATE TABLE shop.rest PARTITION OF shop."Orders" DEFAULT;
    INSERT INTO shop."Orders" SELECT n, DATE '2026-05-01' + n % 3, n / 3.0, 'a' FROM generate_series(1, 300) n;
"""
AMOUNT = f"table: {T}\ntier: 1\npartition_by: day\nchecks:\n  - range: {{column: amount, min: 0, id: amount}}\n"


def watched(project, **options):
    return {one.id: one for report in project.watch(**options) for one in report}


def errors(results):
    return {name: one.message for name, one in results.items() if one.status == "error"}


@pytest.fixture
def fetched(monkeypatch):
    """The number of rows in each batch that the server sends."""
    sizes, real = [], PostgresAdapter.execute

    def execute(self, *arguments, **options):
        for batch in real(self, *arguments, **options):
            sizes.append(len(batch))
            yield batch

    monkeypatch.setattr(PostgresAdapter, "execute", execute)
    return sizes


def test_discovery_takes_keys_comments_and_lineage_from_the_catalog(on_postgres, database, dq, tmp_path):
    database.sql(
        f"""{ORDERS} COMMENT ON TABLE shop."Orders" IS 'All orders. owner: sales';
        CREATE VIEW daily AS SELECT day, sum("Amount") AS total FROM shop."Orders" GROUP BY day;
        CREATE TABLE shop.skipped (a int); CREATE TABLE shop.closed (a int); REVOKE ALL ON shop.closed FROM reader"""
    )
    project = on_postgres(exclude="shop.skip*")
    assert sorted(table.name for table in project.discover().tables) == ["public.daily", "shop.Orders"]
    assert errors(watched(project)) == {}
    orders, daily = map(Workspace(tmp_path).rulebook.known, (T, "public.daily"))
    assert (orders.key, orders.owner, orders.description) == (("Id", "day"), "sales", "All orders. owner: sales")
    assert [one.table for one in daily.depends_on] == ["shop.Orders"]
    code, output, _ = dq("doctor")
    assert (code, "postgres answers a query" in output) == (0, True), output


def test_bad_rows_hold_the_table_until_they_are_repaired(on_postgres, database, fetched):
    database.sql(ORDERS)
    project = on_postgres(AMOUNT + "  - accepted_values: {column: shop, values: [a], severity: quarantine, id: shop}")
    first = watched(project)
    assert (errors(first), first["amount"].checked_rows, project.status(T)) == ({}, 300, "healthy")
    assert "amount" not in watched(project)
    database.sql("""INSERT INTO shop."Orders" VALUES (0, '2026-05-01', -1e-30, 'a'), (-1, '2026-05-01', 1, 'b')""")
    found = watched(project)
    assert (found["amount"].failing_rows, found["amount"].checked_rows, project.status(T)) == (1, 102, "blocked")
    assert (errors(found), values(project.quarantined(T), "Id"), max(fetched) < 20) == ({}, [-1], True)
    database.sql("""DELETE FROM shop."Orders" WHERE "Id" <= 0""")
    assert (errors(watched(project)), project.status(T)) == ({}, "healthy")
    database.sql("""DELETE FROM shop."Orders" WHERE day = '2026-05-02'""")
    assert errors(watched(project)) == {}
    with pytest.raises(dq_assets.DataError, match="only watched"):
        project.publish(T, pa.table({"Id": [1]}), partition="2026-05-01")


def test_every_kind_of_rule_runs(on_postgres, database):
    database.sql(
        """CREATE TABLE t AS SELECT n, chr(97 + n % 3) AS w, DATE '2026-05-01' + n % 9 AS d,
            DATE '2026-06-01' AS day
        FROM generate_series(1, 90) n;
        CREATE VIEW source AS SELECT * FROM t WHERE n > 1"""
    )
    rules = "".join(rule(kind, f"id: {kind}_rule") for kind in KINDS)
    project = on_postgres(f"table: t\ntier: 1\npartition_by: d\nchecks:{rules}", include="t")
    found = watched(project, now=datetime(2026, 5, 20, tzinfo=UTC))
    assert (errors(found), {f"{kind}_rule" for kind in KINDS} - found.keys()) == ({}, set())
    assert [found[f"{kind}_rule"].status for kind in ("freshness", "references", "unique")] == ["fail", "pass", "pass"]


def test_the_databases_own_types(on_postgres, database):
    database.sql(
        """CREATE TYPE mood AS ENUM ('sad', 'Glad'); CREATE DOMAIN price AS numeric(6, 2);
        CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE shop.orders (id uuid, n numeric, p price, doc jsonb, raw json, tags text[], moods mood[], m mood,
            name text COLLATE any_case, wait interval, until timestamptz, spot point, sizes int[]);
        INSERT INTO shop.orders VALUES
            (gen_random_uuid(), 1e40, 1.5, '{"a": 1}', '{}', '{x}', '{sad}', 'sad', 'a', '1 mon', 'infinity',
                '1,1', '{1}'),
            (gen_random_uuid(), 'NaN', 'NaN', '{"a": 2}', '[]', '{}', '{}', 'Glad', 'A', '0', now(), NULL, NULL)"""
    )
    failing = {
        "range: {column: n, max: 1e30": 2,
        "range: {column: p, min: 0": 1,
        "not_null: {column: n": 1,
        "forbidden_values: {column: n, values: [1e40]": 1,
        "matches: {column: id, format: uuid": 0,
        "accepted_values: {column: m, values: [sad, none]": 1,
        "range: {column: m, min: a": 1,
        "unique: {column: name": 0,
        "matches: {column: name, regex: a": 1,
        "not_in_future: {column: until": 1,
        "expression: {sql: \"(doc ->> 'a') = '1'\"": 1,
        "expression: {sql: \"list_contains(moods, 'sad') AND array_length(tags) = sizes[1]\"": 1,
    }
    rules = "".join(f"\n  - {text}, id: r{at}}}" for at, text in enumerate(failing))
    found = watched(on_postgres(f"table: {T}\ntier: 1\nchecks:{rules}"))
    assert errors(found) == {}
    assert {text: found[f"r{at}"].failing_rows for at, text in enumerate(failing)} == failing


def test_rules_across_sources_move_only_totals_and_keys(on_postgres, database, fetched, tmp_path):
    database.sql(ORDERS)
    reconcile = (
        "  - reconcile: {{id: {}, metric: COUNT(*), by: shop, against: 'SELECT shop, COUNT(*) FROM {} GROUP BY 1'}}\n"
    )
    project = on_postgres(
        f"table: {T}\nchecks:\n{reconcile.format('ours', 'books.copy')}"
        "  - references: {column: id, table: books.copy, id: known}",
        f"table: books.copy\nchecks:\n{reconcile.format('theirs', T)}",
        more_sources={"books": {"type": "duckdb", "path": "books.duckdb"}},
    )
    copy = pa.table({"id": range(300), "shop": ["a"] * 300, "nested": [{"x": 1}] * 300})
    assert project.publish("books.copy", copy).report["theirs"].status == "pass"
    found = watched(project, tables=[T])
    assert (found["ours"].status, found["known"].failing_rows, max(fetched) < 20) == ("pass", 1, True)


def test_lookups_of_keys_do_not_scan_once_for_each_row(on_postgres, database):
    database.sql(
        """CREATE TABLE shop.orders AS SELECT n / 2 AS id, nullif(n % 2, 0) AS part FROM generate_series(1, 60000) n;
        ANALYZE; ALTER ROLE reader IN DATABASE """
        + f"{database.name} SET work_mem = '64kB'"
    )
    rules = "[{unique_with_nulls: [id, part], id: a}, {references: {column: part, table: shop.orders, to: id}, id: b}]"
    found = watched(on_postgres(f"table: {T}\ntier: 3\nchecks: {rules}", timeout="10s"))
    assert (found["a"].failing_rows, found["b"].failing_rows) == (0, 0)


def test_a_piece_of_work_sees_one_snapshot(on_postgres, database, tmp_path):
    database.sql(ORDERS + "CREATE TABLE shop.other AS SELECT 1 AS a")
    on_postgres(AMOUNT)
    workspace = Workspace(tmp_path)
    before = workspace.source("db").open("shop.other").version
    with open_session(workspace, workspace.rulebook.known(T)) as session:
        rows = session.version(T).rows()
        database.sql("""DELETE FROM shop."Orders"; INSERT INTO shop.other VALUES (2)""")
        with pytest.raises(dq_assets.DataError, match="division by zero"):
            session.engine.run_native("SELECT 1 / 0")
        assert (session.count(rows), session.count(session.other("shop.other"))) == (300, 1)
        assert session.version("shop.other").version == before
    assert workspace.source("db").open("shop.other").version != before


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ('LOCK TABLE shop."Orders"', "has held a lock"),
        ('REVOKE ALL ON shop."Orders" FROM reader; COMMIT', "permission denied for table Orders"),
        ('ALTER TABLE shop."Orders" ENABLE ROW LEVEL SECURITY; COMMIT', "row-level security"),
        ("CREATE TABLE shop.orders (a int); COMMIT", "differ only in letter case"),
    ],
)
def test_a_table_that_cannot_be_read_whole_never_passes(on_postgres, database, fault, cause):
    database.sql(ORDERS)
    project = on_postgres(AMOUNT, lock_wait="0s")
    with database.as_owner() as other:
        other.execute(fault)
        found = watched(project)
        assert any(cause in message for message in errors(found).values()), found
        assert (project.status(T) == "healthy", "amount" in found and found["amount"].status == "pass") == (
            False,
            False,
        )


def test_a_connection_that_is_lost_mid_audit_is_no_pass(on_postgres, database, monkeypatch):
    database.sql(ORDERS)
    project, real = on_postgres(AMOUNT), PostgresAdapter.execute

    def dying(self, statement, *arguments, **options):
        if '"amount" < 0' in statement:
            database.sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'reader'")
        return real(self, statement, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(PostgresAdapter, "execute", dying)
        found = watched(project)
    assert any("cannot be reached" in message for message in errors(found).values()), found
    assert (project.status(T) == "healthy", "s3cret" in repr(found)) == (False, False)
    again = watched(project, now=datetime.now(UTC) + timedelta(hours=2))
    assert (again["amount"].checked_rows, project.status(T)) == (300, "healthy")
