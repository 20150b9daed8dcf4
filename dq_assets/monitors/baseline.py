"""Loads the profiles that monitors compare with. What the store lacks is measured from the table, once."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from statistics import median

from dq_assets.audit.faults import contained
from dq_assets.audit.groups.missing import groups_probe, notes_groups
from dq_assets.audit.profiling.groups import GroupProfiler
from dq_assets.audit.profiling.profiler import SCANNED, Profiler, Profiles
from dq_assets.audit.profiling.segmenter import Segmenter
from dq_assets.checks.monitors.monitor import ColumnsMonitor, Monitor
from dq_assets.checks.monitors.segments import SegmentAnomaly
from dq_assets.engines.remote.costs import is_remote
from dq_assets.model.errors import DataError
from dq_assets.model.partition import Grain, Partition
from dq_assets.model.queries.relation import Relation
from dq_assets.model.records.cube import MIN_ROWS, segments_key
from dq_assets.model.records.history import periods_in, preceding
from dq_assets.model.records.profile import Probe, Profile
from dq_assets.model.scope import AuditSubject, Scope
from dq_assets.model.table import Rule
from dq_assets.project.session import Session
from dq_assets.tables.base import Load, TableVersion

# Reading old partitions is bounded, so that a first audit does not read a whole table.
MAX_SCANNED_ROWS = 50_000_000
MAX_SCANNED_PERIODS = {"hour": 14 * 24, "day": 56, "month": 12}
# From this many loads a day, an unpartitioned table is judged by the hour.
HOURLY_FROM = 12
# The segment columns are those of the newest cube in this many periods.
CHOICE_KEPT_FOR = 4


class Baseline:
    def __init__(self, session: Session, version: TableVersion | None, subject: AuditSubject) -> None:
        """`version` is the table that past periods are measured from."""
        self._session, self._version, self._subject = session, version, subject
        self._table, self._store = session.table, session.workspace.store
        self.monitors: list[tuple[Rule, Monitor]] = [
            (rule, rule.check) for rule in self._table.rules if isinstance(rule.check, Monitor)
        ]
        # Tier 3 has only a volume monitor, which statistics serve.
        self._has_segments = self._table.segments != () and any(
            isinstance(check, SegmentAnomaly) for _, check in self.monitors
        )
        self.scans = (
            (self._table.tier < 3 and not is_remote(subject.new))  # in a bucket, only a monitor is worth the bytes
            or self._has_segments
            or any(isinstance(check, ColumnsMonitor) and not (rule.where or rule.by) for rule, check in self.monitors)
        )

    @cached_property
    def profiler(self) -> Profiler:
        with self._store.read() as records:
            secret = records.profiles.secret()
            name, zone, parsed = self._table.name, self._table.zone, self._session.parsed_profiles
            latest = records.profiles.latest(name, CHOICE_KEPT_FOR, zone, parsed) if self._has_segments else {}
        if secret is None:
            with self._store.write() as records:
                secret = records.profiles.make_secret()
        schemas = (self._subject.new.schema, self._subject.offered_schema, self._version and self._version.schema)
        table, engine = self._table.for_schemas(*schemas), self._session.engine
        chosen = next((list(one.cube.labels) for one in reversed(latest.values()) if one.cube), [])
        segmenter = Segmenter(table, engine, secret, chosen) if self._has_segments else None
        return GroupProfiler(table, engine, secret, segmenter=segmenter)

    @cached_property
    def probes(self) -> list[Probe]:
        found = {}
        for rule, check in self.monitors:
            with suppress(DataError), contained():  # the rule's own result will say so
                is_personal = any(map(self._table.is_pii, rule.by))
                if not is_personal and (
                    probe := check.probe(Scope(self._subject, rule, self._subject.partitions[-1:]))
                ):
                    found[probe.key] = replace(probe, by=rule.by)
        for rule in (rule for rule in self._table.rules if notes_groups(self._table, rule)):
            with suppress(DataError), contained():
                probe = groups_probe(Scope(self._subject, rule, ()))
                found[probe.key] = probe
        return list(found.values())

    @property
    def asked(self) -> tuple[str, ...]:
        segments = [segments_key(self._table.segments)] * self._has_segments
        return (*([SCANNED] if self.scans else []), *segments, *(probe.key for probe in self.probes))

    def is_complete(self, profile: Profile) -> bool:
        """Return whether the profile has all that the monitors need. A few rows need no segments."""
        lacking = set(self.asked) - set(profile.asked)
        if profile.rows < MIN_ROWS:
            lacking.discard(segments_key(self._table.segments))
        return not (profile.rows and lacking)

    def added(self, stored: Profile, load: Profile) -> Profile:
        """Return a partition's profile with one more load.

        A load of a few rows may have no segments. If no column divided the partition either, it is read again to look
        for one only each time that it doubles.
        """
        total, key = stored + replace(load, loads=1), segments_key(self._table.segments)
        is_undivided = key in stored.asked and stored.cube is None and key not in (*total.asked, *self.profiler.errors)
        if is_undivided and total.rows.bit_length() == stored.rows.bit_length():
            return replace(total, asked=(*total.asked, key))
        return total

    def profile(self, rows: Relation) -> Profiles:
        return self.profiler.profile(rows, self.probes, scan=self.scans)

    def reach(self, grain: Grain) -> int:
        """Return how many periods the monitor with the longest lookback needs."""
        return max((periods_in(check.lookback, grain) for _, check in self.monitors), default=0)

    def stored(self, periods: Collection[Partition]) -> dict[Partition, Profile]:
        with self._store.read() as records:
            first, last = min(periods).start, max(periods).start
            return records.profiles.between(
                self._table.name, first, last, self._table.zone, self._session.parsed_profiles
            )

    def of_partitions(self, wanted: Collection[Partition]) -> dict[Partition, Profile]:
        """Return the profiles of these partitions, and measure and save those that the store lacks."""
        if not wanted:
            return {}
        stored = self.stored(wanted)
        known = {period: stored[period] for period in wanted if period in stored}
        fresh = self._measure([period for period in wanted if period not in known], scan=False)
        newest_first = sorted((known | fresh).items(), reverse=True)
        lacking = [period for period, one in newest_first if not self.is_complete(one)]
        budget, affordable = MAX_SCANNED_ROWS, []
        for period in lacking[: MAX_SCANNED_PERIODS[lacking[0].grain]] if lacking else ():
            if (budget := budget - (fresh.get(period) or known[period]).rows) >= 0:
                affordable.append(period)
        scanned = self._measure(affordable, scan=True)
        # Periods beyond the budget are marked as measured too, or each audit would read some more of them.
        asked = tuple(key for key in self.asked if key not in self.profiler.errors)
        for period in lacking:
            before = fresh.get(period) or known[period]
            # A stored profile outlives its partition.
            measured = scanned[period] if period in scanned and scanned[period].rows else before
            fresh[period] = replace(measured, asked=asked, loads=before.loads, flagged=before.flagged)
        if changed := {period: profile for period, profile in fresh.items() if known.get(period) != profile}:
            with self._store.write() as records:
                records.profiles.add(self._table.name, changed, None)
        return known | fresh

    def _measure(self, periods: Sequence[Partition], *, scan: bool) -> dict[Partition, Profile]:
        if not periods or self._version is None:
            return dict.fromkeys(periods, Profile())
        rows = self._version.rows(self._session.span(periods))
        found = self.profiler.profile(rows, self.probes if scan else (), scan=scan and self.scans)
        return {period: found.get(period, Profile()) for period in periods}

    def of_hours(self, hour: Partition) -> dict[Partition, Profile]:
        """Return an unpartitioned table's profiles up to this hour, by the hour in which their rows were written."""
        day = Partition.containing(hour.start, "day", hour.zone)

        def of_last(days: int) -> dict[Partition, Profile]:
            stored = self.stored([*preceding(day, days)[:1], day, hour])
            return {period: profile for period, profile in stored.items() if period.grain == "hour"}

        # A table that is judged by the hour has many profiles, and needs only the nearer ones.
        near = of_last(self.reach("hour") // 24 + 1)
        return near if any(period.grain == "hour" for period in in_periods(near)) else of_last(self.reach("day"))

    def start_from_commits(self, loads: Sequence[Load]) -> None:
        """Give an unpartitioned table with no profiles yet the row counts from its commit history."""
        with self._store.write() as records:
            if loads and records.profiles.last_load(self._table.name, self._session.now) is None:
                records.profiles.add(self._table.name, by_hour(loads, self._session), None)


def by_hour(loads: Sequence[Load], session: Session) -> dict[Partition, Profile]:
    hours: dict[Partition, Profile] = defaultdict(Profile)
    for load in loads:
        hour = Partition.containing(min(load.at, session.now), "hour", session.table.zone)
        hours[hour] += Profile(load.rows, loads=1, is_snapshot=load.replaces)
    return dict(hours)


def in_periods(hours: Mapping[Partition, Profile]) -> dict[Partition, Profile]:
    """Add an unpartitioned table's hourly profiles up by day, unless it is loaded often enough to judge by hour."""
    days: dict[Partition, list[Profile]] = defaultdict(list)
    for hour, profile in sorted(hours.items()):
        days[Partition.containing(hour.start, "day", hour.zone)].append(profile)
    recent = list(days.values())[-8:]
    if recent and median(map(len, recent)) >= HOURLY_FROM and not recent[-1][-1].is_snapshot:
        return dict(hours)
    return {day: sum(parts[1:], parts[0]) for day, parts in days.items()}
