"""The memory that one call of an operator reads and writes, for the streams' record of its work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cute_utils.host.work import Engine, Operand
from cute_utils.launches import lifetimes
from cute_utils.launches.pytorch import picks
from cute_utils.launches.pytorch.operands import Operands, Schema, tensors_in


def of_tensor(tensor: Any, pick: Callable[[Any], Any] | None = None) -> Operand:
    """All of a tensor's elements, or those of a pick."""
    width = tensor.element_size()
    storage = tensor.untyped_storage()
    shape = tuple(tensor.shape)
    return Operand(
        storage.data_ptr() + tensor.storage_offset() * width,
        (*shape, width),
        (*(stride * width for stride in tensor.stride()), 1),
        lifetimes.of(storage),
        f"a {shape} tensor",
        pick,
    )


def of_operator(
    schema: Schema,
    operands: Operands,
    results: Any,
    matters: Callable[[Any], bool],
    copy_on_cpu: Callable[[Any], Any],
) -> tuple[list[Operand], list[Operand]]:
    """What a call reads, and what it writes: its new results, and the operands that matter."""
    changed = schema.changed(operands)
    reads = []
    writes = [of_tensor(tensor) for tensor in tensors_in(results)]
    for name, value in operands.items():
        for tensor in filter(matters, tensors_in(value)):
            is_picked_from = name == schema.parameters[0] and schema.name in picks.OPERATORS
            pick = picks.picker(schema.name, operands, copy_on_cpu) if is_picked_from else None
            operand = of_tensor(tensor, pick)
            if name in changed:
                writes.append(operand)
            if name not in schema.overwritten:
                reads.append(operand)
    return reads, writes


def engine_of(name: str) -> Engine:
    """What does an operator's work on a card."""
    if name in ("copy_", "_local_scalar_dense"):
        return Engine.COPY
    is_product = name.rstrip("_").endswith(("mm", "mv")) or "convolution" in name
    return Engine.LIBRARY if is_product else Engine.OPERATOR
