"""Chooses which lanes of a launch run next, and finds out when none ever can.

Terms:

- A *step* is one decoded instruction, and `pc` is its index in the kernel.
- A *wave* is a batch of thread blocks that start together. Waves normally run one after another.
- A *group* is a set of lanes, from any warps and blocks of one wave, that are at the same step.
  The step runs for all of them at once, as a few NumPy operations. A wave starts as one group.
- A *turn* is the stretch for which one group runs before the scheduler chooses again.
- *Work* is something asynchronous that lanes have issued, such as a TMA copy or a WGMMA. It is
  *in flight* until it *lands*, which is when it reads and writes its data.
- The *clock* counts simulated nanoseconds. There is one for all groups, and each step adds 1.
- To *poll* is to look, without blocking, at something that changes without the lane's doing:
  memory that another thread may write, an mbarrier's phase, or the clock. A step that polls
  leaves a `Wait`, which says what it looked at, in `Group.polled`.

The main loop picks a runnable group at random, from the user's seed, and gives it a turn. A group
that may not run has a *hold*, for one of three reasons:

| reason | the group | it runs again when |
| --- | --- | --- |
| blocked | is at a step that cannot finish yet | any memory or barrier changes, or it times out |
| parked | is where the two paths of a branch meet | the lanes that took the other path arrive |
| spinning | polls in a loop while nothing changes | memory or an mbarrier changes, or a timeout |

A hold's `seen` is the count of changes when it began, so a higher count means that something has
happened since. Only a sleep, a `try_wait` and a spinning loop have a timeout.

A step costs nearly the same for one lane as for thousands, so the scheduler keeps groups large and
few. Lanes that split at a branch are parked at its *reconvergence point*, where its paths meet, and
merged there. A group stays blocked until all of its lanes can go on. A wave waits for the one
before to end. A card promises none of that, so these shortcuts can stall a kernel that is correct.
When no group can run, `stalls.py` therefore drops them one at a time. If that does not help,
the clock jumps to the next timeout. If there is none, the kernel is deadlocked.

For example, lane 0 of a warp spins on a flag inside an `if`, and lane 1 sets the flag after the
`if`. The warp splits. Lane 0 is held as spinning, and lane 1 is parked at the end of the `if`.
Nothing can run, so lane 1 is released. Its store changes memory, which wakes lane 0.

Groups also merge when they *gather*: those that come to one barrier or one shuffle become one.

A kernel can also hang while its groups keep running. So when a loop has run for long, the
`LoopMonitor` makes an *attempt* at a *proof* that it is endless. For a while its `prover` records
each step. If every group that could run has had a turn, and all that decides the loop's exits is
as it was before, the same will happen for ever. `_check_loop` drives this, and `loops/` has more.

A *checkpoint* is the scheduler's state between two waves. `run.why` keeps them, so that it can run
one wave again without those before it.
"""

from __future__ import annotations

import pickle

from cute_utils.simulator.arrays import Array, Mask
from cute_utils.simulator.checkpoints import Checkpoint
from cute_utils.simulator.holds import GroupTable, Hold, HoldReason, has_timeout
from cute_utils.simulator.loops.monitor import LoopMonitor
from cute_utils.simulator.pace import Pace
from cute_utils.simulator.reconvergence import Reconvergence
from cute_utils.simulator.residency import Residency, Workload
from cute_utils.simulator.stalls import Stalls
from cute_utils.simulator.state.groups import Action, Diverge, Group, Next, Wait
from cute_utils.simulator.state.launches import Run

#: Once per this many nanoseconds, the running group loses its turn at its next taken branch.
_TIME_SLICE = 5000
#: The timeout, in nanoseconds, of a spinning group whose loop may end by itself.
_SPIN_TIMEOUT = 100


