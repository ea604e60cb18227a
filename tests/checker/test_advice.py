"""A finding's advice names what would mend it: with that change, the kernel is clean."""

import numpy as np
import pytest

from tests.checker.test_model import BULK, CLUSTER, PEER, PUT, message
from tests.checker.test_operands import FENCE, KEEP, MULTIPLY, multiplied
from tests.checker.test_rules import checked

ONE_THREAD = {"block": 1}
TWO_BLOCKS = {"grid": 2, "block": 1}
WARPGROUP = {"block": 128}
FILLED = "st.shared.v4.u32 [tile], {1, 2, 3, 4}; fence.proxy.async;"
STORE = BULK.replace("128", "16")
COMMIT = "wgmma.commit_group.sync.aligned;"
WAIT = "wgmma.wait_group.sync.aligned 0;"


def after_a_wgmma(use):
    return multiplied(FENCE, MULTIPLY, "HERE" + WAIT, use).rpartition("\n")[0]


#: The kernel, what stands `HERE` in it with the bug and without, the advice, and the launch.
CASES = {
    "an accumulator": (after_a_wgmma(KEEP), "", COMMIT, "no commit_group", WARPGROUP),
    "a WGMMA's A": (
        after_a_wgmma("ld.global.u32 %r5, [%cell];"),
        *("", COMMIT, "no commit_group", WARPGROUP),
    ),
    "a WGMMA's B": (
        after_a_wgmma("bar.sync 0; st.shared.u32 [%mine], 7;"),
        *("", COMMIT, "no warpgroup.commit_group()", WARPGROUP),
    ),
    "a WGMMA that is committed": (
        multiplied(FENCE, MULTIPLY, COMMIT + "HERE", KEEP),
        *("", WAIT, "no wait_group", WARPGROUP),
    ),
    "a cp.async": (
        "cp.async.ca.shared.global [%mine], [%out], 4; HERE cp.async.wait_group 0;\n"
        "st.shared.u32 [%mine], 7;",
        *("", "cp.async.commit_group;", "no cp_async_commit_group()", ONE_THREAD),
    ),
    "a wait for only the reads": (
        f"{FILLED} {STORE} cp.async.bulk.commit_group; cp.async.bulk.wait_groupHERE 0;\n"
        "ld.global.u32 %r1, [%out];",
        *(".read", "", "read=True", ONE_THREAD),
    ),
    "a release": (message("release.HERE", "acquire.gpu"), "cta", "gpu", "k.py:3 ", TWO_BLOCKS),
    "an acquire": (message("release.gpu", "acquire.HERE"), "cluster", "gpu", "k.py:4 ", TWO_BLOCKS),
    "a fence": (
        message("relaxed.gpu", "acquire.gpu", before="fence.acq_rel.HERE;"),
        *("cta", "gpu", "The scope at k.py:3 ", TWO_BLOCKS),
    ),
    "an atomic": ("red.HERE.global.add.u32 [%out], 1;", "cta", "gpu", "The scope at", TWO_BLOCKS),
    "a load from a block that exits": (
        f"{PUT} {CLUSTER} {PEER}\nld.shared::cluster.u32 %r1, [%r3]; HERE",
        *("", CLUSTER, "it. A cluster barrier before the exit", TWO_BLOCKS | {"cluster": 2}),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_advice_is_what_mends_the_kernel(name):
    body, wrong, right, advice, shape = CASES[name]
    spare = np.zeros(1024, np.int32)
    out = spare[-spare.ctypes.data % 16 // 4 :]
    findings = checked(body.replace("HERE", wrong), out, **shape).findings
    assert findings and all(advice in each.message.splitlines()[-1] for each in findings), findings
    out[:] = 0
    assert not checked(body.replace("HERE", right), out, **shape).findings


@pytest.mark.parametrize(
    "body",
    [message("relaxed.cluster", "acquire.cluster"), "st.global.u32 [%out], %b; fence.acq_rel.cta;"],
    ids=["it has both blocks", "there is no flag"],
)
def test_a_scope_is_not_blamed_if_a_wider_one_would_not_help(body):
    (finding,) = checked(body, np.zeros(2, np.int32), cluster=2, **TWO_BLOCKS).findings
    assert "scope" not in finding.message


@pytest.mark.parametrize("spinners", [1, 32])
def test_a_warp_that_spins_on_a_flag_is_not_said_to_wait_for_its_own_block(spinners):
    body = f"""bar.sync 0; setp.ge.u32 %p1, %t, {spinners}; @%p1 bra meet;
        l: ld.acquire.gpu.global.u32 %r1, [%out]; setp.eq.u32 %p2, %r1, 0; @%p2 bra l;
        meet: bar.sync 0;"""
    (finding,) = checked(body, grid=2, block=96).findings
    assert finding.kind == "hang" and "spins on out" in finding.message
    assert "warp 0 ->" not in finding.message
