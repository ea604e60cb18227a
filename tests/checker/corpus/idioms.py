"""Right kernels with no bug to switch on, whose idioms might be mistaken for one."""

import cutlass
import cutlass.cute as cute
import numpy as np
from cutlass import Constexpr, Float32, Int32, Int64, Uint32, pipeline
from cutlass.cute.nvgpu import cpasync

from cute_utils.lowering.codegen.shared_memory import SmemAllocator
from tests.checker.corpus.program import Program, numbers, shared

_T = np.arange(64)


@cute.kernel
def hash_table(a, out, bug: Constexpr):
    """A hash that wraps picks a slot by its remainder, of a constant or of a run-time size."""
    t, _, _ = cute.arch.thread_idx()
    key, size = Uint32(a[t]) * Uint32(2654435761), Uint32(a[0] + 100)
    out[0, t] = a[Int32(key % Uint32(999))] + a[Int32(key % Uint32(14))]
    out[1, t] = a[Int32(key % size)] + Int32(key // size)
    signed = a[t] * 1103515245 + 12345
    out[2, t] = a[(signed % 7 + 7) % 7]


def _hash_table(a):
    key, size = a[:64].astype(np.uint32) * np.uint32(2654435761), np.uint32(a[0] + 100)
    signed = a[:64] * np.int32(1103515245) + np.int32(12345)
    return np.int32([a[key % 999] + a[key % 14], a[key % size] + key // size, a[signed % 7]])


@cute.kernel
def locked_sum(a, out, bug: Constexpr):
    """One thread of each block takes a lock in row 1, for its block to add to row 0."""
    t, _, _ = cute.arch.thread_idx()
    lock = out.iterator + 64
    if t == 0:
        held = Int32(1)
        while held != 0:
            held = cute.arch.atomic_cas(
                lock, cmp=Int32(0), val=Int32(1), sem="acquire", scope="gpu"
            )
    cute.arch.sync_threads()
    out[0, t] += a[cute.arch.block_idx()[0], t]
    cute.arch.sync_threads()
    if t == 0:
        cute.arch.atomic_exch(lock, Int32(0), sem="release", scope="gpu")


@cute.kernel
def grid_barrier(a, out, bug: Constexpr):
    """Three blocks write a row each, meet at a counter in row 6, and read their neighbour's."""
    t, _, _ = cute.arch.thread_idx()
    b, _, _ = cute.arch.block_idx()
    counter = out.iterator + 6 * 64
    out[b, t] = a[b, t]
    cute.arch.sync_threads()
    if t == 0:
        cute.arch.fence_acq_rel_gpu()
        seen = cute.arch.atomic_add(counter, Int32(1), sem="relaxed", scope="gpu") + 1
        while seen < 3:
            seen = cute.arch.load(counter, Int32, sem="relaxed", scope="gpu")
        cute.arch.fence_acq_rel_gpu()
    cute.arch.sync_threads()
    out[3 + b, t] = out[(b + 1) % 3, 63 - t]


@cute.kernel
def tree_sum(a, out, bug: Constexpr):
    """The last steps are within one warp, which synchronises only itself."""
    t, _, _ = cute.arch.thread_idx()
    sums = shared(SmemAllocator(), Float32, 64)
    sums[t] = a[t]
    cute.arch.sync_threads()
    if t < 32:
        for step in cutlass.range_constexpr(6):
            if t < 32 >> step:
                sums[t] += sums[t + (32 >> step)]
            cute.arch.sync_warp()
        if t == 0:
            out[0] = sums[0]


@cute.kernel
def reused_memory(a, out, bug: Constexpr):
    """One buffer holds words, and after a barrier, twice as many halves."""
    t, _, _ = cute.arch.thread_idx()
    words = shared(SmemAllocator(), Float32, 32)
    halves = cute.make_tensor(cute.recast_ptr(words.iterator, dtype=cutlass.Float16), 64)
    if t < 32:
        words[t] = a[t]
    cute.arch.sync_threads()
    value = words[t // 2]
    cute.arch.sync_threads()
    halves[t] = value.to(cutlass.Float16)
    cute.arch.sync_threads()
    out[t] = halves[63 - t].to(Float32)


@cute.kernel
def compacted(a, out, bug: Constexpr):
    """Threads claim cells of a list with an atomic, and only the claimed ones are read."""
    t, _, _ = cute.arch.thread_idx()
    allocator = SmemAllocator()
    count, kept = shared(allocator, Int32, 1), shared(allocator, Int32, 64)
    if t == 0:
        count[0] = 0
    cute.arch.sync_threads()
    if a[t] > 50:
        kept[cute.arch.atomic_add(count.iterator, Int32(1))] = a[t]
    cute.arch.sync_threads()
    total = Int32(0)
    for i in cutlass.range(count[0]):
        total += kept[i]
    out[t] = total


@cute.kernel
def cp_async_ring(a, out, bug: Constexpr):
    """A producer warp's cp.async copies arrive on the stock pipeline's barriers."""
    t, _, _ = cute.arch.thread_idx()
    allocator = SmemAllocator()
    tiles = shared(allocator, Float32, (4, 32, 2))
    warp = pipeline.CooperativeGroup(pipeline.Agent.Thread, 32)
    ring = pipeline.PipelineCpAsync.create(
        barrier_storage=allocator.allocate_array(Int64, 4),
        num_stages=2,
        producer_group=warp,
        consumer_group=warp,
    )
    atom = cute.make_copy_atom(cpasync.CopyG2SOp(), Float32, num_bits_per_copy=128)
    if t < 32:
        state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Producer, 2)
        for k in cutlass.range(5, unroll=1):
            ring.producer_acquire(state)
            cute.copy(atom, a[k, t, None], tiles[None, t, state.index])
            ring.producer_commit(state)
            state.advance()
    else:
        state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Consumer, 2)
        for k in cutlass.range(5, unroll=1):
            ring.consumer_wait(state)
            out[k, t - 32] = tiles[2, 63 - t, state.index]
            ring.consumer_release(state)
            state.advance()


@cute.kernel
def backwards(a, out, bug: Constexpr):
    """A view with a negative stride, and one whose origin is before its buffer."""
    t, _, _ = cute.arch.thread_idx()
    mirrored = cute.make_tensor(a.iterator + 63, cute.make_layout(64, stride=-1))
    shifted = cute.domain_offset((-8,), a)
    out[t] = mirrored[t]
    if t >= 8:
        out[t] += shifted[t]


PROGRAMS = [
    Program(hash_table, numbers(1000, dtype=np.int32), _hash_table),
    Program(
        locked_sum, numbers(3, 64, dtype=np.int32), lambda a: np.int32([a.sum(0), 0 * _T]), grid=3
    ),
    Program(
        grid_barrier,
        numbers(3, 64, dtype=np.int32),
        lambda a: np.int32([*a, *np.roll(a, -1, axis=0)[:, ::-1], 3 * (_T == 0)]),
        grid=3,
    ),
    Program(tree_sum, numbers(64), lambda a: a.sum(keepdims=True)),
    Program(reused_memory, numbers(32), lambda a: a.repeat(2)[::-1]),
    Program(compacted, numbers(64, dtype=np.int32), lambda a: np.int32([a[a > 50].sum()] * 64)),
    Program(cp_async_ring, numbers(5, 32, 4), lambda a: a[:, ::-1, 2]),
    Program(backwards, numbers(64), lambda a: a[::-1] + np.pad(a, (8, 0))[:64]),
]
