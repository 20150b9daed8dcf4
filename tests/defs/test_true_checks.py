"""What Dagster shows of a table agrees with the store: holds, stops, edits, columns and partitions."""

from datetime import UTC, datetime, timedelta

import dagster as dg
import pyarrow as pa
import pytest

import dq_assets
from dq_assets.builds.dagster_records import shown_up_to
from dq_assets.defs import builders, report_sensor
from tests.support.dagster_runs import QUIET, Location, Run, name, table_specs
from tests.support.frames import DAY1, DAY2, PAYMENTS, REPORT, REVENUE, payments
from tests.support.lake import create

T, D1, D2 = "finance.payments", str(DAY1), str(DAY2)
ERROR, WARN = dg.AssetCheckSeverity.ERROR, dg.AssetCheckSeverity.WARN
RENAMED = PAYMENTS.replace("min: 0}", "min: 0, id: not_negative}")
WATCHED = f"table: {T}\nchecks:\n  - not_null: id\n"


@pytest.fixture(autouse=True)
def no_functions(monkeypatch):
    monkeypatch.setattr(builders, "_registered", {})


@pytest.fixture
def held(make_project, tmp_path):
    """The first day is published with its dependants, and a run has held the second."""
    project = make_project(PAYMENTS + "runbook: pay.md\n", REVENUE, REPORT)
    (tmp_path / "rules/pay.md").write_text("# Ask the provider")
    dq_assets.table(T)(lambda context: payments(context.partition.day, [1], -1 if context.partition.day == DAY2 else 5))
    location = Location(tmp_path)
    for day in (D1, D2):
        location.run(T, "finance.revenue", "finance.report", partition=day)
    return project, location


def checks_shown(location):
    """One tick of the report sensor: the last evaluation of each table's checks."""
    events = location.tick("dq_report").asset_events
    return {(name(one.asset_key), one.check_name): one for one in events if isinstance(one, dg.AssetCheckEvaluation)}


def test_a_check_stays_red_with_its_evidence_until_its_hold_ends(held, write_rules):
    project, location = held
    executed = location.run(T, assets=False).checks[T, "range.amount"]
    assert (executed.passed, len(executed.metadata["sample"].records)) == (False, 1)
    assert executed.metadata["runbook text"].value == "# Ask the provider"
    other_day = location.run(T, "finance.revenue", partition=D1)
    assert (other_day.success, other_day.checks[T, "range.amount"].passed) == (True, False)
    after = checks_shown(location)[T, "range.amount"]
    assert (after.passed, after.severity, "query" in after.metadata) == (False, ERROR, True)

    write_rules(RENAMED)
    location.reload()
    assert not checks_shown(location)[T, "not_negative"].passed
    project.discard(project.batches(T)[-2].id)
    shown = checks_shown(location)
    assert (shown[T, "not_negative"].passed, shown[T, "dq_gate"].passed) == (True, True)


def test_a_stopped_table_names_the_hold_and_keeps_its_verdicts(held):
    project, location = held
    batch = project.batches(T)[0].id

    def assert_explained(shown):
        for table in ("finance.revenue", "finance.report"):
            gate = shown[table, "dq_gate"]
            assert (gate.passed, gate.severity, batch in gate.description) == (False, WARN, True)
        reconciled = [one.passed for (table, check), one in shown.items() if check.startswith("reconcile")]
        assert reconciled == [True]

    assert_explained(checks_shown(location))
    assert checks_shown(location) == {}
    run = location.run("finance.revenue", "finance.report", partition=D2)
    assert (run.success, batch in run.checks["finance.revenue", "dq_gate"].description) == (False, True)
    assert_explained(checks_shown(location))
    project.discard(batch)
    shown = checks_shown(location)
    assert (shown["finance.revenue", "dq_gate"].passed, shown["finance.report", "dq_gate"].passed) == (True, True)


