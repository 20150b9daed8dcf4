"""Serves a folder of tables as a source. Quarantined rows go to an Iceberg catalog, never into the folder."""

import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import lru_cache
from typing import ClassVar

from dq_assets.engines.remote.files import RemoteFiles
from dq_assets.model.clock import current_time
from dq_assets.model.errors import DataError, VersionGoneError
from dq_assets.model.names import TableName
from dq_assets.model.privacy.masking import without_secrets
from dq_assets.model.values import listing
from dq_assets.tables.base import Lake, TableVersion, is_quarantine, name_in_source
from dq_assets.tables.file_folders.commits import catch_up
from dq_assets.tables.file_folders.listing import Folders, Listing, warn_once
from dq_assets.tables.file_folders.manifest import History
from dq_assets.tables.file_folders.measuring import TableFiles
from dq_assets.tables.file_folders.storage import Bucket, open_storage, remote_files, storage_errors
from dq_assets.tables.file_folders.version import FolderVersion
from dq_assets.tables.file_folders.waiting import Waits, wait_records
from dq_assets.tables.quarantine_lake import QUARANTINE_OPTION, QuarantineLake
from dq_assets.tables.registry import SourceRequest

OPEN_TABLES = 8


def connect(request: SourceRequest) -> "FilesSource":
    source = FilesSource(request)
    if request.must_exist:
        source.require_folder()
    return source


class FilesSource:
    type_: ClassVar[str] = "files"

    def __init__(self, request: SourceRequest) -> None:
        self._request, self._subject = request, f'source "{request.name}"'
        options = {key: value for key, value in request.options.items() if not key.startswith(QUARANTINE_OPTION)}
        path = options.pop("path")
        self._storage = open_storage(self._subject, request.root, path, options, request.engine.limits.wait)
        self._quarantine = QuarantineLake(request, self.type_)
        self._shown = without_secrets(self._storage.root)
        # A pass opens a table more than once, and should fetch its footers only the first time.
        self._remote_files = lru_cache(OPEN_TABLES)(self._new_remote_files)

    def _new_remote_files(self, table: str) -> RemoteFiles | None:
        return remote_files(table, self._storage) if isinstance(self._storage, Bucket) else None

    def require_folder(self) -> Folders:
        """Return the source's folders. Raises DataError if they cannot be listed, lest all seem to vanish."""
        folders = Folders(self._storage)
        with storage_errors(self._subject):
            try:
                self._storage.require_root()
            except (FileNotFoundError, NotADirectoryError):
                raise DataError(
                    f"{self._subject}: {self._shown} is not a folder; correct its path in dq.yaml"
                ) from None
            if kind := folders.table_format(""):
                raise DataError(f"{self._subject}: {kind} manages the files in {self._shown}; use a source of its type")
        return folders

    def table_names(self) -> list[str]:
        folders = self.require_folder()
        with storage_errors(self._subject):
            names, loose = list(dict.fromkeys(folders.tables(self._wanted()))), folders.loose()
        if loose and not names:
            raise DataError(
                f"{self._subject}: {self._shown} is itself a table, with {listing(loose, 3)}; "
                "give the folder above it as path, or move each table's files to a folder of their own"
            )
        if loose:
            warn_once(f"{self._shown}: these lie in no table's folder, and are not read: {listing(loose, 5)}")
        return names

    def _wanted(self) -> Callable[[tuple[str, ...]], bool]:
        """Return a test of whether a table that the patterns take in could lie below a folder."""
        request = self._request
        if request.include == ("*",) and not request.exclude:
            return lambda folder: True
        from dq_assets.tables.iceberg.catalog.listing import NamespaceFilter  # loads PyIceberg, which is slow

        patterns = NamespaceFilter(request.name, request.include, request.exclude)
        return lambda folder: patterns.wants(folder, nested=True)

    def _listing(self, folders: Folders, table: str) -> Listing | None:
        folder = folders.find(name_in_source(table, self._request.name))
        return None if folder is None else folders.listing(table, folder)

    def change_tokens(self, tables: Sequence[str], deadline: float | None = None) -> dict[str, str]:
        folders, waits, now = self.require_folder(), wait_records(self._request.shared, tables), current_time(None)

        def change_token(table: str) -> str:
            if is_quarantine(table):
                return self._quarantine.change_token(table)
            try:
                with storage_errors(table):
                    found = self._listing(folders, table)
            except DataError:
                return "unreadable"  # its audit will say why
            return f"{found.token} {waits[table].token(now)}" if found else ""

        return {table: change_token(table) for table in tables if deadline is None or time.monotonic() < deadline}

    def open(self, table: str, version: str | None = None) -> TableVersion | None:
        if is_quarantine(table):
            return self._quarantine.open(table, version)
        request, folders = self._request, self.require_folder()
        files = TableFiles(table, self._storage, request.spec_of(table), request.engine, self._remote_files(table))
        history = History(request.shared, TableName(name_in_source(table, request.name)))
        waits = Waits(request.shared, table, timedelta(seconds=request.write_wait))
        try:
            with storage_errors(table):
                found = self._listing(folders, table)
                newest = catch_up(files, found, history, waits) if found else None
        finally:
            waits.save()
        if newest is None:
            return None
        if version is None:
            return FolderVersion(files, history, newest, newest)
        if not version.isdecimal() or (earlier := history.before(newest, int(version))) is None:
            raise VersionGoneError(f"{table} has no version {version} on record; its newest is {newest.number}")
        return FolderVersion(files, history, earlier, newest)

    def has_side_lake(self) -> bool:
        return self._quarantine.exists()

    def side_lake(self) -> Lake:
        return self._quarantine.lake
