"""Paths and validity windows against plain Python models, and in a project."""

import json
import random

import pyarrow as pa

import dq_assets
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
