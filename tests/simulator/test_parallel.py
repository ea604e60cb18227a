"""A launch on several cores gives what it gives on one."""

import mmap
import os
import signal
import textwrap
import threading
import time

import cutlass.cute as cute
import numpy as np
import pytest
from cutlass.cute.runtime import from_dlpack

import cute_utils as cu
from cute_utils.checker import Checker
from cute_utils.simulator import Simulator, residency
from cute_utils.simulator.parallel import shares, sharing, workers
from cute_utils.simulator.parallel.independence import are_independent
from cute_utils.simulator.state.byte_runs import ByteRuns
from cute_utils.simulator.state.footprints import Footprint
from tests.harness import run_python
from tests.simulator.kernels import run

BLOCKS = 12
ADD_ONE = "ld.global.u32 %r1, [%cell]; add.u32 %r1, %r1, 1; st.global.u32 [%cell], %r1;"
STOCK_CORES = workers.usable_cores


@pytest.fixture(autouse=True)
def adopted(monkeypatch):
    """Makes waves of 128 threads, and any launch worth four cores. Lists each adoption's shares."""
    monkeypatch.setattr(residency, "_WAVE_THREADS", 128)
    monkeypatch.setattr(sharing, "_SECONDS_A_STEP", 1)
    monkeypatch.setattr(workers, "usable_cores", lambda: 4)
    counts = []
    stock = sharing.Sharing._adopt

    def adopt(self, shares):
        counts.append(len(shares))
        stock(self, shares)

    monkeypatch.setattr(sharing.Sharing, "_adopt", adopt)
    return counts


@pytest.fixture
def forked(monkeypatch):
    """The process ids of the workers."""
    processes = []
    stock = os.fork

    def fork():
        processes.append(stock())
        return processes[-1]

    monkeypatch.setattr(os, "fork", fork)
    return processes


def is_gone(process):
    return not os.path.exists(f"/proc/{process}")


def checked(body, jobs):
    """All that a checked launch leaves."""
    checker = Checker()
    simulator = Simulator(observers=[checker], jobs=jobs)
    simulator.memory.footprint = footprint = Footprint()
    out = np.frombuffer(mmap.mmap(-1, 4 * BLOCKS * 64), np.int32)  # costs depend on its alignment
    run(body, out, grid=BLOCKS, block=64, card=simulator)
    (touched,) = footprint.spans.values()
    uses = [
        [touched.uses.get(number) for number in numbers.tolist()]
        for numbers in (touched.bytes_read, touched.bytes_written)
    ]
    report = checker.report
    return out.tolist(), str(report), str(report.accesses), uses, simulator.clock


def test_jobs_limits_the_workers(adopted):
    for jobs in (1, 2, None, 100):
        assert (run(ADD_ONE, grid=BLOCKS, block=64, jobs=jobs) == 1).all()
    assert adopted == [2, 4, 4]


def test_the_order_of_warps_does_not_depend_on_the_cores(adopted):
    body = """
        setp.lt.u32 %p0, %t, 32; @%p0 bra other;
        mov.u32 %r1, 1; st.shared.u32 [tile], %r1; bra done;
        other: mov.u32 %r1, 2; st.shared.u32 [tile], %r1;
        done: bar.sync 0; ld.shared.u32 %r1, [tile]; st.global.u32 [%cell], %r1;
    """
    results = []
    for jobs in (1, 2, 3):
        simulator = Simulator(seed=1, jobs=jobs)
        twice = [run(body, grid=24, block=64, card=simulator).tolist() for _ in range(2)]
        results.append(twice)
    assert adopted == [2, 2, 3, 3]
    assert results[0] == results[1] == results[2]
    assert set(results[0][0]) == {1, 2}
    assert results[0][0] != results[0][1]


def test_independent_blocks_leave_the_same_report_and_footprint(adopted):
    body = ADD_ONE + "\nsetp.eq.u32 %p0, %b, 7; @%p0 st.global.u8 [%cell+1], %t;"
    assert checked(body, 1) == checked(body, 3)
    assert adopted == [3]


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("@%last ld.global.u32 %r2, [%out];", "race"),
        ("@%last st.global.u8 [%out+3], %t;", "race"),
        ("@%first ld.global.u8 %r2, [%out+3071];", "race"),
        ("@%last st.global.u32 [%cell+4096], %t;", "bounds"),
        ("@%last st.shared.u32 [tile], %t;", "race"),
        ("@%last bar.sync 1, 96;", "hang"),
    ],
)
def test_a_finding_is_the_same_on_any_number_of_cores(line, kind, adopted, forked):
    body = f"""{ADD_ONE}
        {{ .reg .pred %first, %last; setp.eq.u32 %first, %b, 0; setp.eq.u32 %last, %b, 11; {line} }}
    """
    on_one = checked(body, 1)
    assert f"{kind}: " in on_one[1]
    assert checked(body, 4) == on_one
    assert len(forked) == 4
    assert not adopted


def test_blocks_that_count_with_atomics_lose_no_count():
    body = "atom.global.add.u32 %r1, [%out], 1;"
    assert run(body, grid=BLOCKS, block=64)[0] == BLOCKS * 64


