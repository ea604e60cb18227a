"""Static tuple arithmetic: its values, the kinds of leaf that it takes, and its refusals."""

import enum
from collections import namedtuple

import cutlass
import numpy as np
import pytest

import cute_utils as cu
from cute_utils import inttuple
from tests.inttuple.cases import CALLS, WIDE_CALLS, leaves, map_leaves, ours, shared_cases, wrong


class Modes(tuple):
    pass


def as_subclass(value):
    return Modes(map(as_subclass, value)) if isinstance(value, tuple) else value


SPELLINGS = {
    "int": lambda value: value,
    "NumPy": lambda value: map_leaves(np.int64, value),
    "DSL constant": lambda value: map_leaves(cutlass.Int64, value),
    "tuple subclass": as_subclass,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_results_are_exact_python_values(spelling):
    calls = CALLS + WIDE_CALLS
    results = [ours(name, *SPELLINGS[spelling](args)) for name, args, _ in calls]
    assert repr(results) == repr([expected for *_, expected in calls])


def test_the_oracle_cases_match():
    calls = shared_cases("oracle.jsonl")
    assert len(calls) >= 300
    assert not wrong(calls, [ours(name, *args) for name, args, _ in calls])


def test_the_shared_refusals_are_layout_errors():
    calls = shared_cases("refusals.jsonl")
    assert calls
    for name, args, _ in calls:
        with pytest.raises(cu.LayoutError, match="neither divides the other"):
            ours(name, *args)


def test_narrow_numpy_leaves_do_not_wrap():
    assert cu.product((np.int32(65536), np.int32(65536), np.uint8(200))) == 200 * 2**32


def test_bools_enums_and_named_tuples_count_as_ints_and_tuples():
    stages = enum.IntEnum("Stages", {"DEEP": 7}).DEEP
    result = cu.product_each(namedtuple("Tile", "m n")((True, 4), stages))
    assert repr(result) == "(4, 7)"


def test_a_static_result_is_an_exact_int_whatever_the_dtype():
    shape = (65536, 65536)
    results = [
        cu.product(shape, dtype=cutlass.Int64),
        inttuple.size(shape, dtype=cutlass.Int32),
        inttuple.crd2idx((0, 65535), shape, dtype=cutlass.Int64),
    ]
    assert repr(results) == repr([2**32, 2**32, 2**32 - 65536])


def test_empty_tuples_and_zero_extents():
    assert cu.product(()) == inttuple.size(((), ())) == 1
    assert cu.product_each(((), 2)) == (1, 2)
    assert inttuple.size((0, 3)) == 0
    assert inttuple.idx2crd(0, ()) == ()
    assert inttuple.crd2idx((), ()) == 0


def test_size_takes_a_mode():
    shape = (2, (3, (4, 5)))
    modes = ([], [1], 1, (1, 1), [1, 1, 0], [0, 0], np.int64(0))
    assert [inttuple.size(shape, mode) for mode in modes] == [120, 60, 60, 20, 4, 2, 2]


def test_outside_a_shape_crd2idx_has_the_strides_of_make_layout():
    calls = [(100, (4, 8)), ((5, 9), (4, 8)), ((-1, 2), (4, 8)), (7, (4, 1)), ((3, 2), (1, 4))]
    assert [inttuple.crd2idx(*call) for call in calls] == [100, 41, 7, 3, 2]


def test_prefix_product_starts_from_init():
    assert cu.prefix_product((2, (3, 4)), 10) == (10, (20, 60))
    assert cu.prefix_product(5, 10) == 10


ARITY = {
    **dict.fromkeys(["product", "product_each", "size", "prefix_product"], 1),
    **dict.fromkeys(["inner_product", "ceil_div", "shape_div", "elem_less", "compatible"], 2),
    **dict.fromkeys(["idx2crd", "crd2idx"], 2),
}


@pytest.mark.parametrize("name", ARITY)
@pytest.mark.parametrize("leaf", [2.0, "2", None, [2], np.float32(2), cutlass.Float32(2)], ids=repr)
def test_a_leaf_that_is_no_integer_is_refused_by_position(name, leaf):
    for faulty in range(ARITY[name]):
        args = [(4, (leaf if i == faulty else 2, 2)) for i in range(ARITY[name])]
        with pytest.raises(TypeError, match=rf"^{name}: \w+\[1\]\[0\] is "):
            ours(name, *args)


@pytest.mark.parametrize(
    "name, args, error, message",
    [
        ("elem_less", ((1, 2), (3, (4, 5), 6)), cu.StructureError, r"rhs\[2\] has no partner"),
        ("elem_less", ((9, 2), (3, (4, 5))), cu.StructureError, r"lhs\[1\] = 2 is a leaf"),
        ("inner_product", ((1, (2, 3)), (1, 2)), cu.StructureError, r"b\[1\] = 2 is a leaf"),
        ("product_like", ((1, 2), (1, (1, 1))), cu.StructureError, r"a\[1\] = 2 is a leaf"),
        ("product_like", ((1, 2.0), (1, 1)), TypeError, r"a\[1\] is 2.0"),
        ("product_like", ((1, 2), [1, 1]), TypeError, "target_profile is a list"),
        ("ceil_div", ((8, 4), (2, 2, 2)), cu.StructureError, r"tiler\[2\] has no partner"),
        ("ceil_div", ((8, 4), (2, 0)), cu.LayoutError, r"tiler\[1\] is 0"),
        ("ceil_div", (8, -2), cu.LayoutError, "tiler is -2"),
        ("ceil_div", ((8, "4"), (2,)), TypeError, r"input\[1\] is '4'"),
        ("shape_div", ((8, 4, 3), (2, 2)), cu.StructureError, r"lhs\[2\] has no partner"),
        ("shape_div", (6, 4), cu.LayoutError, "extent is 6 and the divisor is 4"),
        ("shape_div", ((4, (6,)), 36), cu.LayoutError, r"lhs\[1\]\[0\] .* 6 and the divisor is 9"),
        ("shape_div", ((0, 4), 2), cu.LayoutError, r"lhs\[0\] is 0"),
        ("shape_div", ((4, 4), 0), cu.LayoutError, "rhs is 0"),
        ("size", ((-2, -3),), cu.LayoutError, r"a\[0\] is -2"),
        ("size", ((2, 3), [2]), cu.StructureError, r"no mode \[2\]"),
        ("size", ((2, 3), [1.0]), TypeError, "must hold static integers"),
        ("idx2crd", (3, (4, 0)), cu.LayoutError, r"shape\[1\] is 0"),
        ("idx2crd", (-5, (4, 8)), cu.LayoutError, "negative index"),
        ("idx2crd", (5, (2, ())), cu.LayoutError, "empty last mode"),
        ("idx2crd", ((1, 2), 8), cu.StructureError, "shape = 8 is a leaf"),
        ("crd2idx", ((1,), (4, 8)), cu.StructureError, r"shape\[1\] has no partner"),
        ("crd2idx", ((0, -1), (4, (2, 2))), cu.LayoutError, r"coord\[1\] = -1"),
        ("crd2idx", (1, (4, 8), (1,)), cu.StructureError, r"shape\[1\] has no partner"),
        ("prefix_product", ((2, 3), (1, 1)), TypeError, "init is a tuple"),
    ],
)
def test_refusals_name_the_function_the_position_and_the_cause(name, args, error, message):
    with pytest.raises(error, match=rf"(?s)^{name}\b.*{message}") as caught:
        ours(name, *args)
    assert caught.value.__context__ is None or caught.value.__suppress_context__


@pytest.mark.parametrize("dtype", [int, np.int64, "Int64", cutlass.Float32, cutlass.Uint32])
def test_only_int32_and_int64_are_dtypes(dtype):
    with pytest.raises(TypeError, match=r"product: dtype is .*cutlass\.Int64"):
        cu.product((2, 3), dtype=dtype)


def test_a_hundred_thousand_leaves():
    twos = (2,) * 100_000
    assert cu.product(twos) == inttuple.size(twos) == 2**100_000
    assert cu.inner_product(twos, twos) == 400_000
    assert sum(leaves(inttuple.idx2crd(2**20 - 1, twos))) == 20
    with pytest.raises(TypeError, match=r"a\[100000\] is 2.0"):
        cu.product((*twos, 2.0))
