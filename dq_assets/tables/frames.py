"""Arrow, pandas and Spark frames as relations."""

from collections import Counter
from typing import Any

import pyarrow as pa

from dq_assets.engines.base import Engine
from dq_assets.model import sql
from dq_assets.model.errors import DataError
from dq_assets.model.relation import Frame, Relation, SparkFrame, leaf


def is_pandas(data: object) -> bool:
    return _is_frame_of("pandas", data)


def is_spark(data: object) -> bool:
    return _is_frame_of("pyspark.sql", data)


def _is_frame_of(package: str, data: object) -> bool:
    return any(base.__module__.startswith(package) and base.__name__ == "DataFrame" for base in type(data).__mro__)


def open_spark_frame(name: str, data: Any, engine: Engine) -> Relation:
    """It is evaluated here and never again, since a second evaluation could give other rows."""
    return engine.materialize(name, sql.select(source=leaf(SparkFrame(sql.table(name), data))))


def open_frame(name: str, data: Any) -> Relation:
    table = _to_arrow(name, data)
    require_distinct_names(name, table.column_names)
    return Relation(name, leaf(Frame(sql.table(name), table)), table.schema)


def require_distinct_names(table: str, names: list[str]) -> None:
    if not names:
        raise DataError(f"the data for {table} has no columns; an empty batch still needs its schema")
    if repeated := [name for name, times in Counter(name.lower() for name in names).items() if times > 1]:
        raise DataError(f'the data for {table} has two columns named "{repeated[0]}", ignoring case; rename one')


def _to_arrow(name: str, data: Any) -> pa.Table:
    if not is_pandas(data):
        if not hasattr(data, "__arrow_c_stream__") and not isinstance(data, pa.RecordBatch):
            raise DataError(
                f"the data for {name} is a {type(data).__name__}; give a path, or an Arrow, pandas or Spark frame"
            )
        return data if isinstance(data, pa.Table) else pa.table(data)
    require_distinct_names(name, [str(column) for column in data.columns])
    # A named index is data; an unnamed one is just row numbers.
    named = [level for level in data.index.names if level is not None and level not in data.columns]
    columns = {}
    for column, values in (data.reset_index(level=named) if named else data).items():
        try:
            columns[str(column)] = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # its message would quote a value
            raise DataError(f'column "{column}" of the data for {name} mixes types; give it one, with astype') from None
    return pa.table(columns)
