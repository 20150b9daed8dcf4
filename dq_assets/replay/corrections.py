"""Matches corrected rows with the quarantined rows that they replace, so that never both are published."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dq_assets.batches import quarantine
from dq_assets.batches.bad_rows import MASKED, MAX_ROWS, ROW, identified
from dq_assets.batches.user_queries import no_placeholder
from dq_assets.builds.build import offer
from dq_assets.gate.conform import with_guessed_types_fixed
from dq_assets.model import sql
from dq_assets.model.columns.types import find_field
from dq_assets.model.errors import DataError
from dq_assets.model.names import TableName
from dq_assets.model.queries import keys
from dq_assets.model.queries.measure import python_rows
from dq_assets.model.queries.relation import Relation
from dq_assets.model.queries.user_sql import name_of, parse_sql
from dq_assets.model.values import listing
from dq_assets.model.wording import counted
from dq_assets.project.session import Session
from dq_assets.tables.base import Removal, TableVersion
from dq_assets.tables.files.frames import open_frame
from dq_assets.tables.files.opening import is_path
from dq_assets.tables.files.spreadsheet import columns_unfit_for_csv, with_texts_restored, without_escapes


@dataclass(frozen=True)
class Correction:
    """Corrected rows, as a file or a frame, or else a query that makes them from `{table}`, the quarantined rows."""

    rows: Any = None
    query: str | None = None
    # The columns that say which quarantined row each is for, if not `_dq_row` or the table's key.
    key: Sequence[str] = ()

    def __post_init__(self) -> None:
        if (self.rows is None) == (self.query is None):
            raise DataError("give either corrected rows or a query that corrects them")

    @property
    def is_csv(self) -> bool:
        return is_path(self.rows) and ".csv" in Path(self.rows).name.lower()


def corrected_rows(
    session: Session, own: Relation, current: TableVersion, correction: Correction
) -> tuple[Relation, Removal]:
    """Return the corrected rows, each with its original's batch, and the removal of the originals from quarantine."""
    name = session.table.name
    if correction.is_csv and (unfit := columns_unfit_for_csv(current.schema)):
        raise DataError(
            f"a CSV file cannot carry {listing(unfit)} of {name}, since nested and binary values become text; "
            "correct the rows in a .parquet file, or with --query"
        )
    originals = identified(session, own)
    corrected = _read(session, correction, originals, current)
    _require_whole_rows(name, corrected, originals, current.schema)
    matches = _match(session, correction, corrected, originals)
    replaced = open_frame(name, originals.take(sorted({one for found in matches for one in found})))
    columns = [*quarantine.data_columns(own).schema.names, quarantine.BATCH]
    removal = Removal(matching=lambda rows: keys.equals_row_in(columns, rows, replaced))
    if session.count(removal.removed(own)) != session.count(replaced):
        raise DataError(
            f"the originals of these corrections cannot be told from other rows in the quarantine of {name}"
        )
    data = corrected.select([column for column in corrected.column_names if not column.startswith("_dq_")])
    firsts = originals.take([found[0] for found in matches])
    data = with_texts_restored(data, firsts) if correction.is_csv else data
    return open_frame(name, data.append_column(quarantine.BATCH, firsts[quarantine.BATCH])), removal


def _read(session: Session, correction: Correction, originals: pa.Table, current: TableVersion) -> pa.Table:
    if correction.query is not None:
        query = _bound(session, correction.query, open_frame(session.table.name, originals))
    else:
        request = offer(session, correction.rows, None)
        given = request.rows
        if request.guessed_types:
            given = with_guessed_types_fixed(given, current.schema, session.planner)
        query = given.select()
    rows = session.engine.run(query.limit(MAX_ROWS + 1))
    if not 0 < len(rows) <= MAX_ROWS:
        found = "more" if len(rows) else "none"
        raise DataError(f"a replay takes from 1 to {MAX_ROWS:,} corrected rows of {session.table.name}; found {found}")
    return without_escapes(rows, originals) if correction.is_csv else rows