@pytest.mark.parametrize("mistake", ["  - rnage: {column: total, min: 0}\n", "rnage: 1\n", "  - [unclosed\n"])
def test_a_broken_file_leaves_the_same_asset_with_a_red_gate(make_project, write_rules, tmp_path, mistake):
    rules, key = REVENUE + "  - not_null: total\n", dg.AssetKey(["finance", "revenue"])
    project = make_project(PAYMENTS, rules.replace("tier: 1", "tier: 1\nowner: finance"))
    project.publish(T, payments(DAY1, [1]), DAY1)
    project.build("finance.revenue", DAY1)
    location = Location(tmp_path)

    def asset():
        definition = location.defs.resolve_assets_def(key)
        spec = definition.get_asset_spec(key)
        parents = [dependency.asset_key for dependency in spec.deps]
        return definition.is_materializable, set(definition.check_keys), spec.owners, spec.partitions_def, parents

    before = asset()
    location.shown()
    write_rules(rules.replace("tier: 1", "tier: 1\nowner: finance").replace("  - not_null: total\n", mistake))
    location.reload()
    assert asset() == before
    run = location.run("finance.revenue", partition=D1)
    for gate in (run.checks["finance.revenue", "dq_gate"], checks_shown(location)["finance.revenue", "dq_gate"]):
        assert (gate.passed, gate.severity, "rules/finance.revenue.yaml:" in gate.description) == (False, ERROR, True)


def test_a_rule_that_has_no_check_yet_fails_the_gate_until_a_reload_gives_it_one(make_project, write_rules, tmp_path):
    create(make_project(WATCHED), T, payments(DAY1, [1], -1))
    location = Location(tmp_path)
    location.watch()
    assert location.shown()["dq_gate"].passed
    write_rules(WATCHED + "  - range: {column: amount, min: 0, id: added}\n")
    location.watch()
    gate = location.shown()["dq_gate"]
    assert (gate.passed, "new rule added" in gate.description, "sample" in gate.metadata) == (False, True, True)
    assert location.shown() == {}
    location.reload()
    shown = location.shown()
    assert (shown["dq_gate"].passed, shown["added"].passed) == (True, False)


def test_a_materialization_has_columns_their_lineage_and_row_counts(make_project, tmp_path):
    project = make_project(PAYMENTS, REVENUE)
    location = Location(tmp_path)
    project.publish(T, payments(DAY1, [1]), DAY1)
    project.publish(T, payments(DAY2, [2, 3]), DAY2)
    outside = location.shown()[T].metadata
    assert (outside["dagster/row_count"].value, outside["dagster/partition_row_count"].value) == (3, 2)
    assert [one.name for one in outside["dagster/column_schema"].schema.columns] == project.read(T).column_names
    location.settle()
    (record,) = location.instance.fetch_materializations(dg.AssetKey(["finance", "revenue"]), 1).records
    built = record.asset_materialization.metadata
    assert (built["dagster/row_count"].value, built["dagster/column_schema"].schema.columns[0].type) == (2, "date")
    lineage = built["dagster/column_lineage"].column_lineage.deps_by_column
    assert lineage["total"] == [dg.TableColumnDep(dg.AssetKey(["finance", "payments"]), "amount")]


@pytest.mark.parametrize("room", [300, 20])
def test_a_watched_table_s_existing_days_are_not_missing(make_project, tmp_path, monkeypatch, room):
    for limit in ("USUALLY_SHOWN", "LEAST_SHOWN", "MOST_SHOWN"):
        monkeypatch.setattr(report_sensor, limit, room)
    days = [DAY1 - timedelta(days=back) for back in range(37, 0, -1) if back != 20]
    project = make_project()
    create(project, T, pa.concat_tables(payments(day, [1]) for day in days), "day")
    project.discover()
    location = Location(tmp_path)
    location.watch()
    shown = []
    while events := location.tick("dq_report").asset_events:
        shown += [one for one in events if isinstance(one, dg.AssetMaterialization)]
        assert len(shown) < 200
    assert {one.partition for one in shown} == set(map(str, days))
    assert (shown[-1].partition, shown[-1].metadata["dagster/row_count"].value) == (str(days[-1]), 36)
    assert [name(spec.key) for spec in table_specs(location.defs)] == [T]


