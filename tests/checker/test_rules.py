"""The hardware's rules, each in a few lines of PTX. `test_model.py` has plain happens-before."""

import numpy as np
import pytest

from benchmarks.litmus.endings import ENDINGS
from benchmarks.litmus.kernels import verdict_of
from benchmarks.litmus.maps import MAPS
from benchmarks.litmus.orderings import ORDERINGS
from benchmarks.litmus.pools import POOLS
from cute_utils.checker import Checker
from cute_utils.checker.order import crowds
from cute_utils.gpus.registers import entry_count
from tests.checker.test_model import (
    BULK,
    CLUSTER,
    FIRST,
    GPU,
    INIT,
    NEXT,
    PEER,
    PUT,
    TWO,
    case,
    found,
    message,
)
from tests.simulator.kernels import run, wait


@pytest.mark.parametrize("test", ORDERINGS + MAPS + POOLS + ENDINGS, ids=lambda test: test.name)
def test_a_litmus_test_has_its_verdict(test):
    assert verdict_of(test) == test.verdict


def readers(read, synchronise, then=""):
    """Four warps or blocks read one cell, and thread 0 of block 0 then writes it."""
    return f"""{read}
        {synchronise} or.b32 %r6, %t, %b; setp.eq.u32 %p1, %r6, 0;
        {then} @%p1 st.global.u32 [%out], 9;"""


def in_turn(read):
    return "".join(f"setp.eq.u32 %p5, %r5, {warp}; @%p5 {read}" for warp in range(4))


WARP = "shr.u32 %r5, %t, 5;"
READ = "ld.global.u32 %r1, [%out];"
COPY = "cp.async.ca.shared.global [%mine], [%out], 4;"
COUNT = """red.release.gpu.global.add.u32 [%out+4], 1; setp.ne.u32 %p2, %b, 0; @%p2 ret;"""
POLL = "l: ld.acquire.gpu.u32 %r2, [%out+4]; setp.lt.u32 %p2, %r2, {}; @%p2 bra l;"
CASES = {
    "four warps read, and all meet": case(readers(READ, "bar.sync 0;"), block=128),
    "four blocks read, and all arrive": case(
        readers(READ, COUNT + POLL.format(4)), grid=4, block=1
    ),
    "four warps copy, and all wait": case(
        readers(COPY + "st.global.u32 [%cell+4], 1;", "cp.async.wait_all; bar.sync 0;"), block=128
    ),
}
for absent in (1, 2, 3):
    MEET = f"setp.ne.u32 %p4, %r5, {absent}; @%p4 bar.sync 1, 96;"
    ARRIVE = f"setp.eq.u32 %p4, %b, {absent}; @%p4 ret; {COUNT} {POLL.format(3)}"
    WAIT = f"setp.ne.u32 %p4, %r5, {absent}; @%p4 cp.async.wait_all; bar.sync 0;"
    CASES |= {
        f"reader {absent} of four warps does not meet": case(
            readers(WARP + READ, MEET), ("race", 1, 3), block=128
        ),
        f"reader {absent} of four in turn does not meet": case(
            readers(WARP + in_turn(READ), MEET), ("race", 1, 3), block=128
        ),
        f"reader {absent} of four blocks does not arrive": case(
            readers(READ, ARRIVE), ("race", 1, 3), grid=4, block=1
        ),
        f"reader {absent} of four warps does not wait for its copy": case(
            readers(WARP + COPY + "st.global.u32 [%cell+4], 1;", WAIT), ("race", 1, 3), block=128
        ),
        f"adder {absent} of four warps does not meet": case(
            f"{WARP} red.global.add.u32 [%out], 1;\n{MEET} {FIRST} @%p1 {READ}",
            ("race", 1, 2),
            block=128,
        ),
    }


def polled_by_one_warp(between):
    """Block 0 writes and releases. In block 1 warp 0 polls, and warp 1 fences and reads."""
    return f"""{FIRST} setp.eq.u32 %p3, %b, 1; @%p3 bra r; @!%p1 ret;
        st.global.u32 [%out+4], 5; st.release.gpu.u32 [%out], 1; ret;
        r: @!%p1 bra f; l: ld.relaxed.gpu.u32 %r1, [%out]; setp.eq.u32 %p2, %r1, 0; @%p2 bra l;
        f: {between} {GPU} setp.eq.u32 %p2, %t, 32; @%p2 ld.global.u32 %r2, [%out+4];"""


