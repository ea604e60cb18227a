"""What `torch.cuda` says, and its streams, events and graphs."""

import math
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.launches import kernels
from tests.launches.pytorch.common import (
    CARD,
    TWO_DEVICES,
    each,
    each_launcher,
    nn,
    ramp,
    same,
    torch,
)

pytestmark = pytest.mark.filterwarnings("ignore:There is no GPU")

# What torch.cuda says


def test_there_is_a_hopper_card():
    properties = torch.cuda.get_device_properties(CARD)
    assert torch.cuda.is_available()
    assert torch.cuda.device_count() >= 1
    assert torch.cuda.get_device_capability() == (properties.major, properties.minor) == (9, 0)
    assert torch.cuda.get_device_name(0) == properties.name
    assert (properties.warp_size, properties.shared_memory_per_block_optin) == (32, 227 << 10)


def test_the_build_has_cuda():
    assert torch.backends.cuda.is_built()
    assert int(torch.version.cuda.split(".")[0]) >= 12
    assert "sm_90" in torch.cuda.get_arch_list()


def test_bfloat16_is_supported():
    assert torch.cuda.is_bf16_supported(including_emulation=False)


def test_cuda_is_the_accelerator():
    assert torch.accelerator.is_available()
    assert torch.accelerator.current_accelerator().type == "cuda"
    assert torch.accelerator.current_device_index() == 0
    assert torch.get_device_module() is torch.cuda


def test_nvtx_takes_ranges():
    with torch.cuda.nvtx.range("outer {}", 1):
        assert isinstance(torch.cuda.nvtx.range_push("inner"), int)
        torch.cuda.nvtx.mark("here")
        assert isinstance(torch.cuda.nvtx.range_pop(), int)
    torch.cuda.nvtx.range_end(torch.cuda.nvtx.range_start("another"))


def test_nvidias_profiler_is_started_and_stopped():
    with torch.cuda.profiler.profile():
        assert ramp(2).sum() == 1


def test_the_profiler_sees_an_operator():
    x = ramp()
    with torch.profiler.profile() as profile:
        x.neg()
    assert "aten::neg" in {event.key for event in profile.key_averages()}


# Threads


def test_another_thread_uses_the_card():
    x = ramp(2)
    with ThreadPoolExecutor() as pool:
        y = pool.submit(lambda: x + torch.ones(2, device="cuda")).result()
        with pytest.raises(RuntimeError, match=TWO_DEVICES):
            pool.submit(lambda: x + torch.ones(2)).result()
    assert (y.device, y.tolist()) == (CARD, [1, 2])


def test_each_thread_has_its_own_current_stream():
    seen = []
    with torch.cuda.stream(torch.cuda.Stream()):
        thread = threading.Thread(target=lambda: seen.append(torch.cuda.current_stream()))
        thread.start()
        thread.join()
    assert seen == [torch.cuda.default_stream()]


# Streams and events


def test_streams_have_identity():
    first = torch.cuda.Stream()
    second = torch.cuda.Stream(priority=-1)
    default = torch.cuda.default_stream()
    assert len({first, second, default, torch.cuda.current_stream()}) == 3
    assert default.cuda_stream == 0 != first.cuda_stream != second.cuda_stream
    assert (first.device, second.priority, isinstance(first, torch.Stream)) == (CARD, -1, True)


@each(function=lambda stream: torch.cuda.stream(stream), itself=lambda stream: stream)
def test_a_stream_is_current_in_its_with_block(case):
    outer = torch.cuda.Stream()
    inner = torch.cuda.Stream()
    with case(outer):
        with case(inner):
            assert torch.cuda.current_stream() == inner
        with torch.cuda.stream(None):
            assert torch.cuda.current_stream().cuda_stream == outer.cuda_stream
            assert torch._C._cuda_getCurrentRawStream(0) == outer.cuda_stream
            assert torch.accelerator.current_stream().stream_id == outer.stream_id
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


def test_an_external_stream_keeps_its_handle():
    handle = torch.cuda.Stream().cuda_stream
    with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
        assert torch.cuda.current_stream().cuda_stream == handle


def test_a_stream_waits_for_another():
    side = torch.cuda.Stream()
    x = ramp(2)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y = x + 1
    x.record_stream(side)
    torch.cuda.current_stream().wait_event(side.record_event())
    assert y.tolist() == [1, 2]
    assert side.query()


def test_an_event_gets_its_handle_when_it_is_recorded():
    first = torch.cuda.Event()
    assert (first.cuda_event, first.query()) == (0, True)
    first.record()
    second = torch.cuda.current_stream().record_event()
    assert 0 != first.cuda_event != second.cuda_event


@each(cuda=lambda: torch.cuda.Event, any_accelerator=lambda: torch.Event)
def test_time_passes_between_events(case):
    start = case()(enable_timing=True)
    end = case()(enable_timing=True)
    start.record()
    torch.cuda._sleep(10_000)
    end.record()
    end.synchronize()
    assert 0 < start.elapsed_time(end) < math.inf
    assert isinstance(start, torch.Event)


@each(untimed=(False, True), unrecorded=(True, False))
def test_some_events_give_no_time(case):
    is_timed, is_recorded = case
    events = [torch.cuda.Event(enable_timing=is_timed) for _ in range(2)]
    for event in events if is_recorded else ():
        event.record()
    torch.cuda.synchronize()
    with pytest.raises((ValueError, RuntimeError), match="Both events must be"):
        events[0].elapsed_time(events[1])


# CUDA graphs


def test_a_graph_works_at_each_replay_and_not_before():
    x = ramp(2)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        x += 1
        y = (x * 10).sum()
    assert not torch.cuda.is_current_stream_capturing()
    assert x.tolist() == [0, 1]
    graph.replay()
    assert (x.tolist(), y.item()) == ([1, 2], 30)
    x.fill_(4)
    graph.replay()
    assert y.item() == 100


@each_launcher
def test_a_graph_replays_a_kernel(double):
    x = ramp()
    double(x, torch.empty_like(x))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        double(x, x)
    graph.replay()
    graph.replay()
    same(x, 4 * ramp())


def test_a_launch_on_another_stream_is_left_out_of_a_graph():
    x = ramp()
    other = torch.cuda.Stream()
    kernels.compiled(x, torch.empty_like(x))
    graph = torch.cuda.CUDAGraph()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the graph is empty
        with torch.cuda.graph(graph):
            kernels.compiled(x, x, other.cuda_stream)
    torch.cuda.synchronize()
    graph.replay()
    graph.replay()
    same(x, 2 * ramp())


def test_a_stream_joins_a_capture_by_waiting():
    x = ramp(2)
    side = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x += 1
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    graph.replay()
    assert x.tolist() == [2, 3]


def test_a_graph_draws_new_numbers_at_each_replay():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x = torch.rand(4, device="cuda")
    graph.replay()
    first = x.tolist()
    graph.replay()
    assert x.tolist() != first


@pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream")
def test_a_module_is_graphed_with_its_backward_pass():
    model = nn.Linear(4, 1, bias=False, device="cuda")
    graphed = torch.cuda.make_graphed_callables(model, (torch.zeros(1, 4, device="cuda"),))
    output = graphed(ramp(4).view(1, 4))
    output.sum().backward()
    same(output.detach(), (model.weight.detach() * ramp(4)).sum().view(1, 1))
    assert model.weight.grad.tolist() == [[0, 1, 2, 3]]


def test_a_capture_refuses_a_copy_to_unpinned_memory():
    x = ramp(2)
    with pytest.raises(RuntimeError, match="captur"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        (x + 1).cpu()
