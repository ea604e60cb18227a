"""Which allocation some memory belongs to, so that what is known of it ends when it is freed.

An allocation's *root* is the object that frees it by dying: a storage of PyTorch's, or the NumPy
array of which others are views. Each root has one `Lifetime`, and nothing here keeps a root alive.

PyTorch's allocator gives a new tensor the smallest freed block of its stream in which it fits,
without waiting for other streams, unless `record_stream` has named them. The simulated card does
not reuse addresses so, but the new tensor's lifetime says whose memory it would have had.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections import deque
from typing import Any

import numpy as np

from cute_utils.host.work import Lifetime
from cute_utils.launches import streams
from cute_utils.lowering.dsl import patches

_MOST_FREED = 64
#: PyTorch keeps the blocks of up to this many bytes apart from the larger ones.
_LARGEST_SMALL_BLOCK = 1 << 20

#: By the id of each live root: its lifetime, and the weak reference that tells of its end.
_lifetimes: dict[int, tuple[Lifetime, object]] = {}
#: By the id of a storage on the simulated card: the other streams that `record_stream` has named.
_recorded: dict[int, set[int]] = {}
#: The latest such storages to have been freed, oldest first.
_freed = deque[Lifetime](maxlen=_MOST_FREED)


def root_of(owner: Any) -> Any:
    """The root of a tensor, of an array or of a `Given.owner`. Failing that, the object itself."""
    if isinstance(owner, tuple):  # a tensor, and a capsule of it
        owner = owner[0]
    owner = getattr(owner, "_cute_utils_source", owner)
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    while isinstance(owner, np.ndarray) and isinstance(owner.base, (np.ndarray, tensor)):
        owner = owner.base
    return owner.untyped_storage() if isinstance(owner, tensor) else owner


def of(owner: Any) -> Lifetime:
    """The lifetime of an object's memory. If its end cannot be learned, it ends at once."""
    root = root_of(owner)
    key = id(root)
    is_storage = isinstance(root, getattr(sys.modules.get("torch"), "UntypedStorage", ()))
    start = root.data_ptr() if is_storage else 0
    known, _ = _lifetimes.get(key, (None, None))
    if known is not None and known.start == start:  # a storage that is resized moves
        return known
    lifetime = Lifetime(start)
    with contextlib.suppress(TypeError):
        _lifetimes[key] = lifetime, weakref.ref(root, functools.partial(_end, key))
    return lifetime


def _end(key: int, _reference: object) -> None:
    lifetime, _ = _lifetimes.pop(key, (None, None))
    recorded = _recorded.pop(key, ())
    if lifetime is not None:
        lifetime.is_freed = True
        lifetime.awaited = streams.clock_of(recorded)
        lifetime.reuses = None
        if lifetime.stream is not None:
            _freed.append(lifetime)


def allocated_on_stream(storage: Any, stream: int, rounded_size: int) -> None:
    """A storage has been made on the simulated card, with this as PyTorch's current stream."""
    lifetime = of(storage)
    lifetime.stream = stream
    lifetime.size = rounded_size
    fitting = (freed for freed in reversed(_freed.copy()) if _fits(lifetime, freed))
    lifetime.reuses = best = min(fitting, key=lambda freed: freed.size, default=None)
    # A larger block stays on offer, since a card may have had a better one for this tensor.
    if best is not None and best.size == rounded_size:
        with contextlib.suppress(ValueError):  # another thread may have taken it
            _freed.remove(best)


def _fits(new: Lifetime, freed: Lifetime) -> bool:
    is_same_pool = (new.size <= _LARGEST_SMALL_BLOCK) == (freed.size <= _LARGEST_SMALL_BLOCK)
    return new.stream == freed.stream and is_same_pool and 0 < new.size <= freed.size


def record_stream(storage: Any, stream: int) -> None:
    """Once the storage is freed, PyTorch will wait for this stream before it reuses the memory."""
    if of(storage).stream not in (None, stream):
        _recorded.setdefault(id(storage), set()).add(stream)


def remembering_sources() -> contextlib.AbstractContextManager[None]:
    """Have each result of `from_dlpack` remember what it was made from."""

    def ours(stock: Any) -> Any:
        @functools.wraps(stock)
        def start(self: Any, tensor: Any, *args: Any, **kwargs: Any) -> None:
            stock(self, tensor, *args, **kwargs)
            self._cute_utils_source = root_of(tensor)

        return start

    return patches.NEW_TENSOR.wrapped(ours)
