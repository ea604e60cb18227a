"""Hypothesis strategies that build valid tuples, layouts and selectors without filtering."""

from cute_utils.testing.strategies.selectors import selectors
from cute_utils.testing.strategies.tuples import coords, int_tuples, shapes

__all__ = ["coords", "int_tuples", "selectors", "shapes"]
