"""Lists a table's columns as they were last audited, each with the rules that check it."""

from dataclasses import dataclass

from dq_assets.model.columns.types import type_name
from dq_assets.model.privacy.pii import overlaps
from dq_assets.model.selection import columns_in
from dq_assets.model.table import Rule, TableSpec
from dq_assets.store.states import TableState


@dataclass(frozen=True)
class CheckedColumn:
    name: str
    type: str
    is_pii: bool
    rules: tuple[Rule, ...]


def table_columns(table: TableSpec, state: TableState) -> list[CheckedColumn]:
    """Return the table's columns, or an empty list if the table has not been audited yet."""
    schema = state.seen_schema
    if schema is None:
        return []
    checked = [
        (rule, columns_in(rule, schema) if rule.has_pattern else rule.check.column_names()) for rule in table.rules
    ]
    return [
        CheckedColumn(
            field.name,
            type_name(field.type),
            table.is_pii(field.name),
            tuple(rule for rule, names in checked if overlaps(field.name, names)),
        )
        for field in schema
    ]
