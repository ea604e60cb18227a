"""Litmus tests of the memory model in docs/rules.md. Each is a few lines of PTX."""

import numpy as np
import pytest

from cute_utils.checker import Checker
from tests.simulator.kernels import run, wait

PUT = "st.shared.u32 [%mine], %t;"
NEXT = "xor.b32 %r1, %mine, {}; ld.shared.u32 %r2, [%r1];"
FIRST = "setp.eq.u32 %p1, %t, 0;"
INIT = FIRST + "@%p1 mbarrier.init.shared.b64 [bars], {}; bar.sync 0;"
LOW = "setp.lt.u32 %p2, %t, 32;"
CLUSTER = "barrier.cluster.arrive; barrier.cluster.wait;"
PEER = "xor.b32 %r3, %cluster_ctarank, 1; mapa.shared::cluster.u32 %r3, %mine, %r3;"
BULK = "cp.async.bulk.global.shared::cta.bulk_group [%out], [tile], 128;"
DRAIN = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"


def message(write, read, before="", after=""):
    """Block 0 writes and raises a flag; block 1 sees the flag and reads."""
    return f"""
        setp.eq.u32 %p3, %b, 1; @%p3 bra l;
        st.global.u32 [%out+4], 5;
        {before} st.{write}.global.u32 [%out], 1; ret;
        l: ld.{read}.global.u32 %r1, [%out]; setp.eq.u32 %p1, %r1, 0; @%p1 bra l; {after}
        ld.global.u32 %r2, [%out+4];
    """


def case(body, *expected, **shape):
    return body, {(kind, frozenset(lines)) for kind, *lines in expected}, shape


