"""Tests of a tensor map that the kernel writes. They go in rounds, as those of `orderings` do.

Warp 0 points its block's map, at `%base`, to the round's page, and copies through it. One lane does
each step, as in the stock code. First come loads through other maps, so that TMA has work queued,
and has to fetch the map late.
"""

from benchmarks.litmus.kernels import BLOCK_BYTES, MAP, PAGES
from benchmarks.litmus.orderings import COPY, COPY_AGAIN, PROXY, rounds_of, wait

_OTHERS = 16
_LOAD = "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes"
_POINT_AT = "tensormap.replace.tile.global_address.global.b1024.b64 [%base], {};"
_RELEASE = "fence.proxy.tensormap::generic.release.gpu;"
_ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [%base], 128;"
_CHANGE = _POINT_AT.format("%other_page")
_DRAIN = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
_SYNC_WARP = "bar.warp.sync -1;"


def _elected(steps):
    return f"{{ elect.sync _|%p3, -1; @!%p3 bra rest; {steps} rest: }}"


_OTHER_MAPS = range(128, 128 * (_OTHERS + 1), 128)
_WRITE_MAPS = "".join(
    f"ld.global.u64 %d1, [%memory+{MAP + i}];"
    + "".join(f"st.global.u64 [%base+{map + i}], %d1;" for map in (0, *_OTHER_MAPS))
    for i in range(0, 128, 8)
)
_ACQUIRE_OTHERS = "".join(
    f"add.u64 %d1, %base, {map}; {_ACQUIRE.replace('%base', '%d1')}" for map in _OTHER_MAPS
)
_FETCH_OTHERS = f"mbarrier.arrive.expect_tx.shared.b64 _, [bars+{COPY_AGAIN}], {1024 * _OTHERS};"
_FETCH_OTHERS += "".join(
    f"add.u64 %d1, %base, {map}; {_LOAD} [spare+{8 * map}], [%d1, {{0}}], [bars+{COPY_AGAIN}];"
    for map in _OTHER_MAPS
)
_FETCH = f"""mbarrier.arrive.expect_tx.shared.b64 _, [bars+{COPY}], 1024;
    {_LOAD} [tile], [%base, {{0}}], [bars+{COPY}];"""
_SEND = "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%base, {0}], [tile];"
_POINT = _POINT_AT.format("%page")
_PREPARE = _elected(_POINT + _RELEASE + _ACQUIRE + _FETCH_OTHERS)


def _round_of(name, verdict, start, steps, end):
    """`steps` are warp 0's. The first round also writes all the maps."""
    body = f""".shared .align 128 .b8 spare[{1024 * (_OTHERS + 1)}]; {start}
        setp.ne.u32 %p2, %warp, 0; @%p2 bra on; setp.ne.u32 %p2, %round, 1; @%p2 bra edit;
        {_elected(_WRITE_MAPS + _RELEASE + _ACQUIRE_OTHERS)}
        edit: {steps}
        on: {wait(COPY_AGAIN)} {end}"""
    return rounds_of(name, verdict, body)


def _load(name, verdict, steps, prepare=_PREPARE):
    end = f"{wait(COPY)} ld.shared.u32 %got, [%word]; mul.lo.u32 %want, %odd, 0x01010101;"
    return _round_of(name, verdict, "", prepare + steps, end)


def _fenced(name, verdict, fences):
    """Here the load follows the map's fences at once, and the other loads come last."""
    return _load(name, verdict, _elected(_POINT + fences + _FETCH + _FETCH_OTHERS), prepare="")


def _store(name, verdict, steps):
    """Its two pages are the block's own, and it stores the round."""
    start = f"""add.u64 %page, %base, {BLOCK_BYTES // 2}; add.u64 %other_page, %page, {PAGES};
        st.shared.u32 [%word], %round; {PROXY} bar.sync 0;"""
    end = """cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; bar.sync 0;
        mad.wide.u32 %d1, %t, 4, %page; ld.volatile.global.u32 %got, [%d1];"""
    return _round_of(name, verdict, start, _PREPARE + steps, end)


MAPS = [
    _fenced("a tensor map is released and acquired", "clean", _RELEASE + _ACQUIRE),
    _fenced("the same, with no release", "race", _ACQUIRE),
    _fenced("the same, with no acquire", "race", _RELEASE),
    _load("a map is changed under a load", "race", _elected(_FETCH + _CHANGE)),
    _load(
        "the same, with no sync_warp before the commit",
        "race",
        _elected(_FETCH + _DRAIN) + _SYNC_WARP + _elected(_CHANGE),
    ),
    _load(
        "the same, with no sync_warp after the wait",
        "race",
        _elected(_FETCH) + _SYNC_WARP + _elected(_DRAIN + _CHANGE),
    ),
    _load(
        "a map is changed as TensorMapManager does",
        "clean",
        _elected(_FETCH) + _elected(_DRAIN) + _SYNC_WARP + _elected(_CHANGE),
    ),
    _load(
        "the same, with sync_warp in place of elect",
        "clean",
        _elected(_FETCH) + _SYNC_WARP + _DRAIN + _SYNC_WARP + _elected(_CHANGE),
    ),
    _store("a map is changed under a store", "race", _elected(_SEND + _CHANGE)),
    _store("the same, just after wait_group.read", "race", _elected(_SEND + _DRAIN + _CHANGE)),
    _store(
        "the same, after that and sync_warp",
        "clean",
        _elected(_SEND + _DRAIN) + _SYNC_WARP + _elected(_CHANGE),
    ),
    _store(
        "the same, just after a whole wait_group",
        "clean",
        _elected(_SEND + _DRAIN.replace(".read", "") + _CHANGE),
    ),
]
