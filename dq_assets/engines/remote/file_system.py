"""Presents remote files as the fsspec file system that DuckDB's Python client can read through."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem

from dq_assets.engines.remote.files import Cursor, RemoteFile


class MountedFiles(AbstractFileSystem):  # type: ignore[misc]
    cachable = False

    def __init__(self, protocol: str, by_address: Mapping[str, RemoteFile]) -> None:
        super().__init__()
        self.protocol, self._files = protocol, by_address

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    @contextmanager
    def _reading(self, address: str) -> Iterator[RemoteFile]:
        """Keep a failure with its file, since DuckDB passes on only an error's text."""
        file = self._files[address]
        if file.failure is None:
            try:
                with file.owner.errors(file.location):
                    yield file
                return
            except Exception as error:
                file.failure = error
        raise OSError(f"{address} cannot be read")

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        with self._reading(path) as file:
            return {"name": path, "size": file.size, "type": "file"}

    def isfile(self, path: str) -> bool:
        return path in self._files

    def exists(self, path: str, **_: Any) -> bool:
        return path in self._files

    def isdir(self, path: str) -> bool:
        return False

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def open(self, path: str, *_: Any, **__: Any) -> Cursor:
        def read(start: int, length: int) -> bytes:
            with self._reading(path) as file:
                return file.read(start, length)

        return Cursor(read, self.size(path))