def fetched_after_flag(writer="", reader=""):
    copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    return f"""{INIT.format(1)} setp.eq.u32 %p3, %b, 1; @%p3 bra l;
        st.global.u32 [%out+16], 5; {writer} st.release.gpu.u32 [%out], 1; ret;
        l: ld.acquire.gpu.u32 %r1, [%out]; setp.eq.u32 %p2, %r1, 0; @%p2 bra l; {reader}
        mbarrier.arrive.expect_tx.shared.b64 _, [bars], 16; {copy} [tile], [%out+16], 16, [bars];
        {wait()}"""


STORE = "cp.async.bulk.global.shared::cta.bulk_group [%out+128], [tile], 128;"
DRAIN = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
ASYNC_PUT = "cp.async.ca.shared.global [%mine], [%cell], 4; cp.async.wait_all;"
AFTER_A_FLAG = f"""{FIRST} @%p1 st.release.gpu.u32 [%out], 1; ld.acquire.gpu.u32 %r1, [%out];
    {PUT} bar.sync 0;
    @%p1 {STORE} {DRAIN}"""
CASES |= {
    "a fence after a barrier acquires what another warp saw": case(
        polled_by_one_warp("bar.sync 0;"), grid=2, block=64
    ),
    "with no barrier it does not": case(polled_by_one_warp(""), ("race", 2, 4), grid=2, block=64),
    "one-sided fences": case(
        message("relaxed.gpu", "relaxed.gpu", "fence.release.gpu;", "fence.acquire.gpu;"), **TWO
    ),
    "a release fence acquires nothing": case(
        message("release.gpu", "relaxed.gpu", after="fence.release.gpu;"), ("race", 2, 5), **TWO
    ),
    "a flag in a cluster": case(message("release.cluster", "acquire.cluster"), cluster=2, **TWO),
    "the same, with the scope of a block": case(
        message("relaxed.cluster", "acquire.cluster", "membar.cta;"),
        ("race", 2, 5),
        cluster=2,
        **TWO,
    ),
    "a cluster fence before a relaxed arrival": case(
        "st.global.u32 [%cell], 1; fence.acq_rel.cluster; barrier.cluster.arrive.relaxed;"
        "barrier.cluster.wait; ld.global.u32 %r1, [%out+4]; ld.global.u32 %r1, [%out];",
        cluster=2,
        **TWO,
    ),
    "a fence after it is too late": case(
        "st.global.u32 [%cell], 1; barrier.cluster.arrive.relaxed; barrier.cluster.wait;\n"
        "fence.acq_rel.cluster; ld.global.u32 %r1, [%out+4]; ld.global.u32 %r1, [%out];",
        ("race", 1, 2),
        cluster=2,
        **TWO,
    ),
    "a bulk load after a flag": case(fetched_after_flag(), ("race", 2, 4), **TWO),
    "the writer has a proxy fence": case(fetched_after_flag("fence.proxy.async;"), **TWO),
    "the reader has one": case(fetched_after_flag("", "fence.proxy.async.global;"), **TWO),
    "the reader's is for shared memory": case(
        fetched_after_flag("", "fence.proxy.async.shared::cta;"), ("race", 2, 4), **TWO
    ),
    "a flag does not stand for a proxy fence": case(AFTER_A_FLAG, ("race", 2, 3), block=64),
    "a bulk store of what cp.async wrote": case(
        f"{ASYNC_PUT} bar.sync 0; {FIRST}\n@%p1 {STORE} {DRAIN}", ("race", 1, 2), block=64
    ),
    "ld.global.nc before the store": case(
        "ld.global.nc.u32 %r1, [%cell]; add.u32 %r1, %r1, 1; st.global.u32 [%cell], %r1;"
    ),
    "ld.global.nc after the thread's own": case(
        "st.global.u32 [%cell], 1;\nld.global.nc.u32 %r1, [%cell];", ("undefined", 1, 2)
    ),
    "a fence after a relaxed wait": case(
        f"{INIT.format(64)} {PUT} mbarrier.arrive.shared.b64 _, [bars];"
        + wait().replace(".parity", ".parity.relaxed.cluster")
        + "fence.acquire.sync_restrict::shared::cluster.cluster; ld.shared.u32 %r1, [tile+128];",
        block=64,
    ),
    "all drop out of an mbarrier": case(
        f"{INIT.format(32)} mbarrier.arrive_drop.shared.b64 _, [bars]; {wait()}"
    ),
    "a vector store over an mbarrier": case(
        f"{FIRST} @%p1 mbarrier.init.shared.b64 [tile+8], 1;\n"
        "@%p1 st.shared.v4.u32 [tile], {1, 2, 3, 4};",
        ("undefined", 1, 2),
    ),
    "halves of a warp at barriers that are not aligned": case(
        "setp.lt.u32 %p1, %t, 16; @%p1 barrier.sync 0;\n@!%p1 barrier.sync 0;"
    ),
    "cluster barriers in turn": case(CLUSTER * 2, grid=2, cluster=2),
}


