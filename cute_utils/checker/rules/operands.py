"""Two rules on a WGMMA's *operand registers*: its accumulator, and A if that is in registers.

1. A `wgmma.fence` comes before a warp's first WGMMA, and between a write to an operand register and
   the WGMMA that reads it. It also comes between a read of an accumulator and the WGMMA that writes
   it again. A WGMMA that only adds to the last one's accumulator needs none.
2. No instruction writes an operand register until a `wait_group` has covered the WGMMA.

`values.accumulators` has the third rule, on reading an accumulator too soon.

LLVM moves arithmetic across a fence as it likes, so where that stands in the PTX says nothing of
the kernel's text. Rule 1 therefore looks at a value's *source*, which cannot move: the load or the
earlier WGMMA from which it is computed. A constant can move, so it counts as a source only if it is
set between two runs of one WGMMA. A read counts only if there is no fence at all between the WGMMAs
before and after it. Both rules pass over a `mov` from one register to another, for which ptxas
gives the two names one register.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import count
from typing import NamedTuple

import numpy as np

from cute_utils.checker.findings import Findings, from_fault
from cute_utils.checker.values.accumulators import missing_wait
from cute_utils.simulator.arrays import Counts, Indices
from cute_utils.simulator.observer import Multiply
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.programs import Program
from cute_utils.simulator.state.groups import Group
from cute_utils.simulator.state.waves import Wave

#: The operand registers A, or the accumulator, of some WGMMA.
_Registers = frozenset[int]


class _Readers(NamedTuple):
    """The latest WGMMA of each warp to use some registers. The arrays have shape (warps,)."""

    #: Its commit group, numbered from 1, or 0 for none.
    commit_groups: Counts
    pcs: Indices


class _WaveState:
    """What is kept of one wave. The arrays have shape (warps,)."""

    def __init__(self, wave: Wave) -> None:
        #: The *tick* counts the steps that are watched. The tick of each warp's last fence, or 0.
        self.fenced_at = np.zeros(wave.warps, np.int64)
        #: By source or WGMMA: the tick at which each warp last ran that step, or 0.
        self.ran_at: dict[Step, Counts] = defaultdict(lambda: np.zeros(wave.warps, np.int64))
        #: How many of its commit groups each warp has waited for.
        self.finished = np.zeros(wave.warps, np.int64)
        #: The registers that some warp's WGMMA may still use.
        self.readers: dict[_Registers, _Readers] = {}


class Operands:
    """Checks both rules in one launch."""

    def __init__(self, program: Program, findings: Findings) -> None:
        steps = program.steps
        self._steps = steps
        self._flow = program.flow
        self._constants = program.constants
        self._ticks = count(1)
        self._findings = findings
        self._states: dict[Wave, _WaveState] = {}
        multiplies = [pc for pc, step in enumerate(steps) if _is_multiply(step)]
        #: By pc: the steps that can come just before it.
        self._previous: dict[int, list[int]] = defaultdict(list)
        for pc, step in enumerate(steps if multiplies else ()):
            for following in step.successors(pc):
                self._previous[following].append(pc)
        #: By a WGMMA's pc: its accumulator and its A. And for each of the two, the sources that
        #: reach it by some path with no fence.
        self._operands = {pc: _operands_of(steps[pc]) for pc in multiplies}
        self._sources = {
            pc: [self._unfenced_sources(pc, each) for each in self._operands[pc]]
            for pc in multiplies
        }
        self._all_sources = set().union(*(each for both in self._sources.values() for each in both))
        #: By a WGMMA's pc: each earlier WGMMA and read of its accumulator, with no fence since.
        self._reads = {pc: self._unfenced_reads(pc) for pc in multiplies}
        self._all_sources.update(read for pairs in self._reads.values() for _, read in pairs)
        #: By register: the operands that it is part of.
        self._operands_with: dict[int, set[_Registers]] = defaultdict(set)
        for registers in {each for both in self._operands.values() for each in both}:
            for register in registers:
                self._operands_with[register].add(registers)

    def watches(self, step: Step) -> bool:
        """Whether `ran` must be called for a step."""
        writes_operand = not _is_copy(step) and not self._operands_with.keys().isdisjoint(
            step.writes
        )
        return step.mnemonic == "wgmma" or writes_operand or step in self._all_sources

    def ran(self, group: Group, step: Step) -> None:
        """A group has run a step that is watched."""
        state = self._state(group.wave)
        warps = group.active_warps
        if step in self._all_sources or group.pc in self._operands:
            state.ran_at[step][warps] = next(self._ticks)
        if step.mnemonic != "wgmma":
            if state.readers and not _is_copy(step):
                self._check_write(group, step, state)
        elif step.spelling.startswith("wgmma.fence"):
            state.fenced_at[warps] = next(self._ticks)
        elif step.spelling.startswith("wgmma.wait_group"):
            covered = _commits(group.wave, warps) - int(step.operands[0], 0)
            state.finished[warps] = np.maximum(state.finished[warps], covered)
            for registers, readers in list(state.readers.items()):
                if (readers.commit_groups <= state.finished).all():
                    del state.readers[registers]

    def issue(self, issued: Multiply) -> None:
        """A WGMMA is about to be issued."""
        group = issued.group
        wave = group.wave
        state = self._state(wave)
        self._check_fences(issued, state)
        for registers in self._operands[group.pc]:
            if registers not in state.readers:
                state.readers[registers] = _Readers(*np.zeros((2, wave.warps), np.int64))
            readers = state.readers[registers]
            readers.commit_groups[group.warps] = _commits(wave, group.warps) + 1
            readers.pcs[group.warps] = group.pc

    def end(self, wave: Wave) -> None:
        """A wave is over."""
        self._states.pop(wave, None)

    def _state(self, wave: Wave) -> _WaveState:
        if wave not in self._states:
            self._states[wave] = _WaveState(wave)
        return self._states[wave]

    def _check_fences(self, issued: Multiply, state: _WaveState) -> None:
        """Rule 1."""
        group = issued.group
        fenced_at = state.fenced_at[group.warps]
        last_run = state.ran_at[issued.step][group.warps]
        of_accumulator, of_a = self._sources[group.pc]
        sources = of_a | of_accumulator if issued.keeps.any() else of_a
        for source in sorted(sources, key=lambda step: step.place.line):
            written_at = state.ran_at[source][group.warps]
            is_unfenced = fenced_at < written_at
            if source.mnemonic == "mov":  # of a constant
                is_unfenced &= (fenced_at < last_run) & (last_run < written_at)
            if is_unfenced.any():
                text = "reads registers by WGMMA, with no warpgroup.fence() since they were written"
                advice = f"Their values come from {source.place.with_callers()}."
                if source.place == issued.step.place:  # a load that has no line of its own
                    advice = ""
                self._report(group, issued.step, group.warps[is_unfenced], text, source, advice)
                return
        for earlier, read in self._reads[group.pc]:
            written_at = state.ran_at[earlier][group.warps]
            is_unfenced = (fenced_at < written_at) & (written_at < state.ran_at[read][group.warps])
            if is_unfenced.any():
                text = "writes registers by WGMMA, with no warpgroup.fence() since they were read"
                advice = f"{read.place.with_callers()} may still be reading them."
                self._report(group, issued.step, group.warps[is_unfenced], text, read, advice)
                return
        if not fenced_at.all():
            text = "runs a WGMMA, and no warpgroup.fence() comes before it"
            threads = group.threads[fenced_at.repeat(32) == 0]
            self._findings.add_fault(
                group.wave.fault("undefined", issued.step.place, threads, text)
            )

    def _check_write(self, group: Group, step: Step, state: _WaveState) -> None:
        """Rule 2."""
        warps = group.active_warps
        written = {
            each for register in step.writes for each in self._operands_with.get(register, ())
        }
        for registers in written.intersection(state.readers):
            readers = state.readers[registers]
            early = warps[readers.commit_groups[warps] > state.finished[warps]]
            if early.size:
                multiply = self._steps[readers.pcs[early[0]]]
                is_committed = readers.commit_groups[early] <= _commits(group.wave, early)
                advice = (
                    f"The WGMMA of {multiply.place.with_callers()} may still be using them: "
                    + missing_wait(bool(is_committed.all()))
                )
                self._report(group, step, early, "writes a WGMMA's registers", multiply, advice)

    def _report(
        self, group: Group, step: Step, warps: Indices, text: str, other: Step, advice: str
    ) -> None:
        threads = group.threads[np.isin(group.threads >> 5, warps)]
        fault = group.wave.fault("race", step.place, threads, text)
        key = ("race", frozenset([step.place, other.place]))
        self._findings.add(
            key, len(threads), lambda: from_fault(fault, [other.place], advice), text
        )

    def _unfenced_sources(self, multiply_pc: int, registers: _Registers) -> set[Step]:
        """The sources of some registers, on the paths that lead to a WGMMA with no fence.

        The search goes backwards. It keeps the registers that are only copied on the way apart from
        those that are computed with, since an accumulator may pass from WGMMA to WGMMA unchanged.
        """
        sources = set()
        is_accumulator = registers == frozenset(self._steps[multiply_pc].writes)
        seen: dict[tuple[int, bool], _Registers] = defaultdict(frozenset)
        pending = [(pc, not is_accumulator, registers) for pc in self._previous[multiply_pc]]
        while pending:
            pc, is_computed, wanted = pending.pop()
            step = self._steps[pc]
            wanted -= seen[pc, is_computed]
            if not wanted or step.spelling.startswith("wgmma.fence"):
                continue
            seen[pc, is_computed] |= wanted
            before = {is_computed: wanted.difference(step.writes)}
            if not wanted.isdisjoint(step.writes):
                sets_constant = _is_copy(step) and step.reads[0] in self._constants
                is_result = _is_multiply(step) and is_computed
                if _is_fixed_load(step) or is_result or (sets_constant and not is_computed):
                    sources.add(step)
                elif step.is_pure:
                    key = is_computed or not _is_copy(step)
                    before[key] = before.get(key, frozenset()).union(step.reads)
            pending += [(each, *entry) for each in self._previous[pc] for entry in before.items()]
        return sources

    def _unfenced_reads(self, multiply_pc: int) -> list[tuple[Step, Step]]:
        """The WGMMAs that wrote a WGMMA's accumulator, each with a read that comes between the two.

        The search goes backwards along the paths with no fence. From the first read that it meets,
        it follows only the registers of that read. A wait on an mbarrier counts as a fence here,
        since ptxas puts one after that loop, and NVIDIA's GEMM for FP8 relies on it.
        """
        pairs: dict[tuple[Step, Step], None] = {}
        seen: dict[tuple[int, Step | None], _Registers] = defaultdict(frozenset)
        accumulator, _ = self._operands[multiply_pc]
        pending: list[tuple[int, Step | None, _Registers]] = [
            (pc, None, accumulator) for pc in self._previous[multiply_pc]
        ]
        while pending:
            pc, read, wanted = pending.pop()
            step = self._steps[pc]
            wanted -= seen[pc, read]
            is_wait_loop = "mbarrier.try_wait" in step.spelling and self._flow.is_retried(pc)
            if not wanted or step.spelling.startswith("wgmma.fence") or is_wait_loop:
                continue
            seen[pc, read] |= wanted
            if not wanted.isdisjoint(step.writes):
                if read and _is_multiply(step):
                    pairs[step, read] = None
                wanted = wanted.difference(step.writes).union(step.reads if _is_copy(step) else ())
            elif not (read or wanted.isdisjoint(step.reads) or _is_copy(step) or step.is_aside):
                read = step
                wanted = wanted.intersection(step.reads)
            pending += [(each, read, wanted) for each in self._previous[pc]]
        return list(pairs)


def _is_multiply(step: Step) -> bool:
    return step.spelling.startswith("wgmma.mma_async") and not step.ending


def _is_copy(step: Step) -> bool:
    return step.mnemonic == "mov" and len(step.reads) == len(step.writes) == 1


def _is_fixed_load(step: Step) -> bool:
    """Whether it is a load that LLVM keeps on its own side of a fence."""
    is_invariant = not {"param", "const", "nc"}.isdisjoint(step.spelling.split("."))
    return step.mnemonic in ("ld", "ldmatrix") and not is_invariant


def _operands_of(multiply: Step) -> tuple[_Registers, _Registers]:
    """A WGMMA's accumulator, and its A, which is empty if that is in shared memory."""
    a = multiply.operands[1]
    a_count = a.count(",") + 1 if a.startswith("{") else 0
    sums = len(multiply.writes)
    return frozenset(multiply.writes), frozenset(multiply.reads[sums : sums + a_count])


def _commits(wave: Wave, warps: Indices) -> Counts:
    return wave.queues.matrices.commits[warps * 32]
