"""A *clash* is some accesses of one instruction that do not agree with earlier ones.

`races` and `visibility` find clashes, and `reporting` turns each into a finding or a note.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from cute_utils.checker.order import epochs
from cute_utils.checker.order.arrays import Epochs
from cute_utils.checker.order.batches import AccessBatch
from cute_utils.simulator.arrays import Indices, Mask
from cute_utils.simulator.ptx.syntax import Place

#: Why two accesses clash:
#:
#: - "unordered": neither happens before the other.
#: - "same instruction": two rows of one batch write different values to one cell.
#: - "unpublished": only an arrival that is relaxed, or too narrow in scope, follows a store.
#: - "stale": a load follows another block's store, but may find the old value in its own cache.
#: - "read-only load": `ld.global.nc` reads what this launch has written.
#: - "unfenced store": asynchronous work follows a thread's store, with no proxy fence between.
#: - "unfenced load": asynchronous work overwrites what a thread's load may still be reading.
#: - "late use": the same, in the cases on Blackwell that get only a note (see `loads`).
#: - "remote load": a block overwrites what a load of another block may still be reading.
#: - "stale result": a result read is not ordered after an announced write (see `results`).
#: - "sample": a write is not ordered after a result read, which is therefore only a sample.
#: - "same value": two blocks store one value to one cell. That is no race, but is worth a note.
Reason = Literal[
    "unordered",
    "same instruction",
    "unpublished",
    "stale",
    "read-only load",
    "unfenced store",
    "unfenced load",
    "late use",
    "remote load",
    "stale result",
    "sample",
    "same value",
]


class Clash(NamedTuple):
    """Some rows of a batch, and the earlier accesses of one site with which they clash."""

    batch: AccessBatch
    pairs: Pairs
    reason: Reason
    #: For a load that is overtaken: the line of the signal that does not wait for it (see `loads`).
    signal: Place | None = None

    @property
    def rows(self) -> Indices:
        """Shape (pairs,). Row `rows[i]` clashes with the epoch `earlier[i]`."""
        return self.pairs.rows

    @property
    def earlier(self) -> Epochs:
        return self.pairs.earlier

    @property
    def offset(self) -> int:
        """The offset in the batch's region at which the first pair clashes."""
        offsets = self.batch.offsets.reshape(len(self.batch.threads), -1)
        cells_per_offset = self.pairs.cells_per_row // offsets.shape[1]
        row, cell_in_row = divmod(self.pairs.positions[0], self.pairs.cells_per_row)
        return int(offsets[row, cell_in_row // cells_per_offset])


class Pairs(NamedTuple):
    """Pairs of a new access and an earlier one to the same cell. The arrays have shape (pairs,)."""

    #: Where each pair's cell is in the batch's `cells`, once that is flattened.
    positions: Indices
    #: The row of the batch that makes the new access.
    rows: Indices
    earlier: Epochs
    cells_per_row: int

    def where(self, chosen: Mask | Indices) -> Pairs:
        """Only the chosen pairs."""
        positions = self.positions[chosen]
        return Pairs(positions, self.rows[chosen], self.earlier[chosen], self.cells_per_row)


def distinct_pairs(earlier: Epochs) -> Pairs:
    """The pairs to check, given the earlier epoch of each cell, in shape (rows, cells of a row).

    Neighbouring cells of a row mostly hold the same epoch, and one pair stands for such a run.
    """
    starts_run = earlier != 0
    if earlier.shape[1] == 1:
        if starts_run.all():
            rows = np.arange(len(earlier))
            return Pairs(rows, rows, earlier.reshape(-1), 1)
        rows = np.flatnonzero(starts_run)
        return Pairs(rows, rows, earlier.reshape(-1).take(rows), 1)
    starts_run[:, 1:] &= earlier[:, 1:] != earlier[:, :-1]
    positions = np.flatnonzero(starts_run)
    cells_per_row = earlier.shape[1]
    rows = positions // cells_per_row
    return Pairs(positions, rows, earlier.reshape(-1).take(positions), cells_per_row)


def clashes(batch: AccessBatch, pairs: Pairs, reason: Reason) -> Iterator[Clash]:
    """One clash for each site among the pairs' earlier accesses."""
    if pairs.rows.size:
        earlier_sites = epochs.site_of(pairs.earlier)
        for site in np.unique(earlier_sites).tolist():
            yield Clash(batch, pairs.where(earlier_sites == site), reason)
