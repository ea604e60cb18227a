"""In a kernel, the DSL's range, len, min and max give what cupyx.jit's do."""

import numpy as np
import pytest

from tests.device.stock_spellings import COMPARED, RANGES, extremes, triples, walks
from tests.harness import run_kernel


def both(ours, theirs, inputs, dtype):
    cupy = pytest.importorskip("cupy")
    out = np.zeros((len(inputs), 4), dtype)
    arrays = cupy.asarray(inputs), cupy.asarray(out)
    theirs((1,), (1,), arrays)
    return run_kernel(ours, inputs, out)[1], arrays[1].get()


@pytest.mark.card
@pytest.mark.parametrize("name", COMPARED)
def test_min_max_and_len(name):
    jit = pytest.importorskip("cupyx.jit")

    @jit.rawkernel()
    def kernel(values, out):
        for i in range(len(values)):
            a, b, c = values[i, 0], values[i, 1], values[i, 2]
            out[i, 0], out[i, 1] = min(a, b), max(a, b)
            out[i, 2], out[i, 3] = min(a, b, c), max(a, b, c)

    values = triples(name)
    np.testing.assert_array_equal(*both(extremes, kernel, values, values.dtype))


@pytest.mark.card
def test_range():
    jit = pytest.importorskip("cupyx.jit")

    @jit.rawkernel()
    def kernel(ranges, out):
        for r in range(len(ranges)):
            for column in jit.range(4, unroll=True):
                for i in jit.range(ranges[r, 0], ranges[r, 1], ranges[r, 2]):
                    out[r, column] = 31 * out[r, column] + i

    np.testing.assert_array_equal(*both(walks, kernel, RANGES, np.int64))
