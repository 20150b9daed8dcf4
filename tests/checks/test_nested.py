"""Paths and validity windows against plain Python models, and in a project."""

import json
import random
from datetime import date

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dq_assets
from dq_assets.audit import causes
from tests.support.lake import create

WINDOWS = "validity_windows: {key: k, start: a, end: b, allow_gaps: false"


def failing(folder, rules, data):
    (folder / "t.yaml").write_text("table: t\nchecks:\n" + "".join(f"  - {rule}\n" for rule in rules))
    return [result.failing_rows for result in dq_assets.check(folder / "t.yaml", {"t": data})]


def windows(*rows):
    return pa.table([pa.array(column, pa.int64()) for column in zip(*rows, strict=True)], ["k", "a", "b"])


def test_paths_equal_a_plain_reading(tmp_path):
    pick = random.Random(1).choice
    lists = [[pick([None, {"fee": pick([None, -1, 0, 2])}]) for _ in range(pick([0, 1, 3]))] for _ in range(200)]
    fees = [[leg and leg["fee"] for leg in legs] for legs in lists]
    rows = pa.table({"legs": [*lists, None], "doc": [*(json.dumps({"legs": legs}) for legs in lists), None]})
    rules = ['range: {column: "%s[].fee", min: 0}', 'not_null: "%s[].fee"', "length: {column: %s, max: 1}"]
    wanted = [sum(-1 in row for row in fees), sum(None in row for row in fees), sum(len(row) > 1 for row in fees)]
    assert failing(tmp_path, [rule % root for root in ("legs", "doc.legs") for rule in rules], rows) == wanted * 2


def test_a_list_in_a_json_file_has_its_number_of_elements_as_length(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"tags": ["long enough"]}\n{"tags": ["a", "b"]}\n')
    assert failing(tmp_path, ["length: {column: tags, max: 1}"], str(tmp_path / "t.jsonl")) == [1]


def test_windows_equal_a_plain_reading(tmp_path):
    pick = random.Random(2).choice
    rows = [(pick(range(150)), pick(range(6)), pick([None, None, *range(7)])) for _ in range(350)]

    def breaks(row, extra):
        days = [set(range(a, 99 if b is None else b + extra)) for k, a, b in rows if k == row[0]]
        own = set(range(row[1], 99 if row[2] is None else row[2] + extra))
        if not own or sum(bool(own & other) for other in days) > 1:
            return True
        covered = set().union(*days)
        return (min(own) > min(covered) and min(own) - 1 not in covered) or (
            98 not in own and max(own) + 1 not in covered
        )

    found = failing(tmp_path, [WINDOWS + "}", WINDOWS + ", ends: inclusive, id: other}"], windows(*rows))
    assert found == [sum(breaks(row, extra) for row in rows) for extra in (0, 1)]


def test_a_merge_is_judged_against_the_stored_windows(make_project):
    project = make_project(f"table: s.t\nwrite: {{merge: [k, a]}}\nchecks:\n  - {WINDOWS}, severity: block}}")
    project.publish("s.t", windows((1, 0, None)))
    project.publish("s.t", windows((1, 5, None)))
    assert len(project.catalog.load_table("s.t").scan().to_arrow()) == 1
    project.publish("s.t", windows((1, 0, 5), (1, 5, None)))
    assert len(project.catalog.load_table("s.t").scan().to_arrow()) == 2


def test_a_finding_ends_when_other_rows_are_mended_or_added(make_project):
    project = make_project(f"table: s.t\nchecks:\n  - {WINDOWS}, severity: block}}")
    table = create(project, "s.t", windows((1, 0, None)))

    def status():
        project.watch()
        return project.status("s.t")

    assert status() == "healthy"
    table.append(windows((1, 5, None)))
    assert status() == "blocked"
    table.overwrite(windows((1, 0, 3)), "a = 0")
    assert status() == "blocked"
    table.append(windows((1, 3, 5)))
    assert status() == "healthy"


def test_rows_with_bad_json_are_quarantined(make_project):
    rule = 'range: {column: "doc.fees[]", min: 0, where: k > 0, severity: quarantine, max_quarantine: 0.9}'
    project = make_project(f"table: s.t\nwrite: append\nchecks:\n  - {rule}")
    docs = ["{", "{", '{"fees": [-1, -2]}', '{"fees": [1]}', None]
    project.publish("s.t", pa.table({"k": range(5), "doc": docs}))
    assert sorted(project.catalog.load_table("s.t").scan().to_arrow()["k"].to_pylist()) == [0, 3, 4]


@pytest.mark.parametrize(
    ("gone", "cause"), [((1, 3, 5), "gap (2 rows)"), ((1, 5, None), "no current row (1 row)"), ((1, 0, 3), None)]
)
def test_a_deleted_window_is_missed_until_it_is_back(make_project, gone, cause):
    project = make_project(f"table: s.t\nchecks:\n  - {WINDOWS}, severity: block, id: w}}")
    table = create(project, "s.t", windows((1, 0, 3), (1, 3, 5), (1, 5, None), (2, 9, None)))
    project.watch()
    table.delete(f"a = {gone[1]}")
    (report,) = project.watch()
    assert report["w"].checked_rows == 2  # the other key is not read
    if cause is None:  # removing the oldest window is retention
        assert project.status("s.t") == "healthy"
        return
    assert report["w"].message.endswith(f": {cause}")
    assert len(project.sql(report["w"].query)) == report["w"].failing_rows
    for added, status in [((3, 0, None), "blocked"), (gone, "healthy")]:
        table.append(windows(added))
        project.watch()
        assert project.status("s.t") == status


