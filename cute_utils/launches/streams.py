"""The streams, events and clock of the simulated card.

The simulator does each piece of a stream's work as soon as it is submitted. This module keeps the
order that a card would have guaranteed, which is weaker, as vector clocks. `host/work.py` defines
*work* and *clock*.

>>> producer, consumer = Stream(), Stream()
>>> write = producer.submit("write")
>>> write.is_before(consumer.submit("read"))
False
>>> written = Event()
>>> written.record(producer)
>>> consumer.wait(written)
>>> write.is_before(consumer.submit("read"))
True
"""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from cute_utils import frames
from cute_utils.host import mistakes, tripwires
from cute_utils.host.work import (
    DEFAULT_STREAM,
    HOST,
    Clock,
    Engine,
    LastUse,
    Operand,
    Work,
    covers,
    joined,
)
from cute_utils.launches.polls import Poll
from cute_utils.notebooks import place_name
from cute_utils.scopes import Setting

if TYPE_CHECKING:
    from cute_utils.launches.captures import CapturedGraph

# Benchmarks repeat a kernel until some tens of milliseconds have passed. A simulated kernel is
# slow, so each launch is said to take that long, and they stop after one.
LAUNCH_NANOSECONDS = 100_000_000
_STEP_NANOSECONDS = 1000

#: Each is called before the host waits or polls, with the work that it has waited for already.
BEFORE_WAITS = Setting[Callable[[Clock], None]]("before waits")

#: CUDA's handles for the default stream: 0, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
_DEFAULT_HANDLES = (0, 1, 2)
_new_handles = itertools.count(0x5EA0_0000, 0x100)
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class _Card:
    """What all streams share."""

    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}
        self.events = weakref.WeakValueDictionary[int, "Event"]()
        #: The work that the host has waited for. All that is submitted later comes after it.
        self.host: Clock = {}
        #: How much of the default stream's work was submitted before the latest `cute.compile`.
        self.before_compile = 0
        self.nanoseconds = 0
        self.watchers: list[Callable[[Work], None]] = []
        self.has_warned_of_times = False


_card = _Card()


class CaptureError(RuntimeError):
    """Something was done that CUDA forbids while a stream is captured into a graph."""

    def __init__(self, what: str) -> None:
        super().__init__(f"CUDA error: operation not permitted when stream is capturing: {what}")


