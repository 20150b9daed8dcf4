"""A column under `pii:` shows no value, also not as one of the figures that other columns show."""

import re
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dq_assets
from dq_assets.audit.planner import Planner
from dq_assets.audit.shortcuts.lookups import cluster_shortcut
from dq_assets.model.privacy.masking import masked_columns
from tests.support.frames import frame
from tests.support.kinds import KINDS, rule
from tests.support.lake import create
from tests.support.privacy_outputs import NUMBER, TEXT

BORN = re.compile(r"1971-03|1971, 3")
HEAD = "table: t\ntier: 3\npii: [N, W, D, home.flat, card]\nunmasked: [id, home, flat, number]\n"
# Each gives a value of a pii column.
FIGURES = [
    *(f"aggregate: {{metric: '{metric}', max: 0}}" for metric in (
        "MIN(n)", "AVG(n)", "SUM(n) / COUNT(*)", "QUANTILE_CONT(n, 0.5)", "MAX(n.abs())", "MAX(home.flat)",
        "PERCENTILE_DISC(0.5) WITHIN GROUP (ORDER BY n)", "MAX(card.number)", "ARG_MAX(n, id)", "MAX((t).n)",
        "MAX(COLUMNS(''^n$''))", "MAX(#2)", "MAX(t[''n''])", "MAX(STRUCT_EXTRACT(home, ''flat''))",
    )),
    "aggregate: {metric: MIN(d), min: 2000-01-01}",
    *(f"sql: {{query: '{query}', expect: 0}}" for query in (
        "WITH a AS (SELECT n AS x FROM {table}) SELECT MAX(x) FROM a",
        "SELECT MAX(b) FROM {table} AS p(a, b)",
        "SELECT MAX(p[''n'']) FROM {table} p",
        "SELECT * EXCLUDE (id, w, d, home, card, day) FROM {table} LIMIT 1",
        "SELECT MAX(secret) FROM source",
    )),
    *(f"sql: {query}" for query in (
        "SELECT n AS id FROM {table}",
        "SELECT * REPLACE (n + 0 AS id) FROM {table}",
        "SELECT id FROM {table} UNION ALL SELECT n FROM {table}",
        "SELECT id FROM (SELECT n FROM {table}) AS p(id)",
        "SELECT home, home.flat, (card).number FROM {table}",
        "SELECT home.* FROM {table}",
        "SELECT UNNEST(card) FROM {table}",
        "SELECT number FROM source",
    )),
    "range: {column: home.flat, max: 0}",
    "no_gaps: d",
    "reconcile: {metric: COUNT(*), against: SELECT MAX(secret) FROM source}",
    "reconcile: {metric: SUM(n), by: id, against: 'SELECT 1, 1'}",
    "reconcile: {metric: COUNT(*), by: id, against: 'SELECT secret, 1 FROM source'}",
]  # fmt: skip
SOURCE = "table: source\ntier: 3\npii: [n, secret, number]"


def people(start=0):
    return frame(
        f"""SELECT range AS id, {NUMBER + start} + range AS n, '{TEXT}' AS w,
        DATE '1971-03-10' + 5 * (range // 2)::INT AS d, {{flat: n}} AS home, {{number: n}} AS card,
        NULL::DATE AS day FROM range(4)"""
    )


def source():
    return frame(f"SELECT {NUMBER + 9} AS n, n AS secret, n AS number")


def assert_nothing_shown(outputs):
    outputs.assert_no_leak()
    assert [place for place, text in outputs.texts if BORN.search(text)] == []


def test_no_figure_shows_it(outputs, write_rules):
    checks = "".join(f"\n  - {check}\n    id: r{number}" for number, check in enumerate(FIGURES))
    rules, data = write_rules(f"{HEAD}checks:{checks}", SOURCE) / "rules", {"t": people(), "source": source()}
    for check, result in zip(FIGURES, dq_assets.check(rules, data, show_values=True), strict=True):
        assert result.status == "fail" and re.search("7,?319|1971", str(result)), (check, result.message)
    outputs.call(dq_assets.check, rules, data, explain=print)
    assert_nothing_shown(outputs)


def test_no_kind_shows_it_in_a_result_the_store_or_an_export(outputs, make_project, tmp_path):
    more = "\n  - metric_anomaly: MAX(card.number)\n  - distribution: card.number"
    checks = "".join(rule(kind) for kind in KINDS) + more
    project = make_project(f"{HEAD}write: {{merge: n}}\nchecks:{checks}", SOURCE)
    project.publish("source", source())
    for start in (0, 2):
        outcome = outputs.call(project.publish, "t", people(start))
        assert outcome.published and {result.kind for result in outcome.report} == set(KINDS)
    assert {result.kind for result in outcome.report if result.status == "error"} == {"distribution", "metric_anomaly"}
    project.export()
    for name in ("results", "profiles", "load_metrics"):
        outputs.keep(name, project.read(f"dq.{name}").to_pylist())
    outputs.keep_files(but=tmp_path / "rules")
    assert_nothing_shown(outputs)


def test_counts_and_other_columns_are_still_shown(write_rules):
    checks = """checks:
  - aggregate: {metric: COUNT(DISTINCT n), max: 0}
  - aggregate: {metric: MAX(id), max: 0, where: n > 0}
  - sql: {query: 'SELECT SUM(id) FROM {table} WHERE n > 0', expect: 0}
  - sql: SELECT * FROM {table} WHERE id = 2
  - forbidden_values: {column: d, values: [1971-03-10]}"""
    *figures, query, listed = dq_assets.check(write_rules(HEAD + checks) / "rules", {"t": people()})
    assert [result.observed for result in figures] == [4, 3, 6]
    assert (query.sample[0]["id"], listed.sample[0]["d"]) == (2, "####-##-##")


