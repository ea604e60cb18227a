"""The `with cu.check()` block."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import warnings
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal

from cute_utils.checker import Report
from cute_utils.checker.ignoring import Ignored
from cute_utils.checker.omissions import Omissions
from cute_utils.checker.verdicts import judge
from cute_utils.errors import CheckError, CuteUtilsError
from cute_utils.host import mistakes, tripwires
from cute_utils.host.simulated import IS_SIMULATING
from cute_utils.host.work import Clock, Engine, Work
from cute_utils.launches import hardware, lifetimes, python_threads, pytorch, real_streams, streams
from cute_utils.launches.borrowing import FAULTS_OF_GRAPHS
from cute_utils.launches.calls import HostCall
from cute_utils.running.audience import Audience, attach_keys
from cute_utils.running.checked_calls import CallChecker
from cute_utils.running.children.journals import Entry, Journal
from cute_utils.running.programs import report_fault_of_graph, report_mistake
from cute_utils.running.runners import RUNNERS, Arrays, Runner, runner_in_charge
from cute_utils.running.settings import Settings, read_settings
from cute_utils.running.termination import on_termination
from cute_utils.running.traces import checking_traces
from cute_utils.sites.selectors import Selector


def check(
    blocks: Selector | Literal["all", "sample"] | None = None,
    seed: int = 0,
    raises: bool = True,
    ignore: Iterable[Ignored] | Ignored = (),
    *,
    budget: int | None = None,
    arrays: Arrays = (),
    arch: str | None = None,
    jobs: int | None = None,
) -> Check:
    """Find the races, overruns and deadlocks of the kernels that are launched in a `with` block.

    They are simulated, as in `cu.simulate`. Given CUDA tensors, that is done on copies, and the
    launch then runs on the card unless it would hang or fault. The processes that are started in
    the `with` block are checked too.

    Args:
        blocks: Which thread blocks to run. By default, all. `"sample"` runs a small grid whole, and
            a large one at its corners, edges and ends. A selector picks blocks with their clusters.
        seed: Chooses the order of warps. Findings do not depend on it.
        raises: Whether the `with` block raises as it closes, unless its verdict is clean.
        ignore: What to set aside: kinds, lines such as `"gemm.py:82"`, or `"race@gemm.py:82"`.
        budget: How many instructions one warp may run before its loop is taken to be endless.
            By default a loop is endless only if the simulator can show that it is.
        arrays: CPU memory that kernels reach through raw pointers, as a list or by name.
        arch: The GPU to simulate: "sm_80", "sm_90a", "sm_100a", "sm_103a" or "sm_120a". By default
            it is that of an enclosing block, or else of `CUTE_DSL_ARCH`, or else of the card that
            is present, or else "sm_90a". A compile's own `--gpu-arch` comes before all of these.
        jobs: The most cores on which a long launch runs. By default, all that the process may use.
            Nothing but the time depends on it.

    Returns:
        The `with` block. Its `as` value is a `Report`, which fills as kernels are launched.

    Raises:
        CheckError: There are findings; or a launch was missed, cut short or not understood; or no
            kernel was launched. The error has the `report`.
        DeviceAssertionError: A kernel's assert failed, or it trapped.

    >>> @cute.kernel
    ... def last_one_wins(out):
    ...     out[0] = cu.thread_index()
    >>> @cute.jit
    ... def launch(out):
    ...     last_one_wins(out).launch(grid=(1, 1, 1), block=(64, 1, 1))
    >>> with cu.check(raises=False) as report:
    ...     launch(cute.runtime.from_dlpack(np.zeros(1, np.int32)))
    >>> report.verdict, {finding.kind for finding in report.findings}
    ('findings', {'race'})
    """
    return Check(read_settings("block", blocks, seed, budget, ignore, arch, jobs), raises, arrays)


class CheckingRunner(Runner):
    """A `with` block whose kernels are checked. Its `listeners` hear the results."""

    is_checking = True
    #: Whether it follows PyTorch's operators, which is slow to begin.
    follows_operators = True

    def __init__(self, settings: Settings, arrays: Arrays = ()) -> None:
        super().__init__(settings.seed, settings.budget, arrays, settings.arch)
        self.settings = settings

    def renew(self) -> None:
        # What a `with` block around this one has left out is still missing from memory.
        around = [
            runner
            for runner in RUNNERS.all()
            if isinstance(runner, CheckingRunner) and runner is not self
        ]
        omissions = around[-1]._calls.omissions if around else Omissions()
        self._calls: CallChecker = CallChecker(self.settings, self.gpu, omissions)

    def _begin(self, stack: contextlib.ExitStack) -> None:
        stack.enter_context(pytorch.lending_what_is_pointed_at())
        if self.follows_operators:
            stack.enter_context(pytorch.following_operators())
        if hardware.has_gpu():
            stack.enter_context(real_streams.following_bindings)
        stack.enter_context(python_threads.following)
        stack.enter_context(mistakes.LISTENERS.scope(report_mistake))
        stack.enter_context(mistakes.LAST_LOOKS.scope(stack.enter_context(contextlib.ExitStack())))
        stack.enter_context(tripwires.laid_by(lambda: self._calls.program.wires()))
        stack.enter_context(lifetimes.OPENINGS.scope(lambda x: self._calls.program.open_to_host(x)))
        stack.enter_context(FAULTS_OF_GRAPHS.scope(report_fault_of_graph))
        stack.enter_context(streams.watching(self._hear_of))
        stack.enter_context(streams.BEFORE_WAITS.scope(self._before_wait))
        stack.enter_context(checking_traces)
        if not hardware.has_gpu() or hardware.card_differs(self.gpu):
            stack.enter_context(IS_SIMULATING.scope(True))

    def take(self, call: HostCall) -> None:
        with tripwires.lifted():
            self._calls.take(call, Audience())

    def _before_wait(self, waited_for: Clock) -> None:
        if runner_in_charge() is self:
            self._calls.program.before_wait(waited_for)

    def _hear_of(self, work: Work) -> None:
        if work.engine is not Engine.SIMULATED_KERNEL and runner_in_charge() is self:
            self._calls.program.add_other(work)


class InheritedCheck(CheckingRunner):
    """Checks a process's launches for the checks of its parents, as the innermost of those asks."""

    def __init__(self, journals: Sequence[Journal]) -> None:
        super().__init__(journals[-1].settings)
        self.listeners = journals

    def __enter__(self) -> None:
        self._enter()


