"""What a programmatic dependent launch does while the kernel before it may still be running.

A warp is *early* until it is known to be past a `griddepcontrol.wait`: its own, or that of a warp
with which it has synchronised since. So a producer warp may wait on behalf of its consumers. That
is one bit for each warp, which barriers, mbarriers and flags carry as they carry vector clocks.
The accesses of early warps to global memory are the launch's *prologue*. So is each `ld.global.nc`,
since ptxas may move it above the wait.

The launch after this one may start once every block of this one has *triggered* it, by a
`griddepcontrol.launch_dependents` in any of its warps or by exiting. If some block triggers only
after a wait, the kernel before this one has ended by then. Otherwise three kernels run at once.
"""

from __future__ import annotations

import numpy as np

from cute_utils.simulator.arrays import Counts, Indices, Mask, Offsets
from cute_utils.simulator.observer import Access, Copies, Execute, Observer
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.state.barriers import BARRIERS
from cute_utils.simulator.state.footprints import Footprint, SpanUsage
from cute_utils.simulator.state.groups import Action, Group, Signal
from cute_utils.simulator.state.launches import Run
from cute_utils.simulator.state.memory import Region, Span
from cute_utils.simulator.state.transfers import InFlight
from cute_utils.simulator.state.waves import Wave


class _Knowing:
    """Who in one wave knows that the kernel before has ended."""

    def __init__(self, wave: Wave) -> None:
        #: (warps,): whether each is no longer early.
        self.warps = np.zeros(wave.warps, bool)
        #: (keys,): whether such a warp has arrived in each named barrier's present round.
        self.barriers = np.zeros(wave.blocks * BARRIERS, bool)
        #: (clusters,): the first round of each cluster's barrier in which one has arrived.
        self.cluster_rounds = np.full(len(wave.clusters), np.iinfo(np.int64).max)
        #: The slots of the mbarriers that one has used, and of those whose phase has ended since.
        self.used_slots: set[int] = set()
        self.completed_slots: set[int] = set()
        #: (blocks,): whether an early warp of each has triggered the next launch.
        self.triggered_early = np.zeros(wave.blocks, bool)


