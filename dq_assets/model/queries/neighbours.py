"""Finds the stored rows that a removal may have left without a neighbour, as in a key's history."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.queries import keys
from dq_assets.model.queries.paths import key_part
from dq_assets.model.queries.relation import Relation


@dataclass(frozen=True)
class Removed:
    """The rows that a write took out of its table."""

    # Gives them, perhaps with others that are still there. It is None if they are not known.
    rows: Callable[[], Relation] | None = None
    # The columns in which each of them equals one of the write's new rows, as after a merge.
    kept: tuple[str, ...] = ()

    def keeps(self, names: Sequence[str]) -> bool:
        return {name.lower() for name in names} <= {name.lower() for name in self.kept}


def with_neighbours(
    new: Relation, after: Relation, removed: Removed, sequence: Sequence[str], where: exp.Expr | None
) -> Relation:
    """Return the new rows, and the other rows of each key that lost a place in its sequence.

    `sequence` names the key's columns and then the one that orders its rows. Rows outside `where` have no place.
    """
    if after is new or (where is None and removed.keeps(sequence)):
        return new
    if removed.rows is None:
        return after
    place = [key_part(new, name) for name in sequence]
    gone = removed.rows().project(new.schema).filter(where)
    lost = gone.filter(sql.negate(keys.found_in(place, after.filter(where), place)))
    is_stored = sql.negate(keys.found_in(place, new.filter(where), place))
    return new.union(after.filter(sql.all_of(keys.found_in(place[:-1], lost, place[:-1]), is_stored)))
