"""Gives each of PyTorch's operators a kernel of ours, which sees its calls on their way.

The kernels are at the dispatcher's `BackendSelect` key, as those of `empties` are.
"""

from __future__ import annotations

import contextlib
import functools
from numbers import Number
from typing import Any

import torch

from cute_utils.host import tripwires, unwritten
from cute_utils.launches import hardware
from cute_utils.launches.pytorch import empties, real_card, spoiling
from cute_utils.launches.pytorch.elements import is_plain, span
from cute_utils.launches.pytorch.operands import (
    Operands,
    aten_operator,
    registered_for,
    schema_of,
    tensors_in,
)

#: Each operator with a device's own kernel is followed, and nearly all others are made of those.
#: These have one kernel for all devices, which does its own work.
_FOR_ANY_DEVICE = "copy_", "convolution"

_Key = torch._C.DispatchKey
_FOR_ALL_DEVICES = _Key.CompositeExplicitAutogradNonFunctional, _Key.CompositeExplicitAutograd


def _kernel(operator: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    keys = keys & empties.BELOW
    is_on_a_card = keys.highestPriorityTypeId() == _Key.CUDA and hardware.has_gpu()
    if is_on_a_card:
        operator, args = real_card.without_wrapped_number(operator, args)
    schema = schema_of(operator)
    operands = schema.bind(args, kwargs)
    call = functools.partial(_call, operator, keys)
    if empties.following.is_paused:
        return call(operands)
    if is_on_a_card:
        return real_card.run(operator, operands, call)
    if keys.highestPriorityTypeId() != _Key.CPU:
        return call(operands)
    with empties.paused():
        tensors = list(tensors_in(operands))
        if not all(map(is_plain, tensors)):
            return call(operands)
        with tripwires.lifted():
            if not hardware.has_gpu():
                _tell_streams(operator, operands)
            if any(unwritten.may_have_any(*span(tensor)) for tensor in tensors):
                return spoiling.run(schema, operands, call)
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


@functools.cache
def _operators() -> list[Any]:
    """Those that compute. A factory has a kernel at `BackendSelect`, and a view reads nothing."""
    names = registered_for("CPU") | set(_FOR_ANY_DEVICE)
    if hardware.has_gpu():
        names |= registered_for("CUDA")
    operators = map(aten_operator, names)
    return [
        operator
        for operator in operators
        if not operator.has_kernel_for_dispatch_key(_Key.BackendSelect)
        if not (operator.is_view or torch.Tag.inplace_view in operator.tags)
    ]


def install(undo: contextlib.ExitStack) -> None:
    """Follow the operators that any thread calls from now on."""
    empties.register({each: functools.partial(_kernel, each) for each in _operators()}, undo)
