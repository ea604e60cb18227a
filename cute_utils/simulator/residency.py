"""Which of a launch's blocks are running, and when there is room for more.

A *wave* is a batch of whole clusters that the simulator runs together. A card holds only so many
blocks at a time, and each running block takes one of those places, which we call its *seat*. The
seat decides the block's `%smid`. A new wave gets only seats that are free, so a kernel that needs
more blocks at once than a card holds hangs here, as it does there.

The waves of a launch that has several are *separate*: the order of one wave's steps depends on the
seed and on memory, but not on the order in earlier waves. So `parallel/` can run them at once.

With cluster launch control, a running cluster may cancel one that has not started. A small grid
would start whole, and no cancellation would ever succeed. So for such a kernel the seed lets only a
quarter to a half of the clusters start. It also refuses some of the last cancellations, and the
clusters that they leave start in a later wave.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from cute_utils.simulator.arrays import Indices
from cute_utils.simulator.pace import Pace
from cute_utils.simulator.state.launches import Run
from cute_utils.simulator.state.waves import Wave

#: Blocks run in batches, called waves, of about this many threads. The registers of one instruction
#: then stay in the CPU's cache.
_WAVE_THREADS = 2**15
#: A wave is smaller if its threads would have more local memory than this.
_WAVE_LOCAL_BYTES = 2**26
#: It is also smaller if its blocks would have more shared memory than this, down to so many blocks.
_WAVE_SHARED_BYTES = 2**22
_LEAST_WAVE_BLOCKS = 32
#: The chance that a cancellation fails although a few clusters have not started.
_REFUSAL_CHANCE = 0.25


class Workload(NamedTuple):
    """What to run of a launch, and how much of it at a time."""

    #: The linear indices of the clusters to run, in the order in which they start.
    clusters: Indices | range
    #: The most blocks in a wave. A cluster that is larger still makes one wave.
    wave_blocks: int
    #: The number of seats: how many of this kernel's blocks a card holds at a time.
    resident_blocks: int
    #: If the waves are separate, the number from which each gets its own seed.
    seed: int | None = None
    #: Positions in `clusters` at which a new wave begins, even if the one before has room.
    breaks: tuple[int, ...] = ()


def whole_launch(run: Run, clusters: Indices | range) -> Workload:
    """The workload of these clusters, in waves of the size that runs fastest."""
    block_warps = -(-prod(run.launch.block) // 32)
    block_threads = 32 * block_warps
    per_multiprocessor = run.gpu.resident_blocks(block_threads, run.shared_bytes)
    wave_threads = min(_WAVE_THREADS, _WAVE_LOCAL_BYTES // max(run.program.local_bytes, 1))
    by_shared_memory = max(_WAVE_SHARED_BYTES // max(run.shared_end, 1), _LEAST_WAVE_BLOCKS)
    return Workload(
        clusters,
        wave_blocks=min(wave_threads // block_threads, by_shared_memory),
        resident_blocks=run.gpu.multiprocessors * per_multiprocessor,
    )


def separated(workload: Workload, run: Run) -> Workload:
    """A workload with separate waves, if it has several and no cluster can cancel another."""
    cluster_size = prod(run.launch.cluster)
    room = min(max(workload.wave_blocks, cluster_size), workload.resident_blocks)
    has_several = cluster_size <= room < len(workload.clusters) * cluster_size
    if not has_several or "clusterlaunchcontrol" in run.program.mnemonics:
        return workload
    _ = run.junk  # It is chosen now, or it would depend on which wave needs it first.
    return workload._replace(seed=hash(run.random.getstate()[1]) % 2**63)


class Residency:
    """Starts and ends the waves of one launch."""

    def __init__(self, run: Run, workload: Workload, pace: Pace) -> None:
        self._run = run
        self._pace = pace
        self._cluster_size = prod(run.launch.cluster)
        self._started_clusters = 0
        self.workload = workload
        #: The waves that have started and not ended.
        self.waves: list[Wave] = []
        run.cancel_cluster = self._cancel_cluster

    @property
    def unstarted_blocks(self) -> int:
        """How many blocks have not started yet."""
        return (len(self.workload.clusters) - self._started_clusters) * self._cluster_size

    @property
    def remaining(self) -> Workload:
        """The workload without the clusters that have started."""
        return self.workload._replace(clusters=self.workload.clusters[self._started_clusters :])

    @property
    def wave_blocks(self) -> int:
        """The blocks of a full wave that starts when no other is running."""
        most_blocks = max(self.workload.wave_blocks, self._cluster_size)
        seats = min(most_blocks, self.workload.resident_blocks)
        return seats - seats % self._cluster_size

    @property
    def separate_waves_left(self) -> int:
        """How many separate waves the unstarted blocks make, unless one waits for the next."""
        return 0 if self.workload.seed is None else -(-self.unstarted_blocks // self.wave_blocks)

    def skip_wave(self) -> None:
        """Count the clusters of the next separate wave as started."""
        self._started_clusters += min(self.wave_blocks, self.unstarted_blocks) // self._cluster_size

    def start_wave(self) -> Wave | None:
        """The next wave, or None if no cluster is left or there is no room for one."""
        is_free = np.ones(self.workload.resident_blocks, bool)
        for running in self.waves:
            is_free[running.seats[running.running_blocks()]] = False
        most_blocks = max(self.workload.wave_blocks, self._cluster_size)
        seats = np.flatnonzero(is_free)[:most_blocks]
        unstarted = self.workload.clusters[self._started_clusters :]
        count = len(seats) // self._cluster_size
        for position in self.workload.breaks:
            if position > self._started_clusters:
                count = min(count, position - self._started_clusters)
        if "clusterlaunchcontrol" in self._run.program.mnemonics:
            fewest, most = (-(-len(unstarted) // share) for share in (4, 2))
            count = min(count, self._run.random.randint(fewest, most))
        clusters = np.asarray(unstarted[:count])
        if not clusters.size:
            return None
        wave = Wave(self._run, clusters, seats[: len(clusters) * self._cluster_size])
        self.waves.append(wave)
        self._started_clusters += len(clusters)
        self._pace.wave_begin(wave.blocks)
        if self._run.observer:
            self._run.observer.wave_begin(wave)
        return wave

    def _cancel_cluster(self, wave: Wave) -> int | None:
        """Take the next cluster that has not started, so that one of `wave` can do its work."""
        unstarted = self.workload.clusters[self._started_clusters :]
        if not len(unstarted):
            return None
        if len(unstarted) <= len(wave.clusters) and self._run.random.random() < _REFUSAL_CHANCE:
            return None
        self._started_clusters += 1
        self._pace.wave_begin(self._cluster_size)
        self._pace.wave_end(self._cluster_size)
        return int(unstarted[0])

    def end_wave(self, wave: Wave) -> None:
        """Finish the asynchronous work of a wave whose threads have all exited, and free it."""
        for work in [work for work in self._run.in_flight if work.wave is wave]:
            work.land()
        if self._run.observer:
            self._run.observer.wave_end(wave)
        self.waves.remove(wave)
        self._pace.wave_end(wave.blocks)
        wave.close()