class Scheduler:
    """Runs one launch, from its first wave to its last.

    Args:
        run: The state that all waves share: the program, the clock, and the work in flight.
        workload: Which clusters to run, and how many blocks at a time.
        budget: The most steps that one warp may run. With None, a loop is stopped when it has been
            proved endless.
        pace: Is kept informed, so that it can tell the user how long the launch will take.
    """

    def __init__(self, run: Run, workload: Workload, budget: int | None, pace: Pace) -> None:
        self._run = run
        self._budget = budget
        self._pace = pace
        self._steps = run.program.steps
        #: Each group that has not exited, with its hold, or with None if nothing holds it.
        self._groups: GroupTable = {}
        #: Splits, parks and merges the groups in that table.
        self._reconvergence = Reconvergence(run, self._groups)
        #: Starts and ends waves.
        self.residency = Residency(run, workload, pace)
        #: Knows which groups can run, and what to try when none can.
        self._stalls = Stalls(run, self._groups, self._reconvergence, self.residency)
        #: Now and then it traces the steps that run, and tries to prove a loop endless.
        self._monitor = LoopMonitor(run, self._actions())
        #: The clock at which the time slice ends.
        self._slice_end = run.clock + _TIME_SLICE
        #: The clock at which a loop last ended an iteration that had a poll.
        self._last_poll = run.clock

    @classmethod
    def resumed(cls, run: Run, checkpoint: Checkpoint, pace: Pace) -> Scheduler:
        """One that goes on from a checkpoint of an earlier run. `run.memory` must be as it was."""
        run.random = pickle.loads(checkpoint.random)
        run.clock = checkpoint.clock
        run.changed_at = checkpoint.changed_at
        scheduler = cls(run, checkpoint.workload, checkpoint.budget, pace)
        scheduler._slice_end = checkpoint.slice_end
        scheduler._last_poll = checkpoint.last_poll
        scheduler._monitor.next_attempt = checkpoint.next_attempt
        return scheduler

    def _actions(self) -> list[Action]:
        """For each step, the function that runs it, wrapped by those who watch it run."""
        observer = self._run.observer
        actions = []
        for step in self._steps:
            action = observer.instrument(step, step.run) if observer else step.run
            actions.append(self._pace.instrument(step, action))
        return actions

    def execute(self) -> None:
        """Run every block to its end, or raise the error that says why that cannot be done."""
        self.offer_checkpoint()
        while self.run_wave():
            self.offer_checkpoint()

    def run_wave(self) -> bool:
        """Run the next wave, with any that it waits for. False if none is left."""
        if not self._stalls.start_wave():
            return False
        while self._groups:
            self._land_due_work()
            runnable = [group for group, hold in self._groups.items() if self._stalls.can_run(hold)]
            if runnable:
                self._take_turn(self._choose(runnable))
            elif not self._make_progress() and not self._stalls.jump_to_next_timeout():
                self._stalls.standstill().deadlock()
        self._start_afresh()
        return True

    def _choose(self, runnable: list[Group]) -> Group:
        return self._run.random.choice(runnable)

    def _make_progress(self) -> bool:
        return self._stalls.make_progress()

    def skip_wave(self, nanoseconds: int) -> None:
        """Pass over the next of the `separate_waves_left`, which another process runs."""
        self.residency.skip_wave()
        self._run.clock += nanoseconds
        self._start_afresh()

    def offer_checkpoint(self) -> None:
        """Tell the observer that no block is running."""
        run = self._run
        # An attempt at a proof can last into the next wave, and a checkpoint would lack it.
        is_proving = self._monitor.prover and self.residency.unstarted_blocks
        if run.observer and not is_proving:
            checkpoint = Checkpoint(
                self.residency.remaining, self._budget, pickle.dumps(run.random), run.clock,
                run.changed_at, self._slice_end, self._last_poll, self._monitor.next_attempt,
            )  # fmt: skip
            run.observer.checkpoint(checkpoint)

    def _start_afresh(self) -> None:
        """After a separate wave, forget all of it that could change the order of a later one."""
        run = self._run
        seed = self.residency.workload.seed
        if seed is None:
            return
        run.random.seed(seed + self.residency.unstarted_blocks)
        run.changed_at = run.clock
        self._slice_end = run.clock + _TIME_SLICE
        self._last_poll = run.clock
        self._monitor.reset()

    def _land_due_work(self) -> None:
        """Count down the work for which the seed chose a delay of some turns, and land it at 0.

        Other work has no `turns_left`, and lands only when something waits for it.
        """
        for work in [work for work in self._run.in_flight if work.turns_left is not None]:
            if work.turns_left:
                work.turns_left -= 1
            else:
                work.land()

    # One group's turn.

    def _take_turn(self, group: Group) -> None:
        """Run a group's steps until it is held, splits, merges or exits, or must let others run."""
        run = self._run
        old_hold = self._groups[group]
        self._groups[group] = None
        # A group that was woken before its timeout might just block again. That does not show what
        # it would do at the timeout, so a proof must not count it as the group's turn.
        if self._monitor.prover and not has_timeout(old_hold):
            self._monitor.prover.record_turn(group)
        code = self._monitor.code  # During an attempt, its actions also record.
        registers = group.regs
        reconvergence_points = group.reconvergence_points
        executed_before = group.executed

        while group.pc not in reconvergence_points:
            # The action runs the step. Its signal says what is next, and None means the next step.
            action, dead_registers = code[group.pc]
            signal = action(group)
            if isinstance(signal, Wait):
                is_first_step = group.executed == executed_before
                self._block(group, signal, old_hold if is_first_step else None)
                return
            run.clock += 1
            group.executed += 1
            if isinstance(signal, Diverge):
                self._diverge(group, signal.taken)
                return
            for number in dead_registers:  # no later step reads them, so free their arrays
                registers[number] = None

            if signal is None:
                group.pc += 1
            elif signal is Next.BRANCH:
                if not self._take_branch(group):
                    return
                if run.clock > self._slice_end:
                    self._end_time_slice(group)
                    return
            elif signal is Next.EXIT:
                self._exit(group)
                return
            elif signal is Next.GATHER:  # merge with the groups that wait at this same barrier
                group.pc += 1
                self._reconvergence.gather(group)
                return
            else:  # Next.OFFER: other warps can see this step, so the seed may run one of them now
                group.pc += 1
                if run.random.random() < 0.5:
                    return
        self._reconvergence.park(group)

    def _block(self, group: Group, wait: Wait, old_hold: Hold | None) -> None:
        """Hold a group whose step cannot finish. `old_hold` is its last hold at this step."""
        if not (group.mask & ~wait.ready).any():
            # After a short branch a group keeps rows for the warps that went the other way, with no
            # lane active. A step that tests whole rows may find only those unready. So drop them,
            # and let the group try again.
            del self._groups[group]
            self._groups[group.part(group.mask, group.pc, compact=True)] = None
            return
        since = self._run.clock
        if old_hold and old_hold.reason is HoldReason.BLOCKED:
            since = old_hold.since  # a retry that fails does not restart the timeout
        wait.place = self._steps[group.pc].place
        self._groups[group] = Hold(HoldReason.BLOCKED, since, self._run.events, wait, wait.timeout)
        if wait.gathers:  # it needs other lanes at this same step, as a shuffle does
            self._reconvergence.gather(group)

    def _diverge(self, group: Group, taken: Mask) -> None:
        """Split a group at a branch that only the lanes in `taken` take."""
        staying, jumping = self._reconvergence.split_at_branch(group, taken)
        if jumping.pc <= group.pc:
            self._check_loop(jumping, branch=group.pc)
        for part in (staying, jumping):
            # A path may be empty, like that of a missing `else`. Its lanes are parked at once.
            if part.pc in part.reconvergence_points and part in self._groups:
                self._reconvergence.park(part)

    def _take_branch(self, group: Group) -> bool:
        """Move a whole group to its branch's target. Says whether its turn goes on."""
        branch = group.pc
        group.pc = self._steps[branch].target or 0
        if group.pc > branch:
            return True
        # A backward branch ends one iteration of a loop.
        is_spinning = group.polled is not None and self._hold_if_spinning(group)
        may_go_on = self._check_loop(group, branch)
        return may_go_on and not is_spinning

    def _exit(self, group: Group) -> None:
        """Remove a group whose threads have finished, and end its wave if they were the last."""
        wave = group.wave
        del self._groups[group]
        wave.exit(group)
        self._reconvergence.unpark_complete_groups()
        if not wave.alive.any():
            self.residency.end_wave(wave)

    def _end_time_slice(self, group: Group) -> None:
        """Release held groups and fire timeouts, though some group can still run."""
        self._slice_end = self._run.clock + _TIME_SLICE
        self._pace.tick()
        if group.polling_loops:  # It has been round some loop that polls.
            # A polling loop that also stores is never held as spinning, yet it may be waiting for
            # a held group. One that was parked less than a slice before the last poll stays parked,
            # since that poll need not have been waiting for it.
            self._stalls.make_progress(parked_before=self._last_poll - _TIME_SLICE)
        earliest = self._stalls.next_timeout()
        if earliest:
            deadline, sleeper = earliest
            if deadline <= self._run.clock:
                self._stalls.time_out(sleeper)

    # Loops that may not end.

    def _hold_if_spinning(self, group: Group) -> bool:
        """Hold a group that has just polled in a loop, if no memory changed in that iteration.

        The group is at the loop's first step again. Says whether it is now held.
        """
        run = self._run
        poll = group.polled
        # Whether it did what neither memory nor registers show, such as arrive at a barrier.
        had_hidden_effects = group.has_hidden_effects
        group.polled = None
        group.has_hidden_effects = False
        self._last_poll = run.clock

        # The loop's state is its lanes, and the registers that decide what an iteration does.
        deciding = run.program.flow.steering(group.pc)
        state = [group.warps, group.mask, *(group.regs[number] for number in deciding)]
        previous = group.polling_loops.get(group.pc)
        # This makes a new dict, since the parts of a split group share the old one.
        group.polling_loops = group.polling_loops | {group.pc: (run.changes, state)}
        if previous is None:
            return False
        previous_changes, previous_state = previous
        if previous_changes != run.changes:
            return False

        # If the state is the same too, every iteration will be like this one until memory changes.
        # If not, the loop may be counting its tries or watching the clock, so it gets a timeout.
        only_repeats = not had_hidden_effects and all(map(_same_bits, state, previous_state))
        timeout = None if only_repeats else _SPIN_TIMEOUT
        self._groups[group] = Hold(HoldReason.SPINNING, run.clock, run.changes, poll, timeout)
        return True

    def _check_loop(self, group: Group, branch: int) -> bool:
        """After a backward branch, raise if the loop is over budget or is proved endless.

        A proof shows that the loop's state keeps coming back, and needs each runnable group to run
        in between. So while the monitor seeks a proof, a turn lasts one iteration. Says whether
        the group's turn may go on.
        """
        place = self._steps[branch].place
        if self._budget is not None:
            if group.executed > self._budget:
                self._stalls.standstill().out_of_budget(group, place, self._budget)
            return True
        monitor = self._monitor
        if not monitor.prover and group.executed < monitor.next_attempt:
            return True

        able_to_run = (
            other
            for other, hold in self._groups.items()
            if self._stalls.can_run(hold) or has_timeout(hold)
        )
        endless = monitor.end_iteration(group, place, self._groups, able_to_run)
        if monitor.prover and monitor.prover.awaits_turns:
            # Some groups have not run lately. Wake those that sleep, lest the proof wait for them.
            monitor.prover.awaits_turns = False  # `end_iteration` sets it.
            for sleeper in [other for other, hold in self._groups.items() if has_timeout(hold)]:
                self._stalls.time_out(sleeper)
        if endless is None:
            return False
        # A loop that only its own registers steer is endless whatever else happens. Otherwise the
        # proof is `of_whole_launch`, and rests on what the other groups do.
        if endless.of_whole_launch and self._stalls.release_all_held_back(
            endless, monitor.began_with_work_in_flight
        ):
            # The proof took it that nothing else would happen. Now something has, so start anew.
            monitor.start_attempt(group, len(self._groups))
            return False
        self._stalls.standstill(endless.since).never_ends(group, place, endless)  # It raises.


def _same_bits(one: Array, other: Array) -> bool:
    return one is other or (one.shape == other.shape and one.tobytes() == other.tobytes())
