"""Launches that repeat a checked one, as in a benchmark's loop, need not be simulated again.

A launch *repeats* another if it has the same kernel, shape and arguments, and every page that the
other read is as it was then, in its bytes and in which of them are unwritten. It is then
*replayed*: the bytes that the other wrote are written again, and its report and its printed text
are given again. Its touches (see `program/`) are checked against other work as a new launch's are.

A loop often allocates its output anew in each lap, so a pointer among the arguments is compared as
an offset into its buffer. But a kernel could store an address. So a buffer may *move* only once two
simulated launches, with that buffer at different addresses, have written the same bytes.

Global memory is dealt with by the *span*, which is one buffer or several that overlap, and within a
span by the page. A launch's *footprint* says which pages it read and which bytes it wrote.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cute_utils.checker.program.touches import Conduct, Touch, Touches
from cute_utils.checker.program.unwritten import record_writes
from cute_utils.checker.report import Report
from cute_utils.simulator import tensormaps
from cute_utils.simulator.arrays import Mask
from cute_utils.simulator.ptx.syntax import Function
from cute_utils.simulator.state.footprints import Digest, Footprint, SpanFootprint
from cute_utils.simulator.state.launches import LaunchShape
from cute_utils.simulator.state.memory import GlobalMemory, Span

#: The most written bytes that are kept, and the most launches. The least recently used go first.
_MOST_BYTES = 1 << 30
_MOST_LAUNCHES = 256
#: The most that are kept of launches with equal arguments, which differ only in their input.
_MOST_ALIKE = 8
#: No rule of alignment for global memory looks at more of an address than its remainder by this.
_ALIGNMENT = 256


class Result(NamedTuple):
    """What a launch gave, besides its writes."""

    report: Report
    printed: bytes
    #: How long it ran, in the simulator's virtual time.
    nanoseconds: int
    conduct: Conduct


class Signature:
    """A launch's kernel, shape and arguments, with each pointer as an offset into its span."""

    def __init__(
        self,
        kernel: Function,
        shape: LaunchShape,
        arguments: Sequence[bytes],
        memory: GlobalMemory,
        may_start_early: bool,
    ) -> None:
        self.memory = memory
        #: The spans that the arguments point into, in the order of their first pointer.
        self.spans: list[Span] = []
        relative = []
        for parameter, data in zip(kernel.parameters, arguments, strict=True):
            if parameter.size == tensormaps.SIZE and parameter.align >= 64:
                data = data[: tensormaps.USED]  # a tensor map, whose other bytes mean nothing
            for start in range(0, len(data), 8):
                relative.append(self._relative(data[start : start + 8]))
        outlines = tuple(map(_outline, self.spans))
        self.may_start_early = may_start_early
        self.key: Hashable = (kernel, shape, tuple(relative), outlines, may_start_early)

    def _relative(self, word: bytes) -> Hashable:
        """Eight bytes of an argument: as (index of a span, offset) if they point into one."""
        address = int.from_bytes(word, "little")
        span = self.memory.find(address) if len(word) == 8 else None
        if span is None:
            return word
        if self.index_of(span) is None:
            self.spans.append(span)
        return self.index_of(span), address - span.start

    def index_of(self, span: Span) -> int | None:
        """Where in `spans` the same memory is, or None if no argument points into it."""
        return next((i for i, each in enumerate(self.spans) if each.start == span.start), None)


def _outline(span: Span) -> Hashable:
    """All that a launch can tell of a span, but for its contents and its address."""
    buffers = tuple(
        (buffer.address - span.start, buffer.size, buffer.name, buffer.writable)
        for buffer in span.buffers
    )
    return span.start % _ALIGNMENT, buffers


