"""Checks that a value is present: `not_null` and `not_blank`."""

from pydantic import AliasChoices, Field
from sqlglot import exp

from dq_assets.checks.rows.text import as_text
from dq_assets.model import sql
from dq_assets.model.check import RowCheck, RowTest
from dq_assets.model.columns.types import is_text
from dq_assets.model.scope import Scope
from dq_assets.model.values import Columns, listing


class NotNull(RowCheck):
    """None of the columns is NULL or NaN. With several columns, the result's details give a count for each."""

    kind = "not_null"
    symptom = "nulls"
    own_nulls = "fail"
    dimension = "completeness"
    shorthand = "columns"
    takes_pattern = True
    lists_columns = True

    columns: Columns = Field(validation_alias=AliasChoices("columns", "column"))

    def expected(self) -> str:
        return f"{listing(self.columns)} not null"

    def test(self, scope: Scope) -> RowTest:
        columns = scope.rows.columns(self.columns)
        missing = {column.name: column.is_missing for column in columns}
        return RowTest(sql.any_of(*missing.values()), columns=columns, parts=missing if len(missing) > 1 else {})


class NotBlank(NotNull):
    """None of the columns is NULL, empty or only white space."""

    kind = "not_blank"

    def expected(self) -> str:
        return f"{listing(self.columns)} not blank"

    def test(self, scope: Scope) -> RowTest:
        columns = scope.rows.columns(self.columns)
        # Not TRIM: engines disagree on what it removes.
        white = sql.literal(r"\A[\s\x0B\x85\p{Z}]*\z")
        blank = [exp.RegexpLike(this=as_text(c), expression=white.copy()) for c in columns if is_text(c.type)]
        return RowTest(sql.any_of(*(column.is_missing for column in columns), *blank), columns=columns)
