"""Memory from `torch.empty` and its like, and which of its bytes nobody has written yet.

Such memory is filled with *junk* when it is allocated: bytes that the seed chooses, and that make a
large number or a NaN in every type. A byte counts as *unwritten* until one of two things happens:

- A checked kernel, or an operator that is followed, says that it has written the byte.
- The word of 8 bytes that it is in no longer holds what it held. That is how every other writer is
  noticed, such as NumPy, a kernel that was only simulated, or the card.

An operator that computes from unwritten bytes gives a result that counts as unwritten too.

>>> memory = np.empty(32, np.uint8)
>>> start = memory.ctypes.data
>>> allocated(memory, start, 32, AllocatingCall("np.empty", "gemm.py", 7), seed=0)
>>> memory[:8] = 0
>>> written(start + 24, np.ones(8, bool))
>>> mask, source = find(start, 32)
>>> np.flatnonzero(mask)[[0, -1]].tolist(), source.line
([8, 23], 7)
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import weakref
from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cute_utils.host.mistakes import Line, Mistake
from cute_utils.notebooks import place_name
from cute_utils.scopes import Setting

Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]
#: Given an address and a size, gives the bytes there.
Reader = Callable[[int, int], Bytes]

#: The seed of the junk, while new memory is to be filled with it.
JUNK_SEED = Setting[int]("junk seed")
#: A larger allocation gets no junk, which would take memory that it may never need. It keeps the
#: zeros of fresh memory, so a writer that is only noticed is missed where it writes zeros.
MOST_BYTES = 1 << 28
#: Why a use of such an allocation's unwritten bytes is no sure finding.
FOR_LACK_OF_JUNK = (
    f"whether zeros were stored unseen in a tensor of over {MOST_BYTES >> 20} MiB. "
    "Fill that tensor, or make it smaller."
)
#: An allocation is dealt with in pages of this size, from its start. Each has the same junk.
PAGE = 1 << 16
_WORD = 8


class AllocatingCall(NamedTuple):
    """The call that allocated some memory, and its line in the user's code."""

    call: str
    file: str
    line: int
    has_junk: bool = True
    #: Whether an operator has computed the bytes in question from its junk, and not only moved it.
    is_computed: bool = False

    def mistake(self, line: Line, what: str) -> Mistake:
        """A line of the host's code does something with this memory while it is unwritten."""
        message = (
            f"{place_name(*line)} {what}.\n  Their tensor was made by {self.call} at "
            f"{place_name(self.file, self.line)}, which does not clear it."
        )
        lines = line, (self.file, self.line)
        return Mistake("uninitialised", message, lines, "" if self.has_junk else FOR_LACK_OF_JUNK)


class _Page(NamedTuple):
    """A page with unwritten bytes. Pages share these arrays, so they are replaced, not changed."""

    is_unwritten: Mask
    #: What it held when that was last known. Only the unwritten bytes matter.
    held: Bytes
    source: AllocatingCall


