"""A set of rows' positions, kept as one bit for each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.int64]
_BYTES_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Marks:
    bits: NDArray[np.uint8]

    @staticmethod
    def of(bitmap: bytes | None, size: int) -> "Marks":
        """Read the value of `Numbered.bitmap`. It is NULL for no rows, and its first byte is not a part of it."""
        return Marks(np.frombuffer(bitmap, np.uint8, offset=1) if bitmap else np.zeros(size // 8 + 1, np.uint8))

    @staticmethod
    def every(size: int) -> "Marks":
        return Marks(np.append(np.full(size // 8, 0xFF, np.uint8), np.uint8(0xFF00 >> size % 8 & 0xFF)))

    def __or__(self, other: "Marks") -> "Marks":
        return Marks(self.bits | other.bits)

    def __sub__(self, other: "Marks") -> "Marks":
        return Marks(self.bits & ~other.bits)

    @cached_property
    def count(self) -> int:
        return int.from_bytes(self.bits.tobytes()).bit_count()

    def flags(self, start: int, end: int) -> NDArray[np.uint8]:
        """Return a 1 or a 0 for each position from `start` up to `end`."""
        return np.unpackbits(self.bits[start // 8 : end // 8 + 1])[start % 8 :][: end - start]

    def first(self, count: int) -> list[int]:
        found: list[int] = []
        for start in range(0, 8 * len(self.bits), 8 * _BYTES_AT_ONCE):
            found += (start + self._between(start, start + 8 * _BYTES_AT_ONCE)[:count]).tolist()
            if len(found) >= count:
                break
        return found[:count]

    def drawn(self, chance: float, end: int) -> list[int]:
        """Return each position before `end` with this chance. The same marks always give the same draw."""
        random, found = np.random.default_rng(0), list[int]()
        for start in range(0, end, 8 * _BYTES_AT_ONCE):
            inside = self._between(start, min(end, start + 8 * _BYTES_AT_ONCE))
            found += (start + random.choice(inside, random.binomial(len(inside), chance), replace=False)).tolist()
        return found

    def _between(self, start: int, end: int) -> Positions:
        return np.flatnonzero(self.flags(start, end).view(np.bool_))
