"""Which allocation some memory belongs to, so that what is known of it ends when it is freed.

An allocation's *root* is the object that frees it by dying: a storage of PyTorch's, or the NumPy
array of which others are views. Each root has one `Lifetime`, and nothing here keeps a root alive.

PyTorch's allocator gives freed memory to the next tensor of that size on the same stream, without
waiting for other streams, unless `record_stream` has named them. The simulated card does not reuse
addresses so, but the new tensor's lifetime says whose memory it would have had.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from cute_utils.host.work import Lifetime
from cute_utils.launches import streams
from cute_utils.lowering.dsl import patches

_MOST_FREED = 64


class _Pool(NamedTuple):
    """The allocations of PyTorch's that can take each other's memory."""

    stream: int
    size: int


#: By the id of each live root: its lifetime, and the weak reference that tells of its end.
_lifetimes: dict[int, tuple[Lifetime, object]] = {}
#: By id: the pool of each live storage on the simulated card.
_pools: dict[int, _Pool] = {}
#: By id: the handles of the other streams that `record_stream` has named for such a storage.
_recorded: dict[int, set[int]] = {}
#: The latest of those to have been freed, oldest first.
_freed = deque[tuple[_Pool, Lifetime]](maxlen=_MOST_FREED)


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
    pool = _pools.pop(key, None)
    recorded = _recorded.pop(key, ())
    if lifetime is not None:
        lifetime.is_freed = True
        lifetime.awaited = streams.clock_of(recorded)
        lifetime.reuses = None
        if pool is not None:
            _freed.append((pool, lifetime))


def allocated_on_stream(storage: Any, stream: int, rounded_size: int) -> None:
    """A storage has been made on the simulated card, with this as PyTorch's current stream."""
    pool = _Pool(stream, rounded_size)
    lifetime = of(storage)
    lifetime.stream = stream
    _pools[id(storage)] = pool
    for freed in reversed(_freed.copy()):
        if freed[0] == pool:
            lifetime.reuses = freed[1]
            with contextlib.suppress(ValueError):  # another thread may have taken it
                _freed.remove(freed)
            return


def record_stream(storage: Any, stream: int) -> None:
    """Once the storage is freed, PyTorch will wait for this stream before it reuses the memory."""
    pool = _pools.get(id(storage))
    if pool is not None and stream != pool.stream:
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
