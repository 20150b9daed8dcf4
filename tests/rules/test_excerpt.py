"""A code location reads in full only the files that bear on its domains, and finds what a full load finds."""

import json
import random

import pytest

import dq_assets
from dq_assets.project.workspace import Workspace
from dq_assets.rules.files import contents
from dq_assets.rules.files.finding import rule_files
from dq_assets.rules.files.skimming import skim

DOMAINS = ("ads", "finance", "sales")
CHECKS = "checks:\n  - not_null: id\n"
FORMS = (
    *["table: {name}\n" + CHECKS] * 12,
    *["# Orders\ntier: 1\ntable: '{name}'  # ours\ndepends_on: [{other}]\nchecks:\n- unique: id"] * 3,
    "table: {name}\r\nquery: select * from {other}\r\npartition_by: day\r\n",
    "table: {name}\ndomain: {domain}\n",
    "table: {name}\nDomain: {domain}\n",
    "table: {name}\ndomain:\n  {domain}\n",
    "table: {name}\n<<: {{domain: {domain}}}\n",
    "table: {name}\n---\ntable: {other}\n" + CHECKS,
    "table: {name}\rtable: {other}\n",
    "table: {name}\nchecks: [\n  dataset: {other}\n",
    "table: {name}\ndomain: {domain}\nchecks: {{\n",
    "table: {name}\nchecks:\n  - not_nul: id\n",
    "table: {name}\nchecks:\n  - use: keyed\n",
    "- dataset: {name}\n  check: {{type: unique, column: code}}\n",
    "{{table: {name}, owner: someone}}",
    'table: "{name}*"\ndomain: {domain}\n',
    'table: "*"\nselect: {{domain: {domain}}}\nchecks:\n  - not_null: at\n',
    "template: keyed\nchecks:\n  - unique: key\n",
    "tabel: {name}\n",
)


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text.encode())


def random_project(root, chance):
    def name():
        written = f"{chance.choice([*DOMAINS, 'raw'])}.t{chance.randrange(9)}"
        return chance.choice([written, written, written.upper(), f"local.{written}"])

    files = {
        f"rules/{chance.choice([*DOMAINS, '.'])}/{number}.yaml": chance.choice(FORMS).format(
            name=name(), other=name(), domain=chance.choice([*DOMAINS, "accounts"])
        )
        for number in range(24)
    }
    found = [{"name": name(), "stated": chance.choice([{}, {"domain": chance.choice(DOMAINS)}])} for _ in range(4)]
    write(root, files | {"discovered.json": json.dumps(found)})


def seen_from(rulebook, domain):
    own = [table.name for table in rulebook if table.domain == domain]
    names = {*own, *(above for name in own for above in rulebook.lineage.ancestors(name))}
    return {name: (rulebook.find(name), rulebook.problems_of(name)) for name in names}


def test_an_excerpt_has_its_domain_and_all_upstream_as_a_full_load_has_them(tmp_path):
    left_out = 0
    for seed in range(40):
        random_project(root := tmp_path / str(seed), random.Random(seed))
        whole = Workspace(root).rulebook
        for domain in DOMAINS:
            workspace = Workspace(root, domains=[domain], excerpt=True)
            assert seen_from(workspace.rulebook, domain) == seen_from(whole, domain), seed
            sound = {table.domain for table in whole if table.folded_name not in whole.problems}
            assert sound <= {table.domain for table in workspace.rulebook}, seed
            left_out += len(whole.tables) - len(workspace.rulebook.tables)
        workspace.end_excerpt()
        assert (workspace.rulebook.tables, workspace.rulebook.problems) == (whole.tables, whole.problems), seed
    assert left_out > 100


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("table: a.b", ("a.b", None)),
        ('# note\r\ndomain: x # y\r\ntable: "a.b"\r\nchecks:\r\n- unique: id\r\n', ("a.b", "x")),
        ("table: a\n\n  .b\n", None),
        ("table: a#b\n", None),
        ("table: ${where}.b\n", None),
        ("table: a.b\ncontract: other.yaml\n", None),
        ("table: a.b\nowner: x\u2028domain: y\n", None),
        ("table: a.b\ntable: a.c\n", None),
        ("", None),
    ],
)
def test_a_file_is_skimmed_only_if_its_table_and_domain_are_certain(tmp_path, text, expected):
    write(tmp_path, {"rules/one.yaml": text})
    assert skim(rule_files([tmp_path / "rules"], tmp_path)[0]) == expected


def test_a_code_location_parses_other_domains_files_only_when_it_starts_work(tmp_path, monkeypatch):
    files = {f"rules/{one}/t{at}.yaml": f"table: {one}.t{at}\n{CHECKS}" for one in DOMAINS for at in range(5)}
    write(tmp_path, files | {"rules/finance/t0.yaml": "table: finance.t0\ndepends_on: sales.t3\n"})
    parsed, parse = [], contents.parse_yaml
    monkeypatch.setattr(contents, "parse_yaml", lambda text, file: parsed.append(file) or parse(text, file))
    dq_assets.build_definitions(tmp_path, domains=["finance"])
    others = ["rules/ads/t0.yaml", "rules/sales/t0.yaml", "rules/sales/t3.yaml"]
    assert sorted(file for file in parsed if "finance" not in file) == others


def test_an_excerpt_keeps_a_table_whose_file_is_lost_and_closes_no_table_that_it_left_out(tmp_path):
    text = "table: {}\ntier: 1\n" + CHECKS
    write(tmp_path, {f"rules/{one}/t{at}.yaml": text.format(f"{one}.t{at}") for one in DOMAINS for at in range(3)})
    whole = Workspace(tmp_path)
    whole.source(whole.settings.default_source)
    whole.save_descriptions()
    (tmp_path / "rules/finance/t1.yaml").unlink()
    workspace = Workspace(tmp_path, domains=["finance"], excerpt=True)
    workspace.recall_closed_tables()
    assert (list(workspace.rulebook.problems), workspace.rulebook.find("sales.t2")) == (["finance.t1"], None)
    workspace.end_excerpt()
    workspace.save_descriptions()
    assert len(Workspace(tmp_path, refreshed=True).rulebook.remembered) == 9


def test_an_excerpt_finds_a_trino_table_by_its_other_spelling(tmp_path):
    files = {f"rules/sales/t{at}.yaml": f"table: t{at}\n" for at in range(3)}
    settings = "sources:\n  lake: {type: trino, trino: {url: 'http://127.0.0.1:1', catalog: lake}}\n"
    write(tmp_path, files | {"dq.yaml": settings, "rules/ads/a.yaml": "table: a\ndepends_on: default.t2\n"})
    workspace = Workspace(tmp_path, domains=["ads"], excerpt=True)
    assert (workspace.rulebook.lineage.ancestors("a"), workspace.rulebook.find("t1")) == (["t2"], None)
    workspace.end_excerpt()
    assert workspace.settings.canonical("default.t1") == "t1"
