"""Thread builtins with checked types: indices, barriers, shared memory, atomics and shuffles."""

import cute_utils.lowering  # noqa: F401  (says what to install)
from cute_utils.device.atomics import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_dec,
    atomic_exch,
    atomic_inc,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_sub,
    atomic_xor,
)
from cute_utils.device.barriers import syncthreads, syncwarp
from cute_utils.device.indices import (
    block_index,
    grid,
    gridsize,
    laneid,
    thread_index,
    warp_index,
    warpgroup_index,
)
from cute_utils.device.shared import shared_memory
from cute_utils.device.shuffles import shfl_down_sync, shfl_sync, shfl_up_sync, shfl_xor_sync

__all__ = [
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_dec",
    "atomic_exch",
    "atomic_inc",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_sub",
    "atomic_xor",
    "block_index",
    "grid",
    "gridsize",
    "laneid",
    "shared_memory",
    "shfl_down_sync",
    "shfl_sync",
    "shfl_up_sync",
    "shfl_xor_sync",
    "syncthreads",
    "syncwarp",
    "thread_index",
    "warp_index",
    "warpgroup_index",
]
