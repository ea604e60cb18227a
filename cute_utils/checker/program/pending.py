"""The touches that later work may still race with, and the check of new work against them.

A touch is *pending* from its work's submission until the host has waited for that work, or its
memory is freed. Until then, work on some other stream could come without an event in between. The
last touches of a freed tensor pass to those that may get its memory (see `Lifetime.inherited`).
Two touches of one byte *clash* if one of them writes, unless both are atomic or volatile. A clash
is a race unless the later work's clock has the earlier work in it. An early touch (see `prologues`)
also races with the kernels for which its `griddepcontrol.wait` waits.

A program that never waits would pile up touches. But of two that a stream makes of the same bytes
at the same line, the later races with all that the earlier does, so the earlier is dropped. And
where an allocation has many, the older ones of each line are merged.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cute_utils.checker.program.extents import Extents
from cute_utils.checker.program.touches import Conduct, Touch
from cute_utils.host.mistakes import Line
from cute_utils.host.work import HOST, Clock, Engine, LastUse, Lifetime, Work, covers
from cute_utils.simulator.ptx.syntax import Place

#: An allocation keeps this many of its latest touches as they are, and twice as many at most.
_MOST_UNMERGED = 32
#: Past this many allocations, the touches of the one that was used longest ago are forgotten.
MOST_ALLOCATIONS = 2048


@dataclass(eq=False)
class Job:
    """What is kept of a piece of work."""

    name: str
    stream: int
    #: Its place in its stream, counted from 1.
    number: int
    engine: Engine
    #: The line of its `.launch`, or of the call of the operator.
    place: Place | None
    conduct: Conduct
    #: On a card: the call that made it. Not all that comes between two calls is seen there.
    call: object
    #: False for an operator, a copy, and a kernel of the DSL's own such as `testing.convert`.
    is_users_kernel: bool = False
    #: Stands for the replay of a graph that does it, if one does.
    replay: object = None
    #: The user's lines that led to `place`, innermost first.
    callers: Sequence[Line] = ()

    def is_in(self, clock: Clock) -> bool:
        """Whether a clock counts it as finished."""
        return self.number <= clock.get(self.stream, 0)


class Located(NamedTuple):
    """A touch at its real addresses, with the allocation that it is in."""

    touch: Touch
    lifetime: Lifetime
    #: What reports call its buffer.
    name: str


class Pending(NamedTuple):
    """A touch, and the work that made it."""

    touch: Touch
    job: Job


class LaunchClash(NamedTuple):
    """Two touches of the same bytes that nothing orders."""

    later: Located
    later_job: Job
    earlier: Touch
    earlier_job: Job
    #: Whether they are of two tensors, to which PyTorch's allocator may have given the same memory.
    is_reused: bool
    #: Whether the later work reads a flag that the earlier writes, which may order the two.
    shares_a_flag: bool = False


class PendingTouches:
    """The pending touches of one check."""

    def __init__(self) -> None:
        #: By allocation, the least recently used first: its touches, the oldest first.
        self._touches = WeakKeyDictionary[Lifetime, list[Pending]]()
        #: The latest work of each stream that has pending touches, and that has forgotten ones.
        self._latest: Clock = {}
        self._forgotten: Clock = {}
        self._waited_for: Clock = {}
        #: The first work of each stream that came to this check.
        self._first: Clock = {}

    def add(self, work: Work, job: Job, touches: Sequence[Located]) -> list[LaunchClash]:
        """Check some work's touches, and keep them. Gives what they race with."""
        self._drop_finished(work.waited_for)
        clashes = []
        if not covers(work.at_start, self._latest):
            clashes = self._clashes(work, job, touches)
        if work.stream != HOST:
            self._first.setdefault(work.stream, work.number)
            self._latest[work.stream] = work.number
            for each in touches:
                if not each.touch.is_early:  # its bytes are among those of another touch
                    self._keep(each.lifetime, Pending(each.touch, job))
        return clashes

    def of(self, lifetime: Lifetime, waited_for: Clock) -> list[Pending]:
        """The touches of one allocation that are pending once the host has waited for some work."""
        return [each for each in self._touches.get(lifetime, ()) if not each.job.is_in(waited_for)]

    def may_have_missed(self, work: Work) -> bool:
        """Whether some work could race with touches that have been forgotten."""
        return work.stream != HOST and not covers(work.after, self._forgotten)

    def _drop_finished(self, waited_for: Clock) -> None:
        if waited_for is self._waited_for:
            return
        self._waited_for = waited_for
        if covers(waited_for, self._latest):
            self._touches.clear()
        self._latest = {s: n for s, n in self._latest.items() if n > waited_for.get(s, 0)}
        for lifetime, kept in list(self._touches.items()):
            kept[:] = [each for each in kept if not each.job.is_in(waited_for)]
            if not kept:
                del self._touches[lifetime]

    def _clashes(self, work: Work, job: Job, touches: Sequence[Located]) -> list[LaunchClash]:
        clashes = []
        flag_writers = set()
        for later, earlier, is_reused in self._unordered(work, touches):
            is_awaited = earlier.job.is_in(work.after)
            now, before = later.touch.use, earlier.touch.use
            # With no trigger, the next kernel starts as the last block exits. Its reads are over by
            # then, but its writes may still be on their way.
            if is_awaited and before.verb == "reads" and not earlier.job.conduct.triggers:
                continue
            if later.touch.is_early != is_awaited or now.verb == before.verb == "reads":
                continue
            if not is_reused and not later.touch.meets(earlier.touch):
                continue
            if is_reused or not (now.is_strong and before.is_strong):
                clashes.append(LaunchClash(later, job, *earlier, is_reused))
            elif now.verb != "writes" and earlier.job.conduct.has_fences:
                flag_writers.add(earlier.job)
        if not job.conduct.has_fences:
            return clashes
        return [each._replace(shares_a_flag=each.earlier_job in flag_writers) for each in clashes]

    def _unordered(
        self, work: Work, touches: Sequence[Located]
    ) -> Iterator[tuple[Located, Pending, bool]]:
        """Each of some work's touches, with each earlier one that may not be over as it starts.

        The third value says whether PyTorch may have given their two tensors the same memory. The
        work of a tensor's own stream counts too, for a dependent launch may overtake it.
        """
        for lifetime, kept in list(self._touches.items()):
            for earlier in () if lifetime.is_freed else kept:
                if not earlier.job.is_in(work.at_start):
                    for later in touches:
                        yield later, earlier, lifetime.may_share_memory(later.lifetime)
        for later in touches:
            for stream, number, earlier in later.lifetime.inherited.values():
                is_of_this_check = number >= self._first.get(stream, math.inf)
                if is_of_this_check and not earlier.job.is_in(work.at_start):
                    yield later, earlier, True

    def _keep(self, lifetime: Lifetime, new: Pending) -> None:
        if lifetime.pool is not None:
            job = new.job
            way = job.stream, new.touch.use.verb, job.conduct.triggers
            lifetime.last_uses[way] = LastUse(job.stream, job.number, new)
        self._touches[lifetime] = with_added(self._touches.pop(lifetime, []), new)
        if len(self._touches) > MOST_ALLOCATIONS:
            for _, job in self._touches.pop(next(iter(self._touches))):
                self._forgotten[job.stream] = max(job.number, self._forgotten.get(job.stream, 0))


def with_added(older: list[Pending], new: Pending) -> list[Pending]:
    """The touches to keep of one allocation, once there is a new one."""
    kept = [each for each in older if each.job.stream != new.job.stream or each.touch != new.touch]
    kept.append(new)
    if len(kept) > 2 * _MOST_UNMERGED:
        return [*_merged(kept[:-_MOST_UNMERGED]), *kept[-_MOST_UNMERGED:]]
    return kept


def _merged(touches: list[Pending]) -> list[Pending]:
    """One touch for each stream and line. It counts as the oldest's, so no race is made up."""
    alike: dict[Hashable, list[Pending]] = {}
    for each in touches:
        key = each.job.stream, each.touch.use, each.touch.is_whole
        alike.setdefault(key, []).append(each)
    merged = []
    for oldest, *others in alike.values():
        if others:
            extents = Extents.union([each.touch.extents for each in (oldest, *others)])
            oldest = oldest._replace(touch=oldest.touch._replace(extents=extents, picked=None))
        merged.append(oldest)
    return merged