GPU, TWO = "fence.acq_rel.gpu;", {"grid": 2, "block": 1}
CASES = {
    "lanes with no sync_warp": case(f"{PUT}\n{NEXT.format(4)}", ("race", 1, 2)),
    "lanes with one": case(f"{PUT} bar.warp.sync -1;\n{NEXT.format(4)}"),
    "sync_warp does not order warps": case(
        f"{PUT} bar.warp.sync -1;\n{NEXT.format(128)}", ("race", 1, 2), block=64
    ),
    "a write after another warp's read": case(
        f"{PUT} bar.sync 0;\n{NEXT.format(128)}\nst.shared.u32 [%mine], -1;",
        ("race", 2, 3),
        block=64,
    ),
    "one of many readers is left out of the barrier": case(
        f"""{PUT} bar.sync 0; shr.u32 %r5, %t, 5; setp.ne.u32 %p4, %r5, 2; {FIRST}
        ld.shared.u32 %r2, [tile];
        @%p4 bar.sync 1, 96;
        @%p1 st.shared.u32 [tile], 9;""",
        ("race", 2, 4),
        block=128,
    ),
    "halves of a word": case(
        "mov.u32 %r1, tile; mad.lo.u32 %r1, %t, 2, %r1; st.shared.u16 [%r1], %t;"
    ),
    "a byte inside a vector": case(
        f"""{FIRST} @%p1 st.shared.v4.u32 [tile], {{1, 2, 3, 4}};
        setp.eq.u32 %p2, %t, 40; @%p2 st.shared.u8 [tile+9], 77;""",
        ("race", 1, 2),
        block=64,
    ),
    "lanes store one value, and read it": case(
        "st.shared.u32 [tile], 3; ld.shared.u32 %r1, [tile];"
    ),
    "a warp reads what its stmatrix wrote": case(
        "mov.u32 %r1, tile; mad.lo.u32 %r1, %t, 16, %r1;"
        "stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r1], {%t}; ld.shared.u32 %r2, [%mine];"
    ),
    "lanes store different values": case("st.shared.u32 [tile], %t;", ("race", 1)),
    "blocks store one value": case("st.global.u32 [%out], 3;", grid=40, block=1024),
    "the first and last waves": case(
        "rem.u32 %r1, %b, 39; mad.wide.u32 %d1, %r1, 4, %out; st.global.u32 [%d1], %b;",
        ("race", 1),
        grid=40,
        block=1024,
    ),
    "a block writes what all have read": case(
        "ld.global.u32 %r1, [%out]; bar.sync 0; or.b32 %r2, %t, %b; setp.eq.u32 %p1, %r2, 0;\n"
        "@%p1 st.global.u32 [%out], 1;",
        ("race", 1, 2),
        grid=3,
        block=64,
    ),
    "atomics": case("red.global.add.u32 [%out], 1; atom.max.u32 %r1, [%out], 2;", grid=3),
    "an atomic and a plain read": case(
        "red.global.add.u32 [%out], 1; bar.sync 0;\nld.global.u32 %r1, [%out];",
        ("race", 1, 2),
        grid=2,
    ),
    "atomics of too narrow a scope": case("red.cta.global.add.u32 [%out], 1;", ("race", 1), grid=2),
    "release and acquire": case(message("release.gpu", "acquire.gpu"), **TWO),
    "fences": case(message("volatile", "relaxed.gpu", GPU, GPU), **TWO),
    "no release": case(message("relaxed.gpu", "acquire.gpu"), ("race", 2, 5), **TWO),
    "no acquire": case(message("release.gpu", "relaxed.gpu"), ("race", 2, 5), **TWO),
    "a narrow fence": case(
        message("volatile", "acquire.gpu", "membar.cta;"), ("race", 2, 5), **TWO
    ),
    "a lock": case(
        """l: atom.acquire.gpu.cas.b32 %r1, [%out], 0, 1; setp.ne.u32 %p1, %r1, 0; @%p1 bra l;
        ld.u32 %r2, [%out+4]; add.u32 %r2, %r2, 1; st.u32 [%out+4], %r2;
        st.release.gpu.u32 [%out], 0;""",
        grid=3,
        block=40,
    ),
    "arrive orders only what came before": case(
        f"{LOW} @%p2 bar.arrive 1, 64;\n@%p2 {PUT} @%p2 ret; bar.sync 1, 64;\n{NEXT.format(128)}",
        ("race", 2, 3),
        block=64,
    ),
    "two sets of warps share an id": case("bar.sync 1, 64;", ("barrier", 1), block=128),
    "an mbarrier": case(
        f"{INIT.format(64)}{PUT} mbarrier.arrive.shared.b64 _, [bars]; {wait()} {NEXT.format(128)}",
        block=64,
    ),
    "a try whose result is dropped": case(
        f"{INIT.format(64)}\n{PUT} mbarrier.arrive.shared.b64 _, [bars];"
        f"mbarrier.try_wait.parity.shared.b64 %p2, [bars], 0;\n{NEXT.format(128)}",
        ("race", 2, 3),
        block=64,
    ),
    "the initial phase": case(f"{INIT.format(1)} {wait(parity=1)}", block=64),
    "a second wait for one phase": case(
        f"{INIT.format(1)} @%p1 mbarrier.arrive.shared.b64 _, [bars]; {wait()} {wait()} bar.sync 0;"
        "@%p1 mbarrier.arrive.shared.b64 _, [bars];",
        block=64,
    ),
    "a wait that the next phase can overtake": case(
        f"{INIT.format(1)}\n{wait(parity=1)}\n@%p1 mbarrier.arrive.shared.b64 _, [bars];",
        ("barrier", 2),
        block=64,
    ),
    "a copy with no proxy fence": case(
        f"{PUT} bar.sync 0; {FIRST}\n@%p1 {BULK} {DRAIN}", ("race", 1, 2)
    ),
    "the writers fence": case(f"{PUT} fence.proxy.async; bar.sync 0; {FIRST} @%p1 {BULK} {DRAIN}"),
    "the issuer fences": case(
        f"{PUT} bar.sync 0; {FIRST} @%p1 fence.proxy.async; @%p1 {BULK} {DRAIN}"
    ),
    "a wait for reads does not cover writes": case(
        f"{PUT} fence.proxy.async; bar.sync 0; {FIRST} @%p1 {BULK} {DRAIN} bar.sync 0;\n"
        "ld.global.u32 %r1, [%cell];",
        ("race", 1, 2),
    ),
    "another thread's cp.async": case(
        f"cp.async.ca.shared.global [%mine], [%cell], 4; cp.async.wait_all;\n{NEXT.format(4)}",
        ("race", 1, 2),
    ),
    "cp.async that tells an mbarrier": case(
        f"{INIT.format(64)} cp.async.ca.shared.global [%mine], [%cell], 4;"
        f"cp.async.mbarrier.arrive.noinc.shared.b64 [bars]; {wait()} {NEXT.format(128)}",
        block=64,
    ),
    "a peer's memory": case(
        f"{PUT} {CLUSTER} {PEER} ld.shared::cluster.u32 %r1, [%r3]; {CLUSTER}", grid=4, cluster=2
    ),
    "a peer that may have exited": case(
        f"{PUT} {CLUSTER} {PEER}\nld.shared::cluster.u32 %r1, [%r3];",
        ("barrier", 2),
        grid=2,
        cluster=2,
    ),
    "a peer that may not have started": case(
        f"{PEER}\nst.shared::cluster.u32 [%r3], 1; {CLUSTER}", ("barrier", 2), grid=2, cluster=2
    ),
}


