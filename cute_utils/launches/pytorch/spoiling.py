"""Follows unwritten bytes through PyTorch's operators on the CPU, and so on the simulated card.

An element of a result is *spoilt* if it depends on unwritten bytes, and it then counts as unwritten
too. No operator needs a rule for that. One that reads unwritten bytes is run twice: first on copies
that have zeros in their place, and then as it was called. The elements that differ are spoilt.

    x = [1, 2, junk]     x.cumsum(0) is [1, 3, junk], and [1, 3, 3] with a zero: one element spoilt
                         x.masked_fill(is_last, 0) is [1, 2, 0] both times: none

Only the operators that are listed here are followed. The result of any other counts as written.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from cute_utils import frames
from cute_utils.host import unwritten
from cute_utils.launches import hardware
from cute_utils.launches.pytorch import empties
from cute_utils.launches.pytorch.operands import Schema, schema_of, tensors_in, with_tensors

Operands = dict[str, Any]

#: Each stands for all its overloads, in place too. Many others are made of these, as `clone`,
#: `contiguous`, `to`, `pad` and `stack` are. None draws random numbers, gives a result whose shape
#: depends on values, or writes an operand that its schema does not name, as batch norm does.
_FOLLOWED = """
    copy fill zero cat flip roll narrow_copy index index_select gather take _index_put_impl put
    index_copy index_add index_fill scatter scatter_add scatter_reduce masked_fill masked_scatter
    where tril triu
    add sub rsub mul div floor_divide remainder fmod neg abs sign copysign reciprocal pow sqrt rsqrt
    floor ceil round trunc frac exp exp2 expm1 log log2 log10 log1p logaddexp sin cos tan erf
    relu leaky_relu elu threshold hardtanh tanh sigmoid softplus silu gelu mish glu
    clamp clamp_min clamp_max maximum minimum fmax fmin nan_to_num addcmul addcdiv lerp
    eq ne lt le gt ge isnan logical_and logical_or logical_xor logical_not all any
    bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift
    __lshift__ __rshift__ __ilshift__ __irshift__
    sum nansum mean prod var std var_mean std_mean norm linalg_vector_norm count_nonzero
    amax amin aminmax max min argmax argmin median sort topk cumsum cumprod
    _softmax _log_softmax native_layer_norm native_group_norm mse_loss nll_loss_forward
    mm bmm addmm baddbmm addmv dot _int_mm _scaled_dot_product_flash_attention_for_cpu
    convolution avg_pool2d max_pool2d_with_indices
    _local_scalar_dense equal
""".split()
#: Those of them that have one kernel for all devices, and none for the CPU alone.
_FOR_ANY_DEVICE = "aten::copy_", "aten::convolution"
#: CPU kernels may choose their path, and so their rounding, by an address's remainder by this.
_ALIGNMENT = 64

_Key = torch._C.DispatchKey
_BELOW = torch._C._dispatch_keyset_full_after(_Key.BackendSelect)
_FOR_ALL_DEVICES = _Key.CompositeExplicitAutogradNonFunctional, _Key.CompositeExplicitAutograd


def _kernel(operator: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    schema = schema_of(operator)
    keys = keys & _BELOW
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
    """Whether a CPU tensor's elements are its bytes."""
    return not (tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())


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
    masks = {}
    sources = []
    for tensor in tensors_in([v for name, v in operands.items() if name not in schema.overwritten]):
        found = unwritten.find(*_span(tensor))
        if found is not None and _by_element(found[0], tensor).any():
            masks[id(tensor)] = found[0]
            sources.append(found[1])
    with_zeros = _call_with_zeros(schema, operands, masks, call) if masks else None
    results = call(operands)

    if isinstance(results, Number) and with_zeros is not None and results != with_zeros:
        _tell_of_use(sources[0])
    others = list(tensors_in(with_zeros))
    for index, tensor in enumerate(tensors_in(results)):
        if tensor.numel():
            _record(tensor, others[index] if others else None, sources)
    return results


def _call_with_zeros(
    schema: Schema, operands: Operands, masks: dict[int, Any], call: Callable[[Operands], Any]
) -> Any:
    """What an operator gives with zeros for the unwritten bytes, or None if it refuses those."""

    def copy(tensor: Any) -> Any:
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
            data[masks[id(tensor)]] = 0
        return twin

    def copy_if_unwritten(tensor: Any) -> Any:
        return copy(tensor) if id(tensor) in masks else tensor

    copies = {
        name: with_tensors(copy if name in schema.written else copy_if_unwritten, value)
        for name, value in operands.items()
    }
    try:
        return call(copies)
    except (RuntimeError, IndexError):  # such as a division of integers by zero
        return None


def _record(result: Any, with_zeros: Any, sources: list[unwritten.AllocatingCall]) -> None:
    """A result is written, but for the elements that came out otherwise with zeros."""
    start, size = _span(result)
    chosen = np.zeros(size, bool)
    _by_element(chosen, result)[...] = True
    unwritten.written(start, chosen)
    if with_zeros is not None:
        differs = _bytes_of(result) != _bytes_of(with_zeros)
        _by_element(chosen, result)[...] = differs.any(axis=-1, keepdims=True)
        storage = result.untyped_storage()
        if chosen.any():
            whole = storage, storage.data_ptr(), storage.nbytes()
            unwritten.spoil(start, chosen, sources[0], whole)


def _tell_of_use(source: unwritten.AllocatingCall) -> None:
    listener = unwritten.HOST_USES.get()
    if listener is not None:
        listener(frames.users_line(), source)


@functools.cache
def _operators() -> list[Any]:
    names = [*_FOLLOWED, *(f"{name}_" for name in _FOLLOWED)]
    packets = [getattr(torch.ops.aten, name) for name in names if hasattr(torch.ops.aten, name)]
    overloads = [getattr(packet, name) for packet in packets for name in packet.overloads()]
    return [
        operator
        for operator in overloads
        if torch._C._dispatch_has_kernel(operator.name())
        and not operator.has_kernel_for_dispatch_key(_Key.CompositeImplicitAutograd)
        and (operator.has_kernel_for_dispatch_key(_Key.CPU) or operator.name() in _FOR_ANY_DEVICE)
    ]


def install(undo: contextlib.ExitStack) -> None:
    """Follow the operators that any thread calls from now on."""
    if empties.IS_POSSIBLE:
        empties.register({each: functools.partial(_kernel, each) for each in _operators()}, undo)
