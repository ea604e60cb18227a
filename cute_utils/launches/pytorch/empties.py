"""Fills each new tensor with junk, and records it as unwritten (see `host/unwritten.py`).

Every allocation that goes through PyTorch's dispatcher is one of two operators, `empty` and
`empty_strided`: `empty_like` and `new_empty` call them, and so do `zeros` and `clone`, which then
write over the junk. Our kernels for them are at the dispatcher's `BackendSelect` key. All calls
pass that key, in every thread, below autograd and Python's modes, just above the devices' kernels.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from cute_utils import frames
from cute_utils.host import driver, tripwires, unwritten
from cute_utils.launches import hardware
from cute_utils.launches.patching import set_attributes
from cute_utils.scopes import Setting

#: The dispatch keys that come after ours.
BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
#: Is told of each tensor that is allocated on a real card, outside any capture.
NEW_ON_A_CARD = Setting[Callable[[Any], None]]("new tensors on a card")
_CPU = torch.device("cpu")
_QUANTIZED = torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4


class _Following(threading.local):
    #: Whether this thread's calls of PyTorch are our own, or part of an operator that is followed.
    is_paused = False


following = _Following()


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Leave this thread's calls of PyTorch alone."""
    following.is_paused = True
    try:
        yield
    finally:
        following.is_paused = False


@functools.cache
def _keys_for(device_type: str, layout: Any, is_quantized: bool) -> Any:
    """Where the kernel that ours replaces would send a call."""
    if layout in (None, torch.strided):
        kind = "Quantized" if is_quantized else ""
    else:
        kind = {torch.sparse_coo: "Sparse", torch._mkldnn: "Mkldnn"}.get(layout, "SparseCsr")
    name = kind + torch._C._dispatch_key_for_device(device_type)
    return torch._C.DispatchKeySet(torch._C._dispatch_key_parse(name))


def _allocate(operator: Any, _keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    device = kwargs.get("device") or _CPU
    keys = _keys_for(device.type, kwargs.get("layout"), kwargs.get("dtype") in _QUANTIZED)
    tensor = operator.redispatch(keys, *args, **kwargs)
    seed = unwritten.JUNK_SEED.get()
    if seed is None or following.is_paused or not (_gets_junk(tensor) and tensor.numel()):
        return tensor
    # `make_graphed_callables` warms up on gradients from `empty_like`, and drops the results.
    caller = sys._getframe().f_back  # in autograd's own threads there is none
    if caller and caller.f_globals.get("__name__") == "torch.cuda.graphs":
        return tensor.zero_()
    storage = tensor.untyped_storage()
    read = None
    if tensor.is_cuda and hardware.has_gpu():
        if torch.cuda.is_current_stream_capturing():
            return tensor
        if listener := NEW_ON_A_CARD.get():
            listener(tensor)
        if storage.nbytes() <= unwritten.MOST_BYTES:
            _fill_on_card(storage, seed)
        read = _card_bytes
    source = unwritten.AllocatingCall("torch.empty", *frames.users_line())
    unwritten.allocated(storage, storage.data_ptr(), storage.nbytes(), source, seed, read)
    return tensor


def _gets_junk(tensor: Any) -> bool:
    if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout != torch.strided:
        return False
    is_filled = (
        torch.are_deterministic_algorithms_enabled()
        and torch._C._get_deterministic_fill_uninitialized_memory()
    )
    return not tensor.is_quantized and not is_filled


@contextlib.contextmanager
def resizing(storage: Any) -> Iterator[None]:
    """A `with` block that may move a storage. What it adds is unwritten, and the rest as it was."""
    seed = unwritten.JUNK_SEED.get()
    in_host_memory = ("cpu",) if hardware.has_gpu() else ("cpu", "cuda")
    if seed is None or following.is_paused or storage.device.type not in in_host_memory:
        yield
        return
    old_address, old_size = storage.data_ptr(), storage.nbytes()
    was_unwritten = unwritten.find(old_address, old_size)
    yield
    _, address, size = whole = storage, storage.data_ptr(), storage.nbytes()
    if address == old_address:
        return
    unwritten.all_written(old_address, old_size)
    if not size:
        return
    kept = unwritten.host_bytes(address, min(size, old_size))
    before = kept.copy()
    unwritten.allocated(*whole, unwritten.AllocatingCall("resize_", *frames.users_line()), seed)
    kept[:] = before
    unwritten.all_written(address, len(kept))
    if was_unwritten is not None:
        unwritten.spoil(address, was_unwritten[0][:size], was_unwritten[1], whole)


def _resize(operator: Any, keys: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    moving = resizing(tensor.untyped_storage()) if _gets_junk(tensor) else contextlib.nullcontext()
    with tripwires.lifted(), moving:
        return operator.redispatch(keys & BELOW, tensor, *args, **kwargs)


def resize_storage(storage: Any, size: int) -> Any:
    """Stands in for `UntypedStorage.resize_`."""
    with tripwires.lifted(), resizing(storage):
        return torch._C.StorageBase.resize_(storage, size)


def _fill_on_card(storage: Any, seed: int) -> None:
    with paused():
        page = torch.from_numpy(unwritten.junk(seed)).to(storage.device, non_blocking=True)
        memory = page.new_empty(0).set_(storage)
        whole_pages = len(memory) // len(page) * len(page)
        memory[:whole_pages].view(-1, len(page)).copy_(page)
        memory[whole_pages:].copy_(page[: len(memory) - whole_pages])
    # The program may write the tensor from another stream, which knows nothing of this fill.
    wait_unseen(storage.device)


def wait_unseen(device: Any) -> None:
    """Wait for a real card's current stream, in a way that does not count as the program's wait."""
    with torch.cuda.device(device):
        driver.call("cuStreamSynchronize", torch.cuda.current_stream().cuda_stream)


def _card_bytes(address: int, size: int) -> unwritten.Bytes:
    data = np.empty(size, np.uint8)
    driver.call("cuMemcpyDtoH", data, address, size)
    return data


def register(kernels: Mapping[Any, functools.partial[Any]], undo: contextlib.ExitStack) -> None:
    """Give some operators these kernels at `BackendSelect`. Each takes the dispatch keys first."""
    eval_frame = torch._C._dynamo.eval_frame
    skip = eval_frame._FrameAction.SKIP
    functions: set[Callable[..., Any]] = {kernel.func for kernel in kernels.values()}
    # torch.compile would trace one that a partly compiled function calls.
    for function in functions:
        strategy = eval_frame._FrameExecStrategy(skip, skip)
        eval_frame.set_code_exec_strategy(function.__code__, strategy)
    library = torch.library.Library("aten", "IMPL")
    undo.callback(library._destroy)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for operator, kernel in kernels.items():
            library.impl(operator, kernel, "BackendSelect", with_keyset=True)


def install(undo: contextlib.ExitStack) -> None:
    """Fill what any thread allocates from now on."""
    aten = torch.ops.aten
    ours = {
        aten.empty.memory_format: _allocate,
        aten.empty_strided.default: _allocate,
        aten.resize_.default: _resize,
    }
    register({each: functools.partial(kernel, each) for each, kernel in ours.items()}, undo)
    set_attributes(torch.UntypedStorage, {"resize_": resize_storage}, undo)
