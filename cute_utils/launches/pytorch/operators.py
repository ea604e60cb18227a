"""A CUDA kernel for each of PyTorch's operators, which runs its CPU kernel on the operands' twins.

These sit at the bottom of PyTorch's dispatcher, where a card's kernels do. So all that is above
them is PyTorch's own: autograd, autocast, views, moves between devices, and the choice of a custom
op's kernel. They stay registered for good. With no card, CUDA's own could not have run either, and
a tensor that outlives the `with` block can still be copied to the CPU.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._C._dynamo import eval_frame

from cute_utils import frames
from cute_utils.errors import UnsupportedError
from cute_utils.host import tripwires, unwritten
from cute_utils.launches import lifetimes, streams
from cute_utils.launches.pytorch import accesses, cuda_streams, generators, queries, storages, uses
from cute_utils.launches.pytorch.composites import COMPOSITES
from cute_utils.launches.pytorch.operands import (
    Operands,
    aten_operator,
    registered_for,
    schema_of,
    tensors_in,
    with_tensors,
)
from cute_utils.launches.pytorch.variants import VARIANTS

Kernel = Callable[..., Any]

_aten = torch.ops.aten
_META = torch.device("meta")

# These have one kernel for all devices, which would call CUDA's libraries for a CUDA tensor.
_SHARED_KERNELS = ("copy_", "convolution", "_convolution", "convolution_backward")


def _compute(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """The kernel of most operators."""
    schema = schema_of(operator)
    operands = schema.bind(args, kwargs)
    schema.require_one_device(operands)
    stream = cuda_streams.current()
    if stream.graph is None:
        results = _run(operator, operands, stream)
    else:
        results = _capture(operator, operands, stream)
    if not schema.written:
        return results
    if len(schema.handed_back) == 1:
        results = (results,)
    pairs = zip(schema.handed_back, results or (), strict=True)
    returned = tuple(result if name is None else operands[name] for name, result in pairs)
    return returned[0] if len(returned) == 1 else returned or None


def _call_twin(operator: Any, operands: Operands, device: Any) -> Any:
    """Call an operator with its operands on the CPU or the meta device. Gives only new results."""
    schema = schema_of(operator)
    if "device" in schema.parameters:
        queries.require_the_card(operands.get("device") or 0)
        operands = operands | {"device": device}
    variant = VARIANTS.get(operator.name().removeprefix("aten::"))
    function = operator if variant is None else functools.partial(variant, operator)
    results = schema.call(function, operands)
    if len(schema.handed_back) == 1:
        return None if schema.handed_back[0] else results
    pairs = zip(schema.handed_back, results or (), strict=True)
    return tuple(None if name else result for name, result in pairs) or None


def _blank_like(tensor: Any, device: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def _run(operator: Any, operands: Operands, stream: streams.Stream, into: Any = None) -> Any:
    """Do an operator's work now. Its new results go `into` the tensors of a graph, if given."""
    schema = schema_of(operator)
    twins = storages.Twins()
    on_cpu = with_tensors(twins.of, operands)
    for name in schema.outputs:  # a twin cannot be resized
        on_cpu[name] = with_tensors(lambda tensor: tensor.clone(), on_cpu[name])
    drawing: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if "generator" in schema.parameters:
        on_cpu["generator"] = generators.for_operator(operands.get("generator"))
    elif torch.Tag.nondeterministic_seeded in operator.tags:
        drawing = generators.default_on_the_cpu()
    with drawing:
        results = _call_twin(operator, on_cpu, storages.CPU)

    for name in schema.outputs:
        for output, value in zip(tensors_in(operands[name]), tensors_in(on_cpu[name]), strict=True):
            _resize_as(output, value)
            storages.Twins().of(output).copy_(value)
    if into is None:
        into = with_tensors(storages.to_card, results)
    else:
        for output, value in zip(tensors_in(into), tensors_in(results), strict=True):
            twins.of(output).copy_(value)

    reads, writes = accesses.of_operator(schema, operands, into)
    stream.submit(operator.name(), reads, writes, engine=uses.engine_of(schema.name))
    if _makes_the_host_wait(operator, operands):
        stream.synchronize()
    return into