class Check(CheckingRunner):
    """A `with` block whose kernels are checked, and which has a report. `cu.check` makes one."""

    def __init__(self, settings: Settings, raises: bool, arrays: Arrays = ()) -> None:
        super().__init__(settings, arrays)
        self.listeners = [self]
        self.report = Report()
        if not settings.covers_process:
            self.report.ignore_rules.update(settings.ignore)
        #: By key: the parts of the report that are not clean.
        self.problems: dict[Hashable, Report] = {}
        self._raises = raises
        self._unfinished: dict[Hashable, Report] = {}

    def __enter__(self) -> Report:
        if not self.settings.covers_process:
            self.only_thread = threading.get_ident()
        self._enter()
        return self.report

    def _begin(self, stack: contextlib.ExitStack) -> None:
        self._process = os.getpid()
        self._journal = Journal.create(self.settings._replace(arch=self.gpu.arch))
        stack.callback(self._close_journal)
        if not self.settings.covers_process:
            stack.enter_context(on_termination(self._print_and_die))
        super()._begin(stack)

    def is_open(self) -> bool:
        return os.getpid() == self._process or self._journal.is_open()

    def hear(self, entry: Entry, *, is_final: bool) -> None:
        if os.getpid() != self._process:  # The process that forked this one owns the `with` block.
            self._journal.hear(entry, is_final=is_final)
        if not is_final:
            self._unfinished[entry.key] = entry.report
            return
        self._unfinished.pop(entry.key, None)
        self.report.absorb(entry.report)
        if judge(entry.report, needs_launch=False) != "clean":
            self.problems[entry.key] = entry.report

    def hear_children(self) -> None:
        """Add what other processes have checked to the report."""
        if os.getpid() == self._process:
            for entry in self._journal.read():
                self.hear(entry, is_final=True)

    def _close_journal(self) -> None:
        self.hear_children()
        if os.getpid() == self._process:
            self._journal.remove()

    def _print_so_far(self) -> None:
        report = self.report.copy()
        for part in self._unfinished.values():
            report.absorb(part)
        if report.launches or report.findings:
            text = f"cu.check was cut off. Its report so far:\n{report}"
            print(text, file=sys.stderr, flush=True)

    def _print_and_die(self, number: int, _frame: object) -> None:
        self._close_journal()
        self._print_so_far()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        if self.settings.covers_process:
            return
        if isinstance(error, KeyboardInterrupt):
            self._print_so_far()
        elif self._raises and (failure := failure_of(self.report, error)):
            attach_keys(failure, set(self.problems))
            raise failure from error
        elif isinstance(error, SystemExit) and self.report.verdict != "clean":
            self._print_so_far()  # the code that would have read the report does not run
        elif error is None and self.report.verdict == "could not check":
            warnings.warn(f"cu.check: {self.report}", RuntimeWarning, stacklevel=2)
        elif error is None and self.report.verdict == "clean" and (cautions := self._cautions()):
            warnings.warn(f"cu.check: {' '.join(cautions)}", RuntimeWarning, stacklevel=2)

    def _cautions(self) -> list[str]:
        """What the user must be told, even if they never print the report."""
        unused = set(self.report.unused_ignores) & {rule.text for rule in self.settings.ignore}
        return self._calls.cautions + [f"{text} matched no finding." for text in sorted(unused)]


def failure_of(
    report: Report, error: BaseException | None, *, needs_launch: bool = True
) -> CheckError | None:
    """What to raise for a report, in place of the error that ended its block if there is one.

    That error may mean success, as from `sys.exit()`, or be let pass, as from `pytest.skip()`.
    """
    means_success = error is None or (isinstance(error, SystemExit) and not error.code)
    verdict = judge(report, needs_launch=needs_launch and means_success)
    says_why = isinstance(error, CuteUtilsError)
    if verdict == "clean" or (verdict == "could not check" and says_why):
        return None
    failure = CheckError(str(report))
    failure.report = report
    return failure
