"""A first look: the algebra in plain Python, then a host function and a kernel that print."""

import cutlass
import cutlass.cute as cute
import numpy as np

import cute_utils as cu

if __package__:
    from .device_arrays import DeviceArray, why_no_hopper
else:
    from device_arrays import DeviceArray, why_no_hopper

TILE = (2, 4)


def algebra():
    print("-- Plain Python")
    print(cu.idx2crd(13, (4, (2, 2))), cu.ceil_div((100, 64), (32, 32)))
    print(cu.zipped_divide(cu.Layout((4, 8), (8, 1)), TILE))
    try:
        cu.composition(cu.Layout((4, 4), (4, 1)), cu.Layout(4, 3))
    except cu.LayoutError as error:
        print(error)


@cute.jit
def host_function(m: cutlass.Int32):
    cu.printf("{} rows make {} tiles", m, cu.ceil_div((m, 8), TILE))


@cute.kernel
def kernel(matrix: cute.Tensor):
    tile = cu.idx2crd(cu.block_index(), cu.ceil_div(matrix.shape, TILE))
    cu.printf("one line from each warp of block 0")
    cu.printf("this block has tile {}", tile, where=cu.block(range(1, 3)) & cu.per_block)
    cu.show(cute.local_tile(matrix, TILE, tile), "tile", where=cu.block(3) & cu.thread(0), width=4)


@cute.jit
def launch(matrix: cute.Tensor):
    blocks = cu.size(cu.ceil_div(matrix.shape, TILE))
    kernel(matrix).launch(grid=(blocks, 1, 1), block=(64, 1, 1))


def main():
    algebra()
    print("-- A host @cute.jit function")
    host_function(5)
    print("-- A kernel")
    matrix = np.arange(32, dtype=np.float16).reshape(4, 8)
    if reason := why_no_hopper():
        ptx = cu.testing.compile_to_ptx(launch, cute.runtime.from_dlpack(matrix))
        print(f"Compiled for sm_90a ({len(ptx.splitlines())} lines of PTX).")
        print(f"It was not launched: {reason}.")
        return
    on_gpu = DeviceArray(matrix)
    with cu.record() as log:  # without this block, the kernel prints the same lines with printf
        launch(on_gpu.tensor)
    print(log)
    print(log.tile("tile").tolist())


if __name__ == "__main__":
    main()
