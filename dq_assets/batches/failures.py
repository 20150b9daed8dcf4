"""Keeps the list of what is failing. It is written in the same transaction as the results, so no alert is lost."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from dq_assets.batches.evidence import open_findings, outlasts_clean_batches
from dq_assets.checks import traits_of
from dq_assets.model.names import TableName
from dq_assets.model.partition import WHOLE
from dq_assets.model.records.batch import Batch, BatchState, Origin
from dq_assets.model.records.incident import BUILD, POLICY, Failure, Level, Subject
from dq_assets.model.records.symptom import Symptom
from dq_assets.model.result import Report, Result, Status, objection
from dq_assets.model.severity import Severity
from dq_assets.model.table import Rule, TableSpec
from dq_assets.model.values import listing
from dq_assets.rules.rulebook import Rulebook
from dq_assets.store.store import Records

# How many of a failure's batches are remembered as its past, besides the first and those that are still open.
MAX_BREACHES = 30
# A late table gives no second verdict, so lasting this long counts as its second breach.
SECOND_BREACH_AFTER = timedelta(days=1)


def note_verdicts(records: Records, table: TableSpec, batch: Batch, report: Report, *, edited: bool = False) -> None:
    """Bring the table's failures up to date with a batch. With `edited`, it is an audit by new or edited rules."""
    lasting = {failure.rule_id: failure for failure in records.failures.lasting(table.name)}
    findings = records.findings.of(table.name) if lasting else []
    rules = {rule.id: rule for rule in table.rules}
    holding = holding_rules(batch, report)
    for result in (result for result in report if result.id in rules):
        before = lasting.get(result.id)
        if before is None and result.bad and batch.origin is Origin.RECHECK:
            before = _take_renamed(lasting, rules, result)
        if batch.state is BatchState.HELD and not batch.in_place and result.id not in holding:
            continue  # readers see none of it
        still_open = open_findings(before, findings, table) if before else []
        if result.status is Status.PASS and before and _says_all_is_well(batch, result):
            remains = any(outlasts_clean_batches(finding, table) for finding in still_open)
            records.failures.put(_passed(before, batch, remains=remains))
        # Someone has just decided on a release, and a replay only meets a known fault again.
        if not result.bad or batch.origin.resubmits_rows:
            continue
        if before and batch.origin is Origin.RECHECK:
            symptom, holds_it = symptom_of(result, rules[result.id]), result.id in holding
            records.failures.put(_rechecked(before, batch, result, symptom, holds=holds_it, edited=edited))
            continue
        failure = new_failure(table, result.id, batch.id, result, batch.created_at)
        if result.id in holding:
            held = {"held_batches": (batch.id,), "last_held_at": batch.created_at, "severity": Severity.BLOCK}
            failure = failure.model_copy(update=held | {"withheld": not batch.in_place})
        elif batch.quarantined(result):
            failure = failure.model_copy(update={"withheld": True})
        if before:
            holds = records.holds.open(table.name) if before.held_batches else []
            is_open = before.batch_id in [one.batch_id for one in still_open] + [one.batch_id for one in holds]
            failure = _breached_again(before, failure, keeps_evidence=is_open)
        records.failures.put(failure)


def new_failure(table: TableSpec, rule_id: str, batch_id: str, result: Result | None, now: datetime) -> Failure:
    """Return a rule's failure in one batch. The rule may since have been removed, and the result pruned."""
    rule = table.rule(rule_id)
    return Failure(
        table=table.name,
        rule_id=rule_id,
        symptom=symptom_of(result, rule) if result and rule else "values",
        severity=result.severity if result else Severity.HIGH,
        message=result.message if result else "",
        opened_at=now,
        batch_id=batch_id,
        first_batch_id=batch_id,
        breaches=(batch_id,),
        columns=columns_of(result, rule) if result and rule else (),
        reads=tuple(map(TableName, rule.tables())) if rule else (),
        tier=table.tier,
        owner=rule.owner if rule else None,
        observed=table.mode == "observe",
    )


