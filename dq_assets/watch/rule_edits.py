"""Judges the rows that a table already has by its new and edited rules, and moves its findings over to those rules."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from dq_assets.audit.auditor import not_judged
from dq_assets.audit.partitions import partitions_of
from dq_assets.batches.finding_rows import FindingRows, judge_again, partitions_named, rows_in
from dq_assets.batches.recording import findings_in
from dq_assets.batches.remaining_rows import RemainingRows
from dq_assets.checks.tables.schema import Schema
from dq_assets.model.check import TableCheck
from dq_assets.model.partition import WHOLE, Partition
from dq_assets.model.queries.relation import Relation
from dq_assets.model.records.batch import Batch, Origin, Outcome
from dq_assets.model.result import Report, Result, Status
from dq_assets.model.table import Rule
from dq_assets.project.session import Session
from dq_assets.store.findings import Finding
from dq_assets.store.states import TableState
from dq_assets.store.store import Records
from dq_assets.tables.base import TableVersion
from dq_assets.watch.outdated_findings import Outdated, find_outdated, replace_outdated


@dataclass(frozen=True)
class _Carried:
    """An earlier batch's remaining rows, and an edited rule's failure on them."""

    batch: Batch
    left: FindingRows
    result: Result


def judge_by_edited_rules(
    session: Session, current: TableVersion, run_id: str | None = None, *, record_pass: bool = True
) -> Outcome | None:
    """Run new and edited rules on all audited rows, and return the audit if one was recorded.

    The caller holds the table's lock, and has audited its commits.
    """
    table, store = session.table, session.workspace.store
    with store.read() as records:
        state = records.states.get(table.name)
        untried = [rule for rule in state.untried(table) if not rule.is_scheduled]
        rules = [rule for rule in untried if rule.rests_on_rows or isinstance(rule.check, Schema)]
        outdated = find_outdated(records, table, untried, rules)
        last = records.batches.get(state.last_batch_id or "")
    if not untried and not outdated:
        return None
    batch = session.audit_batch(Origin.RECHECK, current, (), run_id)
    results: list[Result] = []
    findings: list[Finding] = []
    if rules:
        audited = _audited_rows(session, current, state, outdated)
        results = _judge_all(session, current, audited, rules, last)
        carried = _judge_earlier_batches(session, current, outdated, rules, results)
        for position, rule in enumerate(rules):
            own = [one for one in carried if one.result.id == rule.id]
            findings += [found for one in own for found in findings_in(table, one.batch, one.result)]
            findings += findings_in(table, batch, _on_other_rows(session, current, rule, results[position], own))
            if own and not results[position].bad:  # among all rows the batch's failure is diluted
                results[position] = own[0].result
        newest = audited.partitions[-1].key if audited.partitions else WHOLE
        batch = replace(
            batch,
            partitions=tuple(sorted({finding.partition for finding in findings})) or (newest,),
            input_rows=session.count(audited.rows),
            inputs=session.versions_read,
        )
    with store.write() as records:
        outdated.on_rows = [_decided_for_its_columns(records, one, results) for one in outdated.on_rows]
        audit = Outcome(batch, Report(tuple(results)))
        outcome = replace_outdated(records, session, audit, findings, outdated, record_pass)
        records.states.rules_judged(table, untried)
    return outcome


def _decided_for_its_columns(records: Records, finding: Finding, results: Sequence[Result]) -> Finding:
    """Drop a finding's release or acceptance if its rule now fails in a column that nobody decided on."""

    def failed_in(report: Iterable[Result]) -> set[str]:
        own = (one for one in report if one.id == finding.rule_id and "failing rows by column" in one.details)
        return {name.lower() for one in own for name in one.details["columns"]}

    failed = failed_in(results) if finding.decision else None
    if failed and not failed <= failed_in(records.batches.report(finding.batch_id)):
        return replace(finding, decision=None)
    return finding


def _audited_rows(session: Session, current: TableVersion, state: TableState, outdated: Outdated) -> FindingRows:
    """Return all rows except those of the old partitions that a first audit left out."""
    table = session.table
    filled = partitions_of(current.rows(), table, session.planner)
    # A partition with a finding is judged even if it is empty, since that may be what is wrong with it.
    faulty = partitions_named(table, {one.partition for one in outdated.on_rows if not one.sticky})
    oldest = Partition.from_key(state.audited_from, table.zone).start if state.audited_from else None
    wanted = [partition for partition in filled if oldest is None or partition.end > oldest]
    keys = None if len(wanted) == len(filled) else {WHOLE, *(partition.key for partition in wanted)}
    return FindingRows(rows_in(session, current, keys), tuple(sorted({*wanted, *faulty})))


