"""The one name that a table goes by, however it is written."""

import json
from datetime import UTC, datetime

import pytest

from dq_assets.model.records.batch import Batch, BatchState, Hold, Origin
from dq_assets.model.result import Report
from dq_assets.project.workspace import Workspace
from dq_assets.rules.settings.project import Settings
from dq_assets.status.queries import table_health

TRINO, SPARK = {"type": "trino", "trino": {"url": "http://localhost", "catalog": "lake"}}, {"type": "spark"}
RULES = "table: {}\ntier: 1\nchecks: [not_null: id]\n"
NOW = datetime(2026, 5, 4, tzinfo=UTC)


@pytest.mark.parametrize(
    ("source", "schema"),
    [
        ({"type": "postgres", "url": "postgresql://db/shop"}, "public"),
        ({"type": "duckdb", "path": "lake.duckdb"}, "main"),
    ],
)
def test_a_table_of_the_default_schema_has_one_name(source, schema):
    settings = Settings.model_validate({"sources": {"db": source, "other": source | {"exclude": ["x"]}}})
    assert len(set(map(settings.key_of, ["x", "db.X", f"{schema.upper()}.x", f"db.{schema}.x"]))) == 1
    assert settings.key_of("other.x") == settings.key_of(f"other.{schema}.x") != settings.key_of("x")
    assert (settings.includes(f"other.{schema}.x"), settings.includes("other.sales.x")) == (False, True)
    assert settings.canonical("other.*") == "other.*"


def opened(root, source, discovered=(), **files):
    (root / "rules").mkdir(exist_ok=True)
    (root / "dq.yaml").write_text(json.dumps({"sources": {"db": source, "bi": source}}))
    (root / "discovered.json").write_text(json.dumps([{"name": name} for name in discovered]))
    for name, text in files.items():
        (root / "rules" / f"{name}.yaml").write_text(text)
    workspace = Workspace(root)
    workspace.open_store(create=True)
    return workspace.refresh()


def hold(workspace, table):
    with workspace.store.write() as records:
        records.batches.add(Batch("b1", table, BatchState.HELD, Origin.WATCH, NOW, ("",)), Report(()))
        records.holds.add([Hold(table, "", "b1", "id is null", NOW)])


@pytest.mark.parametrize("source", [TRINO, SPARK])
@pytest.mark.parametrize(
    ("name", "other", "domain"),
    [("x", "default.x", "default"), ("default.x", "x", "default"), ("bi.x", "bi.default.x", "bi")],
)
def test_a_trino_or_spark_table_keeps_the_name_in_its_file(tmp_path, source, name, other, domain):
    child = f"table: shop.child\ndepends_on: [{other}]\n"
    workspace = opened(tmp_path, source, [name, other], x=RULES.format(name), child=child)
    table = workspace.rulebook.known(other.upper())
    assert (table.name, table.domain, table.rules[0].id) == (name, domain, f"{name}.not_null.id")
    assert {one.name for one in workspace.rulebook} == {name, "shop.child"}
    assert workspace.rulebook.lineage.ancestors("shop.child") == [name]
    hold(workspace, name)
    store = workspace.store
    assert table_health(workspace.refresh(), other) == table_health(workspace, name) == "blocked"
    assert workspace.store is store


def test_an_alias_hides_no_hold(tmp_path):
    workspace = opened(tmp_path, TRINO, ["default.x"])
    hold(workspace, "default.x")
    (tmp_path / "rules" / "x.yaml").write_text(RULES.format("x"))
    assert table_health(workspace.refresh(), "default.x") == "blocked"
    with workspace.store.write() as records:
        records.holds.close("b1", NOW)
    assert [table.name for table in workspace.refresh().rulebook] == ["x"]


def test_an_alias_hides_no_lost_rule(tmp_path):
    workspace = opened(tmp_path, TRINO, x=RULES.format("x"))
    workspace.save_descriptions()
    (tmp_path / "rules" / "x.yaml").write_text(RULES.format("default.x"))
    assert workspace.refresh().rulebook.lost_files == {"x": ["rules/x.yaml"]}


def test_two_files_with_different_spellings_keep_their_tables(tmp_path):
    workspace = opened(tmp_path, SPARK, a=RULES.format("x"), b=RULES.format("default.x"))
    assert ([table.name for table in workspace.rulebook], workspace.rulebook.problems) == (["x", "default.x"], {})


def test_a_pattern_for_a_trino_schema_takes_no_table_of_the_default_one():
    settings = Settings.model_validate({"sources": {"db": TRINO | {"exclude": ["tmp*"]}}})
    assert (settings.includes("tmp.x"), settings.includes("default.tmp_rates")) == (False, True)
