"""Kernels, PyTorch's operators, copies and the host, on the simulated card."""

import gc
import weakref

import cutlass.cute as cute
import numpy as np
import pytest
from cuda.bindings import driver, runtime
from cutlass.cute.runtime import from_dlpack

import cute_utils as cu
from tests.checker.program import kernels
from tests.checker.program.kernels import SIZE, lines, named, run

torch = pytest.importorskip("torch", exc_type=ImportError)
pytestmark = pytest.mark.usefixtures("card")


def wait_for_event(first, second):
    second.wait_event(first.record_event())


def read_a_value(first, second):
    with first:
        torch.ones(1, device="cuda").item()


def copy_to_the_cpu(first, second):
    with first:
        torch.ones(1, device="cuda").cpu()


def poll(asked):
    while not asked.query():
        pass


def poll_by_handle(first, second):
    while runtime.cudaStreamQuery(first.cuda_stream)[0] == runtime.cudaError_t.cudaErrorNotReady:
        pass


ORDERS = {
    "the host polls an event": lambda first, second: poll(first.record_event()),
    "the host polls the stream": lambda first, second: poll(first),
    "the host polls its handle": poll_by_handle,
    "wait_stream": lambda first, second: second.wait_stream(first),
    "an event": wait_for_event,
    "the host waits for an event": lambda first, second: first.record_event().synchronize(),
    "the host waits for the stream": lambda first, second: first.synchronize(),
    "the host waits for the card": lambda first, second: torch.cuda.synchronize(),
    "item": read_a_value,
    "cpu": copy_to_the_cpu,
}
NON_ORDERS = {
    "nothing": lambda first, second: None,
    "one query of an event": lambda first, second: first.record_event().query(),
    "one query of the stream": lambda first, second: first.query(),
    "one query of its handle": lambda first, second: driver.cuStreamQuery(first.cuda_stream),
    "the wrong way round": lambda first, second: first.wait_stream(second),
    "the wrong stream": lambda first, second: second.synchronize(),
    "an event that is never recorded": lambda first, second: second.wait_event(torch.cuda.Event()),
    "item on the default stream": lambda first, second: torch.ones(1, device="cuda").item(),
}


@pytest.mark.parametrize("between", ORDERS | NON_ORDERS)
def test_what_orders_two_streams(between, tensors):
    x, middle, out = tensors
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    with cu.check(raises=False) as report:
        run(x, middle, stream=first)
        (ORDERS | NON_ORDERS)[between](first, second)
        run(middle, out, stream=second)
    assert bool(report.findings) == (between in NON_ORDERS)


def test_an_event_that_is_recorded_too_early_orders_nothing(tensors):
    x, middle, out = tensors
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    with cu.check(raises=False) as report:
        event = first.record_event()
        run(x, middle, stream=first)
        second.wait_event(event)
        run(middle, out, stream=second)
    assert named(report, "race") >= lines("load", "store")


@pytest.mark.parametrize(("flags", "races"), [(0, False), (1, True)])
def test_only_a_blocking_stream_is_ordered_with_the_default_one(flags, races, tensors):
    x, middle, out = tensors
    with cu.check(raises=False) as report:
        run(x, middle, stream=int(driver.cuStreamCreate(flags)[1]))
        run(middle, out)
    assert bool(report.findings) == races


def test_a_kernel_races_with_the_operator_that_makes_its_input(tensors):
    x, _, out = tensors
    with cu.check(raises=False) as report:
        doubled = x * 2  # at: doubled
        run(doubled, out, stream=torch.cuda.Stream())
    assert named(report, "race") >= lines("doubled", "load")


def test_a_copy_to_the_cpu_races_with_a_kernel_on_another_stream(tensors):
    x, _, out = tensors
    with cu.check(raises=False) as report:
        run(x, out, stream=torch.cuda.Stream())
        out.cpu()  # at: fetched
    assert named(report, "race") >= lines("fetched", "store")


def test_set_up_that_comes_before_a_compile_gets_only_a_note():
    with cu.check() as report:
        x, out = torch.ones(SIZE, device="cuda"), torch.zeros(SIZE, device="cuda")
        kernels.compiled(x, out)(x, out, torch.cuda.Stream().cuda_stream)
    assert "Only the time of a cute.compile" in str(report)


@pytest.mark.parametrize(("column", "races"), [(1, False), (0, True)])
def test_an_operator_touches_only_the_elements_of_its_view(column, races, tensors):
    with cu.check(raises=False) as report:
        table = torch.zeros(SIZE, 2, device="cuda")
        torch.cuda.synchronize()
        run(tensors[0], table[:, 0], stream=torch.cuda.Stream())
        table[:, column].add_(1)
    assert bool(report.findings) == races


