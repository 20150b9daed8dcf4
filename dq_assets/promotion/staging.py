"""Presents a branch's commits to the gate as a staged write."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from dq_assets.audit.partitions import partitions_of
from dq_assets.checks.tables.writes import EmptyBatch
from dq_assets.gate.conform import Conformed
from dq_assets.gate.erased_values import DataLoss, guards_against_empty, loss_of_columns
from dq_assets.gate.staging import Request, StagedWrite, same_keys
from dq_assets.model import sql
from dq_assets.model.errors import DataError
from dq_assets.model.partition import Partition
from dq_assets.model.queries import keys
from dq_assets.model.queries.relation import Relation
from dq_assets.model.queries.user_sql import batch_origin
from dq_assets.model.records.batch import Branch, Origin, new_batch_id
from dq_assets.model.scope import AuditSubject
from dq_assets.model.table import Rule
from dq_assets.project.session import Session
from dq_assets.tables.base import Changes, Removal
from dq_assets.tables.iceberg.branches import commit
from dq_assets.tables.iceberg.branches.proposal import Proposal, Rewrite
from dq_assets.tables.iceberg.write.commit import files_with_rows
from dq_assets.watch.commits import applies
from dq_assets.watch.row_loss import Removals, follow_removals


@dataclass(frozen=True)
class BranchChange:
    """The rows that a branch adds and removes, and the partitions in which it does so."""

    proposal: Proposal
    branch: Branch
    rows: Changes
    gained: tuple[Partition, ...]
    shrunk: tuple[Partition, ...]

    @classmethod
    def of(cls, session: Session, proposal: Proposal, branch: Branch) -> "BranchChange":
        table, rows = session.table, proposal.changes(session.table, session.engine)
        branch = replace(branch, base=proposal.start.version, head=proposal.tip.version)
        shrunk = partitions_of(rows.removed, table, session.planner) if rows.removed else ()
        return cls(proposal, branch, rows, partitions_of(rows.new, table, session.planner), shrunk)

    @property
    def partitions(self) -> tuple[Partition, ...]:
        return tuple(sorted({*self.gained, *self.shrunk}))


@dataclass(frozen=True)
class StagedBranch(StagedWrite):
    """A write whose files are in the lake already."""

    change: BranchChange
    # Where the table would have rows afterwards, and what it would lose; None if no row is removed.
    removals: Removals | None

    @cached_property
    def removal(self) -> None:
        """None, since the branch itself says which files go."""
        return None

    @property
    def removes_rows(self) -> bool:
        return self.change.rows.removed is not None

    @property
    def key(self) -> tuple[str, ...]:
        return self.table.key_in(self.rows.schema)

    def removed(self) -> Relation:
        assert self.change.rows.removed is not None
        return self.change.rows.removed

    @cached_property
    def partitions(self) -> tuple[Partition, ...]:
        expired = set(self.removals.expired if self.removals else ())
        return tuple(one for one in self.change.partitions if one not in expired)

    @property
    def rewritten(self) -> Sequence[Partition] | None:
        return None if self._replaces_all_it_touches(self.partitions) else self.change.shrunk

    def _replaces_all_it_touches(self, partitions: Sequence[Partition]) -> bool:
        if not self.is_overwrite:
            return False
        span, new = self.session.span(partitions), self.conformed.rows
        after = self.session.count(self.change.proposal.rows(span))
        return after == self.session.count(new.filter(span.contains(new) if span else None))

    @cached_property
    def is_overwrite(self) -> bool:
        """Whether the branch loads whole partitions anew, as opposed to updating some of their rows."""
        proposal, session = self.change.proposal, self.session
        if not self.removes_rows or not proposal.replaces_whole_partitions(session.span(self.change.partitions)):
            return False
        is_declared = bool(proposal.files.replacing) or self._is_stated_replace
        return bool(proposal.files.written_rows) and (is_declared or self.is_all_new)

    @property
    def is_all_new(self) -> bool:
        """Whether the branch's files have no row that was carried over from a stored file."""
        return self.session.count(self.conformed.rows) == self.change.proposal.files.written_rows

    @property
    def _is_stated_replace(self) -> bool:
        return self.table.write_is_stated and self.table.write == "replace"

    @property
    def overwrites(self) -> Removal | None:
        if self.table.merge_key:
            return same_keys(self.session, self.conformed.rows)
        shrunk = self.change.shrunk
        return Removal(self.session.span(shrunk)) if self._replaces_all_it_touches(shrunk) else None

    @property
    def may_quarantine_updates(self) -> bool:
        """Whether a quarantined row may be the new version of a stored row, which must then stay."""
        is_update = self.removes_rows and (bool(self.table.merge_key) or not self.is_overwrite)
        return self.quarantined is not None and is_update

    @cached_property
    def _rewrite(self) -> Rewrite | None:
        """The files that have quarantined rows, and their other rows."""
        if self.quarantined is None:
            return None
        session, proposal = self.session, self.change.proposal
        bad = self.quarantined.project(self.rows.schema)
        # Some engines cannot compare nested values. Without them, a file may only be rewritten needlessly.
        names = [field.name for field in bad.schema if not pa.types.is_nested(field.type)]
        same = Removal(matching=lambda rows: keys.equals_row_in(names, rows, bad))
        tasks = files_with_rows(proposal.tip, proposal.added_tasks(), same, session.engine)
        stored = proposal.tip.read(tasks)
        rest = session.engine.materialize(self.table.name, stored.without(bad).select())
        if session.count(stored) - session.count(rest) != session.count(bad):
            raise DataError(f"the rows to quarantine were not all found on {self.change.branch}; delete them there")
        if self.may_quarantine_updates and self.key:
            rest = rest.union(self._old_versions(bad))
        return Rewrite(tasks, rest)

    def _old_versions(self, bad: Relation) -> Relation:
        """Return the stored rows that the branch has replaced by nothing but quarantined ones."""
        proposal, same = self.change.proposal, same_keys(self.session, bad)
        gone = same.removed(proposal.base.rows()).without(same.removed(proposal.tip.rows()))
        old = gone.filter(sql.negate(keys.shares_key(self.key, gone, self.rows)))
        return self.session.engine.materialize(self.table.name, old.select())

    def _after_write(self, partitions: Sequence[Partition] | None) -> Relation:
        return self.change.proposal.rows(self.session.span(partitions), self._rewrite)

    def subject(self) -> AuditSubject:
        return replace(super().subject(), fed_in_parts=not self._is_stated_replace)

    def is_judged_by(self, rule: Rule, subject: AuditSubject) -> bool:
        count = self.session.count(self.conformed.rows)
        return applies(rule, subject, count, changed=bool(count) or self.removes_rows)

    def write_to_lake(self, key: str | None) -> str:
        change = self.change
        return commit.promote(change.proposal, change.branch, self.batch_id, self._rewrite, self.session.engine)