def released_to_peer(fence):
    """Each block reads the peer's word and arrives there. The peer then overwrites the word."""
    return f"""{INIT.format(32)} {PUT} {CLUSTER} {PEER}
        ld.shared::cluster.u32 %r1, [%r3]; {fence}
        xor.b32 %r4, %cluster_ctarank, 1; mapa.shared::cluster.u32 %r4, bars, %r4;
        mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%r4]; {wait()}
        st.shared.u32 [%mine], -1;"""


PAIR = {"grid": 2, "cluster": 2}
CASES |= {
    "a fence before a relaxed arrival": case(released_to_peer("fence.release.cluster;"), **PAIR),
    "a relaxed arrival with none": case(released_to_peer(""), ("race", 2, 5), **PAIR),
    "a relaxed arrival with only a proxy fence": case(
        released_to_peer("fence.proxy.async.shared::cta;"), ("race", 2, 5), **PAIR
    ),
}


def loaded_from_peer(load, between, overwrite):
    """Each block loads what the peer overwrites after a relaxed barrier."""
    return f"""{PUT} {CLUSTER} {PEER} xor.b32 %r6, %b, 1; mad.wide.u32 %d1, %r6, 4, %out;
        {load}
        {between} barrier.cluster.arrive.relaxed; barrier.cluster.wait;
        {overwrite} st.shared.u32 [tile+128], %r1; {CLUSTER}"""


USE = "st.global.u32 [%cell+16], %r1;"
for what, load, overwrite in [
    ("a peer's word", "ld.shared::cluster.u32 %r1, [%r3];", "st.shared.u32 [%mine], -1;"),
    (
        "a global cell",
        "ld.global.u32 %r1, [%d1];",
        "mad.wide.u32 %d2, %b, 4, %out; st.global.u32 [%d2], 0;",
    ),
]:
    CASES |= {
        f"a load of {what} {name}": case(
            loaded_from_peer(load, between, overwrite), *expected, block=1, **PAIR
        )
        for name, between, *expected in [
            ("is still on its way", "", ("race", 2, 3, 4)),
            ("has been stored", USE),
            ("has been fenced", "fence.acq_rel.cluster;"),
        ]
    }


def started(before, arrival=".relaxed", after=""):
    """Thread 0 initialises an mbarrier, on which the peer's threads then arrive."""
    return f"""{FIRST} @%p1 mbarrier.init.shared.b64 [bars], 64; bar.warp.sync -1;
        {before} barrier.cluster.arrive{arrival}; {after} barrier.cluster.wait;
        xor.b32 %r4, %cluster_ctarank, 1; mapa.shared::cluster.u32 %r4, bars, %r4;
        mbarrier.arrive.shared::cluster.b64 _, [%r4]; {wait()}"""


INIT_FENCE = "fence.mbarrier_init.release.cluster;"
CASES |= {
    name: case(body, *expected, block=64, **PAIR)
    for name, body, *expected in [
        ("an init with its fence", started(INIT_FENCE)),
        ("an init with a block barrier", started("bar.sync 0;")),
        ("an init with a full arrival", started("", arrival="")),
        ("an init with nothing", started(""), ("race", 1, 4)),
        ("an init whose fence is late", started("", after=INIT_FENCE), ("race", 1, 4)),
        (
            "an init with another warp's fence",
            started(f"setp.ge.u32 %p2, %t, 32; @%p2 {INIT_FENCE}"),
            ("race", 1, 4),
        ),
    ]
}


