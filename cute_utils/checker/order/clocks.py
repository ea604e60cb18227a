"""Vector clocks, which say whether one access to memory happens before another.

Terms
-----
A *wave* is a set of whole clusters that the simulator runs together, and one `Clocks` serves one
wave. Warps and blocks are numbered from 0 within the wave. A launch without clusters has clusters
of one block. Most methods take arrays, and do the same for each element.

An *agent* is anything that makes accesses, and each agent counts its own logical *time* from 1:

    the agent                                its time is
    a warp (not a single thread)             1 more after each fence, release or `converge` of it
    the WGMMAs of one warpgroup              n for its nth WGMMA
    the copies that signal one mbarrier      n for those that the mbarrier's nth phase waits for

This module keeps the warps' times. `multiplies` and `mbarriers` keep those of the other two kinds.

An *epoch* is the pair (agent, time) with which an access is recorded.

A *vector clock* has one *column* for each agent of one cluster. If the column of agent A holds t,
then all that A did up to and including its time t happens before whatever the clock's owner does
next. The clock then *knows* the epoch (A, t). Each warp owns a clock. So does each barrier, to
carry knowledge from the warps that arrive to the warps that pass. Every clock is one *row* of
`Clocks.table`.

To *release* is to merge a warp's clock, and its own present time, into a barrier's clock. To
*acquire* is to merge a barrier's clock into a warp's. To merge is to take the element-wise maximum.

An example
----------
A block has two warps, so each clock is [time of warp 0, time of warp 1].

    event                            times of     clock of   clock of   clock of
                                     the warps    warp 0     warp 1     the barrier
    warp 0 stores x, at epoch (0, 1)   1, 1       [0, 0]     [0, 0]     [0, 0]
    warp 0 arrives: `release`          2, 1       [0, 0]     [0, 0]     [1, 0]
    warp 1 arrives: `release`          2, 2       [0, 0]     [0, 0]     [1, 1]
    both warps pass: `acquire`         2, 2       [1, 1]     [1, 1]     [1, 1]
    warp 0 stores y, at epoch (0, 2)   2, 2       [1, 1]     [1, 1]     [1, 1]

Now warp 1 loads both, and its clock holds 1 for warp 0. It knows the epoch of x, since 1 >= 1, so
that load is ordered. It does not know the epoch of y, since 1 < 2, so that load is a race.

A warp's own column lags behind its present time, as [0, 0] in the first line shows. That is because
its lanes run independently: lane 3's store is ordered before lane 5's load only once the lanes have
met, at a barrier or in `converge`. That one lane's own accesses are in order is left to `races`.

Planes
------
Some accesses need a fence as well as an order. So each clock is really several vectors, its
*planes*, which are described below. The example shows the plane `ORDERED`. A fence copies a warp's
`ORDERED` plane into another plane. Release and acquire merge all planes, each into its like. So if
warp 0 stores, runs a proxy fence, and then meets warp 1 at a barrier, warp 1's `PROXY_FENCED` plane
knows the store, and warp 1 may have TMA read what was stored. Most kernels need few of the planes,
and the table gains each one when it is first used.

Other clusters
--------------
Barriers never reach beyond a cluster, so a clock needs no columns for other clusters. But a flag in
global memory, which one warp writes with a release and another reads with an acquire, can order any
two warps. The writer leaves a `snapshot` of its clock with the flag, and the reader learns it.
What a clock has learned in that way is kept beside it (see `learned` and `snapshots`), and
travels with it through release and acquire. It is read only when the columns do not know an epoch.
"""

from __future__ import annotations

import numpy as np

from cute_utils.checker.order.agents import NOT_A_WARP, Agents
from cute_utils.checker.order.arrays import AgentNumbers, ClockRows, Times, VectorClocks, grown
from cute_utils.checker.order.epochs import IN_FLIGHT
from cute_utils.checker.order.learned import Learned
from cute_utils.checker.order.snapshots import ClocksByCluster, Knowledge
from cute_utils.errors import UnsupportedError
from cute_utils.simulator.arrays import Indices, LaneBits, Mask
from cute_utils.simulator.state.waves import Wave

