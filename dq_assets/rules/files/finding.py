"""Finds the rule files below a project's rule folders."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dq_assets.model.errors import Place, Problem, RuleError
from dq_assets.rules.settings.project import root_domain

_NOT_RULES = {"teams", "dq", "workspace", "dagster"}


@dataclass(frozen=True)
class RuleFile:
    # Text, since making a Path of each of thousands of files costs more than looking at them.
    location: str
    # As messages name it.
    shown: str
    # The first folder below its root, which names the domain.
    folder: str | None
    # Changes when the file does.
    change_token: tuple[int, ...]

    @property
    def path(self) -> Path:
        return Path(self.location)

    @property
    def size(self) -> int:
        return self.change_token[-1] if self.change_token else 0


def rule_files(roots: Sequence[Path], base: Path) -> list[RuleFile]:
    """Return the YAML files in or below the roots, but for settings files and hidden ones."""
    files, inside_base = {}, f"{base}{os.sep}"
    for root in roots:
        for folder, names in _walk(root) if root.is_dir() else [(root.parent, [root.name])]:
            below = folder.parts[len(root.parts) :]
            domain = below[0] if below else root_domain(root, base)
            start = str(folder / "_")[:-1]
            for path in (start + name for name in names):
                files[path] = RuleFile(path, path.removeprefix(inside_base), domain, _change_token(path))
    return list(files.values())


def _change_token(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)  # noqa: PTH116 - see RuleFile.location
    except OSError:  # reading it will say what is wrong
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    def unreadable(error: OSError) -> None:
        message = f"cannot be read: {error.strerror}; check its permissions"
        raise RuleError([Problem(Place(str(error.filename)), message)])

    seen = set()
    for folder, children, names in os.walk(root, onerror=unreadable, followlinks=True):
        real = os.path.realpath(folder)
        children[:] = [] if real in seen else sorted(name for name in children if not name.startswith("."))
        found = []
        for name in [] if real in seen else sorted(names):
            stem, _, suffix = name.lower().rpartition(".")
            reserved = stem in _NOT_RULES and Path(folder) == root
            if suffix in ("yaml", "yml") and not name.startswith(".") and not reserved:
                found.append(name)
        if found:
            yield Path(folder), found
        seen.add(real)
