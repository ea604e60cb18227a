"""From which pool PyTorch's allocator would serve a new tensor, and whose memory that may get.

The allocator splits and joins the free blocks of a pool, and where a tensor lands depends on all
that the process has allocated before. So it may get any part of any that was freed earlier. The
simulated card does not reuse addresses so, but the tensor's `Lifetime` says what it might have had.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import weakref
from collections.abc import Hashable
from typing import Any

from cute_utils.host.work import Lifetime, Pool
from cute_utils.launches import lifetimes, streams
from cute_utils.launches.pytorch import native

#: PyTorch keeps the blocks of up to this many bytes apart from the larger ones.
_LARGEST_SMALL_BLOCK = 1 << 20

_moments = itertools.count(1)


class _GraphsPool(Pool):
    """Its storages live on in its graphs, so it has to look for those that the program drops."""

    is_for_graphs = True

    def __init__(self, stream: int) -> None:
        super().__init__(stream)
        #: For each storage that the program may still have: the capture that made it.
        self._held = weakref.WeakKeyDictionary[Lifetime, tuple[weakref.ref[Any], Hashable]]()

    def add(self, lifetime: Lifetime, storage: Any, capture: Hashable) -> None:
        for older, (reference, its_capture) in list(self._held.items()):
            # After `record_stream`, a block is not reused in the same capture.
            is_kept = its_capture == capture and lifetimes.has_other_streams(older)
            if not is_kept and not has_tensors(reference()):
                older.dropped_at = next(_moments)
                del self._held[older]
        lifetime.made_at = next(_moments)
        self._held[lifetime] = weakref.ref(storage), capture


def has_tensors(storage: Any) -> bool:
    """Whether any tensor uses a storage, which may be None."""
    if storage is None:
        return False
    # A `c10::StorageImpl` counts its users after its first word. One is its Python object.
    return ctypes.c_uint32.from_address(storage._cdata + native.WORD).value > 1


_graphs_pools = weakref.WeakValueDictionary[Hashable, _GraphsPool]()


@functools.cache
def _plain_pool(stream: int, is_small: bool) -> Pool:
    return Pool(stream)


def allocated(storage: Any, stream: streams.Stream) -> None:
    """A storage has got new memory on the simulated card, with this as the current stream."""
    lifetime = lifetimes.of(storage)
    is_small = storage.nbytes() <= _LARGEST_SMALL_BLOCK
    if not storage.nbytes():
        return
    if stream.graph is None:
        lifetime.pool = _plain_pool(stream.handle, is_small)
        lifetime.inherited = lifetime.pool.last_uses
    else:
        key = stream.graph.pool, stream.handle, is_small
        lifetime.pool = pool = _graphs_pools.setdefault(key, _GraphsPool(stream.handle))
        pool.add(lifetime, storage, weakref.ref(stream.graph))
