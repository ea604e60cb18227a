"""Finds that a pinned tensor was freed under work of which PyTorch knows nothing.

PyTorch keeps a freed pinned tensor's memory until its own copies are done, but not for a kernel's
sake or for a copy of `cuda.bindings`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cute_utils.checker.program.pending import Job, Located
from cute_utils.host.work import HOST, Clock, Lifetime


class ForeignUses:
    """The last such use of each pinned tensor by each stream, in one check."""

    def __init__(self) -> None:
        self._last: dict[tuple[Lifetime, int], tuple[Located, Job]] = {}

    def add(self, job: Job, touches: Sequence[Located]) -> None:
        if job.stream != HOST and not job.name.startswith("aten::"):
            pinned = (each for each in touches if each.lifetime.is_open_to_host)
            self._last |= {(each.lifetime, job.stream): (each, job) for each in pinned}

    def freed(self, waited_for: Clock) -> Iterator[tuple[Located, Job]]:
        """The uses whose tensors have been freed since, with no wait for them."""
        for key, (used, job) in list(self._last.items()):
            is_over = job.is_in(waited_for)
            if is_over or used.lifetime.is_freed:
                del self._last[key]
                if not is_over:
                    yield used, job
