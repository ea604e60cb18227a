"""`cu.profile`, on the card if there is one and else on the simulator."""

import json
from functools import partial
from itertools import combinations

import cutlass
import cutlass.cute as cute
import numpy as np
import pytest
from cutlass.cute.experimental import iket

import cute_utils as cu
from cute_utils.watch.profiles import layout, probing, writing
from cute_utils.watch.profiles.stalls import KernelProfile
from examples import hopper_gemm
from examples.device_arrays import why_no_hopper
from tests import planting
from tests.gpu.watch import hanging
from tests.gpu.watch.hanging import line_of
from tests.harness import kernel_ptx, run_kernel

# A card's clock runs on while it serves another process.
pytestmark = pytest.mark.alone

DELAY_NS, STEPS = 200_000, 3


def profiled(body, *args, timeline=None, every_block=False, **launch):
    with cu.profile(timeline, every_block=every_block) as profile:
        run_kernel(body, *args, **launch)
    return profile


@cute.jit
def dawdle():
    start = cute.arch.globaltimer()
    while cute.arch.globaltimer() - start < DELAY_NS:
        hanging.ptx("nanosleep.u32 $0;", 1000)


def peek_then_wait(mbar, phase):
    peek, wait = cute.arch.mbarrier_try_wait, partial(cute.arch.mbarrier_wait, mbar, phase)
    cutlass.if_generate(peek(mbar, phase) == 0, wait)


def named_barrier(mbar, phase):
    cute.arch.barrier(barrier_id=3, number_of_threads=96)


@cute.jit
def relay(wait: cutlass.Constexpr):
    """Warp 0 is late three times, and the others wait for it."""
    gate = cu.shared_memory(cutlass.Int64, 1).iterator
    if cu.thread_index() == 0:
        cute.arch.mbarrier_init(gate, 32)
    cute.arch.sync_threads()
    if cute.arch.make_warp_uniform(cu.warp_index()) == 0:
        for _ in range(STEPS):
            dawdle()
            cute.arch.mbarrier_arrive(gate)
            if cutlass.const_expr(wait is named_barrier):
                cute.arch.barrier_arrive(barrier_id=3, number_of_threads=96)
    else:
        for step in range(STEPS):
            with cu.span("step"):
                with cu.span('"inner" $'):
                    wait(gate, step % 2)


@pytest.mark.parametrize(
    "wait, text",
    [
        (hanging.stock, "imported_early"),
        (hanging.try_wait_loop, "while not"),
        (hanging.loop_in_ptx, "ptx(text"),
        (peek_then_wait, "if_generate"),
        (named_barrier, "barrier_id"),
    ],
)
def test_a_planted_delay_goes_to_the_line_that_waits_for_it(wait, text):
    profile = profiled(lambda: relay(wait), grid=2, block=96)
    stalls = profile.stalls
    waiter, dawdler = (stalls[stalls["role"] == role][0] for role in ("warps 1-2", "warp 0"))
    assert (waiter["line"], waiter["waits"]) == (line_of(wait, text), 2 * 2 * STEPS)
    assert waiter["ns"] / waiter["waits"] == pytest.approx(DELAY_NS, rel=0.05)
    assert 0.95 < waiter["share"] <= 1
    assert f"test_profile.py:{line_of(relay, 'wait(gate')}" in waiter["called_from"]
    assert (dawdler["kind"], dawdler["line"]) == ("delay", line_of(dawdle, "while"))
    assert dawdler["ns"] / dawdler["waits"] == pytest.approx(DELAY_NS, rel=0.05)
    if wait is not hanging.loop_in_ptx:  # which hides its address in arithmetic
        assert waiter["waits_for"] == "warp 0"
        assert "of the time for warp 0." in profile.kernels[0].summary


@pytest.fixture(scope="module")
def gemm_profile():
    a = np.ones((128, 256), np.float16)
    with cu.profile(cu.block(0) & cu.per_warpgroup) as profile:
        assert (hopper_gemm.matmul(a, a.T) == 256).all()
    return profile


