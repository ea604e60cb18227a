"""What a stream does, as `launches/` records it and the checker reads it.

*Work* is one thing that a stream does: a kernel's launch, an operator of PyTorch's, or a copy. A
*clock* says, for the handle of each stream, how many pieces of that stream's work are known to have
finished.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

Clock = dict[int, int]

#: The handle of the default stream, and the one that stands for the host in its own accesses.
DEFAULT_STREAM = 0
HOST = -1
#: The name of the work with which the host takes pinned memory as an array, to use when it likes.
AS_ARRAY = "numpy"


def covers(clock: Clock, other: Clock) -> bool:
    """Whether a clock has all the work that another has."""
    return all(number <= clock.get(stream, 0) for stream, number in other.items())


class Lifetime:
    """Stands for one allocation. Once that is freed, its address may mean other memory.

    Args:
        start: The allocation's address, if it is a storage of PyTorch's.
    """

    def __init__(self, start: int) -> None:
        self.start = start
        self.is_freed = False
        #: For a tensor on the simulated card, unless it is in a graph's pool: the handle of the
        #: stream on which it was allocated, and the bytes of its block.
        self.stream: int | None = None
        self.size = 0
        #: Once it is freed: the work for which PyTorch waits before it reuses the memory.
        self.awaited: Clock = {}
        #: A freed allocation whose memory PyTorch's allocator may have given to this one.
        self.reuses: Lifetime | None = None


class Operand(NamedTuple):
    """Memory that some work reads or writes, as an array of bytes with these strides."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    lifetime: Lifetime
    #: What reports call it.
    name: str
    #: False if the work touches only some of it, as a gather does, and it is not known which.
    is_whole: bool = True


class Engine(enum.Enum):
    """What does some work."""

    #: A kernel that the simulator runs. Its accesses are told to the simulator's observers.
    SIMULATED_KERNEL = enum.auto()
    #: A kernel of PyTorch's own, which has no `griddepcontrol.launch_dependents`.
    OPERATOR = enum.auto()
    #: A kernel of cuBLAS or cuDNN, which may have one.
    LIBRARY = enum.auto()
    #: A copy engine, or the host. No dependent launch overlaps these.
    COPY = enum.auto()


class Work(NamedTuple):
    """One piece of a stream's work."""

    name: str
    #: The handle of its stream.
    stream: int
    #: The clock as the work starts.
    at_start: Clock
    #: The clock as the work ends, so it counts the work itself. If it `may_start_early`, the rest
    #: of that holds only from its `griddepcontrol.wait`.
    after: Clock
    engine: Engine
    reads: Sequence[Operand]
    writes: Sequence[Operand]
    #: The work that the host has waited for, which all later work comes after.
    waited_for: Clock
    #: How much of the default stream's work was submitted before the latest `cute.compile`.
    before_compile: int

    @property
    def number(self) -> int:
        """Its place in its stream, counted from 1."""
        return self.after[self.stream]

    @property
    def may_start_early(self) -> bool:
        """Whether it is a programmatic dependent launch, and the kernel before may still run."""
        return not covers(self.at_start, self.after | {self.stream: self.number - 1})

    def is_before(self, other: Work) -> bool:
        """Whether a card would finish this work before it starts `other`."""
        return other is not self and self.number <= other.after.get(self.stream, 0)
