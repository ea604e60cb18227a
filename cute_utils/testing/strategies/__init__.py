"""Hypothesis strategies that build valid tuples, layouts and selectors without filtering."""

from cute_utils.testing.strategies.layouts import composable_pairs, layouts, swizzles, tilers
from cute_utils.testing.strategies.selectors import selectors
from cute_utils.testing.strategies.tuples import coords, int_tuples, shapes

__all__ = [
    "composable_pairs",
    "coords",
    "int_tuples",
    "layouts",
    "selectors",
    "shapes",
    "swizzles",
    "tilers",
]
