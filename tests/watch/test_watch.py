import sys
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dq_assets
from dq_assets import BlockedError, DataError
from dq_assets.watch import commits
from tests.support.frames import DAY1, DAY2, DAY3, REVENUE, payments, seen, values
from tests.support.iceberg_writer import upsert
from tests.support.lake import compact, create, delete_positions, expire_all_but_current

T, AMOUNT = "finance.payments", "amount"
RULES = f"table: {T}\ntier: 1\nchecks:\n  - range: {{column: amount, min: 0, id: amount}}\n"
pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


@pytest.fixture
def watched(make_project):
    project = make_project(RULES, REVENUE)
    table = create(project, T, payments(DAY1, [1, 2]), partition_by="day")
    project.watch()
    return project, table


def judged(project, rule=AMOUNT):
    results = [result for report in project.watch() for result in report if result.id == rule]
    return [(result.failing_rows, result.checked_rows) for result in results]


def test_discovery_takes_options_from_properties_patterns_and_files(make_project, tmp_path, dq):
    (tmp_path / "dq.yaml").write_text(
        "sources: {lake: {catalog: {uri: 'sqlite:///c.db', warehouse: ./lake}, exclude: 'tmp.*'}}\n"
        "tables: [{match: 'sales.*', owner: by-pattern, tier: 2}]"
    )
    project = make_project("table: sales.filed\nowner: by-file")
    dq("init")
    rows = payments(DAY1, [1])
    create(project, "sales.plain", rows, owner="root")
    create(project, "sales.stated", rows, "day", **{"dq.owner": "by-property", "dq.tier": "1"})
    create(project, "sales.filed", rows, **{"dq.owner": "by-property"})
    create(project, "hr.people", rows, owner="hr", tier="gold")
    create(project, "tmp.scratch", rows)
    assert ": 4, of which 4 new" in dq("discover")[1]
    (tmp_path / "c.db").rename(tmp_path / "away.db")
    (tmp_path / ".dq").rename(tmp_path / "away")
    specs = dq_assets.build_definitions(tmp_path).resolve_all_asset_specs()
    specs = [spec for spec in specs if spec.key.path[0] != "dq"]
    assert {spec.key.path[1]: (*spec.owners, spec.tags["tier"], bool(spec.partitions_def)) for spec in specs} == {
        "plain": ("team:by-pattern", "2", False),
        "stated": ("team:by-property", "1", True),
        "filed": ("team:by-file", "2", False),
        "people": ("team:hr", "3", False),
    }


def test_a_new_table_is_audited_and_a_vanished_one_fails_until_retired(make_project, tmp_path):
    project = make_project()
    create(project, T, payments(DAY1, [1]))
    assert len(project.watch()) == 1
    assert (dq_assets.Project(tmp_path).status(T), project.watch()) == ("healthy", [])
    with pytest.raises(DataError, match="written by someone else"):
        project.publish(T, payments(DAY1, [9]))
    with pytest.raises(DataError, match="still exists"):
        project.retire(T, "old")
    project.discover()
    project.catalog.drop_table(T)
    assert [result.status for report in project.watch() for result in report] == ["fail"]
    assert (project.status(T), project.watch(), project.discover().vanished) == ("suspect", [], [T])
    project.retire(T, "old")
    assert (project.watch(), project.discover().tables) == ([], [])


def test_only_new_rows_are_judged_and_only_once(watched):
    project, table = watched
    table.append(payments(DAY1, [3]))
    table.append(payments(DAY2, [4, 5]))
    assert (judged(project), judged(project)) == ([(0, 3)], [])


def test_a_hold_outlasts_good_commits_and_ends_when_its_rows_are_gone(watched):
    project, table = watched
    table.append(payments([DAY1, DAY1, DAY2], [3, 4, 5], [-1, 1, 1]))
    (report,) = project.watch()
    assert values(project.sql(report[AMOUNT].query)) == [3]
    assert project.build("finance.revenue", DAY2).published
    table.append(payments(DAY1, [6]))
    table.delete("id = 4")
    assert (judged(project), project.status(T)) == ([(0, 1)], "blocked")
    with pytest.raises(BlockedError):
        project.build("finance.revenue", DAY1)
    table.delete("id = 3")
    project.watch()
    assert project.status(T) == "healthy"
    assert project.build("finance.revenue", DAY1).published


def test_good_rows_do_not_dilute_bad_ones(watched, write_rules):
    project, table = watched
    write_rules(RULES.replace("min: 0", "min: 0, mostly: 0.9"))
    table.append(payments(DAY1, [3], -1))
    project.watch()
    table.append(payments(DAY1, range(10, 99)))
    table.delete("id = 1")
    project.watch()
    assert project.status(T) == "blocked"


def test_released_rows_are_not_held_again_when_their_file_is_rewritten(watched):
    project, table = watched
    table.append(payments(DAY1, [3, 4], [-1, 1]))
    project.watch()
    held = project.batches(T)[0].id
    with pytest.raises(DataError, match="never modified"):
        project.discard(held)
    project.release(held, "a refund")
    table.delete("id = 4")
    assert (judged(project), project.status(T)) == ([(0, 0)], "suspect")


