"""What every operation does around its algebra: read the operands, dispatch, name the call."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

from cute_utils.errors import LayoutError
from cute_utils.inttuple.arguments import MAX_DEPTH, as_integer, depth_error, list_error
from cute_utils.inttuple.dispatch import holds_dsl, lower
from cute_utils.layout.affine import Layout, assemble, top_modes
from cute_utils.layout.composed import ComposedLayout
from cute_utils.layout.refusals import MismatchError, Refusal, call_text, text, wrong_kind

AnyLayout: TypeAlias = Any
"""A `Layout` or a `ComposedLayout`, or while tracing one of the DSL's."""
Tiler: TypeAlias = Any
"""A layout, an integer `n` that stands for `n:1`, or a tuple of tilers and Nones."""

_P = ParamSpec("_P")
_R = TypeVar("_R")


def operation(static: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make a function of static values into a public operation.

    The function refuses the DSL's objects with a `TypeError`, as it does any wrong kind of
    argument. Only then are they looked for, so a static call does not pay for a scan.
    """

    @wraps(static)
    def public(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return static(*args, **kwargs)
        except Refusal as refusal:
            names = [name for name in static.__annotations__ if name not in ("loc", "ip")]
            operands = (*args, *(kwargs[name] for name in names if name in kwargs))
            raise refusal.within(call_text(static.__name__, *operands)) from None
        except TypeError:
            loc, ip = kwargs.pop("loc", None), kwargs.pop("ip", None)
            operands = (*args, *kwargs.values())
            if not holds_dsl(*(tuple(x) if isinstance(x, list) else x for x in operands)):
                raise
        result: _R = lower("layouts", "apply", public, args, kwargs, loc=loc, ip=ip)
        return result

    return public


def affine(function: str, name: str, value: object) -> Layout:
    """An operand that has to be a plain layout."""
    if isinstance(value, Layout):
        return value
    raise wrong_kind(function, name, value, "a Layout")


def on_outer(
    function: str, name: str, layout: object, step: Callable[..., Layout], *operands: Any
) -> AnyLayout:
    """`step(layout, *operands)`; for a composed layout, of its outer part in the same wrapping."""
    if isinstance(layout, Layout):
        return step(layout, *operands)
    if isinstance(layout, ComposedLayout):
        return ComposedLayout(layout.inner, layout.offset, step(layout.outer, *operands))
    raise wrong_kind(function, name, layout, "a layout")


def read_tiler(function: str, tiler: object, room: int = MAX_DEPTH) -> Tiler:
    """A tiler whose leaves are layouts and Nones."""
    if isinstance(tiler, Layout) or tiler is None:
        return tiler
    if isinstance(tiler, tuple):
        if not room:
            raise depth_error(function, "the tiler")
        return tuple([read_tiler(function, part, room - 1) for part in tiler])
    if isinstance(tiler, list):
        raise list_error(function, "the tiler, or a part of it,", tiler)
    extent = tiler if type(tiler) is int else as_integer(tiler)
    if type(extent) is not int:
        raise wrong_kind(function, "a tiler", tiler, "a Layout, an integer or a tuple of them")
    if extent < 1:
        raise LayoutError(f"{function}: a tile's extent is {extent}, and must be at least 1.")
    return assemble(extent, 1 if extent > 1 else 0)


def facing(function: str, layout: Layout, tiler: tuple[Any, ...]) -> tuple[Any, Any]:
    """The top-level shapes and strides of a layout, which has a mode for each of a tiler's."""
    shapes, strides = top_modes(layout)
    if len(tiler) > len(shapes):
        raise MismatchError(
            f"{function}: {text(tiler)} has {len(tiler)} modes, "
            f"but {layout}, which it faces, has only {len(shapes)}."
        )
    return shapes, strides


def by_mode(
    layout: Layout, tiler: Tiler, function: str, step: Callable[[Layout, Layout], Layout]
) -> Layout:
    """`step` of each mode and the layout that faces it. Modes that face None or nothing stay."""
    if type(tiler) is not tuple:
        return layout if tiler is None else step(layout, tiler)
    shapes, strides = map(list, facing(function, layout, tiler))
    for index, part in enumerate(tiler):
        mode = by_mode(assemble(shapes[index], strides[index]), part, function, step)
        shapes[index], strides[index] = mode.shape, mode.stride
    return assemble(tuple(shapes), tuple(strides))
