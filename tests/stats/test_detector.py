from datetime import date, datetime, timedelta
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dq_assets
from dq_assets.stats.detector import Point, Tuning, bands

START = datetime(2026, 1, 5)
WEEK = (1, 1, 1, 1, 0.9, 0.4, 0.3)


def series(days=150, size=10_000, week=WEEK, noise=0.03, growth=1.0):
    random = Random(7)
    return [round(size * week[day % 7] * growth**day * random.gauss(1, noise)) for day in range(days)]


def flags(values, marks=None, step=timedelta(days=1), **tuning):
    points = [Point(START + n * step, value, 1000, (marks or {}).get(n)) for n, value in enumerate(values)]
    found = bands(points, Tuning(**tuning))
    return [n for n, (band, value) in enumerate(zip(found, values, strict=True)) if band and band.side(value)]


def scaled(values, factor, days):
    return [round(value * factor) if day in days else value for day, value in enumerate(values)]


@pytest.mark.parametrize(
    "values",
    [
        series(),
        series(growth=1.02),
        series(week=(1, 1, 1, 1, 1, 0, 0)),
        [500] * 60,
        [Random(n).randint(1, 7) for n in range(150)],
    ],
    ids=["weekly", "growing", "weekdays only", "constant", "low counts"],
)
def test_an_ordinary_series_is_quiet_and_an_empty_day_is_not(values):
    assert flags(values) == []
    assert flags(scaled(values, 0, [44])) == [44]


def test_a_constant_table_may_change_a_little():
    assert (flags([1000] * 30 + [1003, 990]), flags([1000] * 30 + [850])) == ([], [30])


def test_a_lasting_shift_is_accepted_after_five_flags_and_a_short_one_is_not():
    assert flags(scaled(series(), 0.5, range(60, 150))) == [60, 61, 62, 63, 64]
    assert flags(scaled(series(), 0.5, range(60, 64))) == [60, 61, 62, 63]


def test_a_new_weekly_habit_is_accepted_after_three_weeks():
    assert flags(scaled(series(), 0, range(62, 150, 7))) == [62, 69, 76]


def test_a_month_end_peak_is_flagged_only_once():
    ends = [n for n in range(300) if (START + timedelta(days=n + 1)).day == 1]
    assert flags(scaled(series(300), 3, ends)) == ends[:1]


def test_a_holiday_may_be_quiet():
    values = scaled(series(), 0.3, [43])
    assert (flags(values), flags(values, holidays={date(2026, 2, 17)})) == ([43], [])


def test_hours_have_their_own_rhythm():
    values = [round(Random(n).gauss(1, 0.03) * (1000 if 8 <= n % 24 < 20 else 100)) for n in range(24 * 12)]
    assert flags(scaled(values, 0.1, [252]), step=timedelta(hours=1), grain="hour") == [252]


def test_options():
    values = scaled(scaled(series(), 0.7, [50]), 2, [60])
    assert (flags(values), flags(values, direction="up"), flags(values, direction="down")) == ([50, 60], [60], [50])
    assert flags(values, min_change=0.4) == flags(values, sensitivity="low") == [60]


def test_feedback_quiets_the_same_cause():
    assert flags(scaled(series(), 0.5, range(60, 150)), {60: "new-normal"}) == []
    assert flags(scaled(series(), 0.5, [60, 70]), {60: "one-off"}) == [70]
    assert flags(scaled(series(), 0.65, [59, 70]), {59: "false-alarm"}) == []
    assert flags(scaled(series(450), 0.05, [58, 423]), {58: "holiday"}) == []


@pytest.mark.parametrize("centre", [-50.0, 0.0, 1e-6, 1e12])
def test_amounts_of_any_size_and_sign(centre):
    values = [centre + Random(n).gauss(0, 0.02) * (abs(centre) or 1) for n in range(60)]
    assert flags([*values, centre * 4 or 4], shape="amount") == [60]


@given(st.lists(st.integers(0, 10**12) | st.integers(0, 3), max_size=50), st.integers(0, 50))
def test_a_flag_depends_on_earlier_days_only(counts, cut):
    days = [date(2026, 1, 5) + timedelta(days=n) for n in range(len(counts))]
    assert (
        dq_assets.backtest_volume(days[:cut], counts[:cut], "DE") == dq_assets.backtest_volume(days, counts, "DE")[:cut]
    )
