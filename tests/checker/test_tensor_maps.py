"""Tensor maps that a kernel writes, in a few lines of PTX. benchmarks/litmus/maps.py has more."""

import numpy as np
import pytest

from cute_utils.checker import Checker
from cute_utils.checker.program.unwritten import UnwrittenSpans
from cute_utils.host import unwritten
from cute_utils.simulator import Simulator, tensormaps
from cute_utils.simulator.state.footprints import Footprint
from tests.checker.test_model import (
    INIT,
)
from tests.checker.test_rules import DRAIN, checked
from tests.simulator.kernels import run, wait

EDIT = "tensormap.replace.tile.global_dim.global.b1024.b32 [%out], 0, 32;"
RELEASE = "fence.proxy.tensormap::generic.release.gpu;"
ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [%out], 128;"
FETCH = (
    "mbarrier.arrive.expect_tx.shared.b64 _, [bars], 64; cp.async.bulk.tensor.1d.shared::cluster"
    ".global.mbarrier::complete_tx::bytes [tile], [%out, {0}], [bars];"
)
SEND = "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%out, {0}], [tile];"
FETCH_MORE = FETCH.replace("[bars]", "[bars+8]").replace("[tile]", "[tile+128]")
FETCH_MORE = "mbarrier.init.shared.b64 [bars+8], 1;" + FETCH_MORE
SYNC = "bar.warp.sync 1;"
DRAIN_READS = DRAIN.replace("wait_group", "wait_group.read")
RAISE = "st.release.gpu.u32 [%out+128], 1;"
SEE = "l: ld.acquire.gpu.u32 %r1, [%out+128]; setp.eq.u32 %p2, %r1, 0; @%p2 bra l;"


@pytest.mark.parametrize(
    ("first", "second", "advice"),
    [
        ([FETCH, wait()], [], ""),
        ([EDIT, RELEASE, ACQUIRE, FETCH, wait()], [], ""),
        ([EDIT, ACQUIRE, FETCH, wait()], [], "no fence_tma_desc_release()"),
        ([EDIT, RELEASE, FETCH, wait()], [], "needs fence_tma_desc_acquire()"),
        ([EDIT, ACQUIRE, RELEASE, FETCH, wait()], [], "needs fence_tma_desc_acquire()"),
        ([EDIT, RELEASE, ACQUIRE, EDIT, RELEASE, FETCH, wait()], [], "needs fence_tma_desc_acq"),
        ([FETCH, EDIT, wait()], [], "may still be reading that map"),
        ([FETCH, "st.global.u32 [%out+124], 0;", wait()], [], "may still be reading that map"),
        ([FETCH, wait(), EDIT], [], ""),
        ([FETCH, DRAIN, EDIT, wait()], [], "Wait on its mbarrier first"),
        ([FETCH, SYNC, DRAIN, EDIT, wait()], [], ""),
        (
            [FETCH, SYNC, FETCH_MORE, DRAIN, EDIT, wait(), wait("bars+8")],
            [],
            "Wait on its mbarrier first",
        ),
        ([FETCH, DRAIN, SYNC, DRAIN_READS, EDIT, wait()], [], "sync_warp() between"),
        ([FETCH, wait(), SEND, DRAIN_READS, EDIT], [], "sync_warp() between"),
        ([FETCH, wait(), SEND, DRAIN_READS, DRAIN, EDIT], [], ""),
        ([FETCH, wait(), SEND, DRAIN_READS, "bar.sync 0;", EDIT], [], ""),
        ([FETCH, wait(), SEND, DRAIN_READS, RAISE], [SEE, EDIT], ""),
        ([FETCH, wait(), SEND, EDIT, DRAIN], [], "may still be reading that map"),
        ([FETCH, wait(), SEND, DRAIN, EDIT], [], ""),
        ([EDIT, RELEASE, RAISE], [SEE, ACQUIRE, FETCH, wait()], ""),
        ([EDIT, RELEASE, ACQUIRE, RAISE], [SEE, FETCH, wait()], "needs fence_tma_desc_acquire()"),
        ([EDIT, RELEASE], [ACQUIRE, FETCH, wait()], "that map"),
    ],
)
def test_a_tensor_map_that_the_kernel_writes(first, second, advice):
    spare = np.zeros(768, np.uint8)
    out = spare[-spare.ctypes.data % 256 :][:512]
    map = tensormaps.TensorMap(out.ctypes.data + 256, "u32", 4, (32,), (4,), (16,), (1,), 0, False)
    out[:128] = np.frombuffer(tensormaps.encode(map), np.uint8)
    start = f"{INIT.format(1)} setp.eq.u32 %p3, %b, 1; @%p3 bra second;"
    body = "\n".join([start, *first, "ret; second:", *second])
    findings = checked(body, out, grid=2, block=1).findings
    assert [(each.kind, advice in each.message) for each in findings] == [("race", True)] * bool(
        advice
    )


