"""What the `Order`s of one launch's waves share."""

from __future__ import annotations

from collections.abc import Callable

from cute_utils.checker.order.agents import Agents
from cute_utils.checker.order.flags import FlagsByRegion
from cute_utils.checker.order.loads import Overtakers
from cute_utils.checker.order.results import ResultReads
from cute_utils.checker.order.roles import Roles
from cute_utils.checker.order.semantics import BLOCK, semantics
from cute_utils.checker.order.shadows import Shadow
from cute_utils.checker.order.sites import Sites
from cute_utils.checker.order.tries import Tries
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.programs import Program
from cute_utils.simulator.state.memory import Region


class History:
    """The accesses and flags of a launch's waves so far. `remark` adds a note to the report."""

    def __init__(
        self, program: Program, remark: Callable[[str], None], result_reads: ResultReads
    ) -> None:
        self.remark = remark
        self.result_reads = result_reads
        self.overtakers = Overtakers(program)
        self.tries = Tries(program, remark)
        self.roles = Roles(program)
        self.sites = Sites()
        #: The number of the site of each step's accesses, by (step, verb, unit).
        self.site_numbers: dict[tuple[Step, str, str], int] = {}
        self.agents = Agents()
        #: The shadow of each span of global memory that has been touched.
        self.global_shadows: dict[Region, Shadow] = {}
        self.flags: FlagsByRegion = {}
        relaxed = {step.mnemonic for step in program.steps if ".relaxed" in step.spelling}
        #: Whether the kernel has a relaxed use of an mbarrier.
        self.has_relaxed_uses = "mbarrier" in relaxed
        #: Whether it has an arrival that orders and publishes no store: a relaxed one at the
        #: cluster's barrier, or on an mbarrier after a `tcgen05.fence`.
        self.has_relaxed_arrivals = "barrier" in relaxed or (
            self.has_relaxed_uses and "tcgen05" in program.mnemonics
        )
        #: Whether it has a release that can order a block of another cluster.
        self.has_wide_releases = any(map(_is_wide_release, program.steps))


def _is_wide_release(step: Step) -> bool:
    if step.mnemonic in ("fence", "membar"):
        return semantics(step.spelling).scope > BLOCK
    return ".release" in step.spelling or ".acq_rel" in step.spelling
