"""A set of bytes, as ranges of addresses. So a whole tensor takes two numbers, however large."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cute_utils.simulator.arrays import Addresses


class Extents:
    """The bytes from `starts[i]` up to `ends[i]`. The ranges rise, and no two touch.

    >>> left = Extents.strided(0, shape=(2, 4), strides=(8, 1))
    >>> left.starts.tolist(), left.ends.tolist()
    ([0, 8], [4, 12])
    >>> left.first_common(left.shifted(4)), left.first_common(left.shifted(3))
    (None, 3)
    """

    def __init__(self, starts: Addresses, ends: Addresses) -> None:
        self.starts = starts
        self.ends = ends
        #: The first address in the set, which is not empty, and the first past it.
        self.start = int(starts[0])
        self.end = int(ends[-1])

    @classmethod
    def joined(cls, starts: Addresses, ends: Addresses) -> Extents:
        """From ranges in any order, which may overlap."""
        order = np.argsort(starts, kind="stable")
        starts = starts[order]
        reach = np.maximum.accumulate(ends[order])
        gaps = np.flatnonzero(starts[1:] > reach[:-1])
        return cls(starts[np.append(0, gaps + 1)], reach[np.append(gaps, -1)])

    @classmethod
    def strided(cls, address: int, shape: Sequence[int], strides: Sequence[int]) -> Extents:
        """The bytes of an array of bytes that is not empty. No stride is negative."""
        starts = np.array([address])
        length = 1
        for stride, count in sorted(zip(strides, shape, strict=True)):
            if stride <= length and len(starts) == 1:
                length += (count - 1) * stride
            else:
                starts = (np.arange(count)[:, None] * stride + starts).reshape(-1)
        return (
            cls(starts, starts + length)
            if len(starts) == 1
            else cls.joined(starts, starts + length)
        )

    @classmethod
    def union(cls, several: Sequence[Extents]) -> Extents:
        starts = np.concatenate([each.starts for each in several])
        return cls.joined(starts, np.concatenate([each.ends for each in several]))

    def shifted(self, distance: int) -> Extents:
        return Extents(self.starts + distance, self.ends + distance)

    def first_common(self, other: Extents) -> int | None:
        """The lowest address in both sets, or None."""
        if self.end <= other.start or other.end <= self.start:
            return None
        # For each of our ranges: the first of theirs that ends after it starts.
        theirs = np.minimum(np.searchsorted(other.ends, self.starts, "right"), len(other.ends) - 1)
        lows = np.maximum(self.starts, other.starts[theirs])
        common = lows[lows < np.minimum(self.ends, other.ends[theirs])]
        return int(common[0]) if len(common) else None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Extents) or (self.start, self.end) != (other.start, other.end):
            return False
        return np.array_equal(self.starts, other.starts) and np.array_equal(self.ends, other.ends)

    def __hash__(self) -> int:
        return hash((self.start, self.end))