class _Effect(NamedTuple):
    """What a launch read and wrote in one span."""

    #: Its index in `Signature.spans`, or None if the kernel found it through other memory.
    argument: int | None
    start: int
    outline: Hashable
    #: By page: the digest of what was read.
    reads: dict[int, bytes]
    #: By page: a bit for each byte that was written, and the values of those bytes.
    writes: dict[int, tuple[bytes, bytes]]
    touches: Sequence[Touch]

    @classmethod
    def of(cls, touched: SpanFootprint, touches: Sequence[Touch], signature: Signature) -> _Effect:
        span = touched.span
        reads = {page: touched.digests[page] for page in _pages(touched.pages_read)}
        writes = {}
        for page, mask in touched.written_by_page():
            writes[page] = np.packbits(mask).tobytes(), span.page(page)[mask].tobytes()
        return cls(signature.index_of(span), span.start, _outline(span), reads, writes, touches)

    def find_span(self, signature: Signature) -> Span | None:
        """The span that plays this one's part in another launch."""
        if self.argument is not None:
            return signature.spans[self.argument]
        span = signature.memory.find(self.start)
        if span is None or signature.index_of(span) is not None:
            return None
        return span if (span.start, _outline(span)) == (self.start, self.outline) else None

    def reads_the_same(self, span: Span | None, digest: Digest) -> bool:
        if span is None:
            return False
        return all(digest(span, page) == known for page, known in self.reads.items())

    def write(self, span: Span) -> None:
        for page, (bits, values) in self.writes.items():
            data = span.page(page)
            mask = np.unpackbits(np.frombuffer(bits, np.uint8), count=len(data)).view(bool)
            data[mask] = np.frombuffer(values, np.uint8)
            record_writes(span, [(page, mask)])

    def without_address(self) -> _Effect:
        return self if self.argument is None else self._replace(start=0)


def _pages(flags: Mask) -> list[int]:
    pages: list[int] = np.flatnonzero(flags).tolist()
    return pages


@dataclass(eq=False)
class _Kept:
    """A launch that was simulated."""

    key: Hashable
    #: The address of each of `Signature.spans`.
    starts: list[int]
    effects: list[_Effect]
    result: Result
    nbytes: int
    #: The indices of the spans that may move.
    movable: set[int] = field(default_factory=set)

    def moved(self, signature: Signature) -> set[int]:
        """The indices of the spans that another launch has at other addresses."""
        return {i for i, span in enumerate(signature.spans) if span.start != self.starts[i]}

    def gave_the_same(self, other: _Kept) -> bool:
        """Whether two launches read, wrote and printed the same, wherever their buffers were."""
        ours = [effect.without_address() for effect in self.effects]
        theirs = [effect.without_address() for effect in other.effects]
        return (
            len(ours) == len(theirs)
            and all(effect in theirs for effect in ours)
            and self.result.printed == other.result.printed
            and len(self.result.report.findings) == len(other.result.report.findings)
        )


class Repeats:
    """The launches that can be replayed."""

    def __init__(self) -> None:
        #: The kept launches by `Signature.key`, the oldest first.
        self._by_key: dict[Hashable, list[_Kept]] = {}
        #: The same launches, the least recently used first.
        self._by_use: OrderedDict[_Kept, None] = OrderedDict()
        #: The size of all their writes.
        self._nbytes = 0

    def replay(self, signature: Signature, digest: Digest) -> tuple[Result, Touches] | None:
        """If the launch repeats a kept one, make its writes and give its result and its touches."""
        for kept in reversed(self._by_key.get(signature.key, [])):
            if not kept.moved(signature) <= kept.movable:
                continue
            spans = [effect.find_span(signature) for effect in kept.effects]
            pairs = zip(kept.effects, spans, strict=True)
            if all(effect.reads_the_same(span, digest) for effect, span in pairs):
                touches = {}
                for effect, span in zip(kept.effects, filter(None, spans), strict=True):
                    effect.write(span)
                    touches[span] = effect.touches
                self._by_use.move_to_end(kept)
                return kept.result, touches
        return None

    def keep(
        self, signature: Signature, footprint: Footprint, touches: Touches, result: Result
    ) -> None:
        """Keep a launch that has just been simulated."""
        effects = [
            _Effect.of(each, touches[span], signature) for span, each in footprint.spans.items()
        ]
        nbytes = 0
        for effect in effects:
            nbytes += sum(len(bits) + len(values) for bits, values in effect.writes.values())
            nbytes += sum(2 * touch.extents.starts.nbytes for touch in effect.touches)
        starts = [span.start for span in signature.spans]
        new = _Kept(signature.key, starts, effects, result, nbytes)
        alike = self._by_key.setdefault(signature.key, [])
        for kept in alike:
            if kept.gave_the_same(new):
                kept.movable |= kept.moved(signature)
                return
        alike.append(new)
        self._by_use[new] = None
        self._nbytes += nbytes
        if len(alike) > _MOST_ALIKE:
            self._forget(alike[0])
        while len(self._by_use) > 1 and (
            self._nbytes > _MOST_BYTES or len(self._by_use) > _MOST_LAUNCHES
        ):
            self._forget(next(iter(self._by_use)))

    def _forget(self, kept: _Kept) -> None:
        del self._by_use[kept]
        self._nbytes -= kept.nbytes
        self._by_key[kept.key].remove(kept)
        if not self._by_key[kept.key]:
            del self._by_key[kept.key]
