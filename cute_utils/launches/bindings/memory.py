"""CUDA's functions that allocate, copy and fill memory. The card's memory is the host's."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver

from cute_utils import frames
from cute_utils.errors import UnsupportedError
from cute_utils.host import tripwires, unwritten
from cute_utils.host.work import Operand
from cute_utils.launches import hardware, lending, lifetimes, streams
from cute_utils.launches.arguments import Given, MemoryKind
from cute_utils.launches.bindings.device import INVALID_VALUE, OUT_OF_MEMORY, FailedCall
from cute_utils.launches.bindings.queues import stream_of
from cute_utils.launches.borrowing import Hold

# The values of `cudaMemcpyKind`. With any other, the addresses say where the memory is.
_HOST_TO_DEVICE, _DEVICE_TO_HOST, _DEVICE_TO_DEVICE, _BY_ADDRESSES = 1, 2, 3, 4

_by_address: dict[int, Given] = {}


def allocations() -> list[Given]:
    """The memory that has been allocated here, and not freed."""
    return list(_by_address.values())


def owner_at(address: int) -> object:
    """The owner of the allocation here that holds an address, or None."""
    holders = (each for each in allocations() if 0 <= address - each.address < each.span()[1])
    return next((each.owner for each in holders), None)


def _bytes_left() -> int:
    used = sum(each.span()[1] for each in allocations() if each.memory is MemoryKind.CUDA)
    return hardware.simulated_gpu().memory_bytes - used


def _allocate(function: str, memory: MemoryKind, size: int, flags: object = None) -> int:
    if size > _bytes_left():
        raise FailedCall(OUT_OF_MEMORY, results=1)
    if not size:
        return 0
    # It has its pages to itself, as `tripwires` needs.
    spare = np.empty(size + 2 * tripwires.PAGE, np.uint8)
    data = spare[-spare.ctypes.data % tripwires.PAGE :][:size]
    address: int = data.ctypes.data
    name = f"the memory from {function}({size})"
    _by_address[address] = Given(name, address, (size,), (8,), 8, False, data, memory)
    lifetimes.of(data).is_open_to_host = memory is not MemoryKind.CUDA
    seed = unwritten.JUNK_SEED.get()
    if seed is not None:
        source = unwritten.AllocatingCall(function, *frames.users_line())
        unwritten.allocated(data, address, size, source, seed)
    return address


def _require_no_capture(function: str, stream: Any) -> None:
    if stream_of(stream).graph is not None:
        raise UnsupportedError(f"{function} cannot be captured in a graph of the simulated card.")


def _allocate_in_order(function: str, size: int, stream: Any) -> int:
    _require_no_capture(function, stream)
    address = _allocate(function, MemoryKind.CUDA, size)
    _count_as_write(function, address, stream)
    return address


def _free_in_order(pointer: Any, stream: Any) -> None:
    _require_no_capture("cudaFreeAsync or cuMemFreeAsync", stream)
    _count_as_write("an asynchronous free", int(pointer), stream)
    _release(int(pointer))


def _count_as_write(name: str, address: int, stream: Any) -> None:
    """Other streams may use an allocation only after it is made, and before it is freed."""
    if (whole := _by_address.get(address)) is not None:
        stream_of(stream).submit(name, writes=_operands([whole], *whole.span()))


def _free(pointer: Any) -> None:
    if int(pointer) in _by_address:
        streams.synchronize()
    _release(int(pointer))


def _release(address: int) -> None:
    if address in _by_address:
        lending.freed.append(_by_address.pop(address)._replace(owner=None))
    elif address:
        raise FailedCall(INVALID_VALUE)


def _address(pointer: Any, size: int) -> int:
    """The address of a pointer or of an object with a buffer, which must have `size` bytes."""
    if isinstance(pointer, ctypes.c_void_p):
        return pointer.value or 0
    if isinstance(pointer, int | driver.CUdeviceptr):
        return int(pointer)
    buffer = np.asarray(pointer if isinstance(pointer, np.ndarray) else memoryview(pointer))
    if buffer.nbytes < size or not (buffer.flags.c_contiguous or buffer.flags.f_contiguous):
        raise FailedCall(INVALID_VALUE)
    return int(buffer.ctypes.data)


def _on_card(address: int, size: int, must_be_there: bool) -> list[Given]:
    """The card's memory that holds some bytes, if any does. They must not run off its end."""
    holders = []
    for each in lending.lent():
        start, length = each.span()
        if each.memory is not MemoryKind.PAGEABLE and 0 <= address - start < length:
            holders.append(each)
    if not holders and (not size or (address and not must_be_there)):
        return []
    large_enough = [each for each in holders if address + size <= sum(each.span())]
    if not large_enough:
        raise FailedCall(INVALID_VALUE)
    return large_enough[:1]


