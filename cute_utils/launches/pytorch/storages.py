"""The memory of the simulated card.

One fact says where a tensor lives: the device of its storage. A storage on the simulated card has
the device `cuda:0`, and its bytes are in host memory. So PyTorch itself treats its tensors as CUDA
tensors, and the simulator reads them in place.

A CUDA tensor's *twin* is a CPU tensor over the same bytes, for PyTorch's CPU kernels to work on.
It does not keep those bytes alive, and no user ever sees it.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from cute_utils import frames
from cute_utils.host import mistakes, unwritten
from cute_utils.host.capsules import relabel_as_cuda
from cute_utils.launches import hardware, lifetimes
from cute_utils.launches.borrowing import Hold
from cute_utils.launches.patching import set_attributes
from cute_utils.launches.pytorch import allocators, cuda_streams, empties, native, pools, queries
from cute_utils.launches.pytorch.operands import copy_lazy_bits
from cute_utils.notebooks import place_name

CPU = torch.device("cpu")

_aten = torch.ops.aten
# A `c10::StorageImpl` has the address of its allocator among its first words.
_STORAGE_WORDS = 11
_resize_bytes = ctypes.PYFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)(
    ("_ZN2at6native16resize_bytes_cpuEPN3c1011StorageImplEm", native.library)
)


def _rounded_size(storage: Any) -> int:
    return -(-int(storage.nbytes()) // allocators.ALIGNMENT) * allocators.ALIGNMENT


class Usage:
    """The bytes that the card's storages take, each rounded up as PyTorch's allocator rounds it."""

    def __init__(self) -> None:
        self.current = 0
        self.peak = 0
        self.allocated = 0
        self.freed = 0
        # By each live storage's id: its bytes, and the weak reference that tells of its end.
        self._storages: dict[int, tuple[int, object]] = {}
        self._lock = threading.RLock()  # the garbage collector may free a storage at any point

    def count(self, storage: Any) -> None:
        """Count a storage at its present size."""
        key = id(storage)
        size = _rounded_size(storage)
        with self._lock:
            self._forget(key)
            self._storages[key] = size, weakref.ref(storage, lambda _: self._forget(key))
            self.current += size
            self.allocated += size
            self.peak = max(self.peak, self.current)

    def has(self, storage: Any) -> bool:
        """Whether it counts a storage. One that is resized to nothing forgets its own device."""
        return id(storage) in self._storages

    def _forget(self, key: int) -> None:
        with self._lock:
            size, _ = self._storages.pop(key, (0, None))
            self.current -= size
            self.freed += size


usage = Usage()


def allocate(size: int, kind: type = torch.UntypedStorage) -> Any:
    """A new storage on the card."""
    torch.cuda._lazy_init()  # once the card has gone, this raises PyTorch's usual error
    free = hardware.simulated_gpu().memory_bytes - usage.current
    if size > free:
        raise torch.OutOfMemoryError(
            f"CUDA out of memory. Tried to allocate {size / 2**30:.2f} GiB. The simulated GPU has "
            f"{free / 2**30:.2f} GiB free."
        )
    storage = torch._C.StorageBase.__new__(kind, size, allocator=allocators.CARD)
    _note_new_memory(storage)
    return storage


def _note_new_memory(storage: Any) -> None:
    usage.count(storage)
    unwritten.follow(storage, storage.data_ptr(), storage.nbytes())
    pools.allocated(storage, cuda_streams.current())


def note_resize(storage: Any) -> None:
    """A storage on the card may have been resized, and then has new memory."""
    if usage.has(storage) and lifetimes.of(storage).pool is None:
        _note_new_memory(storage)


@functools.cache
def _empty_tensor(dtype: Any, is_inference: bool) -> Any:
    """A CUDA tensor of no elements. DLPack is the one way to make it that needs no CUDA kernel."""
    capsule = torch._C._to_dlpack(torch.empty(0, dtype=torch.uint8, device=CPU))
    relabel_as_cuda(capsule)
    return torch._C._from_dlpack(capsule).view(dtype)


def tensor_on(
    storage: Any, dtype: Any, offset: int, shape: Sequence[int], strides: Sequence[int]
) -> Any:
    """A CUDA tensor over a storage of the card's."""
    tensor = _aten.alias.default(_empty_tensor(dtype, torch.is_inference_mode_enabled()))
    set_storage = _aten.set_.source_Storage_storage_offset
    return with_cpu_kernel(set_storage, tensor, storage, offset, shape, strides)