def test_an_operator_that_picks_elements_gets_only_a_note(tensors):
    x, _, out = tensors
    with cu.check() as report:
        run(x, out, stream=torch.cuda.Stream(), block=SIZE // 2)
        out[torch.tensor([SIZE - 1], device="cuda")]
    assert "not known which elements" in str(report)


@pytest.mark.parametrize("waits", [False, True])
def test_the_host_must_wait_before_it_reads_pinned_memory(waits, tensors):
    x, _, out = tensors
    pinned = torch.zeros(SIZE).pin_memory()
    with cu.check(raises=False) as report:
        run(x, out)
        pinned.copy_(out, non_blocking=True)  # at: sent
        if waits:
            torch.cuda.synchronize()
        pinned.sum()  # at: summed
    assert bool(report.findings) != waits
    assert waits or named(report, "race") == lines("sent", "summed")


@pytest.mark.parametrize("waits", [False, True])
def test_tolist_reads_pinned_memory_and_an_array_may(waits, tensors):
    pinned = torch.zeros(SIZE).pin_memory()
    with cu.check(raises=False) as report:
        run(*tensors[:2])
        pinned.copy_(tensors[1], non_blocking=True)  # at: posted
        if waits:
            torch.cuda.synchronize()
        pinned.tolist()  # at: listed
        pinned.numpy()
    assert bool(report.findings) != waits
    assert waits or named(report, "race") == lines("posted", "listed")
    assert ("if the array is used before" in str(report)) != waits


@pytest.mark.parametrize("waits", [False, True])
def test_a_new_tensor_may_have_memory_that_its_own_stream_still_uses(waits, tensors):
    side = torch.cuda.Stream()
    with cu.check(raises=False) as report:
        add_one = kernels.compiled(*tensors[:2])
        temporary = tensors[0] * 2
        add_one(temporary, tensors[1])
        del temporary
        new = torch.empty(SIZE, device="cuda")
        if waits:
            side.wait_stream(torch.cuda.current_stream())
        add_one(tensors[0], new, side.cuda_stream)
    assert bool(report.findings) != waits
    assert waits or named(report, "race") >= lines("load", "store")
    assert waits or "Has it lost a wait_stream?" in str(report)


@pytest.mark.parametrize(("plan", "races"), [("swl", True), ("wls", False)])
def test_a_dependent_launch_may_have_the_memory_that_the_kernel_before_reads(plan, races, tensors):
    with cu.check(raises=False) as report:
        temporary = tensors[0] * 2
        run(temporary, tensors[1], "tls")
        del temporary
        run(tensors[0], torch.empty(SIZE, device="cuda"), plan, pdl=True)
    assert [finding.kind for finding in report.findings] == ["race"] * races
    assert ("has been freed" in str(report)) == races


def test_a_check_keeps_no_variable_of_its_caller_alive(tensors):
    @cute.jit
    def launch(source, target):
        kernels.by_block(source, target, None).launch(grid=(2, 1, 1), block=(2, 1, 1))

    temporary = torch.ones(SIZE, device="cuda")
    reference = weakref.ref(temporary)
    with cu.check():
        launch(from_dlpack(temporary), from_dlpack(tensors[0]))
        del temporary
        gc.collect()
        assert reference() is None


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


@pytest.mark.parametrize(
    ("make", "plan", "verdict", "has_note"),
    [
        (lambda x: x * 2, "wls", "clean", False),
        (lambda x: x * 2, "ls", "findings", False),
        (lambda x: x * 2, "lws", "clean", True),
        (lambda x: (x[:, None] @ x[None, :1]).flatten(), "lws", "findings", False),
        (lambda x: x.clone(), "ls", "clean", False),
    ],
)
def test_a_dependent_launch_after_an_operator(make, plan, verdict, has_note, tensors):
    x, _, out = tensors
    with cu.check(raises=False) as report:
        run(make(x), out, plan, pdl=True)
    assert (report.verdict, bool(report.remarks)) == (verdict, has_note)


@pytest.mark.parametrize("waits", [False, True])
def test_a_copy_of_cuda_bindings_races_with_a_kernel(waits, tensors):
    x, _, out = tensors
    side = torch.cuda.Stream()
    result = np.zeros(SIZE, np.float32)
    to_host = runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost
    with cu.check(raises=False) as report:
        run(x, out, stream=side)
        if waits:
            runtime.cudaStreamSynchronize(side.cuda_stream)
        runtime.cudaMemcpy(result, out.data_ptr(), result.nbytes, to_host)  # at: memcpy
    assert bool(report.findings) != waits
    assert waits or named(report, "race") >= lines("memcpy", "store")
