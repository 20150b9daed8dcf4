"""Finds the tables that a lost pattern would have covered, had they been there before it was lost."""

from collections.abc import Iterator

from dq_assets.model.errors import Place
from dq_assets.model.records.description import DescribingFile, Description
from dq_assets.model.table import TableSpec
from dq_assets.rules.patterns.pattern import PatternDraft
from dq_assets.rules.patterns.selection import Narrowing, Traits
from dq_assets.rules.remembered.descriptions import description_of
from dq_assets.rules.remembered.lost_files import has_lost_pii
from dq_assets.rules.remembered.lost_patterns import lost_patterns, lost_rules
from dq_assets.rules.rulebook import Rulebook


def under_lost_patterns(rulebook: Rulebook) -> Iterator[Description]:
    """Yield a description for each open table that a lost pattern selects. Once it is saved, the table is closed.

    Only the store can tell which of these tables are new, and which were let off.
    """
    lost = _lost_patterns(rulebook)
    for key, table in rulebook.tables.items() if lost else ():
        if key in rulebook.problems or key in rulebook.described_elsewhere:
            continue
        spellings = rulebook.settings.spellings(table.name, in_project=True)
        traits = Traits(table.tier, table.domain, table.tags)
        for pattern, file, closed in lost:
            if pattern.names(spellings) and pattern.takes(traits):
                description = _as_if_covered(table, file, closed)
                has_lost = lost_rules(description, table) or has_lost_pii(description, table)
                if has_lost and lost_patterns(description, table, rulebook.patterns, ()):
                    yield description
                    break


def _lost_patterns(rulebook: Rulebook) -> list[tuple[PatternDraft, DescribingFile, Description]]:
    """Return each lost pattern once, with what is remembered of it and of one table that it has closed."""
    found = {}
    for key, paths in rulebook.lost_files.items():
        closed = rulebook.remembered[key]
        for file in lost_patterns(closed, rulebook.tables.get(key), rulebook.patterns, ()):
            if file.path in paths:
                # Tables may have dropped different rules of it.
                own_ids = tuple(id_.removeprefix(closed.name.lower()) for id_ in file.rules)
                found[file.path, file.match, file.narrowing, own_ids] = file, closed
    return [
        (PatternDraft.of(file.match, Place(file.path), narrowing=Narrowing.from_json(file.narrowing)), file, closed)
        for file, closed in found.values()
    ]


def _as_if_covered(table: TableSpec, file: DescribingFile, closed: Description) -> Description:
    def renamed(ids: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(table.name.lower() + id_.removeprefix(closed.name.lower()) for id_ in ids)

    own = description_of(table, closed.project, ())
    inherited = file.model_copy(update={"rules": renamed(file.rules), "blocking": renamed(file.blocking)})
    # A pattern with no rules may have closed its tables for their pii columns.
    pii = {} if file.rules else {"pii": list(dict.fromkeys([*table.pii, *closed.options.get("pii", ())]))}
    options = own.options | {key: value for key, value in pii.items() if value}
    return own.model_copy(update={"files": (*own.files, inherited), "options": options})
