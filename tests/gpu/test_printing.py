"""Selectors, printf and show in kernels."""

import re
from collections import Counter

import cutlass
import cutlass.cute as cute
import numpy as np
import pytest
from cutlass.cute.nvgpu import cpasync

import cute_utils as cu
from examples.device_arrays import DeviceArray
from examples.hopper_gemm import TILE_M, TILE_N, matmul
from tests.debug.cases import CASES, every_bit_pattern
from tests.harness import (
    NARROW_TYPES,
    PREFIX,
    as_text,
    cells,
    printed,
    recorded,
    run_kernel,
    without_prefix,
)

pytestmark = pytest.mark.filterwarnings("ignore:A device printf")

SELECTORS = [
    None,
    cu.block(3),
    cu.block(1, 1) & cu.per_block,
    cu.block(1, 0, 1) & cu.per_warpgroup,
    cu.block(range(0, 8, 3)) & cu.per_warp,
    cu.cluster_rank(1) & cu.thread([0, 77, 255]),
    cu.warpgroup(1) & cu.lane(31),
    cu.block([0, 5]) & (cu.warp(range(2, 4)) | cu.thread(200)),
    cu.per_warp & ~cu.warp(0),
    cu.everywhere,
]
LAUNCHES = [((8, 1, 1), (256, 1, 1)), ((4, 2, 1), (20, 13, 1)), ((2, 2, 2), (8, 4, 8))]