def test_the_gemm_has_its_roles_counts_names_and_resources(gemm_profile):
    (kernel,) = gemm_profile.kernels
    assert [role.name for role in kernel.roles] == ["warp 0", "warps 1-3", "warps 4-11"]
    rows = gemm_profile.stalls[["role", "kind", "barrier", "waits", "waits_for"]].tolist()
    assert ("warp 0", "mbarrier", "ring.empty", 4, "warps 4-11") in rows
    assert ("warps 4-11", "mbarrier", "ring.full", 8 * 4, "the copies of warp 0") in rows
    assert sorted(row[3] for row in rows if row[1] == "WGMMA") == [8, 8 * 4]
    assert (kernel.name, kernel.launches, kernel.blocks) == ("gemm_kernel", 1, 1)
    assert (kernel.registers, kernel.spilled_bytes, kernel.serialised) == (168, 0, False)
    assert 0 <= kernel.shared_bytes - 4 * (128 + 256) * 64 * 2 <= 2048
    text = str(gemm_profile)
    assert "168 registers, no spills" in text and "The probes cost" in text
    assert ("SIMULATED" in text) == bool(why_no_hopper())


def test_more_waits_than_lanes_are_all_counted():
    @cute.jit
    def body():
        for step in range(3):
            for _ in cutlass.range_constexpr(40):
                cute.nvgpu.warpgroup.wait_group(0)
            if cu.thread_index() % 32 == 7 + step:
                cute.arch.cp_async_bulk_wait_group(0)

    stalls = profiled(body, block=128).stalls
    assert sorted(stalls[["kind", "waits"]].tolist()) == [("WGMMA", 480), ("bulk copy", 12)]
    assert (stalls["cycles"] >= stalls["waits"]).all()


def test_a_selector_chooses_the_tracks_and_a_notebook_draws_them(gemm_profile):
    assert set(gemm_profile.timeline["warp"].tolist()) == {0, 4, 8}
    assert gemm_profile._repr_png_().startswith(b"\x89PNG")
    labels = [text.get_text() for text in gemm_profile.draw().legends[0].get_texts()]
    assert any(label.startswith("mbarrier ring.full at hopper_gemm.py:") for label in labels)


def test_serialised_wgmmas_are_told_of():
    a = np.ones((128, 64), np.float16)
    printing = "    if cute.arch.clock() == 1:\n        cute.printf('x')\n    finished = state"
    matmul = planting.edited(("    finished = state", printing))
    with cu.profile() as profile:
        matmul(a, a.T)
    assert "WGMMAs SERIALISED" in str(profile)


def test_the_trace_has_a_track_for_each_warp_with_its_slices_nested(tmp_path):
    profile = profiled(lambda: relay(hanging.stock), timeline=cu.block(1), grid=3, block=96)
    profile.save(tmp_path / "trace{rank}.json")
    events = json.loads((tmp_path / "trace0.json").read_text())["traceEvents"]
    names = [each["args"]["name"] for each in events if each["ph"] == "M"]
    assert names == ["_kernel, block 1", *(f"warpgroup 0, warp {i}" for i in range(3))]
    last = [each for each in events if each["ph"] == "X" and each["tid"] == events[-1]["tid"]]
    wait = f"mbarrier gate at hanging.py:{line_of(hanging.stock, 'imported_early')}"
    assert [each["name"] for each in last[2:]] == ["step", '"inner" $', wait] * STEPS
    for outer, inner in combinations([last[0], *last[2:5]], 2):
        assert outer["ts"] <= inner["ts"]
        assert inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"] + 1e-6
    assert last[-1]["dur"] == pytest.approx(DELAY_NS / 1e3, rel=0.05)
    assert "step in _kernel: 6 × " in str(profile)


