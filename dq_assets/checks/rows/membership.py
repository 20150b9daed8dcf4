"""Checks that a value is within bounds, in a list, or not in a list."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from dq_assets.checks.bounds import Bounds
from dq_assets.model import sql
from dq_assets.model.check import RowCheck, RowTest
from dq_assets.model.columns.literals import choices
from dq_assets.model.errors import suggestion
from dq_assets.model.scope import Scope
from dq_assets.model.values import Text, Typed, as_list, listing

Values = Annotated[tuple[Typed, ...], BeforeValidator(lambda given: [v for v in as_list(given) if v is not None])]


@cache
def _currencies() -> list[str]:
    import pycountry

    return [currency.alpha_3 for currency in pycountry.currencies]


@cache
def _countries() -> list[str]:
    import pycountry

    return [country.alpha_2 for country in pycountry.countries]


BUILT_IN_SETS: dict[str, Callable[[], list[str]]] = {"iso_4217": _currencies, "iso_3166": _countries}


class AcceptedValues(RowCheck):
    """The value is one of `values`, or is in the named `set`."""

    kind = "accepted_values"
    takes_pattern = True
    dimension = "validity"

    column: Text
    values: Values = Field((), description="An unquoted `null` is ignored.")
    set: Text | None = Field(None, description="`iso_4217`, `iso_3166` (two letters), or a set named in `dq.yaml`.")

    @model_validator(mode="before")
    @classmethod
    def _values_from_set(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            return given
        name, values = given.get("set"), given.get("values")
        if (name is None) == all(value is None for value in as_list(values)):
            raise ValueError("give either values, with at least one, or set")
        if not isinstance(name, str):
            return given
        own = {key.lower(): listed for key, listed in (info.context or {}).get("sets", {}).items()}
        if name.lower() not in own | BUILT_IN_SETS:
            raise ValueError(f'unknown set "{name}"; {suggestion(name, own | BUILT_IN_SETS)}')
        return {**given, "values": own.get(name.lower()) or BUILT_IN_SETS[name.lower()]()}

    def expected(self) -> str:
        return f"{self.column} in {self.set}" if self.set else f"{self.column} in ({listing(self.values)})"

    def test(self, scope: Scope) -> RowTest:
        column = scope.rows.column(self.column)
        listed = sql.is_in(column.sql, choices(self.values, column, scope.table.zone))
        return RowTest(sql.negate(listed), sql.not_null(column.sql), [column])


class ForbiddenValues(RowCheck):
    """The value is none of `values`."""

    kind = "forbidden_values"
    takes_pattern = True
    dimension = "validity"

    column: Text
    values: Values = Field(min_length=1, description="An unquoted `null` is ignored.")

    def expected(self) -> str:
        return f"{self.column} not in ({listing(self.values)})"

    def written_values(self) -> tuple[str, ...]:
        return self.values

    def test(self, scope: Scope) -> RowTest:
        column = scope.rows.column(self.column)
        listed = sql.is_in(column.sql, choices(self.values, column, scope.table.zone))
        return RowTest(listed, sql.not_null(column.sql), [column])


class Range(Bounds, RowCheck):
    """The value is within the bounds, both included. NaN is outside any range."""

    kind = "range"
    takes_pattern = True
    compares_order = True
    dimension = "validity"

    column: Text

    def expected(self) -> str:
        return self.describe(self.column)

    def test(self, scope: Scope) -> RowTest:
        column = scope.rows.column(self.column)
        return RowTest(self.outside(column, scope.table.zone), sql.not_null(column.sql), [column])
