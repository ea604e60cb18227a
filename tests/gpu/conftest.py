"""Every test in this folder needs a Hopper GPU."""

import pytest

from examples.device_arrays import why_no_hopper


@pytest.fixture(autouse=True, scope="session")
def _hopper():
    if reason := why_no_hopper():
        pytest.skip(reason)