def test_ikets_ranges_are_spans_and_those_that_cross_get_a_track_of_their_own(tmp_path):
    def body():
        token = iket.range_start("first")
        cute.arch.sync_threads()
        iket.range_push("second")
        cute.arch.sync_threads()
        iket.range_end(token)
        cute.arch.sync_threads()
        iket.mark("here")
        iket.range_pop()

    profile = profiled(body, timeline=cu.block(0), block=32)
    slices = profile.timeline[np.isin(profile.timeline["kind"], ["span", "mark"])]
    assert slices[["kind", "name"]].tolist() == [
        ("span", "first"),
        ("span", "second"),
        ("mark", "here"),
    ]
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len({each["tid"] for each in events if each["name"] in ("first", "second")}) == 2


@cute.jit
def meetings(count):
    for _ in range(count):
        cute.arch.sync_threads()


def test_a_timeline_longer_than_a_chunk_is_whole():
    profile = profiled(meetings, cutlass.Int32(700), timeline=cu.everywhere, grid=2, block=64)
    slices = profile.timeline[profile.timeline["kind"] == "named barrier"]
    assert len(slices) == profile.stalls["waits"].sum() == 700 * 4
    assert (np.diff(slices["start_ns"].reshape(4, -1)) > 0).all()


def test_a_full_timeline_says_so_and_the_stalls_stay_whole(monkeypatch):
    profiled(cute.arch.sync_threads)  # which clears all the chunks that earlier tests took
    monkeypatch.setattr(layout, "CHUNKS", 4)
    with pytest.warns(RuntimeWarning, match="timeline filled"):
        profile = profiled(lambda: meetings(600), timeline=cu.everywhere, block=32)
    assert profile.stalls["waits"].tolist() == [600]
    assert 0 < len(profile.timeline) < 600 and "timeline filled" in str(profile)


@cute.jit
def attention_like(out):
    value = cutlass.Float32(cu.block_index())
    tile = cu.shared_memory(cutlass.Float32, 128)
    for _ in range(2):
        tile[cu.thread_index()] = value * 2.0
        cute.nvgpu.warpgroup.wait_group(0)
        cute.arch.sync_threads()
        value = tile[127 - cu.thread_index()]
        cute.arch.sync_threads()
    out[cu.block_index()] = value


def test_a_large_grid_of_a_delicate_kernel_is_sampled_and_says_so():
    out = np.zeros(320, np.float32)
    with cu.profile(cu.block(1) & cu.warp(2)) as profile:
        (out,) = run_kernel(attention_like, out, grid=320, block=128)
    np.testing.assert_array_equal(out, 4 * np.arange(320))
    (kernel,) = profile.kernels
    assert (
        kernel.blocks == 320 and 38 <= kernel.measured_blocks <= 43 and kernel.shared_bytes < 1024
    )
    assert set(profile.stalls["waits"].tolist()) == {2 * 4 * kernel.measured_blocks}
    assert set(profile.timeline[["block", "warp"]].tolist()) == {(1, 2)}
    assert f"320 blocks ({kernel.measured_blocks} measured)" in str(profile)
    whole = profiled(attention_like, out, every_block=True, grid=320, block=128)
    assert set(whole.stalls["waits"].tolist()) == {2 * 4 * 320}


def test_lanes_that_skip_a_last_barrier_still_exit():
    @cute.jit
    def body(out):
        if cu.thread_index() < 40:
            cute.arch.sync_threads()
            out[cu.thread_index()] = 1

    with cu.record(barrier_timeout_ms=1000), cu.profile() as profile:
        (out,) = run_kernel(body, np.zeros(64, np.int32), block=64)
    assert out.sum() == 40 and profile.stalls["waits"].tolist() == [2]


def test_each_profile_has_its_own_launches_and_a_kernel_outlives_its_block():
    @cute.kernel
    def kernel():
        cute.arch.sync_threads()

    @cute.jit
    def launch():
        kernel().launch(grid=(1, 1, 1), block=(32, 1, 1))

    with cu.profile() as first:
        compiled = cute.compile(launch)
        compiled()
        launch()
    compiled()
    with cu.profile() as second:
        compiled()
    assert (first.stalls["waits"].sum(), second.stalls["waits"].sum()) == (2, 1)


