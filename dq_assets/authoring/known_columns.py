"""Finds each table's columns in given files or else in the lake, and adds those of its `schema` rules."""

from collections.abc import Mapping
from datetime import UTC
from pathlib import Path

import pyarrow as pa

from dq_assets.engines import open_engine
from dq_assets.model.columns.types import find_field
from dq_assets.model.errors import DqError
from dq_assets.model.names import TableName
from dq_assets.model.queries.relation import Relation
from dq_assets.polling.discovery import list_tables_of
from dq_assets.project.workspace import LOCAL_CATALOG, existing_source
from dq_assets.rules.rulebook import Rulebook
from dq_assets.tables.base import Source, open_for_reading
from dq_assets.tables.files.frames import open_frame
from dq_assets.tables.files.opening import declarations, declared_schema, open_data


class KnownColumns:
    def __init__(self, project: Path, rulebook: Rulebook, data: Mapping[str, str], *, offline: bool) -> None:
        self._project, self._rulebook, self._settings = project, rulebook, rulebook.settings
        self._offline = offline
        self._has_lake = bool(self._settings.sources) or (project / LOCAL_CATALOG).is_file()
        self._given = {self._settings.key_of(name): _file_schema(name, path, rulebook) for name, path in data.items()}
        self._sources: dict[str, Source | None] = {}
        self.unreached: list[str] = []
        # Only tables that the lake answered for; None where it has no such table.
        self._in_lake: dict[TableName, pa.Schema | None] = {}
        self._rows: dict[TableName, Relation | None] = {}

    def rows(self, table: str) -> Relation | None:
        """Return an empty relation with the table's columns, or None if they are not known."""
        key = self._settings.key_of(table)
        if key not in self._rows:
            spec = self._rulebook.find(table)
            name = spec.name if spec else self._settings.canonical(table)
            real = self._given[key] if key in self._given else self._ask_lake(name)
            # A declared column counts before it is published, so that it and its rules can arrive in one change.
            declared = (declared_schema(spec) if spec else None) or ()
            fields = [*(real or ()), *(f for f in declared if real is None or find_field(real, f.name) is None)]
            self._rows[key] = open_frame(name, pa.schema(fields).empty_table()) if fields else None
        return self._rows[key]

    def table_names(self) -> list[str] | None:
        """Return the names of the tables that discovery would find, or None if a source could not be asked."""
        names = []
        for name in self._settings.source_names if self._has_lake else ():
            if (source := self._source(name)) is None:
                return None
            try:
                names += list_tables_of(source, name, self._settings)
            except DqError as error:
                self.unreached.append(f"the lake: {error}")
                return None
        return names

    def is_given(self, table: str) -> bool:
        return self._settings.key_of(table) in self._given

    def lake_lacks(self, table: str) -> bool:
        self.rows(table)
        key = self._settings.key_of(table)
        return key in self._in_lake and self._in_lake[key] is None

    def lake_might_have(self, table: str) -> bool:
        return self._has_lake and not self.lake_lacks(table)

    def caveat(self, table: str) -> str:
        seen = self.is_given(table) or self._in_lake.get(self._settings.key_of(table)) is not None
        return "" if seen else " (going by the table's schema rule; add any column that it lacks)"

    def _ask_lake(self, table: str) -> pa.Schema | None:
        source = self._source(self._settings.locate(table)[0])
        if source is None:
            return None
        try:
            version = open_for_reading(source, table)
        except DqError as error:
            self.unreached.append(f"{table} in the lake: {error}")
            return None
        self._in_lake[self._settings.key_of(table)] = version.schema if version else None
        return self._in_lake[self._settings.key_of(table)]

    def _source(self, name: str) -> Source | None:
        if name not in self._sources:
            self._sources[name] = None
            if self._has_lake and not self._offline:
                try:
                    self._sources[name] = existing_source(self._project, self._settings, name)
                except DqError as error:
                    self.unreached.append(f"the lake: {error}")
        return self._sources[name]


def _file_schema(table: str, path: str, rulebook: Rulebook) -> pa.Schema:
    spec = rulebook.find(table)
    with open_engine("duckdb", UTC) as engine:
        return open_data(table, path, engine, declarations(spec.rules if spec else ()), table=spec).schema
