"""Tuple arithmetic on staged leaves. `inttuple` has read and checked the arguments already.

Where 32 bits will do, each function ends in the op that the stock call builds. In 64 bits the
stock `idx2crd` and `shape_div` cut their results to 32, so those are built from other ops.
What cannot be known when tracing becomes a run-time assert under the tag `layout`.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import reduce, wraps
from typing import Any

import cutlass.cute as cute
from cutlass import Int32, Int64, dsl_user_op

from cute_utils import inttuple
from cute_utils.inttuple import flatten_to_tuple, transform_leaf, unflatten
from cute_utils.inttuple.arguments import IntTuple
from cute_utils.lowering.checks import runtime_check
from cute_utils.lowering.integers import (
    TAG,
    add,
    check_at_least,
    check_fits,
    divide,
    divide_up,
    known_value,
    needs_64_bits,
    operand,
    real,
    staged,
)


def _tuple_op(build: Callable[..., Any]) -> Any:
    """Make `build(*args, loc)` a user op. Casts take no `loc=` or `ip=`, so both are entered."""

    @wraps(build)
    def op(*args: Any, loc: Any = None, ip: Any = None) -> Any:
        with loc or nullcontext(), ip or nullcontext():
            return build(*args, loc)

    return dsl_user_op(op)


def _facing(coarse: IntTuple, fine: IntTuple) -> Iterator[tuple[Any, IntTuple]]:
    """Each leaf of `coarse`, with the part of `fine` that faces it."""
    if isinstance(coarse, tuple):
        for mode, part in zip(coarse, fine, strict=True):
            yield from _facing(mode, part)
    else:
        yield coarse, fine


def _known_product(leaves: tuple[Any, ...]) -> int:
    return math.prod(int(n) for n in map(known_value, leaves) if n is not None)


def _result_type(dtype: Any, wide: bool) -> Any:
    return dtype or (Int64 if wide else Int32)


def _cast(result: Any, dtype: Any) -> Any:
    return result if dtype is None or type(result) is dtype else dtype(result)


def _multiply(function: str, a: IntTuple, wide: bool, loc: Any) -> Any:
    """The product of the leaves, with no check."""
    leaves = flatten_to_tuple(a)
    factor = math.prod(leaf for leaf in leaves if type(leaf) is int)
    others = [leaf for leaf in leaves if type(leaf) is not int]
    if not others or not factor:
        return factor
    factors = (*others, factor) if needs_64_bits(factor) else inttuple.wrap(a)
    return cute.product(transform_leaf(lambda x: operand(function, x, wide, loc), factors), loc=loc)


def _product(function: str, a: IntTuple, dtype: Any, loc: Any) -> Any:
    leaves = flatten_to_tuple(a)
    if all(type(leaf) is int for leaf in leaves):
        return inttuple.product(leaves)
    if len(leaves) == 1 and dtype in (None, type(leaves[0])):
        return leaves[0]
    wide = dtype is Int64 or needs_64_bits(_known_product(leaves), *leaves)
    check_fits(function, _result_type(dtype, wide), lambda: math.prod(map(real, leaves)), a)
    return _cast(_multiply(function, a, wide, loc), dtype)


@_tuple_op
def product(function: str, a: IntTuple, dtype: Any, loc: Any) -> Any:
    """The product of the leaves, on behalf of the public `function`."""
    if function == "size":
        check_at_least(function, "an extent", flatten_to_tuple(a), 0)
    return _product(function, a, dtype, loc)


def _sum_of_products(function: str, a: IntTuple, b: IntTuple, wide: bool, loc: Any) -> Any:
    terms = [_multiply(function, pair, wide, loc) for pair in _facing(a, b)]
    constant = sum(term for term in terms if type(term) is int)
    others = [term for term in terms if type(term) is not int]
    if not others:
        return constant
    return reduce(lambda x, y: add(x, y, loc), others, operand(function, constant, wide, loc))


def _known_sum(a: IntTuple, b: IntTuple) -> int:
    """The magnitude that an inner product reaches with every unknown leaf at 1."""
    return sum(abs(_known_product(pair)) for pair in _facing(a, b))


@_tuple_op
def inner_product(a: IntTuple, b: IntTuple, dtype: Any, loc: Any) -> Any:
    """The sum of the products of matching leaves."""
    wide = dtype is Int64 or needs_64_bits(_known_sum(a, b), *flatten_to_tuple((a, b)))

    def estimate() -> Any:
        return sum(real(x) * real(y) for x, y in _facing(a, b))

    check_fits("inner_product", _result_type(dtype, wide), estimate, a, b)
    return _cast(_sum_of_products("inner_product", a, b, wide, loc), dtype)


@_tuple_op
def prefix_product(a: IntTuple, init: Any, dtype: Any, loc: Any) -> IntTuple:
    """The running products of the leaves. Those before the first staged leaf are static."""
    factors = (init, *flatten_to_tuple(a))[:-1]
    if dtype is None and needs_64_bits(_known_product(factors)):
        dtype = Int64
    prefixes: list[Any] = []
    for factor in factors:
        prefixes.append(_product("prefix_product", (*prefixes[-1:], factor), dtype, loc))
    return unflatten(prefixes, a)


@_tuple_op
def compatible(a: IntTuple, b: IntTuple, loc: Any) -> Any:
    """Whether each leaf of `a` equals the size of the part of `b` that faces it."""
    verdict: Any = True
    for extent, part in _facing(a, b):
        size = _product("compatible", part, Int64, loc)
        if type(extent) is not int or type(size) is not int:
            left, right = (staged("compatible", x, True, loc) for x in (extent, size))
            same = left.__eq__(right, loc=loc)
            verdict = same if verdict is True else verdict.__and__(same, loc=loc)
        elif extent != size:
            return False
    return verdict


@_tuple_op
def elem_less(lhs: IntTuple, rhs: IntTuple, loc: Any) -> Any:
    """Whether each leaf of `lhs` is less than the matching leaf of `rhs`."""
    pairs = []
    for x, y in _facing(lhs, rhs):
        if type(x) is int and type(y) is int:
            pairs.append((0, int(x < y)))
        else:
            wide = needs_64_bits(x, y)
            pairs.append((operand("elem_less", x, wide, loc), operand("elem_less", y, wide, loc)))
    return cute.elem_less(*zip(*pairs, strict=True), loc=loc)


def _round_up(function: str, a: Any, b: Any, loc: Any) -> Any:
    if type(a) is int and type(b) is int:
        return -(-a // b)
    if type(b) is int and not needs_64_bits(b):
        return cute.ceil_div(operand(function, a, needs_64_bits(a), loc), b, loc=loc)
    if not needs_64_bits(a, b):
        return cute.ceil_div(*(operand(function, x, False, loc) for x in (a, b)), loc=loc)
    # The dialect's op fails on a 64-bit tiler: on a constant one up to DSL 4.9, on any in 4.6.
    return divide_up(staged(function, a, True, loc), staged(function, b, True, loc), loc)


@_tuple_op
def ceil_div(input: IntTuple, tiler: IntTuple, loc: Any) -> IntTuple:
    """How many tiles cover `input`, mode by mode."""

    def by_mode(a: IntTuple, b: IntTuple) -> IntTuple:
        if isinstance(a, tuple) and isinstance(b, tuple):
            return tuple(map(by_mode, a, b)) + a[len(b) :]
        total, tile = (_product("ceil_div", part, None, loc) for part in (a, b))
        return _round_up("ceil_div", total, tile, loc)

    check_at_least("ceil_div", "a tile's extent", flatten_to_tuple(tiler), 1)
    return by_mode(input, tiler)


def _is_one(leaf: Any) -> bool:
    return type(leaf) is int and leaf == 1


def _quotient_or_one(a: Any, b: Any, loc: Any) -> Any:
    """`a / b` for two extents of which one divides the other, and at least 1."""
    if _is_one(a) or _is_one(b):
        return a
    if needs_64_bits(a, b) or (type(a) is int and type(b) is int):
        return _round_up("shape_div", a, b, loc)
    return cute.shape_div(*(operand("shape_div", x, False, loc) for x in (a, b)), loc=loc)


def _check_divides(extent: Any, divisor: Any, loc: Any) -> None:
    def divides() -> Any:
        a, b = (staged("shape_div", x, True, loc) for x in (extent, divisor))
        # A zero has been reported already, and must not now be divided by.
        return (a % (b + Int64(b == 0)) == 0) | (b % (a + Int64(a == 0)) == 0)

    if not (_is_one(extent) or _is_one(divisor) or (type(extent) is type(divisor) is int)):
        message = "shape_div: the extent is {} and the divisor is {}, and neither divides the other"
        runtime_check(TAG, divides, message, extent, divisor)


@_tuple_op
def shape_div(lhs: IntTuple, rhs: IntTuple, loc: Any) -> IntTuple:
    """What is left of the shape `lhs` when `rhs` is divided out of it."""

    def by_mode(shape: IntTuple, divisor: IntTuple) -> IntTuple:
        if isinstance(shape, tuple) and isinstance(divisor, tuple):
            return tuple(map(by_mode, shape, divisor))
        rest = _product("shape_div", divisor, None, loc)
        extents, quotients = flatten_to_tuple(shape), []
        for count, extent in enumerate(extents, 1):
            _check_divides(extent, rest, loc)
            quotients.append(_quotient_or_one(extent, rest, loc))
            if count < len(extents):
                rest = _quotient_or_one(rest, extent, loc)
        return unflatten(quotients, shape)

    check_at_least("shape_div", "an extent", flatten_to_tuple((lhs, rhs)), 1)
    return by_mode(lhs, rhs)


def _splittable(shape: IntTuple, like: IntTuple) -> IntTuple:
    """`like`, which nests as `shape` does, with the nesting over which an op can split an index.

    The ops multiply the extents of a nested mode, which can overflow, and misread an empty one.
    """
    if not isinstance(shape, tuple):
        return like
    modes: list[Any] = []
    for mode, part in zip(shape, like, strict=True):
        extents = flatten_to_tuple(mode)
        if extents and all(type(n) is int for n in extents) and math.prod(extents) < 2**31:
            modes.append(_splittable(mode, part))
        else:
            modes += flatten_to_tuple(part)
    return tuple(modes)


def _split(function: str, index: Any, shape: IntTuple, wide: bool, loc: Any) -> IntTuple:
    """The natural coordinate of one index."""
    extents = flatten_to_tuple(shape)
    if len(extents) < 2:
        return unflatten([index] * len(extents), shape)
    if not wide:
        modes = transform_leaf(
            lambda x: operand(function, x, False, loc), _splittable(shape, shape)
        )
        coord = cute.idx2crd(operand(function, index, False, loc), modes, loc=loc)
        return unflatten(flatten_to_tuple(coord), shape)
    parts = []
    for extent in extents[:-1]:
        if type(index) is int and type(extent) is int:
            index, part = divmod(index, extent)
        else:
            dividend, divisor = (staged(function, x, True, loc) for x in (index, extent))
            index, part = divide(dividend, divisor, loc)
        parts.append(part)
    return unflatten([*parts, index], shape)


def _natural(function: str, coord: IntTuple, shape: IntTuple, wide: bool, loc: Any) -> IntTuple:
    parts = [
        _split(function, index, part, wide or needs_64_bits(*flatten_to_tuple((index, part))), loc)
        for index, part in _facing(coord, shape)
    ]
    return unflatten(parts, coord)


def _check_coordinate(function: str, coord: IntTuple, shape: IntTuple) -> None:
    split = tuple(index for index, part in _facing(coord, shape) if isinstance(part, tuple))
    check_at_least(function, "an index", split, 0)
    check_at_least(function, "an extent", flatten_to_tuple(shape), 1)


@_tuple_op
def idx2crd(idx: IntTuple, shape: IntTuple, loc: Any) -> IntTuple:
    """The coordinate, congruent with `shape`, of an index or of a coarser coordinate."""
    _check_coordinate("idx2crd", idx, shape)
    return _natural("idx2crd", idx, shape, False, loc)


def _compact_strides(shape: IntTuple, one: Any, times: Callable[[Any, Any], Any]) -> IntTuple:
    """The strides that `make_layout` gives a shape, in the arithmetic of `one` and `times`."""
    extents, strides, step = flatten_to_tuple(shape), [], one
    for count, extent in enumerate(extents, 1):
        strides.append(0 if _is_one(extent) else step)
        if count < len(extents):
            step = times(step, extent)
    return unflatten(strides, shape)


def _reach(coord: IntTuple, shape: IntTuple, stride: IntTuple) -> int:
    """The offset that the static parts are enough to reach, as a magnitude."""
    if stride is None:
        stride = _compact_strides(shape, 1, lambda step, extent: _known_product((step, extent)))
    reach = 0
    for (index, part), (_, steps) in zip(
        _facing(coord, shape), _facing(coord, stride), strict=True
    ):
        if type(index) is int:
            known = transform_leaf(lambda extent: extent if type(extent) is int else 1, part)
            reach += _known_sum(inttuple.idx2crd(index, known), steps)
        farthest = transform_leaf(lambda n: n - 1 if type(n) is int else n, part)
        reach += _known_sum(farthest, steps)
    return reach


@_tuple_op
def crd2idx(coord: IntTuple, shape: IntTuple, stride: IntTuple, dtype: Any, loc: Any) -> Any:
    """The offset of a coordinate. A `stride` of None stands for the compact column-major one."""
    given = (coord, shape) if stride is None else (coord, shape, stride)
    wide = dtype is Int64 or needs_64_bits(_reach(coord, shape, stride), *flatten_to_tuple(given))

    def estimate() -> Any:
        if stride is None:
            steps = _compact_strides(shape, real(1), lambda step, extent: step * real(extent))
        else:
            steps = stride
        natural = _natural("crd2idx", coord, shape, True, loc)
        return sum((real(x) * real(step) for x, step in _facing(natural, steps)), real(0))

    _check_coordinate("crd2idx", coord, shape)
    check_fits("crd2idx", _result_type(dtype, wide), estimate, *given)
    if wide:
        if stride is None:
            steps = _compact_strides(shape, 1, lambda *xs: _multiply("crd2idx", xs, True, loc))
        else:
            steps = stride
        natural = _natural("crd2idx", coord, shape, False, loc)
        return _cast(_sum_of_products("crd2idx", natural, steps, True, loc), dtype)

    def narrow(fine: IntTuple) -> IntTuple:
        return transform_leaf(lambda leaf: operand("crd2idx", leaf, False, loc), fine)

    def regrouped(fine: IntTuple) -> IntTuple:
        pairs = zip(_facing(coord, shape), _facing(coord, narrow(fine)), strict=True)
        return unflatten([_splittable(part, like) for (_, part), (_, like) in pairs], coord)

    steps = None if stride is None else regrouped(stride)
    layout = cute.make_layout(regrouped(shape), stride=steps, loc=loc)
    return _cast(cute.crd2idx(narrow(coord), layout, loc=loc), dtype)
