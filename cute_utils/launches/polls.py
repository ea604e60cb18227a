"""Decides when a query of a simulated stream or event is answered with "done".

A card may say "not yet" any number of times. So the simulated one says it until the program shows
that it will keep asking: a loop that polls then ends, and a program that goes on after a few tries,
or whatever the answer, has waited for nothing.
"""

from __future__ import annotations

import time

from cute_utils import frames
from cute_utils.host.mistakes import Line

#: One line must ask this often, or else twice with this much time between.
_QUERIES = 100
_NANOSECONDS = 50_000_000


class Poll:
    """The queries of one stream or event that have been answered with "not yet"."""

    def __init__(self) -> None:
        #: By line: how often it has asked, and when it first did.
        self._asked: dict[Line, tuple[int, int]] = {}

    def has_lasted(self, virtual_nanoseconds: int) -> bool:
        """Count a query that is being made now. True if it is to be the last."""
        line = frames.users_line()
        now = time.monotonic_ns() + virtual_nanoseconds
        count, since = self._asked.get(line, (0, now))
        self._asked[line] = count + 1, since
        if count + 1 < _QUERIES and now - since < _NANOSECONDS:
            return False
        self._asked.clear()
        return True