def test_freshness_tells_neither_the_age_nor_when_it_runs_out(write_rules):
    rules, now = write_rules(f"{HEAD}checks:{rule('freshness')}") / "rules", datetime(1971, 3, 17, 1, tzinfo=UTC)
    [result] = dq_assets.check(rules, {"t": people()}, now=now)
    assert (result.status, result.observed, result.details) == ("pass", None, {})
    assert result.holds_until == (now + timedelta(minutes=5)).isoformat()


def test_an_explained_plan_has_no_bound_of_a_key(outputs, write_rules, tmp_path, monkeypatch):
    """On Spark and Trino, keys are compared in a query that holds their least and greatest value."""
    monkeypatch.setattr(Planner, "_shortcut", lambda self, claim: cluster_shortcut(claim, self._run, self.measure))
    pq.write_table(people(), tmp_path / "t.parquet")
    plan = []
    dq_assets.check(write_rules(f"{HEAD}checks: [unique: n]") / "rules", {"t": "t.parquet"}, explain=plan.append)
    assert "BETWEEN masked AND masked" in "".join(plan)
    outputs.keep("the plan", *plan)
    assert_nothing_shown(outputs)


def test_its_dates_never_name_partitions(make_project):
    with pytest.raises(dq_assets.DataError, match="names of partitions"):
        make_project(f"{HEAD}partition_by: d\nwrite: append").publish("t", people())


def test_a_profile_from_before_it_was_listed_is_exported_without_figures(make_project):
    make_project("table: t").publish("t", pa.table({"n": [40, 50]}))
    project = make_project("table: t\npii: n")
    project.export()
    assert project.sql("SELECT max_value, mean_value FROM dq.profiles").to_pylist() == [
        {"max_value": None, "mean_value": None}
    ]


@pytest.mark.parametrize(
    ("rules", "text"),
    [
        ("pii: name", f"{TEXT},Paris\nBob,Rome\n"),
        ("", f"{TEXT}@example.com,Ann\nbob@example.com,Bob\n"),
        ("", f"{TEXT},1971-03-10\nBob,1980-01-01\n"),
        ("", f"{TEXT},{NUMBER}\nBob,{NUMBER + 1}\n"),
    ],
)
def test_a_csv_with_no_header_is_refused_unquoted(outputs, make_project, tmp_path, rules, text):
    project = make_project(f"table: t\n{rules}\nchecks: [not_null: name]")
    (tmp_path / "a.csv").write_text(text)
    [result] = outputs.call(dq_assets.check, "rules", {"t": "a.csv"})
    assert "put a header above it" in result.message
    assert "put a header above it" in str(outputs.call(project.publish, "t", tmp_path / "a.csv"))
    assert_nothing_shown(outputs)


def test_years_and_dates_can_be_names(write_rules, tmp_path):
    (tmp_path / "a.csv").write_text("Name,2025,2026-05-04\nAnn,1200,3\n")
    rules = write_rules("table: t\npii: name\nchecks: [not_null: '2025']") / "rules"
    assert [result.status for result in dq_assets.check(rules, {"t": tmp_path / "a.csv"})] == ["pass"]


def test_totals_are_not_called_masked(write_rules):
    rules = write_rules("table: t\nchecks: [reconcile: {metric: SUM(n), by: day, against: 'SELECT NULL::DATE, 9'}]")
    [result] = dq_assets.check(rules / "rules", {"t": pa.table({"day": [date(2026, 5, 4)], "n": [99]})})
    assert (result.sample[0]["(table)"], masked_columns(result.sample)) == (99, ["day"])


def test_a_published_tables_rules_show_no_value_of_another_table(outputs, make_project):
    checks = """
  - reconcile: {metric: COUNT(*), against: SELECT MAX(secret) FROM source}
  - reconcile_rows: {table: source, key: n}
  - sql: SELECT secret AS n FROM source
  - sql: {query: SELECT MAX(secret) FROM source__quarantine, expect: 0}"""
    sorting = "\nmax_quarantine: 50%\nchecks: [{range: {column: id, min: 1}, severity: quarantine}]"
    project = make_project(f"table: t\nunmasked: n\nchecks:{checks}", SOURCE + sorting)
    project.publish("source", frame(f"SELECT range AS id, {NUMBER} AS n, n AS secret FROM range(2)"))
    outcome = outputs.call(project.publish, "t", pa.table({"n": [0]}))
    assert [result.status for result in outcome.report][:4] == ["fail"] * 4
    outputs.keep("the results", *map(repr, outcome.report))
    assert_nothing_shown(outputs)


def test_a_standing_failure_loses_its_value_once_the_column_is_listed(make_project, write_rules, dq):
    checks = "checks:\n  - aggregate: {metric: MAX(n), max: 0}\n  - freshness: {column: d, max_delay: 1h}"
    project = make_project(f"table: s.t\ntier: 1\n{checks}")
    create(project, "s.t", people().select(["n", "d"]))
    project.watch()
    project.release(next(batch.id for batch in project.batches() if batch.state == "held"), "known")
    write_rules(f"table: s.t\ntier: 1\npii: [n, d]\n{checks}")
    project.watch()
    assert project.status("s.t") == "suspect"
    said = str(dq("status"))
    assert "not shown" in said and not re.search("7,?319|1971", said)


def test_an_open_incident_loses_its_value_once_the_column_is_listed(make_project, write_rules):
    checks = "checks: [aggregate: {metric: MAX(n), max: 0}]"
    project = make_project(f"table: s.t\n{checks}")
    create(project, "s.t", people().select(["n"]))
    project.watch()
    write_rules(f"table: s.t\npii: n\n{checks}")
    project.watch()
    [incident] = project.incidents()
    assert "not shown" in incident.message and not re.search("7,?319", incident.message)
