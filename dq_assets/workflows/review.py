"""Ends findings, and their holds, once the rows that caused them are gone. Later good rows never dilute them."""

from collections import defaultdict
from collections.abc import Sequence

from dq_assets.checks.upkeep import Available
from dq_assets.model.batch import Batch
from dq_assets.model.errors import DataError
from dq_assets.model.partition import WHOLE, Partition
from dq_assets.model.result import Status
from dq_assets.model.table import Rule
from dq_assets.store.states import Finding
from dq_assets.tables.base import TableVersion
from dq_assets.workflows.batch_rows import rows_of
from dq_assets.workflows.recording import end_repaired_holds
from dq_assets.workflows.session import Session

# Of rules and partitions that hold nothing; the rest wait for the next review.
MAX_UNHELD_REVIEWS = 25


def review(session: Session, current: TableVersion, shrunk: Sequence[Partition] | None = None) -> None:
    """`shrunk` narrows it to what removing rows from those partitions could have changed."""
    table, store = session.table, session.workspace.store
    rules = {rule.id: rule for rule in table.rules}
    with store.read() as records:
        findings = records.findings.of(table.name)
        batches = {batch_id: records.batches.get(batch_id) for batch_id in {one.batch_id for one in findings}}
        held = {hold.batch_id for hold in records.holds.open(table.name)}
    ended = [finding for finding in findings if finding.rule_id not in rules]
    # Earlier releases recorded that a table could not be read as if its rows were at fault. It is readable now.
    available = {rule.id for rule in table.rules if isinstance(rule.check, Available)}
    ended += [finding for finding in findings if finding.sticky and finding.rule_id in available]
    groups: dict[tuple[str, str], list[tuple[Batch, Finding]]] = defaultdict(list)
    keys = None if shrunk is None else {WHOLE, *(partition.key for partition in shrunk)}
    for finding in findings:
        rule, batch = rules.get(finding.rule_id), batches[finding.batch_id]
        if rule and batch and _reviewable(finding, rule, keys):
            groups[finding.partition, finding.rule_id].append((batch, finding))
    holding = [group for group in groups.values() if any(batch.id in held for batch, _ in group)]
    others = [group for group in groups.values() if not any(batch.id in held for batch, _ in group)]
    for group in holding + others[:MAX_UNHELD_REVIEWS]:
        for batch, finding in sorted(group, key=lambda pair: (pair[0].id not in held, pair[0].number)):
            if _still_stands(session, current, batch, finding, rules[finding.rule_id]):
                break  # it keeps the partition as it is, whatever the later ones would say
            ended.append(finding)
    with store.write() as records:
        for finding in ended:
            records.findings.remove(finding)
        end_repaired_holds(records, table, session.now)


def _reviewable(finding: Finding, rule: Rule, shrunk: set[str] | None) -> bool:
    if not rule.rests_on_rows:
        return False
    if shrunk is None:
        return finding.sticky or finding.status is Status.ERROR or bool(rule.tables())
    # The other copy of a repeated key may lie in any partition.
    return finding.sticky and (finding.partition in shrunk or rule.check.dimension == "uniqueness")


def _still_stands(session: Session, current: TableVersion, batch: Batch, finding: Finding, rule: Rule) -> bool:
    table = session.table
    partitions = (
        (Partition.from_key(finding.partition, table.zone),) if finding.partition and table.partition_by else ()
    )
    try:
        rows = current.rows(session.span(partitions or None))
        if rows.damage():
            return True
        try:
            if finding.sticky:
                survivors = rows_of(session.workspace, batch, session).project(rows.schema).also_in(rows)
                rows = session.engine.materialize(table.name, survivors.select())
        except DataError:
            pass  # its snapshot has expired, so the whole partition is judged in its place
        if finding.sticky and not session.count(rows):
            return False
    except DataError:
        return True
    (result,) = session.audit(session.subject_in(current, rows, partitions), [rule], current)
    return result.status is not Status.PASS
