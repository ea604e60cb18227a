"""Finds that the host has changed pinned memory, unseen, while a stream may be reading it.

What a stream reads of memory that is open to the host is kept until the host has waited for that
work. It must be the same just before each wait, and when the stream reads it again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cute_utils.checker.program.extents import Extents
from cute_utils.checker.program.pending import Job, Located
from cute_utils.host.unwritten import Bytes, host_bytes
from cute_utils.host.work import HOST, Clock


class Staged(NamedTuple):
    """A stream's read, with the bytes from its first to its last as they were."""

    read: Located
    job: Job
    held: Bytes

    def has_changed(self, waited_for: Clock) -> bool:
        """Whether its bytes differ now, although the host has not waited for it."""
        if self.read.lifetime.is_freed or self.job.is_in(waited_for):
            return False
        extents = self.read.touch.extents
        changed = extents.start + np.flatnonzero(_bytes_around(extents) != self.held)
        return (
            bool(len(changed)) and extents.first_common(Extents(changed, changed + 1)) is not None
        )


def _bytes_around(extents: Extents) -> Bytes:
    return host_bytes(extents.start, extents.end - extents.start)


class StagedReads:
    """The reads of such memory that the host has not waited for, in one check."""

    def __init__(self) -> None:
        self._staged: dict[tuple[int, Extents], Staged] = {}

    def add(self, job: Job, touches: Sequence[Located], waited_for: Clock) -> Iterator[Staged]:
        """Keep some work's reads. Gives the earlier ones of the same bytes that were spoilt."""
        ours = [each for each in touches if each.lifetime.is_open_to_host]
        writes = [each.touch for each in ours if each.touch.use.verb != "reads"]
        for read in ours if job.stream != HOST else ():
            touch = read.touch
            if touch.is_whole and not touch.use.is_strong and not any(map(touch.meets, writes)):
                key = job.stream, touch.extents
                earlier = self._staged.get(key)
                if earlier is not None and earlier.has_changed(waited_for):
                    yield earlier
                self._staged[key] = Staged(read, job, _bytes_around(touch.extents).copy())
        for key, staged in list(self._staged.items()) if writes else ():
            if any(map(staged.read.touch.meets, writes)):  # `pending` judges a write that is seen
                del self._staged[key]

    def before_wait(self, waited_for: Clock) -> Iterator[Staged]:
        """The reads that have been spoilt by now."""
        for key, staged in list(self._staged.items()):
            has_changed = staged.has_changed(waited_for)
            if has_changed or staged.job.is_in(waited_for):
                del self._staged[key]
            if has_changed:
                yield staged
