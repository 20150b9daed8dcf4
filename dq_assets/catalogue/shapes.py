"""The shapes that a rule file may have."""

from typing import Any

from dq_assets.catalogue.drafts import TableDraft
from dq_assets.catalogue.table_file import read_table_file
from dq_assets.catalogue.validation import FileReader
from dq_assets.catalogue.yaml_reader import Map


def read_document(document: Any, reader: FileReader) -> list[TableDraft]:
    if isinstance(document, Map):
        return read_table_file(document, reader)
    reader.refuse(getattr(document, "line", 1), 'this is not a rule file; start it with "table: NAME"')
    return []
