"""What a stream does, as `launches/` records it and the checker reads it.

*Work* is one thing that a stream does: a kernel's launch, an operator of PyTorch's, or a copy. A
*clock* says, for the handle of each stream, how many pieces of that stream's work are known to have
finished.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

Clock = dict[int, int]

#: The handle of the default stream, and the one that stands for the host in its own accesses.
DEFAULT_STREAM = 0
HOST = -1


def covers(clock: Clock, other: Clock) -> bool:
    """Whether a clock has all the work that another has."""
    return all(number <= clock.get(stream, 0) for stream, number in other.items())


def joined(clock: Clock, other: Clock) -> Clock:
    """A clock with the work of both."""
    return clock | {stream: n for stream, n in other.items() if n > clock.get(stream, 0)}


class LastUse(NamedTuple):
    """The latest work of one stream that has used some memory in one way."""

    stream: int
    #: Its place in its stream.
    number: int
    #: What the checker needs to name it.
    details: Any


class Pool:
    """The memory that PyTorch's allocator keeps for the small or the large tensors of a stream."""

    #: Whether it serves the captures of some graphs, which keep its memory.
    is_for_graphs = False

    def __init__(self, stream: int) -> None:
        self.stream = stream
        #: The `last_uses` of its freed tensors. New tensors refer to it, so it is only replaced.
        self.last_uses: Mapping[Hashable, LastUse] = {}


class Lifetime:
    """Stands for one allocation. Once that is freed, its address may mean other memory.

    Args:
        start: The allocation's address, if it is a storage of PyTorch's.
    """

    def __init__(self, start: int) -> None:
        self.start = start
        self.is_freed = False
        #: Until it is freed: a weak reference to the object whose end frees it.
        self.root: Callable[[], object] | None = None
        #: Whether it is pinned, and its address has gone to code that is not PyTorch's.
        self.is_open_to_host = False
        #: Where it is from, if it is a tensor on the simulated card.
        self.pool: Pool | None = None
        #: The checker keeps its uses here, by keys that tell the streams and the ways apart.
        self.last_uses: dict[Hashable, LastUse] = {}
        #: Those of the freed tensors whose memory it may have got.
        self.inherited: Mapping[Hashable, LastUse] = {}
        #: In a pool for graphs: when it was made, and when its memory could first be reused.
        self.made_at = 0
        self.dropped_at = math.inf

    def may_share_memory(self, other: Lifetime) -> bool:
        """Whether two tensors of graphs may lie at the same address."""
        is_reused = self.dropped_at < other.made_at or other.dropped_at < self.made_at
        return is_reused and self.pool is other.pool


class Operand(NamedTuple):
    """Memory that some work reads or writes, as an array of bytes with these strides."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    lifetime: Lifetime
    #: What reports call it.
    name: str
    #: If the work touches only some elements, as a gather does: picks those from any array of this
    #: shape less its last axis, which is over the bytes of one element.
    pick: Callable[[Any], Any] | None = None


def picked_addresses(
    pick: Callable[[Any], Any], address: int, shape: Sequence[int], strides: Sequence[int]
) -> Any:
    """The addresses that a pick gives of an array's elements, found one axis at a time."""
    result = address + pick(as_strided(np.zeros(1, np.int64), shape, [0] * len(shape)))
    for axis, stride in enumerate(strides):
        places = np.arange(shape[axis], dtype=np.int32 if shape[axis] < 2**31 else np.int64)
        along = [places.itemsize * (each == axis) for each in range(len(shape))]
        result += pick(as_strided(places, shape, along)).astype(np.int64) * stride
    return result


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
