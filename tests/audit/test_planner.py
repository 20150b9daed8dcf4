"""Whatever path the planner takes, results equal a plain Python reading of the rules."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given

import dq_assets
from dq_assets.engines.duckdb import DuckDBEngine
from tests.support.plain_reading import awkward_cases, compare_with_plain_reading


@given(awkward_cases)
def test_results_equal_a_plain_reading(tmp_path_factory, case):
    compare_with_plain_reading(case, tmp_path_factory.mktemp("data"))


@pytest.mark.parametrize(
    ("checks", "scans"),
    [
        (
            ["not_null: a", "range: {column: a, min: 0}", "row_count: {min: 1}", "aggregate: {metric: MAX(a), min: 0}"],
            0,
        ),
        (
            [
                "not_null: f",
                "length: {column: s, max: 9}",
                "{expression: a < 9, where: f > 0}",
                "aggregate: {metric: SUM(a), min: 0}",
            ],
            1,
        ),
    ],
)
def test_statistics_settle_what_they_can_and_the_rest_share_one_scan(tmp_path, monkeypatch, checks, scans):
    pq.write_table(pa.table({"a": [1, 2], "f": [1.0, 2.0], "s": ["x", "y"]}), tmp_path / "t.parquet")
    (tmp_path / "t.yaml").write_text("table: t\nchecks:\n" + "".join(f"  - {check}\n" for check in checks))
    queries, run = [], DuckDBEngine.run
    monkeypatch.setattr(DuckDBEngine, "run", lambda self, query: queries.append(query.sql()) or run(self, query))
    report = dq_assets.check(tmp_path / "t.yaml", {"t": tmp_path / "t.parquet"})
    assert [result.status for result in report] == ["pass"] * 4
    assert len(queries) == scans
