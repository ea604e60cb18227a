"""Tests that pass a value. In each round, `%got` must end as `%want`, which starts as the round.

Blocks come in clusters of two, which are each other's *peer*. A full cluster barrier ends a round.
Each thread has a `%cell` of global memory, on a cache line of its own, and a `%word` of `tile`.
`%next` is the word of the same lane in another warp.
"""

from benchmarks.litmus.kernels import BLOCK_BYTES, BLOCKS, PAGES, Litmus

THREADS = 256
CLUSTER = "barrier.cluster.arrive; barrier.cluster.wait;"
RELAXED = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;"
PROXY = "fence.proxy.async.shared::cta;"
#: The mbarriers, by their offsets in `bars`: the arrivals that each takes.
ALL, ALL_AGAIN, WARPS, COPY, COPY_AGAIN, OTHER_WARPS = range(0, 48, 8)
_COUNTS = (THREADS, THREADS, THREADS // 32, 1, 1, THREADS - 32)
_INIT = "".join(
    f"@%first mbarrier.init.shared.b64 [bars+{8 * i}], {count};" for i, count in enumerate(_COUNTS)
)
#: Stores that keep the memory system busy, as a real kernel's would.
NOISE = "".join(f"st.global.u32 [%cell+{THREADS * 128 * i}], %round;" for i in range(1, 5))


def rounds_of(name, verdict, body):
    """A test with the loop around its body. `%page` has bytes that equal the round's parity."""
    whole = f""".reg .b32 %round, %phase, %got, %want, %word, %next, %peer_word, %peer_bars, %odd;
        .reg .b64 %base, %peer_base, %cell, %peer_cell, %page, %other_page;
        xor.b32 %r1, %b, 1; add.u64 %d1, %memory, {BLOCKS};
        mad.wide.u32 %base, %b, {BLOCK_BYTES}, %d1;
        mad.wide.u32 %peer_base, %r1, {BLOCK_BYTES}, %d1;
        mad.wide.u32 %cell, %t, 128, %base; mad.wide.u32 %peer_cell, %t, 128, %peer_base;
        mov.u32 %word, tile; mad.lo.u32 %word, %t, 4, %word; xor.b32 %next, %word, 128;
        and.b32 %r1, %r1, 1; mapa.shared::cluster.u32 %peer_word, %word, %r1;
        mov.u32 %r2, bars; mapa.shared::cluster.u32 %peer_bars, %r2, %r1;
        {_INIT} {CLUSTER} mov.u32 %round, 1;
        round: .pragma "nounroll"; and.b32 %odd, %round, 1; xor.b32 %phase, %odd, 1;
        add.u64 %d1, %memory, {PAGES}; mad.wide.u32 %page, %odd, {PAGES}, %d1;
        mad.wide.u32 %other_page, %phase, {PAGES}, %d1;
        mov.u32 %want, %round; mov.u32 %got, %round;
        {body}
        setp.ne.u32 %p1, %got, %want; @%p1 red.global.add.u64 [%memory], 1;
        fence.proxy.async; {CLUSTER}
        add.u32 %round, %round, 1; setp.le.u32 %p1, %round, %rounds; @%p1 bra round;"""
    return Litmus(name, verdict, whole)


def wait(barrier, semantics=""):
    test = f"mbarrier.try_wait.parity{semantics}.shared.b64 %p7, [bars+{barrier}], %phase;"
    return f"{{ again: {test} @!%p7 bra again; }}"


def arrive(barrier):
    return f"mbarrier.arrive.shared.b64 _, [bars+{barrier}];"


def meet_peer(barrier, release=".release.cta", acquire=""):
    arrival = f"mbarrier.arrive{release}.shared::cluster.b64 _, [%peer_bars+{barrier}];"
    return arrival + wait(barrier, acquire)


def fetch(source, barrier, nbytes=4096):
    """Thread 0 copies to `tile`."""
    return f"""@%first mbarrier.arrive.expect_tx.shared.b64 _, [bars+{barrier}], {nbytes};
        @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes \
            [tile], [{source}], {nbytes}, [bars+{barrier}];"""


def message(name, verdict, store, meet, load):
    return rounds_of(name, verdict, f"{NOISE}\n{store}\n{meet}\n{load}")


def flag(before_barrier="", before_flag=""):
    """Thread 0 raises its block's flag, and waits for the peer's."""
    offset = BLOCK_BYTES - 128
    return f"""{before_barrier} bar.sync 0; @!%first bra seen;
        {before_flag} st.relaxed.gpu.global.u32 [%base+{offset}], %round;
        poll: ld.acquire.gpu.global.u32 %r1, [%peer_base+{offset}];
        setp.ne.u32 %p2, %r1, %round; @%p2 bra poll;
        seen: bar.sync 0;"""


STORE = "st.global.u32 [%cell], %round;"
LOAD = "ld.global.u32 %got, [%peer_cell];"
PUT = "st.shared.u32 [%word], %round;"
PUT_THERE = "st.shared::cluster.u32 [%peer_word], %round;"
GET = "ld.shared.u32 %got, [%word];"
GET_NEXT = "ld.shared.u32 %got, [%next];"
GET_THERE = "ld.shared::cluster.u32 %got, [%peer_word];"
#: Reads the peer's cell before the peer stores there. The store needs the value, and so waits.
CACHE = (
    f"ld.global.u32 %r1, [%peer_cell]; st.shared.u32 [%word], %r1; {meet_peer(ALL_AGAIN)} {STORE}"
)
LANE_0 = "setp.eq.u32 %p2, %lane, 0;"
RELEASE = ".release.cluster"
ACQUIRE = ".acquire.cluster"

_BETWEEN_THREADS = [
    message("global store, cluster barrier", "clean", STORE, CLUSTER, LOAD),
    message("global store, relaxed cluster barrier", "race", STORE, RELAXED, LOAD),
    message("global store, arrival of block scope", "race", STORE, meet_peer(ALL), LOAD),
    message(
        "global store, arrival of cluster scope", "clean", STORE, meet_peer(ALL, RELEASE), LOAD
    ),
    message(
        "the same, of a cell that was read before", "race", CACHE, meet_peer(ALL, RELEASE), LOAD
    ),
    message(
        "the same, with a wait of cluster scope",
        "clean",
        CACHE,
        meet_peer(ALL, RELEASE, ACQUIRE),
        LOAD,
    ),
    message("store to the peer, relaxed cluster barrier", "race", PUT_THERE, RELAXED, GET),
    message("store to the peer, arrival of block scope", "race", PUT_THERE, meet_peer(ALL), GET),
    message("own store, arrival of block scope", "race", PUT, meet_peer(ALL), GET_THERE),
    message("own store, relaxed cluster barrier", "race", PUT, RELAXED, GET_THERE),
    message("the same, read by its own block", "race", PUT, RELAXED, GET_NEXT),
    message(
        "own store, block barrier, relaxed one", "race", PUT, f"bar.sync 0; {RELAXED}", GET_THERE
    ),
    message(
        "own store, proxy fence, arrival of block scope",
        "clean",
        PUT,
        PROXY + meet_peer(ALL),
        GET_THERE,
    ),
    message(
        "one lane arrives for its warp",
        "clean",
        PUT,
        f"{LANE_0} @%p2 {arrive(WARPS)} {wait(WARPS)}",
        GET_NEXT,
    ),
    message(
        "one lane waits for its warp",
        "race",
        PUT,
        f"{arrive(ALL)} {LANE_0} @!%p2 bra on; {wait(ALL)} on:",
        GET_NEXT,
    ),
    message(
        "a relaxed wait on an mbarrier",
        "race",
        PUT,
        arrive(ALL) + wait(ALL, ".relaxed.cta"),
        GET_NEXT,
    ),
    message("all fence, and one raises a flag", "clean", STORE, flag("fence.acq_rel.gpu;"), LOAD),
    message("a flag after fence.release", "clean", STORE, flag("", "fence.release.gpu;"), LOAD),
    message("a flag after fence.acquire", "race", STORE, flag("", "fence.acquire.gpu;"), LOAD),
    message(
        "ld.global.nc after a store",
        "undefined",
        STORE,
        CLUSTER,
        "ld.global.nc.u32 %got, [%peer_cell];",
    ),
]


def overwritten(name, verdict, load, meet, overwrite):
    """A load is to find the round's value, which the peer overwrites once the two have met."""
    return rounds_of(name, verdict, f"{STORE} {PUT} {CLUSTER}\n{NOISE} {load}\n{meet}\n{overwrite}")


_CLEAR_CELL = "st.global.u32 [%cell], 0;"
_CLEAR_WORD = "st.shared.u32 [%word], 0;"
_CLEAR_THERE = "st.shared::cluster.u32 [%peer_word], 0;"
_AFTER_LOADS = [
    overwritten(f"{what}, {how}, store", verdict, load, meet, overwrite)
    for what, verdict, load, overwrite in (
        ("global load", "race", LOAD, _CLEAR_CELL),
        ("load from the peer", "race", GET_THERE, _CLEAR_WORD),
        ("own load", "clean", GET, _CLEAR_THERE),
    )
    for how, meet in (("relaxed barrier", RELAXED), ("block-scope arrival", meet_peer(ALL)))
]


def bulk_load(name, verdict, meet, source):
    """Each thread stores a word, and a bulk copy then fetches those of one block."""
    store = "mad.wide.u32 %d1, %t, 4, %base; st.global.u32 [%d1], %round;"
    return message(name, verdict, store, meet, f"{fetch(source, COPY, 1024)} {wait(COPY)} {GET}")


def refill(name, verdict, before, after, by_own_warp=False, load="ld.shared.u32 {}, [%r9+{}];"):
    """Warps read a stage with bank conflicts, and release it. Thread 0 then refills it."""
    loads = "".join(load.format(f"%r{i}", 16 * i) for i in range(8))
    noise = "" if by_own_warp else NOISE
    if by_own_warp:
        readers = "setp.eq.u32 %p2, %warp, 0;"
        release = f"bar.warp.sync -1; {fetch('%other_page', COPY_AGAIN)}"
        others = NOISE
    else:
        readers = "setp.ne.u32 %p2, %warp, 0;"
        release = arrive(OTHER_WARPS)
        others = wait(OTHER_WARPS) + fetch("%other_page", COPY_AGAIN)
    body = f"""{fetch("%page", COPY)} {wait(COPY)} {readers} @%p2 bra read;
        {others} bra on;
        read: mov.u32 %r9, tile; mad.lo.u32 %r9, %lane, 128, %r9; {noise}
        {loads} {before}
        {release}
        {after} mul.lo.u32 %want, %odd, 0x08080808;
        on: {wait(COPY_AGAIN)}"""
    return rounds_of(name, verdict, body)


SUM = "add.u32 %got, %r0, %r1;" + "".join(f"add.u32 %got, %got, %r{i};" for i in range(2, 8))
KEEP = "st.global.u32 [%cell], %got;"
MATRIX = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{{}}}, [%r9+{}];"
_BETWEEN_PROXIES = [
    bulk_load("global store, barrier, bulk load", "race", "bar.sync 0;", "%base"),
    bulk_load(
        "the same, with a proxy fence", "clean", "fence.proxy.async.global; bar.sync 0;", "%base"
    ),
    bulk_load(
        "global store, flag, bulk load", "race", flag("", "fence.release.gpu;"), "%peer_base"
    ),
    refill("a stage is released before its load is used", "race", "", SUM),
    refill("the same, by ldmatrix", "race", "", SUM, load=MATRIX),
    refill("the same, with a proxy fence first", "clean", PROXY, SUM),
    refill("a stage is released after arithmetic", "race", SUM, ""),
    refill("a stage is released after a store of the value", "clean", SUM + KEEP, ""),
    refill("a warp refills its own stage after arithmetic", "race", SUM, "", by_own_warp=True),
]


