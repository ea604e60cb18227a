"""How the stand-ins for CUDA and PyTorch tell an open check of a mistake in the host's code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from cute_utils.scopes import Setting

#: A file, and a line's number in it.
Line = tuple[str, int]


class Mistake(NamedTuple):
    """What becomes a finding."""

    kind: str
    message: str
    lines: tuple[Line, ...]
    #: If it may be no mistake: what would have to be known to say, beginning with "whether".
    unknown: str = ""


LISTENERS = Setting[Callable[[Mistake], None]]("listeners for mistakes")
#: The callbacks on this stack are called as the check closes, while it still listens.
LAST_LOOKS = Setting[contextlib.ExitStack]("last looks")


def tell(mistake: Mistake) -> None:
    """Tell the open checks, if there are any."""
    if listener := LISTENERS.get():
        listener(mistake)
