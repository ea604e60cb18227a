"""The steps of running one call on a simulator, with just the memory that the call was given."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator

from cute_utils.gpus import Gpu, choosing
from cute_utils.host import driver
from cute_utils.host.simulated import LENDERS
from cute_utils.host.work import Engine, Work
from cute_utils.launches import hardware, lending, real_streams, streams
from cute_utils.launches.arguments import Given
from cute_utils.launches.calls import HostCall
from cute_utils.launches.host import HostResult
from cute_utils.launches.runtimes import KernelLaunch
from cute_utils.lowering.dsl.locations import calls_between
from cute_utils.running.mirrors import Mirror
from cute_utils.running.runners import LAUNCH_OBSERVERS, RUNNERS
from cute_utils.simulator import LaunchShape, Module, Simulator


def compiled_outside(call: HostCall) -> str:
    """Why a call without a program cannot be simulated."""
    return (
        f"{call.name} was compiled outside the block, so its PTX was not kept. Compile it inside. "
        "If a library keeps its kernels, open the block before the library's first call. "
        "A kernel that is loaded from an exported file has no PTX, and cannot be simulated."
    )


def write_to_stdout(text: bytes) -> None:
    """Write a kernel's printf to file descriptor 1, as the driver does."""
    with os.fdopen(1, "wb", closefd=False) as output:
        output.write(text)


def reachable(call: HostCall) -> list[Given]:
    """A call's tensors, and the open blocks' arrays, named after the pointers that lead to them."""
    lent = [array for runner in RUNNERS.all() for array in runner.arrays]
    spans = [tensor.span() for tensor in (*call.tensors, *lent)]
    for tensor in lending.lent():
        if not any(0 <= tensor.address - start < size for start, size in spans):
            lent.append(tensor)
    return [*call.tensors, *call.named(lent)]


def module_of(call: HostCall) -> Module:
    """The PTX of a call's kernels, which is parsed once for each compiled function."""
    assert call.program is not None
    if "module" not in call.program.kept:
        call.program.kept["module"] = Module(call.program.ptx or "", calls_between)
    module: Module = call.program.kept["module"]
    return module


def gpu_of(call: HostCall) -> Gpu:
    """The GPU that a call's kernels run on. Their compile may have named its own."""
    return choosing.for_target(module_of(call).target, hardware.simulated_gpu())


def run_host(call: HostCall, *, for_card: bool = False) -> HostResult:
    """Run a call's host function, and none of its kernels."""

    # The host's runtime keeps `sizes`, which must not keep the call's tensors alive.
    module = module_of(call)

    def sizes(kernel: str) -> list[int]:
        return [parameter.size for parameter in module.kernels[kernel].parameters]

    sys.stdout.flush()
    gpu = gpu_of(call)
    with contextlib.nullcontext() if gpu is hardware.simulated_gpu() else hardware.GPU.scope(gpu):
        return call.on_host(sizes, for_card=for_card)


def shape_of(launch: KernelLaunch) -> LaunchShape:
    return LaunchShape(launch.grid, launch.block, launch.cluster, launch.shared_bytes)


@contextlib.contextmanager
def writing_back(tensors: list[Given]) -> Iterator[Mirror]:
    """A mirror for launches that run in place of a card. Its changes go back to the GPU."""
    mirror = Mirror()
    with contextlib.ExitStack() as stack:
        if any(tensor.on_gpu for tensor in tensors):
            driver.synchronize()
            stack.callback(mirror.write_back)
        yield mirror


@contextlib.contextmanager
def _on_its_stream(card: Simulator, launch: KernelLaunch, is_real: bool) -> Iterator[Work]:
    real_streams.catch_up()
    stream = streams.with_handle(launch.stream)
    if is_real and stream is not streams.DEFAULT:
        stream.blocking = not driver.call("cuStreamGetFlags", launch.stream)
    start = card.clock
    work = stream.submit(
        launch.kernel, engine=Engine.SIMULATED_KERNEL, may_start_early=launch.may_start_early
    )
    yield work
    stream.record_events_of(work, launch.start_event, launch.trigger_event)
    streams.pass_time(streams.LAUNCH_NANOSECONDS + card.clock - start)


@contextlib.contextmanager
def launching(
    card: Simulator,
    launch: KernelLaunch,
    tensors: list[Given],
    mirror: Mirror,
    *,
    rehearsal: bool = False,
) -> Iterator[Work]:
    """Put a launch on its stream, and give the simulator what it may reach, for a `with` block.

    A `rehearsal` comes before the same launch on a card, and so what it records is not kept.
    """
    for runner in RUNNERS.all():
        runner.launches += 1
    memory = card.memory
    with contextlib.ExitStack() as stack:
        work = stack.enter_context(_on_its_stream(card, launch, is_real=rehearsal))
        stack.callback(memory.clear)
        stack.callback(mirror.keep_changes, memory)
        for tensor in tensors:
            fetch = mirror.fetch if tensor.on_gpu else None
            memory.add(*tensor.span(), tensor.name, tensor.owner, tensor.writable, fetch)
        for freed in lending.freed_within_reach(launch.arguments, tensors):
            memory.add_freed(*freed.span(), freed.name)
        for make in LAUNCH_OBSERVERS.all():
            card.observers.insert(0, make())
            stack.callback(card.observers.remove, card.observers[0])
        for lend in LENDERS.all():
            for address, size, name in stack.enter_context(lend()):
                memory.add(address, size, name, fetch=ctypes.string_at if rehearsal else None)
        for runner in RUNNERS.all():
            if runner.history:
                stack.enter_context(runner.history.recording(card, tensors))
        yield work
