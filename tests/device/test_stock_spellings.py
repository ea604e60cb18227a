"""The DSL already has CuPy's range, len, min and max, so cute_utils does not wrap them."""

from functools import reduce

import cutlass.cute as cute
import numpy as np
import pytest
from cutlass.cute.runtime import from_dlpack

from tests.device.stock_spellings import COMPARED, RANGES, extremes, triples, walks


@pytest.mark.parametrize("name", COMPARED)
def test_min_and_max_know_the_sign_and_pass_nan_on(name):
    values = triples(name)
    out = np.zeros((len(values), 4), values.dtype)
    extremes(from_dlpack(values), from_dlpack(out))
    two = values[:, :2]
    np.testing.assert_array_equal(out.T, [two.min(1), two.max(1), values.min(1), values.max(1)])


def test_range_visits_what_pythons_does_however_it_is_unrolled():
    out = np.zeros((len(RANGES), 4), np.int64)
    walks(from_dlpack(RANGES), from_dlpack(out))
    assert out.tolist() == [[reduce(lambda n, i: 31 * n + i, range(*r), 0)] * 4 for r in RANGES]


def test_the_size_of_mode_0_is_len_for_static_and_staged_shapes():
    @cute.jit
    def measure(static, staged, out):
        out[0], out[1] = cute.size(static, mode=[0]), cute.size(staged, mode=[0])

    array, out = np.zeros((5, 3), np.int32), np.zeros(2, np.int32)
    measure(from_dlpack(array), from_dlpack(array).mark_layout_dynamic(), from_dlpack(out))
    assert out.tolist() == [len(array)] * 2
