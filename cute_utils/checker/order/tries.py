"""Finds the polls after which a thread does the same, whether or not they have succeeded.

    for _ in range(10):            In this run the flag may be up at the first try. In another the
        if load(flag): break       loop gives up, and the thread reads the data all the same.
    value = data[i]

Such a poll is *in vain*, and orders nothing. A *poll* is a strong read of memory, or a test of an
mbarrier. A register is *tainted* if its value may depend on the poll's result. The poll is in vain
if the tainted branches choose only among arithmetic, sleep, prints and other polls, and if a
counter or the clock ends each loop that they may go round.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property

from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.programs import Program
from cute_utils.simulator.ptx.strength import STRONG


def _is_idle(step: Step) -> bool:
    """Whether it only branches, sleeps or polls."""
    words = step.words
    if step.mnemonic == "atom":
        return "add" in words and step.operands[-1] == "0"
    is_poll = words & {"try_wait", "test_wait"} or (step.mnemonic == "ld" and words & STRONG)
    return bool(is_poll) or step.mnemonic in ("bra", "nanosleep")


def _computes(step: Step) -> bool:
    """Whether it is arithmetic, an address's conversion, or a `mov` from the clock."""
    return step.is_pure or step.mnemonic in ("cvta", "mov")


def _is_plain_store(step: Step) -> bool:
    words = step.words
    return step.mnemonic == "st" and "global" in words and not words & STRONG


class Tries:
    """Answers for the polls of one kernel. `remark` adds a note to the report."""

    def __init__(self, program: Program, remark: Callable[[str], None]) -> None:
        self._steps = program.steps
        self._flow = program.flow
        self._remark = remark
        self._answers: dict[Step, bool] = {}

    @cached_property
    def _printing(self) -> set[Step]:
        """Each call of `printf`, and the stores at its line that pass its arguments."""
        calls = {step for step in self._steps if "vprintf" in step.operands}
        lines = {call.place for call in calls}
        stores = (step for step in self._steps if step.mnemonic == "st" and step.place in lines)
        return calls | {step for step in stores if step.words & {"param", "local"}}

    def is_in_vain(self, poll: Step) -> bool:
        """Whether a poll that has just run orders nothing."""
        if poll not in self._answers:
            self._answers[poll] = self._judge(poll)
        return self._answers[poll]

    def _judge(self, poll: Step) -> bool:
        users = self._users_of_taint(poll)
        if users is None:
            return False
        branches = {pc for pc in users if self._steps[pc].target is not None}
        if not branches:  # a value that is stored may be a flag for some other thread
            return _is_idle(poll) and not any(_is_plain_store(self._steps[pc]) for pc in users)
        steered = {step for pc in branches for step in self._flow.paths(pc)}
        loops = (loop for loop in self._flow.loops if self._steps[loop[0]] in steered)
        if not all(self._gives_up(*loop) for loop in loops):
            return False
        self._remark(
            f"{poll.place.with_callers()} polls, but its thread goes on in the same way if that "
            "never succeeds. So it orders nothing."
        )
        return True

    def _users_of_taint(self, poll: Step) -> set[int] | None:
        """Their pcs, or None if the taint has any effect but on a plain store's data."""
        users: set[int] = set()
        tainted = set(poll.writes) - set(poll.dead)
        pending = list(tainted)
        while pending:
            register = pending.pop()
            for pc in self._flow.readers[register]:
                step = self._steps[pc]
                if step in self._printing:
                    continue
                if register in step.addressing:
                    return None
                if pc in users:
                    continue
                users.add(pc)
                if _is_plain_store(step):
                    continue
                for each in [step] if step.target is None else self._flow.paths(pc):
                    if each in self._printing:
                        continue
                    if not (each.is_for_tools or _computes(each) or _is_idle(each)):
                        return None
                    pending += set(each.writes) - tainted
                    tainted.update(each.writes)
        return users

    def _exits(self, body: set[int]) -> Iterator[int]:
        return (pc for pc in body if not body.issuperset(self._steps[pc].successors(pc)))

    def _gives_up(self, head: int, body: set[int]) -> bool:
        """Whether a counter or the clock can end a loop, whatever its polls give."""
        loop = _Loop(self._steps, head, body)
        for pc in filter(loop.is_on_every_lap, self._exits(body)):
            branch = self._steps[pc]
            leaves_if = (branch.target not in body) != branch.operands[0].startswith("!")
            if loop.comes_to_be(branch.reads[0], leaves_if):
                return True
        return False


class _Loop:
    """The steps at the pcs of `body`, of which the first to run is `head`."""

    def __init__(self, steps: list[Step], head: int, body: set[int]) -> None:
        self._steps = steps
        self._head = head
        self._body = body
        #: By register: the pcs in the loop that write it.
        self._writers = defaultdict[int, list[int]](list)
        for pc in body:
            for register in steps[pc].writes:
                self._writers[register].append(pc)

    def is_on_every_lap(self, pc: int) -> bool:
        seen = {pc}
        pending = [self._head]
        while pending:
            if (at := pending.pop()) not in seen and at in self._body:
                seen.add(at)
                following = self._steps[at].successors(at)
                if self._head in following:
                    return False
                pending += following
        return True

    def comes_to_be(self, predicate: int, value: bool) -> bool:
        """Whether enough laps give a predicate some value, whatever the polls give."""
        if len(self._writers[predicate]) != 1 or not self.is_on_every_lap(
            *self._writers[predicate]
        ):
            return False
        step = self._steps[self._writers[predicate][0]]
        if step.mnemonic == "setp":
            return self._is_counted(step)
        if predicate in step.reads or any(each.startswith("!") for each in step.operands):
            return False
        if step.spelling in ("and.pred", "or.pred"):
            one_decides = value == (step.mnemonic == "or")
            return (any if one_decides else all)(self.comes_to_be(x, value) for x in step.reads)
        is_copy = step.spelling in ("mov.pred", "not.pred")
        return is_copy and self.comes_to_be(step.reads[0], value != (step.mnemonic == "not"))

    def _is_counted(self, comparison: Step) -> bool:
        """Whether its operands change at every lap, and only by arithmetic or with the clock."""
        pcs: set[int] = set()
        pending = list(comparison.reads)
        while pending:
            for pc in set(self._writers[pending.pop()]) - pcs:
                pcs.add(pc)
                pending += self._steps[pc].reads
        if not all(_computes(self._steps[pc]) and self.is_on_every_lap(pc) for pc in pcs):
            return False
        # A value that is carried round the loop is read before the step that writes it.
        is_carried = any(
            writer >= pc for pc in pcs for x in self._steps[pc].reads for writer in self._writers[x]
        )
        steps = (self._steps[pc] for pc in pcs)
        return is_carried or any(step.mnemonic == "mov" and not step.is_pure for step in steps)
