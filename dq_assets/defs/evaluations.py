"""Works out what each of a table's Dagster checks shows, for runs and for the report sensor alike."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import dagster as dg

from dq_assets.defs import names
from dq_assets.defs.loaded import LoadedCheck, LoadedTable
from dq_assets.defs.verdicts import ERROR, WARN, Evaluation, next_step, result_metadata
from dq_assets.model.records.batch import Batch, Hold, Outcome
from dq_assets.model.result import Result, Status, objection
from dq_assets.model.severity import Severity
from dq_assets.project.workspace import Workspace
from dq_assets.status.reader import Judged, StatusReader
from dq_assets.store.findings import Finding

MAX_LISTED = 20
_PREFIXES = {Status.SKIPPED: "Not judged: ", Status.ERROR: "Could not be checked: "}


class TableChecks:
    """Evaluates one table's checks from its results, its open holds and its open findings.

    A blocking check that fails with ERROR stops the run's dependants, so only `stops` lets one do that.
    """

    def __init__(self, workspace: Workspace, reader: StatusReader, loaded: LoadedTable) -> None:
        self._workspace, self._reader, self._loaded = workspace, reader, loaded
        self.current = workspace.rulebook.find(loaded.name) or loaded.spec
        self.rules = {rule.id: rule for rule in self.current.rules}
        self.scheduled = {rule.id for rule in self.current.rules if rule.is_scheduled}

    @cached_property
    def holds(self) -> list[Hold]:
        return self._reader.open_holds(self._loaded.name)

    @cached_property
    def findings(self) -> dict[str, Finding]:
        """The finding that matters most for each rule: one with a hold, else a sticky one, else the newest."""
        found = reversed(self._reader.open_findings(self._loaded.name))
        return {one.rule_id: one for one in sorted(found, key=lambda one: (bool(one.held_by), one.sticky))}

    @cached_property
    def _open_failures(self) -> list[Judged]:
        """The failures that no later batch turns green, and those of rules that Dagster does not list."""
        listed = self._loaded.checks_by_rule
        lasts = self.scheduled | {rule.id for rule in self.current.rules if rule.rests_on_rows}
        lasting = (
            self._reader.failure_of(self.current, one)
            for one in self.findings.values()
            if one.sticky or one.held_by or one.rule_id in lasts or one.rule_id not in listed
        )
        return [*filter(None, lasting), *self._reader.held_failures(self.holds)]

    @cached_property
    def red_checks(self) -> dict[LoadedCheck, Judged]:
        """The open failure that keeps each check red, for the checks that have one."""
        return {check: one for one in self._open_failures if (check := self._loaded.check_for(one.result))}

    def _unlisted(self, more: Iterable[Judged]) -> list[Judged]:
        """Return the results of rules that have no check until the code location is reloaded."""
        every = (*more, *self._open_failures)
        return list({one.result.id: one for one in every if self._loaded.check_for(one.result) is None}.values())

    def _key(self, name: str) -> dg.AssetCheckKey:
        return dg.AssetCheckKey(names.asset_key(self._loaded.name), name)

    def passing(self, check: LoadedCheck, description: str) -> Evaluation:
        """Return a passed evaluation of the check, with this description."""
        return Evaluation(self._key(check.name), True, WARN, description, {})

    def verdict(self, check: LoadedCheck, judged: Judged, *, stops: bool = True) -> Evaluation:
        """Return the evaluation of the check that shows this result."""
        result = judged.result
        serious = result.severity.at_least(Severity.HIGH) and (stops or not check.is_blocking)
        description = _PREFIXES.get(result.status, "") + result.message
        metadata = result_metadata(self._workspace, self.current, judged)
        return Evaluation(self._key(check.name), not result.bad, ERROR if serious else WARN, description, metadata)

    def still_failing(self, check: LoadedCheck, *, stops: bool = True) -> Evaluation | None:
        """Return an evaluation that shows the check's open failure or its rule's finding, or None if it has neither."""
        finding = self.findings.get(check.rule_id)
        judged = self.red_checks.get(check) or (self._reader.failure_of(self.current, finding) if finding else None)
        if judged is None:
            return None
        message = f"Still failing in batch {judged.batch.id}: {judged.result.message}"
        return self.verdict(check, Judged(judged.batch, replace(judged.result, message=message)), stops=stops)

    def of_run(self, outcome: Outcome, *, stops: bool) -> list[Evaluation]:
        """Return a run's evaluation of each check, the gate last. An open failure is shown in place of a pass."""
        worst_last = sorted(outcome.report, key=lambda result: result.bad)
        results = {self._loaded.check_for(result): result for result in worst_last}
        evaluations = []
        for check in self._loaded.checks:
            result = results.get(check)
            if check in self.red_checks and not (result and result.bad):
                evaluations.append(self.still_failing(check, stops=stops))
            elif result and self._does_not_apply(result):
                continue  # Dagster shows a check without a result as skipped, and has no other way to say so
            elif result:
                evaluations.append(self.verdict(check, Judged(outcome.batch, result), stops=stops))
            else:
                evaluations.append(self.passing(check, f"Not run: {self._why_not_run(check)}."))
        gate = self.gate([Judged(outcome.batch, result) for result in outcome.report], stops=stops)
        return [*filter(None, evaluations), gate]

    def _does_not_apply(self, result: Result) -> bool:
        rule = self.rules.get(result.id)
        return result.status is Status.SKIPPED and rule is not None and rule.if_present

    def _why_not_run(self, check: LoadedCheck) -> str:
        if check.rule_id not in self.rules:
            return "the rule is no longer in its file, and this check goes when the code location is reloaded"
        if check.rule_id in self.scheduled:
            return "the dq_commits sensor judges it on a schedule"
        return "this run had nothing for it"

    def gate(self, recent: Iterable[Judged], stopped_by: Sequence[str] = (), *, stops: bool = True) -> Evaluation:
        """Evaluate the `dq_gate` check, which fails for holds, broken files and rules that have no check of their own.

        `recent` are the results that are being shown with it, and `stopped_by` says what stops the table's builds.
        """
        problems, unlisted = self._workspace.rulebook.problems_of(self._loaded.name), self._unlisted(recent)
        failed = [one for one in unlisted if one.result.bad]
        reasons = [str(one) for one in (*problems[:MAX_LISTED], *self.holds[-MAX_LISTED:])]
        is_serious = bool(reasons) or any(one.result.severity.at_least(Severity.HIGH) for one in failed)
        reasons += [f"{self._called(one)}: {one.result.message}" for one in failed]
        reasons += [f"Stopped, because {reason}" for reason in stopped_by[:MAX_LISTED]]

        metadata: dict[str, Any] = {"held partitions": len({hold.partition for hold in self.holds})}
        if self.holds:
            batch_id = self.holds[-1].batch_id
            metadata["next step"] = next_step(batch_id, self._reader.batch(batch_id))
        elif stopped_by:
            metadata["next step"] = "Repair or release the table that stops this one. Its own rows have not changed."
        metadata |= {self._called(one): f"{one.result.status}: {one.result.message}" for one in unlisted}
        if failed:  # no other check shows its evidence
            worst = max(failed, key=lambda one: objection(one.result) is not None)
            metadata |= result_metadata(self._workspace, self.current, worst)
        severity = ERROR if stops and is_serious else WARN
        description = "; ".join(reasons) or "Nothing is held."
        return Evaluation(self._key(names.GATE), not reasons, severity, description, metadata)

    def ended_hold(self, batch: Batch) -> Evaluation:
        """Return the failed evaluation that the gate check had while this batch was held."""
        description = f"{batch.label} was held (batch {batch.id}, since {batch.state}): {batch.held_for}"
        return Evaluation(self._key(names.GATE), False, ERROR, description, {"held at": str(batch.created_at)})

    def _called(self, unlisted: Judged) -> str:
        return f"{'new' if unlisted.result.id in self.rules else 'earlier'} rule {unlisted.result.id}"
