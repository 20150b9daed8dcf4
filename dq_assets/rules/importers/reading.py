"""Finds other tools' files and hands each to the importer that recognises it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from dq_assets.model.errors import DqError, Place, Problem, RuleError
from dq_assets.rules.importers.base import Imported, Importer, LeftOut
from dq_assets.rules.importers.dbt import DbtImporter
from dq_assets.rules.importers.dbt.project import PROJECT_FILE
from dq_assets.rules.importers.gx import GxImporter
from dq_assets.rules.importers.soda import SodaImporter

# What the tools generate or download; none of it is the team's own tests.
_NOT_SOURCES = {"target", "dbt_packages", "dbt_modules", "uncommitted", "node_modules", "venv", "logs"}
_EXPECTED = "an expectation suite, a SodaCL file, or dbt's schema file or manifest"


def read_paths(
    paths: Sequence[Path], importers: Mapping[str, Callable[[], Importer]], table: str | None
) -> list[tuple[Place, Imported]]:
    """Import the files at these paths. A named file must be recognised, but one found in a folder may be skipped."""
    paths = [path.parent if path.name == PROJECT_FILE and path.is_file() else path for path in paths]
    if table and "*" not in table and (folder := next(filter(Path.is_dir, paths), None)):
        raise DqError(f"--table would give everything in {folder} one name; name that table's files instead")
    files: dict[Path, tuple[Path, bool]] = {}
    for path in paths:
        files |= (
            {file.resolve(): (file, False) for file in _walk(path)} if path.is_dir() else {path.resolve(): (path, True)}
        )
    found, readers = [], [make() for make in importers.values()]
    for soda in (reader for reader in readers if isinstance(reader, SodaImporter)):
        soda.gather(file for file, _ in files.values())
    for file, named in files.values():
        place = Place(str(file))
        if not named and file.suffix.lower() == ".sql":
            found.append(_skipped(place, "a singular dbt test", "it is a Jinja template; write it as a sql check"))
            continue
        try:
            read = next(filter(None, (reader.read(file, table) for reader in readers)), [])
            converted = [(place, imported) for imported in read]
        except RuleError as error:
            # Without its project's settings, every test might get the wrong severity.
            if named or any(Path(problem.place.file).name == PROJECT_FILE for problem in error.problems):
                raise
            converted = [_skipped(problem.place, "the whole file", problem.message) for problem in error.problems]
        if named and not converted:
            tools = " or ".join(sorted(importers, reverse=True))
            message = f"this is no {tools} file with tests; give {_EXPECTED}"
            raise RuleError([Problem(place, message)])
        found += converted
    return found


def _skipped(place: Place, what: str, why: str) -> tuple[Place, Imported]:
    return place, Imported(left_out=[LeftOut(place, what, why)])


def _walk(root: Path) -> Iterator[Path]:
    for folder, children, names in os.walk(root):
        children[:] = sorted(name for name in children if not name.startswith(".") and name not in _NOT_SOURCES)
        suffixes = (".yml", ".yaml", ".json", *([".sql"] if "tests" in Path(folder).relative_to(root).parts else []))
        yield from (Path(folder, name) for name in sorted(names) if name.lower().endswith(suffixes) and name[0] != ".")


IMPORTERS: dict[str, Callable[[], Importer]] = {"dbt": DbtImporter, "gx": GxImporter, "soda": SodaImporter}
