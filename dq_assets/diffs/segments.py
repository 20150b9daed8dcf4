"""Finds the segment in which the rows that differ lie. A changed row counts where it was before the change."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from dq_assets.audit.planner import Planner
from dq_assets.audit.segments.columns import segment_columns
from dq_assets.audit.segments.locating import locate_each
from dq_assets.audit.segments.ranking import MAX_SHARE, MIN_MATCHING
from dq_assets.audit.segments.search import Search
from dq_assets.diffs.columns import Matching
from dq_assets.diffs.joining import IS_ADDED, IS_DIFFERENT, Differences, kept_value
from dq_assets.diffs.privacy import Privacy
from dq_assets.engines.base import Engine
from dq_assets.model import sql
from dq_assets.model.columns.types import sql_type, storable
from dq_assets.model.queries.differences import Pair, shared_type
from dq_assets.model.queries.relation import Column, Relation
from dq_assets.model.records.segment import Segment
from dq_assets.model.table import TableSpec

_DIFFERS = "_dq_differs"


class Segments:
    def __init__(
        self, old: Relation, matching: Matching, table: TableSpec | None, privacy: Privacy, engine: Engine
    ) -> None:
        self._old, self._privacy, self._planner = old, privacy, Planner(engine)
        usable = {
            at: pair
            for at, pair in enumerate(matching.pairs)
            if not privacy.may_be_pii(pair.old.name, pair.new.name)
            and (not pa.types.is_nested(pair.old.type) or storable(pair.old.type) == storable(pair.new.type))
        }
        rows = Relation(old.name, old.select(*map(_old_value, usable.values())), _schema(list(usable.values())))
        self._columns = segment_columns(rows, table, self._planner) if usable else []
        read = {name.name for column in self._columns for name in column.sql.find_all(exp.Column)}
        self._pairs = {at: pair for at, pair in usable.items() if pair.name in read}

    @property
    def columns_needed(self) -> set[str]:
        """The columns whose values the differences must keep."""
        return {pair.name for pair in self._pairs.values()}

    def locate(self, found: Differences) -> list[Segment]:
        """Return the segments that explain the differences, best first, or none if none does."""
        differing, everything = found.added + found.removed + found.changed, found.old_rows + found.added
        if not self._pairs or not MIN_MATCHING <= differing <= MAX_SHARE * everything:
            return []
        stored = [found.pairs[at] for at in self._pairs]
        before = [
            _value(replace(one.old, sql=kept_value(at)), one) for at, one in zip(self._pairs, stored, strict=True)
        ]
        after = [_value(one.new, one) for one in stored]
        yes, no = (sql.named(sql.literal(flag), _DIFFERS) for flag in (True, False))
        # All rows are listed, and those that differ a second time, which spares a join.
        query: exp.Query = self._old.select(*map(_old_value, self._pairs.values()), no)
        for more in (
            found.rows.select(*after, no, where=IS_ADDED),
            found.rows.select(*after, yes, where=IS_ADDED),
            found.rows.select(*before, yes, where=sql.all_of(IS_DIFFERENT, sql.negate(IS_ADDED))),
        ):
            query = exp.Union(this=query, expression=more, distinct=False)
        rows = Relation(self._old.name, query, _schema(stored))
        search = Search(sql.column(_DIFFERS), sql.negate(sql.column(_DIFFERS)), differing, everything)
        (located,) = locate_each(rows, [search], self._columns, self._planner)
        old_names = {pair.name: pair.old.name for pair in stored}
        segments = []
        for one in located:
            where = {
                column.name: self._privacy.cell(value, column.name, old_names.get(column.name, column.name))
                for column, value in zip(one.columns, one.cell.values, strict=True)
            }
            expected = one.shown(None)["expected"]
            segments.append(Segment(where=where, rows=one.cell.judged, observed=one.cell.matching, expected=expected))
        return segments


def _schema(pairs: Sequence[Pair]) -> pa.Schema:
    return pa.schema({pair.name: shared_type(pair.old.type, pair.new.type) for pair in pairs})


def _value(column: Column, pair: Pair) -> exp.Expr:
    """Return one side's column under the pair's name, in the type that both sides share."""
    type_ = shared_type(pair.old.type, pair.new.type)
    is_plain = column.type == type_ or pair.old.type == pair.new.type != pa.null()
    return sql.named(column.sql if is_plain else exp.TryCast(this=column.sql.copy(), to=sql_type(type_)), pair.name)


def _old_value(pair: Pair) -> exp.Expr:
    return _value(pair.old, pair)
