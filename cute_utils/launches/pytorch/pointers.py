"""Lends to kernels the tensors whose addresses a program has asked for."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any

import torch

from cute_utils.launches import hardware, lending, lifetimes
from cute_utils.launches.arguments import Given, MemoryKind
from cute_utils.launches.patching import set_attributes


def _describe(tensor: Any, address: int) -> Given:
    bits = 8 * tensor.element_size()
    shape = tuple(tensor.shape)
    strides = tuple(bits * stride for stride in tensor.stride())
    name = f"the {shape} tensor whose data_ptr() was taken"
    memory = MemoryKind.CUDA if tensor.is_cuda else MemoryKind.PAGEABLE
    if torch.cuda.is_initialized() and tensor.is_pinned():
        memory = MemoryKind.PINNED
    return Given(name, address, shape, strides, bits, False, None, memory)


def _lies_in(tensor: Given, storage: Any) -> bool:
    start, size = tensor.span()
    return bool(0 <= start - storage.data_ptr() <= storage.nbytes() - size)


class _Lender:
    """The tensors that have been pointed at, by storage. It keeps no storage alive."""

    def __init__(self) -> None:
        # Each dict is a set, in the order in which its members came.
        self._tensors = weakref.WeakKeyDictionary[Any, dict[Given, None]]()

    def add(self, tensor: Any, address: int) -> None:
        storage = tensor.untyped_storage()
        if storage not in self._tensors:
            self._tensors[storage] = {}
            weakref.finalize(storage, lending.freed.extend, self._tensors[storage]).atexit = False
        described = _describe(tensor, address)
        self._tensors[storage][described] = None
        if described.memory is MemoryKind.PINNED and not hardware.has_gpu():
            lifetimes.open_to_host(storage)

    def __call__(self) -> list[Given]:
        lent = []
        for storage, tensors in list(self._tensors.items()):
            for tensor in list(tensors):
                if _lies_in(tensor, storage):
                    lent.append(tensor._replace(owner=storage))
                else:  # the storage has been resized, which moves its bytes
                    tensors.pop(tensor, None)
                    lending.freed.append(tensor)
        return lent


def install(undo: contextlib.ExitStack) -> None:
    """Remember each tensor in host memory as its `data_ptr()` is taken."""
    lender = _Lender()
    stock_data_ptr = torch.Tensor.data_ptr
    stock_dlpack = torch.Tensor.__dlpack__

    def data_ptr(tensor: Any) -> int:
        address: int = stock_data_ptr(tensor)
        if address and (tensor.is_cpu or not hardware.has_gpu()):
            lender.add(tensor, address)
        return address

    def dlpack(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        """A capsule does not say that its memory is pinned, so the lender says it."""
        if torch.cuda.is_initialized() and tensor.is_cpu and tensor.is_pinned():
            tensor.data_ptr()
        return stock_dlpack(tensor, *args, **kwargs)

    set_attributes(torch.Tensor, {"data_ptr": data_ptr, "__dlpack__": dlpack}, undo)
    undo.enter_context(lending.adding(lender))
