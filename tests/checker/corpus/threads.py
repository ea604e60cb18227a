"""Races and deadlocks between lanes, warps and blocks, with no asynchronous work."""

import cutlass
import cutlass.cute as cute
import numpy as np
from cutlass import Constexpr, Float32, Int32, const_expr, pipeline

from cute_utils.lowering.codegen.shared_memory import SmemAllocator
from tests.checker.corpus.program import Program, numbers, shared


@cute.kernel
def reversed_rows(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    tile = shared(SmemAllocator(), Float32, 64)
    for k in cutlass.range(3, unroll=1):
        tile[t] = a[k, t]  # race: read_too_soon, overwritten_too_soon, only_a_warp_barrier
        if const_expr(bug == "only_a_warp_barrier"):
            cute.arch.sync_warp()
        elif const_expr(bug != "read_too_soon"):
            cute.arch.sync_threads()
        out[k, t] = tile[63 - t]  # race: read_too_soon, overwritten_too_soon, only_a_warp_barrier
        if const_expr(bug != "overwritten_too_soon"):
            cute.arch.sync_threads()


@cute.kernel
def warp_exchange(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    tile = shared(SmemAllocator(), Float32, 64)
    tile[t] = a[t]  # race: lanes_assumed_in_step
    if const_expr(bug != "lanes_assumed_in_step"):
        cute.arch.sync_warp()
    out[t] = tile[t ^ 1]  # race: lanes_assumed_in_step


@cute.kernel
def warp_maxima(a, out, bug: Constexpr):
    """Every lane stores its warp's maximum, which is right only once they all hold it."""
    t, _, _ = cute.arch.thread_idx()
    maxima = shared(SmemAllocator(), Float32, 2)
    lanes = 16 if const_expr(bug == "lanes_store_different_values") else 32
    largest = cute.arch.warp_reduction_max(a[t], threads_in_group=lanes)
    maxima[t // 32] = largest  # race: lanes_store_different_values
    cute.arch.sync_threads()
    out[t] = cute.arch.fmax(maxima[0], maxima[1])


@cute.kernel
def any_large(a, out, bug: Constexpr):
    """Threads of several warps and blocks raise one flag, all with the same value."""
    t, _, _ = cute.arch.thread_idx()
    if a[cute.arch.block_idx()[0], t] > 50:
        out[0] = 1.0


@cute.kernel
def split_sum(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    b, _, _ = cute.arch.block_idx()
    if const_expr(bug == "blocks_add_without_atomics"):
        out[t] += a[b, t]  # race: blocks_add_without_atomics
    else:
        if const_expr(bug == "cleared_by_the_first_block"):
            if b == 0:
                out[t] = 0.0  # race: cleared_by_the_first_block
        cute.arch.atomic_add(out.iterator + t, a[b, t])  # race: cleared_by_the_first_block


@cute.kernel
def message(a, out, bug: Constexpr):
    """Block 0 fills row 0 and raises a flag in row 2; block 1 waits for it and fills row 1."""
    t, _, _ = cute.arch.thread_idx()
    flag = out.iterator + 128
    release = "relaxed" if const_expr(bug == "flag_without_release") else "release"
    acquire = "relaxed" if const_expr(bug == "flag_without_acquire") else "acquire"
    if cute.arch.block_idx()[0] == 0:
        out[0, t] = a[t]  # race: flag_without_release, flag_without_acquire, flag_before_barrier
        if const_expr(bug != "flag_before_barrier"):
            cute.arch.sync_threads()
        if t == (64 if const_expr(bug == "flag_never_raised") else 0):
            cute.arch.atomic_add(flag, Int32(1), sem=release, scope="gpu")
    else:
        if t == 0:
            seen = Int32(0)
            while seen == 0:
                seen = cute.arch.load(flag, Int32, sem=acquire, scope="gpu")
        cute.arch.sync_threads()  # hang: flag_never_raised
        out[1, t] = out[0, 63 - t]  # race: flag_without_release, flag_without_acquire


@cute.kernel
def last_block_sums(a, out, bug: Constexpr):
    """Each block leaves a row and takes a ticket. The last adds the rows up."""
    t, _, _ = cute.arch.thread_idx()
    b, _, _ = cute.arch.block_idx()
    ticket = shared(SmemAllocator(), Int32, 1)
    out[b, t] = 2 * a[b, t]  # race: ticket_without_fence
    if const_expr(bug != "ticket_without_fence"):
        cute.arch.fence_acq_rel_gpu()
    cute.arch.sync_threads()
    if t == 0:
        ticket[0] = cute.arch.atomic_add(
            out.iterator + 4 * 64, Int32(1), sem="relaxed", scope="gpu"
        )
        cute.arch.fence_acq_rel_gpu()
    cute.arch.sync_threads()
    if ticket[0] == 2:
        out[3, t] = out[0, t] + out[1, t] + out[2, t]  # race: ticket_without_fence


@cute.kernel
def ping_pong(a, out, bug: Constexpr):
    """Two warps take turns at one buffer, each waiting on a named barrier of its own."""
    t, _, _ = cute.arch.thread_idx()
    tile = shared(SmemAllocator(), Float32, 32)
    full = pipeline.NamedBarrier(barrier_id=1, num_threads=64)
    free = pipeline.NamedBarrier(barrier_id=2, num_threads=96 if bug == "too_many_threads" else 64)
    if t < 32:
        for k in cutlass.range(3, unroll=1):
            free.arrive_and_wait()  # hang: no_first_arrival, too_many_threads
            tile[t] = a[k, t]  # race: arrival_before_the_read
            full.arrive()
    else:
        if const_expr(bug != "no_first_arrival"):
            free.arrive()
        for k in cutlass.range(3, unroll=1):
            full.arrive_and_wait()  # hang: no_first_arrival
            if const_expr(bug == "arrival_before_the_read"):
                if k < 2:
                    free.arrive()
            out[k, t - 32] = tile[63 - t]  # race: arrival_before_the_read
            if const_expr(bug != "arrival_before_the_read"):
                if k < 2:
                    free.arrive()


def _load_remote(address):
    text = "ld.shared::cluster.f32 {$w0}, [{$r0}];"
    return cute.arch.inline_ptx(text, write_only_types=[Float32], read_only_args=[Int32(address)])


@cute.kernel
def cluster_exchange(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    b, _, _ = cute.arch.block_idx()
    tile = shared(SmemAllocator(), Float32, 64)
    tile[t] = a[b, t]  # race: only_a_block_barrier
    if const_expr(bug == "only_a_block_barrier"):
        cute.arch.sync_threads()
    else:
        cute.arch.cluster_arrive()
        cute.arch.cluster_wait()
    peers = cute.arch.map_dsmem_ptr(tile.iterator + t, 1 - b).toint()
    out[b, t] = _load_remote(peers)  # race: only_a_block_barrier; barrier: exit_before_peer
    if const_expr(bug != "exit_before_peer"):
        cute.arch.cluster_arrive()
        cute.arch.cluster_wait()


def _count(value):
    return np.int32([value] + [0] * 63)


PROGRAMS = [
    Program(reversed_rows, numbers(3, 64), lambda a: a[:, ::-1]),
    Program(warp_exchange, numbers(64), lambda a: a[np.arange(64) ^ 1]),
    Program(warp_maxima, numbers(64, below=10_000), lambda a: np.full(64, a.max())),
    Program(any_large, numbers(2, 64), lambda a: np.float32([1]), grid=2),
    Program(split_sum, numbers(3, 64), lambda a: a.sum(axis=0), grid=3),
    Program(message, numbers(64, dtype=np.int32), lambda a: [a, a[::-1], _count(1)], grid=2),
    Program(
        last_block_sums,
        numbers(3, 64, dtype=np.int32),
        lambda a: [*2 * a, 2 * a.sum(axis=0, dtype=np.int32), _count(3)],
        grid=3,
    ),
    Program(ping_pong, numbers(3, 32), lambda a: a[:, ::-1]),
    Program(cluster_exchange, numbers(2, 64), lambda a: a[::-1], grid=2, cluster=2),
]