def refill(after_load, write):
    """Warp 1 loads a word and releases it. Thread 0 waits for that, and writes there."""
    return f"""{INIT.format(32)} @%p1 mbarrier.init.shared.b64 [bars+8], 1; {LOW} @%p2 bra l;
        ld.shared.u32 %r1, [tile]; {after_load}
        mbarrier.arrive.shared.b64 _, [bars]; add.u32 %r2, %r1, 1; ret;
        l: @!%p1 ret; {wait()} mbarrier.arrive.expect_tx.shared.b64 _, [bars+8], 16;
        {write} {wait("bars+8")}"""


ST_ASYNC = (
    "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
    " [tile], {1, 2, 3, 4}, [bars+8];"
)
FETCH = (
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    " [tile], [%out], 16, [bars+8];"
)
PAIR = {"grid": 2, "cluster": 2}
USE = "add.u32 %r3, %r1, 1;"
CASES |= {
    "st.async overtakes a load": case(refill("", ST_ASYNC), ("race", 2, 3, 5), block=64, **PAIR),
    "the load is fenced": case(refill("fence.proxy.async;", ST_ASYNC), block=64, **PAIR),
    "only arithmetic uses the load": case(
        refill(USE, ST_ASYNC), ("race", 2, 3, 5), block=64, **PAIR
    ),
    "a bulk copy overtakes a load": case(refill("", FETCH), ("race", 2, 3, 5), block=64),
}


def arrivals(test, then="", before=""):
    """Blocks 0 to 2 each write a word and arrive. Block 3 waits until `test`, and reads them."""
    return f"""setp.eq.u32 %p3, %b, 3; @%p3 bra w;
        st.global.u32 [%cell+4], 5; {GPU} red.relaxed.gpu.global.add.u32 [%out], 1; ret;
        w: nanosleep.u32 1000; {before} l: ld.acquire.gpu.u32 %r1, [%out]; {test} @!%p1 bra l;
        ld.global.u32 %r2, [%out+4]; ld.global.u32 %r2, [%out+8]; ld.global.u32 %r2, [%out+12];
        {then}"""


def fetch(source):
    """Each thread fetches the word of `out` that `source` leaves in %r1, to one place."""
    copy = "mad.wide.u32 %d1, %r1, 4, %out; cp.async.ca.shared.global [tile], [%d1], 4;"
    return f"{source} {copy} cp.async.wait_all;"


