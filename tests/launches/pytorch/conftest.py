"""Uses of PyTorch that mean the same on a card and with none.

A card is the oracle: no test here knows where it runs, and CUDA_VISIBLE_DEVICES="" hides a card.
"""

import pytest

from cute_utils.launches.hardware import has_gpu


@pytest.fixture(autouse=True, scope="module")
def _on_a_card(card):
    if has_gpu() and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this build of PyTorch cannot use the machine's card")
