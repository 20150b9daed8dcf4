"""Selects a table's columns by a pattern of names and by type."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import pyarrow as pa
from sqlglot import exp

from dq_assets.model.columns.declared import DeclaredType
from dq_assets.model.columns.types import find_field
from dq_assets.model.errors import DataError
from dq_assets.model.queries.paths import NoFieldError, require_path
from dq_assets.model.queries.relation import Column, Relation, has_columns
from dq_assets.model.values import listing


def is_pattern(name: str) -> bool:
    return "*" in name


def is_present(name: str, schema: pa.Schema) -> bool:
    """Return whether the name is that of a column or a field, also inside a list, or leads into a map or text.

    A path that does not fit its column's type counts as present, so that it is an error and is not skipped.
    """
    if has_columns(schema, [name]):
        return True
    try:
        require_path(Relation("", exp.Select(), schema), name)
    except NoFieldError:
        return False
    except DataError:
        start = start_of(name, schema)
        return start is not None and not pa.types.is_struct(start.type)
    return True


def start_of(name: str, schema: pa.Schema) -> Column | None:
    """Return the column or field that the name leads into, if any."""
    starts = [name[: step.start()] for step in re.finditer(r"[.\[]", name)]
    start = next((one for one in reversed(starts) if has_columns(schema, [one])), None)
    return None if start is None else Relation("", exp.Select(), schema).column(start)


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name.lower(), re.sub(r"([?\[])", r"[\1]", pattern.lower()))  # only * is special


@dataclass(frozen=True)
class ColumnFilter:
    """A rule's `column_type` and `except_columns`, which narrow what its patterns match."""

    types: tuple[DeclaredType, ...] = ()
    excluded: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.types or self.excluded)

    def matching(self, pattern: str, schema: pa.Schema) -> list[str]:
        """Return the columns that the pattern selects. A column with the pattern's own name is the only match."""
        named = find_field(schema, pattern)
        found = [named] if named else [field for field in schema if _matches(field.name, pattern)]
        return [field.name for field in found if self._keeps(field)]

    def _keeps(self, field: pa.Field) -> bool:
        has_type = not self.types or any(one.accepts(field.type) for one in self.types)
        return has_type and not any(_matches(field.name, one) for one in self.excluded)

    @property
    def families(self) -> Sequence[str]:
        """The types, in one order and one spelling."""
        return sorted({one.family for one in self.types})

    def __str__(self) -> str:
        types = [f"{' or '.join(map(str, self.types))} columns"] if self.types else []
        return " ".join(types + ([f"except {listing(self.excluded)}"] if self.excluded else []))
