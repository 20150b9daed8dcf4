"""Compares two sides from start to end. Whatever their sources, DuckDB does the work and nothing is stored."""

from dataclasses import replace
from datetime import UTC
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from dq_assets.diffs.columns import Matching, match_columns, renamed_by_id
from dq_assets.diffs.joining import aggregates, find_differences
from dq_assets.diffs.privacy import Privacy
from dq_assets.diffs.reading import Unshared, are_one_table, is_text_file, open_rows, unshared
from dq_assets.diffs.report import Diff, SideSummary
from dq_assets.diffs.request import Request
from dq_assets.diffs.segments import Segments
from dq_assets.diffs.sides import Side, find_side
from dq_assets.diffs.summaries import Summaries
from dq_assets.engines import open_engine
from dq_assets.engines.base import Engine, EngineChoice
from dq_assets.model import sql
from dq_assets.model.errors import DataError
from dq_assets.model.queries.relation import Relation
from dq_assets.model.table import TableSpec
from dq_assets.model.wording import counted

if TYPE_CHECKING:
    from dq_assets.project.workspace import Workspace


def diff(old: Any, new: Any, request: Request, workspace: "Workspace | None", *, show_values: bool = False) -> Diff:
    """Return how the new side differs from the old. Without a workspace, the sides must be files or frames."""
    sides = find_side(old, workspace, "old"), find_side(new, workspace, "new")
    tables = [side.table for side in sides if side.table]
    if request.key is None:
        request = replace(
            request, key=_key_of(tables, next((side.version.schema for side in sides if side.version), None))
        )
    if request.has_tolerance and not request.key:
        raise DataError("a tolerance needs a key, to tell which numbers belong together; give one with --key")
    table = next((one for one in tables if one.partition_by), tables[0] if tables else None)
    choice = EngineChoice(limits=workspace.settings.limits) if workspace else EngineChoice()
    with open_engine(choice, table.zone if table else UTC, show_values=show_values) as engine:
        return _compare(*sides, request, table, Privacy(sides, show_values), engine)


def _key_of(tables: list[TableSpec], schema: pa.Schema | None) -> tuple[str, ...]:
    found = ((table.name, table.key if schema is None else table.key_in(schema)) for table in tables)
    keys = {frozenset(map(str.lower, key)): (name, key) for name, key in found if key}
    if len(keys) > 1:
        named = " and ".join(f"{name} has the key {', '.join(key)}" for name, key in keys.values())
        raise DataError(f"{named}; choose one with --key")
    return next((key for _, key in keys.values()), ())


def _compare(old: Side, new: Side, request: Request, table: TableSpec | None, privacy: Privacy, engine: Engine) -> Diff:
    key, renames = request.key or (), dict(request.rename)
    before, after = open_rows(old, new, key, renames, table, engine)
    versions = (old.version, new.version) if old.version and new.version else None
    if versions and not are_one_table(*versions):
        versions = None
    if versions:
        by_id = renamed_by_id(before.schema, after.schema, *(one.column_ids for one in versions))
        taken = {name.lower() for name in renames}
        renames = {one: other for one, other in by_id.items() if one.lower() not in taken} | renames
    is_guessed = is_text_file(old) or is_text_file(new)
    before, after = replace(before, name=old.name), replace(after, name=new.name)
    matching = match_columns(before, after, key, request.ignore, renames, types_are_guessed=is_guessed)
    # A partition column that is not compared could divide a shared file differently on each side.
    can_share = request.partition is None or (table and _partition_column(table) in _same_names(matching))
    files = unshared(*versions, matching.pairs) if versions and can_share else None
    if files:
        before, after = files.old, files.new
    else:
        before, after = old.version.rows() if old.version else before, new.version.rows() if new.version else after
    before, after = _in_partition(before, request, table), _in_partition(after, request, table)

    segments = Segments(before, matching, table, privacy, engine)
    found = find_differences(before, after, matching, request, segments.columns_needed, engine)
    summaries = Summaries(found, len(matching.key), privacy, engine)
    unread = _shared_rows(files, request, table, engine) if files else 0
    old_rows, new_rows = (None if unread is None else rows + unread for rows in (found.old_rows, found.new_rows))
    if request.partition is not None and not (old_rows or new_rows or found.old_rows or found.new_rows):
        shared = _in_partition(files.shared(), request, table) if files and unread is None else None
        # A mistyped date must not pass for two equal sides.
        if shared is None or not len(engine.run(shared.select(sql.literal(1)).limit(1))):
            raise DataError(f"neither side has a row in the partition {request.partition}; check --partition")
    notes = [] if matching.key else ["With no key, a row that changed counts as removed and added; see --key."]
    if found.repeated:
        notes.append(
            f"The key repeats in {counted(found.repeated, 'changed row')}. Such rows are paired in the order of their "
            "values, so add a column to --key to be sure which columns changed."
        )
    return Diff(
        SideSummary(old.name, old_rows),
        SideSummary(new.name, new_rows),
        [pair.name for pair in matching.key],
        found.added,
        found.removed,
        found.changed,
        request.allowed_rows + int(request.allowed_share * max(old_rows or 0, new_rows or 0)),
        matching.schema_changes,
        summaries.columns(),
        summaries.unpaired(added=True),
        summaries.unpaired(added=False),
        segments.locate(found),
        notes,
    )


def _partition_column(table: TableSpec) -> str | None:
    return table.partition_by.column.lower() if table.partition_by else None


def _same_names(matching: Matching) -> set[str]:
    return {pair.name.lower() for pair in matching.pairs if pair.old.name.lower() == pair.name.lower()}


def _in_partition(rows: Relation, request: Request, table: TableSpec | None) -> Relation:
    if request.partition is None:
        return rows
    if table is None:
        raise DataError("--partition needs a table with partition_by on one side; leave it out")
    partition = table.partition(request.partition)
    assert table.partition_by and partition
    return rows.filter(table.partition_by.contains(rows, partition))


def _shared_rows(files: Unshared, request: Request, table: TableSpec | None, engine: Engine) -> int | None:
    """Return how many rows the shared files have. They are read for that only if the allowance is a share."""
    if files.shared_rows == 0 or (files.shared_rows and request.partition is None):
        return files.shared_rows
    if not request.allowed_share:
        return None
    return int(aggregates(_in_partition(files.shared(), request, table), [sql.count()], engine)[0].as_py())