def _judge_all(
    session: Session, current: TableVersion, audited: FindingRows, rules: Sequence[Rule], last: Batch | None
) -> list[Result]:
    subject = replace(
        session.subject_in(current, audited.rows, audited.partitions),
        fed_in_parts=last is None or last.write != "replace",
        offered_schema=current.schema,
    )
    on_batches = {rule.id for rule in rules if subject.extent(rule) == "batch"}
    adapted = (_for_all_batches(session, audited, rule, last) if rule.id in on_batches else rule for rule in rules)
    found = {one.id: one for one in session.audit(subject, [rule for rule in adapted if rule], current)}
    results = []
    for rule in rules:
        result = found.get(rule.id) or not_judged(
            session.table, rule, Status.SKIPPED, "this rule judges only new batches"
        )
        if rule.is_row_rule and rule.id in on_batches:
            result = replace(result, scope="batch")
        if set(result.partitions.values()) == {Status.ERROR}:  # one fault, not one in each of a thousand partitions
            result = replace(result, partitions={})
        results.append(result)
    return results


def _for_all_batches(session: Session, audited: FindingRows, rule: Rule, last: Batch | None) -> Rule | None:
    """Adapt a rule about one batch to all audited rows, or return None if they cannot be divided into batches."""
    is_partitioned = session.table.partition_by is not None
    if isinstance(rule.check, TableCheck) and rule.check.limits_size():
        if last and last.write == "replace":
            return replace(rule, scope="partition") if is_partitioned else rule
        return rule if last and last.input_rows == session.count(audited.rows) else None
    # `mostly` applies to each partition, so that years of good rows do not hide one bad day.
    is_local = rule.mostly < 1 and rule.scope is None and rule.check.dimension != "uniqueness"
    return replace(rule, scope="partition") if is_local and rule.is_row_rule and is_partitioned else rule


def _judge_earlier_batches(
    session: Session, current: TableVersion, outdated: Outdated, rules: Sequence[Rule], results: Sequence[Result]
) -> list[_Carried]:
    """Judge the rows behind the outdated findings by themselves, batch by batch."""
    could_fail = [
        rule
        for rule, result in zip(rules, results, strict=True)
        if result.scope == "batch" and result.status is not Status.ERROR and (result.failing_rows != 0 or result.bad)
    ]
    by_batch: dict[str, list[Finding]] = defaultdict(list)
    for finding in outdated.on_rows if could_fail else ():
        if finding.sticky and finding.batch_id in outdated.batches:
            by_batch[finding.batch_id].append(finding)
    sought = []
    for batch_id, findings in by_batch.items():
        # Under another grain or zone the old keys do not say where the rows lie.
        is_placed = not outdated.layout_changed and all(finding.status is Status.FAIL for finding in findings)
        sought.append((outdated.batches[batch_id], {finding.partition for finding in findings} if is_placed else None))
    carried, remaining = [], RemainingRows(session, current, sought)
    for batch, keys in sought:
        left = remaining.of(batch, keys)
        if session.count(left.rows):
            left = replace(left, partitions=partitions_of(left.rows, session.table, session.planner))
            checked = min(finding.checked_rows or 0 for finding in by_batch[batch.id])
            judged = judge_again(session, current, left, could_fail, checked)
            carried += [_Carried(batch, left, result) for result in judged if result.bad]
    return carried


def _on_other_rows(
    session: Session, current: TableVersion, rule: Rule, result: Result, carried: Sequence[_Carried]
) -> Result:
    """Return the rule's result without the rows whose failure an earlier batch's finding already covers."""
    keys = {key for one in carried for key, status in one.result.by_partition.items() if status.is_bad}
    if not keys or not result.bad:
        return result
    others = reduce(Relation.without, (one.left.rows for one in carried), rows_in(session, current, keys))
    statuses = dict(result.by_partition) | dict.fromkeys(keys, Status.PASS)
    if session.count(others):
        partitions = partitions_named(session.table, keys)
        (rest,) = judge_again(session, current, FindingRows(others, partitions), [rule], None)
        statuses |= {key: status for key, status in rest.by_partition.items() if key in keys}
    return replace(result, partitions=statuses)
