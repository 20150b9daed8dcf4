"""Every shortcut gives what the plain SQL plan gives. Here they apply to tables of any size."""

import math
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sqlglot import exp

import dq_assets
from dq_assets.audit import planner
from dq_assets.audit.marks import marked_rows, numbering
from dq_assets.audit.shortcuts import hashes, lookups, statistics, text_scans
from dq_assets.engines.duckdb import DuckDBEngine
from dq_assets.model import sql
from dq_assets.model.queries.relation import ParquetFiles, inputs
from dq_assets.tables.iceberg.read import reader
from tests.support import lake
from tests.support.dense_keys import compare_dense_keys, rule_file

LONG = "a long shared prefix "  # bounds of text are cut within it
SCHEMA = pa.schema({"n": pa.int64(), "s": pa.string(), "f": pa.float64(), "d": pa.date32()})
COLUMNS = {
    "n": st.integers(-2, 12) | st.sampled_from([-(2**63), 2**63 - 1]),
    "s": st.sampled_from(["", "a", "A", "ab", "éé", "abc", "😀", LONG + "1", LONG + "2", "\U0010ffff" * 17]),
    "f": st.sampled_from([0.0, -0.0, 1.5, math.nan, math.inf]),
    "d": st.integers(0, 5).map(lambda day: date(2026, 1, 1) + timedelta(day)),
}
row = st.fixed_dictionaries({name: st.one_of(values, values, st.none()) for name, values in COLUMNS.items()})
files = st.lists(st.lists(row, min_size=1, max_size=4), min_size=1, max_size=4)
options = st.sampled_from(["", "", ", where: n > 2", ", nulls: fail"])
KEYS = [
    *(f"unique: {key}" for key in ("n", "s", "f", "d", "[n, s]")),
    *(f"primary_key: {key}" for key in ("n", "[s, d]", "f")),
    *(f"references: {{columns: {key}, table: x.p}}" for key in ("n", "s", "d", "[n, d]")),
]
VALUES = [
    "not_null: [n, f]",
    "range: {column: n, min: 0, max: 9}",
    "range: {column: f, max: 1}",
    "range: {column: d, min: 2026-01-02}",
    "length: {column: s, max: 2}",
    "length: {column: s, min: 1, max: 3, strict_max: true}",
    "accepted_values: {column: s, values: [a, ab]}",
    "matches: {column: s, regex: '[a-z]+'}",
    "expression: S <> lower(s) OR s IS NULL",
    "expression: n <= n",
    "expression: (d < n) IS NULL",
    "expression: CAST(s AS INT) > 0",
]


@contextmanager
def plain():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(statistics, "settle", lambda measure: None)
        patch.setattr(planner, "shortcut", lambda *given: None)
        yield


@contextmanager
def eager(hash_values=None, gathers=False):
    with pytest.MonkeyPatch.context() as patch:
        for module, name in (
            (hashes, "MIN_ROWS"),
            (numbering, "MIN_ROWS"),
            (numbering, "MIN_ROWS_PER_FILE"),
            (text_scans, "MIN_ROWS"),
            (reader, "MIN_FILES_TO_PRUNE"),
        ):
            patch.setattr(module, name, 1)
        patch.setattr(lookups, "MANY_FILES", 1 if gathers else 100)
        patch.setattr(text_scans, "MIN_ROWS_PER_COLUMN", 0)
        patch.setattr(marked_rows, "MIN_ROWS_PER_MEASURE", 0)
        if hash_values:
            true_hash, few = (
                hashes.key_hash,
                sql.cast(sql.literal(hash_values), exp.DataType.build("ubigint", "duckdb")),
            )
            patch.setattr(hashes, "key_hash", lambda claim: sql.compare(true_hash(claim), exp.Mod, few))
        yield


@contextmanager
def as_on_a_cluster():
    with eager(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner, "is_embedded", lambda engine: False)
        yield


def found(report):
    return [
        (one.id, one.status, one.observed, one.failing_rows, one.checked_rows, len(one.sample))
        for one in report
        if one.kind not in ("schema_drift", "freshness")
    ]


def write_files(folder, parts, with_statistics=True):
    folder.mkdir()
    for number, part in enumerate(parts):
        table = pa.Table.from_pylist(part, SCHEMA)
        pq.write_table(table, folder / f"{number}.parquet", row_group_size=2, write_statistics=with_statistics)
    return folder


