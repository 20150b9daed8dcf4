"""Patterns, templates and variables give the rules that files would, and never lose one in silence."""

import json
import subprocess

import dagster as dg
import pyarrow as pa
import pytest
import yaml
from jsonschema import Draft202012Validator

import dq_assets
from dq_assets import RuleError
from dq_assets.model.errors import StoreError
from dq_assets.project.workspace import Workspace
from dq_assets.rules.generating.json_schema import rule_file_schema
from tests.support.dagster_runs import Location

RAW = """\
table: "raw.*"
exclude: raw.tmp_*
checks:
  - id: has_id
    not_null: id
    severity: block
  - use: bounded
    with: {column: amount}
"""
BOUNDED = """\
template: bounded
parameters:
  column: column
  most: {type: number, default: 100}
checks:
  - id: ${column}_bounded
    expression: ${column} <= ${most}
    examples:
      pass: [{"${column}": 100}]
      fail: [{"${column}": 101}]
"""
VARS = "vars: {least: 0, other: 1}\nenvironments: {dev: {}, prod: {vars: {least: 5}}}\n"
RANGE = 'table: shop.a\nchecks:\n- range: {column: amount, min: "${least}"}\n  severity: block\n- not_null: id\n'


@pytest.fixture
def write(tmp_path):
    def run(tables=None, dq=None, **files):
        (tmp_path / "rules").mkdir(exist_ok=True)
        for name, text in files.items():
            path = tmp_path / f"rules/{name}.yaml"
            path.unlink() if text is None else path.write_text(text)
        if dq is not None:
            (tmp_path / "dq.yaml").write_text(dq)
        if tables:
            (tmp_path / "discovered.json").write_text(json.dumps([{"name": name} for name in tables]))
        return tmp_path

    return run


@pytest.fixture
def saved(write):
    workspace = Workspace(write(["raw.a", "raw.b", "raw.tmp_1", "shop.a"], raw=RAW, bounded=BOUNDED))
    workspace.save_descriptions()
    workspace.source("lake")
    return workspace


def ids(workspace, table):
    return [rule.id for rule in workspace.refresh().rulebook.usable(table).rules if not rule.is_default]


def closed(workspace):
    workspace.refresh().save_descriptions()
    return set(workspace.rulebook.problems)


def test_one_short_file_covers_3000_tables(write):
    rulebook = Workspace(write([f"raw.t{n}" for n in range(3000)], raw=RAW, bounded=BOUNDED)).rulebook
    assert len(rulebook.tables) == 3000
    for table in rulebook:
        assert [rule.id for rule in table.rules[:2]] == [f"{table.name}.has_id", f"{table.name}.amount_bounded"]


def test_a_table_found_later_is_held_by_a_pattern_in_the_settings(write):
    project = dq_assets.Project(write(dq="tables:\n- {match: raw.*, checks: [{not_null: id, severity: block}]}"))
    rows = pa.table({"id": [1, None]})
    project.catalog.create_namespace("raw")
    project.catalog.create_table("raw.a", rows.schema).append(rows)
    project.watch()
    assert project.status("raw.a") == "blocked"
    assert dq_assets.check(write()).exit_code == 1
    write(dq="tables: []")
    project.watch()
    assert project.status("raw.a") == "blocked"


def create(project, name, **columns):
    rows = pa.table(columns or {"id": [1], "amount": [1]})
    project.catalog.create_namespace_if_not_exists(name.partition(".")[0])
    project.catalog.create_table(name, rows.schema).append(rows)


@pytest.mark.parametrize("lost", [None, RAW.replace("raw.*", "rwa.*")], ids=["deleted", "misspelt"])
def test_a_table_found_after_its_pattern_was_lost_is_closed(write, lost):
    project = dq_assets.Project(write(raw=RAW, bounded=BOUNDED))
    create(project, "raw.a")
    project.watch()
    write(raw=lost)
    create(project, "raw.new", id=[1, None], amount=[1, 1])
    create(project, "shop.new")
    project.watch()
    assert [project.status(name) for name in ("raw.a", "raw.new", "shop.new")] == ["blocked", "blocked", "healthy"]
    write(raw=RAW)
    project.watch()
    assert (closed(project.workspace), project.status("raw.new")) == (set(), "blocked")


def test_a_newcomer_is_closed_by_the_lost_selection_and_retired_by_itself(saved, write):
    write(raw=RAW + "select: {tier: 3}")
    assert closed(saved) == set()
    write(["raw.a", "raw.b", "raw.c", "raw.d", "raw.e", "raw.tmp_2"], raw=None, e="table: raw.e\ntier: 1")
    assert closed(saved) == {"raw.a", "raw.b", "raw.c", "raw.d"}
    for name in ("raw.c", "raw.a", "raw.b"):
        dq_assets.Project(write()).retire(name, "not ours", rules=True)
    assert closed(saved) == {"raw.d"}


