"""What is known about other clusters: a graph of snapshots of vector clocks.

A vector clock has columns only for the agents of its own cluster (see `clocks`). But a flag in
global memory can order two blocks of any clusters. So a warp that releases a flag leaves a
*snapshot* with it: a copy of its vector clock, labelled with its cluster. A warp that acquires the
flag keeps the snapshot beside its own clock.

Snapshots pile up: a counter that 1,000 blocks increment carries 1,000 of them. To merge them at
every step would take quadratic time, so they are only linked. A `Knowledge` is a node of that
graph, and stands for its own snapshots and those of all the nodes that it reaches. Say cluster 0
releases a flag, and cluster 1 acquires it and releases another, which cluster 2 acquires:

    cluster 2's warp keeps ─► {cluster 1: [4, 2]} ─► {cluster 0: [1, 1]}

To *flatten* a node is to merge all that it reaches into one clock for each cluster. That is done
only when a question cannot be answered without it, or when the graph has grown too deep.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from cute_utils.checker.order.arrays import Times, VectorClocks
from cute_utils.simulator.arrays import Indices, Mask

#: A node is collapsed beyond this depth, or somewhat later if it names many clusters.
_DEEPEST = 256
#: How many flattened nodes a `Flattener` remembers.
_MOST_FLATTENED = 64
#: A *hub* is a node to which this many link, as when all the blocks of a grid acquire one flag.
_LINKS_TO_A_HUB = 8


class ClocksByCluster(NamedTuple):
    """A vector clock for each of some clusters."""

    #: Their linear indices in the grid, in rising order.
    clusters: Indices
    #: Shape (clusters, columns).
    table: VectorClocks

    def knows(self, clusters: Indices, columns: Indices, times: Times) -> Mask:
        """For each i, whether the clock of `clusters[i]` has reached `times[i]` in `columns[i]`."""
        height, width = self.table.shape
        rows = np.minimum(np.searchsorted(self.clusters, clusters), height - 1)
        # A snapshot from before an agent was added has no column for it.
        is_here = (self.clusters[rows] == clusters) & (columns < width)
        known: Mask = is_here & (self.table[rows, np.minimum(columns, width - 1)] >= times)
        return known


class _Chain:
    """A sequence of nodes, each of which reaches the one before it and so knows at least as much.

    The union of two nodes of one chain is the later one, and needs no new node. That keeps the
    graph small when a warp polls one counter again and again.
    """

    last_position = 0


class Knowledge:
    """Some snapshots, and links to earlier nodes. What a node stands for never changes."""

    __slots__ = ("breadth", "chain", "clocks", "depth", "earlier", "links_to_it", "position")

    def __init__(self, *earlier: Knowledge | None, clocks: ClocksByCluster | None = None) -> None:
        self.earlier = [node for node in earlier if node]
        self.clocks = clocks
        #: The number of links in the longest path from this node.
        self.depth = 0
        #: The most clusters that one node on any such path has. A collapse costs at least this.
        self.breadth = len(clocks.clusters) if clocks else 0
        self.links_to_it = 0
        for node in self.earlier:
            node.links_to_it += 1
            if node.depth > _DEEPEST + 4 * node.breadth:
                node._collapse()
            self.depth = max(self.depth, node.depth + 1)
            self.breadth = max(self.breadth, node.breadth)
        #: The chain that this node is in, and where. It starts one of its own.
        self.chain = _Chain()
        self.position = 0

    def _collapse(self) -> None:
        """Replace the links with what they lead to, so that memory does not grow with a loop."""
        self.clocks = Flattener().flatten(self)
        self.earlier = []
        self.depth = 0
        self.breadth = len(self.clocks.clusters)


def union(one: Knowledge | None, other: Knowledge | None) -> Knowledge | None:
    """A node that knows all that two nodes know. None knows nothing."""
    if one is None:
        return other
    if other is None or other in one.earlier:
        return one
    if one.chain is other.chain:
        return one if one.position >= other.position else other
    joined = Knowledge(one, other)
    if one.position == one.chain.last_position:  # the new node can extend that chain
        joined.chain = one.chain
        joined.position = one.position + 1
        joined.chain.last_position = joined.position
    return joined


class Flattener:
    """Flattens nodes. It remembers its latest results, since a new node often links to those."""

    def __init__(self) -> None:
        #: By node, the least recently used first: what it was flattened to.
        self._results: dict[Knowledge, ClocksByCluster] = {}

    def flatten(self, start: Knowledge, *, seeks_hub: bool = True) -> ClocksByCluster:
        """For each cluster, the element-wise maximum of the snapshots that a node reaches.

        With `seeks_hub`, the nearest hub on the way is flattened and remembered too.
        """
        result = self._results.pop(start, None) or _maximum(self._parts(start, seeks_hub))
        self._results[start] = result
        if len(self._results) > _MOST_FLATTENED:
            del self._results[next(iter(self._results))]
        return result

    def _parts(self, start: Knowledge, seeks_hub: bool) -> list[ClocksByCluster]:
        """Clocks that together know all that a node does."""
        parts = []
        #: By chain: the position of the latest of its nodes that has been taken whole.
        covered: dict[_Chain, int] = {}
        pending = [start]
        seen = {start}
        for node in pending:  # it grows, and the nearest come first
            if covered.get(node.chain, -1) >= node.position:
                continue
            is_hub = seeks_hub and node is not start and node.links_to_it >= _LINKS_TO_A_HUB
            if is_hub or node in self._results:
                seeks_hub &= not is_hub
                covered[node.chain] = node.position
                parts.append(self.flatten(node, seeks_hub=False))
                continue
            if node.clocks:
                parts.append(node.clocks)
            for each in node.earlier:
                if each not in seen:
                    seen.add(each)
                    pending.append(each)
        return parts


def _maximum(parts: list[ClocksByCluster]) -> ClocksByCluster:
    """The element-wise maximum. A clock from before its cluster gained agents is the shorter."""
    by_width = defaultdict[int, list[ClocksByCluster]](list)
    for part in parts:
        by_width[part.table.shape[1]].append(part)
    clusters = np.concatenate([part.clusters for some in by_width.values() for part in some])
    table = np.zeros((len(clusters), max(by_width)), parts[0].table.dtype)
    first_row = 0
    for width, some in by_width.items():
        rows = np.concatenate([part.table for part in some])
        table[first_row : first_row + len(rows), :width] = rows
        first_row += len(rows)
    rising = np.argsort(clusters, kind="stable")
    starts = np.flatnonzero(np.diff(clusters[rising], prepend=-1))
    return ClocksByCluster(clusters[rising[starts]], np.maximum.reduceat(table[rising], starts))
