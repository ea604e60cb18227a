"""Layouts, swizzles and their algebra, in plain Python."""

from cute_utils.layout.affine import Layout
from cute_utils.layout.basis import E, ScaledBasis
from cute_utils.layout.composed import ComposedLayout
from cute_utils.layout.conversion import from_cute, to_cute
from cute_utils.layout.swizzle import Swizzle

__all__ = ["ComposedLayout", "E", "Layout", "ScaledBasis", "Swizzle", "from_cute", "to_cute"]