def test_a_span_is_nothing_outside_a_profile():
    def plain(t):
        cute.arch.sync_threads()

    def spanned(t):
        with cu.span("a"):
            cute.arch.sync_threads()

    instructions = cu.testing.ptx.instructions
    assert instructions(kernel_ptx(spanned)) == instructions(kernel_ptx(plain))
    with cu.profile(cu.block(0)), cu.span("on the host"):
        run_kernel(spanned, np.zeros(1))


def test_what_a_profile_lacks_is_said(tmp_path):
    with pytest.warns(RuntimeWarning, match="No kernel with probes ran"), cu.profile() as empty:
        pass
    assert len(empty.stalls) == 0 and "No kernel" in str(empty)
    with pytest.raises(cu.CuteUtilsError, match="has no timeline"):
        profiled(cute.arch.sync_threads).save(tmp_path / "a.json")
    with pytest.raises(cu.CuteUtilsError, match=r"block\(7\) chose no warp"):
        profiled(cute.arch.sync_threads, timeline=cu.block(7)).draw()
    with pytest.raises(cu.CuteUtilsError, match="has not been opened"):
        cu.profile().stalls  # noqa: B018
    with pytest.raises(cu.CuteUtilsError, match="open already"), cu.profile(), cu.profile():
        pass
    with pytest.raises(TypeError, match="timeline must be a selector"):
        cu.profile(0)
    with pytest.raises(TypeError, match="name is a string"), cu.span(3):
        pass


def test_a_wait_whose_probe_would_serialise_the_wgmmas_is_left_out_and_listed(monkeypatch):
    # ptxas does this only to far larger kernels, so its verdict is stood in for.
    monkeypatch.setattr(probing, "_serialises", lambda k: any(p.name == "2" for p in k.probes))
    turns = planting.after(
        "        warpgroup.fence()",
        "if cu.warpgroup_index() == 1:",
        "    cute.arch.barrier(barrier_id=1, number_of_threads=128)",
        "else:",
        "    cute.arch.barrier(barrier_id=2, number_of_threads=128)",
    )
    a = np.ones((128, 256), np.float16)
    with cu.profile() as profile:
        assert (planting.edited(turns)(a, a.T) == 256).all()
    assert str(profile).count("Not measured, as a probe would serialise") == 2
    assert set(profile.stalls["barrier"]) == {"", "ring.full", "ring.empty"}
    assert (profile.stalls["kind"] == "WGMMA").sum() == 2


def test_the_compilers_warnings_are_not_repeated_for_a_profile(capfd):
    def body(a):
        a[0] = a[1] % a[2]
        cute.arch.sync_threads()

    profile = profiled(body, np.ones(3, np.int32))
    capfd.readouterr()
    assert "registers" in str(profile) and capfd.readouterr().err == ""


def test_a_span_can_have_any_name(tmp_path):
    names = ["", "x" * 32 + "a", "x" * 32 + "b", "é" * 100, 'a "b"\n\\ %d $0 {}']

    def body():
        for name in names:
            with cu.span(name):
                cute.arch.sync_threads()

    with cu.profile(timeline=cu.warp(0)) as profile:
        run_kernel(body, block=32)
    rows = profile.timeline
    assert rows["name"][rows["kind"] == "span"].tolist() == names
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert set(names) <= {event["name"] for event in events}
    assert names[3] in str(profile)


def test_tries_that_end_in_a_wait_are_one_wait_with_one_probe():
    profile = profiled(lambda: relay(hanging.tries_then_loop), grid=2, block=96)
    stalls = profile.stalls
    waits = stalls[stalls["kind"] == "mbarrier"]
    assert waits[["line", "waits"]].tolist() == [
        (line_of(hanging.tries_then_loop, "while"), 2 * 2 * STEPS)
    ]
    assert waits["ns"][0] / waits["waits"][0] == pytest.approx(DELAY_NS, rel=0.05)


