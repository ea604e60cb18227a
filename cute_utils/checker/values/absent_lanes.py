"""Shuffles that read a lane which takes no part, as in a reduction by a warp that is not whole.

PTX leaves the value undefined, and an H100 gives 0. Kernels rely on that where 0 changes nothing:
in a sum, or in a maximum or a comparison with a value that is not negative. Any other such value
is undefined. So is one for which the absent lane should have passed on the values of other lanes,
as in a butterfly sum of 20 lanes, where lane 16 looks to lane 24 for the value of lane 8.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import cached_property

import numpy as np

from cute_utils.checker.values.taints import run_on
from cute_utils.simulator.arrays import Mask
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.programs import Program
from cute_utils.simulator.state.groups import LANES, UNSIGNED, Group, typed

_UNCHANGED_BY_ZERO = {"add", "or", "xor"}
_CHOOSING = {"max", "setp", "selp"}
#: These only move the bits of a value, or change its type, on the way to its use.
_CARRIERS = ("mov", "cvt", "shl", "shr", "prmt")


class AbsentLanes:
    """Judges the shuffles of one kernel."""

    def __init__(self, program: Program) -> None:
        self._steps = program.steps
        self._constants = program.constants
        #: By shuffle: the mnemonics of the steps that use its result.
        self._uses: dict[Step, set[str]] = {}

    def spoilt(self, group: Group, shuffle: Step) -> Mask | None:
        """By warp and lane: which of a shuffle's results are undefined. None if none is."""
        value = shuffle.reads[0]
        if value in shuffle.reads[1:]:
            return None
        results = run_on(group, shuffle, {value: np.ones((1, 1), np.uint32)})
        if not results:  # it waits for other lanes
            return None
        lanes: Mask = (results[0] == 0) & group.mask
        if not lanes.any():
            return None
        uses = self._uses_of(shuffle) - _UNCHANGED_BY_ZERO
        if uses <= _CHOOSING and ".idx" not in shuffle.spelling:
            is_negative = typed(group.regs[value], UNSIGNED[4]) >> 31 != 0
            lanes &= self._should_have_relayed(group, shuffle) | (is_negative & bool(uses))
        return lanes if lanes.any() else None

    def _should_have_relayed(self, group: Group, shuffle: Step) -> Mask:
        """By warp and lane: whether the source would by now hold the value of an active lane."""
        holds = group.mask
        for distance in self._earlier_distances(shuffle):
            holds = holds | holds[:, LANES[0] ^ distance]
        return holds[:, LANES[0] ^ self._distance(shuffle)] & bool(self._distance(shuffle))

    def _distance(self, step: Step) -> int:
        """The mask of a butterfly shuffle, if that is a literal. Otherwise 0."""
        if step.mnemonic != "shfl" or ".bfly" not in step.spelling:
            return 0
        literal = self._constants.get(step.reads[1])
        return 0 if literal is None else literal.item() & 31

    def _earlier_distances(self, shuffle: Step) -> set[int]:
        """Those of the butterfly shuffles that come before one, in the same reduction."""
        distances = set()
        seen = set()
        pending = shuffle.reads[:1]
        while pending:
            step = self._writers.get(pending.pop())
            if step is not None and step not in seen:
                seen.add(step)
                distances.add(self._distance(step))
                if step.mnemonic in (*_CARRIERS, *_UNCHANGED_BY_ZERO, "max"):
                    pending += step.reads
        return distances

    @cached_property
    def _writers(self) -> dict[int, Step]:
        """By register: the step that writes it, if only one does."""
        counts = Counter(register for step in self._steps for register in step.writes)
        return {each: step for step in self._steps for each in step.writes if counts[each] == 1}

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