def test_a_dependant_is_never_built_from_an_unaudited_commit(watched):
    project, table = watched
    table.append(payments(DAY1, [3], -100))
    project.build("finance.revenue", DAY1)
    assert seen(project, "finance.revenue", "total") == [20]
    with pytest.raises(BlockedError):
        project.require_healthy(T)


def test_an_input_that_nobody_has_audited_is_audited_first(make_project):
    project = make_project(RULES, REVENUE)
    create(project, T, payments(DAY1, [1], -1), "day")
    with pytest.raises(BlockedError):
        project.build("finance.revenue", DAY1)


def test_a_publish_does_not_carry_the_cursor_past_another_writer(make_project):
    project = make_project(RULES + "write: append\npartition_by: day")
    project.publish(T, payments(DAY1, [1]))
    project.catalog.load_table(T).append(payments(DAY2, [2], -1))
    assert project.publish(T, payments(DAY1, [3])).published
    assert (project.status(T), judged(project)) == ("blocked", [])


def test_updated_rows_are_new_and_compacted_ones_are_not(watched):
    project, table = watched
    compact(table)
    assert project.watch() == []
    table.append(payments(DAY1, [3]))
    compact(table)
    assert judged(project) == [(0, 1)]
    table.upsert(payments(DAY1, [2], -5), join_cols=["id"])
    assert judged(project) == [(1, 1)]
    compact(table)
    assert (project.watch(), project.status(T)) == ([], "blocked")
    delete_positions(table, "id", 2, add=payments(DAY1, [2], 5))
    assert (judged(project), project.status(T)) == ([(0, 1)], "healthy")


@pytest.mark.parametrize("lose", ["rollback", "expiry"])
def test_lost_history_widens_the_scope(watched, lose):
    project, table = watched
    table.append(payments(DAY1, [3], -1))
    bad = table.current_snapshot().snapshot_id
    table.delete("id = 3")
    project.watch()
    if lose == "rollback":
        table.manage_snapshots().rollback_to_snapshot(bad).commit()
    else:
        table.append(payments(DAY2, [3], -1))
        table.append(payments(DAY2, [4]))
        expire_all_but_current(table)
    (report,) = project.watch()
    assert (report[AMOUNT].failing_rows, "was judged" in report[AMOUNT].message.replace("were", "was")) == (1, True)
    table.delete("id = 3")
    project.watch()
    assert project.status(T) == "healthy"


def test_a_crash_loses_no_commit_and_copies_no_row_twice(watched, write_rules, monkeypatch):
    project, table = watched
    write_rules(RULES.replace("min: 0", "min: 0, severity: quarantine"))
    table.append(payments(DAY1, [3], -1))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(commits, "record_audit", lambda *arguments: sys.exit())
        project.watch()
    assert judged(project) == [(1, 1)]
    assert (values(project.quarantined(T)), seen(project, T), project.status(T)) == ([3], [1, 2, 3], "suspect")
    write_rules(RULES.replace("min: 0", "min: -9"))
    assert (project.replay(T), seen(project, T)) == (None, [1, 2, 3])


def test_a_rewritten_bad_row_is_copied_once_and_its_duplicate_too(watched, write_rules):
    project, table = watched
    write_rules(RULES.replace("min: 0", "min: 0, severity: quarantine"))
    table.append(payments(DAY1, [3, 4], -1))
    project.watch()
    table.delete("id = 4")
    project.watch()
    assert sorted(values(project.quarantined(T))) == [3, 4]
    table.delete("id = 1")
    table.append(payments(DAY1, [3], -1))
    project.watch()
    assert sorted(values(project.quarantined(T))) == [3, 3, 4]


def test_the_first_audit_is_bounded_and_says_so(make_project):
    project = make_project(RULES + "  - not_null: currency")
    days = [date(2026, 1, 1) + timedelta(days=number) for number in range(30)]
    create(project, T, payments(days, range(30), currency="EUR"), "day")
    (report,) = project.watch()
    result = report[f"{T}.not_null.currency"]
    assert (result.checked_rows, result.details["failing rows in the whole table"]) == (7, 0)
    assert "newest 7 of 30 partitions" in result.message


def test_an_upsert_by_equality_deletes_is_held_and_repaired(watched):
    project, table = watched
    upsert(table, {"id": [1]}, payments(DAY1, [1], -5))
    assert (judged(project), project.status(T)) == ([(1, 1)], "blocked")
    upsert(table, {"id": [1]}, payments(DAY1, [1], 5))
    assert (judged(project), project.status(T)) == ([(0, 1)], "healthy")


def test_a_dropped_column_holds_until_it_is_accepted(watched):
    project, table = watched
    with table.update_schema() as schema:
        schema.delete_column("currency")
    assert "currency dropped" in project.watch()[0][f"{T}.schema_drift"].message
    assert project.status(T) == "blocked"
    project.accept_schema(T, "one currency")
    table.append(payments(DAY1, [3]).drop_columns("currency"))
    project.watch()
    assert project.status(T) == "healthy"


