"""Atomic and volatile accesses of which only one order is right."""

import pytest

from tests.checker.test_model import GPU, case, found

VOLATILE = "st.volatile.global.u32 [%out+4], 5;"
ADD = "red.global.add.u32 [%out+4], 1;"
LOAD = "ld.volatile.global.u32 %r2, [%out+4];"
STORE = "st.global.u32 [%out+8], %r2;"
ZERO = "st.relaxed.gpu.global.u32 [%out+4], 0;"
THROUGH_SHARED = "st.shared.u32 [tile], %r2; bar.sync 0; ld.shared.u32 %r2, [tile];"


def last_block(write, fence, read, first_reader=2):
    """Each block writes and takes a ticket, and the last one reads."""
    return f"""{write} {fence}
        atom.global.add.u32 %r1, [%out], 1; setp.lt.u32 %p1, %r1, {first_reader}; @%p1 ret; {GPU}
        {read}"""


def first_and_rest(first, rest):
    return f"""setp.eq.u32 %p1, %b, 0; @%p1 {first}
        {rest}"""


RACE = ("race", 1, 3)
CASES = {
    "a sum is read after a fence": (last_block(ADD, GPU, LOAD + STORE),),
    "a sum is read with no fence": (last_block(ADD, "", LOAD + STORE), RACE),
    "a volatile store with no fence": (last_block(VOLATILE, "", LOAD + STORE), RACE),
    "the value goes through shared memory": (
        last_block(ADD, "", LOAD + THROUGH_SHARED + STORE),
        RACE,
    ),
    "the sum is taken by an exchange": (
        last_block(ADD, "", "atom.global.exch.b32 %r2, [%out+4], 0;" + STORE),
        RACE,
    ),
    "the value is polled until it is whole": (
        last_block(ADD, "", f"l: {LOAD} setp.ne.u32 %p2, %r2, 3; @%p2 bra l; {LOAD} {STORE}"),
    ),
    "the value only goes into another atomic": (
        last_block(ADD, "", LOAD + "red.global.max.u32 [%out+8], %r2;"),
    ),
    "every block logs the sum so far, unless it is the first": (
        last_block(ADD, "", LOAD + "st.global.u32 [%cell+8], %r2;", first_reader=1),
    ),
    "no flag follows the write": (
        f"""atom.global.add.u32 %r1, [%out], 1; {ADD}
        setp.ne.u32 %p1, %r1, 2; @%p1 ret; {LOAD} {STORE}""",
    ),
    "a counter is sampled with no flag": (f"{ADD} {LOAD} st.global.u32 [%cell+8], %r2;",),
    "a sum is zeroed while others add": (first_and_rest(ZERO, ADD), ("race", 1, 2)),
    "it is zeroed after they have added": (
        f"{ADD}\nsetp.eq.u32 %p1, %b, 0; @%p1 atom.global.exch.b32 %r1, [%out+4], 0;",
        ("race", 1, 2),
    ),
    "it is zeroed once all have been counted": (
        f"""{ADD} setp.ne.u32 %p1, %b, 0; @%p1 ret;
        l: {LOAD} setp.ne.u32 %p2, %r2, 3; @%p2 bra l; {ZERO}""",
    ),
    "what has been added so far is taken out": (
        first_and_rest("atom.global.exch.b32 %r2, [%out+4], 0;", f"{ADD} @%p1 {STORE}"),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_findings_are_exactly_these_under_every_seed(name):
    body, expected, _ = case(*CASES[name])
    assert [found(body, seed, grid=3, block=1) for seed in range(3)] == [expected] * 3
