"""The order that mbarriers make, and the rules that their users must keep.

An mbarrier is known by its *slot*, which is its offset in the wave's shared memory divided by 8.
It goes through *phases*. A phase ends when all its arrivals, and all the bytes that it expects,
have come. A wait names only the parity of a phase, and passes once that phase has ended.

Each mbarrier has two vector clocks. A warp that arrives releases into the *open* clock. When a
phase ends, the open clock is merged into the *closed* clock, which is what a wait acquires. So a
wait learns nothing from an arrival that belongs to the next phase. A relaxed arrival or wait does
less: see `relaxed`.

Each mbarrier is also an agent, which stands for the copies that signal it. A copy that is counted
in the nth phase has the epoch (that agent, n), and the end of the phase enters that epoch in the
clocks. So "this warp knows that the nth phase is over" is an ordinary question to a clock.

Four rules are stated in terms of happens-before, so each is broken under every schedule or none:

1. An mbarrier's uses happen between its `init` and its end (see `lifetimes`).
2. The end of a phase happens before anything that is counted in the next (see `unseen_phases`).
3. If a warp waits again for a phase that it has seen already, that *repeated wait* happens before
   the end of the next phase. Otherwise the parity may have flipped back, and the wait would block.
4. A wait for a phase happens after the end of the phase before (see `skipped_phases`).

`mbarrier_counts` has the rules on how many arrivals and bytes a phase gets.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from cute_utils.checker.findings import Findings
from cute_utils.checker.order import epochs
from cute_utils.checker.order.arrays import ClockRows, Epochs, grown
from cute_utils.checker.order.clocks import ORDERED, Clocks
from cute_utils.checker.order.exits import Exits
from cute_utils.checker.order.lanes import LaggingLanes
from cute_utils.checker.order.lifetimes import Lifetimes
from cute_utils.checker.order.loads import Signals
from cute_utils.checker.order.mbarrier_counts import MbarrierCounts
from cute_utils.checker.order.mbarrier_users import VERBS, MbarrierUsers
from cute_utils.checker.order.publication import Publication
from cute_utils.checker.order.relaxed import RelaxedUses
from cute_utils.checker.order.semantics import semantics
from cute_utils.checker.order.sites import AccessSite, Sites
from cute_utils.checker.order.skipped_phases import SkippedPhases
from cute_utils.checker.order.unseen_phases import UnseenPhases
from cute_utils.simulator.arrays import Array, Counts, Indices, Mask
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.syntax import Place
from cute_utils.wording import counted

#: What is kept of one mbarrier.
_RECORD = np.dtype(
    [
        ("agent", np.int64),  # the agent that stands for its copies
        ("open", np.int64),  # the row of its open clock
        ("closed", np.int64),  # the row of its closed clock
        ("phases", np.int64),  # how many phases have ended; a second `init` does not reset this
    ]
)


class MbarrierOrder:
    """The mbarriers of one wave. The simulator's own counts for them are in `wave.mbarriers`."""

    def __init__(
        self,
        clocks: Clocks,
        sites: Sites,
        exits: Exits,
        publication: Publication,
        signals: Signals,
        lanes: LaggingLanes,
        relaxed: RelaxedUses | None,
        findings: Findings,
    ) -> None:
        wave = clocks.wave
        self._wave = wave
        self._clocks = clocks
        self._sites = sites
        self._exits = exits
        self._publication = publication
        self._signals = signals
        self._lanes = lanes
        self._relaxed = relaxed
        #: Whether the kernel has a relaxed arrival or wait on some mbarrier.
        self.has_relaxed_uses = relaxed is not None
        self._findings = findings
        self.users = MbarrierUsers(wave, findings)
        self.lifetimes = Lifetimes(clocks, sites, publication, self.users, findings)
        self._skipped = SkippedPhases(clocks)
        self._unseen = UnseenPhases(clocks)
        #: The lines whose arrivals land after their instruction, as those of `cp.async` do.
        self._late_arrivals: set[Place] = set()
        # Few slots hold an mbarrier, so those that do are numbered from 1, and the tables below are
        # indexed by that number. Number 0 stands for every slot that was never initialised.
        #: Shape (slots,). Each slot's number.
        self._number_of = np.zeros(len(wave.mbarriers.count), np.int32)
        #: Each number's slot.
        self._slot_of = [0]
        #: Shape (numbers,), of `_RECORD`.
        self._records = np.zeros(1, _RECORD)
        #: Shape (numbers, warps of a block). How many phases had ended at each warp's last wait.
        self._phases_seen = np.zeros((1, wave.block_warps), np.int64)
        #: The same shape. The epoch of each warp's repeated wait in the present phase, or 0.
        self._repeated_waits = np.zeros((1, wave.block_warps), np.int64)
        self._counts = MbarrierCounts(wave, self.users)

    def init(self, step: Step, threads: Indices, slots: Indices) -> None:
        """`threads[i]` initialises the mbarrier `slots[i]`."""
        warps = threads >> 5
        new_slots = np.unique(slots[self._number_of[slots] == 0])
        if new_slots.size:
            self._add(new_slots)
        numbers = self._number_of[slots]
        self.lifetimes.begin(step.place, threads, slots, numbers)
        self._phases_seen[numbers] = self._records["phases"][numbers, None]
        self._repeated_waits[numbers] = 0
        self.users.record(step.place, "init", warps, slots)

    def invalidate(self, step: Step, threads: Indices, slots: Indices) -> None:
        """`threads[i]` invalidates the mbarrier `slots[i]`."""
        self.lifetimes.end(step.place, "invalidates", threads, slots, self._number_of[slots])

    def epochs_of_copies(self, slots: Indices, site: int, threads: Indices) -> Epochs:
        """The epochs of copies that `threads` issue, and that the present phases wait for."""
        records = self._records[self._number_of[slots]]
        issuers = self._wave.warp_in_block[threads >> 5]
        return epochs.pack(records["phases"] + 1, records["agent"], site, issuers)

    def use(self, step: Step, use: str, threads: Indices, slots: Indices, counts: Counts) -> None:
        """Threads are about to "arrive" on mbarriers, "expect" bytes, or "send" bytes to them."""
        clocks = self._clocks
        if use == "arrive" and len(slots) > 1:
            self._counts.check_arrivals(step, threads, slots, counts)
        if step.mnemonic != "mbarrier":
            self._late_arrivals.add(step.place)
        threads, slots, records = self._begin_use(step, use, threads, slots)
        warps = threads >> 5
        self._check_last_phase_is_over(step, use, threads, slots, records, warps)

        _, releases, scope = semantics(step.spelling)
        if use == "arrive" and releases:
            self._publication.release(warps, scope)
        if use != "expect":
            self._signals.record(step, warps)
        made_at = self._epochs_now(step, use, warps, lane=epochs.WHOLE_WARP)
        if self._relaxed and not releases:
            # The mbarrier's owner learns of this use only by the end of the phase. It may then
            # exit, as it may after a relaxed arrival at the cluster's barrier.
            self._exits.forget(warps, slots * 8)
            made_at = self.epochs_of_copies(slots, int(epochs.site_of(made_at)[0]), threads)
            self._relaxed.arrive(
                warps, records["open"], self._records["agent"][1 : len(self._slot_of)]
            )
        else:
            clocks.release(warps, records["open"])
        self._exits.access(warps, slots * 8, made_at, is_async=False)

    def promise_arrivals(self, step: Step, threads: Indices, slots: Indices) -> None:
        """Threads issue work that will arrive on mbarriers when it lands."""
        self._late_arrivals.add(step.place)
        self._begin_use(step, "arrive", threads, slots)

    def land_arrivals(
        self, step: Step, threads: Indices, slots: Indices, clock_rows: ClockRows
    ) -> None:
        """Those arrivals are about to be made. Each releases one of these clocks."""
        if len(slots) > 1:
            self._counts.check_arrivals(step, threads, slots, np.ones(len(slots), np.int32))
        records = self._records[self._number_of[slots]]
        self._check_last_phase_is_over(step, "arrive", threads, slots, records, clock_rows)
        self._clocks.acquire(records["open"], clock_rows)

    def passed(self, step: Step, threads: Indices, slots: Indices) -> None:
        """`threads[i]` ends a wait: it finds the last phase of the mbarrier `slots[i]` over."""
        self._lanes.before_acquire(threads)
        threads, slots, records = self._begin_use(step, "wait", threads, slots)
        warps = threads >> 5
        numbers = self._number_of[slots]
        warps_in_block = self._wave.warp_in_block[warps]
        unseen = records["phases"] - self._phases_seen[numbers, warps_in_block]
        self._unseen.waited(slots, records["phases"])
        skips = unseen > 1
        if skips.any():
            self._check_skipped_phases(step, threads[skips], slots[skips], records[skips])
        repeats = unseen == 0
        if repeats.any():
            waits = self._epochs_now(step, "wait", warps[repeats])
            self._repeated_waits[numbers[repeats], warps_in_block[repeats]] = waits
        self._phases_seen[numbers, warps_in_block] = records["phases"]
        self.users.last_awaited[warps] = slots
        acquires, _, scope = semantics(step.spelling)
        if self._relaxed and not acquires:
            self._relaxed.wait(warps, records["closed"])
        else:
            self._clocks.acquire(warps, records["closed"])
            self._publication.acquire(warps, scope)

    def complete(self, slots: Indices) -> None:
        """The present phase of each of these mbarriers ends."""
        clocks = self._clocks
        self._counts.check_phase_end(slots)
        numbers = self._number_of[slots]
        self._records["phases"][numbers] += 1
        records = self._records[numbers]
        self._skipped.before_end(numbers, records["closed"])
        own_columns = clocks.agents.column[records["agent"]]
        clocks.table[records["open"], ORDERED, own_columns] = records["phases"]
        clocks.acquire(records["closed"], records["open"])
        self._check_repeated_waits(slots, numbers, records)

    def explain_hang(self, place: Place, threads: Indices, slots: Indices) -> None:
        """`threads[i]` waits for ever on `slots[i]`. Report any cause that the mbarriers show."""
        state = self._wave.mbarriers
        records = self._records[self._number_of[slots]]
        for slot in np.unique(slots).tolist():
            self._unseen.blame(slot)
        exists = state.live[slots]
        if not exists.all():
            text = f"uses {state.name(slots[~exists][0])}, which was never initialised"
            fault = self._wave.fault("uninitialised", place, threads[~exists], text)
            self._findings.add_fault(fault)

        has_no_arrival = state.pending[slots] == state.count[slots]
        is_idle = exists & has_no_arrival & (state.expected[slots] == 0)
        knows_last_phase = self._clocks.knows(threads >> 5, records["agent"], records["phases"])
        missed_a_phase = is_idle & ~knows_last_phase
        if missed_a_phase.any():
            slot = slots[missed_a_phase][0]
            text = f"waits on a stale phase of {state.name(slot)}"
            advice = "It has not seen the last phase, and waits for the next. Is its parity wrong?"
            self.users.report(place, threads[missed_a_phase], slot, text, advice=advice)
        self._counts.explain_hang(slots[exists])

    def end(self) -> None:
        """The wave is over and its copies have landed."""
        self._counts.check_end(np.array(self._slot_of[1:], np.int64))

    def name_of_agent(self, agent: int) -> str:
        """The name of the mbarrier that an agent stands for, or "" if it is none of this wave's."""
        numbers = np.flatnonzero(self._records["agent"] == agent)
        if not numbers.size:
            return ""
        return self._wave.mbarriers.name(self._slot_of[numbers[0]])

    def _add(self, slots: Indices) -> None:
        """Give each of these slots, which are sorted, a number, an agent and two clocks."""
        clocks = self._clocks
        numbers = np.arange(len(slots)) + len(self._slot_of)
        self._number_of[slots] = numbers
        self._slot_of += slots.tolist()
        self._records = grown(self._records, len(self._slot_of))
        self._phases_seen = grown(self._phases_seen, len(self._slot_of))
        self._repeated_waits = grown(self._repeated_waits, len(self._slot_of))
        blocks = slots * 8 // self._wave.shared_stride
        self._records["agent"][numbers] = clocks.new_agents(blocks)
        self._records["open"][numbers] = clocks.new_rows(len(slots))
        self._records["closed"][numbers] = clocks.new_rows(len(slots))

    def _epochs_now(self, step: Step, use: str, warps: Indices, lane: int = 0) -> Epochs:
        """The epochs of a use that these warps make now."""
        site = self._sites.number(AccessSite(step.place, VERBS[use]))
        return epochs.pack(self._clocks.now[warps], self._clocks.agent_of[warps], site, lane)

    def _begin_use(
        self, step: Step, use: str, threads: Indices, slots: Indices
    ) -> tuple[Indices, Indices, Array]:
        """Record a use, and check that `init` came first (rule 1).

        Clocks are kept by warp, so of neighbouring lanes that use one mbarrier only the first
        matters. This returns those threads, their slots, and the records of those slots.
        """
        warps = threads >> 5
        differs_from_previous = (slots[1:] != slots[:-1]) | (warps[1:] != warps[:-1])
        kept = np.append(True, differs_from_previous)
        threads = threads[kept]
        warps = warps[kept]
        slots = slots[kept]
        numbers = self._number_of[slots]
        self.users.record(step.place, use, warps, slots)
        self.lifetimes.check(step.place, use, threads, slots, numbers)
        return threads, slots, self._records[numbers]

    def _check_last_phase_is_over(
        self, step: Step, use: str, threads: Indices, slots: Indices, records: Array,
        clock_rows: ClockRows,
    ) -> None:  # fmt: skip
        """The clock of each use must know the end of its mbarrier's last phase (rule 2)."""
        clocks = self._clocks
        knows_last_phase = clocks.knows(clock_rows, records["agent"], records["phases"])
        if self._relaxed:
            warps = threads >> 5
            knows_last_phase |= self._relaxed.have_seen(warps, records["agent"], records["phases"])
        early = ~knows_last_phase & (self._wave.mbarriers.phase[slots] > 0)
        if not early.any():
            return
        held = early & self._follow_unseen_phases(step, threads, slots, records)
        for row in np.flatnonzero(held).tolist():
            slot = int(slots[row])
            report = partial(self._report_early_use, step, use, threads[row : row + 1], slot)
            self._unseen.hold(slot, int(records["phases"][row]), report)
        early &= ~held
        if early.any():
            self._report_early_use(step, use, threads[early], slots[early][0])

    def _follow_unseen_phases(
        self, step: Step, threads: Indices, slots: Indices, records: Array
    ) -> Mask:
        """Which uses come after all the arrivals of a phase for which nobody has waited."""
        if self._relaxed or step.mnemonic != "mbarrier":
            return np.zeros(len(slots), bool)
        is_seen = self._phases_seen[self._number_of[slots]] == records["phases"][:, None]
        are_preset = [self._is_preset(slot, step.place) for slot in slots.tolist()]
        knows_arrivals = self._unseen.know_arrivals(threads >> 5, records["closed"])
        return np.asarray(knows_arrivals & ~is_seen.any(axis=1) & np.array(are_preset))

    def _is_preset(self, slot: int, place: Place) -> bool:
        """Whether one phase has ended, by plain arrivals that its initialisers made elsewhere."""
        users = self.users
        earlier = {line: warps for line, warps in users.of(slot, "arrive").items() if line != place}
        initialisers = set().union(*users.of(slot, "init").values())
        return bool(
            self._wave.mbarriers.phase[slot] == 1
            and earlier
            and set().union(*earlier.values()) <= initialisers
            and self._late_arrivals.isdisjoint(earlier)
            and not users.of(slot, "send")
            and not users.of(slot, "expect")
        )

    def _check_repeated_waits(self, slots: Indices, numbers: Indices, records: Array) -> None:
        """The end of these mbarriers' phases must know the repeated waits on them (rule 3)."""
        wave = self._wave
        rows, warps_in_block = np.nonzero(self._repeated_waits[numbers])
        if not rows.size:
            return
        waits = self._repeated_waits[numbers[rows], warps_in_block]
        self._repeated_waits[numbers] = 0
        open_clocks = records["open"][rows]
        ordered = self._clocks.knows(open_clocks, epochs.agent_of(waits), epochs.time_of(waits))
        sites = epochs.site_of(waits)
        for site in np.unique(sites[~ordered]).tolist():
            stale = ~ordered & (sites == site)
            stale_slots = slots[rows[stale]]
            blocks = stale_slots * 8 // wave.shared_stride
            warps = blocks * wave.block_warps + warps_in_block[stale]
            text = f"waits on a stale phase of {wave.mbarriers.name(stale_slots[0])}"
            advice = (
                "That phase was over already, so the wait passes at once; but it blocks if the "
                "next phase ends first. Is its parity wrong?"
            )
            place = self._sites.all[site].place
            self.users.report(place, warps * 32, stale_slots[0], text, advice=advice)

    def _check_skipped_phases(
        self, step: Step, threads: Indices, slots: Indices, records: Array
    ) -> None:
        """Threads that did not wait for the phase before must know that it is over (rule 4)."""
        warps = threads >> 5
        agents = records["agent"]
        phases = records["phases"] - 1
        has_bytes = np.array([bool(self.users.of(slot, "send")) for slot in slots.tolist()])
        known = self._skipped.are_known(warps, self._number_of[slots], agents, phases, has_bytes)
        if self._relaxed:
            known |= self._relaxed.have_seen(warps, agents, phases)
        if not known.all():
            slot = slots[~known][0]
            self._unseen.blame(int(slot))
            name = self._wave.mbarriers.name(slot)
            text = f"waits for a phase of {name} before the phase before is known to be over"
            advice = (
                "It did not wait for that one. A wait names only a parity, so it may pass two "
                "phases early. Is a barrier missing between the warps that take turns here?"
            )
            self.users.report(step.place, threads[~known], slot, text, advice=advice)

    def _report_early_use(self, step: Step, use: str, threads: Indices, slot: int) -> None:
        """Threads use an mbarrier without knowing that its last phase is over (rule 2)."""
        state = self._wave.mbarriers
        text = f"{VERBS[use]} {state.name(slot)} before the phase before is known to be over"
        guess = "an arrival too many for" if use == "arrive" else "meant for"
        advice = (
            "It may be counted in either, or end the later before a waiter has seen the earlier. "
            f"Is it {guess} the earlier phase, which takes "
            f"{counted(state.count[slot], 'arrival')}, or is a wait missing?"
        )
        self.users.report(step.place, threads, slot, text, ["init", "arrive"], advice)
