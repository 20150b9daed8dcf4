"""Keeps the ranges of bytes that were fetched, in memory at first and then in a temporary file that has no name."""

import weakref
from bisect import insort
from collections import defaultdict
from collections.abc import Hashable
from tempfile import SpooledTemporaryFile
from threading import Lock

from dq_assets.model.errors import EngineError

MEMORY_BYTES = 32 * 2**20


class Spool:
    """Holds ranges of many files, by a key for each file. It is safe for threads, and is freed with its last user."""

    def __init__(self) -> None:
        self._bytes = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._bytes.close)
        # The start and end of each range, in order, and where its bytes are kept. Ranges may overlap.
        self._ranges: dict[Hashable, list[tuple[int, int, int]]] = defaultdict(list)
        self._lock = Lock()

    def add(self, key: Hashable, start: int, data: bytes) -> None:
        with self._lock:
            try:
                kept_at = self._bytes.seek(0, 2)
                self._bytes.write(data)
                self._bytes.flush()
            except OSError as error:
                raise EngineError(f"fetched rows cannot be kept: {error}; make room there, or set TMPDIR") from None
            insort(self._ranges[key], (start, start + len(data), kept_at))

    def pieces(self, key: Hashable, start: int, end: int) -> list[tuple[int, int, int | None]]:
        """Divide a range into pieces. Each has its start, its end, and where it is kept or else None."""
        found: list[tuple[int, int, int | None]] = []
        with self._lock:
            for low, high, kept_at in self._ranges[key]:
                if low >= end or start >= end:
                    break
                if high > start:
                    if low > start:
                        found.append((start, low, None))
                        start = low
                    found.append((start, min(high, end), kept_at + start - low))
                    start = high
        return [*found, (start, end, None)] if start < end else found

    def read(self, kept_at: int, length: int) -> bytes:
        with self._lock:
            self._bytes.seek(kept_at)
            return self._bytes.read(length)
