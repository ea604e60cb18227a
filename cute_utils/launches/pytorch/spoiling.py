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
from collections.abc import Callable, Iterator
from numbers import Number
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from cute_utils import frames
from cute_utils.host import unwritten
from cute_utils.launches import hardware
from cute_utils.launches.pytorch import empties, picks
from cute_utils.launches.pytorch.operands import (
    Schema,
    aten_operator,
    copy_lazy_bits,
    registered_for,
    schema_of,
    tensors_in,
    with_tensors,
)

Operands = dict[str, Any]

#: Each operator that has a CPU kernel is followed, and nearly all others are made of those. These
#: have one kernel for all devices, which does its own work.
_FOR_ANY_DEVICE = "copy_", "convolution"
#: Batch norm writes these parameters, although its schema does not say so.
_RUNNING_STATISTICS = "running_mean", "running_var"
#: For each trial run: what the unwritten bytes of floats hold. That makes 0 and a large number of
#: each sign, since a maximum or a comparison hides some of those. A NaN could crash LAPACK.
_FLOAT_BYTES = 0x00, 0x7B, 0xFB
#: CPU kernels may choose their path, and so their rounding, by an address's remainder by this.
_ALIGNMENT = 64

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
        if not all(map(_is_plain, tensors)):
            return call(operands)
        if not hardware.has_gpu():
            _tell_streams(operator, operands)
        if any(unwritten.may_have_any(*_span(tensor)) for tensor in tensors):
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


def _is_plain(tensor: Any) -> bool:
    """Whether a tensor's elements are bytes of the host's."""
    is_dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    return tensor.is_cpu and is_dense and not tensor._is_zerotensor()


def _span(tensor: Any) -> tuple[int, int]:
    """The address of a tensor's first byte, and how many there are from there to its last."""
    width = tensor.element_size()
    start = tensor.untyped_storage().data_ptr() + tensor.storage_offset() * width
    if not tensor.numel():
        return start, 0
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return start, (last + 1) * width


def _by_element(per_byte: Any, tensor: Any) -> Any:
    """A view of an array with an entry for each byte of `_span`. Its last axis is one element."""
    width = tensor.element_size()
    strides = [stride * width for stride in tensor.stride()]
    return as_strided(per_byte, (*tensor.shape, width), (*strides, 1))


def _bytes_of(tensor: Any) -> Any:
    return _by_element(unwritten.host_bytes(*_span(tensor)), tensor)


def _follow(schema: Schema, operands: Operands, call: Callable[[Operands], Any]) -> Any:
    """Run an operator, and record which bytes of what it writes are unwritten afterwards."""
    left_alone = _too_large_to_copy(schema, operands)
    masks = {}
    sources = []
    for name in [name for name in operands if name not in (*schema.overwritten, left_alone)]:
        for tensor in tensors_in(operands[name]):
            found = unwritten.find(*_span(tensor))
            if found is not None and _by_element(found[0], tensor).any():
                masks[id(tensor)] = found[0]
                sources.append(found[1])
    changed = [name for name in (*schema.written, *_RUNNING_STATISTICS) if name in operands]
    if left_alone in changed:
        return call(operands)
    trials = [*_try_other_values(operands, changed, masks, call)] if masks else []
    results = call(operands)

    if isinstance(results, Number) and any(results != other for other, _ in trials):
        _tell_of_use(sources[0])
    elif sources and not all(map(_is_plain, tensors_in(results))):  # such as a sparse tensor
        _tell_of_use(sources[0])
    tried = [_outputs(*trial, changed) for trial in trials]
    for index, tensor in enumerate(_outputs(results, operands, changed)):
        if not tensor.numel() or not _is_plain(tensor):
            continue
        _record_as_written(tensor)
        if sources:
            _record_spoilt(tensor, [outputs[index] for outputs in tried], sources[0])
    return results


def _too_large_to_copy(schema: Schema, operands: Operands) -> str | None:
    """The parameter, if any, that is a very large tensor of which only some elements are used."""
    if schema.name not in picks.OPERATORS:
        return None
    return picks.PARAMETER if _span(operands[picks.PARAMETER])[1] > unwritten.MOST_BYTES else None


def _outputs(results: Any, operands: Operands, changed: list[str]) -> list[Any]:
    """Each tensor that a call has made or changed, once."""
    tensors = tensors_in([results, *map(operands.get, changed)])
    return list({id(tensor): tensor for tensor in tensors}.values())


def _try_other_values(
    operands: Operands, changed: list[str], masks: dict[int, Any], call: Callable[[Operands], Any]
) -> Iterator[tuple[Any, Operands]]:
    """The results of each trial run that an operator does not refuse, and its operands after it."""
    generator = operands.get("generator") or torch.default_generator
    has_floats = any(id(each) in masks and _has_floats(each) for each in tensors_in(operands))
    for in_floats in _FLOAT_BYTES if has_floats else _FLOAT_BYTES[:1]:
        # Integers are 0 unless that is refused, as a divisor is. Some kernels check no index.
        for trial in (in_floats, 0), (in_floats, 1):
            copy = functools.partial(_for_trial, trial, masks)
            copies = {
                name: with_tensors(functools.partial(copy, name in changed), value)
                for name, value in operands.items()
            }
            state = generator.get_state()
            try:
                results = call(copies)
            except (RuntimeError, IndexError):
                continue
            finally:
                generator.set_state(state)
            yield results, copies
            break


def _has_floats(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _for_trial(trial: tuple[int, int], masks: dict[int, Any], is_changed: bool, tensor: Any) -> Any:
    """What takes a tensor's place in a trial run."""
    if not is_changed and id(tensor) not in masks:
        return tensor
    start, size = _span(tensor)
    if not size:
        return tensor.clone()
    width = tensor.element_size()
    offset = start % _ALIGNMENT // width
    memory = torch.empty(offset + size // width, dtype=tensor.dtype, device="cpu")
    twin = memory.as_strided(tensor.shape, tensor.stride(), offset)
    data = unwritten.host_bytes(*_span(twin))
    data[:] = unwritten.host_bytes(start, size)
    if id(tensor) in masks:
        in_floats, integer = trial
        mask = masks[id(tensor)]
        data[mask] = in_floats if _has_floats(tensor) else 0
        if not _has_floats(tensor):
            data[::width][mask[::width]] = integer
    copy_lazy_bits(tensor, twin)
    return twin


def _record_as_written(result: Any) -> None:
    start, size = _span(result)
    if not unwritten.may_have_any(start, size):
        return
    if result.is_contiguous():
        unwritten.all_written(start, size)
    else:
        chosen = np.zeros(size, bool)
        _by_element(chosen, result)[...] = True
        unwritten.written(start, chosen)


def _record_spoilt(result: Any, tried: list[Any], source: unwritten.AllocatingCall) -> None:
    """Count as unwritten the elements of a result that came out otherwise in a trial."""
    start, size = _span(result)
    chosen = np.zeros(size, bool)
    if not tried or any(other.shape != result.shape for other in tried):
        _by_element(chosen, result)[...] = True
    else:
        for other in tried:
            differs = _bytes_of(result) != _bytes_of(other)
            _by_element(chosen, result)[...] |= differs.any(axis=-1, keepdims=True)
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


def install(undo: contextlib.ExitStack) -> None:
    """Follow the operators that any thread calls from now on."""
    empties.register({each: functools.partial(_kernel, each) for each in _operators()}, undo)