FOUR, RESET = {"grid": 4, "block": 1}, "st.global.u32 [%out], 0;"
TICKET = "atom.global.add.u32 %r1, [%out], 1;"
ONE_BY_ONE = "mov.u32 %r5, 0; l: shr.u32 %r6, %t, 5; setp.ne.u32 %p4, %r5, %r6; @%p4 bra on;"
NEXT_WARP = "on: add.u32 %r5, %r5, 1; setp.lt.u32 %p5, %r5, 2; @%p5 bra l;"
ROWS = "mov.u32 %r1, tile; mad.lo.u32 %r1, %r2, 16, %r1;"
SEND = (
    INIT.format(1) + "@%p1 mbarrier.arrive.expect_tx.shared.b64 _, [bars], 128;\n"
    "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [{}], %t, [bars];"
)
NEW_MAP = (
    "@%p1 st.shared.u32 [tile], %b; add.u64 %d1, %out, 63; and.b64 %d1, %d1, -64; {}\n"
    "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
    " [%d1], [tile], 128;"
)
CASES |= {
    "a wait for every arrival": case(arrivals("setp.ge.u32 %p1, %r1, 3;"), **FOUR),
    "a wait for too few": case(arrivals("setp.ge.u32 %p1, %r1, 2;"), ("race", 2, 4), **FOUR),
    "the same, with the limit first": case(
        arrivals("setp.lt.s32 %p1, %r3, %r1;", before="mov.u32 %r3, 1;"), ("race", 2, 4), **FOUR
    ),
    "a count that is used as well as tested": case(
        arrivals("setp.ge.u32 %p1, %r1, 1; setp.eq.and.u32 %p1, %r1, 3, %p1;"), **FOUR
    ),
    "a flag is reset by one who saw it": case(arrivals("setp.eq.u32 %p1, %r1, 3;", RESET), **FOUR),
    "the last ticket resets the counter": case(
        f"{TICKET} setp.eq.u32 %p1, %r1, 3; @%p1 {RESET}", **FOUR
    ),
    "another ticket resets it": case(
        f"{TICKET} setp.eq.u32 %p1, %r1, 2;\n@%p1 {RESET}", ("race", 1, 2), **FOUR
    ),
    "the last block resets it without looking": case(
        f"{TICKET} setp.eq.u32 %p1, %b, 3;\n@%p1 {RESET}", ("race", 1, 2), **FOUR
    ),
    "the last lane writes what all lanes have read": case(
        f"{PUT} bar.sync 0; ld.shared.u32 %r2, [tile]; setp.eq.u32 %p1, %t, 31;\n"
        "@%p1 st.shared.u32 [tile], 9;",
        ("race", 1, 2),
    ),
    "a lane's own read comes after its neighbour's": case(
        f"{PUT} bar.sync 0;\n{NEXT.format(4)}\nld.shared.u32 %r3, [%mine];\n{PUT}", ("race", 2, 4)
    ),
    "the same in global memory": case(
        "ld.u32 %r1, [%cell+4];\nld.u32 %r2, [%cell];\nst.u32 [%cell], %t;", ("race", 1, 3)
    ),
    "stmatrix names a row twice": case(
        f"and.b32 %r2, %t, 3; {ROWS} stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r1], {{%t}};",
        ("race", 1),
    ),
    "st.async to a cell each": case(SEND.format("%mine") + wait(), **PAIR),
    "st.async to one cell": case(SEND.format("tile") + wait(), ("race", 2), **PAIR),
    "lanes fetch one word": case(fetch("mov.u32 %r1, 0;"), block=64),
    "lanes fetch different words": case(fetch("mov.u32 %r1, %t;"), ("race", 1)),
    "warps fetch one word in turn": case(
        ONE_BY_ONE + fetch("mov.u32 %r1, 0;") + NEXT_WARP, block=64
    ),
    "warps fetch different words in turn": case(
        ONE_BY_ONE + fetch("mov.u32 %r1, %r6;") + NEXT_WARP, ("race", 1), block=64
    ),
    "a proxy fence for global memory alone": case(
        f"{PUT} fence.proxy.async.global; bar.sync 0; {FIRST}\n@%p1 {BULK} {DRAIN}", ("race", 1, 2)
    ),
    "a tensor map for each block": case(
        FIRST + NEW_MAP.format("mad.wide.u32 %d1, %b, 128, %d1;"), grid=2, block=64
    ),
    "two blocks write one tensor map": case(
        FIRST + NEW_MAP.format(""), ("race", 2), grid=2, block=64
    ),
}


@pytest.mark.parametrize(
    ("after_load", "kinds"),
    [(USE, ["race"]), ("st.global.u32 [%cell], %r1;", []), ("fence.proxy.async;", [])],
)
def test_a_stage_that_is_released_after_only_arithmetic_is_a_race(after_load, kinds):
    checker = Checker()
    run(f"{PUT} fence.proxy.async; {refill(after_load, FETCH)}", block=64, observers=[checker])
    assert [finding.kind for finding in checker.report.findings] == kinds
    assert not checker.report.remarks