def test_a_lost_pattern_of_pii_stops_the_first_publish_of_a_new_table(write):
    project, rows = dq_assets.Project(write(a="table: raw.a", pii="table: raw.*\npii: mail")), pa.table({"mail": ["x"]})
    project.workspace.save_descriptions()
    write(pii=None, b="table: raw.b")
    with pytest.raises(RuleError, match=r"raw\.b is closed"):
        project.publish("raw.b", rows)
    write(pii="table: raw.*\npii: mail")
    assert closed(project.workspace) == set()


def test_code_locations_share_a_pattern_of_columns_and_keep_their_environment(write, monkeypatch):
    shared = 'table: "*"\nchecks: [{range: {column: "*_fee", min: "${least}"}, if_present: true, severity: block}]'
    project = dq_assets.Project(write(["raw.a", "shop.a"], VARS, shared=shared), env="prod")
    create(project, "raw.a", card_fee=[1])
    create(project, "shop.a")
    monkeypatch.setenv("DQ_ENV", "dev")
    raw, shop = (Location(write(), domains=[domain], env="prod") for domain in ("raw", "shop"))
    assert (raw.watch(), shop.watch()) == ([["raw.a"]], [["shop.a"]])
    assert (project.status("raw.a"), project.status("shop.a")) == ("blocked", "healthy")
    write(shared=None)
    create(project, "shop.new")
    with pytest.raises(dg.Failure, match=r"shop\.new is closed"):
        shop.watch()
    assert (project.status("shop.a"), project.status("shop.new")) == ("blocked", "blocked")


def test_a_project_with_no_variables_is_the_same_everywhere_and_is_warned_of_one(write, dq, monkeypatch):
    monkeypatch.setenv("DQ_ENV", "prod")
    write(t="table: t\nchecks:\n- not_null: id\n  where: region = '${region}'")
    code, out, _ = dq("lint", "--offline")
    assert (code, "t.yaml:3: warning: ${region} is taken as text" in out) == (0, True)
    write(dq="environments: {prod: {}}")
    assert "t.yaml:4: error: unknown variable ${region}" in dq("lint", "--offline")[1]


def test_the_json_schema_has_the_keys():
    validator = Draft202012Validator(rule_file_schema())
    for text in (RAW, BOUNDED, RANGE, RAW + "select: {tier: [1, 2], tag: x}", "{table: a, drop: [x], tier: '${t}'}"):
        validator.validate(yaml.safe_load(text))
    for text in (RAW + "select: {teir: 1}", RAW.replace("with", "wiht"), BOUNDED.replace("type: number", "type: sql")):
        assert not validator.is_valid(yaml.safe_load(text))


def test_a_table_replaces_and_drops_by_id_and_nothing_else_displaces_a_rule(saved, write):
    write(a="table: raw.a\ndrop: amount_bounded\nchecks: [{id: has_id, not_null: key}]")
    assert (ids(saved, "raw.a"), ids(saved, "raw.tmp_1"), closed(saved)) == (["raw.a.has_id"], [], set())
    write(more="table: raw.*\nchecks: [range: {column: x, min: 0}, not_null: y]")
    write(b="table: raw.b\nchecks: [range: {column: x, max: 9}, not_null: y]")
    assert [id_.split(".")[2] for id_ in ids(saved, "raw.b")].count("range") == 2
    assert ids(saved, "raw.b").count("raw.b.not_null.y") == 1


@pytest.mark.parametrize(
    "files",
    [
        {"raw": None},
        {"raw": RAW.replace("raw.*", "rwa.*")},
        {"raw": RAW + "select: {tag: misspelt}"},
        {"raw": RAW.replace("table", "tabel") + "["},
        {"bounded": None},
        {"bounded": BOUNDED + "["},
        {"bounded": BOUNDED.replace("template: bounded", "template: bonded")},
        {"again": BOUNDED},
    ],
)
def test_a_lost_pattern_or_template_closes_its_tables(saved, write, files):
    write(**files)
    assert closed(saved) - {"raw.tmp_1"} == closed(Workspace(write())) - {"raw.tmp_1"} == {"raw.a", "raw.b"}
    write(raw=RAW, bounded=BOUNDED, again="")
    assert closed(saved) == set()


def test_moving_excluding_and_retagging_are_edits_and_retiring_opens(saved, write):
    write(raw=None, moved=RAW.replace("raw.tmp_*", "raw.b"))
    assert closed(saved) == {"raw.b"}
    dq_assets.Project(write()).retire("raw.*", "not ours", rules=True)
    write(moved=RAW.replace("raw.tmp_*", "[raw.b, raw.tmp_1]"))
    write(a="table: shop.a\ntags: [x]", x="table: '*'\nselect: {tag: x}\nchecks: [{unique: id, severity: block}]")
    assert (closed(saved), ids(saved, "shop.a")) == (set(), ["shop.a.unique.id"])
    write(a=None)
    assert closed(saved) == {"shop.a"}
    write(a="table: shop.a")
    assert (closed(saved), ids(saved, "shop.a")) == (set(), [])


