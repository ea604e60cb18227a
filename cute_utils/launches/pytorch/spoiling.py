"""Follows unwritten bytes through PyTorch's operators on the CPU, and so on the simulated card.

An element of a result is *spoilt* if it depends on unwritten bytes, and it then counts as unwritten
too. No operator needs a rule for that. One that reads unwritten bytes is first run on copies that
have other values in their place, and then as it was called. The elements that differ are spoilt.

    x = [1, 2, junk]     x.cumsum(0) is [1, 3, junk], and [1, 3, 3] with a zero: one element spoilt
                         x.masked_fill(is_last, 0) is [1, 2, 0] each time: none
"""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from cute_utils import frames
from cute_utils.host import mistakes, unwritten
from cute_utils.host.work import picked_addresses
from cute_utils.launches.pytorch import picks, trials
from cute_utils.launches.pytorch.elements import by_element, bytes_of, is_plain, span, unwritten_in
from cute_utils.launches.pytorch.operands import Operands, Schema, tensors_in

#: These give one answer for nearly every value, so that no trial would show what it depends on.
_COMPARISONS = "eq ne lt le gt ge isnan isposinf isneginf".split()
#: These only move, convert or keep elements, as most of `picks.OPERATORS` do.
_MOVES = "copy cat flip roll where masked_fill masked_scatter tril triu".split()

#: By the id of each operand that has unwritten bytes: the source of the first of them.
_Sources = dict[int, unwritten.AllocatingCall]


def run(schema: Schema, operands: Operands, call: Callable[[Operands], Any]) -> Any:
    """Run an operator, and record which bytes of what it writes are unwritten afterwards."""
    table = _too_large_to_copy(schema, operands)
    masks, sources = _unwritten_operands(operands, but=(*schema.overwritten, table))
    changed = schema.changed(operands)
    if table in changed:
        return _change_table(schema, operands, call, masks, next(iter(sources.values()), None))
    if not sources:
        results = call(operands)
        for tensor in _outputs(results, operands, changed):
            _record_as_written(tensor)
    else:
        results = _run_with_trials(schema, operands, call, masks, sources)
    if table:
        _spoil_as_picked(schema, operands, next(tensors_in(results)))
    return results


def _unwritten_operands(
    operands: Operands, but: tuple[str | None, ...]
) -> tuple[trials.Masks, _Sources]:
    """The unwritten bytes of all operands but some, and their sources."""
    masks, sources = {}, {}
    for tensor in tensors_in([value for name, value in operands.items() if name not in but]):
        if found := unwritten_in(tensor):
            masks[id(tensor)], sources[id(tensor)] = found
    return masks, sources


def _run_with_trials(
    schema: Schema,
    operands: Operands,
    call: Callable[[Operands], Any],
    masks: trials.Masks,
    sources: _Sources,
) -> Any:
    changed = schema.changed(operands)
    tried = list(trials.run(schema, operands, masks, call))
    others = [_outputs(*trial, changed) for trial in tried]
    source = _source_that_matters(schema, operands, call, masks, sources, others)
    try:
        results = call(operands)
    except (RuntimeError, IndexError):
        if tried:  # it is the junk that is refused, as an index may be
            tell_of_use(source)
        raise
    is_other_number = isinstance(results, Number) and any(results != other for other, _ in tried)
    is_untraceable = not all(map(is_plain, tensors_in(results)))  # such as a sparse tensor
    if is_other_number or is_untraceable or schema.name == "equal":
        tell_of_use(source)
    source = _after(schema, operands, source)
    for index, tensor in enumerate(_outputs(results, operands, changed)):
        if tensor.numel() and is_plain(tensor):
            _record_as_written(tensor)
            if schema.name.removesuffix("_") in _COMPARISONS:
                is_spoilt = _has_unwritten_operand(operands, masks)
            elif schema.name == "isin":
                is_spoilt = _is_sought_unwritten(schema, operands, masks)
            else:
                is_spoilt = _differs(tensor, [outputs[index] for outputs in others])
            _spoil(tensor, is_spoilt, source)
    return results


