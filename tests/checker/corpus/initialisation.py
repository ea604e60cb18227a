"""Shared memory that nobody wrote."""

import cutlass
import cutlass.cute as cute
import numpy as np
from cutlass import Constexpr, Float32, Int32, Int64, const_expr

from cute_utils.lowering.codegen.shared_memory import SmemAllocator
from tests.checker.corpus.program import Program, numbers, shared


@cute.kernel
def block_sum(a, out, bug: Constexpr):
    """Four warps leave their sums in a buffer that has a cell for each of 32."""
    t, _, _ = cute.arch.thread_idx()
    sums = shared(SmemAllocator(), Float32, 32)
    total = cute.arch.warp_reduction_sum(a[t])
    if t % 32 == 0:
        sums[t // 32] = total
    cute.arch.sync_threads()
    total = Float32(0)
    if t % 32 < (32 if const_expr(bug == "unwritten_partial_sums") else 4):
        total = sums[t % 32]  # uninitialised: unwritten_partial_sums
    total = cute.arch.warp_reduction_sum(total)
    if t == 0:
        out[0] = total


@cute.kernel
def histogram(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    bins = shared(SmemAllocator(), Int32, 64)
    if t < (32 if const_expr(bug == "half_cleared") else 64):
        bins[t] = 0
    cute.arch.sync_threads()
    cute.arch.atomic_add(bins.iterator + a[t] % 64, Int32(1))
    cute.arch.sync_threads()
    out[t] = bins[t]  # uninitialised: half_cleared


@cute.kernel
def gathered(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    allocator = SmemAllocator()
    order, wanted = shared(allocator, Int32, 64), shared(allocator, Int32, 2)
    if t < (63 if const_expr(bug == "unwritten_index") else 64):
        order[t] = 63 - t
    if t < (1 if const_expr(bug == "unwritten_flag") else 2):
        wanted[t] = 1
    cute.arch.sync_threads()
    if wanted[t // 32] != 0:  # uninitialised: unwritten_flag
        out[t] = a[order[t] & 63]  # uninitialised: unwritten_index


@cute.kernel
def masked(a, out, bug: Constexpr):
    """The unwritten tail of a tile is read, copied and computed with, and then masked away."""
    t, _, _ = cute.arch.thread_idx()
    allocator = SmemAllocator()
    tile, moved = shared(allocator, Float32, 64), shared(allocator, Float32, 64)
    if t < 40:
        tile[t] = a[t]
    cute.arch.sync_threads()
    moved[63 - t] = tile[63 - t] * 2
    cute.arch.sync_threads()
    out[t] = Float32(cutlass.select_(t < 40, moved[t], Float32(-1)))


@cute.kernel
def handed_over(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    allocator = SmemAllocator()
    tile, full = shared(allocator, Float32, (32, 2)), allocator.allocate_array(Int64, 2)
    if t < (1 if const_expr(bug == "barrier_not_initialised") else 2):
        cute.arch.mbarrier_init(full + t, 32)
    cute.arch.sync_threads()
    for k in cutlass.range_constexpr(2):
        if t < 32:
            tile[t, k] = a[k, t]
            cute.arch.mbarrier_arrive(full + k)  # uninitialised: barrier_not_initialised
    cute.arch.sync_threads()
    if t >= 32:
        cute.arch.mbarrier_wait(full + t % 2, 0)
        out[t - 32] = tile[t - 32, t % 2]


PROGRAMS = [
    Program(block_sum, numbers(128), lambda a: a.sum(keepdims=True), block=128),
    Program(
        histogram,
        numbers(64, dtype=np.int32),
        lambda a: np.bincount(a % 64, minlength=64).astype(np.int32),
    ),
    Program(gathered, numbers(64), lambda a: a[::-1]),
    Program(masked, numbers(64), lambda a: np.where(np.arange(64) < 40, 2 * a, np.float32(-1))),
    Program(handed_over, numbers(2, 32), lambda a: a[np.arange(32) % 2, np.arange(32)]),
]
