"""Serves a folder of Delta tables as a source. Quarantined rows go to an Iceberg catalog, never into the folder."""

from collections.abc import Container, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote
from zlib import crc32

from deltalake.exceptions import DeltaError

from dq_assets.model.errors import DataError
from dq_assets.model.names import TableName
from dq_assets.model.privacy.masking import without_secrets
from dq_assets.tables.base import Lake, TableVersion, is_quarantine, local_path, name_in_source
from dq_assets.tables.delta.log import LOG_FOLDER, Log
from dq_assets.tables.delta.storage import Storage
from dq_assets.tables.delta.version import DeltaVersion
from dq_assets.tables.iceberg.catalog.listing import tokens_by_loading
from dq_assets.tables.polled import ROUND
from dq_assets.tables.quarantine_lake import QUARANTINE_OPTION, QuarantineLake
from dq_assets.tables.registry import SourceRequest

MAX_DEPTH = 3


def _name_of(folder: str) -> str:
    """Return a folder's name as a part of a table's name. Spark keeps a database in a folder NAME.db."""
    return folder.removesuffix(".db")


class DeltaSource:
    type_: ClassVar[str] = "delta"

    def __init__(self, request: SourceRequest) -> None:
        options = {key: value for key, value in request.options.items() if not key.startswith(QUARANTINE_OPTION)}
        path = options.pop("path")
        local = local_path(unquote(path) if path.startswith("file:") else path)
        self._root = str((request.root / Path(local).expanduser()).resolve()) if local else path.rstrip("/")
        self._request, self._subject = request, f'source "{request.name}"'
        self._quarantine = QuarantineLake(request, self.type_)
        self._storage = Storage(options)
        # Each table's location and change token when its log was last listed, and the sensor's round at the time.
        self._listed: dict[str, tuple[str, str]] = {}
        self._rounds: dict[str, int] = {}

    def require_folder(self) -> None:
        """Raise DataError unless the path is a folder of tables, or they would all seem to have vanished."""
        shown = without_secrets(self._root)
        if local_path(self._root) and not Path(self._root).is_dir():
            raise DataError(f"{self._subject}: {shown} is not a folder; correct its path in dq.yaml")
        with self._storage.errors(self._subject):
            if LOG_FOLDER in self._storage.folders(self._root):
                raise DataError(f"{self._subject}: {shown} is itself a Delta table; give the folder above it as path")

    def table_names(self) -> list[str]:
        return self._table_names(())

    def probable_table_names(self) -> list[str]:
        return self._table_names({location for location, _ in list(self._listed.values())})

    def _table_names(self, known: Container[str]) -> list[str]:
        self.require_folder()
        with self._storage.errors(self._subject):
            return list(self._tables_in(self._root, (), known))

    def _tables_in(self, location: str, parts: tuple[str, ...], known: Container[str]) -> Iterator[str]:
        if parts and (location in known or Log(self._storage, location).versions()):
            yield ".".join(parts)
            return
        for folder in self._storage.folders(location) if len(parts) < MAX_DEPTH else ():
            name = _name_of(folder)
            if name and not name.startswith("_") and "." not in name and "=" not in name:
                yield from self._tables_in(f"{location}/{folder}", (*parts, name), known)

    def _find(self, table: str) -> tuple[str, str] | None:
        """Return the table's location and change token, or None. Names match without regard to case."""
        parts = name_in_source(table, self._request.name).split(".")
        exact = "/".join([self._root, *parts])
        if change_token := Log(self._storage, exact).change_token():
            return exact, change_token
        found = [self._root]
        for part in map(TableName, parts):
            inside = ((parent, folder) for parent in found for folder in self._storage.folders(parent))
            found = [f"{parent}/{folder}" for parent, folder in inside if TableName(_name_of(folder)) == part]
        return next(
            ((one, change_token) for one in found if (change_token := Log(self._storage, one).change_token())), None
        )

    def change_tokens(self, tables: Sequence[str], deadline: float | None = None) -> dict[str, str]:
        self.require_folder()
        return tokens_by_loading(tables, self._change_token, deadline)

    def probable_tokens(
        self, tables: Sequence[str], audited: Mapping[str, str], now: datetime, deadline: float
    ) -> dict[str, str]:
        def change_token(table: str) -> str:
            # Each table's rounds begin at a time of its own, so that the listings are spread out.
            round_ = (int(now.timestamp()) + crc32(table.encode())) // ROUND.seconds
            location, listed = self._listed.get(table, ("", ""))
            is_recent = self._rounds.get(table) == round_
            if is_recent and listed and listed == audited.get(table) and Log(self._storage, location).ends_at(listed):
                return listed
            self._rounds[table] = round_
            return self._change_token(table)

        return tokens_by_loading(tables, change_token, deadline)

    def _change_token(self, table: str) -> str:
        self._listed.pop(table, None)
        if is_quarantine(table):
            return self._quarantine.change_token(table)
        try:
            with self._storage.errors(table):
                found = self._find(table)
        except DataError:
            return "unreadable"  # its audit will say why
        if found:
            self._listed[table] = found
        return found[1] if found else ""

    def open(self, table: str, version: str | None = None) -> TableVersion | None:
        if is_quarantine(table):
            return self._quarantine.open(table, version)
        with self._storage.errors(table):
            if (found := self._find(table)) is None:
                self.require_folder()
                return None
            try:
                return DeltaVersion(table, self._storage, found[0], None if version is None else int(version))
            except DeltaError:
                if version is None:
                    raise
                raise DataError(f"{table} has no version {version}; its log may have been cleaned up") from None

    def has_side_lake(self) -> bool:
        return self._quarantine.exists()

    def side_lake(self) -> Lake:
        return self._quarantine.lake
