"""Converts between tables and the descriptions that the store keeps, and finds which of those to update."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from dq_assets.checks.scheduled.availability import LoadRhythm
from dq_assets.checks.scheduled.freshness import Freshness
from dq_assets.model.errors import Place
from dq_assets.model.names import TableName
from dq_assets.model.records.description import DescribingFile, Description, Promise
from dq_assets.model.severity import Severity
from dq_assets.model.table import TableSpec
from dq_assets.rules.discovery import DISCOVERED_FILE
from dq_assets.rules.drafts import RuleDraft, TableDraft
from dq_assets.rules.files.options import RuleOptions
from dq_assets.rules.lint import written_rules
from dq_assets.rules.rulebook import Rulebook

_PLAIN_OPTIONS = ("tier", "owner", "domain", "runbook", "description", "mode", "country")
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


def own_files(table: TableSpec) -> list[str]:
    """Return the files that name the table itself, and not only through a pattern."""
    only_patterns = {pattern.place.file for pattern in table.patterns} - {table.place.file}
    only_patterns -= {rule.place.file for rule in table.rules if not rule.origin.pattern} if only_patterns else set()
    return [path for path in table.files if path not in only_patterns]


def describing_files(table: TableSpec) -> tuple[DescribingFile, ...]:
    """Return the table's files, contracts and patterns. Python code is left out, since not every process imports it."""
    written = written_rules(table)
    stopping = (Severity.BLOCK, Severity.QUARANTINE) if table.mode == "enforce" else ()
    blocking = {rule.id.lower() for rule in written if rule.severity in stopping}

    def described(path: str, ids: Sequence[str], **pattern: Any) -> DescribingFile:
        return DescribingFile(
            path=path, rules=tuple(ids), blocking=tuple(filter(blocking.__contains__, ids)), **pattern
        )

    files = [
        described(path, [rule.id.lower() for rule in written if rule.place.file == path and not rule.origin.pattern])
        for path in own_files(table)
        if path != DISCOVERED_FILE and not path.endswith(".py")
    ]
    return (
        *files,
        *(
            described(one.place.file, one.rules, match=one.match, select=one.select, narrowing=one.narrowing)
            for one in table.patterns
        ),
    )


def description_of(table: TableSpec, project: str, displaced: tuple[str, ...]) -> Description:
    promises = [
        Promise(id=rule.id, severity=rule.severity.value, owner=rule.owner, check=_freshness_keys(rule.check))
        for rule in table.rules
        if isinstance(rule.check, Freshness)
    ]
    return Description(
        name=table.name,
        project=project,
        files=describing_files(table),
        options=_option_keys(table),
        promises=tuple(promises),
        displaced=displaced,
    )


def _option_keys(table: TableSpec) -> dict[str, Any]:
    # Sorted, since processes that learn of Python's dependencies in different ways must save the same.
    parents = sorted(table.depends_on, key=lambda one: one.table.lower())
    keys = {name: getattr(table, name) for name in _PLAIN_OPTIONS} | {
        "timezone": str(table.zone),
        "tags": list(table.tags),
        "pii": list(table.pii),
        "consumers": [consumer.model_dump() for consumer in table.consumers],
        "depends_on": [{"table": one.table, "window": _duration(one.window)} for one in parents],
    }
    if by := table.partition_by:
        start = by.start and by.start.isoformat()
        keys["partition_by"] = {"column": by.column, "grain": by.grain, "settle": _duration(by.settle), "start": start}
    if not any(isinstance(rule.check, LoadRhythm) for rule in table.rules):
        keys["defaults"] = {"freshness": "off"}
    return {name: value for name, value in keys.items() if value}


def _freshness_keys(check: Freshness) -> dict[str, Any]:
    return {
        "column": check.column,
        "max_delay": _duration(check.max_delay),
        "by": check.by and check.by.isoformat(),
        "per": check.per and list(check.per),
        "days": check.days and [_DAYS[day] for day in sorted(check.days)],
        "holidays": check.holidays,
    }


def _duration(span: timedelta | None) -> str | None:
    return None if span is None else f"{span.days}d{span.seconds}.{span.microseconds:06}s"


def stand_in(description: Description, table: TableSpec | None) -> TableDraft:
    """Return a draft with the remembered freshness rules that `table`, which is what can still be read, has lost."""
    place = Place(description.files[0].path)
    present = {rule.id.lower() for rule in table.rules} if table else set()
    rules = [
        RuleDraft(
            Freshness.model_validate({key: value for key, value in promise.check.items() if value is not None}),
            # A derived id may be longer than a written one.
            RuleOptions(severity=Severity(promise.severity), owner=promise.owner).model_copy(update={"id": promise.id}),
            place,
            place,
        )
        for promise in description.promises
        if promise.id.lower() not in present
    ]
    return TableDraft(description.name, place, rules=tuple(rules))


@dataclass(frozen=True)
class DescriptionChanges:
    put: list[Description]
    # Tables that no file describes any longer, and that had no blocking rule to lose.
    remove: list[TableName]


def description_changes(rulebook: Rulebook, folder: str, domains: Collection[str] | None) -> DescriptionChanges:
    """Return the descriptions to save and to remove. Those of closed tables and other domains stay as they are."""
    if None in rulebook.problems:
        return DescriptionChanges([], [])
    stored = rulebook.remembered
    project = min((one.project for one in stored.values() if one.project), default=folder)
    closed_by: dict[str, list[TableName]] = defaultdict(list)
    for key, paths in rulebook.lost_files.items():
        for path in paths:
            closed_by[path].append(key)
    sound = {key: table for key, table in rulebook.tables.items() if key not in rulebook.problems}
    # All the tables of a file or none: when it breaks, only the tables that it is known for are closed.
    here = {key for key, table in sound.items() if domains is None or table.domain in domains}
    ours = {path for key in here for path in own_files(sound[key])}
    put, described = [], set()
    for key, table in sound.items():
        before = stored.get(key)
        displaced = {other for path in own_files(table) for other in closed_by[path]}
        is_new = before is None or bool(before.displaced)
        now = description_of(table, (before and before.project) or project, tuple(sorted(displaced)) if is_new else ())
        if now.files:
            described.add(key)
            is_ours = now.own_paths & ours if now.own_paths else key in here and key not in rulebook.described_elsewhere
            if now != before and is_ours:
                put.append(now)
    remove = [
        key
        for key, one in stored.items()
        if key not in described
        and key not in rulebook.problems
        and (domains is None or one.options.get("domain") in domains)
    ]
    return DescriptionChanges(put, remove)
