"""The memory that a captured graph uses.

On a card a graph has only addresses. What was allocated during its capture stays reserved for it.
Any other memory is *borrowed*: the program must keep it alive, or a replay touches whatever lies
there by then. So the simulated card's graphs keep no borrowed memory alive, and a replay that needs
some which has been freed is a fault.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable

import numpy as np

from cute_utils import frames
from cute_utils.errors import DeviceFault
from cute_utils.launches import lifetimes
from cute_utils.launches.arguments import Given, MemoryKind
from cute_utils.scopes import Setting

#: Is told of each such fault before it is raised, and of the captured line and the replay's.
FAULTS_OF_GRAPHS = Setting[Callable[[DeviceFault, tuple[tuple[str, int], ...]], None]]("graphs")


class Hold:
    """A graph's hold on one allocation, taken as a step is captured.

    Args:
        owner: A tensor, or a `Given.owner`.
        name: What an error calls it.
        is_raw: Whether it is from `cudaMalloc` or its like, which no capture can allocate.
    """

    def __init__(self, owner: object, name: str, *, is_raw: bool = False) -> None:
        self._name = name
        self._line = frames.users_line()
        self._lifetime = lifetimes.of(owner)
        pool = self._lifetime.pool
        self._is_borrowed = is_raw or (pool is not None and not pool.is_for_graphs)
        if pool is not None:  # a hold on a tensor would hide that the program has dropped it
            owner = lifetimes.root_of(owner)
        self._owner: Callable[[], object] = (
            weakref.ref(lifetimes.root_of(owner)) if self._is_borrowed else lambda: owner
        )

    @classmethod
    def on(cls, tensor: Given) -> Hold:
        is_raw = tensor.memory is not MemoryKind.PAGEABLE and isinstance(tensor.owner, np.ndarray)
        return cls(tensor.owner, tensor.name, is_raw=is_raw)

    @property
    def is_freed(self) -> bool:
        """Whether the memory has been freed, or has moved since its storage was resized."""
        owner = self._owner()
        return self._is_borrowed and (owner is None or lifetimes.of(owner) is not self._lifetime)

    def owner(self) -> object:
        """An object that keeps the memory alive during a replay. Of a tensor it may be the storage.

        Raises:
            DeviceFault: The memory has been freed.
        """
        owner = self._owner()
        if not self.is_freed:
            return owner
        file, line = self._line
        fault = DeviceFault(
            f"A graph is replayed, but what it captured at {os.path.basename(file)}:{line} uses "
            f"{self._name}, which has been freed.\n  A graph has only the address, so keep that "
            "memory alive for as long as the graph is replayed."
        )
        if listener := FAULTS_OF_GRAPHS.get():
            listener(fault, (self._line, frames.users_line()))
        raise fault
