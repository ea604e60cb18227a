"""The life of an mbarrier, which begins at its `init` and ends at an `inval` or the next `init`.

1. Its `init` happens before its uses. If several warps initialise it side by side, all of those do.
2. The waits on it happen before its end. Otherwise one may still be polling, and never pass.
3. While it lives, no load, store or copy touches its bytes.

A use by another block also needs the `init` to be published. Whatever publishes a store to shared
memory does that (see `publication`). So does `fence.mbarrier_init` or a block barrier in the warp
that initialised it, and then any arrival, even a relaxed one. The stock pipelines start so.

An mbarrier is known here by its *number*, which `mbarriers` gives it.
"""

from __future__ import annotations

import numpy as np

from cute_utils.checker.findings import Findings
from cute_utils.checker.order.arrays import grown
from cute_utils.checker.order.batches import AccessBatch
from cute_utils.checker.order.clocks import Clocks
from cute_utils.checker.order.mbarrier_users import VERBS, MbarrierUsers
from cute_utils.checker.order.publication import Publication
from cute_utils.checker.order.sites import Sites
from cute_utils.simulator.arrays import Array, Indices, Mask
from cute_utils.simulator.ptx.syntax import Place
from cute_utils.wording import runs

#: What is kept of an mbarrier's latest `init`.
_INIT = np.dtype(
    [
        ("warp", np.int64),
        ("time", np.int32),  # that warp's
        ("fenced", np.int32),  # its time at its next fence or block barrier, or `_NEVER`
        ("is_used", bool),  # whether the mbarrier has been used since
    ]
)
_NEVER = np.iinfo(np.int32).max
_NO_FENCE = (
    "A relaxed arrival passes an init on to another block only after mbarrier_init_fence(), in "
    "the warp that initialises it.\n"
)


