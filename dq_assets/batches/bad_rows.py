"""Returns and exports the rows that broke a rule: a table's quarantined rows, or a batch's failing rows."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from dq_assets.batches.quarantine import AT, BATCH, RULES
from dq_assets.batches.user_queries import run_query
from dq_assets.model.errors import DataError
from dq_assets.model.privacy.masking import mask
from dq_assets.model.queries.measure import python_rows
from dq_assets.model.queries.relation import Relation
from dq_assets.model.table import TableSpec
from dq_assets.project.session import Session, open_session
from dq_assets.project.workspace import Workspace
from dq_assets.tables.files.spreadsheet import write_csv

# ROW says which quarantined row a correction is for. MASKED marks rows that must never be replayed.
ROW, MASKED = "_dq_row", "_dq_masked"
MAX_ROWS = 1_000_000
_WRITERS = {".csv": write_csv, ".parquet": pq.write_table}


def bad_rows(workspace: Workspace, target: str) -> tuple[TableSpec, pa.Table]:
    """Return the table and the bad rows that `target` names. It is a batch's id, or a table with quarantined rows."""
    with workspace.store.read() as records:
        batch = records.batches.get(target.strip().lower())
    table = workspace.rulebook.known(batch.table if batch else target)
    if batch:
        return table, _failing_rows(workspace, table, batch.id)
    with open_session(workspace, table) as session:
        if (quarantined := session.source.open(table.quarantine_name)) is None:
            raise DataError(f"no rows of {table.name} are in quarantine; for a batch's failing rows, give its id")
        return table, identified(session, quarantined.rows())


def identified(session: Session, quarantined: Relation) -> pa.Table:
    """Return the quarantined rows, each with an id that is a digest of its values and its batch."""
    rows = _within_limit(session.engine.run(quarantined.select().limit(MAX_ROWS + 1)), quarantined.name)
    ids = [_digest(row) for row in python_rows(rows.drop_columns([RULES, AT]))]
    return rows.append_column(ROW, pa.array(ids, pa.string()))


def _digest(row: Mapping[str, object]) -> str:
    # NULLs are left out, so that a column added later changes no id. The letter keeps it text in a spreadsheet.
    values = json.dumps({name: value for name, value in row.items() if value is not None}, default=str)
    return f"r{hashlib.sha256(values.encode()).hexdigest()[:20]}"


def _within_limit(rows: pa.Table, name: str) -> pa.Table:
    if len(rows) > MAX_ROWS:
        raise DataError(f"{name} has more than {MAX_ROWS:,} bad rows, which is the limit here; query them with dq sql")
    return rows


def _failing_rows(workspace: Workspace, table: TableSpec, batch_id: str) -> pa.Table:
    """Return the rows that the stored queries of the batch's failed row rules select, each row once."""
    with workspace.store.read() as records:
        report = records.batches.report(batch_id)
    row_rules = {rule.id for rule in table.rules if rule.is_row_rule}
    queries = {one.id: one.query for one in report if one.has_failed and one.id in row_rules and one.query}
    if not queries:
        raise DataError(f"no row rule failed on batch {batch_id}, so it has no bad rows; see dq show {batch_id}")
    broken: dict[tuple[str, int], list[str]] = {}
    parts = []
    for rule_id, query in queries.items():
        rows = _within_limit(run_query(workspace, query, MAX_ROWS + 1), f"batch {batch_id}")
        copies: Counter[str] = Counter()
        is_new = []
        for digest in map(_digest, python_rows(rows)):
            copies[digest] += 1
            rules = broken.setdefault((digest, copies[digest]), [])
            is_new.append(not rules)
            rules.append(rule_id)
        parts.append(rows.filter(pa.array(is_new, pa.bool_())))
    found = _within_limit(pa.concat_tables(parts, promote_options="permissive"), f"batch {batch_id}")
    return found.append_column(RULES, pa.array(broken.values(), pa.list_(pa.string())))


def _masked(table: TableSpec, rows: pa.Table) -> pa.Table:
    hidden = [name for name in rows.column_names if name not in (RULES, BATCH, AT, ROW) and not table.shows(name)]
    if not hidden:
        return rows
    # A row's id is a digest of its values, from which they could be guessed.
    rows = rows.select([name for name in rows.column_names if name != ROW])
    for name in hidden:
        masks = pa.array([mask(row[name]) for row in python_rows(rows.select([name]))], pa.string())
        rows = rows.set_column(rows.column_names.index(name), name, masks)
    return rows.append_column(MASKED, pa.array([", ".join(hidden)] * len(rows), pa.string()))


def export_bad_rows(
    workspace: Workspace,
    target: str,
    path: str | os.PathLike[str],
    *,
    show_values: bool = False,
    overwrite: bool = False,
) -> pa.Table:
    """Write `bad_rows` to a CSV or Parquet file, masked unless values are asked for. Returns what was written."""
    file = Path(path).expanduser()
    if file.suffix.lower() not in _WRITERS:
        raise DataError(f"{file}: the file's name must end in .csv or .parquet")
    if file.exists() and not overwrite:  # it may hold someone's corrections
        raise DataError(f"{file} exists; choose another name, or add --overwrite")
    table, rows = bad_rows(workspace, target)
    rows = rows if show_values else _masked(workspace.shown_table(table, rows.schema), rows)
    try:
        # Moved into place when whole, so that a full disk leaves no file that looks complete.
        with TemporaryDirectory(dir=file.parent) as folder:
            _WRITERS[file.suffix.lower()](rows, draft := Path(folder, file.name))
            draft.replace(file)
    except OSError as error:
        raise DataError(f"{file} cannot be written: {error.strerror or error}") from None
    return rows
