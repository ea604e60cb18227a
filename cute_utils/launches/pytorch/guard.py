"""The *device guard*, through which PyTorch's C++ core uses the card's streams and events.

With it autograd runs each backward operator on the stream of its forward one, and waits where it
would on a card. `torch.Stream` and `torch.Event` use it too. A CPU build has no guard for CUDA, and
a CUDA build has one that needs the driver, so both get ours.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_bool, c_double, c_int, c_size_t
from typing import Any

import torch

from cute_utils.launches import lifetimes, streams
from cute_utils.launches.pytorch import cuda_streams, native

_TABLE = native.virtual_methods("c10/core/impl/DeviceGuardImplInterface.h")
#: PyTorch calls these at any time, so each is a function of `native`.
_NATIVE_METHODS = {
    "type": "one",
    "exchangeDevice": "one",
    "getDevice": "one",
    "getStream": "current_stream",
    "getDefaultStream": "default_stream",
    "getNewStream": "new_stream",
    "exchangeStream": "exchange_stream",
}
#: By handle: the events that C++ holds.
_events: dict[int, streams.Event] = {}


def _stream_at(address: int) -> streams.Stream:
    """What a `c10::Stream` stands for. Its second word is its id."""
    return streams.with_handle(native.word_at(address + native.WORD).value)


def _record(slot: int, stream: int) -> None:
    """`slot` is where C++ keeps the event's handle, which is 0 until the first record."""
    handle = native.word_at(slot)
    if not handle.value:
        event = streams.Event()
        _events[event.handle] = event
        handle.value = event.handle
    _events[handle.value].record(_stream_at(stream))


def _record_stream(data: int, stream: int) -> None:
    """`data` is a `c10::DataPtr`, which has the memory's address at its third word."""
    lifetimes.record_stream(native.word_at(data + 2 * native.WORD).value, _stream_at(stream).handle)


#: The other methods: the type of the result, how many arguments are used, and the function.
_PYTHON_METHODS: dict[str, tuple[Any, int, Callable[..., Any]]] = {
    "record": (None, 2, _record),
    "block": (None, 2, lambda event, stream: _stream_at(stream).wait(_events[event])),
    "destroyEvent": (None, 1, lambda event, events=_events: events.pop(event, None)),
    "queryEvent": (c_bool, 1, lambda event: _events[event].query()),
    "synchronizeEvent": (None, 1, lambda event: _events[event].synchronize()),
    "elapsedTime": (c_double, 2, lambda a, b: _events[a].milliseconds_until(_events[b])),
    "queryStream": (c_bool, 1, lambda stream: _stream_at(stream).query()),
    "synchronizeStream": (None, 1, lambda stream: _stream_at(stream).synchronize()),
    "recordDataPtrOnStream": (None, 2, _record_stream),
}

IS_POSSIBLE = {*_NATIVE_METHODS, *_PYTHON_METHODS} <= set(_TABLE)


def _as_method(result: Any, count: int, function: Callable[..., Any]) -> int:
    kind = ctypes.CFUNCTYPE(result, *[c_size_t] * (1 + count))
    return native.address_of_callback(kind(lambda _guard, *arguments: function(*arguments)))


@functools.cache
def install() -> None:
    """This is for good: PyTorch aborts if it meets a CUDA tensor and finds no guard."""
    # The first backward pass starts a thread for each device that has a guard, and a process with
    # such threads cannot use autograd after a fork. So let it come first.
    with torch.inference_mode(False), torch.enable_grad():
        torch.ones((), device="cpu", requires_grad=True).backward()
    next_handle = ctypes.CFUNCTYPE(c_size_t, c_int)(cuda_streams.next_handle)
    native.variable("next_handle").value = native.address_of_callback(next_handle)
    native.variable("stream_key").value = cuda_streams.CURRENT_KEY.value
    methods = {name: native.address_of(ours) for name, ours in _NATIVE_METHODS.items()}
    methods |= {name: _as_method(*ours) for name, ours in _PYTHON_METHODS.items()}
    guards = native.symbol("_ZN3c104impl26device_guard_impl_registryE")
    cpu_guard = native.word_at(guards).value
    by_position = {_TABLE.index(name): address for name, address in methods.items()}
    table = native.derived_table(native.word_at(cpu_guard).value, by_position)
    native.word_at(guards + native.WORD).value = native.new_object(table)