def _passed(before: Failure, batch: Batch, *, remains: bool) -> Failure:
    """Update a failure after a clean batch, which ends it only if no earlier hold or failing rows remain."""
    if not remains and not before.held_batches:
        return before.model_copy(update={"ended_at": batch.created_at})
    # A warning that has become an alert stays one for as long as its rows do.
    return before.model_copy(update={"has_passed": True, "streak": before.streak if before.streak > 1 else 0})


def _breached_again(before: Failure, latest: Failure, *, keeps_evidence: bool) -> Failure:
    """Add a breach to a failure, which goes on describing its earlier batch until that is repaired."""
    held = (*before.held_batches, *latest.held_batches)
    identity = {"number", "opened_at", "first_batch_id", "incident_id"}
    history = {"rejudged_in", "accepted_batches", "marked_periods"}
    evidence = {"batch_id", "message", "symptom"} if keeps_evidence else set()
    update = {name: getattr(before, name) for name in identity | history | evidence} | {
        "breaches": (*before.breaches, *latest.breaches)[-MAX_BREACHES:],
        "columns": tuple(sorted({*latest.columns, *(before.columns if keeps_evidence else ())})),
        "severity": Severity.BLOCK if held else latest.severity,
        "streak": before.streak + 1,
        "held_batches": held,
        "last_held_at": latest.last_held_at or before.last_held_at,
        "withheld": latest.withheld or (before.withheld and bool(before.held_batches)),
        "renewed_at": latest.opened_at if before.has_passed else before.renewed_at,
    }
    return latest.model_copy(update=update)


def _take_renamed(lasting: dict[str, Failure], rules: Mapping[str, Rule], result: Result) -> Failure | None:
    """Remove and return the failure that this rule had under an earlier id, so that its incident goes on."""
    signs = symptom_of(result, rules[result.id]), columns_of(result, rules[result.id])
    for rule_id, failure in lasting.items():
        if rule_id not in rules and failure.batch_id and (failure.symptom, failure.columns) == signs:
            return lasting.pop(rule_id)
    return None


def _rechecked(
    before: Failure, batch: Batch, result: Result, symptom: Symptom, *, holds: bool, edited: bool
) -> Failure:
    """Update a failure after a recheck, which is no new breach but may come from an edited rule."""
    held = tuple(dict.fromkeys((*before.held_batches, *[batch.id] * holds)))
    update: dict[str, object] = {"held_batches": held, "severity": Severity.BLOCK if held else result.severity}
    if held and not before.held_batches:
        update["last_held_at"] = batch.created_at
    if edited or result.id != before.rule_id:
        update |= {"rule_id": result.id, "batch_id": batch.id, "message": result.message, "rejudged_in": batch.id}
        update["symptom"] = symptom
        update["breaches"] = (*before.breaches, batch.id)[-MAX_BREACHES:]
    return before.model_copy(update=update)


def note_refusal(records: Records, table: TableSpec, batch: Batch) -> None:
    """Record as a failure that the publish policy held a batch which its rules had passed."""
    before = next((failure for failure in records.failures.lasting(table.name) if failure.rule_id == POLICY), None)
    failure = before or Failure(
        table=table.name,
        rule_id=POLICY,
        symptom="build",
        severity=Severity.BLOCK,
        message=batch.held_for or "",
        opened_at=batch.created_at,
        batch_id=batch.id,
        first_batch_id=batch.id,
        withheld=True,
        tier=table.tier,
    )
    update: dict[str, object] = {"held_batches": (*failure.held_batches, batch.id)}
    update["breaches"] = (*failure.breaches, batch.id)[-MAX_BREACHES:]
    records.failures.put(failure.model_copy(update=update))


def _says_all_is_well(batch: Batch, result: Result) -> bool:
    return batch.origin is not Origin.RECHECK and not (batch.in_place and result.checked_rows == 0)


def holding_rules(batch: Batch, report: Report) -> set[str]:
    """Return the ids of the rules for which the batch is held."""
    if batch.state is not BatchState.HELD:
        return set()
    bad = [result for result in report if result.bad]
    blamed = [result for result in bad if objection(result)]
    # Else it was held for too much to quarantine, or for types that the table cannot keep.
    blamed = blamed or [
        result for result in bad if result.severity is Severity.QUARANTINE or traits_of(result.kind).judges_schema_break
    ]
    return {result.id for result in blamed or bad}


