"""CUDA's functions of streams and events."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver, runtime

from cute_utils.launches import streams
from cute_utils.launches.bindings.device import INVALID_HANDLE, FailedCall

_NON_BLOCKING = 1
_NOT_READY = 600

_events: dict[int, streams.Event] = {}


def stream_of(handle: Any) -> streams.Stream:
    """The stream for a `CUstream`, a `cudaStream_t`, an integer or None."""
    return streams.with_handle(0 if handle is None else int(handle))


def _new_stream(flags: Any = 0, priority: int = 0) -> int:
    return streams.Stream(blocking=not int(flags) & _NON_BLOCKING).handle


def _new_event(flags: Any = 0) -> int:
    event = streams.Event()
    _events[event.handle] = event
    return event.handle


def _event_of(handle: Any, results: int = 0) -> streams.Event:
    if int(handle) not in _events:
        raise FailedCall(INVALID_HANDLE, results)
    return _events[int(handle)]


def _destroy_event(handle: Any) -> None:
    del _events[_event_of(handle).handle]


def _elapsed_time(start: Any, end: Any) -> float:
    first = _event_of(start, results=1)
    second = _event_of(end, results=1)
    if first.nanoseconds is None or second.nanoseconds is None:
        raise FailedCall(INVALID_HANDLE, results=1)
    return first.milliseconds_until(second)


def _query(asked: streams.Stream | streams.Event) -> None:
    if not asked.query():
        raise FailedCall(_NOT_READY)


_IN_BOTH: dict[str, Callable[..., Any]] = {
    "StreamDestroy": lambda stream: stream_of(stream).destroy(),
    "StreamSynchronize": lambda stream: stream_of(stream).synchronize(),
    "StreamQuery": lambda stream: _query(stream_of(stream)),
    "StreamWaitEvent": lambda stream, event, flags: stream_of(stream).wait(_event_of(event)),
    "EventDestroy": _destroy_event,
    "EventRecord": lambda event, stream: _event_of(event).record(stream_of(stream)),
    "EventSynchronize": lambda event: _event_of(event).synchronize(),
    "EventQuery": lambda event: _query(_event_of(event)),
    "EventElapsedTime": _elapsed_time,
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{prefix + name: function for name, function in _IN_BOTH.items() for prefix in ("cu", "cuda")},
    **dict.fromkeys(
        ("cuStreamCreate", "cuStreamCreateWithPriority"),
        lambda *args: driver.CUstream(_new_stream(*args)),
    ),
    **dict.fromkeys(
        ("cudaStreamCreate", "cudaStreamCreateWithFlags", "cudaStreamCreateWithPriority"),
        lambda *args: runtime.cudaStream_t(_new_stream(*args)),
    ),
    "cuEventCreate": lambda flags: driver.CUevent(_new_event()),
    "cudaEventCreate": lambda: runtime.cudaEvent_t(_new_event()),
    "cudaEventCreateWithFlags": lambda flags: runtime.cudaEvent_t(_new_event()),
}
