"""A query that skips files by its WHERE gives what the same query gives on all the rows."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from dq_assets.batches import user_queries
from tests.support.lake import create

CONSTANTS = {
    "id": ["3", "-1", "7", "4.5", "'5'", "6e0", "2 + 9", "NULL"],
    "price": ["1.25", "2", "'0.755'", "1.255", "1e0"],
    "day": ["'2026-01-02'", "DATE '2026-01-04'", "TIMESTAMP '2026-01-03 10:00'", "DATE '2026-01-05' - INTERVAL 2 DAY"],
    "seen": ["'2026-01-02'", "DATE '2026-01-04'", "TIMESTAMPTZ '2026-01-03 01:00:00+05'", "'2026-01-02 23:00:00-03'"],
    "code": ["'10'", "'2'", "'8'", "'11'"],
}
SHAPES = [
    "SELECT id FROM s.t AS a WHERE {}",
    "SELECT a.id FROM s.t AS b LEFT JOIN s.t AS a ON a.id = b.id + 5 WHERE {}",
    "SELECT b.id FROM s.t AS b ASOF JOIN s.t AS a ON b.id >= a.id WHERE {}",
    "SELECT price AS id FROM s.t AS a(price, id) WHERE {}",
]


def file_of(number):
    ids = range(3 * number, 3 * number + 3)
    return pa.table(
        {
            "id": ids,
            "price": pa.array([Decimal(one) / 4 for one in ids], pa.decimal128(9, 2)),
            "day": [date(2026, 1, number + 1), None, date(2026, 1, number + 1)],
            "seen": [datetime(2026, 1, number + 1, hour, tzinfo=UTC) for hour in (0, 12, 23)],
            "code": list(map(str, ids)),
        }
    )


def condition(draw):
    name = draw.choice(list(CONSTANTS))
    one, other, compare = *draw.sample(CONSTANTS[name], 2), draw.choice(["=", "<", "<=", ">", ">=", "<>"])
    forms = [f"{compare} {one}", f"BETWEEN {one} AND {other}", f"IN ({one}, {other})", f"NOT IN ({one})"]
    return draw.choice([*(f"a.{name} {form}" for form in forms), f"{one} {compare} a.{name}"])


@pytest.fixture
def project(make_project):
    project = make_project("table: s.t\ntier: 3")
    table = create(project, "s.t", file_of(0))
    for number in range(1, 5):
        table.append(file_of(number))
    return project


def test_skipping_files_changes_no_result(project, monkeypatch):
    plain, draw, sizes, pruned = duckdb.connect(), random.Random(1), [], user_queries.pruned
    plain.register("everything", pa.concat_tables(map(file_of, range(5))))
    plain.execute("SET TimeZone = 'UTC'; CREATE SCHEMA s; CREATE TABLE s.t AS FROM everything")

    def noted(*arguments):
        sizes.append((rows := pruned(*arguments)).size)
        return rows

    monkeypatch.setattr(user_queries, "pruned", noted)
    for _ in range(50):
        where = draw.choice(["{}", "{} AND {}", "({}) AND ({})", "{} OR {}"]).format(condition(draw), condition(draw))
        query = draw.choices(SHAPES, [5, 2, 1, 1])[0].format(where) + " ORDER BY 1"
        assert project.sql(query)[0].to_pylist() == [one for (one,) in plain.sql(query).fetchall()], query
    assert sum(size < 15 for size in sizes) >= 8
    project.sql("SELECT id FROM s.t WHERE day >= '2026-01-02' AND day < DATE '2026-01-02' + 0 AND code = '4'")
    assert sizes[-1] == 3
