"""A DuckDB file as a source: watched, built, and locked by others."""

import subprocess
import sys
from contextlib import closing, contextmanager
from datetime import date

import duckdb
import pyarrow as pa
import pytest
from dagster_duckdb import DuckDBResource

from dq_assets import Project
from dq_assets.batches.batch_rows import read_all
from dq_assets.gate import committing as gate
from dq_assets.model.errors import BlockedError, DataError, SourceBusyError, TableMovedError
from dq_assets.polling.passes import watch
from dq_assets.tables.duckdb_file import commit
from dq_assets.tables.duckdb_file.database import share

ORDERS = "table: orders\ntier: 1\nchecks:\n  - not_null: amount\n    severity: block\n"


class Warehouse:
    def __init__(self, root):
        self.root, self.path = root, root / "shop.duckdb"
        (root / "rules").mkdir()
        (root / "dq.yaml").write_text("sources:\n  wh: {type: duckdb, path: shop.duckdb, lock_wait: 0s}\n")
        self.project = Project(root)
        self.project.workspace.open_store(create=True)

    def rules(self, **files):
        for name, text in files.items():
            (self.root / "rules" / f"{name}.yaml").write_text(text)

    def sql(self, text):
        with closing(duckdb.connect(self.path)) as connection:
            return connection.execute(text).fetchall()

    @property
    def source(self):
        return self.project.workspace.source("wh")

    def audited(self):
        """Rows judged by one pass, for each table."""
        done = watch(self.project.workspace)
        assert not done.faults
        return {one.batch.table: one.batch.input_rows for one in done.outcomes if one.batch.origin == "watch"}

    def held(self):
        with self.project.workspace.store.read() as records:
            return {(hold.table, hold.partition) for hold in records.holds.open()}


@pytest.fixture
def wh(tmp_path):
    warehouse = Warehouse(tmp_path)
    warehouse.sql(
        "CREATE TABLE orders AS SELECT i::INT id, DATE '2026-05-01' + (i % 3)::INT AS day, 10 amount FROM range(9) t(i)"
    )
    return warehouse


def test_only_what_changed_is_audited_and_the_file_is_untouched(wh):
    wh.sql("CREATE SCHEMA crm; CREATE TABLE crm.people AS SELECT 1 id; CREATE VIEW big AS FROM shop.main.orders")
    before = wh.path.read_bytes()
    assert wh.audited() == {"orders": 9, "crm.people": 1, "big": 9}
    assert wh.audited() == {}
    assert wh.path.read_bytes() == before
    wh.sql("INSERT INTO orders VALUES (20, '2026-05-04', 1)")
    assert wh.audited() == {"orders": 1, "big": 10}


def test_a_bad_row_holds_its_partition_until_it_is_gone(wh):
    wh.rules(orders=ORDERS + "partition_by: day\n")
    wh.audited()
    wh.sql("UPDATE orders SET amount = NULL WHERE id = 1")
    assert wh.audited() == {"orders": 3}
    wh.sql("INSERT INTO orders VALUES (20, '2026-05-02', 1); UPDATE orders SET amount = 5 WHERE id = 0")
    wh.audited()
    assert wh.held() == {("orders", "2026-05-02")}
    wh.sql("DELETE FROM orders WHERE id = 1")
    wh.audited()
    assert wh.held() == set()


def test_every_spelling_names_one_table(wh):
    wh.rules(orders=ORDERS.replace("orders", "shop.main.ORDERS"))
    assert len(wh.audited()) == 1
    for name in ("orders", "main.orders", "shop.main.orders", "wh.main.orders", "wh.shop.main.orders"):
        assert wh.project.read(name).num_rows == 9


def test_comments_give_properties(wh):
    wh.sql("COMMENT ON TABLE orders IS 'Web orders. dq.tier=1, owner: sales-data, dq.partition_by=day.'")
    wh.audited()
    table = wh.project.workspace.rulebook.find("orders")
    assert (table.tier, table.partition_by.column) == (1, "day")


def test_odd_types_and_views_that_never_repeat_can_be_audited(wh):
    wh.sql(
        """CREATE TABLE odd AS SELECT uuid() u, -1::HUGEINT h, INTERVAL 1 DAY i, '{}'::JSON j, 'a'::ENUM('a') e,
        now() n, '1'::BIT b, [1]::INT[1] a, 1::VARIANT v, {'x': [1]} s, MAP {'k': 1} m, 'nan'::DOUBLE "a b";
        CREATE VIEW stamped AS SELECT id, now() AS read_at FROM orders"""
    )
    assert wh.audited() == {"orders": 9, "odd": 1, "stamped": 9}
    assert (wh.project.read("odd").num_rows, wh.project.read("stamped").num_rows) == (1, 9)
    wh.sql("UPDATE odd SET h = 0")
    assert wh.audited() == {"odd": 1}


