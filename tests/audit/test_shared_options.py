"""Each option that rules share, on each kind in the registry: it takes effect, or the file is refused."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest

import dq_assets
from dq_assets.api.check import load_rules
from dq_assets.audit.auditor import audit
from dq_assets.audit.planner import Planner
from dq_assets.checks import writable_kinds
from dq_assets.checks.monitors.monitor import Monitor
from dq_assets.engines import open_engine
from dq_assets.model.check import RowCheck
from dq_assets.model.scope import AuditSubject
from dq_assets.rules.files.options import RuleOptions
from dq_assets.tables.files.frames import open_frame
from tests.support.frames import frame
from tests.support.kinds import KINDS, rule
from tests.support.lake import create

NOW, TODAY = datetime(2026, 5, 4, 12, tzinfo=UTC), date(2026, 5, 4)
ROW_KINDS = [kind for kind in KINDS if issubclass(writable_kinds()[kind], RowCheck)]
MONITORS = [kind for kind in KINDS if issubclass(writable_kinds()[kind], Monitor)]
UNGROUPED = {
    "validity_windows",
    "available",
    "column_position",
    "daily_rows",
    "empty_batch",
    "reconcile_rows",
    "rhythm",
    "sql",
}
UNGROUPED |= {"schema", "schema_drift", "schema_growth", "segment_anomaly"}
SCHEMA = pa.schema({"n": pa.int64(), "w": pa.string(), "d": pa.date32(), "day": pa.date32(), "good": pa.bool_()})
GOOD = [(1, "a", TODAY - timedelta(days=9), TODAY, True)]
# Between them, these change the result of each kind that reads rows.
BAD = [(9, "bad", TODAY, TODAY, False), (9, None, TODAY + timedelta(days=9), TODAY, False)]
DESCRIPTIONS = {
    "id": "mine",
    "severity": "low",
    "reason": "why",
    "owner": "crm",
    "runbook": "https://example.com/",
    "dimension": "timeliness",
    "stage": "serve",
    "added": "2026-05-04",
}


def rows(values):
    return open_frame("t", pa.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=True)) for row in values], SCHEMA))


@pytest.fixture(scope="module")
def engine():
    with open_engine("duckdb", UTC) as opened:
        yield opened


@pytest.fixture
def load(tmp_path):
    def read(kind, *options):
        """The table with that one rule; None if it is refused, with the line and the name of the last option."""
        (tmp_path / "t.yaml").write_text(f"table: t\npartition_by: day\nchecks:{rule(kind, *options)}")
        try:
            table = load_rules([tmp_path / "t.yaml"]).usable("t")
        except dq_assets.RuleError as error:
            [problem] = error.problems
            assert problem.place.line == 4 and any(word in problem.message for word in options[-1].split(": "))
            return None
        return replace(table, rules=tuple(one for one in table.rules if not one.is_default))

    return read


@pytest.fixture
def judge(engine):
    def run(table, new, in_partition=(), elsewhere=()):
        def standing(partitions):
            return rows([*new, *in_partition, *(elsewhere if partitions is None else ())])

        subject = AuditSubject(table, rows(new), NOW, lambda name: rows(GOOD), (table.partition(TODAY),), standing)
        [result] = audit(subject, table.rules, Planner(engine))
        assert result.status != "error", result.message
        return result.status, result.observed, result.checked_rows

    return run


def test_every_option_has_a_test_here():
    judging = {"where", "by", "scope", "mostly", "nulls", "max_quarantine", "examples"}
    selecting = {"column_type", "except_columns", "if_present"}
    assert set(RuleOptions.model_fields) == {*DESCRIPTIONS, "consumers", *judging, *selecting}


@pytest.mark.parametrize("kind", KINDS)
def test_if_present_skips_a_table_without_the_columns(load, engine, kind):
    assert load(kind, "column_type: text") is None and load(kind, "except_columns: n") is None  # these need a pattern
    if table := load(kind, "if_present: true"):
        subject = AuditSubject(table, open_frame("t", pa.table({"day": [TODAY]})), NOW, lambda name: rows(GOOD))
        [result] = audit(subject, table.rules, Planner(engine))
        assert (result.status, result.waits) == ("skipped", False)
        assert "applies only to a table with" in result.message


@pytest.mark.parametrize("kind", KINDS)
def test_descriptions_and_examples_reach_the_rule(load, kind):
    given = [f"{name}: '{value}'" for name, value in DESCRIPTIONS.items()]
    [found] = load(kind, *given, "consumers: [board]", "examples: {pass: [{n: 1}]}").rules
    assert {name: str(getattr(found, name)) for name in DESCRIPTIONS} == DESCRIPTIONS
    assert (found.consumers[0].name, len(found.examples.passing)) == ("board", 1)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in MONITORS])
def test_where_hides_rows(load, judge, kind):
    if table := load(kind, "where: good"):
        assert judge(table, GOOD + BAD) == judge(load(kind), GOOD) != judge(load(kind), GOOD + BAD)


def test_where_is_refused_where_no_row_is_read(tmp_path):
    (tmp_path / "t.yaml").write_text(
        "table: t\nchecks:\n  - freshness: {max_delay: 1d, where: n > 0}\n  - {sql: SELECT * FROM t, where: n > 0}"
    )
    with pytest.raises(dq_assets.RuleError, match=r"(?s):3: this freshness rule reads no rows.*:4: this sql rule"):
        load_rules([tmp_path / "t.yaml"])


def test_where_hides_rows_from_monitors_and_by_finds_their_group(make_project):
    def days(first, last, broken):
        return frame(
            f"""SELECT DATE '2026-02-02' + back::INT AS day, range % 2 = 0 AS good, {broken} AND NOT good AS _broken,
            IF(_broken, 5000, 10) + range % 50 AS n, IF(_broken, NULL, ['a', 'b', 'c'][1 + range % 3]) AS w
            FROM range({first}, {last + 1}) AS days(back), range(600) WHERE NOT _broken OR range < 300"""
        ).drop_columns("_broken")

    sides, monitors = {"good": "pass", "NOT good": "fail"}, [kind for kind in MONITORS if kind not in UNGROUPED]
    checks = "".join(rule(kind, f"where: {side}", f"id: {kind} {side}") for kind in monitors for side in sides)
    checks += "".join(rule(kind, "by: good", f"id: {kind} by") for kind in monitors)
    project = make_project(f"table: a.t\npartition_by: day\nunmasked: good\nchecks:{checks}")
    create(project, "a.t", days(0, 29, False), "day")
    project.publish("a.t", days(30, 30, False), date(2026, 3, 4))  # so that stored profiles are read back
    report = project.publish("a.t", days(31, 31, True), date(2026, 3, 5)).report
    wanted = {f"{kind} {side}": status for kind in monitors for side, status in sides.items()}
    assert {name: report[name].status for name in wanted} == wanted
    found = {kind: [one["where"] for one in report[f"{kind} by"].segments] for kind in monitors}
    assert found == {kind: [{"good": False}] for kind in monitors}


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in (*MONITORS, "reconcile")])
def test_by_judges_each_group(load, engine, kind):
    table = load(kind, "per: good" if kind == "freshness" else "by: good")
    assert (table is None) == (kind in UNGROUPED)
    if table:
        stale = (1, "a", TODAY - timedelta(days=20), TODAY, False)
        new = {"freshness": [(1, "a", TODAY, TODAY, True), stale]}.get(kind, GOOD + BAD)
        subject = AuditSubject(table, rows(new), NOW, lambda name: rows(GOOD), (table.partition(TODAY),))
        [result] = audit(subject, [table.rules[0]], Planner(engine))
        assert [(one["where"], one["rows"]) for one in result.segments] == [({"good": "****"}, len(new) - 1)]
        assert result.status == "fail" and "good = ****" in result.message
        assert table.rules[0].fingerprint != load(kind).rules[0].fingerprint
        assert table.rules[0].id != load(kind).rules[0].id


@pytest.mark.parametrize("kind", KINDS)
def test_scope_chooses_the_rows(load, judge, kind):
    tables = {scope: table for scope in ("batch", "partition", "table") if (table := load(kind, f"scope: {scope}"))}
    if len(tables) == 1:  # the others were refused, and this one is what the kind does anyway
        [(scope, table)] = tables.items()
        check = table.rules[0].check
        assert scope == (
            "table" if check.about_whole_table else check.extent(partitioned=table.partition_by is not None)
        )
        return
    good, bad = judge(load(kind), GOOD), judge(load(kind), GOOD + BAD)
    found = [(judge(table, GOOD, BAD), judge(table, GOOD, (), BAD)) for table in tables.values()]
    assert good != bad and found == [(good, good), (bad, good), (bad, bad)]


@pytest.mark.parametrize("kind", KINDS)
def test_mostly_allows_a_share(load, judge, kind):
    table = load(kind, "mostly: 0.3")
    assert bool(table) == (kind in ROW_KINDS)
    if table:
        assert (judge(load(kind), GOOD + BAD)[0], judge(table, GOOD + BAD)[0]) == ("fail", "pass")


@pytest.mark.parametrize("status", ["pass", "fail"])
@pytest.mark.parametrize("kind", KINDS)
def test_nulls_decides_on_a_null(load, judge, kind, status):
    if table := load(kind, f"nulls: {status}"):
        assert judge(table, [(None, None, None, TODAY, True)])[0] == status


@pytest.mark.parametrize("kind", KINDS)
def test_only_a_row_rule_that_quarantines_takes_a_limit(load, kind):
    assert load(kind, "max_quarantine: 90%") is None
    assert bool(load(kind, "severity: quarantine")) == (kind in ROW_KINDS)


def test_each_row_rule_quarantines_up_to_its_own_limit(make_project, engine):
    checks = [rule(kind, "severity: quarantine", "max_quarantine: 70%", f"id: {kind}") for kind in ROW_KINDS]
    project = make_project(f"table: t\nwrite: append\nchecks:{''.join(checks)}", "table: source")
    project.publish("source", engine.run(rows(GOOD).select()))
    future = (9, None, date(2999, 1, 1), TODAY, False)
    assert project.publish("t", engine.run(rows([*GOOD, BAD[0], future]).select())).quarantined_rows == 2
    broken = project.read("t__quarantine")["_dq_rules"].to_pylist()
    assert {kind for kinds in broken for kind in kinds} == set(ROW_KINDS)
    assert "above the 70% that max_quarantine allows" in str(project.publish("t", engine.run(rows(BAD).select())))
