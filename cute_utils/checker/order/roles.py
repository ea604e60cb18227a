"""What a kernel uses each of its atomic and volatile accesses for, where that limits their order.

Two such *strong* accesses are no race by the PTX manual. Mostly either order is right, as for two
additions, or for a flag and its poll. But in these pairs only one order is, so it must be ensured:

- A *result read* and an *announced* write. A result read follows a strong read that decides a
  branch or an address. Its own value decides neither, and is stored. A write is announced if
  another strong write, which may be a flag's, can follow it. The last block of a reduction makes
  such a pair with the others' volatile partial sums. `results` has a further condition.
- An *overwrite* and an *addition*, neither of which looks at the old value. The addition is lost if
  it comes first, as when block 0 zeroes a sum while the others add to it.
"""

from __future__ import annotations

from enum import IntEnum
from functools import cached_property

from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.programs import Program
from cute_utils.simulator.ptx.strength import ACCESSES, STRONG, is_strong_read, is_strong_write


class Role(IntEnum):
    NONE = 0
    RESULT_READ = 1
    OVERWRITE = 2
    ADDITION = 3


class Roles:
    """Answers for the steps of one kernel."""

    def __init__(self, program: Program) -> None:
        self._steps = program.steps
        self._flow = program.flow

    def of(self, step: Step) -> Role:
        """The role of a step that makes a strong access."""
        words = step.words
        if step.mnemonic in ("st", "atom", "red") and set(step.writes) <= set(step.dead):
            if step.mnemonic == "st" or "exch" in words:
                return Role.OVERWRITE
            return Role.ADDITION if "add" in words and step.operands[-1] != "0" else Role.NONE
        only_reads = step.mnemonic == "ld" or "exch" in words or step.operands[-1] == "0"
        return Role.RESULT_READ if only_reads and step in self._result_reads else Role.NONE

    def is_announced(self, step: Step) -> bool:
        """Whether a step is a strong write that another can follow."""
        if not is_strong_write(step) or "cas" in step.words:
            return False
        later = self._flow.steps_after(self._steps.index(step))
        return any(is_strong_write(each) and each is not step for each in later)

    @cached_property
    def _result_reads(self) -> set[Step]:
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
        spaces = self._steps[pc].words & {"shared", "local"}
        if not spaces or self._steps[pc].mnemonic not in ACCESSES:
            return []
        first = min([pc, *(min(body) for _, body in self._flow.loops if pc in body)])
        return [
            later
            for later, step in enumerate(self._steps[first:], first)
            if step.mnemonic in ("ld", "atom") and spaces & step.words
        ]


def _stores_a_result(step: Step) -> bool:
    return step.mnemonic == "st" and not step.words & {*STRONG, "shared", "local"}