def test_retention_is_no_fault_but_a_wipe_is(watched, write_rules):
    project, table = watched
    write_rules(RULES + "  - row_count: {min: 1}")
    table.append(payments([DAY2, DAY3], [3, 4]))
    project.watch()
    table.delete("day = '2026-05-04'")
    project.watch()
    assert project.status(T) == "healthy"
    table.delete("day = '2026-05-06'")
    assert project.watch()[0][f"{T}.empty_batch"].status == "fail"
    table.append(payments(DAY3, [4]))
    project.watch()
    assert project.status(T) == "healthy"


def test_a_minimum_is_judged_when_its_partition_closes(watched, write_rules):
    project, table = watched
    write_rules(RULES + "  - row_count: {min: 2, id: size}\npartition_by: {column: day, settle: 2h}")
    table.append(payments(DAY2, [3]))
    midnight = datetime(2026, 5, 6, tzinfo=UTC)
    assert project.watch(midnight)[0]["size"].status == "skipped"
    assert project.watch(midnight + timedelta(hours=1)) == []
    assert project.watch(midnight + timedelta(hours=3))[0]["size"].status == "fail"
    table.append(payments(DAY2, [4]))
    project.watch(midnight + timedelta(hours=4))
    assert project.status(T) == "healthy"


def test_a_repaired_parent_or_a_corrected_rule_ends_a_hold(watched, write_rules):
    project, table = watched
    codes = create(project, "finance.codes", pa.table({"currency": ["EUR"]}))
    write_rules(RULES + "  - references: {column: currency, table: finance.codes}")
    table.append(payments(DAY1, [3], -1, "GBP"))
    project.watch()
    codes.append(pa.table({"currency": ["GBP"]}))
    project.watch()
    project.watch()
    assert project.status(T) == "blocked"
    write_rules(RULES.replace("min: 0", "min: -5") + "  - references: {column: currency, table: finance.codes}")
    project.watch()
    assert project.status(T) == "healthy"


def test_observe_mode_stops_nothing(watched, write_rules, dq):
    project, table = watched
    write_rules(RULES + "mode: observe")
    table.append(payments(DAY1, [3], -1))
    code, output, _ = dq("watch")
    assert (code, "would have been held" in output) == (1, True)
    assert project.build("finance.revenue", DAY1).published


def test_a_deadline_is_reported_when_it_passes_and_when_it_clears(make_project):
    project = make_project(
        f"table: {T}\nchecks:\n  - freshness: {{column: day, by: '06:30', severity: block, id: due}}"
    )
    table = create(project, T, payments(DAY1, [1]))
    deadline = datetime(2026, 5, 5, 6, 30, tzinfo=UTC)
    assert project.watch(deadline - timedelta(hours=9))[0]["due"].status == "pass"
    assert project.watch(deadline - timedelta(seconds=1)) == []
    assert (project.watch(deadline)[0]["due"].status, project.status(T)) == ("fail", "blocked")
    assert project.watch(deadline + timedelta(hours=1)) == []
    table.append(payments(DAY2, [2]))
    assert (project.watch(deadline + timedelta(hours=2))[0]["due"].status, project.status(T)) == ("pass", "healthy")


def test_a_stale_table_can_always_be_loaded(make_project):
    project = make_project(f"table: {T}\nchecks:\n  - freshness: {{max_delay: 1h, severity: block, id: due}}")
    project.publish(T, payments(DAY1, [1]))
    assert project.watch(datetime.now(UTC) + timedelta(hours=2))[0]["due"].status == "fail"
    assert project.status(T) == "blocked"
    assert project.publish(T, payments(DAY1, [2])).report["due"].status == "pass"
    assert project.status(T) == "healthy"


steps = st.lists(
    st.sampled_from(["good", "bad", "delete", "fix", "compact", "watch", "expire"]), min_size=2, max_size=8
)


@settings(max_examples=15)
@given(steps)
def test_after_any_commits_a_table_is_blocked_exactly_while_it_has_bad_rows(tmp_path_factory, steps):
    root = tmp_path_factory.mktemp("project")
    (root / "rules").mkdir()
    (root / "rules/t.yaml").write_text(RULES)
    project = dq_assets.Project(root)
    table = create(project, T, payments([DAY1, DAY2], [-1, -2]), "day")
    project.watch()
    for number, step in enumerate([*steps, "watch"]):
        if step in ("good", "bad"):
            table.append(payments((DAY1, DAY2)[number % 2], [number, 100 + number], [1 if step == "good" else -1, 7]))
        elif step in ("delete", "fix"):
            table.delete("amount = 7" if step == "delete" else "amount < 0")
        elif step == "watch":
            project.watch()
            assert (project.status(T) == "blocked") == (min(seen(project, T, "amount")) < 0)
        else:
            (compact if step == "compact" else expire_all_but_current)(table)
