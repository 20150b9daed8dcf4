"""Merges what files and patterns say about a table into one spec, with its tier applied."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any
from zoneinfo import ZoneInfo

from dq_assets.checks.rows.keys import PrimaryKey
from dq_assets.model.columns.selectors import ColumnFilter
from dq_assets.model.errors import Problem
from dq_assets.model.names import TableName
from dq_assets.model.records.discovered import AssetFacts, Discovered
from dq_assets.model.severity import Severity
from dq_assets.model.table import ColumnOrigin, Dependency, Rule, TableSpec
from dq_assets.rules import tiers
from dq_assets.rules.discovery import DISCOVERED_FILE, options_of
from dq_assets.rules.drafts import AssetDraft, RuleDraft, TableDraft
from dq_assets.rules.files.options import WriteOption
from dq_assets.rules.patterns.inheriting import Inheritance, with_inherited_options
from dq_assets.rules.patterns.pattern import PatternDraft
from dq_assets.rules.patterns.selection import Traits
from dq_assets.rules.settings.project import Settings

_REPLACE = WriteOption()


def resolve_table(
    drafts: Sequence[TableDraft],
    folder: str | None,
    settings: Settings,
    found: Discovered | None = None,
    remembered: Mapping[str, Any] | None = None,
) -> tuple[TableSpec, list[Problem]]:
    """Merge the drafts of one table into its spec, and return that with any problems.

    Among the drafts are the patterns that name it. `remembered` are a closed table's last valid options, which
    win over what is left of its files.
    """
    named = [draft for draft in drafts if isinstance(draft, PatternDraft)]
    drafts = [draft for draft in drafts if not isinstance(draft, PatternDraft)]
    # Definitions that are loaded here know their assets better than the store's record of them does.
    declared = next((draft for draft in drafts if isinstance(draft, AssetDraft)), None)
    asset = declared.asset if declared else found.asset if found else None
    name = settings.canonical((declared or (found if asset else None) or drafts[0]).name)
    own, problems = _merged_options(drafts)
    own = (options_of(asset.options) if asset else {}) | (options_of(found.stated) if found else {}) | own
    # Patterns that go by the name alone settle what the others select by.
    by_name = [pattern for pattern in named if not pattern.narrowing.reads_traits]
    given = _all_options(own, by_name, found, asset, remembered)
    is_described = drafts[0].place.file != DISCOVERED_FILE
    traits = Traits(
        given.get("tier", 2 if is_described or any(pattern.rules for pattern in by_name) else 3),
        given.get("domain") or folder or name.rpartition(".")[0] or "default",
        given.get("tags", ()),
    )
    selecting = [pattern for pattern in named if pattern.takes(traits)]
    if len(selecting) > len(by_name):
        given = _all_options(own, selecting, found, asset, remembered)
    patterns = [pattern for pattern in selecting if pattern.describes]
    given["tier"] = traits.tier
    switches = {**settings.tiers.get(given["tier"], {}), **given.pop("defaults", {})}
    write: WriteOption = given.pop("write", _REPLACE)
    given["column_lineage"] = _column_lineage(given.get("column_lineage", {}), settings)
    given["depends_on"] = _dependencies(given, name, settings)
    table = TableSpec(
        name=name,
        place=drafts[0].place,
        domain=given.pop("domain", traits.domain),
        write="merge" if write.merge else write.mode or "replace",
        write_is_stated=write is not _REPLACE,
        merge_key=write.merge,
        zone=ZoneInfo(given.pop("timezone", "UTC")),
        is_discovered=found is not None and found.listed,
        is_described=is_described,
        catalog_key=found.key if found else (),
        asset=asset,
        show_values=settings.show_values,
        files=tuple(dict.fromkeys(draft.place.file for draft in (*drafts, *patterns))),
        **given,
    )
    if table.audit_branch and (source := settings.sources.get(settings.locate(name)[0])) and source.type != "iceberg":
        why = f"{name} is in a {source.type} source, and only an iceberg source has branches; remove audit_branch"
        problems.append(Problem(table.place, why))
    written: dict[str, Rule] = {}
    for draft in (rule for part in drafts for rule in part.rules):
        rule = _rule(draft, table, switches)
        if first := written.get(rule.id.lower()):
            fix = "rename one" if draft.options.id else "give one of them an id"
            problems.append(Problem(draft.id_place, f'the id "{rule.id}" is repeated (first at {first.place}); {fix}'))
        else:
            written[rule.id.lower()] = rule
    drops = {id_: place for part in drafts for id_, place in part.drops}
    if patterns or drops:
        stated = {rule.options.id.lower() for part in drafts for rule in part.rules if rule.options.id}
        inheritance = Inheritance(name, written, stated & written.keys(), drops)
        applied = tuple(
            inheritance.add(one, partial(_rule, table=table, switches=switches, pattern=one)) for one in patterns
        )
        table, written = replace(table, patterns=applied, idle_drops=inheritance.idle_drops()), inheritance.rules
    rules = list(written.values())
    return replace(table, rules=(*rules, *_default_rules(table, rules, switches))), problems


def _all_options(
    own: dict[str, Any],
    patterns: Sequence[PatternDraft],
    found: Discovered | None,
    asset: AssetFacts | None,
    remembered: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """Return the table's options with those of its patterns, its source, its asset and the store."""
    given = with_inherited_options(own, patterns)
    if found:
        hinted = options_of(found.hinted)
        if "query" in given or "write" in given:  # whoever writes it here has said how it is divided
            hinted.pop("partition_by", None)
        given = hinted | given
    if asset:
        given |= _inherited(given, asset)
    for key, value in options_of(remembered or {}).items():
        given[key] = tuple(dict.fromkeys((*given.get(key, ()), *value))) if isinstance(value, tuple) else value
    return given


