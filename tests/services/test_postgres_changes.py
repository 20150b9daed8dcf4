"""What a poll of a real PostgreSQL reads, and what it must not miss."""

# ruff: noqa: F811 - the imported fixtures are arguments too

import re
import shlex
import time
from datetime import UTC, datetime
from itertools import count
from types import SimpleNamespace

import pytest

import dq_assets
from dq_assets.engines.postgres.adapter import PostgresAdapter
from dq_assets.polling.poll import poll
from dq_assets.tables.sql import staleness, warehouse
from tests.manual.pages import REPOSITORY, Page
from tests.manual.test_walkthroughs import assert_shows
from tests.services.postgres_source import database, on_postgres, server  # noqa: F401

pytestmark = pytest.mark.services
T = "shop.orders"
ORDERS = """
    CREATE TABLE shop.orders (day date, seen timestamptz, amount int) WITH (autovacuum_enabled = off);
    INSERT INTO shop.orders SELECT t::date, t, 1
        FROM generate_series(timestamptz '2025-01-01Z', '2025-12-30 23:59Z', '30 min') t;
    CREATE INDEX ON shop.orders (seen); ANALYZE shop.orders;
"""
DAY = """INSERT INTO shop.orders SELECT t::date, t, 1
    FROM generate_series(timestamptz '2025-12-31Z', '2025-12-31 23:59Z', '30 min') t"""
RULES = f"table: {T}\ntier: 1\ndefaults: {{freshness: off}}\nchecks: [range: {{column: amount, min: 0, id: amount}}]\n"
BY_DAY, WATERMARK = "partition_by: day\n", "loaded_at: seen\n"


@pytest.fixture
def scans(monkeypatch):
    """The statements that hash a table's rows: `whole` or `recent` for each."""
    seen, real = [], PostgresAdapter.execute

    def execute(self, statement, *arguments, **options):
        if "hashtextextended" in statement.lower():
            seen.append("recent" if " WHERE " in statement else "whole")
        return real(self, statement, *arguments, **options)

    monkeypatch.setattr(PostgresAdapter, "execute", execute)
    return seen


def amount(project):
    return next((one for report in project.watch() for one in report if one.id == "amount"), None)


def settle(database):
    """Waits until the sessions that were closed have ended, and so have reported their counts."""
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    with database.as_owner(autocommit=True, application_name="dq-assets") as connection:
        while connection.execute(others).fetchone()[0]:
            time.sleep(0.01)


def rows_read(database):
    settle(database)
    return database.sql("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'orders'")[0][0]


@pytest.mark.parametrize("options", [WATERMARK, WATERMARK + BY_DAY])
def test_a_new_day_costs_its_own_rows_and_an_idle_pass_none(on_postgres, database, scans, options):
    database.sql(ORDERS)
    project = on_postgres(RULES + options)
    project.watch()
    before = rows_read(database)
    assert (amount(project), rows_read(database)) == (None, before)
    database.sql("CREATE TABLE shop.other (a int); DROP TABLE shop.other")
    settle(database)
    assert (amount(project), rows_read(database)) == (None, before)
    database.sql(DAY)
    found = amount(project)
    assert (found.checked_rows, "covers rows with a recent seen" in found.message) == (48, True)
    assert rows_read(database) - before < 0.02 * 365 * 48
    assert scans.count("whole") == 1


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ("", "'2025-03-01', '2025-03-01Z'"),
        (BY_DAY, "'2025-03-01', '2025-03-01Z'"),
        (WATERMARK, "'2025-12-30', '2025-12-30 23:00Z'"),
        (WATERMARK + BY_DAY, "'2025-03-01', NULL"),
    ],
)
def test_a_commit_and_its_repair_are_seen_before_they_are_counted(on_postgres, database, options, row):
    database.sql(ORDERS)
    project = on_postgres(RULES + options, poll_every="15m")
    project.require_healthy(T)
    with database.as_owner(autocommit=True) as writer:
        writer.execute("SET track_counts = off")  # as if the counts never arrived
        writer.execute(f"INSERT INTO shop.orders VALUES ({row}, -1)")
        with pytest.raises(dq_assets.BlockedError):
            project.require_healthy(T)
        writer.execute("UPDATE shop.orders SET amount = 1 WHERE amount < 0")
        project.require_healthy(T)
        writer.execute("DELETE FROM shop.orders")
        with pytest.raises(dq_assets.BlockedError, match="all rows"):
            project.require_healthy(T)


