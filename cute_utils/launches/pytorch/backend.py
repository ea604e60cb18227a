"""Tells PyTorch's C++ core that it has one CUDA device.

The core asks two objects: the device guard (see `guard`), and the *hooks*, which say that CUDA is
there and give the allocator of pinned memory.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import torch

from cute_utils.launches.patching import set_attributes
from cute_utils.launches.pytorch import allocators, guard, native

_HOOK_TABLE = native.virtual_methods("ATen/detail/AcceleratorHooksInterface.h")
# The methods that are replaced, each with the function of `native` that takes its place.
_HOOK_METHODS = {
    "isBuilt": "one",
    "isAvailable": "one",
    "hasPrimaryContext": "one",
    "init": "one",
    "getPinnedMemoryAllocator": "get_pinned_allocator",
}


def why_impossible() -> str | None:
    """Why this PyTorch cannot be given a simulated card, if it cannot."""
    if guard.IS_POSSIBLE and _HOOK_METHODS.keys() <= set(_HOOK_TABLE):
        return None
    return (
        "With no GPU, CUDA tensors need PyTorch 2.7 or later, with the C++ headers that its "
        f"packages have. This is {torch.__version__}, in {torch.__path__[0]}."
    )


@functools.cache
def _table_of_hooks() -> int:
    """It derives from a CPU build's hooks, so a CUDA build too finds no cuDNN, cuBLAS or NVRTC."""
    methods = {
        _HOOK_TABLE.index(name): native.address_of(ours) for name, ours in _HOOK_METHODS.items()
    }
    native.variable("pinned_allocator").value = allocators.PINNED
    base = native.symbol("_ZTVN2at18CUDAHooksInterfaceE") + native.TABLE_PREFIX_WORDS * native.WORD
    return native.derived_table(base, methods)


class _EngineOfOneThread:
    """Autograd's engine, made to run a backward pass in the thread that asks for it."""

    def __init__(self, stock: Any) -> None:
        self._stock = stock

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            return self._stock.run_backward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)


def install(undo: contextlib.ExitStack) -> None:
    """Make CUDA PyTorch's accelerator, for every thread."""
    ours = _table_of_hooks()
    guard.install()
    table = native.word_at(native.call("_ZN2at6detail12getCUDAHooksEv"))
    undo.callback(setattr, table, "value", table.value)
    table.value = ours
    if hasattr(torch.get_device_module, "cache_clear"):  # 2.7 does not keep its answer
        torch.get_device_module.cache_clear()
        undo.callback(torch.get_device_module.cache_clear)
    variable = torch.autograd.Variable
    engine = _EngineOfOneThread(variable._execution_engine)
    set_attributes(variable, {"_execution_engine": engine}, undo)