def _operands(holders: list[Given], address: int, size: int) -> list[Operand]:
    return [
        Operand(address, (size,), (1,), lifetimes.of(each.owner), each.name) for each in holders
    ]


def _copy(target: Any, source: Any, size: int, kind: Any, stream: Any = None) -> None:
    to = _address(target, size)
    origin = _address(source, size)
    targets = _on_card(to, size, int(kind) in (_HOST_TO_DEVICE, _DEVICE_TO_DEVICE))
    sources = _on_card(origin, size, int(kind) in (_DEVICE_TO_HOST, _DEVICE_TO_DEVICE))
    writes = _operands(targets, to, size)
    reads = _operands(sources, origin, size)
    holds = [Hold.on(each) for each in (*targets, *sources)]
    span = targets[0].span() if targets else None

    def step(queue: streams.Stream) -> None:
        owners = [hold.owner() for hold in holds]
        within = None if span is None else (owners[0], *span)
        unwritten.move(to, _address(source, size), size, within)
        queue.submit("a copy", reads, writes)
        if not writes:  # a copy to pageable memory has ended when the call returns
            queue.synchronize()

    streams.run_or_capture(stream_of(stream), step)


def _copy_and_wait(target: Any, source: Any, size: int, kind: Any) -> None:
    _copy(target, source, size, kind)
    if int(kind) != _DEVICE_TO_DEVICE:
        streams.DEFAULT.synchronize()


def _fill(width: int, target: Any, value: int, count: int, stream: Any = None) -> None:
    address = int(target)
    size = width * count
    targets = _on_card(address, size, must_be_there=True)
    writes = _operands(targets, address, size)
    holds = [Hold.on(each) for each in targets]
    element = (int(value) % 256**width).to_bytes(width, "little")

    def step(queue: streams.Stream) -> None:
        for hold in holds:
            hold.owner()
        ctypes.memmove(address, element * count, size)
        unwritten.all_written(address, size)
        queue.submit("a fill", (), writes)

    streams.run_or_capture(stream_of(stream), step)


def _drivers_copies(direction: str, kind: int) -> dict[str, Callable[..., Any]]:
    return {
        f"cuMemcpy{direction}": lambda to, source, size: _copy_and_wait(to, source, size, kind),
        f"cuMemcpy{direction}Async": (
            lambda to, source, size, stream: _copy(to, source, size, kind, stream)
        ),
    }


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cuMemAlloc": lambda size: driver.CUdeviceptr(_allocate("cuMemAlloc", MemoryKind.CUDA, size)),
    "cudaMalloc": functools.partial(_allocate, "cudaMalloc", MemoryKind.CUDA),
    **{
        name: functools.partial(_allocate, name, MemoryKind.PINNED)
        for name in ("cuMemAllocHost", "cuMemHostAlloc", "cudaMallocHost", "cudaHostAlloc")
    },
    **dict.fromkeys(("cuMemFree", "cudaFree", "cuMemFreeHost", "cudaFreeHost"), _free),
    # Managed memory is the host's and the card's at once, as pinned memory is.
    "cudaMallocManaged": functools.partial(_allocate, "cudaMallocManaged", MemoryKind.PINNED),
    "cuMemAllocManaged": lambda size, flags: driver.CUdeviceptr(
        _allocate("cuMemAllocManaged", MemoryKind.PINNED, size)
    ),
    "cudaMallocAsync": functools.partial(_allocate_in_order, "cudaMallocAsync"),
    "cuMemAllocAsync": lambda size, stream: driver.CUdeviceptr(
        _allocate_in_order("cuMemAllocAsync", size, stream)
    ),
    **dict.fromkeys(("cuMemFreeAsync", "cudaFreeAsync"), _free_in_order),
    **dict.fromkeys(
        ("cuMemGetInfo", "cudaMemGetInfo"),
        lambda: (_bytes_left(), hardware.simulated_gpu().memory_bytes),
    ),
    "cudaMemcpy": _copy_and_wait,
    "cudaMemcpyAsync": _copy,
    **_drivers_copies("", _BY_ADDRESSES),
    **_drivers_copies("HtoD", _HOST_TO_DEVICE),
    **_drivers_copies("DtoH", _DEVICE_TO_HOST),
    **_drivers_copies("DtoD", _DEVICE_TO_DEVICE),
    **dict.fromkeys(("cudaMemset", "cudaMemsetAsync"), functools.partial(_fill, 1)),
    **{
        f"cuMemsetD{8 * width}{suffix}": functools.partial(_fill, width)
        for width in (1, 2, 4)
        for suffix in ("", "Async")
    },
}
