"""The `validity_windows` check, for tables that keep each key's history as rows with a start and an end."""

from datetime import tzinfo
from typing import Annotated, Literal

import pyarrow as pa
from pydantic import Field
from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.check import RowCheck, RowTest
from dq_assets.model.columns.literals import beyond
from dq_assets.model.columns.types import is_exact_number, is_moment, sql_type, storable, type_name
from dq_assets.model.errors import DataError
from dq_assets.model.queries import keys
from dq_assets.model.queries.elements import only_if
from dq_assets.model.queries.relation import Column, Relation
from dq_assets.model.scope import Scope
from dq_assets.model.values import AnyCase, Columns, Text, Typed

_FAR_DATE = "9999-01-01"
_DAY_SECONDS = 86_400


class ValidityWindows(RowCheck):
    """Each key's windows do not overlap, and its last one is open. A key that loses a row is judged again.

    New rows are compared with their key's other rows. Both rows of an overlap or a gap fail, and so does a window that
    has no start, is empty or is reversed. An end is open if it is NULL or in the year 9999. Keys with a NULL part are
    left out. See [History tables](nested.md#history-tables).
    """

    kind = "validity_windows"
    dimension = "uniqueness"
    symptom = "values"
    needs_other_rows = True
    reads_key = True
    no_groups = "it judges each key by itself; add the column to key"
    no_elements = "a window belongs to a row, and not to an element"

    key: Columns = Field(description="The columns that say whose history a row is part of.")
    start: Text = Field(description="The column with a window's first date, time or number.")
    end: Text = Field(description="The column with its end.")
    ends: Annotated[Literal["exclusive", "inclusive"], AnyCase] = Field(
        "exclusive", description="Whether `end` is the first value after the window, or the last one in it."
    )
    open_end: Typed | None = Field(None, description="An end at or after this value is open too.")
    allow_gaps: bool = Field(True, description="If false, each window must begin where the one before it ends.")
    allow_ended: bool = Field(False, description="A key may have no open window, as after a deletion.")
    current_flag: Text | None = Field(None, description="A boolean column that must be true in just the open rows.")

    def column_names(self) -> tuple[str, ...]:
        return (*self.key, self.start, self.end, *filter(None, [self.current_flag]))

    def sequence(self) -> tuple[str, ...]:
        return (*self.key, self.start)

    def expected(self) -> str:
        faults = "no overlap" if self.allow_gaps else "no overlap or gap"
        current = "" if self.allow_ended else " and one current row"
        flag = f", marked by {self.current_flag}" if self.current_flag else ""
        return f"valid windows {self.start} to {self.end} with {faults}{current} for each {', '.join(self.key)}{flag}"

    def test(self, scope: Scope) -> RowTest:
        rows = scope.rows
        key, (start, end) = rows.columns(self.key), self._bounds(rows)
        is_open = self._is_open(end, scope.table.zone)
        has_length = sql.any_of(is_open, self._reaches(end.sql, start.sql))
        is_valid = sql.all_of(sql.not_null(start.sql), has_length)
        peers = scope.peers(self.key).filter(scope.where)
        # Sorting only the keys that the new rows hold keeps the cost near the batch's size, not the table's.
        relevant = keys.complete(key) if peers.tree is rows.tree else keys.found_in(key, rows, key)
        ordered, faults = self._ordered(peers.filter(sql.all_of(relevant, is_valid)), key, start, end, is_open)

        def has(fault: exp.Expr) -> exp.Expr:
            # Two valid windows of a key with one start overlap, so the start is enough to find a row again.
            return keys.found_in([*key, start], ordered.filter(fault), ordered.columns(ordered.schema.names))

        own = {"missing start, or no length": sql.negate(is_valid), **self._wrong_flag(rows, is_open)}
        failing = sql.any_of(*own.values(), has(sql.any_of(*faults.values())))
        causes = {name: sql.all_of(is_valid, has(fault)) for name, fault in faults.items()} | own
        return RowTest(failing, keys.complete(key), rows.columns(self.column_names()), causes=causes)

    def _bounds(self, rows: Relation) -> tuple[Column, Column]:
        start, end = rows.columns((self.start, self.end))
        # A column that is NULL throughout, as the ends of a first load are, has no type of its own.
        type_ = next((one.type for one in (start, end) if not pa.types.is_null(one.type)), pa.date32())
        start, end = (
            Column(one.name, type_, sql.cast(exp.Null(), sql_type(type_))) if pa.types.is_null(one.type) else one
            for one in (start, end)
        )
        are_moments = is_moment(start.type) and storable(start.type) == storable(end.type)
        if not (are_moments or (is_exact_number(start.type) and is_exact_number(end.type))):
            raise DataError(
                f'"{start.name}" is {type_name(start.type)} and "{end.name}" is {type_name(end.type)}; '
                "store both as dates, as timestamps of one type, or as whole numbers"
            )
        return start, end

    def _is_open(self, end: Column, zone: tzinfo) -> exp.Expr:
        far = [_FAR_DATE] * is_moment(end.type) + ([] if self.open_end is None else [self.open_end])
        return sql.any_of(sql.is_null(end.sql), *(beyond(end, one, zone, upper=True, strict=True) for one in far))

    def _reaches(self, end: exp.Expr, start: exp.Expr) -> exp.Expr:
        """Return whether a window with this end has not yet ended at that start."""
        return sql.compare(end, exp.GTE if self.ends == "inclusive" else exp.GT, start)

    def _wrong_flag(self, rows: Relation, is_open: exp.Expr) -> dict[str, exp.Expr]:
        if self.current_flag is None:
            return {}
        flag = rows.column(self.current_flag)
        if not pa.types.is_boolean(flag.type):
            raise DataError(f'"{flag.name}" is {type_name(flag.type)}, not boolean; check it with expression instead')
        return {"wrong current flag": sql.any_of(sql.is_null(flag.sql), sql.compare(flag.sql, exp.NEQ, is_open))}

    def _seam(self, start: Column, end: Column) -> tuple[exp.Expr, exp.Expr]:
        """Return the least end that leaves no gap before this start, and the row's own end in the same terms."""
        if self.ends == "exclusive" or self.allow_gaps:
            return start.sql, end.sql
        if not is_moment(start.type):
            return sql.compare(start.sql, exp.Sub, sql.literal(1)), end.sql
        step = sql.literal(_DAY_SECONDS if pa.types.is_date(start.type) else 1)
        return sql.compare(sql.call("epoch", start.sql), exp.Sub, step), sql.call("epoch", end.sql)

    def _ordered(
        self, valid: Relation, key: list[Column], start: Column, end: Column, is_open: exp.Expr
    ) -> tuple[Relation, dict[str, exp.Expr]]:
        """Return each window's key and start beside its neighbours' bounds, and a predicate on them for each fault."""
        names, column = keys.key_names([*key, start]), sql.column
        needs, gives = self._seam(start, end)
        values = {name: part.sql for name, part in zip(names, (*key, start), strict=True)}
        is_closed = sql.negate(is_open)
        values |= {"_end": only_if(is_closed, end.sql), "_needs": needs, "_gives": only_if(is_closed, gives)}
        windows = valid.select(*(sql.named(value, name) for name, value in values.items()))
        own_start, own_end = column(names[-1]), column("_end")
        neighbours = {
            "_open_before": _over(sql.count(sql.is_null(own_end)), names, earlier=True),
            "_end_before": _over(exp.Max(this=own_end.copy()), names, earlier=True),
            "_next_start": _over(exp.Lead(this=own_start.copy()), names),
        }
        is_last = sql.is_null(column("_next_start"))
        overlaps = [
            sql.compare(column("_open_before"), exp.GT, sql.literal(0)),
            self._reaches(column("_end_before"), own_start),
            self._reaches(own_end, column("_next_start")),
            sql.all_of(sql.is_null(own_end), sql.negate(is_last)),
        ]
        faults = {"overlap": sql.any_of(*overlaps)}
        if not self.allow_ended:
            faults["no current row"] = sql.all_of(is_last, sql.not_null(own_end))
        if not self.allow_gaps:
            neighbours["_given"] = _over(exp.Max(this=column("_gives")), names, earlier=True)
            neighbours["_next_needs"] = _over(exp.Lead(this=column("_needs")), names)
            follows_gap = sql.compare(column("_given"), exp.LT, column("_needs"))
            faults["gap"] = sql.any_of(follows_gap, sql.compare(column("_gives"), exp.LT, column("_next_needs")))
        added = (sql.named(value, name) for name, value in neighbours.items())
        ordered = sql.select(*map(column, values), *added, source=sql.subquery(windows, "windows"))
        schema = pa.schema(zip(names, (part.type for part in (*key, start)), strict=True))
        return Relation("ordered", ordered, schema), faults


def _over(function: exp.Expr, names: list[str], *, earlier: bool = False) -> exp.Expr:
    """Return the function over a key's windows in the order of their starts, or over those before the row's own."""
    *key, start = map(sql.column, names)
    before = exp.WindowSpec(kind="ROWS", start="UNBOUNDED", start_side="PRECEDING", end="1", end_side="PRECEDING")
    order = exp.Order(expressions=[exp.Ordered(this=start)])
    return exp.Window(this=function, partition_by=key, order=order, spec=before if earlier else None, over="OVER")
