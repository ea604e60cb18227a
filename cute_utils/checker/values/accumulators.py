"""A WGMMA's accumulator must not be read until a `wait_group` has covered the WGMMA.

A thread gathers its WGMMAs into *commit groups*, numbered from 1. `wgmma.wait_group N` waits for
all but the N newest committed groups. So a WGMMA taints its accumulator (see `taints`) with the
number of the group that it will be in, and a wait clears the taints of the groups that it covers:

    wgmma {%f0, ...}, ...;      %f0 is tainted with group 1
    wgmma.commit_group;
    wgmma.wait_group 1;         the 1 newest group may go on, so the taint stays
    add %f9, %f0, %f0;          a finding

The taint has that number in its high bits. Its low bits have the index of the WGMMA's step, by
which a finding names the WGMMA's line.
"""

from __future__ import annotations

import numpy as np

from cute_utils.checker.findings import Finding, Findings, from_fault
from cute_utils.checker.values.taints import Taint, TaintKind, Taints, tainted_threads
from cute_utils.simulator.arrays import Counts, Indices
from cute_utils.simulator.observer import Multiply
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.state.groups import Group

_IN_FLIGHT = TaintKind("in flight")
_STEP_BITS = 20


class Accumulators:
    """The tracker of unfinished accumulators, for one launch of the kernel made of `steps`."""

    kind = _IN_FLIGHT

    def __init__(self, steps: list[Step], findings: Findings) -> None:
        self._steps = steps
        self._findings = findings

    def always_watches(self, step: Step) -> bool:
        return _is_wait(step)

    def issue(self, issued: Multiply) -> None:
        """Taint the accumulator of a WGMMA."""
        group = issued.group
        open_commit_group = _commits_so_far(group) + 1
        taint = (open_commit_group << _STEP_BITS) | group.pc
        for register in issued.step.writes:
            group.taints[_IN_FLIGHT.name, register] = taint

    def before(self, group: Group, step: Step) -> Taints:
        if _is_wait(step):
            self._wait(group, newest_left=int(step.operands[0], 0))
            return {}
        reads = step.reads
        if step.mnemonic == "wgmma":  # it may go on adding to its accumulator, which it reads first
            reads = reads[len(step.writes) :]
        tainted = _IN_FLIGHT.tainted(group, reads)
        taints = [group.taints[_IN_FLIGHT.name, register] for register in tainted]
        if step.mnemonic == "mov" and len(step.reads) == len(step.writes) == 1:
            # This is no use of the value: ptxas gives both names one register.
            return {(_IN_FLIGHT.name, step.writes[0]): taints[0]}
        if step.is_aside:  # If the kernel itself uses the result, that use is the finding.
            return {(_IN_FLIGHT.name, register): taints[0] for register in step.writes}
        for taint in taints:
            threads = tainted_threads(group, taint)
            if threads.size:
                self._report(group, step, taint, threads)
        return {}

    def _wait(self, group: Group, newest_left: int) -> None:
        """Clear the taints of all commit groups but the `newest_left` newest."""
        last_finished = _commits_so_far(group) - newest_left
        # The many registers of one accumulator share one array, so each array is looked at once.
        # `old` keeps them alive meanwhile, so that no new array takes the id of one.
        old = [(key, taint) for key, taint in group.taints.items() if key[0] == _IN_FLIGHT.name]
        remainder_by_id: dict[int, Taint | None] = {}
        for key, taint in old:
            if id(taint) not in remainder_by_id:
                unfinished = np.where((taint >> _STEP_BITS) > last_finished, taint, 0)
                remainder_by_id[id(taint)] = unfinished if group.pick(unfinished).any() else None
            remainder = remainder_by_id[id(taint)]
            if remainder is None:
                del group.taints[key]
            else:
                group.taints[key] = remainder

    def _report(self, group: Group, step: Step, taint: Taint, threads: Indices) -> None:
        newest = group.pick(taint).max()
        wgmma_line = self._steps[newest % (1 << _STEP_BITS)].place

        def describe() -> Finding:
            fault = group.wave.fault("race", step.place, threads, "reads an accumulator")
            is_committed = group.pick((taint >> _STEP_BITS) <= _commits_so_far(group)).all()
            advice = (
                f"The WGMMA of {wgmma_line}{wgmma_line.called_from()} may still be writing it: "
                + missing_wait(bool(is_committed))
            )
            return from_fault(fault, [wgmma_line], advice)

        key = ("race", frozenset([step.place, wgmma_line]))
        self._findings.add(key, len(threads), describe)


def missing_wait(is_committed: bool) -> str:
    """In words, what a use of a running WGMMA's registers lacks."""
    if is_committed:
        return "no wait_group that covers it comes first."
    return "no commit_group comes first, and a wait_group covers only what has been committed."


def _is_wait(step: Step) -> bool:
    return step.spelling.startswith("wgmma.wait_group")


def _commits_so_far(group: Group) -> Counts:
    """Shape (warps, 1). How many groups of WGMMAs each warp has committed."""
    first_lanes = group.warps[:, None] * 32
    return group.wave.queues.matrices.commits[first_lanes]
