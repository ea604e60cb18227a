"""Unwritten bytes that the program takes out of PyTorch's sight, as a list or as an array.

It may use them there, or only the written ones beside them. So that is a doubt and not a finding.
An array may also be taken to be filled, and is therefore judged when the program drops it.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from cute_utils import frames
from cute_utils.host import mistakes, tripwires, unwritten
from cute_utils.launches import hardware, streams
from cute_utils.launches.patching import set_attributes
from cute_utils.launches.pytorch import empties, spoiling
from cute_utils.launches.pytorch.elements import by_element, is_plain, unwritten_in


def _count_unwritten(tensor: Any) -> tuple[int, unwritten.AllocatingCall | None]:
    found = unwritten_in(tensor)
    return (0, None) if found is None else (int(by_element(found[0], tensor).sum()), found[1])


def _doubt(line: mistakes.Line, source: unwritten.AllocatingCall) -> None:
    mistake = source.mistake(line, "gives the host bytes that nobody has written")
    unknown = "whether the host uses these unwritten bytes. Take only the written part."
    mistakes.tell(mistake._replace(unknown=unknown))


def _took_list(tensor: Any, _values: Any) -> None:
    is_in_host_memory = is_plain(tensor) or (tensor.is_cuda and not hardware.has_gpu())
    if is_in_host_memory and (found := unwritten_in(tensor)):
        if spoiling.is_printing():
            spoiling.tell_of_use(found[1])
        else:
            _doubt(frames.users_line(), found[1])


def _took_array(_tensor: Any, array: Any) -> None:
    while isinstance(array.base, np.ndarray):
        array = array.base
    count, _ = _count_unwritten(array.base)
    if count and (last_looks := mistakes.LAST_LOOKS.get()):
        taken = frames.users_line(), count, streams.virtual_time()
        last_looks.callback(weakref.finalize(array, _judge, array.base, *taken))


def _judge(tensor: Any, line: mistakes.Line, count_before: int, taken_at: int) -> None:
    with tripwires.lifted():
        count, source = _count_unwritten(tensor)
    is_being_filled = count < count_before and streams.virtual_time() == taken_at
    if source is not None and not is_being_filled:
        _doubt(line, source)


def _followed_by(then: Callable[[Any, Any], None], stock: Any) -> Callable[..., Any]:
    @functools.wraps(stock)
    def method(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        with tripwires.lifted():
            result = stock(tensor, *args, **kwargs)
            if type(tensor) in (torch.Tensor, torch.nn.Parameter):
                if not empties.following.is_paused:
                    then(tensor, result)
        return result

    return method


def install(undo: contextlib.ExitStack) -> None:
    """Hear of the lists and the arrays that any thread takes from now on."""
    methods = {
        "tolist": _followed_by(_took_list, torch.Tensor.tolist),
        "numpy": _followed_by(_took_array, torch.Tensor.numpy),
    }
    set_attributes(torch.Tensor, methods, undo)
