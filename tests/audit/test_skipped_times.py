"""A timestamp with no zone can be one that the table's clocks skipped, such as midnight on the day they go forward."""

from datetime import date, datetime, timedelta

import pyarrow as pa
import pytest

T = "shop.items"


def rows(*moments):
    return pa.table({"at": pa.array(moments, pa.timestamp("us")), "amount": [1] * len(moments)})


def test_replacing_a_day_spares_the_skipped_midnight_of_the_next(make_project):
    project = make_project(f"table: {T}\ntimezone: America/Sao_Paulo\npartition_by: at\n")
    days = [datetime(2018, 11, 4), datetime(2018, 11, 3)]
    for day in days:
        assert project.publish(T, rows(day), partition=day.date()).published
    assert project.publish(T, rows(days[1]), partition=date(2018, 11, 3)).published
    assert sorted(project.read(T)["at"].to_pylist()) == days[::-1]


@pytest.mark.parametrize("others", [1, 4, 51], ids=["few", "grouped", "scattered"])
@pytest.mark.parametrize(
    ("zone", "grain", "skipped"),
    [("America/Sao_Paulo", "day", datetime(2018, 11, 4)), ("Europe/Berlin", "hour", datetime(2026, 3, 29, 2, 30))],
)
def test_rows_at_a_skipped_time_are_judged(make_project, zone, grain, skipped, others):
    project = make_project(f"""
        table: {T}
        timezone: {zone}
        partition_by: {{column: at, grain: {grain}}}
        write: append
        tier: 3
        checks:
          - {{unique: at, id: key, severity: block}}
          - {{aggregate: {{metric: SUM(amount), max: 3}}, id: total, severity: block}}
    """)
    later = skipped + timedelta(hours=1)
    earlier = [skipped - timedelta(days=2 * number + 2) for number in range(others)]
    report = project.publish(T, rows(skipped, skipped, later, later, *earlier)).report
    found = {result.id: result for result in report}
    assert (found["key"].failing_rows, found["total"].status) == (4, "fail")