def _inherited(given: dict[str, Any], asset: AssetFacts) -> dict[str, Any]:
    """Return the options that an asset adds to: its parents, and its grain if `partition_by` names only a column."""
    parents = (Dependency.model_construct(table=parent) for parent in asset.parents)
    inherited: dict[str, Any] = {"depends_on": (*parents, *given.get("depends_on", ()))}
    if asset.grain and (by := given.get("partition_by")) and "grain" not in by.model_fields_set:
        inherited["partition_by"] = by.model_copy(update={"grain": asset.grain})
    return inherited


def _merged_options(drafts: Sequence[TableDraft]) -> tuple[dict[str, Any], list[Problem]]:
    given: dict[str, Any] = {}
    stated_in: dict[str, TableDraft] = {}
    problems = []
    for draft in drafts:
        for key, value in draft.options.given().items():
            first = stated_in.setdefault(key, draft)
            if isinstance(value, tuple):
                given[key] = tuple(dict.fromkeys((*given.get(key, ()), *value)))
            elif given.setdefault(key, value) != value:
                problems.append(Problem(draft.place, f"{key} differs from what {first.place} says; state it once"))
    return given, problems


def _column_lineage(declared: dict[str, ColumnOrigin], settings: Settings) -> dict[str, ColumnOrigin]:
    def canonical(origin: ColumnOrigin) -> ColumnOrigin:
        sources = tuple(f"{settings.canonical(table)}.{column}" for table, column in origin.columns)
        return origin.model_copy(update={"sources": sources})

    return {name: canonical(origin) for name, origin in declared.items()}


def _dependencies(given: dict[str, Any], name: str, settings: Settings) -> tuple[Dependency, ...]:
    read = given["query"].tables() if "query" in given else []
    read += [table for origin in given["column_lineage"].values() for table, _ in origin.columns]
    parsed = [Dependency.model_construct(table=table) for table in read]
    found: dict[TableName, Dependency] = {}
    for dependency in (*parsed, *given.get("depends_on", ())):  # a stated window wins
        table = settings.canonical(dependency.table)
        if TableName(table) != TableName(name):
            same = table == dependency.table
            found[TableName(table)] = dependency if same else dependency.model_copy(update={"table": table})
    return tuple(found.values())


def _rule(draft: RuleDraft, table: TableSpec, switches: dict[str, str], pattern: PatternDraft | None = None) -> Rule:
    options = draft.options
    # An id that many tables get must still name one rule.
    stated = options.id and (f"{table.name}.{options.id}" if pattern or draft.origin.template else options.id)
    return Rule(
        id=stated or derived_id(table.name, draft),
        check=draft.check,
        severity=options.severity or tiers.written_severity(draft.check, table.tier, switches),
        place=draft.place,
        dimension=options.dimension or draft.check.dimension,
        where=options.where,
        mostly=Decimal(1) if options.mostly is None else options.mostly,
        nulls_fail=options.nulls == "fail",
        scope=options.scope,
        max_quarantine=options.max_quarantine,
        reason=options.reason,
        owner=options.owner,
        consumers=options.consumers,
        runbook=options.runbook,
        stage=options.stage,
        added=options.added,
        examples=options.examples,
        service_level=draft.service_level,
        by=draft.by,
        column_filter=ColumnFilter(options.column_type, options.except_columns),
        if_present=options.if_present,
        origin=replace(draft.origin, pattern=pattern.label) if pattern else draft.origin,
    )


def derived_id(table: str, draft: RuleDraft) -> str:
    """Return an id made from the kind, columns, SQL, `where` and `by`, which a move or a new threshold keeps."""
    check, where = draft.check, draft.options.where
    unseen = (*check.identity(), *([f"where {where.normalized}"] if where else ()))
    unseen += tuple(sorted(f"by {name.lower()}" for name in draft.by))
    if types := draft.options.column_type:
        unseen += tuple(f"type {family}" for family in ColumnFilter(types).families)
    return f"{table}.{_id_within_table(check.kind, tuple(check.column_names()), unseen)}"


@lru_cache(maxsize=4096)
def _id_within_table(kind: str, names: tuple[str, ...], unseen: tuple[str, ...]) -> str:
    columns = [name.lower() for name in names]
    readable = re.sub(r"[^a-z0-9_.]+", "_", ".".join([kind, *columns]))[:80]
    if unseen or readable.split(".")[1:] != columns:
        readable += "." + hashlib.sha256(repr([columns, list(unseen)]).encode()).hexdigest()[:6]
    return readable


def _default_rules(table: TableSpec, written: list[Rule], switches: dict[str, str]) -> list[Rule]:
    # A rule with `by` judges neither the table as a whole nor a new group, so the default check stays beside it.
    kinds = {rule.check.kind for rule in written if not rule.by}
    has_freshness = any(rule.check.judges_freshness for rule in written)
    wanted = [
        (default.check.kind, default.check, severity, default.reason)
        for default, severity in tiers.default_checks(table.tier, switches, has_branch=bool(table.audit_branch))
        if default.check.kind not in kinds and not (has_freshness and default.check.judges_freshness)
    ]
    if table.merge_key:
        reason = "A merge cannot tell which of two rows with one key should win."
        wanted.append(("merge_key", PrimaryKey(columns=table.merge_key), Severity.BLOCK, reason))
    return [
        Rule(f"{table.name}.{name}", check, severity, table.place, check.dimension, reason=reason, is_default=True)
        for name, check, severity, reason in wanted
    ]