def test_the_copies_of_an_unrolled_loop_and_more_lines_than_lanes_are_all_counted(monkeypatch):
    monkeypatch.setattr(writing, "_HELD", range(layout.FIRST, layout.FIRST + 3))

    @cute.jit
    def body():
        for copy in cutlass.range_constexpr(3):
            if cu.warp_index() <= copy:
                cute.arch.cp_async_bulk_wait_group(0)
                for _ in cutlass.range_constexpr(2):
                    cute.arch.cp_async_wait_group(0)
            cute.arch.sync_threads()

    stalls = profiled(body, block=48).stalls  # the second warp lacks lanes
    waits = {kind: stalls["waits"][stalls["kind"] == kind].sum() for kind in stalls["kind"]}
    assert waits == {"bulk copy": 5, "cp.async": 10, "named barrier": 6}


def test_a_printf_takes_local_memory_and_spills_nothing():
    def body(a):
        cute.printf("{} {}", a[0], a[1])

    profile = profiled(body, np.ones(2, np.float32))
    assert profile.kernels[0].spilled_bytes == 0 < profile.kernels[0].local_bytes
    assert "no spills" in str(profile)


def test_the_tensor_cycles_are_the_gemms_work_at_the_rate_of_the_data_sheet(gemm_profile):
    # A multiprocessor does 4096 operations of fp16 a cycle, on four tensor cores.
    assert gemm_profile.kernels[0].tensor_cycles == 2 * (128 * 256 * 256) // 1024


def test_a_wait_while_wgmmas_run_is_not_lost(gemm_profile):
    kernel = gemm_profile.kernels[0]._kernel
    (full,) = (probe for probe in kernel.probes if probe.name == "ring.full")
    sums = np.zeros((1, 12, kernel.columns), np.int64)
    sums[0, :, [layout.RUNS, layout.LAUNCHES]] = 1
    sums[0, :, [layout.CYCLES, layout.NANOSECONDS]] = 1000
    # Two of the eight consumers' warps share each tensor core.
    sums[0, 4:, [kernel.tensor_column, full.visits, full.cycles]] = [[465], [1], [530]]
    made = KernelProfile(kernel, sums, simulated=False)
    stall = made.roles[-1].stalls[0]
    assert (made.tensor_idle, stall.share, stall.lost) == pytest.approx((0.07, 0.53, 0.07))
    assert "idle 7% of the time" in made.summary and "53%" not in made.summary
    assert "53.0% of it in waits, and at most 7.0% lost" in str(made)


@pytest.mark.card
def test_a_gemm_that_waits_for_its_own_wgmmas_has_idler_tensor_cores():
    a = np.ones((2048, 8192), np.float16)
    stalling = ("warpgroup.wait_group(1)", "warpgroup.wait_group(0)")
    one_stage_ahead = ("STAGES = 4", "STAGES = 2")
    idle = []
    for matmul in (hopper_gemm.matmul, planting.edited(stalling, one_stage_ahead)):
        with cu.profile() as profile:
            matmul(a, a.T)
        idle.append(profile.kernels[0].tensor_idle)
    assert 0 < idle[0] < idle[1] - 0.1


def test_the_events_between_fences_are_all_kept_in_their_order():
    @cute.jit
    def body():
        for _ in range(5):
            cute.nvgpu.warpgroup.wait_group(0)
            for step in cutlass.range_constexpr(14):
                with cu.span("step"):
                    cute.arch.fence_view_async_shared()
                    if cu.thread_index() < 32 + step % 2:  # all of warp 0, and one lane of warp 1
                        cute.arch.cp_async_bulk_wait_group(0)
                    cute.arch.sync_threads()

    rows = profiled(body, timeline=cu.block(1), grid=2, block=128).timeline
    both = ["span", "bulk copy", "named barrier"]
    one = ["span", "named barrier"]
    for warp, two_steps in enumerate([both + both, one + both, one + one]):
        expected = ["kernel", *(["WGMMA", *two_steps * 7] * 5)]
        assert rows["kind"][rows["warp"] == warp].tolist() == expected
