"""cp.async, TMA and the mbarriers that go with them, by hand and through the stock pipelines."""

import cutlass
import cutlass.cute as cute
import numpy as np
from cutlass import Constexpr, Float32, Int64, const_expr, pipeline
from cutlass.cute.nvgpu import cpasync

from cute_utils.lowering.codegen.shared_memory import SmemAllocator
from tests.checker.corpus.program import Program, numbers, shared

TILE = (4, 32)
TILE_BYTES = 4 * 32 * 4


def rows(*stages):
    return cute.make_ordered_layout((*TILE, *stages), order=(1, 0, 2)[: 2 + len(stages)])


def tma_views(atom, matrix, tiles, box=TILE, rank=0, blocks=1):
    """Each stage of `tiles`, and each tile down `matrix`, as TMA addresses them."""
    down = cute.local_tile(matrix, box, (None, 0))
    grouped = cute.group_modes(tiles, 0, 2), cute.group_modes(down, 0, 2)
    return cpasync.tma_partition(atom, rank, cute.make_layout(blocks), *grouped)


def _loading(a, out):
    return *cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileG2SOp(), a, rows(), TILE), out


def _storing(a, out):
    return a, *cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileS2GOp(), out, rows(), TILE)


def _multicasting(a, out):
    op = cpasync.CopyBulkTensorTileG2SMulticastOp()
    return *cpasync.make_tiled_tma_atom(op, a, rows(), TILE, num_multicast=2), out