def with_cpu_kernel(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """Give CUDA tensors to a CPU kernel. That is sound if the kernel only changes their views."""
    return operator._op_dk(torch._C.DispatchKey.CPU, *args, **kwargs)


def empty_as(model: Any) -> Any:
    """A new CUDA tensor with the type, the shape and the strides of a CPU or a meta tensor."""
    storage = allocate(model.untyped_storage().nbytes())
    return tensor_on(storage, model.dtype, model.storage_offset(), model.shape, model.stride())


def to_card(tensor: Any) -> Any:
    """A copy on the card of a CPU tensor that an operator has made."""
    copy = empty_as(tensor)
    source = tensor.untyped_storage()
    target = copy.untyped_storage()
    whole = target, target.data_ptr(), target.nbytes()
    unwritten.move(target.data_ptr(), source.data_ptr(), source.nbytes(), whole)
    copy_lazy_bits(tensor, copy)
    return copy


def captured(tensor: Any) -> Callable[[], Any]:
    """What gives a CUDA tensor again at each replay of a graph, if its memory is still there."""
    if not tensor.numel() or tensor._is_zerotensor():  # it has no memory to lose
        alias = _aten.alias.default(tensor)
        return lambda: alias
    hold = Hold(tensor.untyped_storage(), f"a {tuple(tensor.shape)} tensor")
    view = tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
    lazy_bits = torch.empty(0, dtype=tensor.dtype, device=CPU)
    copy_lazy_bits(tensor, lazy_bits)

    def again() -> Any:
        result = tensor_on(hold.owner(), *view)
        copy_lazy_bits(lazy_bits, result)
        return result

    return again


def captured_pinned(tensor: Any) -> Callable[[], Any]:
    """`captured`, for a pinned tensor. Its memory is kept, and a replay says if it was dropped."""
    storage, dtype = tensor.untyped_storage(), tensor.dtype
    view = tensor.storage_offset(), tensor.shape, tensor.stride()
    line = frames.users_line()
    message = (
        f"A graph is replayed, but what it captured at {place_name(*line)} uses a pinned "
        f"{tuple(tensor.shape)} tensor, which has been freed.\n  Keep that for as long as the "
        "graph is replayed. Only recent versions of PyTorch do so, and only if the capture made it."
    )

    def again() -> Any:
        if storage.nbytes() and not pools.has_tensors(storage):
            unknown = "whether PyTorch has given this pinned memory to another tensor."
            mistakes.tell(mistakes.Mistake("bounds", message, (line, frames.users_line()), unknown))
        return torch.empty(0, dtype=dtype, device=CPU).set_(storage, *view)

    return again


class Twins:
    """Makes the twins for one call. Those of one storage share one, so that overlaps are seen."""

    def __init__(self) -> None:
        self._storages: dict[tuple[int, int], Any] = {}

    def of(self, tensor: Any) -> Any:
        """The twin of a CUDA tensor. Any other tensor is its own."""
        if not tensor.is_cuda:
            return tensor
        if tensor._is_zerotensor():  # forward-mode autograd's zeros, which have no memory
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device=CPU)
        storage = tensor.untyped_storage()
        address, size = key = storage.data_ptr(), storage.nbytes()
        if key not in self._storages:
            self._storages[key] = torch._C._construct_storage_from_data_pointer(address, CPU, size)
        twin = torch.empty(0, dtype=tensor.dtype, device=CPU)
        twin.set_(self._storages[key], tensor.storage_offset(), tensor.shape, tensor.stride())
        copy_lazy_bits(tensor, twin)
        return twin


#: The pinned storages that have been given to NumPy, from which other tensors may be made.
pinned_as_arrays = weakref.WeakSet[Any]()


