"""`Order`: the memory model of one wave. It gives each access its epoch, and has it checked.

Which epoch an access gets depends on how a kernel can learn that the access is over:

    the access                       its epoch
    a thread's own                   the warp, at its present time
    a copy that signals an mbarrier  that mbarrier's agent, at the phase that counts the copy
    a copy in a commit group         the issuing warp, at a time that no clock reaches
    a WGMMA                          the warpgroup's agent (see `multiplies`)
    a `tcgen05` instruction          see `tcgen05`

A *commit group* is a set of asynchronous operations that a thread waits for with `wait_group`.
When it has waited, the work is *retired*: the copy's epochs in shadow memory are replaced by ones
with the warp's present time, as if the thread had made the accesses at the wait.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from cute_utils.checker.findings import Findings
from cute_utils.checker.order import epochs
from cute_utils.checker.order.arrays import Epochs
from cute_utils.checker.order.barriers import BarrierOrder
from cute_utils.checker.order.batches import AccessBatch, Batches
from cute_utils.checker.order.clocks import MAP_RELEASED, Clocks
from cute_utils.checker.order.deferred import defer_lone_read
from cute_utils.checker.order.epochs import IN_FLIGHT
from cute_utils.checker.order.exits import Exits
from cute_utils.checker.order.fences import Fences
from cute_utils.checker.order.flags import Flags
from cute_utils.checker.order.lanes import LaggingLanes
from cute_utils.checker.order.launches import History
from cute_utils.checker.order.loads import Signals
from cute_utils.checker.order.mbarriers import MbarrierOrder
from cute_utils.checker.order.meetings import Meetings
from cute_utils.checker.order.multiplies import MultiplyOrder, PendingMultiply
from cute_utils.checker.order.publication import Publication
from cute_utils.checker.order.races import Races
from cute_utils.checker.order.relaxed import RelaxedUses
from cute_utils.checker.order.repeated_sums import RepeatedSums
from cute_utils.checker.order.reporting import ClashReporter
from cute_utils.checker.order.sites import AccessSite
from cute_utils.checker.order.tcgen05.model import TensorOrder
from cute_utils.checker.order.tcgen05.pipelines import Pipelines
from cute_utils.checker.order.tensor_maps import TensorMaps
from cute_utils.checker.order.visibility import Visibility
from cute_utils.simulator.arrays import Indices, Mask, Offsets
from cute_utils.simulator.observer import Access, Copies, Multiply
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.state.ends import End
from cute_utils.simulator.state.groups import LANES
from cute_utils.simulator.state.transfers import InFlight
from cute_utils.simulator.state.waves import Wave

#: A bulk copy whose read is deferred takes about as much memory as this many offsets.
_DEFERRED_COPY_SIZE = 64
#: In these instructions a lane gives an address on behalf of its whole warp.
_BY_WHOLE_WARP = ("ldmatrix", "stmatrix", "tensormap", "tcgen05")


@dataclass
class _PendingBatch:
    """The accesses of copies in a commit group. They are kept with the work until it is retired."""

    #: The kind of wait that retires them: "cp.async", "bulk read" or "bulk write".
    queue: str
    batch: AccessBatch
    #: Shape (rows,). For each row of the batch, the index of its thread in the work's `threads`.
    issuers: Indices


class Order:
    """All that decides happens-before in one wave."""

    def __init__(self, wave: Wave, history: History, findings: Findings) -> None:
        sites = history.sites
        clocks = Clocks(wave, history.agents, history.has_relaxed_arrivals)
        self._wave = wave
        self._history = history
        self._findings = findings
        self._sites = sites
        self._exits = Exits(clocks, sites, findings)
        self._lanes = LaggingLanes(clocks)
        self.meetings = Meetings(clocks)
        publication = Publication(clocks, sites)
        signals = Signals(clocks, sites)
        relaxed = RelaxedUses(clocks) if history.has_relaxed_uses else None
        self.clocks = clocks
        self.mbarriers = MbarrierOrder(
            clocks, sites, self._exits, publication, signals, self._lanes, relaxed, findings
        )
        self.barriers = BarrierOrder(
            clocks, publication, signals, self.mbarriers.lifetimes, findings
        )
        self._flags = Flags(clocks, publication, self._lanes, history.flags, history.tries)
        blocks_can_meet = history.has_wide_releases or wave.cluster_size > 1
        self._batches = Batches(
            wave, sites, history.agents, history.global_shadows, blocks_can_meet
        )
        self.tensor_maps = TensorMaps(clocks, sites, self._batches, findings)
        self._repeated_sums = RepeatedSums(clocks, findings)
        self.fences = Fences(
            clocks,
            publication,
            self._flags,
            relaxed,
            self.tensor_maps,
            self.mbarriers.lifetimes,
        )
        reporter = ClashReporter(clocks, sites, self.mbarriers, findings, history)
        visibility = Visibility(clocks, sites, publication, history.overtakers, signals)
        self._races = Races(
            clocks,
            sites,
            self.meetings,
            visibility,
            reporter.report,
            reporter.report_crowd_overflow,
        )
        self._multiplies = MultiplyOrder(clocks, sites, self._batches, self._races)
        #: Numbers the work in flight, so that a wait can tell its own epochs from later work's.
        self._serial_numbers = count()

    @cached_property
    def tensor(self) -> TensorOrder:
        """The order of tensor memory, which is made when an instruction first needs it."""
        pipelines = Pipelines(
            self.clocks, self._sites, self._batches, self._races, self._exits, self.mbarriers
        )
        return TensorOrder(self.clocks, self._sites, self._lanes, pipelines, self._findings)

    def access(self, access: Access) -> None:
        """Check an access that threads make, themselves or by `cp.async` or `st.async`."""
        step = access.step
        site = self._site_of(access)
        if len(access.threads) == 1 and self._defers_lone_read(access, site):
            return
        is_async = access.work is not None
        if access.is_by_whole_warps and not is_async:
            made_at = self._epochs_of_warps(site, access.group.warps)
        else:
            made_at = self._epochs(site, access.threads, access.mbarriers, in_flight=is_async)
        if step.mnemonic in _BY_WHOLE_WARP:
            made_at = epochs.for_whole_warp(made_at)
        batch = self._batches.make(
            site, access.region, access.threads, access.offsets, access.width, made_at
        )
        lagging_rows = self._lanes.clock_rows(access.threads)
        if lagging_rows is not None:
            batch = batch._replace(clock_rows=lagging_rows)
        if access.values is not None:
            batch = batch._replace(values=access.values)
        releases_map = "cp_fenceproxy" in step.spelling
        self._check(batch, releases_map)
        if releases_map:
            self.clocks.fence(batch.warps[:1], MAP_RELEASED)

        if access.work is not None and access.mbarriers is None:
            issuers = np.arange(len(access.work.threads))[access.lanes]
            access.work.attachments.append(_PendingBatch("cp.async", batch, issuers))
        elif access.region is self._wave.shared and (is_async or self._wave.cluster_size > 1):
            self._exits.access(batch.warps, access.offsets, made_at, is_async)

        if access.order:
            result_is_used = not set(step.writes).issubset(step.dead)
            if result_is_used:
                self._races.record_seen(batch)
            self._flags.access(access)

    def copies(self, issued: Copies) -> None:
        """Check the bulk copies of one instruction: first their reads, and then their writes."""
        place = issued.step.place
        if issued.maps is not None:
            made_at = None
            if issued.mbarriers is not None:
                threads = issued.group.threads[issued.lanes]
                made_at = self.mbarriers.epochs_of_copies(issued.mbarriers, 0, threads)
            self.tensor_maps.use(issued, made_at)
        sources = [copy.source for copy in issued.copies]
        self._copy_ends(issued, AccessSite(place, "reads", issued.unit), sources)
        if issued.copies[0].operation:  # it adds to its destination, say, and does so atomically
            site = AccessSite(place, "updates", issued.unit, "gpu")
            self._repeated_sums.check(issued)
        else:
            site = AccessSite(place, "writes", issued.unit)
        self._copy_ends(issued, site, [copy.destination for copy in issued.copies])

    def init_mbarriers(self, step: Step, threads: Indices, slots: Indices) -> None:
        """`threads[i]` initialises the mbarrier `slots[i]`, perhaps over what has been stored."""
        self.mbarriers.init(step, threads, slots)
        shadow = self._batches.shadow_of(self._wave.shared)
        if shadow.layers("writes"):
            cells = shadow.cells(slots * 8, 8)
            self.mbarriers.lifetimes.covers_data |= bool(shadow.layer("writes")[cells].any())

    def multiply(self, issued: Multiply) -> None:
        """Check a WGMMA's reads of shared memory."""
        issued.work.attachments.append(self._multiplies.issue(issued))

    def retire(self, queue: str, work: InFlight, among: Mask, slots: Indices | None) -> None:
        """Those of the work's threads that are in `among` have waited for it, in `queue`.

        If `slots` is given they have not waited, but have told those mbarriers to wait for it.
        """
        if queue == "tcgen05.st":
            return self.tensor.end_stores(work, among)
        for pending in work.attachments:
            if isinstance(pending, PendingMultiply):
                self._multiplies.finish(pending, work.threads, among)
            elif isinstance(pending, _PendingBatch) and pending.queue == queue:
                self._retire_batch(pending, among, slots)

    def end(self) -> None:
        """The wave is over. Make the checks that need all of it."""
        self.mbarriers.end()
        self._exits.end()
        self._history.flags.pop(self._wave.shared, None)
        for work, unretired in self._wave.queues.bulk_reads.unretired():
            for pending in work.attachments:
                if isinstance(pending, _PendingBatch) and pending.queue == "bulk read":
                    self._report_unawaited_reads(pending.batch, unretired[pending.issuers])
        self._batches.close()
        vars(self).pop("tensor", None)
        vars(self).pop("_timeless_epochs", None)

    def _site_of(self, access: Access) -> int:
        step = access.step
        key = (step, access.verb, access.unit)
        site = self._history.site_numbers.get(key)
        if site is None:
            scope = access.scope
            if not scope and access.verb == "updates":
                scope = "gpu"  # the default scope of an atomic
            line = AccessSite(step.place, access.verb, access.unit, scope, step.is_invariant_load)
            if scope and not access.unit:
                roles = self._history.roles
                line = line._replace(role=roles.of(step), is_announced=roles.is_announced(step))
            site = self._sites.number(self._history.overtakers.refined(line, step))
            self._history.site_numbers[key] = site
        return site

    def _defers_lone_read(self, access: Access, site: int) -> bool:
        """Put off one thread's plain load of a span that nobody has written. False for any other.

        A batch would come to the same, at several times the cost.
        """
        if access.step.mnemonic != "ld" or access.order or access.region.space != "global":
            return False
        shadow = self._batches.shadow_of(access.region)
        if shadow.is_written:
            return False
        warp, lane = divmod(access.threads.item(), 32)
        clocks = self.clocks
        epoch = epochs.pack_one(clocks.now.item(warp), clocks.agent_of.item(warp), site, lane)
        defer_lone_read(shadow, access.width, access.offsets.item(), epoch)
        return True

    def _check(self, batch: AccessBatch, releases_map: bool = False) -> None:
        """Check a batch for races, and for the mbarriers and maps that it hits."""
        self._races.access(batch)
        writes = self._sites.all[batch.site].verb != "reads"
        if batch.region is self._wave.shared:
            if writes or self.mbarriers.lifetimes.covers_data:
                self.mbarriers.lifetimes.check_access(batch)
        elif writes:
            self.tensor_maps.write(batch, is_divider=releases_map)

    def _epochs(
        self, site: int, threads: Indices, slots: Indices | None, in_flight: bool
    ) -> Epochs:
        """The epochs of accesses by these threads, as the table at the top of this module says."""
        if slots is not None:
            return self.mbarriers.epochs_of_copies(slots, site, threads)
        warps = threads >> 5
        if len(threads) > self._wave.warps and not in_flight:  # then packing by warp is less work
            by_warp = epochs.pack(self.clocks.now, self.clocks.agent_of, site, 0)
            return by_warp.take(warps) | threads & 31
        agents = self.clocks.agent_of.take(warps)
        lanes = threads & 31
        if in_flight:
            time = IN_FLIGHT + next(self._serial_numbers) % IN_FLIGHT
            return epochs.pack(time, agents, site, lanes)
        return epochs.pack(self.clocks.now.take(warps), agents, site, lanes)

    def _epochs_of_warps(self, site: int, warps: Indices) -> Epochs:
        """The epochs of the own accesses of all the threads of some warps."""
        times = self.clocks.now[warps]
        if len(warps) == self._wave.warps and (times == times[0]).all():
            return self._timeless_epochs | epochs.pack_one(times.item(0), 0, site, 0)
        by_warp = epochs.pack(times, self.clocks.agent_of[warps], site, 0)
        by_thread: Epochs = by_warp[:, None] | LANES
        return by_thread.reshape(-1)

    @cached_property
    def _timeless_epochs(self) -> Epochs:
        """For each thread of the wave, an epoch that has only its agent and its lane."""
        return epochs.pack(0, self.clocks.agent_of[:, None], 0, LANES).reshape(-1)

    def _copy_ends(self, issued: Copies, site: AccessSite, ends: Sequence[End]) -> None:
        """Check one end of each copy: all their sources, or all their destinations."""
        for region in dict.fromkeys(end.region for end in ends):
            if len(region.data):
                chosen = np.flatnonzero([end.region is region for end in ends])
                ends_in_region = [ends[i] for i in chosen.tolist()]
                self._copy_ends_in_region(issued, self._sites.number(site), ends_in_region, chosen)

    def _copy_ends_in_region(
        self, issued: Copies, site: int, ends: Sequence[End], chosen: Indices
    ) -> None:
        """Check ends that are all in one region. `ends[i]` is of `issued.copies[chosen[i]]`."""
        region = ends[0].region
        shadow = self._batches.shadow_of(region)
        is_read = self._sites.all[site].verb == "reads"
        issuers = issued.lanes[chosen]
        threads = issued.group.threads[issuers]
        warps = threads >> 5
        slots = None if issued.mbarriers is None else issued.mbarriers[chosen]
        made_at = self._epochs(site, threads, slots, in_flight=True)
        layer_indices = self._batches.layer_indices(site, warps)

        def batch_of(rows: list[int], offsets: Offsets, width: int) -> AccessBatch:
            return AccessBatch(
                site=site,
                region=region,
                shadow=shadow,
                threads=threads[rows],
                offsets=offsets,
                width=width,
                epochs=made_at[rows],
                layer_indices=layer_indices[rows],
                clock_rows=warps[rows],
            )

        is_global_read = is_read and region.space == "global"
        if is_global_read and not shadow.is_written:
            # There is nothing to race with, so even working out the offsets can be put off.
            self._races.defer_reads(
                shadow,
                _DEFERRED_COPY_SIZE * len(ends),
                lambda: [batch_of(*alike) for alike in _stack_alike(ends)],
            )
            return
        for rows, offsets, width in _stack_alike(ends):
            batch = batch_of(rows, offsets, width)
            self._check(batch)
            if slots is None:
                queue = "bulk read" if is_read else "bulk write"
                issued.work.attachments.append(_PendingBatch(queue, batch, issuers[rows]))
            elif region is self._wave.shared:
                self._exits.access(batch.warps, offsets[:, 0], batch.epochs, is_async=True)

    def _retire_batch(self, pending: _PendingBatch, among: Mask, slots: Indices | None) -> None:
        batch = pending.batch
        still_in_flight = epochs.time_of(batch.epochs) >= IN_FLIGHT
        rows = np.flatnonzero(among[pending.issuers] & still_in_flight)
        if not rows.size:
            return
        slots_of_rows = None if slots is None else slots[pending.issuers[rows]]
        new = self._epochs(batch.site, batch.threads[rows], slots_of_rows, in_flight=False)
        if pending.queue != "cp.async":  # one lane waits for a bulk copy on behalf of its warp
            new = epochs.for_whole_warp(new)
        self._races.replace_epochs(batch, rows, new)

    def _report_unawaited_reads(self, batch: AccessBatch, unawaited: Mask) -> None:
        """Report the rows of a bulk store that may still read shared memory as the block exits."""
        if not unawaited.any():
            return
        site = self._sites.all[batch.site]
        name = self._wave.name_at(batch.offsets[unawaited][0, 0])
        text = f"reads {name} by {site.unit}, and the block may exit first"
        advice = "The thread that issues it must commit it and wait for its group."
        fault = self._wave.fault("barrier", site.place, batch.threads[unawaited], text)
        self._findings.add_fault(fault, advice=advice)


def _stack_alike(ends: Sequence[End]) -> list[tuple[list[int], Offsets, int]]:
    """Sort the ends of copies into sets that differ only in their addresses, and so fit one batch.

    Each set is the indices of its ends, their offsets with a row for each end, and the number of
    bytes at each offset.
    """
    offsets_by_end = []
    indices_by_shape: dict[tuple[int, int], list[int]] = {}
    for index, end in enumerate(ends):
        offsets, width, _ = end.cells()
        offsets_by_end.append(offsets)
        indices_by_shape.setdefault((len(offsets), width), []).append(index)
    return [
        (indices, np.stack([offsets_by_end[index] for index in indices]), width)
        for (_, width), indices in indices_by_shape.items()
    ]
