"""A format and its arguments, as the pieces of a line."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from cute_utils.errors import FormatError
from cute_utils.sites.site import Piece
from cute_utils.sites.source import Caller
from cute_utils.sites.text import fstrings
from cute_utils.sites.text.describe import describe
from cute_utils.sites.text.specs import C_CONVERSION, parse_spec
from cute_utils.wording import counted

_TOKEN = re.compile(
    r"(?P<escaped>\{\{|\}\}|%%)"
    r"|\{(?P<name>\w*)(?:!(?P<conversion>[rsa]))?(?P<spec>:(?:[^{}]|\{[^{}]*\})*)?\}"
    f"|(?P<c>{C_CONVERSION})"
)


class Hole(NamedTuple):
    """A place in a format for the argument at `position`."""

    position: int
    spec: str
    conversion: str


def parse_format(text: str, count: int) -> list[str | Hole]:
    """The text and holes of a format for `count` arguments. A ValueError says what does not fit.

    A brace or a `%` that starts no field is text.
    """
    parts = _scan(text, spaced=True)
    if _needed(parts) != count:  # "50% done" holds C's `% d` only if a value is given for it
        plain = _scan(text, spaced=False)
        if _needed(plain) != count:
            raise ValueError(
                f"the format {text!r} takes {counted(_needed(plain), 'value')}, and {count} "
                f"{'was' if count == 1 else 'were'} given. Write %%, {{{{ and }}}} for the signs."
            )
        parts = plain
    unused = set(range(count)) - {part.position for part in parts if isinstance(part, Hole)}
    if unused:
        raise ValueError(f"the format {text!r} leaves out value {min(unused)}.")
    return parts


def _needed(parts: list[str | Hole]) -> int:
    return max((part.position + 1 for part in parts if isinstance(part, Hole)), default=0)


def _scan(text: str, *, spaced: bool) -> list[str | Hole]:
    parts: list[str | Hole] = []
    end = automatic = 0
    numbered = False
    while match := _TOKEN.search(text, end):
        parts.append(text[end : match.start()])
        end, name = match.end(), match["name"]
        if match["escaped"] or (match[0].startswith("% ") and not spaced):
            parts.append(match[0][0] if match["escaped"] else match[0])
            continue
        if name and not name.isdecimal():
            raise ValueError(f"{match[0]} names a value. Use an f-string, or {{}} and an argument.")
        numbered |= bool(name)
        spec = (match["c"] or match["spec"] or "").removesuffix(":")
        try:
            parse_spec(spec)
        except ValueError as error:
            raise ValueError(f"{match[0]} cannot be used: {error}.") from None
        parts.append(Hole(int(name) if name else automatic, spec, match["conversion"] or ""))
        automatic += not name
    if numbered and automatic:
        raise ValueError(f"the format {text!r} mixes numbered fields with others.")
    return [*parts, text[end:]]


def format_pieces(
    text: object,
    args: Sequence[object],
    caller: Caller,
    *,
    tracing: bool,
    at: tuple[int, str] | None,
) -> list[Piece]:
    """The pieces of `text` with `args` in its fields, less one newline at the end.

    `at` is the position and keyword of `text` in the user's call, if it comes from there.
    """
    if not isinstance(text, str):
        raise TypeError(
            f"{caller}: the format must be a string; got {type(text).__name__}. "
            'Write "{}" before the value, or use cu.show.'
        )
    names: list[str] = []
    if at is not None:
        text, names = fstrings.recover(text, args, caller, caller.argument(*at), tracing=tracing)
        names = names or [caller.text(at[0] + 1 + i) or f"arg{i}" for i in range(len(args))]
    pieces: list[Piece] = []
    try:
        for part in parse_format(text.removesuffix("\n"), len(args)):
            if isinstance(part, str):
                pieces.append(part)
                continue
            value = args[part.position]
            if isinstance(value, str) and part.conversion in ("r", "a"):
                value = repr(value) if part.conversion == "r" else ascii(value)
            pieces += describe(value, part.spec, names[part.position] if names else "")
    except ValueError as error:
        raise FormatError(f"{caller}: {error}") from None
    except TypeError as error:
        raise TypeError(f"{caller}: {error}") from None
    return pieces
