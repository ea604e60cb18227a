"""What is found between launches, and in new tensors, when they are on a card."""

import pytest
from cuda.bindings import driver
from cutlass.cute.runtime import from_dlpack

import cute_utils as cu
from tests.checker.program import kernels
from tests.checker.program.kernels import SIZE, lines, named, run

torch = pytest.importorskip("torch", exc_type=ImportError)
pytestmark = pytest.mark.card


@pytest.fixture
def tensors():
    made = [torch.ones(SIZE, device="cuda") for _ in range(3)]
    torch.cuda.synchronize()
    return made


@pytest.mark.parametrize(("flags", "races"), [(0, False), (1, True)])
def test_a_launch_that_lost_its_stream_races_unless_that_stream_is_blocking(flags, races, tensors):
    _, stream = driver.cuStreamCreate(flags)
    with cu.check(raises=False) as report:
        kernels.two_steps(*map(from_dlpack, tensors), stream, False)
    assert bool(report.findings) == races
    assert not races or named(report, "race") >= lines("lost", "load", "store")


@pytest.mark.parametrize("plan", ["lws", "wls"])
def test_a_read_before_the_wait_is_found_within_a_call(plan, tensors):
    with cu.check(raises=False) as report:
        kernels.dependent_steps(*map(from_dlpack, tensors), plan)
    assert bool(report.findings) == (plan == "lws")
    assert "the check does not see PyTorch's operators" in str(report)


def test_a_clash_between_two_calls_is_a_note(tensors):
    x, middle, out = tensors
    with cu.check() as report:
        run(x, middle, "tls")
        run(middle, out, "lws", pdl=True)
    assert "came between the two calls" in str(report)


@pytest.mark.parametrize("writer", ["kernel", "operator", "half a kernel", "nothing"])
def test_a_new_tensor_is_unwritten_until_something_writes_it(writer, tensors):
    x, _, out = tensors
    with cu.check(raises=False) as report:
        middle = torch.empty(SIZE, device="cuda")
        if writer == "operator":
            torch.mul(x, 2, out=middle)
        elif writer != "nothing":
            run(x, middle, block=SIZE if writer == "kernel" else SIZE // 2)
        run(middle, out)
    is_written = writer in ("kernel", "operator")
    assert (out.tolist() == [3] * SIZE) == (not report.findings) == is_written
    assert is_written or named(report, "uninitialised") >= lines("load", "store")


def test_operators_give_the_same_results_in_a_check(tensors):
    def results():
        a = torch.linspace(-1, 1, 300 * 300, device="cuda").view(300, 300).half().requires_grad_()
        (a @ a.T * 0.1 + 1).softmax(0).square().sum().backward()
        graph, total = torch.cuda.CUDAGraph(), torch.zeros(4, device="cuda")
        with torch.cuda.graph(graph):
            total += torch.ones(4, device="cuda") * 2
        graph.replay()
        return a.grad, a.detach().sort().values.cpu(), total

    expected = results()
    with cu.check():
        run(*tensors[:2])
        found = results()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
