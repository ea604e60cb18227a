"""Follows unwritten bytes through PyTorch's operators on the CPU, and so on the simulated card.

An element of a result is *spoilt* if it depends on unwritten bytes, and it then counts as unwritten
too. No operator needs a rule for that. One that reads unwritten bytes is first run on copies that
have other values in their place, and then as it was called. The elements that differ are spoilt.

    x = [1, 2, junk]     x.cumsum(0) is [1, 3, junk], and [1, 3, 3] with a zero: one element spoilt
                         x.masked_fill(is_last, 0) is [1, 2, 0] each time: none
"""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np
import torch

from cute_utils import frames
from cute_utils.host import unwritten
from cute_utils.host.work import picked_addresses
from cute_utils.launches import hardware
from cute_utils.launches.patching import set_attributes
from cute_utils.launches.pytorch import empties, picks, trials
from cute_utils.launches.pytorch.elements import by_element, bytes_of, is_plain, span
from cute_utils.launches.pytorch.operands import (
    Operands,
    Schema,
    aten_operator,
    registered_for,
    schema_of,
    tensors_in,
)

#: Each operator that has a CPU kernel is followed, and nearly all others are made of those. These
#: have one kernel for all devices, which does its own work.
_FOR_ANY_DEVICE = "copy_", "convolution"
#: These give one answer for nearly every value, so that no trial would show what it depends on.
_COMPARISONS = "eq ne lt le gt ge isnan isposinf isneginf".split()

_Key = torch._C.DispatchKey
_FOR_ALL_DEVICES = _Key.CompositeExplicitAutogradNonFunctional, _Key.CompositeExplicitAutograd


