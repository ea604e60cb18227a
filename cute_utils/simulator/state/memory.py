"""The memory that a kernel may touch.

Global memory is this process's own, at its real addresses, so a kernel works directly on the user's
arrays. A *buffer* is one piece of it that the kernel was given, such as a tensor. Buffers can
overlap, as two views of one tensor do, and those that overlap make one *span*. An access must lie
within one span.

A *region* is an array of bytes in which the simulator works with offsets. A span is one, and so are
the shared memory and the local memory of a wave of blocks.
"""

from __future__ import annotations

import ctypes
from bisect import bisect_right
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cute_utils.simulator.arrays import Addresses, Array, Mask, Offsets
from cute_utils.simulator.state.groups import UNSIGNED

if TYPE_CHECKING:
    from cute_utils.simulator.ptx.flow import Step
    from cute_utils.simulator.state.footprints import Footprint

#: Given an address and a size, reads memory that is not this process's, such as a card's.
Fetch = Callable[[int, int], bytes]
#: The bytes of a span that are fetched, or hashed, at a time.
PAGE_BITS = 16
PAGE = 1 << PAGE_BITS
#: By a width, its logarithm. NumPy shifts by an array sooner than by one of Python's integers.
_SHIFTS = {width: np.array(width.bit_length() - 1) for width in UNSIGNED}


class Buffer(NamedTuple):
    """Some bytes that a kernel was given, such as one tensor. See `GlobalMemory.add`."""

    address: int
    size: int
    name: str
    owner: object
    writable: bool
    fetch: Fetch | None

    @property
    def end(self) -> int:
        """The first address past it."""
        return self.address + self.size


class Region:
    """Bytes that are reached by their offset: a wave's shared or local memory, or a `Span`."""

    def __init__(self, space: str, data: Array) -> None:
        self.space = space
        self.data = data
        #: By an access's width, the same bytes as elements of that width.
        self._cells = {width: data.view(dtype) for width, dtype in UNSIGNED.items()}

    def load(self, offsets: Offsets, width: int) -> Array:
        """The `width` bytes at each offset, which is a multiple of it."""
        return self._cells[width].take(offsets >> _SHIFTS[width])

    def store(self, offsets: Offsets, values: Array) -> None:
        """Put values at offsets that are multiples of their size."""
        width = values.itemsize
        self._cells[width][offsets >> _SHIFTS[width]] = values.view(UNSIGNED[width])


class Span(Region):
    """Buffers that overlap, as one stretch of global memory. Offsets count from `base`."""

    def __init__(self, buffers: list[Buffer]) -> None:
        self.buffers = buffers
        #: The first address in its buffers, and the first past them.
        self.start = min(buffer.address for buffer in buffers)
        self.end = max(buffer.end for buffer in buffers)
        #: The address of offset 0. It is aligned, so an offset is aligned as its address is.
        self.base = self.start - self.start % 16
        self.writable = any(buffer.writable for buffer in buffers)
        self._fetch = buffers[0].fetch
        size = self.end - self.base + -self.end % 16
        #: (pages,): which have been fetched, if the memory is not this process's.
        self._copied = np.zeros(size // PAGE + 1 if self._fetch else 0, bool)
        if self._fetch:
            data = np.zeros(size, np.uint8)  # pages that are never touched take no memory
        else:
            data = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(self.base))
        super().__init__("global", data)

    @property
    def is_copy(self) -> bool:
        """Whether `data` copies another's memory, so that `touch` must come before any use."""
        return self._fetch is not None

    def touch(self, offsets: Offsets) -> None:
        """Copy in the pages at these offsets, if the memory is not this process's."""
        if self._fetch is None:
            return
        pages = offsets.reshape(-1) // PAGE
        for page in np.unique(pages[~self._copied[pages]]).tolist():
            bounds = self.page_bounds(page)
            copy = self._fetch(self.base + bounds.start, bounds.stop - bounds.start)
            self.data[bounds] = np.frombuffer(copy, np.uint8)
            self._copied[page] = True

    def stop_fetching(self) -> None:
        """From now on take `data` as it is, which spares each access the look for new pages."""
        self._fetch = None

    def copy(self) -> Array:
        """A copy of all of `data`."""
        self.touch(np.arange(0, self.end - self.base, PAGE))
        return self.data.copy()

    def move_to(self, copy: Array) -> None:
        """From now on use a copy, and leave the memory at the span's addresses alone."""
        self.stop_fetching()
        super().__init__("global", copy)

    def let_go(self) -> None:
        """Stop keeping the buffers alive. Reference cycles may keep the span itself for long."""
        self.buffers = [buffer._replace(owner=None) for buffer in self.buffers]

    def page_bounds(self, page: int) -> slice:
        """The offsets of a page, less the bytes at either end that belong to no buffer."""
        low = max(self.start - self.base, page * PAGE)
        return slice(low, min(self.end - self.base, (page + 1) * PAGE))

    def page(self, page: int) -> Array:
        """The bytes within `page_bounds`, to read or to write."""
        self.touch(np.array([page * PAGE]))
        return self.data[self.page_bounds(page)]

    def byte_at(self, offset: int) -> int:
        """How far into the first buffer that holds it a byte is."""
        address = self.base + offset
        return next(address - b.address for b in self.buffers if b.address <= address < b.end)

    def name_at(self, offset: int) -> str:
        """The names of the buffers that hold a byte."""
        if len(self.buffers) == 1 and self.start <= self.base + int(offset) < self.end:
            return self.buffers[0].name
        held = (b.name for b in self.buffers if b.address <= self.base + offset < b.end)
        return " or ".join(dict.fromkeys(held))


