"""Recorded tiles put together as arrays, from one record or from many threads' parts.

`showings.py` says which records make a tile, and defines *showing*, *spread* and *part*. Also:

- An element has one or more *lanes*, as a coordinate has one for each axis. A lane is one or more
  32-bit *words*. Values stay as words until `as_array`, so that no bit changes.
- An element is *live* if it lies within what `valid=` allows.
- A *holder* of an element is a thread whose part has that element. An element may have several. It
  is *disputed* if their values differ.
- An element's *owner* is the holder whose value the array has.
- A *cell* is a position in the assembled array, counted in row-major order.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from cute_utils.errors import LogError
from cute_utils.log.decoder import Indices, Records
from cute_utils.log.showings import Showing
from cute_utils.sites.site import Site, Tile
from cute_utils.sites.tiles.grids import is_live, spread_coordinate

#: The bits of elements. The last two axes are the lane and the word.
ElementWords = NDArray[np.uint32]
#: Who holds some elements. The first axis has the indices below.
Holders = NDArray[np.int64]
BLOCK, THREAD, REGISTER, _ROW = range(4)

_MOST_ELEMENTS = 2**28
# A grid to print may have this many empty cells.
_MOST_GAPS = 2**22


class TooLarge(LogError):
    """The array would take far more memory than the records do."""


class TileArray(np.ma.MaskedArray[Any, Any]):
    """A masked array from `Log.tile` or `Log.tiles`. Elements that nobody wrote are masked.

    `name`, `launch` and `key` say which showing it is; a host function's has None for a launch. For
    a tile that was spread over threads, `block`, `thread` and `register` are arrays of the same
    shape that say who held each element, with -1 for nobody. Otherwise they are None. But each of
    `Log.tiles` is one block's, and its `block` is that block's index.

    >>> @cute.jit
    ... def f(t: cute.Tensor):
    ...     cu.show(t, "t")
    >>> with cu.record() as log:
    ...     f(cute.runtime.from_dlpack(np.arange(3)))
    >>> log.tile("t").name, log.tile("t").tolist()
    ('t', [0, 1, 2])
    """

    name: str = ""
    launch: int | None = None
    key: dict[str, int] | None = None
    block: NDArray[np.int64] | int | None = None
    thread: NDArray[np.int64] | None = None
    register: NDArray[np.int64] | None = None
    # For `cu.diff`: what the log of a spread tile lacks, and whether its threads disagree.
    _losses = ""
    _is_disputed = False

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        if isinstance(part, TileArray):
            for label in ("name", "launch", "key", "block", "thread", "register"):
                value = getattr(self, label)
                setattr(part, label, value[index] if isinstance(value, np.ndarray) else value)
            part._losses = self._losses
        return part


class Assembled(NamedTuple):
    """A tile that has been put together. `shape` below is that of the assembled array."""

    tile: Tile
    #: The coordinate of the array's first cell.
    origin: tuple[int, ...]
    #: [*shape, lane, word]: each element's bits, or zeros where nobody wrote.
    words: ElementWords
    #: [*shape]: whether the element is in the log.
    written: NDArray[np.bool_]
    #: [3, *shape]: the owner's block, thread and register, or -1. None unless the tile is spread.
    owners: Holders | None = None
    #: How many of the holders' values differ from the owner's.
    disputed: int = 0
    #: The most holders that one element has.
    holders: int = 1


def _require_small(shape: Sequence[int], most: int = _MOST_ELEMENTS) -> None:
    if prod(shape) > most:
        raise TooLarge(
            f"A tile of shape {tuple(shape)} is too large to assemble. Show one tile of it, "
            "with coordinates that start at that tile's corner."
        )


def live_words(tile: Tile, elements: ElementWords) -> ElementWords:
    """The live elements of a tile that is not spread, by coordinate, lane and word."""
    rank = len(tile.visited)
    # A record has the first mode fastest, and NumPy has the last axis fastest.
    reversed_modes = elements.reshape(*tile.visited[::-1], *elements.shape[1:])
    words = reversed_modes.transpose(*reversed(range(rank)), rank, rank + 1)
    return words[tuple(map(slice, tile.live))]


def _whole(records: Records, row: int) -> Assembled:
    """The tile that one record holds."""
    tile, elements = records.tile_at(row)
    _require_small(tile.extents)
    words = np.zeros((*tile.extents, tile.lanes, tile.type.words), np.uint32)
    written = np.zeros(tile.extents, bool)
    live = tuple(map(slice, tile.live))
    words[live] = live_words(tile, elements)
    written[live] = True
    return Assembled(tile, tile.origin, words, written)


class _Parts(NamedTuple):
    """The elements of some parts, one record after another."""

    tile: Tile
    #: [axis, element]: its coordinate in the whole tile.
    coords: NDArray[np.int64]
    #: [element]: whether it is live.
    live: NDArray[np.bool_]
    #: [element, lane, word]: its bits.
    words: ElementWords
    #: [4, element]: its holder's block, thread and register, and its record's row in the log.
    holders: Holders


def _parts_of_site(records: Records, site: Site, rows: Indices) -> _Parts:
    """The parts in some records of one site. They all have the same number of elements."""
    tile = records.tiles(site, rows)
    # Each staged number becomes a column, which broadcasts to [record, register].
    by_record: dict[str, Any] = {
        name: tuple(n if isinstance(n, int) else n[:, None] for n in getattr(tile, name))
        for name in ("origin", "steps", "live")
    }
    tile = replace(tile, **by_record)
    registers = np.arange(prod(tile.extents))
    shape = (len(rows), len(registers))
    # The origin is added last. The offsets from it are mostly the same in every record, and so
    # their arrays stay small.
    offsets = spread_coordinate(replace(tile, origin=(0,) * len(tile.origin)), registers)
    coords = np.empty((len(offsets), *shape), np.int64)
    for axis, start, offset in zip(coords, tile.origin, offsets, strict=True):
        np.add(start, offset, out=axis)
    events = records.events[rows]
    holders = np.empty((4, *shape), np.int64)
    holders[BLOCK] = events["block"][:, None]
    holders[THREAD] = events["thread"][:, None]
    holders[REGISTER] = registers
    holders[_ROW] = rows[:, None]
    return _Parts(
        tile,
        coords.reshape(len(coords), -1),
        np.broadcast_to(is_live(tile, list(coords)), shape).ravel(),
        records.elements(site, tile, rows).reshape(-1, tile.lanes, tile.type.words),
        holders.reshape(len(holders), -1),
    )


def _parts(records: Records, rows: Indices) -> _Parts:
    """The parts in some records, which may be of several sites."""
    each = [_parts_of_site(records, site, some) for site, some in records.by_site(rows)]
    if len(each) == 1:
        return each[0]
    if len({(parts.tile.type, parts.tile.lanes, len(parts.coords)) for parts in each}) > 1:
        raise LogError(f"Tiles named {records.site_at(rows[0]).name!r} differ in type or rank.")
    tiles, coords, live, words, holders = zip(*each, strict=True)
    order = np.argsort(np.hstack(holders)[_ROW], kind="stable")
    return _Parts(
        tiles[0],
        np.hstack(coords)[:, order],
        np.concatenate(live)[order],
        np.concatenate(words)[order],
        np.hstack(holders)[:, order],
    )


def _cells(coords: NDArray[np.int64], origin: Sequence[int], shape: Sequence[int]) -> Indices:
    """The cell of each coordinate, in an array of this shape that starts at `origin`."""
    cells: Indices = coords[0] - origin[0]
    for axis, low, length in zip(coords[1:], origin[1:], shape[1:], strict=True):
        cells = cells * length + (axis - low)
    return cells


def from_parts(records: Records, rows: Indices, *, from_zero: bool, holder: int = 0) -> Assembled:
    """The parts in these records as one tile.

    Args:
        records: The log.
        rows: The records that have the parts.
        from_zero: Whether the array starts at coordinate 0 and covers elements that are not live.
            Otherwise it is the smallest box around the live elements, for printing or comparing.
        holder: Which of an element's holders owns it, counted from 0 in the order of the log. The
            last holder owns an element that has too few.
    """
    tile, all_coords, live, words, holders = _parts(records, rows)
    if from_zero and all_coords.min() < 0:
        raise LogError("This tile has coordinates below zero, which an array cannot hold.")
    coords = all_coords
    if not live.all():
        coords = coords[:, live]
        words = words[live]
        holders = holders[:, live]
    covered = all_coords if from_zero or not live.any() else coords
    origin = [0] * len(coords) if from_zero else covered.min(axis=1).tolist()
    shape = [int(last) - low + 1 for last, low in zip(covered.max(axis=1), origin, strict=True)]
    _require_small(shape, _MOST_ELEMENTS if from_zero else len(live) + _MOST_GAPS)

    cells = _cells(coords, origin, shape)
    nobody = len(cells)  # one past the last element
    element_by_cell = np.full(prod(shape), nobody, np.intp)
    element_by_cell[cells] = np.arange(len(cells))
    written = element_by_cell != nobody
    disputed = 0
    most_holders = 1
    if np.count_nonzero(written) < len(cells):  # Some cell has several holders.
        order = np.argsort(cells, kind="stable")
        distinct, first, count = np.unique(cells[order], return_index=True, return_counts=True)
        element_by_cell[distinct] = order[first + np.minimum(holder, count - 1)]
        owners_words = words[element_by_cell[cells]]
        disputed = int((owners_words != words).any(axis=(1, 2)).sum())
        most_holders = int(count.max())

    holders = holders[:_ROW]
    if not written.all():  # Add the element that `nobody` points at.
        words = np.concatenate([words, np.zeros((1, *words.shape[1:]), np.uint32)])
        holders = np.hstack([holders, np.full((len(holders), 1), -1)])
    return Assembled(
        tile,
        tuple(origin),
        words=np.take(words, element_by_cell, axis=0).reshape(*shape, *words.shape[1:]),
        written=written.reshape(shape),
        owners=np.take(holders, element_by_cell, axis=1).reshape(len(holders), *shape),
        disputed=disputed,
        holders=most_holders,
    )


def form_of(records: Records, showing: Showing) -> Tile:
    """The `Tile` of a showing's site, which says what kind of tile it is but has no values."""
    tile = records.site_at(showing.rows[0]).tile
    assert tile is not None
    return tile


