"""The record log on a GPU, while nothing fails."""

import cutlass
import cutlass.cute as cute
import numpy as np
import pytest
from cuda.bindings import driver

import cute_utils as cu
from cute_utils.debug.position import ThisThread
from examples.device_arrays import check, synchronize, use_gpu
from examples.hopper_gemm import matmul
from tests.harness import recorded, run_kernel


@cute.kernel
def kernel(n):
    i = cu.grid(1)
    cu.printf("{} {}", i, n, where=cu.everywhere, tag="each")


@cute.jit
def launch(blocks: cutlass.Int32, n: cutlass.Int32, stream):
    kernel(n).launch(grid=(blocks, 1, 1), block=(256, 1, 1), stream=stream)


def compiled(options=""):
    use_gpu()
    with cu.configure(debug="each"), cu.record():
        return cute.compile(launch, 1, 0, driver.CUstream(0), options=options)


def new_stream():
    return check(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))


@pytest.mark.card
def test_a_million_prints_all_arrive_in_order():
    log = recorded(compiled(), 4096, 7, driver.CUstream(0))
    everyone = np.arange(2**20)
    assert (log.dropped, log.incomplete) == (0, 0)
    assert np.array_equal(log.values("each")["i"], everyone)
    assert np.array_equal(log.events["block"] * 256 + log.events["thread"], everyone)
    assert str(log.filter(block=5, warp=1)).splitlines()[1].endswith("[B(5,0,0) WG0 W1 T33] 1313 7")


def test_a_record_holds_the_largest_thread_and_block(monkeypatch):
    last, real = 2**38 - 1, ThisThread.block_index
    monkeypatch.setattr(ThisThread, "block_index", lambda me: real(me) + last)
    log = recorded(run_kernel, lambda: cu.printf("here", where=cu.everywhere), block=1024)
    assert log.events["thread"].tolist() == list(range(1024))
    assert log.events["block"].tolist() == [last] * 1024


def test_overflow_is_counted_exactly():
    handle = compiled()
    with pytest.warns(RuntimeWarning, match="dropped"), cu.record(capacity=1000 * 32) as log:
        handle(400, 1, driver.CUstream(0))
    assert (len(log), log.dropped) == (1000, 400 * 256 - 1000)
    assert np.array_equal(log.values("each")["i"], log.events["block"] * 256 + log.events["thread"])


@cute.jit
def mixed_loop():
    for k in range(100):
        cu.printf("{}", k, where=cu.per_warp, prefix=False)
        cu.printf("{}", (k,) * 9, where=cu.per_warp, when=k % 7 == 6, prefix=False)
        cu.printf("all {}", k, where=cu.everywhere, when=k == 50, prefix=False)


def test_a_lane_that_takes_slots_in_batches_keeps_program_order():
    expected = []
    for k in range(100):
        expected += [
            str(k),
            *[f"({','.join([str(k)] * 9)})"] * (k % 7 == 6),
            *["all 50"] * (k == 50),
        ]
    log = recorded(run_kernel, mixed_loop, grid=8, block=64)
    assert str(log.filter(thread=[0, 32])).splitlines() == expected * 16
    with pytest.warns(RuntimeWarning, match="dropped"), cu.record(capacity=777 * 32) as full:
        run_kernel(mixed_loop, grid=8, block=64)
    assert (len(full) + full.dropped, full.incomplete) == (len(log), 0)


def test_lines_after_a_pause_in_a_batch_have_their_true_times():
    @cute.jit
    def body():
        for k in range(40):
            cu.printf("{}", k)
            start = cute.arch.globaltimer()
            while cute.arch.globaltimer() - start < 100_000 * (k % 5 // 4):
                pass

    times = recorded(run_kernel, body).events["time"]
    assert len(times) == 40 and np.diff(times)[4::5].min() >= 100_000


@pytest.mark.card
def test_a_log_can_grow_between_blocks():
    handle = compiled()
    with cu.record(capacity=96 << 20) as log:
        handle(3 * 4096, 1, driver.CUstream(0))
    assert (len(log), log.dropped) == (3 * 2**20, 0)


@pytest.mark.parametrize("options", ["", "--enable-tvm-ffi"])
def test_a_handle_is_reused_in_later_blocks_and_outside_any(options):
    if options:
        pytest.importorskip("tvm_ffi")
    handle, stream = compiled(options), driver.CUstream(0)
    first = recorded(handle, 1, 1, stream)
    handle(2, 2, stream)
    with pytest.warns(RuntimeWarning, match="512 records were written outside"):
        later = recorded(handle, 1, 3, stream)
    assert first.values("each")["n"].tolist() == [1] * 256
    assert later.values("each")["n"].tolist() == [3] * 256


@pytest.mark.card
def test_several_streams():
    handle = compiled()
    with cu.record() as log:
        for n in range(4):
            handle(64, n, new_stream())
    assert np.bincount(log.values("each")["n"]).tolist() == [64 * 256] * 4


@pytest.mark.card
def test_a_cuda_graph_beside_pytorch():
    torch = pytest.importorskip("torch", exc_type=ImportError)
    total, graph, handle = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph(), compiled()
    with cu.record() as log:
        with torch.cuda.graph(graph):
            handle(2, 5, driver.CUstream(torch.cuda.current_stream().cuda_stream))
            total += 1
        graph.replay()
        graph.replay()
    assert (len(log), len(recorded(graph.replay)), total.item()) == (1024, 512, 3)


@pytest.mark.card
def test_a_snapshot_is_read_while_a_kernel_spins():
    @cute.jit
    def body():
        cu.printf("started")
        start = cute.arch.globaltimer()
        while cute.arch.globaltimer() - start < 10**9:
            pass
        cu.printf("finished")

    with cu.record() as log:
        run_kernel(body)
        seen = {len(log.snapshot()) for _ in range(5)}
        synchronize()
    assert 1 in seen
    assert len(log) == 2
    assert np.diff(log.events["time"])[0] > 0.99e9


def test_parts_from_many_blocks_make_one_array():
    a = np.arange(4 * 32 * 6, dtype=np.float32).reshape(128, 6)

    def body(t):
        row = cu.grid(1)
        coords = cute.make_identity_tensor(t.shape)[row, None]
        cu.show(t[row, None], "rows", coords=coords, where=cu.everywhere)
        cu.show(t[row, None].load(), "mine", where=cu.per_warp | cu.lane(1))

    log = recorded(run_kernel, body, a, grid=4, block=32)
    assert np.array_equal(log.tile("rows").filled(-1), a)
    assert np.array_equal(log.tile("mine", block=2, thread=1), a[65])
    with pytest.raises(cu.LogError, match="Pass block="):
        log.tile("mine")
    with pytest.raises(cu.LogError, match="Pass thread="):
        log.tile("mine", block=2)


def test_time_outs_that_do_not_fire_change_nothing():
    a = np.random.default_rng(0).standard_normal((1024, 1024)).astype(np.float16)
    with cu.record(barrier_timeout_ms=500) as log:
        timed = matmul(a, a)
    assert timed.tobytes() == matmul(a, a).tobytes()
    assert len(log) == 0
