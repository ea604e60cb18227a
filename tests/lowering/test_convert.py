"""Our values to the DSL's and back."""

import cutlass
import cutlass.cute as cute
import numpy as np
import pytest
from cutlass.cute.runtime import from_dlpack

import cute_utils as cu
from cute_utils import parse as P
from tests.lowering.test_layouts import traced

TEXTS = [
    "1:0",
    "(4):(-3)",
    "():()",
    "((2,(3,1)),4):((0,(7,5)),1099511627776)",
    "(4,(2,3)):(1@0,(2@0@1,0@1@1))",
    "S<3,4,3> o 0 o (8,64):(64,1)",
    "S<0,4,3> o 0 o 8:1",
    "S<2,1,3> o 12 o 8:1",
    "(4,8):(8,1) o 2 o 8:2",
    "(4,8):(8,1) o (1,2) o (2,2):(1@0,1@1)",
]


def test_every_static_value_round_trips_and_prints_as_the_dsl_does():
    def body(_):
        for text in TEXTS:
            theirs = cu.to_cute(P(text))
            assert isinstance(theirs, cute.Layout | cute.ComposedLayout)
            assert str(theirs) == str(cu.from_cute(theirs)) == text
        for value in P("(S<2,10,-12>, 3@1, <2:1,_,(4,8)>, 7)"):
            assert cu.from_cute(cu.to_cute(value)) == value

    traced(body)


def smem_tensor(dtype, layout, align=1024):
    pointer = cute.make_ptr(dtype, 0, cutlass.AddressSpace.smem, assumed_align=align)
    return cute.make_tensor(cute.recast_ptr(pointer, cute.make_swizzle(3, 4, 3)), layout)


def test_a_pointers_swizzle_is_restated_for_elements():
    def body(_):
        rows = cute.make_layout((8, 64), stride=(64, 1))
        widths = [(cutlass.Int8, 4), (cutlass.Float16, 3), (cutlass.Float32, 2), (cutlass.Int4, 5)]
        for dtype, base in widths:
            found = cu.from_cute(smem_tensor(dtype, rows))
            assert found == P(f"S<3,{base},3> o 0 o (8,64):(64,1)")
        tensor = smem_tensor(cutlass.Float16, rows)
        assert cu.from_cute(tensor.layout) == P("(8,64):(64,1)")
        assert cu.max_common_vector(tensor, rows) == 8
        tiles = cu.zipped_divide(tensor, (8, 8))
        assert cu.from_cute(tiles) == P("S<3,3,3> o 0 o ((8,8),(1,8)):((64,1),(0,8))")
        with pytest.warns(UserWarning, match="aligned only to 16"):
            cu.from_cute(smem_tensor(cutlass.Float16, rows, align=16))

    traced(body)


def test_the_converted_layout_says_where_a_swizzled_pointer_writes():
    found = []

    @cute.jit
    def fill(memory: cute.Tensor):
        pointer = cute.recast_ptr(memory.iterator, cute.make_swizzle(3, 4, 3))
        tile = cute.make_tensor(pointer, cute.make_layout((8, 64), stride=(64, 1)))
        found.append(cu.from_cute(tile))
        for i in cutlass.range(512):
            tile[i] = cutlass.Int16(i)

    spare = np.zeros(1024, np.int16)
    memory = spare[-spare.ctypes.data % 1024 // 2 :][:512]
    fill(from_dlpack(memory, assumed_align=1024))
    np.testing.assert_array_equal(memory[found[0].offsets()].ravel(order="F"), np.arange(512))


def test_a_tensor_outside_a_trace_has_a_layout():
    tensor = from_dlpack(np.zeros((4, 16), np.float32)[:, :8])
    assert cu.from_cute(tensor) == P("(4,8):(16,1)")
    assert (cu.size(tensor), cu.cosize(tensor), cu.crd2idx((1, 2), tensor)) == (32, 56, 18)
    with pytest.raises(cu.CuteUtilsError, match="only while it is traced"):
        cu.coalesce(tensor)


def test_what_cannot_be_converted_says_why():
    def body(n):
        for staged in (n, cute.make_layout((n, 2)), cute.make_identity_tensor((n, 2))):
            with pytest.raises(cu.LayoutError, match="known only at run time"):
                cu.from_cute(staged)
        with pytest.raises(TypeError, match=r"cu\.make_layout takes staged values"):
            cu.Layout((n, 2))
        with pytest.raises(cu.LayoutError, match="64 bits"):
            cu.to_cute(cu.Layout(2, 2**63))
        for convert in (cu.to_cute, cu.from_cute):
            with pytest.raises(TypeError, match=r"cu\.parse"):
                convert("4:1")

    traced(body)
    with pytest.raises(cu.CuteUtilsError, match=r"only while a @cute\.jit"):
        cu.to_cute(cu.Layout(4))