def printers(lines):
    """How often each (block, thread) printed each text."""
    found = Counter()
    for line in lines:
        *block, group, warp, thread = map(int, PREFIX.match(line).groups())
        assert (group, warp) == (thread // 128, thread // 32)
        found[PREFIX.sub("", line), tuple(block), thread] += 1
    return found


def both_sinks(*args, **launch):
    found = printers(printed(run_kernel, *args, **launch))
    assert printers(str(recorded(run_kernel, *args, **launch)).splitlines()) == found
    return found


def predicted(text, selector, grid, block, reached=lambda thread: True):
    selector = cu.block(0) & cu.per_warp if selector is None else selector
    dims = {"grid_dim": grid, "block_dim": block, "cluster_dim": 2}
    return Counter(
        (text, at, thread)
        for at in np.ndindex(grid)
        for thread in range(cu.product(block))
        if reached(thread) and selector.matches(block=at, thread=thread, **dims)
    )


@pytest.mark.parametrize(("grid", "block"), LAUNCHES)
def test_each_selector_prints_from_the_threads_it_predicts(grid, block):
    def body():
        for i, selector in enumerate(SELECTORS):
            cu.printf("{}", i, where=selector)

    expected = sum((predicted(str(i), s, grid, block) for i, s in enumerate(SELECTORS)), Counter())
    assert both_sinks(body, grid=grid, block=block, cluster=2) == expected


@pytest.mark.parametrize(("grid", "block"), LAUNCHES)
def test_selectors_in_a_divergent_branch(grid, block):
    @cute.jit
    def body():
        if cu.thread_index() % 3 == 0:
            for i in cutlass.range_constexpr(len(SELECTORS)):
                if cutlass.const_expr(i and "per_warp " not in f"{SELECTORS[i]} "):
                    cu.printf("{}", i, where=SELECTORS[i])

    expected = Counter()
    for i, selector in enumerate(SELECTORS):
        if i and "per_warp " not in f"{selector} ":
            expected += predicted(str(i), selector, grid, block, lambda thread: thread % 3 == 0)
    assert both_sinks(body, grid=grid, block=block, cluster=2) == expected


def test_per_warp_is_the_lowest_lane_that_gets_there():
    @cute.jit
    def body():
        if cu.laneid() >= 5 + cu.warp_index():
            cu.printf("then")
        else:
            cu.printf("else")
        cu.printf("after")
        cu.printf("when", when=cu.laneid() % 8 == 7)

    lanes = {"then": (5, 38), "else": (0, 32), "after": (0, 32), "when": (7, 39)}
    expected = Counter((text, (0, 0, 0), t) for text, threads in lanes.items() for t in threads)
    assert both_sinks(body, grid=2, block=64) == expected


def test_the_default_block_can_be_moved():
    with cu.configure(block=(1, 1)):
        found = both_sinks(lambda: cu.printf("x"), grid=(2, 2), block=32)
    assert found == {("x", (1, 1, 0), 0): 1}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_the_device_gives_the_hosts_text(case):
    case(run_kernel)


@pytest.mark.parametrize(  # one simulated thread takes half a minute for 65,536 values
    "name", [pytest.param(n, marks=[pytest.mark.card] * n.endswith("16")) for n in NARROW_TYPES]
)
def test_every_bit_pattern_equals_ml_dtypes(name):
    every_bit_pattern(run_kernel, name)


def test_four_warps_print_whole_lines():
    a = np.arange(256, dtype=np.int32).reshape(16, 16)
    show = lambda t: cu.show(t, where=cu.per_warp, max_cols=16)  # noqa: E731
    lines = printed(run_kernel, show, a, block=128)
    for warp in range(4):
        own = without_prefix([line for line in lines if f" W{warp} " in line])
        assert cells(own) == a.astype(str).tolist()
    assert len(lines) == 4 * 18


def test_a_shared_tile_is_shown_once_from_a_specialised_branch():
    @cute.jit
    def body(t):
        tile = cu.shared_memory(cutlass.Int32, (2, 4))
        if cu.thread_index() < 8:
            tile[cu.thread_index()] = cu.thread_index()
        cu.syncthreads()
        if cu.warp_index() >= 5:
            for _ in range(3):
                cu.show(tile, "shared")
            cu.show(t, "global")
            cu.show(t[cu.warp_index() - 5, None], "own")

    a = np.arange(6, dtype=np.int32).reshape(3, 2)
    for _ in range(2):
        lines = without_prefix(printed(run_kernel, body, a, grid=3, block=256))
        assert Counter(line.split(":")[0] for line in lines if "|" not in line) == {
            "shared": 3,
            "global": 1,
            "own": 3,
        }
        assert cells(lines).count(["1", "3", "5", "7"]) == 3
    log = recorded(run_kernel, body, a, grid=3, block=256)
    assert len(log) == 7
    assert log.tile("shared", occurrence=2).tolist() == [[0, 2, 4, 6], [1, 3, 5, 7]]


def test_a_tma_descriptor_is_dumped_with_what_is_known():
    @cute.kernel
    def kernel(atom):
        cu.show(atom, "tma")

    @cute.jit
    def launch(t):
        plain = cute.make_layout((32, 64), stride=(64, 1))
        layout = cute.make_composed_layout(cute.make_swizzle(3, 4, 3), 0, plain)
        op = cpasync.CopyBulkTensorTileG2SMulticastOp()
        atom, _ = cpasync.make_tiled_tma_atom(op, t, layout, (32, 64), num_multicast=2)
        kernel(atom).launch(grid=(1, 1, 1), block=(128, 1, 1))

    array = DeviceArray(np.zeros((256, 128), np.float16))
    header, *rows = without_prefix(printed(launch, array.tensor))
    assert "tiled_tma_load, type f16, box (64,32), swizzle S<3,4,3>, multicast 2" in header
    data = bytes(int(cell, 16) for row in cells(rows) for cell in row)
    assert len(data) == 128
    assert array.address.to_bytes(8, "little") in data


@pytest.mark.card
def test_gpu_tensors_from_plain_python():
    torch = pytest.importorskip("torch", exc_type=ImportError)
    tensor = torch.arange(6, device="cuda", dtype=torch.bfloat16).reshape(2, 3).requires_grad_()
    assert cells(without_prefix(printed(cu.show, tensor.T))) == [["0", "3"], ["1", "4"], ["2", "5"]]
    narrow = torch.tensor([1.5, -2.5]).to(torch.float8_e4m3fn)
    assert cells(without_prefix(printed(cu.show, narrow))) == [["1.5", "-2.5"]]


@pytest.fixture(scope="module")
def operands():
    random = np.random.default_rng(0)
    return [random.integers(-4, 5, shape).astype(np.float16) for shape in ((200, 136), (136, 300))]


def gemm_with(tags, operands, collect):
    results = []
    with cu.configure(debug=tags):
        output = collect(lambda: results.append(matmul(*operands)))
    assert results[0].tobytes() == matmul(*operands).tobytes()
    return output


def test_the_gemms_a_tile_and_accumulator_are_printed_as_numpy_has_them(operands):
    a, b = operands
    lines = without_prefix(gemm_with("a_tile,acc", operands, printed))
    assert cells(lines) == [as_text(row) for row in a[:16, :8]]
    acc = np.full((TILE_M, TILE_N), np.nan)
    for m, n, value in re.findall(r"\((\d+),(\d+)\)=(\S+)", "\n".join(lines)):
        acc[int(m), int(n)] = float(value)
    assert np.array_equal(acc, (a.astype(float) @ b.astype(float))[:TILE_M, :TILE_N])
    assert sum(line.startswith("acc:") for line in lines) == 1


def test_the_gemms_a_tile_and_accumulator_are_recorded_as_numpy_has_them(operands):
    a, b = operands
    log = gemm_with("a_tile,acc", operands, recorded)
    assert log.tile("A").data.tobytes() == a[:TILE_M, :64].tobytes()
    acc, expected = log.tile("acc", block=0), (a.astype(float) @ b.astype(float))[:TILE_M, :TILE_N]
    assert acc.count() == TILE_M * TILE_N
    assert not cu.diff(acc, expected)
    expected[16:32] += 1
    assert "the whole share of warp 5" in cu.diff(acc, expected).patterns
    assert len(cells(without_prefix(str(log).splitlines()))) == 2 * 16
