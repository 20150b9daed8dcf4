"""Checks on the length and pattern of text."""

import re
from typing import Annotated, Literal, Self

import pyarrow as pa
from pydantic import AfterValidator, Field, model_validator
from sqlglot import exp

from dq_assets.checks.bounds import CountBounds
from dq_assets.model import sql
from dq_assets.model.check import RowCheck, RowTest
from dq_assets.model.columns.types import is_exact_number, is_text, sql_type, storable, type_name
from dq_assets.model.errors import DataError
from dq_assets.model.queries import elements
from dq_assets.model.queries.relation import Column
from dq_assets.model.scope import Scope
from dq_assets.model.values import AnyCase, Text

_LEAP_YEAR = r"(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)"
_LABEL = r"[\p{L}\p{N}](?:[\p{L}\p{N}-]*[\p{L}\p{N}])?"
_ATOM = r"[\p{L}\p{N}!#$%&'*+/=?^_`{|}~-]+"
FORMATS = {
    "uuid": r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "email": rf"{_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL})+",
    "iso_date": r"\d{4}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
    rf"|{_LEAP_YEAR}-02-29",
}


def as_text(column: Column) -> exp.Expr:
    """Return the column cast to text, or raise DataError for a type that engines would format differently."""
    # Text is cast too, at no cost: an engine reports a UUID column as text, and has no text functions for it.
    if any(test(column.type) for test in (is_text, is_exact_number, pa.types.is_date, pa.types.is_null)):
        return sql.cast(column.sql, sql_type(pa.string()))
    raise DataError(f'"{column.name}" is {type_name(column.type)}, not text; use range or expression for it')


def portable_regex(pattern: str) -> str:
    """Accept only what means the same on every engine: RE2's syntax, without POSIX classes."""
    if re.search(r"\[:\^?[a-z]+:\]", pattern):
        raise ValueError(r"classes like [[:alpha:]] differ between engines; write [A-Za-z] or \p{L}")
    import pyarrow.compute as pc  # slow to import, and most rules have no pattern

    try:
        pc.match_substring_regex(pa.nulls(1, pa.string()), pattern)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{error}; RE2 syntax is accepted, which has no look-around or back-references") from None
    return pattern


class Length(CountBounds, RowCheck):
    """The number of characters, or of a list's or a map's elements, is within the bounds."""

    kind = "length"
    takes_pattern = True
    dimension = "validity"
    judges_spelling = True

    column: Text

    def expected(self) -> str:
        return self.describe(f"length({self.column})")

    def test(self, scope: Scope) -> RowTest:
        column = scope.rows.column(self.column)
        length = Column(column.name, pa.int64(), _length(column))
        return RowTest(self.outside(length, scope.table.zone), sql.not_null(column.sql), [column])


def _length(column: Column) -> exp.Expr:
    if pa.types.is_map(column.type):
        return elements.length(sql.call("map_keys", column.sql))
    return elements.length(column.sql) if pa.types.is_list(storable(column.type)) else exp.Length(this=as_text(column))


class Matches(RowCheck):
    """The whole value matches the `regex`, or has the named `format`."""

    kind = "matches"
    takes_pattern = True
    dimension = "validity"
    judges_spelling = True

    column: Text
    regex: Annotated[Text, AfterValidator(portable_regex)] | None = Field(None, description="In RE2 syntax.")
    format: Annotated[Literal["uuid", "email", "iso_date", "json"], AnyCase] | None = None
    anywhere: bool = Field(False, description="A match in any part of the value is enough.")

    @model_validator(mode="after")
    def _one_pattern(self) -> Self:
        if (self.regex is None) == (self.format is None):
            raise ValueError("give either regex or format")
        if self.format == "json" and self.anywhere:
            raise ValueError("format: json is about the whole value; remove anywhere")
        return self

    def expected(self) -> str:
        return f"{self.column} {'contains' if self.anywhere else 'matches'} {self.format or self.regex}"

    def test(self, scope: Scope) -> RowTest:
        column = scope.rows.column(self.column)
        if self.format == "json":
            return RowTest(sql.negate(elements.is_json(as_text(column))), sql.not_null(column.sql), [column])
        pattern = FORMATS[self.format] if self.format else str(self.regex)
        # Unlike $, \z does not match before a final newline on any engine.
        matches = _found(pattern if self.anywhere else rf"\A(?:{pattern})\z", column)
        return RowTest(sql.negate(matches), sql.not_null(column.sql), [column])


class ForbiddenPattern(RowCheck):
    """No part of the value matches the `regex`."""

    kind = "forbidden_pattern"
    takes_pattern = True
    dimension = "validity"
    judges_spelling = True

    column: Text
    regex: Annotated[Text, AfterValidator(portable_regex)] = Field(description="In RE2 syntax.")

    def expected(self) -> str:
        return f"{self.column} does not contain {self.regex}"

    def test(self, scope: Scope) -> RowTest:
        column = scope.rows.column(self.column)
        return RowTest(_found(self.regex, column), sql.not_null(column.sql), [column])


def _found(pattern: str, column: Column) -> exp.Expr:
    return exp.RegexpLike(this=as_text(column).copy(), expression=sql.literal(pattern))
