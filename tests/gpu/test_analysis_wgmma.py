"""Ownership of WGMMA accumulators, against what the tensor cores leave in each register."""

import numpy as np
import pytest

from examples.device_arrays import DeviceArray
from tests.analysis import wgmma


@pytest.mark.parametrize("config", wgmma.CONFIGS, ids=str)
def test_each_register_holds_the_element_that_owners_names(config):
    arrays = [DeviceArray(np.full(shape, -1, np.float32)) for shape in wgmma.output_shapes(config)]
    found = []
    wgmma.launch(config, lambda x: found.append(x), *(array.tensor for array in arrays))
    (ownership,), (registers, viewed) = found, (array.numpy().astype(int) for array in arrays)

    np.testing.assert_array_equal(ownership.coordinates, np.stack(np.divmod(registers, 256), -1))
    m, n = np.indices(config[0])
    np.testing.assert_array_equal(registers[ownership.thread, ownership.register], 256 * m + n)
    assert ownership.one_to_one

    # accumulator_mn: the same registers, with rows and columns of the tile in rising order.
    np.testing.assert_array_equal(viewed.reshape(registers.shape), np.sort(registers))
    rows, columns = np.divmod(viewed, 256)
    assert (rows == rows[:, :, :1]).all() and (columns == columns[:, :1]).all()
