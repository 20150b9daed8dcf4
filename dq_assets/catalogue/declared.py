"""The columns that a table's `schema` rules name."""

import pyarrow as pa

from dq_assets.checks.schema import Schema
from dq_assets.model.table import TableSpec


def declared_schema(table: TableSpec) -> pa.Schema | None:
    """A column with no one type has the null type. None if no rule names a column."""
    fields: dict[str, pa.Field] = {}
    for check in (rule.check for rule in table.rules if isinstance(rule.check, Schema)):
        types = check.declared()
        for name in check.columns:
            type_ = types[name].arrow if name in types else None
            if type_ is not None or name.lower() not in fields:
                fields[name.lower()] = pa.field(name, pa.null() if type_ is None else type_)
    return pa.schema(list(fields.values())) if fields else None
