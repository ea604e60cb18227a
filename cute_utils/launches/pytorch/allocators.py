"""C++ allocators of host memory that is aligned as a card's is.

A storage that one of them made is PyTorch's own in every way: it can be resized, and it is freed
with its last tensor, also after the `with` block has closed.
"""

from __future__ import annotations

import contextlib
import ctypes

from cute_utils.host import tripwires
from cute_utils.launches.pytorch import native

#: PyTorch's CUDA allocator gives multiples of this, at addresses that are multiples of it.
ALIGNMENT = 512

# The positions of `allocate` and `raw_deleter` among the methods of `c10::Allocator`.
_METHODS = {2: native.address_of("allocate"), 4: native.address_of("address_of_free")}
# As the two bytes of a `c10::Device`. The CPU's index is -1.
_CPU_DEVICE = 0xFF00
_CUDA_DEVICE = 0x0001

_STOCK = native.call("_ZN3c1022GetDefaultCPUAllocatorEv")
_TABLE = native.derived_table(native.word_at(_STOCK).value, _METHODS)

#: The addresses of the allocators. A pinned storage has its pages to itself, for `tripwires`.
CPU = native.new_object(_TABLE, ALIGNMENT, _CPU_DEVICE, _STOCK)
PINNED = native.new_object(_TABLE, tripwires.PAGE, _CPU_DEVICE, _STOCK)
CARD = native.new_object(_TABLE, ALIGNMENT, _CUDA_DEVICE, _STOCK)

_set_cpu_allocator = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_uint8)(
    ("_ZN3c1015SetCPUAllocatorEPNS_9AllocatorEh", native.library)
)


def align_cpu_tensors(undo: contextlib.ExitStack) -> None:
    """Align every CPU tensor that any thread makes from now on."""
    priority = 0
    undo.callback(_set_cpu_allocator, native.call("_ZN3c1015GetCPUAllocatorEv"), priority)
    _set_cpu_allocator(CPU, priority)