def test_values_that_trade_places_are_a_change_and_a_new_order_is_not(wh):
    wh.audited()
    wh.sql("CREATE OR REPLACE TABLE orders AS FROM orders ORDER BY id DESC")
    assert wh.audited() == {}
    wh.sql("UPDATE orders SET id = 1 - id WHERE id < 2")
    assert wh.audited() == {"orders": 9}


def test_a_broken_view_fails_alone(wh):
    wh.rules(orders=ORDERS)
    wh.sql("CREATE TABLE gone (a INT); CREATE VIEW broken AS FROM gone; DROP TABLE gone")
    assert wh.audited() == {"orders": 9}
    assert (wh.project.status("orders"), wh.project.status("broken") == "healthy") == ("healthy", False)


def test_rows_that_changed_since_they_were_opened_are_never_given(wh):
    opened = wh.source.open("orders")
    wh.sql("CREATE TABLE other AS SELECT 1")
    assert read_all(opened.rows(), "duckdb").num_rows == 9
    wh.sql("UPDATE orders SET amount = NULL WHERE id = 1")
    with pytest.raises(TableMovedError):
        read_all(opened.rows(), "duckdb")
    with pytest.raises(DataError, match="keeps only a table's present rows"):
        wh.source.open("orders", opened.version)


def test_a_build_audits_its_changed_input_first(wh):
    wh.rules(orders=ORDERS, totals="table: marts.totals\nquery: SELECT sum(amount) AS total FROM main.orders\n")
    assert wh.project.build("marts.totals").published
    wh.sql("UPDATE orders SET amount = NULL WHERE id = 1")
    with pytest.raises(BlockedError):
        wh.project.build("marts.totals")
    wh.sql("UPDATE orders SET amount = 20 WHERE id = 1")
    assert wh.project.build("marts.totals").published
    assert wh.sql("FROM marts.totals") == [(100,)]
    assert sorted(wh.source.table_names()) == ["marts.totals", "orders"]


def test_quarantine_of_a_watched_table_stays_out_of_the_file(wh):
    wh.rules(orders=ORDERS.replace("block", "quarantine"))
    wh.sql("UPDATE orders SET amount = NULL WHERE id = 1")
    before = wh.path.read_bytes()
    wh.audited()
    assert wh.project.quarantined("orders")["id"].to_pylist() == [1]
    assert wh.path.read_bytes() == before


def sales(write, severity="block"):
    return f"table: sales\nwrite: {write}\nchecks:\n  - not_null: amount\n    severity: {severity}\n"


def frame(amounts, day=date(2026, 5, 1)):
    return pa.table(
        {"id": list(amounts), "day": [day] * len(amounts), "amount": pa.array(amounts.values(), pa.int64())}
    )


def sold(wh):
    return dict(wh.sql("SELECT id, amount FROM sales"))


def test_replace_holds_releases_and_refuses_a_rollback(wh):
    wh.rules(sales=sales("replace") + "partition_by: day\n")
    one, two = date(2026, 5, 1), date(2026, 5, 2)
    first = wh.project.publish("sales", frame({1: 1}), one)
    wh.project.publish("sales", frame({2: 2}, two), two)
    held = wh.project.publish("sales", frame({3: None}), one)
    assert (held.published, sold(wh)) == (False, {1: 1, 2: 2})
    last = wh.project.release(held.batch_id, "known")
    for batch in (first, last):
        with pytest.raises(DataError, match="rolled back"):
            wh.project.rollback("sales", batch.batch_id)
    assert sold(wh) == {2: 2, 3: None}
    assert "sales" not in wh.audited()


def test_append_is_idempotent_and_can_add_a_column(wh):
    wh.rules(sales=sales("append"))
    for _ in range(2):
        wh.project.publish("sales", frame({1: 1}), idempotency_key="a")
    wh.sql("COMMENT ON TABLE sales IS 'Kept'")
    assert wh.project.publish("sales", frame({2: 2}).append_column("note", pa.array(["x"]))).published
    assert wh.sql("SELECT id, note FROM sales ORDER BY id") == [(1, None), (2, "x")]
    assert wh.source.open("sales").properties["comment"] == "Kept"


def test_merge_quarantines_and_replays(wh):
    wh.rules(sales=sales("{merge: [id]}", "quarantine"))
    wh.project.publish("sales", frame(dict.fromkeys(range(300), 1)))
    assert wh.project.publish("sales", frame({**dict.fromkeys(range(1, 300), 2), 300: None})).quarantined_rows == 1
    assert wh.sql("SELECT count(*), sum(amount) FROM sales") == [(300, 599)]
    wh.rules(sales=sales("{merge: [id]}", "warn"))
    assert wh.project.replay("sales").published_rows == 1
    assert (len(sold(wh)), wh.project.quarantined("sales").num_rows) == (301, 0)


def test_a_held_merge_is_released_after_later_merges_of_other_keys(wh):
    wh.rules(sales=sales("{merge: [id]}"))
    held = wh.project.publish("sales", frame({1: None}))
    for key in (2, 3):
        wh.project.publish("sales", frame({key: key}))
    wh.project.release(held.batch_id, "known")
    assert sold(wh) == {1: None, 2: 2, 3: 3}


