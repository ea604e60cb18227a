"""The events that a launch fires before its kernel has ended."""

import cutlass
import cutlass.cute as cute
import pytest
from cuda.bindings import driver
from cutlass.cute.runtime import from_dlpack

import cute_utils as cu
from tests.checker.program import kernels
from tests.checker.program.kernels import SIZE, lines, named, run

torch = pytest.importorskip("torch", exc_type=ImportError)
pytestmark = pytest.mark.usefixtures("card")


@cute.jit
def _firing(
    x,
    y,
    stream: driver.CUstream,
    event: driver.CUevent,
    plan: cutlass.Constexpr,
    kind: cutlass.Constexpr,
    options: cutlass.Constexpr,
):
    shape = {"grid": (1, 1, 1), "block": (SIZE, 1, 1)}
    kernels.add_one(x, y, plan).launch(stream=stream, **shape, **{kind: event}, **dict(options))


def fire(x, y, plan, stream, kind="programmatic_event", **options):
    """Launch `add_one` with an event of some kind, and give that event."""
    event = torch.cuda.default_stream().record_event()
    handles = driver.CUstream(stream.cuda_stream), driver.CUevent(event.cuda_event)
    _firing(from_dlpack(x), from_dlpack(y), *handles, plan, kind, tuple(options.items()))
    return event


@pytest.fixture
def first():
    return torch.cuda.Stream()


@pytest.fixture
def second():
    return torch.cuda.Stream()


@pytest.mark.parametrize("pdl", [False, True])
@pytest.mark.parametrize("plan", ["wls", "lws", "ls"])
def test_only_what_follows_the_wait_is_ordered(plan, pdl, tensors, first, second):
    x, middle, out = tensors
    with cu.check(raises=False) as report:
        second.wait_event(fire(x, middle, "tls", first))
        run(middle, out, plan, second, pdl=pdl)
    assert bool(report.findings) == (plan != "wls")
    assert plan == "wls" or named(report, "race") >= lines("load", "store")


def test_no_wait_helps_after_the_event_of_a_launchs_start(tensors, first, second):
    x, middle, out = tensors
    with cu.check(raises=False) as report:
        second.wait_event(fire(x, middle, "ls", first, "launch_completion_event"))
        run(middle, out, "wls", second, pdl=True)
    assert "fires before its kernel has ended" in str(report.findings[0])


@pytest.mark.parametrize("between", ["nothing", "the host's wait", "ls", "wls"])
def test_an_operator_is_ordered_only_through_a_kernel_that_waits(between, tensors, first, second):
    x, middle, out = tensors
    with cu.check(raises=False) as report, second:
        event = fire(x, middle, "tls", first)
        second.wait_event(event)
        if between == "the host's wait":
            event.synchronize()
        elif between != "nothing":
            run(x, out, between, second)
        middle.sum()  # at: summed
    assert bool(report.findings) == (between != "wls")
    assert between == "wls" or named(report, "race") >= lines("summed", "store")


@pytest.mark.parametrize(
    ("plan", "at_start", "races"), [("ls", 0, False), ("ls", 1, True), ("tls", 0, True)]
)
def test_an_early_write_meets_the_reads_that_follow_a_trigger(
    plan, at_start, races, tensors, first, second
):
    x, middle, out = tensors
    with cu.check(raises=False) as report:
        event = fire(x, middle, plan, first, programmatic_event_trigger_at_block_start=at_start)
        second.wait_event(event)
        run(out, x, "lsw", second)
    assert bool(report.findings) == races


@pytest.mark.parametrize(("plan", "races"), [("wtls", False), ("twls", True)])
def test_a_kernel_that_fires_before_its_wait_leaves_the_one_before_running(
    plan, races, tensors, first, second
):
    x, middle, out = tensors
    spare = torch.ones_like(x)
    torch.cuda.synchronize()
    with cu.check(raises=False) as report:
        run(x, middle, "tls", first)
        second.wait_event(fire(x, spare, plan, first, use_pdl=True))
        run(middle, out, "lws", second)
    assert bool(report.findings) == races


@pytest.mark.parametrize("kind", ["programmatic_event", "launch_completion_event"])
@pytest.mark.parametrize("is_early", ["that launch", "the next"])
def test_such_an_event_keeps_no_dependent_launch_from_starting(is_early, kind, tensors, first):
    x, middle, out = tensors
    with cu.check(raises=False) as report:
        if is_early == "that launch":
            run(x, middle, "tls", first)
            fire(middle, out, "lws", first, kind, use_pdl=True)
        else:
            fire(x, middle, "tls", first, kind)
            run(middle, out, "lws", first, pdl=True)
    assert named(report, "race") >= lines("load", "store")


@pytest.mark.parametrize("plan", ["wls", "lws"])
def test_such_an_event_is_captured_in_a_graph(plan, tensors, second):
    x, middle, out = tensors
    graph = torch.cuda.CUDAGraph()
    with cu.check(raises=False) as report:
        with torch.cuda.graph(graph):
            main = torch.cuda.current_stream()
            second.wait_event(fire(x, middle, "tls", main))
            run(middle, out, plan, second)
            main.wait_stream(second)
        graph.replay()
        assert out.tolist() == [3] * SIZE
    assert bool(report.findings) == (plan == "lws")