def _bound(session: Session, text: str, quarantined: Relation) -> exp.Select:
    try:
        query = parse_sql(text, query=True)
    except ValueError as error:
        raise DataError(f"the fixing query: {error}") from None
    own_names = ("{table}", TableName(session.table.quarantine_name))

    def relation(table: exp.Table) -> Relation:
        name = name_of(table)
        if TableName(name) in own_names:
            return quarantined
        return session.other(session.table.name if name == "{whole_table}" else name)

    tree = query.tree
    source = tree.args["from_"].this if tree.args.get("from_") else None
    reads_them = isinstance(source, exp.Table) and TableName(name_of(source)) in own_names
    merges_rows = tree.args.get("distinct") or tree.args.get("group") or tree.find(exp.AggFunc)
    if isinstance(tree, exp.Select) and reads_them and not merges_rows:
        # A plain list of columns gives a row for each original, so it can carry their ids without naming them.
        given = session.engine.describe(query.bind(relation, no_placeholder)).names
        query = query if ROW in given else replace(query, tree=tree.select(sql.column(ROW)))
    return sql.select(source=sql.subquery(query.bind(relation, no_placeholder), "corrected"))


def _require_whole_rows(name: str, corrected: pa.Table, originals: pa.Table, schema: pa.Schema) -> None:
    if MASKED in corrected.column_names:
        raise DataError(f"these rows of {name} are masked; export them again with --show-values, and correct those")
    given = [column for column in corrected.column_names if not column.startswith("_dq_")]
    if unknown := [one for one in given if not (find_field(schema, one) or find_field(originals.schema, one))]:
        raise DataError(f"{name} has no column {listing(unknown)}; name each corrected column as the table does")
    needed = [field.name for field in schema if find_field(originals.schema, field.name)]
    if missing := [column for column in needed if not find_field(corrected.schema, column)]:
        raise DataError(f"the corrected rows of {name} lack {listing(missing)}; give every column, changed or not")


def _match(session: Session, correction: Correction, corrected: pa.Table, originals: pa.Table) -> list[list[int]]:
    """Return, for each corrected row, the positions of the originals that it replaces."""
    table, own_key = session.table, session.table.key_in(originals.schema)
    key = list(correction.key or ([ROW] if ROW in corrected.column_names else own_key))
    if not key:
        raise DataError(
            f"{table.name} has no key, so nothing says which quarantined rows these correct; "
            f"keep the {ROW} column that dq bad-rows --show-values writes, or give --key"
        )
    positions: dict[tuple[str, ...] | None, list[int]] = defaultdict(list)
    for position, value in enumerate(_key_values(originals, key, "the quarantine")):
        positions[value].append(position)
    wanted = _key_values(corrected, key, "the corrected rows")
    times, by = Counter(wanted), listing(key)
    # Several originals are versions of one row if they share a merge key, or are equal in a table with a key.
    are_one_row = bool(own_key) if key == [ROW] else set(key) == set(table.merge_key)
    for number, value in enumerate(wanted, 1):
        place = f"corrected row {number:,} of {table.name}"
        if value is None or value not in positions:
            raise DataError(
                f"{place} matches no quarantined row by {by}; if its original has been replayed since, leave it out"
            )
        if times[value] != len(positions[value]) and not (times[value] == 1 and are_one_row):
            raise DataError(
                f"{place} is one of {times[value]:,} with the same {by}, which matches "
                f"{counted(len(positions[value]), 'quarantined row')}; give one correction for each"
            )
    return [positions[value] for value in wanted]


def _key_values(rows: pa.Table, key: Sequence[str], what: str) -> list[tuple[str, ...] | None]:
    """Return each row's key as text, since the quarantine may keep it in another type. A key with a NULL is None."""
    names = []
    for name in key:
        if (field := find_field(rows.schema, name)) is None:
            raise DataError(f'the key column "{name}" is not in {what}')
        names.append(field.name)
    values = (tuple(row.values()) for row in python_rows(rows.select(names)))
    return [None if None in one else tuple(map(str, one)) for one in values]