def _resize_as(output: Any, model: Any) -> None:
    if output.shape != model.shape:
        view = output.untyped_storage(), output.storage_offset(), model.shape, model.stride()
        _change_view(_aten.set_.source_Storage_storage_offset, output, *view)


def _makes_the_host_wait(operator: Any, operands: Operands) -> bool:
    """Whether the host needs the card's values, or a copy's CPU side, before the call returns."""
    name = schema_of(operator).name
    if name == "copy_":
        on_cpu = [tensor for tensor in tensors_in(operands) if tensor.is_cpu]
        is_asynchronous = operands.get("non_blocking") and all(map(storages.is_pinned, on_cpu))
        return bool(on_cpu) and not is_asynchronous
    if name == "index":
        return any(index.dtype == torch.bool for index in tensors_in(operands["indices"]))
    tags = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
    return any(tag in operator.tags for tag in tags) and operands.get("output_size") is None


def _capture(operator: Any, operands: Operands, captured: streams.Stream) -> Any:
    """Add an operator to a graph. Its results get memory now, and values at each replay."""
    schema = schema_of(operator)
    if _makes_the_host_wait(operator, operands):
        raise streams.CaptureError(f"{operator.name()} makes the host wait for the card.")
    if len(schema.handed_back) and all(schema.handed_back) and not schema.outputs:
        results = None if len(schema.handed_back) == 1 else (None,) * len(schema.handed_back)
    else:
        with torch._C._EnableTorchFunction():  # PyTorch 2.7 cannot import this without
            importlib.import_module("torch._dynamo")  # which meta kernels use
        on_meta = with_tensors(lambda tensor: _blank_like(tensor, _META), operands)
        on_meta.pop("generator", None)
        try:
            results = _call_twin(operator, on_meta, _META)
        except NotImplementedError:
            raise UnsupportedError(
                f"{operator.name()} cannot be captured in a CUDA graph of the simulated card."
            ) from None
        for name in schema.outputs:
            pairs = zip(tensors_in(operands[name]), tensors_in(on_meta[name]), strict=True)
            for output, model in pairs:
                _resize_as(output, model)
        results = with_tensors(_unwritten_as, results)

    streams.run_or_capture(captured, _as_step(operator, operands, results))
    return results


def _unwritten_as(model: Any) -> Any:
    tensor = storages.empty_as(model)
    if (seed := unwritten.JUNK_SEED.get()) is not None:
        storage = tensor.untyped_storage()
        source = unwritten.AllocatingCall("a graph's capture", *frames.users_line())
        unwritten.allocated(storage, storage.data_ptr(), storage.nbytes(), source, seed)
    return tensor


def _as_step(operator: Any, operands: Operands, results: Any) -> Callable[[streams.Stream], None]:
    """A call as a step of a graph."""
    is_copy = schema_of(operator).name == "copy_"
    #: By the id of what stands for it in the step: how to get each tensor at a replay.
    getters: dict[int, Callable[[], Any]] = {}

    def as_captured(tensor: Any) -> Any:
        """A graph has addresses and shapes, and the value of a number that came from the CPU."""
        if tensor.is_cpu and not is_copy:
            return tensor.clone()
        stand_in = _blank_like(tensor, _META)
        getter = storages.captured_pinned if tensor.is_cpu else storages.captured
        getters[id(stand_in)] = getter(tensor)
        return stand_in

    kept_operands = with_tensors(as_captured, operands)
    if operands.get("generator") is not None:
        kept_operands["generator"] = generators.for_operator(operands["generator"])
    kept_results = with_tensors(as_captured, results)

    def as_replayed(kept: Any) -> Any:
        return kept if kept.is_cpu else getters[id(kept)]()

    def replay(stream: streams.Stream) -> None:
        into = with_tensors(as_replayed, kept_results)
        _run(operator, with_tensors(as_replayed, kept_operands), stream, into)

    def step(stream: streams.Stream) -> None:
        with torch.inference_mode():  # so that it may write to any tensor
            _below_the_dispatcher(replay, stream)

    return step


