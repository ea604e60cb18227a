"""Nested tuples of integers: structure, search, arithmetic and coordinates.

Static leaves are computed in Python, inside a trace too. Staged ones go through `dispatch`.
"""

from cute_utils.inttuple.coordinates import crd2idx, elem_less, idx2crd
from cute_utils.inttuple.division import ceil_div, shape_div
from cute_utils.inttuple.products import (
    inner_product,
    prefix_product,
    product,
    product_each,
    product_like,
    size,
)
from cute_utils.inttuple.profiles import (
    compatible,
    congruent,
    depth,
    is_congruent,
    is_weakly_congruent,
    rank,
    weakly_congruent,
)
from cute_utils.inttuple.search import find, find_if
from cute_utils.inttuple.structure import (
    filter_tuple,
    flatten,
    flatten_to_tuple,
    transform_apply,
    transform_leaf,
    tuple_cat,
    unflatten,
    unwrap,
    wrap,
)

__all__ = [
    "ceil_div",
    "compatible",
    "congruent",
    "crd2idx",
    "depth",
    "elem_less",
    "filter_tuple",
    "find",
    "find_if",
    "flatten",
    "flatten_to_tuple",
    "idx2crd",
    "inner_product",
    "is_congruent",
    "is_weakly_congruent",
    "prefix_product",
    "product",
    "product_each",
    "product_like",
    "rank",
    "shape_div",
    "size",
    "transform_apply",
    "transform_leaf",
    "tuple_cat",
    "unflatten",
    "unwrap",
    "weakly_congruent",
    "wrap",
]
