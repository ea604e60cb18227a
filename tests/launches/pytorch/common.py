"""What the tests of this folder share. To import it skips them where there is no PyTorch."""

import pytest

from tests.launches import kernels
from tests.launches.kernels import SIZE

torch = pytest.importorskip("torch", exc_type=ImportError)  # DSL 4.6.2 puts a torch.py on the path
nn = torch.nn
F = torch.nn.functional
CARD = torch.device("cuda", 0)
CPU = torch.device("cpu")
TWO_DEVICES = "same device"

each_launcher = pytest.mark.parametrize("double", kernels.LAUNCHERS)


def each(**cases):
    """Parametrize a test's one argument, `case`, with named values."""
    return pytest.mark.parametrize("case", cases.values(), ids=cases.keys())


def ramp(size=SIZE, **options):
    return torch.arange(size, dtype=torch.float32, **{"device": "cuda"} | options)


def same(first, second):
    torch.testing.assert_close(first.cpu(), second.cpu(), rtol=1e-3, atol=1e-3)
