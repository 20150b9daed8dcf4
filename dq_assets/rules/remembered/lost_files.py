"""Compares the rule files with what the store remembers, to find the tables that have lost one."""

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dq_assets.model.errors import Place, Problem
from dq_assets.model.names import TableName
from dq_assets.model.records.description import DescribingFile, Description
from dq_assets.model.table import TableSpec
from dq_assets.rules.patterns.pattern import PatternDraft
from dq_assets.rules.remembered.descriptions import describing_files, own_files
from dq_assets.rules.remembered.lost_patterns import lost_patterns, lost_rules
from dq_assets.rules.settings.project import SETTINGS_FILE


@dataclass(frozen=True)
class Closure:
    """The reasons why a table is closed, though the files that still name it may be valid."""

    problems: list[Problem]
    # Those that are gone or describe other tables, as opposed to those that cannot be read.
    lost_files: list[str]


@dataclass(frozen=True)
class LoadedFiles:
    """The rule files that one process loads."""

    base: Path
    roots: Sequence[Path]
    paths: Collection[str]
    # If its code location has only some domains.
    domains: Collection[str] | None
    patterns: Sequence[PatternDraft] = ()

    def own(
        self, stored: Mapping[TableName, Description], tables: Mapping[TableName, TableSpec]
    ) -> dict[TableName, Description]:
        """Return the stored descriptions, without those of tables whose files only other processes load.

        A checkout in another folder is the same project if it has any file or table in common with it.
        """
        described = {key for key, table in tables.items() if table.is_described}
        patterns = {(pattern.place.file, pattern.match) for pattern in self.patterns}
        projects = {"", str(self.base)} | {
            one.project
            for key, one in stored.items()
            if key in described
            or not self.paths
            or any(file.path in self.paths or (file.path, file.match) in patterns for file in one.files)
        }
        return {
            key: one
            for key, one in stored.items()
            if key in described or (one.project in projects and self._would_load(one))
        }

    def _would_load(self, description: Description) -> bool:
        files = [self.base / path for path in description.own_paths or description.paths]
        if self.domains is not None and description.options.get("domain") not in self.domains:
            return any(os.path.isdir(file.parent) for file in files)  # noqa: PTH112 - never raises
        # In the folder where it was described, a root that dq.yaml no longer lists is as good as deleted.
        same_folder = description.project == str(self.base)
        if same_folder or self.base / SETTINGS_FILE in files:
            return True
        return any(file.is_relative_to(root) for file in files for root in self.roots or [self.base])

    def closures(
        self,
        remembered: Mapping[TableName, Description],
        tables: Mapping[TableName, TableSpec],
        broken: Mapping[str, list[Problem]],
    ) -> dict[TableName, Closure]:
        """Return the tables to close because they lost a file. `broken` has the problems of each broken file."""
        found = {}
        for key, description in remembered.items():
            table = tables.get(key)
            lost = self._lost(description, table)
            lost = [] if lost and _was_misspelling(description, tables) else lost
            patterns = lost_patterns(description, table, self.patterns, broken)
            if not lost and not patterns:
                continue
            gone = lost_rules(description, table)
            # A table's own file may be what made a pattern select it.
            inherited = any(gone.intersection(file.blocking) for file in description.files if file.match)
            weakened = inherited or _is_weakened(description, table) or has_lost_pii(description, table)
            needed = [file for file in lost if file.blocking or weakened] + (patterns if gone or weakened else [])
            needed = [file for file in needed if file.path not in broken]
            problems = [problem for file in lost + patterns for problem in broken.get(file.path, ())]
            if problems or needed:
                problems += [self._problem(description.name, file) for file in needed]
                found[key] = Closure(problems, list(dict.fromkeys(file.path for file in needed)))
        return found

    def _lost(self, description: Description, table: TableSpec | None) -> list[DescribingFile]:
        """Return the files that described the table and no longer do, leaving out those that were only moved."""
        present = own_files(table) if table else ()
        gone = [file for file in description.files if not file.match and file.path not in present]
        now = describing_files(table) if table and gone else ()
        return [file for file in gone if not self._has_moved(file, description, now)]

    def _has_moved(self, file: DescribingFile, description: Description, now: Sequence[DescribingFile]) -> bool:
        ids = {id_ for one in now for id_ in (_taken_over(one, file, description) if one.match else one.rules)}
        if file.rules and set(file.blocking or file.rules) <= ids:
            return True
        # It may have been edited on the way. A new file that has nothing to do with it must not open the gate.
        for new in (one for one in now if one.path not in description.own_paths and not one.match):
            alike = Path(new.path).stem == Path(file.path).stem or bool(new.blocking) or not file.rules
            if set(new.rules) & set(file.rules) or (alike and file.path not in self.paths):
                return True
        return False

    def _problem(self, name: str, file: DescribingFile) -> Problem:
        path = file.path
        if file.match:
            names = ", ".join(file.match)
            return Problem(
                Place(path),
                f'{name} is closed: it had rules through the pattern "{names}" here, which is gone or no longer '
                f"selects it; put it back, or run: dq retire {shlex.quote(file.match[0])} --rules --reason TEXT",
            )
        if path in self.paths:
            what, fix = "no longer describes it", "correct the file"
        else:
            what, fix = "is gone or no longer loaded", "put it back"
        return Problem(
            Place(path),
            f"{name} is closed: its blocking rules or pii columns need this file, which {what}; "
            f"{fix}, or run: dq retire {name} --rules --reason TEXT",
        )


def _taken_over(pattern: DescribingFile, lost: DescribingFile, description: Description) -> set[str]:
    """Return the ids of the lost file's rules that a pattern gives now. Not one that the file had replaced."""
    ids = set(pattern.blocking if lost.blocking else pattern.rules)
    before = [one for one in description.files if (one.path, one.match) == (pattern.path, pattern.match)]
    return ids.intersection(id_ for one in before for id_ in one.rules) if before else ids


def _was_misspelling(description: Description, tables: Mapping[TableName, TableSpec]) -> bool:
    """Return whether the name was a typo: the table that it replaced in its file is described there again."""
    displaced = (tables[key] for key in map(TableName, description.displaced) if key in tables)
    return any(description.own_paths.intersection(table.files) for table in displaced)


def _is_weakened(description: Description, table: TableSpec | None) -> bool:
    """Whether rules that are still there have stopped blocking, as when a lost file gave the table its tier."""
    now = describing_files(table) if table else ()
    harmless = {id_ for file in now for id_ in set(file.rules) - set(file.blocking)}
    return any(harmless.intersection(file.blocking) for file in description.files)


def has_lost_pii(description: Description, table: TableSpec | None) -> bool:
    """Whether a column that was under `pii:` would be shown now."""
    return any(table is None or not table.is_pii(column) for column in description.options.get("pii", ()))
