"""Runs the monitors for periods in which nothing was loaded, and for an unpartitioned table's last whole period."""

from dataclasses import replace
from datetime import datetime, timedelta

from dq_assets.batches.recording import record_audit
from dq_assets.checks.monitors.anomalies import RowCountAnomaly
from dq_assets.model.partition import Partition
from dq_assets.model.queries.relation import empty
from dq_assets.model.records.batch import Origin, Outcome
from dq_assets.model.records.history import LENGTHS, preceding
from dq_assets.model.records.profile import Profile
from dq_assets.model.result import Report, Status
from dq_assets.monitors.baseline import Baseline, in_periods
from dq_assets.monitors.monitoring import history_of
from dq_assets.project.session import Session
from dq_assets.stats.detector import LEARNING
from dq_assets.tables.base import TableVersion

# After this long with no load, the freshness check has reported it, and monitors would add nothing.
GIVE_UP_AFTER = {"hour": timedelta(days=3), "day": timedelta(days=14), "month": timedelta(days=93)}


def judge_quiet_period(session: Session, current: TableVersion) -> tuple[Outcome | None, datetime | None]:
    """Judge the period that has just ended. Return the audit, if one was recorded, and when the next is due."""
    table, now, store = session.table, session.now, session.workspace.store
    subject = session.subject_in(current, empty(table.name, current.schema), ())
    baseline, by = Baseline(session, current, subject), table.partition_by
    with store.read() as records:
        last_load, done = records.profiles.last_load(table.name, now), records.states.get(table.name).monitored_period
    if not baseline.monitors or last_load is None or now - last_load > GIVE_UP_AFTER[by.grain if by else "day"]:
        return None, None
    if by:
        # A partition is often loaded during the one after it.
        grace = LENGTHS[by.grain] + by.settle
        (period,) = preceding(Partition.containing(now - grace, by.grain, table.zone), 1)
        if done == period.key:
            return None, period.following().end + grace
        profiles = baseline.of_partitions([*preceding(period, baseline.reach(by.grain)), period])
    else:
        grace, profiles = timedelta(), in_periods(baseline.of_hours(Partition.containing(now, "hour", table.zone)))
        if not profiles or profiles[max(profiles)].is_snapshot:
            return None, None
        (period,) = preceding(Partition.containing(now, max(profiles).grain, table.zone), 1)
        profiles.setdefault(period, Profile())
    if sum(bool(profile.rows) for profile in profiles.values()) < LEARNING[period.grain] // 2:
        return None, None
    if done == period.key:
        return None, period.following().end + grace
    outcome, ended = None, profiles[period]
    # Only the row count can be judged in a period with no rows.
    rules = [rule for rule, check in baseline.monitors if isinstance(check, RowCountAnomaly) or ended.rows]
    results = []
    is_unjudged = not ended.rows or (not by and _had_several_loads(profiles, period))
    history = history_of(session, baseline, profiles, [period]) if is_unjudged else None
    if history and period not in history.held:
        results = session.audit(replace(subject, partitions=(period,) if by else (), history=history), rules, current)
    with store.write() as records:
        if judged := tuple(result for result in results if result.status is not Status.SKIPPED):
            batch = session.audit_batch(Origin.SCHEDULE, current, (period,) if by else ())
            outcome = record_audit(records, Outcome(batch, Report(judged)), session)
        records.states.period_monitored(table.name, period.key)
    return outcome, period.following().end + grace


def _had_several_loads(profiles: dict[Partition, Profile], period: Partition) -> bool:
    return any(profiles[one].loads > 1 for one in sorted(one for one in profiles if one <= period)[-3:])
