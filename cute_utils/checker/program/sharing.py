"""Finds memory that two of the program's Python threads share, with nothing seen to order them.

The streams take work in the order in which the threads happened to submit it. Another run may have
another order, unless the threads have told each other that they are done. Here a `Job` stands for
work as its thread submits it: its `stream` is the thread's number, and clocks are the threads'.
"""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from cute_utils.checker.program.pending import Job, LaunchClash, Located, Pending, with_added
from cute_utils.host.work import Clock, Lifetime


class SharedTouches:
    """The touches of each live allocation, in one check. No wait for a stream ends one."""

    def __init__(self) -> None:
        self._touches = WeakKeyDictionary[Lifetime, list[Pending]]()

    def add(self, clock: Clock, job: Job, touches: Sequence[Located]) -> list[LaunchClash]:
        """Keep the touches of a thread that has some clock. Gives what they clash with."""
        clashes = []
        for later in touches:
            kept = self._touches.get(later.lifetime, [])
            for earlier, earlier_job in kept:
                if not earlier_job.is_in(clock) and later.touch.clashes_with(earlier):
                    clashes.append(LaunchClash(later, job, earlier, earlier_job, is_reused=False))
            self._touches[later.lifetime] = with_added(kept, Pending(later.touch, job))
        return clashes
