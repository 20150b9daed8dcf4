"""Gives remote files addresses in a file system that DuckDB reads through, so that it needs no extension."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from threading import Lock
from urllib.parse import quote, unquote

import duckdb

from dq_assets.engines.remote.files import REQUESTS_AT_ONCE, RemoteFile, RemoteFiles, fetch_footers

PROTOCOL = "dq-remote"
_PREFIX = rf"{PROTOCOL}://\d+/"
_ADDRESS = re.compile(rf"{_PREFIX}([\w%.~-]+)")
# By their addresses. Sessions share a database, and with it one file system.
_mounted: dict[str, RemoteFile] = {}
_numbers, _registering = count(), Lock()


class Mounts:
    """The remote files that one session of DuckDB reads."""

    def __init__(self) -> None:
        self._addresses: dict[RemoteFile, str] = {}

    def add(self, connection: duckdb.DuckDBPyConnection, files: Sequence[RemoteFile]) -> list[str]:
        """Return the addresses at which the connection finds the files."""
        from dq_assets.engines.remote.file_system import MountedFiles  # loads fsspec, which local files do not need

        with _registering:
            if not connection.filesystem_is_registered(PROTOCOL):
                connection.register_filesystem(MountedFiles(PROTOCOL, _mounted))
                connection.execute(f"SET GLOBAL async_threads = {REQUESTS_AT_ONCE}")
        fetch_footers(files)  # DuckDB would open only as many files at once as there are cores
        for file in files:
            if file not in self._addresses:
                self._addresses[file] = f"{PROTOCOL}://{next(_numbers)}/{quote(file.location, safe='')}"
                _mounted[self._addresses[file]] = file
        return [self._addresses[file] for file in files]

    def require_unchanged(self) -> None:
        """Raise TableMovedError if a file was overwritten while parts of it were fetched."""
        unverified: dict[RemoteFiles, list[RemoteFile]] = defaultdict(list)
        for file in self._addresses:
            if file.is_unverified:
                unverified[file.owner].append(file)
        for owner, files in unverified.items():
            if owner.require_unchanged:
                owner.require_unchanged(files)
            for file in files:
                file.is_unverified = False

    def raise_cause(self, error: Exception) -> None:
        """Raise the error of the failed read or the changed file that is behind one of DuckDB's, if there is any."""
        named = _ADDRESS.search(str(error))
        if named and (file := _mounted.get(named[0])) and file.failure:
            raise file.failure from None
        self.require_unchanged()

    def close(self) -> None:
        for file, address in self._addresses.items():
            file.close()
            del _mounted[address]
        for owner in {file.owner for file in self._addresses}:
            owner.release()
        self._addresses.clear()


def location_sql(column: str) -> str:
    """Return DuckDB's SQL for the location of the file whose address is in a column."""
    return f"url_decode(regexp_replace({column}, '^{_PREFIX}', ''))"


def with_locations(error: Exception) -> Exception:
    """Return an error that names files by their locations, and not by their addresses."""
    message, found = _ADDRESS.subn(lambda address: unquote(address[1]), str(error))
    return type(error)(message) if found else error
