"""Samples and segments that come from marks are those that the plain queries give."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dq_assets
from dq_assets.audit.marks import marked_rows, numbering
from dq_assets.audit.marks.positions import Marks
from dq_assets.audit.segments import marked
from dq_assets.audit.shortcuts import hashes, text_scans
from dq_assets.engines import duckdb_inputs
from dq_assets.engines.duckdb import DuckDBEngine
from tests.support import lake

RULES = """
table: x.t
unmasked: [n, shop, kind]
segments: [shop, kind]
checks:
  - unique: code
  - unique: {columns: [code, kind], where: n % 5 > 0}
  - references: {column: customer, table: x.p}
  - range: {column: amount, min: 0}
  - {expression: n <> 11001 OR amount > 1000}
  - {expression: n % 3 > 0 OR kind = 0, where: amount > 0}
  - {expression: n % 997 > 0 OR amount > 1000, nulls: fail}
"""
ROWS = duckdb.sql("""
    SELECT i AS n, 's' || i // 3000 AS shop, (hash(i) % 4)::INT AS kind,
        'c' || IF(shop = 's2' AND i % 100 < 4, i // 100 * 100, i) AS code,
        IF(kind = 1 AND i % 50 = 0, 'nobody', 'p' || i % 7) AS customer,
        CASE WHEN i % 11 = 0 THEN NULL WHEN shop = 's3' AND i % 9 = 0 THEN -1.5 ELSE 2.5 END::DOUBLE AS amount
    FROM range(12001) AS numbers(i)
""").to_arrow_table()
PARENTS = duckdb.sql("SELECT 'p' || i AS customer FROM range(7) AS numbers(i)").to_arrow_table()


@pytest.fixture
def with_marks(monkeypatch):
    def switch_on(in_every_scan=True):
        if in_every_scan:
            monkeypatch.setattr(marked_rows, "is_costly", lambda predicate: True)
        for module in (numbering, hashes, text_scans):
            monkeypatch.setattr(module, "MIN_ROWS", 1)
        monkeypatch.setattr(numbering, "MIN_ROWS_PER_FILE", 0)
        monkeypatch.setattr(marked_rows, "MIN_ROWS_PER_MEASURE", 0)

    return switch_on


def in_files(folder, names, rows=ROWS):
    size = -(-len(rows) // len(names))
    for at, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(rows.slice(at * size, size), folder / name, row_group_size=1000)
    return folder


def findings(report):
    """Leave out which rows a sample has, since a join may give them in any order."""
    return [
        (one.status, one.message, len(one.sample), [{**it, "sample": len(it.get("sample", ()))} for it in one.segments])
        for one in report
    ]


@pytest.mark.parametrize(
    ("layout", "is_marked"),
    [
        (lambda folder: ROWS, True),
        (lambda folder: in_files(folder, ["a.parquet"]), True),
        (lambda folder: in_files(folder, ["it's [1].parquet", "b.parquet", "c.parquet"]), True),
        (lambda folder: in_files(folder, ["part=1/a.parquet", "part=2/a.parquet"]), True),
        (lambda folder: in_files(folder, ["a.parquet"], ROWS.append_column("File_Row_Number", ROWS["kind"])), False),
    ],
    ids=["frame", "file", "files", "folders", "a column hides the positions"],
)
def test_marks_change_no_finding(tmp_path, with_marks, layout, is_marked):
    (tmp_path / "t.yaml").write_text(RULES)
    data, told = {"x.t": layout(tmp_path / "t"), "x.p": PARENTS}, []
    expected = dq_assets.check(tmp_path / "t.yaml", data)
    with_marks()
    report = list(dq_assets.check(tmp_path / "t.yaml", data, explain=told.append))
    assert findings(report) == findings(expected)
    assert [bool(one.segments) for one in report][:4] == [True] * 4
    stored = ROWS.to_pylist()
    assert all(stored[row["n"]]["customer"] == "nobody" for row in report[2].sample)
    assert all(stored[row["n"]]["amount"] < 0 and row["shop"] == "s3" for row in report[3].sample)
    assert all(row["kind"] == 1 and row["n"] % 50 == 0 for row in report[2].segments[0]["sample"])
    assert [row["n"] for row in report[4].sample] == [11001]
    assert any("marked_groups" in query for query in told) == is_marked
    # Only the scan that counts judges the rows: no sample and no search does so again.
    assert (sum("997" in query for query in told) == 1) == is_marked


@pytest.mark.parametrize("fetched", [0, 10_000])
def test_rare_failures_of_cheap_rules_are_marked_afterwards(tmp_path, with_marks, monkeypatch, fetched):
    (tmp_path / "t.yaml").write_text(RULES)
    data, told = {"x.t": in_files(tmp_path / "t", ["a.parquet", "b.parquet"]), "x.p": PARENTS}, []
    expected = dq_assets.check(tmp_path / "t.yaml", data)
    with_marks(in_every_scan=False)
    monkeypatch.setattr(marked, "FEW_ROWS", fetched)
    assert findings(dq_assets.check(tmp_path / "t.yaml", data, explain=told.append)) == findings(expected)
    assert ["BITSTRING_AGG" in query for query in told if "997" in query] == [False, True]


@pytest.mark.parametrize("name", ["_dq_p0", "_DQ_P1"])
def test_a_column_named_like_a_mark_is_not_counted_in_its_place(tmp_path, with_marks, name):
    (tmp_path / "t.yaml").write_text("table: x.t\nchecks:\n  - expression: n % 2 = 0\n  - expression: n % 3 > 0\n")
    with_marks()
    report = dq_assets.check(tmp_path / "t.yaml", {"x.t": ROWS.append_column(name, pa.nulls(len(ROWS), pa.int64()))})
    assert [one.failing_rows for one in report] == [6000, 4001]


def test_a_rule_cannot_read_the_position_as_a_column(tmp_path, with_marks):
    (tmp_path / "t.yaml").write_text("table: x.t\nchecks:\n  - expression: _dq_position >= 0\n")
    with_marks()
    [result] = dq_assets.check(tmp_path / "t.yaml", {"x.t": ROWS})
    assert result.status == "error"


@pytest.mark.parametrize("given", ["../t[1]", "../here/../t[1]", "/{top}/t[1]", "link/../t[1]"])
@pytest.mark.parametrize("is_marked", [False, True])
def test_rows_keep_their_file_under_a_path_that_duckdb_would_respell(
    tmp_path, with_marks, monkeypatch, given, is_marked
):
    (tmp_path / "t.yaml").write_text("table: x.t\nchecks:\n  - expression: n % 2 = 0\n  - expression: part > 1\n")
    in_files(tmp_path / "t[1]", ["part=1/a.parquet", "part=2/a.parquet"])
    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "link").symlink_to(tmp_path / "t[1]")
    monkeypatch.chdir(tmp_path / "here")
    if is_marked:
        with_marks()
    report = dq_assets.check(tmp_path / "t.yaml", {"x.t": given.format(top=tmp_path)})
    assert [one.failing_rows for one in report] == [6000, 6001]


def test_rows_of_a_file_that_is_not_recognised_are_still_counted(tmp_path, with_marks, monkeypatch):
    (tmp_path / "t.yaml").write_text("table: x.t\nchecks:\n  - expression: n % 2 = 0\n")
    in_files(tmp_path / "t[1]", ["a.parquet", "b.parquet"])
    monkeypatch.setattr(duckdb_inputs, "_respelled", lambda paths: {})
    with_marks()
    [result] = dq_assets.check(tmp_path / "t.yaml", {"x.t": f"{tmp_path}/t[1]/../t[1]"})
    assert (result.failing_rows, len(result.sample)) == (6000, 5)


def test_marks_on_a_lake_table(tmp_path, with_marks):
    reports = []
    for name in ("plain", "marked"):
        (tmp_path / name / "rules").mkdir(parents=True)
        (tmp_path / name / "rules" / "t.yaml").write_text(RULES + "tier: 3\n")
        project = dq_assets.Project(tmp_path / name)
        lake.create(project, "x.p", PARENTS)
        lake.create(project, "x.t", ROWS.slice(0, 7000)).append(ROWS.slice(7000))
        [report] = project.watch(None, ["x.t"])
        reports.append([(one.message, len(one.sample)) for one in report if one.failing_rows])
        with_marks()
    assert reports[0] == reports[1]
    assert len(reports[0]) == 7


def test_a_rule_on_the_whole_row_does_not_see_its_position(tmp_path, with_marks):
    (tmp_path / "t.yaml").write_text("table: x.t\nchecks:\n  - expression: t::TEXT NOT LIKE '%position%'\n")
    expected = dq_assets.check(tmp_path / "t.yaml", {"x.t": ROWS})
    with_marks()
    assert findings(dq_assets.check(tmp_path / "t.yaml", {"x.t": ROWS})) == findings(expected)


def test_explain_accounts_for_every_query_that_reads_rows(tmp_path, with_marks, monkeypatch):
    ran, told = [], []
    for name in ("run", "stream"):
        real = getattr(DuckDBEngine, name)
        monkeypatch.setattr(DuckDBEngine, name, lambda self, query, real=real: ran.append(query) or real(self, query))
    (tmp_path / "t.yaml").write_text(RULES)
    with_marks()
    dq_assets.check(tmp_path / "t.yaml", {"x.t": ROWS, "x.p": PARENTS}, explain=told.append)
    assert sum(line.endswith(";") or "not shown" in line for line in told) == len(ran)


@pytest.mark.parametrize("size", [1, 8, 13, 600_001])
def test_marks_agree_with_a_set(size):
    random = np.random.default_rng(size)
    flags = np.append(random.random(size) < min(0.5, 20 / size), np.zeros(8 - size % 8, bool))
    marks, positions = Marks(np.packbits(flags)), np.flatnonzero(flags).tolist()
    assert (marks.count, marks.first(19), sorted(marks.drawn(1, size))) == (len(positions), positions[:19], positions)
    assert (Marks.every(size) - marks).count == size - len(positions)
    assert marks.flags(size // 3, size).tolist() == flags[size // 3 : size].tolist()