class Lifetimes:
    """Holds the mbarriers of one wave to the three rules."""

    def __init__(
        self,
        clocks: Clocks,
        sites: Sites,
        publication: Publication,
        users: MbarrierUsers,
        findings: Findings,
    ) -> None:
        self._clocks = clocks
        self._wave = clocks.wave
        self._sites = sites
        self._publication = publication
        self._users = users
        self._findings = findings
        #: Shape (numbers,), of `_INIT`.
        self._inits = np.zeros(1, _INIT)
        #: Whether some `init` has had no fence yet.
        self._awaits_fence = False
        #: Shape (numbers, warps of a block). Each warp's time at its last wait in this life, or 0.
        self._waited_at = np.zeros((1, clocks.wave.block_warps), np.int32)
        #: The same shape. Each warp's time at a *rival* `init`, which may follow the latest, or 0.
        self._rival_inits = np.zeros_like(self._waited_at)
        self._has_rivals = False
        #: Whether an `init` has overwritten something that was stored. Only then are loads checked.
        self.covers_data = False

    def begin(self, place: Place, threads: Indices, slots: Indices, numbers: Indices) -> None:
        """`threads[i]` initialises the mbarrier `numbers[i]`, which is at the slot `slots[i]`."""
        warps = threads >> 5
        self._inits = grown(self._inits, int(numbers.max()) + 1)
        self._waited_at = grown(self._waited_at, int(numbers.max()) + 1)
        self._rival_inits = grown(self._rival_inits, int(numbers.max()) + 1)
        self.end(place, "reinitialises", threads, slots, numbers)
        earlier = self._inits[numbers]
        self._inits["is_used"][numbers] = False
        self._inits["warp"][numbers] = warps
        self._inits["time"][numbers] = self._clocks.now[warps]
        self._inits["fenced"][numbers] = _NEVER
        self._awaits_fence = True
        self._keep_rivals(place, threads, slots, numbers, earlier)

    def end(
        self, place: Place, verb: str, threads: Indices, slots: Indices, numbers: Indices
    ) -> None:
        """`threads[i]` ends the life of the mbarrier `numbers[i]`, if it has one (rule 2)."""
        clocks = self._clocks
        wave = self._wave
        rows, waiters_in_block = np.nonzero(self._waited_at[numbers])
        if not rows.size:
            return
        times = self._waited_at[numbers[rows], waiters_in_block]
        self._waited_at[numbers] = 0
        warps = threads[rows] >> 5
        waiters = warps - wave.warp_in_block[warps] + waiters_in_block
        early = ~clocks.knows(warps, clocks.agent_of[waiters], times) & (waiters != warps)
        if early.any():
            slot = slots[rows[early][0]]
            late = runs("warp", set(waiters_in_block[early].tolist()))
            text = f"{verb} {wave.mbarriers.name(slot)}, on which {late} may still be waiting"
            sentences, places = self._users.describe(slot, ["wait"])
            fault = wave.fault("race", place, np.unique(threads[rows[early]]), text)
            self._findings.add_fault(fault, places, f"No barrier orders the two.\n{sentences}")

    def fence(self, warps: Indices) -> None:
        """These warps run `fence.mbarrier_init`, or arrive at a block barrier."""
        if not self._awaits_fence:
            return
        inits = self._inits
        covered = (inits["fenced"] == _NEVER) & np.isin(inits["warp"], warps)
        inits["fenced"][covered] = self._clocks.now[inits["warp"][covered]]
        self._awaits_fence = bool((inits["fenced"] == _NEVER).any())

    def check(
        self, place: Place, use: str, threads: Indices, slots: Indices, numbers: Indices
    ) -> None:
        """`threads[i]` uses the mbarrier `numbers[i]`, at the slot `slots[i]` (rule 1)."""
        clocks = self._clocks
        warps = threads >> 5
        if use == "wait":
            self._waited_at[numbers, self._wave.warp_in_block[warps]] = clocks.now[warps]
        self._inits["is_used"][numbers] = True
        if self._has_rivals:
            self._report(place, use, threads, slots, self._misses_a_rival(warps, numbers))
        inits = self._inits[numbers]
        agents = clocks.agent_of[inits["warp"]]
        is_sure = clocks.knows(warps, agents, inits["fenced"]) | (inits["warp"] == warps)
        if is_sure.all():
            return
        is_ordered = is_sure | clocks.knows(warps, agents, inits["time"])
        self._report(place, use, threads, slots, ~is_ordered)
        by_peer = self._wave.block_of[warps] != self._wave.block_of[inits["warp"]]
        in_doubt = is_ordered & ~is_sure & by_peer
        if in_doubt.any():
            is_published = self._publication.reaches_peer(warps, agents, inits["time"])
            self._report(place, use, threads, slots, in_doubt & ~is_published, _NO_FENCE)

    def check_access(self, batch: AccessBatch) -> None:
        """An access to shared memory must leave each live mbarrier alone (rule 3)."""
        if len(self._inits) == 1:
            return
        live = self._wave.mbarriers.live
        offsets = batch.offsets.reshape(len(batch.threads), -1)
        # An access of 16 bytes covers two slots.
        hits = (
            live.view(np.uint16).take(offsets >> 4)
            if batch.width == 16
            else live.take(offsets >> 3)
        )
        if not hits.any():
            return
        slot = int(offsets[hits != 0][0]) >> 3
        slot += not live[slot]
        site = self._sites.all[batch.site]
        by_unit = f" by {site.unit}" if site.unit else ""
        preposition = "from" if site.verb == "reads" else "over"
        address = slot * 8 % self._wave.shared_stride
        text = f"{site.verb}{by_unit} {preposition} a live mbarrier, at {address:#x}"
        places = list(self._users.of(slot, "init"))
        advice = (
            f"{places[0].with_callers()} has initialised it, and its bytes are its own until "
            "mbarrier.inval. Do two buffers overlap?"
        )
        fault = self._wave.fault("undefined", site.place, batch.threads[hits.any(axis=1)], text)
        self._findings.add_fault(fault, places, advice)

    def _keep_rivals(
        self, place: Place, threads: Indices, slots: Indices, numbers: Indices, earlier: Array
    ) -> None:
        """Keep the inits that may come after the latest. `earlier` has those before this step."""
        clocks = self._clocks
        wave = self._wave
        warps = threads >> 5
        is_unordered = ~clocks.knows(warps, clocks.agent_of[earlier["warp"]], earlier["time"])
        is_unordered &= earlier["warp"] != warps
        if (too_late := is_unordered & earlier["is_used"]).any():
            slot = slots[too_late][0]
            text = f"initialises {wave.mbarriers.name(slot)}, which another warp may already use"
            sentences, places = self._users.describe(slot, VERBS)
            fault = wave.fault("race", place, threads[too_late], text)
            self._findings.add_fault(fault, places, f"Let one thread initialise it.\n{sentences}")
        rivals = earlier[is_unordered]
        self._rival_inits[numbers[is_unordered], wave.warp_in_block[rivals["warp"]]] = rivals[
            "time"
        ]
        is_beside = warps != self._inits["warp"][numbers]  # another warp runs this same step
        beside = warps[is_beside]
        self._rival_inits[numbers[is_beside], wave.warp_in_block[beside]] = clocks.now[beside]
        self._has_rivals |= bool(rivals.size or beside.size)

    def _misses_a_rival(self, warps: Indices, numbers: Indices) -> Mask:
        """Whether the mbarrier `numbers[i]` has a rival `init` that `warps[i]` does not know."""
        clocks = self._clocks
        rows, rivals_in_block = np.nonzero(self._rival_inits[numbers])
        latest = self._inits["warp"][numbers[rows]]
        rivals = latest - self._wave.warp_in_block[latest] + rivals_in_block
        times = self._rival_inits[numbers[rows], rivals_in_block]
        is_known = clocks.knows(warps[rows], clocks.agent_of[rivals], times)
        misses = np.zeros(len(warps), bool)
        misses[rows[~is_known & (rivals != warps[rows])]] = True
        return misses

    def _report(
        self,
        place: Place,
        use: str,
        threads: Indices,
        slots: Indices,
        early: Mask,
        advice: str = "",
    ) -> None:
        if early.any():
            wave = self._wave
            slot = slots[early][0]
            text = f"{VERBS[use]} {wave.mbarriers.name(slot)}, perhaps before it is initialised"
            sentences, places = self._users.describe(slot, ["init"])
            fault = wave.fault("race", place, threads[early], text)
            self._findings.add_fault(fault, places, advice + sentences)
