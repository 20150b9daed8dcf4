"""Every table with its rules, and what is wrong with the files they came from."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dq_assets.model.errors import DataError, Problem, RuleError, suggestion
from dq_assets.model.lineage import Lineage
from dq_assets.model.names import TableName
from dq_assets.model.records.description import Description
from dq_assets.model.table import QUARANTINE_SUFFIX, TableSpec
from dq_assets.rules.patterns.pattern import PatternDraft
from dq_assets.rules.settings.project import Settings
from dq_assets.rules.templates.library import Library


@dataclass(frozen=True)
class Rulebook:
    """The tables of a project. A table whose files have problems is closed: it is listed, but cannot be written."""

    settings: Settings
    tables: Mapping[TableName, TableSpec]
    # By the table that they close; under None, those of a file that could be about any table.
    problems: Mapping[TableName | None, list[Problem]] = field(default_factory=dict)

    # The contract datasets that each table links to, in lower case.
    datasets: Mapping[TableName, set[str]] = field(default_factory=dict)
    # What the store remembers of this project's tables.
    remembered: Mapping[TableName, Description] = field(default_factory=dict)
    # For each table that is closed because files with its blocking rules no longer describe it, those files.
    lost_files: Mapping[TableName, list[str]] = field(default_factory=dict)
    patterns: Sequence[PatternDraft] = ()
    templates: Library = field(default_factory=dict)
    # The mistakes in patterns and templates, which are among `problems` too if they reach a table.
    shared_problems: Sequence[Problem] = ()
    # The tables whose own files only other processes load.
    described_elsewhere: Collection[TableName] = ()

    def __iter__(self) -> Iterator[TableSpec]:
        return iter(self.tables.values())

    @cached_property
    def lineage(self) -> Lineage:
        return Lineage(self)

    def find(self, name: str) -> TableSpec | None:
        return self.tables.get(self.settings.key_of(name))

    def pii_of(self, name: str) -> tuple[str, ...]:
        """Return a table's columns under `pii:`. A quarantine has those of its table."""
        table = self.find(self.settings.key_of(name).removesuffix(QUARANTINE_SUFFIX))
        return table.pii if table else ()

    def problems_of(self, name: str) -> list[Problem]:
        return [*self.problems.get(self.settings.key_of(name), []), *self.problems.get(None, [])]

    def known(self, name: str) -> TableSpec:
        """Return the table even if its files have problems, or raise an error if there is no such table."""
        if table := self.find(name):
            return table
        if None in self.problems:
            raise RuleError(self.problems[None])
        hint = suggestion(name, [table.name for table in self], most_listed=10)
        raise DataError(f'unknown table "{name}"; {hint} To add it, write a file under rules/ with "table: {name}".')

    def usable(self, name: str) -> TableSpec:
        """Return the table, or raise RuleError if its files have problems, since some of its rules may be missing."""
        table = self.known(name)
        if problems := self.problems_of(name):
            raise RuleError(problems)
        return table

    def all_problems(self) -> list[Problem]:
        return sorted({problem for problems in (*self.problems.values(), self.shared_problems) for problem in problems})

    def require_sound(self) -> None:
        """Raise RuleError if any rule file has a problem."""
        if self.problems or self.shared_problems:
            raise RuleError(self.all_problems())
