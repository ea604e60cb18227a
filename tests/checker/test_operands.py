"""The rules on a WGMMA's registers, each in a few lines of PTX."""

import pytest

from tests.checker.test_model import (
    PUT,
    case,
    found,
)


def multiplied(*lines):
    """`MULTIPLY` has the accumulator %r1 to %r4, and takes A from %r5 to %r8."""
    start = "mov.u32 %r9, tile; shr.u32 %r9, %r9, 4; cvt.u64.u32 %d1, %r9;"
    zeros = "".join(f"mov.u32 %r{number}, 0;" for number in range(1, 9))
    return "\n".join([f"{PUT} fence.proxy.async; bar.sync 0; {start} {zeros}", *lines, FINISH])


MULTIPLY = (
    "wgmma.mma_async.sync.aligned.m64n8k32.s32.u8.u8"
    " {%r1, %r2, %r3, %r4}, {%r5, %r6, %r7, %r8}, %d1, 1;"
)
FENCE = "wgmma.fence.sync.aligned;"
FINISH = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
AGAIN = "mov.u32 %r10, 0;"
LOOP = FINISH + "add.u32 %r10, %r10, 1; setp.lt.u32 %p1, %r10, 2; @%p1 bra l;"
KEEP = "st.global.u32 [%cell], %r3;"
LOAD_A = "ld.global.u32 %r5, [%cell];"
CASES = {
    name: case(multiplied(*lines), *expected, block=128)
    for name, lines, *expected in [
        ("a chain of WGMMAs needs one fence", [LOAD_A, FENCE, MULTIPLY, FINISH, MULTIPLY]),
        ("the first WGMMA needs one", [MULTIPLY], ("undefined", 2)),
        ("A is loaded after the fence", [FENCE, LOAD_A, MULTIPLY], ("race", 3, 4)),
        (
            "arithmetic has moved past the fence",
            ["ld.global.u32 %r9, [%cell];", FENCE, "add.u32 %r5, %r9, 1;", MULTIPLY],
        ),
        (
            "the accumulator is scaled with no fence after",
            [FENCE + MULTIPLY + FINISH, "shl.b32 %r1, %r1, 1;", MULTIPLY],
            ("race", 2, 4),
        ),
        (
            "the accumulator is stored with no fence after",
            [FENCE + MULTIPLY + FINISH, KEEP, MULTIPLY],
            ("race", 3, 4),
        ),
        ("a read has moved past the fence", [FENCE + MULTIPLY + FINISH, FENCE, KEEP, MULTIPLY]),
        (
            "that read does not run",
            [FENCE + MULTIPLY + FINISH, "setp.gt.u32 %p1, %t, 999; @%p1 " + KEEP, MULTIPLY],
        ),
        (
            "a fence under a condition",
            [LOAD_A, "setp.lt.u32 %p1, %t, 999; @%p1 " + FENCE, MULTIPLY],
        ),
        ("zeros have moved past the fence", [FENCE + AGAIN, "mov.u32 %r1, 0; l:", MULTIPLY, LOOP]),
        (
            "a loop clears the accumulator, and the fence is outside it",
            [FENCE + AGAIN, "l: mov.u32 %r1, 0;", MULTIPLY, LOOP],
            ("race", 3, 4),
        ),
        ("A is loaded in flight", [FENCE + MULTIPLY, LOAD_A], ("race", 2, 3)),
        ("A is loaded after the wait", [FENCE + MULTIPLY, FINISH, LOAD_A]),
        (
            "the wait leaves that WGMMA in flight",
            [FENCE + MULTIPLY, FINISH.replace(" 0;", " 1;"), LOAD_A],
            ("race", 2, 4),
        ),
        (
            "the accumulator is loaded in flight",
            [FENCE + MULTIPLY, "ld.global.u32 %r2, [%cell];"],
            ("race", 2, 3),
        ),
    ]
}


@pytest.mark.parametrize("name", CASES)
def test_the_findings_are_exactly_these(name):
    body, expected, shape = CASES[name]
    assert [found(body, seed, **shape) for seed in range(2)] == [expected] * 2