def _source_that_matters(
    schema: Schema,
    operands: Operands,
    call: Callable[[Operands], Any],
    masks: trials.Masks,
    sources: _Sources,
    tried: list[list[Any]],
) -> unwritten.AllocatingCall:
    """The first source whose junk, if it is left in place, changes the outputs that were `tried`.

    An operator may ignore an operand. `mv` makes an empty tensor for `addmv_` to overwrite.
    """
    *firsts, last = dict.fromkeys(sources.values())
    for source in firsts:
        of_others = {key: mask for key, mask in masks.items() if sources[key] != source}
        again = trials.run(schema, operands, of_others, call)
        for trial, outputs in zip(again, tried, strict=False):
            for new, old in zip(_outputs(*trial, schema.changed(operands)), outputs, strict=False):
                if new.numel() and is_plain(new) and _differs(new, [old]).any():
                    return source
    return last


def _after(
    schema: Schema, operands: Operands, source: unwritten.AllocatingCall
) -> unwritten.AllocatingCall:
    """The source of what a call spoils. What PyTorch computes to lay out a text does not count."""
    only_picks = schema.name in picks.OPERATORS and not picks.uses_old_values(schema.name, operands)
    if only_picks or schema.name.removesuffix("_") in _MOVES or is_printing():
        return source
    return source._replace(is_computed=True)


def _change_table(
    schema: Schema,
    operands: Operands,
    call: Callable[[Operands], Any],
    masks: trials.Masks,
    source: unwritten.AllocatingCall | None,
) -> Any:
    """Run an operator that writes some elements of a tensor which is too large for trials."""
    addresses = _picked(schema, operands)
    is_spoilt = np.False_ if source is None else _is_given_unwritten(operands, masks, addresses)
    if picks.uses_old_values(schema.name, operands) and (old := unwritten.find_at(addresses)):
        is_spoilt, source = is_spoilt | old[0], old[1]
    table = call(operands)
    unwritten.written_at(addresses, table.element_size())
    if source is not None:
        spoilt = addresses[np.broadcast_to(is_spoilt, addresses.shape)]
        source = _after(schema, operands, source)
        unwritten.spoil_at(spoilt, table.element_size(), source, _allocation_of(table))
    return table


def _is_given_unwritten(operands: Operands, masks: trials.Masks, addresses: Any) -> Any:
    """For each element that a call picks, whether its index or its new value may be unwritten."""
    shapes = {tuple(tensor.shape) for tensor in tensors_in(operands) if id(tensor) in masks}
    return _has_unwritten_operand(operands, masks) if shapes == {addresses.shape} else np.True_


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
    if not is_plain(result) or not unwritten.may_have_any(*span(result)):
        return
    start, size = span(result)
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


def _is_sought_unwritten(schema: Schema, operands: Operands, masks: trials.Masks) -> Any:
    """For each element of `isin`'s result, which compares it with all of the second operand."""
    sought, among = schema.parameters[:2]
    if id(operands[among]) in masks:
        return np.True_
    return _has_unwritten_operand({sought: operands[sought]}, masks)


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
        unwritten.spoil(start, chosen, source, _allocation_of(result))


def _allocation_of(tensor: Any) -> tuple[object, int, int]:
    storage = tensor.untyped_storage()
    return storage, storage.data_ptr(), storage.nbytes()


def tell_of_use(source: unwritten.AllocatingCall) -> None:
    """The host gets a value. To print junk does no harm, unless it is passed off as a result."""
    calls = _printing_calls()
    # A formatter's methods look at each element several times more, only to choose its form.
    if not calls or (source.is_computed and {"__init__", "format"}.isdisjoint(calls)):
        line = frames.users_line()
        what = "gives the host a value that depends on bytes which nobody has written"
        mistakes.tell(source.mistake(line, what))


def is_printing() -> bool:
    """Whether PyTorch is making text of a tensor."""
    return bool(_printing_calls())


def _printing_calls() -> list[str]:
    """The names of the running functions with which PyTorch makes text of a tensor."""
    return [
        frame.f_code.co_name
        for frame, _ in traceback.walk_stack(sys._getframe())
        if frame.f_globals.get("__name__") == "torch._tensor_str"
    ]
