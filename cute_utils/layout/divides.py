"""Dividing a layout into tiles: its composition with a tiler beside the tiler's complement."""

from collections.abc import Callable
from typing import Any

from cute_utils.inttuple.arguments import XTuple
from cute_utils.layout import regroup
from cute_utils.layout.affine import Layout, assemble, domain_size, flat_modes, has_basis
from cute_utils.layout.complements import complete
from cute_utils.layout.compose import compose
from cute_utils.layout.operands import AnyLayout, Tiler, by_mode, on_outer, operation, read_tiler
from cute_utils.layout.refusals import Refusal
from cute_utils.layout.simplify import coalesced


def divide(layout: Layout, tile: Layout) -> Layout:
    """`logical_divide` of two plain layouts."""
    if type(layout.stride) is int and type(tile.stride) is int and tile.stride == 1:
        # A run of a single mode is what most tilers ask for, and it cannot fail.
        count, step = -(-layout.shape // tile.shape), layout.stride
        return assemble((tile.shape, count), (step, step * tile.shape if count > 1 else 0))
    rest = complete(tile, layout.shape if has_basis(tile) else domain_size(layout))
    tiles = assemble((tile.shape, rest.shape), (tile.stride, rest.stride))
    try:
        return compose(layout, tiles)
    except Refusal:
        # Where the last tile overhangs, the last mode that has any elements may go on instead.
        if flat_modes(layout)[-1][0] > 1 or has_basis(tile):
            raise
        return compose(coalesced(layout), tiles)


def tile_with(
    layout: Layout,
    tiler: Tiler,
    function: str,
    step: Callable[[Layout, Layout], Layout],
    form: Callable[[XTuple, Tiler], XTuple],
) -> Layout:
    """A divide or a product, in one of the forms of `regroup`."""
    logical = by_mode(layout, tiler, function, step)
    return assemble(form(logical.shape, tiler), form(logical.stride, tiler))


def _divide_as(function: str, target: AnyLayout, tiler: Tiler, form: Any) -> AnyLayout:
    tiler = read_tiler(function, tiler)
    return on_outer(function, "target", target, tile_with, tiler, function, divide, form)


@operation
def logical_divide(
    target: AnyLayout, tiler: Tiler, *, loc: Any = None, ip: Any = None
) -> AnyLayout:
    """Split a layout, or with a tuple each of its modes, into (within a tile, which tile).

    A tile that does not divide its mode gives one more tile, which overhangs.

    Law: with `t = make_layout((tiler, complement(tiler, size(a))))`, which reaches every index of
    `a`, `logical_divide(a, tiler)(i) == a(t(i))` wherever `t(i) < size(a)`.

    >>> print(cu.logical_divide(cu.Layout((8, 10), (10, 1)), (2, 4)))
    ((2,4),(4,3)):((10,20),(1,4))
    """
    if type(target) is Layout and type(tiler) is Layout:
        return divide(target, tiler)
    tiler = read_tiler("logical_divide", tiler)
    return on_outer("logical_divide", "target", target, by_mode, tiler, "logical_divide", divide)


@operation
def zipped_divide(target: AnyLayout, tiler: Tiler, *, loc: Any = None, ip: Any = None) -> AnyLayout:
    """`logical_divide` as ((TileM, TileN), (RestM, RestN, L)).

    Law: mode 0 is `composition(target, tiler)`, and the modes are those of `logical_divide`.

    >>> print(cu.zipped_divide(cu.Layout((8, 12), (12, 1)), (2, 4)))
    ((2,4),(4,3)):((12,1),(24,4))
    """
    return _divide_as("zipped_divide", target, tiler, regroup.zipped)


@operation
def tiled_divide(target: AnyLayout, tiler: Tiler, *, loc: Any = None, ip: Any = None) -> AnyLayout:
    """`logical_divide` as ((TileM, TileN), RestM, RestN, L).

    Law: it has the value of `zipped_divide` at each index.

    >>> print(cu.tiled_divide(cu.Layout((8, 12), (12, 1)), (2, 4)))
    ((2,4),4,3):((12,1),24,4)
    """
    return _divide_as("tiled_divide", target, tiler, regroup.tiled)


@operation
def flat_divide(target: AnyLayout, tiler: Tiler, *, loc: Any = None, ip: Any = None) -> AnyLayout:
    """`logical_divide` as (TileM, TileN, RestM, RestN, L).

    Law: it has the value of `zipped_divide` at each index.

    >>> print(cu.flat_divide(cu.Layout((8, 12), (12, 1)), (2, 4)))
    (2,4,4,3):(12,1,24,4)
    """
    return _divide_as("flat_divide", target, tiler, regroup.flat)
