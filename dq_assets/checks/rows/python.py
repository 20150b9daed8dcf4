"""Checks written in Python. They run inside the engine's scan, on one Arrow batch at a time."""

import traceback
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, Field, ValidationError

from dq_assets.model import sql
from dq_assets.model.check import RowCheck, RowTest
from dq_assets.model.errors import DataError
from dq_assets.model.queries.relation import RowFunction
from dq_assets.model.scope import Scope
from dq_assets.model.user_code import Code, UserCode
from dq_assets.model.values import Columns

_SAMPLED_COLUMNS = 12


class _PythonCheck(RowCheck):
    reads_key = True
    no_elements = "the code is given whole rows; name the list itself"

    columns: Columns | None = Field(None, description="The columns that it is given; by default all.")

    @property
    def code(self) -> UserCode:
        return self.user_code()[0]

    @abstractmethod
    def judge_with(self, loaded: Any) -> Callable[[pa.RecordBatch], Any]: ...

    def identity(self) -> list[str]:
        return [str(self.code)]

    def expected(self) -> str:
        return f"accepted by {self.code}"

    def test(self, scope: Scope) -> RowTest:
        columns = scope.rows.columns(self.columns or scope.rows.schema.names)
        judge = self.judge_with(self.code.load())

        def accepts(batch: pa.RecordBatch) -> pa.Array:
            try:
                given = judge(batch)
                mask = given if isinstance(given, pa.Array | pa.ChunkedArray) else pa.array(given, from_pandas=True)
            except Exception as error:  # its message could quote a cell
                frame = traceback.extract_tb(error.__traceback__)[-1]
                raise DataError(
                    f"{self.code} raised {type(error).__name__} at {frame.filename}:{frame.lineno}"
                ) from None
            if len(mask) != len(batch) or mask.type not in (pa.bool_(), pa.null()):
                raise DataError(
                    f"{self.code} must return one boolean a row, not {len(mask)} of {mask.type} for {len(batch)}"
                )
            return mask.cast(pa.bool_())

        accepted = RowFunction(columns, accepts).call()
        return RowTest(sql.negate(accepted), sql.not_null(accepted), columns[:_SAMPLED_COLUMNS])


class PythonFunction(_PythonCheck):
    """The function takes an Arrow record batch and returns one boolean for each row. Rows that it accepts pass."""

    kind = "python"
    dimension = "validity"
    shorthand = "function"

    function: Code = Field(description="`package.module:name`, installed or beside the rules.")

    def judge_with(self, loaded: Any) -> Callable[[pa.RecordBatch], Any]:
        if not callable(loaded):
            raise DataError(f"{self.code} is not a function")
        return loaded  # type: ignore[no-any-return]


class PydanticModel(_PythonCheck):
    """The Pydantic model accepts the row."""

    kind = "model"
    own_nulls = "value"
    dimension = "validity"
    shorthand = "model"

    model: Code = Field(description="`package.module:Name`, installed or beside the rules.")

    def judge_with(self, loaded: Any) -> Callable[[pa.RecordBatch], Any]:
        if not (isinstance(loaded, type) and issubclass(loaded, BaseModel)):
            raise DataError(f"{self.code} is not a Pydantic model")

        def valid(row: dict[str, Any]) -> bool:
            try:
                loaded.model_validate(row)
            except ValidationError:
                return False
            return True

        return lambda batch: [valid(row) for row in batch.to_pylist()]
