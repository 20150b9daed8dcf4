"""Values that must be there."""

from pydantic import AliasChoices, Field

from dq_assets.model import sql
from dq_assets.model.check import RowCheck, RowTest
from dq_assets.model.scope import Scope
from dq_assets.model.values import Columns, listing


class NotNull(RowCheck):
    """None of the columns is NULL or NaN. With several, the details give a count for each."""

    kind = "not_null"
    dimension = "completeness"
    shorthand = "columns"

    columns: Columns = Field(validation_alias=AliasChoices("columns", "column"))

    def expected(self) -> str:
        return f"{listing(self.columns)} not null"

    def test(self, scope: Scope) -> RowTest:
        columns = scope.rows.columns(self.columns)
        missing = {column.name: sql.any_of(sql.is_null(column.sql), column.is_nan) for column in columns}
        return RowTest(sql.any_of(*missing.values()), columns=columns, parts=missing if len(missing) > 1 else {})
