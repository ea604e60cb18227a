"""A phase of an mbarrier gets no more arrivals than it takes, and just the bytes that it expects.

`mbarriers` defines *slot* and *phase*. The counts are the simulator's own, in `wave.mbarriers`.
"""

from __future__ import annotations

import numpy as np

from cute_utils.checker.order.mbarrier_users import MbarrierUsers
from cute_utils.simulator.arrays import Counts, Indices
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.state.waves import Wave


class MbarrierCounts:
    """Checks the counts of one wave's mbarriers."""

    def __init__(self, wave: Wave, users: MbarrierUsers) -> None:
        self._wave = wave
        self._users = users
        #: The slots whose count of bytes has been reported as wrong.
        self._miscounted: set[int] = set()

    def check_arrivals(self, step: Step, threads: Indices, slots: Indices, counts: Counts) -> None:
        """The lanes of one instruction must not bring a phase more arrivals than it still takes."""
        state = self._wave.mbarriers
        _, slot_indices = np.unique(slots, return_inverse=True)
        total_by_slot = np.bincount(slot_indices, weights=counts).astype(np.int64)
        totals = total_by_slot[slot_indices]
        too_many = totals > state.pending[slots]
        if too_many.any():
            slot = slots[too_many][0]
            text = state.too_many(slot, totals[too_many][0])
            self._users.report(
                step.place, threads[too_many], slot, text, ["init"], witness="too many"
            )

    def check_phase_end(self, slots: Indices) -> None:
        """A phase that ends with copies still in flight has expected too few bytes."""
        for slot in slots[self._wave.mbarriers.flying[slots] > 0].tolist():
            self._report_wrong_bytes(slot)

    def explain_hang(self, slots: Indices) -> None:
        """Threads wait for ever on these mbarriers. Report those that lack only the right bytes."""
        self._check_bytes(slots[self._wave.mbarriers.pending[slots] == 0])

    def check_end(self, slots: Indices) -> None:
        """When a wave is over, no count of bytes may be left open.

        A phase that has been sent nothing is let through. A producer's tail leaves one behind if it
        acquires a stage only to wait for the consumers, as flash-attn's does.
        """
        self._check_bytes(slots[self._wave.mbarriers.delivered[slots] > 0])

    def _check_bytes(self, slots: Indices) -> None:
        state = self._wave.mbarriers
        is_wrong = state.expected[slots] != state.delivered[slots]
        for slot in dict.fromkeys(slots[is_wrong].tolist()):
            self._report_wrong_bytes(slot)

    def _report_wrong_bytes(self, slot: int) -> None:
        """The bytes that an mbarrier expects in its present phase are not those sent to it."""
        wave = self._wave
        state = wave.mbarriers
        if slot in self._miscounted:  # the bytes left over spoil its later phases too
            return
        self._miscounted.add(slot)
        users = self._users
        suspects = users.of(slot, "expect") or users.of(slot, "send") or users.of(slot, "init")
        place, warps_in_block = next(iter(suspects.items()))
        block = slot * 8 // wave.shared_stride
        warps = block * wave.block_warps + np.array(sorted(warps_in_block))
        expected = state.expected[slot]
        sent = state.delivered[slot] + state.flying[slot]
        text = f"has {state.name(slot)} expect {expected} bytes, and {sent} are sent to it"
        self._users.report(place, warps * 32, slot, text, ["expect", "send"])
