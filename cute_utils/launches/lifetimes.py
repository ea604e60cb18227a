"""Which allocation some memory belongs to, so that what is known of it ends when it is freed.

An allocation's *root* is the object that frees it by dying: a storage of PyTorch's, or the NumPy
array of which others are views. Each root has one `Lifetime`, and nothing here keeps a root alive.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from cute_utils.host import tripwires
from cute_utils.host.work import Lifetime
from cute_utils.launches import streams
from cute_utils.lowering.dsl import patches
from cute_utils.scopes import Setting

#: Each is told of a lifetime as it becomes open to the host.
OPENINGS = Setting[Callable[[Lifetime], None]]("openings")

#: By the id of each live root: its lifetime.
_lifetimes: dict[int, Lifetime] = {}
#: By the address of a storage on the simulated card: the streams that `record_stream` has named.
_recorded: dict[int, set[int]] = {}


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
    known = _lifetimes.get(key)
    if known is not None and known.start == start:  # a storage that is resized moves
        return known
    _end(key)
    lifetime = Lifetime(start)
    with contextlib.suppress(TypeError):
        lifetime.root = weakref.ref(root, functools.partial(_end, key))
        _lifetimes[key] = lifetime
    return lifetime


def open_to_host(owner: Any) -> None:
    """The host has got the address of some pinned memory, or an array over it."""
    lifetime = of(owner)
    if not lifetime.is_open_to_host:
        with tripwires.lifted():
            lifetime.is_open_to_host = True
            for listener in OPENINGS.all():
                listener(lifetime)


def _end(key: int, _reference: object = None) -> None:
    lifetime = _lifetimes.pop(key, None)
    if lifetime is None:
        return
    lifetime.is_freed = True
    lifetime.root = None
    recorded = _recorded.pop(lifetime.start, set())
    pool = lifetime.pool
    if pool is not None and not pool.is_for_graphs:
        # PyTorch reuses the memory only when the recorded streams have done their work so far.
        awaited = streams.clock_of(recorded - {pool.stream})
        left = streams.unfinished(pool.last_uses)
        for way, use in lifetime.last_uses.items():
            if use.number > max(awaited.get(use.stream, 0), left[way].number if way in left else 0):
                left[way] = use
        pool.last_uses = left


def record_stream(address: int, stream: int) -> None:
    """Once a storage is freed, PyTorch will wait for this stream before it reuses the memory."""
    if address:
        _recorded.setdefault(address, set()).add(stream)


def has_other_streams(lifetime: Lifetime) -> bool:
    """Whether `record_stream` has named a stream for it, other than that of its pool."""
    own = lifetime.pool and lifetime.pool.stream
    return any(stream != own for stream in _recorded.get(lifetime.start, ()))


def remembering_sources() -> contextlib.AbstractContextManager[None]:
    """Have each result of `from_dlpack` remember what it was made from."""

    def ours(stock: Any) -> Any:
        @functools.wraps(stock)
        def start(self: Any, tensor: Any, *args: Any, **kwargs: Any) -> None:
            stock(self, tensor, *args, **kwargs)
            self._cute_utils_source = root_of(tensor)

        return start

    return patches.NEW_TENSOR.wrapped(ours)
