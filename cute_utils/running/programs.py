"""Check each launch, operator and copy of a program against those before it.

This joins the streams of `launches/` to `checker/program/`, which knows nothing of them.
"""

from __future__ import annotations

import threading

import cutlass

from cute_utils import frames
from cute_utils.checker import Finding, Report
from cute_utils.checker.program import touches, wording
from cute_utils.checker.program.overwrites import PoolWrites
from cute_utils.checker.program.pending import MOST_ALLOCATIONS, Job, Located, PendingTouches
from cute_utils.checker.program.staging import StagedReads
from cute_utils.checker.program.touches import Conduct, Touches
from cute_utils.checker.program.unwritten import doubt_for_lack_of_junk
from cute_utils.errors import DeviceFault
from cute_utils.host import unwritten
from cute_utils.host.work import DEFAULT_STREAM, HOST, Clock, Engine, Lifetime, Work
from cute_utils.launches import captures, hardware, lifetimes, streams
from cute_utils.launches.runtimes import KernelLaunch
from cute_utils.running.audience import Audience
from cute_utils.simulator.ptx.syntax import Place

#: The note on each call that goes to a card.
NOT_SEEN_ON_A_CARD = (
    "On a card, the check does not see PyTorch's operators, copies, events or the host's waits. So "
    "races with those are not checked, and one between the launches of two calls is only a note. "
    "What an operator gives counts as written, and so does a new tensor of over "
    f"{unwritten.MOST_BYTES >> 20} MiB."
)
_OPEN_TO_HOST = (
    "A stream writes pinned memory of which the host has a raw address or a NumPy array. Reads "
    "through an address or a plain buffer are not seen, so races with those are not checked."
)
_SEVERAL_THREADS = (
    "Several Python threads have submitted work. It is taken in the order in which they happened "
    "to run, so a lock that is missing between them may not show."
)
_FORGOTTEN = (
    f"races with older work, since over {MOST_ALLOCATIONS} tensors were in use with no wait by the "
    "host. Only the latest of them are remembered, so synchronize now and then."
)


class ProgramChecker:
    """Finds the races between the pieces of work that come to one `with cu.check()` block."""

    def __init__(self) -> None:
        self._pending = PendingTouches()
        self._pool_writes = PoolWrites()
        self._staged = StagedReads()
        self._first_thread: threading.Thread | None = None
        self._has_threads = False
        self._lock = threading.RLock()
        #: Where a card's own events order the calls: stands for the present call. Otherwise None.
        self._call: object = None
        #: The lifetimes of the present call's memory, which holds those that nothing else does.
        self._lifetimes: list[Lifetime] = []

    def begin_call(self) -> None:
        """A host function is called."""
        self._call = object() if hardware.has_gpu() else None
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
            lifetime = lifetimes.of(owner)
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
        job = Job(work.name, work.stream, work.number, work.engine, place, conduct, None)
        report = self._add(work, job, located)
        if report.findings or report.remarks or report.not_covered:
            Audience().tell(report)

    def before_wait(self, waited_for: Clock) -> None:
        """The host is about to wait for some work."""
        with self._lock:
            report = Report([*map(wording.changed_by_host, self._staged.before_wait(waited_for))])
            for used, job in self._staged.freed(waited_for):
                why = "whether PyTorch has given this pinned memory to another tensor."
                report.add_undecided(wording.freed_in_use(used, job), why)
        if report.findings or report.not_covered:
            Audience().tell(report)

    def _add(self, work: Work, job: Job, located: list[Located]) -> Report:
        job.is_replayed = captures.CAPTURED_AT.get() is not None
        with self._lock:
            report = wording.report_of(work, self._pending.add(work, job, located))
            for read, write in self._pool_writes.add(job, located):
                report.findings.append(wording.overwritten(read, job, write))
            spoilt = self._staged.add(job, located, work.waited_for)
            report.findings += map(wording.changed_by_host, spoilt)
            if self._pending.may_have_missed(work):
                report.not_covered.append(_FORGOTTEN)
        self._first_thread = self._first_thread or threading.current_thread()
        self._has_threads |= self._first_thread is not threading.current_thread()
        if self._has_threads and work.stream not in (HOST, DEFAULT_STREAM):
            report.remarks.append(_SEVERAL_THREADS)
        written = (each.lifetime for each in located if each.touch.use.verb != "reads")
        if work.stream != HOST and any(lifetime.is_open_to_host for lifetime in written):
            report.remarks.append(_OPEN_TO_HOST)
        return report


def report_fault_of_graph(fault: DeviceFault, lines: tuple[tuple[str, int], ...]) -> None:
    """Make it a finding, so that the report is not clean if the program catches the error."""
    report = Report()
    report.findings.append(Finding("bounds", str(fault), lines))
    audience = Audience()
    audience.tell(report)
    audience.attach_to(fault)


def remark_on_hand_over(line: tuple[str, int], source: unwritten.AllocatingCall) -> None:
    """The program has taken a tensor as an array or a list. It may only be going to fill it."""
    Audience().remark(
        f"{Place(*line)} gives the host bytes that nobody has written, from {source.call} at "
        f"{Place(source.file, source.line)}. What it does with them is not checked."
    )


def report_use_by_host(line: tuple[str, int], source: unwritten.AllocatingCall) -> None:
    """The program has taken a number from a tensor, and it depends on unwritten memory."""
    message = (
        f"{Place(*line)} gives the host a value that depends on bytes which nobody has written.\n"
        f"  Their tensor was made by {source.call} at {Place(source.file, source.line)}, which "
        "does not clear it."
    )
    finding = Finding("uninitialised", message, (line, (source.file, source.line)))
    report = Report()
    report.findings.append(finding)
    if not source.has_junk:
        doubt_for_lack_of_junk(report, finding)
    Audience().tell(report)
