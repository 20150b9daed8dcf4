"""Tells a pattern that was lost or misspelt from one that was edited, or that a table has left by changing itself."""

from collections.abc import Container, Sequence

from dq_assets.model.records.description import DescribingFile, Description
from dq_assets.model.table import TableSpec
from dq_assets.rules.patterns.pattern import PatternDraft
from dq_assets.rules.remembered.descriptions import describing_files


def lost_patterns(
    description: Description, table: TableSpec | None, patterns: Sequence[PatternDraft], broken: Container[str]
) -> list[DescribingFile]:
    """Return the patterns that covered the table, and are now neither there with the same selection, nor succeeded."""
    before = [file for file in description.files if file.match]
    if not before:
        return []
    known = [_selection(file) for file in before]
    # With the same names and `select`, only the table's own change or an `exclude` can have taken it out.
    present = [(one.place.file, one.match, one.select) for one in patterns if one.describes]
    gone = [
        one for one in before if one.path in broken or present.count(_selection(one)) < known.count(_selection(one))
    ]
    now = describing_files(table) if table and gone else ()
    new = [file for file in now if file.match and _selection(file) not in known]
    return [file for file in gone if file.path in broken or not any(_succeeds(one, file) for one in new)]


def _selection(file: DescribingFile) -> tuple[str, tuple[str, ...], str]:
    return file.path, file.match, file.select


def _succeeds(new: DescribingFile, old: DescribingFile) -> bool:
    """Whether a pattern that has begun to cover the table is the old one, moved or widened, and perhaps edited."""
    return bool(set(new.rules) & set(old.rules)) or (not old.rules and (new.path == old.path or new.match == old.match))


def lost_rules(description: Description, table: TableSpec | None) -> set[str]:
    """Return the ids of the remembered rules that the table no longer has."""
    now = {rule.id.lower() for rule in table.rules if not rule.is_default} if table else set()
    return {id_ for file in description.files for id_ in file.rules} - now
