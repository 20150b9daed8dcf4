"""Refuses the options that select columns where they could not take effect."""

from collections.abc import Collection, Iterator

from dq_assets.checks import writable_kinds
from dq_assets.model.kind import Check
from dq_assets.rules.files.options import PATTERN_OPTIONS, RuleOptions


def selection_misfits(check: Check, options: RuleOptions, given: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each of the `given` options that does not fit the check, with the reason."""
    for name in sorted(PATTERN_OPTIONS.intersection(given)):
        if not check.takes_pattern:
            kinds = ", ".join(kind.kind for kind in writable_kinds().values() if kind.takes_pattern)
            yield name, f"{name} narrows a pattern of columns, which {check.kind} does not take; these do: {kinds}"
        elif not check.has_pattern():
            yield name, f'{name} narrows a pattern of columns; write one as the column, such as "*" or "*_id"'
    if not options.if_present:
        return
    written = filter(None, (options.where, *(() if check.tables() else check.user_sql())))
    if check.declares_columns:
        yield "if_present", f"{check.kind} says which columns must be present; remove if_present"
    elif not (check.column_names() or options.by or check.own_groups() or any(one.columns_needed() for one in written)):
        yield "if_present", f"this {check.kind} rule names no column outside a query; remove if_present"
