"""A date at the end of the calendar, or an exception that nobody foresaw, stays with its rule."""

from datetime import UTC, date, datetime

import pyarrow as pa
import pytest
from sqlglot import exp

import dq_assets
from dq_assets.audit import results
from dq_assets.audit.profiling import profiler
from dq_assets.audit.shortcuts import statistics
from dq_assets.checks.tables.aggregates import AggregateWithin
from dq_assets.model.errors import SourceBusyError

MOMENT = datetime(2026, 5, 4, tzinfo=UTC)
ROWS = pa.table({"n": [1], "zoned": [MOMENT], "plain": [MOMENT.replace(tzinfo=None)]})
RULES = "table: t\nchecks:\n  - not_null: n\n  - aggregate: {metric: MAX(n), max: 5}\n  - range: {column: n, max: 0}"


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin"])
@pytest.mark.parametrize("column", ["zoned", "plain"])
def test_bounds_at_the_ends_of_the_calendar(write_rules, zone, column):
    ends = [("9999-12-31 23:59:59", "pass", "fail"), ("0001-01-01 00:00:00", "fail", "pass")]
    cases = [
        (f"{kind}, {side}: '{end}{offset}'", status)
        for kind in (f"range: {{column: {column}", f"aggregate: {{metric: MAX({column})")
        for end, *statuses in ends
        for offset in ("", "Z")
        for side, status in zip(("max", "min"), statuses, strict=True)
    ]
    checks = "".join(f"\n  - {check}, id: r{number}}}" for number, (check, _) in enumerate(cases))
    report = dq_assets.check(write_rules(f"table: t\ntimezone: {zone}\nchecks:{checks}") / "rules", {"t": ROWS})
    assert [result.status for result in report] == [status for _, status in cases]


@pytest.mark.parametrize(
    ("zone", "grain", "ends"),
    [
        ("America/New_York", "month", [date.min, date.max]),
        ("Asia/Tokyo", "day", [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)]),
        ("America/New_York", "hour", [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)]),
        ("Europe/Berlin", "hour", [datetime.min, datetime.max]),
    ],
)
def test_partitions_at_the_ends_of_the_calendar_are_audited_and_replaced(make_project, zone, grain, ends):
    layout = f"timezone: {zone}\npartition_by: {{column: at, grain: {grain}, settle: 1h}}\n"
    project = make_project(
        f"table: s.t\ntier: 1\n{layout}checks:\n  - range: {{column: n, min: 0}}\n  - row_count: {{max: 1}}",
        f"table: s.child\n{layout}depends_on: [s.t]",
    )
    for n in (1, 2):
        for end in ends:
            assert project.publish("s.t", pa.table({"at": [end], "n": [n]}), end).published_rows == 1
    assert project.read("s.t")["n"].to_pylist() == [2, 2]
    project.catalog.load_table("s.t").append(pa.table({"at": ends, "n": [-1, -1]}))
    results = [result for report in project.watch() for result in report]
    assert [result.message for result in results if result.status == "error"] == []
    failed = {result.kind: result for result in results if result.status == "fail"}
    assert (failed["range"].failing_rows, "2 of 2 partitions" in failed["row_count"].message) == (2, True)
    assert (project.status("s.t"), project.status("s.child") != "healthy") == ("blocked", True)


def breaking(monkeypatch, owner, name, applies=lambda *arguments: True, error=KeyError):
    real = getattr(owner, name)

    def broken(*arguments, **options):
        if applies(*arguments):
            raise error("a cell")
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, broken)


@pytest.mark.parametrize(
    "step",
    [
        (AggregateWithin, "measures"),
        (statistics, "settle", lambda measure: "MAX" in measure.value.sql()),
        (AggregateWithin, "judge"),
        (results, "_reproducing", lambda query: isinstance(query, exp.Expr) and "MAX" in query.sql()),
    ],
    ids=lambda step: step[1],
)
def test_an_unexpected_exception_is_the_error_of_one_rule(write_rules, monkeypatch, step):
    breaking(monkeypatch, *step)
    before, broken, after = dq_assets.check(write_rules(RULES) / "rules", {"t": ROWS})
    assert (before.status, broken.status, after.status) == ("pass", "error", "fail")
    assert "t.yaml:4: unexpected KeyError at " in broken.message and "a cell" not in broken.message


def test_an_unexpected_exception_in_a_profile_is_the_error_of_the_monitors(make_project, monkeypatch):
    breaking(monkeypatch, profiler.Profiler, "_scan")
    statuses = {result.kind: result.status for result in make_project(RULES).publish("t", ROWS).report}
    assert (statuses["null_share"], statuses["aggregate"]) == ("error", "pass")


def test_a_busy_source_is_no_verdict(write_rules, monkeypatch):
    breaking(monkeypatch, AggregateWithin, "judge", error=SourceBusyError)
    with pytest.raises(SourceBusyError):
        dq_assets.check(write_rules(RULES) / "rules", {"t": ROWS})
