"""The check for races: each batch of accesses is compared with shadow memory, and then recorded.

Two accesses to one cell *race* if one of them writes and neither happens before the other. Shadow
memory has the epochs of the earlier accesses. The later access comes after one of those if its
vector clock knows that epoch, or if the same thread made both.

    a new           is compared with the cell's    and is then recorded
    read            write and updates              among the reads
    update          write, updates and reads       among the updates
    plain write     write, updates and reads       as the write, and clears the other two

An *update* is an atomic or a volatile write. A *strong* access is any atomic or volatile one. Some
unordered pairs are harmless, such as two strong accesses; `Races._are_excused` lists them. Some
ordered pairs are wrong all the same, such as for lack of a proxy fence; see `visibility`.

What is found is a `Clash` (see `clashes`).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from cute_utils.checker.order import epochs
from cute_utils.checker.order.arrays import Cells, Epochs, scatter
from cute_utils.checker.order.batches import AccessBatch
from cute_utils.checker.order.clashes import Clash, Pairs, Reason, clashes, distinct_pairs
from cute_utils.checker.order.clocks import Clocks
from cute_utils.checker.order.deferred import defer_thread_reads
from cute_utils.checker.order.epochs import IN_FLIGHT, WHOLE_WARP
from cute_utils.checker.order.meetings import Meetings
from cute_utils.checker.order.roles import Role
from cute_utils.checker.order.shadows import Shadow
from cute_utils.checker.order.sites import Sites
from cute_utils.checker.order.visibility import Visibility
from cute_utils.simulator.arrays import Array, Indices, Mask


class Races:
    """Checks one wave's accesses against their shadows, and records them there."""

    def __init__(
        self,
        clocks: Clocks,
        sites: Sites,
        meetings: Meetings,
        visibility: Visibility,
        on_clash: Callable[[Clash], None],
        on_crowd_overflow: Callable[[AccessBatch], None],
    ) -> None:
        self._clocks = clocks
        self._sites = sites
        self._meetings = meetings
        self._visibility = visibility
        self._on_clash = on_clash
        self._on_crowd_overflow = on_crowd_overflow

    def access(self, batch: AccessBatch) -> None:
        """Check a batch against the earlier accesses to its cells, and record it."""
        site = self._sites.all[batch.site]
        shadow = batch.shadow
        if self._sites.is_narrow[batch.site] and batch.region.space == "global":
            shadow.has_narrow_scope = True

        rival_kinds = ["writes"]
        minds_updates = site.role in (Role.RESULT_READ, Role.OVERWRITE)
        if not site.scope or shadow.has_narrow_scope or minds_updates:
            rival_kinds.append("updates")
        if site.verb != "reads":
            shadow.catch_up()
            rival_kinds.append("reads")
        elif not any(shadow.layers(kind) for kind in rival_kinds):
            # Nothing has written this region, so the cells need not even be worked out.
            self._defer(batch)
            return

        cells = batch.cells
        is_plain_write = site.is_plain_write
        for kind in rival_kinds:
            self._check_crowds(batch, cells, kind)
            for layer in shadow.layers(kind):
                earlier = layer.take(cells)
                if earlier.any():
                    self._check(batch, distinct_pairs(earlier), kind)
                    if is_plain_write and kind != "writes":
                        layer[cells] = 0

        if is_plain_write:
            self._record_write(batch, cells)
        elif site.verb == "reads":
            self._defer(batch)
        else:
            self._record_update(batch, cells)

    def record_seen(self, batch: AccessBatch) -> None:
        """Record a strong read or an atomic whose value is used: it has seen the updates so far.

        A plain store that comes after it may then reset the cell, as kernels do with a counter.
        """
        shadow = batch.shadow
        if self._sites.all[batch.site].verb != "reads":
            # Of several atomics on one cell only the last has seen them all, and it is stored last.
            cells = batch.cells
            shadow.layer("seen")[cells] = batch.epochs[:, None]
        elif shadow.layers("updates"):
            shadow.add("seen", batch.cells, batch.epochs, batch.layer_indices, by_lanes=True)

    def defer_reads(
        self, shadow: Shadow, size: int, make_batches: Callable[[], list[AccessBatch]]
    ) -> None:
        """Have reads recorded once a write needs them. They hold about `size` offsets till then."""
        shadow.defer(size, partial(_record_reads, self._sites, make_batches))

    def _defer(self, batch: AccessBatch) -> None:
        is_by_threads = batch.offsets.ndim == 1 and not self._sites.all[batch.site].unit
        if is_by_threads and batch.region.space == "global":
            defer_thread_reads(batch)
        else:
            self.defer_reads(batch.shadow, batch.offsets.size, lambda: [batch])

    def replace_epochs(self, batch: AccessBatch, rows: Indices, new: Epochs) -> None:
        """Give new epochs to some rows of a batch of asynchronous work that has been waited for.

        A cell in which a later access has taken the place of the old epoch is left alone.
        """
        site = self._sites.all[batch.site]
        shadow = batch.shadow
        old = batch.epochs[rows]
        batch.epochs[rows] = new  # in case the batch is a deferred read, and is recorded later
        kind = "updates" if site.scope else site.verb
        if not shadow.layers(kind):
            return
        shadow.replace(kind, shadow.cells(batch.offsets[rows], batch.width), old, new)

    def _check(self, batch: AccessBatch, pairs: Pairs, kind: str) -> None:
        """Compare a batch with earlier accesses of one kind."""
        sites = self._sites
        site = sites.all[batch.site]
        if site.scope:
            earlier_sites = epochs.site_of(pairs.earlier)
            are_strong = sites.is_strong[earlier_sites]
            self._check_roles(batch, pairs.where(are_strong))
            if batch.region.space == "global" and not (site.unit or batch.shadow.has_narrow_scope):
                # Nothing else can be wrong with those, and a flag's polls make very many.
                pairs = pairs.where(~(are_strong & sites.is_by_thread[earlier_sites]))
                if not pairs.rows.size:
                    return
        ordered = self._happen_before(batch, pairs.rows, pairs.earlier)
        if not ordered.all():
            excused = self._are_excused(batch, pairs, kind)
            if kind == "writes" and site.is_plain_write:
                self._report_same_values(batch, pairs.where(~ordered & excused))
            self._report(batch, pairs.where(~ordered & ~excused), "unordered")
        for clash in self._visibility.check(batch, pairs, ordered, kind):
            if clash.reason == "unpublished":  # which is as if nothing ordered the two
                harmful = clash.pairs.where(~self._are_excused(batch, clash.pairs, kind))
                self._report(batch, harmful, clash.reason)
            else:
                self._on_clash(clash)

    def _check_roles(self, batch: AccessBatch, pairs: Pairs) -> None:
        """Of pairs of strong accesses, report those that need an order and lack one."""
        sites = self._sites
        clocks = self._clocks
        site = sites.all[batch.site]
        earlier_sites = epochs.site_of(pairs.earlier)
        roles = sites.roles[earlier_sites]
        suspects: dict[Reason, Mask] = {}
        if site.verb != "reads":
            suspects["sample"] = roles == Role.RESULT_READ
        if site.role is Role.RESULT_READ:
            writers = clocks.agents.cluster[epochs.agent_of(pairs.earlier)]
            in_two_clusters = writers != clocks.cluster_of[batch.warps[pairs.rows]]
            suspects["stale result"] = sites.is_announced[earlier_sites] & in_two_clusters
        elif site.role is not Role.NONE:
            rival = Role.ADDITION if site.role is Role.OVERWRITE else Role.OVERWRITE
            suspects["unordered"] = roles == rival
        for reason, chosen in suspects.items():
            if chosen.any():
                some = pairs.where(chosen)
                some = some.where(~self._happen_before(batch, some.rows, some.earlier))
                if reason != "sample" and some.rows.size:
                    cells = batch.cells.reshape(-1)[some.positions]
                    some = some.where(~self._have_seen_last_update(batch, some.rows, cells))
                self._report(batch, some, reason)

    def _check_crowds(self, batch: AccessBatch, cells: Cells, kind: str) -> None:
        """Compare a batch with the accesses of one kind for which the layers had no room."""
        crowds = batch.shadow.crowds(kind)
        if not crowds:
            return
        # A cell is in a crowd only if its second layer is full.
        flat_cells = cells.reshape(-1)
        positions = np.flatnonzero(batch.shadow.layer(kind, 1).take(flat_cells))
        if not positions.size:
            return
        # The lanes of a warp that share a cell ask once.
        askers = np.stack([flat_cells[positions], batch.warps[positions // cells.shape[1]]])
        positions = positions[np.diff(askers, prepend=-1).any(axis=0)]
        take_out = self._sites.all[batch.site].is_plain_write
        for crowd in crowds:
            for indices, earlier in crowd.search(flat_cells[positions], take_out):
                found = positions[indices]
                pairs = Pairs(found, found // cells.shape[1], earlier, cells.shape[1])
                self._check(batch, pairs, kind)
            if not crowd.is_exact:
                self._on_crowd_overflow(batch)

    def _happen_before(self, batch: AccessBatch, rows: Indices, earlier: Epochs) -> Mask:
        """For each i, whether the access `earlier[i]` happens before row `rows[i]` of a batch."""
        clocks = self._clocks
        agents = epochs.agent_of(earlier)
        times = epochs.time_of(earlier)
        clock_rows = batch.clock_rows.take(rows)
        clusters = None
        if batch.region.space == "global":
            clusters = clocks.cluster_of[batch.warps[rows]]
        ordered = clocks.knows(clock_rows, agents, times, clusters)
        if ordered.all():
            return ordered

        # A clock does not know its own warp's latest accesses, but program order may cover those.
        threads = batch.threads[rows]
        warps = threads >> 5
        by_same_warp = (agents == clocks.agent_of[warps]) & (times < IN_FLIGHT)
        if self._sites.all[batch.site].unit == "WGMMA":
            # A warp's lanes meet at a WGMMA, so any lane will do. That holds for A, of which each
            # warp reads its own rows, and not for B, which is judged by a clock of all four warps.
            in_program_order = clock_rows == warps
        else:
            lanes = epochs.lane_of(earlier)
            in_program_order = (lanes == (threads & 31)) | (lanes == WHOLE_WARP)
            in_program_order |= self._meetings.have_met(threads, lanes, times)
        return ordered | (by_same_warp & in_program_order)

    def _are_excused(self, batch: AccessBatch, pairs: Pairs, kind: str) -> Mask:
        """Which pairs are harmless even if they are unordered."""
        sites = self._sites
        site = sites.all[batch.site]
        shadow = batch.shadow
        rows = pairs.rows
        cells = batch.cells.reshape(-1)[pairs.positions]
        earlier_sites = epochs.site_of(pairs.earlier)

        # Two strong accesses, unless the scope of one leaves out the other's cluster.
        excused = sites.is_strong[earlier_sites] & sites.is_strong[batch.site]
        if shadow.has_narrow_scope:
            earlier_clusters = self._clocks.agents.cluster[epochs.agent_of(pairs.earlier)]
            in_two_clusters = earlier_clusters != self._clocks.cluster_of[batch.warps[rows]]
            either_is_narrow = sites.is_narrow[earlier_sites] | sites.is_narrow[batch.site]
            excused &= ~(in_two_clusters & either_is_narrow)

        # A plain store that resets a flag, after a read that has seen the flag's last update.
        if kind == "updates" and site.is_plain_write:
            excused |= self._have_seen_last_update(batch, rows, cells)

        # A thread's store of the value that another thread has stored there.
        if kind == "writes" and batch.values is not None and not site.unit:
            in_memory = batch.region.load(batch.offsets[rows], batch.width)
            same_value = _same_bits(in_memory, batch.values[rows])
            excused |= sites.is_by_thread[earlier_sites] & same_value

        # Two `cp.async` of one line from one source, as when threads fetch a broadcast operand.
        if kind == "writes" and site.unit == "cp.async":
            assert batch.values is not None
            same_source = shadow.layer("copied from")[cells] == batch.values[rows]
            excused |= same_source & (earlier_sites == batch.site)
        return excused

    def _have_seen_last_update(self, batch: AccessBatch, rows: Indices, cells: Cells) -> Mask:
        """For each i, whether row `rows[i]` follows a read of the last update of `cells[i]`."""
        have_seen = np.zeros(len(rows), bool)
        for layer in batch.shadow.layers("seen"):
            seen_by = layer[cells]
            have_seen |= (seen_by != 0) & self._happen_before(batch, rows, seen_by)
        return have_seen

    def _record_update(self, batch: AccessBatch, cells: Cells) -> None:
        shadow = batch.shadow
        site = self._sites.all[batch.site]
        if site.role is Role.OVERWRITE:
            scatter(shadow.layer("overwrites"), cells, batch.epochs)
        elif site.role is Role.ADDITION:
            for layer in shadow.layers("overwrites"):
                earlier = layer.take(cells)
                if earlier.any():
                    self._check_roles(batch, distinct_pairs(earlier))
        shadow.add("updates", cells, batch.epochs, batch.layer_indices, not site.unit)
        for layer in shadow.layers("seen"):  # nobody has seen this update yet
            layer[cells] = 0
        if shadow.has_narrow_scope:  # then the batch's own rows may race with each other
            for layer in shadow.layers("updates"):
                self._check(batch, distinct_pairs(layer.take(cells)), "updates")

    def _record_write(self, batch: AccessBatch, cells: Cells) -> None:
        """Record a plain write, and find the rows of it that write one cell."""
        unit = self._sites.all[batch.site].unit
        layer = batch.shadow.layer("writes")
        if not unit and epochs.lane_of(batch.epochs[0]) != WHOLE_WARP:
            # Each thread has its own epoch, so if all read theirs back, no two share a cell.
            scatter(layer, cells, batch.epochs)
            if (layer.take(cells) == batch.epochs[:, None]).all():
                return
        # Each row writes its number to its cells, and a row that reads back another number shares a
        # cell. Epochs would not do for that, since the copies that signal one mbarrier share one.
        row_numbers = np.arange(len(cells))[:, None]
        scatter(layer, cells, row_numbers[:, 0])
        last_writers = layer.take(cells)
        scatter(layer, cells, batch.epochs)
        if unit == "cp.async" and batch.values is not None:
            batch.shadow.layer("copied from")[cells] = batch.values[:, None]
        overwritten = last_writers != row_numbers
        if not overwritten.any():
            return

        positions = np.flatnonzero(overwritten)
        cells_per_row = cells.shape[1]
        rivals = last_writers.reshape(-1)[positions]
        pairs = Pairs(positions, positions // cells_per_row, batch.epochs[rivals], cells_per_row)
        if batch.values is not None:
            same_value = _same_bits(batch.values[pairs.rows], batch.values[rivals])
            if not unit:
                # Lanes of one warp that store one value may each read it back without a race.
                same_warp = batch.warps[pairs.rows] == batch.warps[rivals]
                shared = pairs.where(same_value & same_warp)
                layer[cells.reshape(-1)[shared.positions]] = epochs.for_whole_warp(shared.earlier)
            self._report_same_values(batch, pairs.where(same_value))
            pairs = pairs.where(~same_value)
        self._report(batch, pairs, "same instruction")

    def _report_same_values(self, batch: AccessBatch, pairs: Pairs) -> None:
        """Of pairs that store one value, report those that two blocks make in global memory."""
        if pairs.rows.size and batch.region.space == "global":
            block_of = self._clocks.agents.block
            blocks = block_of[epochs.agent_of(batch.epochs[pairs.rows])]
            earlier_blocks = block_of[epochs.agent_of(pairs.earlier)]
            self._report(batch, pairs.where(blocks != earlier_blocks), "same value")

    def _report(self, batch: AccessBatch, pairs: Pairs, reason: Reason) -> None:
        for clash in clashes(batch, pairs, reason):
            self._on_clash(clash)


def _record_reads(sites: Sites, make_batches: Callable[[], list[AccessBatch]]) -> None:
    for batch in make_batches():
        is_by_thread = sites.is_by_thread[batch.site]
        by_lanes = bool(is_by_thread and epochs.lane_of(batch.epochs[0]) != WHOLE_WARP)
        batch.shadow.add("reads", batch.cells, batch.epochs, batch.layer_indices, by_lanes)


def _same_bits(one: Array, other: Array) -> Mask:
    """Where two arrays hold the same bytes. Unlike `==`, this finds a NaN equal to itself."""
    raw = f"V{one.itemsize}"
    return np.ascontiguousarray(one).view(raw) == np.ascontiguousarray(other).view(raw)
