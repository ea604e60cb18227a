"""Sets of bytes as ranges, against Python's sets."""

import itertools

import numpy as np

from cute_utils.checker.program.extents import Extents


def members(extents):
    pairs = zip(extents.starts, extents.ends, strict=True)
    return {byte for start, end in pairs for byte in range(start, end)}


def random_layout(random):
    address = int(random.integers(0, 40))
    shape = random.integers(1, 4, 3).tolist()
    strides = random.integers(0, 12, 3).tolist()
    indices = itertools.product(*map(range, shape))
    expected = {address + int(np.dot(index, strides)) for index in indices}
    return Extents.strided(address, shape, strides), expected


def test_ranges_agree_with_sets():
    random = np.random.default_rng(0)
    for _ in range(300):
        one, in_one = random_layout(random)
        other, in_other = random_layout(random)
        assert members(one) == in_one
        assert (one.starts[1:] > one.ends[:-1]).all()
        assert one.first_common(other) == min(in_one & in_other, default=None)
        assert members(Extents.union([one, other])) == in_one | in_other
        assert (one == other) == (in_one == in_other)
