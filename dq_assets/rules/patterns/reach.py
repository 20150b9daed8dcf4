"""Finds the tables that patterns reach, for commands that do not read the store."""

from collections.abc import Iterable, Sequence

from dq_assets.model.names import TableName
from dq_assets.model.records.discovered import Discovered
from dq_assets.rules.patterns.pattern import PatternDraft
from dq_assets.rules.settings.project import Settings


def named_by(
    patterns: Sequence[PatternDraft], tables: Iterable[Discovered], settings: Settings
) -> dict[str, Discovered]:
    """Return the tables whose names any of the patterns matches, by key. Of two with one key, the last is kept."""
    return {
        TableName(settings.canonical(table.name)): table
        for table in tables
        if any(one.describes and one.names(settings.spellings(table.name, in_project=True)) for one in patterns)
    }
