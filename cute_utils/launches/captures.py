"""The graphs of the simulated card: work that is captured from streams, and replayed on others."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from contextvars import ContextVar

from cute_utils import frames
from cute_utils.host import tripwires
from cute_utils.host.mistakes import Line
from cute_utils.host.work import Clock, covers, joined
from cute_utils.launches import streams
from cute_utils.launches.streams import CaptureError, Event, Stream

Step = Callable[[Stream], None]

#: During a replay: the line at which the present step was captured.
CAPTURED_AT = ContextVar[Line | None]("line of a capture", default=None)
#: During a replay: an object that stands for that replay.
REPLAY = ContextVar[object]("replay", default=None)

#: The captures that have not ended, each with the thread that began it.
_open: dict[CapturedGraph, int] = {}


def begun_by_this_thread() -> CapturedGraph | None:
    """A capture that this thread has begun and not ended, if there is one."""
    ours = (graph for graph, thread in _open.copy().items() if thread == threading.get_ident())
    return next(ours, None)


class CapturedGraph:
    """Work that was captured from some streams. Each step submits and does its work on a stream.

    At a replay, what was captured from the first stream goes to the stream of the replay. What was
    captured from each other stream goes to a *branch*, which is a stream of the graph's own.
    """

    def __init__(self, stream: Stream, pool: Hashable = None) -> None:
        if stream.graph is not None:
            raise CaptureError("a second capture begins on it.")
        #: Stands for the memory of the tensors that are made in the capture. Graphs may share it.
        self.pool = pool or object()
        self.begun_at = frames.users_line()
        #: Each step, with the stream and the line from which it was captured.
        self._steps: list[tuple[Stream, Line, Step]] = []
        #: By each stream that is being captured: the captured work that its next step comes after.
        self._clocks: dict[Stream, Clock] = {stream: {}}
        #: By each captured stream but the first: its branch.
        self._branches: dict[Stream, Stream] = {}
        #: For each event that was recorded in the capture: the one that a replay records for it,
        #: and the captured work that it stands for.
        self._events: dict[Event, tuple[Event, Clock]] = {}
        self._first = stream
        #: The end of the last replay, which the next comes after on any stream.
        self._last_replay = Event()
        stream.graph = self
        _open[self] = threading.get_ident()

    @property
    def is_capturing(self) -> bool:
        return bool(self._clocks)

    def add(self, stream: Stream, step: Step, *, is_work: bool = True) -> None:
        """Capture a step from one of its streams."""
        self._steps.append((stream, frames.users_line(), step))
        if is_work:
            self._clocks[stream] = self._with_next_step(stream)

    def _with_next_step(self, stream: Stream) -> Clock:
        clock = self._clocks[stream]
        return clock | {stream.handle: clock.get(stream.handle, 0) + 1}

    def add_record(self, stream: Stream, event: Event) -> None:
        """Capture the recording of an event."""
        self.add(stream, self._stand_in(event, self._clocks[stream]).record, is_work=False)

    def handle_in_replays(self, stream: Stream, handle: int) -> int:
        """A stream's next launch fires an event. Gives the one for its replays to fire, or 0."""
        event = streams.event_with_handle(handle)
        return 0 if event is None else self._stand_in(event, self._with_next_step(stream)).handle

    def _stand_in(self, event: Event, clock: Clock) -> Event:
        event.graph = self
        self._events[event] = Event(), clock
        return self._events[event][0]

    def add_wait(self, stream: Stream, event: Event) -> None:
        """Capture a wait for an event, and from now on all the work of the stream that waits."""
        if stream.graph is not self:
            stream.graph = self
            self._branches[stream] = Stream()
        replayed, clock = self._events[event]
        self._clocks[stream] = joined(self._clocks.get(stream, {}), clock)
        self.add(stream, lambda waiter: waiter.wait(replayed), is_work=False)

    def end_capture(self) -> None:
        """Let the streams do their own work again.

        Raises:
            CaptureError: The first stream has not waited for the work of another.
        """
        clocks, self._clocks = self._clocks, {}
        _open.pop(self, None)
        for stream in clocks:
            stream.graph = None
        if not all(covers(clocks[self._first], clock) for clock in clocks.values()):
            raise CaptureError("it ends with unjoined work. Wait for each stream that it has used.")

    def replay(self, stream: Stream) -> None:
        """Do the work, in the order of its capture, as the next piece of a stream's."""
        with tripwires.lifted():
            streams.run_or_capture(stream, self._replay_now)

    def _replay_now(self, stream: Stream) -> None:
        replaying = {self._first: stream, **self._branches}
        # This wait also keeps a kernel of the graph from starting before the work ahead of it ends.
        stream.wait(self._last_replay)
        replay = REPLAY.get() or object()  # a graph that another has captured is a part of that
        for captured, line, step in self._steps:
            line_token = CAPTURED_AT.set(line)
            replay_token = REPLAY.set(replay)
            try:
                step(replaying[captured])
            finally:
                REPLAY.reset(replay_token)
                CAPTURED_AT.reset(line_token)
        for each in replaying.values():
            end = Event()
            end.record(each)
            stream.wait(end)
        self._last_replay.record(stream)
