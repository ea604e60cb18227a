"""Check what the host does with pinned memory that is open to it, while streams use that too.

A change to bytes that a stream may be reading is found by its effect (`staging`). Any access to
bytes that a stream may be writing is found by a wire (`host/tripwires.py`).
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator, Sequence

from cute_utils.checker import Report
from cute_utils.checker.program import wording
from cute_utils.checker.program.extents import Extents
from cute_utils.checker.program.freeing import ForeignUses
from cute_utils.checker.program.pending import Job, Located, Pending, PendingTouches
from cute_utils.checker.program.staging import StagedReads
from cute_utils.host.mistakes import Line
from cute_utils.host.tripwires import PAGE, Wire
from cute_utils.host.work import Clock, Lifetime
from cute_utils.launches import streams
from cute_utils.running.audience import Audience
from cute_utils.simulator.ptx.syntax import Place

_BESIDE = (
    "whether the host keeps clear of the bytes that are being written, since it uses others in the "
    f"same page. Give each buffer a multiple of {PAGE} bytes, or an allocation of its own."
)


class HostUses:
    """Does that for one check, given its pending touches."""

    def __init__(self, pending: PendingTouches) -> None:
        self._pending = pending
        self._staged = StagedReads()
        self._foreign = ForeignUses()
        #: The open allocations that may have pending writes.
        self._in_use = weakref.WeakSet[Lifetime]()

    def add(self, job: Job, touches: Sequence[Located], waited_for: Clock) -> Report:
        """Take the touches of some work, which `pending` has too."""
        self._in_use.update(each.lifetime for each in touches if each.lifetime.is_open_to_host)
        self._foreign.add(job, touches)
        return Report([*map(wording.changed_by_host, self._staged.add(job, touches, waited_for))])

    def open(self, lifetime: Lifetime) -> None:
        """An allocation has become open to the host, and work on it may be pending already."""
        waited_for = streams.waited_for()
        for touch, job in self._pending.of(lifetime, waited_for):
            self.add(job, [Located(touch, lifetime, "a pinned tensor")], waited_for)

    def before_wait(self, waited_for: Clock) -> Report:
        """The host is about to wait for some work."""
        report = Report([*map(wording.changed_by_host, self._staged.before_wait(waited_for))])
        for used, job in self._foreign.freed(waited_for):
            why = "whether PyTorch has given this pinned memory to another tensor."
            report.add_undecided(wording.freed_in_use(used, job), why)
        return report

    def wires(self) -> Iterator[Wire]:
        """A wire over each pending write."""
        for lifetime in list(self._in_use) if self._in_use else ():
            pending = self._pending.of(lifetime, streams.waited_for())
            writes = [each for each in pending if each.touch.use.verb != "reads"]
            root = lifetime.root and lifetime.root()
            if root is None or not writes:
                self._in_use.discard(lifetime)
                continue
            on_trip = functools.partial(_report_trip, writes)
            for touch, _ in writes:
                yield Wire(touch.extents.start, touch.extents.end, root, on_trip)


def _report_trip(writes: list[Pending], address: int, line: Line) -> None:
    report = Report()
    if write := _first_to_meet(writes, address, 1):
        report.findings.append(wording.used_by_host(Place(*line), write))
    elif write := _first_to_meet(writes, address - address % PAGE, PAGE):
        report.add_undecided(wording.used_by_host(Place(*line), write), _BESIDE)
    if write:
        Audience().tell(report)


def _first_to_meet(writes: list[Pending], address: int, size: int) -> Pending | None:
    used = Extents.strided(address, [size], [1])
    meeting = (each for each in writes if each.touch.extents.first_common(used) is not None)
    return next(meeting, None)
