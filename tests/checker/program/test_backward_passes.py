"""Autograd's streams and waits, and the other users of PyTorch's device guard."""

import pytest

import cute_utils as cu
from tests.checker.program.kernels import SIZE, lines, named, run

torch = pytest.importorskip("torch", exc_type=ImportError)
pytestmark = [
    pytest.mark.usefixtures("card"),
    pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream"),
]


class AddOne(torch.autograd.Function):
    """Its backward pass launches on the current stream, unless it has been given another."""

    @staticmethod
    def forward(context, x, stream):
        context.stream = stream
        return x + 1

    @staticmethod
    def backward(context, gradient):
        AddOne.ran_on = torch.cuda.current_stream()
        result = torch.empty_like(gradient)
        run(gradient, result, stream=context.stream or AddOne.ran_on)
        return result, None


def test_a_backward_operator_runs_on_the_stream_of_its_forward_one(tensors):
    x, _, out = tensors
    side, last = torch.cuda.Stream(), torch.cuda.Stream()
    with cu.check():
        with side:
            y = AddOne.apply(x.requires_grad_().exp(), None)
        with last:
            last.wait_stream(side)
            y.square().sum().backward()
            assert torch.cuda.current_stream() == last
            run(x.grad, out, stream=last)
    assert AddOne.ran_on == side


@pytest.mark.parametrize("waits", [False, True])
def test_a_backward_pass_does_not_wait_for_a_stream_that_it_does_not_use(waits, tensors):
    x, middle, out = tensors
    side = torch.cuda.Stream()
    with cu.check(raises=False) as report:
        y = x.requires_grad_().exp()
        run(out, middle, stream=side)
        if waits:
            torch.cuda.current_stream().wait_stream(side)
        y.backward(middle)  # at: backward
    assert bool(report.findings) != waits
    assert waits or named(report, "race") >= lines("backward", "store")


def test_a_backward_pass_hides_no_race_of_the_work_around_it(tensors):
    x, middle, out = tensors
    with cu.check(raises=False) as report:
        run(out, middle, stream=torch.cuda.Stream())
        x.requires_grad_().sum().backward()
        middle.sum()  # at: after
    assert named(report, "race") >= lines("after", "store")


def test_a_backward_launch_on_a_stream_of_its_own_races(tensors):
    with cu.check(raises=False) as report:
        AddOne.apply(tensors[0].requires_grad_(), torch.cuda.Stream()).square().sum().backward()
    assert named(report, "race") >= lines("load", "store")


def poll(asked):
    while not asked.query():
        pass


ORDERINGS = {
    "nothing": lambda side: None,
    "wait_stream": lambda side: torch.accelerator.current_stream().wait_stream(side),
    "an event": lambda side: side.record_event().wait(),
    "the host waits": lambda side: side.synchronize(),
    "the host waits for an event": lambda side: side.record_event().synchronize(),
    "the host polls": poll,
    "the host polls an event": lambda side: poll(side.record_event()),
}


@pytest.mark.parametrize("ordering", ORDERINGS)
def test_the_streams_and_events_for_any_device_order_work_too(ordering, tensors):
    x, _, out = tensors
    side = torch.Stream("cuda")
    with cu.check(raises=False) as report:
        with side:
            x.add_(1)
        ORDERINGS[ordering](side)
        run(x, out)
    assert bool(report.findings) == (ordering == "nothing")
    assert out.tolist() == [3] * SIZE
