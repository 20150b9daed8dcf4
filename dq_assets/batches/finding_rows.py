"""Finds the rows behind a finding in the table as it is now, and judges them again."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction

from dq_assets.model import sql
from dq_assets.model.errors import DataError
from dq_assets.model.partition import WHOLE, Partition
from dq_assets.model.queries.neighbours import Removed
from dq_assets.model.queries.relation import Relation
from dq_assets.model.records.batch import Branch
from dq_assets.model.result import Result, Status
from dq_assets.model.table import Rule, TableSpec
from dq_assets.project.session import Session, open_existing
from dq_assets.tables.base import TableVersion


@dataclass(frozen=True)
class FindingRows:
    rows: Relation
    partitions: tuple[Partition, ...]
    # False if the batch's own rows cannot be told from others, which are then among `rows`.
    are_exact: bool = True
    # What the batch removed, if anything.
    removed: Removed | None = None


def partitions_named(table: TableSpec, keys: Collection[str]) -> tuple[Partition, ...]:
    """Return the partitions with these keys, oldest first, leaving out keys of an earlier grain or zone."""
    grain = table.partition_by.grain if table.partition_by else None
    named = (Partition.from_key(key, table.zone) for key in keys if key != WHOLE)
    return tuple(sorted({one for one in named if one.grain == grain and one.key in keys}))


def rows_in(session: Session, version: TableVersion, keys: Collection[str] | None) -> Relation:
    """Return the rows of these partitions, or all rows for None. WHOLE stands for the rows in no partition."""
    by = session.table.partition_by
    if by is None or keys is None:
        return version.rows()
    dated = version.rows(session.span(partitions_named(session.table, keys)))
    if WHOLE not in keys:
        return dated
    return dated.union(version.rows().filter(sql.is_null(by.column_of(dated).sql)))


def branch_rows(session: Session, branch: Branch) -> Relation:
    """Return the rows that a branch's commits added. Raises DataError if their snapshots have expired."""
    head = open_existing(session.workspace, session.table.name, branch.head)
    changes = head.changes_since(branch.base, session.table, session.engine)
    if changes.everything:
        raise DataError(f"{session.table.name} no longer has snapshot {branch.base}, from which {branch} began")
    return changes.new


def judge_again(
    session: Session, current: TableVersion, left: FindingRows, rules: Sequence[Rule], checked_then: int | None
) -> list[Result]:
    """Run the rules on a batch's remaining rows. Other rows that are mixed in with them never dilute a failure."""
    subject = replace(session.subject_in(current, left.rows, left.partitions), removed=left.removed)
    if left.are_exact:
        return session.audit(subject, rules, current)
    strict = session.audit(subject, [replace(rule, mostly=Decimal(1)) for rule in rules], current)
    return [_within_allowance(result, rule, checked_then or 0) for result, rule in zip(strict, rules, strict=True)]


def _within_allowance(result: Result, rule: Rule, checked_then: int) -> Result:
    """Pass a result if the batch would have passed with all of these failing rows as its own."""
    allowed = (1 - Fraction(rule.mostly)) * min(checked_then, result.checked_rows or 0)
    # The size that each group or column had in the batch is not known, so `by` and patterns get no allowance.
    has_allowance = rule.is_row_rule and not rule.by and not rule.has_pattern
    if result.status is Status.FAIL and has_allowance and (result.failing_rows or 0) <= allowed:
        result = replace(result, status=Status.PASS, partitions=dict.fromkeys(result.partitions, Status.PASS))
    return replace(result, expected=rule.expected())
