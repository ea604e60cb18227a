"""Repeats on `streams` the events and the waits of a card that is really there.

Streams and events are given by their handles. This module hears of the calls that go through
`cuda.bindings`, and `pytorch/gpu_trace.py` of PyTorch's. Any other library's are missed.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

from cuda.bindings import driver, runtime

from cute_utils.host.driver import call as call_driver
from cute_utils.launches import streams
from cute_utils.launches.patching import set_attributes
from cute_utils.scopes import Setting, WhileAnyIsOpen

_NON_BLOCKING = 1
#: The default stream cannot be captured, and to ask about it during a capture may be an error.
_DEFAULT_HANDLES = {0, 1}

#: Each passes on the events and the waits that it has heard of, and kept until now.
BACKLOGS = Setting[Callable[[], None]]("backlogs")

_events: dict[int, streams.Event] = {}
#: The streams on which `cuda.bindings` has begun a capture, which may have ended since.
_captured: set[int] = set()


def catch_up() -> None:
    """Call this before anything is put on a stream."""
    for pass_on in BACKLOGS.all():
        pass_on()


def is_capturing(handles: Iterable[int] = ()) -> bool:
    """Whether one of these streams is being captured, or `cuda.bindings` is capturing any other."""
    asked = {*handles, *_captured} - _DEFAULT_HANDLES
    return any(int(call_driver("cuStreamIsCapturing", handle)) for handle in asked)


def _stream(handle: Any) -> streams.Stream:
    return streams.with_handle(int(handle or 0))


def _event(handle: Any) -> streams.Event:
    if int(handle) not in _events:
        _events[int(handle)] = streams.Event(handle=int(handle))
    return _events[int(handle)]


def record(event: Any, stream: Any) -> None:
    _event(event).record(_stream(stream))


def wait(event: Any, stream: Any) -> None:
    _stream(stream).wait(_event(event))


def synchronize_event(event: Any) -> None:
    _event(event).synchronize()


def synchronize_stream(stream: Any) -> None:
    _stream(stream).synchronize()


def destroy_event(event: Any) -> None:
    _events.pop(int(event), None)


def _create_stream(flags: Any, stream: Any) -> None:
    _stream(stream).blocking = not int(flags) & _NON_BLOCKING


#: What each function means if it succeeds, given its arguments and then its results.
_IN_BOTH: dict[str, Callable[..., object]] = {
    "StreamCreate": lambda *rest: _create_stream(rest[0] if len(rest) > 1 else 0, rest[-1]),
    "StreamCreateWithFlags": _create_stream,
    "StreamCreateWithPriority": lambda flags, _, stream: _create_stream(flags, stream),
    "StreamDestroy": lambda stream: _captured.discard(int(stream)),
    **dict.fromkeys(
        ("StreamBeginCapture", "StreamBeginCaptureToGraph"),
        lambda stream, *_: _captured.add(int(stream)),
    ),
    "StreamEndCapture": lambda stream, _: _captured.discard(int(stream)),
    "StreamSynchronize": synchronize_stream,
    "StreamQuery": synchronize_stream,
    "StreamWaitEvent": lambda stream, event, _: wait(event, stream),
    "EventCreate": lambda *rest: _event(rest[-1]),
    "EventCreateWithFlags": lambda _, event: _event(event),
    "EventRecord": record,
    "EventRecordWithFlags": lambda event, stream, _: record(event, stream),
    "EventSynchronize": synchronize_event,
    "EventQuery": synchronize_event,
    "EventDestroy": destroy_event,
    **dict.fromkeys(("Memcpy", "MemcpyDtoH", "MemcpyHtoD"), lambda *_: synchronize_stream(0)),
    **dict.fromkeys(
        ("CtxSynchronize", "DeviceSynchronize", "Free", "MemFree"), lambda *_: streams.synchronize()
    ),
}


def _followed_by(meaning: Callable[..., object], stock: Any) -> Callable[..., Any]:
    @functools.wraps(stock)
    def call(*args: Any, **kwargs: Any) -> Any:
        status, *results = returned = stock(*args, **kwargs)
        if not int(status):
            catch_up()
            names = stock.__code__.co_varnames[len(args) :]
            meaning(*args, *(kwargs[name] for name in names if name in kwargs), *results)
        return returned

    return call


def _follow_bindings(undo: contextlib.ExitStack) -> None:
    undo.callback(_captured.clear)
    for module, prefix in ((driver, "cu"), (runtime, "cuda")):
        for name, meaning in _IN_BOTH.items():
            if stock := getattr(module, prefix + name, None):
                set_attributes(module, {prefix + name: _followed_by(meaning, stock)}, undo)


#: A `with` block in which the calls of `cuda.bindings` are heard of, in every thread.
following_bindings = WhileAnyIsOpen(_follow_bindings)
