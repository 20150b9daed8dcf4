"""Checks on keys that must not repeat, or that must exist in another table."""

from dataclasses import replace
from typing import ClassVar, Self

from pydantic import AliasChoices, Field, model_validator
from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.check import RowCheck, RowTest
from dq_assets.model.columns.casts import comparable
from dq_assets.model.queries import keys
from dq_assets.model.queries.measure import ContainedKey, UniqueKey
from dq_assets.model.scope import Scope
from dq_assets.model.values import Columns, WrittenTableName
from dq_assets.model.wording import counted


class Unique(RowCheck):
    """No two rows share the key, in the batch or among the rows that remain. Keys with a NULL part are left out."""

    kind = "unique"
    takes_pattern = True
    key_rank: ClassVar[int | None] = 2
    dimension = "uniqueness"
    shorthand = "columns"
    reads_key = True
    no_elements = "a key identifies a row, and not an element; name the list itself, or use expression"

    columns: Columns = Field(validation_alias=AliasChoices("columns", "column"))

    def expected(self) -> str:
        return f"{', '.join(self.columns)} unique"

    def test(self, scope: Scope) -> RowTest:
        key = scope.rows.columns(self.columns)
        if scope.rule.by:
            return RowTest(self._repeated_with_nulls(scope), keys.complete(key), key)
        claim = UniqueKey(scope.rows, key, scope.peers(self.columns), scope.where)
        return RowTest(claim.lookup(), keys.complete(key), key, claim)

    def _repeated_with_nulls(self, scope: Scope) -> exp.Expr:
        """Return a predicate for rows whose key repeats, within their group if there is a `by`. NULL equals NULL."""
        names = (*self.columns, *scope.rule.by)
        peers = scope.peers(names, with_nulls=True).filter(scope.where)
        return keys.repeated_with_nulls(scope.rows.columns(names), peers)


class PrimaryKey(Unique):
    """The key is unique, and no part of it is NULL."""

    kind = "primary_key"
    takes_pattern = False
    key_rank = 1
    own_nulls = "fail"

    def expected(self) -> str:
        return f"{super().expected()} and not null"

    def test(self, scope: Scope) -> RowTest:
        unique = super().test(scope)
        missing = [part.is_missing for part in unique.columns]
        return replace(unique, failing=sql.any_of(*missing, unique.failing), judged=sql.all_of())


class References(RowCheck):
    """The key exists in the other table."""

    kind = "references"
    takes_pattern = True
    symptom = "orphans"
    dimension = "consistency"
    reads_key = True

    columns: Columns = Field(validation_alias=AliasChoices("columns", "column"))
    table: WrittenTableName
    to: Columns | None = Field(None, description="The other table's columns; by default the same names.")

    @model_validator(mode="after")
    def _same_length(self) -> Self:
        if self.to and len(self.to) != len(self.columns):
            raise ValueError(
                f"to names {counted(len(self.to), 'column')} for a key of {len(self.columns)}; give one for each"
            )
        return self

    def expected(self) -> str:
        return f"{', '.join(self.columns)} in {self.table} ({', '.join(self.to or self.columns)})"

    def identity(self) -> list[str]:
        return [name.lower() for name in (self.table, *(self.to or self.columns))]

    def tables(self) -> list[str]:
        return [self.table]

    def test(self, scope: Scope) -> RowTest:
        key = scope.rows.columns(self.columns)
        parent = scope.other(self.table)
        own, theirs = zip(*map(comparable, key, parent.columns(self.to or self.columns)), strict=True)
        claim = ContainedKey(scope.unfiltered, own, parent, theirs)
        return RowTest(sql.negate(claim.lookup()), keys.complete(key), key, claim)


class UniqueWithNulls(Unique):
    """No two rows share the key, where NULL equals NULL: two rows of (1, NULL) fail."""

    kind = "unique_with_nulls"
    key_rank = None
    own_nulls = "value"

    def expected(self) -> str:
        return f"{super().expected()}, counting NULL as a value"

    def test(self, scope: Scope) -> RowTest:
        return RowTest(self._repeated_with_nulls(scope), columns=scope.rows.columns(self.columns))