class Stream:
    """A queue of work. A `blocking` one takes turns with the default stream, as CUDA's do unless
    they are made with `CU_STREAM_NON_BLOCKING`. PyTorch's streams are not blocking."""

    def __init__(self, *, blocking: bool = False, handle: int | None = None) -> None:
        self.handle = next(_new_handles) if handle is None else handle
        self.blocking = blocking
        #: The graph that takes this stream's work in its place, during a capture.
        self.graph: CapturedGraph | None = None
        self._clock: Clock = {}
        #: The clock as its last kernel triggers a dependent launch. It is None if that kernel has
        #: been followed by a copy, an event or a wait.
        self._at_trigger: Clock | None = None
        #: The kernels for which the next one's `griddepcontrol.wait` waits, by programmatic events.
        self._promised: Clock = {}
        self._poll = Poll()
        with _lock:
            _card.streams[self.handle] = self

    def submit(
        self,
        name: str,
        reads: Sequence[Operand] = (),
        writes: Sequence[Operand] = (),
        *,
        engine: Engine = Engine.COPY,
        may_start_early: bool = False,
    ) -> Work:
        """Put work at the end of the stream, and tell the watchers."""
        with _lock:
            self._catch_up()
            at_start = self._clock.copy()
            if may_start_early and self._at_trigger is not None:
                at_start = joined(self._at_trigger, _card.host)
            self._clock[self.handle] = self._clock.get(self.handle, 0) + 1
            _card.nanoseconds += _STEP_NANOSECONDS
            work = Work(
                name,
                self.handle,
                at_start,
                joined(self._clock, self._promised if engine is Engine.SIMULATED_KERNEL else {}),
                engine,
                reads,
                writes,
                waited_for=_card.host,
                before_compile=_card.before_compile,
            )
            self._at_trigger = None if engine is Engine.COPY else at_start
            self._promised = {}
        _tell_watchers(work)
        return work

    def note_wait(self, kernel: Work, *, holds_back: bool) -> None:
        """Its last kernel has run a `griddepcontrol.wait`: before its trigger, if `holds_back`."""
        with _lock:
            self._clock = joined(self._clock, kernel.after)
            if holds_back and self._at_trigger is not None:
                after_wait = kernel.after | {self.handle: kernel.number - 1}
                self._at_trigger = joined(self._at_trigger, after_wait)

    def record_events_of(self, kernel: Work, start_event: int, trigger_event: int) -> None:
        """Record the events, given by their handles, that its last kernel fires before its end."""
        with _lock:
            if event := _card.events.get(start_event):
                event.move_to(kernel.at_start, promised={})
            if event := _card.events.get(trigger_event):
                event.move_to(self._at_trigger or kernel.at_start, promised=kernel.after)

    def _catch_up(self) -> None:
        """Take in the order that needs no event: the host's waits and the default stream's."""
        self._clock = joined(self._clock, _card.host)
        before = self._clock.copy()
        if self is DEFAULT:
            for other in _blocking_streams():
                self._clock = joined(self._clock, other._clock)
        elif self.blocking:
            self._clock = joined(self._clock, DEFAULT._clock)
        if self._clock != before:
            self._at_trigger = None

    def wait(self, event: Event) -> None:
        """Hold later work until the work that `event` has recorded is done."""
        if event.is_external and self.graph is not None:
            self.graph.add(self, lambda stream: stream.wait(event))
            return
        with _lock:
            self._clock = joined(self._clock, event.clock)
            self._promised = joined(self._promised, event.promised)
            self._at_trigger = None
            if event.graph is not None and event.graph.is_capturing:
                event.graph.add_wait(self, event)

    def synchronize(self) -> None:
        """Make the host wait for the work so far."""
        if self.graph is not None:
            raise CaptureError("the host waits for the stream.")
        _before_wait()
        _wait_on_host(self._clock_now())

    def query(self) -> bool:
        """Whether the work so far is done. See `polls`."""
        if self.graph is not None:
            raise CaptureError("the host queries the stream.")
        return _finds_done(self._poll, self._clock_now())

    def _clock_now(self) -> Clock:
        with _lock:
            self._catch_up()
            return self._clock.copy()

    def destroy(self) -> None:
        """Forget the stream. Its work so far is taken to be done."""
        if self is not DEFAULT:
            self.synchronize()
            with _lock:
                del _card.streams[self.handle]


def _before_wait() -> None:
    with tripwires.lifted():
        for listener in BEFORE_WAITS.all():
            listener(_card.host)


def _wait_on_host(clock: Clock) -> None:
    """`_card.host` is replaced and not changed, since earlier work refers to it."""
    with tripwires.lifted(), _lock:
        if not covers(_card.host, clock):
            _card.host = joined(_card.host, clock)


def waited_for() -> Clock:
    """The work that the host has waited for."""
    return _card.host


def _finds_done(poll: Poll, clock: Clock) -> bool:
    """Answer a query for some work."""
    _before_wait()
    if not covers(_card.host, clock) and poll.has_lasted(_card.nanoseconds):
        _wait_on_host(clock)
    return covers(_card.host, clock)


def _tell_watchers(work: Work) -> None:
    with tripwires.lifted():
        for watcher in _card.watchers.copy():
            watcher(work)


def access_on_host(name: str, reads: Sequence[Operand], writes: Sequence[Operand]) -> None:
    """Tell the watchers that the host touches pinned memory, which streams may be using."""
    with _lock:
        host = _card.host
        after = host | {HOST: 0}
        work = Work(name, HOST, host, after, Engine.COPY, reads, writes, host, 0)
    _tell_watchers(work)


def clock_of(handles: Iterable[int]) -> Clock:
    """The work that is over once these streams have done all that they have been given."""
    clock: Clock = {}
    for handle in handles:
        clock = joined(clock, with_handle(handle)._clock.copy())
    return clock


def unfinished(uses: Mapping[Hashable, LastUse]) -> dict[Hashable, LastUse]:
    """Those of some uses of memory that the host has not waited for."""
    return {way: use for way, use in uses.items() if use.number > _card.host.get(use.stream, 0)}


def note_compile() -> None:
    """`cute.compile` has been called, which takes far longer than setting tensors up does."""
    with _lock:
        _card.before_compile = DEFAULT._clock.get(DEFAULT.handle, 0)


def _blocking_streams() -> list[Stream]:
    return [stream for stream in _card.streams.values() if stream.blocking]


DEFAULT = Stream(handle=DEFAULT_STREAM)


