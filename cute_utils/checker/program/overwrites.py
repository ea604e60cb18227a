"""Finds the read of a tensor in a graphs' pool after a write to one that may share its memory.

That happens if graphs which share a pool are replayed out of the order of their captures. Two
tensors may share memory if one was dropped before the other was made. So of all the writes since a
tensor's own, only two matter: to the tensor that was dropped first, and to the one made last.
"""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cute_utils.checker.program.pending import Job, Located
from cute_utils.host.work import Engine, Lifetime, Pool
from cute_utils.simulator.ptx.syntax import Place


class Write(NamedTuple):
    turn: int
    place: Place
    job: Job


class _Lowest:
    """Keeps writes, each with a key, so as to find the lowest key since any turn."""

    def __init__(self) -> None:
        #: The turns and the keys both rise.
        self._writes: list[Write] = []
        self._keys: list[float] = []

    def add(self, write: Write, key: float) -> None:
        while self._keys and self._keys[-1] >= key:
            del self._keys[-1], self._writes[-1]
        self._keys.append(key)
        self._writes.append(write)

    def below(self, key: float, since: int) -> Write | None:
        first = bisect_right(self._writes, since, key=attrgetter("turn"))
        return self._writes[first] if first < len(self._keys) and self._keys[first] < key else None


class PoolWrites:
    """The writes to graphs' pools, in one check."""

    def __init__(self) -> None:
        self._turns = itertools.count()
        self._last_turn = WeakKeyDictionary[Lifetime, int]()
        #: By pool: its writes by when their tensors were dropped, and by when they were made.
        self._writes = WeakKeyDictionary[Pool, tuple[_Lowest, _Lowest]]()

    def add(self, job: Job, touches: Sequence[Located]) -> list[tuple[Located, Write]]:
        """Keep some work's writes. Gives each of its reads that another write may have spoilt."""
        found = list(self._spoilt(job, touches))
        turn = next(self._turns)
        for touch, lifetime, _ in touches:
            if touch.use.verb != "reads" and lifetime.pool and lifetime.pool.is_for_graphs:
                self._last_turn[lifetime] = turn
                dropped, made = self._writes.setdefault(lifetime.pool, (_Lowest(), _Lowest()))
                write = Write(turn, touch.use.place, job)
                dropped.add(write, lifetime.dropped_at)
                made.add(write, -lifetime.made_at)
        return found

    def _spoilt(self, job: Job, touches: Sequence[Located]) -> Iterator[tuple[Located, Write]]:
        written = {each.lifetime for each in touches if each.touch.use.verb == "writes"}
        for each in touches:
            lifetime = each.lifetime
            since = self._last_turn.get(lifetime) if lifetime.pool else None
            if since is None or each.touch.use.verb == "writes":
                continue
            # A kernel may read only what it has just written, and `index_put_` reads nothing.
            may_be_scratch = job.engine is Engine.SIMULATED_KERNEL or not each.touch.is_whole
            if may_be_scratch and lifetime in written:
                continue
            assert lifetime.pool is not None
            dropped, made = self._writes[lifetime.pool]
            older = dropped.below(lifetime.made_at, since)
            if write := older or made.below(-lifetime.dropped_at, since):
                yield each, write
