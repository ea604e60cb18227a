"""A NumPy array over pinned memory, which tells the streams when the host reads or writes it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cute_utils.host import tripwires
from cute_utils.host.work import Operand
from cute_utils.launches import lifetimes, streams

#: These functions of NumPy's take an array for its shape or its type alone.
_READ_NOTHING = """
    shape ndim size empty_like zeros_like ones_like full_like result_type iscomplexobj isrealobj
    may_share_memory shares_memory
""".split()
#: These write their first argument.
_WRITE_THE_FIRST = "copyto", "put", "place", "putmask", "put_along_axis", "fill_diagonal"
_READING_METHODS = (
    "tolist item copy astype flatten tobytes tofile argmax argmin argsort nonzero dot"
)
_WRITING_METHODS = "fill sort"


class PinnedArray(np.ndarray[Any, Any]):
    """What `.numpy()` gives for a pinned tensor. Its views are such arrays, and its copies not."""

    @tripwires.lifted()
    def __getitem__(self, key: Any) -> Any:
        result = _plain(self)[key]
        if _is_view(result, self):
            return result.view(PinnedArray)
        _tell(reads=[_operand(self, lambda addresses: addresses[key])])
        return result

    @tripwires.lifted()
    def __setitem__(self, key: Any, value: Any) -> None:
        _plain(self)[key] = _plain(value)
        _tell(map(_operand, _pinned_in(value)), [_operand(self, lambda addresses: addresses[key])])

    @tripwires.lifted()
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        outputs = options.get("out", ())
        result = getattr(ufunc, method)(*_plain(inputs), **_plain(options))
        written = inputs[0] if method == "at" else outputs
        _tell(map(_operand, _pinned_in(inputs)), map(_operand, _pinned_in(written)))
        return outputs[0] if len(outputs) == 1 else result

    @tripwires.lifted()
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = function(*_plain(args), **_plain(kwargs))
        if _is_view(result, self) and "out" not in kwargs:
            return result.view(PinnedArray)
        if isinstance(result, list) and any(_is_view(each, self) for each in result):  # a split
            return [each.view(PinnedArray) for each in result]
        if function.__name__ not in _READ_NOTHING:
            first = int(function.__name__ in _WRITE_THE_FIRST)
            written = _pinned_in([args[:first], kwargs.get("out")])
            _tell(map(_operand, _pinned_in(args[first:])), map(_operand, written))
        return result

    @tripwires.lifted()
    def __repr__(self) -> str:
        _tell(reads=[_operand(self)])
        return repr(_plain(self))


def _telling(name: str, *, writes: bool) -> Callable[..., Any]:
    @tripwires.lifted()
    def method(array: PinnedArray, *args: Any, **kwargs: Any) -> Any:
        result = getattr(_plain(array), name)(*_plain(args), **_plain(kwargs))
        if _is_view(result, array):
            return result.view(PinnedArray)
        whole = [_operand(array)]
        _tell(() if writes else whole, whole if writes else ())
        return result

    return method


for _name in f"{_READING_METHODS} {_WRITING_METHODS}".split():
    setattr(PinnedArray, _name, _telling(_name, writes=_name in _WRITING_METHODS.split()))


def _is_view(result: Any, array: PinnedArray) -> bool:
    return isinstance(result, np.ndarray) and np.may_share_memory(_plain(result), _plain(array))


def _plain(value: Any) -> Any:
    """An argument, or a list or a dict of them, with plain arrays for the pinned ones."""
    if isinstance(value, PinnedArray):
        return value.view(np.ndarray)
    if isinstance(value, dict):
        return {name: _plain(member) for name, member in value.items()}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def _pinned_in(value: Any) -> list[PinnedArray]:
    if type(value) in (list, tuple):
        return [array for member in value for array in _pinned_in(member)]
    return [value] if isinstance(value, PinnedArray) else []


def _operand(array: PinnedArray, pick: Callable[[Any], Any] | None = None) -> Operand:
    """The array as it is laid out from its lowest address, since a stride may be negative."""
    flips = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)
    rising = _plain(array)[(*flips, ...)]
    return Operand(
        rising.ctypes.data,
        (*rising.shape, rising.itemsize),
        (*rising.strides, 1),
        lifetimes.of(array),
        f"a {array.shape} array",
        pick and (lambda addresses: pick(addresses[(*flips, ...)])),
    )


def _tell(reads: Iterable[Operand] = (), writes: Iterable[Operand] = ()) -> None:
    streams.access_on_host("NumPy", list(reads), list(writes))