def _allocate(operator: Any, *args: Any, device: Any, **kwargs: Any) -> Any:
    """The kernel of `empty` and `empty_strided`."""
    queries.require_the_card(device)
    if kwargs.get("pin_memory"):
        raise RuntimeError("Only dense CPU tensors can be pinned")
    return storages.empty_as(operator(*args, device=_META, **kwargs))


def _change_view(operator: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """The kernel of an operator that changes which bytes a tensor has, and may grow its storage."""
    result = storages.with_cpu_kernel(operator, tensor, *args, **kwargs)
    storages.note_resize(tensor.untyped_storage())
    return result


def _set_to_nothing(operator: Any, tensor: Any) -> Any:
    return _change_view(_aten.set_.source_Storage, tensor, storages.allocate(0))


def _zeros_without_memory(operator: Any, size: Any, *, dtype: Any = None, **options: Any) -> Any:
    return torch.zeros(size, dtype=dtype, device="cuda")


def _record_stream(operator: Any, tensor: Any, stream: Any) -> None:
    lifetimes.record_stream(tensor.untyped_storage().data_ptr(), stream.stream_id)


def _refuse(operator: Any, *args: Any, **kwargs: Any) -> None:
    raise UnsupportedError(
        f"{operator.name()} cannot run on the simulated card: it has no CPU kernel."
    )


_KERNELS: dict[str, Kernel] = {
    "empty.memory_format": _allocate,
    "empty_strided": _allocate,
    "resize_": _change_view,
    "set_": _set_to_nothing,
    "set_.source_Storage": _change_view,
    "set_.source_Storage_storage_offset": _change_view,
    "set_.source_Tensor": _change_view,
    "is_set_to": storages.with_cpu_kernel,
    "record_stream": _record_stream,
    "_efficientzerotensor": _zeros_without_memory,
    **dict.fromkeys((*_SHARED_KERNELS, *VARIANTS), _compute),
}


def _below_the_dispatcher(function: Kernel, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function whose calls of PyTorch are hidden from modes, autocast and autograd."""
    with (
        tripwires.lifted(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableAutocast(),
        torch._C._AutoDispatchBelowADInplaceOrView(),
    ):
        return function(*args, **kwargs)


def _kernel(name: str, /, *args: Any, **kwargs: Any) -> Any:
    operator = aten_operator(name)
    return _below_the_dispatcher(_choose_kernel(name), operator, *args, **kwargs)


@functools.cache
def _choose_kernel(name: str) -> Kernel:
    if name in _KERNELS:
        return _KERNELS[name]
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(f"aten::{name}", "CPU"):
        return _refuse
    return storages.with_cpu_kernel if aten_operator(name).is_view else _compute


def _kernel_above_autograd(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return COMPOSITES[name](aten_operator(name), *args, **kwargs)


@functools.cache
def register() -> Any:
    """Register the kernels, once. They last as long as the library that this returns."""
    # torch.compile would trace a kernel that a partly compiled function calls.
    skip = eval_frame._FrameAction.SKIP
    for function in (_kernel, _kernel_above_autograd):
        eval_frame.set_code_exec_strategy(
            function.__code__, eval_frame._FrameExecStrategy(skip, skip)
        )
    known = {name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names()}
    names = registered_for("CPU") | registered_for("CUDA") | _KERNELS.keys()
    names -= {"is_pinned", *COMPOSITES}
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in names & known:
            library.m.impl(name, "CUDA", functools.partial(_kernel, name))
        for name in known & COMPOSITES.keys():
            for key in ("AutogradCUDA", "CUDA"):
                library.m.impl(name, key, functools.partial(_kernel_above_autograd, name))
    return library
