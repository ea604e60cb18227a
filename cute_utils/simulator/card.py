"""`Simulator`: a card that is made of NumPy arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from itertools import count
from math import prod
from random import Random
from weakref import WeakKeyDictionary

import numpy as np
from tqdm import tqdm

from cute_utils.gpus import H100, Gpu, choosing
from cute_utils.simulator.arrays import Indices
from cute_utils.simulator.broadcast import combined
from cute_utils.simulator.launch_limits import check_launch, in_three_dimensions
from cute_utils.simulator.observer import Observer
from cute_utils.simulator.pace import Pace
from cute_utils.simulator.parallel.sharing import Sharing
from cute_utils.simulator.ptx.programs import Program
from cute_utils.simulator.ptx.syntax import Module, Variable
from cute_utils.simulator.residency import separated, whole_launch
from cute_utils.simulator.scheduler import Scheduler
from cute_utils.simulator.state.launches import LaunchShape, Outcome, Run
from cute_utils.simulator.state.memory import Buffer, GlobalMemory
from cute_utils.simulator.state.variables import contents, module_buffers, parameter_buffers

#: `%gridid` tells apart all the launches of a process, as it does those of a context.
_LAUNCHES = count(1)


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # otherwise tqdm starts a thread in each process that simulates


class Simulator:
    """Runs kernels from PTX, one at a time, on the memory that is added to `memory`.

    Args:
        seed: Chooses the order of warps and when asynchronous work lands.
        budget: The instructions that one warp may run in a launch before its loop is taken to be
            endless. With None, a loop is endless only if the simulator can show that it is.
        write: Takes the text of each printf. The default is standard output.
        observers: Each is told of every step, access and synchronisation, in this order. The
            attribute of the same name may be changed between launches.
        gpu: The model whose limits hold, unless a module's `.target` names another.
        jobs: The most cores on which a launch runs. With None, all that the process may use.

    >>> ptx = '''.entry fill(.param .u64 out) {
    ...     .reg .b32 r; .reg .b64 a;
    ...     ld.param.u64 a, [out]; mov.u32 r, %tid.x; mad.wide.u32 a, r, 4, a;
    ...     st.global.u32 [a], r; ret; }'''
    >>> import numpy as np
    >>> card, out = Simulator(), np.zeros(4, np.int32)
    >>> address = card.memory.add_array(out, "out").to_bytes(8, "little")
    >>> card.launch(Module(ptx), "fill", LaunchShape((1, 1, 1), (4, 1, 1)), [address])
    Outcome(repeatable=True)
    >>> out.tolist()
    [0, 1, 2, 3]
    """

    def __init__(
        self,
        seed: int = 0,
        budget: int | None = None,
        write: Callable[[bytes], object] | None = None,
        observers: Sequence[Observer] = (),
        gpu: Gpu = H100,
        jobs: int | None = None,
    ) -> None:
        self.memory = GlobalMemory()
        self.observers = list(observers)
        self._gpu = gpu
        self._random = Random(seed)
        self._budget = budget
        self._jobs = jobs
        self._write = write or (lambda text: sys.stdout.write(text.decode(errors="replace")))
        #: Each module's global and constant variables, which keep their values between launches.
        self._variables: WeakKeyDictionary[Module, dict[Variable, Buffer]] = WeakKeyDictionary()
        #: Simulated nanoseconds. It runs on from one launch to the next.
        self.clock = 10**6

    def launch(
        self, module: Module, name: str, launch: LaunchShape, arguments: Sequence[bytes]
    ) -> Outcome:
        """Run a kernel to its end, given the bytes of each of its parameters.

        Raises:
            DeviceFault: A card would refuse the launch or an access, a loop does not end, or the
                budget is spent.
            DeviceAssertionError: A thread trapped.
            BarrierTimeout: No thread can go on.
            UnsupportedError: An instruction that was reached is not simulated, or a loop is too
                long to simulate.
        """
        kernel = module.kernels[name]
        if name not in module.programs:
            gpu = choosing.for_target(module.target, self._gpu)
            module.programs[name] = Program(module, kernel, gpu)
        program: Program = module.programs[name]
        required_cluster = kernel.tuning.get("reqnctapercluster")
        if required_cluster:
            launch = launch._replace(cluster=in_three_dimensions(required_cluster))
        check_launch(program, launch)
        if module not in self._variables:
            self._variables[module] = module_buffers(module)
        variables = self._variables[module] | parameter_buffers(kernel, arguments)
        self.memory.set_own(list(variables.values()))
        before = contents(variables, program.globals)
        observer = combined(self.observers)
        run = Run(
            program, launch, next(_LAUNCHES), variables,
            self.memory, observer, self._random, self._write, self.clock,
        )  # fmt: skip
        try:
            with np.errstate(all="ignore"):
                (observer or Observer()).launch(run, lambda some: self._execute(run, some))
        finally:
            self.clock = run.clock + 1000
        # A kernel that uses a global variable may keep state there. But the compiler also puts
        # printf's formats and libdevice's tables in such variables. Those are initialised arrays
        # of bytes, which nothing writes.
        only_tables = all(each.type == "b8" and each.initial for each in program.globals)
        unchanged = before == contents(variables, program.globals)
        return Outcome(repeatable=run.repeatable and only_tables and unchanged)

    def _execute(self, run: Run, chosen: Indices | None) -> None:
        """Run the chosen clusters of a launch, or all of them, with a progress bar."""
        launch = run.launch
        clusters = range(prod(launch.clusters)) if chosen is None else chosen
        blocks = len(clusters) * prod(launch.cluster)
        workload = whole_launch(run, clusters)
        with _Bar(
            desc="simulating", total=blocks, unit="block",
            delay=2, miniters=0, leave=False, disable=None,
        ) as bar:  # fmt: skip
            pace = Pace(run, blocks, bar.update)
            scheduler = Scheduler(run, separated(workload, run), self._budget, pace)
            Sharing(run, scheduler, pace, self._jobs).execute()