#: The plane of plain happens-before: each agent's latest time that is known to be over.
ORDERED = 0
#: Each warp's latest time that a `fence.proxy.async` is known to have followed. TMA and WGMMA are
#: sure to see a thread's store to shared memory only after such a fence. A WGMMA needs no fence, so
#: the columns of WGMMAs have another use here: they hold the latest one known to have been issued.
PROXY_FENCED = 1
#: Each agent's latest time that a fence of scope `gpu` or `sys` is known to have followed. Only
#: this plane is passed to other clusters through a flag.
GPU_FENCED = 2
#: As `PROXY_FENCED`, for stores to global memory.
GLOBAL_PROXY_FENCED = 3
#: Each warp's latest time that the release of tensor maps is known to have followed.
MAP_RELEASED = 4
#: As `ORDERED`, but without what only a relaxed arrival has passed on. `publication` explains this
#: plane and the three after it.
RELEASED = 5
SETTLED = 6
CLUSTER_FENCED = 7
CLUSTER_ACQUIRED = 8

#: A warp's time must stay below the times that epochs reserve for unfinished asynchronous work.
_TIME_LIMIT = IN_FLIGHT - 1


class Clocks:
    """All the vector clocks of one wave, and the present time of each of its warps.

    Args:
        wave: The wave.
        agents: The list of the whole launch's agents, to which this wave's are added.
        has_relaxed_arrivals: Whether some arrival publishes no store, which needs `RELEASED`.
    """

    def __init__(self, wave: Wave, agents: Agents, has_relaxed_arrivals: bool) -> None:
        self.wave = wave
        self.agents = agents
        warps = np.arange(wave.warps)
        warps_per_cluster = wave.cluster_size * wave.block_warps

        #: Shape (warps,). The linear index in the grid of each warp's cluster.
        self.cluster_of = wave.clusters[warps // warps_per_cluster]
        #: Shape (warps,). Each warp's column in the clocks of its cluster.
        self.column_of = warps % warps_per_cluster
        blocks_in_grid = wave.block_indices[wave.block_of]
        #: Shape (warps,). Each warp's number as an agent, which is unique in the whole launch.
        self.agent_of = agents.add(
            self.cluster_of, blocks_in_grid, self.column_of, wave.warp_in_block
        )
        #: Shape (warps,). Each warp's present time, which goes into the epochs of its accesses.
        self.now = np.ones(wave.warps, np.int32)

        #: Shape (rows, planes, columns). Row w is the clock of warp w, so a warp's number serves as
        #: its row. `new_rows` hands out the rows after those. In each row the first columns are the
        #: warps of that row's own cluster, and `new_agents` hands out the columns after those.
        self.table = np.zeros((wave.warps, 2, warps_per_cluster), np.int32)
        #: By plane: its index in the table. For these two, that is their own number.
        self._plane_indices = {ORDERED: 0, PROXY_FENCED: 1}
        if has_relaxed_arrivals:
            self._index_of(RELEASED)
        #: What the clocks have learned through flags.
        self.learned = Learned(agents)
        #: Shape (warps,). The lanes for which their warp's clock knows too much (see `lanes`).
        self.lagging: LaneBits = np.zeros(wave.warps, np.uint32)

        #: The rows that have been handed out. The table may have spare ones after them.
        self._rows_used = wave.warps
        #: Shape (clusters,). The columns that each cluster uses. The table has the most of any.
        self._columns_used = np.full(len(wave.clusters), warps_per_cluster)
        #: The calls of `advance` so far. No warp's time is more than 1 above this.
        self._advances = 0
        #: By (warp, plane): what `snapshot` was last given, and the snapshot made of it.
        self._last_snapshots: dict[tuple[int, int], tuple[bytes, Knowledge | None, Knowledge]] = {}

    def new_rows(self, count: int) -> ClockRows:
        """Add clocks that know nothing yet, such as those of barriers, and give their rows."""
        first = self._rows_used
        self._rows_used += count
        self.table = grown(self.table, self._rows_used)
        return np.arange(first, self._rows_used)

    def new_agents(self, blocks: Indices) -> AgentNumbers:
        """Add an agent that is not a warp to each of these blocks, and give the agents' numbers.

        `blocks` is sorted, and may name a block several times. Each new agent takes the next free
        column of its cluster.
        """
        wave = self.wave
        clusters = blocks // wave.cluster_size
        # Number the new agents of each cluster from 0: clusters [0, 0, 1] give [0, 1, 0].
        rank_in_cluster = np.arange(len(blocks)) - np.searchsorted(clusters, clusters)
        columns = self._columns_used[clusters] + rank_in_cluster
        self._columns_used += np.bincount(clusters, minlength=len(self._columns_used))
        missing_columns = self._columns_used.max() - self.table.shape[2]
        if missing_columns > 0:
            self.table = np.pad(self.table, [(0, 0), (0, 0), (0, missing_columns)])
        blocks_in_grid = wave.block_indices[blocks]
        return self.agents.add(wave.clusters[clusters], blocks_in_grid, columns, NOT_A_WARP)

    def has_plane(self, plane: int) -> bool:
        """Whether a plane has been used. Until then it knows nothing."""
        return plane in self._plane_indices

    def converge(self, warps: Indices) -> None:
        """The lanes of each warp meet, as at `sync_warp`, and learn what the other lanes did."""
        self.table[warps, ORDERED, self.column_of[warps]] = self.now[warps]
        self.converge_in_part(warps)

    def converge_in_part(self, warps: Indices) -> None:
        """Some lanes of each warp meet. What they learn of each other is kept by `meetings`."""
        self.lagging[warps] = 0
        self._release_own_time(warps)
        self.advance(warps)

    def fence(self, warps: Indices, plane: int) -> None:
        """Each warp runs a fence: all that it knows or has done so far is entered in `plane`."""
        self._release_own_time(warps)
        if plane in (PROXY_FENCED, GLOBAL_PROXY_FENCED, MAP_RELEASED):
            self.learned.copy_plane(warps, ORDERED, plane)
        self.enter(warps, plane)

    def enter(
        self, warps: Indices, plane: int, columns: Mask | bool = True, source: int = ORDERED
    ) -> None:
        """Merge one plane of each warp's clock into another, in the columns of a mask."""
        index = self._index_of(plane)
        covered = self._clocks_with_own_time(warps)[:, self._plane_indices[source]]
        self.table[warps, index] = np.maximum(self.table[warps, index], covered * columns)
        self.advance(warps)

    def release(self, warps: Indices, targets: ClockRows, is_relaxed: bool = False) -> None:
        """Merge all that `warps[i]` knows or has done so far into the clock `targets[i]`."""
        if not is_relaxed:
            self._release_own_time(warps)
        self._merge(targets, warps, self._clocks_with_own_time(warps))
        self.advance(warps)

    def acquire(self, targets: ClockRows, sources: ClockRows) -> None:
        """Merge the clock `sources[i]` into the clock `targets[i]`, which is usually a warp's."""
        self._merge(targets, sources, self.table.take(sources, axis=0))

    def merge_saved(self, rows: ClockRows, saved: VectorClocks) -> None:
        """Merge copies of clocks into distinct rows. The table may have grown since the copy."""
        _, planes, columns = saved.shape
        self.table[rows, :planes, :columns] = np.maximum(self.table[rows, :planes, :columns], saved)

    def reset(self, rows: ClockRows) -> None:
        """Make these clocks know nothing, as a barrier's does at the start of each round."""
        self.table[rows] = 0
        self.learned.forget(rows)

    def snapshot(self, warp: int, plane: int, learned: Knowledge | None) -> Knowledge | None:
        """For a flag: a copy of one plane of a warp's clock, with something that it has learned.

        While both stay the same, so does the object that is returned. So a warp that spins on a
        lock does not leave a new snapshot with the lock at each try.
        """
        if not self.has_plane(plane):
            return learned
        vector = self.table[warp, self._plane_indices[plane]]
        if not vector.any():
            return learned
        last = self._last_snapshots.get((warp, plane))
        if last is None or last[0] != vector.tobytes() or last[1] is not learned:
            own = ClocksByCluster(self.cluster_of[warp : warp + 1], vector[None].copy())
            last = (vector.tobytes(), learned, Knowledge(learned, clocks=own))
            self._last_snapshots[warp, plane] = last
        return last[2]

    def knows(
        self,
        rows: ClockRows,
        agents: AgentNumbers,
        times: Times,
        clusters: Indices | None = None,
        plane: int = ORDERED,
    ) -> Mask:
        """For each i, whether a plane of the clock `rows[i]` knows `(agents[i], times[i])`.

        If an agent may be of another cluster than the clock, as for an epoch in global memory,
        `clusters[i]` must give the clock's cluster by its linear index in the grid.
        """
        columns = self.agents.column.take(agents)
        _, planes, width = self.table.shape
        index = self._plane_indices.get(plane)
        if index is None:
            known = np.zeros(len(rows), bool)
        elif clusters is None:
            # This is table[rows, index, columns], in a form that NumPy runs faster.
            known_times = self.table.reshape(-1)[index * width :].take(
                rows * (planes * width) + columns
            )
            known = known_times >= times
        else:
            # The column of another cluster's agent means nothing in this clock, and may even be
            # past its end. Some column is read all the same, and the answer is then discarded.
            known_times = self.table[rows, index, np.minimum(columns, width - 1)]
            known = (known_times >= times) & (self.agents.cluster[agents] == clusters)
        if self.learned and not known.all():
            asked = np.flatnonzero(~known)
            known[asked] = self.learned.knows(rows[asked], agents[asked], times[asked], plane)
        return known

    def _index_of(self, plane: int) -> int:
        """A plane's index in the table, which gains that plane if it lacks it."""
        if plane not in self._plane_indices:
            self._plane_indices[plane] = self.table.shape[1]
            self.table = np.pad(self.table, [(0, 0), (0, 1), (0, 0)])
        return self._plane_indices[plane]

    def _release_own_time(self, warps: Indices) -> None:
        index = self._plane_indices.get(RELEASED)
        if index is not None:
            self.table[warps, index, self.column_of[warps]] = self.now[warps]

    def advance(self, warps: Indices) -> None:
        """Add 1 to these warps' times, so that what was just passed on omits their next access."""
        self.now[warps] += 1
        self._advances += 1
        # The first test is cheap, and nearly always spares the search for the largest time.
        if self._advances >= _TIME_LIMIT and self.now.max() >= _TIME_LIMIT:
            raise UnsupportedError(
                f"A warp that synchronises over {IN_FLIGHT} times is not checked."
            )

    def _clocks_with_own_time(self, warps: Indices) -> VectorClocks:
        """Copies of these warps' clocks, each with the warp's present time in its own column.

        So one lane that arrives or fences does so for the accesses of its whole warp. That is
        looser than the PTX manual, but NVIDIA's own pipelines rely on it.
        """
        copies = self.table.take(warps, axis=0)
        copies[np.arange(len(warps)), ORDERED, self.column_of[warps]] = self.now[warps]
        return copies

    def _merge(self, targets: ClockRows, sources: ClockRows, clocks: VectorClocks) -> None:
        """Merge `clocks[i]`, and what the row `sources[i]` has learned, into `targets[i]`."""
        self.learned.merge(targets, sources)
        # A target may occur several times, as when many warps arrive at one barrier. An indexed
        # assignment would keep only one of its clocks, so those are merged with each other first.
        targets_are_increasing = (targets[1:] > targets[:-1]).all()
        if not targets_are_increasing:
            by_target = np.argsort(targets, kind="stable")
            rising = targets[by_target]
            run_starts = np.flatnonzero(np.append(True, rising[1:] != rising[:-1]))
            clocks = _maxima_of_runs(clocks, by_target, run_starts)
            targets = rising[run_starts]
        self.table[targets] = np.maximum(self.table.take(targets, axis=0), clocks)


def _maxima_of_runs(clocks: VectorClocks, order: Indices, starts: Indices) -> VectorClocks:
    """Merge each run of `clocks[order]`. Runs of one length, as are usual, need no `reduceat`."""
    length = len(order) // len(starts)
    merged: VectorClocks
    if np.array_equal(starts, np.arange(0, len(order), length)) and len(order) % length == 0:
        merged = clocks.take(order.reshape(-1, length).T, axis=0).max(axis=0)
    else:
        merged = np.maximum.reduceat(clocks[order], starts)
    return merged
