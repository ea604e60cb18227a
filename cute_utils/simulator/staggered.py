"""Runs a launch's blocks as far apart in time as a card may.

The usual scheduler runs many blocks in step. Each flag is then up before anybody waits for it, and
no block is ever ahead of another. In a *staggered* run the first few clusters and the last have a
wave each. A wave starts only when no earlier one can go on, and runs until it has to wait. So a
wait ends as soon as it can, and its block runs ahead of those that wait for the same thing.
"""

from __future__ import annotations

from enum import Enum, auto
from math import prod

import numpy as np

from cute_utils.simulator.pace import Pace
from cute_utils.simulator.residency import Workload, whole_launch
from cute_utils.simulator.scheduler import Scheduler
from cute_utils.simulator.state.groups import Group
from cute_utils.simulator.state.launches import Run
from cute_utils.simulator.state.waves import Wave

#: So many clusters have a wave of their own at the start.
_LONE_CLUSTERS = 4
#: A step of this many warps takes about twice as long as one of a single warp.
_WARPS_PER_STEP = 128
#: A staggered run is cut short after the time of so many steps of one warp.
MOST_STEPS = 100_000


class Start(Enum):
    """Which clusters a staggered run has, and in what order they start."""

    #: Those that a card holds at once. CUDA promises nothing about their order.
    FORWARDS = auto()
    BACKWARDS = auto()
    #: Only the first cluster.
    FIRST_ALONE = auto()


class _CutShort(Exception):
    pass


class _StaggeredScheduler(Scheduler):
    def __init__(self, run: Run, workload: Workload) -> None:
        pace = Pace(run, 0, lambda blocks: None)
        pace.begin_share(len(workload.clusters), lambda blocks: None)  # which silences it
        super().__init__(run, workload, None, pace)
        self._steps_left = float(MOST_STEPS)
        #: The wave that had the last turn, unless its time slice is over.
        self._running: Wave | None = None

    def _choose(self, runnable: list[Group]) -> Group:
        ahead = [group for group in runnable if group.wave is self._running]
        # A proof that a loop is endless needs every group to have its turns.
        return super()._choose(ahead if ahead and not self._monitor.prover else runnable)

    def _take_turn(self, group: Group) -> None:
        start = self._run.clock
        self._running = group.wave
        super()._take_turn(group)
        self._steps_left -= (1 + self._run.clock - start) * (1 + len(group.warps) / _WARPS_PER_STEP)
        if self._steps_left < 0:
            raise _CutShort

    def _end_time_slice(self, group: Group) -> None:
        if group.polling_loops:  # it may be waiting, though it is never held
            self._running = None
        super()._end_time_slice(group)


def run_staggered(run: Run, start: Start) -> bool:
    """Run the clusters that `start` names, and any that they wait for. False if it is cut short."""
    clusters = np.arange(prod(run.launch.clusters))
    workload = whole_launch(run, clusters)
    cluster_size = prod(run.launch.cluster)
    resident = min(len(clusters), workload.resident_blocks // cluster_size)
    if start is Start.FIRST_ALONE:
        resident = 1
    elif start is Start.BACKWARDS:
        clusters[:resident] = np.arange(resident)[::-1]
    breaks = (*range(1, _LONE_CLUSTERS + 1), resident - 1, resident)
    scheduler = _StaggeredScheduler(run, workload._replace(breaks=breaks))
    left_out = (len(clusters) - resident) * cluster_size
    try:
        while scheduler.residency.unstarted_blocks > left_out and scheduler.run_wave():
            pass
    except _CutShort:
        return False
    return True
