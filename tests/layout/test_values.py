"""Layouts, swizzles and composed layouts as values and as functions."""

import copy
import pickle

import numpy as np
import pytest

import cute_utils as cu
from cute_utils import layout as layout_package
from cute_utils import parse as P

VALUES = [P(x) for x in ("(4,(2,3)):(1,(8,-2))", "S<3,4,3>", "S<1,0,-2> o 3 o 8:1", "3@0@1")]


@pytest.mark.parametrize("value", VALUES, ids=str)
def test_values_are_immutable_hashable_and_picklable(value):
    assert len({value, P(str(value)), copy.deepcopy(value), pickle.loads(pickle.dumps(value))}) == 1
    assert eval(repr(value), vars(layout_package)) == value
    with pytest.raises(AttributeError):
        value.shape = 3


def test_a_result_is_as_immutable_as_what_the_constructor_gives():
    result = cu.coalesce(cu.Layout((4, 8)))
    assert type(result) is cu.Layout
    with pytest.raises(AttributeError):
        result.stride = 2


def test_equality_is_of_spelling():
    assert cu.Layout(4, 1) != cu.Layout((4,), (1,)) != (4,)
    assert cu.Swizzle(0, 1, 2) == cu.Swizzle(0, 4, 3)


def test_default_strides_are_column_major_and_zero_for_extent_one():
    assert str(cu.Layout((1, 4, (1, 3), ()))) == "(1,4,(1,3),()):(0,1,(0,4),())"


def test_numpy_integers_become_ints():
    layout = cu.Layout((np.int64(4), np.uint8(200)), (np.int32(200), 1))
    assert repr(layout) == "Layout((4, 200), (200, 1))"
    assert repr(layout((np.uint8(3), np.uint8(199)))) == "799"
    assert repr(cu.logical_divide(layout, (np.int16(2),)).shape) == "((2, 2), 200)"


@pytest.mark.parametrize(
    ("args", "error", "words"),
    [
        (((4, 8), (1,)), cu.StructureError, r"shape\[1\] has no partner"),
        (((4, (2, 2)), (1, 4)), cu.LayoutError, r"stride\[1\] = 4 is a leaf"),
        ((4, (1,)), cu.StructureError, "do not match"),
        (((4, 0),), cu.LayoutError, r"shape\[1\] is 0"),
        (((4, -2), (1, 4)), cu.LayoutError, r"shape\[1\] is -2"),
        (([4, 8],), TypeError, "list"),
        (((4, 8), [1, 4]), TypeError, "list"),
        (((4, 2.0),), TypeError, r"shape\[1\] is 2.0"),
        (((4, 2), (1, None)), TypeError, r"stride\[1\] is None"),
        (("4:1",), TypeError, "cu.parse"),
    ],
)
def test_a_bad_layout_is_refused_with_the_place(args, error, words):
    with pytest.raises(error, match=words):
        cu.Layout(*args)


def test_deep_nesting_is_refused_and_many_leaves_are_not():
    deep = 2
    for _ in range(5000):
        deep = (deep,)
    for call in (
        lambda: cu.Layout(deep),
        lambda: cu.Layout(deep, deep),
        lambda: cu.Layout(2)(deep),
        lambda: cu.composition(cu.Layout(2), deep),
        lambda: cu.coalesce(cu.Layout(2), deep),
    ):
        with pytest.raises(cu.StructureError, match="nested"):
            call()
    assert cu.coalesce(cu.Layout((1,) * 100_000 + (7,))) == cu.Layout(7, 1)


def test_evaluation_at_any_coordinate():
    layout = P("(4,(2,3)):(100,(1,10))")
    assert layout(23) == layout((3, 5)) == layout((3, (1, 2))) == layout(3, 5) == 321
    assert layout(24) == layout((0, 6)) == 30
    assert P("(4,1):(8,1)")(40) == 10
    assert P("():()")(0) == 0


