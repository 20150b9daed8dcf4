"""Works out each table's health, and the reasons for it, from its holds, findings and last audit."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from dq_assets.model.clock import current_time
from dq_assets.model.names import TableName
from dq_assets.model.records.backoff import LASTING
from dq_assets.model.records.batch import Health, Hold
from dq_assets.model.records.incident import Subject
from dq_assets.model.result import Status
from dq_assets.model.severity import Severity
from dq_assets.model.table import TableSpec
from dq_assets.model.values import listing
from dq_assets.rules.rulebook import Rulebook
from dq_assets.status.check_states import with_age, with_partition
from dq_assets.status.problems import ProjectProblem
from dq_assets.store.findings import Finding
from dq_assets.store.states import TableState
from dq_assets.store.store import Records

# The labels that people are shown, worst first.
LABELS = ("blocked", "suspect", "stopped", "unknown", "healthy")


@dataclass(frozen=True)
class TableStatus:
    table: TableSpec
    health: Health
    reasons: list[str]
    holds: list[Hold]
    state: TableState
    # The held tables upstream of it, apart from those that are known not to stop it.
    stopped_by: list[str]
    # Why the last audit may no longer speak for the table, whatever else is wrong with it.
    doubt: str | None = None
    problems: Sequence[ProjectProblem] = ()
    # If the last scan read only the table's recent rows: when the older ones were compared.
    older_rows_compared_at: datetime | None = None

    @property
    def label(self) -> str:
        """The table's health, or `stopped` if its only trouble is that a table upstream stops its builds."""
        is_unbuilt = self.health == "unknown" and self.state.audited_at is None and not self.state.retired
        return "stopped" if self.stopped_by and (self.health == "healthy" or is_unbuilt) else self.health

    @property
    def needs_attention(self) -> bool:
        return self.label != "healthy" or any(problem.level == "error" for problem in self.problems)

    def to_dict(self) -> dict[str, Any]:
        return {
            "table": self.table.name,
            "status": self.health,
            "label": self.label,
            "needs_attention": self.needs_attention,
            "tier": self.table.tier,
            "owner": self.table.owner,
            "reasons": self.reasons,
            "problems": list(map(str, self.problems)),
            "held_batches": list(dict.fromkeys(hold.batch_id for hold in self.holds)),
            "stopped_by": self.stopped_by,
            "last_batch": self.state.last_batch_id,
            "version": self.state.audited_version,
            "audited_at": self.state.audited_at.isoformat() if self.state.audited_at else None,
            "older_rows_compared_at": self.older_rows_compared_at and self.older_rows_compared_at.isoformat(),
        }


def worst_first(tables: Iterable[TableStatus]) -> list[TableStatus]:
    return sorted(
        tables, key=lambda one: (LABELS.index(one.label), not one.needs_attention, one.table.tier, one.table.name)
    )


def statuses(
    rulebook: Rulebook,
    records: Records,
    only: TableSpec | None = None,
    now: datetime | None = None,
    problems: Iterable[ProjectProblem] = (),
) -> list[TableStatus]:
    """Return the status of every table, or of `only`. Each status lists the `problems` that concern its table."""
    now, late = current_time(now), records.scheduled.failing()
    mistakes: dict[str, list[ProjectProblem]] = defaultdict(list)
    for problem in problems:
        for name in problem.tables:
            mistakes[name].append(problem)
    holds: dict[str, list[Hold]] = defaultdict(list)
    for hold in records.holds.open():
        holds[hold.table].append(hold)
    stopped_by: dict[str, list[str]] = defaultdict(list)
    unstopped: dict[str, list[str]] = defaultdict(list)
    for held in dict.fromkeys([*holds, *filter(None, rulebook.problems)]):
        if names := rulebook.lineage.not_stopped(held):
            unstopped[TableName(held)].append(f"warning: this does not stop {listing(names, 5)}")
        for dependant in filter(None, map(rulebook.find, rulebook.lineage.descendants(held))):
            # With no asset, its writer is a job that we know nothing of, and that is expected to ask.
            if dependant.is_stopped_by(held) or dependant.asset is None:
                stopped_by[dependant.folded_name].append(held)
            if not dependant.is_stopped_by(held):
                unstopped[dependant.folded_name].append(_not_stopped(dependant, held))
    findings: dict[str, list[Finding]] = defaultdict(list)
    for finding in records.findings.of(only.name if only else None):
        latest = late.get(finding.table, {}).get(finding.rule_id)
        findings[finding.table].append(replace(finding, message=with_age(finding.message, latest, now)))
    states = {only.folded_name: records.states.get(only.name)} if only else records.states.all()
    found, unwatched = [], _unwatched_sources(rulebook, records, now)
    of_files = (name for name, source in rulebook.settings.sources.items() if source.type == "files")
    unread = {table: why for name in of_files for table, why in records.source_values.unread(name).items()}
    warehouses = (name for name, source in rulebook.settings.sources.items() if source.default_namespace)
    compared = {table: at for name in warehouses for table, at in records.source_values.compared(name).items()}
    for table in [only] if only else rulebook:
        key = table.folded_name
        state = states.get(key) or TableState(key)
        source_doubt = unwatched.get(rulebook.settings.locate(table.name)[0]) if unwatched else None
        doubt = unread.get(key) or _doubt(table, state, now) or source_doubt or None
        health, reasons = _health(rulebook, table, holds[key], findings[key], doubt)
        reasons += unstopped[key]
        if (as_of := compared.get(key)) and health == "healthy":
            reasons.append(f"older rows were last compared {as_of:%Y-%m-%d %H:%M} UTC")
        own = mistakes.get(table.name, ())
        found.append(TableStatus(table, health, reasons, holds[key], state, stopped_by[key], doubt, own, as_of))
    return found


