import pytest

import cute_utils as cu
from cute_utils.launches import hardware, pytorch, streams
from tests.checker.program.kernels import SIZE


@pytest.fixture(scope="module")
def card():
    """What the command and the plugin give a program on a machine with no card."""
    if hardware.has_gpu():
        pytest.skip("PyTorch has a card")
    with cu.simulate(), pytorch.cuda_on_cpu():
        yield
    streams.synchronize()


@pytest.fixture
def tensors(card):
    """Three CUDA tensors of ones, whose fills are over."""
    torch = pytest.importorskip("torch", exc_type=ImportError)
    made = [torch.ones(SIZE, device="cuda") for _ in range(3)]
    torch.cuda.synchronize()
    return made
