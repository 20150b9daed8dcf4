"""Judges the rows behind open findings again, and ends the findings and holds whose rows are gone or repaired."""

from collections.abc import Callable, Collection, Sequence

from dq_assets.batches.finding_rows import FindingRows, judge_again, partitions_named, rows_in
from dq_assets.batches.recording import end_repaired_holds
from dq_assets.batches.remaining_rows import RemainingRows
from dq_assets.model.errors import DataError
from dq_assets.model.partition import WHOLE, Partition
from dq_assets.model.records.batch import Batch
from dq_assets.model.result import Status
from dq_assets.model.table import Rule
from dq_assets.project.session import Session
from dq_assets.store.findings import Finding
from dq_assets.tables.base import TableVersion

# Once this many findings without a hold are confirmed, the table is suspect anyway, so the rest are not reviewed.
MAX_STILL_OPEN = 25


def review_findings(session: Session, current: TableVersion, shrunk: Sequence[Partition] | None = None) -> None:
    """End the findings whose rows no longer fail. `shrunk` limits that to what removing rows there could change."""
    keys = {WHOLE, *(partition.key for partition in shrunk or ())}

    def could_have_changed(finding: Finding, rule: Rule) -> bool:
        if rule.check.needs_other_rows:
            return True
        if shrunk is None:
            return finding.is_serious or finding.status is Status.ERROR or bool(rule.tables())
        # The other copy of a repeated key may lie in any partition.
        if finding.sticky:
            return finding.partition in keys or rule.check.dimension == "uniqueness"
        return finding.partition == WHOLE and session.table.partition_by is not None  # no later verdict covers those

    _review(session, current, could_have_changed)


def review_rules(session: Session, current: TableVersion, rule_ids: Collection[str]) -> None:
    """Judge the rows behind these rules' findings again, whatever their severity."""
    _review(session, current, lambda finding, rule: rule.id in rule_ids)


def review_after_additions(session: Session, current: TableVersion) -> None:
    """End the findings that added rows have mended, such as a gap in a key's history."""
    if rule_ids := [rule.id for rule in session.table.rules if rule.check.needs_other_rows]:
        review_rules(session, current, rule_ids)


def retry_errors(session: Session, current: TableVersion) -> None:
    """Run again each rule that ended in an error, on the rows that it could not judge."""
    _review(session, current, lambda finding, rule: finding.status is Status.ERROR)


def _review(session: Session, current: TableVersion, is_wanted: Callable[[Finding, Rule], bool]) -> None:
    table, store = session.table, session.workspace.store
    with store.read() as records:
        findings = records.findings.of(table.name, accepted=True)
        # The findings of an edited rule are judged by `rule_edits`.
        untried = {rule.id for rule in records.states.get(table.name).untried(table)} if findings else set()
        rules = {rule.id: rule for rule in table.rules if rule.rests_on_rows and rule.id not in untried}
        failing = {one.rule_id for one in findings if one.status is Status.FAIL} & rules.keys()
        findings = [one for one in findings if one.rule_id in rules and is_wanted(one, rules[one.rule_id])]
        findings = [one for one in findings if one.batch_id not in session.recorded]  # those were just judged
        batches = {batch_id: records.batches.get(batch_id) for batch_id in {one.batch_id for one in findings}}
    ended, to_judge_anew, still_open = [], [], 0
    findings.sort(key=lambda one: (one.decision == "accepted", not one.is_serious))
    on_own_rows = [(batch, _keys(one)) for one in findings if one.sticky and (batch := batches[one.batch_id])]
    remaining = RemainingRows(session, current, on_own_rows)
    for finding in findings:
        rule, batch = rules[finding.rule_id], batches[finding.batch_id]
        if batch is None or (still_open >= MAX_STILL_OPEN and not finding.held_by):
            continue
        status = _status_now(session, current, remaining, batch, finding, rule)
        has_cleared = finding.status is Status.ERROR and status is not Status.ERROR
        if has_cleared:  # failures stay as they were while a rule cannot run, whatever was edited or deleted
            to_judge_anew += [rules[rule_id] for rule_id in failing]
        if has_cleared and _needs_more(session, finding, status):
            to_judge_anew.append(rule)
        elif status is Status.PASS:
            ended.append(finding)
        elif not finding.held_by:
            still_open += 1
    if ended or to_judge_anew:
        with store.write() as records:
            for finding in ended:
                records.findings.remove(finding)
            records.states.forget_rules(table, to_judge_anew)
            end_repaired_holds(records, table, session.now)


def _needs_more(session: Session, finding: Finding, status: Status) -> bool:
    """Whether a rule that can run again must judge the table anew, to say in which partitions it fails."""
    return status is not Status.PASS or (finding.partition == WHOLE and session.table.partition_by is not None)


def _keys(finding: Finding) -> set[str]:
    # While a batch could not be read, nobody knew whether it had rows with no partition.
    return {finding.partition, WHOLE} if finding.status is Status.ERROR else {finding.partition}


def _status_now(
    session: Session, current: TableVersion, remaining: RemainingRows, batch: Batch, finding: Finding, rule: Rule
) -> Status:
    keys = _keys(finding)
    try:
        if finding.sticky:
            left = remaining.of(batch, keys)
        else:
            left = FindingRows(rows_in(session, current, keys), partitions_named(session.table, keys))
        # An empty partition can still fail a rule such as a minimum. Rows with no partition are simply gone.
        is_undated = finding.partition == WHOLE and session.table.partition_by is not None and rule.scope != "table"
        # A gap that a removal left lies between other rows than the batch's own.
        is_about_rows = (finding.sticky or is_undated) and not (left.removed and rule.check.needs_other_rows)
        if is_about_rows and finding.status is Status.FAIL and not session.count(left.rows):
            return Status.PASS
    except DataError:
        return Status.ERROR
    (result,) = judge_again(session, current, left, [rule], finding.checked_rows)
    return result.status
