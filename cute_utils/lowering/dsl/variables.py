"""The variables of the user's functions, by which a pass can name a traced value.

The IR has no names. A frame that is kept alive keeps its variables after its function has returned,
so the frames that make ops are kept until the passes have run.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from cutlass import Numeric, cute
from cutlass._mlir import ir

from cute_utils.lowering.dsl.context import is_visible

_BODY = re.compile(r"(loop_body|(\w+_)?(then|else|before|after)_block|(if|elif|while)_region)_\d+")
_DEEPEST = 3
_MOST_ITEMS = 64
_OPAQUE = (type, ModuleType, FunctionType, MethodType, Numeric, str, int, float, ir.Value)

# Each frame, callers first, with its variables when it was first seen: it may rebind a parameter.
_frames: dict[FrameType, dict[str, Any]] = {}
_wanted: list[bool] = []


@functools.lru_cache(maxsize=1024)
def is_body(name: str) -> bool:
    """Whether a name is the DSL's for the function that it makes of a staged loop or branch.

    The variable of that name then holds the results of the loop or branch.
    """
    return _BODY.fullmatch(name) is not None


@contextlib.contextmanager
def keeping() -> Iterator[None]:
    """Keep frames in this `with` block. Outside it no pass would come to let go of them."""
    _wanted.append(True)
    try:
        yield
    finally:
        _wanted.pop()
        forget()


def remember(frames: list[FrameType]) -> None:
    """Keep the frames of one stack, which are given from the innermost outwards."""
    for frame in reversed(frames if _wanted else ()):
        if frame not in _frames:
            _frames[frame] = dict(frame.f_locals)


def forget() -> None:
    """Let go of every frame."""
    _frames.clear()


def variables() -> Iterator[tuple[str, Any]]:
    """Each object that the user's code could name, by the best name first.

    Plain variables come before parts such as `params.out` and `tiles[0]`, and a caller's before
    those of the functions that it calls.
    """
    level = [
        item
        for frame, first in _frames.items()
        for item in (*first.items(), *frame.f_locals.items())
    ]
    seen = set()
    for _ in range(_DEEPEST + 1):
        deeper: list[tuple[str, Any]] = []
        for name, value in level:
            if id(value) not in seen and not name.startswith("_") and not is_body(name):
                seen.add(id(value))
                yield name, value
                deeper.extend(_parts(name, value))
        level = deeper


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)  # isinstance would ask the object, which may be a proxy that does work
    if issubclass(kind, _OPAQUE):
        return
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        yield from ((f"{name}.{key}", part) for key, part in value._asdict().items())
    elif issubclass(kind, tuple | list):
        yield from ((f"{name}[{i}]", part) for i, part in enumerate(value[:_MOST_ITEMS]))
    elif kind is dict:
        if len(value) <= _MOST_ITEMS:
            yield from ((f"{name}[{key!r}]", part) for key, part in value.items())
    else:
        with contextlib.suppress(AttributeError):  # it has no `__dict__`
            for key, part in list(object.__getattribute__(value, "__dict__").items()):
                yield (name if str(key).startswith("_") else f"{name}.{key}"), part


def held_values(value: Any) -> list[Any] | None:
    """The IR values that a number, tensor, pointer, layout or atom holds. None for anything else.

    They are only fetched, since those of a trace that has ended have been freed.
    """
    kind = type(value)
    if issubclass(kind, ir.Value):
        return [value]
    if issubclass(kind, cute.Atom):
        return held_values(vars(value._trait).get("value"))
    if issubclass(kind, cute.runtime._Tensor | cute.runtime._Pointer):
        return None
    kinds = (Numeric, cute.Tensor, cute.Pointer, cute.Layout, cute.ComposedLayout)
    if not issubclass(kind, kinds) or not hasattr(value, "value"):
        return None
    parts = [value.value, getattr(value, "_iterator", None)]
    return [held for part in parts for held in held_values(part) or ()]


def is_usable(held: Any) -> bool:
    """Whether an op that is built now can have one of `held_values` as an operand."""
    return held.context is ir.Context.current and is_visible(held)


def type_text(held: Any) -> str:
    return str(ir.Value(held).type)
