"""What a kernel uses each of its atomic and volatile accesses for, where that limits their order.

Two such *strong* accesses are no race by the PTX manual. Mostly either order is right, as for two
additions, or for a flag and its poll. But in these pairs only one order is, so it must be ensured:

- A *data read* and any write. A data read comes after a look at some flag, and its value decides
  no branch and no address, but is stored as a result. The last block of a reduction that reads the
  others' volatile partial sums makes one.
- An *overwrite* and an *addition*, neither of which looks at the old value. The addition is lost if
  it comes first, as when block 0 zeroes a sum while the others add to it.
"""

from __future__ import annotations

from enum import IntEnum
from functools import cached_property

import numpy as np

from cute_utils.simulator.arrays import Array, Mask
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.programs import Program

_STRONG = {"volatile", "relaxed", "acquire", "release"}
_ACCESSES = ("ld", "st", "atom", "red")


class Role(IntEnum):
    NONE = 0
    DATA_READ = 1
    OVERWRITE = 2
    ADDITION = 3


def need_an_order(earlier: Array, later: Role) -> Mask:
    """For each earlier role: whether it and the later one conflict, if one of the two writes."""
    if later is Role.DATA_READ:
        return np.ones(len(earlier), bool)
    rivals = {Role.OVERWRITE: Role.ADDITION, Role.ADDITION: Role.OVERWRITE}
    conflicts: Mask = (earlier == Role.DATA_READ) | (earlier == rivals.get(later, Role.DATA_READ))
    return conflicts


def _words(step: Step) -> set[str]:
    return set(step.spelling.replace("::", ".").split("."))


def is_strong_read(step: Step) -> bool:
    """Whether it is a strong load or an atomic, perhaps of global memory, whose result is used."""
    if step.mnemonic not in ("ld", "atom") or step.is_aside or set(step.writes) <= set(step.dead):
        return False
    words = _words(step)
    return "shared" not in words and (step.mnemonic == "atom" or bool(words & _STRONG))


class Roles:
    """Answers for the steps of one kernel."""

    def __init__(self, program: Program) -> None:
        self._steps = program.steps
        self._flow = program.flow

    def of(self, step: Step) -> Role:
        """The role of a step that makes a strong access."""
        words = _words(step)
        if step.mnemonic in ("st", "atom", "red") and set(step.writes) <= set(step.dead):
            if step.mnemonic == "st" or "exch" in words:
                return Role.OVERWRITE
            return Role.ADDITION if "add" in words and step.operands[-1] != "0" else Role.NONE
        only_reads = step.mnemonic == "ld" or "exch" in words or step.operands[-1] == "0"
        return Role.DATA_READ if only_reads and step in self._data_reads else Role.NONE

    @cached_property
    def _data_reads(self) -> set[Step]:
        found = set()
        follows_a_flag = False
        for pc, step in enumerate(self._steps):
            if is_strong_read(step):
                users = self._users(pc)
                follows_a_flag |= users is None
                if follows_a_flag and any(map(_stores_a_result, users or ())):
                    found.add(step)
        return found

    def _users(self, source: int) -> list[Step] | None:
        """The steps that take a value computed from a read's, or None if it may decide anything."""
        users = {source}
        pending = [source]
        while pending:
            for register in self._steps[pending.pop()].writes:
                for pc in self._flow.readers[register]:
                    step = self._steps[pc]
                    if step.target is not None or register in step.addressing:
                        return None
                    reached = {pc, *self._loads_after(pc)} if pc not in users else set()
                    pending += reached - users
                    users |= reached
        return [self._steps[pc] for pc in users]

    def _loads_after(self, pc: int) -> list[int]:
        """The steps that may get back what one puts in shared or local memory."""
        spaces = _words(self._steps[pc]) & {"shared", "local"}
        if not spaces or self._steps[pc].mnemonic not in _ACCESSES:
            return []
        first = min([pc, *(min(body) for _, body in self._loops if pc in body)])
        return [
            later
            for later, step in enumerate(self._steps[first:], first)
            if step.mnemonic in ("ld", "atom") and spaces & _words(step)
        ]

    @cached_property
    def _loops(self) -> list[tuple[int, set[int]]]:
        return self._flow.loops()


def _stores_a_result(step: Step) -> bool:
    return step.mnemonic == "st" and not _words(step) & {*_STRONG, "shared", "local"}
