"""What `cu.shared_memory` needs from the DSL's allocator and tensor class."""

from typing import Any

import cutlass.cute as cute
from cutlass import Int8
from cutlass.cute.tensor import _Tensor

from cute_utils.lowering.dsl import modules
from cute_utils.lowering.dsl.context import enclosing_function

try:
    from cutlass.memory import SmemAllocator
except ImportError:  # 4.6.2 has only the name that 4.9 deprecates
    from cutlass.utils import SmemAllocator

_STATIC_LIMIT = 48 * 1024


def allocate(count: int, alignment: int, *, loc: Any = None, ip: Any = None) -> Any:
    """A pointer to `count` new bytes: static shared memory while it lasts, then the allocator's."""
    pieces = [*_static_pieces(), (count, alignment)]
    unit = max(each for _, each in pieces)  # the most padding that any order of them can need
    if sum(-(-size // unit) * unit for size, _ in pieces) <= _STATIC_LIMIT:
        return cute.arch.alloc_smem(Int8, count, alignment, loc=loc, ip=ip)
    return SmemAllocator(loc=loc, ip=ip).allocate(count, alignment, loc=loc, ip=ip)


def _static_pieces() -> list[tuple[int, int]]:
    """The bytes and alignment of each piece of static shared memory that the kernel has so far."""
    pieces = []
    for op in modules.walk(enclosing_function(), "cute_nvgpu.arch.alloc_smem"):
        pointer = op.result.type
        width = -(-pointer.value_type.width // 8)
        pieces.append((op.attributes["input"].value * width, pointer.alignment))
    return pieces


def allocated_bytes(*, loc: Any = None, ip: Any = None) -> Any:
    """How much dynamic shared memory every `SmemAllocator` of this kernel takes, as an `Int32`.

    The compiler fills the number in, so it counts allocations that are traced later too.
    """
    return SmemAllocator(loc=loc, ip=ip).calculate_total_usage(loc=loc, ip=ip)


def typed_tensor(pointer: Any, dtype: Any, layout: Any, *, loc: Any = None, ip: Any = None) -> Any:
    """A tensor of `dtype` at `pointer`. `cute.make_tensor` alone turns `Uint32` into `Int32`."""
    pointer = cute.recast_ptr(pointer, dtype=dtype, loc=loc, ip=ip)
    return _Tensor(cute.make_tensor(pointer, layout, loc=loc, ip=ip), dtype=dtype, loc=loc, ip=ip)
