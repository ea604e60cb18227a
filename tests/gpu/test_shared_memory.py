"""Pieces of shared memory are aligned and apart, however they were asked for."""

import cutlass.cute as cute
import numpy as np
import pytest
from cutlass import Int8, Int32

import cute_utils as cu
from cute_utils.lowering.codegen.shared_memory import SmemAllocator
from tests.harness import run_kernel

THREADS = 128


@cute.jit
def fill(piece, mark):
    for i in range(cu.thread_index(), cute.size(piece), THREADS):
        piece[i] = piece.element_type(mark + i % 7)


@cute.jit
def inspect(piece, mark, row):
    """Write the piece's address, its size, and how many of its elements kept their values."""
    row[0], row[1] = piece.iterator.toint(), Int32(cute.size(piece))
    for i in range(cute.size(piece) - 1 - cu.thread_index(), -1, -THREADS):
        cu.atomic_add(row, 2, piece[i] == mark + i % 7)


def survey(allocate, count, smem):
    @cute.jit
    def kernel(table):
        pieces = allocate()
        for i, piece in enumerate(pieces):
            fill(piece, 10 * i)
        cu.syncthreads()
        for i, piece in enumerate(pieces):
            inspect(piece, 10 * i, table[i, None])

    table = run_kernel(kernel, np.zeros((count, 3), np.int32), block=THREADS, smem=smem)[0]
    addresses, sizes, intact = table.T.tolist()
    assert intact == sizes
    return addresses, sizes


def test_static_dynamic_and_the_allocators_pieces_do_not_overlap():
    def allocate():
        return [
            cu.shared_memory(Int8, 3),
            SmemAllocator().allocate_tensor(Int32, cute.make_layout(100)),
            cu.shared_memory(Int32, None, alignment=128),
            cu.shared_memory(Int32, (5, 7), alignment=256),
            cu.shared_memory(Int32, cu.ComposedLayout(cu.Swizzle(2, 0, 2), 0, cu.Layout(13))),
            cu.shared_memory(Int32, cute.make_layout((4, 4), stride=(9, 1))),
            SmemAllocator().allocate_tensor(Int8, cute.make_layout(5)),
            cu.shared_memory(Int8, 3),
        ]

    addresses, sizes = survey(allocate, 8, smem=4096)
    assert sizes == [3, 100, (4096 - 512) // 4, 35, 13, 16, 5, 3]
    assert (addresses[2] % 128, addresses[3] % 256) == (0, 0)


def test_pieces_past_48_kib_need_no_launch_setting():
    counts = [8000, 4000, 4000, 30000, 10]
    _, sizes = survey(lambda: [cu.shared_memory(Int32, n) for n in counts], 5, smem=None)
    assert sizes == counts


@pytest.mark.parametrize(("smem", "size"), [(None, 0), (1001, 250), (200_000, 50_000)])
def test_dynamic_memory_has_the_launchs_size_beside_a_static_piece(smem, size):
    _, sizes = survey(lambda: [cu.shared_memory(Int32, n) for n in (None, 33)], 2, smem=smem)
    assert sizes == [size, 33]
