"""The default checks on the write itself: its schema, whether it is empty, and whether it came through the gate."""

from collections.abc import Mapping
from typing import Any

from dq_assets.model import sql
from dq_assets.model.check import TableCheck, Verdict
from dq_assets.model.columns.schema_changes import drift_with_renames
from dq_assets.model.queries.measure import Count, Measure
from dq_assets.model.result import Status
from dq_assets.model.scope import Scope
from dq_assets.model.wording import counted


class SchemaDrift(TableCheck):
    """No column of the last accepted schema is dropped, narrowed or retyped. Every table has it by default."""

    kind = "schema_drift"
    symptom = "schema"
    judges_schema_break = True
    dimension = "consistency"
    judges_write = True
    about_whole_table = True

    def expected(self) -> str:
        return "no column dropped, narrowed or retyped"

    def judge(self, values: Mapping[str, Any], scope: Scope) -> Verdict:
        subject = scope.subject
        if subject.accepted_schema is None or subject.offered_schema is None:
            return Verdict(Status.SKIPPED, "there is no accepted schema yet")
        found = drift_with_renames(subject.accepted_schema, subject.offered_schema, subject.renamed_columns)
        changes = [str(change) for change in found if change.breaks == self.judges_schema_break]
        message = f"schema changed: {', '.join(changes)}" if changes else self.expected()
        if changes and self.judges_schema_break:
            message += f"; if that is deliberate, run dq accept-schema {scope.table.name}"
        return Verdict(Status.of(not changes), message, len(changes), details={"changes": changes} if changes else {})


class SchemaGrowth(SchemaDrift):
    """No column is added or widened. Such a change is accepted at once; this default check puts it on record."""

    kind = "schema_growth"
    judges_schema_break = False

    def expected(self) -> str:
        return "no column added or widened"


class EmptyBatch(TableCheck):
    """An empty batch does not replace rows. Every table has it by default."""

    kind = "empty_batch"
    judges_row_loss = True
    dimension = "completeness"
    judges_write = True

    def expected(self) -> str:
        return "an empty batch does not replace rows"

    def measures(self, scope: Scope) -> Mapping[str, Measure]:
        replaced = scope.subject.replaced
        return {"new": Count(scope.rows), **({"replaced": Count(replaced)} if replaced else {})}

    def judge(self, values: Mapping[str, Any], scope: Scope) -> Verdict:
        new, replaced = values["new"], values.get("replaced", 0)
        message = f"a batch of {counted(new, 'row')} replaces {replaced:,}"
        return Verdict(Status.of(bool(new or not replaced)), message, new, scope.rows.select(sql.count()))


class DirectCommit(TableCheck):
    """No job commits straight to main. Every table with an `audit_branch` has it by default."""

    kind = "direct_commit"
    writable = False
    dimension = "consistency"
    judges_write = True
    about_whole_table = True

    def expected(self) -> str:
        return "no commit bypasses the gate"

    def judge(self, values: Mapping[str, Any], scope: Scope) -> Verdict:
        if not scope.subject.is_direct_commit:
            return Verdict(Status.PASS, "no commit bypassed the gate")
        return Verdict(
            Status.FAIL,
            "a commit went round the gate, straight to main, so readers saw it before its audit; "
            f'have that job write to branch "{scope.table.audit_branch}"',
        )
