"""A block's shared memory exists only while the block runs.

Two kinds of access can fall outside that time: a *remote* access, which another block of the
cluster makes, and an asynchronous copy. The block whose memory is touched is the *owner*.

- A remote access must happen after some warp of the owner has started.
- A remote or asynchronous access must happen before the last warp of the owner exits.
"""

from __future__ import annotations

import numpy as np

from cute_utils.checker.findings import Findings
from cute_utils.checker.order import epochs
from cute_utils.checker.order.arrays import Epochs
from cute_utils.checker.order.clocks import ORDERED, Clocks
from cute_utils.checker.order.sites import AccessSite, Sites
from cute_utils.simulator.arrays import Indices, Offsets

_PLAIN_VERBS = ("reads", "writes", "updates")


class Exits:
    """Checks both rules for the blocks of one wave."""

    def __init__(self, clocks: Clocks, sites: Sites, findings: Findings) -> None:
        self._clocks = clocks
        self._wave = clocks.wave
        self._sites = sites
        self._findings = findings
        #: By (owner, agent): the (epoch, issuing warp, offset) of that agent's latest remote or
        #: asynchronous access. An exit that comes after it comes after the earlier ones too.
        self._latest: dict[tuple[int, int], tuple[int, int, int]] = {}

    def access(self, warps: Indices, offsets: Offsets, made_at: Epochs, is_async: bool) -> None:
        """`warps[i]`, or a copy that it issued, uses `offsets[i]` at the epoch `made_at[i]`."""
        wave = self._wave
        if wave.cluster_size == 1 and not is_async:
            return
        owners = offsets // wave.shared_stride
        remote = np.flatnonzero(owners != wave.block_of[warps])
        rows = np.arange(len(warps)) if is_async else remote
        keys = zip(owners[rows].tolist(), epochs.agent_of(made_at[rows]).tolist(), strict=True)
        accesses = zip(
            made_at[rows].tolist(), warps[rows].tolist(), offsets[rows].tolist(), strict=True
        )
        self._latest.update(zip(keys, accesses, strict=True))
        if remote.size:
            self._check_started(warps[remote], offsets[remote], made_at[remote])

    def forget(self, warps: Indices, offsets: Offsets) -> None:
        """A later access stands for what `warps[i]` has done to the owner of `offsets[i]`."""
        owners = offsets // self._wave.shared_stride
        for key in zip(owners.tolist(), self._clocks.agent_of[warps].tolist(), strict=True):
            self._latest.pop(key, None)

    def _check_started(self, warps: Indices, offsets: Offsets, made_at: Epochs) -> None:
        """A warp knows that a block has started if it knows any time of any of its warps."""
        wave = self._wave
        clocks = self._clocks
        owner_ranks = offsets // wave.shared_stride % wave.cluster_size
        owner_columns = owner_ranks[:, None] * wave.block_warps + np.arange(wave.block_warps)
        knows_owner = clocks.table[warps[:, None], ORDERED, owner_columns].any(axis=1)
        # A warp that has acquired a flag is assumed to have learned it in that way.
        early = ~knows_owner & ~clocks.learned.any_of(warps, ORDERED)
        if early.any():
            advice = "A cluster barrier must come first."
            self._report(
                made_at[early], warps[early], offsets[early][0], "may not have started", advice
            )

    def end(self) -> None:
        """The wave is over. Check that each owner's exit comes after the recorded accesses."""
        wave = self._wave
        clocks = self._clocks
        if not self._latest:
            return
        # A block exits when all its warps have, so its exit knows all that any of them knows.
        exit_rows = clocks.new_rows(wave.blocks)
        clocks.release(np.arange(wave.warps), exit_rows[wave.block_of])
        owners = np.array([owner for owner, _ in self._latest])
        made_at, warps, offsets = np.array(list(self._latest.values())).T
        late = ~clocks.knows(exit_rows[owners], epochs.agent_of(made_at), epochs.time_of(made_at))

        sites = epochs.site_of(made_at)
        for site in np.unique(sites[late]).tolist():
            rows = late & (sites == site)
            advice = f"Nothing makes that block wait for it. {self._cure(self._sites.all[site])}"
            self._report(made_at[rows], warps[rows], offsets[rows][0], "may have exited", advice)

    def _cure(self, site: AccessSite) -> str:
        """What would keep the owner from exiting before an access."""
        if not site.unit and site.verb in _PLAIN_VERBS:  # it signals no mbarrier
            return "A cluster barrier before the exit would."
        if self._wave.cluster_size > 1:
            return "A wait on the mbarrier would, or a cluster barrier before the exit."
        return "A wait on the mbarrier would."

    def _report(
        self, made_at: Epochs, warps: Indices, offset: int, owner_state: str, advice: str
    ) -> None:
        wave = self._wave
        site = self._sites.all[epochs.site_of(made_at)[0]]
        uses_mbarrier = site.verb not in _PLAIN_VERBS
        name = wave.name_at(offset, barrier=uses_mbarrier)
        owner = wave.block_indices[offset // wave.shared_stride]
        by_unit = f" by {site.unit}" if site.unit else ""
        text = f"{site.verb} {name} of block {owner}{by_unit}, which {owner_state}"
        fault = wave.fault("barrier", site.place, warps * 32, text)
        self._findings.add_fault(fault, advice=advice)
