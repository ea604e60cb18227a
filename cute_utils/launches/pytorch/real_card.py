"""Tells `streams` of PyTorch's operators and queries on a card that is really there."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from cute_utils.launches import lifetimes, real_streams, streams
from cute_utils.launches.patching import set_attributes
from cute_utils.launches.pytorch import empties, gpu_trace, pools, uses
from cute_utils.launches.pytorch.elements import is_dense
from cute_utils.launches.pytorch.operands import (
    Operands,
    aten_operator,
    holding,
    schema_of,
    tensors_in,
    with_tensors,
)

#: These would wrap their number in a CUDA tensor, which PyTorch cannot hand to a kernel in Python.
#: Each has the overload that takes a tensor in its place.
_WRAP_THEIR_NUMBER = {
    f"aten::{name}.{with_number}{suffix}": f"{name}.{with_tensor}{suffix}"
    for name, with_number, with_tensor in (
        ("pow", "Scalar", "Tensor_Tensor"),
        ("isin", "Scalar_Tensor", "Tensor_Tensor"),
        ("bucketize", "Scalar", "Tensor"),
        ("searchsorted", "Scalar", "Tensor"),
    )
    for suffix in ("", "_out")
}


def without_wrapped_number(operator: Any, args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """A call that gives the same, and whose inner calls can pass through our kernels."""
    if operator.name() not in _WRAP_THEIR_NUMBER:
        return operator, args
    is_first = not isinstance(args[0], torch.Tensor)
    number, tensor = args if is_first else args[::-1]
    dtype = torch.result_type(tensor, number)
    filled = tensor.new_full((), holding(number).to(dtype).item(), dtype=dtype)
    args = (filled, tensor) if is_first else (tensor, filled)
    return aten_operator(_WRAP_THEIR_NUMBER[operator.name()]), args


def _current(tensor: Any) -> streams.Stream:
    return streams.with_handle(torch._C._cuda_getCurrentRawStream(tensor.device.index))


def _is_on_card(tensor: Any) -> bool:
    return bool(tensor.is_cuda and is_dense(tensor))


def _copy_on_cpu(value: Any) -> Any:
    def copy(tensor: Any) -> Any:
        on_cpu = tensor.to("cpu", non_blocking=True)
        if tensor.is_cuda:
            empties.wait_unseen(tensor.device)
        return on_cpu.clone()

    return with_tensors(copy, value)


def run(operator: Any, operands: Operands, call: Callable[[Operands], Any]) -> Any:
    """Run an operator on CUDA tensors, and put it on the current stream.

    If it waits for that stream, as `item` does, that is heard of later, and so covers it too.
    """
    schema = schema_of(operator)
    real_streams.catch_up()
    with empties.paused():
        results = call(operands)
        given = list(filter(_is_on_card, tensors_in(operands)))
        if not given or not gpu_trace.IS_POSSIBLE or torch.cuda.is_current_stream_capturing():
            return results
        if schema.name == "record_stream":
            _record_stream(*operands.values())
            return results
        known = {lifetimes.of(tensor) for tensor in given}
        made = [x for x in filter(_is_on_card, tensors_in(results)) if lifetimes.of(x) not in known]
        for tensor in made:
            _note_new(tensor)
        reads, writes = uses.of_operator(schema, operands, made, _is_on_card, _copy_on_cpu)
        _current(given[0]).submit(
            operator.name(), reads, writes, engine=uses.engine_of(schema.name)
        )
    return results


def _record_stream(tensor: Any, stream: Any) -> None:
    ids = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
    handle = torch.cuda.Stream(**ids).cuda_stream
    lifetimes.record_stream(tensor.untyped_storage().data_ptr(), handle)


def _note_new(tensor: Any) -> None:
    if lifetimes.of(tensor).pool is None:
        pools.allocated(tensor.untyped_storage(), _current(tensor))


def _waiting_if_done(stock: Any, wait: Callable[[Any], None]) -> Callable[[Any], bool]:
    @functools.wraps(stock)
    def query(asked: Any) -> bool:
        is_done: bool = stock(asked)
        if is_done:
            real_streams.catch_up()
            wait(asked)
        return is_done

    return query


def install(undo: contextlib.ExitStack) -> None:
    """Hear of the new tensors, the events and the waits of every thread from now on."""
    if not gpu_trace.IS_POSSIBLE:
        return
    gpu_trace.install(undo)
    for kind, wait in (
        (torch.cuda.Event, lambda event: real_streams.synchronize_event(event.cuda_event)),
        (torch.cuda.Stream, lambda stream: real_streams.synchronize_stream(stream.cuda_stream)),
    ):
        set_attributes(kind, {"query": _waiting_if_done(kind.query, wait)}, undo)
    undo.enter_context(empties.NEW_ON_A_CARD.scope(_note_new))
