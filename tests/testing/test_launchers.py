"""`cu.testing.any_shape`."""

import time

import cutlass
import cutlass.cute as cute
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cute_utils as cu
from cute_utils.testing import strategies

TRACES = []


@cute.kernel
def scale_rows(a, b, factor, slack: cutlass.Constexpr):
    row, tile, _ = cute.arch.block_idx()
    column = 32 * tile + cu.thread_index()
    if column < a.shape[1] + slack:
        b[row, column] = (a[row, column] * factor).to(b.element_type)


@cute.jit
def scale(a, b, factor: cutlass.Int32, slack: cutlass.Constexpr = 0):
    TRACES.append(a.element_type)
    grid = (a.shape[0], cute.ceil_div(a.shape[1], 32), 1)
    if a.shape[1] > 0:
        scale_rows(a, b, factor, slack).launch(grid=grid, block=(32, 1, 1))


def test_it_compiles_once_for_each_order_and_that_is_no_missed_deadline(monkeypatch):
    TRACES.clear()
    clock = time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 3600 * len(TRACES))
    run = cu.testing.any_shape(scale)

    @settings(max_examples=30, deadline=600_000)
    @given(st.integers(1, 3), strategies.extents(32, min_value=0), st.integers(-4, 4), st.data())
    def holds(m, n, factor, data):
        a = data.draw(strategies.arrays((m, n), cutlass.BFloat16, whole=True))
        b = np.zeros((m, n), np.float32)
        run(a, b, factor=factor)
        assert (b == a.astype(np.float32) * factor).all()

    holds()
    assert TRACES == [cutlass.BFloat16] * 2


def test_a_slow_comparison_is_no_missed_deadline(monkeypatch):
    """The first one is slow, since it imports what it needs."""
    calls = []
    clock = time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 3600 * bool(calls))
    monkeypatch.setattr("cute_utils.log.diffs.diff", lambda *both: calls.append(both))

    @settings(max_examples=3, deadline=600_000)
    @given(st.integers())
    def holds(n):
        cu.testing.assert_close([n], [n])

    holds()
    assert len(calls) == 3


def test_a_constant_is_compiled_in_and_a_finding_is_raised_with_no_check_open():
    run = cu.testing.any_shape(scale)
    a, b = np.ones((2, 2, 5), np.int32)
    run(a, b, 3)
    with pytest.raises(cu.CheckError, match=r"^bounds: test_launchers.py:\d+ reads a\b"):
        run(a, b, 3, 1)
    with cu.check() as report:
        run(a[:1], b[:1], 4, slack=0)
    assert (b[0].tolist(), len(report.launches)) == ([4] * 5, 1)


def test_it_takes_pytorchs_tensors_and_holds_them_to_the_promised_alignment():
    torch = pytest.importorskip("torch", exc_type=ImportError)
    run = cu.testing.any_shape(scale, alignment=16)
    a = torch.arange(24, dtype=torch.bfloat16).reshape(3, 8).requires_grad_()
    b = torch.zeros(3, 8)
    run(a[:1, :5], b[:1, :5], 2)
    assert b[0].tolist() == [0, 2, 4, 6, 8, 0, 0, 0]
    with pytest.raises(ValueError, match=r"a was promised .* 16 bytes. It starts 2 bytes past"):
        run(a[:, 1:], b[:, 1:], 2)


@cute.kernel
def swap_pairs(tensors):
    source, target = (cute.recast_tensor(each, cutlass.Uint8) for each in tensors)
    row, column, _ = cute.arch.block_idx()
    byte = source[row, column]
    target[row, column] = cutlass.Uint8(byte << 4 | byte >> 4)


@cute.jit
def launch_swap_pairs(tensors):
    rows, columns = tensors[0].shape
    swap_pairs(tensors).launch(grid=(rows, columns // 2, 1), block=(1, 1, 1))


def test_elements_of_4_bits_are_packed_for_the_kernel():
    run = cu.testing.any_shape(launch_swap_pairs)

    @settings(max_examples=5)
    @given(st.lists(strategies.arrays((3, 6), "Float4E2M1FN", order="C"), min_size=2, max_size=2))
    def holds(pair):
        run(tuple(pair))
        source, target = (each.astype(np.float32) for each in pair)
        assert (target == source[:, [1, 0, 3, 2, 5, 4]]).all()

    holds()
