"""Where a thread is. Linear indices count x fastest, then y, then z, as the hardware does.

These only read special registers: none shuffles or synchronises, so all are safe in divergent code.
"""

from typing import Any

import cute_utils.lowering  # noqa: F401  (says what to install)

# isort: split
import cutlass
import cutlass.cute as cute
from cutlass import dsl_user_op

from cute_utils.device.arguments import require_kernel, require_type

_INDEX_TYPES = (cutlass.Int32, cutlass.Int64, cutlass.Uint32, cutlass.Uint64)


def _linear(index: Any, extent: Any, dtype: Any) -> Any:
    x, y, z = (dtype(i) for i in index)
    return x + dtype(extent[0]) * (y + dtype(extent[1]) * z)


def _thread_index(function: str, loc: Any, ip: Any) -> Any:
    require_kernel(function)
    index, extent = cute.arch.thread_idx(loc=loc, ip=ip), cute.arch.block_dim(loc=loc, ip=ip)
    return _linear(index, extent, cutlass.Int32)


@dsl_user_op
def laneid(*, loc: Any = None, ip: Any = None) -> cutlass.Int32:
    """The thread's index in its warp, from 0 to 31."""
    require_kernel("laneid")
    return cute.arch.lane_idx(loc=loc, ip=ip)


@dsl_user_op
def thread_index(*, loc: Any = None, ip: Any = None) -> cutlass.Int32:
    """The thread's linear index in its block."""
    return _thread_index("thread_index", loc, ip)


@dsl_user_op
def warp_index(*, loc: Any = None, ip: Any = None) -> cutlass.Int32:
    """The index of the thread's warp in its block: `thread_index() // 32`."""
    return _thread_index("warp_index", loc, ip) >> 5


@dsl_user_op
def warpgroup_index(*, loc: Any = None, ip: Any = None) -> cutlass.Int32:
    """The index of the thread's warpgroup in its block: `thread_index() // 128`."""
    return _thread_index("warpgroup_index", loc, ip) >> 7


@dsl_user_op
def block_index(*, dtype: Any = cutlass.Int32, loc: Any = None, ip: Any = None) -> Any:
    """The block's linear index in the grid. Past 2^31 blocks, pass `dtype=cutlass.Int64`."""
    require_type("block_index", "dtype", dtype, _INDEX_TYPES)
    require_kernel("block_index")
    return _linear(cute.arch.block_idx(loc=loc, ip=ip), cute.arch.grid_dim(loc=loc, ip=ip), dtype)
