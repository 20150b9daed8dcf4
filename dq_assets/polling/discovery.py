"""Finds the tables of each source, and retires tables and rules that are gone for good."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from weakref import WeakKeyDictionary

from dq_assets.batches.recording import end_repaired_holds, override
from dq_assets.engines.base import SCRATCH_NAMESPACE
from dq_assets.engines.time_limits import BackgroundCall
from dq_assets.model.clock import current_time
from dq_assets.model.errors import (
    DataError,
    Place,
    RuleError,
    SourceBusyError,
    SourceThrottledError,
    StoreError,
    TableMovedError,
)
from dq_assets.model.names import TableName
from dq_assets.model.partition import WHOLE
from dq_assets.model.records.discovered import Discovered
from dq_assets.model.records.held_files import HELD_SUFFIX
from dq_assets.model.table import QUARANTINE_SUFFIX, TableSpec
from dq_assets.model.values import listing, table_name
from dq_assets.project.backoff import note_refusal
from dq_assets.project.workspace import Workspace
from dq_assets.rules.discovery import DISCOVERED_FILE, describe, read_discovered, write_discovered
from dq_assets.rules.patterns.selection import any_match, is_pattern
from dq_assets.rules.remembered.descriptions import describing_files
from dq_assets.rules.settings.project import Settings
from dq_assets.tables.base import Source, open_for_reading
from dq_assets.tables.polled import LogSource
from dq_assets.tables.sql.warehouse import WarehouseSource

PATIENCE_MINUTES = 5
# The listings that outlasted a poll, each with the time at which it began.
_under_way: WeakKeyDictionary[Source, tuple[BackgroundCall[list[str]], float]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Discovery:
    tables: list[Discovered]
    added: list[str]
    # Tables that were recorded before and are missing now. They stay until they are retired.
    vanished: list[str]
    empty_sources: list[str]


def list_tables(workspace: Workspace, source: str) -> list[str]:
    """Return the canonical names of the source's tables that its include and exclude patterns select."""
    return list_tables_of(workspace.source(source), source, workspace.settings)


def list_tables_of(opened: Source, source: str, settings: Settings) -> list[str]:
    return selected_names(opened.table_names(), source, settings)


def selected_names(own_names: Sequence[str], source: str, settings: Settings) -> list[str]:
    """Return the canonical names of those of a source's tables that its include and exclude patterns select."""
    names = []
    for own_name in own_names:
        if SCRATCH_NAMESPACE in own_name.split("."):
            continue
        with suppress(ValueError):  # no rule could name it either
            name = settings.canonical(table_name(f"{source}.{own_name}"))
            if not TableName(name).endswith((QUARANTINE_SUFFIX, HELD_SUFFIX)) and settings.includes(name):
                names.append(name)
    return names


def register_tables(
    workspace: Workspace,
    names: Sequence[str],
    progress: Callable[[str], None] = lambda name: None,
    now: datetime | None = None,
    *,
    just_polled: bool = False,
) -> None:
    """Record these tables in the store, which makes them part of the rulebook in every process.

    Each pass starts here, so what the files say of all tables is saved too. With `just_polled`, a warehouse is not
    asked again about the tables that the poll scanned.
    """
    workspace.save_descriptions()
    found = []
    for name in names:
        progress(name)
        try:
            source = workspace.source_of(name)
            scanned = source.last_polled.get(name) if just_polled and isinstance(source, WarehouseSource) else None
            if version := scanned or open_for_reading(source, name):
                known = workspace.discovered.get(TableName(name))
                described = describe(name, version.properties, version.partitioning)
                found.append(described.model_copy(update={"asset": known and known.asset}))
        except TableMovedError:
            continue
        except SourceBusyError as error:
            if isinstance(error, SourceThrottledError):
                note_refusal(workspace, workspace.source_name(name), error, current_time(now), "audit")
            break  # the rest stay due, and the next pass registers them
        except StoreError:
            raise
        except Exception:
            found.append(workspace.discovered.get(TableName(name)) or Discovered(name=name))  # its audit will say why
    if changed := [table for table in found if workspace.discovered.get(TableName(table.name)) != table]:
        with workspace.store.write() as records:
            records.discoveries.put(changed)
        workspace.refresh().save_descriptions()  # patterns, present or lost, may cover the new tables


def discover(workspace: Workspace, progress: Callable[[str], None] = lambda name: None) -> Discovery:
    """Find every source's tables, write them to the file that Dagster's definitions load, and return what changed."""
    recorded = {TableName(table.name) for table in read_discovered(workspace.root)}
    by_source = {source: list_tables(workspace, source) for source in workspace.settings.source_names}
    present = [name for names in by_source.values() for name in names]
    register_tables(workspace, present, progress)
    tables = [one for one in workspace.discovered.values() if one.listed]
    tables = [one for one in tables if not workspace.settings.is_alias(TableName(one.name))]
    there = {TableName(name) for name in present}
    write_discovered(workspace.root, tables)
    added = sorted(name for name in present if TableName(name) not in recorded)
    unlisted = [table.name for table in tables if TableName(table.name) not in there]
    # A catalog may refuse to list a namespace whose tables are still there.
    vanished = sorted(name for name in unlisted if not workspace.source_of(name).change_tokens([name]).get(name))
    return Discovery(tables, added, vanished, [source for source, names in by_source.items() if not names])


