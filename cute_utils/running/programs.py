"""Check each launch, operator and copy of a program against those before it.

This joins the streams of `launches/` to `checker/program/`, which knows nothing of them.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from dataclasses import replace

import cutlass

from cute_utils import frames
from cute_utils.checker import Finding, Report
from cute_utils.checker.program import touches, wording
from cute_utils.checker.program.overwrites import PoolWrites
from cute_utils.checker.program.pending import MOST_ALLOCATIONS, Job, Located, PendingTouches
from cute_utils.checker.program.sharing import SharedTouches
from cute_utils.checker.program.touches import Conduct, Touches
from cute_utils.errors import DeviceFault
from cute_utils.host import unwritten
from cute_utils.host.mistakes import Line, Mistake
from cute_utils.host.tripwires import Wire
from cute_utils.host.work import Clock, Engine, Lifetime, Work
from cute_utils.launches import captures, hardware, lifetimes, python_threads, streams
from cute_utils.launches.bindings import memory
from cute_utils.launches.runtimes import KernelLaunch
from cute_utils.running.audience import Audience
from cute_utils.running.host_uses import HostUses
from cute_utils.simulator.ptx.syntax import Place

#: The note on each call that goes to a card.
NOT_SEEN_ON_A_CARD = (
    "On a card, the check does not see the host's use of pinned memory, the replays of graphs, or "
    "work that is neither a launch of the DSL's nor an operator of PyTorch's. So races with those "
    "are not checked. What an operator gives counts as written, and so does a new tensor of over "
    f"{unwritten.MOST_BYTES >> 20} MiB."
)
_LOCK = "whether a lock orders these two threads, since locks are not seen."
_FORGOTTEN = (
    f"races with older work, since over {MOST_ALLOCATIONS} tensors were in use with no wait by the "
    "host. Only the latest of them are remembered, so synchronize now and then."
)


class ProgramChecker:
    """Finds the races between the pieces of work that come to one `with cu.check()` block."""

    def __init__(self) -> None:
        self._pending = PendingTouches()
        self._pool_writes = PoolWrites()
        self._host = HostUses(self._pending)
        self._shared = SharedTouches()
        self._lock = threading.RLock()
        #: See `Job.call`.
        self._call: object = None
        #: The lifetimes of the present call's memory, which holds those that nothing else does.
        self._lifetimes: list[Lifetime] = []

    def begin_call(self) -> None:
        """A host function is called."""
        self._call = _new_call()
        self._lifetimes = []

    def add_launch(
        self,
        launch: KernelLaunch,
        work: Work,
        place: Place | None,
        conduct: Conduct,
        touched: Touches,
    ) -> Report:
        """Check a launch that was made at some line, given its touches in each span."""
        if launch.triggers_at_start:
            conduct = conduct._replace(triggers=True, holds_back=False)
        if conduct.waits:
            streams.with_handle(work.stream).note_wait(work, holds_back=conduct.holds_back)
        conduct = conduct._replace(fires_event=bool(launch.start_event or launch.trigger_event))
        located = []
        for span, in_span in touched.items():
            owner = span.buffers[0].owner
            if owner is None:  # it is the debugging calls' own, where they race by design
                continue
            allocated = memory.owner_at(span.start)  # an array may have been laid over that
            lifetime = lifetimes.of(owner if allocated is None else allocated)
            self._lifetimes.append(lifetime)
            for relative in in_span:
                touch = relative.shifted(span.start)
                name = span.name_at(touch.extents.start - span.base)
                located.append(Located(touch, lifetime, name))
        job = Job(work.name, work.stream, work.number, work.engine, place, conduct, self._call)
        files = {each.touch.use.place.file for each in located}
        job.is_users_kernel = not all(file.startswith(tuple(cutlass.__path__)) for file in files)
        report = self._add(work, job, located)
        if capture := captures.begun_by_this_thread():
            report.findings.append(wording.escaped(job, Place(*capture.begun_at)))
        return report

    def add_other(self, work: Work) -> None:
        """Check an operator, a copy or an access by the host, which is being made now."""
        place = Place(*captures.CAPTURED_AT.get() or frames.users_line())
        located = [
            Located(touches.of_operand(operand, place, verb), operand.lifetime, operand.name)
            for verb, operands in (("reads", work.reads), ("writes", work.writes))
            for operand in operands
            if 0 not in operand.shape
        ]
        conduct = Conduct(triggers=work.engine is Engine.LIBRARY)
        job = Job(work.name, work.stream, work.number, work.engine, place, conduct, _new_call())
        report = self._add(work, job, located)
        if report.findings or report.remarks or report.not_covered:
            Audience().tell(report)

    def before_wait(self, waited_for: Clock) -> None:
        """The host is about to wait for some work."""
        with self._lock:
            report = self._host.before_wait(waited_for)
        if report.findings or report.not_covered:
            Audience().tell(report)

    def open_to_host(self, lifetime: Lifetime) -> None:
        """The host has got the address of some pinned memory."""
        with self._lock:
            self._host.open(lifetime)

    def wires(self) -> Iterator[Wire]:
        """Where the host must not touch memory now. It is asked while no work is being added."""
        return self._host.wires()

    def _add(self, work: Work, job: Job, located: list[Located]) -> Report:
        job.replay = captures.REPLAY.get()
        job.callers = _callers_of(job.place)
        with self._lock:
            report = wording.report_of(work, self._pending.add(work, job, located))
            for read, write in self._pool_writes.add(job, located):
                report.findings.append(wording.overwritten(read, job, write))
            report.findings += self._host.add(job, located, work.waited_for).findings
            if self._pending.may_have_missed(work):
                report.not_covered.append(_FORGOTTEN)
            if submission := python_threads.submit():
                thread, clock = submission
                as_submitted = replace(job, stream=thread, number=clock[thread])
                for clash in self._shared.add(clock, as_submitted, located):
                    report.add_undecided(wording.shared_by_threads(clash), _LOCK)
        return report


def _callers_of(place: Place | None) -> list[Line]:
    """The lines that have led to the work at some place. In a replay the first is its capture's."""
    lines = dict.fromkeys([captures.CAPTURED_AT.get(), *frames.users_stack()])
    return [line for line in lines if line and Place(*line) != place]


def _new_call() -> object:
    return object() if hardware.has_gpu() else None


def report_fault_of_graph(fault: DeviceFault, lines: tuple[tuple[str, int], ...]) -> None:
    """Make it a finding, so that the report is not clean if the program catches the error."""
    report = Report()
    report.findings.append(Finding("bounds", str(fault), lines))
    audience = Audience()
    audience.tell(report)
    audience.attach_to(fault)


def report_mistake(mistake: Mistake) -> None:
    """Make it a finding, which is undecided if it may be no mistake."""
    report = Report()
    finding = Finding(mistake.kind, mistake.message, mistake.lines)
    if mistake.unknown:
        report.add_undecided(finding, mistake.unknown)
    else:
        report.findings.append(finding)
    Audience().tell(report)