@functools.lru_cache(maxsize=8)
def junk(seed: int) -> Bytes:
    """One page of junk. No two neighbours are equal, so no fill with one byte gives it."""
    random = np.random.default_rng(seed)
    page = random.integers(0xA0, 0xD0, PAGE, np.uint8)
    # An odd byte may be the top one of a float, with its sign and its exponent.
    large = random.integers(0x50, 0x7F, PAGE // 2, np.uint8)
    signs = random.integers(0, 2, PAGE // 2, np.uint8) << 7
    is_nan = random.random(PAGE // 2) < 1 / 8
    page[1::2] = np.where(is_nan, 0x7F, large | signs)
    return page


_ALL_UNWRITTEN = np.ones(PAGE, bool)
_ZEROS = np.zeros(PAGE, np.uint8)


def host_bytes(address: int, size: int) -> Bytes:
    """A view of this process's memory."""
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class _Allocation:
    """An allocation that has, or has had, unwritten bytes. It is forgotten when `owner` dies."""

    def __init__(self, owner: object, start: int, size: int, read: Reader) -> None:
        self.start = start
        self.end = start + size
        self.read = read
        #: By number: the pages that have unwritten bytes.
        self.pages: dict[int, _Page] = {}
        self.owner = weakref.ref(owner, lambda _: _dead.append(start))

    def parts(self, address: int, size: int) -> Iterator[tuple[int, slice, slice]]:
        """Each page that some memory meets: its number, and where they meet in it and in that."""
        low = max(address, self.start)
        high = min(address + size, self.end)
        for number in range((low - self.start) // PAGE, -((self.start - high) // PAGE)):
            base = self.start + number * PAGE
            first = max(low, base)
            last = min(high, base + PAGE)
            yield number, slice(first - base, last - base), slice(first - address, last - address)

    def notice_changes(self, number: int, part: slice) -> None:
        """Count as written each word, in part of a page, in which an unwritten byte has changed."""
        page = self.pages[number]
        base = self.start + number * PAGE
        words = slice(part.start // _WORD * _WORD, min(_words_end(part.stop), self.end - base))
        changed = np.zeros(_words_end(words.stop) - words.start, bool)
        now = self.read(base + words.start, words.stop - words.start)
        changed[: len(now)] = (now != page.held[words]) & page.is_unwritten[words]
        if changed.any():
            by_word = changed.view(np.uint64) != 0
            self.define(number, words, by_word.repeat(_WORD)[: len(now)])

    def define(self, number: int, part: slice, is_written: Mask) -> None:
        """Count as written the chosen bytes in part of a page."""
        page = self.pages[number]
        is_unwritten = page.is_unwritten[: self.end - self.start - number * PAGE].copy()
        is_unwritten[part] &= ~is_written
        if is_unwritten.any():
            self.pages[number] = page._replace(is_unwritten=is_unwritten)
        else:
            del self.pages[number]

    def undefine(self, number: int, part: slice, chosen: Mask, source: AllocatingCall) -> None:
        """Count as unwritten the chosen bytes in part of a page, with what they hold now."""
        base = self.start + number * PAGE
        size = min(PAGE, self.end - base)
        if number in self.pages:
            self.notice_changes(number, slice(0, size))
        is_unwritten = np.zeros(size, bool)
        if number in self.pages:
            is_unwritten |= self.pages[number].is_unwritten[:size]
        is_unwritten[part] |= chosen
        self.pages[number] = _Page(is_unwritten, self.read(base, size).copy(), source)


def _words_end(offset: int) -> int:
    return offset + -offset % _WORD


#: The allocations by their addresses, and those addresses in order. No two allocations overlap.
_allocations: dict[int, _Allocation] = {}
_starts: list[int] = []
#: The addresses of allocations whose owners have died. The garbage collector adds to this.
_dead: deque[int] = deque()
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def _meeting(address: int, size: int) -> list[_Allocation]:
    """The live allocations that some memory meets."""
    while _dead:
        dead = _allocations.get(_dead.popleft())
        if dead is not None and dead.owner() is None:
            _forget(dead)
    first = max(bisect_right(_starts, address) - 1, 0)
    starts = _starts[first : bisect_left(_starts, address + size)]
    return [_allocations[start] for start in starts if size and address < _allocations[start].end]


def _forget(allocation: _Allocation) -> None:
    del _allocations[allocation.start]
    del _starts[bisect_left(_starts, allocation.start)]


def _register(owner: object, address: int, size: int, read: Reader) -> _Allocation:
    for stale in _meeting(address, size):
        _forget(stale)
    allocation = _Allocation(owner, address, size, read)
    _allocations[address] = allocation
    insort(_starts, address)
    return allocation


def allocated(
    owner: object,
    address: int,
    size: int,
    source: AllocatingCall,
    seed: int,
    read: Reader | None = None,
) -> None:
    """Fill new memory with junk, and count it as unwritten for as long as `owner` lives.

    Memory that is not this process's has a function to `read` it, and the caller fills it. It
    counts as written if it is too large for that.
    """
    if not size or (size > MOST_BYTES and read is not None):
        return
    page = _Page(_ALL_UNWRITTEN, junk(seed), source)
    if size > MOST_BYTES:
        page = _Page(_ALL_UNWRITTEN, _ZEROS, source._replace(has_junk=False))
    elif read is None:
        memory = host_bytes(address, size)
        whole_pages = size // PAGE * PAGE
        memory[:whole_pages].reshape(-1, PAGE)[...] = page.held
        memory[whole_pages:] = page.held[: size - whole_pages]
    with _lock:
        allocation = _register(owner, address, size, read or host_bytes)
        allocation.pages = dict.fromkeys(range(-(-size // PAGE)), page)


def follow(owner: object, address: int, size: int) -> None:
    """Say who owns some new host memory, so that bytes which are spoilt there later stay so."""
    if size:
        with _lock:
            _register(owner, address, size, host_bytes)


def may_have_any(address: int, size: int) -> bool:
    """A quick test. If it is false, none of this memory is unwritten."""
    with _lock:
        return any(allocation.pages for allocation in _meeting(address, size))


def find(address: int, size: int) -> tuple[Mask, AllocatingCall] | None:
    """Which bytes of some memory are unwritten, and the source of the first; or None if none is."""
    found = None
    with _lock:
        for allocation in _meeting(address, size):
            for number, in_page, in_mask in allocation.parts(address, size):
                if number in allocation.pages:
                    allocation.notice_changes(number, in_page)
                page = allocation.pages.get(number)
                if page is not None and page.is_unwritten[in_page].any():
                    found = found or (np.zeros(size, bool), page.source)
                    found[0][in_mask] = page.is_unwritten[in_page]
    return found


def _by_page(addresses: NDArray[np.int64]) -> Iterator[tuple[Any, int, NDArray[np.int64]]]:
    """Addresses that lie close together: their flat indices, the lowest, and their offsets."""
    order = np.argsort(addresses, axis=None)
    rising = addresses.reshape(-1)[order]
    for near in np.split(np.arange(len(rising)), np.flatnonzero(np.diff(rising // PAGE)) + 1):
        if len(near):
            yield order[near], int(rising[near[0]]), rising[near] - rising[near[0]]


def find_at(addresses: NDArray[np.int64]) -> tuple[Mask, AllocatingCall] | None:
    """`find`, for single bytes that may lie far apart."""
    mask, source = np.zeros(addresses.size, bool), None
    for indices, lowest, offsets in _by_page(addresses):
        found = find(lowest, int(offsets[-1]) + 1)
        if found is not None and found[0][offsets].any():
            mask[indices], source = found[0][offsets], source or found[1]
    return None if source is None else (mask.reshape(addresses.shape), source)


def written_at(addresses: NDArray[np.int64], width: int) -> None:
    """`written`, for elements of some width that may lie far apart."""
    for lowest, chosen in _masks_of(addresses, width):
        written(lowest, chosen)


def spoil_at(
    addresses: NDArray[np.int64],
    width: int,
    source: AllocatingCall,
    within: tuple[object, int, int],
) -> None:
    """`spoil`, for elements of some width that may lie far apart."""
    for lowest, chosen in _masks_of(addresses, width):
        spoil(lowest, chosen, source, within)


def _masks_of(addresses: NDArray[np.int64], width: int) -> Iterator[tuple[int, Mask]]:
    for _, lowest, offsets in _by_page(addresses):
        chosen = np.zeros(offsets[-1] + width, bool)
        chosen[offsets[:, None] + np.arange(width)] = True
        yield lowest, chosen


def written(address: int, chosen: Mask) -> None:
    """Count as written the chosen bytes from an address on."""
    with _lock:
        for allocation in _meeting(address, len(chosen)):
            for number, in_page, in_mask in allocation.parts(address, len(chosen)):
                if number in allocation.pages:
                    allocation.define(number, in_page, chosen[in_mask])


def all_written(address: int, size: int) -> None:
    """Count all of some memory as written."""
    written(address, np.broadcast_to(True, size))


def spoil(
    address: int, chosen: Mask, source: AllocatingCall, within: tuple[object, int, int]
) -> None:
    """Count as unwritten the chosen bytes of host memory, which were computed from such bytes.

    `within` is the owner, the address and the size of their allocation.
    """
    with _lock:
        allocations = _meeting(address, len(chosen)) or [_register(*within, host_bytes)]
        for allocation in allocations:
            for number, in_page, in_mask in allocation.parts(address, len(chosen)):
                if chosen[in_mask].any():
                    allocation.undefine(number, in_page, chosen[in_mask], source)


def move(target: int, origin: int, size: int, within: tuple[object, int, int] | None) -> None:
    """Copy host memory, with which of its bytes are unwritten. See `spoil` for `within`."""
    found = find(origin, size)
    ctypes.memmove(target, origin, size)
    all_written(target, size)
    if found is not None and within is not None:
        spoil(target, *found, within)
