"""Pairs of accesses that are ordered, and wrong all the same.

That one access happens before another is not enough in these cases:

    the earlier access     the later access          what else is needed
    a thread's store       any other thread's        a release that publishes it (`publication`)
    a thread's store       TMA, bulk copy or WGMMA   a proxy fence for that kind of memory
    a `cp.async`'s write   a TMA or bulk store       the same
    a thread's load        a copy into that cell     that the load is really over (`loads`)
    a thread's load        another block's write     the same, or a release of cluster scope
    any write              `ld.global.nc`            nothing helps: its cache may keep the old value

TMA, bulk copies and WGMMA reach memory by another path than a thread's own accesses, which PTX
calls the *async proxy*. A *proxy fence* orders the two paths.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cute_utils.checker.order import epochs
from cute_utils.checker.order.batches import AccessBatch
from cute_utils.checker.order.clashes import Clash, Pairs, Reason, clashes
from cute_utils.checker.order.clocks import GLOBAL_PROXY_FENCED, ORDERED, PROXY_FENCED, Clocks
from cute_utils.checker.order.loads import NthSignal, Overtakers, Signals
from cute_utils.checker.order.publication import Publication
from cute_utils.checker.order.sites import Sites
from cute_utils.simulator.arrays import Mask

_BULK_UNITS = ("TMA", "bulk copy")
_OVERTAKING = (*_BULK_UNITS, "st.async", "try_cancel")
_ASYNC_PROXY = (*_BULK_UNITS, "WGMMA", "tcgen05.mma", "tcgen05.cp")


class Visibility:
    """Checks the pairs of one wave that are ordered."""

    def __init__(
        self,
        clocks: Clocks,
        sites: Sites,
        publication: Publication,
        overtakers: Overtakers,
        signals: Signals,
    ) -> None:
        self._clocks = clocks
        self._sites = sites
        self._publication = publication
        self._overtakers = overtakers
        self._signals = signals

    def check(self, batch: AccessBatch, pairs: Pairs, ordered: Mask, kind: str) -> Iterator[Clash]:
        """The clashes among those of the pairs that are `ordered`. `kind` is their layer's."""
        site = self._sites.all[batch.site]
        if kind == "reads":
            self._publication.note_cached(batch, pairs)
            if site.unit in _OVERTAKING and batch.region.space == "shared":
                yield from self._overtaken_loads(batch, pairs, ordered, by_copy=True)
            elif self._clocks.wave.cluster_size > 1:
                exposed = self._publication.exposed_loads(batch, pairs, ordered)
                yield from self._overtaken_loads(batch, pairs, exposed, by_copy=False)
            return
        if site.is_read_only_load:
            yield from clashes(batch, pairs.where(ordered), "read-only load")
        elif site.unit in _ASYNC_PROXY:
            yield from self._unfenced_stores(batch, pairs, ordered)
        if self._publication.is_in_doubt:
            yield from self._unpublished_stores(batch, pairs, ordered)

    def _unpublished_stores(
        self, batch: AccessBatch, pairs: Pairs, ordered: Mask
    ) -> Iterator[Clash]:
        sites = self._sites
        earlier_sites = epochs.site_of(pairs.earlier)
        both_strong = sites.is_strong[earlier_sites] & sites.is_strong[batch.site]
        stores = pairs.where(ordered & sites.is_by_thread[earlier_sites] & ~both_strong)
        if stores.rows.size:
            unpublished = self._publication.unpublished(batch, stores)
            stale = self._publication.stale(batch, stores) & ~unpublished
            yield from clashes(batch, stores.where(unpublished), "unpublished")
            yield from clashes(batch, stores.where(stale), "stale")

    def _unfenced_stores(self, batch: AccessBatch, pairs: Pairs, ordered: Mask) -> Iterator[Clash]:
        sites = self._sites
        site = sites.all[batch.site]
        # The stock pipelines have WGMMA read, and TMA overwrite, what `cp.async` wrote.
        is_bulk_store = site.unit in _BULK_UNITS and site.verb == "reads"
        need_fence = sites.is_generic if is_bulk_store else sites.is_by_thread
        stores = pairs.where(ordered & need_fence[epochs.site_of(pairs.earlier)])
        if stores.rows.size:
            plane = GLOBAL_PROXY_FENCED if batch.region.space == "global" else PROXY_FENCED
            unfenced = stores.where(~self._are_fenced(batch, stores, plane))
            yield from clashes(batch, unfenced, "unfenced store")

    def _overtaken_loads(
        self, batch: AccessBatch, pairs: Pairs, ordered: Mask, by_copy: bool
    ) -> Iterator[Clash]:
        clocks = self._clocks
        sites = self._sites
        load_sites = epochs.site_of(pairs.earlier)
        are_loads = ordered & sites.is_by_thread[load_sites]
        if not are_loads.any():
            return
        for load_site in np.unique(load_sites[are_loads]).tolist():
            overtakers = self._overtakers.of(sites.all[load_site], batch.region.space)
            if not overtakers:
                continue
            loads = pairs.where(are_loads & (load_sites == load_site))
            if by_copy:
                loads = loads.where(~self._are_fenced(batch, loads, PROXY_FENCED))
            readers = epochs.agent_of(loads.earlier)
            warps = batch.warps[loads.rows]
            known_times = clocks.table[warps, ORDERED, clocks.agents.column[readers]]
            is_own = readers == clocks.agent_of[warps]
            signals = self._signals.nth(loads.earlier, known_times, batch.site, is_own)
            for signal_site, number in np.unique(signals, axis=0).tolist():
                signal = NthSignal(sites.all[signal_site].place, number)
                if signal in overtakers:
                    overtaken = loads.where((signals == (signal_site, number)).all(axis=1))
                    reason: Reason = "unfenced load" if by_copy else "remote load"
                    if not overtakers[signal]:
                        reason = "late use"
                    for clash in clashes(batch, overtaken, reason):
                        yield clash._replace(signal=signal.place)

    def _are_fenced(self, batch: AccessBatch, pairs: Pairs, plane: int) -> Mask:
        clusters = self._clocks.cluster_of[batch.warps[pairs.rows]]
        agents = epochs.agent_of(pairs.earlier)
        times = epochs.time_of(pairs.earlier)
        return self._clocks.knows(batch.clock_rows[pairs.rows], agents, times, clusters, plane)
