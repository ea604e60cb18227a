"""A bulk reduction that several threads issue, where one was meant to.

Each thread that runs a bulk copy issues a whole one. Two plain copies to one place are a race. Two
reductions are atomic, and so are not, but then the same bytes are added twice. That is a finding if
one line reduces from one source to one destination twice, and nothing orders the two.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cute_utils.checker.findings import Findings
from cute_utils.checker.order.clocks import Clocks
from cute_utils.checker.order.wording import MANY_ISSUERS
from cute_utils.simulator.observer import Copies
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.state.memory import Region

#: The reductions that give the same when they are done twice.
_IDEMPOTENT = ("min", "max", "and", "or")


class _Sum(NamedTuple):
    """One thread's reduction. `time` is its warp's."""

    region: Region
    start: int
    thread: int
    time: int


class RepeatedSums:
    """Follows the bulk reductions of one wave."""

    def __init__(self, clocks: Clocks, findings: Findings) -> None:
        self._clocks = clocks
        self._findings = findings
        #: By step and by the offset of its source in the wave's shared memory: the latest.
        self._latest: dict[tuple[Step, int], _Sum] = {}

    def check(self, issued: Copies) -> None:
        """Check the reductions of one instruction."""
        if issued.copies[0].operation in _IDEMPOTENT:
            return
        repeaters = []
        for thread, copy in zip(issued.group.threads[issued.lanes], issued.copies, strict=True):
            target = copy.destination
            if not len(target.region.data):  # it is outside its tensor
                continue
            new = _Sum(target.region, target.start, thread, self._clocks.now[thread >> 5])
            old = self._latest.get((issued.step, copy.source.start))
            self._latest[issued.step, copy.source.start] = new
            if old and self._repeats(new, old):
                repeaters.append(thread)
                source = copy.source.start
        if repeaters:
            wave = self._clocks.wave
            text = (
                f"reduces {wave.name_at(source)} by {issued.unit} into a place where another "
                "thread's run of this line reduces it too"
            )
            fault = wave.fault("race", issued.step.place, np.array(repeaters), text)
            self._findings.add_fault(fault, advice=MANY_ISSUERS)

    def _repeats(self, new: _Sum, old: _Sum) -> bool:
        if new.region is not old.region or new.start != old.start or new.thread == old.thread:
            return False
        clocks = self._clocks
        agents = clocks.agent_of[[old.thread >> 5]]
        return not clocks.knows(np.array([new.thread >> 5]), agents, np.array([old.time]))[0]
