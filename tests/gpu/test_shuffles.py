"""Every shuffle moves the bits that CUDA's definition and cupyx.jit say, at every width."""

from functools import cache

import cutlass
import cutlass.cute as cute
import numpy as np
import pytest
from cutlass import Uint32

import cute_utils as cu
from tests.device.scalars import SHUFFLED, bits, canonical, edges, types
from tests.harness import run_kernel

WIDTHS = (1, 2, 4, 8, 16, 32)
THREADS = 64
# Each row is one call: the same argument in all lanes, or one of its own in each.
ARGUMENTS = np.vstack(
    [
        np.repeat(np.arange(-2, 35)[:, None], THREADS, axis=1),
        np.random.default_rng(0).integers(0, 32, (4, THREADS)),
    ]
).astype(np.uint32)
CALLS = len(ARGUMENTS)
RESULTS = (4, len(WIDTHS), CALLS, THREADS)


def lane_values(name):
    """The type's edge values, then random bits, among which is a NaN with a payload."""
    dtype = types(name)[1]
    values = np.frombuffer(np.random.default_rng(1).bytes(THREADS * dtype.itemsize), dtype).copy()
    values[: len(edges(name))] = edges(name)
    bits(values)[-1] = np.iinfo(bits(values).dtype).max - 2
    return values


@cache
def ours(name):
    dtype = types(name)[0]

    @cute.jit
    def kernel(raw_values, arguments, raw_results):
        values, results = [cute.recast_tensor(raw, dtype) for raw in (raw_values, raw_results)]
        i = cu.thread_index()
        shuffles = cu.shfl_sync, cu.shfl_up_sync, cu.shfl_down_sync, cu.shfl_xor_sync
        for call in cutlass.range(CALLS, unroll=1):
            for s in cutlass.range_constexpr(4):
                for w in cutlass.range_constexpr(len(WIDTHS)):
                    results[s, w, call, i] = shuffles[s](
                        0xFFFFFFFF, values[i], arguments[call, i], width=WIDTHS[w]
                    )

    values = bits(lane_values(name))
    return run_kernel(kernel, values, ARGUMENTS, np.zeros(RESULTS, values.dtype), block=THREADS)[2]


@pytest.mark.parametrize("name", SHUFFLED)
def test_follows_cudas_definition(name):
    own, argument = np.arange(THREADS), ARGUMENTS.astype(int) % 32
    for w, width in enumerate(WIDTHS):
        first = own - own % width
        sources = [
            first + argument % width,
            np.where(own - argument >= first, own - argument, own),
            np.where(own + argument < first + width, own + argument, own),
            np.where(own ^ argument < first + width, own ^ argument, own),
        ]
        np.testing.assert_array_equal(ours(name)[:, w], bits(lane_values(name))[np.stack(sources)])


@pytest.mark.card
@pytest.mark.parametrize("name", [n for n in SHUFFLED if n not in ("Int16", "Uint16", "BFloat16")])
def test_equals_cupy(name):
    cupy, jit = pytest.importorskip("cupy"), pytest.importorskip("cupyx.jit")

    @jit.rawkernel()
    def kernel(values, arguments, widths, results):
        i = jit.threadIdx.x
        for w in range(len(widths)):
            for call in range(CALLS):
                value, argument, width = values[i], arguments[call, i], widths[w]
                results[0, w, call, i] = jit.shfl_sync(0xFFFFFFFF, value, argument, width=width)
                results[1, w, call, i] = jit.shfl_up_sync(0xFFFFFFFF, value, argument, width=width)
                results[2, w, call, i] = jit.shfl_down_sync(
                    0xFFFFFFFF, value, argument, width=width
                )
                results[3, w, call, i] = jit.shfl_xor_sync(0xFFFFFFFF, value, argument, width=width)

    values = lane_values(name)
    inputs = values, ARGUMENTS, np.array(WIDTHS, np.int32), np.zeros(RESULTS, values.dtype)
    arrays = tuple(cupy.asarray(x) for x in inputs)
    kernel((1,), (THREADS,), arrays)
    # CuPy shuffles a float16 as a float, which rewrites NaNs.
    compared = canonical if name == "Float16" else bits
    np.testing.assert_array_equal(
        compared(ours(name).view(values.dtype)), compared(arrays[3].get())
    )


def test_halves_of_a_warp_work_apart_under_static_and_staged_masks():
    @cute.jit
    def kernel(results):
        lane = cu.laneid()
        mailbox = cu.shared_memory(cutlass.Int32, 32)
        if lane < 16:
            mailbox[lane] = cu.shfl_xor_sync(0xFFFF, lane, 1)
            cu.syncwarp(0xFFFF)
            results[lane] = mailbox[15 - lane]
        else:
            mask = Uint32(0xFFFF) << Uint32(lane & 16)
            mailbox[lane] = cu.shfl_sync(mask, 10 * lane, -1, width=8)
            cu.syncwarp(mask)
            results[lane] = mailbox[47 - lane]

    (results,) = run_kernel(kernel, np.zeros(32, np.int32), block=32)
    assert results.tolist() == [(15 - i) ^ 1 for i in range(16)] + [310] * 8 + [230] * 8
