"""A *touch* is the bytes of one buffer that one line of some work has used in one way."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cute_utils.checker.program.extents import Extents
from cute_utils.host.work import Operand, picked_addresses
from cute_utils.simulator.arrays import Array, Mask
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.syntax import Place
from cute_utils.simulator.state.footprints import Footprint, SpanFootprint, Use
from cute_utils.simulator.state.memory import PAGE, Span

#: A footprint is turned into ranges this many pages at a time, which bounds the memory for that.
_PAGES_AT_ONCE = 64
_ORDERING = {"fence", "membar", "acquire", "release", "acq_rel"}
#: An instruction with one of these words orders nothing between two kernels.
_NARROW = {"cta", "cluster", "proxy", "mbarrier", "barrier", "wgmma", "tcgen05"}


class Touch(NamedTuple):
    """Some bytes, and how they were used."""

    use: Use
    extents: Extents
    #: Whether it was made before `griddepcontrol.wait`.
    is_early: bool = False
    #: False if only some of the bytes were used. `picked` then gives those, unless it is None.
    is_whole: bool = True
    picked: Callable[[], Extents | None] | None = None

    def meets(self, other: Touch) -> bool:
        """Whether the two may have used a byte in common."""
        if self.extents.first_common(other.extents) is None:
            return False
        ours, theirs = (each.picked() if each.picked else each.extents for each in (self, other))
        return ours is not None and theirs is not None and ours.first_common(theirs) is not None

    def clashes_with(self, other: Touch) -> bool:
        """Whether they meet and one of them writes, unless both are atomic or volatile."""
        both_read = self.use.verb == other.use.verb == "reads"
        return (
            not both_read and not (self.use.is_strong and other.use.is_strong) and self.meets(other)
        )

    @property
    def is_known(self) -> bool:
        """Whether it can be said just which bytes were used."""
        return self.is_whole or self.picked is not None

    def shifted(self, distance: int) -> Touch:
        return self._replace(extents=self.extents.shifted(distance))


#: A launch's touches in each span, with addresses that count from the span's start.
Touches = Mapping[Span, Sequence[Touch]]


class Conduct(NamedTuple):
    """What a kernel does that bears on the order between it and other kernels."""

    #: Whether it has a `griddepcontrol.launch_dependents`, or may have.
    triggers: bool = False
    #: Whether it has a fence, a release or an acquire, with which a flag can order memory.
    has_fences: bool = False
    #: For a programmatic dependent launch: see `Prologue`.
    waits: bool = False
    holds_back: bool = False
    #: Whether its launch has an event that fires before it has ended.
    fires_event: bool = False
    #: The lines that have an `ld.global.nc`.
    invariant_loads: frozenset[Place] = frozenset()

    @classmethod
    def of(cls, steps: Sequence[Step]) -> Conduct:
        """As much as a kernel's text shows."""
        spellings = [set(each.split(".")) for each in {step.spelling for step in steps}]
        return cls(
            triggers=any("launch_dependents" in words for words in spellings),
            has_fences=any(words & _ORDERING and not words & _NARROW for words in spellings),
            invariant_loads=frozenset(step.place for step in steps if step.is_invariant_load),
        )


def of_operand(operand: Operand, place: Place, verb: str) -> Touch:
    """The touch of an operator or a copy."""
    extents = Extents.strided(operand.address, operand.shape, operand.strides)
    touch = Touch(Use(place, verb, is_strong=False), extents)
    if operand.pick is None:
        return touch
    # It has no hold on the operand's lifetime, by which pending touches are kept.
    layout = operand.address, operand.shape, operand.strides
    picked = functools.cache(functools.partial(_picked, operand.pick, *layout))
    return touch._replace(is_whole=False, picked=picked)


def _picked(
    pick: Callable[[Array], Array], address: int, shape: Sequence[int], strides: Sequence[int]
) -> Extents | None:
    starts = np.ravel(picked_addresses(pick, address, shape[:-1], strides[:-1]))
    return Extents.joined(starts, starts + shape[-1]) if len(starts) else None


def of_launch(whole: Footprint, prologue: Footprint, left_out: Container[Place]) -> Touches:
    """A launch's touches, from its footprint and its prologue's, less those of some lines."""
    by_span = {}
    for span, footprint in whole.spans.items():
        touches = _in_span(footprint, is_early=False)
        if span in prologue.spans:
            touches += _in_span(prologue.spans[span], is_early=True)
        by_span[span] = [touch for touch in touches if touch.use.place not in left_out]
    return by_span


def _in_span(footprint: SpanFootprint, *, is_early: bool) -> list[Touch]:
    span = footprint.span
    pieces: dict[int, list[Extents]] = {}
    for numbers, pages in (
        (footprint.bytes_read, footprint.pages_read),
        (footprint.bytes_written, footprint.pages_written),
    ):
        for first, last in _stretches(pages):
            for number, extents in _runs(numbers[first * PAGE : last * PAGE]):
                shifted = extents.shifted(span.base - span.start + first * PAGE)
                pieces.setdefault(number, []).append(shifted)
    return [
        Touch(footprint.uses[number], each[0] if len(each) == 1 else Extents.union(each), is_early)
        for number, each in pieces.items()
    ]


def _stretches(pages: Mask) -> Iterator[tuple[int, int]]:
    """The runs of chosen pages, each as its first page and the first past it."""
    edges = np.flatnonzero(np.diff(pages, prepend=False, append=False)).tolist()
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        for first in range(start, end, _PAGES_AT_ONCE):
            yield first, min(first + _PAGES_AT_ONCE, end)


def _runs(numbers: Array) -> Iterator[tuple[int, Extents]]:
    """Each number but 0 in an array, with the positions that hold it."""
    edges = np.flatnonzero(numbers[1:] != numbers[:-1]) + 1
    starts = np.append(0, edges)
    ends = np.append(edges, len(numbers))
    held = numbers[starts]
    for number in np.flatnonzero(np.bincount(held)).tolist():
        if number:
            yield number, Extents(starts[held == number], ends[held == number])