class DependentPrologue(Observer):
    """Observes one programmatic dependent launch."""

    def __init__(self) -> None:
        #: What the early warps have touched.
        self.footprint = Footprint()
        #: Whether any warp has waited.
        self.waits = False
        #: Whether the next launch starts only after the one before this has ended.
        self.holds_back = False
        self._waves: dict[Wave, _Knowing] = {}
        #: The regions in which a warp that is not early has written a flag.
        self._flagged: set[Region] = set()

    def launch(self, run: Run, execute: Execute) -> None:
        self._run = run
        try:
            execute(None)
        finally:
            del self._run

    def can_be_shared(self) -> bool:
        return True

    def begin_share(self) -> None:
        self.footprint.forget_bytes()

    def end_share(self) -> tuple[dict[int, SpanUsage], bool, bool]:
        return self.footprint.usage(self._run.program.steps), self.waits, self.holds_back

    def absorb_share(self, observed: tuple[dict[int, SpanUsage], bool, bool]) -> None:
        usage, waits, holds_back = observed
        self.footprint.absorb(usage, self._run.memory, self._run.program.steps)
        self.waits |= waits
        self.holds_back |= holds_back

    def instrument(self, step: Step, action: Action) -> Action:
        if step.mnemonic != "griddepcontrol":
            return action

        def run(group: Group) -> Signal:
            knowing = self._waves[group.wave]
            warps = group.active_warps
            if step.spelling.endswith(".wait"):
                knowing.warps[warps] = True
                self.waits = True
            else:
                early = warps[~knowing.warps[warps]]
                knowing.triggered_early[group.wave.block_of[early]] = True
            return action(group)

        return run

    def wave_begin(self, wave: Wave) -> None:
        self._waves[wave] = _Knowing(wave)

    def wave_end(self, wave: Wave) -> None:
        knowing = self._waves.pop(wave)
        has_waited = knowing.warps.reshape(wave.blocks, -1).any(axis=1)
        self.holds_back |= bool((has_waited & ~knowing.triggered_early).any())
        self._flagged.discard(wave.shared)

    def access(self, access: Access) -> None:
        knowing = self._waves[access.group.wave]
        if not access.order and not isinstance(access.region, Span):
            return
        warps = access.threads >> 5
        is_early = ~knowing.warps[warps]
        if access.step.is_invariant_load:
            is_early[:] = True
        if is_early.any():
            offsets = access.offsets[is_early]
            self._add(access.group, access.step, access.verb, access.region, offsets, access.width)
        if access.order:
            reads = access.verb == "reads" or access.step.mnemonic == "atom"
            if reads and access.region in self._flagged:
                knowing.warps[warps] = True
            if access.verb != "reads" and not is_early.all():
                self._flagged.add(access.region)

    def copies(self, issued: Copies) -> None:
        group = issued.group
        is_early = ~self._waves[group.wave].warps[group.threads[issued.lanes] >> 5]
        for index in np.flatnonzero(is_early).tolist():
            copy = issued.copies[index]
            for verb, end in (("reads", copy.source), ("writes", copy.destination)):
                if isinstance(end.region, Span):
                    offsets, width, _ = end.cells()
                    self._add(group, issued.step, verb, end.region, offsets, width)

    def _add(
        self, group: Group, step: Step, verb: str, region: Region, offsets: Offsets, width: int
    ) -> None:
        if isinstance(region, Span) and group.wave.run.memory.is_given(region):
            self.footprint.add(step, verb, region, offsets.reshape(-1), width)

    def barrier_arrive(self, wave: Wave, step: Step, warps: Indices, keys: Indices) -> None:
        knowing = self._waves[wave]
        knowing.barriers[keys[knowing.warps[warps]]] = True

    def barrier_open(self, wave: Wave, opened: Indices, warps: Indices, keys: Indices) -> None:
        knowing = self._waves[wave]
        knowing.warps[warps[knowing.barriers[keys]]] = True
        knowing.barriers[opened] = False

    def cluster_arrive(self, group: Group, rounds: Counts) -> None:
        knowing = self._waves[group.wave]
        knows = knowing.warps[group.threads >> 5]
        np.minimum.at(knowing.cluster_rounds, _clusters_of(group)[knows], rounds[knows])

    def cluster_pass(self, group: Group, rounds: Counts) -> None:
        knowing = self._waves[group.wave]
        learns = rounds >= knowing.cluster_rounds[_clusters_of(group)]
        knowing.warps[group.threads[learns] >> 5] = True

    def mbarrier_use(
        self, wave: Wave, step: Step, use: str, threads: Indices, slots: Indices, counts: Counts
    ) -> None:
        self._use(wave, threads, slots)

    def retire(self, kind: str, work: InFlight, among: Mask, slots: Indices | None = None) -> None:
        if slots is not None:
            self._use(work.wave, work.threads[among], slots[among])

    def _use(self, wave: Wave, threads: Indices, slots: Indices) -> None:
        knowing = self._waves[wave]
        if not knowing.warps.all():
            knowing.used_slots.update(slots[knowing.warps[threads >> 5]].tolist())

    def phase_complete(self, wave: Wave, slots: Indices) -> None:
        knowing = self._waves[wave]
        knowing.completed_slots |= knowing.used_slots.intersection(slots.tolist())

    def mbarrier_pass(self, wave: Wave, step: Step, threads: Indices, slots: Indices) -> None:
        knowing = self._waves[wave]
        warps = threads >> 5
        if knowing.completed_slots and not knowing.warps[warps].all():
            knowing.warps[warps[np.isin(slots, list(knowing.completed_slots))]] = True


def _clusters_of(group: Group) -> Indices:
    """For each active lane, the number of its cluster within the wave."""
    return group.wave.block_of[group.threads >> 5] // group.wave.cluster_size