def with_handle(handle: int) -> Stream:
    """The stream that a `CUstream` stands for.

    One that was made elsewhere is taken not to be blocking, as PyTorch's and most others are not.
    """
    if handle in _DEFAULT_HANDLES:
        return DEFAULT
    with _lock:
        return _card.streams.get(handle) or Stream(handle=handle)


def synchronize() -> None:
    """Make the host wait for every stream."""
    _before_wait()
    with _lock:
        if any(stream.graph is not None for stream in _card.streams.values()):
            raise CaptureError("the host waits for the stream.")
        clock = clock_of(_card.streams)
    _wait_on_host(clock)


class Event:
    """A point in a stream's work."""

    def __init__(self, *, is_external: bool = False, handle: int | None = None) -> None:
        self.handle = next(_new_handles) if handle is None else handle
        #: Whether a graph's replays record this very event, and wait for it.
        self.is_external = is_external
        self.clock: Clock = {}
        #: For a programmatic event: what is over after a dependent kernel's `griddepcontrol.wait`.
        self.promised: Clock = {}
        #: The time at which it was last recorded, or None if it never was.
        self.nanoseconds: int | None = None
        #: The graph that was being captured there, if one was.
        self.graph: CapturedGraph | None = None
        self._poll = Poll()
        _card.events[self.handle] = self

    def record(self, stream: Stream) -> None:
        """Move it to the end of a stream's work so far."""
        if self.is_external and stream.graph is not None:
            stream.graph.add(stream, self.record)
            return
        with _lock:
            stream._catch_up()
            stream._at_trigger = None
            self.move_to(stream._clock.copy(), stream._promised)
            if stream.graph is not None:
                stream.graph.add_record(stream, self)

    def move_to(self, clock: Clock, promised: Clock) -> None:
        """Let it stand for some work, from now on."""
        self.clock, self.promised = clock, promised
        self.graph = None
        self._poll = Poll()
        _card.nanoseconds += _STEP_NANOSECONDS
        self.nanoseconds = _card.nanoseconds

    def synchronize(self) -> None:
        """Make the host wait for the work that it has recorded."""
        if self.graph is not None and self.graph.is_capturing:
            raise CaptureError("the host waits for an event.")
        _before_wait()
        _wait_on_host(self.clock)

    def query(self) -> bool:
        """Whether the work that it has recorded is done. See `polls`."""
        if self.graph is not None and self.graph.is_capturing:
            raise CaptureError("the host queries an event.")
        return _finds_done(self._poll, self.clock)

    def milliseconds_until(self, end: Event) -> float:
        """The time on the virtual clock between two recorded events. The first call warns."""
        assert self.nanoseconds is not None and end.nanoseconds is not None
        if not covers(_card.host, joined(self.clock, end.clock)):
            line = frames.users_line()
            message = (
                f"{place_name(*line)} asks for the time between two events, and the host has not "
                "waited for both.\n  On a card that fails if their work is still running. "
                "Synchronize first."
            )
            mistakes.tell(mistakes.Mistake("race", message, (line,)))
        if not _card.has_warned_of_times:
            _card.has_warned_of_times = True
            warnings.warn(
                "There is no GPU, so times come from the simulator's virtual clock. They say "
                "nothing of a kernel's speed, and neither does an autotuner's choice.",
                RuntimeWarning,
                stacklevel=3,
            )
        return (end.nanoseconds - self.nanoseconds) / 1e6


def event_with_handle(handle: int) -> Event | None:
    """The event that a `CUevent` stands for, if it is one of the simulated card's."""
    return _card.events.get(handle)


def virtual_time() -> int:
    """The virtual clock, in nanoseconds. All work moves it on."""
    return _card.nanoseconds


def pass_time(nanoseconds: int) -> None:
    """Move the virtual clock on."""
    with _lock:
        _card.nanoseconds += nanoseconds


def run_or_capture(stream: Stream, step: Callable[[Stream], None]) -> None:
    """Call `step(stream)` now, or at each replay if the stream is being captured."""
    if stream.graph is None:
        step(stream)
    else:
        stream.graph.add(stream, step)


@contextlib.contextmanager
def watching(watcher: Callable[[Work], None]) -> Iterator[None]:
    """Call `watcher` with each piece of work that any thread submits."""
    _card.watchers.append(watcher)
    try:
        yield
    finally:
        _card.watchers.remove(watcher)
