"""The rules for a tensor map in global memory that the kernel itself writes.

TMA reads a map through a cache of its own, at any time until its copy is over. So:

1. A write to a map happens before each later copy that uses it. Between them come a *release*
   (`fence.proxy.tensormap.release`, or `tensormap.cp_fenceproxy`), and then an *acquire* of that
   map (`fence.proxy.tensormap.acquire`) in the block that copies.
2. A copy is done with its map before the next write to it: when its warp has committed a bulk group
   and waited for it, or for a load also when its mbarrier's phase ends.

A card's commit covers the loads before it too, and the stock `TensorMapManager` relies on that. But
ptxas may move a commit above a load, and a map's write above `wait_group.read`. It moves neither
across a *divider*: `sync_warp` or a barrier. Nor does it move a commit out of `elect_one`.

A map is known by its address.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from cute_utils.checker.findings import Findings, from_fault
from cute_utils.checker.order import epochs
from cute_utils.checker.order.arrays import Epochs
from cute_utils.checker.order.batches import AccessBatch, Batches
from cute_utils.checker.order.clocks import MAP_RELEASED, ORDERED, Clocks
from cute_utils.checker.order.sites import Sites
from cute_utils.simulator.arrays import Addresses, Counts, Indices, Mask
from cute_utils.simulator.observer import Copies
from cute_utils.simulator.ptx.syntax import Place
from cute_utils.simulator.state.groups import Group
from cute_utils.simulator.state.memory import Region, Span
from cute_utils.simulator.tensormaps import SIZE

#: A map's address is a multiple of this, so a map is two such *halves*.
_HALF = 64
_WAIT_FOR_STORE = (
    "Run cp_async_bulk_commit_group() and cp_async_bulk_wait_group(0, read=True) first, in the "
    "warp that issued it, and then sync_warp()."
)
_WAIT_FOR_LOAD = "Wait on its mbarrier first."
_DIVIDE = (
    "ptxas may move the change above cp_async_bulk_wait_group(read=True). Put a sync_warp() "
    "between the two."
)
_ADVICE = {
    "unordered": "{} may still be writing that map: no barrier orders the two.",
    "unreleased": "{} has written that map, and no fence_tma_desc_release() follows the write.",
    "unacquired": (
        "{} has written that map, so TMA may have the old one in its cache. This block needs "
        "fence_tma_desc_acquire() of the map, after the writer's release and before the copy."
    ),
}


@dataclass
class _Use:
    """The loads, or the stores, that one warp has made through one map."""

    #: The line of the latest copy.
    place: Place
    #: How many bulk groups each lane had committed before a commit could cover that copy. For a
    #: load that is at the next divider or `elect`, and until then this is None.
    commits: Counts | None = None
    #: Whether it was an `elect`, with no divider since. Then only one lane's commit counts.
    needs_one_lane: bool = False
    #: By the agent of each mbarrier that its loads signal: the phase of the latest.
    phases: dict[int, int] = field(default_factory=dict)
    #: The warp's time at the wait that covered the latest copy, or 0 if none has yet.
    awaited_at: int = 0


@dataclass
class _Map:
    """What has happened to one map since it was last written."""

    span: Span
    #: By warp, and by whether they are loads.
    uses: dict[tuple[int, bool], _Use] = field(default_factory=dict)
    #: By warp: the time of its first acquire that followed the release.
    acquires: dict[int, int] = field(default_factory=dict)


class TensorMaps:
    """The maps that one wave uses."""

    def __init__(self, clocks: Clocks, sites: Sites, batches: Batches, findings: Findings) -> None:
        self._wave = clocks.wave
        self._clocks = clocks
        self._sites = sites
        self._batches = batches
        self._findings = findings
        #: By address. A map that no thread can write, such as a parameter, has None.
        self._maps: dict[int, _Map | None] = {}
        #: By span: the addresses of the maps in it.
        self._addresses: dict[Region, list[int]] = defaultdict(list)
        #: By warp, and then by `id`: the uses after which the warp's own write to the map is not
        #: safe yet, since it has not waited, or has passed no divider since.
        self._open: dict[int, dict[int, _Use]] = defaultdict(dict)

    def acquire(self, threads: Indices, addresses: Addresses) -> None:
        """`threads[i]` acquires the map at `addresses[i]`."""
        for warp, address in set(zip((threads >> 5).tolist(), addresses.tolist(), strict=True)):
            map = self._map_at(address)
            if map and self._knows(warp, self._writes(map, address), MAP_RELEASED).all():
                map.acquires.setdefault(warp, int(self._clocks.now[warp]))

    def use(self, issued: Copies, made_at: Epochs | None) -> None:
        """Follow the copies of one TMA instruction. `made_at` has the epochs of loads."""
        assert issued.maps is not None
        place = issued.step.place
        for index, address in enumerate(issued.maps.tolist()):
            map = self._map_at(address)
            if map is None:
                continue
            thread = int(issued.group.threads[issued.lanes[index]])
            warp = thread >> 5
            if (warp, True) not in map.uses and (warp, False) not in map.uses:
                self._check_writes(map, address, thread, place)
            use = map.uses.setdefault((warp, made_at is not None), _Use(place))
            use.place = place
            use.awaited_at = 0
            if made_at is None:
                use.commits = self._commits(warp)
            else:
                use.commits = None
                epoch = made_at[index]
                use.phases[int(epochs.agent_of(epoch))] = int(epochs.time_of(epoch))
            self._open[warp][id(use)] = use

    def divide(self, group: Group, is_elect: bool) -> None:
        """A group has run a divider, or an `elect`."""
        for warp, _, use in self._open_uses(group):
            if use.commits is None:
                use.commits = self._commits(warp)
                use.needs_one_lane = True
            if not is_elect:
                use.needs_one_lane = False
                if use.awaited_at:
                    del self._open[warp][id(use)]

    def waited(self, group: Group, newest_left: int, only_reads: bool) -> None:
        """A group has waited for all but its `newest_left` newest bulk groups."""
        for warp, lanes, use in self._open_uses(group):
            if use.commits is None or (use.needs_one_lane and lanes.sum() > 1):
                continue
            if (lanes & (self._commits(warp) - newest_left > use.commits)).any():
                use.awaited_at = use.awaited_at or int(self._clocks.now[warp])
                if not only_reads:
                    del self._open[warp][id(use)]

    def write(self, batch: AccessBatch, is_divider: bool) -> None:
        """Check a write to global memory against the copies that use any map there.

        `tensormap.cp_fenceproxy` is a write that is a divider too.
        """
        if batch.region not in self._addresses:
            return
        assert isinstance(batch.region, Span)
        starts = np.array(self._addresses[batch.region])
        halves = (batch.region.base + batch.offsets.reshape(len(batch.threads), -1)) & -_HALF
        for half in range(0, SIZE, _HALF):
            rows, columns = np.nonzero(np.isin(halves - half, starts))
            addresses = halves[rows, columns] - half
            writers = dict(zip(addresses.tolist(), batch.threads[rows].tolist(), strict=True))
            for address, thread in writers.items():
                self._check_uses(address, thread, self._sites.all[batch.site].place, is_divider)

    def _open_uses(self, group: Group) -> list[tuple[int, Mask, _Use]]:
        """The open uses of a group's active warps, each with its warp and its active lanes."""
        if not self._open:
            return []
        return [
            (warp, lanes, use)
            for warp, lanes in zip(group.warps.tolist(), group.mask, strict=True)
            if warp in self._open and lanes.any()
            for use in self._open[warp].values()
        ]

    def _commits(self, warp: int) -> Counts:
        """How many bulk groups each lane of a warp has committed."""
        return self._wave.queues.bulk_reads.commits[32 * warp : 32 * warp + 32].copy()

    def _map_at(self, address: int) -> _Map | None:
        if address not in self._maps:
            span = self._wave.run.memory.find(address)
            self._maps[address] = None
            if span and span.writable and address + SIZE <= span.end:
                self._maps[address] = _Map(span)
                self._addresses[span].append(address)
        return self._maps[address]

    def _writes(self, map: _Map, address: int) -> Epochs:
        """The distinct epochs at which this launch has last written each part of a map."""
        shadow = self._batches.shadow_of(map.span)
        if not shadow.layers("writes"):
            return np.zeros(0, np.int64)
        cells = shadow.cells(address - map.span.base + np.arange(0, SIZE, 16), 16)
        writes = np.unique(shadow.layer("writes")[cells])
        return writes[writes != 0]

    def _knows(self, warp: int, events: Epochs, plane: int = ORDERED) -> Mask:
        """Whether a warp's clock knows each epoch. A warp's own past is ordered before it."""
        clocks = self._clocks
        rows = np.full(len(events), warp)
        agents = epochs.agent_of(events)
        times = epochs.time_of(events)
        known = clocks.knows(rows, agents, times, clocks.cluster_of[rows], plane)
        if plane == ORDERED:
            known |= (agents == clocks.agent_of[warp]) & (times <= clocks.now[warp])
        return known

    def _knows_warp(self, warp: int, other: int, time: int) -> bool:
        epoch = epochs.pack(time, self._clocks.agent_of[[other]], 0, 0)
        return bool(self._knows(warp, epoch)[0])

    def _check_writes(self, map: _Map, address: int, thread: int, place: Place) -> None:
        """Rule 1, for a warp's first copy through a map since that was written."""
        warp = thread >> 5
        block_of = self._wave.block_of
        writes = self._writes(map, address)
        is_acquired = any(
            block_of[other] == block_of[warp] and self._knows_warp(warp, other, time)
            for other, time in map.acquires.items()
        )
        at_fault = {
            "unordered": writes[~self._knows(warp, writes)],
            "unreleased": writes[~self._knows(warp, writes, MAP_RELEASED)],
            "unacquired": writes[:0] if is_acquired else writes,
        }
        for problem, faulty in at_fault.items():
            if faulty.size:
                writer = self._sites.all[epochs.site_of(faulty)[-1]].place
                text = f"copies by TMA through a tensor map in {self._name(map, address)}"
                self._report(place, thread, text, writer, _ADVICE[problem])
                return

    def _check_uses(self, address: int, thread: int, place: Place, is_divider: bool) -> None:
        """Rule 2, for a write to a map. The map then starts afresh."""
        map = self._maps[address]
        assert map is not None
        warp = thread >> 5
        for (user, is_load), use in map.uses.items():
            is_open = self._open[user].pop(id(use), None) is not None
            agents = np.array(list(use.phases), np.int64)
            phases = np.array(list(use.phases.values()), np.int64)
            if is_load and self._knows(warp, epochs.pack(phases, agents, 0, 0)).all():
                continue
            if not (use.awaited_at and self._knows_warp(warp, user, use.awaited_at)):
                cure = _WAIT_FOR_LOAD if is_load else _WAIT_FOR_STORE
            elif is_open and user == warp and not is_divider:
                cure = _DIVIDE
            else:
                continue
            text = f"changes a tensor map in {self._name(map, address)}"
            advice = "The copy of {} may still be reading that map. " + cure
            self._report(place, thread, text, use.place, advice)
        self._maps[address] = _Map(map.span)

    def _name(self, map: _Map, address: int) -> str:
        return self._wave.name_of(map.span, address - map.span.base)

    def _report(self, place: Place, thread: int, text: str, other: Place, advice: str) -> None:
        """Add a race between two lines. `advice` has a `{}` for the other line."""
        fault = self._wave.fault("race", place, np.array([thread]), text)
        advice = advice.format(other.with_callers())
        self._findings.add(("race", place, other), 1, lambda: from_fault(fault, [other], advice))
