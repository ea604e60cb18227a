"""The accesses of operators to the simulated card's memory, and of the host to pinned memory."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from cute_utils.host import tripwires
from cute_utils.host.work import Operand
from cute_utils.launches import lifetimes, streams
from cute_utils.launches.patching import set_attributes
from cute_utils.launches.pinned import PinnedArray
from cute_utils.launches.pytorch import storages, uses
from cute_utils.launches.pytorch.operands import Operands, Schema, with_tensors


def _copy_on_cpu(value: Any) -> Any:
    return with_tensors(lambda tensor: storages.Twins().of(tensor).clone(), value)


def _is_within_the_cards_reach(tensor: Any) -> bool:
    if tensor.is_cpu and storages.is_in_pinned_array(tensor):
        lifetimes.open_to_host(tensor)
    return tensor.is_cuda or storages.is_pinned(tensor)


def of_operator(
    schema: Schema, operands: Operands, results: Any = None
) -> tuple[list[Operand], list[Operand]]:
    """What a call reads, and what it writes, of the card's memory and of pinned memory."""
    return uses.of_operator(schema, operands, results, _is_within_the_cards_reach, _copy_on_cpu)


def tell_of_host(name: str, schema: Schema, operands: Operands) -> None:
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
            with tripwires.lifted():
                result = stock(tensor, *args, **kwargs)
            if not (tensor.is_cpu and storages.is_pinned(tensor) and _is_the_programs_own()):
                return result
            if name != "numpy":
                streams.access_on_host(name, [uses.of_tensor(tensor)], [])
                return result
            storages.pinned_as_arrays.add(tensor.untyped_storage())
            lifetimes.open_to_host(tensor)
            return result.view(PinnedArray)

        return method

    names = "tolist", "__reduce_ex__", "numpy"  # the second is for pickle and `torch.save`
    set_attributes(torch.Tensor, {name: telling(name) for name in names}, undo)


def _is_the_programs_own() -> bool:
    """The simulated card's own operators run on the CPU too, hidden from dispatch modes."""
    return not torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)
