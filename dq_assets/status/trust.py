"""Answers whether a table can be trusted, and up to which partition."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from dq_assets.model.clock import current_time
from dq_assets.model.names import TableName
from dq_assets.model.partition import WHOLE, Partition
from dq_assets.model.result import Status
from dq_assets.model.table import TableSpec
from dq_assets.model.values import listing
from dq_assets.model.wording import counted, plural
from dq_assets.rules.rulebook import Rulebook
from dq_assets.status.check_states import current_message
from dq_assets.status.health import TableStatus
from dq_assets.store.maintenance.exports import LastGood
from dq_assets.store.states import TableState
from dq_assets.store.store import Records

Answer = Literal["yes", "partly", "no", "unknown"]


@dataclass(frozen=True)
class Trust:
    answer: Answer
    headline: str
    # The key of the newest partition with rows that comes before every one with a known fault.
    through: str | None
    last_good: LastGood
    caveats: Sequence[str]


def trust(rulebook: Rulebook, records: Records, status: TableStatus, now: datetime | None = None) -> Trust:
    """Return the answer for one table, with a headline that explains it and the caveats that a reader should know."""
    table, now = status.table, current_time(now)
    state = records.states.get(table.name)
    audited = LastGood(state.audited_version, state.audited_at, state.last_batch_id)
    last_good = records.exports.last_good(table.name).get(table.folded_name, audited)
    findings = records.findings.of(table.name, accepted=True)
    unaccepted = [one for one in findings if one.decision != "accepted"]
    kinds = {rule.id: rule.check for rule in table.rules if rule.is_scheduled}
    wrong = [one for one in unaccepted if one.is_serious and one.rule_id not in kinds]
    late = [one for one in unaccepted if one.rule_id in kinds and kinds[one.rule_id].judges_freshness]
    gone = [one for one in unaccepted if one.rule_id in kinds and kinds[one.rule_id].judges_availability]
    faulty = {one.partition for one in wrong}
    through = _newest_before(table, state, faulty)
    up_to = f" up to {through}" if through else ""

    answer: Answer
    if gone:
        answer, through = "no" if gone[0].status is Status.FAIL else "unknown", None
        headline = f"{'No' if answer == 'no' else 'Not known'}: {gone[0].message}"
    elif wrong:
        only_errors = all(one.status is Status.ERROR for one in wrong)
        answer = "partly" if through else "unknown" if only_errors else "no"
        where = "" if WHOLE in faulty else f" in {listing(sorted(faulty), 3)}"
        what = "could not be checked" if only_errors else "failed their checks"
        opening = f"Only{up_to}" if through else "Not known" if only_errors else "No"
        headline = f"{opening}: readers see rows{where} that {what}."
    elif rulebook.problems_of(table.name):
        answer, through, headline = "unknown", None, "Not known: its rules cannot be read, so nothing is being checked."
    elif state.audited_at is None:
        answer, through = "unknown", None
        headline = "Not known: " + ("its first batch is held." if status.holds else "it has not been audited yet.")
    elif status.doubt:
        answer, through, headline = "unknown", None, f"Not known: {status.doubt}"
    elif status.holds or status.stopped_by or late:
        answer = "partly"
        headline = f"Partly: the rows{up_to} passed their checks, but {_why_behind(status, is_late=bool(late))}."
    else:
        answer, headline = "yes", f"Yes{',' * bool(through)}{up_to}: no serious check is failing."

    caveats = [current_message(records, table.name, one.rule_id, one.message, now) for one in late]
    if wrong and rulebook.problems_of(table.name):
        caveats.append("Its rules cannot be read, so nothing is being checked.")
    if wrong and (held := sorted({hold.partition for hold in status.holds} - faulty - {WHOLE})):
        caveats.append(f"{listing(held, 3)} {plural(len(held), 'is', 'are')} held.")
    if warnings := {one.rule_id for one in unaccepted if not one.is_serious and one.rule_id not in kinds}:
        caveats.append(f"{counted(len(warnings), 'minor check is', 'minor checks are')} failing.")
    if accepted := {one.rule_id for one in findings if one.decision == "accepted"}:
        caveats.append(f"Someone accepted the failure of {listing(sorted(accepted), 3)}.")
    if as_of := status.older_rows_compared_at:
        caveats.append(f"Only its recent rows have been compared since {as_of:%Y-%m-%d %H:%M} UTC.")
    if state.audited_from:
        caveats.append(f"Partitions before {state.audited_from} were never audited.")
    if all(rule.is_default for rule in table.rules) and not rulebook.problems_of(table.name):
        caveats.append("Nobody has written a rule for it, so only its tier's default checks run.")
    return Trust(answer, headline, through, last_good, caveats + _upstream(rulebook, records, table))


def _why_behind(status: TableStatus, *, is_late: bool) -> str:
    if held := sorted({hold.partition for hold in status.holds}):
        which = "a newer batch is" if held == [WHOLE] else f"{listing(held, 3)} {plural(len(held), 'is', 'are')}"
        return f"{which} held"
    waiting = f"its builds wait for {listing(status.stopped_by, 3)}" if status.stopped_by else ""
    return " and ".join(filter(None, ["newer data is late" * is_late, waiting]))


def _newest_before(table: TableSpec, state: TableState, faulty: Collection[str]) -> str | None:
    contents, by = state.contents, table.partition_by
    if by is None or contents is None or contents.layout != table.layout or WHOLE in faulty:
        return None
    limit = min((Partition.from_key(key, table.zone).start for key in faulty), default=None)
    ends = [min(end, limit or end) for start, end in contents.spans if limit is None or start < limit]
    return Partition.containing(max(ends) - timedelta(microseconds=1), by.grain, table.zone).key if ends else None


def _upstream(rulebook: Rulebook, records: Records, table: TableSpec) -> list[str]:
    faulted = records.findings.tables()
    suspect = [
        name
        for name in rulebook.lineage.ancestors(table.name)
        if TableName(name) in faulted and any(one.is_serious for one in records.findings.of(name))
    ]
    return [f"Checks are failing upstream, in {listing(suspect, 3)}."] if suspect else []
