"""The laws of the tuple algebra, and static result = staged result = stock result."""

import itertools
import math
import operator

import cutlass.cute as cute
import numpy as np
from cutlass import Int32
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import cute_utils as cu
from cute_utils.inttuple import ceil_div, crd2idx, flatten, idx2crd, size
from cute_utils.testing.strategies.tuples import coords, int_tuples, shapes
from tests.inttuple.cases import ANY_TYPE, Batch, every, leaves, map_leaves, ours, some, stock


def like(draw, profile, least, most):
    return map_leaves(lambda _: draw(st.integers(least, most)), profile)


@given(int_tuples())
def test_flatten_and_unflatten_are_inverses(t):
    assert list(cu.flatten_to_tuple(t)) == leaves(t) == list(cu.wrap(flatten(t)))
    assert cu.unflatten(leaves(t), t) == t
    assert cu.unwrap(cu.wrap(t)) == cu.unwrap(t)


@given(int_tuples(max_rank=2, max_value=3), int_tuples(max_rank=2, max_value=3))
def test_structure_and_search_agree_with_the_dsl(a, b):
    def joined(*values):
        return values

    for library_call in [
        lambda m: (m.wrap(a), m.unwrap(a), m.flatten_to_tuple(a), m.rank(a), m.depth(a)),
        lambda m: (m.is_congruent(a, b), m.is_weakly_congruent(a, b), m.tuple_cat(a, b)),
        lambda m: (m.find(a, 1), m.find(a, 1, False), m.find_if(a, lambda x, _: x > 1)),
        lambda m: m.transform_leaf(operator.add, a, a),
        lambda m: m.transform_apply(a, a, f=operator.mul, g=joined),
        lambda m: m.filter_tuple(a, f=lambda x: (x,) * x),
    ]:
        assert library_call(cu) == library_call(cute)


@given(int_tuples(min_value=-9, max_value=9), st.data())
def test_arithmetic_is_that_of_the_flat_leaves(a, data):
    b = like(data.draw, a, -9, 9)
    xs, ys = leaves(a), leaves(b)
    assert cu.product(a) == cu.product(cu.product_each(a)) == math.prod(xs)
    assert cu.inner_product(a, b) == np.dot(xs, ys)
    assert cu.elem_less(a, b) == all(map(operator.lt, xs, ys))
    assert leaves(cu.prefix_product(a)) == [math.prod(xs[:i]) for i in range(len(xs))]


@given(shapes(), st.data())
def test_product_like_gives_a_compatible_shape(shape, data):
    profile = data.draw(coords(shape))
    coarse = cu.product_like(shape, profile)
    assert cu.congruent(coarse, profile)
    assert cu.compatible(coarse, shape)
    assert cu.compatible(shape, coarse) == (coarse == shape)


@given(shapes(), st.data())
def test_indices_and_coordinates_round_trip(shape, data):
    coord = data.draw(coords(shape))
    index, natural = crd2idx(coord, shape), idx2crd(coord, shape)
    assert leaves(natural) == list(np.unravel_index(index, leaves(shape), order="F"))
    assert idx2crd(index, shape) == natural
    assert cu.elem_less(natural, shape)
    stride = like(data.draw, shape, -99, 99)
    assert crd2idx(coord, shape, stride) == np.dot(leaves(natural), leaves(stride))


@given(st.integers(), st.integers(min_value=1))
def test_ceil_div_is_the_least_count_that_covers(n, tile):
    count = ceil_div(n, tile)
    assert (count - 1) * tile < n <= count * tile


@given(shapes(max_size=256), st.integers(1, 64))
def test_shape_div_is_the_box_of_the_multiples_or_a_refusal(shape, n):
    try:
        quotient = cu.shape_div(shape, n)
    except cu.LayoutError:
        prefixes = itertools.accumulate(leaves(shape), operator.mul)
        assert any(prefix % n and n % prefix for prefix in prefixes)
        return
    kept = np.unravel_index(range(0, size(shape), n), leaves(shape), order="F")
    assert leaves(quotient) == [len(set(axis)) for axis in kept]
    assert size(quotient) == len(kept[0])


@st.composite
def valid_calls(draw):
    """One call of each function that the DSL has too."""
    shape = draw(shapes(min_depth=1, max_rank=3))
    coord, extents = draw(coords(shape)), leaves(shape)
    cut = draw(st.integers(0, len(extents) - 1))
    factor = draw(st.sampled_from([d for d in range(1, 9) if extents[cut] % d == 0]))
    return [
        *[(name, (shape,)) for name in ("product", "product_each", "size")],
        ("product_like", (shape, coord)),
        ("elem_less", (like(draw, shape, -1, 3), shape)),
        ("ceil_div", (shape, like(draw, coord, 1, 9))),
        ("shape_div", (shape, math.prod(extents[:cut]) * factor)),
        ("idx2crd", (coord, shape)),
        ("crd2idx", (coord, shape)),
        ("crd2idx", (coord, shape, like(draw, shape, -9, 99))),
    ]


@settings(max_examples=settings().max_examples // 6)
@given(st.lists(valid_calls(), min_size=3, max_size=3), st.integers(0, 999))
def test_static_staged_and_stock_results_are_equal(groups, seed):
    calls = [call for group in groups for call in group]
    static = [ours(name, *args) for name, args in calls]
    # The stock crd2idx does not compile for every mixture of static and staged leaves.
    for choose in (every(None), every(Int32)):
        assert Batch(calls, choose, stock).on_host() == static
    for choose in (every(Int32), some(None, Int32, seed=seed), some(*ANY_TYPE, seed=seed)):
        assert Batch(calls, choose).on_host() == static


@given(st.data(), st.integers(1, 3), st.integers(0, 3), st.integers(1, 99))
def test_the_strategies_keep_their_bounds(data, rank, depth, most):
    assume(depth or rank == 1)
    bounds = {"min_rank": rank, "max_rank": rank, "min_depth": depth, "max_depth": depth}
    shape = data.draw(shapes(max_size=most, **bounds))
    values = data.draw(int_tuples(min_value=-most, max_value=0, **bounds))
    assert (cute.rank(shape), cute.depth(shape)) == (rank, depth)
    assert (cute.rank(values), cute.depth(values)) == (rank, depth)
    assert 1 <= math.prod(leaves(shape)) <= most
    assert all(-most <= leaf <= 0 for leaf in leaves(values))
    assert cute.is_congruent(data.draw(coords(shape, natural=True)), shape)
