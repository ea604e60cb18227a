"""`Rules`: tells each check of the few steps that it must hear of, and leaves the rest bare."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from cute_utils.checker.findings import Findings
from cute_utils.checker.order.model import Order
from cute_utils.checker.order.tcgen05.loads import loads_by_end
from cute_utils.checker.rules.operands import Operands
from cute_utils.checker.rules.register_pools import PoolUsers
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.programs import Program
from cute_utils.simulator.state.groups import Action, Group, Signal, Wait
from cute_utils.simulator.state.waves import Wave


class Rules:
    """The checks of one launch. `orders` has the order of each wave that is running."""

    def __init__(self, program: Program, findings: Findings, orders: Mapping[Wave, Order]) -> None:
        self._orders = orders
        self._loads_by_end = loads_by_end(program) if "tcgen05" in program.mnemonics else {}
        self._has_tma = any(".bulk.tensor" in step.spelling for step in program.steps)
        self.operands = Operands(program, findings)
        self.register_pools = PoolUsers(program, findings)

    def instrument(self, step: Step, action: Action) -> Action:
        """The step's action, followed by any check that watches it."""
        if loads := self._loads_by_end.get(step):
            action = self._after_loads(loads, action)
        watch = self._watcher(step)
        if watch is None:
            return action

        def run(group: Group) -> Signal:
            signal = action(group)
            if not isinstance(signal, Wait):
                watch(group, step)
            return signal

        return run

    def end(self, wave: Wave) -> None:
        """A wave is over."""
        self.operands.end(wave)
        self.register_pools.end(wave)

    def _after_loads(self, loads: list[Step], action: Action) -> Action:
        """The action of a step that first waits for some loads from tensor memory."""

        def run(group: Group) -> Signal:
            self._orders[group.wave].tensor.end_loads(loads, group.active_warps)
            return action(group)

        return run

    def _watcher(self, step: Step) -> Callable[[Group, Step], None] | None:
        if step.mnemonic == "setmaxnreg":
            return self.register_pools.ran
        if step.spelling.startswith("cp.async.bulk.wait_group"):
            return self._waited_for_copies
        if self._has_tma and step.mnemonic in ("bar", "barrier", "elect"):
            return self._divided
        return self.operands.ran if self.operands.watches(step) else None

    def _waited_for_copies(self, group: Group, step: Step) -> None:
        maps = self._orders[group.wave].tensor_maps
        maps.waited(group, int(step.operands[0], 0), only_reads=".read" in step.spelling)

    def _divided(self, group: Group, step: Step) -> None:
        self._orders[group.wave].tensor_maps.divide(group, is_elect=step.mnemonic == "elect")
