"""Bugs that no run of blocks in step can show, and the right kernels beside them."""

import numpy as np
import pytest

from cute_utils.checker import Checker
from cute_utils.simulator import staggered
from tests.checker.test_model import INIT, case, found
from tests.simulator.kernels import run, wait


def two_flags(condition, consumer):
    """Two blocks each write a cell and raise a flag. The third waits, and reads both cells."""
    return f"""sub.u32 %r5, %b, {consumer}; add.u32 %r5, %r5, 3; rem.u32 %r5, %r5, 3;
        setp.eq.u32 %p1, %r5, 0; @%p1 bra l; mad.wide.u32 %d1, %r5, 4, %out;
        st.global.u32 [%d1+8], 5;
        st.release.gpu.global.u32 [%d1], 1; ret;
        l: ld.acquire.gpu.u32 %r1, [%out+4]; ld.acquire.gpu.u32 %r2, [%out+8];
        {condition}.b32 %r3, %r1, %r2; setp.eq.u32 %p2, %r3, 0; @%p2 bra l;
        ld.global.u32 %r1, [%out+12]; ld.global.u32 %r2, [%out+16];"""


def grid_barriers(comparison, blocks):
    return "".join(
        f"""red.release.gpu.global.add.u32 [%out], 1; l{n}: ld.acquire.gpu.u32 %r1, [%out];
        setp.{comparison}.u32 %p1, %r1, {n * blocks}; @%p1 bra l{n};"""
        for n in (1, 2)
    )


def count_by_shuffle(needed, pause=""):
    """Block 0 needs the cell of the last block, and waits for some of the others to count."""
    return f"""setp.eq.u32 %p1, %b, 0; @%p1 bra l; setp.ne.u32 %p1, %t, 0; @%p1 ret;
        mad.wide.u32 %d1, %b, 4, %out; st.global.u32 [%d1], 5;
        red.release.gpu.global.add.u32 [%out], 1; ret;
        l: {pause} ld.acquire.gpu.u32 %r1, [%out]; shfl.sync.idx.b32 %r2, %r1, 0, 31, -1;
        setp.lt.u32 %p2, %r2, {needed}; @%p2 bra l; ld.global.u32 %r3, [%out+156];"""


def only_if_up(then):
    """Block 1 looks once at a flag that block 0 raises late."""
    return f"""setp.eq.u32 %p1, %b, 1; @%p1 bra look; {"add.u32 %r1, %r1, 1; bar.sync 0;" * 40}
        st.global.u32 [%out+4], 5; st.relaxed.gpu.global.u32 [%out], 1; ret;
        look: ld.acquire.gpu.u32 %r1, [%out]; setp.eq.u32 %p2, %r1, 0; @%p2 ret; {then}"""


def two_stages(refresh):
    """Warp 0 fills two stages. Warp 1 waits for each, unless a try has succeeded."""
    try_wait = "mbarrier.try_wait.parity.shared.b64 %p4, [{}], 0;"
    return f"""{INIT.format(1)} @%p1 mbarrier.init.shared.b64 [bars+8], 1; bar.sync 0;
        setp.ge.u32 %p2, %t, 32; @%p2 bra reads; @!%p1 ret; nanosleep.u32 100;
        st.shared.u32 [tile], 1; mbarrier.arrive.shared.b64 _, [bars]; nanosleep.u32 100;
        st.shared.u32 [tile+4], 2; mbarrier.arrive.shared.b64 _, [bars+8]; ret;
        reads: {try_wait.format("bars")} @%p4 bra a; {wait()} a: ld.shared.u32 %r1, [tile];
        {try_wait.format("bars+8") if refresh else ""} @%p4 bra b; {wait("bars+8")}
        b: ld.shared.u32 %r2, [tile+4];"""


THREE = {"grid": 3, "block": 1}
CASES = {
    **{f"block {n} waits for both": case(two_flags("and", n), **THREE) for n in range(3)},
    **{
        f"block {n} waits for either": case(two_flags("or", n), ("race", 3, 7), **THREE)
        for n in range(3)
    },
    "a wait for all arrivals": case(count_by_shuffle(39), grid=40),
    "a wait for all but one": case(count_by_shuffle(38), ("race", 2, 5), grid=40),
    "the same with a sleep": case(
        count_by_shuffle(38, "nanosleep.u32 500;"), ("race", 2, 5), grid=40
    ),
    "a wait for either neighbour, of which the nearer is needed": case(
        """mad.wide.u32 %d1, %b, 4, %out; setp.lt.u32 %p1, %b, 2; @%p1 bra on;
        l: ld.acquire.gpu.u32 %r1, [%d1+-4]; ld.acquire.gpu.u32 %r2, [%d1+-8];
        or.b32 %r3, %r1, %r2; setp.eq.u32 %p2, %r3, 0; @%p2 bra l; ld.global.u32 %r4, [%d1+20];
        on: st.global.u32 [%d1+24], 5; st.release.gpu.u32 [%d1], 1;""",
        ("race", 3, 4),
        grid=6,
        block=1,
    ),
    "a path that needs an early block": case(
        only_if_up("ld.global.u32 %r2, [%out+4];"), ("race", 2, 3), grid=2, block=1
    ),
    "a try for each wait": case(two_stages(True), block=64),
    "one try for two waits": case(two_stages(False), ("race", 4, 7), block=64),
}


