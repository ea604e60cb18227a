"""Runs a launch's blocks as far apart in time as a card may.

The usual scheduler runs many blocks in step. Each flag is then up before anybody waits for it, and
no block is ever ahead of another. In a *staggered* run the first few clusters and the last have a
wave each. A wave starts only when no earlier one can go on, and runs until it has to wait. So a
wait ends as soon as it can, and its block runs ahead of those that wait for the same thing.

A run may also have *pauses*. The first lanes to reach each strong access then stop before it, until
all other blocks have gone as far as they can. That shows what may slip in between two atomics.
"""

from __future__ import annotations

import contextlib
from enum import Enum, auto
from functools import partial
from math import prod

import numpy as np

from cute_utils.simulator.pace import Pace
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.strength import is_strong_read, is_strong_write
from cute_utils.simulator.residency import Workload, whole_launch
from cute_utils.simulator.scheduler import Scheduler
from cute_utils.simulator.state.groups import Action, Group, Signal, Wait
from cute_utils.simulator.state.launches import Run
from cute_utils.simulator.state.waves import Wave

#: So many clusters have a wave of their own at the start.
_LONE_CLUSTERS = 4
#: A step of this many warps takes about twice as long as one of a single warp.
_WARPS_PER_STEP = 128
#: A staggered run is cut short after the time of so many steps of one warp.
MOST_STEPS = 100_000
#: In a shuffled run: the chance that lanes pause at a strong access, if none have yet.
_PAUSE_CHANCE = 0.25


class Start(Enum):
    """Which clusters a staggered run has, and in what order they start."""

    #: Those that a card holds at once. CUDA promises nothing about their order.
    FORWARDS = auto()
    BACKWARDS = auto()
    #: The same as `FORWARDS`, with pauses.
    PAUSING = auto()
    #: The same clusters in an order that the seed chooses, as it does who pauses.
    SHUFFLED = auto()
    #: Only the first cluster.
    FIRST_ALONE = auto()


class _CutShort(Exception):
    pass


class _StaggeredScheduler(Scheduler):
    """The last `left_out` blocks of its workload are run only if others wait for them."""

    def __init__(self, run: Run, workload: Workload, left_out: int) -> None:
        self._left_out = left_out
        pace = Pace(run, 0, lambda blocks: None)
        pace.begin_share(len(workload.clusters), lambda blocks: None)  # which silences it
        super().__init__(run, workload, None, pace)
        #: The time that it has taken, in steps of one warp.
        self.cost = 0.0
        #: The wave that had the last turn, unless its time slice is over.
        self._running: Wave | None = None

    @property
    def has_blocks_left(self) -> bool:
        return self.residency.unstarted_blocks > self._left_out

    def _choose(self, runnable: list[Group]) -> Group:
        ahead = [group for group in runnable if group.wave is self._running]
        # A proof that a loop is endless needs every group to have its turns.
        return super()._choose(ahead if ahead and not self._monitor.prover else runnable)

    def _take_turn(self, group: Group) -> None:
        start = self._run.clock
        self._running = group.wave
        super()._take_turn(group)
        self.cost += (1 + self._run.clock - start) * (1 + len(group.warps) / _WARPS_PER_STEP)
        if group.polling_loops:  # a checker follows polls one warp at a time
            self.cost += len(group.active_warps)
        if self.cost > MOST_STEPS:
            raise _CutShort

    def _end_time_slice(self, group: Group) -> None:
        if group.polling_loops:  # it may be waiting, though it is never held
            self._running = None
        super()._end_time_slice(group)


class _PausingScheduler(_StaggeredScheduler):
    def __init__(self, run: Run, workload: Workload, left_out: int, chance: float) -> None:
        self._chance = chance
        #: The group that has paused at each step, the earliest first. It is None once it goes on.
        self._paused: dict[Step, Group | None] = {}
        self._resumed: Wave | None = None
        super().__init__(run, workload, left_out)

    def _actions(self) -> list[Action]:
        return [
            partial(self._after_pause, step, action)
            if is_strong_read(step) or is_strong_write(step)
            else action
            for step, action in zip(self._steps, super()._actions(), strict=True)
        ]

    def _after_pause(self, step: Step, action: Action, group: Group) -> Signal:
        if step not in self._paused and self._run.random.random() < self._chance:
            self._paused[step] = group
        if self._paused.get(step) is group:
            return Wait(np.zeros((1, 1), bool), None)
        return action(group)

    def _end_a_pause(self) -> bool:
        """The wave that went on last does so again, if it has paused again. Else the earliest."""
        waves = {step: group.wave for step, group in self._paused.items() if group}
        if waves:
            step = min(waves, key=lambda step: waves[step] is not self._resumed)
            self._paused[step] = None
            self._resumed = waves[step]
            self._run.events += 1
        return bool(waves)

    def _make_progress(self) -> bool:
        if not any(self._paused.values()):
            return super()._make_progress()
        if self._stalls.has_sleeper_with_news():
            return False
        # The rest of a paused warp stays parked. A pause is no reason for its lanes to part.
        if self._stalls.make_progress(parked_before=0):
            return True
        return (self.has_blocks_left and self._stalls.start_wave()) or self._end_a_pause()

    def _end_time_slice(self, group: Group) -> None:
        if group.polling_loops:
            self._end_a_pause()
        super()._end_time_slice(group)

    def _check_loop(self, group: Group, branch: int) -> bool:
        # A loop that waits for a paused group is not endless.
        return any(self._paused.values()) or super()._check_loop(group, branch)


def run_staggered(run: Run, start: Start) -> float:
    """Run the clusters that `start` names, and any that they wait for.

    Gives its cost in steps, which is over `MOST_STEPS` if it was cut short.
    """
    clusters = np.arange(prod(run.launch.clusters))
    workload = whole_launch(run, clusters)
    cluster_size = prod(run.launch.cluster)
    resident = min(len(clusters), workload.resident_blocks // cluster_size)
    if start is Start.FIRST_ALONE:
        resident = 1
    elif start is Start.BACKWARDS:
        clusters[:resident] = np.arange(resident)[::-1]
    elif start is Start.SHUFFLED:
        clusters[:resident] = run.random.sample(range(resident), resident)
    workload = workload._replace(breaks=(*range(1, _LONE_CLUSTERS + 1), resident - 1, resident))
    left_out = (len(clusters) - resident) * cluster_size
    if chance := {Start.PAUSING: 1.0, Start.SHUFFLED: _PAUSE_CHANCE}.get(start):
        scheduler: _StaggeredScheduler = _PausingScheduler(run, workload, left_out, chance)
    else:
        scheduler = _StaggeredScheduler(run, workload, left_out)
    with contextlib.suppress(_CutShort):
        while scheduler.has_blocks_left and scheduler.run_wave():
            pass
    return scheduler.cost
