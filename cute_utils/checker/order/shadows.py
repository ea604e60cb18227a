"""Shadow memory: for each cell of memory, the epochs of its last write and of the accesses since.

A *cell* is the smallest piece of a region that is tracked. Cells start 16 bytes wide, and are split
when a narrower access comes, so that every access covers whole cells.

A *layer* is an array with one entry for each cell, which is an epoch, or 0 for none. A layer is
made when it is first needed, and is known by its kind and an index. The kinds are:

    "writes"        the last plain write; there is one such layer
    "reads"         the reads since that write
    "updates"       the atomics and volatile writes since that write
    "overwrites"    the last of those that set the cell whatever it held (see `roles`)
    "seen"          the strong reads that have seen the last of those updates (see `races`)
    "copied from"   no epoch, but a number for the source of the last `cp.async` to the cell
    "cached"        no epoch, but 1 if a block may hold an old value of it (see `publication`)

Many agents may read a cell between two writes, and the next write must come after them all. So
"reads", "updates" and "seen" have several layers each. In shared memory each warp has its own. Say
warp 0 writes a cell at its time 1, and then warps 1 and 2 read it at their times 2 and 5:

    layer    ("writes", 0)   ("reads", 1)   ("reads", 2)
    epoch    (warp 0, 1)     (warp 1, 2)    (warp 2, 5)

Global memory has too many warps for that, and keeps two readers for each cell in layers, and any
others in a list (see `crowds`). In both kinds of memory, one more layer keeps a second lane where
several lanes of one warp have read a cell.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cute_utils.checker.order import epochs
from cute_utils.checker.order.agents import Agents
from cute_utils.checker.order.arrays import Cells, Epochs
from cute_utils.checker.order.crowds import Crowd
from cute_utils.simulator.arrays import Indices, Offsets, distinct

#: A cell starts with 2**4 bytes, and a page of global memory has 2**9.
_WIDEST_CELL_BITS = 4
_PAGE_BITS = 9
#: When the layers of global memory are full, they get this many times the cells that are needed.
_GROWTH = 4
#: The index of the layer that keeps a second lane of a warp.
_ANOTHER_LANE = -1
#: Deferred reads are recorded once they hold this many offsets, which bounds their memory.
_MOST_DEFERRED = 2**22
#: A deferred batch counts as at least this many offsets, for the Python objects that it holds.
_LEAST_DEFERRED = 2**8


class Shadow:
    """The shadow of a region of `size` bytes. As it stands, it serves a wave's shared memory."""

    def __init__(self, size: int) -> None:
        #: A cell has 2**_cell_bits bytes.
        self._cell_bits = _WIDEST_CELL_BITS
        self._cell_count = size >> _WIDEST_CELL_BITS
        #: By (kind, index): a layer, of shape (_cell_count,).
        self._layers: dict[tuple[str, int], Epochs] = {}
        #: By (kind, whether its accesses are in flight): a crowd. Shared memory needs none.
        self._crowds: dict[tuple[str, bool], Crowd] = {}
        #: Whether a strong access here has had a scope that leaves out other clusters. Until one
        #: has, two strong accesses cannot race, and need not be compared.
        self.has_narrow_scope = False
        #: Whether any cell has been written or updated. Until then no read can race.
        self.is_written = False
        #: Functions that each record some reads, and how many offsets they hold together.
        self._deferred: list[Callable[[], None]] = []
        self._deferred_size = 0

    def cells(self, offsets: Offsets, width: int) -> Cells:
        """The cells that `width` bytes at each offset cover, with a row for each row of `offsets`.

        This may split all cells or add a page, so take a layer only after calling it.
        """
        alignment_bits = (width & -width).bit_length() - 1
        if alignment_bits < self._cell_bits:
            self._split_cells(alignment_bits)
        cells = self._offsets_in_shadow(offsets) >> self._cell_bits
        cells_per_access = width >> self._cell_bits
        if cells_per_access > 1:
            cells = cells[..., None] + np.arange(cells_per_access)
        return cells.reshape(len(offsets), -1)

    def layer(self, kind: str, index: int = 0) -> Epochs:
        """One layer, which is made if it does not exist yet."""
        if (kind, index) not in self._layers:
            self._layers[kind, index] = np.zeros(self._cell_count, np.int64)
            self.is_written |= kind in ("writes", "updates")
        return self._layers[kind, index]

    def layers(self, kind: str) -> list[Epochs]:
        """The layers of one kind that exist."""
        return [layer for key, layer in self._layers.items() if key[0] == kind]

    def crowds(self, kind: str) -> list[Crowd]:
        """The crowds of one kind that are not empty."""
        return [crowd for key, crowd in self._crowds.items() if key[0] == kind and crowd]

    def replace(self, kind: str, cells: Cells, old: Epochs, new: Epochs) -> None:
        """Wherever a cell of `cells[i]` holds `old[i]`, which is in flight, put `new[i]`."""
        for layer in self.layers(kind):
            row, column = np.nonzero(layer.take(cells) == old[:, None])
            layer[cells[row, column]] = new[row]
        if crowd := self._crowds.get((kind, True)):
            distinct_cells = np.unique(cells)
            indices, found = crowd.find(distinct_cells, take_out=True)
            by_epoch = np.argsort(old)
            rows = by_epoch[np.minimum(np.searchsorted(old, found, sorter=by_epoch), len(old) - 1)]
            self._add_to_crowds(
                kind, distinct_cells[indices], np.where(old[rows] == found, new[rows], found)
            )

    def defer(self, size: int, record: Callable[[], None]) -> None:
        """Put off `record`, which records reads at `size` offsets, until `catch_up` is called.

        Only a later write needs the record, and most memory that is read is not written again.
        """
        self._deferred.append(record)
        self._deferred_size += max(size, _LEAST_DEFERRED)
        if self._deferred_size > _MOST_DEFERRED:
            self.catch_up()

    @property
    def last_deferred(self) -> Callable[[], None] | None:
        """What was last given to `defer`, unless it has been called."""
        return self._deferred[-1] if self._deferred else None

    def catch_up(self) -> None:
        """Record the reads that were put off."""
        deferred = self._deferred
        self._deferred = []
        self._deferred_size = 0
        for record in deferred:
            record()

    def add(
        self, kind: str, cells: Cells, new: Epochs, layer_indices: Indices, by_lanes: bool
    ) -> None:
        """Record reads or updates: `new[i]` goes to `cells[i]` of the layer `layer_indices[i]`.

        `by_lanes` says that the epochs are those of single lanes, so that a second lane is kept.
        """
        if (layer_indices == layer_indices[0]).all():
            self._put(kind, int(layer_indices[0]), cells, new[:, None], by_lanes)
            return
        # NumPy sorts 16-bit integers by radix, which is the fastest way.
        by_layer = np.argsort(layer_indices.astype(np.int16), kind="stable")
        run_starts = np.flatnonzero(np.diff(layer_indices[by_layer])) + 1
        for rows in np.split(by_layer, run_starts):
            index = int(layer_indices[rows[0]])
            self._put(kind, index, cells[rows], new[rows, None], by_lanes)

    def _put(self, kind: str, index: int, cells: Cells, new: Epochs, by_lanes: bool) -> None:
        """Store epochs in one layer."""
        layer = self.layer(kind, index)
        if not by_lanes:
            layer[cells] = new
            return
        old = layer.take(cells)
        layer[cells] = new
        kept = layer.take(cells)
        # Say lanes 0 and 1 read a cell, and only lane 1's epoch is kept. If lane 1 then writes the
        # cell, its race with lane 0 would be missed. So an epoch that has lost its place to another
        # lane's is saved. It is either an old one, or a new one whose cell another row shares.
        for candidates in (old, np.broadcast_to(new, cells.shape)):
            if not candidates.any():
                continue
            displaced = epochs.are_of_other_lanes(candidates, kept)
            if displaced.any():
                self.layer(kind, _ANOTHER_LANE)[cells[displaced]] = candidates[displaced]

    def _add_to_crowds(self, kind: str, cells: Cells, new: Epochs) -> None:
        """Epochs in flight are kept apart, so that `replace` need not search all the others."""
        is_in_flight = epochs.time_of(new) >= epochs.IN_FLIGHT
        for key, chosen in {(kind, True): is_in_flight, (kind, False): ~is_in_flight}.items():
            self._crowds.setdefault(key, Crowd()).add(cells[chosen], new[chosen])

    def _split_cells(self, cell_bits: int) -> None:
        """Make the cells narrower. Each part of a cell starts with the epochs of the whole."""
        parts = 1 << (self._cell_bits - cell_bits)
        self._layers = {key: layer.repeat(parts) for key, layer in self._layers.items()}
        for crowd in self._crowds.values():
            crowd.split_cells(parts)
        self._cell_bits = cell_bits
        self._cell_count *= parts

    def _offsets_in_shadow(self, offsets: Offsets) -> Offsets:
        """Where the layers keep these bytes of the region, counted in bytes."""
        return offsets


