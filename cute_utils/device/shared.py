"""Tensors in shared memory."""

from numbers import Integral
from typing import Any

import cutlass
import cutlass.cute as cute
from cutlass import Int8

from cute_utils import layout as layouts
from cute_utils.device.requirements import require_kernel, static_choice
from cute_utils.inttuple import flatten_to_tuple, product, transform_leaf
from cute_utils.lowering.codegen.intrinsics import dsl_user_op
from cute_utils.lowering.codegen.shared_memory import allocate, allocated_bytes, typed_tensor
from cute_utils.lowering.codegen.values import storage_bits

_MAX_ALIGNMENT = 1024
_ALIGNMENTS = tuple(1 << power for power in range(_MAX_ALIGNMENT.bit_length()))


@dsl_user_op
def shared_memory(
    dtype: type[cutlass.Numeric],
    size: Any,
    alignment: int | None = None,
    *,
    loc: Any = None,
    ip: Any = None,
) -> cute.Tensor:
    """An uninitialised tensor of `dtype` in the block's shared memory.

    Each call takes a new piece. The first 48 KiB of a kernel are static shared memory, which the
    launch's `smem=` leaves out; a piece that does not fit there comes from `SmemAllocator`.

    Args:
        dtype: One of the DSL's numeric types.
        size: A static int, shape or layout; a shape gets CuTe's strides, first mode fastest. With
            None the tensor is the launch's dynamic shared memory, less what `SmemAllocator` takes.
        alignment: In bytes, a power of two up to 1024. By default the element's size.

    Returns:
        The tensor.

    Raises:
        TypeError: `dtype` is no numeric type, or `size` is not static.
        ValueError: An extent is below 1, an offset is negative, or `alignment` is out of range.

    >>> from cute_utils.testing import opcodes
    >>> opcodes(lambda: print(cu.shared_memory(cutlass.Float32, (4, 8), alignment=16)))
    tensor<ptr<f32, smem, align<16>> o (4,8):(1,4)>
    ['ret']
    """
    require_kernel("shared_memory")
    bits = _element_bits(dtype)
    natural = max(bits // 8, 1)
    if alignment is None:
        alignment = natural
    alignment = max(static_choice("shared_memory", "alignment", alignment, _ALIGNMENTS), natural)
    if size is None:
        pointer, count = _dynamic_bytes(alignment, loc, ip)
        layout = cute.make_layout(count * 8 // bits, loc=loc, ip=ip)
    else:
        layout, elements = _layout_and_span(size)
        pointer = allocate(-(-elements * bits // 8), alignment, loc=loc, ip=ip)
    return typed_tensor(pointer, dtype, layout, loc=loc, ip=ip)


def _element_bits(dtype: Any) -> int:
    abstract = (cutlass.Numeric, cutlass.Integer, cutlass.Float)
    if not isinstance(dtype, type(cutlass.Numeric)) or dtype in abstract:
        raise TypeError(
            "shared_memory: dtype must be one of cutlass's numeric types, such as cutlass.Float32 "
            f"or cutlass.Uint8; got {dtype!r}."
        )
    return storage_bits(dtype)


def _dynamic_bytes(alignment: int, loc: Any, ip: Any) -> tuple[Any, Any]:
    """Where the dynamic shared memory that `SmemAllocator` leaves begins, and its size."""
    # The allocator's base has this alignment, and only a base that shares it is the same address.
    base = cute.arch.get_dyn_smem(Int8, _MAX_ALIGNMENT, loc=loc, ip=ip)
    start = (allocated_bytes(loc=loc, ip=ip) + (alignment - 1)) & -alignment
    count = cutlass.max(cute.arch.dynamic_smem_size(loc=loc, ip=ip) - start, 0)
    return base + cute.assume(start, divby=alignment), count


def _layout_and_span(size: Any) -> tuple[Any, int]:
    """`size` as a cute layout, and the number of elements up to its highest offset."""
    leaves = flatten_to_tuple(size) if isinstance(size, tuple) else (size,)
    if all(isinstance(leaf, Integral) and not isinstance(leaf, bool) for leaf in leaves):
        if min(leaves, default=0) < 1:
            raise ValueError(f"shared_memory: every extent of size must be 1 or more; got {size}.")
        return cute.make_layout(transform_leaf(int, size)), product(size)
    if isinstance(size, cute.Layout | cute.ComposedLayout) and cute.is_static(size):
        return size, _span(layouts.from_cute(size))
    if isinstance(size, layouts.Layout | layouts.ComposedLayout):
        span = _span(size)
        return layouts.to_cute(size), span
    raise TypeError(
        f"shared_memory: size must be a static int, shape or layout; got {size}. For a size known "
        "only at run time, pass None here and smem= to the launch."
    )


def _span(layout: Any) -> int:
    """One past the highest offset. A swizzle or an offset can put that beyond `cute.cosize`."""
    if isinstance(layout(0), int) and (offsets := layout.offsets()).size and offsets.min() >= 0:
        return int(offsets.max()) + 1
    raise ValueError(f"shared_memory: a layout's offsets must be ints, 0 or more; got {layout}.")