@pytest.mark.parametrize(
    ("coord", "error"),
    [
        ((1, 2, 3), cu.StructureError),
        (((1, 1), 2), cu.StructureError),
        ((None,), cu.StructureError),
        ((1.5, 0), TypeError),
        (("a", None), TypeError),
        ([1, 2], TypeError),
        (-1, cu.LayoutError),
        ((0, -1), cu.LayoutError),
    ],
)
def test_a_bad_coordinate_is_refused(coord, error):
    with pytest.raises(error):
        P("(4,(2,3)):(100,(1,10))")(coord)


def test_slicing_and_indexing():
    layout = P("(4,(8,2)):(8,(1,64))")
    assert str(layout((None, (None, 1)))) == "(4,8):(8,1)"
    assert str(layout((1, None))) == "((8,2)):((1,64))"
    assert layout(None) == layout
    assert [str(mode) for mode in layout] == ["4:8", "(8,2):(1,64)"]
    assert cu.crd2idx((1, (None, 1)), layout) == 72
    with pytest.raises(IndexError, match="rank 2"):
        layout[2]


def test_basis_strides_give_coordinates():
    assert P("(4,2):(1@1@2,0)")(5) == (0, 0, (0, 1))
    assert P("(4,2):(1@0,3@0)")(7) == (6,)
    assert cu.make_identity_layout((4, (2, 3)))(7) == (3, (1, 0))
    assert cu.E([1, 0]) * 3 == 3 * cu.E((1, 0)) == P("3@0@1")
    assert cu.E([]) == 1
    with pytest.raises(cu.LayoutError, match="cannot be added"):
        P("(4,2):(1@1,1)")(5)


def test_offsets_have_one_axis_for_each_top_level_mode():
    np.testing.assert_array_equal(P("(3,4):(4,1)").offsets(), np.arange(12).reshape(3, 4))
    assert P("((2,2),1,3):((6,1),9,0)").offsets()[:, 0, 2].tolist() == [0, 6, 1, 7]
    assert P("3:0").offsets().tolist() == [0, 0, 0]
    assert P("():()").offsets().shape == ()
    grid = np.moveaxis(np.indices((3, 4)), 0, -1)
    np.testing.assert_array_equal(cu.make_identity_layout((3, 4)).offsets(), grid)


def test_offsets_never_wrap():
    assert cu.Layout(2, 2**62).offsets().tolist() == [0, 2**62]
    with pytest.raises(cu.LayoutError, match="64 bits"):
        cu.Layout((2, 2), (2**62, 2**62)).offsets()


def test_a_swizzled_tile():
    tile = P("S<2,0,2> o 0 o (4,4):(4,1)")
    assert tile.offsets()[1].tolist() == tile((1, None)).offsets().tolist() == [5, 4, 7, 6]
    assert cu.Swizzle(2, 0, 2)(np.arange(4, 8)).tolist() == [5, 4, 7, 6]
    assert cu.Swizzle(2, 0, -2)(1) == 5
    assert P("S<3,4,3> o 5 o (8,64):(64,1)")((3, 9)) == 222


def test_a_layout_as_the_inner_part():
    assert P("(4,8):(8,1) o 2 o 8:2")(3) == 2
    window = cu.ComposedLayout(P("(4,8):(8,1)"), (1, 2), cu.make_identity_layout((2, 2)))
    assert window.offsets().tolist() == [[10, 11], [18, 19]]
    assert window((1, 1)) == window((None, 1))(1) == 19


@pytest.mark.parametrize("args", [(3, 0, 1), (-1, 0, 3), (1, -1, 3), (3, 60, 3)])
def test_an_impossible_swizzle_is_refused(args):
    with pytest.raises(cu.LayoutError, match="is not a swizzle"):
        cu.Swizzle(*args)


def test_a_swizzle_does_not_act_on_coordinates():
    with pytest.raises(cu.LayoutError, match="not on coordinates"):
        cu.ComposedLayout(cu.Swizzle(1, 0, 1), 0, cu.make_identity_layout((2, 2)))
