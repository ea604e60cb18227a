"""Checks a launch again under other timing, if what it does can depend on timing.

Happens-before finds a race whichever access came first. But it is built from what each wait has
seen in one run. Say a block waits for either of two flags, where it needs both. If both are up
when it first looks, all seems well. So a kernel that polls is also run *staggered*
(`simulator/staggered.py`), on a copy of its memory, where that block goes on after the first flag.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from math import prod
from random import Random
from typing import TYPE_CHECKING

from cute_utils.checker.findings import Finding, files_and_lines
from cute_utils.checker.report import Report
from cute_utils.errors import DeviceAssertionError
from cute_utils.simulator import staggered
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.programs import Program
from cute_utils.simulator.ptx.strength import is_strong_read, is_strong_write
from cute_utils.simulator.staggered import Start
from cute_utils.simulator.state.launches import Run

if TYPE_CHECKING:
    from cute_utils.checker.checker import Checker

#: A launch gets up to this many shuffled runs, while all its runs have cost fewer steps than this.
_MOST_SHUFFLED = 8
_STEPS_FOR_SHUFFLED = 20_000
_IN_WHICH = {
    Start.FORWARDS: "the blocks start one by one, and each runs until it waits",
    Start.BACKWARDS: "the last block starts first, and each runs until it waits",
    Start.PAUSING: "a block pauses for long before an atomic or volatile access",
    Start.SHUFFLED: "the blocks start in another order, and some pause for long",
    Start.FIRST_ALONE: "each try_wait waits until it succeeds",
}


class StaggeredCheck:
    """A staggered run of a launch that has not begun, under a checker of its own.

    Runs with different values of `number` make different random choices.
    """

    def __init__(self, run: Run, checker: Checker, start: Start, number: int) -> None:
        self.checker = checker
        #: A last line for each of its findings.
        self.ending = f"\n  That happens under other timing, in which {_IN_WHICH[start]}."
        self._place = run.program.steps[0].place
        self._trap: DeviceAssertionError | None = None
        #: The steps that it took. A run that a fault has ended counts as the longest.
        self.cost = float(staggered.MOST_STEPS)
        copy = Run(
            run.program, run.launch, run.number, run.variables, run.memory.lazy_copy(),
            checker, Random(hash(run.random.getstate()[1]) + number), len, run.clock,
        )  # fmt: skip

        def execute(_: object) -> None:
            self.cost = staggered.run_staggered(copy, start)

        copy.is_staggered = True
        try:
            checker.launch(copy, execute)
        except DeviceAssertionError as error:
            self._trap = error.with_traceback(None)

    def add_coverage_to(self, report: Report) -> None:
        """Add the lines that it ran, or else say why it did not run to its end."""
        own = self.checker.report
        name = f"run of the kernel at {self._place} under other timing"
        addition = Report()
        if self._trap:
            finding = Finding("race", f"{self._trap}{self.ending}", files_and_lines([self._place]))
            addition.add_undecided(finding, "whether this trap is a bug, or only a short time-out.")
        elif self.cost > staggered.MOST_STEPS:
            addition.remarks.append(f"A {name} was long, and was cut short.")
        elif not own.launches[0].stopped:
            addition.lines.absorb(own.lines)
        elif not own.findings:
            addition.not_covered.append(f"a {name}, which stopped at {own.launches[0].stopped}.")
        report.absorb(addition)


def check_staggered(run: Run, new_checker: Callable[[], Checker]) -> list[StaggeredCheck]:
    """Make the staggered runs that a launch needs, if any."""
    program = run.program
    starts = []
    if prod(run.launch.clusters) > 1 and _blocks_may_poll(program.steps):
        starts = [Start.FORWARDS, Start.BACKWARDS, Start.PAUSING]
        starts += [Start.SHUFFLED] * _MOST_SHUFFLED
    elif _reuses_a_try(program):
        starts = [Start.FIRST_ALONE]
    checks: list[StaggeredCheck] = []
    for start in starts:
        if start is Start.SHUFFLED and sum(each.cost for each in checks) > _STEPS_FOR_SHUFFLED:
            break
        checks.append(StaggeredCheck(run, new_checker(), start, len(checks)))
    return checks


def _blocks_may_poll(steps: list[Step]) -> bool:
    """Atomics that only hand out a counter's numbers are no polls, since any number will do."""
    if not any(map(is_strong_read, steps)):
        return False
    return not all(_counts(step) for step in steps if is_strong_read(step) or is_strong_write(step))


def _counts(step: Step) -> bool:
    return bool(step.words & {"add", "inc", "dec"}) and step.operands[-1] != "0"


def _reuses_a_try(program: Program) -> bool:
    """Whether the result of one `try_wait` can make a thread skip more than one wait.

    In the usual run the first try fails, and so the thread would make all those waits.
    """
    tries_by_branch = defaultdict[int, set[int]](set)
    for pc, step in enumerate(program.steps):
        if _is_try(step) and not program.flow.is_retried(pc):
            for branch in _branches_on(step, program):
                if any(map(_is_try, program.flow.paths(branch))):
                    tries_by_branch[branch].add(pc)
    sole_tries = [min(each) for each in tries_by_branch.values() if len(each) == 1]
    if len(set(sole_tries)) < len(sole_tries):
        return True
    for branch, tries in tries_by_branch.items():
        innermost = next((body for _, body in program.flow.loops if branch in body), None)
        if innermost and innermost.isdisjoint(tries):
            return True
    return False


def _is_try(step: Step) -> bool:
    return "try_wait" in step.spelling


def _branches_on(source: Step, program: Program) -> Iterator[int]:
    """The pcs of the branches whose conditions are computed from a step's result."""
    seen = set(source.writes)
    pending = list(seen)
    while pending:
        for pc in program.flow.readers[pending.pop()]:
            step = program.steps[pc]
            if step.target is not None:
                yield pc
            elif step.is_pure:
                pending += set(step.writes) - seen
                seen.update(step.writes)
