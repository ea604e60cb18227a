"""Thread builtins with checked types: indices, barriers, shared memory, atomics and shuffles."""

from cute_utils.device.indices import (
    block_index,
    laneid,
    thread_index,
    warp_index,
    warpgroup_index,
)

__all__ = ["block_index", "laneid", "thread_index", "warp_index", "warpgroup_index"]