def test_counters_show_what_the_watermark_cannot(on_postgres, database):
    database.sql(ORDERS + "INSERT INTO shop.orders VALUES ('2025-12-30', '2999-01-01Z', 1)")
    project = on_postgres(RULES + WATERMARK + BY_DAY)
    project.watch()
    for change, status in [
        ("INSERT INTO shop.orders VALUES ('2025-12-30', '2025-02-01Z', -1)", "blocked"),
        ("DELETE FROM shop.orders WHERE amount < 0", "healthy"),
        ("UPDATE shop.orders SET amount = -1 WHERE day = '2025-02-01'; SELECT pg_stat_reset()", "blocked"),
        ("UPDATE shop.orders SET amount = 1 WHERE amount < 0", "healthy"),
        ("TRUNCATE shop.orders", "blocked"),
    ]:
        database.sql(change)
        settle(database)
        project.watch()
        assert project.status(T) == status, change


def test_the_slower_comparison_finds_what_nothing_shows(on_postgres, database, scans):
    database.sql(ORDERS)
    on_postgres(RULES + WATERMARK).watch()
    database.sql("SET track_counts = off; UPDATE shop.orders SET amount = -1 WHERE day = '2025-02-01'")
    project = on_postgres(RULES + WATERMARK, compare_every="0s")
    assert (amount(project).failing_rows, project.status(T)) == (48, "blocked")
    scans.clear()
    project.watch()
    assert scans == []  # nothing has committed since


def test_a_hold_ends_when_its_bad_row_came_and_went_between_comparisons(on_postgres, database):
    database.sql(ORDERS + "ALTER TABLE shop.orders ADD id serial")
    project = on_postgres(RULES.replace("[range", "[unique: {columns: [id], scope: table}, range") + WATERMARK)
    project.watch()
    database.sql(
        """SET track_counts = off;
        INSERT INTO shop.orders VALUES ('2025-12-31', '2025-12-31Z', 1, 0), ('2025-01-01', '2025-01-01Z', 7, 0)"""
    )
    database.sql(DAY)
    project.watch()
    assert project.status(T) == "blocked"
    database.sql("DELETE FROM shop.orders WHERE amount = 7")
    project.require_healthy(T)


def test_a_small_table_is_read_whole_while_its_counts_may_lag(on_postgres, database):
    database.sql("CREATE TABLE shop.orders (seen date, amount int)")
    database.sql("INSERT INTO shop.orders VALUES ('2025-01-01', 1), ('2025-06-01', 1)")
    project = on_postgres(RULES + WATERMARK)
    project.require_healthy(T)
    with database.as_owner(autocommit=True) as writer:
        writer.execute("SET track_counts = off; UPDATE shop.orders SET amount = -1 WHERE seen = '2025-01-01'")
        with pytest.raises(dq_assets.BlockedError):
            project.require_healthy(T)


def test_a_table_that_spends_the_budget_does_not_put_off_the_others(on_postgres, database, monkeypatch):
    database.sql(ORDERS + "CREATE TABLE shop.busy AS SELECT 1 AS a")
    project = on_postgres(RULES + WATERMARK, compare_every="0s", compare_budget="1s")
    project.watch()
    database.sql("SET track_counts = off; UPDATE shop.orders SET amount = -1 WHERE day = '2025-02-01'")
    ticks = count(step=2)
    monkeypatch.setattr(warehouse, "time", SimpleNamespace(monotonic=lambda: next(ticks)))
    for _ in range(2):
        database.sql("UPDATE shop.busy SET a = a + 1")
        project.watch()
    assert project.status(T) == "blocked"


