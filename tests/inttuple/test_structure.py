"""The functions that rebuild, compare and search nested tuples."""

import itertools
import operator
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import cute_utils as cu
from cute_utils import inttuple

Tile = namedtuple("Tile", "m n")


def test_wrap_and_unwrap():
    assert [cu.wrap(x) for x in (4, None, (), (4, 8))] == [(4,), (None,), (), (4, 8)]
    assert [cu.unwrap(x) for x in (4, ((4,),), (), (((4,), 8),))] == [4, 4, (), ((4,), 8)]


def test_any_leaf_will_do():
    nested = ("ab", (None, (), Tile(1.5, 2)))
    assert inttuple.flatten(nested) == cu.flatten_to_tuple(nested) == ("ab", None, 1.5, 2)
    assert inttuple.flatten("ab") == "ab"
    assert cu.unflatten("wxyz", nested) == ("w", ("x", (), ("y", "z")))
    assert cu.transform_leaf(str, nested) == ("ab", ("None", (), ("1.5", "2")))
    assert (cu.rank(nested), cu.depth(nested)) == (2, 3)
    assert cu.congruent(nested, (0, (0, (), (0, 0))))
    assert cu.find(nested, 2) == (1, 2, 1)


def test_unflatten_takes_from_an_iterator_only_what_it_needs():
    numbers = itertools.count()
    assert cu.unflatten(numbers, ((0, 0), 0)) == ((0, 1), 2)
    assert cu.unflatten(numbers, 0) == 3


@pytest.mark.parametrize("kind", [list, tuple, iter, np.array])
def test_unflatten_refuses_too_few_elements(kind):
    with pytest.raises(cu.StructureError, match=r"unflatten: .*none for profile\[1\]\[1\]") as info:
        cu.unflatten(kind([1, 2]), (0, (0, 0)))
    assert isinstance(info.value, RuntimeError)


@pytest.mark.parametrize("sequence", [[1, 2, 3], (1, 2, None), range(3), np.arange(3)])
def test_unflatten_refuses_to_drop_an_element(sequence):
    with pytest.raises(cu.StructureError, match=r"unflatten: 1 left over, from sequence\[2\]"):
        cu.unflatten(sequence, (0, 0))


def test_transform_leaf_takes_any_number_of_tuples():
    assert cu.transform_leaf(max, (1, (8,)), (2, (5,)), (3, (6,))) == (3, (8,))
    assert cu.transform_leaf(operator.add, 1, 2) == 3


@pytest.mark.parametrize(
    "args, message",
    [
        (((1, 2), (1, 2, 3)), r"args\[1\]\[2\] has no partner"),
        (((1, (2, 3)), (1, 2)), r"args\[1\]\[1\] = 2 is a leaf"),
        (((1, 2), (1, 2), (1, (2,))), r"args\[2\]\[1\] = \(2,\) has rank 1"),
        ((), "at least one tuple"),
    ],
)
def test_mapping_refuses_tuples_that_are_not_congruent(args, message):
    with pytest.raises(cu.StructureError, match=f"transform_leaf: .*{message}"):
        cu.transform_leaf(operator.add, *args)
    with pytest.raises(cu.StructureError, match=f"transform_apply: .*{message}"):
        cu.transform_apply(*args, f=max, g=max)
    with pytest.raises(cu.StructureError, match=f"filter_tuple: .*{message}"):
        cu.filter_tuple(*args, f=max)


