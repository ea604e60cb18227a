"""Keeps our own slow steps, such as a compile or an import, from failing a property test."""

import contextlib
import sys
import time
from collections.abc import Iterator

_HYPOTHESIS_TIMERS = "hypothesis.internal.conjecture.junkdrawer"
_UNCOUNTED_SECONDS = "_gc_cumulative_time"


@contextlib.contextmanager
def outside_the_deadline() -> Iterator[None]:
    """Keep a `with` block's time out of an example's, or the first one is called flaky.

    Hypothesis has no public way. It subtracts the time that it has counted for garbage collection,
    so this adds to that count.
    """
    counter = vars(sys.modules.get(_HYPOTHESIS_TIMERS, sys))
    before = counter.get(_UNCOUNTED_SECONDS)
    start = time.perf_counter()
    try:
        yield
    finally:
        if before is not None:
            counter[_UNCOUNTED_SECONDS] = before + time.perf_counter() - start
