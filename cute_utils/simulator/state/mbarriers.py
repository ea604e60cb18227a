"""The mbarriers of a wave.

An mbarrier is known by its *slot*: its offset in the wave's shared memory, divided by 8. Its state
is kept in arrays that are indexed by slot, and not in the shared memory itself.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cute_utils.gpus.hangs import mbarrier_lack
from cute_utils.simulator.arrays import Array, Counts, Indices
from cute_utils.simulator.ptx.flow import Step
from cute_utils.wording import counted

if TYPE_CHECKING:
    from cute_utils.simulator.state.waves import Wave

#: The limit of a count of arrivals, and of bytes.
MOST = 2**20 - 1
#: What an initialised mbarrier has in shared memory. Any other value there means that a store has
#: overwritten the state that a card would keep in those bytes.
_INTACT = np.uint64(0x6D62_6172_7269_6572)


class Mbarriers:
    """The state of each slot. A phase completes when no arrival and no byte is pending."""

    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        # Each of these has the shape (slots,). In one large allocation, unused pages cost nothing.
        fields = np.zeros((6, len(wave.shared.data) // 8), np.int32)
        #: The arrivals that each phase needs. It falls to 0 if all who arrive drop out.
        self.count = fields[0]
        #: The arrivals that this phase still needs.
        self.pending = fields[1]
        #: How many phases have completed.
        self.phase = fields[2]
        #: The bytes that this phase has been told to expect, and those that it has received.
        self.expected = fields[3]
        self.delivered = fields[4]
        #: The bytes of copies in flight, which it will receive when they land.
        self.flying = fields[5]
        #: Whether it holds an mbarrier, as it does from an `init` until an `inval`.
        self.live = np.zeros(len(self.count), bool)
        #: By each step that has ever found a phase not over: its runs, counted from that one.
        self.tries: dict[Step, int] = {}

    def initialise(self, slots: Indices, counts: Counts) -> None:
        """Start these barriers at phase 0."""
        self.live[slots] = True
        self.count[slots] = counts
        self.pending[slots] = counts
        self.phase[slots] = 0
        self.expected[slots] = 0
        self.delivered[slots] = 0
        self._wave.shared.store(slots * 8, np.full(len(slots), _INTACT))
        self._wave.run.changed()

    def require_intact(self, step: Step, threads: Indices, slots: Indices) -> None:
        """End the launch if a store has overwritten a barrier that these threads are to use."""
        wave = self._wave
        overwritten = (wave.shared.load(slots * 8, 8) != _INTACT) & self.live[slots]
        if overwritten.any():
            name = self.name(slots[overwritten][0])
            text = f"uses {name}, whose bytes have been overwritten since it was initialised"
            wave.run.fail(wave.fault("barrier", step.place, threads[overwritten], text))

    def invalidate(self, slots: Indices) -> None:
        """End these barriers, and leave their state in shared memory as an H100 does.

        `gpus.hangs.mbarrier_fields` gives the format, and reads it.
        """
        pending_bytes = self.expected[slots] - self.delivered[slots]
        state = self.phase[slots].astype(np.uint64) << np.uint64(63)
        for values, bits, shift in [
            (self.pending[slots], 20, 43),
            (pending_bytes, 21, 21),
            (self.count[slots], 20, 1),
        ]:
            state |= (-values % 2**bits).astype(np.uint64) << np.uint64(shift)
        live = self.live[slots]
        self._wave.shared.store(slots[live] * 8, state[live])
        self.live[slots] = False
        self._wave.run.changed()

    def expect(self, slots: Indices, nbytes: Counts) -> None:
        """Add to the bytes that the current phases wait for."""
        np.add.at(self.expected, slots, nbytes)
        self._complete_phases(np.unique(slots))

    def deliver(self, slots: Indices, nbytes: Counts | int) -> None:
        """Count bytes as having come."""
        np.add.at(self.delivered, slots, nbytes)
        self._complete_phases(np.unique(slots))

    def arrive(self, step: Step, threads: Indices, slots: Indices, counts: Counts) -> None:
        """Let `threads[i]` make `counts[i]` arrivals on `slots[i]`, for each `i`."""
        wave = self._wave
        distinct, which = np.unique(slots, return_inverse=True)
        totals = np.bincount(which, counts).astype(np.int32)
        if (totals <= self.pending[distinct]).all():
            self.pending[distinct] -= totals
            self._complete_phases(distinct)
        elif len(distinct) > 1 or threads.min() >> 5 != threads.max() >> 5:
            # Some arrivals belong to a later phase. Take one warp and one barrier at a time.
            batches = (threads >> 5) * len(distinct) + which
            for batch in np.unique(batches):
                chosen = batches == batch
                self.arrive(step, threads[chosen], slots[chosen], counts[chosen])
        else:
            # A warp's lanes arrive as one, and a card faults if they are more than a phase lacks.
            text = self.too_many(int(slots[0]), int(totals[0]))
            wave.run.complain(wave.fault("barrier", step.place, threads, text))

    def state(self) -> list[Array]:
        """All that decides what the barriers do next. Of a phase, only the parity does."""
        slots = np.flatnonzero(self.live)
        fields = (self.count, self.pending, self.expected, self.delivered, self.flying)
        return [slots, self.phase[slots] & 1, *(each[slots] for each in fields)]

    def too_many(self, slot: int, arrivals: int) -> str:
        """The message for more arrivals at once than a phase still needs."""
        left = f"{self.pending[slot]} of its {self.count[slot]}"
        return f"makes {counted(arrivals, 'arrival')} on {self.name(slot)}, which lacks only {left}"

    def name(self, slot: int) -> str:
        """What to call a barrier."""
        return self._wave.name_at(slot * 8, barrier=True)

    def lack(self, slot: int) -> str:
        """Why a barrier's phase is not complete."""
        if not self.live[slot]:
            return "it was never initialised"
        pending_bytes = int(self.expected[slot] - self.delivered[slot])
        return mbarrier_lack(int(self.pending[slot]), int(self.count[slot]), pending_bytes)

    def _complete_phases(self, slots: Indices) -> None:
        """Start the next phase of each of these barriers that has nothing pending."""
        run = self._wave.run
        done = slots[(self.pending[slots] == 0) & (self.expected[slots] == self.delivered[slots])]
        if done.size:
            if run.observer:
                run.observer.phase_complete(self._wave, done)
            self.phase[done] += 1
            self.pending[done] = self.count[done]
            self.expected[done] = 0
            self.delivered[done] = 0
        run.changed()