def test_an_edit_changes_the_fingerprints_that_it_reaches(write):
    workspace = Workspace(write(["raw.a", "raw.b"], VARS, raw=RAW, bounded=BOUNDED, a=RANGE))

    def edited(**files):
        before = {id_: one for table in workspace.rulebook for id_, one in table.rule_fingerprints.items()}
        write(**files)
        after = {id_: one for table in workspace.refresh().rulebook for id_, one in table.rule_fingerprints.items()}
        return {id_ for id_ in before | after if before.get(id_) != after.get(id_)}

    assert edited(bounded=BOUNDED.replace("default: 100", "default: 9")) == {
        "raw.a.amount_bounded",
        "raw.b.amount_bounded",
    }
    assert edited(dq=VARS.replace("other: 1", "other: 2")) == set()
    assert edited(dq=VARS.replace("least: 0", "least: 1")) == {"shop.a.range.amount"}
    assert edited(dq=VARS.replace("least: 0", "least: '1'")) == {"shop.a.range.amount"}


@pytest.mark.parametrize(
    ("sql", "value", "meant"),
    [
        ("a = ${v}", "x' OR 1=1 --", "a = 'x'' OR 1=1 --'"),
        ("a = '${v}!'", "x'", "a = 'x''!'"),
        ("a -${v} > 0", "-5", "a - (-5) > 0"),
        ("a IN (${v})", "[1, '2']", "a IN (1, '2')"),
        ("a IN (FROM ${v}.t)", "s u", 'a IN (SELECT * FROM "s u"."t")'),
        ("a = '$${v}'", "1", "a = '${v}'"),
        ("a OR ${v}", "a > 0", "a OR 'a > 0'"),
    ],
)
def test_a_variable_stays_a_value_or_a_name(write, sql, value, meant):
    root = write(dq=f"vars:\n  v: {value}", t=f"table: t\nchecks:\n- expression: {sql}")
    assert Workspace(root).rulebook.usable("t").rules[0].check.sql.normalized == meant


def test_unknown_names_are_errors_and_old_text_stays(write, monkeypatch):
    monkeypatch.setenv("least", "1")
    root = write(a=RANGE, t="table: t\nchecks:\n- expression: a <> '${x}'")
    assert "${x}" in Workspace(root).rulebook.usable("t").rules[0].expected()
    with pytest.raises(RuleError, match=r"a.yaml:3: unknown variable \$\{least\}"):
        Workspace(root).rulebook.usable("shop.a")
    with pytest.raises(RuleError, match='unknown environment "prd"'):
        Workspace(write(dq=VARS), env="prd")
    write(bounded=BOUNDED, raw=RAW.replace("amount}", "amount, most: 1 OR true}"))
    assert 'raw.yaml:8: the template "bounded" at rules/bounded.yaml:1: most:' in str(
        RuleError(Workspace(root).rulebook.all_problems())
    )


def test_a_store_serves_one_environment(write, dq):
    root = write(dq=VARS, a=RANGE)
    assert (
        dq_assets.Project(root, env="prod").publish("shop.a", pa.table({"id": [1], "amount": [1]})).batch.state
        == "held"
    )
    for env in ("dev", None):
        with pytest.raises(StoreError, match='used with the environment "prod"'):
            dq_assets.Project(root, env=env).watch()
    assert dq("init", "--env", "dev", "--take-store")[0] == dq("watch", "--env", "dev")[0] == 0


def test_the_commands(write, dq):
    root = write(["raw.a"], VARS, raw=RAW, bounded=BOUNDED, a=RANGE + "- {use: bounded, with: {column: amount}}")
    (root / "a.csv").write_text("id,amount\n1,1\n")
    assert [dq("check", "rules/a.yaml", "--data", "shop.a=a.csv", "--env", env)[0] for env in ("dev", "prod")] == [0, 1]
    assert dq("check", "rules/raw.yaml", "--data", "raw.new=a.csv")[0] == dq("lint")[0] == 0
    assert dq("test")[1].startswith("2 of 2 examples")
    assert "rules/raw.yaml:7 (pattern raw.*; template bounded at rules/bounded.yaml:7)" in dq("rules", "raw.a")[1]
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.com commit -qm rules"):
        subprocess.run(["git", *command.split()], cwd=root, check=True)
    dq_assets.Project(root).publish("shop.a", pa.table({"id": [1], "amount": [1]}))
    write(dq=VARS.replace("least: 0", "least: 2"))
    changes = json.loads(dq("rules", "--changed-since", "HEAD", "--format", "json")[1])
    assert [(one["id"], one["change"]) for one in changes] == [("shop.a.range.amount", "changed")]
    [found] = json.loads(dq("backtest", "--changed-since", "HEAD", "--format", "json")[1])
    assert [(one["rule"], one["fired"]) for one in found["rules"]] == [("shop.a.range.amount", 1)]
    write(raw=RAW.replace("raw.*", "rwa.*"))
    assert 'error: the pattern "rwa.*" matches no table' in dq("lint")[1]
