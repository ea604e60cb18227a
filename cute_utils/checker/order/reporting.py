"""Decides what each clash becomes: a finding or a note."""

from __future__ import annotations

import numpy as np

from cute_utils.checker.findings import Findings
from cute_utils.checker.order import epochs, wording
from cute_utils.checker.order.batches import AccessBatch
from cute_utils.checker.order.clashes import Clash
from cute_utils.checker.order.clocks import Clocks
from cute_utils.checker.order.launches import History
from cute_utils.checker.order.mbarriers import MbarrierOrder
from cute_utils.checker.order.sites import Sites
from cute_utils.simulator.arrays import Counts, Indices
from cute_utils.simulator.ptx.syntax import Place


class ClashReporter:
    """Reports the clashes of one wave."""

    def __init__(
        self,
        clocks: Clocks,
        sites: Sites,
        mbarriers: MbarrierOrder,
        findings: Findings,
        history: History,
    ) -> None:
        self._clocks = clocks
        self._sites = sites
        self._mbarriers = mbarriers
        self._findings = findings
        self._remark = history.remark
        self._result_reads = history.result_reads
        #: The latest batch to race.
        self._racing_batch: AccessBatch | None = None
        #: By the line of an earlier access: the rows of that batch that are counted already.
        self._counted_rows: dict[Place, Indices] = {}

    def report(self, clash: Clash) -> None:
        """Add a clash to the report. All races between the same two lines are one finding.

        That finding describes the pair that is farthest apart. Say one thread writes what its whole
        block has read. It races with its own warp too, but `sync_warp` would be the wrong advice.
        """
        later = self._sites.all[clash.batch.site]
        earlier = self._sites.all[epochs.site_of(clash.earlier)[0]]
        if clash.reason == "same value":
            name = self._clocks.wave.name_of(clash.batch.region, clash.offset)
            self._remark(wording.repeated_store(later, earlier, name))
            return
        if clash.reason == "late use":
            self._remark(wording.late_use(later, earlier))
            return
        if clash.reason == "sample":
            self._result_reads.samples.add(earlier.place)
            return
        findings = self._findings
        if clash.reason == "stale result":
            findings = self._result_reads.races_of(later.place)
        distances = self._distances(clash)
        farthest_first = clash._replace(
            pairs=clash.pairs.where(np.argsort(-distances, kind="stable"))
        )
        findings.add(
            (wording.kind_of(clash), frozenset((later.place, earlier.place))),
            self._count_new_rows(clash, earlier.place),
            lambda: wording.describe(farthest_first, self._sites, self._clocks, self._mbarriers),
            rank=int(distances.max()) if clash.reason == "unordered" else 0,
        )

    def report_crowd_overflow(self, batch: AccessBatch) -> None:
        """Say that a batch was compared with only some of the earlier accesses to its cells."""
        name = self._clocks.wave.name_of(batch.region, int(batch.offsets.flat[0]))
        finding = wording.crowd_overflow(self._sites.all[batch.site], name)
        self._findings.add_undecided(finding, "whether this comes after all the earlier accesses.")

    def _distances(self, clash: Clash) -> Counts:
        """For each pair: 1 if it lacks only a `sync_warp`, else 2 within a block, or else 3."""
        clocks = self._clocks
        block_of = clocks.agents.block
        later = clocks.agent_of[clash.batch.warps[clash.rows]]
        earlier = epochs.agent_of(clash.earlier)
        within_warp = (later == earlier) | wording.only_other_lanes_know(clash, clocks)
        return np.select([within_warp, block_of[later] == block_of[earlier]], [1, 2], 3)

    def _count_new_rows(self, clash: Clash, earlier_line: Place) -> int:
        """One access is one occurrence, however many accesses of the earlier line it races with."""
        if clash.batch is not self._racing_batch:
            self._racing_batch = clash.batch
            self._counted_rows = {}
        before = self._counted_rows.get(earlier_line, clash.rows[:0])
        after = np.union1d(before, clash.rows)
        self._counted_rows[earlier_line] = after
        return len(after) - len(before)
