"""Imports checks that are written in SodaCL, the language of Soda 3."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dq_assets.model.errors import Place, RuleError
from dq_assets.rules.files.yaml_reader import read_yaml
from dq_assets.rules.importers.base import Imported, LeftOut
from dq_assets.rules.importers.soda.checks_file import ChecksFile, Scan, is_checks_file, is_contract


class SodaImporter:
    def __init__(self) -> None:
        self._scan = Scan()

    def gather(self, paths: Iterable[Path]) -> None:
        """Collect `configurations for` from all the files of an import, since a scan shares them among its files."""
        for path in paths:
            with suppress(OSError, RuleError):  # `read` reports these
                if path.suffix.lower() != ".json" and b"configurations for" in path.read_bytes():
                    for document in filter(is_checks_file, read_yaml(path, str(path))):
                        for dataset, body in ChecksFile(document, str(path), None, self._scan).configurations():
                            self._scan.configurations[dataset].append(body)

    def read(self, path: Path, table: str | None) -> list[Imported]:
        found = []
        for document in read_yaml(path, str(path)):
            if is_checks_file(document):
                found.append(ChecksFile(document, str(path), table, self._scan).convert())
            elif is_contract(document):
                why = 'it is a Soda contract; only SodaCL, with "checks for TABLE:", is read'
                found.append(Imported(left_out=[LeftOut(Place(str(path), document.line), "the whole file", why)]))
        return found
