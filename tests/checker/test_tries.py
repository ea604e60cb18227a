"""A poll orders nothing if its thread would have gone on without it."""

import cutlass.cute as cute
import numpy as np
import pytest
from cutlass import Constexpr, Int32, const_expr

import cute_utils as cu
from cute_utils.checker import Checker
from tests.simulator.kernels import run

FLAG_IS_DOWN = "ld.acquire.gpu.global.u32 %r1, [%out]; setp.eq.u32 %p1, %r1, 0;"
BY_ATOMIC = "atom.acquire.gpu.global.add.u32 %r1, [%out], 0; setp.eq.u32 %p1, %r1, 0;"
BY_MBARRIER = "mbarrier.try_wait.parity.shared.b64 %p4, [bars], 0; not.pred %p1, %p4;"
MAY_TRY_AGAIN = "add.u32 %r2, %r2, 1; setp.lt.u32 %p2, %r2, 1000;"
#: Each is a consumer's wait. POLL sets %p1 if it fails.
GIVES_UP = {
    "one try": "POLL",
    "a sleep and no second try": "POLL @%p1 nanosleep.u32 100;",
    "a few tries in a row": "POLL @!%p1 bra on; POLL @!%p1 bra on; POLL @!%p1 bra on; POLL on:",
    "a counter in the condition": f"l: POLL {MAY_TRY_AGAIN} and.pred %p3, %p1, %p2; @%p3 bra l;",
    "a break": f"l: POLL @!%p1 bra on; nanosleep.u32 9; {MAY_TRY_AGAIN} @%p2 bra l; on:",
    "a deadline": "l: POLL @!%p1 bra on; mov.u64 %d1, %clock64; setp.lt.u64 %p2, %d1, 99999999; "
    "@%p2 bra l; on:",
    "a count that is stored": f"l: POLL @!%p1 bra on; {MAY_TRY_AGAIN} @%p2 bra l; "
    "on: st.global.u32 [%out+12], %r2;",
}
INSISTS = {
    "a plain loop": "l: POLL @%p1 bra l;",
    "a loop that counts": f"l: POLL {MAY_TRY_AGAIN} @%p1 bra l; st.global.u32 [%out+12], %r2;",
    "at least some tries": f"l: POLL {MAY_TRY_AGAIN} or.pred %p3, %p1, %p2; @%p3 bra l;",
    "a trap": f"l: POLL @!%p1 bra on; {MAY_TRY_AGAIN} @%p2 bra l; trap; on:",
    "a return": f"l: POLL {MAY_TRY_AGAIN} and.pred %p3, %p1, %p2; @%p3 bra l; @%p1 ret;",
    "a second loop": f"l: POLL @!%p1 bra on; {MAY_TRY_AGAIN} @%p2 bra l; m: POLL @%p1 bra m; on:",
    "a count of successes": "l: POLL @%p1 bra l; add.u32 %r2, %r2, 1; setp.lt.u32 %p2, %r2, 3; "
    "@%p2 bra l;",
    "a fixed condition": "setp.lt.u32 %p2, %t, 99; l: POLL and.pred %p3, %p1, %p2; @%p3 bra l;",
}


def report_of(wait, poll):
    """Warp 0 writes a value and signals, long before warp 1 waits and reads the value."""
    signal = "st.release.gpu.global.u32 [%out], 1;"
    if poll == BY_MBARRIER:
        signal = "mbarrier.arrive.shared.b64 _, [bars];"
    body = f"""setp.eq.u32 %p5, %t, 0; @%p5 mbarrier.init.shared.b64 [bars], 1; bar.sync 0;
        @%p5 st.global.u32 [%out+4], 5; @%p5 {signal} setp.ne.u32 %p6, %t, 32; @%p6 ret;
        nanosleep.u32 100000; mov.u32 %r2, 0; {wait.replace("POLL", poll)}
        ld.global.u32 %r3, [%out+4]; st.global.u32 [%out+8], %r3;"""
    checker = Checker()
    out = run(body, np.zeros(4, np.int32), block=64, observers=[checker])
    assert out[2] == 5
    return checker.report


@pytest.mark.parametrize("poll", [FLAG_IS_DOWN, BY_ATOMIC, BY_MBARRIER], ids=["ld", "atom", "try"])
@pytest.mark.parametrize("name", GIVES_UP | INSISTS)
def test_a_wait_that_may_give_up_is_a_race_although_it_succeeded(name, poll):
    report = report_of((GIVES_UP | INSISTS)[name], poll)
    found = [(each.kind, {line for _, line in each.places}) for each in report.findings]
    assert found == ([("race", {2, 4})] if name in GIVES_UP else [])


def test_a_note_names_the_poll():
    (note,) = report_of(GIVES_UP["a break"], FLAG_IS_DOWN).remarks
    assert note.startswith("k.py:3 polls, but its thread goes on in the same way")


def test_a_load_whose_value_is_dropped_acquires_a_flag_that_has_been_seen():
    relaxed_loop = f"l: {FLAG_IS_DOWN.replace('acquire', 'relaxed')} @%p1 bra l;"
    acquire = "ld.acquire.gpu.global.u32 %r4, [%out];"
    assert report_of(relaxed_loop, "").findings
    assert not report_of(relaxed_loop + acquire, "").findings


@cute.kernel
def warns_of_a_time_out(cells, reads_anyway: Constexpr):
    if cute.arch.block_idx()[0] == 0:
        cells[1] = 5
        cute.arch.atomic_add(cells.iterator, Int32(1), sem="release", scope="gpu")
    else:
        tries = Int32(0)
        flag = Int32(0)
        while flag == 0 and tries < 100_000:
            flag = cute.arch.atomic_add(cells.iterator, Int32(0), sem="acquire", scope="gpu")
            tries += 1
        if flag == 0:
            cute.printf("gave up after {} tries", tries)
        if const_expr(reads_anyway):
            cells[2] = cells[1]
        elif flag != 0:
            cells[2] = cells[1]


@pytest.mark.parametrize("reads_anyway", [False, True])
def test_to_print_a_time_out_does_not_handle_it(reads_anyway):
    @cute.jit
    def launch(cells):
        warns_of_a_time_out(cells, reads_anyway).launch(grid=(2, 1, 1), block=(1, 1, 1))

    with cu.check(raises=False) as report:
        launch(np.zeros(3, np.int32))
    assert report.verdict == ("findings" if reads_anyway else "clean")
