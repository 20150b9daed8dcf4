"""Replays a table's rules over its past with the production checks. It records no result, hold or alert."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import get_args

from dq_assets.audit.auditor import audit
from dq_assets.audit.partitions import partitions_of
from dq_assets.audit.planner import Planner
from dq_assets.checks.monitors.monitor import Monitor
from dq_assets.model.errors import DataError, DqError
from dq_assets.model.partition import WHOLE, Partition
from dq_assets.model.queries.relation import Relation
from dq_assets.model.records.backtest import Backtest, Firing, RuleSummary
from dq_assets.model.records.history import History, Reference, preceding
from dq_assets.model.records.profile import Profile
from dq_assets.model.result import Result, Status
from dq_assets.model.scope import AuditSubject, Scope
from dq_assets.model.table import Rule, TableSpec
from dq_assets.monitors.baseline import Baseline, by_hour, in_periods
from dq_assets.monitors.monitoring import history_of
from dq_assets.project.session import Session, open_existing, open_session
from dq_assets.project.workspace import Workspace
from dq_assets.rules.files.loader import RulebookLoader
from dq_assets.stats.detector import Sensitivity

MAX_DAYS = 3_660
PROFILED_AT_ONCE = 31
Progress = Callable[[str], None]


@dataclass(frozen=True)
class _Judgement:
    period: str
    result: Result
    sensitivity: Sensitivity | None = None


class _ReadsWholeTableError(DqError):
    """Stops the audit that raises it, which would turn other exceptions into a rule's error."""


def backtest(
    workspace: Workspace,
    name: str,
    days: int = 90,
    rules: Path | None = None,
    now: datetime | None = None,
    progress: Progress = lambda doing: None,
    only: Collection[str] | None = None,
) -> Backtest:
    """Replay the rules over `days`, counted back from the newest complete period, and return where they fired.

    `rules` is a file or folder to use in place of the table's own rule files. `only` are the ids to replay.
    """
    if not 1 <= days <= MAX_DAYS:
        raise DataError(f"a backtest covers 1 to {MAX_DAYS:,} days, not {days}")
    table = _drafted(workspace, name, rules) if rules else workspace.rulebook.usable(name)
    if only is not None:
        table = replace(table, rules=tuple(rule for rule in table.rules if rule.id in only))
    with open_session(workspace, table, now) as session:
        replay = _Replay(session, timedelta(days=days), progress)
        judged = [*replay.written_rules(), *replay.monitors()]
    firings = [
        Firing(one.period, one.result.id, one.sensitivity, one.result.status, one.result.message)
        for one in sorted(judged, key=lambda one: (one.period, one.result.id))
        if one.result.bad
    ]
    return Backtest(
        table.name,
        tuple(period.key for period in replay.periods),
        tuple(_summary(rule, judged) for rule in table.rules if _can_replay(rule)),
        tuple(firings),
        tuple(rule.id for rule in table.rules if not _can_replay(rule) and not rule.is_default),
    )


def _drafted(workspace: Workspace, name: str, path: Path) -> TableSpec:
    if not path.exists():
        raise DataError(f"{path} does not exist; name a rule file, or a folder of them")
    rulebook = RulebookLoader([path.resolve()], workspace.root, workspace.settings, beside=workspace.rule_roots).load(
        (), workspace.discovered
    )
    draft, current = rulebook.find(name), workspace.rulebook.find(name)
    if draft is None or not draft.is_described:
        rulebook.require_sound()
        raise DataError(f'{path} has no rules for {name}; add "table: {name}" to it')
    draft = rulebook.usable(name)
    if current is None:
        return draft
    return replace(draft, partition_by=draft.partition_by or current.partition_by, pii=(*draft.pii, *current.pii))


def _can_replay(rule: Rule) -> bool:
    """Whether the rule can be replayed. One on the time or manner of a write cannot, as rows do not show that."""
    return not (rule.is_scheduled or rule.check.judges_write)


def _summary(rule: Rule, judged: Sequence[_Judgement]) -> RuleSummary:
    own = rule.check.sensitivity if isinstance(rule.check, Monitor) else None
    counts = Counter((one.sensitivity, one.result.status) for one in judged if one.result.id == rule.id)
    fired = counts[own, Status.FAIL]
    at_each = {level: counts[level, Status.FAIL] for level in get_args(Sensitivity)} if own else {}
    return RuleSummary(rule.id, counts[own, Status.PASS] + fired, fired, counts[own, Status.ERROR], own, at_each)