def test_a_write_that_the_table_refuses_changes_nothing(wh):
    wh.rules(sales=sales("replace"))
    wh.sql(
        "CREATE TABLE sales (id BIGINT, day DATE, amount BIGINT CHECK (amount < 9));"
        "INSERT INTO sales VALUES (1, NULL, 1)"
    )
    with pytest.raises(DataError, match="onstraint"):
        wh.project.publish("sales", frame({2: 77}))
    assert sold(wh) == {1: 1}


def test_a_write_during_the_audit_is_kept_and_audited(wh, monkeypatch):
    wh.rules(sales=sales("append"))
    wh.project.publish("sales", frame({1: 1}))
    stage, intrusions = commit.stage, ["INSERT INTO sales VALUES (2, NULL, NULL)"]

    def interrupted(*arguments):
        if intrusions:
            wh.sql(intrusions.pop())
        return stage(*arguments)

    monkeypatch.setattr(commit, "stage", interrupted)
    wh.project.publish("sales", frame({3: 3}))
    assert (sold(wh), wh.held()) == ({1: 1, 2: None, 3: 3}, {("sales", "")})


def test_a_crash_after_the_commit_is_settled_and_later_writes_are_still_audited(wh, monkeypatch):
    wh.rules(sales=sales("append"))

    def crash(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(gate, "record_published", crash)
        wh.project.publish("sales", frame({1: 1}), idempotency_key="a")
    wh.sql("INSERT INTO sales VALUES (2, NULL, NULL)")
    assert wh.project.publish("sales", frame({1: 1}), idempotency_key="a").published
    # The version that the publish left is gone, so the retry reads the whole table.
    assert [one.input_rows for one in wh.project.batches("sales") if one.origin == "watch"] == [2]
    assert (wh.sql("SELECT count(*) FROM sales"), wh.held()) == ([(2,)], {("sales", "")})


@contextmanager
def other_process(path, statement):
    script = "import duckdb, sys; c = duckdb.connect(sys.argv[1]); c.execute(sys.argv[2]); print(flush=True); input()"
    command = [sys.executable, "-c", script, path, statement]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        try:
            yield
        finally:
            process.communicate(b"\n")


def test_a_lock_held_elsewhere_turns_nothing_red(wh):
    wh.rules(orders=ORDERS, sales=sales("append"))
    wh.audited()
    with other_process(wh.path, "SELECT 1"):
        assert wh.audited() == {}  # an idle pass does not open the file
        with pytest.raises(SourceBusyError, match="another process has it open"):
            wh.project.publish("sales", frame({1: 1}))
    with other_process(wh.path, "INSERT INTO orders VALUES (20, '2026-05-04', 1)"):
        assert "is locked" in watch(wh.project.workspace).faults["wh"]
        assert (wh.project.status("orders"), wh.held()) == ("healthy", set())
    assert wh.audited() == {"orders": 1}
    assert wh.project.publish("sales", frame({1: 1})).published
    assert wh.sql("SELECT count(*) FROM sales") == [(1,)]


@pytest.mark.parametrize("config", [{}, {"threads": 1}])
def test_it_works_beside_an_open_dagster_resource(wh, config):
    resource = DuckDBResource(database=str(wh.path), connection_config=config)
    if config:
        share(resource)
    wh.rules(sales=sales("append"))
    wh.audited()
    with resource.get_connection() as connection:
        connection.execute("INSERT INTO orders VALUES (20, '2026-05-04', 1)")
        assert wh.audited() == {"orders": 1}
        wh.project.publish("sales", frame({1: 1}))
        assert connection.execute("SELECT id FROM sales").fetchall() == [(1,)]


def test_a_missing_or_foreign_file_is_named_and_left_alone(wh):
    wh.path.unlink()
    assert "there is no database at" in watch(wh.project.workspace).faults["wh"]
    assert not wh.path.exists()
    wh.path.write_text("id,amount\n")
    assert "not a valid DuckDB" in watch(wh.project.workspace).faults["wh"]


def test_a_first_audit_is_bounded(wh, monkeypatch):
    monkeypatch.setattr("dq_assets.watch.new_rows.FIRST_AUDIT_ROWS", 4)
    assert wh.audited() == {"orders": 4}


def test_an_open_range_in_a_query_reaches_infinity(wh, monkeypatch):
    monkeypatch.setattr("dq_assets.tables.duckdb_file.version.MIN_ROWS_TO_PRUNE", 1)
    wh.sql("INSERT INTO orders VALUES (20, 'infinity', 1), (21, '-infinity', 1)")
    for where, id_ in (("day > '2027-01-01'", 20), ("day < '2020-01-01'", 21)):
        assert wh.project.sql(f"SELECT id FROM orders WHERE {where}").to_pylist() == [{"id": id_}]
