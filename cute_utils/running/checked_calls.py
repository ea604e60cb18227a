"""Check one call of a compiled function: each of its launches, on the simulator."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator

from cute_utils.checker import Checker, Report
from cute_utils.checker.history.arrays import Placement
from cute_utils.checker.omissions import Omissions
from cute_utils.checker.program import touches, unwritten
from cute_utils.checker.program.prologues import DependentPrologue
from cute_utils.checker.program.touches import Conduct, Touches
from cute_utils.checker.repeats import Repeats, Result, Signature
from cute_utils.errors import DeviceAssertionError, DeviceFault, UnsupportedError
from cute_utils.gpus import Gpu
from cute_utils.host import driver
from cute_utils.host.simulated import IS_SIMULATING
from cute_utils.host.work import Work
from cute_utils.launches import hardware, real_streams
from cute_utils.launches.arguments import Given
from cute_utils.launches.calls import HostCall
from cute_utils.launches.runtimes import KernelLaunch
from cute_utils.running import kernels, traces
from cute_utils.running.audience import Audience
from cute_utils.running.histories import placement
from cute_utils.running.mirrors import Mirror, is_on_gpu, pointed_at
from cute_utils.running.programs import NOT_SEEN_ON_A_CARD, ProgramChecker
from cute_utils.running.settings import Settings
from cute_utils.simulator import Simulator
from cute_utils.simulator.state.footprints import Footprint


class CallChecker:
    """Checks the calls that come to one `cu.check` block, and tells an audience of each."""

    def __init__(self, settings: Settings, gpu: Gpu, omissions: Omissions) -> None:
        self.omissions = omissions
        #: What the user must be warned of, even if they never print the report.
        self.cautions: list[str] = []
        self.program = ProgramChecker()
        self._blocks = settings.blocks
        self._card = Simulator(
            settings.seed, settings.budget, self._write, gpu=gpu, jobs=settings.jobs
        )
        self._repeats = Repeats()
        self._lock = threading.RLock()
        #: What the kernels of this call have printed, and whether that is kept back for now.
        self._printed: list[bytes] = []
        self._holds_output = False
        #: Where the tensors of this call lie.
        self._arrays: list[Placement] = []

    def take(self, call: HostCall, audience: Audience) -> None:
        """Check a call, and make it on the card too if that is where its tensors are."""
        with _reporting_failure(call, audience):
            may_launch = hardware.has_gpu() and not IS_SIMULATING.get()
            if may_launch and call.program is not None:
                may_launch = not hardware.card_differs(kernels.gpu_of(call))
            if call.program is None and not may_launch:
                raise UnsupportedError(kernels.compiled_outside(call))
            if call.program is None:
                audience.tell(Report.of_unchecked(kernels.compiled_outside(call)))
                call.on_card()
            elif may_launch and _is_capturing():
                audience.tell(_captured(call))
                call.on_card()
            else:
                traces.tell_of(call.program, call.name, audience)
                with self._lock:
                    self._printed.clear()
                    self.program.begin_call()
                    if may_launch and _has_gpu_memory(call):
                        self._rehearse(call, audience)
                    else:
                        self._simulate(call, audience)

    def _simulate(self, call: HostCall, audience: Audience) -> None:
        """Run a call in place of a card."""
        tensors = kernels.reachable(call)
        self._arrays = [placement(tensor) for tensor in tensors]
        with contextlib.ExitStack() as stack:
            stack.enter_context(IS_SIMULATING.scope(True))
            stack.callback(self.omissions.forget_copies)
            mirror = stack.enter_context(kernels.writing_back(tensors))
            outcome = kernels.run_host(call)
            for launch in outcome.launches:
                with kernels.launching(self._card, launch, tensors, mirror) as work:
                    report = self._launch(call, launch, work, self.omissions, audience)
                if any(len(each.checked) < each.blocks for each in report.launches):
                    self._caution(
                        f"Only some blocks of {call.name} were run, so its outputs are written "
                        "only in part.",
                        audience,
                    )
        if outcome.error is not None:
            raise outcome.error

    def _rehearse(self, call: HostCall, audience: Audience) -> None:
        """Check a call on copies of its memory, and then let its launches go to the card."""
        driver.call("cuCtxSetCurrent", driver.context_for_kernels())
        audience.remark(NOT_SEEN_ON_A_CARD)
        outcome = kernels.run_host(call, for_card=True)
        if outcome.overtaken_by:
            why = f"{call.name} calls {outcome.overtaken_by} after a launch, which had to go first."
            audience.tell(Report.of_unchecked(why))
        elif real_streams.is_capturing(launch.stream for launch in outcome.launches):
            audience.tell(_captured(call))
        elif not self._is_safe(call, outcome.launches, audience):
            text = f"{call.name} would hang or fault, so it was not launched on the card."
            self._caution(text, audience)
            return
        for launch in outcome.launches:
            launch.submit()
        if outcome.error is not None:
            raise outcome.error

    def _is_safe(self, call: HostCall, launches: list[KernelLaunch], audience: Audience) -> bool:
        driver.synchronize()
        tensors: list[Given] = [tensor for tensor in kernels.reachable(call) if tensor.on_gpu]
        arguments = [data for launch in launches for data in launch.arguments]
        tensors += pointed_at(tensors, arguments, call.pointers)
        self._arrays = [placement(tensor) for tensor in tensors]
        # The card runs every block, so what is left out here does not reach the next call.
        mirror, omissions, reports = Mirror(), Omissions(), []
        is_safe = False
        self._holds_output = True
        try:
            for launch in launches:
                with kernels.launching(self._card, launch, tensors, mirror, rehearsal=True) as work:
                    reports.append(self._launch(call, launch, work, omissions, audience))
            is_safe = all(each.safe for report in reports for each in report.launches)
        finally:
            self._holds_output = False
            if not is_safe:  # the card will not print it
                kernels.write_to_stdout(b"".join(self._printed))
        if not all(report.complete for report in reports[:-1]):
            audience.remark(
                f"A later kernel of {call.name} was checked without all that an earlier one writes."
            )
        return is_safe

    def _launch(
        self,
        call: HostCall,
        launch: KernelLaunch,
        work: Work,
        omissions: Omissions,
        audience: Audience,
    ) -> Report:
        """Check one launch, or replay the one that it repeats. Then check it against other work."""
        assert call.program is not None
        card = self._card
        module = kernels.module_of(call)
        shape = kernels.shape_of(launch)
        kernel = module.kernels[launch.kernel]
        signature = Signature(kernel, shape, launch.arguments, card.memory, _is_early(launch, work))
        spans = unwritten.UnwrittenSpans()
        place = traces.launch_line(call.program, launch.kernel)
        find_races = functools.partial(self.program.add_launch, launch, work, place)
        is_whole = False
        try:
            # Any other observer, such as a history, has to see the launch run.
            if not card.observers and (replayed := self._repeats.replay(signature, spans.digest)):
                result, touched = replayed
                self._write(result.printed)
                card.clock += result.nanoseconds
                report = result.report.copy()
                report.absorb(find_races(result.conduct, touched))
                audience.tell(report)
            else:
                result = self._run(call, launch, signature, spans, find_races, omissions, audience)
            is_whole = all(each.complete for each in result.report.launches)
        finally:
            if not is_whole:
                unwritten.give_up_on(card.memory)
        if not card.observers:
            for span in card.memory.spans():  # so that a tensor is freed when the program drops it
                span.let_go()
        return result.report

    def _run(
        self,
        call: HostCall,
        launch: KernelLaunch,
        signature: Signature,
        spans: unwritten.UnwrittenSpans,
        find_races: Callable[[Conduct, Touches], Report],
        omissions: Omissions,
        audience: Audience,
    ) -> Result:
        """Simulate a launch under the checker, and keep it for its repeats."""
        assert call.program is not None
        function = call.program
        module = kernels.module_of(call)
        # `report_so_far` is in a reference cycle. If it held `call`, no argument would be freed.
        gpu = kernels.gpu_of(call)
        card = self._card
        first_printed, start = len(self._printed), card.clock
        unfinished = omissions.find_unfinished(card.memory)
        card.memory.footprint = footprint = Footprint(spans.digest)
        prologue = DependentPrologue()
        # Its races with other work, which a repeat need not have.
        races = Report()

        def report_so_far() -> Report:
            report = checker.report.copy()
            if report.launches:
                program = module.programs[launch.kernel]
                spans.sort_findings(report)
                omissions.sort_findings(report, program.steps, footprint, unfinished)
                shared_end = program.shared_end(launch.shared_bytes)
                if launched := traces.launched(function, launch, gpu, shared_end):
                    report.launched[launched] = None
            report.absorb(races)
            return report

        with audience.following(report_so_far) as tell_news:
            checker = Checker(self._blocks, tell_news, spans, self._arrays)
            observers = [checker, prologue] if signature.may_start_early else [checker]
            card.observers += observers
            try:
                shape = kernels.shape_of(launch)
                outcome = card.launch(module, launch.kernel, shape, launch.arguments)
            finally:
                card.memory.footprint = None
                del card.observers[-len(observers) :]
            report = report_so_far()
            for span, in_span in footprint.spans.items():
                unwritten.record_writes(span, in_span.written_by_page())
            steps = module.programs[launch.kernel].steps
            steered = omissions.steered_lines(steps, footprint, unfinished)
            touched = touches.of_launch(footprint, prologue.footprint, left_out=steered)
            omissions.add(report, footprint, unfinished)
            conduct = Conduct.of(steps)._replace(
                waits=prologue.waits, holds_back=prologue.holds_back
            )
            printed = b"".join(self._printed[first_printed:])
            result = Result(report, printed, card.clock - start, conduct)
            races.absorb(find_races(conduct, touched))
        if outcome.repeatable:
            self._repeats.keep(signature, footprint, touched, result)
        footprint.spans.clear()  # a reference cycle would keep its arrays
        return result

    def _write(self, text: bytes) -> None:
        self._printed.append(text)
        if text and not self._holds_output:
            kernels.write_to_stdout(text)

    def _caution(self, text: str, audience: Audience) -> None:
        audience.remark(text)
        if text not in self.cautions:
            self.cautions.append(text)


@contextlib.contextmanager
def _reporting_failure(call: HostCall, audience: Audience) -> Iterator[None]:
    """A program may catch the error that ends a call. Its report must not come out clean then.

    A refusal that a card would give too, of a launch or of an argument, leaves nothing unchecked.
    """
    try:
        yield
    except BaseException as error:
        is_refusal = isinstance(error, DeviceFault) or call.has_refused(error)
        is_reported = isinstance(error, DeviceAssertionError | KeyboardInterrupt)
        if not is_refusal and not (is_reported and audience.has_heard_of_a_stop):
            why = str(error) if isinstance(error, UnsupportedError) else ""
            name = type(error).__name__
            audience.tell(Report.of_unchecked(why or f"{call.name}, which ended in {name}."))
        audience.attach_to(error)
        raise


def _is_early(launch: KernelLaunch, work: Work) -> bool:
    """The first launch of a chain counts too, so that those after it can be its repeats."""
    return launch.may_start_early or work.may_start_early


def _has_gpu_memory(call: HostCall) -> bool:
    in_tensors = any(tensor.on_gpu for tensor in call.tensors)
    return in_tensors or any(map(is_on_gpu, call.pointers.values()))


def _is_capturing() -> bool:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return True
    return real_streams.is_capturing()


def _captured(call: HostCall) -> Report:
    return Report.of_unchecked(f"{call.name} was captured in a CUDA graph, and so has not run yet.")
