"""Imports checks that are written in SodaCL, the language of Soda 3."""

from pathlib import Path

from dq_assets.model.errors import Place
from dq_assets.rules.files.yaml_reader import read_yaml
from dq_assets.rules.importers.base import Imported, LeftOut
from dq_assets.rules.importers.soda.checks_file import ChecksFile, is_checks_file, is_contract


class SodaImporter:
    def read(self, path: Path, table: str | None) -> list[Imported]:
        found = []
        for document in read_yaml(path, str(path)):
            if is_checks_file(document):
                found.append(ChecksFile(document, str(path), table).convert())
            elif is_contract(document):
                why = 'it is a Soda contract; only SodaCL, with "checks for TABLE:", is read'
                found.append(Imported(left_out=[LeftOut(Place(str(path), document.line), "the whole file", why)]))
        return found