def note_condition(
    records: Records, subject: Subject, table: TableSpec | None, name: str, message: str | None, now: datetime
) -> None:
    """Open or update a failure that no rule judges, such as a failed build. With no message, end it."""
    before = _condition(records, subject, name)
    if before and (message is None or message != before.message):
        records.failures.put(before.model_copy(update={"message": message} if message else {"ended_at": now}))
    elif message and not before:
        symptom: Symptom = "build" if table else "gone"
        severity = Severity.BLOCK if table and table.tier == 1 and name == BUILD else Severity.HIGH
        failure = Failure(
            table=subject.label,
            subject_kind=subject.kind,
            rule_id=name,
            symptom=symptom,
            severity=severity,
            message=message,
            opened_at=now,
        )
        of_table = {"tier": table.tier, "observed": table.mode == "observe"} if table else {}
        records.failures.put(failure.model_copy(update=of_table))


def _condition(records: Records, subject: Subject, name: str) -> Failure | None:
    return next((one for one in records.failures.lasting(subject.label, subject.kind) if one.rule_id == name), None)


def note_build(records: Records, table: TableSpec, key: str, message: str | None, now: datetime) -> None:
    """Record why a partition's build failed, or that it worked. The failure ends once each such one is built."""
    subject = Subject.table(table.name)
    before = _condition(records, subject, BUILD)
    failed = dict(before.failed_builds) if before else {}
    if message:
        failed[key] = message
    else:
        failed = {one: why for one, why in failed.items() if key != WHOLE and one not in (key, WHOLE)}
    first, *others = sorted(failed) or [WHOLE]
    text = f"{failed[first]}; the builds of {listing(others, 5)} failed too" if others else failed.get(first)
    note_condition(records, subject, table, BUILD, text, now)
    if lasting := _condition(records, subject, BUILD):
        records.failures.put(lasting.model_copy(update={"failed_builds": tuple(failed.items())}))


def note_conditions(
    records: Records, rulebook: Rulebook, name: str, faults: Mapping[Subject, str], now: datetime
) -> None:
    """Open a failure called `name` for each subject in `faults`, and end those of all other subjects."""
    ended = {one.subject for one in records.failures.lasting() if one.rule_id == name} - {one.key for one in faults}
    for subject in (*faults, *ended):
        table = rulebook.find(subject.label) if subject.kind == "table" else None
        note_condition(records, subject, table, name, faults.get(subject), now)


def symptom_of(result: Result, rule: Rule) -> Symptom:
    check, dimension = rule.check, rule.check.dimension
    if result.status is Status.ERROR and not check.judges_availability:
        return "error"
    if check.symptom:
        return check.symptom
    if dimension == "completeness":
        return "surge" if _is_too_high(result, rule) else "thin"
    return "late" if dimension == "timeliness" else "repeats" if dimension == "uniqueness" else "values"


def _is_too_high(result: Result, rule: Rule) -> bool:
    most = result.details.get("band high", getattr(rule.check, "max", None))
    return most is not None and isinstance(result.observed, int | float) and result.observed > float(most)


def columns_of(result: Result, rule: Rule) -> tuple[str, ...]:
    """Return the columns that the rule failed on, as far as they are known."""
    counted = [name for name in rule.check.column_names() if result.details.get(name)]
    in_sql = [name for written in rule.check.user_sql() for name in written.column_names()]
    names = result.details.get("columns") or counted or [*rule.check.column_names(), *in_sql]
    return tuple(sorted({name.lower() for name in names}))


def level_of(failure: Failure, now: datetime) -> Level:
    severity = failure.severity
    if failure.tier == 1 and (severity is Severity.BLOCK or (failure.symptom == "late" and severity is Severity.HIGH)):
        return Level.PAGE
    if severity.at_least(Severity.HIGH):
        return Level.ALERT
    if severity is Severity.WARN:
        lasting = failure.symptom == "late" and (failure.ended_at or now) - failure.opened_at >= SECOND_BREACH_AFTER
        return Level.ALERT if failure.streak >= 2 or lasting else Level.DIGEST
    return Level.RECORD
