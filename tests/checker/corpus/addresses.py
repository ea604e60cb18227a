"""Accesses outside their tensors, offsets that wrap, and promises of alignment that are false."""

import cutlass
import cutlass.cute as cute
import numpy as np
from cutlass import Constexpr, Float32, Int32, Int64, Uint32, const_expr
from cutlass.cute.nvgpu import CopyUniversalOp, cpasync

from cute_utils.lowering.codegen.shared_memory import SmemAllocator
from tests.checker.corpus.program import Program, aligned, numbers, shared


@cute.kernel
def differences(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    allocator = SmemAllocator()
    values, weights = shared(allocator, Float32, 64), shared(allocator, Float32, 64)
    values[t] = a[0, t]
    weights[t] = a[1, t]
    cute.arch.sync_threads()
    after = t + 1 if const_expr(bug == "into_next_buffer") else cutlass.min(t + 1, 63)
    before = t - 1 if const_expr(bug == "into_previous_buffer") else cutlass.max(t - 1, 0)
    value = values[after]  # bounds: into_next_buffer
    out[t] = value - weights[before]  # bounds: into_previous_buffer


@cute.kernel
def padded_rows(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    row, _, _ = cute.arch.block_idx()
    source = cute.make_tensor(a.iterator, cute.make_layout((4, 60), stride=(64, 1)))
    value = Float32(0)
    if t < (64 if const_expr(bug == "into_padding") else 60):
        value = source[row, t]  # bounds: into_padding
    if t < (61 if const_expr(bug == "into_next_row") else 60):
        out[row, t] = value  # bounds: into_next_row


@cute.kernel
def doubled(a, out, bug: Constexpr):
    i = cute.arch.block_idx()[0] * 64 + cute.arch.thread_idx()[0]
    if i <= (100 if const_expr(bug == "past_the_end") else 99):
        out[i] = 2 * a[i]  # bounds: past_the_end


@cute.kernel
def edge_tiles(a, out, bug: Constexpr):
    """Tiles of 8×32 over 16×40, of which the right-hand ones overhang."""
    t, _, _ = cute.arch.thread_idx()
    b, _, _ = cute.arch.block_idx()
    atom = cute.make_copy_atom(CopyUniversalOp(), Float32, num_bits_per_copy=128)
    threads = cute.make_ordered_layout((8, 8), order=(1, 0))
    mine = cute.make_tiled_copy_tv(atom, threads, cute.make_layout((1, 4))).get_slice(t)
    source = mine.partition_S(cute.local_tile(a, (8, 32), (b // 2, b % 2)))
    target = mine.partition_D(cute.local_tile(out, (8, 32), (b // 2, b % 2)))
    coords = cute.local_tile(cute.make_identity_tensor(a.shape), (8, 32), (b // 2, b % 2))
    inside = cute.make_rmem_tensor((1, 1, 1), cutlass.Boolean)
    inside[0] = cute.elem_less(mine.partition_S(coords)[0], a.shape)
    held = cute.make_fragment_like(source)
    reads = None if const_expr(bug == "unpredicated_load") else inside
    cute.copy(atom, source, held, pred=reads)  # bounds: unpredicated_load
    writes = None if const_expr(bug == "unpredicated_store") else inside
    cute.copy(atom, held, target, pred=writes)  # bounds: unpredicated_store


@cute.kernel
def ragged_prefetch(a, out, bug: Constexpr):
    """A sequence of 50 rows, in a buffer that has more, is brought in as a tile of 64."""
    t, _, _ = cute.arch.thread_idx()
    sequence = cute.make_tensor(a.iterator, cute.make_layout((50, 4), stride=(4, 1)))
    rows = cute.local_tile(sequence, (64, 4), (0, 0))
    tile = shared(SmemAllocator(), Float32, (4, 64))
    atom = cute.make_copy_atom(cpasync.CopyG2SOp(), Float32, num_bits_per_copy=128)
    if t < (64 if const_expr(bug == "unpredicated_cp_async") else 50):
        cute.copy(atom, rows[t, None], tile[None, t])  # bounds: unpredicated_cp_async
    cute.arch.cp_async_commit_group()
    cute.arch.cp_async_wait_group(0)
    if t < 50:
        out[t] = tile[3, t]


@cute.kernel
def staged_sum(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    allocator = SmemAllocator()
    stages, totals = shared(allocator, Float32, (64, 2)), shared(allocator, Float32, 64)
    totals[t] = 0.0
    for k in cutlass.range(3, unroll=1):
        stage = stages[None, k if const_expr(bug == "stage_not_wrapped") else k % 2]
        stage[t] = a[k, t]  # bounds: stage_not_wrapped
        totals[t] += stage[t]
    out[t] = totals[t]


@cute.kernel
def private_counts(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    counts = cute.make_rmem_tensor(8, Int32)
    counts.fill(0)
    for k in cutlass.range(4, unroll=1):
        slot = a[k, t] % (9 if const_expr(bug == "past_a_register_array") else 8)
        counts[slot] += 1  # bounds: past_a_register_array
    out[t] = counts[a[0, t] % 8]


def _far_rows():
    """Three rows, 1 GB apart. Only the pages that are touched take memory."""
    array = aligned((3, 2**30), np.int8)
    array[:, :64] = numbers(3, 64)()
    return array


@cute.kernel
def far_rows(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    b, _, _ = cute.arch.block_idx()
    row = b if const_expr(bug == "row_times_pitch") else Int64(b)
    out[b, t] = cute.make_tensor(a.iterator + row * 2**30, 64)[t]  # overflow: row_times_pitch


@cute.kernel
def resampled(a, out, bug: Constexpr):
    """A position in 16.16 fixed point. If it wraps, the clamp keeps it in bounds."""
    t, _, _ = cute.arch.thread_idx()
    i = t if const_expr(bug == "fixed_point_product") else Int64(t)
    position = i * (600 << 16)  # overflow: fixed_point_product
    out[t] = a[cutlass.max(Int32(position >> 16), 0)]


def _large_bounds():
    bounds = numbers(2, 64, dtype=np.int32)()
    bounds += np.int32([[2**30], [2**30 + 100]])
    return bounds


@cute.kernel
def midpoints(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    low, high = a[0, t], a[1, t]
    if const_expr(bug == "midpoint_sum"):
        middle = (low + high) >> 1  # overflow: midpoint_sum
    else:
        middle = low + ((high - low) >> 1)
    out[t] = a[0, cutlass.max(middle >> 25, 0)]


@cute.kernel
def hashed(a, out, bug: Constexpr):
    """Products that are meant to wrap: a generator's state, and a hash that picks a cell."""
    t, _, _ = cute.arch.thread_idx()
    state = a[t]
    for _ in cutlass.range(3, unroll=1):
        state = state * 1664525 + 1013904223
    slot = (Uint32(t) * Uint32(2654435761)) >> 26
    out[t] = state ^ a[Int32(slot)]


def _hashed(a):
    state = a
    for _ in range(3):
        state = state * np.int32(1664525) + np.int32(1013904223)
    return state ^ a[np.arange(64, dtype=np.uint32) * np.uint32(2654435761) >> 26]


@cute.kernel
def vectors(a, out, bug: Constexpr):
    t, _, _ = cute.arch.thread_idx()
    address = (a.iterator + t * (6 if const_expr(bug == "misaligned_vector") else 8)).toint()
    pointer = cute.make_ptr(Float32, address, cutlass.AddressSpace.gmem, assumed_align=16)
    held = cute.make_rmem_tensor(4, Float32)
    cute.autovec_copy(cute.make_tensor(pointer, 4), held)  # alignment: misaligned_vector
    cute.autovec_copy(held, out[t, None])


@cute.kernel
def promises(a, out, bug: Constexpr):
    """The accesses are of single elements, so a card runs these whether or not they are true."""
    t, _, _ = cute.arch.thread_idx()
    start = a[0] * 8 + (4 if const_expr(bug == "false_assume") else 0)
    start = cute.assume(start, divby=8)  # alignment: false_assume
    address = (a.iterator + start + (1 if const_expr(bug == "false_align") else 0)).toint()
    space = cutlass.AddressSpace.gmem
    pointer = cute.make_ptr(Int32, address, space, assumed_align=16)  # alignment: false_align
    out[t] = cute.make_tensor(pointer, 64)[t]


_T = np.arange(64)
PROGRAMS = [
    Program(
        differences,
        numbers(2, 64),
        lambda a: a[0, np.minimum(_T + 1, 63)] - a[1, np.maximum(_T - 1, 0)],
    ),
    Program(padded_rows, numbers(4, 64), lambda a: a[:, :60], grid=4),
    Program(doubled, numbers(100), lambda a: 2 * a, grid=2),
    Program(edge_tiles, numbers(16, 40), lambda a: a, grid=4),
    Program(ragged_prefetch, numbers(64, 4), lambda a: a[:50, 3]),
    Program(staged_sum, numbers(3, 64), lambda a: a.sum(axis=0)),
    Program(
        private_counts,
        numbers(4, 64, dtype=np.int32),
        lambda a: (a % 8 == a[0] % 8).sum(axis=0, dtype=np.int32),
    ),
    Program(far_rows, _far_rows, lambda a: a[:, :64], grid=3),
    Program(resampled, numbers(64 * 600), lambda a: a[::600]),
    Program(midpoints, _large_bounds, lambda a: a[0, [32] * 64]),
    Program(hashed, numbers(64, dtype=np.int32), _hashed),
    Program(vectors, numbers(64, 8), lambda a: a[:, :4]),
    Program(promises, numbers(1024, dtype=np.int32), lambda a: a[8 * a[0] :][:64]),
]
