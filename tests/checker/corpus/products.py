"""WGMMA in flight: its operands in shared memory, and its accumulator."""

import cutlass
import cutlass.cute as cute
import numpy as np
from cutlass import Constexpr, Float16, Float32, Int64, const_expr, pipeline
from cutlass.cute.nvgpu import OperandMajorMode, cpasync, warpgroup

from cute_utils.lowering.codegen.shared_memory import SmemAllocator
from tests.checker.corpus.copies import tma_views
from tests.checker.corpus.program import Program, numbers

TILE = (64, 32)


def _stages(count):
    atom = warpgroup.make_smem_layout_atom(warpgroup.SmemLayoutAtomKind.K_SW64, Float16)
    return cute.tile_to_shape(atom, (*TILE, count), order=(0, 1, 2))


def _mma():
    majors = OperandMajorMode.K, OperandMajorMode.K
    op = warpgroup.MmaF16BF16Op(
        Float16, Float32, (64, 64, 16), warpgroup.OperandSource.SMEM, *majors
    )
    return cute.make_tiled_mma(op)


def _loading(a, out):
    stage = cute.slice_(_stages(1), (None, None, 0))
    return (
        *cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileG2SOp(), a, stage, TILE),
        out,
        _mma(),
    )


def _operands(mma, tiles, out):
    """Each stage as A and as B, this thread's part of `out`, and an accumulator of zeros."""
    group = mma.get_slice(0)
    target = mma.get_slice(cute.arch.thread_idx()[0]).partition_C(out)
    acc = cute.make_rmem_tensor(target.shape, Float32)
    acc.fill(0.0)
    mma.set(warpgroup.Field.ACCUMULATE, True)
    left, right = group.partition_A(tiles), group.partition_B(tiles)
    return mma.make_fragment_A(left), mma.make_fragment_B(right), target, acc


@cute.kernel
def gram_by_hand(a, out, mma, bug: Constexpr):
    """The sum of X·Xᵀ over the tiles X of `a`, which the threads store themselves."""
    t, _, _ = cute.arch.thread_idx()
    layout = _stages(1)
    tile = SmemAllocator().allocate_tensor(Float16, layout.outer, 1024, layout.inner)
    left, right, target, acc = _operands(mma, tile, out)
    stage = (None, None, None, 0)
    for k in cutlass.range(2, unroll=1):
        for i in cutlass.range(16, unroll=1):
            row, column = 4 * i + t // 32, t % 32
            tile[row, column, 0] = a[64 * k + row, column]  # race: overwritten_under_wgmma
        if const_expr(bug != "wgmma_without_proxy_fence"):
            cute.arch.fence_proxy("async.shared", space="cta")
        cute.arch.sync_threads()
        warpgroup.fence()
        cute.gemm(mma, acc, left[stage], right[stage], acc)  # race: wgmma_without_proxy_fence
        warpgroup.commit_group()
        warpgroup.wait_group(1 if bug == "overwritten_under_wgmma" else 0)
        cute.arch.sync_threads()
    warpgroup.wait_group(0)
    cute.autovec_copy(acc, target)


@cute.kernel
def gram_pipelined(atom, a, out, mma, bug: Constexpr):
    """The same from a ring of two stages, with one step's WGMMAs always in flight."""
    allocator, layout = SmemAllocator(), _stages(2)
    barriers = allocator.allocate_array(Int64, 4)
    alignment = 128 if bug == "swizzle_misaligned" else 1024
    tiles = allocator.allocate_tensor(Float16, layout.outer, alignment, layout.inner)
    ring = pipeline.PipelineTmaAsync.create(
        num_stages=2,
        producer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread, 1),
        consumer_group=pipeline.CooperativeGroup(pipeline.Agent.Thread, 4),
        tx_count=64 * 32 * 2,
        barrier_storage=barriers,
    )
    stages, sources = tma_views(atom, a, tiles, TILE)
    left, right, target, acc = _operands(mma, tiles, out)
    if cute.arch.make_warp_uniform(cute.arch.warp_idx()) == 4:
        state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Producer, 2)
        for k in cutlass.range(4, unroll=1):
            ring.producer_acquire(state)
            ends = sources[None, k], stages[None, state.index]
            full = ring.producer_get_barrier(state)
            if const_expr(bug == "swizzle_misaligned"):
                cute.copy(atom, *ends, tma_bar_ptr=full)  # alignment: swizzle_misaligned
            else:
                cute.copy(atom, *ends, tma_bar_ptr=full)  # race: released_under_wgmma
            state.advance()
    else:
        state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Consumer, 2)
        finished = state.clone()
        for k in cutlass.range(4, unroll=1):
            if const_expr(bug != "wgmma_before_the_wait"):
                ring.consumer_wait(state)
            x, y = left[None, None, None, state.index], right[None, None, None, state.index]
            warpgroup.fence()
            cute.gemm(mma, acc, x, y, acc)  # race: released_under_wgmma, wgmma_before_the_wait
            warpgroup.commit_group()
            if const_expr(bug == "wgmma_before_the_wait"):
                ring.consumer_wait(state)
            warpgroup.wait_group(1)
            if const_expr(bug == "released_under_wgmma"):
                ring.consumer_release(state)
            elif k > 0:
                ring.consumer_release(finished)
                finished.advance()
            state.advance()
        if const_expr(bug != "accumulator_read_too_soon"):
            warpgroup.wait_group(0)
        cute.autovec_copy(acc, target)  # race: accumulator_read_too_soon
        warpgroup.wait_group(0)


def _gram(a):
    tiles = a.astype(np.float32).reshape(-1, *TILE)
    return (tiles @ tiles.swapaxes(1, 2)).sum(axis=0)


PROGRAMS = [
    Program(
        gram_by_hand,
        numbers(128, 32, dtype=np.float16, below=8),
        _gram,
        block=128,
        prepare=lambda a, out: (a, out, _mma()),
    ),
    Program(
        gram_pipelined, numbers(256, 32, dtype=np.float16, below=8), _gram, 160, prepare=_loading
    ),
]