class GlobalShadow(Shadow):
    """The shadow of one span of global memory, which lasts for a whole launch.

    A launch may touch little of a large span. So the layers hold only the pages that have been
    touched, one after another in the order of their first use.
    """

    def __init__(self, size: int, agents: Agents, blocks_can_meet: bool) -> None:
        super().__init__(0)
        self._agents = agents
        self._blocks_can_meet = blocks_can_meet
        self._pages_used = 0
        #: Shape (pages of the span,). Each page's position in the layers, from 1, or 0 for none.
        self._page_table = np.zeros((size >> _PAGE_BITS) + 1, np.int32)

    def _offsets_in_shadow(self, offsets: Offsets) -> Offsets:
        pages = offsets >> _PAGE_BITS
        positions = self._page_table.take(pages)
        if not positions.all():
            self._add_pages(pages[positions == 0])
            positions = self._page_table.take(pages)
        shifts = np.subtract(positions - 1, pages, out=pages)
        shifts <<= _PAGE_BITS
        shifts += offsets
        return shifts

    def _add_pages(self, pages: Indices) -> None:
        """Make room in the layers for these pages, among which there may be repeats."""
        # Most repeats are neighbours, and to drop those first leaves little to sort.
        differs_from_previous = np.append(True, pages[1:] != pages[:-1])
        pages = distinct(pages[differs_from_previous])
        self._page_table[pages] = np.arange(len(pages)) + self._pages_used + 1
        self._pages_used += len(pages)
        cells_needed = self._pages_used << (_PAGE_BITS - self._cell_bits)
        if cells_needed > self._cell_count:
            # Zeros take no memory until they are written, but a copy does. So copy few and early.
            all_cells = len(self._page_table) << (_PAGE_BITS - self._cell_bits)
            self._cell_count = _GROWTH * cells_needed
            if _GROWTH * self._cell_count > all_cells:
                self._cell_count = all_cells
            for key, layer in self._layers.items():
                self._layers[key] = np.zeros(self._cell_count, np.int64)
                self._layers[key][: len(layer)] = layer

    def add(
        self, kind: str, cells: Cells, new: Epochs, layer_indices: Indices, by_lanes: bool
    ) -> None:
        """Record reads or updates in two layers. `layer_indices` is not used.

        The first agent to come to a cell *owns* it, and layer 0 keeps that agent's latest epoch.
        Layer 1 keeps one other agent's, from another block if there is one, since a write is less
        likely to be ordered after that. Any further agent's goes to a crowd. But if nothing in the
        kernel can order two blocks, readers in two blocks are enough: any write races with one.
        """
        first = self.layer(kind, 0)
        second = self.layer(kind, 1)
        new = np.broadcast_to(new[:, None], cells.shape).reshape(-1)
        cells = cells.reshape(-1)
        if not first.take(cells).any():  # a short cut: most cells are read once, by one thread
            first[cells] = new
            if (first.take(cells) == new).all():
                return

        agents = epochs.agent_of(new)
        owners = epochs.agent_of(first[cells])
        may_own = (owners == 0) | (owners == agents)
        self._put(kind, 0, cells[may_own], new[may_own], by_lanes)

        owners = epochs.agent_of(first[cells])
        others = np.flatnonzero(owners != agents)
        if not others.size:
            return
        block_of = self._agents.block
        owner_blocks = block_of[owners[others]]
        in_other_block = block_of[agents[others]] != owner_blocks
        displaced = second[cells[others]]
        held = epochs.agent_of(displaced)
        holds_no_other_block = (held == 0) | (block_of[held] == owner_blocks)
        # Agents of other blocks are stored last, so that they win where both sorts come at once.
        for chosen in (others[~in_other_block & holds_no_other_block], others[in_other_block]):
            second[cells[chosen]] = new[chosen]

        if not self._blocks_can_meet:
            in_one_block = ~in_other_block & holds_no_other_block
            if not in_one_block.any():
                return
            kept_blocks = block_of[epochs.agent_of(second[cells[others]])]
            in_one_block &= kept_blocks == owner_blocks
            others = others[in_one_block]
            displaced = displaced[in_one_block]
        cells = cells[others]
        kept = second[cells]
        for candidates in (displaced, new[others]):
            self._add_to_crowds(kind, *_left_out(cells, candidates, kept))


def _left_out(cells: Cells, candidates: Epochs, kept: Epochs) -> tuple[Cells, Epochs]:
    """The cells and the epochs of those candidates for which the kept epoch does not stand.

    It stands for the same thread's earlier accesses. Of a run of lanes of one warp that read one
    cell, the first and the last will do: any writer differs from one of them.
    """
    agents = epochs.agent_of(candidates)
    same_thread = (agents == epochs.agent_of(kept)) & (epochs.lane_of(candidates ^ kept) == 0)
    is_superseded = same_thread & (candidates <= kept)
    like_previous = np.zeros(len(cells) + 1, bool)
    like_previous[1:-1] = (cells[1:] == cells[:-1]) & (agents[1:] == agents[:-1])
    inside_run = like_previous[:-1] & like_previous[1:]
    chosen = (candidates != 0) & ~is_superseded & ~inside_run
    return cells[chosen], candidates[chosen]
