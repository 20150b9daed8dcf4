"""Results as Dagster's check evaluations and metadata."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from dq_assets.defs import names
from dq_assets.defs.specs import code_block
from dq_assets.model.batch import Batch, Hold, Outcome
from dq_assets.model.result import Result, Status
from dq_assets.model.severity import Severity
from dq_assets.model.table import Rule, TableSpec

ERROR, WARN = dg.AssetCheckSeverity.ERROR, dg.AssetCheckSeverity.WARN
MAX_LISTED = 20
MAX_INLINE_QUERY = 300


@dataclass(frozen=True)
class Evaluation:
    """What a run yields and a sensor reports alike."""

    key: dg.AssetCheckKey
    passed: bool
    severity: dg.AssetCheckSeverity
    description: str
    metadata: dict[str, Any]

    def _fields(self) -> dict[str, Any]:
        own = {"passed": self.passed, "severity": self.severity, "description": self.description}
        return own | {"asset_key": self.key.asset_key, "check_name": self.key.name, "metadata": self.metadata}

    def in_run(self) -> dg.AssetCheckResult:
        return dg.AssetCheckResult(**self._fields())

    def runless(self) -> dg.AssetCheckEvaluation:
        return dg.AssetCheckEvaluation(**self._fields())


def rule_evaluations(loaded: TableSpec, current: TableSpec, outcome: Outcome, *, stops: bool) -> list[Evaluation]:
    """One for each check that Dagster knows, which are those of `loaded`.

    A blocking check that fails with ERROR stops the run's dependants, so only `stops` lets it.
    """
    key, check_names = names.asset_key(loaded.name), names.check_names(loaded)
    results, rules = {result.id: result for result in outcome.report}, {rule.id: rule for rule in current.rules}
    found = []
    for rule in loaded.rules:
        check = dg.AssetCheckKey(key, check_names[rule.id])
        result = results.get(rule.id)
        if result is None:
            found.append(Evaluation(check, True, WARN, "Not run: the rule is no longer in its file.", {}))
            continue
        serious = result.severity.at_least(Severity.HIGH) and (stops or rule.severity is not Severity.BLOCK)
        prefix = {Status.SKIPPED: "Not judged: ", Status.ERROR: "Could not be checked: "}.get(result.status, "")
        metadata = _metadata(result, rules.get(rule.id, rule), current, outcome.batch)
        found.append(Evaluation(check, not result.bad, ERROR if serious else WARN, prefix + result.message, metadata))
    return found


def gate_evaluation(
    loaded: TableSpec, holds: Sequence[Hold], outcome: Outcome | None = None, *, stops: bool = True
) -> Evaluation:
    """Another partition's hold fails it too, but with `stops` false it does not stop this run's dependants."""
    known: Collection[str] = {rule.id for rule in loaded.rules}
    added = [result for result in outcome.report if result.id not in known] if outcome else []
    metadata: dict[str, Any] = {"held partitions": len({hold.partition for hold in holds})}
    metadata |= {f"new rule {result.id}": f"{result.status}: {result.message}" for result in added}
    reasons = [str(hold) for hold in holds[-MAX_LISTED:]]
    if holds:
        batch_id = holds[-1].batch_id
        metadata["next step"] = (
            f"Publish it again once repaired, or run: dq release {batch_id} --reason ..., or dq discard {batch_id}"
        )
    reasons += [f"new rule {result.id}: {result.message}" for result in added if result.bad]
    key = dg.AssetCheckKey(names.asset_key(loaded.name), names.GATE)
    return Evaluation(key, not reasons, ERROR if stops else WARN, "; ".join(reasons) or "Nothing is held.", metadata)


def _metadata(result: Result, rule: Rule, table: TableSpec, batch: Batch) -> dict[str, Any]:
    facts = {
        "observed": result.observed,
        "expected": result.expected,
        "checked rows": result.checked_rows,
        "severity": result.severity.value,
        "sample": _sample(result),
        "sample note": _masking_note(result, table),
        "query": result.query and _query(result.query),
        "reason": rule.reason,
        "runbook": _link(rule.runbook or table.runbook),
        "owner": rule.owner or table.owner,
        "rule": str(rule.place),
        "batch": f"{batch.id} ({batch.label}, {batch.state})",
        "snapshots": ", ".join(f"{name} {version}" for name, version in result.snapshots.items()) or None,
    }
    # Numbers stay numbers, which Dagster plots.
    details = {
        key: value if isinstance(value, int | float | str) else str(value) for key, value in result.details.items()
    }
    return {key: _fitting(value) for key, value in (details | facts).items() if value is not None}


def _fitting(value: Any) -> Any:
    return str(value) if isinstance(value, int) and abs(value) >= 2**63 else value


def _link(runbook: str | None) -> Any:
    return dg.MetadataValue.url(runbook) if runbook and runbook.startswith(("https://", "http://")) else runbook


def _query(sql: str) -> Any:
    """Dagster hides Markdown behind a link, which suits only a long query."""
    return sql if len(sql) <= MAX_INLINE_QUERY and "\n" not in sql else dg.MetadataValue.md(code_block(sql))


def _masking_note(result: Result, table: TableSpec) -> str | None:
    """A masked -99.99 would otherwise be taken for the real amount."""
    masked = [name for row in result.sample[:1] for name in row if not table.shows(name)]
    return f"Masked: {', '.join(masked)}. Digits show as 9, and letters as a." if masked else None


def _sample(result: Result) -> dg.MetadataValue[Any] | None:
    rows = [{name: "NULL" if value is None else str(value) for name, value in row.items()} for row in result.sample]
    if not rows:
        return None
    schema = dg.TableSchema([dg.TableColumn(name) for name in rows[0]])
    return dg.MetadataValue.table([dg.TableRecord(dict(row)) for row in rows], schema)


def batch_metadata(batch: Batch) -> dict[str, Any]:
    rows = "dagster/partition_row_count" if batch.named_partition else "dagster/row_count"
    return {
        rows if batch.write == "replace" else "published rows": batch.published_rows,
        "quarantined rows": batch.quarantined_rows,
        "batch": batch.id,
        "snapshot": batch.version or "",
    }