def test_a_sensor_follows_partitions_views_and_the_clock(on_postgres, database, scans):
    database.sql(
        """CREATE TABLE shop.orders (amount int) PARTITION BY LIST (amount);
        CREATE TABLE shop.rest PARTITION OF shop.orders DEFAULT; CREATE TABLE shop.still (a int);
        CREATE VIEW shop.inner_one AS TABLE shop.orders; CREATE VIEW shop.outer_one AS TABLE shop.inner_one;
        CREATE VIEW shop.clock AS SELECT now()"""
    )
    project = on_postgres(RULES)
    project.watch()
    project.watch()

    def due():
        settle(database)
        found = poll(project.workspace, datetime.now(UTC), deadline=time.monotonic() + 60)
        return sorted(one.name.removeprefix("shop.") for one in found.due)

    scans.clear()
    assert (due(), len(scans)) == (["clock"], 1)
    database.sql("INSERT INTO shop.rest VALUES (1)")
    assert (due(), len(scans)) == (["clock", "inner_one", "orders", "outer_one"], 5)


def test_a_table_that_is_named_without_its_schema_is_watched_once(on_postgres, database, scans):
    database.sql("CREATE TABLE orders AS SELECT 1 AS amount")
    project = on_postgres(RULES.replace(T, "orders"))
    assert (len(project.watch()), [table.name for table in project.discover().tables]) == (1, ["public.orders"])


def test_a_view_depends_on_a_table_under_the_name_that_its_rules_use(on_postgres, database, caplog):
    database.sql("CREATE TABLE orders AS SELECT -1 AS amount; CREATE VIEW shop.sales AS TABLE orders")
    on_postgres(RULES.replace(T, "orders")).watch()
    assert "Blast radius: 1 table" in caplog.text


def test_doctor_reports_a_lost_right_and_a_misspelt_watermark(on_postgres, database, dq, write_rules):
    database.sql("CREATE TABLE shop.orders (amount int); CREATE TABLE plain (amount int)")
    project = on_postgres(RULES, "table: shop.unbuilt\nchecks: []")
    project.discover()
    assert dq("doctor")[0] == 0
    write_rules(RULES.replace(T, "plain") + "loaded_at: amuont")
    database.sql("REVOKE SELECT ON shop.orders FROM reader")
    code, shown, _ = dq("doctor")
    shown = " ".join(shown.split())
    assert (code, f"{T} cannot be read" in shown, "amuont" in shown) == (1, True, True), shown
    code, *output = dq("lint")
    assert (code, "amuont" in "".join(output)) == (1, True)


@pytest.mark.parametrize(("first", "then"), [("public.orders", "orders"), ("orders", "public.orders")])
def test_a_table_keeps_its_hold_under_either_name(on_postgres, database, tmp_path, first, then):
    database.sql("CREATE TABLE orders AS SELECT -1 AS amount")
    on_postgres().discover()
    on_postgres(RULES.replace(T, first)).watch()
    path = tmp_path / "rules" / f"{first}.yaml"
    path.write_text(RULES.replace(T, then))
    project = on_postgres()
    assert (project.status(first), project.status(then), len(project.discover().tables)) == ("blocked", "blocked", 1)
    with pytest.raises(dq_assets.BlockedError):
        project.require_healthy(first)
    database.sql("UPDATE orders SET amount = 1")
    project.require_healthy(then)


def test_a_status_says_when_older_rows_were_compared_and_a_reader_has_them_compared(on_postgres, database, dq):
    database.sql(ORDERS)
    project = on_postgres(RULES + WATERMARK)
    project.watch()
    assert "older rows" not in dq("status")[1]
    with database.as_owner(autocommit=True) as writer:
        writer.execute("SET track_counts = off; UPDATE shop.orders SET amount = -1 WHERE day = '2025-02-01'")
        project.watch()
        assert "older rows were last compared" in " ".join(dq("status")[1].split())
        assert project.status_details(T)["older_rows_compared_at"] < datetime.now(UTC).isoformat()
        with pytest.raises(dq_assets.BlockedError):
            project.require_healthy(T)
    assert "recent rows have been compared" not in dq("status", T)[1]