def test_a_block_may_wait_for_one_in_another_share():
    body = """
        setp.eq.u32 %p0, %b, 11; @%p0 st.volatile.global.u32 [%out], %b;
        again: ld.volatile.global.u32 %r1, [%out]; setp.eq.u32 %p1, %r1, 0; @%p1 bra again;
    """
    assert run(body, grid=BLOCKS, block=64)[0] == 11


def test_the_clock_does_not_depend_on_the_cores():
    body = "mov.u32 %r1, %clock; st.global.u32 [%cell], %r1;"
    one, four = (run(body, grid=BLOCKS, block=64, jobs=jobs) for jobs in (1, 4))
    assert one.tolist() == four.tolist()


def test_dropped_shares_write_nothing_to_memory_that_a_fork_shares(forked):
    out = np.frombuffer(mmap.mmap(-1, 4 * BLOCKS * 64), np.int32)
    run(ADD_ONE + "ld.global.u32 %r2, [%out];", out, grid=BLOCKS, block=64)
    assert forked
    assert (out == 1).all()


def test_a_worker_that_dies_is_an_error(monkeypatch, forked):
    monkeypatch.setattr(shares, "_run_waves", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(cu.CuteUtilsError, match="killed by signal 9"):
        run(ADD_ONE, grid=BLOCKS, block=64)
    assert all(map(is_gone, forked))


def test_ctrl_c_leaves_no_worker(monkeypatch, forked):
    def interrupt_and_go_on(*_):
        if len(forked) == 4:
            os.kill(os.getppid(), signal.SIGINT)
        time.sleep(60)

    monkeypatch.setattr(shares, "_run_waves", interrupt_and_go_on)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(ADD_ONE, grid=BLOCKS, block=64)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(forked) == 4
    assert all(map(is_gone, forked))


def test_a_worker_does_not_outlive_a_parent_that_is_killed():
    script = """
        import os, signal, time
        from cute_utils.simulator.parallel.workers import Workers

        def job(send):
            while True:
                send(os.getpid())
                time.sleep(0.01)

        with Workers() as pool:
            pool.start(job)
            print(next(pool.messages())[1], flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
    """
    # The worker shares the script's output, so this returns only when the worker has ended too.
    result = run_python("-c", textwrap.dedent(script), timeout=60)
    assert result.returncode == -signal.SIGKILL
    assert result.stdout.strip().isdecimal()


def test_nothing_is_forked_beside_another_thread(forked):
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    try:
        assert (run(ADD_ONE, grid=BLOCKS, block=64) == 1).all()
    finally:
        done.set()
        thread.join()
    assert not forked


@pytest.mark.parametrize(("test_workers", "cores"), [("1", 16), ("4", 4), ("32", 1)])
def test_xdists_workers_divide_the_cores(monkeypatch, test_workers, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", test_workers)
    assert STOCK_CORES() == cores


def test_independence_is_what_a_brute_force_says():
    random = np.random.default_rng(0)
    answers = set()
    for _ in range(300):
        reads, writes = (random.random((2, 3, 8)) < 0.15).repeat(2, axis=2)
        touched = reads | writes
        expected = not (writes.any(axis=0) & (touched.sum(axis=0) > 1)).any()
        as_runs = ([ByteRuns.of(row.view(np.uint8)) for row in each] for each in (reads, writes))
        assert are_independent(*as_runs) == expected
        answers.add(expected)
    assert answers == {True, False}


@pytest.mark.parametrize("width", [1, 2, 16, 64, 2048])
def test_runs_hold_their_bytes(width):
    random = np.random.default_rng(width)
    numbers = random.integers(0, 3, 21, np.uint8).repeat(width)
    data = random.integers(1, 256, len(numbers), np.uint8)
    runs = ByteRuns.of(numbers)
    filled, put = np.zeros((2, len(data)), np.uint8)
    runs.fill(filled)
    runs.put(put, runs.take(data))
    assert (filled == numbers).all()
    assert (put == np.where(numbers, data, 0)).all()


@cute.kernel
def inverse_kernel(x, out):
    i = 64 * cu.block_index() + cu.thread_index()
    out[i] = 1.0 / x[i]
    if i % 100 == 0:
        cute.printf("element {}", i)
    if i == 700:
        out[i] = 0.0


@cute.jit
def inverse(x, out):
    inverse_kernel(x, out).launch(grid=(BLOCKS, 1, 1), block=(64, 1, 1))


def test_prints_coverage_and_infinities_do_not_depend_on_the_cores(adopted, capfd):
    seen = []
    for jobs in (1, 3):
        x = np.arange(BLOCKS * 64, dtype=np.float32) - 600
        out = np.zeros_like(x)
        with cu.check(raises=False, jobs=jobs) as report:
            inverse(from_dlpack(x), from_dlpack(out))
        seen.append((out.tobytes(), str(report), report.one_sided, capfd.readouterr().out))
    assert adopted == [3]
    assert seen[0] == seen[1]
    assert [finding.kind for finding in report.findings] == ["nonfinite"]
    assert seen[1][-1].count("element") == 8
    assert not report.unrun


@pytest.mark.parametrize("block", [cu.simulate, cu.check])
def test_jobs_must_be_a_positive_integer(block):
    with pytest.raises(ValueError, match="jobs must be at least 1"):
        block(jobs=0)
    with pytest.raises(TypeError, match="jobs must be an integer"):
        block(jobs="all")
