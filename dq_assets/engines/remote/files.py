"""Reads ranges of remote files through whatever client a source has, and fetches no range twice."""

import io
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, fields
from threading import Lock, get_ident
from typing import IO, Any, Self, TypeVar, cast

import pyarrow as pa

from dq_assets.engines.remote.spool import Spool
from dq_assets.model.queries.relation import Input, ParquetFiles, Stream, inputs

REQUESTS_AT_ONCE = 32
# A request costs more than these bytes do, so such a file is fetched whole.
SMALL_FILE_BYTES = 2**15
# A footer ends with its length, in four bytes, and this word.
_MAGIC, _ENDING = b"PAR1", 8
_FOOTER_SLACK = 1024
T = TypeVar("T")
R = TypeVar("R")


def at_once(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Do the work for several items at a time, and return the results in order. The first error cancels the rest."""
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(work, items))


class RemoteFiles:
    """The files that one piece of work on a table reads, with the bytes that it has fetched so far."""

    def __init__(
        self,
        connect: Callable[[str], Any],
        errors: Callable[[str], AbstractContextManager[None]],
        require_unchanged: Callable[[Sequence["RemoteFile"]], None] | None = None,
    ) -> None:
        """`connect` opens a location for random access, and `errors` words a failure to read one.

        `require_unchanged` is for files that can be overwritten, since parts of two versions might pass for one file.
        """
        self.connect, self.errors, self.require_unchanged = connect, errors, require_unchanged
        self.spool = Spool()
        # How long the last footer was. A table's files have much the same.
        self.footer_bytes = 0
        self._files: dict[tuple[str, str], RemoteFile] = {}

    def file(self, location: str, stamp: str = "") -> "RemoteFile":
        """Return a file, with no request yet. `stamp` tells apart the versions of one that can be overwritten."""
        return self._files.setdefault((location, stamp), RemoteFile(self, location, stamp))

    def release(self) -> None:
        """Free the fetched bytes and forget the failures. A later read fetches again."""
        files, self._files, self.spool = self._files, {}, Spool()
        for file in list(files.values()):
            file.close()


class RemoteFile:
    def __init__(self, owner: RemoteFiles, location: str, stamp: str) -> None:
        self.owner, self.location, self.stamp = owner, location, stamp
        # It is raised again, or else each rule would wait for the same dead server.
        self.failure: Exception | None = None
        # Whether bytes were fetched since the file was last known to be unchanged.
        self.is_unverified = False
        self._opened: tuple[Any, int] | None = None
        self._footer_bytes = 0
        self._lock = Lock()

    def _open(self) -> tuple[Any, int]:
        with self._lock:
            if self._opened is None:
                stream = self.owner.connect(self.location)
                if not isinstance(stream, pa.NativeFile):
                    stream = pa.PythonFile(stream, "r")
                self._opened = stream, stream.size()
            return self._opened

    def close(self) -> None:
        self.failure = self._opened = None

    @property
    def size(self) -> int:
        return self._open()[1]

    def read(self, start: int, length: int) -> bytes:
        """Return a range's bytes, which are fewer only at the file's end. Raises the client's own errors."""
        spool, parts = self.owner.spool, []
        for low, high, kept_at in spool.pieces(self, start, min(start + length, self.size)):
            if kept_at is None:
                parts.append(self._fetch(low, high - low))
                spool.add(self, low, parts[-1])
            else:
                parts.append(spool.read(kept_at, high - low))
        return b"".join(parts)

    def _fetch(self, start: int, length: int) -> bytes:
        stream = self._open()[0]
        # Arrow's own clients can read several ranges at once. Those behind a Python object have one position.
        with self._lock if isinstance(stream, pa.PythonFile) else nullcontext():
            data: bytes = stream.read_at(length, start)
        self.is_unverified = True
        if len(data) != length:
            raise OSError(f"the store sent {len(data):,} of the {length:,} bytes that were asked for")
        return data

    def unfetched(self, start: int, length: int) -> int:
        """Return how many bytes of a range a read would have to fetch."""
        pieces = self.owner.spool.pieces(self, start, start + length)
        return sum(high - low for low, high, kept_at in pieces if kept_at is None)

    def footer(self) -> pa.NativeFile:
        """Return the end of a Parquet file, from which its metadata can be read. Arrow would fetch 64 kB for that."""
        size = self.size
        # At least what DuckDB will ask for, so that one request serves both.
        by_size = size if size <= SMALL_FILE_BYTES else min(max(1 << (size // 1000).bit_length(), 2**14), 2**18)
        guess = self._footer_bytes or min(max(by_size, self.owner.footer_bytes + _FOOTER_SLACK), size)
        tail = self.read(size - guess, guess)
        length = int.from_bytes(tail[-_ENDING : -len(_MAGIC)], "little") + _ENDING + len(_MAGIC)
        if tail.endswith(_MAGIC) and length <= size:
            self._footer_bytes = self.owner.footer_bytes = length
            tail = self.read(size - length, length)
        return pa.BufferReader(tail)

    def open(self) -> IO[bytes]:
        return cast(IO[bytes], Cursor(self.read, self.size))


def fetch_footers(files: Sequence[RemoteFile]) -> None:
    """Fetch footers that are about to be read one by one. It stops at a failure, which that later read reports."""
    with suppress(Exception):
        at_once(lambda file: file.footer().close(), files)


class Cursor(io.RawIOBase):
    """A file object with a position for each thread, since DuckDB's threads seek and read in one object at once."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size = read, size
        self._positions: dict[int, int] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._positions.get(get_ident(), 0)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = self._positions[get_ident()] = offset + (0, self.tell(), self._size)[whence]
        return position

    def read(self, size: int = -1) -> bytes:
        data = self._read(self.tell(), self._size if size < 0 else size)
        self.seek(len(data), io.SEEK_CUR)
        return data


@dataclass(frozen=True, eq=False)
class RemoteParquet(ParquetFiles):
    """Parquet files of which DuckDB fetches only the columns and row groups that a query needs."""

    # One for each path.
    files: Sequence[RemoteFile] = field(kw_only=True)

    @classmethod
    def of(cls, described: ParquetFiles, files: Sequence[RemoteFile]) -> Self:
        return cls(**{one.name: getattr(described, one.name) for one in fields(described)}, files=files)


def with_parts(sources: Iterable[Input]) -> list[Input]:
    """Return the inputs, each once, with those through which DuckDB reads them."""
    found = dict.fromkeys(sources)
    parts = [
        one for source in found if isinstance(source, Stream) and source.in_parts for one in inputs(source.in_parts())
    ]
    return [*found, *dict.fromkeys(parts)]
