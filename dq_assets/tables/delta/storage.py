"""Lists folders and opens files by their location, on a disk or in an object store."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from deltalake.exceptions import DeltaProtocolError
from deltalake.fs import DeltaStorageHandler
from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType, LocalFileSystem

from dq_assets.model.errors import DataError, DqError, UnsupportedTableError
from dq_assets.model.privacy.masking import without_secrets
from dq_assets.tables.base import local_path

_COLOURS = re.compile(r"\x1b\[[\d;]*m|↳")


def file_location(table: str, logged: str) -> str:
    """Return a file's location from its URL in the log, which is relative except in a shallow clone."""
    path = unquote(logged)
    return local_path(path) or path if re.match(r"\w+:/|/", logged) else f"{table}/{path}"


class Storage:
    def __init__(self, options: Mapping[str, str], sizes: Mapping[str, int] | None = None) -> None:
        """`sizes`, by location, spare a request for each file that is opened, during which no other thread can run."""
        self.options, self._sizes = dict(options), sizes or {}
        self._buckets: dict[str, DeltaStorageHandler] = {}

    def _split(self, location: str) -> tuple[FileSystem, str]:
        if path := local_path(location):
            return LocalFileSystem(), path
        scheme, _, rest = location.partition("://")
        name, _, key = rest.partition("/")
        if (bucket := f"{scheme}://{name}") not in self._buckets:
            inside = f"{bucket}/"
            sizes = {one.removeprefix(inside): size for one, size in self._sizes.items() if one.startswith(inside)}
            self._buckets[bucket] = DeltaStorageHandler(bucket, self.options, sizes or None)
        return self._buckets[bucket], key

    def _entries(self, location: str) -> list[FileInfo]:
        system, path = self._split(location)
        selector = FileSelector(path, allow_not_found=True)
        remote = isinstance(system, DeltaStorageHandler)
        return list(system.get_file_info_selector(selector) if remote else system.get_file_info(selector))

    def folders(self, location: str) -> list[str]:
        return sorted(entry.base_name for entry in self._entries(location) if entry.type == FileType.Directory)

    def names(self, location: str) -> list[str]:
        """Return the names in a folder, or an empty list if there is no such folder."""
        if path := local_path(location):  # ten times faster than asking after each entry
            return os.listdir(path) if Path(path).is_dir() else []  # noqa: PTH208
        return [entry.base_name for entry in self._entries(location)]

    def last_file(self, location: str, pattern: re.Pattern[str]) -> FileInfo | None:
        """Return the folder's matching file whose name sorts last, from one listing, or None if it has none."""
        if local_path(location):
            last = max(filter(pattern.fullmatch, self.names(location)), default=None)
            return self.info(f"{location}/{last}") if last else None
        matching = (entry for entry in self._entries(location) if pattern.fullmatch(entry.base_name))
        return max(matching, key=lambda entry: entry.base_name, default=None)

    def is_absent(self, location: str) -> bool:
        """Return whether a file is known not to be there. It takes one request, where `exists` takes two."""
        try:
            self.open(location).close()
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    def info(self, location: str) -> FileInfo:
        system, path = self._split(location)
        return system.get_file_info([path])[0]

    def exists(self, location: str) -> bool:
        return bool(self.info(location).type == FileType.File)

    def open(self, location: str) -> pa.NativeFile:
        system, path = self._split(location)
        return system.open_input_file(path)

    @contextmanager
    def errors(self, subject: str) -> Iterator[None]:
        """Turn any failure in the block into a DataError of one line, with no secret in it."""
        try:
            yield
        except DqError:
            raise
        except Exception as error:
            cause = without_secrets(" ".join(_COLOURS.sub("", str(error)).split()))
            kind = UnsupportedTableError if isinstance(error, DeltaProtocolError) else DataError
            raise kind(f"{subject}: Delta failed with {type(error).__name__}: {cause[:600]}") from None
