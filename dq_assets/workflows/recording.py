"""Writes what became of a batch to the store. Each function runs inside the caller's transaction."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from datetime import datetime

from dq_assets.model.batch import Batch, BatchState, Hold, Outcome
from dq_assets.model.decision import Basis, Definition
from dq_assets.model.partition import Partition
from dq_assets.model.result import Report, Result, Status, blocks, objection
from dq_assets.model.severity import Severity
from dq_assets.model.table import TableSpec
from dq_assets.store.states import Finding
from dq_assets.store.store import Records
from dq_assets.tables.base import TableVersion
from dq_assets.workflows.failures import note_refusal, note_verdicts
from dq_assets.workflows.session import Session


def add_batch(records: Records, batch: Batch, report: Report, basis: Basis) -> Batch:
    batch = records.batches.add(batch, report)
    records.decisions.add(batch.id, basis)
    if batch.state is not BatchState.PENDING:
        _note_settled(records, batch, report, basis)
    return batch


def _note_settled(records: Records, batch: Batch, report: Report, basis: Basis) -> None:
    """Once for each batch, when its fate is known."""
    records.outbox.announce(batch, batch.created_at)
    records.tallies.add([(batch, report, basis)])
    records.firings.add([(batch, report)])
    records.timelines.add(batch, report)


def record_held(records: Records, table: TableSpec, batch: Batch, report: Report, basis: Basis) -> Batch:
    batch = add_batch(records, batch, report, basis)
    _end_superseded(records, batch, batch.created_at)
    if basis.policy and not basis.policy.allowed:
        note_refusal(records, table, batch)
    else:
        note_verdicts(records, table, batch, report)
    reason = batch.held_for or ""
    records.holds.add(
        Hold(batch.table, partition, batch.id, reason, batch.created_at) for partition in batch.partitions
    )
    records.events.add(batch.table, batch.partitions[-1:], "judged", batch.id, batch.run_id)
    return batch


def record_published(records: Records, outcome: Outcome, table: TableSpec, landed: TableVersion, now: datetime) -> None:
    """The batch is already in the store as pending; `landed` is the table as it left it."""
    batch, report = outcome.batch, outcome.report
    records.batches.update(
        batch.id,
        state=BatchState.PUBLISHED,
        version=batch.version,
        quarantine_version=batch.quarantine_version,
        held_file=None,
    )
    # One that a release before decision records left pending has none.
    basis = records.decisions.basis(batch.id) or Basis(Definition.of(table), None, 0.0, {})
    _note_settled(records, replace(batch, state=BatchState.PUBLISHED), report, basis)
    _end_superseded(records, batch, now)
    if batch.releases:
        records.batches.update(batch.releases, state=BatchState.RELEASED)
        records.holds.close(batch.releases, now)
    record_findings(records, table, batch, report)
    note_verdicts(records, table, batch, report)
    end_repaired_holds(records, table, now)
    records.states.set(
        batch.table,
        accepted_schema=landed.schema,
        seen_schema=landed.schema,
        bookmark=landed.bookmark,
        accepted_breaks=None,
        audited_version=batch.version,
        audited_at=now,
        last_batch_id=batch.id,
    )
    records.events.add(batch.table, batch.partitions, "changed", batch.id, batch.run_id)


def _end_superseded(records: Records, batch: Batch, now: datetime) -> None:
    for earlier in batch.supersedes:
        records.batches.update(earlier, state=BatchState.SUPERSEDED)
        records.holds.close(earlier, now)


def record_audit(records: Records, outcome: Outcome, session: Session) -> Outcome:
    """For rows judged where they stand. A blocking result holds the partitions that it failed in."""
    batch, report, table, now = outcome.batch, outcome.report, session.table, session.now
    # Running checks again must neither hold what someone released nor report a known fault twice.
    known = records.findings.of(table.name) if batch.origin == "recheck" else []
    seen = {(finding.rule_id, finding.partition) for finding in known}
    reasons: dict[str, list[str]] = defaultdict(list)
    for result in report:
        for partition, status in result.by_partition.items():
            if (why := objection(replace(result, status=status))) and (result.id, partition) not in seen:
                reasons[partition].append(why)
    held = bool(reasons) and table.mode == "enforce"
    held_for = "; ".join(list(dict.fromkeys(why for found in reasons.values() for why in found))[:3]) or None
    batch = replace(batch, state=BatchState.HELD if held else batch.state, held_for=held_for)
    batch = add_batch(records, batch, report, session.basis(batch))
    record_findings(records, table, batch, report, seen)
    note_verdicts(records, table, batch, report)
    records.holds.add(
        Hold(table.name, key, batch.id, "; ".join(found[:3]), now) for key, found in reasons.items() if held
    )
    if batch.origin != "recheck":
        end_repaired_holds(records, table, now)
    records.events.add(table.name, batch.partitions[-1:], "judged", batch.id, batch.run_id)
    return Outcome(batch, report)


def end_repaired_holds(records: Records, table: TableSpec, now: datetime) -> None:
    """A hold on rows in the table lasts as long as a finding of its batch still blocks."""
    holds = records.holds.open(table.name)
    if not holds:
        return
    severities = {rule.id: rule.severity for rule in table.rules} if table.mode == "enforce" else {}
    blocking = {
        (finding.batch_id, finding.partition)
        for finding in records.findings.of(table.name)
        if blocks(finding.status, severities.get(finding.rule_id, Severity.LOW))
    }
    in_place = {batch.id for batch in records.batches.of(table.name, BatchState.HELD) if batch.in_place}
    ended = [hold for hold in holds if hold.batch_id in in_place and (hold.batch_id, hold.partition) not in blocking]
    for hold in ended:
        records.holds.close(hold.batch_id, now, hold.partition)
    for batch_id in in_place - {hold.batch_id for hold in holds if hold not in ended}:
        records.batches.update(batch_id, state=BatchState.REPAIRED)
    records.events.add(table.name, [hold.partition for hold in ended[-1:]], "judged")


def record_findings(
    records: Records, table: TableSpec, batch: Batch, report: Report, seen: Container[tuple[str, str]] = ()
) -> None:
    """Bring what is known to be wrong with the published rows up to date."""
    if batch.write == "replace":
        for partition in batch.partitions:
            records.findings.clear(batch.table, partition)
    judged: dict[str, list[str]] = defaultdict(list)
    found = []
    for result in report:
        for partition, status in result.by_partition.items():
            if status is Status.SKIPPED:
                if (
                    result.waits
                    and partition
                    and table.is_open(Partition.from_key(partition, table.zone), batch.created_at)
                ):
                    records.waiting.add(batch.table, partition)
                continue
            judged[partition].append(result.id)
            if status is not Status.PASS and not _set_aside(batch, result) and (result.id, partition) not in seen:
                sticky = (
                    result.scope == "batch" and batch.write != "replace" and result.severity.at_least(Severity.HIGH)
                )
                found.append(
                    Finding(
                        batch.table, partition, result.id, batch.id, status, result.severity, result.message, sticky
                    )
                )
    # A replay judges a few rows, which says nothing about the rest of their partitions; a recheck ends nothing.
    for partition, rule_ids in judged.items() if batch.origin not in ("replay", "recheck") else ():
        records.findings.supersede(batch.table, partition, rule_ids)
    for finding in found:
        records.findings.put(finding)


def _set_aside(batch: Batch, result: Result) -> bool:
    """Whether its failing rows went to quarantine, and so are not among the published ones."""
    severities = (Severity.QUARANTINE, Severity.BLOCK) if batch.origin == "replay" else (Severity.QUARANTINE,)
    return (
        bool(batch.quarantined_rows)
        and not batch.in_place
        and result.status is Status.FAIL
        and result.severity in severities
    )
