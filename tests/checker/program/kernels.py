"""Kernels for programs of several launches. Tests find a line by the `# at:` comment on it."""

import inspect
import re
from pathlib import Path

import cutlass
import cutlass.cute as cute
import numpy as np
from cuda.bindings.driver import CUstream
from cutlass._mlir.dialects import llvm
from cutlass.cute.runtime import from_dlpack

import cute_utils as cu

SIZE = 64
SIDE, OTHER = 0x7000, 0x7100


def lines(*names):
    """The (file, line) of each comment `# at: name`, in this file or in the caller's."""
    found = set()
    for file in {__file__, inspect.stack(0)[1].filename}:
        for number, text in enumerate(Path(file).read_text().splitlines(), 1):
            if (mark := re.search(r"# at: (\w+)$", text)) and mark[1] in names:
                found.add((file, number))
    assert len(found) == len(names)
    return found


def named(report, kind):
    """The lines that a report's findings name. They must all be of one kind."""
    assert {finding.kind for finding in report.findings} == {kind}, str(report)
    return {place for finding in report.findings for place in finding.places}


def ones(count=1):
    return [np.ones(SIZE, np.float32) for _ in range(count)]


@cute.jit
def _plan(step: cutlass.Constexpr):
    if cutlass.const_expr(step == "w"):
        cute.arch.griddepcontrol_wait()
    if cutlass.const_expr(step == "t"):
        cute.arch.griddepcontrol_launch_dependents()


@cute.kernel
def add_one(source, target, plan: cutlass.Constexpr):
    """`plan` spells the order of the load, the store, the wait and the trigger, as in "twls"."""
    t = cute.arch.thread_idx()[0]
    value = cutlass.Float32(0)
    for index in cutlass.range_constexpr(len(plan)):
        _plan(plan[index])
        if cutlass.const_expr(plan[index] == "l"):
            value = source[t]  # at: load
        if cutlass.const_expr(plan[index] == "s"):
            target[t] = value + 1.0  # at: store


@cute.kernel
def invariant_copy(source, target, _: cutlass.Constexpr):
    t = cute.arch.thread_idx()[0]
    cute.arch.griddepcontrol_wait()
    address = [(source.iterator + t).toint().ir_value()]
    text = "ld.global.nc.f32 $0, [$1];"
    value = llvm.inline_asm(cutlass.Float32.mlir_type, address, text, "=f,l", has_side_effects=True)
    target[t] = cutlass.Float32(value)


@cute.kernel
def one_warp_waits(source, target, link: cutlass.Constexpr):
    """Warp 0 waits, and tells warp 1 through some `link`, or not at all."""
    t = cute.arch.thread_idx()[0]
    barrier = cu.shared_memory(cutlass.Int64, 1).iterator
    if t == 0:
        cute.arch.mbarrier_init(barrier, 32)
    cute.arch.sync_threads()
    if t < 32:
        if cutlass.const_expr(link == "arrival before the wait"):
            cute.arch.mbarrier_arrive(barrier)
        cute.arch.griddepcontrol_wait()
        if cutlass.const_expr(link == "mbarrier"):
            cute.arch.mbarrier_arrive(barrier)
    if cutlass.const_expr(link == "barrier"):
        cute.arch.sync_threads()
    elif cutlass.const_expr(link == "cluster barrier"):
        cute.arch.cluster_arrive()
        cute.arch.cluster_wait()
    elif cutlass.const_expr(link != "nothing"):
        cute.arch.mbarrier_wait(barrier, 0)
    target[t] = source[t]  # at: untold


@cute.kernel
def bulk_load(source, target, waits_first: cutlass.Constexpr):
    t = cute.arch.thread_idx()[0]
    tile = cu.shared_memory(cutlass.Float32, SIZE, alignment=16)
    barrier = cu.shared_memory(cutlass.Int64, 1).iterator
    if t == 0:
        cute.arch.mbarrier_init(barrier, 1)
        cute.arch.mbarrier_init_fence()
    cute.arch.sync_threads()
    if t == 0:
        cute.arch.mbarrier_arrive_and_expect_tx(barrier, 4 * SIZE)
        if cutlass.const_expr(waits_first):
            cute.arch.griddepcontrol_wait()
        text = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1], 256, [$2];"  # noqa: E501
        pointers = [each.toint().ir_value() for each in (tile.iterator, source.iterator, barrier)]
        llvm.inline_asm(None, pointers, text, "r,l,r", has_side_effects=True)
    cute.arch.mbarrier_wait(barrier, 0)
    target[t] = tile[t]


