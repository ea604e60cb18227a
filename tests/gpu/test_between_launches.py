"""What is found between launches, and in new tensors, when they are on a card."""

import re

import pytest
from cuda.bindings import driver
from cutlass.cute.runtime import from_dlpack

import cute_utils as cu
from tests.checker.program import kernels
from tests.checker.program.kernels import SIZE, lines, named, run

torch = pytest.importorskip("torch", exc_type=ImportError)
from tests.checker.program.test_streams_of_tensors import NON_ORDERS, ORDERS  # noqa: E402

pytestmark = [pytest.mark.card, pytest.mark.filterwarnings("ignore:cu.check. COULD NOT CHECK")]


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
    assert "On a card, the check does not see" in str(report)


def verdict_of(program):
    with cu.check(raises=False) as report:
        program()
    torch.cuda.synchronize()
    return report.verdict


@pytest.mark.parametrize(("plan", "verdict"), [("lws", "could not check"), ("wls", "clean")])
def test_a_read_before_the_wait_is_not_clean_between_two_calls(plan, verdict, tensors):
    x, middle, out = tensors
    assert verdict_of(lambda: (run(x, middle, "tls"), run(middle, out, plan, pdl=True))) == verdict


def wait_by_the_driver(first, second):
    _, event = driver.cuEventCreate(0)
    driver.cuEventRecord(event, first.cuda_stream)
    driver.cuStreamWaitEvent(hEvent=event, hStream=second.cuda_stream, Flags=0)
    driver.cuEventDestroy(event)


BETWEEN = {"the driver's event": wait_by_the_driver} | ORDERS
#: A real stream may be done at its first query.
NOT_BETWEEN = {name: each for name, each in NON_ORDERS.items() if not re.search("quer|tries", name)}


def step(way, source, target, stream):
    with stream:
        if way == "operator":
            torch.add(source, 1, out=target)
        else:
            run(source, target, stream=stream)


@pytest.mark.parametrize("ways", ["kernel kernel", "operator kernel", "kernel operator"])
@pytest.mark.parametrize("between", BETWEEN | NOT_BETWEEN)
def test_what_orders_two_streams(between, ways, tensors):
    x, middle, out = tensors
    first, second = torch.cuda.Stream(), torch.cuda.Stream()

    def program():
        step(ways.split()[0], x, middle, first)
        (BETWEEN | NOT_BETWEEN)[between](first, second)
        step(ways.split()[1], middle, out, second)

    assert verdict_of(program) == ("clean" if between in BETWEEN else "could not check")


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_tensor_that_another_stream_uses_needs_record_stream(is_recorded, tensors):
    def program():
        side = torch.cuda.Stream()
        temporary = tensors[0] * 2
        side.wait_stream(torch.cuda.current_stream())
        with side:
            torch.add(temporary, 1, out=tensors[1])
        if is_recorded:
            temporary.record_stream(side)
        del temporary
        run(tensors[0], torch.empty_like(tensors[0]))

    assert verdict_of(program) == ("clean" if is_recorded else "could not check")


def test_an_exception_survives_the_tensors_and_events_that_it_frees(tensors):
    with cu.check(), pytest.raises(ZeroDivisionError):
        run(*tensors[:2])
        [
            tensors[0].to("cpu", non_blocking=True),
            tensors[0] + 1,
            torch.cuda.current_stream().record_event(),
            1 / 0,
        ]


def test_a_backward_pass_over_two_streams_is_clean(tensors):
    def program():
        side = torch.cuda.Stream()
        weight = torch.ones(SIZE, device="cuda", requires_grad=True)
        side.wait_stream(torch.cuda.current_stream())
        with side:
            hidden = weight[torch.arange(SIZE, device="cuda")].sin()
        torch.cuda.current_stream().wait_stream(side)
        hidden.square().sum().backward()
        run(weight.grad, tensors[1])

    assert verdict_of(program) == "clean"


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
        return a.grad, a.detach().sort().values.cpu(), total, 2**total, torch.bucketize(2, total)

    expected = results()
    with cu.check():
        run(*tensors[:2])
        found = results()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def captured_by_the_driver(stream, work):
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    driver.cuStreamBeginCapture(stream.cuda_stream, mode)
    work()
    _, graph = driver.cuStreamEndCapture(stream.cuda_stream)
    driver.cuGraphLaunch(driver.cuGraphInstantiate(graph, 0)[1], stream.cuda_stream)


def captured_by_cupy(stream, work):
    theirs = pytest.importorskip("cupy").cuda.ExternalStream(stream.cuda_stream)
    theirs.begin_capture()
    work()
    theirs.end_capture().launch(theirs)


@pytest.mark.parametrize("capture", [captured_by_the_driver, captured_by_cupy])
def test_a_capture_that_is_not_pytorchs_goes_on_unchecked(capture, tensors):
    x, _, out = tensors
    stream = torch.cuda.Stream()
    with cu.check(raises=False) as report:
        run(x, out, stream=stream)
        stream.synchronize()
        out.zero_()
        torch.cuda.synchronize()
        capture(stream, lambda: run(x, out, stream=stream))
        torch.cuda.synchronize()
    assert ["was captured in a CUDA graph" in text for text in report.not_covered] == [True]
    assert out.tolist() == [2] * SIZE
