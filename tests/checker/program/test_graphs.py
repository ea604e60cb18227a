"""What goes wrong as a graph is captured and replayed."""

import pytest
from cuda.bindings import driver

import cute_utils as cu
from tests.checker.program.kernels import SIZE, lines, named, run

torch = pytest.importorskip("torch", exc_type=ImportError)
pytestmark = pytest.mark.usefixtures("card")


@pytest.mark.parametrize("joins_first", [False, True])
def test_the_branches_of_a_graph_are_ordered_only_by_its_events(joins_first, tensors):
    x, middle, out = tensors
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with cu.check(raises=False) as report:
        with torch.cuda.graph(graph):
            main = torch.cuda.current_stream()
            x.add_(1)
            side.wait_stream(main)
            run(x, middle, stream=side)
            if joins_first:
                main.wait_stream(side)
            run(middle, out, stream=main)
            main.wait_stream(side)
        graph.replay()
        graph.replay()
        assert middle.tolist() == [4] * SIZE
    assert bool(report.findings) != joins_first
    assert joins_first or named(report, "race") >= lines("load", "store")
    assert all("missing in the capture" in each.message for each in report.findings)


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_race_with_work_outside_a_graph_is_mended_beside_its_replay(when, waits, tensors):
    x, out, _ = tensors
    graph, side, main = torch.cuda.CUDAGraph(), torch.cuda.Stream(), torch.cuda.current_stream()
    with cu.check(raises=False) as report:
        with torch.cuda.graph(graph):
            run(x, out, stream=torch.cuda.current_stream())
        if when == "after":
            graph.replay()
            if waits:
                side.wait_stream(main)
        with torch.cuda.stream(side):
            x.fill_(2)
        if when == "before":
            if waits:
                main.wait_stream(side)
            graph.replay()
    assert [f"{when} replay()" in each.message for each in report.findings] == [True] * (not waits)


@pytest.mark.parametrize("is_replayed", [False, True])
def test_a_captured_result_is_unwritten_until_a_replay(is_replayed, tensors):
    graph = torch.cuda.CUDAGraph()
    with cu.check(raises=False) as report:
        with torch.cuda.graph(graph):
            result = tensors[0] + 1  # at: captured
        if is_replayed:
            graph.replay()
        run(result, tensors[1])
    assert bool(report.findings) != is_replayed
    assert is_replayed or named(report, "uninitialised") >= lines("captured", "load")


@pytest.mark.parametrize("is_stale", [False, True])
def test_a_launch_that_misses_the_capture_is_found(is_stale, tensors):
    graph, before = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    with cu.check(raises=False) as report:
        with torch.cuda.graph(graph):  # at: begun
            run(*tensors[:2], stream=before if is_stale else torch.cuda.current_stream())
        graph.replay()
    assert bool(report.findings) == is_stale
    assert not is_stale or named(report, "race") >= lines("begun")


def test_a_capture_cannot_end_with_a_branch_that_has_work(tensors):
    side = torch.cuda.Stream()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        side.wait_stream(torch.cuda.current_stream())
    with pytest.raises(RuntimeError, match="unjoined"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        side.wait_stream(torch.cuda.current_stream())
        run(*tensors[:2], stream=side)
    assert not side.is_capturing()

    first = torch.cuda.Stream()
    driver.cuStreamBeginCapture(first.cuda_stream, driver.CUstreamCaptureMode(0))
    side.wait_stream(first)
    run(*tensors[:2], stream=side)
    error, _ = driver.cuStreamEndCapture(first.cuda_stream)
    assert error == driver.CUresult.CUDA_ERROR_STREAM_CAPTURE_UNJOINED


@pytest.mark.parametrize("external", [False, True])
def test_a_replay_records_an_external_event(external, tensors):
    x, middle, out = tensors
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with cu.check(raises=False) as report:
        event = torch.cuda.Event(external=external)
        with torch.cuda.graph(graph):
            run(x, middle, stream=torch.cuda.current_stream())
            event.record()
        graph.replay()
        side.wait_event(event)
        run(middle, out, stream=side)
    assert bool(report.findings) != external


class AddOne(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x + 1

    @staticmethod
    def backward(context, gradient):
        result = torch.empty_like(gradient)
        run(gradient, result, stream=torch.cuda.current_stream())
        return result


@pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream")
def test_pytorchs_warm_up_on_empty_gradients_is_no_finding(tensors):
    x = tensors[0].requires_grad_()
    with cu.check():
        graphed = torch.cuda.make_graphed_callables(
            AddOne.apply, (x.clone().detach().requires_grad_(),)
        )
        graphed(x).backward(tensors[1])
    assert x.grad.tolist() == [2] * SIZE


def test_the_replays_of_one_graph_are_ordered_on_any_streams(tensors):
    graph = torch.cuda.CUDAGraph()
    with cu.check() as report:
        with torch.cuda.graph(graph):
            run(tensors[0], tensors[0], stream=torch.cuda.current_stream())
        for _ in range(2):
            with torch.cuda.Stream():
                graph.replay()
    assert len(report.launches) == 2
