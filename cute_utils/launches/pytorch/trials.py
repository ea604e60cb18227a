"""Runs an operator on copies of its operands that have other values for their unwritten bytes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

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
#: CPU kernels may choose their path, and so their rounding, by an address's remainder by this.
_ALIGNMENT = 64


def run(
    schema: Schema, operands: Operands, masks: Masks, call: Callable[[Operands], Any]
) -> Iterator[tuple[Any, Operands]]:
    """The results of each trial that the operator does not refuse, and its operands after it."""
    changed = schema.changed(operands)
    generator = operands.get("generator") or torch.default_generator
    unknown = [tensor for tensor in tensors_in(operands) if id(tensor) in masks]
    integers = [tensor for tensor in unknown if not _has_floats(tensor)]
    # Some kernels check no index, so what may be one is 0, unless that is refused.
    may_index = not schema.is_pointwise and any(each.dtype != torch.bool for each in integers)
    for in_floats in _FLOAT_BYTES if len(integers) < len(unknown) else _FLOAT_BYTES[:1]:
        for integer in (0, 1) if integers else (0,):
            copy = functools.partial(_for_trial, in_floats, integer, masks)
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
            if may_index:
                break


def _has_floats(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _for_trial(in_floats: int, integer: int, masks: Masks, is_changed: bool, tensor: Any) -> Any:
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
        mask = masks[id(tensor)]
        data[mask] = in_floats if _has_floats(tensor) else 0
        if not _has_floats(tensor):
            data[::width][mask[::width]] = integer
    copy_lazy_bits(tensor, twin)
    return twin
