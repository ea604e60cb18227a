"""Tells `streams` of PyTorch's operators, events and waits on a card that is really there.

PyTorch reports its events and waits, those of its C++ code too, through the *GPU trace* that its
own stream sanitizer uses.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.cuda import _gpu_trace

from cute_utils.launches import lifetimes, real_streams, streams
from cute_utils.launches.patching import set_attributes
from cute_utils.launches.pytorch import empties, native, pools, uses
from cute_utils.launches.pytorch.elements import is_dense
from cute_utils.launches.pytorch.operands import Operands, schema_of, tensors_in, with_tensors


class _Waits(threading.local):
    #: How often this thread has waited for a stream.
    count = 0


_waits = _Waits()


def _current(tensor: Any) -> streams.Stream:
    return streams.with_handle(torch._C._cuda_getCurrentRawStream(tensor.device.index))


def _is_on_card(tensor: Any) -> bool:
    return bool(tensor.is_cuda and is_dense(tensor))


def _copy_on_cpu(value: Any) -> Any:
    return with_tensors(lambda tensor: tensor.to("cpu", copy=True), value)


def run(operator: Any, operands: Operands, call: Callable[[Operands], Any]) -> Any:
    """Run an operator on CUDA tensors, and put it on the current stream."""
    waits_before = _waits.count
    results = call(operands)
    schema = schema_of(operator)
    given = list(filter(_is_on_card, tensors_in(operands)))
    if not given or torch.cuda.is_current_stream_capturing():
        return results
    if schema.name == "record_stream":
        other = operands["s"]
        ids = {name: getattr(other, name) for name in ("stream_id", "device_index", "device_type")}
        handle = torch.cuda.Stream(**ids).cuda_stream
        lifetimes.record_stream(given[0].untyped_storage().data_ptr(), handle)
        return results
    stream = _current(given[0])
    with empties.paused():
        known = {lifetimes.of(tensor) for tensor in given}
        made = [x for x in filter(_is_on_card, tensors_in(results)) if lifetimes.of(x) not in known]
        for tensor in made:
            note_new(tensor)
        reads, writes = uses.of_operator(schema, operands, made, _is_on_card, _copy_on_cpu)
    stream.submit(operator.name(), reads, writes, engine=uses.engine_of(schema.name))
    if _waits.count != waits_before:  # it has waited for itself, as `item` does
        stream.synchronize()
    return results


def note_new(tensor: Any) -> None:
    """A tensor has just been allocated on the card, outside any capture."""
    if lifetimes.of(tensor).pool is None:
        pools.allocated(tensor.untyped_storage(), _current(tensor))


def _synchronize_stream(handle: int) -> None:
    _waits.count += 1
    real_streams.synchronize_stream(handle)


def _unless_ours(meaning: Callable[..., None], *handles: int) -> None:
    if not empties.following.is_paused:
        meaning(*handles)


def _waiting_if_done(stock: Any, wait: Callable[[Any], None]) -> Callable[[Any], bool]:
    @functools.wraps(stock)
    def query(asked: Any) -> bool:
        is_done: bool = stock(asked)
        if is_done:
            wait(asked)
        return is_done

    return query


def install(undo: contextlib.ExitStack) -> None:
    """Hear of the events and the waits of every thread from now on."""
    # The trace slows every allocation, and PyTorch has no function that turns it off.
    is_on = ctypes.c_bool.from_address(native.symbol("_ZN3c104impl8GPUTrace9haveStateE"))
    undo.callback(setattr, is_on, "value", is_on.value)
    torch._C._activate_gpu_trace()
    is_on.value = True
    for registry, meaning in (
        (_gpu_trace.EventRecordCallbacks, real_streams.record),
        (_gpu_trace.EventWaitCallbacks, real_streams.wait),
        (_gpu_trace.EventDeletionCallbacks, real_streams.destroy_event),
        (_gpu_trace.EventSynchronizationCallbacks, real_streams.synchronize_event),
        (_gpu_trace.StreamSynchronizationCallbacks, _synchronize_stream),
        (_gpu_trace.DeviceSynchronizationCallbacks, streams.synchronize),
    ):
        callback = functools.partial(_unless_ours, meaning)
        registry.add_callback(callback)
        undo.callback(registry.callback_list.remove, callback)
    for kind, wait in (
        (torch.cuda.Event, lambda event: real_streams.synchronize_event(event.cuda_event)),
        (torch.cuda.Stream, lambda stream: real_streams.synchronize_stream(stream.cuda_stream)),
    ):
        set_attributes(kind, {"query": _waiting_if_done(kind.query, wait)}, undo)
    undo.enter_context(empties.NEW_ON_A_CARD.scope(note_new))