class _Replay:
    def __init__(self, session: Session, length: timedelta, progress: Progress) -> None:
        self._session, self._table, self._progress = session, session.table, progress
        self._version = open_existing(session.workspace, self._table.name)
        self._version.require_readable()
        self._rows = self._version.rows()
        self._baseline = Baseline(session, self._version, self._monitored(None, None))
        self._stored = {} if self._table.partition_by else self._load_periods(length)
        loaded = [period for period, profile in self._stored.items() if profile.rows]
        self._loaded = {
            period
            for period in loaded or partitions_of(self._rows, self._table, session.planner)
            if not self._table.is_open(period, session.now)
        }
        self.periods: list[Partition] = []
        if self._loaded:
            first, last = min(self._loaded), max(self._loaded)
            period = Partition.containing(max(first.start, last.end - length), last.grain, last.zone)
            self.periods = list(period.through(last))

    def _load_periods(self, length: timedelta) -> dict[Partition, Profile]:
        """Return an unpartitioned table's stored profiles, or else the row counts of its commits."""
        session, table = self._session, self._table
        with session.workspace.store.read() as records:
            last = records.profiles.last_load(table.name, session.now) or session.now
            first = last - length - timedelta(days=self._baseline.reach("day") + 2)
            stored = records.profiles.between(table.name, first, last, table.zone)
        hours = {period: profile for period, profile in stored.items() if period.grain == "hour"}
        return in_periods(hours or by_hour(self._version.loads(), session))

    def _monitored(self, period: Partition | None, history: History | None) -> AuditSubject:
        """Return a subject for the monitors, which read profiles and need the rows only for their types."""
        session, rows = self._session, self._rows
        partitions = (period,) if period and self._table.partition_by else ()
        now = self._table.closes_at(period) if period else session.now
        return AuditSubject(self._table, rows, now, session.other, partitions, lambda _: rows, history=history)

    def _written(self, periods: Sequence[Partition]) -> AuditSubject:
        """Return a subject as if these partitions had just been completed."""
        session, version = self._session, self._version
        subject = session.subject_in(version, version.rows(session.span(periods or None)), tuple(periods))
        now = self._table.closes_at(periods[-1]) if periods else session.now
        return replace(subject, now=now, fed_in_parts=False, offered_schema=version.schema)

    def _audit(self, subject: AuditSubject, rules: Sequence[Rule]) -> list[Result]:
        return audit(subject, rules, Planner(self._session.engine))

    def _reads_whole_table(self, rule: Rule, period: Partition) -> bool:
        subject = self._written([period])

        def rows_of(partitions: Sequence[Partition] | None) -> Relation | None:
            if partitions is None:
                raise _ReadsWholeTableError
            return subject.after_write(partitions)

        try:
            self._audit(replace(subject, after_write=rows_of), [rule])
        except _ReadsWholeTableError:
            return True
        return False

    def written_rules(self) -> Iterator[_Judgement]:
        rules = [rule for rule in self._table.rules if _can_replay(rule) and not isinstance(rule.check, Monitor)]
        periods = [period for period in self.periods if period in self._loaded and self._table.partition_by]
        # Reading the whole table again for each partition would cost the square of the history.
        once = [rule for rule in rules if not periods or self._reads_whole_table(rule, periods[0])]
        each = [rule for rule in rules if rule not in once]
        for rule, result in zip(once, self._audit(self._written(periods), once), strict=True):
            if not periods or result.status is Status.ERROR or not (rule.is_row_rule or result.scope == "partition"):
                yield _Judgement(WHOLE, result)
                continue
            together = replace(result, message=f"over all the partitions replayed: {result.message}")
            yield from (_Judgement(key, replace(together, status=state)) for key, state in result.by_partition.items())
        for number, period in enumerate(periods if each else (), start=1):
            self._progress(f"written rules on {period} ({number} of {len(periods)})")
            yield from (_Judgement(period.key, result) for result in self._audit(self._written([period]), each))

    def _profiles(self, wanted: Sequence[Partition]) -> Mapping[Partition, Profile]:
        if not self._table.partition_by:
            return self._stored
        baseline = self._baseline
        # Stored profiles still cover partitions that have since been deleted.
        found, present = baseline.stored(wanted), [period for period in wanted if period in self._loaded]
        for start in range(0, len(present), PROFILED_AT_ONCE):
            self._progress(f"profiles ({start} of {len(present)})")
            rows = self._version.rows(self._session.span(present[start : start + PROFILED_AT_ONCE]))
            measured = baseline.profile(rows)
            found |= {period: profile for period, profile in measured.items() if period}
        return found

    def monitors(self) -> Iterator[_Judgement]:
        if not self.periods or not self._baseline.monitors:
            return
        timeline = [*preceding(self.periods[0], self._baseline.reach(self.periods[0].grain)), *self.periods]
        known = history_of(self._session, self._baseline, self._profiles(timeline), self.periods)
        known = replace(known, values={})  # a replay takes no samples
        for sensitivity in get_args(Sensitivity):
            yield from self._monitors_at(sensitivity, known, timeline)

    def _monitors_at(self, level: Sensitivity, known: History, timeline: Sequence[Partition]) -> Iterator[_Judgement]:
        """Run the monitors at one sensitivity. Each period sees only its lookback, as this replay flagged it."""
        checks = [(rule, check.model_copy(update={"sensitivity": level})) for rule, check in self._baseline.monitors]
        keys = {rule.id: check.probe_key(Scope(self._monitored(None, None), rule, ())) for rule, check in checks}
        probed = {probe.key for probe in self._baseline.probes} - known.errors.keys()
        reach, references = len(timeline) - len(self.periods), dict[str, Reference]()
        seen = {one: replace(known.profiles[one], flagged=()) for one in timeline[:reach] if one in known.profiles}
        is_snapshot = known.profiles.get(self.periods[-1], Profile()).is_snapshot
        for number, period in enumerate(self.periods):
            self._progress(f"monitors at {level} sensitivity on {period} ({number + 1} of {len(self.periods)})")
            if number:
                seen.pop(timeline[number - 1], None)
            profile = known.profiles.get(period, Profile())
            if not profile.rows and (is_snapshot or period in known.held):
                continue
            seen[period] = profile
            history = replace(known, profiles=seen, judged=[period], references=references)
            subject = self._monitored(period, history)
            unmeasured = probed - set(profile.asked) if profile.rows else set()
            rules = [replace(rule, check=check) for rule, check in checks if keys[rule.id] not in unmeasured]
            results = self._audit(subject, rules)
            seen[period] = replace(profile, flagged=tuple(one.id for one in results if one.status is Status.FAIL))
            for rule, check in checks:
                key, scope = keys[rule.id], Scope(subject, rule, ())
                if key not in references and (fixed := check.fixed_reference(history, period, scope)):
                    references[key] = fixed
            yield from (_Judgement(period.key, result, level) for result in results)
