"""Kernels, PyTorch's operators, copies and the host, on the simulated card."""

import gc
import time
import weakref

import cutlass.cute as cute
import numpy as np
import pytest
from cuda.bindings import driver, runtime
from cutlass import testing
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


def poll_slowly(first, second):
    for _ in range(3):
        if first.query():
            return
        time.sleep(0.06)
    raise TimeoutError


def ask_at_two_lines(first, second):
    first.query()
    time.sleep(0.06)
    first.query()


ORDERS = {
    "the host polls slowly": poll_slowly,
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
    "two queries": ask_at_two_lines,
    "a few tries": lambda first, second: any(first.query() for _ in range(3)),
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


@pytest.mark.parametrize("is_stock", [False, True])
def test_a_compile_excuses_no_kernel_of_the_users(is_stock, tensors):
    x, middle, out = tensors
    with cu.check(raises=False) as report:
        if is_stock:
            cute.testing.convert(*(from_dlpack(t, 16).mark_layout_dynamic() for t in (x, middle)))
        else:
            run(x, middle)
        kernels.compiled(x, out)(middle, out, torch.cuda.Stream().cuda_stream)
    assert bool(report.findings) != is_stock


@pytest.mark.parametrize(("column", "races"), [(1, False), (0, True)])
def test_an_operator_touches_only_the_elements_of_its_view(column, races, tensors):
    with cu.check(raises=False) as report:
        table = torch.zeros(SIZE, 2, device="cuda")
        torch.cuda.synchronize()
        run(tensors[0], table[:, 0], stream=torch.cuda.Stream())
        table[:, column].add_(1)
    assert bool(report.findings) == races


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_writes_its_statistics_in_training(training, tensors):
    mean, variance, out = tensors
    with cu.check(raises=False) as report:
        run(mean, out, stream=torch.cuda.Stream())
        torch.nn.functional.batch_norm(mean.new_ones(2, SIZE), mean, variance, training=training)
    assert bool(report.findings) == training


def mask_of(index):
    return torch.arange(SIZE, device="cuda") == index


PICKING = {
    "index": lambda t, i: t[i],
    "a mask": lambda t, i: t[mask_of(i)],
    "a matrix's index": lambda t, i: t.view(-1, 2).T[:, i // 2],
    "index_select": lambda t, i: t.index_select(0, i),
    "embedding": lambda t, i: torch.nn.functional.embedding(i, t[:, None]),
    "embedding_bag": lambda t, i: torch.nn.functional.embedding_bag(i[None], t[:, None]),
    "gather": lambda t, i: t.gather(0, i),
    "take": lambda t, i: t.take(i),
    "masked_select": lambda t, i: t.masked_select(mask_of(i)),
    "index_put_": lambda t, i: t.index_put_((i,), i.float()),
    "index_add_": lambda t, i: t.index_add_(0, i, i.float()),
    "scatter_": lambda t, i: t.scatter_(0, i, 2.0),
    "put_": lambda t, i: t.put_(i, i.float()),
}


@pytest.mark.parametrize("index", [SIZE // 2 - 1, SIZE // 2])
@pytest.mark.parametrize("name", PICKING)
def test_an_operator_touches_only_the_elements_that_it_picks(name, index, tensors):
    x, _, out = tensors
    with cu.check(raises=False) as report:
        run(x, out, stream=torch.cuda.Stream(), block=SIZE // 2)
        PICKING[name](out, torch.tensor([index], device="cuda"))
    assert report.verdict == ("findings" if index < SIZE // 2 else "clean")


@pytest.mark.filterwarnings("ignore:cu.check. COULD NOT CHECK")
@pytest.mark.parametrize(("later", "verdict"), [(0, "findings"), (100, "could not check")])
def test_an_operators_indices_are_remembered_for_a_while(later, verdict, tensors):
    x, _, out = tensors
    index = torch.tensor([0], device="cuda")
    with cu.check(raises=False) as report:
        for _ in range(1 + later):
            out.index_fill_(0, index, 1)
            index.fill_(SIZE - 1)
        run(x, out, stream=torch.cuda.Stream(), block=SIZE // 2)
    assert report.verdict == verdict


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


@pytest.mark.parametrize("missing", ["nothing", "the first wait", "the second wait"])
def test_memory_is_allocated_and_freed_in_a_streams_order(missing, tensors):
    owner, user = torch.cuda.Stream(), torch.cuda.Stream()
    with cu.check(raises=False) as report:
        run(*tensors[:2])
        address = runtime.cudaMallocAsync(4, owner.cuda_stream)[1]
        if missing != "the first wait":
            user.wait_stream(owner)
        runtime.cudaMemsetAsync(address, 0, 4, user.cuda_stream)
        if missing != "the second wait":
            owner.wait_stream(user)
        runtime.cudaFreeAsync(address, owner.cuda_stream)
    assert len(report.findings) == (missing != "nothing")


@pytest.mark.filterwarnings("ignore:There is no GPU")
@pytest.mark.parametrize(
    "fault", ["none", "it is told another stream", "a call overtakes the last"]
)
def test_a_benchmark_hides_no_race(fault, tensors):
    x, middle, out = tensors
    first, second = torch.cuda.Stream(), torch.cuda.Stream()

    def step():
        if fault != "a call overtakes the last":
            first.wait_stream(second)
        run(x, middle, stream=first)
        second.wait_stream(first)
        run(middle, out, stream=second)

    told = first if fault == "it is told another stream" else second
    with cu.check(raises=False) as report:
        arguments = testing.JitArguments()
        testing.benchmark(
            step, kernel_arguments=arguments, stream=driver.CUstream(told.cuda_stream)
        )
        out.cpu()
    assert bool(report.findings) == (fault != "none")


@pytest.mark.filterwarnings("ignore:There is no GPU")
@pytest.mark.parametrize("awaited", ["nothing", "start", "end"])
def test_the_time_between_two_events_needs_a_wait(awaited, tensors):
    events = {name: torch.cuda.Event(enable_timing=True) for name in ("nothing", "start", "end")}
    with cu.check(raises=False) as report:
        events["start"].record()
        run(*tensors[:2])
        events["end"].record()
        events[awaited].synchronize()
        events["start"].elapsed_time(events["end"])  # at: timed
    assert bool(report.findings) == (awaited != "end")
    assert awaited == "end" or named(report, "race") == lines("timed")
