"""Finds how one schema differs from another."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from dq_assets.model.columns.casts import common_type
from dq_assets.model.columns.types import find_field, storable, type_name, widens

# The metadata of a schema whose types were guessed from text. There, the first 1.5 among whole numbers only widens.
GUESSED = {b"dq.types": b"guessed"}


@dataclass(frozen=True)
class Change:
    kind: Literal["added", "widened", "dropped", "narrowed", "retyped", "renamed"]
    column: str
    old: pa.DataType | None
    new: pa.DataType | None
    new_name: str | None = None

    @property
    def breaks(self) -> bool:
        return self.kind not in ("added", "widened")

    def __str__(self) -> str:
        if self.new_name:
            return f"{self.column} renamed to {self.new_name}"
        types = " to ".join(type_name(type_) for type_ in (self.old, self.new) if type_ is not None)
        return f"{self.column} {self.kind} ({types})"


def drift(accepted: pa.Schema, offered: pa.Schema) -> list[Change]:
    """Return each column that the offered schema adds, drops, widens, narrows or retypes."""
    unmatched = {field.name.lower(): field for field in offered}
    changes = []
    for old in accepted:
        new = unmatched.pop(old.name.lower(), None)
        if new is None:
            changes.append(Change("dropped", old.name, old.type, None))
            continue
        before, after = storable(old.type), storable(new.type)
        if before != after and not pa.types.is_null(new.type):
            kind: Literal["widened", "narrowed", "retyped"]
            holds_more = offered.metadata == GUESSED and common_type(before, after) == after
            is_wider = pa.types.is_null(old.type) or widens(before, after) or holds_more
            kind = "widened" if is_wider else "narrowed" if widens(after, before) else "retyped"
            changes.append(Change(kind, old.name, before, after))
    return changes + [Change("added", new.name, None, storable(new.type)) for new in unmatched.values()]


def drift_with_renames(accepted: pa.Schema, offered: pa.Schema, renamed: Mapping[str, str]) -> list[Change]:
    """Return the drift, with one rename in place of a drop and an addition. `renamed` is by lower-case old name."""
    changes = []
    for change in drift(accepted, offered):
        new = find_field(offered, renamed.get(change.column.lower(), "")) if change.kind == "dropped" else None
        changes.append(Change("renamed", change.column, change.old, storable(new.type), new.name) if new else change)
    new_names = {change.new_name for change in changes}
    return [change for change in changes if not (change.kind == "added" and change.column in new_names)]


def grown(accepted: pa.Schema, offered: pa.Schema) -> pa.Schema:
    """Return the accepted schema with the harmless changes of the offered one: added and widened columns."""
    types = {field.name: storable(field.type) for field in accepted}
    types |= {change.column: change.new for change in drift(accepted, offered) if not change.breaks}
    return pa.schema(types.items())


def accepting(accepted: pa.Schema, offered: pa.Schema) -> pa.Schema:
    """Return the grown schema, in which a column that has never had a value still has no type."""
    typed = {field.name.lower() for field in (*accepted, *offered) if not pa.types.is_null(field.type)}
    return pa.schema(
        [one if one.name.lower() in typed else one.with_type(pa.null()) for one in grown(accepted, offered)]
    )
