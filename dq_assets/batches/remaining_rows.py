"""Finds which rows of earlier batches are still in a table, with one look at the table for many batches."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce

from sqlglot import exp

from dq_assets.batches.finding_rows import FindingRows, branch_rows, partitions_named, rows_in
from dq_assets.model import sql
from dq_assets.model.columns.types import is_text
from dq_assets.model.errors import DataError
from dq_assets.model.queries.keys import shares_key
from dq_assets.model.queries.measure import Aggregate, Count, Measure
from dq_assets.model.queries.neighbours import Removed
from dq_assets.model.queries.relation import Relation, has_exact_bounds
from dq_assets.model.records.batch import Batch
from dq_assets.project.session import Session, open_existing
from dq_assets.tables.base import TableVersion

# A review may stop early, so no more batches than this are looked for ahead of need.
BATCHES_AT_ONCE = 32
MAX_KEY_COLUMNS = 16
# The keys of the partitions to look in, or None for the whole table.
Keys = Collection[str] | None


class RemainingRows:
    def __init__(self, session: Session, current: TableVersion, expected: Iterable[tuple[Batch, Keys]]) -> None:
        """`expected` says what `of` will be asked for, in that order."""
        self._session, self._current = session, current
        self._waiting: dict[Keys, dict[str, Batch]] = defaultdict(dict)
        self._found: dict[tuple[str, Keys], FindingRows] = {}
        for batch, keys in expected:
            self._waiting[self._place(keys)][batch.id] = batch

    def _place(self, keys: Keys) -> Keys:
        return None if keys is None or self._session.table.partition_by is None else frozenset(keys)

    def of(self, batch: Batch, keys: Keys) -> FindingRows:
        """Return the batch's rows that are still in these partitions. Raises DataError if the table is unreadable."""
        place = self._place(keys)
        if (batch.id, place) not in self._found:
            waiting = self._waiting[place]
            waiting.pop(batch.id, None)
            # Another engine would have to be sent the rows that the batches share.
            room = BATCHES_AT_ONCE - 1 if self._session.engine.capabilities.embedded else 0
            self._look_for([batch, *map(waiting.pop, list(waiting)[:room])], place)
        return self._found[batch.id, place]

    def _look_for(self, batches: Sequence[Batch], keys: Keys) -> None:
        session = self._session
        now, partitions = rows_in(session, self._current, keys), partitions_named(session.table, keys or ())
        if damage := now.damage():
            raise damage
        own: dict[str, FindingRows] = {}
        for batch in batches:
            with suppress(DataError):  # its snapshot has expired
                if found := self._own_rows(batch, keys):
                    own[batch.id] = found
        left = dict(zip(own, still_in(session, now, [one.rows for one in own.values()]), strict=True))
        for batch in batches:
            rows = left.get(batch.id)
            if rows is None:
                self._found[batch.id, keys] = FindingRows(now, partitions, False, self._removal(batch))
            else:
                self._found[batch.id, keys] = replace(own[batch.id], rows=rows, partitions=partitions)

    def _removal(self, batch: Batch) -> Removed | None:
        """Return what the batch's record alone says of the rows that it removed."""
        if batch.in_place:
            return Removed() if batch.since else None
        kept = self._session.table.merge_key if batch.write == "merge" and not batch.branch else ()
        return None if batch.write == "append" else Removed(kept=kept)

    def _own_rows(self, batch: Batch, keys: Keys) -> FindingRows | None:
        """Return the rows that a batch brought and those that it removed, or None if that is unknown."""
        session, current = self._session, self._current
        then = open_existing(session.workspace, batch.table, batch.version)
        # Rows are recognised by their values, which a change of columns alters.
        if (then.schema, then.column_ids) != (current.schema, current.column_ids):
            return None
        if batch.branch:
            return FindingRows(
                branch_rows(session, batch.branch).project(current.schema), (), True, self._removal(batch)
            )
        if batch.since:
            changes = then.changes_since(batch.since, session.table, session.engine)
            return FindingRows(changes.new, (), not (changes.everything or changes.note), changes.removal)
        rows = rows_in(session, then, keys) if batch.in_place else then.written_by(batch.id)
        return FindingRows(rows, (), True, self._removal(batch))


def still_in(session: Session, table: Relation, parts: Sequence[Relation]) -> list[Relation | None]:
    """Return the rows of each part that the table has too, or None for a part that cannot be read."""
    if not parts:
        return []

    def kept(rows: Relation) -> Relation:
        return session.engine.materialize(session.table.name, rows.select())

    try:
        sought = reduce(Relation.union, parts)
        found = kept(sought.also_in(_narrowed(session, table, sought)))
        if len(parts) == 1 or not session.count(found):
            return [found] * len(parts)
        if session.count(found) == session.count(sought):
            return list(map(kept, parts))
        # Both sides are copies, so that a type which a copy changes is changed in both.
        return [kept(kept(part).also_in(found)) for part in parts]
    except DataError:
        return [still_in(session, table, [part])[0] for part in parts] if len(parts) > 1 else [None]


def _narrowed(session: Session, table: Relation, sought: Relation) -> Relation:
    """Return fewer of the table's rows, among which are all that equal a sought one.

    Comparing whole rows is slow, so files are first ruled out by their bounds, and rows by a few plain columns.
    """
    if not session.engine.capabilities.embedded:
        return table
    plain = [one for one in table.schema if has_exact_bounds(one.type)]
    plain += [one for one in table.schema if is_text(one.type)]
    asked: dict[str, tuple[Measure, ...]] = {
        column.name: (
            Count(sought, sql.is_null(column.sql)),
            *(Aggregate(sought, end(this=column.sql.copy())) for end in (exp.Min, exp.Max)),
        )
        for column in sought.columns(one.name for one in plain[:MAX_KEY_COLUMNS])
    }
    measured, key = session.planner.measure(one for three in asked.values() for one in three), []
    for name, three in asked.items():
        nulls, *bounds = map(measured.get, three)
        # Two rows are equal where both have NULL, which neither bounds nor a join would find.
        if nulls == 0 and not any(end is None or isinstance(end, Exception) for end in bounds):
            table = table.near(name, *bounds)
            key.append(name)
    return table.filter(shares_key(key, table, sought)) if key else table