def test_the_watch_job_fails_for_a_table_that_it_cannot_audit(make_project, write_rules, tmp_path):
    create(make_project(WATCHED, "table: broken\ntier: one"), T, payments(DAY1, [1]))
    location = Location(tmp_path)

    def watch(*tables):
        config = QUIET | {"ops": {"dq_audit_commits": {"config": {"tables": list(tables)}}}}
        return Run(location.defs.resolve_job_def("dq_watch").execute_in_process(config, raise_on_error=False))

    failure = watch("finance.paymnets", "broken").failure
    assert ('unknown table "finance.paymnets"' in failure, T in failure, "broken.yaml:2" in failure) == (True,) * 3
    assert watch(T).success


def test_events_are_kept_until_each_running_report_sensor_has_shown_them(make_project, tmp_path):
    project = make_project(PAYMENTS, "table: shop.orders")
    finance, shop = (Location(tmp_path, domains=[domain]) for domain in ("finance", "shop"))
    project.publish(T, payments(DAY1, [1]), DAY1)
    assert shown_up_to(project.workspace) is None
    for location in (finance, finance, shop):
        location.shown()
    assert shown_up_to(project.workspace) == 0
    shop.shown()
    with project.workspace.store.read() as records:
        latest = records.events.latest()
    assert shown_up_to(project.workspace) == latest > 0
    assert shown_up_to(project.workspace, datetime.now(UTC) + timedelta(days=8)) is None


def test_a_hold_that_ended_between_two_ticks_is_in_the_gate_s_history(make_project, tmp_path):
    project = make_project(PAYMENTS)
    location = Location(tmp_path)
    held = project.publish(T, payments(DAY1, [1], -1), DAY1)
    project.publish(T, payments(DAY1, [1]), DAY1)
    gates = [one for one in location.tick("dq_report").asset_events if getattr(one, "check_name", "") == "dq_gate"]
    assert [(one.passed, held.batch_id in one.description) for one in gates] == [(False, True), (True, False)]


def test_a_table_that_the_store_never_saw_keeps_the_sound_keys_of_its_file(write_rules):
    defs = dq_assets.build_definitions(write_rules(REVENUE + "owner: finance\nrnage: 1\n"))
    key = dg.AssetKey(["finance", "revenue"])
    asset = defs.resolve_assets_def(key)
    assert (asset.is_materializable, list(asset.get_asset_spec(key).owners)) == (True, ["team:finance"])


def test_a_pass_outside_dagster_leaves_nothing_due_for_a_table_that_a_function_builds(held):
    project, location = held
    project.watch()
    assert location.watch() == []


def test_a_warning_stays_while_its_rows_are_in_another_partition(make_project, tmp_path):
    project = make_project(PAYMENTS.replace("min: 0}", "min: 0, severity: warn}"))
    location = Location(tmp_path)
    project.publish(T, payments(DAY1, [1], -1), DAY1)
    project.publish(T, payments(DAY2, [2]), DAY2)
    check = location.shown()["range.amount"]
    assert (check.passed, check.severity) == (False, WARN)
    project.publish(T, payments(DAY1, [1]), DAY1)
    assert location.shown()["range.amount"].passed


def test_a_rule_that_does_not_apply_is_no_pass_and_stops_nothing(make_project, tmp_path):
    make_project(
        PAYMENTS.replace("checks:\n", "checks:\n  - {not_null: tax, if_present: true, severity: block}\n"), REVENUE
    )
    dq_assets.table(T)(lambda context: payments(context.partition.day, [1], 5))
    run = Location(tmp_path).run(T, "finance.revenue", partition=D1)
    assert run.success and (T, "not_null.tax") not in run.checks
    assert run.checks[T, "range.amount"].passed and run.checks["finance.revenue", "dq_gate"].passed