def test_a_view_shows_a_row_with_an_old_watermark(on_postgres, database, scans, monkeypatch):
    monkeypatch.setattr(staleness, "QUICK_SCAN_ROWS", 1000)  # however large it is
    database.sql(ORDERS + "CREATE VIEW shop.sales AS TABLE shop.orders")
    project = on_postgres(RULES.replace(T, "shop.sales") + WATERMARK, exclude=[T])
    project.watch()
    database.sql(DAY)
    settle(database)
    project.watch()
    assert scans.count("whole") == 1
    database.sql("INSERT INTO shop.orders VALUES ('2025-02-01', '2025-02-01Z', -1)")
    settle(database)
    project.watch()
    assert project.status("shop.sales") == "blocked"


@pytest.mark.parametrize(("quick_rows", "whole_scans"), [(1000, 1), (1_000_000, 2)])
def test_a_large_view_that_filters_costs_its_new_rows(
    on_postgres, database, scans, monkeypatch, quick_rows, whole_scans
):
    monkeypatch.setattr(staleness, "QUICK_SCAN_ROWS", quick_rows)
    database.sql(ORDERS + "CREATE VIEW shop.sales AS SELECT * FROM shop.orders WHERE amount <> 0")
    database.sql("INSERT INTO shop.orders VALUES ('2025-02-01', '2025-02-01Z', 0)")
    settle(database)
    project = on_postgres(RULES.replace(T, "shop.sales") + WATERMARK, exclude=[T])
    project.watch()
    database.sql("INSERT INTO shop.orders VALUES ('2025-12-31', '2025-12-31Z', 0), ('2025-12-31', '2025-12-31Z', -1)")
    settle(database)
    project.watch()
    assert (project.status("shop.sales"), scans.count("whole")) == ("blocked", whole_scans)


def test_a_bad_row_that_is_read_again_is_copied_once(on_postgres, database):
    database.sql("CREATE TABLE shop.orders (day date, amount int, price numeric, tags text[])")
    project = on_postgres(RULES.replace("min: 0", "min: 0, severity: quarantine") + BY_DAY)
    for added, copies in [(-1, 1), (5, 1), (-1, 2), (6, 2), (-2, 3)]:
        database.sql(f"INSERT INTO shop.orders VALUES ('2025-01-01', {added}, 1.5, '{{a}}')")
        assert "not copied" not in amount(project).message
        assert len(project.quarantined(T)) == copies


def test_a_first_pass_does_not_look_up_each_table(on_postgres, database, monkeypatch):
    database.sql(";".join(f"CREATE TABLE shop.t{number} AS SELECT 1 AS a" for number in range(10)))
    project, asked, real = on_postgres(), [], PostgresAdapter.tables
    monkeypatch.setattr(PostgresAdapter, "tables", lambda *arguments: asked.append(1) or real(*arguments))
    assert len(project.watch()) == 10
    assert len(asked) < 20  # an audit looks its table up again only if the server has committed meanwhile


def test_suggest_proposes_the_watermark(on_postgres, database, dq):
    database.sql("CREATE TABLE shop.orders AS SELECT now() AS created_at, now() AS loaded_at, 1 AS amount")
    on_postgres()
    assert "loaded_at: loaded_at" in dq("suggest", T)[1]


def test_the_quick_start_goes_from_a_url_to_an_alert(database, dq, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_URL", database.url)
    *files, session = (one for one in Page(REPOSITORY / "docs/quickstart.md").blocks if "PostgreSQL" in str(one.excuse))
    for block in files:
        block.save(tmp_path)
    for line, _, shown in (step.partition("\n") for step in re.split(r"(?m)^\$ ", session.text)[1:]):
        program, *arguments = shlex.split(line)
        if program == "psql":
            database.sql(arguments[-1])
        else:
            assert_shows(shown, "".join(dq(*arguments)[1:]), line)