@cute.kernel
def sum_atomically(source, target, _: cutlass.Constexpr):
    cu.atomic_add(target, 0, source[cute.arch.thread_idx()[0]])  # at: atomic


@cute.kernel
def first_half(source, target, way: cutlass.Constexpr):
    """Only the first half of `source` matters, unless the rest is masked by a product."""
    t = cute.arch.thread_idx()[0]
    value = source[t]  # at: padded
    if cutlass.const_expr(way == "product"):
        target[t] = value * cutlass.Float32(t < SIZE // 2)
    else:
        target[t] = cutlass.Float32(cutlass.select_(t < SIZE // 2, value, cutlass.Float32(0)))


@cute.kernel
def by_block(source, target, _: cutlass.Constexpr):
    """Each block does the one element that has its index."""
    block = cute.arch.block_idx()[0]
    if cute.arch.thread_idx()[0] == 0:
        target[block] = source[block]


@cute.kernel
def hand_over(flag, data, is_producer: cutlass.Constexpr):
    """One launch writes and raises a flag, and another waits for the flag and then writes."""
    if cute.arch.thread_idx()[0] == 0:
        if cutlass.const_expr(is_producer):
            data[0] = 2.0
            cute.arch.atomic_add(flag.iterator, cutlass.Int32(1), sem="release", scope="gpu")
        else:
            seen = cutlass.Int32(0)
            while seen == 0:
                seen = cute.arch.atomic_add(
                    flag.iterator, cutlass.Int32(0), sem="acquire", scope="gpu"
                )
            data[0] += 1.0


@cute.jit
def launch(
    kernel: cutlass.Constexpr,
    source,
    target,
    option: cutlass.Constexpr,
    stream: CUstream,
    pdl: cutlass.Constexpr,
    grid: cutlass.Constexpr,
    block: cutlass.Constexpr,
):
    kernel(source, target, option).launch(grid=grid, block=block, stream=stream, use_pdl=pdl)


def run(source, target, option="ls", stream=0, *, kernel=add_one, pdl=False, grid=1, block=SIZE):
    handle = CUstream(getattr(stream, "cuda_stream", stream))
    tensors = from_dlpack(source), from_dlpack(target)
    launch(kernel, *tensors, option, handle, pdl, (grid, 1, 1), (block, 1, 1))


def compiled(source, target, option="ls", *, pdl=False):
    """A function of two arrays like these and a stream, which is compiled only once."""
    tensors = from_dlpack(source), from_dlpack(target)
    shapes = (1, 1, 1), (SIZE, 1, 1)
    function = cute.compile(launch, add_one, *tensors, option, CUstream(0), pdl, *shapes)
    return lambda a, b, stream=0: function(from_dlpack(a), from_dlpack(b), CUstream(stream))


@cute.jit
def two_steps(x, middle, out, stream: CUstream, keeps_stream: cutlass.Constexpr):
    add_one(x, middle, "ls").launch(grid=(1, 1, 1), block=(SIZE, 1, 1), stream=stream)
    if cutlass.const_expr(keeps_stream):
        add_one(middle, out, "ls").launch(grid=(1, 1, 1), block=(SIZE, 1, 1), stream=stream)
    else:
        add_one(middle, out, "ls").launch(grid=(1, 1, 1), block=(SIZE, 1, 1))  # at: lost


@cute.jit
def dependent_steps(x, middle, out, plan: cutlass.Constexpr):
    add_one(x, middle, "tls").launch(grid=(1, 1, 1), block=(SIZE, 1, 1))
    add_one(middle, out, plan).launch(grid=(1, 1, 1), block=(SIZE, 1, 1), use_pdl=True)
