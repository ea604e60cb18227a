"""What clocks have learned through flags, beside what their columns hold (see `clocks`).

It is a `Knowledge` (see `snapshots`) for each clock and each *topic*. A topic is a plane of the
clocks, and for what a relaxed read has seen, the scope of the fence that must still follow.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cute_utils.checker.order.agents import Agents
from cute_utils.checker.order.arrays import AgentNumbers, ClockRows, Times
from cute_utils.checker.order.snapshots import Flattener, Knowledge, union
from cute_utils.simulator.arrays import Mask


class Topic(NamedTuple):
    """What some knowledge is about."""

    plane: int
    #: If it does not count until a fence has acquired it: the least scope of that fence.
    awaited_scope: int | None = None


class Learned:
    """All that one wave's clocks have learned. For most kernels it stays empty, and so false."""

    def __init__(self, agents: Agents) -> None:
        self._agents = agents
        #: By topic, and then by the row of a clock.
        self._tables: dict[Topic, dict[int, Knowledge]] = {}
        self._flattener = Flattener()

    def __bool__(self) -> bool:
        return bool(self._tables)

    def get(self, row: int, plane: int) -> Knowledge | None:
        """What one clock has learned of one plane."""
        return self._tables.get(Topic(plane), {}).get(row)

    def add(self, row: int, topic: Topic, knowledge: Knowledge | None) -> None:
        """Add to what one clock has learned. None adds nothing."""
        if knowledge is not None:
            table = self._tables.setdefault(topic, {})
            table[row] = union(table.get(row), knowledge) or knowledge

    def merge(self, targets: ClockRows, sources: ClockRows) -> None:
        """The clock `targets[i]` learns all that `sources[i]` has learned."""
        for topic, table in self._tables.items():
            for target, source in zip(targets.tolist(), sources.tolist(), strict=True):
                if source in table:
                    self.add(target, topic, table[source])

    def forget(self, rows: ClockRows) -> None:
        """These clocks have learned nothing."""
        for table in self._tables.values():
            for row in rows.tolist():
                table.pop(row, None)

    def copy_plane(self, rows: ClockRows, source: int, target: int) -> None:
        """For each of these clocks, what it has learned of one plane now holds for another."""
        table = self._tables.get(Topic(source))
        if table:
            copied = {row: table[row] for row in rows.tolist() if row in table}
            self._tables.setdefault(Topic(target), {}).update(copied)

    def acquire_seen(self, rows: ClockRows, scope: int) -> None:
        """A fence of this scope acquires what relaxed reads have seen before it."""
        for (plane, awaited_scope), table in list(self._tables.items()):
            if awaited_scope is not None and awaited_scope <= scope:
                for row in rows.tolist():
                    self.add(row, Topic(plane), table.pop(row, None))

    def any_of(self, rows: ClockRows, plane: int) -> Mask:
        """Whether each of these clocks has learned anything of a plane."""
        return np.isin(rows, list(self._tables.get(Topic(plane), ())))

    def knows(self, rows: ClockRows, agents: AgentNumbers, times: Times, plane: int) -> Mask:
        """For each i, whether `rows[i]` has learned `(agents[i], times[i])` in a plane."""
        known = self.any_of(rows, plane)
        asked = np.flatnonzero(known)
        if asked.size:
            table = self._tables[Topic(plane)]
            asked = asked[np.argsort(rows[asked], kind="stable")]
            clusters = self._agents.cluster[agents]
            columns = self._agents.column[agents]
            for some in np.split(asked, np.flatnonzero(np.diff(rows[asked])) + 1):
                clocks = self._flattener.flatten(table[int(rows[some[0]])])
                known[some] = clocks.knows(clusters[some], columns[some], times[some])
        return known
