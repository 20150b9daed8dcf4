import json
from datetime import date, timedelta

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dq_assets


def orders(start, stop):
    numbers = range(start, stop)
    return pa.table(
        {
            "id": numbers,
            "customer_id": [n * 7 % 1500 for n in numbers],
            "status": [("open", "paid", "sent")[n % 3] for n in numbers],
            "assignee": [("ann", "bob")[n % 2] for n in numbers],
            "city": [f"TOWN_{'ABCDEFGH'[n // 500]}" for n in numbers],
            "currency": ["EUR" if n < 1200 else "NOK" for n in numbers],
            "email": [f"person{n}@example.org" for n in numbers],
            "amount": [n * 1.5 for n in numbers],
            "day": [date(2020, 1, 1) + timedelta(n // 10) for n in numbers],
            "tags": [[n] for n in numbers],
        }
    )


@pytest.fixture
def drafted(dq, tmp_path):
    pq.write_table(orders(0, 1200), tmp_path / "orders.parquet")
    assert dq("suggest", "orders.parquet", "--out", "rules")[0] == 0
    return tmp_path / "rules/orders.yaml"


def broken(rules, rows):
    results = dq_assets.check(rules, data={"orders": rows}).to_dict()["results"]
    return [result["kind"] for result in results if result["status"] != "pass"]


def test_rules_hold_as_the_table_grows(drafted):
    assert broken(drafted, orders(0, 1200)) == broken(drafted, orders(0, 4000)) == []


@pytest.mark.parametrize(
    ("column", "value", "kind"),
    [
        ("id", 1, "primary_key"),
        ("customer_id", None, "not_null"),
        ("status", "lost", "accepted_values"),
        ("currency", "EURO", "accepted_values"),
        ("email", "nobody", "matches"),
        ("amount", -1.0, "range"),
        ("day", date(2999, 1, 1), "not_in_future"),
    ],
)
def test_rules_catch_a_fault(drafted, column, value, kind):
    rows = orders(0, 10).to_pylist()
    rows[0][column] = value
    assert broken(drafted, pa.Table.from_pylist(rows)) == [kind]


def test_no_personal_value_is_copied(drafted):
    assert not any(value in drafted.read_text() for value in ("bob", "example.org", "TOWN"))


def test_a_table_of_the_lake_keeps_its_pii_unquoted(dq, make_project):
    make_project("table: sales.orders\npii: [status]").publish("sales.orders", orders(0, 200))
    checks = json.loads(dq("suggest", "sales.orders", "--format", "json")[1])["checks"]
    assert checks[1]["primary_key"] == "id"
    assert "paid" not in str(checks)


def test_an_empty_table_is_refused(dq, tmp_path):
    pq.write_table(orders(0, 1)[:0], tmp_path / "empty.parquet")
    code, _, error = dq("suggest", "orders", "--data", "empty.parquet")
    assert (code, "no rows" in error) == (2, True)


def test_unusual_types_give_rules_that_hold(dq, tmp_path):
    duckdb.sql("""
        SELECT uuid() AS id, NULL::INT AS n, 'infinity'::DATE AS day, 'nan'::DOUBLE AS f, {'x': 1} AS s, '' AS e,
               TIMESTAMP_NS '2020-01-01 00:00:00.123456789' AS ns, 1.5::DECIMAL(9, 2) AS "a b" FROM range(300)
    """).write_parquet(str(tmp_path / "orders.parquet"))
    assert dq("suggest", "orders.parquet", "--out", "rules")[0] == 0
    assert broken(tmp_path / "rules", tmp_path / "orders.parquet") == []