@pytest.mark.parametrize("name", CASES)
def test_the_findings_are_exactly_these_under_every_seed(name):
    body, expected, shape = CASES[name]
    assert [found(body, seed, **shape) for seed in range(3)] == [expected] * 3


def checked(body, **options):
    checker = Checker()
    out = run(body, np.zeros(8, np.int32), block=1, observers=[checker], **options)
    return checker.report, out


@pytest.mark.parametrize("blocks", [2, 3, 50])
@pytest.mark.parametrize(("comparison", "kinds"), [("lt", set()), ("ne", {"hang"})])
def test_a_block_that_runs_ahead_can_make_another_miss_its_count(comparison, kinds, blocks):
    report, out = checked(grid_barriers(comparison, blocks), grid=blocks)
    assert {finding.kind for finding in report.findings} == kinds
    assert all("under other timing" in finding.message for finding in report.findings)
    assert out[0] == 2 * blocks  # the other runs leave the launch's memory alone


#: The steps of a barrier that resets itself. The last block to arrive resets and releases it.
BARRIER_STEPS = {
    "look": "ld.relaxed.gpu.u32 %r1, [%out+4];",
    "arrive": "atom.acq_rel.gpu.add.u32 %r2, [%out], 1; setp.eq.u32 %p1, %r2, 4;",
    "reset": "@%p1 st.relaxed.gpu.u32 [%out], 0;",
    "release": "@%p1 red.release.gpu.add.u32 [%out+4], 1;",
}


@pytest.mark.parametrize(
    ("order", "hangs"),
    [
        ("look arrive reset release", False),
        ("arrive look reset release", True),
        ("look arrive release reset", True),
    ],
)
def test_a_pause_between_two_atomics_can_break_a_barrier(order, hangs):
    steps = "".join(BARRIER_STEPS[name] for name in order.split())
    body = f"""mov.u32 %r5, 0; lap: {steps}
        l: ld.acquire.gpu.u32 %r3, [%out+4]; setp.eq.u32 %p2, %r3, %r1; @%p2 bra l;
        add.u32 %r5, %r5, 1; setp.lt.u32 %p3, %r5, 3; @%p3 bra lap;"""
    report, out = checked(body, grid=5)
    assert out[:2].tolist() == [0, 3]
    assert {finding.kind for finding in report.findings} == ({"hang"} if hangs else set())


def test_a_failed_compare_and_swap_releases_nothing():
    body = """setp.eq.u32 %p1, %b, 1; @%p1 bra reads; st.global.u32 [%out+4], 5;
        atom.release.gpu.cas.b32 %r1, [%out], {}, 7; red.relaxed.gpu.add.u32 [%out+8], %r1; ret;
        reads: ld.acquire.gpu.u32 %r1, [%out]; nanosleep.u32 500; ld.acquire.gpu.u32 %r1, [%out];
        setp.eq.u32 %p2, %r1, {}; @%p2 ld.global.u32 %r2, [%out+4];"""
    assert found(body.format(0, 7), grid=2, block=1) == set()
    assert found(body.format(9, 0), grid=2, block=1) == {("race", frozenset({1, 4}))}


@pytest.mark.parametrize(
    ("then", "words"),
    [
        ("trap;", "whether this trap is a bug"),
        ("frobnicate.u32 %r1;", "under other timing, which stopped at"),
    ],
)
def test_a_run_that_ends_early_is_not_clean(then, words):
    report, _ = checked(only_if_up(then), grid=2)
    assert report.verdict == "could not check"
    assert words in str(report)


def test_a_long_run_is_cut_short_with_a_note(monkeypatch):
    monkeypatch.setattr(staggered, "MOST_STEPS", 10)
    report, _ = checked(grid_barriers("lt", 8), grid=8)
    assert ["was cut short" in note for note in report.remarks] == [True]
