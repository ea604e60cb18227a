"""The order that passes through a flag in memory.

A *flag* is any address that is written and read by strong accesses, which are the atomic and
volatile ones. PTX has two ways to order memory through a flag, and they may be mixed:

    the writer                           the reader
    a write with release semantics       a read with acquire semantics
    a fence, then a relaxed write        a relaxed read, then a fence

A write leaves a snapshot of the writer's vector clock with the flag (see `snapshots`). An acquiring
read learns the flag's snapshots at once. A relaxed read only *sees* them, and they are learned at
the next fence that happens after that read. A snapshot has an *audience*, which is who may learn
it: the writer's block, its cluster, or every cluster. The accesses and the fences on both sides
must have a scope that takes in that audience.

Say a thread spins until a counter reaches 3, and happens to read 4. It is ordered only after the
first three increments, since its loop would have ended at 3 as well. So a wait for too few arrivals
is found even in a run where all of them came in time. Likewise a read whose value makes no
difference acquires nothing (see `tries`).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cute_utils.checker.order.clocks import (
    CLUSTER_FENCED,
    GLOBAL_PROXY_FENCED,
    GPU_FENCED,
    MAP_RELEASED,
    ORDERED,
    PROXY_FENCED,
    Clocks,
)
from cute_utils.checker.order.comparisons import OnlyComparison, only_comparison
from cute_utils.checker.order.lanes import LaggingLanes
from cute_utils.checker.order.learned import Topic
from cute_utils.checker.order.publication import Publication
from cute_utils.checker.order.semantics import BLOCK, CLUSTER, GPU, SCOPES
from cute_utils.checker.order.snapshots import Knowledge, union
from cute_utils.checker.order.tries import Tries
from cute_utils.simulator.arrays import Indices
from cute_utils.simulator.observer import Access
from cute_utils.simulator.state.memory import Region

#: How many of a flag's earlier values are kept.
_MOST_EARLIER_VALUES = 9
#: By scope: the writer's plane that becomes the reader's `ORDERED`.
_PASSED_ON = {BLOCK: ORDERED, CLUSTER: CLUSTER_FENCED, GPU: GPU_FENCED}
#: The planes that a flag passes on as they are. No other cluster can reach shared memory.
_FENCES = (GLOBAL_PROXY_FENCED, MAP_RELEASED)
_FENCES_BY_SCOPE = {
    BLOCK: (*_FENCES, PROXY_FENCED),
    CLUSTER: (*_FENCES, PROXY_FENCED),
    GPU: _FENCES,
}

#: A scope, and the linear index in the grid of the block or the cluster, or 0 for `GPU`.
_Audience = tuple[int, int]
#: By audience, and then by plane: what is learned by acquiring a flag. The inner dicts are
#: replaced and not changed, so that a shallow copy keeps a flag's earlier state.
_Released = dict[_Audience, dict[int, Knowledge | None]]


class Flag(NamedTuple):
    """What has been released at one address."""

    released: _Released
    #: By (agent, scope, plane): that agent's latest snapshot in `released`. With this, a warp that
    #: spins on an atomic adds its snapshot only once.
    last_snapshots: dict[tuple[int, int, int], Knowledge]
    #: The flag's values before its present one, the oldest first: the bytes of each, and what had
    #: been released while the flag held it.
    earlier_values: list[tuple[bytes, _Released]]
    #: The blocks that have acted on its value. A later read of theirs finds no older one.
    heeded_by: set[int]


#: The flags of a launch, by region and then by offset.
FlagsByRegion = dict[Region, dict[int, Flag]]


class Flags:
    """Follows one wave's fences and strong accesses. `flags` is the whole launch's."""

    def __init__(
        self,
        clocks: Clocks,
        publication: Publication,
        lanes: LaggingLanes,
        flags: FlagsByRegion,
        tries: Tries,
    ) -> None:
        self._clocks = clocks
        self._publication = publication
        self._lanes = lanes
        self._flags = flags
        self._tries = tries
        #: Whether any warp of the wave has fenced or released. Until then writes release nothing.
        self._has_fenced = False

    def acquire(self, warps: Indices, scope: int) -> None:
        """These warps run a fence that acquires."""
        self._clocks.learned.acquire_seen(warps, scope)
        self._publication.acquire(warps, scope)

    def release(self, warps: Indices, scope: int) -> None:
        """Enter what these warps have done in the planes that a later write takes snapshots of."""
        self._has_fenced = True
        self._clocks.fence(warps, ORDERED)
        self._publication.settle(warps)
        self._publication.release(warps, scope)
        if scope == GPU:
            self._clocks.fence(warps, GPU_FENCED)

    def access(self, access: Access) -> None:
        """Follow a strong access. Its lanes take their turns in the simulator's order."""
        warps = access.threads >> 5
        writes = access.verb != "reads"
        reads = not writes or access.step.mnemonic == "atom"
        if writes and access.order in ("release", "acq_rel"):
            self.release(np.unique(warps), SCOPES[access.scope])
        if reads and access.order in ("acquire", "acq_rel"):
            self._publication.acquire(np.unique(warps), SCOPES[access.scope])
        releases = writes and self._has_fenced
        if not releases and access.region not in self._flags:
            return

        flags = self._flags.setdefault(access.region, {})
        old_values = access.found
        if old_values is None:
            old_values = access.region.load(access.offsets, access.width)
        comparison = None if writes else only_comparison(access)
        limits = np.zeros_like(warps) if comparison is None else comparison.limits
        wrote = np.full(len(warps), writes) if access.failed is None else ~access.failed
        # Lanes that agree in all of these have the same effect, so the first will do.
        first_rows: dict[tuple[int, ...], int] = {}
        lanes = zip(*(x.tolist() for x in (warps, access.offsets, limits, wrote)), strict=True)
        for row, lane in enumerate(lanes):
            first_rows.setdefault(lane, row)

        if reads and any(offset in flags for _, offset, *_ in first_rows):
            self._lanes.before_acquire(access.threads)
        for (warp, offset, _, has_written), row in first_rows.items():
            flag = flags.get(offset)
            old_value = old_values[row].tobytes()
            if reads and flag is not None and self._is_heeded(access, warp, flag):
                released = flag.released
                if comparison is not None:
                    released = _released_at_first_like_value(flag, old_value, comparison, row)
                self._read(access, warp, released)
            if releases and flag is None:
                flag = Flag({}, {}, [], set())
                flags[offset] = flag
            if has_written and flag is not None:
                self._write(access, warp, flag, old_value)

    def _is_heeded(self, read: Access, warp: int, flag: Flag) -> bool:
        """Whether a warp is sure to find the flag set, if it goes on as it does in this run."""
        wave = self._clocks.wave
        block = int(wave.block_indices[wave.block_of[warp]])
        if block not in flag.heeded_by and self._tries.is_in_vain(read.step):
            return False
        flag.heeded_by.add(block)
        return True

    def _audiences(self, warp: int, scope: str) -> list[_Audience]:
        """The audiences that an access of this warp and scope writes for, or reads as one of."""
        wave = self._clocks.wave
        audiences = [(BLOCK, int(wave.block_indices[wave.block_of[warp]]))]
        if SCOPES[scope] >= CLUSTER and wave.cluster_size > 1:
            audiences.append((CLUSTER, int(self._clocks.cluster_of[warp])))
        if SCOPES[scope] == GPU:
            audiences.append((GPU, 0))
        return audiences

    def _read(self, access: Access, warp: int, released: _Released) -> None:
        acquires = access.order in ("acquire", "acq_rel")
        for audience in self._audiences(warp, access.scope):
            awaited_scope = None if acquires else audience[0]
            for plane, knowledge in released.get(audience, {}).items():
                self._clocks.learned.add(warp, Topic(plane, awaited_scope), knowledge)

    def _write(self, access: Access, warp: int, flag: Flag, old_value: bytes) -> None:
        earlier = flag.earlier_values
        if not earlier or earlier[-1][0] != old_value:
            earlier.append((old_value, flag.released.copy()))
            del earlier[:-_MOST_EARLIER_VALUES]
        if access.verb == "writes":  # only an atomic carries on what others have released
            flag.released.clear()
            flag.last_snapshots.clear()
        if not self._has_fenced:
            return
        clocks = self._clocks
        agent = int(clocks.agent_of[warp])
        for audience in self._audiences(warp, access.scope):
            scope = audience[0]
            sources = {ORDERED: _PASSED_ON[scope]} | {
                each: each for each in _FENCES_BY_SCOPE[scope]
            }
            by_plane = flag.released.get(audience, {}).copy()
            for plane, source in sources.items():
                snapshot = clocks.snapshot(warp, source, clocks.learned.get(warp, plane))
                if snapshot and flag.last_snapshots.get((agent, scope, plane)) is not snapshot:
                    flag.last_snapshots[agent, scope, plane] = snapshot
                    by_plane[plane] = union(by_plane.get(plane), snapshot)
            if by_plane:
                flag.released[audience] = by_plane


def _released_at_first_like_value(
    flag: Flag, value: bytes, comparison: OnlyComparison, row: int
) -> _Released:
    """What had been released when one row's comparison first gave what it gives for `value`.

    This goes back through the flag's earlier values for as long as the outcome stays the same.
    """
    limit = comparison.limits[row : row + 1]
    outcome = comparison.outcome(np.frombuffer(value, limit.dtype), limit)
    released = flag.released
    for earlier_value, released_then in reversed(flag.earlier_values):
        if len(earlier_value) != len(value):
            break
        if comparison.outcome(np.frombuffer(earlier_value, limit.dtype), limit) != outcome:
            break
        released = released_then
    return released
