"""Layouts in kernels on the card, against their offsets in plain Python."""

import numpy as np
import pytest

import cute_utils as cu
from examples.device_arrays import DeviceArray
from tests.ptx.test_layouts import (
    LAYOUTS,
    OPERATIONS,
    SIZE,
    launch_evaluate,
    launch_operations,
    launch_swizzled,
    matrix,
)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_a_kernel_argument_evaluates_in_dynamic_loops_and_branches(layout):
    out = DeviceArray(np.full((2, SIZE), -1, np.int64))
    launch_evaluate(layout, SIZE, out.tensor)
    expected = layout.offsets().ravel(order="F")
    np.testing.assert_array_equal(out.numpy(), [expected, expected])


@pytest.mark.parametrize("debug", ["off", "layout"])
@pytest.mark.parametrize(("m", "n"), [(16, 8), (32, 24)])
def test_staged_operations_equal_static_ones(m, n, debug):
    out = DeviceArray(np.full((len(OPERATIONS), SIZE), -1, np.int64))
    with cu.configure(debug=debug):
        launch_operations(m, n, out.tensor)
    for found, operation in zip(out.numpy(), OPERATIONS, strict=True):
        expected = operation(matrix(m, n)).offsets().ravel(order="F")[:SIZE]
        np.testing.assert_array_equal(found[: len(expected)], expected)


def test_the_converted_layout_says_where_a_swizzled_pointer_writes():
    out, found = DeviceArray(np.zeros(512, np.int16)), []
    launch_swizzled(found.append, out.tensor)
    assert found == [cu.parse("S<3,3,3> o 0 o (8,64):(64,1)")]
    np.testing.assert_array_equal(out.numpy()[found[0].offsets()].ravel(order="F"), np.arange(512))
