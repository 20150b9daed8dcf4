"""A template's parameters, and the arguments that each type accepts."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from dq_assets.model.queries.filled import Argument, Role, is_number
from dq_assets.model.values import Abbreviable, AnyCase, Quoted, table_name
from dq_assets.rules.variables.environments import Value

ParameterType = Literal["column", "columns", "table", "number", "text", "date", "values"]
_ROLES: dict[str, Role] = {
    "column": "column",
    "columns": "column",
    "table": "table",
    "number": "number",
    "text": "text",
    "date": "date",
    "values": "any",
}


class Parameter(Abbreviable):
    type: Annotated[ParameterType, AnyCase]
    default: Value | None = Field(None, description="Without one, each use must give it.")
    example: Value | None = Field(None, description="What `dq test` uses; by default `default`, or a name's own name.")
    description: str | None = None

    @model_validator(mode="after")
    def _values_fit(self) -> Self:
        for given in (self.default, self.example):
            if given is not None and "${" not in str(given):  # a variable is checked once it is filled in
                self.argument(given)
        return self

    def argument(self, given: Any) -> Argument:
        """Return the value as an argument of this type, or raise ValueError."""
        if self.type not in ("columns", "values"):
            return Argument(self._one(given), _ROLES[self.type])
        items = given if isinstance(given, list | tuple) else [given]
        if not items:
            raise ValueError("expected at least one item")
        return Argument(tuple(map(self._one, items)), _ROLES[self.type])

    def _one(self, given: Any) -> str:
        if not isinstance(given, str):
            raise ValueError(f"expected a single value, as the type is {self.type}")
        text = str(given)
        if self.type == "number":
            if not is_number(text):
                raise ValueError(f'"{text}" is not a number; write it like 1200 or 0.5')
        elif self.type == "date":
            try:
                return date.fromisoformat(text).isoformat()
            except ValueError:
                raise ValueError(f'"{text}" is not a date; write it like 2026-05-04') from None
        elif self.type == "table":
            return table_name(text)
        elif self.type in ("column", "columns"):
            if not text.strip():
                raise ValueError("expected a column's name")
        elif self.type == "text" or isinstance(given, Quoted):
            return Quoted(text)
        return text

    def for_examples(self, name: str) -> str | tuple[str, ...] | None:
        """Return the value with which the template's examples run, or None if there is none."""
        own_name = name if self.type in ("column", "columns", "table") else None
        return next((one for one in (self.example, self.default) if one is not None), own_name)
