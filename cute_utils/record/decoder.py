"""Slots as records: which are whole, who wrote each and when, and the values in them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cute_utils.debug.sites import Site, Tile
from cute_utils.debug.storage import staged_values, with_numbers
from cute_utils.record import wire

Indices = NDArray[np.intp]
EVENT = np.dtype([("site", "u4"), ("block", "i8"), ("thread", "i4"), ("time", "i8")])


@dataclass(frozen=True, eq=False)
class Records:
    """Whole records. `heads` are their first slots, host records first, then by block and thread.

    Within a thread they are in program order, which in `slots` runs from the last to the first.
    """

    slots: NDArray[np.uint32]
    heads: Indices
    sites: Mapping[int, Site]
    dropped: int = 0
    incomplete: int = 0
    unexplained: int = 0
    rank: int = 0

    @cached_property
    def _first_slots(self) -> NDArray[np.uint32]:
        return np.take(self.slots, self.heads, axis=0)

    @cached_property
    def events(self) -> NDArray[Any]:
        first = self._first_slots
        events = np.empty(len(first), EVENT)
        events["site"] = first[:, 0] >> wire.SITE_SHIFT
        events["block"], events["thread"] = _block(first), first[:, 3] & 1023
        events["time"] = first.view(np.int64)[:, 2]
        events.flags.writeable = False
        return events

    def block_coordinates(self, rows: Any) -> list[NDArray[np.int64]]:
        """The x, y and z of some records' blocks."""
        first = self._first_slots[rows]
        rest, x = np.divmod(self.events["block"][rows], np.maximum(first[..., 2], 1))
        z, y = np.divmod(rest, np.maximum(first[..., 3] >> 16, 1))
        return [x, y, z]

    def by_site(self) -> Iterator[tuple[Site, Indices]]:
        """Each site, with the positions of its records in `heads`."""
        for number, rows in _groups(self.events["site"]):
            yield self.sites[number], rows

    def site_at(self, row: int) -> Site:
        return self.sites[int(self.events["site"][row])]

    def select(self, rows: Any) -> Records:
        """Some of the records, by position or by mask."""
        used = np.unique(self.events["site"][rows]).tolist()
        return replace(self, heads=self.heads[rows], sites={n: self.sites[n] for n in used})

    def columns(self, site: Site, rows: Any) -> list[NDArray[Any]]:
        """Each staged value of `site`, in these records."""
        return _columns(self.slots, site, self.heads[rows])

    def tile_at(self, row: int) -> tuple[Tile, NDArray[np.uint32]]:
        """A record's tile, and the words of its elements by element, lane and word."""
        site, head = self.site_at(row), int(self.heads[row])
        tile = _tile(self.slots, site, head)
        start, words = head + wire.value_slots(site), tile.lanes * tile.type.words
        slots = self.slots[start : start + wire.element_slots(tile)]
        elements = slots[:, 1 : 1 + wire.elements_per_slot(tile) * words]
        return tile, elements.reshape(-1, tile.lanes, tile.type.words)[: prod(tile.visited)]

    def lengths(self) -> Indices:
        """The slots in each record."""
        lengths = np.empty(len(self.heads), np.intp)
        for site, rows in self.by_site():
            lengths[rows] = _lengths(self.slots, site, self.heads[rows])
        return lengths


def _block(first: NDArray[np.uint32]) -> NDArray[np.int64]:
    block: NDArray[np.int64] = (first[:, 3] >> 10 & 63).astype(np.int64) << 32 | first[:, 1]
    return block


def _groups(numbers: NDArray[Any]) -> Iterator[tuple[int, Indices]]:
    order = np.argsort(numbers, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if len(rows):
            yield int(numbers[rows[0]]), rows


def _columns(slots: NDArray[np.uint32], site: Site, heads: Indices) -> list[NDArray[Any]]:
    flat, starts = slots.reshape(-1), heads * wire.SLOT_WORDS
    columns, position = [], wire.HEADER_WORDS
    for kind, _ in staged_values(site):
        # Word 0 of each slot is its tag.
        offsets = [
            p + 1 + p // (wire.SLOT_WORDS - 1) for p in range(position, position + kind.words)
        ]
        columns.append(kind.array(np.stack([flat[offset:][starts] for offset in offsets], axis=-1)))
        position += kind.words
    return columns


def _tile(slots: NDArray[np.uint32], site: Site, head: int) -> Tile:
    assert site.tile is not None
    in_text = sum(1 for _ in staged_values(replace(site, tile=None)))
    numbers = iter(_columns(slots, site, np.array([head]))[in_text:])
    return with_numbers(site.tile, lambda: int(next(numbers)[0]))


def _lengths(slots: NDArray[np.uint32], site: Site, heads: Indices) -> Any:
    fixed = wire.value_slots(site)
    if site.tile is None:
        return fixed
    if None not in site.tile.visited:
        return fixed + wire.element_slots(site.tile)
    sizes = (wire.element_slots(_tile(slots, site, head)) for head in heads.tolist())
    return fixed + np.array(
        [size if 0 <= size < len(slots) else len(slots) for size in sizes], np.intp
    )


def decode(
    slots: NDArray[np.uint32], sites: Mapping[int, Site], dropped: int, rank: int
) -> Records:
    """The whole records among `slots`. The others are counted, and never read as data."""
    tags = slots[:, 0].copy()
    # One multiplication adds up the eight flags of a slot, which are the bytes of one integer.
    filled = (slots != 0).view(np.uint64)[:, 0] * np.uint64(0x0101010101010101) >> np.uint64(56)
    is_whole = filled.astype(np.uint32) == (tags & wire.COUNT_MASK) + 1
    is_head = tags & wire.HEAD != 0
    continued = np.cumsum(is_whole & (tags & ~np.uint32(wire.COUNT_MASK) == wire.MORE))

    def complete(heads: Indices, length: Any) -> Indices:
        last = np.minimum(heads + length, len(slots)) - 1
        found: Indices = heads[continued[last] - continued[heads] == length - 1]
        return found

    candidates = np.flatnonzero(is_head & is_whole)[::-1]
    kept, on_device = np.zeros(len(slots), bool), np.zeros(len(slots), bool)
    used, unexplained = {}, 0
    for number, rows in _groups(tags[candidates] >> wire.SITE_SHIFT):
        site, heads = sites.get(number), candidates[rows]
        if site is None:
            unexplained += len(heads)
            continue
        if wire.value_slots(site) > 1 or site.tile is not None:
            heads = complete(heads, wire.value_slots(site))
            heads = complete(heads, _lengths(slots, site, heads))
        kept[heads], on_device[heads] = True, not site.on_host
        if len(heads):
            used[number] = site
    heads = np.flatnonzero(kept)[::-1]
    writer = on_device.astype(np.int64) << 48 | _block(slots) << 10 | slots[:, 3] & 1023
    heads = heads[np.argsort(writer[heads], kind="stable")]
    incomplete = int(is_head.sum()) - len(heads) - unexplained
    return Records(slots, heads, used, dropped, incomplete, unexplained, rank)
