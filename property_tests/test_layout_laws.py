"""Each operation obeys its law or refuses, and refuses nothing that is valid by construction."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cute_utils as cu
from cute_utils.testing.strategies.layouts import composable_pairs, layouts, swizzles, tilers
from cute_utils.testing.strategies.tuples import coords, shapes
from tests.layout import laws
from tests.layout.laws import count, obeys, values

SMALL = {"max_size": 128, "max_depth": 2, "max_rank": 3}
TINY = {"max_size": 16, "max_depth": 2, "max_rank": 3}
DIVIDES = ["logical_divide", "zipped_divide", "tiled_divide", "flat_divide"]
PRODUCTS = [f"{x}_product" for x in ("logical", "zipped", "tiled", "flat", "blocked", "raked")]

plain = layouts(**SMALL)
swizzled = st.builds(cu.ComposedLayout, swizzles(), st.sampled_from([0, 0, 8, 5]), plain)
either = plain | swizzled
identities = shapes(**SMALL).map(cu.make_identity_layout)


def right(op, *args):
    result = getattr(cu, op)(*args)
    assert obeys(op, args, result)
    return result


def right_or_refused(op, *args):
    with suppress(cu.LayoutError):
        right(op, *args)


@given(layouts("compact", **SMALL), layouts("injective", **SMALL))
def test_the_kinds_of_layout_are_what_they_say(compact, injective):
    assert sorted(values(compact)) == list(range(count(compact)))
    assert laws.injective(injective)


@given(either, st.data())
def test_every_way_to_evaluate_agrees(layout, data):
    expected = values(layout)
    assert [layout(i) for i in range(cu.size(layout))] == expected
    assert layout.offsets().ravel(order="F").tolist() == expected
    coord = data.draw(coords(layout.shape))
    index = cu.crd2idx(coord, layout.shape)
    assert layout(coord) == cu.crd2idx(coord, layout) == expected[index]
    assert layout(cu.idx2crd(index, layout)) == expected[index]


@given(shapes(**SMALL), st.data())
def test_the_default_layout_counts_and_the_identity_gives_coordinates(shape, data):
    index = data.draw(st.integers(0, cu.size(shape) - 1))
    assert cu.make_layout(shape)(index) == index
    assert cu.make_identity_layout(shape)(index) == cu.idx2crd(index, shape)


@given(shapes(**SMALL), st.data())
def test_an_ordered_layout_is_compact_and_in_order(shape, data):
    extents = laws.leaves(shape)
    order = data.draw(st.permutations(range(len(extents))))
    layout = right("make_ordered_layout", shape, cu.unflatten(order, shape))
    by_place = sorted(zip(order, extents, laws.leaves(layout.stride), strict=True))
    strides = [stride for _, extent, stride in by_place if extent > 1]
    assert strides == sorted(strides)


@given(swizzles(), st.integers(0, 2**20))
def test_a_swizzle_undoes_itself(swizzle, x):
    assert swizzle(swizzle(x)) == x


@given(either | identities | swizzles() | st.tuples(plain, plain))
def test_text_round_trips(value):
    assert cu.parse(str(value)) == cu.parse(repr(value)) == value


@given(plain)
def test_cosize_spans_the_offsets(layout):
    right("cosize", layout)


@given(either | identities)
def test_simplifying_keeps_the_function(layout):
    shortest = right("coalesce", layout)
    assert cu.coalesce(shortest) == shortest
    right("flatten", layout)
    assert right("filter", layout) == cu.coalesce(right("filter_zeros", layout))
    by_mode = cu.coalesce(layout, target_profile=(1,) * cu.rank(layout))
    assert list(by_mode) == [cu.coalesce(mode) for mode in layout]


@given(either, plain, st.data())
def test_rearranging_keeps_the_modes(layout, extra, data):
    modes, rank = list(layout), cu.rank(layout)
    picks = data.draw(st.lists(st.integers(0, rank - 1), max_size=4))
    assert list(cu.select(layout, picks)) == [modes[i] for i in picks]
    assert [cu.get(layout, [i]) for i in picks] == [modes[i] for i in picks]
    begin = data.draw(st.integers(0, rank - 1))
    grouped = cu.group_modes(layout, begin, data.draw(st.integers(begin + 1, rank)))
    assert values(grouped) == values(layout)
    assert list(cu.append(layout, extra))[:-1] == modes == list(cu.prepend(layout, extra))[1:]
    assert cu.append(extra, extra)[-1] == extra == cu.prepend(extra, extra)[0]


@given(either, st.data())
def test_a_slice_follows_the_whole(layout, data):
    fixed = data.draw(coords(layout.shape))
    coord = cu.transform_leaf(lambda x: None if data.draw(st.booleans()) else x, fixed)
    sliced = right("slice_", layout, coord)
    assert count(sliced) * count(cu.dice(layout, coord)) == count(layout)
    if None in laws.leaves(coord):
        assert obeys("slice_", (layout, coord), layout(coord))
        start = cu.crd2idx(coord, layout) if isinstance(layout, cu.ComposedLayout) else 0
        assert laws.at(layout(coord), 0) == start


@given(composable_pairs(**SMALL))
def test_a_composable_pair_composes(pair):
    right("composition", *pair)


@given(plain, layouts(max_stride=12, **TINY))
def test_composition_refuses_exactly_where_no_layout_exists(a, b):
    if laws.composition_exists(a, b):
        right("composition", a, b)
    else:
        with pytest.raises(cu.LayoutError):
            cu.composition(a, b)


@given(layouts("compact", **SMALL) | plain, swizzled)
def test_a_swizzle_moves_through_a_layout_or_is_refused(a, b):
    right_or_refused("composition", a, b)


@given(layouts(**TINY), st.integers(1, 200))
def test_a_complement_fills_the_range_or_none_can(layout, n):
    try:
        right("complement", layout, n)
    except cu.LayoutError:
        starts = laws.free_places(layout, lambda _, start: start > n + 2 * cu.cosize(layout))
        assert starts is None


@given(either | identities, st.sampled_from([*DIVIDES, "composition"]), st.data())
def test_a_dividing_tiler_divides(layout, op, data):
    result = right(op, layout, data.draw(tilers(layout)))
    assert op == "composition" or count(result) == count(layout)


@given(either, layouts(max_stride=12, **TINY), st.sampled_from(DIVIDES))
def test_any_divide_is_right_or_refused(layout, tiler, op):
    right_or_refused(op, layout, tiler)


@given(st.integers(1, 300), st.integers(0, 9), st.integers(1, 40))
def test_a_tile_that_does_not_divide_rounds_up(extent, stride, tile):
    assert right("logical_divide", cu.Layout(extent, stride), tile).shape[1] == -(-extent // tile)


@given(layouts("compact", **TINY), layouts(**TINY), st.sampled_from(PRODUCTS))
def test_a_compact_block_repeats_in_any_pattern(block, tiler, op):
    right(op, block, tiler)


@given(layouts(max_stride=12, **TINY), layouts(max_stride=6, **TINY), st.sampled_from(PRODUCTS))
def test_any_product_is_right_or_refused(block, tiler, op):
    right_or_refused(op, block, tiler)


@given(layouts("compact", **TINY), st.data())
def test_an_atom_covers_a_shape(atom, data):
    rank = cu.rank(atom) + data.draw(st.integers(0, 1))
    target = data.draw(st.tuples(*[st.integers(1, 6)] * rank))
    right("tile_to_shape", atom, target, tuple(data.draw(st.permutations(range(rank)))))


@given(layouts("compact", **TINY), layouts("compact", **TINY))
def test_each_element_has_one_owner(threads, vals):
    right("make_layout_tv", threads, vals)


@given(plain | identities)
def test_inverses(layout):
    right("right_inverse", layout)
    right_or_refused("left_inverse", layout)


@given(layouts("compact", **SMALL))
def test_a_compact_layout_has_one_inverse(layout):
    assert values(right("left_inverse", layout)) == values(right("right_inverse", layout))


@given(plain, plain)
def test_the_common_layout_is_contiguous_in_both(a, b):
    assert cu.max_common_vector(a, b) == count(right("max_common_layout", a, b))
    assert cu.max_common_vector(a, a) == cu.size(cu.right_inverse(a))


@given(either, st.sampled_from([4, 8, 16, 32]), st.sampled_from([4, 6, 8, 16, 32]))
def test_a_recast_covers_the_same_bits_or_is_refused(layout, old, new):
    right_or_refused("recast_layout", new, old, layout)


@given(either | identities)
def test_is_injective_agrees_with_counting(layout):
    assert cu.is_injective(layout) == laws.injective(layout)


@given(either, swizzles(), st.data())
def test_equivalent_agrees_with_comparing(a, swizzle, data):
    outer = cu.coalesce(a.outer if isinstance(a, cu.ComposedLayout) else a)
    others = [cu.coalesce(a), outer, cu.composition(swizzle, outer), cu.Layout(a.shape)]
    b = data.draw(st.sampled_from(others))
    assert cu.equivalent(a, b) == (values(a) == values(b))
