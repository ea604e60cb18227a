"""Where the elements of a CPU tensor lie in memory."""

from __future__ import annotations

from typing import Any

import torch
from numpy.lib.stride_tricks import as_strided

from cute_utils.host import unwritten


def is_dense(tensor: Any) -> bool:
    """Whether a tensor's strides say where its elements are."""
    is_special = tensor.is_quantized or tensor.is_nested or tensor._is_zerotensor()
    return tensor.layout == torch.strided and not is_special


def is_plain(tensor: Any) -> bool:
    """Whether a tensor's elements are bytes of the host's."""
    return tensor.is_cpu and is_dense(tensor)


def span(tensor: Any) -> tuple[int, int]:
    """The address of a tensor's first byte, and how many there are from there to its last."""
    width = tensor.element_size()
    start = tensor.untyped_storage().data_ptr() + tensor.storage_offset() * width
    if not tensor.numel():
        return start, 0
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return start, (last + 1) * width


def by_element(per_byte: Any, tensor: Any) -> Any:
    """A view of an array with an entry for each byte of `span`. Its last axis is one element."""
    width = tensor.element_size()
    strides = [stride * width for stride in tensor.stride()]
    return as_strided(per_byte, (*tensor.shape, width), (*strides, 1))


def bytes_of(tensor: Any) -> Any:
    """A view of a tensor's bytes, arranged as `by_element` arranges them."""
    return by_element(unwritten.host_bytes(*span(tensor)), tensor)


def unwritten_in(tensor: Any) -> tuple[unwritten.Mask, unwritten.AllocatingCall] | None:
    """`unwritten.find` for a tensor's `span`, or None if all of its elements are written."""
    found = unwritten.find(*span(tensor))
    return found if found is not None and by_element(found[0], tensor).any() else None
