"""Many lines of text at once, as a NumPy array with a row of UTF-8 bytes for each.

Zeros are padding, and can be anywhere in a row. So a column of numbers has one width, whatever
their lengths, and a line is its pieces side by side.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cute_utils.sites.site import Field

Block = NDArray[np.uint8]

_GROUP = 10**4


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def table(texts: Sequence[str]) -> Block:
    """A row for each text."""
    return np.array(list(map(_encoded, texts)), "S").reshape(-1, 1).view(np.uint8)


def repeated(rows: Block, indices: NDArray[Any]) -> Block:
    """The rows at these indices."""
    picked: Block = np.take(rows, indices, axis=0)
    return picked


def as_text(block: Block) -> str:
    return block.tobytes().translate(None, b"\0").decode(errors="surrogatepass")


# Four digits as one word: with leading zeros, then with none, and then with none even for zero.
_DIGITS = np.array(
    [f"{n:04}" for n in range(_GROUP)] + [str(n) for n in range(_GROUP)] + [""], "S4"
).view(np.uint32)


def _decimal(column: NDArray[Any]) -> Block:
    negative = column < 0
    rest: Any = column.astype(np.uint64 if column.itemsize > 4 else np.uint32)
    signs = int(negative.any())
    if signs:
        rest = np.where(negative, ~rest + rest.dtype.type(1), rest)
    count = -(-len(str(rest.max(initial=0))) // 4)
    words = np.empty((len(column), signs + count), np.uint32)
    words[:, :signs] = (negative * ord("-"))[:, None]
    for i in range(count):
        above = rest // rest.dtype.type(_GROUP)
        index = (rest - above * rest.dtype.type(_GROUP)).astype(np.intp) + _GROUP * (above == 0)
        words[:, -1 - i] = _DIGITS[index + _GROUP * (rest == 0) if i else index]
        rest = above
    return words.view(np.uint8)


def numbers(field: Field, column: NDArray[Any]) -> Block:
    """The text of each of a field's values."""
    if column.dtype == object:
        return table(list(map(field.writer(), column)))
    if column.dtype.kind in "biu" and field.spec in ("", "%d"):
        return _decimal(column)
    bits, which = np.unique(column.view(f"u{column.itemsize}"), return_inverse=True)
    distinct = bits.view(column.dtype)
    if column.dtype.kind == "V" or column.dtype.type.__module__ == "ml_dtypes":
        with np.errstate(invalid="ignore"):
            distinct = distinct.astype(np.float64 if field.type.is_float else np.int64)
    return repeated(table(list(map(field.writer(), distinct.tolist()))), which)


def side_by_side(pieces: Sequence[str | Block], count: int) -> Block:
    """`count` lines, each of the same strings and its own row of each block."""
    parts = [_encoded(p) if isinstance(p, str) else bytes(p.shape[1]) for p in pieces]
    lines = np.tile(np.frombuffer(b"".join(parts), np.uint8), (count, 1))
    end = 0
    for piece, part in zip(pieces, parts, strict=True):
        start, end = end, end + len(part)
        if not isinstance(piece, str):  # as one item of each row, which NumPy copies fastest
            kind = f"V{len(part)}"
            lines[:, start:end].view(kind)[:] = piece.view(kind)
    return lines
