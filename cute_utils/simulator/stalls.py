"""What to do when no group can run: give up one of the scheduler's shortcuts, or let time pass.

`scheduler.py` defines the terms, and says why those shortcuts can stall a kernel that is correct.
"""

from __future__ import annotations

from math import inf

from cute_utils.simulator.holds import GroupTable, Hold, HoldReason, has_timeout
from cute_utils.simulator.loops.proofs import Endless
from cute_utils.simulator.reconvergence import Reconvergence
from cute_utils.simulator.residency import Residency
from cute_utils.simulator.standstills import Standstill
from cute_utils.simulator.state.groups import Group
from cute_utils.simulator.state.launches import Run

#: A timeout lasts at least 1/64 of the time for which memory has not changed. So a kernel that
#: retries for some seconds needs only about a thousand tries, each 1/64 longer than the last. It
#: then sees its own deadline pass at most 1/64 of its wait too late.
_BACKOFF_DIVISOR = 64


class Stalls:
    """Ends the holds of one launch's groups."""

    def __init__(
        self, run: Run, groups: GroupTable, reconvergence: Reconvergence, residency: Residency
    ) -> None:
        self._run = run
        self._groups = groups
        self._reconvergence = reconvergence
        self._residency = residency

    def can_run(self, hold: Hold | None) -> bool:
        """Whether a group has no hold, or something has happened that may end its hold.

        `Run.changes` counts the changes to memory and mbarriers. `Run.events` counts those, and
        also the arrivals at other barriers and the exits of threads.
        """
        if hold is None:
            return True
        if hold.reason is HoldReason.BLOCKED:
            return hold.seen != self._run.events
        if hold.reason is HoldReason.SPINNING:
            return hold.seen != self._run.changes
        return False

    def start_wave(self) -> bool:
        """Start more blocks, if some are left and a card would have room. Says whether it did."""
        wave = self._residency.start_wave()
        if wave is None:
            return False
        self._groups[wave.start()] = None
        return True

    def make_progress(self, parked_before: float = inf) -> bool:
        """Do one thing that a card might have done by now, and say whether there was any.

        They are tried in order, from the one that slows the simulation least. A parked group is
        released only if it was parked before the clock `parked_before`.
        """
        run = self._run
        # 1. Land the oldest work that signals an mbarrier, since groups may be waiting on that.
        for work in run.in_flight:
            if work.signals:
                work.land()
                return True

        # 2. Split a blocked group, so that its lanes that are ready go on without the rest.
        held = [(group, hold) for group, hold in self._groups.items() if hold]
        for group, hold in held:
            if not self.can_run(hold) and self._reconvergence.split_off_ready_lanes(group, hold):
                return True

        # 3. End the pause of a group at a stop, since no more lanes are coming there.
        for group, hold in held:
            if hold.wait and hold.wait.is_pause:
                self.time_out(group)
                return True

        # 4. Release a parked group, though its other lanes have not arrived.
        parked = [
            group
            for group, hold in held
            if hold.reason is HoldReason.PARKED and hold.since < parked_before
        ]
        if parked:
            self._reconvergence.unpark(run.random.choice(parked))
            return True

        # 5. If a group polls global memory, then any work may be what writes there, and so may a
        # block that has not started. Land the oldest work, or else start another wave.
        polls = [hold.wait for _, hold in held if hold.reason is HoldReason.SPINNING]
        polls += [group.polled for group in self._groups]
        if not any(poll and poll.on_global for poll in polls):
            return False
        if run.in_flight:
            oldest = next(iter(run.in_flight))
            oldest.land()
            return True
        # A sleeper that has yet to see the last change may need no more blocks, so it wakes first.
        # That does not hold at the end of a time slice, since the changes may never stop.
        if parked_before == inf and self.has_sleeper_with_news():
            return False
        return self.start_wave()

    def has_sleeper_with_news(self) -> bool:
        """Whether memory has changed since some group went to sleep."""
        return any(
            hold.wait and not hold.wait.explain and hold.since <= self._run.changed_at
            for hold in self._groups.values()
            if hold and has_timeout(hold)
        )

    def jump_to_next_timeout(self) -> bool:
        """Move the clock on to the earliest timeout, and wake its group. False if there is none."""
        earliest = self.next_timeout()
        if earliest is None:
            return False
        deadline, group = earliest
        self._run.clock = max(self._run.clock, deadline)
        self.time_out(group)
        return True

    def next_timeout(self) -> tuple[int, Group] | None:
        """The clock at which the first hold times out, and the group that has that hold."""
        shortest = (self._run.clock - self._run.changed_at) // _BACKOFF_DIVISOR
        deadlines = [
            (hold.since + max(hold.timeout, shortest), group)
            for group, hold in self._groups.items()
            if hold and hold.timeout is not None
        ]
        return min(deadlines, key=lambda pair: pair[0], default=None)

    def time_out(self, group: Group) -> None:
        """Wake a group. If it was blocked, its step sees `expired`, and ends without waiting."""
        hold = self._groups[group]
        self._groups[group] = None
        group.expired = hold is not None and hold.reason is HoldReason.BLOCKED

    def standstill(self, blocked_since: int | None = None) -> Standstill:
        """Who waits for what, for the error that ends the launch.

        With `blocked_since`, it has only the groups that were blocked by that clock.
        """
        stuck = []
        for group, hold in self._groups.items():
            if blocked_since is not None:
                is_blocked = (
                    hold and hold.reason is HoldReason.BLOCKED and hold.since <= blocked_since
                )
                if not is_blocked:
                    continue
            wait = hold.wait if hold else group.polled
            if wait and wait.explain:  # A sleep has no explanation, since it waits for nobody.
                stuck.append((group, wait))
        return Standstill(self._run, stuck, self._residency)

    def release_all_held_back(self, endless: Endless, began_with_work_in_flight: bool) -> bool:
        """Do at once all that `make_progress` could, before a loop is called endless.

        The proof covers the time from the clock `endless.since`. Says whether anything had been
        held back for all of that time, in which case the scheduler may be why the loop goes on.
        What began within that time is part of what repeats, and so does not count.
        """
        # A proof learns what work will write as it is issued. So it knows nothing of work that was
        # in flight when the attempt began, even if that has landed by now.
        released = began_with_work_in_flight
        for work in list(self._run.in_flight):
            if work.issued_at <= endless.since:
                released = True
            work.land()
        for group, hold in list(self._groups.items()):
            if hold is None or hold.since > endless.since:
                continue
            if hold.reason is HoldReason.PARKED:
                self._reconvergence.unpark(group)
                released = True
            elif self._reconvergence.split_off_ready_lanes(group, hold):
                released = True
        if released:
            return True
        return endless.on_global and self.start_wave()