@pytest.mark.parametrize("severity", ["quarantine", "high"])
def test_a_replace_that_drops_a_window_is_judged_by_its_neighbours(make_project, severity):
    project = make_project(
        f"table: s.t\npartition_by: a\nchecks:\n  - {WINDOWS}, severity: {severity}, allow_ended: true}}"
    )
    days = [date(2026, 5, day) for day in (1, 2, 3, 4)]

    def publish(at, key):
        rows = pa.table({"k": [key], "a": [days[at]], "b": [days[at + 1]]})
        return project.publish("s.t", rows, partition=days[at]).published

    assert all(publish(at, 1) for at in range(3))
    assert publish(1, 2) == (severity == "high")
    if severity == "high":
        assert publish(1, 2) and project.status("s.t") == "suspect"
    assert publish(1, 1) and project.status("s.t") == "healthy"


def test_a_merge_that_takes_a_window_out_of_where_leaves_a_gap(make_project):
    rule = f"{WINDOWS}, where: b IS DISTINCT FROM -1, severity: block}}"
    project = make_project(f"table: s.t\nwrite: {{merge: [k, a]}}\nchecks:\n  - {rule}")
    project.publish("s.t", windows((1, 0, 3), (1, 3, 5), (1, 5, None)))
    assert "gap (2 rows)" in project.publish("s.t", windows((1, 3, -1))).batch.held_for


def checked(folder, text, data):
    (folder / "t.yaml").write_text("table: t\n" + text)
    return list(dq_assets.check(folder / "t.yaml", {"t": data}))


def test_a_current_flag_marks_just_the_open_windows(tmp_path):
    rows = windows((1, 0, 3), (1, 3, 99), (2, 0, None), (3, 0, None), (4, 0, 98), (5, 0, 2), (5, 1, None), (6, 2, 1))
    rows = rows.append_column("now", pa.array([False, True, False, None, False, False, True, False]))
    (result,) = checked(tmp_path, f"checks:\n  - {WINDOWS}, open_end: 99, current_flag: now}}", rows)
    assert result.details == {
        "overlap": 2,
        "no current row": 1,
        "missing start, or no length": 1,
        "wrong current flag": 2,
    }


@pytest.mark.parametrize("options", ["", ", where: k % 3 > 0", ", ends: inclusive"])
def test_causes_are_the_same_when_counted_in_a_copy_of_the_failing_rows(tmp_path, monkeypatch, options):
    pick = random.Random(3).choice
    rows = windows(*((pick(range(150)), pick(range(6)), pick([None, *range(7)])) for _ in range(350)))
    rows = rows.append_column("doc", pa.array([pick(["{", '{"n": -1}', '{"n": 1}', None]) for _ in range(350)]))
    text = f"checks:\n  - {WINDOWS}{options}}}\n  - range: {{column: doc.n, min: 0, where: k > 9}}\n"
    plain = checked(tmp_path, text, rows)
    monkeypatch.setattr(causes, "MIN_ROWS", 0)
    notes = []
    copied = dq_assets.check(tmp_path / "t.yaml", {"t": rows}, explain=notes.append)
    assert sum("found once, and copied" in note for note in notes) == 2
    assert all(one.details for one in plain)
    assert [(one.message, one.details) for one in copied] == [(one.message, one.details) for one in plain]


def test_paths_with_if_present_and_patterns(tmp_path):
    rows = pa.table({"legs": [[{"fee": None}]], "doc": ["{}"], "a_id": [1]})
    wanted = {"legs[].fee": "fail", "legs[].tax": "skipped", "doc.x": "fail", "gone[].x": "skipped", "a_id[]": "error"}
    wanted |= {"legs[].*": "error", "doc.*": "error", "gone.*": "skipped"}
    rules = "".join(f"  - {{not_null: '{name}', if_present: true}}\n" for name in wanted)
    rules += "  - not_null: ['*_id', 'legs[].fee']\n  - not_null: ['*_id', '*_idd']\n"
    assert [one.status for one in checked(tmp_path, "checks:\n" + rules, rows)] == [*wanted.values(), "fail", "error"]


def test_a_path_has_a_query_an_allowance_and_a_mask(tmp_path):
    pq.write_table(pa.table({"doc": ['{"who": "Zelda"}', "Zelda", *['{"who": "Z"}'] * 2]}), tmp_path / "t.parquet")
    rule = "  - {length: {column: doc.who, max: 1}, mostly: %s, id: r%s}\n"
    text = "pii: [doc]\nunmasked: [doc.who]\nchecks:\n" + rule % (0.5, 1) + rule % (0.6, 2)
    allowed, failed = checked(tmp_path, text, str(tmp_path / "t.parquet"))
    assert (allowed.status, failed.status) == ("pass", "fail")
    assert failed.message.endswith("text that is not JSON with the shape of doc.who (1 row)")
    assert failed.sample and "Zelda" not in repr(failed)
    assert len(duckdb.sql(failed.query).fetchall()) == 2


def test_a_path_is_no_key_and_no_option(make_project, dq, write_rules, tmp_path):
    rules = "table: s.t\nchecks:\n  - primary_key: doc.id\n  - unique: n\n"
    project = make_project(rules)
    rows = pa.table({"doc": ['{"id": 1}'], "n": [1]})
    project.publish("s.t", rows)
    assert list(project.diff("s.t", rows).key) == ["n"]
    write_rules(rules + "  - {not_null: n, by: doc.id}\nsegments: [doc.kind]\n")
    pq.write_table(rows, tmp_path / "t.parquet")
    code, out, err = dq("lint", "--data", f"s.t={tmp_path / 't.parquet'}")
    assert code and (out + err).count("which only a row rule takes") == 2
