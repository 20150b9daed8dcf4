from datetime import UTC, date, datetime, timedelta
from random import Random

import pytest

from dq_assets.stats.rhythm import learn, loads

MONDAY = datetime(2026, 3, 2, 5, tzinfo=UTC)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def every(step, count, keep=lambda moment: True, jitter=600):
    random = Random(1)
    moments = (MONDAY + number * step + timedelta(seconds=random.uniform(0, jitter)) for number in range(count))
    return loads(filter(keep, moments))


def on_weekdays(moment):
    return moment.weekday() < 5


@pytest.mark.parametrize(
    ("history", "still_fine", "late"),
    [
        (every(DAY, 15), 27 * HOUR, 33 * HOUR),
        (every(DAY, 30, lambda moment: not 10 <= moment.day <= 13), 27 * HOUR, 33 * HOUR),
        (every(HOUR, 24 * 9), 1.5 * HOUR, 3 * HOUR),
        (every(timedelta(minutes=1), 60 * 50, jitter=0), HOUR, 2 * HOUR),
        (every(DAY, 19, on_weekdays), 3 * DAY + 3 * HOUR, 3 * DAY + 9 * HOUR),
        (every(DAY, 5), 3 * DAY + 3 * HOUR, 3 * DAY + 9 * HOUR),
        (every(DAY, 17, on_weekdays), 27 * HOUR, 33 * HOUR),
        (every(HOUR, 24 * 10, lambda moment: 9 <= moment.hour <= 17), 18 * HOUR, 36 * HOUR),
        (every(7 * DAY, 8), 8 * DAY, 10 * DAY),
    ],
    ids=["daily", "past outage", "hourly", "stream", "friday", "first friday", "wednesday", "office hours", "weekly"],
)
def test_the_next_load_is_due_soon_after_its_usual_time(history, still_fine, late):
    assert still_fine < learn(history, UTC, ()).due(history[-1]) - history[-1] < late


@pytest.mark.parametrize(
    "history",
    [[], every(DAY, 3), every(HOUR, 8), [MONDAY + days * DAY for days in (0, 3, 40, 45, 130, 300)]],
    ids=["empty", "new", "backfill", "now and then"],
)
def test_a_static_table_has_no_rhythm(history):
    assert learn(history, UTC, ()) is None


def test_a_weekday_table_rests_on_holidays():
    history = every(DAY, 32, on_weekdays)
    due = learn(history, UTC, {date(2026, 4, 3), date(2026, 4, 6)}).due(history[-1])
    assert (history[-1].date(), due.date()) == (date(2026, 4, 2), date(2026, 4, 7))
