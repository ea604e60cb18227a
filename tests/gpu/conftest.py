"""Every test in this folder needs a Hopper GPU."""

import fcntl

import pytest

from examples.device_arrays import why_no_hopper


@pytest.fixture(autouse=True, scope="session")
def _hopper():
    if reason := why_no_hopper():
        pytest.skip(reason)


@pytest.fixture(autouse=True)
def _share_the_card(request):
    """Tests run side by side, but one marked `alone` waits until it has the card to itself."""
    with open(__file__) as lock:
        alone = request.node.get_closest_marker("alone")
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield
