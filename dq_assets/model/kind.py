"""The base class of every kind of check, with the traits by which other modules tell kinds apart."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar, Literal, Self

from dq_assets.model.columns.selectors import is_pattern
from dq_assets.model.fingerprint import fingerprint
from dq_assets.model.queries.user_sql import UserSql
from dq_assets.model.records.symptom import Symptom
from dq_assets.model.user_code import UserCode
from dq_assets.model.values import Strict

Dimension = Literal["completeness", "validity", "uniqueness", "consistency", "timeliness"]
Extent = Literal["batch", "partition", "table"]


class Check(Strict, ABC):
    """A kind of check with its options. A subclass's docstring and fields go into docs/kinds.md and the JSON Schema."""

    kind: ClassVar[str]
    dimension: ClassVar[Dimension]
    # The field that `kind: value` sets.
    shorthand: ClassVar[str | None] = None
    # Whether a rule file may name the kind. The others are made only from contracts.
    writable: ClassVar[bool] = True
    # What a failure is a sign of, where the dimension does not say.
    symptom: ClassVar[Symptom | None] = None
    # Set if the columns identify a row. The rule of the lowest rank gives the table its key.
    key_rank: ClassVar[int | None] = None
    # Whether its message or figures can hold a value of a column that it reads, as a maximum does and a count does
    # not. The audit then leaves them out for a column under `pii:`.
    reports_values: ClassVar[bool] = True
    # Whether it judges the published table on a schedule, and never a batch.
    scheduled: ClassVar[bool] = False
    # Whether it judges by the table's history.
    statistical: ClassVar[bool] = False
    # Whether its verdict depends on the table's `segments`.
    reads_segments: ClassVar[bool] = False
    # Whether its verdict belongs to no partition, as that on a schema does.
    about_whole_table: ClassVar[bool] = False
    # Whether it states a limit on lateness, which reports measure as a service level.
    is_promise: ClassVar[bool] = False
    # Whether the columns that it names declare the table's schema.
    declares_columns: ClassVar[bool] = False
    # Whether its column may be a pattern, so that it judges each column that matches.
    takes_pattern: ClassVar[bool] = False
    # Whether it judges each of its `columns` by itself, and not all as one key.
    lists_columns: ClassVar[bool] = False
    # Whether it groups rows by day, and so reads the column of `Scope.dated_by`.
    groups_by_day: ClassVar[bool] = False
    # Whether it passes or fails each row by itself.
    judges_rows: ClassVar[bool] = False
    # Whether a row can fail for want of another row, so that adding rows can mend a failure, and quarantine cause one.
    needs_other_rows: ClassVar[bool] = False
    # Whether it judges how values are written, so that a text file's `1.50` must not be read as a number.
    judges_spelling: ClassVar[bool] = False
    # Whether it judges an unpartitioned table whole, and not just its new rows.
    judges_whole_table: ClassVar[bool] = False
    # Whether it judges the write itself, once, however many partitions that touches.
    judges_write: ClassVar[bool] = False
    # Why a rule of this kind takes no `by`, where its other traits do not say, and what to do instead.
    no_groups: ClassVar[str | None] = None
    # Whether it also judges, as one more group, the rows whose partition column is NULL.
    judges_undated: ClassVar[bool] = True
    # Whether a failure means that data is late, that the table is gone, that rows were lost, or that a column broke.
    judges_freshness: ClassVar[bool] = False
    judges_availability: ClassVar[bool] = False
    judges_row_loss: ClassVar[bool] = False
    judges_schema_break: ClassVar[bool] = False

    @abstractmethod
    def expected(self) -> str:
        """Describe what is true when the check passes, such as `amount >= 0`."""

    def column_names(self) -> tuple[str, ...]:
        """Return the columns that the options name, outside SQL."""
        one = getattr(self, "column", None)
        return (one,) if one else tuple(getattr(self, "columns", None) or ())

    def has_pattern(self) -> bool:
        """Return whether it names its columns by a pattern. In a key of several columns, `*` is part of a name."""
        names = self.column_names() if self.takes_pattern else ()
        return (self.lists_columns or len(names) == 1) and any(map(is_pattern, names))

    def on_columns(self, names: tuple[str, ...]) -> Self:
        """Return the same check on other columns. It is for the kinds that take a pattern."""
        return self.model_copy(update={"column": names[0]} if hasattr(self, "column") else {"columns": names})

    def sequence(self) -> tuple[str, ...]:
        """For a kind that `needs_other_rows`: return the columns of a key, and then the one that orders its rows."""
        return ()

    def user_sql(self) -> list[UserSql]:
        return [value for value in vars(self).values() if isinstance(value, UserSql)]

    def user_code(self) -> list[UserCode]:
        return [value for value in vars(self).values() if isinstance(value, UserCode)]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the kind and every option."""
        return fingerprint(self.kind, self)

    def identity(self) -> list[str]:
        """Return what, besides its columns, goes into a rule's derived id. Thresholds never do."""
        return [written.normalized for written in self.user_sql()]

    def tables(self) -> list[str]:
        """Return the names of the other tables that the check reads."""
        return [name for written in self.user_sql() for name in written.tables()]

    def takes_where(self) -> bool:
        """Return whether a `where` filter can change the verdict."""
        return not (self.about_whole_table and (self.judges_write or self.scheduled))

    @classmethod
    def why_no_groups(cls) -> str | None:
        """Return why the shared option `by` is refused, or None if the kind can be judged for each group."""
        if cls.judges_write or cls.about_whole_table:
            return "it judges the table or the write as a whole, and no group of rows; remove by"
        return cls.no_groups

    def own_groups(self) -> tuple[str, ...]:
        """Return the columns of an option that stands for the shared `by`, in a kind where that key is taken."""
        return ()

    def own_scope(self) -> Extent | None:
        """Return the only `scope` that the check can have, or None if it takes any."""
        if self.judges_write or self.scheduled:
            return "table" if self.about_whole_table else "batch"
        return None

    def extent(self, *, partitioned: bool) -> Extent:
        """Return which rows the check judges when the rule gives no `scope`."""
        return "batch"

    def written_values(self) -> tuple[str, ...]:
        """Return the cell values that are written in the rule itself, and so need no mask."""
        return ()