def _kernel(operator: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    schema = schema_of(operator)
    keys = keys & empties.BELOW
    operands = schema.bind(args, kwargs)
    call = functools.partial(_call, operator, keys)
    if empties.following.is_paused or keys.highestPriorityTypeId() != _Key.CPU:
        return call(operands)
    with empties.paused():
        tensors = list(tensors_in(operands))
        if not all(map(is_plain, tensors)):
            return call(operands)
        if not hardware.has_gpu():
            _tell_streams(operator, operands)
        if any(unwritten.may_have_any(*span(tensor)) for tensor in tensors):
            return _follow(schema, operands, call)
        return call(operands)


def _tell_streams(operator: Any, operands: Operands) -> None:
    """Tell the simulated card's streams what an operator on the CPU means for them."""
    from cute_utils.launches.pytorch import accesses, cuda_streams  # a real card needs neither

    schema = schema_of(operator)
    if torch.cuda.is_initialized():
        accesses.tell_of_host(operator.name(), schema, operands)
    elif schema.name == "_local_scalar_dense" and cuda_streams.current().graph is None:
        # CPU tensors stand for the card's here, whose `item()` waits for the current stream.
        cuda_streams.current().synchronize()


def _call(operator: Any, keys: Any, operands: Operands) -> Any:
    """Run the kernel that the call would have reached without ours."""
    schema = schema_of(operator)
    if not any(isinstance(operands[name], Number) for name in schema.tensors):
        return schema.call(functools.partial(operator.redispatch, keys), operands)
    # `redispatch` takes no number for a tensor, as in `x + 1`, and a tensor would round otherwise.
    if keys.has(_Key.PythonDispatcher):  # `torch.compile` asks for kernels written in Python first
        keys = keys.remove(_Key.PythonDispatcher)
        if kernel := operator.py_kernels.get(keys.highestPriorityTypeId()):
            return schema.call(kernel, operands)
    candidates = keys.highestPriorityTypeId(), *_FOR_ALL_DEVICES
    key = next(filter(operator.has_kernel_for_dispatch_key, candidates), None)
    if key is None:
        raise NotImplementedError(f"{operator.name()} has no kernel for {candidates[0].name}.")
    return schema.call(functools.partial(operator._op_dk, key), operands)


def _follow(schema: Schema, operands: Operands, call: Callable[[Operands], Any]) -> Any:
    """Run an operator, and record which bytes of what it writes are unwritten afterwards."""
    left_alone = _too_large_to_copy(schema, operands)
    masks = {}
    sources = []
    for name in [name for name in operands if name not in (*schema.overwritten, left_alone)]:
        for tensor in tensors_in(operands[name]):
            if found := _unwritten_in(tensor):
                masks[id(tensor)] = found[0]
                sources.append(found[1])
    changed = schema.changed(operands)
    if left_alone in changed:
        table = call(operands)
        unwritten.written_at(_picked(schema, operands), table.element_size())
        return table
    tried = [*trials.run(schema, operands, masks, call)] if masks else []
    try:
        results = call(operands)
    except (RuntimeError, IndexError):
        if tried:  # it is the junk that is refused, as an index may be
            _tell_of_use(sources[0])
        raise

    if isinstance(results, Number) and any(results != other for other, _ in tried):
        _tell_of_use(sources[0])
    elif sources and not all(map(is_plain, tensors_in(results))):  # such as a sparse tensor
        _tell_of_use(sources[0])
    others = [_outputs(*trial, changed) for trial in tried]
    for index, tensor in enumerate(_outputs(results, operands, changed)):
        if not tensor.numel() or not is_plain(tensor):
            continue
        _record_as_written(tensor)
        if sources and schema.name.removesuffix("_") in _COMPARISONS:
            _spoil(tensor, _has_unwritten_operand(operands, masks), sources[0])
        elif sources:
            _spoil(tensor, _differs(tensor, [outputs[index] for outputs in others]), sources[0])
    if left_alone:
        _spoil_as_picked(schema, operands, next(tensors_in(results)))
    return results


def _picked(schema: Schema, operands: Operands) -> Any:
    """The addresses of the elements that a call picks."""
    table = operands[schema.parameters[0]]
    strides = [stride * table.element_size() for stride in table.stride()]
    pick = picks.picker(schema.name, operands, keep=lambda value: value)
    return picked_addresses(pick, span(table)[0], table.shape, strides)


def _spoil_as_picked(schema: Schema, operands: Operands, result: Any) -> None:
    """A result is unwritten where the elements that were picked for it are."""
    if found := unwritten.find_at(_picked(schema, operands)):
        is_spoilt, source = found
        _spoil(result, is_spoilt if is_spoilt.shape == result.shape else np.True_, source)


def _unwritten_in(tensor: Any) -> tuple[unwritten.Mask, unwritten.AllocatingCall] | None:
    found = unwritten.find(*span(tensor))
    return found if found is not None and by_element(found[0], tensor).any() else None


def _too_large_to_copy(schema: Schema, operands: Operands) -> str | None:
    """The parameter, if any, that is a very large tensor of which only some elements are used."""
    if schema.name not in picks.OPERATORS:
        return None
    first: str = schema.parameters[0]
    return first if span(operands[first])[1] > unwritten.MOST_BYTES else None


def _outputs(results: Any, operands: Operands, changed: list[str]) -> list[Any]:
    """Each tensor that a call has made or changed, once."""
    tensors = tensors_in([results, *map(operands.get, changed)])
    return list({id(tensor): tensor for tensor in tensors}.values())


def _record_as_written(result: Any) -> None:
    start, size = span(result)
    if not unwritten.may_have_any(start, size):
        return
    if result.is_contiguous():
        unwritten.all_written(start, size)
    else:
        chosen = np.zeros(size, bool)
        by_element(chosen, result)[...] = True
        unwritten.written(start, chosen)


def _has_unwritten_operand(operands: Operands, masks: trials.Masks) -> Any:
    """For each element of a pointwise operator's result."""
    unknown = (tensor for tensor in tensors_in(operands) if id(tensor) in masks)
    by_operand = (by_element(masks[id(tensor)], tensor).any(axis=-1) for tensor in unknown)
    return functools.reduce(np.logical_or, by_operand)


def _differs(result: Any, tried: list[Any]) -> Any:
    """For each element of a result, whether it came out otherwise in a trial."""
    if not tried or any(other.shape != result.shape for other in tried):
        return np.True_
    by_trial = ((bytes_of(result) != bytes_of(other)).any(axis=-1) for other in tried)
    return functools.reduce(np.logical_or, by_trial)


def _spoil(result: Any, is_spoilt: Any, source: unwritten.AllocatingCall) -> None:
    start, size = span(result)
    chosen = np.zeros(size, bool)
    by_element(chosen, result)[...] = is_spoilt[..., None]
    if chosen.any():
        storage = result.untyped_storage()
        unwritten.spoil(start, chosen, source, (storage, storage.data_ptr(), storage.nbytes()))


def _tell_of_use(source: unwritten.AllocatingCall) -> None:
    listener = unwritten.HOST_USES.get()
    if listener is not None and not _is_printing():
        listener(frames.users_line(), source)


def _is_printing() -> bool:
    """Whether PyTorch is making text of a tensor. To look at junk does no harm."""
    stack = traceback.walk_stack(None)
    return any(frame.f_globals.get("__name__") == "torch._tensor_str" for frame, _ in stack)


@functools.cache
def _operators() -> list[Any]:
    """Those that compute. A factory has a kernel at `BackendSelect`, and a view reads nothing."""
    operators = map(aten_operator, [*registered_for("CPU"), *_FOR_ANY_DEVICE])
    return [
        operator
        for operator in operators
        if not operator.has_kernel_for_dispatch_key(_Key.BackendSelect)
        if not (operator.is_view or torch.Tag.inplace_view in operator.tags)
    ]


def _telling_of_hand_over(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def method(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        listener = unwritten.HAND_OVERS.get()
        if listener and type(tensor) is torch.Tensor and not empties.following.is_paused:
            is_in_host_memory = is_plain(tensor) or (tensor.is_cuda and not hardware.has_gpu())
            if is_in_host_memory and (found := _unwritten_in(tensor)) and not _is_printing():
                listener(frames.users_line(), found[1])
        return stock(tensor, *args, **kwargs)

    return method


def install(undo: contextlib.ExitStack) -> None:
    """Follow the operators that any thread calls from now on."""
    empties.register({each: functools.partial(_kernel, each) for each in _operators()}, undo)
    stock = {name: getattr(torch.Tensor, name) for name in ("numpy", "tolist")}
    set_attributes(torch.Tensor, {name: _telling_of_hand_over(stock[name]) for name in stock}, undo)