def assemble(
    records: Records, showings: Sequence[Showing], *, from_zero: bool = True, holder: int = 0
) -> Assembled:
    """One showing, or the parts of a spread tile that several blocks showed."""
    for showing in showings:
        if showing.doubt:
            raise LogError(
                f"Which parts of {showing} belong together is ambiguous: {showing.doubt}. "
                "Show each with a key= that names its step."
            )
    if form_of(records, showings[0]).form != "spread":
        return _whole(records, showings[0].rows[0])
    rows = np.concatenate([showing.rows for showing in showings])
    return from_parts(records, rows, from_zero=from_zero, holder=holder)


def for_the_user(records: Records, whole: Assembled, showing: Showing) -> TileArray:
    """`as_array`, with a warning if holders disagree, and with what `cu.diff` needs to know."""
    array = as_array(whole, showing)
    if whole.tile.form == "spread":
        array._losses = records.losses()
    if whole.disputed:
        array._is_disputed = True
        warnings.warn(
            f"Threads disagree on {whole.disputed} elements of {showing.title()!r}. The lowest "
            "thread's are given; choose others with thread=.",
            RuntimeWarning,
            stacklevel=4,
        )
    return array


def as_array(whole: Assembled, showing: Showing) -> TileArray:
    """A tile's values in their own type. Elements of several lanes get a last axis for those."""
    values = whole.tile.type.array(whole.words)
    written = np.broadcast_to(whole.written[..., None], values.shape)
    if whole.tile.lanes == 1:
        values = values[..., 0]
        written = whole.written
    zero: Any = np.zeros((), values.dtype)  # NumPy's default does not convert to the narrow types
    array: TileArray = TileArray(values, mask=~written, fill_value=zero)
    array.name = showing.name
    array.launch = showing.launch
    array.key = dict(showing.key)
    if whole.owners is not None and whole.tile.lanes == 1:
        array.block, array.thread, array.register = whole.owners
    return array


class Tiles(Sequence[TileArray]):
    """What `Log.tiles` gives: a sequence whose arrays are put together as they are asked for."""

    def __init__(self, records: Records, showings: list[Showing]) -> None:
        self._records = records
        self._showings = showings

    def __len__(self) -> int:
        return len(self._showings)

    @overload
    def __getitem__(self, index: int) -> TileArray: ...
    @overload
    def __getitem__(self, index: slice) -> Tiles: ...
    def __getitem__(self, index: int | slice) -> TileArray | Tiles:
        if isinstance(index, slice):
            return Tiles(self._records, self._showings[index])
        showing = self._showings[index]
        whole = assemble(self._records, [showing])
        array = for_the_user(self._records, whole, showing)
        array.block = showing.block
        return array

    def __iter__(self) -> Iterator[TileArray]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        first = "; ".join(map(str, self._showings[:8]))
        more = "; ..." if len(self) > 8 else ""
        return f"<{len(self)} tiles: {first}{more}>"