def _not_stopped(table: TableSpec, held: str) -> str:
    if table.asset and table.asset.is_guarded:
        return f"warning: {held} is held, and that does not stop the step that builds both tables"
    return f"warning: {held} is held, and that does not stop this table's writer unless it calls require_healthy"


def _unwatched_sources(rulebook: Rulebook, records: Records, now: datetime) -> dict[str, str]:
    """Return, with the reason, each source that has been busy or failing so long that its tables may have changed."""
    found = {}
    for name in rulebook.settings.source_names:
        subject, backoff = Subject.source(name), records.source_values.backoff(name)
        if backoff and backoff.has_lasted(now):
            found[name] = backoff.lasting_reason(name)
        for failure in records.failures.lasting(subject.label, subject.kind):
            if now - failure.opened_at >= LASTING:
                found[name] = failure.message
    return found


def _health(
    rulebook: Rulebook, table: TableSpec, holds: list[Hold], findings: list[Finding], doubt: str | None
) -> tuple[Health, list[str]]:
    if blocking := [*(_hold_reason(hold, findings) for hold in holds), *map(str, rulebook.problems_of(table.name))]:
        return "blocked", blocking
    rules = {rule.id for rule in table.rules}
    serious = [finding for finding in findings if finding.is_serious]
    if unread := [one for one in serious if one.status is Status.ERROR and one.rule_id.endswith(".available")]:
        return "unknown", [finding.message for finding in unread]
    if serious:
        return "suspect", [_reason(table, finding) for finding in serious]
    if doubt:
        return "unknown", [doubt]
    warnings = [finding for finding in findings if finding.severity is Severity.WARN and finding.rule_id in rules]
    return "healthy", [f"warning: {f'{one.partition} {one.message}'.strip()}" for one in warnings]


def _hold_reason(hold: Hold, findings: list[Finding]) -> str:
    """Describe a hold. A hold for lateness takes its finding's message, which has the data's current age."""
    aged = (one.message for one in findings if one.held_by == hold.batch_id and one.message.startswith(hold.reason))
    return str(replace(hold, reason=next(aged, hold.reason)))


def _doubt(table: TableSpec, state: TableState, now: datetime) -> str | None:
    if state.audited_at is None:
        return "retired; delete its rule file" if state.retired else "not audited yet"
    # A store of an earlier release does not say which rules have run, until the table's next pass.
    untried = state.untried(table) if state.judged_rules is not None else []
    if waiting := [rule.id for rule in untried if rule.severity.at_least(Severity.HIGH)]:
        return f"new or edited rules have not judged its rows yet ({listing(waiting, 3)}); run dq watch"
    if state.overdue_at and state.overdue_at < now:
        return "its freshness is overdue for a check; is the daemon, or dq watch, running?"
    return None


def _reason(table: TableSpec, finding: Finding) -> str:
    reason = with_partition(finding)
    if not finding.has_lost_file(table):
        return reason
    return (
        f"{reason}; {finding.rule_file} no longer describes the table, so restore it, "
        f"or run dq retire {table.name} --rules --reason TEXT"
    )
