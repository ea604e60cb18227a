"""One launch: its shape, and the state that all of its blocks share."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from math import prod
from random import Random
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from cute_utils.errors import DeviceFault
from cute_utils.gpus import Gpu
from cute_utils.simulator.arrays import Array, Indices
from cute_utils.simulator.ptx.syntax import Place, Variable
from cute_utils.simulator.state.memory import Buffer, GlobalMemory
from cute_utils.wording import runs

if TYPE_CHECKING:
    from cute_utils.simulator.loops.traces import Trace
    from cute_utils.simulator.observer import Observer
    from cute_utils.simulator.ptx.programs import Program
    from cute_utils.simulator.state.transfers import InFlight
    from cute_utils.simulator.state.waves import Wave


class LaunchShape(NamedTuple):
    """The shape of a launch, and its bytes of dynamic shared memory."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    cluster: tuple[int, int, int] = (1, 1, 1)
    shared_bytes: int = 0

    @property
    def clusters(self) -> tuple[int, ...]:
        """The grid, counted in clusters."""
        return tuple(n // c for n, c in zip(self.grid, self.cluster, strict=True))

    def block_coordinates(self, clusters: Indices) -> tuple[Indices, ...]:
        """The x, y and z in the grid of each block of the clusters with these linear indices.

        The blocks come cluster by cluster, and by rank within a cluster.
        """
        ranks = np.arange(prod(self.cluster))
        of_cluster = np.unravel_index(clusters[:, None], self.clusters, order="F")
        in_cluster = np.unravel_index(ranks, self.cluster, order="F")
        return tuple(
            (of_cluster[axis] * self.cluster[axis] + in_cluster[axis]).ravel() for axis in range(3)
        )

    def block_indices(self, clusters: Indices) -> Indices:
        """The linear indices of the blocks of these clusters."""
        x, y, z = self.block_coordinates(clusters)
        indices: Indices = x + self.grid[0] * (y + self.grid[1] * z)
        return indices


class Outcome(NamedTuple):
    """What is known of a launch once it has run."""

    #: Whether its result depends only on its shape, its arguments and the memory that it was given.
    #: It does not if a thread read a clock or `%gridid`, or the module keeps state in a variable.
    repeatable: bool


class Fault(NamedTuple):
    """Something that a card would stop at, or another broken rule."""

    #: Such as "bounds", "alignment", "barrier" or "hang".
    kind: str
    #: The source line.
    place: Place
    #: The first block that is at fault, as its linear index, and the threads in it that are.
    block: int
    threads: tuple[int, ...]
    #: The message, which continues a sentence that starts with the source line.
    text: str
    #: How many threads are at fault, in all blocks.
    times: int
    #: If the fault lies in a buffer itself, such as its alignment, the name of that buffer.
    buffer: str = ""
    #: Which check saw it, where several checks can see one occurrence.
    witness: str = ""
    #: Whether each of those threads may be at fault more than once.
    is_several: bool = False
    #: The other lines that its text names.
    other_places: tuple[Place, ...] = ()

    def __str__(self) -> str:
        who = f"{runs('thread', self.threads, most=4)}, block {self.block}"
        return f"{self.place} {self.text} ({who}{self.place.called_from()})."


class Run:
    """A launch while it runs.

    Args:
        program: The decoded kernel.
        launch: Its shape.
        number: Its `%gridid`.
        variables: The memory of the kernel's parameters and of the module's variables.
        memory: The global memory that it may reach.
        observer: Stands for all the simulator's observers.
        random: Makes every choice that the seed decides.
        write: Takes the text of each printf.
        clock: The time at which it starts.
    """

    launch: LaunchShape
    number: int
    gpu: Gpu
    shared_end: int
    shared_bytes: int

    def __init__(
        self,
        program: Program,
        launch: LaunchShape,
        number: int,
        variables: dict[Variable, Buffer],
        memory: GlobalMemory,
        observer: Observer | None,
        random: Random,
        write: Callable[[bytes], object],
        clock: int,
    ) -> None:
        self.program = program
        self.launch = launch
        self.number = number
        self.gpu = program.gpu
        self.variables = variables
        self.memory = memory
        self.observer = observer
        self.random = random
        self.write = write
        #: Simulated nanoseconds. A step takes one, and the clock jumps ahead when all warps wait.
        self.clock = clock
        #: How often memory or an mbarrier has changed, and the clock at the last change.
        self.changes = 0
        self.changed_at = clock
        #: How often anything has happened for which a step could be waiting: such a change, an
        #: arrival at a barrier, or an exit.
        self.events = 0
        #: False once a thread has read a clock or `%gridid`.
        self.repeatable = True
        #: Whether its blocks run apart in time (see `staggered.py`), and every `try_wait` waits.
        self.is_staggered = False
        #: How many faults an observer has let pass.
        self.faults = 0
        #: During an attempt to prove a loop endless, where accesses are recorded.
        self.trace: Trace | None = None
        #: The asynchronous work that has not landed, as an ordered set with the oldest first.
        self.in_flight: dict[InFlight, None] = {}
        #: (multiprocessors, columns): the columns of tensor memory that blocks hold.
        self.taken_columns = np.zeros((self.gpu.multiprocessors, self.gpu.tensor_columns), bool)
        #: Tries to cancel a cluster that has not started, for a wave. It gives that cluster's
        #: linear index, or None. The launch's `Residency` sets it.
        self.cancel_cluster: Callable[[Wave], int | None] = lambda wave: None
        #: A block's shared memory: the address of its first byte, that past its last, and its size.
        self.shared_start = self.gpu.reserved_shared_bytes
        self.shared_end = program.shared_end(launch.shared_bytes)
        self.shared_bytes = self.shared_end - self.shared_start

    @cached_property
    def junk(self) -> Array:
        """(1, 32): for each lane, the byte that its unwritten registers are full of.

        It makes a large number or a NaN in every type. Choosing it does not move the seed's other
        choices on, so junk that is never used changes nothing.
        """
        generator = np.random.default_rng(self.random.getstate()[1])
        return generator.integers(0, 256, (1, 32), np.uint8) | np.uint8(0x60)

    @property
    def is_uneventful(self) -> bool:
        """Between waves: whether none has read a clock, faulted, or kept tensor memory."""
        return self.repeatable and not self.faults and not self.taken_columns.any()

    def changed(self) -> None:
        """Record that memory or an mbarrier has changed."""
        self.changes += 1
        self.events += 1
        self.changed_at = self.clock

    def complain(self, fault: Fault) -> None:
        """Raise a fault, unless an observer takes it. The caller then skips the lanes at fault."""
        if self.observer:
            self.observer.fault(fault._replace(witness="the card"))
        if not (self.observer and self.observer.takes_faults):
            raise DeviceFault(str(fault))
        self.faults += 1

    def violate(self, fault: Fault) -> None:
        """Tell an observer of a broken rule that need not stop a card, if it wants to know."""
        if self.observer and self.observer.wants_violations:
            self.observer.violation(fault)

    def fail(self, fault: Fault) -> NoReturn:
        """End the launch with a fault, even if an observer takes faults."""
        self.complain(fault)
        raise DeviceFault(str(fault))
