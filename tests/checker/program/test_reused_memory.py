"""Races on memory that PyTorch's allocator gives to one tensor after another."""

import pytest
from cuda.bindings import driver

import cute_utils as cu
from tests.checker.program import kernels
from tests.checker.program.kernels import SIZE, lines, named, run

torch = pytest.importorskip("torch", exc_type=ImportError)
pytestmark = pytest.mark.usefixtures("card")

UNGUARDED = ["none", "its own stream", "another stream"]


@pytest.mark.parametrize("guard", ["record_stream", "wait_stream", "a later one", *UNGUARDED])
def test_a_tensor_that_another_stream_uses_is_not_freed_unguarded(guard, tensors):
    side = torch.cuda.Stream()
    with cu.check(raises=False) as report:
        add_one = kernels.compiled(*tensors[:2])
        temporary = tensors[0] * 2
        side.wait_stream(torch.cuda.current_stream())
        add_one(temporary, tensors[1], side.cuda_stream)
        if guard == "record_stream":
            temporary.record_stream(side)
        if guard == "its own stream":
            temporary.record_stream(torch.cuda.current_stream())
        if guard in ("another stream", "a later one"):
            third = torch.cuda.Stream()
            temporary.record_stream(third)
        if guard == "a later one":
            third.wait_stream(side)
        if guard == "wait_stream":
            torch.cuda.current_stream().wait_stream(side)
        del temporary
        torch.zeros(SIZE, device="cuda")  # at: reused
    assert bool(report.findings) == (guard in UNGUARDED)
    assert guard not in UNGUARDED or named(report, "race") >= lines("reused", "load")


@pytest.mark.parametrize(
    ("freed_size", "used", "new_size", "races"),
    [
        (2**17, slice(0, SIZE), 2**17 - 256, True),
        (2**17, slice(-SIZE, None), 1, True),
        (2**17, slice(0, SIZE), 2**17 + 256, True),
        (2**19, slice(0, SIZE), 2**19 - 256, True),
        (2**19, slice(0, SIZE), 2**18 - 256, False),
    ],
    ids=["smaller", "in the middle", "across blocks", "both large", "the other pool"],
)
def test_a_new_tensor_may_get_any_part_of_a_freed_one(freed_size, used, new_size, races, tensors):
    side = torch.cuda.Stream()
    with cu.check(raises=False) as report, torch.cuda.ExternalStream(driver.cuStreamCreate(1)[1]):
        temporary = torch.ones(freed_size, device="cuda")
        side.wait_stream(torch.cuda.current_stream())
        run(temporary[used], tensors[1], stream=side)
        del temporary
        torch.zeros(new_size, device="cuda")  # at: new
    assert bool(report.findings) == races
    assert not races or named(report, "race") >= lines("new", "load")


@pytest.mark.parametrize("made", ["before", "after", "after many", "on the other stream"])
def test_only_a_later_tensor_of_its_stream_gets_a_freed_ones_memory(made, tensors):
    side = torch.cuda.Stream()
    with cu.check(raises=False) as report:
        temporary = torch.ones(SIZE, device="cuda")
        side.wait_stream(torch.cuda.current_stream())
        run(temporary, tensors[1], stream=side)
        new = torch.empty(SIZE, device="cuda")
        others = [torch.ones(SIZE, device="cuda") for _ in range(200 * (made == "after many"))]
        del temporary, others
        with side if made == "on the other stream" else torch.cuda.current_stream():
            (new if made == "before" else torch.empty_like(new)).zero_()
    assert bool(report.findings) == made.startswith("after")


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_storage_that_is_resized_frees_its_memory(is_recorded, tensors):
    x, _, out = tensors
    side = torch.cuda.Stream()
    with cu.check(raises=False) as report:
        run(x, out, stream=side)
        if is_recorded:
            x.record_stream(side)
        x.untyped_storage().resize_(0)
        x.untyped_storage().resize_(4 * SIZE)
        x.zero_()  # at: refilled
    assert bool(report.findings) != is_recorded
    assert is_recorded or named(report, "race") >= lines("refilled", "load")


def test_what_was_freed_in_an_earlier_check_is_forgotten(tensors):
    side = torch.cuda.Stream()
    with cu.check():
        run(tensors.pop(), tensors[0], stream=side)
    with cu.check():
        run(tensors[0], tensors[0], stream=side)
        torch.zeros(SIZE, device="cuda")


def captured(x, pool=None):
    """A graph with a temporary tensor, and its result."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        temporary = torch.empty_like(x)
        run(x, temporary, stream=torch.cuda.current_stream())
        return graph, temporary * 2  # at: result


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("at_once", [False, True])
def test_graphs_that_share_a_pool_must_not_run_at_once(at_once, shares, tensors):
    with cu.check(raises=False) as report:
        first, _ = captured(tensors[0])
        second, _ = captured(tensors[1], first.pool() if shares else None)
        first.replay()
        with torch.cuda.Stream() if at_once else torch.cuda.current_stream():
            second.replay()
    assert bool(report.findings) == (at_once and shares)
    assert all("must not run at once" in finding.message for finding in report.findings)


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize(
    ("order", "is_spoilt"), [("01", False), ("0101", False), ("1", False), ("10", True)]
)
def test_a_result_is_lost_to_the_replay_of_an_earlier_graph(order, is_spoilt, shares, tensors):
    with cu.check(raises=False) as report:
        first, early = captured(tensors[0])
        second, late = captured(tensors[1], first.pool() if shares else None)
        for number in order:
            (first, second)[int(number)].replay()
        assert late.tolist() == [4] * SIZE  # at: taken
        assert "0" not in order or early.tolist() == [4] * SIZE
    assert bool(report.findings) == (is_spoilt and shares)
    assert not report.findings or named(report, "race") >= lines("taken", "store")


@pytest.mark.parametrize("replays", [1, 2])
def test_an_input_that_was_dropped_in_a_capture_lasts_for_one_replay(replays, tensors):
    with cu.check(raises=False) as report:
        first, between = captured(tensors[0])
        second = torch.cuda.CUDAGraph()
        with torch.cuda.graph(second, pool=first.pool()):
            result = between + 1
            del between
            result = result * 2
        first.replay()
        for _ in range(replays):
            second.replay()
    assert bool(report.findings) == (replays == 2)


@pytest.mark.parametrize("guard", ["none", "record_stream", "kept"])
def test_a_branch_of_a_graph_needs_its_tensors_guarded(guard, tensors):
    x, _, out = tensors
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with cu.check(raises=False) as report:
        with torch.cuda.graph(graph):
            temporary = x * 2
            side.wait_stream(torch.cuda.current_stream())
            run(temporary, out, stream=side)
            if guard == "record_stream":
                temporary.record_stream(side)
            if guard != "kept":
                del temporary
            torch.zeros_like(x)  # at: overtaking
            torch.cuda.current_stream().wait_stream(side)
        graph.replay()
    assert bool(report.findings) == (guard == "none")
    assert guard != "none" or named(report, "race") >= lines("overtaking", "load")


@pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream")
def test_graphed_modules_and_random_fills_are_clean_over_many_replays(tensors):
    layers = [torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout()).cuda() for _ in "ab"]
    inputs = [(torch.ones(2, 8, device="cuda", requires_grad=True),) for _ in layers]
    with cu.check():
        run(*tensors[:2])
        first, second = torch.cuda.make_graphed_callables(tuple(layers), tuple(inputs))
        for _ in range(3):
            second(first(torch.ones(2, 8, device="cuda", requires_grad=True))).sum().backward()
            for layer in layers:
                layer.zero_grad()
