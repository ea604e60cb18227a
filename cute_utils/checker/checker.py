"""`Checker`: the observer that hands the simulator's events to each check, and keeps the report.

The simulator calls one method of `Checker` for each event; `simulator/observer.py` describes them.
The checks behind those methods live for different lengths of time:

    for as long as the checker    `Findings`, `Costs` and the `Report`
    for one launch                the trackers of `values/`, and the `History` of `order/`
    for one wave                  an `Order`, which has the vector clocks

A *wave* is a set of whole clusters that the simulator runs together.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from cute_utils.checker import hangs, timings
from cute_utils.checker.asides import Asides
from cute_utils.checker.costs import Costs, Sums, add_cost
from cute_utils.checker.coverage.points import PointReader
from cute_utils.checker.findings import Findings
from cute_utils.checker.history.arrays import Placement
from cute_utils.checker.order.launches import History
from cute_utils.checker.order.model import Order
from cute_utils.checker.order.results import ResultReads
from cute_utils.checker.report import Coverage, Report
from cute_utils.checker.rules import Rules
from cute_utils.checker.sampling import Choice, chosen_clusters
from cute_utils.checker.values.accumulators import Accumulators
from cute_utils.checker.values.nonfinite.search import Nonfinites
from cute_utils.checker.values.overflow import Overflows
from cute_utils.checker.values.overlays import Overlays
from cute_utils.checker.values.taints import tracked
from cute_utils.checker.values.undefined import Undefined
from cute_utils.checker.values.unwritten import UnwrittenMemory
from cute_utils.errors import BarrierTimeout, CuteUtilsError, DeviceFault, UnsupportedError
from cute_utils.gpus.annotations import NOTE
from cute_utils.simulator.arrays import Addresses, Array, Counts, Indices, Mask, Offsets
from cute_utils.simulator.checkpoints import Checkpoint
from cute_utils.simulator.observer import (
    Access,
    Allocation,
    Copies,
    GiveUpShare,
    Multiply,
    Observer,
    TensorWork,
)
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.state.groups import Action, Group, Wait
from cute_utils.simulator.state.launches import Fault, Run
from cute_utils.simulator.state.memory import Span
from cute_utils.simulator.state.tensor_memory import PipelineWork
from cute_utils.simulator.state.transfers import InFlight
from cute_utils.simulator.state.waves import Wave

#: Buffers whose names start like this are the debugging calls' own, where they race by design.
_OWN_BUFFERS = ("cute_utils", "the record log")
#: Ends the message of a fault that is a buffer's, which is a swizzled buffer's misalignment.
_SWIZZLES = (
    "The hardware swizzles by address, so the result is right only while every access to this "
    "buffer does so too."
)


class _Observed(NamedTuple):
    """All that a share with no finding adds to the report. See `simulator/parallel/`."""

    costs: Sums
    #: Which ways each cover point has gone.
    outcomes: list[int]
    remarks: list[str]


def _give_up_share() -> None:
    raise GiveUpShare


class Checker(Observer):
    """Checks the launches of a `Simulator` that it observes.

    Such a launch raises nothing for a fault, a deadlock or an unsupported instruction. They go in
    `report`. A failed assert is still raised.

    Args:
        blocks: Says which blocks to run.
        on_news: Is called when a launch begins, and whenever there is a new finding.
        unwritten: Says which bytes of global memory nobody has written. By default, none.
        arrays: The tensors that the launches are given, by which elements are named.
    """

    takes_faults = True
    delays_async_work = True
    wants_violations = True
    activity = "checking"

    def __init__(
        self,
        blocks: Choice = "all",
        on_news: Callable[[], None] = lambda: None,
        unwritten: UnwrittenMemory | None = None,
        arrays: Sequence[Placement] = (),
    ):
        if blocks == "all":
            self.advice = (
                'To check only a sample of its blocks, pass blocks="sample" '
                "(--blocks sample, or --cute-blocks sample in pytest)."
            )
        self._choice = blocks
        self._on_news = on_news
        self._unwritten = unwritten
        self._findings = Findings(on_news)
        self._nonfinites = Nonfinites(arrays, _OWN_BUFFERS, self._findings)
        self._costs = Costs()
        self._asides = Asides()
        self.report = Report(self._findings.found, self._costs.sums)
        #: The order of each wave that is running.
        self._orders: dict[Wave, Order] = {}

    def remark(self, text: str) -> None:
        """Say that something was checked less closely than usual."""
        if text not in self.report.remarks:
            self.report.remarks.append(text)

    def launch(self, run: Run, execute: Callable[[Indices | None], None]) -> None:
        shape = run.launch
        program = run.program
        chosen = chosen_clusters(shape, self._choice)
        block_count = prod(shape.grid)
        checked: tuple[int, ...] | range = range(block_count)
        if chosen is not None:
            checked = tuple(sorted(shape.block_indices(chosen).tolist()))
        coverage = Coverage(
            kernel=program.kernel.name,
            place=str(program.steps[0].place),
            grid=shape.grid,
            block=shape.block,
            cluster=shape.cluster,
            blocks=block_count,
            checked=checked,
            arch=run.gpu.arch,
        )
        self.report.launches.append(coverage)
        self._on_news()
        self._findings.begin_launch()
        self.result_reads = ResultReads()
        self._history = History(program, self.remark, self.result_reads)
        self._rules = Rules(program, self._findings, self._orders)
        self._undefined = Undefined(program, self._findings, self._unwritten)
        self._overflows = Overflows(program, self._findings)
        self._overlays = Overlays(program, self._findings)
        self._accumulators = Accumulators(program.steps, self._findings)
        self._points = PointReader(program.steps)
        try:
            if run.is_staggered:
                return execute(None)
            # They come first, since they copy the memory as it is before the launch.
            others = timings.check_staggered(run, Checker) if chosen is None else []
            if why := self._nonfinites.launch(run, lambda _: execute(chosen)):
                self.report.not_covered.append(why)
            self.result_reads.report(self._findings, [each.checker.result_reads for each in others])
            for other in others:
                self._findings.add_new(other.checker._findings, other.ending)
                other.add_coverage_to(self.report)
        except UnsupportedError as error:
            coverage.stopped = f"what is not simulated: {str(error).rstrip('.')}"
        except (BarrierTimeout, DeviceFault) as error:
            if not coverage.stopped:
                coverage.stopped = "it faulted" if isinstance(error, DeviceFault) else "it hung"
        except BaseException as error:
            coverage.stopped = f"it ended in {type(error).__name__}"
            coverage.safe = False
            raise
        finally:
            self._orders.clear()
            for finding, why in self._findings.undecided.values():
                self.report.add_undecided(finding, why)
            if not coverage.stopped:  # or a thread may not have run all that follows its points
                self._points.add_to(self.report.lines)
            del self._history, self._undefined

    def instrument(self, step: Step, action: Action) -> Action:
        action = self._points.instrument(step, action)
        if step.is_aside and not step.is_pure:
            return self._asides.noting(action)
        action = self._rules.instrument(step, action)
        action = self._overlays.instrument(step, action)
        return tracked(step, action, (self._accumulators, self._overflows, self._undefined))

    def can_be_shared(self) -> bool:
        # A finding is described by its first occurrence, so workers run only while there is none.
        return not (self._findings.found or self._findings.undecided)

    def begin_share(self) -> None:
        self._findings.on_new = _give_up_share
        self._costs.sums.clear()

    def end_share(self) -> _Observed:
        return _Observed(self._costs.sums, self._points.outcomes, self.report.remarks)

    def absorb_share(self, observed: _Observed) -> None:
        for key, cost in observed.costs.items():
            add_cost(self._costs.sums, key, cost)
        for number, outcome in enumerate(observed.outcomes):
            self._points.outcomes[number] |= outcome
        for text in observed.remarks:
            self.remark(text)

    def checkpoint(self, checkpoint: Checkpoint) -> None:
        self._nonfinites.checkpoint(checkpoint)

    def reach(
        self, step: Step, verb: str, span: Span, addresses: range, offsets: Offsets | None
    ) -> None:
        self._nonfinites.reach(step, verb, span, addresses, offsets)

    def wave_begin(self, wave: Wave) -> None:
        self._orders[wave] = Order(wave, self._history, self._findings)
        self._costs.begin_wave()
        self._undefined.begin(wave)
        self._overlays.begin(wave)

    def wave_end(self, wave: Wave) -> None:
        self._orders.pop(wave).end()
        self._rules.end(wave)
        self._undefined.end(wave)
        self._overflows.end(wave)
        self._overlays.end(wave)

    def fault(self, fault: Fault) -> None:
        coverage = self.report.launches[-1]
        coverage.safe = False
        if fault.kind == "hang":
            coverage.stopped = "its budget was spent"
        if self._asides.is_running:
            self.remark(f"What was shown there is not to be trusted: {fault}")
        self.violation(fault)

    def violation(self, finding: Fault) -> None:
        if self._asides.is_running:
            return
        if finding.kind == NOTE:
            return self.remark(f"{finding.place.with_callers()} {finding.text}")
        if finding.kind == "bounds" and finding.place in self._overflows.explained:
            return  # its cause, an overflow, has been reported
        self._findings.add_fault(finding, advice=_SWIZZLES if finding.buffer else "")

    def hang(self, stuck: Sequence[tuple[Group, Wait]], error: CuteUtilsError) -> None:
        coverage = self.report.launches[-1]
        if len(coverage.checked) < coverage.blocks and any(wait.on_global for _, wait in stuck):
            coverage.stopped = "they waited for blocks that were not run (choose more with blocks=)"
            return
        coverage.safe = False
        coverage.stopped = "it hung"
        for group, wait in stuck:
            if wait.mbarriers is not None and wait.place:
                held = ~group.pick(wait.ready)
                self._orders[group.wave].mbarriers.explain_hang(
                    wait.place, group.threads[held], wait.mbarriers[held]
                )
        key = ("hang", frozenset(wait.place for _, wait in stuck))
        first_group, _ = stuck[0]
        order = self._orders[first_group.wave]
        givers = self._rules.register_pools.givers(stuck)
        self._findings.add(key, 1, lambda: hangs.describe(stuck, order, str(error), givers))
        self._rules.register_pools.explain_hang(stuck)

    def access(self, access: Access) -> None:
        if self._asides.is_running:
            return
        wave = access.group.wave
        region = access.region
        name = wave.name_of(region, access.offsets.item(0), staged=False)
        if isinstance(region, Span) and name.startswith(_OWN_BUFFERS):
            return
        self._undefined.access(access)
        self._overflows.access(access)
        self._overlays.access(access)
        if region is not wave.local:
            self._costs.add(access, name)
            self._orders[wave].access(access)

    def copies(self, issued: Copies) -> None:
        wave = issued.group.wave
        copy = issued.copies[0]
        for end in (copy.source, copy.destination):
            if len(end.region.data):
                name = wave.name_of(end.region, end.start, staged=False)
                self._costs.add_requests(
                    issued.step.place,
                    end.region.space,
                    issued.unit,
                    name,
                    copy.nbytes,
                    len(issued.copies),
                )
        self._undefined.copies(issued)
        self._overlays.copies(issued)
        self._orders[wave].copies(issued)

    def multiply(self, issued: Multiply) -> None:
        wave = issued.group.wave
        for offsets in (issued.a, issued.b):
            if offsets is not None:
                name = wave.name_of(wave.shared, offsets[0, 0, 0], staged=False)
                nbytes = 16 * offsets[0].size
                warpgroups = len(offsets)
                self._costs.add_requests(
                    issued.step.place, "shared", "WGMMA", name, nbytes, warpgroups
                )
        self._undefined.multiply(issued)
        self._overlays.multiply(issued)
        self._accumulators.issue(issued)
        self._rules.operands.issue(issued)
        self._orders[wave].multiply(issued)

    def converge(self, group: Group, members: Array) -> None:
        if self._asides.is_running:
            return
        self._orders[group.wave].meetings.meet(group, members)

    def fence(self, group: Group, step: Step, maps: Addresses | None) -> None:
        if self._asides.is_running:
            return
        self._orders[group.wave].fences.run(group, step, maps)

    def barrier_arrive(self, wave: Wave, step: Step, warps: Indices, keys: Indices) -> None:
        self._orders[wave].barriers.arrive(step, warps, keys)

    def barrier_open(self, wave: Wave, opened: Indices, warps: Indices, keys: Indices) -> None:
        self._orders[wave].barriers.open(opened, warps, keys)

    def cluster_arrive(self, group: Group, rounds: Counts) -> None:
        self._orders[group.wave].barriers.cluster_arrive(group, rounds)

    def cluster_pass(self, group: Group, rounds: Counts) -> None:
        self._orders[group.wave].barriers.cluster_pass(group, rounds)

    def mbarrier_init(self, group: Group, step: Step, slots: Indices) -> None:
        self._orders[group.wave].init_mbarriers(step, group.threads, slots)
        self._undefined.define(group.wave, slots * 8, 8)

    def mbarrier_invalidate(self, group: Group, step: Step, slots: Indices) -> None:
        self._orders[group.wave].mbarriers.invalidate(step, group.threads, slots)

    def mbarrier_use(
        self, wave: Wave, step: Step, use: str, threads: Indices, slots: Indices, counts: Counts
    ) -> None:
        if step.mnemonic != "tcgen05":  # a commit's arrival counts when it lands
            self._orders[wave].mbarriers.use(step, use, threads, slots, counts)

    def mbarrier_pass(self, wave: Wave, step: Step, threads: Indices, slots: Indices) -> None:
        if not self._history.tries.is_in_vain(step):  # on a card it may have failed
            self._orders[wave].mbarriers.passed(step, threads, slots)

    def phase_complete(self, wave: Wave, slots: Indices) -> None:
        self._orders[wave].mbarriers.complete(slots)

    def retire(self, kind: str, work: InFlight, among: Mask, slots: Indices | None = None) -> None:
        self._orders[work.wave].retire(kind, work, among, slots)

    def landing(self, work: InFlight, indices: Indices) -> None:
        if isinstance(work, PipelineWork):
            self._orders[work.wave].tensor.pipelines.land(work)

    def tensor_allocation(self, event: Allocation) -> None:
        self._undefined.words.allocation(event)
        self._orders[event.group.wave].tensor.allocation(event)

    def tensor_access(self, access: Access) -> None:
        if self._asides.is_running:
            return
        self._undefined.words.access(access)
        self._orders[access.group.wave].tensor.access(access)

    def tensor_work(self, issued: TensorWork) -> None:
        wave = issued.group.wave
        for cells in issued.cells.values():
            name = wave.name_of(wave.shared, int(cells.flat[0]), staged=False)
            nbytes = 16 * cells[0].size
            self._costs.add_requests(
                issued.step.place, "shared", issued.unit, name, nbytes, len(cells)
            )
        self._undefined.words.work(issued)
        self._overlays.tensor_work(issued)
        self._orders[wave].tensor.work(issued)

    def tensor_fence(self, group: Group, kind: str) -> None:
        self._orders[group.wave].fences.run_for_tensor_memory(group.active_warps, kind)

    def tensor_commit(
        self, group: Group, step: Step, work: InFlight, threads: Indices, slots: Indices
    ) -> None:
        self._orders[group.wave].tensor.pipelines.commit(step, work, threads, slots)