def retire(workspace: Workspace, name: str, reason: str, who: str | None = None) -> None:
    """Stop expecting a table that has vanished. If it comes back, it is watched again."""
    table, now = workspace.rulebook.known(name), current_time(None)
    with workspace.store.lock(table.name):
        if workspace.source_of(table.name).open(table.name):
            raise DataError(f"{table.name} still exists; drop it first, or leave it out with exclude in dq.yaml")
        with workspace.store.write() as records:
            records.overrides.add(override(table, "retire", None, reason, who, now))
            records.discoveries.remove(table.name)
            workspace.forget_descriptions(records, [table.name])
            records.findings.clear(table.name)
            end_repaired_holds(records, table, now)
            records.profiles.forget(table.name)
            records.states.retire(table.name)
            records.waiting.remove(table.name, records.waiting.of(table.name))
            records.events.add(table.name, [WHOLE], "judged")
    recorded = read_discovered(workspace.root)
    if (kept := [one for one in recorded if TableName(one.name) != table.folded_name]) != recorded:
        write_discovered(workspace.root, kept)


def retire_rules(workspace: Workspace, name: str, reason: str, who: str | None = None) -> str:
    """Give up the rules of files that no longer describe a table, so that it can be used again. Return its name.

    The next pass ends the findings of those rules, and their holds.
    """
    if is_pattern(name):
        return _retire_rules_matching(workspace.refresh(), name, reason, who)
    table = _known_or_recorded(workspace, name)
    with workspace.store.lock(table.name):
        _give_up_rules(workspace.refresh(), table, reason, who)
        workspace.refresh().save_descriptions()  # its other files still guard it
    return table.name


def _retire_rules_matching(workspace: Workspace, pattern: str, reason: str, who: str | None) -> str:
    """Do the same for each table that the pattern matches and that a lost file has closed. Return their names."""
    rulebook = workspace.rulebook
    closed = (rulebook.known(key) for key in rulebook.lost_files)
    tables = [one for one in closed if any_match(workspace.settings.spellings(one.name, in_project=True), (pattern,))]
    if not tables:
        raise DataError(f'no table that matches "{pattern}" is closed for a lost file, so there are no rules to retire')
    for table in tables:
        with workspace.store.lock(table.name):
            _give_up_rules(workspace, table, reason, who)
    workspace.refresh().save_descriptions()
    return listing([table.name for table in tables])


def _give_up_rules(workspace: Workspace, table: TableSpec, reason: str, who: str | None) -> None:
    _require_lost_rules(workspace, table)
    now = current_time(None)
    with workspace.store.write() as records:
        records.overrides.add(override(table, "retire-rules", None, reason, who, now))
        workspace.forget_descriptions(records, [table.name])
        records.findings.retire_lost_files(table)
        records.states.request_review(table.name, now)
        records.events.add(table.name, [WHOLE], "judged")


def _known_or_recorded(workspace: Workspace, name: str) -> TableSpec:
    """Return the table from the rulebook, or from its batches if it left the rulebook when its file was deleted."""
    if workspace.rulebook.find(name) is None:
        with workspace.store.read() as records:
            for batch in records.batches.of(workspace.settings.canonical(name), limit=1):
                return TableSpec(batch.table, Place(DISCOVERED_FILE), "default", is_described=False)
    return workspace.rulebook.known(name)


def _require_lost_rules(workspace: Workspace, table: TableSpec) -> None:
    rulebook = workspace.rulebook
    lost = rulebook.lost_files.get(table.folded_name, [])
    # The rules of a file that cannot be read are not known to be gone.
    if mistakes := [problem for problem in rulebook.problems_of(table.name) if problem.place.file not in lost]:
        raise RuleError(mistakes)
    with workspace.store.read() as records:
        orphaned = {one.rule_id for one in records.findings.of(table.name)} - {rule.id for rule in table.rules}
    if not lost and not orphaned and (files := describing_files(table)):
        raise DataError(
            f"{table.name} has lost no rules, so there are none to retire; "
            f"to drop a rule, delete it from {listing([file.path for file in files])}"
        )


def _list_for_poll(workspace: Workspace, name: str) -> list[str]:
    """List a source's tables. Some may have been dropped since the last poll, which their change tokens will show."""
    if isinstance(source := workspace.source(name), LogSource):
        return selected_names(source.probable_table_names(), name, workspace.settings)
    return list_tables(workspace, name)


def list_tables_by(workspace: Workspace, name: str, deadline: float | None) -> list[str] | None:
    """List a source's tables by a deadline of `time.monotonic`, or return None if it has not answered by then.

    A listing that takes longer goes on in a thread, and a later call takes its answer.
    """
    if deadline is None:
        return _list_for_poll(workspace, name)
    source = workspace.source(name)
    if source not in _under_way:
        _under_way[source] = BackgroundCall(lambda: _list_for_poll(workspace, name)), time.monotonic()
    call, began = _under_way.pop(source)
    if call.ends_within(deadline - time.monotonic()):
        return call.result()
    _under_way[source] = call, began
    if time.monotonic() - began >= PATIENCE_MINUTES * 60:
        raise DataError(f"it has not listed its tables in {PATIENCE_MINUTES} minutes; check that its catalog answers")
    return None