@settings(max_examples=30)
@given(files, files, options, st.booleans(), st.sampled_from([None, 1, 3]), st.booleans())
def test_on_files(tmp_path_factory, parts, parents, option, with_statistics, hash_values, gathers):
    folder = tmp_path_factory.mktemp("files")
    data = {"x.t": write_files(folder / "t", parts, with_statistics), "x.p": write_files(folder / "p", parents)}
    (folder / "t.yaml").write_text(rule_file(KEYS + VALUES, option))
    with plain():
        expected = found(dq_assets.check(folder / "t.yaml", data))
    with eager(hash_values, gathers):
        assert found(dq_assets.check(folder / "t.yaml", data)) == expected
    with as_on_a_cluster():
        assert found(dq_assets.check(folder / "t.yaml", data)) == expected


def one(n, s):
    return {"n": n, "s": s, "f": 0.0, "d": date(2026, 1, 1)}


@settings(max_examples=4)
@given(files, st.lists(row, min_size=1, max_size=3), options, st.booleans(), st.sampled_from(["truncate(16)", "none"]))
@example([[one(1, "a")], [one(2, LONG + "2")], [one(3, "b")]], [one(2, LONG + "2")], "", False, "truncate(16)")
@example([[one(1, "a"), one(5, "b")], [one(2, "c")]], [one(1, "a")], "", True, "truncate(16)")
def test_on_new_rows_of_a_lake_table(tmp_path_factory, parts, new, option, with_deletes, metrics):
    """Each key is looked up among the table's older files, once as a publish and once as another writer's commit."""
    reports, rows = [], pa.Table.from_pylist(new, SCHEMA)
    for plan in (plain, eager, as_on_a_cluster):
        root = tmp_path_factory.mktemp("lake")
        (root / "rules").mkdir()
        (root / "rules" / "t.yaml").write_text(rule_file(KEYS + VALUES[:4], option))
        project = dq_assets.Project(root)
        for name in ("x.p", "x.t"):
            tables = [pa.Table.from_pylist(part, SCHEMA) for part in parts]
            table = lake.create(project, name, tables[0], **{"write.metadata.metrics.default": metrics})
            for more in tables[1:]:
                table.append(more)
            if with_deletes and parts[0][0]["n"] is not None:
                lake.delete_positions(table, "n", parts[0][0]["n"])
        with plan():
            now = datetime.now(UTC)
            published = project.publish("x.t", rows, now=now).report
            project.catalog.load_table("x.t").append(rows)
            reports.append([found(published), *map(found, project.watch(now, ["x.t"]))])
    assert reports[0] == reports[1] == reports[2]


def test_each_shortcut_is_taken(tmp_path):
    parts = [[one(1, "a")], [one(2, "b")], [one(3, "b")]]
    checks = [
        "unique: n",
        "unique: [n, s]",
        "unique: s",
        "matches: {column: s, regex: a}",
        "expression: length(s::text) > 1 OR f > 0",
    ]
    (tmp_path / "t.yaml").write_text(rule_file(checks, ""))
    told = []
    with eager():
        dq_assets.check(tmp_path / "t.yaml", {"x.t": write_files(tmp_path / "t", parts)}, explain=told.append)
    for sign in ("file statistics", "a bitmap", "by their hashes", "where their hashes repeat", "_dq_rows", "STRLEN"):
        assert sign in "\n".join(told)


@pytest.mark.parametrize("first", [-(2**63), -70, 2**63 - 200])
def test_dense_keys_on_a_cluster(tmp_path, first):
    compare_dense_keys(tmp_path, first, "duckdb", as_on_a_cluster)


def test_a_key_that_grows_with_time_is_looked_up_in_the_newest_files_only(make_project, monkeypatch):
    project = make_project("table: x.t\ntier: 3\nwrite: append\nchecks:\n  - unique: s\n")
    for day in range(6):
        project.publish("x.t", pa.table({"s": [f"{day}-a", f"{day}-b"]}))
    read, run = set(), DuckDBEngine.run

    def spying(self, query):
        read.update(path for source in inputs(query) if isinstance(source, ParquetFiles) for path in source.paths)
        return run(self, query)

    monkeypatch.setattr(DuckDBEngine, "run", spying)
    report = project.publish("x.t", pa.table({"s": ["5-b", "6-a"]})).report
    assert [result.failing_rows for result in report if result.kind == "unique"] == [1]
    assert len([path for path in read if "/data/" in path]) == 1


def test_a_condition_that_picks_the_nulls_does_not_stand_for_its_column(tmp_path):
    pq.write_table(pa.table({"n": [7, None]}), tmp_path / "t.parquet")
    (tmp_path / "t.yaml").write_text(
        "table: x.t\nchecks:\n  - aggregate: {metric: MAX(CASE WHEN n IS NULL THEN n END), min: 0}\n"
    )
    [result] = dq_assets.check(tmp_path / "t.yaml", {"x.t": tmp_path / "t.parquet"})
    assert (result.status, result.observed) == ("fail", None)
