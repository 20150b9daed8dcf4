"""Replays New York's 2013 flights by day, with no rules written, and counts what the default monitors flag.

python benchmarks/flights.py [--days 365] [--every 15]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyarrow import compute

from dq_assets import Project
from dq_assets.demo import aviation
from dq_assets.model.result import Report, Status

TABLE = "aviation.flights"
FIRST = date(2013, 1, 1)
BLIZZARD = (date(2013, 2, 8), date(2013, 2, 9))
LEARNING_DAYS = 14


def _with(rows: pa.Table, column: str, values: pa.Array) -> pa.Table:
    return rows.set_column(rows.column_names.index(column), column, values)


def _times_100(column: str) -> Callable[[pa.Table], pa.Table]:
    return lambda rows: _with(rows, column, compute.multiply(rows[column], 100))


def _without(column: str, value: str) -> Callable[[pa.Table], pa.Table]:
    return lambda rows: rows.filter(compute.field(column) != value)


def _nulled(column: str) -> Callable[[pa.Table], pa.Table]:
    return lambda rows: _with(
        rows, column, compute.if_else([row % 10 < 3 for row in range(len(rows))], None, rows[column])
    )


@dataclass(frozen=True)
class Fault:
    name: str
    # It counts as caught only if this monitor names this column.
    monitor: str
    column: str
    inject: Callable[[pa.Table], pa.Table]


FAULTS = (
    Fault("distance times 100", "category_drift", "distance", _times_100("distance")),
    Fault("dep_delay times 100", "category_drift", "dep_delay", _times_100("dep_delay")),
    Fault("origin LGA lost", "category_drift", "origin", _without("origin", "LGA")),
    Fault("carrier WN lost", "category_drift", "carrier", _without("carrier", "WN")),
    Fault("dest 30% NULL", "null_share", "dest", _nulled("dest")),
    Fault("air_time 30% NULL", "null_share", "air_time", _nulled("air_time")),
)


@dataclass
class Replay:
    reports: dict[date, Report] = field(default_factory=dict)
    caught: dict[str, list[bool]] = field(default_factory=dict)

    @property
    def other_days(self) -> list[date]:
        """Those after the learning period, without the blizzard."""
        return [day for day in list(self.reports)[LEARNING_DAYS:] if day not in BLIZZARD]

    def flags(self, day: date) -> list[str]:
        return [result.message for result in self.reports[day] if result.bad]


def names_column(report: Report, monitor: str, column: str) -> bool:
    result = report[f"{TABLE}.{monitor}"]
    return result.status is Status.FAIL and column in result.details["columns"]


def dated_flights() -> pa.Table:
    flights = aviation.read(TABLE)
    dates = map(date, *(flights[part].to_pylist() for part in ("year", "month", "day")))
    return flights.append_column("flight_date", pa.array(dates))


def replay(root: Path, days: int, every: int) -> Replay:
    """On every `every`th day each fault is published first, and then replaced by the real rows."""
    (root / "rules").mkdir()
    (root / "rules/flights.yaml").write_text(f"table: {TABLE}\npartition_by: flight_date\n")
    project, flights, found = Project(root), dated_flights(), Replay()
    for number in range(days):
        day = FIRST + timedelta(days=number)
        rows = flights.filter(compute.field("flight_date") == day)
        now = datetime.combine(day + timedelta(days=1), time(6), UTC)
        for fault in FAULTS if number >= LEARNING_DAYS and number % every == 0 else ():
            report = project.publish(TABLE, fault.inject(rows), day, now=now).report
            found.caught.setdefault(fault.name, []).append(names_column(report, fault.monitor, fault.column))
        found.reports[day] = project.publish(TABLE, rows, day, now=now).report
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--every", type=int, default=15, help="inject the faults on every Nth day")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        found = replay(Path(folder), options.days, options.every)
    for day in found.reports:
        for message in found.flags(day):
            print(day, message)
    for day in (day for day in BLIZZARD if day in found.reports):
        print(f"{day}: dep_time flagged: {names_column(found.reports[day], 'null_share', 'dep_time')}")
    for name, caught in found.caught.items():
        print(f"{name}: caught on {sum(caught)} of {len(caught)} days")
    flagged, others = sum(bool(found.flags(day)) for day in found.other_days), len(found.other_days)
    print(f"Other days with any flag: {flagged} of {others} ({flagged / max(others, 1):.1%})")


if __name__ == "__main__":
    main()
