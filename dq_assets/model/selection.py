"""Says which of a schema's columns a rule judges, if it has a pattern or `if_present`."""

import pyarrow as pa

from dq_assets.model.columns.schema_changes import drift
from dq_assets.model.columns.selectors import is_pattern, is_present
from dq_assets.model.queries.relation import has_columns
from dq_assets.model.table import Rule


def columns_in(rule: Rule, schema: pa.Schema) -> tuple[str, ...]:
    """Return the columns that a rule which `selects_columns` judges in this schema. With none it does not apply."""
    names = rule.check.column_names() if rule.has_pattern or rule.check.lists_columns else ()
    if rule.if_present and not all(is_present(one, schema) for one in rule.columns_needed if one not in names):
        return ()
    found: list[str] = []
    for name in names:
        if is_pattern(name) and (not has_columns(schema, [name]) or name.lower() in map(str.lower, schema.names)):
            found += rule.column_filter.matching(name, schema)
        elif is_present(name, schema):
            found.append(name)
    return tuple({name.lower(): name for name in found}.values()) if names else rule.columns_needed


def columns_lost(rule: Rule, before: pa.Schema, now: pa.Schema) -> list[str]:
    """Return the columns whose drop, rename or new type takes them, or the whole rule, out of the selection."""
    judged = columns_in(rule, before) if rule.selects_columns else ()
    if not judged:
        return []
    if rule.if_present:
        needed = (name for name in rule.columns_needed if is_present(name, before))
        if absent := [name for name in needed if not is_present(name, now)]:
            return list(dict.fromkeys([*absent, *(name for name in judged if not is_present(name, now))]))
    kept = {name.lower() for name in columns_in(rule, now)}
    kept |= {change.column.lower() for change in drift(before, now) if not change.breaks}
    return [name for name in judged if name.lower() not in kept]
