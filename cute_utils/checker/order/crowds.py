"""A *crowd* holds the accesses to cells of global memory for which the layers have no room.

The shadow of global memory keeps two readers of each cell in its layers (see `shadows`). A third
goes to the crowd, which is a list of (cell, epoch) pairs. Most crowds are never looked at, since
most memory that many warps read is not written again. So pairs are only appended, and are sorted
when a write first asks about them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cute_utils.checker.order.arrays import Cells, Epochs
from cute_utils.simulator.arrays import Counts, Indices

#: A crowd of more pairs than this forgets its oldest, which bounds its memory.
MOST_KEPT = 2**23
#: Many may ask about one cell, so a search finds up to askers times accesses. This bounds its time.
MOST_FOUND = 2**26
#: A search gives about this many accesses at a time.
_PIECE = 2**18


class _Part(NamedTuple):
    """Some of a crowd's pairs. One that has been taken out has the epoch 0."""

    cells: Cells
    epochs: Epochs

    def locate(self, cells: Cells) -> tuple[Indices, Counts]:
        """In a sorted part: where the pairs of each of these cells start, and their number."""
        starts = np.searchsorted(self.cells, cells)
        return starts, np.searchsorted(self.cells, cells, side="right") - starts


class Crowd:
    """The accesses of one kind, to one span, that its layers do not hold."""

    def __init__(self) -> None:
        #: Parts that are sorted by cell, the oldest and largest first; and newer ones that are not.
        self._sorted: list[_Part] = []
        self._unsorted: list[_Part] = []
        self._size = 0
        #: False once some pair has been forgotten, or has been left out of a search.
        self.is_exact = True

    def __bool__(self) -> bool:
        return bool(self._size) or not self.is_exact

    def add(self, cells: Cells, epochs: Epochs) -> None:
        """Add the access `epochs[i]` to the cell `cells[i]`, for each i."""
        if not cells.size:
            return
        self._unsorted.append(_Part(cells, epochs))
        self._size += len(cells)
        while self._size > MOST_KEPT:
            self._size -= len((self._sorted or self._unsorted).pop(0).cells)
            self.is_exact = False

    def find(self, cells: Cells, take_out: bool = False) -> tuple[Indices, Epochs]:
        """Every access to any of these cells: the index of its cell in `cells`, and its epoch."""
        self._sort()
        all_indices = [np.zeros(0, np.int64)]
        all_epochs = [np.zeros(0, np.int64)]
        for part in self._sorted:
            starts, counts = part.locate(cells)
            indices = np.repeat(np.arange(len(cells)), counts)
            first_of_cell = np.cumsum(counts) - counts
            in_part = np.arange(len(indices)) + (starts - first_of_cell)[indices]
            found = part.epochs[in_part]
            all_indices.append(indices[found != 0])
            all_epochs.append(found[found != 0])
            if take_out:
                part.epochs[in_part] = 0
        if take_out:
            self._sorted = [part for part in self._sorted if part.epochs.any()]
            self._size = sum(len(part.cells) for part in self._sorted)
        return np.concatenate(all_indices), np.concatenate(all_epochs)

    def search(self, cells: Cells, take_out: bool) -> Iterator[tuple[Indices, Epochs]]:
        """What `find` gives, in pieces. Use this if `cells` may have repeats."""
        self._sort()
        counts = sum((part.locate(cells)[1] for part in self._sorted), np.zeros(len(cells), int))
        totals = np.cumsum(counts)
        if totals[-1] <= _PIECE:
            yield self.find(cells, take_out)
            return
        self.is_exact &= bool(totals[-1] <= MOST_FOUND)
        pieces = np.split(np.arange(len(cells)), np.flatnonzero(np.diff(totals // _PIECE)) + 1)
        # A long search is not worth its time once the verdict cannot be "clean".
        for askers in pieces if self.is_exact else pieces[:1]:
            indices, found = self.find(cells[askers])
            yield askers[indices], found
        if take_out:
            self.find(np.unique(cells), take_out=True)

    def split_cells(self, parts: int) -> None:
        """Each cell becomes this many narrower ones."""
        old = self._sorted + self._unsorted
        self._sorted = []
        self._unsorted = []
        self._size = 0
        for cells, epochs in old:
            self.add((cells[:, None] * parts + np.arange(parts)).reshape(-1), epochs.repeat(parts))

    def _sort(self) -> None:
        """Sort the new parts into one, with any sorted parts that are not much larger."""
        joining = self._unsorted
        if not joining:
            return
        self._unsorted = []
        size = sum(len(part.cells) for part in joining)
        while self._sorted and len(self._sorted[-1].cells) <= 2 * size:
            joining.append(self._sorted.pop())
            size += len(joining[-1].cells)
        cells = np.concatenate([part.cells for part in joining])
        epochs = np.concatenate([part.epochs for part in joining])
        kept = np.flatnonzero(epochs)
        by_cell = kept[np.argsort(cells[kept], kind="stable")]
        self._sorted.append(_Part(cells[by_cell], epochs[by_cell]))
        self._size -= size - len(kept)