@pytest.mark.parametrize(("refilled", "kinds"), [("tile", []), ("tile+16", ["race"])])
def test_a_release_may_overtake_only_one_of_the_loads_of_a_line(refilled, kinds):
    """As in a GEMM that loads from the next stage before it releases the one that it has used."""
    next_stage = "st.global.u32 [%cell], %r1; ld.shared.u32 %r1, [tile+16];"
    checker = Checker()
    body = refill(next_stage, FETCH.replace("[tile]", f"[{refilled}]"))
    body = body.replace("[%out]", "[%out+256]")
    run(f"{PUT} fence.proxy.async; {body}", np.zeros(68, np.int32), block=64, observers=[checker])
    assert [finding.kind for finding in checker.report.findings] == kinds


def test_a_grid_of_several_waves_is_run_whole():
    checker, out = Checker(), np.zeros(1, np.int32)
    body = """red.global.add.u32 [%out], 1; setp.eq.u32 %p1, %b, 100;
        @%p1 ld.global.u32 %r1, [%out];"""
    run(body, out, grid=300, block=256, observers=[checker])
    assert checker.report.complete and out[0] == 300 * 256
    assert [finding.kind for finding in checker.report.findings] == ["race"]


@pytest.mark.parametrize(("grid", "block", "remarks"), [(1, 64, 0), (2, 32, 1), (40, 1024, 1)])
def test_blocks_that_store_one_value_get_a_remark(grid, block, remarks):
    checker = Checker()
    body = "rem.u32 %r1, %b, 39; setp.eq.u32 %p1, %r1, 0; setp.lt.or.u32 %p1, %nctaid.x, 3, %p1;"
    run(f"{body} @%p1 st.global.u32 [%out], 3;", grid=grid, block=block, observers=[checker])
    assert [text[:20] for text in checker.report.remarks] == ["Several blocks write"] * remarks


def test_two_blocks_that_copy_to_one_place_are_not_told_to_wait():
    checker = Checker()
    body = f"""{PUT} fence.proxy.async; bar.sync 0; setp.ne.u32 %p1, %t, 0; @%p1 ret;
        setp.eq.u32 %p2, %b, 0; @%p2 {BULK}
        @!%p2 {BULK} {DRAIN}"""
    run(body, grid=2, observers=[checker])
    (finding,) = checker.report.findings
    assert finding.message.endswith("orders the two blocks.")


def found(body, seed=0, grid=1, block=32, cluster=1):
    checker, out = Checker(), np.zeros(grid * block + 8, np.int32)
    out = out[-out.ctypes.data % 16 // 4 :]
    run(body, out, grid=grid, block=block, cluster=cluster, seed=seed, observers=[checker])
    assert checker.report.verdict != "could not check"
    return {(f.kind, frozenset(line for _, line in f.places)) for f in checker.report.findings}


@pytest.mark.parametrize("name", CASES)
def test_the_findings_are_exactly_these_under_every_seed(name):
    body, expected, shape = CASES[name]
    if "overtake" in name:  # under some seeds it does, and then the hang is a finding too
        assert all(expected <= found(body, seed, **shape) for seed in range(6))
    else:
        assert [found(body, seed, **shape) for seed in range(3)] == [expected] * 3


@pytest.mark.parametrize(
    "meeting", ["bar.sync 0;", "bar.sync 1, 32;", "bar.warp.sync -1;", CLUSTER]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_warp_issues_one_store_after_one_of_its_lanes_has_waited_long(meeting, seed):
    """As in a split-K GEMM. While block 1 sleeps, lanes 1 to 31 of block 0 run ahead of lane 0."""
    body = f"""
        setp.eq.u32 %p3, %b, 0; @%p3 bra finish;
        nanosleep.u32 100000; st.release.gpu.global.u32 [%out+128], 1; ret;
        finish: {PUT} fence.proxy.async; {FIRST} @!%p1 bra on;
        l: ld.acquire.gpu.global.u32 %r1, [%out+128]; setp.eq.u32 %p2, %r1, 0; @%p2 bra l;
        on: {meeting}
        {BULK} {DRAIN}
        {meeting} activemask.b32 %r2; st.global.u32 [%cell+256], %r2;
    """
    checker = Checker()
    out = run(body, np.zeros(96, np.int32), grid=2, seed=seed, observers=[checker])
    assert checker.report.complete and not checker.report.findings
    assert out[:32].tolist() == list(range(32))
    assert out[64:].tolist() == [-1] * 32
