"""Gives each row of a relation a position that is the same in every query on DuckDB."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import pyarrow as pa
from sqlglot import exp

from dq_assets.engines.footers import FooterStatistics, row_count
from dq_assets.engines.remote.files import RemoteParquet
from dq_assets.model import sql
from dq_assets.model.errors import DataError
from dq_assets.model.queries.relation import (
    FILE_COLUMN,
    POSITION_COLUMN,
    Derived,
    Frame,
    Input,
    Numbering,
    ParquetFiles,
    Relation,
    attachment,
    leaf,
)

MIN_ROWS = 200_000
# Each file's footer is read for its number of rows, which does not pay for small files.
MIN_ROWS_PER_FILE = 10_000
MAX_ROWS = 500_000_000  # 62 MB for each bitmap and thread
POSITION = sql.column(POSITION_COLUMN)
_HIDES_POSITIONS = {"file_row_number", POSITION_COLUMN, FILE_COLUMN}


class _NoPositionsError(Exception):
    """The rows are not simply some of those of files or frames."""


@dataclass(frozen=True)
class Numbered:
    """A relation's rows with POSITION as one more column. A filter leaves gaps among the positions."""

    rows: Relation
    # Every position is less than this.
    size: int
    _plain: Relation
    _file_rows: dict[Input, list[int]]

    def at(self, positions: Sequence[int], *values: exp.Expr) -> exp.Select:
        """Return a query for the position and the values of these rows, which skips the other files and row groups."""
        tree = _Numberer(self._file_rows, sorted(positions)).numbered(self._plain.tree)
        return replace(self.rows, tree=tree).select(POSITION, *values)

    def bitmap(self, position: exp.Expr = POSITION) -> exp.Expr:
        """Return the aggregate that sets a bit for each position that is not NULL. It has whole bytes."""
        return sql.call("bitstring_agg", position, sql.literal(0), sql.literal(self.size | 7))


def numbered(rows: Relation) -> Numbered | None:
    """Return the rows with their positions, or None if they have none or are too few to gain from them."""
    if not MIN_ROWS <= rows.size <= MAX_ROWS:
        return None
    if any(map(_is_reserved, rows.schema.names)):  # such a column would be counted in place of the scan's own
        return None
    numberer = _Numberer({})
    try:
        tree = numberer.numbered(rows.tree)
    except (_NoPositionsError, DataError):
        return None
    return Numbered(Relation(rows.name, tree, rows.schema), numberer.size, rows, numberer.file_rows)


def reads_whole_row(value: exp.Expr, alias: str) -> bool:
    """Return whether an expression could read all columns at once, or the added ones, and so would change."""
    return any(
        isinstance(node, exp.Columns | exp.PositionalColumn)
        or (isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count | exp.Select))
        or (isinstance(node, exp.Column) and (node.name.lower() == alias.lower() or _is_reserved(node.name)))
        for node in value.walk()
    )


def _is_reserved(name: str) -> bool:
    """Return whether the name could be that of POSITION, or of a predicate's marks in the scan."""
    return name.lower().startswith("_dq_p")


@dataclass
class _Numberer:
    file_rows: dict[Input, list[int]]
    # The positions to keep, in order, or None for all.
    only: Sequence[int] | None = None
    size: int = field(default=0, init=False)

    def numbered(self, tree: exp.Expr) -> exp.Expr:
        """Return a copy of the tree with the positions as its last column."""
        if isinstance(tree, exp.Table):
            table = leaf(self._input(attachment(tree)))
            table.set("alias", tree.args["alias"].copy() if tree.alias else None)
            return table
        copy, parts = tree.copy(), {name for name, part in tree.args.items() if part}
        if isinstance(tree, exp.Subquery) and parts <= {"this", "alias"}:
            copy.set("this", self.numbered(tree.this))
        elif isinstance(tree, exp.Union) and parts == {"this", "expression"}:
            copy.set("this", self.numbered(tree.this))
            copy.set("expression", self.numbered(tree.expression))
        elif isinstance(tree, exp.Select) and parts - {"where", "joins"} == {"expressions", "from_"}:
            _require_row_by_row(tree)
            copy.args["from_"].set("this", self.numbered(tree.args["from_"].this))
            if not _selects_all(tree):
                copy.append("expressions", POSITION.copy())
        else:
            raise _NoPositionsError
        return copy

    def _input(self, source: object) -> Input:
        first = self.size
        if isinstance(source, Derived):
            return Derived(source.origin, self.numbered(source.query))
        if isinstance(source, Frame) and POSITION_COLUMN not in map(str.lower, source.table.column_names):
            self.size += len(source.table)
            table = source.table.append_column(POSITION_COLUMN, pa.arange(first, self.size))
            return Frame(source.origin, table) if self.only is None else self._some(source, table, first)
        if not isinstance(source, ParquetFiles) or isinstance(source, RemoteParquet):
            raise _NoPositionsError
        if source not in self.file_rows:
            self.file_rows[source] = _file_rows(source)
        *starts, self.size = accumulate(self.file_rows[source], initial=first)
        return replace(source, numbering=Numbering(starts, self._among(first)))

    def _some(self, source: Frame, table: pa.Table, first: int) -> Input:
        # Slices, since taking rows would first join the chunks of each column.
        rows = [table.slice(position - first, 1) for position in self._among(first) or ()]
        return Frame(source.origin, pa.concat_tables(rows).combine_chunks() if rows else table.slice(0, 0))

    def _among(self, first: int) -> list[int] | None:
        return None if self.only is None else [one for one in self.only if first <= one < self.size]


def _selects_all(query: exp.Select) -> bool:
    return query.expressions == [exp.Star()] and not query.args.get("joins")


def _require_row_by_row(query: exp.Select) -> None:
    """Refuse a query unless each of its rows comes from one row of its first source."""
    values = [] if _selects_all(query) else query.expressions
    alias, where = query.args["from_"].this.alias, query.args.get("where")
    if any(one.find(exp.Star, exp.AggFunc, exp.Window, exp.Explode, exp.Unnest) for one in values):
        raise _NoPositionsError
    if any(reads_whole_row(one, alias) for one in [*values, *([where] if where else [])]):
        raise _NoPositionsError
    for join in query.args.get("joins") or ():
        # Only the join that adds each file's partition values is known to keep the rows as they are.
        on = join.args.get("on")
        if join.side != "LEFT" or not on or {column.name for column in on.find_all(exp.Column)} != {FILE_COLUMN}:
            raise _NoPositionsError


def _file_rows(files: ParquetFiles) -> list[int]:
    paths = files.paths
    if files.rows < MIN_ROWS_PER_FILE * len(paths) or len(set(paths)) < len(paths):
        raise _NoPositionsError
    if files.substitute and files.substitute():
        raise _NoPositionsError
    footers = FooterStatistics(paths).footers
    names = {column.path.partition(".")[0] for footer in footers for column in footer.schema}
    if not _HIDES_POSITIONS.isdisjoint(map(str.lower, [*names, *(files.field_ids.names if files.field_ids else ())])):
        raise _NoPositionsError
    return list(map(row_count, footers))
