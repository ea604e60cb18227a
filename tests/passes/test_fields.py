"""Barriers may run on from one field of a struct into an equal one, or past a tensor's end."""

import cutlass
import cutlass.cute as cute
import pytest

from cute_utils.lowering.codegen.shared_memory import SmemAllocator
from tests.passes.checking import assert_only_past, found, matrix, report_of


@cute.struct
class Pair:
    full: cute.struct.MemRange[cutlass.Int64, 2]
    empty: cute.struct.MemRange[cutlass.Int64, 2]


@pytest.mark.parametrize("is_barrier", [True, False])
def test_a_pointer_that_starts_at_the_end_of_its_field(is_barrier):
    def body(a, n):
        pointer = SmemAllocator().allocate(Pair).full.data_ptr() + 2 + n
        if is_barrier:
            cute.arch.mbarrier_init(pointer, 1)
        else:
            cute.make_tensor(pointer, cute.make_layout(1))[0] = cutlass.Int64(1)

    assert len(found(report_of(body, matrix(1, 4), 1))) == (not is_barrier)


@cute.struct
class Ring:
    words: cute.struct.Align[cute.struct.MemRange[cutlass.Int32, 6], 8]
    more: cute.struct.MemRange[cutlass.Int32, 20]


def test_an_mbarrier_may_follow_a_tensor_inside_its_field():
    def body(a, n):
        ring = SmemAllocator().allocate(Ring).words.get_tensor(cute.make_layout((2, 2)))
        cute.arch.mbarrier_init(ring[None, 0].iterator + 2 * n, 1)

    assert_only_past(body, matrix(1, 4), 2, "24 bytes")


def test_an_mbarrier_may_follow_a_tensor_inside_its_allocation():
    def body(a, n):
        words = SmemAllocator().allocate_tensor(cutlass.Int32, cute.make_layout(6), 8)
        ring = cute.make_tensor(words.iterator, cute.make_layout((2, 2)))
        cute.arch.mbarrier_init(ring[None, 0].iterator + 2 * n, 1)

    assert_only_past(body, matrix(1, 4), 2, "24 bytes")