@pytest.mark.parametrize("junk", [0, 0xFF])
@pytest.mark.parametrize("is_written", [True, False])
def test_a_copy_that_comes_before_its_map_is_written(junk, is_written):
    """Zeros are an invalid map, and all ones are a map that the simulator does not model."""
    spare = np.zeros(768, np.uint8)
    out = spare[-spare.ctypes.data % 256 :][:512]
    out[:128] = junk
    map = tensormaps.TensorMap(out.ctypes.data + 256, "u32", 4, (32,), (4,), (16,), (1,), 0, False)
    words = np.frombuffer(tensormaps.encode(map), np.uint64)[: 8 * is_written]
    stores = "".join(f"st.global.u64 [%out+{8 * i}], {word};" for i, word in enumerate(words))
    body = f"""{INIT.format(1)} setp.eq.u32 %p3, %b, 1; @%p3 bra late;
        {FETCH} {wait()} ret;
        late: nanosleep.u32 5000; {stores}"""
    report = checked(body, out, grid=2, block=1)
    kinds = [finding.kind for finding in report.findings]
    if is_written:
        assert kinds == ["race"]
        assert "may still be writing that map" in report.findings[0].message
    elif junk:
        assert (kinds, report.verdict) == ([], "could not check")
    else:
        assert "cannot use its tensor map" in report.findings[0].message


@pytest.mark.parametrize("use", ["edit", "fetch", "send", "fetch at an offset"])
@pytest.mark.parametrize("is_written", [False, True])
def test_a_map_that_nobody_has_written_is_uninitialised(use, is_written):
    spare = np.zeros(1024, np.uint8)
    out = spare[-spare.ctypes.data % 256 :][:768]
    address = out.ctypes.data
    source = unwritten.AllocatingCall("torch.empty", "host.py", 7)
    at = 128 if "offset" in use else 0
    unwritten.allocated(spare, address + at, 128, source, seed=0)
    if is_written:
        map = tensormaps.TensorMap(address + 256, "u32", 4, (32,), (4,), (16,), (1,), 0, False)
        out[at : at + 64] = np.frombuffer(tensormaps.encode(map), np.uint8)[:64]
    fetch = FETCH.replace("[%out,", f"[%out+{at},") + wait()
    zeros = "".join(f"st.shared.v4.u32 [tile+{16 * i}], {{0, 0, 0, 0}};" for i in range(4))
    body = {"edit": EDIT, "send": f"{zeros} fence.proxy.async; {SEND} {DRAIN}"}.get(use, fetch)
    spans, card = UnwrittenSpans(), Simulator()
    checker = Checker(unwritten=spans)
    card.observers.append(checker)
    card.memory.footprint = Footprint(spans.digest)
    run(f"{INIT.format(1)}\n{body}", out, block=1, card=card)
    found = [(each.kind, set(each.places)) for each in checker.report.findings]
    assert found == ([] if is_written else [("uninitialised", {("k.py", 2), ("host.py", 7)})])


def test_a_map_in_shared_memory_must_be_written_before_it_is_edited():
    edit = EDIT.replace("global.b1024", "shared::cta.b1024").replace("%out", "tile")
    assert [each.kind for each in checked(edit, block=1).findings] == ["uninitialised"]
