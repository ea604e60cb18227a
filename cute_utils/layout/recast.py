"""The same memory, counted in elements of another width."""

from math import gcd
from typing import Any

from cute_utils.errors import LayoutError
from cute_utils.inttuple import unflatten
from cute_utils.layout.affine import Layout, assemble, flat_modes, has_basis
from cute_utils.layout.composed import ComposedLayout
from cute_utils.layout.evaluate import Modes
from cute_utils.layout.operands import AnyLayout, affine, operation
from cute_utils.layout.refusals import Refusal, call_text, static_integer, text
from cute_utils.layout.swizzle import Swizzle, rescale


def _split(call: str, modes: Modes, parts: int) -> Modes:
    """Each element as `parts` narrower ones, which lengthen one mode of stride 1."""
    runs = [(extent, -index) for index, (extent, step) in enumerate(modes) if step == 1]
    if not runs:
        raise Refusal(call, f"No mode has stride 1, to hold the {parts} parts of each element.")
    chosen = -max(runs)[1]
    return [
        (extent * parts, 1) if index == chosen else (extent, step * parts)
        for index, (extent, step) in enumerate(modes)
    ]


def _join(call: str, modes: Modes, parts: int) -> Modes:
    """Each aligned run of `parts` elements as one. The modes inside a run must fill it."""
    end = 1
    for step, extent in sorted((step, n) for n, step in modes if n > 1 and step % parts):
        if step != end or parts % step:
            raise Refusal(
                call,
                f"The mode {extent}:{step} steps into the middle of a run of {parts}.",
            )
        end *= extent
    if end % parts:
        raise Refusal(
            call, f"Its contiguous runs have {end} elements, which is not a multiple of {parts}."
        )
    return [
        (-(-extent * step // parts), 1)
        if 0 < step < parts and parts % step == 0
        else (extent, -(-step // parts))
        for extent, step in modes
    ]


def _recast(call: str, layout: Layout, split: int, join: int) -> Layout:
    if has_basis(layout):
        raise Refusal(call, "Basis strides count coordinates, which have no width.")
    modes = flat_modes(layout)
    if split > 1:
        modes = _split(call, modes, split)
    if join > 1:
        modes = _join(call, modes, join)
    return assemble(
        unflatten([extent for extent, _ in modes], layout.shape),
        unflatten([step for _, step in modes], layout.shape),
    )


@operation
def recast_layout(
    new_type_bits: int,
    old_type_bits: int,
    src_layout: AnyLayout,
    *,
    loc: Any = None,
    ip: Any = None,
) -> AnyLayout:
    """The layout of the same memory, seen as elements of `new_type_bits` for `old_type_bits`.

    Law: the result covers the same bits of memory, each as often, and nests as the source does.

    >>> print(cu.recast_layout(128, 16, cu.parse("S<3,3,3> o 0 o (8,64):(64,1)")))
    S<3,0,3> o 0 o (8,8):(8,1)
    """
    new = static_integer("recast_layout", "new_type_bits", new_type_bits)
    old = static_integer("recast_layout", "old_type_bits", old_type_bits)
    if min(new, old) < 1:
        raise LayoutError(f"recast_layout: the widths are {new} and {old}, and must be positive.")
    composed = isinstance(src_layout, ComposedLayout)
    outer = affine("recast_layout", "src_layout", src_layout.outer if composed else src_layout)
    if new == old:
        return src_layout
    split, join = old // gcd(new, old), new // gcd(new, old)
    call = call_text("recast_layout", new, old, src_layout)
    outer = _recast(call, outer, split, join)
    if not composed:
        return outer
    inner, offset = src_layout.inner, src_layout.offset
    if not isinstance(inner, Swizzle):
        raise Refusal(call, "Its inner part is a layout, whose indices have no width.")
    if offset * split % join:
        raise Refusal(call, f"The offset {text(offset)} falls inside an element of {new} bits.")
    return ComposedLayout(rescale(inner, old, new), offset * split // join, outer)
