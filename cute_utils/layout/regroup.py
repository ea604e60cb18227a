"""The zipped, tiled and flat forms of a logical divide or product.

    logical    ((TileM, RestM), (TileN, RestN), L)
    zipped     ((TileM, TileN), (RestM, RestN, L))
    tiled      ((TileM, TileN), RestM, RestN, L)
    flat       (TileM, TileN, RestM, RestN, L)

Each function takes the logical form's shape or its stride, whose leaves may be staged.
"""

from typing import Any

from cute_utils.inttuple.arguments import XTuple
from cute_utils.layout.refusals import MismatchError


def zipped(modes: XTuple, tiler: Any) -> XTuple:
    """The tiles as one mode, and all the rest as another."""
    if type(tiler) is not tuple:
        if tiler is None:
            raise MismatchError(
                "None in a tiler leaves a mode whole, so it has no tile and rest to be zipped. "
                "Use the logical form, or a tile of 1 or of the mode's size."
            )
        return modes
    tiles, rests = [], []
    for index, part in enumerate(tiler):
        tile, rest = zipped(modes[index], part)
        tiles.append(tile)
        rests.append(rest)
    return tuple(tiles), (*rests, *modes[len(tiler) :])


def tiled(modes: XTuple, tiler: Any) -> XTuple:
    """The zipped form with its second mode unpacked."""
    tile, rest = zipped(modes, tiler)
    return (tile, *rest) if type(rest) is tuple else (tile, rest)


def flat(modes: XTuple, tiler: Any) -> XTuple:
    """The zipped form with both modes unpacked."""
    tile, *rest = tiled(modes, tiler)
    return (*tile, *rest) if type(tile) is tuple else (tile, *rest)
