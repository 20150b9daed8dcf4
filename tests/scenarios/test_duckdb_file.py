"""A DuckDB file as a source: watched, built, and locked by others."""

from contextlib import closing

import duckdb
import pytest

from dq_assets import Project
from dq_assets.workflows.watch import watch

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