def is_in_pinned_array(tensor: Any) -> bool:
    """Whether a CPU tensor is in one of those."""
    address = tensor.untyped_storage().data_ptr()
    return any(0 <= address - each.data_ptr() < each.nbytes() for each in pinned_as_arrays)


def is_pinned(tensor: Any, device: object = None) -> bool:
    """Whether a CPU tensor is in pinned memory."""
    if is_in_pinned_array(tensor):
        return True
    start = tensor.untyped_storage()._cdata
    words = (native.word_at(start + i * native.WORD).value for i in range(_STORAGE_WORDS))
    return allocators.PINNED in words


def _new_storage(kind: type, *args: Any, **kwargs: Any) -> Any:
    device = kwargs.get("device")
    if device is None or torch.device(device).type != "cuda":
        return torch._C.StorageBase.__new__(kind, *args, **kwargs)
    queries.require_the_card(device)
    on_host = torch._C.StorageBase.__new__(kind, *args)
    storage = allocate(on_host.nbytes(), kind)
    if args and not isinstance(args[0], int):
        ctypes.memmove(storage.data_ptr(), on_host.data_ptr(), on_host.nbytes())
    return storage


def _resize_storage(storage: Any, size: int) -> Any:
    if storage.device.type != "cuda" and not usage.has(storage):
        return empties.resize_storage(storage, size)
    # An exception of C++ cannot pass through ctypes, so what would raise one is refused first.
    if size < 0 or not storage.resizable():
        raise RuntimeError(f"This storage cannot be resized to {size} bytes.")
    allocate(size)
    with empties.resizing(storage):
        _resize_bytes(storage._cdata, size)
        note_resize(storage)
    return storage


def _statistics(device: object = None) -> dict[str, Any]:
    """In the form of `torch.cuda.memory_stats_as_nested_dict`. Nothing is cached or split."""
    names = ("current", "peak", "allocated", "freed")
    counts = {name: getattr(usage, name) for name in names}
    zeros = dict.fromkeys(names, 0)
    in_bytes = ("allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes")
    not_kept = ("allocation", "segment", "active", "inactive_split", "inactive_split_bytes")
    return {
        **{name: {"all": counts, "large_pool": counts, "small_pool": zeros} for name in in_bytes},
        **{name: {"all": zeros, "large_pool": zeros, "small_pool": zeros} for name in not_kept},
        **dict.fromkeys(("oversize_allocations", "oversize_segments"), zeros),
        **dict.fromkeys(("num_alloc_retries", "num_ooms"), 0),
    }


def _reset_peak(device: object = None) -> None:
    usage.peak = usage.current


def _reset_totals(device: object = None) -> None:
    usage.allocated = 0
    usage.freed = 0


def _free_and_total(device: object = None) -> tuple[int, int]:
    return (
        hardware.simulated_gpu().memory_bytes - usage.current,
        hardware.simulated_gpu().memory_bytes,
    )


def install(undo: contextlib.ExitStack) -> None:
    """Stand in for the parts of PyTorch's allocators that Python calls."""
    methods = {"__new__": staticmethod(_new_storage), "resize_": _resize_storage}
    set_attributes(torch.UntypedStorage, methods, undo)
    bindings = {
        "_cuda_memoryStats": _statistics,
        "_cuda_resetPeakMemoryStats": _reset_peak,
        "_cuda_resetAccumulatedMemoryStats": _reset_totals,
        "_accelerator_isAllocatorInitialized": lambda: True,
        "_accelerator_getDeviceStats": _statistics,
        "_accelerator_resetPeakStats": _reset_peak,
        "_accelerator_resetAccumulatedStats": _reset_totals,
        "_accelerator_getMemoryInfo": _free_and_total,
    }
    set_attributes(torch._C, bindings, undo)
    for module in (torch.cuda, torch.cuda.memory):
        set_attributes(module, {"mem_get_info": _free_and_total}, undo)
    library = torch.library.Library("aten", "IMPL")
    undo.callback(library._destroy)
    library.impl("is_pinned", is_pinned, "CPU")
