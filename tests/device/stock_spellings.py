"""CuPy's range, len, min and max in the DSL's spelling, to be run on the host or in a kernel."""

import cutlass
import cutlass.cute as cute
import numpy as np

from tests.device.scalars import edges

RANGES = np.array([(0, 9, 1), (3, 20, 4), (5, 5, 1), (7, 2, 1), (9, -4, -3), (2, 7, -1)], np.int32)
COMPARED = ["Int8", "Uint8", "Int32", "Uint32", "Int64", "Uint64", "Float16", "Float32", "Float64"]


def triples(name):
    return np.stack(np.meshgrid(*[edges(name)] * 3)).reshape(3, -1).T.copy()


@cute.jit
def extremes(values, out):
    for i in range(cute.size(values, mode=[0])):
        a, b, c = values[i, 0], values[i, 1], values[i, 2]
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = (
            min(a, b),
            max(a, b),
            min(a, b, c),
            max(a, b, c),
        )


@cute.jit
def walks(ranges, out):
    """Each range's values in order, as digits in base 31, under each way of unrolling."""
    for r in range(cute.size(ranges, mode=[0])):
        start, stop, step = ranges[r, 0], ranges[r, 1], ranges[r, 2]
        for i in cutlass.range(start, stop, step):
            out[r, 0] = 31 * out[r, 0] + i
        for i in cutlass.range(start, stop, step, unroll_full=True):
            out[r, 1] = 31 * out[r, 1] + i
        for i in cutlass.range(start, stop, step, unroll=1):
            out[r, 2] = 31 * out[r, 2] + i
        for i in cutlass.range(start, stop, step, unroll=4):
            out[r, 3] = 31 * out[r, 3] + i
