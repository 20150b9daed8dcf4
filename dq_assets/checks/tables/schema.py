"""Checks on which columns a table has, and on their types and positions."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from dq_assets.checks.bounds import Bounds
from dq_assets.model.check import TableCheck, Verdict
from dq_assets.model.columns.declared import Declared, DeclaredType
from dq_assets.model.columns.types import find_field, type_name
from dq_assets.model.errors import DataError
from dq_assets.model.queries.relation import Relation
from dq_assets.model.result import Status
from dq_assets.model.scope import Scope
from dq_assets.model.values import Text, as_list, listing
from dq_assets.model.wording import counted


def _by_name(given: Any) -> Any:
    if not isinstance(given, dict):
        items = as_list(given)
        if not all(isinstance(item, str) or (isinstance(item, dict) and "name" in item) for item in items):
            raise ValueError("expected {column: type}, or a list of names")
        named = [{"name": item} if isinstance(item, str) else item for item in items]
        return {str(item["name"]): _types(item.get("type")) for item in named}
    columns: dict[str, Any] = {}
    previous = ""
    for name, types in given.items():
        is_scale = types is None and re.fullmatch(r"\d+ ?\)", name)
        if is_scale and re.search(r"\( ?\d+$", str(columns.get(previous, [""])[0])):
            columns[previous] = [f"{columns[previous][0]},{name}"]  # YAML split decimal(18,2) at its comma
        else:
            columns[name], previous = _types(types), name if types else ""
    return columns


def _types(given: Any) -> Any:
    return () if given is None else as_list(given)


def _missing(name: str, scope: Scope) -> str:
    new_name = scope.subject.renamed_columns.get(name.lower())
    return f"{name} was renamed to {new_name}" if new_name else f"{name} is missing"


class Schema(TableCheck):
    """The named columns exist, with these types."""

    kind = "schema"
    declares_columns = True
    symptom = "schema"
    reports_values = False
    dimension = "consistency"
    shorthand = "columns"
    judges_write = True
    about_whole_table = True

    columns: Annotated[dict[Text, tuple[Declared, ...]], BeforeValidator(_by_name)] = Field(
        {},
        description="Names, or `{name: type}`. A type is one such as `bigint` or `decimal(18,2)`; a family (`integer`, "
        "`number`, `decimal`, `float`, `string`, `timestamp`, `array`, `object`); or a list of choices.",
    )
    exact: bool = Field(False, description="No other column exists.")
    ordered: bool = Field(False, description="They stand in this order.")
    count: Bounds | None = Field(None, description="`{min, max}` for the number of columns.")

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not self.columns and self.count is None:
            raise ValueError("it names no column, so it could never fail; give columns")
        return self

    def declared(self) -> dict[str, DeclaredType]:
        """Return the type of each column that is given exactly one."""
        return {name: types[0] for name, types in self.columns.items() if len(types) == 1}

    def expected(self) -> str:
        columns = [f"{name} {' or '.join(map(str, types))}".strip() for name, types in self.columns.items()]
        manner = "exactly the " * self.exact + "columns" + " in order" * self.ordered
        parts = [f"{manner}: {listing(columns)}"] if columns else []
        return "; ".join(parts + ([self.count.describe("column count")] if self.count else []))

    def judge(self, values: Mapping[str, Any], scope: Scope) -> Verdict:
        offered = scope.subject.offered_schema or scope.unfiltered.schema
        rows, faults, found = Relation(scope.table.name, scope.unfiltered.tree, offered), [], []
        for name, types in self.columns.items():
            try:
                column = rows.column(name)
            except DataError:
                faults.append(_missing(name, scope))
                continue
            found.append(column.name)
            if types and not any(declared.accepts(column.type) for declared in types):
                faults.append(f"{name} is {type_name(column.type)}, not {' or '.join(map(str, types))}")
        named, offered_names = set(found), set(offered.names)
        if self.exact:
            faults += [f"{name} is not expected" for name in offered.names if name not in named]
        in_place = [name for name in offered.names if name in named]
        if self.ordered and in_place != [name for name in found if name in offered_names]:
            faults.append(f"the order is {listing(in_place)}")
        zone = scope.table.zone
        if self.count and (self.count.too_low(len(offered), zone) or self.count.too_high(len(offered), zone)):
            faults.append(f"it has {counted(len(offered), 'column')}")
        message = f"schema differs: {listing(faults)}" if faults else "the schema is as declared"
        return Verdict(Status.of(not faults), message, len(faults), details={"faults": faults} if faults else {})


class ColumnPosition(TableCheck):
    """The column exists, at this position."""

    kind = "column_position"
    reports_values = False
    dimension = "consistency"
    judges_write = True
    about_whole_table = True

    column: Text
    position: int = Field(ge=1, description="The first column is 1.")

    def expected(self) -> str:
        return f"{self.column} is column {self.position}"

    def judge(self, values: Mapping[str, Any], scope: Scope) -> Verdict:
        schema = scope.subject.offered_schema or scope.rows.schema
        field = find_field(schema, self.column)
        if field is None:
            return Verdict(Status.FAIL, f"{_missing(self.column, scope)}; expected it as column {self.position}")
        position = schema.names.index(field.name) + 1
        message = f"{self.column} is column {position}; expected {self.position}"
        return Verdict(Status.of(position == self.position), message, position)
