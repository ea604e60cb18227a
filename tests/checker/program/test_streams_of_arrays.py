"""Launches on several streams, with NumPy arrays for their memory."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from cuda.bindings.driver import CUstream
from cutlass.cute.runtime import from_dlpack

import cute_utils as cu
from cute_utils.checker.program import pending
from cute_utils.launches import hardware, streams
from tests.checker.program import kernels
from tests.checker.program.kernels import OTHER, SIDE, SIZE, lines, named, ones, run

pytestmark = pytest.mark.skipif(hardware.has_gpu(), reason="a card's events are not seen")


@pytest.mark.parametrize("keeps_stream", [False, True])
def test_a_launch_that_lost_its_stream_is_named(keeps_stream):
    with cu.check(raises=False) as report:
        kernels.two_steps(*map(from_dlpack, ones(3)), CUstream(SIDE), keeps_stream)
    assert bool(report.findings) != keeps_stream
    assert keeps_stream or named(report, "race") >= lines("lost", "load", "store")


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_launches_through_one_helper_are_named_by_its_callers(in_a_loop):
    x, shared = ones(2)
    with cu.check(raises=False) as report:
        if in_a_loop:
            for stream in (SIDE, OTHER):
                run(x, shared, stream=stream)  # at: both
        else:
            run(x, shared, stream=SIDE)  # at: earlier
            run(x, shared, stream=OTHER)  # at: later
    (finding,) = report.findings
    names = ("both", "both") if in_a_loop else ("later", "earlier")
    for name, text in zip(names, finding.message.splitlines(), strict=False):
        ((_, line),) = lines(name)
        assert f", test_streams_of_arrays.py:{line})" in text


@pytest.mark.parametrize("clash", ["write, read", "read, write", "write, write", "read, read"])
def test_two_streams_race_if_one_writes(clash):
    shared, a, b = ones(3)
    first, second = clash.split(", ")
    with cu.check(raises=False) as report:
        run(*((a, shared) if first == "write" else (shared, a)), stream=SIDE)
        run(*((b, shared) if second == "write" else (shared, b)), stream=OTHER)
    assert [finding.kind for finding in report.findings] == ["race"] * ("write" in clash)


@pytest.mark.parametrize(("start", "races"), [(1, False), (2, True)])
def test_views_that_interleave_race_only_where_they_share_elements(start, races):
    (x,) = ones()
    out = np.zeros(2 * SIZE + 2, np.float32)
    with cu.check(raises=False) as report:
        run(x, out[0::2][:SIZE], stream=SIDE)
        run(x, out[start::2][:SIZE], stream=OTHER)
    assert bool(report.findings) == races


@pytest.mark.parametrize("reads", [False, True])
def test_item_of_a_cpu_tensor_waits_for_the_current_stream(reads):
    torch = pytest.importorskip("torch", exc_type=ImportError)
    x, middle, out = torch.ones(3, SIZE)
    with cu.check(raises=False) as report:
        run(x, middle)
        if reads:
            middle[0].item()
        run(middle, out, stream=SIDE)
    assert bool(report.findings) != reads


def test_atomics_on_two_streams_do_not_race():
    x, total = ones(2)
    with cu.check():
        for stream in (SIDE, OTHER):
            run(x, total, stream=stream, kernel=kernels.sum_atomically)
    assert total[0] == 1 + 2 * SIZE


@pytest.mark.filterwarnings("ignore:cu.check. COULD NOT CHECK")
@pytest.mark.parametrize(("ignore", "verdict"), [((), "could not check"), ("race", "clean")])
def test_kernels_that_share_a_flag_are_undecided(ignore, verdict):
    flag = np.zeros(1, np.int32)
    (data,) = ones()
    with cu.check(raises=False, ignore=ignore) as report:
        run(flag, data, True, SIDE, kernel=kernels.hand_over)
        run(flag, data, False, OTHER, kernel=kernels.hand_over)
    assert report.verdict == verdict
    assert ("whether a flag orders" in str(report)) != bool(report.ignored)


def test_what_has_been_forgotten_is_not_called_clean(monkeypatch):
    monkeypatch.setattr(pending, "MOST_ALLOCATIONS", 4)
    x, *outs = ones(8)
    with pytest.raises(cu.CheckError, match="synchronize now and then"), cu.check():
        add_one = kernels.compiled(x, x)
        for out in outs:
            add_one(x, out, SIDE)
        add_one(outs[0], np.ones_like(x), OTHER)


def test_freed_memory_is_forgotten_and_no_array_is_kept_alive():
    memory = bytearray(4 * SIZE)
    (x,) = ones()
    with cu.check():
        add_one = kernels.compiled(x, x)
        for stream in (SIDE, OTHER):
            out = np.frombuffer(memory, np.float32)  # a new array at the same address
            add_one(x, out, stream)
            last = weakref.ref(out)
            del out
            assert last() is None


def test_a_race_with_one_of_many_earlier_launches_is_found():
    (x,) = ones()
    rows = np.zeros((200, SIZE), np.float32)
    with cu.check(raises=False) as report:
        add_one = kernels.compiled(x, rows[0])
        for row in rows[:-1]:
            add_one(x, row, SIDE)
        add_one(x, rows[-1], OTHER)
        assert not report.findings
        add_one(rows[3], np.ones_like(x), OTHER)
    assert named(report, "race") >= lines("load", "store")


def test_an_event_orders_the_launches_before_it_however_many_follow():
    (x,) = ones()
    rows = np.zeros((100, SIZE), np.float32)
    event = streams.Event()
    with cu.check():
        add_one = kernels.compiled(x, rows[0])
        add_one(x, rows[0], SIDE)
        event.record(streams.with_handle(SIDE))
        for row in rows[1:]:
            add_one(x, row, SIDE)
        streams.with_handle(OTHER).wait(event)
        add_one(rows[0], np.ones_like(x), OTHER)


@pytest.mark.parametrize("pdl", [False, True])
def test_what_is_kept_of_launches_does_not_grow_with_their_number(pdl):
    x, out = ones(2)

    def kept_after(launches):
        for _ in range(launches):
            add_one(x, out, SIDE)
        gc.collect()
        ours = tracemalloc.Filter(True, "*/cute_utils/*program*")
        return sum(each.size for each in tracemalloc.take_snapshot().filter_traces([ours]).traces)

    with cu.check():
        add_one = kernels.compiled(x, out, "twls", pdl=pdl)
        tracemalloc.start()
        try:
            few, many = kept_after(20), kept_after(200)
        finally:
            tracemalloc.stop()
    assert few > 0
    assert many - few < 200 * 32  # the touches of one launch take hundreds of bytes