_MULTIPLY = """wgmma.mma_async.sync.aligned.m64n8k32.s32.u8.u8 \
        {%got, %r1, %r2, %r3}, {%r4, %r4, %r4, %r4}, %d2, 1;
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""


def product(fill, after):
    """Each warpgroup multiplies ones by 256 bytes of `tile`, so that each sum is 32 of those."""
    return f"""{fill}
        mov.u32 %r1, tile; and.b32 %r1, %r1, 0x3FFFF; shr.u32 %r1, %r1, 4;
        or.b32 %r1, %r1, 0x80000;
        cvt.u64.u32 %d2, %r1; mov.u32 %r4, 0x01010101;
        mov.u32 %got, 0; mov.u32 %r1, 0; mov.u32 %r2, 0; mov.u32 %r3, 0;
        wgmma.fence.sync.aligned; {_MULTIPLY}
        {after} mul.lo.u32 %want, %odd, 32;"""


_ASYNC_FILL = f"""{NOISE} mad.wide.u32 %d1, %t, 4, %page;
    cp.async.ca.shared.global [%word], [%d1], 4; cp.async.wait_all; bar.sync 0;"""
#: Warps 0 and 4 release the stage for their warpgroups, and then overwrite it.
_OVERWRITE = """and.b32 %r5, %warp, 3; setp.ne.u32 %p2, %r5, 0; @%p2 bra on; bar.sync 1, 64;
    shr.u32 %r5, %warp, 2; mad.lo.u32 %r5, %r5, -384, %word; st.shared.u32 [%r5], -1; on:"""
#: No phase of this mbarrier ends here, so a wait for parity 1 passes at once.
_WAIT = wait(ALL).replace("%phase", "1")
_KEPT = "ld.volatile.global.u32 %r5, [%cell];"
_ADD = "add.u32 %r5, %got, %round;"
_ADDED = "ld.volatile.global.u32 %r6, [%cell]; xor.b32 %r5, %r5, %r6; sub.u32 %r5, %r5, %round;"


def multiplied_again(name, verdict, read, recall):
    """The sum doubles, and the value that `read` saw before is then taken off. That is in `%r5`."""
    after = f"{read}\n{_MULTIPLY} {recall} sub.u32 %got, %got, %r5;"
    return rounds_of(name, verdict, product(fetch("%page", COPY) + wait(COPY), after))


_OF_WGMMA = [
    rounds_of("cp.async, barrier, WGMMA", "clean", product(_ASYNC_FILL, "")),
    rounds_of(
        "one warp releases a stage for its warpgroup",
        "clean",
        product(fetch("%page", COPY) + wait(COPY), _OVERWRITE),
    ),
    multiplied_again("an accumulator is stored, and multiplied again", "race", KEEP, _KEPT),
    multiplied_again("the same, with a fence", "clean", KEEP + "wgmma.fence.sync.aligned;", _KEPT),
    multiplied_again("the same, with a wait on an mbarrier", "clean", KEEP + _WAIT, _KEPT),
    multiplied_again("an accumulator is added, and multiplied again", "race", _ADD, _ADDED),
    multiplied_again("that, with a wait on an mbarrier", "clean", _ADD + _WAIT, _ADDED),
]

_REUSE = f"""mov.u32 %r1, bars; mad.lo.u32 %r1, %t, 8, %r1;
    mbarrier.init.shared.b64 [%r1+2048], 2; mbarrier.arrive.shared.b64 _, [%r1+2048];
    {{}} bar.sync 0;
    st.shared.u32 [%r1+2048], %round; {arrive(ALL)} {wait(ALL)} ld.shared.u32 %got, [%r1+2048];"""


def initialised(name, verdict, then):
    """Each thread arrives on an mbarrier of the peer's, which is new in each round."""
    body = f"""mov.u32 %r1, bars; mad.lo.u32 %r1, %t, 8, %r1; mad.lo.u32 %r2, %t, 8, %peer_bars;
        {NOISE} mbarrier.init.shared.b64 [%r1+2048], 1; {then}
        {RELAXED}
        mbarrier.arrive.shared::cluster.b64 _, [%r2+2048]; {CLUSTER}
        mbarrier.test_wait.parity.shared.b64 %p2, [%r1+2048], 0; selp.u32 %got, %round, 0, %p2;
        mbarrier.inval.shared.b64 [%r1+2048];"""
    return rounds_of(name, verdict, body)


