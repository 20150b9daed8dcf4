"""Which rules cost people's attention and lead to nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from dq_assets.model.incident import Incident, Level

WEEKS = 4


@dataclass(frozen=True)
class Noise:
    table: str
    rule: str
    owner: str
    incidents: int
    fixed: int
    expected: int
    false_alarms: int
    # Cleared, or still open, with nobody having touched them.
    no_action: int
    # It was failing in each of the last four weeks, and nobody acted.
    every_week: bool

    @property
    def noisy(self) -> int:
        return self.expected + self.false_alarms + self.no_action


def _closing(incident: Incident) -> str:
    if incident.resolution in ("expected", "false-alarm"):
        return incident.resolution
    # A hold ends only because someone repaired or released it.
    acted = (
        incident.resolution in ("fixed", "released")
        or incident.acknowledged_at
        or (incident.resolved_at and incident.severity == "block")
    )
    return "fixed" if acted else "no action"


def noise(incidents: Iterable[Incident], now: datetime) -> list[Noise]:
    """Noisiest first."""
    by_rule: dict[tuple[str, str], list[Incident]] = defaultdict(list)
    for incident in sorted(incidents, key=lambda incident: incident.opened_at):
        if incident.level > Level.RECORD and incident.resolution != "merged" and not incident.observed:
            by_rule[incident.table, incident.rule_id].append(incident)
    weeks = [(now - timedelta(weeks=back + 1), now - timedelta(weeks=back)) for back in range(WEEKS)]
    found = []
    for (table, rule), fired in by_rule.items():
        closed = Counter(map(_closing, fired))
        during = [
            [one for one in fired if one.opened_at <= end and (one.resolved_at or now) > start] for start, end in weeks
        ]
        ignored = all(week and all(_closing(one) == "no action" for one in week) for week in during)
        counts = closed["fixed"], closed["expected"], closed["false-alarm"], closed["no action"]
        found.append(Noise(table, rule, fired[-1].owner, len(fired), *counts, ignored))
    return sorted(found, key=lambda one: (-one.every_week, -one.noisy, -one.false_alarms, one.table, one.rule))
