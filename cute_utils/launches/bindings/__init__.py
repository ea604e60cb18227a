"""Stand-ins for cuda-bindings, for a script that calls CUDA itself on a machine with no card.

`device`, `memory`, `queues` and `graphs` each have a table of functions by name, for the driver's
API and the runtime's. Such a function returns its results alone, and raises `device.FailedCall`
where CUDA returns an error. Every other function of the two APIs is refused by name.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver, runtime

from cute_utils.errors import UnsupportedError
from cute_utils.host import tripwires
from cute_utils.launches import lending
from cute_utils.launches.bindings import device, graphs, memory, queues
from cute_utils.launches.patching import set_attributes

_FUNCTIONS = device.FUNCTIONS | memory.FUNCTIONS | queues.FUNCTIONS | graphs.FUNCTIONS
#: These need no driver.
_KEPT = ("cudaGetErrorName", "cudaGetErrorString")
_SUCCESS = 0


def _stand_in(name: str, status: Callable[[int], Any]) -> Callable[..., tuple[Any, ...]]:
    def call(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        if name not in _FUNCTIONS:
            raise UnsupportedError(
                f"There is no GPU, and the simulator has no stand-in for {name}."
            )
        try:
            with tripwires.lifted():
                result = _FUNCTIONS[name](*args, **kwargs)
        except device.FailedCall as failure:
            return status(failure.status), *[None] * failure.results
        if isinstance(result, tuple):
            return status(_SUCCESS), *result
        return (status(_SUCCESS),) if result is None else (status(_SUCCESS), result)

    return call


@contextlib.contextmanager
def stand_ins() -> Iterator[None]:
    """Replace the functions of `cuda.bindings.driver` and `cuda.bindings.runtime`."""
    with contextlib.ExitStack() as undo:
        undo.enter_context(lending.adding(memory.allocations))
        for module, status in ((driver, driver.CUresult), (runtime, runtime.cudaError_t)):
            functions = {
                name: functools.wraps(value)(_stand_in(name, status))
                for name, value in vars(module).items()
                if re.match(r"cu(da)?[A-Z]", name) and name not in _KEPT
                if callable(value) and not isinstance(value, type)
            }
            set_attributes(module, functions, undo)
        yield
