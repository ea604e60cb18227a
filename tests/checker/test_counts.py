"""A finding's count is the number of its occurrences, as a loop over the threads counts them."""

import tracemalloc

import cutlass
import cutlass.cute as cute
import numpy as np
import pytest

import cute_utils as cu
from cute_utils.checker import Checker, timings
from cute_utils.checker.order import shadows, snapshots
from tests.simulator.kernels import run

THREADS = 32


@cute.kernel
def shifted(a, out, shift, steps: cutlass.Constexpr):
    t = cu.thread_index()
    total = cutlass.Int32(0)
    for step in cutlass.range_constexpr(steps):
        total += a[t + shift + step]
    out[t] = total


@cute.jit
def launch_shifted(a, out, shift: cutlass.Int32, steps: cutlass.Constexpr):
    shifted(a, out, shift, steps).launch(grid=(1, 1, 1), block=(THREADS, 1, 1))


def stray_reads(shift, steps, inside_allocation):
    memory = np.zeros(3 * THREADS, np.int32)
    arrays = [memory] if inside_allocation else []
    with cu.check(raises=False, arrays=arrays) as report:
        launch_shifted(memory[:THREADS], np.zeros(THREADS, np.int32), shift, steps)
    (finding,) = report.findings
    return finding, sum(t + shift + s >= THREADS for t in range(THREADS) for s in range(steps))


@pytest.mark.parametrize("inside_allocation", [False, True])
@pytest.mark.parametrize("shift", [1, 5])
def test_a_stray_read_counts_once(shift, inside_allocation):
    finding, expected = stray_reads(shift, 1, inside_allocation)
    assert finding.count == expected
    assert str(finding).endswith("Seen 5 times.") if expected > 1 else "Seen" not in str(finding)


def test_a_check_of_several_accesses_at_once_gives_a_lower_bound():
    finding, expected = stray_reads(0, 4, inside_allocation=True)
    assert 1 < finding.count <= expected
    assert f"Seen at least {finding.count} times." in str(finding)


ONE = "setp.eq.u32 %p1, %t, 0;"
FEW = "setp.lt.u32 %p2, %t, 5;"
#: For blocks of 128 threads: a kernel, the kind of its finding, and the count.
CASES = {
    "misaligned loads": (f"{FEW} @%p2 ld.global.u32 %r1, [%cell+2];", "alignment", 5),
    "a store after the reads of three other warps": (
        f"{ONE} @!%p1 ld.shared.u32 %r1, [tile];\n@%p1 st.shared.u32 [tile], 1;",
        "race",
        1,
    ),
    "a wide store over two racing ones": (
        f"{ONE} setp.eq.u32 %p2, %t, 64; @%p2 st.shared.u32 [tile], 1;"
        "@%p2 st.shared.u32 [tile+4], 1;\n@%p1 st.shared.u64 [tile], 7;",
        "race",
        1,
    ),
    "an undefined value with two uses": (
        f"{FEW} @!%p2 ret; ld.shared.u32 %r1, [%mine];\nst.global.u32 [%cell], %r1;\n"
        "setp.eq.u32 %p3, %r1, 0; @%p3 st.global.u32 [%cell], 0;",
        "uninitialised",
        5,
    ),
    "two undefined values at one line": (
        f"{FEW} @!%p2 ret;" + "ld.shared.u32 %r1, [%mine]; st.global.u32 [%cell], %r1;" * 2,
        "uninitialised",
        10,
    ),
    "a wrapped index that is read and written": (
        f"{FEW} @!%p2 ret; add.s32 %r1, %t, 65536; mul.lo.s32 %r1, %r1, 65536;"
        "mad.wide.s32 %d1, %r1, 4, %out; ld.global.u32 %r2, [%d1]; st.global.u32 [%d1], %r2;",
        "overflow",
        5,
    ),
    "too many arrivals": (
        f"{ONE} {FEW} @%p1 mbarrier.init.shared.b64 [bars], 2; bar.sync 0;\n"
        "@%p2 mbarrier.arrive.shared.b64 _, [bars];",
        "barrier",
        5,
    ),
    "a deadlock": ("barrier.cluster.wait;", "hang", 1),
}


@pytest.mark.parametrize("name", CASES)
def test_an_occurrence_counts_once_in_each_launch(name):
    body, kind, count = CASES[name]
    checker = Checker()
    for launches in (1, 2):
        run(body, block=128, observers=[checker])
        found = [finding.count for finding in checker.report.findings if finding.kind == kind]
        assert found == [launches * count]


LOCKED_SUM = """
    setp.ne.u32 %p3, %t, 0; @%p3 ret;
    l: atom.acquire.gpu.cas.b32 %r3, [%out], 0, 1; setp.ne.u32 %p2, %r3, 0; @%p2 bra l;
    ld.u32 %r4, [%out+4]; add.u32 %r4, %r4, 1; st.u32 [%out+4], %r4; st.release.gpu.u32 [%out], 0;
    add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, {}; @%p1 bra l;
"""


def test_what_is_learned_through_flags_is_kept_in_memory_that_does_not_grow(monkeypatch):
    # The number of staggered runs depends on the launch's length, and each leaves garbage.
    monkeypatch.setattr(timings, "check_staggered", lambda *_: [])
    monkeypatch.setattr(snapshots, "_DEEPEST", 4)
    monkeypatch.setattr(snapshots, "_MOST_FLATTENED", 2)
    monkeypatch.setattr(shadows, "_MOST_DEFERRED", 0)

    def peak(laps):
        checker = Checker()
        tracemalloc.start()
        out = run(LOCKED_SUM.format(laps), grid=2, observers=[checker])
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert out[1] == 2 * laps
        assert not checker.report.findings
        return size

    peak(2)  # NumPy's first calls take memory too
    assert peak(120) < 1.2 * peak(30)