@cute.kernel
def double_buffered(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    tiles = shared(SmemAllocator(), Float32, (4, 64, 2))
    atom = cute.make_copy_atom(cpasync.CopyG2SOp(), Float32, num_bits_per_copy=128)
    cute.copy(atom, a[0, t, None], tiles[None, t, 0])
    cute.arch.cp_async_commit_group()
    for k in cutlass.range(4, unroll=1):
        if k < 3:
            stage = tiles[None, t, (k + 1) % 2]
            cute.copy(atom, a[k + 1, t, None], stage)  # race: refilled_under_readers
        if const_expr(bug != "not_committed"):
            cute.arch.cp_async_commit_group()
        cute.arch.cp_async_wait_group(2 if bug == "one_group_too_many" else 1)
        if const_expr(bug != "wait_without_barrier"):
            cute.arch.sync_threads()
        row = tiles[None, 63 - t, k % 2]
        out[k, t] = row[1]  # race: one_group_too_many, wait_without_barrier, not_committed
        if const_expr(bug != "refilled_under_readers"):
            cute.arch.sync_threads()


@cute.kernel
def tma_by_hand(atom, a, out, bug: Constexpr):
    """One stage and one barrier, used three times. The last tile overhangs, and TMA fills it."""
    t, _, _ = cute.arch.thread_idx()
    allocator = SmemAllocator()
    full = allocator.allocate_array(Int64, 2)
    tile = allocator.allocate_tensor(Float32, rows(1), 16 if bug == "misaligned_box" else 128)
    stages, tiles = tma_views(atom, a, tile)
    if t == 0:
        cute.arch.mbarrier_init(full, 2 if bug == "an_arrival_short" else 1)
    cute.arch.mbarrier_init_fence()
    cute.arch.sync_threads()
    size = TILE_BYTES + {"too_few_bytes": -256, "too_many_bytes": 256}.get(bug, 0)
    for k in cutlass.range(3, unroll=1):
        if t < 32:
            with cute.arch.elect_one():
                cute.arch.mbarrier_arrive_and_expect_tx(full, size)  # barrier: too_few_bytes
            source, target = tiles[None, k], stages[None, 0]
            cute.copy(atom, source, target, tma_bar_ptr=full)  # alignment: misaligned_box
        early = Float32(0)
        if const_expr(bug == "read_before_the_wait"):
            early = tile[t // 32, t % 32, 0]  # race: read_before_the_wait
        if const_expr(bug == "phase_not_flipped"):
            cute.arch.mbarrier_wait(full, 0)  # barrier: phase_not_flipped
        else:
            cute.arch.mbarrier_wait(full, k % 2)  # hang: an_arrival_short, too_many_bytes
        out[k, t] = early + tile[t // 32, t % 32, 0]
        cute.arch.sync_threads()


@cute.kernel
def tma_ring(atom, a, out, bug: Constexpr):
    """A producer warp and two consumer warps, on the stock pipeline with two stages."""
    t, _, _ = cute.arch.thread_idx()
    allocator = SmemAllocator()
    tiles = allocator.allocate_tensor(Float32, rows(2), 128)
    ring = pipeline.PipelineTmaAsync.create(
        num_stages=2,
        producer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread, 1),
        consumer_group=pipeline.CooperativeGroup(
            pipeline.Agent.Thread, 1 if bug == "one_consumer_counted" else 2
        ),
        tx_count=TILE_BYTES,
        barrier_storage=allocator.allocate_array(Int64, 4),
    )
    stages, sources = tma_views(atom, a, tiles)
    roles = pipeline.PipelineUserType
    if cute.arch.make_warp_uniform(cute.arch.warp_idx()) == 2:
        role = (
            roles.Consumer if const_expr(bug == "producer_in_the_wrong_phase") else roles.Producer
        )
        state = pipeline.make_pipeline_state(role, 2)
        for k in cutlass.range(5, unroll=1):
            ring.producer_acquire(state)  # hang: producer_in_the_wrong_phase, never_released
            source, target = sources[None, k], stages[None, state.index]
            full = ring.producer_get_barrier(state)
            cute.copy(atom, source, target, tma_bar_ptr=full)  # race: released_before_the_read
            state.advance()
    else:
        state = pipeline.make_pipeline_state(roles.Consumer, 2)
        for k in cutlass.range(6 if bug == "one_step_too_many" else 5, unroll=1):
            ring.consumer_wait(state)  # hang: one_step_too_many, never_released
            if const_expr(bug == "released_before_the_read"):
                ring.consumer_release(state)
            out[k % 5, t] = tiles[t // 32, t % 32, state.index]  # race: released_before_the_read
            cute.arch.sync_warp()
            if const_expr(bug not in ("released_before_the_read", "never_released")):
                ring.consumer_release(state)  # barrier or race: one_consumer_counted
            state.advance()


@cute.kernel
def counted_arrivals(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    allocator = SmemAllocator()
    tile, full = shared(allocator, Float32, 32), allocator.allocate_array(Int64, 1)
    if t == 0:
        cute.arch.mbarrier_init(full, 1)  # race or uninitialised: used_before_the_init_is_seen
    if const_expr(bug != "used_before_the_init_is_seen"):
        cute.arch.sync_threads()
    if t >= 32:
        tile[t - 32] = a[t - 32]
        cute.arch.sync_warp()
        if t < (35 if const_expr(bug == "too_many_arrivals") else 33):
            cute.arch.mbarrier_arrive(full)  # barrier: too_many_arrivals
    else:
        cute.arch.mbarrier_wait(full, 0)
        out[t] = tile[31 - t]


@cute.kernel
def tma_stores(a, atom, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    tile = SmemAllocator().allocate_tensor(Float32, rows(1), 128)
    stages, targets = tma_views(atom, out, tile)
    for k in cutlass.range(3, unroll=1):
        tile[t // 32, t % 32, 0] = a[4 * k + t // 32, t % 32]  # race: reused_under_a_store
        if const_expr(bug != "no_proxy_fence"):
            cute.arch.fence_proxy("async.shared", space="cta")
        if const_expr(bug != "no_barrier_before_store"):
            cute.arch.sync_threads()
        if t < 32:
            source, target = stages[None, 0], targets[None, k]
            if const_expr(bug == "exit_under_a_store"):
                cute.copy(atom, source, target)  # barrier: exit_under_a_store
            else:
                cute.copy(atom, source, target)  # race: no_proxy_fence, no_barrier_before_store
            cute.arch.cp_async_bulk_commit_group()
            if k < (2 if const_expr(bug == "exit_under_a_store") else 3):
                cute.arch.cp_async_bulk_wait_group(int(bug == "reused_under_a_store"), read=True)
        cute.arch.sync_threads()
    if const_expr(bug == "reused_under_a_store"):
        cute.arch.cp_async_bulk_wait_group(0, read=True)


@cute.kernel
def multicast(atom, a, out, bug: Constexpr):
    """Each of two blocks loads half of a tile for both."""
    t, _, _ = cute.arch.thread_idx()
    b, _, _ = cute.arch.block_idx()
    allocator = SmemAllocator()
    tile, full = (
        allocator.allocate_tensor(Float32, rows(1), 128),
        allocator.allocate_array(Int64, 1),
    )
    stages, tiles = tma_views(atom, a, tile, rank=b, blocks=2)
    if t == 0:
        cute.arch.mbarrier_init(full, 1)
    cute.arch.mbarrier_init_fence()
    cute.arch.sync_threads()
    if const_expr(bug != "peer_not_ready"):
        cute.arch.cluster_arrive_relaxed()
        cute.arch.cluster_wait()
    size = TILE_BYTES // 2 if const_expr(bug == "only_its_own_bytes") else TILE_BYTES
    if t < 32:
        with cute.arch.elect_one():
            cute.arch.mbarrier_arrive_and_expect_tx(full, size)  # barrier: only_its_own_bytes
        ends = tiles[None, 0], stages[None, 0]
        options = {"tma_bar_ptr": full, "mcast_mask": cutlass.Int16(3)}
        cute.copy(atom, *ends, **options)  # race or uninitialised: peer_not_ready
    cute.arch.mbarrier_wait(full, 0)
    out[b, t] = tile[t // 32, t % 32, 0]
    cute.arch.cluster_arrive()
    cute.arch.cluster_wait()


def _zero_filled(a):
    return np.pad(a, ((0, 2), (0, 0))).reshape(3, 128)


PROGRAMS = [
    Program(double_buffered, numbers(4, 64, 4), lambda a: a[:, ::-1, 1]),
    Program(tma_by_hand, numbers(10, 32), _zero_filled, block=128, prepare=_loading),
    Program(tma_ring, numbers(20, 32), lambda a: a.reshape(5, 128)[:, :64], 96, prepare=_loading),
    Program(counted_arrivals, numbers(32), lambda a: a[::-1]),
    Program(tma_stores, numbers(12, 32), lambda a: a[:11], block=128, prepare=_storing),
    Program(multicast, numbers(4, 32), lambda a: [a.ravel()] * 2, 128, 2, 2, _multicasting),
]
