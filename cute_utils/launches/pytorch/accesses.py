"""The memory that one call of an operator reads and writes, for the streams' record of its work."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from cute_utils.host.work import AS_ARRAY, Operand
from cute_utils.launches import lifetimes, streams
from cute_utils.launches.patching import set_attributes
from cute_utils.launches.pinned import PinnedArray
from cute_utils.launches.pytorch import picks, storages
from cute_utils.launches.pytorch.operands import Schema, tensors_in, with_tensors


def _operand(tensor: Any, pick: Callable[[Any], Any] | None = None) -> Operand:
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


def _copy_on_cpu(value: Any) -> Any:
    return with_tensors(lambda tensor: storages.Twins().of(tensor).clone(), value)


def _is_within_the_cards_reach(tensor: Any) -> bool:
    return tensor.is_cuda or storages.is_pinned(tensor)


def of_operator(
    schema: Schema, operands: dict[str, Any], results: Any = None
) -> tuple[list[Operand], list[Operand]]:
    """What a call reads, and what it writes, of the card's memory and of pinned memory."""
    changed = schema.changed(operands)
    reads = []
    writes = [_operand(tensor) for tensor in tensors_in(results)]
    for name, value in operands.items():
        for tensor in filter(_is_within_the_cards_reach, tensors_in(value)):
            is_picked_from = name == schema.parameters[0] and schema.name in picks.OPERATORS
            pick = picks.picker(schema.name, operands, _copy_on_cpu) if is_picked_from else None
            operand = _operand(tensor, pick)
            if name in changed:
                writes.append(operand)
            if name not in schema.overwritten:
                reads.append(operand)
    return reads, writes


def tell_of_host(name: str, schema: Schema, operands: dict[str, Any]) -> None:
    """An operator is about to run on the CPU, where it may meet a stream's use of pinned memory."""
    if _is_the_programs_own():
        reads, writes = of_operator(schema, operands)
        if reads or writes:
            streams.access_on_host(name, reads, writes)


def install(undo: contextlib.ExitStack) -> None:
    """Hear of the ways to use pinned memory that are no operators."""

    def telling(name: str) -> Callable[..., Any]:
        stock = getattr(torch.Tensor, name)

        @functools.wraps(stock)
        def method(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            result = stock(tensor, *args, **kwargs)
            if not (tensor.is_cpu and storages.is_pinned(tensor) and _is_the_programs_own()):
                return result
            whole = _operand(tensor)
            if name != AS_ARRAY:
                streams.access_on_host(name, [whole], [])
                return result
            storages.pinned_as_arrays.add(tensor.untyped_storage())
            whole.lifetime.is_open_to_host = True
            streams.access_on_host(name, [], [whole])
            return result.view(PinnedArray)

        return method

    names = "tolist", "__reduce_ex__", AS_ARRAY  # the second is for pickle and `torch.save`
    set_attributes(torch.Tensor, {name: telling(name) for name in names}, undo)


def _is_the_programs_own() -> bool:
    """The simulated card's own operators run on the CPU too, hidden from dispatch modes."""
    return not torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)