def stage_branch(session: Session, change: BranchChange, run_id: str | None) -> StagedBranch:
    """Return the staged write for a branch that can be applied to main."""
    main, batch_id, new = change.proposal.main, new_batch_id(), change.rows.new
    with session.workspace.store.read() as records:
        state = records.states.get(session.table.name)
    removals = None
    if change.rows.removed:
        removals = follow_removals(session, change.proposal, state.contents, change.rows, change.gained, change.shrunk)
    request = Request(
        new, "merge" if removals else "append", None, Origin.PROMOTION, run_id=run_id, branch=change.branch
    )
    # The schema belongs to the table, so the branch's rows always fit it.
    conformed = Conformed(new, None if state.accepted_breaks else state.accepted_schema, main.schema, [])
    rows = new.shown_as(batch_origin(batch_id))
    return StagedBranch(session, request, batch_id, main, conformed, rows, change, removals)


def loss_on_branch(staged: StagedBranch) -> DataLoss | None:
    """Return what the promotion would erase with nothing in its place, or None."""
    if staged.request.releases or not staged.removals:
        return None
    table, branch, loss = staged.table, staged.change.branch, staged.removals.loss
    if loss and guards_against_empty(table):
        return DataLoss(EmptyBatch.kind, f"on {branch}, {loss.message}; release it if they are meant to go")
    if staged.may_quarantine_updates and not staged.key:
        return DataLoss(
            EmptyBatch.kind,
            f"{branch} removes stored rows, and without a key their new versions cannot be told among the rows to "
            f"quarantine; add a primary_key rule or write: replace to {table.place.file}, or release it",
        )
    if not staged.is_overwrite:
        return None
    if not staged.session.count(staged.rows):
        is_loss = staged.quarantined and not staged.may_quarantine_updates and guards_against_empty(table)
        why = f"every row that {branch} writes would go to quarantine; release it if the stored rows are meant to go"
        return DataLoss(EmptyBatch.kind, why) if is_loss else None
    is_checked = any(rule.check.judges_schema_break for rule in table.rules)
    return loss_of_columns(staged) if is_checked and staged.is_all_new else None