def test_an_error_in_a_callback_comes_through_unchanged():
    with pytest.raises(ZeroDivisionError):
        cu.transform_leaf(lambda x: 1 // x, (1, (0,)))
    with pytest.raises(TypeError, match="not supported between"):
        cu.find_if((None,), lambda value, position: value > 1)


def test_a_layout_or_a_tensor_stands_for_its_shape():
    layout = SimpleNamespace(shape=((2, 4), 8))
    assert (cu.rank(layout), cu.rank(layout, mode=[0]), cu.rank(layout, 1)) == (2, 2, 1)
    assert (cu.depth(layout), cu.depth((layout, 4))) == (2, 3)
    assert cu.is_congruent(layout, ((1, 1), 1)) and not cu.congruent(layout, (1, 1))
    assert cu.is_weakly_congruent(np.zeros((3, 3)), layout)
    assert cu.compatible(np.zeros((8, 8)), layout) and not cu.compatible(layout, (8, 8))


def test_a_numpy_scalar_is_a_leaf_though_it_has_a_shape():
    leaf = np.int32(6)
    assert (cu.rank(leaf), cu.depth(leaf)) == (1, 0)
    assert cu.congruent(leaf, 1) and cu.compatible(leaf, (2, 3))


def test_find_if_gives_the_predicate_each_leaf_and_its_position_in_order():
    seen = []
    assert cu.find_if((7, (8, (9,)), (), 6), lambda *visit: seen.append(visit)) is None
    assert seen == [(7, 0), (8, (1, 0)), (9, (1, 1, 0)), (6, 3)]


def test_find():
    strides = (64, (8, 1), 1)
    assert [cu.find(strides, x) for x in (64, 1, np.int8(8), 5)] == [0, (1, 1), (1, 0), None]
    assert cu.find(strides, 1, hierarchical=False) == 1
    assert cu.find(5, 5) == 0


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: cu.find((1, 2), 1.0), "find: x is 1.0"),
        (lambda: cu.find_if((1, 2), 1), "find_if: pred_fn is 1"),
        (lambda: cu.find_if((1, 2), lambda value: True), "find_if: .* a value and a position"),
        (lambda: cu.transform_leaf((1, 2), abs), r"transform_leaf: f is \(1, 2\)"),
        (lambda: cu.transform_apply((1,), f=abs, g=3), "transform_apply: g is 3"),
        (lambda: cu.unflatten(3, (0,)), "unflatten: sequence is 3"),
        (lambda: cu.wrap([1]), "wrap: x is a list"),
        (lambda: cu.unwrap(([1],)), "unwrap: .* is a list"),
        (lambda: cu.rank([1, 2]), "rank: a is a list"),
        (lambda: cu.rank((1, [2]), mode=[1, 0]), r"rank: a\[1\] is a list"),
        (lambda: cu.tuple_cat((1,), [2]), "tuple_cat: item 1 .* is a list"),
    ],
)
def test_wrong_kinds_of_argument(call, message):
    with pytest.raises(TypeError, match=message):
        call()


WALKS = {
    **dict.fromkeys(
        "flatten flatten_to_tuple depth product product_each size prefix_product".split(),
        lambda f, t: f(t),
    ),
    **dict.fromkeys(
        "congruent weakly_congruent compatible product_like inner_product ceil_div shape_div "
        "elem_less idx2crd crd2idx".split(),
        lambda f, t: f(t, t),
    ),
    "unflatten": lambda f, t: f(itertools.count(), t),
    "transform_leaf": lambda f, t: f(abs, t),
    "transform_apply": lambda f, t: f(t, f=abs, g=lambda *xs: xs),
    "filter_tuple": lambda f, t: f(t, f=abs),
    "find": lambda f, t: f(t, 9),
    "find_if": lambda f, t: f(t, lambda value, position: False),
}


def nested(levels):
    value = 1
    for _ in range(levels):
        value = (value,)
    return value


@pytest.mark.parametrize("name", WALKS)
def test_a_list_inside_a_tuple_is_refused_by_position(name):
    with pytest.raises(TypeError, match=rf"^{name}: \S+\[1\]\[0\] is a list, \[2, 3\]"):
        WALKS[name](getattr(inttuple, name), (1, ([2, 3], 4)))


@pytest.mark.parametrize("name", WALKS)
def test_nesting_is_limited_to_64_levels(name):
    function = getattr(inttuple, name)
    WALKS[name](function, nested(64))
    for levels in (65, 5000):
        with pytest.raises(cu.StructureError, match=rf"^{name}: .* more than 64 levels"):
            WALKS[name](function, nested(levels))


@pytest.mark.parametrize("name", WALKS)
def test_every_walk_takes_a_hundred_thousand_leaves(name):
    result = WALKS[name](getattr(inttuple, name), ((1,) * 50_000,) * 2)
    assert len(cu.flatten_to_tuple(result)) in (1, 2, 100_000)
