"""Loads the rule files that an author names, together with the rest of their project."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dq_assets.model.errors import DqError, Place
from dq_assets.rules.files.loader import RulebookLoader
from dq_assets.rules.rulebook import Rulebook
from dq_assets.rules.settings.project import load_settings, rule_roots


@dataclass(frozen=True)
class Selection:
    project: Path
    # The folders in which teams.yaml and runbooks are looked for.
    roots: Sequence[Path]
    rulebook: Rulebook
    # The files and folders asked about; none for everything.
    focus: Sequence[Path]
    loader: RulebookLoader
    _covered: dict[str, bool] = field(default_factory=dict, init=False, repr=False)

    def covers(self, place: Place) -> bool:
        if place.file not in self._covered:
            path = self.project / place.file
            # A file outside the roots, such as a linked contract, is part of whichever file names it.
            self._covered[place.file] = not self.focus or _inside(path, self.focus) or not _inside(path, self.roots)
        return self._covered[place.file]


def _inside(path: Path, folders: Sequence[Path]) -> bool:
    real = Path(os.path.realpath(path))
    written = Path(os.path.normpath(path))
    return any(real.is_relative_to(os.path.realpath(folder)) or written.is_relative_to(folder) for folder in folders)


def select_rules(project: Path, paths: Sequence[Path]) -> Selection:
    """Load the named files. Those of the project come with all its others, and other files with its templates."""
    project = project.resolve()
    settings = load_settings(project)
    roots = rule_roots(project, settings)
    paths = [Path(os.path.normpath(path.absolute())) for path in paths]
    if absent := [path for path in paths if not os.path.exists(path)]:  # noqa: PTH110 - never raises
        raise DqError(f"{absent[0]} does not exist; name a rule file, or a folder of them")
    if not roots and not paths and not settings.tables:
        raise DqError(f"{project} has no rules/ folder; go to a project, or name the rule files")
    paths = [path for path in paths if path.resolve() != project or not roots]
    if all(_inside(path, roots) for path in paths):
        loader = RulebookLoader(roots, project, settings)
        return Selection(project, roots, loader.load(), paths, loader)
    folders = {folder.resolve(): folder for folder in (*roots, *(p if p.is_dir() else p.parent for p in paths))}
    loader = RulebookLoader(paths, project, settings, beside=roots, inherits=False)
    return Selection(project, list(folders.values()), loader.load(), (), loader)
