"""Shuffles that read a lane which takes no part, as in a reduction by a warp that is not whole.

PTX leaves the value undefined, and an H100 gives 0. Kernels rely on that where 0 changes nothing:
in a sum, or in a maximum with a value that is not negative. Any other such value is undefined.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

import numpy as np

from cute_utils.checker.values.taints import run_on
from cute_utils.simulator.arrays import Mask
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.programs import Program
from cute_utils.simulator.state.groups import UNSIGNED, Group, typed

_UNCHANGED_BY_ZERO = {"add", "or", "xor"}
#: These only move a value, or change its type, on the way to its use.
_CARRIERS = ("mov", "cvt")


class AbsentLanes:
    """Judges the shuffles of one kernel."""

    def __init__(self, program: Program) -> None:
        self._steps = program.steps
        #: By shuffle: the mnemonics of the steps that use its result.
        self._uses: dict[Step, set[str]] = {}

    def spoilt(self, group: Group, shuffle: Step) -> Mask | None:
        """By warp and lane: which of a shuffle's results are undefined. None if none is."""
        uses = self._uses_of(shuffle) - _UNCHANGED_BY_ZERO
        value = shuffle.reads[0]
        if not uses or value in shuffle.reads[1:]:
            return None
        results = run_on(group, shuffle, {value: np.ones((1, 1), np.uint32)})
        if not results:  # it waits for other lanes
            return None
        lanes: Mask = (results[0] == 0) & group.mask
        if uses == {"max"}:
            lanes &= typed(group.regs[value], UNSIGNED[4]) >> 31 != 0
        return lanes if lanes.any() else None

    @cached_property
    def _readers(self) -> dict[int, list[Step]]:
        readers = defaultdict(list)
        for step in self._steps:
            for register in step.reads:
                readers[register].append(step)
        return readers

    def _uses_of(self, shuffle: Step) -> set[str]:
        if shuffle not in self._uses:
            uses = self._uses[shuffle] = set()
            seen = set()
            pending = shuffle.writes[:1]
            while pending:
                for step in self._readers.get(pending.pop(), ()):
                    if step.mnemonic not in _CARRIERS and not step.is_aside:
                        uses.add(step.mnemonic)
                    elif step not in seen and not step.is_aside:
                        seen.add(step)
                        pending += step.writes
        return self._uses[shuffle]
