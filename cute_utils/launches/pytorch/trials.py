"""Runs an operator on copies of its operands that have other values for their unwritten bytes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from cute_utils.host import unwritten
from cute_utils.launches.pytorch.elements import span
from cute_utils.launches.pytorch.operands import (
    Operands,
    Schema,
    copy_lazy_bits,
    tensors_in,
    with_tensors,
)

#: By the id of each operand that has unwritten bytes: which bytes of its span those are.
Masks = dict[int, unwritten.Mask]

#: What the unwritten bytes of floats hold, in turn. That makes 0, a number near 1 and a large one
#: of each sign, since a maximum or a histogram hides some of those. A NaN could crash LAPACK.
_FLOAT_BYTES = 0x00, 0x3F, 0x7B, 0xFB
#: Equal values tie, which hides what an `argmin` or a sort depends on. So these rise, and there is
#: a prime number of them, that no usual stride is a multiple of.
_RAMP = range(1, 114)
#: These take no index, or check it.
_SAFE_WITH_ANY_INTEGER = "copy_", "cat", "index", "index_select", "gather", "take"
#: CPU kernels may choose their path, and so their rounding, by an address's remainder by this.
_ALIGNMENT = 64


def run(
    schema: Schema, operands: Operands, masks: Masks, call: Callable[[Operands], Any]
) -> Iterator[tuple[Any, Operands]]:
    """The results of each trial that the operator does not refuse, and its operands after it."""
    unknown = [tensor for tensor in tensors_in(operands) if id(tensor) in masks]
    integers = [tensor for tensor in unknown if not _has_floats(tensor)]
    # Some kernels check no index, so what may be one is 0, unless that is refused.
    is_alone = len(list(tensors_in(operands))) == 1
    is_safe = is_alone or schema.is_pointwise or schema.name in _SAFE_WITH_ANY_INTEGER
    may_index = not is_safe and any(each.dtype != torch.bool for each in integers)
    attempt = functools.partial(_attempt, schema, operands, masks, call)
    may_give_positions = False
    for in_floats in _FLOAT_BYTES if len(integers) < len(unknown) else _FLOAT_BYTES[:1]:
        for integer in (0, 1) if integers else (0,):
            if trial := attempt([in_floats], [integer]):
                yield trial
                may_give_positions = any(x.dtype == torch.int64 for x in tensors_in(trial[0]))
                if may_index:
                    break
    if may_give_positions and not schema.is_pointwise:
        for ramp in (_RAMP, _RAMP[::-1]):
            if trial := attempt(ramp, ramp if is_alone else [0]):
                yield trial


def _attempt(
    schema: Schema,
    operands: Operands,
    masks: Masks,
    call: Callable[[Operands], Any],
    in_floats: Sequence[int],
    integers: Sequence[int],
) -> tuple[Any, Operands] | None:
    """One trial. The unwritten elements take the bytes of `in_floats` or `integers` in turn."""
    changed = schema.changed(operands)
    copy = functools.partial(_for_trial, in_floats, integers, masks)
    copies = {
        name: with_tensors(functools.partial(copy, name in changed), value)
        for name, value in operands.items()
    }
    generator = operands.get("generator") or torch.default_generator
    state = generator.get_state()
    try:
        return call(copies), copies
    except (RuntimeError, IndexError):
        return None
    finally:
        generator.set_state(state)


def _has_floats(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _for_trial(
    in_floats: Sequence[int], integers: Sequence[int], masks: Masks, is_changed: bool, tensor: Any
) -> Any:
    """What takes a tensor's place in a trial run."""
    if not is_changed and id(tensor) not in masks:
        return tensor
    start, size = span(tensor)
    if not size:
        return tensor.clone()
    width = tensor.element_size()
    offset = start % _ALIGNMENT // width
    memory = torch.empty(offset + size // width, dtype=tensor.dtype, device="cpu")
    twin = memory.as_strided(tensor.shape, tensor.stride(), offset)
    data = unwritten.host_bytes(*span(twin))
    data[:] = unwritten.host_bytes(start, size)
    if id(tensor) in masks:
        values = np.array(in_floats if _has_floats(tensor) else integers, np.uint8)
        count = size // width
        filling = np.tile(values, -(-count // len(values)))[:count].repeat(width)
        if not _has_floats(tensor):
            filling.reshape(count, width)[:, 1:] = 0
        np.copyto(data, filling, where=masks[id(tensor)])
    copy_lazy_bits(tensor, twin)
    return twin