class GlobalMemory:
    """The buffers that kernels may reach. Any other address is a fault."""

    def __init__(self) -> None:
        #: The buffers that were added, and the simulator's own: parameters and module variables.
        self._given: list[Buffer] = []
        self._own: list[Buffer] = []
        #: Bytes that kernels may no longer reach, for the message of a fault there.
        self._freed: list[Buffer] = []
        #: The spans of both, or None until they are next needed. Then each span's first address,
        #: and those spans that are the simulator's own.
        self._spans: list[Span] | None = None
        self._starts: list[int] = []
        self._own_spans: set[Span] = set()
        #: If set, it is told of each access to the buffers that were added.
        self.footprint: Footprint | None = None

    def add(
        self,
        address: int,
        nbytes: int,
        name: str,
        owner: object = None,
        writable: bool = True,
        fetch: Fetch | None = None,
    ) -> None:
        """Let kernels reach some bytes.

        Args:
            address: Where they start.
            nbytes: How many there are.
            name: What reports call them.
            owner: An object to keep alive meanwhile.
            writable: If false, a store there is a fault.
            fetch: For memory that is not this process's: gives the bytes at an address. The pages
                that a kernel touches are copied, and never written back.
        """
        self._given.append(Buffer(address, nbytes, name, owner, writable, fetch))
        self._spans = None

    def add_array(self, array: Array, name: str) -> int:
        """Let kernels reach an array, from its lowest byte to its highest. Gives its address."""
        reach = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
        low = sum(min(each, 0) for each in reach)
        high = sum(max(each, 0) for each in reach) + array.itemsize
        nbytes = high - low if array.size else 0
        address: int = array.ctypes.data
        self.add(address + low, nbytes, name, array, array.flags.writeable)
        return address

    def add_freed(self, address: int, nbytes: int, name: str) -> None:
        """Name some bytes that kernels may no longer reach, so that a fault there can say why."""
        self._freed.append(Buffer(address, nbytes, name, None, False, None))

    def clear(self) -> None:
        """Forget the buffers that were added."""
        self._given = []
        self._spans = None
        self._freed = []

    def set_own(self, buffers: list[Buffer]) -> None:
        """Name a launch's parameters and its module's variables, in place of the last launch's."""
        self._own = buffers
        self._spans = None

    def lazy_copy(self) -> GlobalMemory:
        """The same buffers, each page of which is copied from this memory when it is first used."""

        def fetch(address: int, size: int) -> bytes:
            span = self.find(address)
            assert span
            offset = address - span.base
            span.touch(np.array([offset]))
            return span.data[offset : offset + size].tobytes()

        copy = GlobalMemory()
        copy._given = [buffer._replace(owner=None, fetch=fetch) for buffer in self._given]
        copy._own = [buffer._replace(fetch=fetch) for buffer in self._own]
        copy._freed = self._freed
        return copy

    def is_given(self, span: Span) -> bool:
        """Whether a span is of the buffers that were added, and not one of the simulator's own."""
        return span not in self._own_spans

    def needs_offsets(self, span: Span) -> bool:
        """Whether `prepare` has anything to do for an access to a span."""
        return span.is_copy or self.footprint is not None

    def prepare(self, step: Step, verb: str, span: Span, offsets: Offsets, width: int) -> None:
        """Before an access of `width` bytes at each offset: fetch its pages, and record it."""
        if span.is_copy:
            span.touch(offsets[:, None] + np.r_[0:width:4096, width - 1])
        if self.footprint is not None and span not in self._own_spans:
            self.footprint.add(step, verb, span, offsets, width)

    def spans(self) -> list[Span]:
        """The spans, by rising address."""
        if self._spans is None:
            overlapping: list[list[Buffer]] = []
            end = -1
            for buffer in sorted(self._given + self._own, key=lambda each: each.address):
                if buffer.size:
                    if buffer.address >= end:
                        overlapping.append([])
                    overlapping[-1].append(buffer)
                    end = max(end, buffer.end)
            self._spans = [Span(buffers) for buffers in overlapping]
            self._starts = [span.start for span in self._spans]
            own = {buffer.address for buffer in self._own}
            self._own_spans = {span for span in self._spans if span.start in own}
        return self._spans

    def find(self, address: int) -> Span | None:
        """The span that holds an address."""
        spans = self.spans()
        index = bisect_right(self._starts, address) - 1
        return spans[index] if index >= 0 and address < spans[index].end else None

    def sort(self, addresses: Addresses, width: int) -> list[tuple[Span, Mask]]:
        """The spans that hold these accesses, each with a mask of those that it holds whole."""
        spans = self.spans()
        index = np.searchsorted(self._starts, addresses, side="right") - 1
        return [
            (spans[i], (index == i) & (addresses <= spans[i].end - width))
            for i in np.unique(index).tolist()
            if i >= 0
        ]

    def describe(self, address: int) -> str:
        """Where a stray address lies, beside the nearest buffer that a kernel was given."""
        for freed in reversed(self._freed):
            if freed.address <= address < freed.end:
                return f"byte {address - freed.address} of {freed.name}, which has been freed"
        given = [buffer for buffer in self._given if buffer.size]
        near = min(given, key=lambda b: max(b.address - address, address - b.end), default=None)
        if near is None or max(near.address - address, address - near.end) > 4 * near.size + 4096:
            return (
                f"{address % 2**64:#x}, which is in no tensor that the kernel was given; "
                "if a raw pointer leads there, name its array in arrays="
            )
        if address < near.address:
            return f"{near.address - address} bytes before the start of {near.name}"
        return f"byte {address - near.address} of {near.name}, which has {near.size} bytes"