def freed_first(waiter):
    """Warp 0 ends phase 0. After a barrier warp 1 ends phase 1, and warp 0 runs `waiter`."""
    return f"""{INIT.format(1)} @%p1 mbarrier.arrive.shared.b64 _, [bars]; bar.sync 0;
        setp.eq.u32 %p2, %t, 32; @%p2 mbarrier.arrive.shared.b64 _, [bars];
        setp.ge.u32 %p2, %t, 32; @%p2 ret; {waiter}"""


CASES |= {"a first phase that nobody waits for": case(freed_first(wait(parity=1)), block=64)}


@pytest.mark.parametrize("seed", range(6))
def test_an_arrival_is_named_if_a_wait_may_miss_the_phase_before(seed):
    findings = found(freed_first(wait(parity=0)), seed, block=64)
    assert any(kind == "barrier" and 2 in lines for kind, lines in findings)


@pytest.mark.parametrize("delay", ["", "setp.lt.u32 %p2, %t, 32; @%p2 bra l; nanosleep.u32 9; l:"])
def test_a_copy_that_each_warp_issues_is_told_to_choose_one_thread(delay):
    checker, out = Checker(), np.zeros(80, np.int32)
    out = out[-out.ctypes.data % 16 // 4 :]
    body = f"""{PUT} fence.proxy.async; bar.sync 0; {delay}
        elect.sync _|%p1, -1; @%p1 {BULK} {DRAIN}"""
    run(body, out, block=64, observers=[checker])
    (finding,) = checker.report.findings
    assert "let one thread of the block issue it" in finding.message


@pytest.mark.parametrize(
    ("operation", "issuers", "is_found"),
    [
        ("add", "setp.eq.u32 %p1, %t, 0;", False),
        ("add", "setp.lt.u32 %p1, %t, 2;", True),
        ("add", "elect.sync _|%p1, -1;", True),
        ("max", "elect.sync _|%p1, -1;", False),
        ("add", "elect.sync _|%p1, -1; and.b32 %r6, %t, 32;", False),  # to two places
        ("add", "elect.sync _|%p1, -1; and.b32 %r7, %t, 32;", False),  # from two places
    ],
)
def test_a_bulk_sum_that_several_threads_issue(operation, issuers, is_found):
    body = f"""{PUT} fence.proxy.async; bar.sync 0; mov.u32 %r6, 0; mov.u32 %r7, 0; {issuers}
        mad.wide.u32 %d1, %r6, 1, %out; mov.u32 %r5, tile; add.u32 %r5, %r5, %r7;
        @%p1 cp.reduce.async.bulk.global.shared::cta.bulk_group.{operation}.u32 [%d1], [%r5], 32;
        {DRAIN}"""
    for seed in range(2):
        assert found(body, seed, block=64) == ({("race", frozenset([3]))} if is_found else set())


def test_threads_may_take_turns_at_a_bulk_sum():
    body = f"""{PUT} fence.proxy.async; mov.u32 %r5, 0;
        l: bar.sync 0; setp.eq.u32 %p1, %t, %r5;
        @%p1 cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%out], [tile], 32; {DRAIN}
        add.u32 %r5, %r5, 16; setp.lt.u32 %p2, %r5, 64; @%p2 bra l;"""
    assert found(body, block=64) == set()


def ended(between, ending):
    """Two warps meet at an mbarrier, and thread 0 then ends its life."""
    return f"""{INIT.format(64)} mbarrier.arrive.shared.b64 _, [bars];
        {wait()} {between}
        @!%p1 ret; nanosleep.u32 1000; {ending}"""


INVALIDATE = "mbarrier.inval.shared.b64 [bars];"
INIT_AGAIN = "mbarrier.init.shared.b64 [bars], 64;"
OVER_DATA = f"{PUT} bar.sync 0; {FIRST}\n@%p1 mbarrier.init.shared.b64 [tile+8], 1; bar.sync 0;\n"
HALVES = "setp.lt.u32 %p1, %t, 16; selp.b32 %r5, 0xFFFF, 0xFFFF0000, %p1; bar.warp.sync %r5;"
ODD_AND_EVEN = "and.b32 %r5, %t, 1; shl.b32 %r5, 0x55555555, %r5; bar.warp.sync %r5;"
LOW_SHUFFLE = "setp.lt.u32 %p1, %t, 16; @%p1 shfl.sync.bfly.b32 %r5, %t, 1, 31, 0xFFFF;"
CASES |= {
    "an inval after a barrier": case(ended("bar.sync 0;", INVALIDATE), block=64),
    "a second init after a barrier": case(ended("bar.sync 0;", INIT_AGAIN), block=64),
    "an init over data that is done with": case(OVER_DATA + "ld.shared.u32 %r1, [tile+16];"),
    "an init over data that is read": case(
        OVER_DATA + "ld.shared.u32 %r1, [%mine];", ("undefined", 2, 3)
    ),
    "half a warp meets, and reads its own": case(f"{PUT} {HALVES}\n{NEXT.format(32)}", block=32),
    "half a warp meets, and reads the other's": case(
        f"{PUT} {HALVES}\n{NEXT.format(64)}", ("race", 1, 2)
    ),
    "two partial meetings make a chain": case(f"{PUT} {HALVES} {ODD_AND_EVEN}\n{NEXT.format(68)}"),
    "a store after a partial meeting": case(f"{HALVES} {PUT}\n{NEXT.format(4)}", ("race", 1, 2)),
    "a shuffle orders only its members": case(
        f"{PUT} {LOW_SHUFFLE}\n{NEXT.format(4)}", ("race", 1, 2)
    ),
    "a partial mask names all that are left": case(
        f"setp.ge.u32 %p1, %t, 16; @%p1 ret; {PUT} bar.warp.sync 0xFFFF;\n{NEXT.format(4)}"
    ),
}


def tried(then, semantics=""):
    """Threads try once to wait for a bulk load, and read its bytes after `then`."""
    copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    return f"""{INIT.format(1)} @%p1 mbarrier.arrive.expect_tx.shared.b64 _, [bars], 16;
        @%p1 {copy} [tile], [%out], 16, [bars];
        mbarrier.try_wait.parity{semantics}.shared.b64 %p2, [bars], 0; {then}
        ld.shared.u32 %r1, [tile];"""


def reduced(operation, value):
    """The lanes of half a warp combine a value with that of a lane which is not there."""
    return f"""{value} shfl.sync.bfly.b32 %r6, %r5, 16, 31, -1;
        {operation} %r5, %r5, %r6; st.global.u32 [%cell], %r5;"""


def summed(mode, distances, guard=""):
    steps = (f"shfl.sync.{mode}.b32 %r{2 * i + 2}, %r{2 * i + 1}, {distance}, 31, -1;"
             f"add.u32 %r{2 * i + 3}, %r{2 * i + 1}, %r{2 * i + 2};"
             for i, distance in enumerate(distances))  # fmt: skip
    total = f"%r{2 * len(distances) + 1}"
    return f"{FIRST} add.u32 %r1, %t, 1; {''.join(steps)}\n{guard} st.global.u32 [%cell], {total};"


FALLING = (16, 8, 4, 2, 1)
BALLOT = """setp.lt.u32 %p1, %t, 8; @%p1 st.shared.u32 [%mine], %t; ld.shared.u32 %r1, [%mine];
    setp.gt.u32 %p2, %r1, 3; vote.sync.ballot.b32 %r2, %p2, -1; and.b32 %r2, %r2, {};
    st.global.u32 [%cell], %r2;"""
POSITIVE = "add.u32 %r5, %t, 1;"
NEGATIVE = "not.b32 %r5, %t;"
MASKED = "ld.shared.u32 %r1, [%mine]; ld.global.u32 %r2, [%cell]; add.u32 %r2, %r2, {};\n"
MASKED += "{} st.global.u32 [%cell], %r1;"
CASES |= {
    "a try that fails is followed by a wait": case(tried(f"@%p2 bra l; {wait()} l:")),
    "a try that passes is followed by a wait": case(
        tried(f"@!%p2 bra l; {wait()} l:"), ("race", 2, 4), ("barrier", 2)
    ),
    "a relaxed try is taken for the wait": case(
        tried(f"@%p2 bra l; {wait()} l:", ".relaxed.cta"), ("race", 2, 4), ("barrier", 2)
    ),
    "an absent lane in a sum": case(reduced("add.u32", NEGATIVE), block=16),
    "an absent lane in a maximum of positives": case(reduced("max.s32", POSITIVE), block=16),
    "an absent lane in a maximum of negatives": case(
        reduced("max.s32", NEGATIVE), ("uninitialised", 1, 2), block=16
    ),
    "an absent lane in a minimum": case(
        reduced("min.s32", POSITIVE), ("uninitialised", 1, 2), block=16
    ),
    "a butterfly sum of 16 lanes": case(summed("bfly", FALLING), block=16),
    "a butterfly sum of 20 lanes": case(summed("bfly", FALLING), ("uninitialised", 1, 2), block=20),
    "the same, rising": case(summed("bfly", FALLING[::-1]), ("uninitialised", 1, 2), block=20),
    "the same, of which lane 0 is used": case(summed("bfly", FALLING, "@%p1"), block=20),
    "the same, rising to lane 0": case(summed("bfly", FALLING[::-1], "@%p1"), block=20),
    "a sum of 20 lanes by shuffles down": case(summed("down", FALLING), block=20),
    "a broadcast from an absent lane": case(summed("idx", [31]), ("uninitialised", 1, 2), block=20),
    "a ballot whose undefined bits are dropped": case(BALLOT.format(255)),
    "a ballot with an undefined bit": case(BALLOT.format(511), ("uninitialised", 1, 3)),
    "no lane is absent from a minimum": case(reduced("min.s32", POSITIVE)),
    "an unwritten integer times 0": case(MASKED.format(0, "mul.lo.u32 %r1, %r1, %r2;")),
    "an unwritten integer times 2": case(
        MASKED.format(2, "mul.lo.u32 %r1, %r1, %r2;"), ("uninitialised", 1, 2)
    ),
    "an unwritten integer plus a product with 0": case(
        MASKED.format(0, "mad.lo.u32 %r1, %r1, %r2, %r1;"), ("uninitialised", 1, 2)
    ),
}


@pytest.mark.parametrize("ending", [INVALIDATE, INIT_AGAIN])
def test_the_end_of_an_mbarrier_races_with_a_wait_on_it(ending):
    for seed in range(3):
        assert ("race", frozenset([2, 3])) in found(ended("", ending), seed, block=64)


@pytest.mark.parametrize("pause", ["", "@%p1 nanosleep.u32 1000;", "@!%p1 nanosleep.u32 1000;"])
@pytest.mark.parametrize("user", [0, 32])
@pytest.mark.parametrize("barrier", ["", "bar.sync 0;"])
def test_each_warp_that_initialises_an_mbarrier_does_so_before_its_use(pause, user, barrier):
    body = f"""setp.lt.u32 %p1, %t, 32; setp.eq.u32 %p2, %t, {user}; {pause}
        mbarrier.init.shared.b64 [bars], 2; {barrier}
        @%p2 mbarrier.arrive.shared.b64 _, [bars];"""
    for seed in range(3):
        assert found(body, seed, block=64) == (set() if barrier else {("race", frozenset([2, 3]))})


@pytest.mark.parametrize("name", CASES)
def test_the_findings_are_exactly_these(name):
    body, expected, shape = CASES[name]
    assert [found(body, seed, **shape) for seed in range(2)] == [expected] * 2


def checked(body, out=None, **shape):
    checker = Checker()
    run(body, out, observers=[checker], **shape)
    return checker.report


ARRIVE = "mbarrier.arrive.shared.b64 _, [bars];"


@pytest.mark.parametrize(
    ("first", "second", "is_known"),
    [
        (f"{ARRIVE} {wait()} {ARRIVE}", "", False),
        (f"{ARRIVE} {wait()} bar.arrive 1, 64; {ARRIVE}", "bar.sync 1, 64;", True),
        (f"{ARRIVE} bar.arrive 1, 64; {wait()} {ARRIVE}", "bar.sync 1, 64;", True),
        (f"bar.arrive 1, 64; {ARRIVE} {wait()} {ARRIVE}", "bar.sync 1, 64;", False),
    ],
    ids=["nothing", "after its wait", "after its arrival", "before its arrival"],
)
def test_a_warp_that_skips_a_phase_must_know_that_it_is_over(first, second, is_known):
    """Warp 0 ends two phases. Warp 1 comes late, and waits for the second alone."""
    body = f"""{INIT.format(32)} setp.ge.u32 %p3, %t, 32; @%p3 bra second;
        {first} ret;
        second: {second} nanosleep.u32 5000; {wait(parity=1)}"""
    findings = checked(body, block=64).findings
    assert ["waits for a phase of" in each.message for each in findings] == [True] * (not is_known)


@pytest.mark.parametrize(("block", "advice"), [(32, "no sync_warp"), (96, "No barrier orders")])
def test_the_advice_is_for_the_readers_that_are_farthest_away(block, advice):
    body = f"{PUT} bar.sync 0;\nld.shared.u32 %r1, [tile]; {FIRST}\n@%p1 st.shared.u32 [tile], 9;"
    (finding,) = checked(body, block=block).findings
    assert advice in finding.message


def test_more_readers_than_can_be_kept_are_not_clean(monkeypatch):
    monkeypatch.setattr(crowds, "MOST_KEPT", 4)
    report = checked(readers(READ, "bar.sync 0;"), block=256)
    assert report.verdict == "could not check"
    assert ["compared with only some" in text for text in report.not_covered] == [True]


@pytest.mark.parametrize(
    ("waiting", "most", "verdict"),
    [(1024, 2**20, "clean"), (992, 2**20, "findings"), (1024, 100, "could not check")],
)
def test_each_of_many_readers_is_compared_with_each_of_many_atomics(
    waiting, most, verdict, monkeypatch
):
    """All warps add and then read. The last warp may only arrive at the barrier between."""
    monkeypatch.setattr(crowds, "_PIECE", 16)
    monkeypatch.setattr(crowds, "MOST_FOUND", most)
    body = f"""red.global.add.u32 [%out], 1; setp.lt.u32 %p2, %t, {waiting};
        @%p2 bra waits; bar.arrive 1, 1024; nanosleep.u32 5000; bra reads;
        waits: bar.sync 1, 1024;
        reads: {READ}"""
    assert checked(body, block=1024).verdict == verdict


def test_a_release_of_the_stage_before_does_not_count_against_a_load():
    """The same line releases each stage one round late, when its load is long over."""
    copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    body = f"""{PUT} fence.proxy.async;
        {INIT.format(64)} @%p1 mbarrier.init.shared.b64 [bars+8], 1; bar.sync 0;
        @%p1 bra producer; setp.lt.u32 %p2, %t, 32; @%p2 ret; mov.u32 %r5, 0;
        l: setp.eq.u32 %p3, %r5, 0; @%p3 ld.shared.u32 %r1, [tile];
        mbarrier.arrive.shared.b64 _, [bars]; st.global.u32 [%cell], %r1;
        add.u32 %r5, %r5, 1; @%p3 bra l; ret;
        producer: {wait()} mbarrier.arrive.expect_tx.shared.b64 _, [bars+8], 16;
        {copy} [tile], [%out], 16, [bars+8]; {wait("bars+8")}"""
    report = checked(body, block=64)
    assert (report.findings, report.remarks) == ([], [])


@pytest.mark.parametrize(
    ("threads", "tuning", "increases", "accumulator", "used"),
    [
        (384, {"minnctapersm": (1,)}, [160], 0, 160),
        (384, {"minnctapersm": (1,)}, [], 0, 168),
        (256, {"minnctapersm": (1,)}, [232], 0, 232),
        (256, {"minnctapersm": (2,)}, [232], 0, 128),
        (288, {"minnctapersm": (1,)}, [232], 0, 168),
        (160, {"minnctapersm": (3,)}, [232], 0, 128),
        (384, {"maxnreg": (128,)}, [232], 0, 128),
        (384, {}, [232], 0, None),
        (384, {}, [232], 32, None),
        (384, {}, [232], 64, 168),
        (256, {}, [232], 64, None),
        (256, {}, [232], 128, 232),
    ],
)
def test_the_entry_count_is_what_ptxas_reports(threads, tuning, increases, accumulator, used):
    assert entry_count({"reqntid": (threads,), **tuning}, increases, accumulator) == used
