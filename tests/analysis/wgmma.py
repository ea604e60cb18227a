"""A kernel whose WGMMA leaves `256 * m + n` in the register that holds element (m, n)."""

import cutlass
import cutlass.cute as cute
from cutlass import Float16, Float32
from cutlass.cute.nvgpu import OperandMajorMode, warpgroup

import cute_utils as cu

K = 16
# (the tile, the instruction's N, warpgroups along M and N)
CONFIGS = [
    ((64, 8), 8, (1, 1)),
    ((64, 72), 72, (1, 1)),
    ((64, 256), 256, (1, 1)),
    ((128, 128), 128, (2, 1)),
    ((256, 64), 32, (2, 1)),
    ((128, 128), 32, (1, 2)),
    ((128, 64), 16, (2, 2)),
]


def tiled_mma(n, groups):
    k_major, shared = OperandMajorMode.K, warpgroup.OperandSource.SMEM
    op = warpgroup.MmaF16BF16Op(Float16, Float32, (64, n, K), shared, k_major, k_major)
    return cute.make_tiled_mma(op, (*groups, 1))


@cute.jit
def _operand(rows: cutlass.Constexpr, is_a: cutlass.Constexpr, threads: cutlass.Constexpr):
    """Row m of A is (m, 1, 0, ...), and row n of B is (256, n, 0, ...)."""
    counting, constant = {True: (0, 1), False: (1, 256)}[is_a]
    atom = warpgroup.make_smem_layout_atom(warpgroup.SmemLayoutAtomKind.K_INTER, Float16)
    layout = cute.tile_to_shape(atom, (rows, K), order=(0, 1))
    memory = cu.shared_memory(Float16, rows * K, alignment=1024)
    matrix = cute.make_tensor(cute.recast_ptr(memory.iterator, layout.inner), layout.outer)
    for row in range(cu.thread_index(), rows, threads):
        for k in cutlass.range_constexpr(K):
            matrix[row, k] = Float16(0)
        matrix[row, counting] = Float16(row)
        matrix[row, 1 - counting] = Float16(constant)
    return matrix


@cute.kernel
def _kernel(mma, tile: cutlass.Constexpr, registers, viewed):
    a, b = _operand(tile[0], True, mma.size), _operand(tile[1], False, mma.size)
    cute.arch.fence_view_async_shared()
    cu.syncthreads()
    group = mma.get_slice(128 * cute.arch.make_warp_uniform(cu.warpgroup_index()))
    acc = mma.make_fragment_C(mma.partition_shape_C(tile))
    acc.fill(0.0)
    mma.set(warpgroup.Field.ACCUMULATE, True)
    warpgroup.fence()
    a, b = mma.make_fragment_A(group.partition_A(a)), mma.make_fragment_B(group.partition_B(b))
    cute.gemm(mma, acc, a, b, acc)
    warpgroup.commit_group()
    warpgroup.wait_group(0)

    me, view = cu.thread_index(), cu.accumulator_mn(acc)
    for i in cutlass.range(cute.size(acc), unroll_full=True):
        registers[me, i] = acc[i]
    for i in cutlass.range_constexpr(viewed.shape[1]):
        for j in cutlass.range(viewed.shape[2], unroll_full=True):
            viewed[me, i, j] = view[i, j]


@cute.jit
def launch(config: cutlass.Constexpr, found: cutlass.Constexpr, registers, viewed):
    """Run the kernel, and call `found` with the ownership that cu predicts."""
    tile, n, groups = config
    mma = tiled_mma(n, groups)
    found(cu.owners(mma, tile))
    _kernel(mma, tile, registers, viewed).launch(grid=(1, 1, 1), block=(mma.size, 1, 1))


def output_shapes(config):
    (m, n), _, (along_m, along_n) = config
    threads, rows, columns = 128 * along_m * along_n, m // (32 * along_m), n // (4 * along_n)
    return (threads, rows * columns), (threads, rows, columns)