_INIT_FENCE = "fence.mbarrier_init.release.cluster;"
#: Each thread ends phase 0 of its own mbarrier, and its neighbour phase 1, whose end it then finds.
_UNSEEN = """mov.u32 %r1, bars; mad.lo.u32 %r1, %t, 8, %r1;
    xor.b32 %r3, %t, 32; mov.u32 %r4, bars; mad.lo.u32 %r3, %r3, 8, %r4;
    mbarrier.init.shared.b64 [%r1+2048], 1; mbarrier.arrive.shared.b64 _, [%r1+2048]; bar.sync 0;
    mbarrier.arrive.shared.b64 _, [%r3+2048]; bar.sync 0;
    mbarrier.test_wait.parity.shared.b64 %p2, [%r1+2048], 1; selp.u32 %got, %round, 0, %p2;
    mbarrier.inval.shared.b64 [%r1+2048];"""
_INIT_NEXT = """xor.b32 %r3, %t, 32; mov.u32 %r4, bars; mad.lo.u32 %r3, %r3, 8, %r4;
    mbarrier.init.shared.b64 [%r3+2048], 1;"""
_OF_MBARRIERS = [
    initialised("init, its fence, relaxed cluster barrier", "clean", _INIT_FENCE),
    initialised("the same, with no fence", "race", ""),
    initialised("two warps initialise one mbarrier", "clean", _INIT_NEXT + _INIT_FENCE),
    rounds_of("a phase that nobody waits for", "clean", _UNSEEN),
    rounds_of("a store over an mbarrier that is done with", "undefined", _REUSE.replace("{}", "")),
    rounds_of(
        "the same, after mbarrier.inval",
        "clean",
        _REUSE.replace("{}", "mbarrier.inval.shared.b64 [%r1+2048];"),
    ),
]


ORDERINGS = [
    *_BETWEEN_THREADS,
    *_AFTER_LOADS,
    *_BETWEEN_PROXIES,
    *_OF_WGMMA,
    *_OF_MBARRIERS,
]
