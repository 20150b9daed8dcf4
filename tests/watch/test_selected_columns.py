"""Rules that select their columns stay true as columns come and go."""

import random

import pyarrow as pa
import pytest
from pyiceberg.types import LongType

import dq_assets
from tests.support.lake import create

T = "s.t"
HEAD = f"table: {T}\ndefaults: {{schema: off}}\nwrite: append\nchecks:\n"
IDS = HEAD + '  - {not_null: "*_id", id: ids, if_present: true, severity: block}\n'


def rows(**columns):
    return pa.table({name: pa.array(values, pa.int64()) for name, values in columns.items()})


def status_after_pass(project):
    project.watch()
    return project.status(T)


def holds(project):
    with project.workspace.store.read() as records:
        return records.holds.open(T)


def test_a_column_added_later_is_judged_on_old_rows_whatever_was_released(make_project):
    project = make_project(IDS)
    table = create(project, T, rows(a_id=[1, None]))
    project.watch()
    project.release(holds(project)[0].batch_id, "known")
    table.update_schema().add_column("b_id", LongType()).commit()
    assert status_after_pass(project) == "blocked"
    assert "b_id not null failed on 2 of 2 rows" in holds(project)[0].reason


@pytest.mark.parametrize(
    "rules", [IDS, HEAD + "  - {range: {column: b_id, min: 0}, if_present: true, severity: block}"]
)
def test_a_rename_ends_no_hold_until_someone_accepts_it(make_project, rules):
    project = make_project(rules)
    table = create(project, T, rows(n=[1, 2], b_id=[-1, None]))
    assert status_after_pass(project) == "blocked"
    table.update_schema().rename_column("b_id", "b").commit()
    assert status_after_pass(project) == "blocked"
    table.append(rows(n=[3], b=[1]))
    assert status_after_pass(project) == "blocked"
    assert 'no column "b_id", which was renamed to "b"' in holds(project)[-1].reason
    assert list(map(str, project.accept_schema(T, "deliberate"))) == ["b_id renamed to b"]
    assert status_after_pass(project) == "healthy"


def test_a_publish_does_not_accept_the_loss_of_a_selected_column(make_project):
    project = make_project(IDS.replace("block", "high"))
    table = create(project, T, rows(a_id=[1], b_id=[None]))
    project.watch()
    table.update_schema().delete_column("b_id").commit()
    assert project.publish(T, rows(a_id=[2])).report["ids"].status == "error"
    assert status_after_pass(project) == "suspect"
    project.accept_schema(T, "deliberate")
    assert status_after_pass(project) == "healthy"


def test_the_gate_judges_new_columns_and_misses_absent_ones(make_project):
    project = make_project(IDS)
    assert project.publish(T, rows(n=[1])).report["ids"].status == "skipped"
    assert project.status(T) == "healthy"
    assert project.publish(T, rows(n=[2], a_id=[1])).report["ids"].status == "pass"
    assert project.status(T) == "blocked"  # the first row has no a_id
    assert 'no column "a_id"' in project.publish(T, rows(n=[3])).batch.held_for


def test_the_other_columns_of_a_list_still_quarantine(make_project):
    project = make_project(HEAD + "  - {not_null: [a, gone], severity: quarantine, max_quarantine: 1}\n")
    held = project.publish(T, rows(a=[1, None]))
    assert 'no column "gone"' in held.batch.held_for
    project.release(held.batch.id, "the column comes next week")
    assert project.sql(f"SELECT a FROM {T}").to_pydict() == {"a": [1]}
    assert project.quarantined(T)["a"].to_pylist() == [None]


def test_an_iceberg_rename_is_reported_as_one(make_project):
    checks = "  - {not_null: [a, b], id: both}\n  - {expression: b > 0, id: sql}\n  - {schema: [b], id: declared}\n"
    project = make_project(f"table: {T}\nchecks:\n{checks}")
    table = create(project, T, rows(a=[1], b=[1]))
    project.watch()
    table.update_schema().rename_column("b", "c").commit()
    table.append(rows(a=[None], c=[1]))
    (report,) = project.watch()
    assert "schema changed: b renamed to c;" in report[f"{T}.schema_drift"].message
    assert report["declared"].message == "schema differs: b was renamed to c"
    assert 'renamed to "c"' in report["sql"].message
    assert 'renamed to "c". Other columns: a not null failed on 1 of 1 row' in report["both"].message


def test_lint_examples_and_csv_files_follow_patterns(write_rules, dq, tmp_path):
    examples = "examples: {pass: [{a_code: '1.50'}], fail: [{a_code: '1.50', b_code: x}]}"
    write_rules(HEAD + f"  - {{length: {{column: '*_code', min: 4}}, {examples}}}\n  - not_null: '*_idd'\n")
    (tmp_path / "t.csv").write_text("a_code,a_id\n1.50,1\n1e10,2\n")
    assert [one.status for one in dq_assets.check(tmp_path / "rules", {T: tmp_path / "t.csv"})] == ["pass", "error"]
    assert dq("test")[0] == 0
    code, out, err = dq("lint", "--data", f"{T}=t.csv")
    assert code and (out + err).count("error:") == 1 and 'no column matches "*_idd"' in out + err


@pytest.mark.parametrize("seed", range(5))
def test_patterns_agree_with_a_plain_model(write_rules, seed):
    chance = random.Random(seed)
    names = chance.sample(["a_id", "B_ID", "ab", "a?", "[b]", "id", "a_n"], 5)
    data = {name: [chance.choice([None, -1, 1, 1, 1, 1]) for _ in range(8)] for name in names}
    tests = {"*": lambda n: True, "*_id": lambda n: n.endswith("_id"), "a*": lambda n: n[0] == "a"}
    tests |= {"*?": lambda n: n[-1] == "?", "[b*": lambda n: n.startswith("[b"), "z*": lambda n: False}
    lines, wanted = [], []
    for number in range(12):
        pattern, left_out = chance.choice(list(tests)), chance.choice(list(tests)[1:])
        mostly, nulls = chance.choice([1, 0.75]), chance.choice(["pass", "fail"])
        options = f"except_columns: '{left_out}', mostly: {mostly}, nulls: {nulls}, id: r{number}"
        lines.append(f"  - {{range: {{column: '{pattern}', min: 0}}, {options}}}\n")
        chosen = [name for name in names if tests[pattern](name.lower()) and not tests[left_out](name.lower())]
        bad = {n: {i for i, v in enumerate(data[n]) if v == -1 or (v is None and nulls == "fail")} for n in chosen}
        checked = {n: sum(v is not None or nulls == "fail" for v in data[n]) for n in chosen}
        failed = [n for n in chosen if len(bad[n]) > (1 - mostly) * checked[n]]
        count = len(set().union(*bad.values()))
        wanted.append(("fail" if failed else "pass", count, failed) if chosen else ("error", None, []))
    report = dq_assets.check(write_rules(HEAD + "".join(lines)) / "rules", {T: rows(**data)})
    assert [(one.status, one.failing_rows, one.details.get("columns", [])) for one in report] == wanted
