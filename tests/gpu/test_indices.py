"""Each thread is told where it is."""

import cutlass.cute as cute
import numpy as np
import pytest
from cutlass import Int64

import cute_utils as cu
from tests.harness import run_kernel

GRID, BLOCK = (3, 2, 4), (10, 7, 5)
THREADS = tuple(blocks * threads for blocks, threads in zip(GRID, BLOCK, strict=True))


@cute.jit
def report(out):
    position = cu.grid(3)
    whole_grid = (cu.grid(1), *cu.grid(2), cu.gridsize(1), *cu.gridsize(2), *cu.gridsize(3))
    linear = (cu.thread_index(), cu.warp_index(), cu.warpgroup_index(), cu.block_index())
    for i, value in enumerate((*whole_grid, cu.laneid(), *linear)):
        out[(i, *position)] = value


@pytest.fixture(scope="module")
def reported():
    return run_kernel(report, np.full((14, *THREADS), -1, np.int32), grid=GRID, block=BLOCK)[0]


def test_indices_count_x_fastest(reported):
    x, y, _ = position = np.indices(THREADS)
    block, thread = np.divmod(position, np.reshape(BLOCK, (3, 1, 1, 1)))
    t = np.ravel_multi_index(thread, BLOCK, order="F")
    b = np.ravel_multi_index(block, GRID, order="F")
    sizes = (THREADS[0], *THREADS[:2], *THREADS)
    expected = np.broadcast_arrays(x, x, y, *sizes, t % 32, t, t // 32, t // 128, b)
    np.testing.assert_array_equal(reported, expected)


@pytest.mark.card
def test_equals_cupy(reported):
    cupy, jit = pytest.importorskip("cupy"), pytest.importorskip("cupyx.jit")

    @jit.rawkernel()
    def kernel(out):
        x, y, z = jit.grid(3)
        out[0, x, y, z] = jit.grid(1)
        out[1, x, y, z], out[2, x, y, z] = jit.grid(2)
        out[3, x, y, z] = jit.gridsize(1)
        out[4, x, y, z], out[5, x, y, z] = jit.gridsize(2)
        out[6, x, y, z], out[7, x, y, z], out[8, x, y, z] = jit.gridsize(3)
        out[9, x, y, z] = jit.laneid()

    out = cupy.asarray(np.zeros((10, *THREADS), np.uint32))
    kernel(GRID, BLOCK, (out,))
    np.testing.assert_array_equal(reported[:10], out.get())


@pytest.mark.card
@pytest.mark.parametrize(
    ("grid", "block", "expected"),
    [
        ((2**22 + 1, 1, 1), (1024, 1, 1), [2**32 + 1023, 2**32 + 1024, 2**22]),
        ((2**16, 2**15 + 1, 1), (1, 1, 1), [2**16 - 1, 2**16, 2**31 + 2**16 - 1]),
    ],
)
def test_int64_indices_go_past_two_to_the_31(grid, block, expected):
    @cute.jit
    def kernel(out):
        x, y, _ = cute.arch.block_idx()
        if (x == grid[0] - 1) & (y == grid[1] - 1) & (cu.thread_index() == block[0] - 1):
            out[0] = cu.grid(1, dtype=Int64)
            out[1] = cu.gridsize(1, dtype=Int64)
            out[2] = cu.block_index(dtype=Int64)

    assert run_kernel(kernel, np.zeros(3, np.int64), grid=grid, block=block)[0].tolist() == expected
