"""Each way to call a compiled function, turned into a `HostCall` while a `with` block is open."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from cute_utils.errors import CuteUtilsError
from cute_utils.launches import arguments, hardware, patching, turns
from cute_utils.launches.calls import CompiledFunction, HostCall
from cute_utils.lowering.dsl import patches
from cute_utils.scopes import Setting, replaced

Taker = Callable[[HostCall], None]

#: The newest gets the calls.
TAKERS = Setting[Taker]("takers")


class _CallState(threading.local):
    #: The named arguments of the jit function that is being called directly.
    direct: Mapping[str, Any] = {}
    #: Whether a taker has passed its call on to the card.
    on_card = False


this_thread = _CallState()


class _Pointers(list[Any]):
    """The DSL's pointers to some arguments, with the arguments."""

    arguments: Mapping[str, Any]


def _taken(handle: Any) -> bool:
    is_loaded = isinstance(handle, patches.LOAD_FUNCTION.owners()[0])
    has_kernels = is_loaded or getattr(handle, "has_gpu_module", True)
    return bool(TAKERS.get() and not this_thread.on_card and has_kernels)


def _name(handle: Any) -> str:
    return str(getattr(handle, "_cute_utils_name", handle.function_name))


def _run(
    name: str,
    handle: Any,
    named: Mapping[str, Any],
    on_host: Any,
    stock: Any,
    uses_ffi: bool = False,
) -> int:
    def on_card() -> None:
        with replaced(this_thread, "on_card", True):
            stock()

    program = None if handle is None or handle.ir_module is None else CompiledFunction.of(handle)
    _hand_to_taker(HostCall(name, program, named, on_host, on_card, _hand_to_taker, uses_ffi))
    return 0


def _hand_to_taker(call: HostCall) -> None:
    if not TAKERS.all():
        raise CuteUtilsError(
            f"A graph with a launch of {call.name} was captured in a cu.simulate() or cu.check() "
            "block, and is replayed outside one. Replay it inside such a block."
        )
    with turns.running():
        TAKERS.all()[-1](call)


def _generate_execution_args(stock: Any, handle: Any, *args: Any, **kwargs: Any) -> Any:
    pointers, adapted = stock(handle, *args, **kwargs)
    pointers = _Pointers(pointers)
    names = handle.execution_args.signature.parameters
    pointers.arguments = dict(zip(names, args, strict=False)) | kwargs
    return pointers, adapted


def _call(_stock: Any, handle: Any, *args: Any, **kwargs: Any) -> Any:
    pointers, _adapted = handle.generate_execution_args(*args, **kwargs)
    return handle.run_compiled_program(pointers)


def _run_compiled_program(stock: Any, handle: Any, pointers: Any) -> int:
    named = getattr(pointers, "arguments", this_thread.direct)
    runtime_names = handle.execution_args.signature.parameters
    return _run(
        _name(handle),
        handle,
        {name: value for name, value in named.items() if name in runtime_names},
        lambda host, sizes: host.call(pointers, sizes),
        lambda: stock(handle, pointers),
    )


def _to(_stock: Any, handle: Any, device: object = None) -> Any:
    return handle  # it has the methods of an executor


def _call_ffi(stock: Any, handle: Any, *args: Any, **kwargs: Any) -> None:
    on_card = functools.partial(stock, handle, *args, **kwargs)
    if not hasattr(handle, "_cute_utils_hidden"):  # nothing says which arguments its entry takes
        _run(_name(handle), None, {}, None, on_card)
        return
    known = handle.execution_args
    parameters = known.signature.parameters.values()
    signature = inspect.Signature(
        [p for p in parameters if p.name not in handle._cute_utils_hidden]
    )
    # The first name is 4.9's, and the second 4.6's.
    needs = ("args_require_tvm_ffi_conversion", "has_pointer_address_arg_specs")
    if any(getattr(known, name, False) for name in needs):
        args, kwargs = known.convert_python_pointer_args_for_tvm_ffi(args, kwargs)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()

    def on_host(host: Any, sizes: Any) -> Any:
        with _stream_for_ffi(bound.arguments):
            return host.call_ffi([*map(arguments.as_if_on_gpu, bound.arguments.values())], sizes)

    _run(_name(handle), handle, bound.arguments, on_host, on_card, uses_ffi=True)


def _stream_for_ffi(named: Mapping[str, Any]) -> contextlib.AbstractContextManager[object]:
    """TVM-FFI takes PyTorch's current stream from a tensor of PyTorch's. It is given none here."""
    import tvm_ffi

    if hardware.has_gpu() or not arguments.has_pytorch_tensor(named):
        return contextlib.nullcontext()
    handle = sys.modules["torch"].cuda.current_stream().cuda_stream
    context: contextlib.AbstractContextManager[object] = tvm_ffi.use_raw_stream(
        tvm_ffi.device("cuda", 0), handle
    )
    return context


def _run_executor(stock: Any, executor: Any, pointers: Any) -> Any:
    if not getattr(executor.jit_module, "cuda_library", None):
        return stock(executor, pointers)
    name = executor.jit_module.execution_args.function_name
    return _run(name, None, {}, None, lambda: stock(executor, pointers))


def _loaded(stock: Any, module: Any, name: str) -> Any:
    """A function of a module that was compiled ahead of time. With TVM-FFI it has no handle."""
    function = stock(module, name)
    if isinstance(function, patches.CALL.owners()[0]):
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        on_card = functools.partial(function, *args, **kwargs)
        return _run(name, None, {}, None, on_card) if _taken(None) else on_card()

    return call


def _methods() -> Iterator[tuple[patches.Hook, Any]]:
    yield patches.CALL, _call
    yield patches.PACK_ARGUMENTS, _generate_execution_args
    yield patches.RUN, _run_compiled_program
    yield patches.TO_DEVICE, _to
    yield patches.LOAD_FUNCTION, _loaded
    yield patches.RUN_EXECUTOR, _run_executor


def _pytorch_needs_an_extension() -> bool:
    """Before PyTorch 2.10, importing TVM-FFI loads an extension for the card that PyTorch has."""
    try:
        major, minor = map(int, metadata.version("torch").split(".")[:2])
    except metadata.PackageNotFoundError:
        return False
    return (major, minor) < (2, 10)


@contextlib.contextmanager
def intercepted() -> Iterator[None]:
    """Send the calls of every compiled function that has kernels to the newest taker."""

    def choosing(ours: Any, stock: Any) -> Any:
        @functools.wraps(stock)
        def method(handle: Any, /, *args: Any, **kwargs: Any) -> Any:
            if _taken(handle):
                return ours(stock, handle, *args, **kwargs)
            return stock(handle, *args, **kwargs)

        return method

    def intercept_ffi(_module: object, undo: contextlib.ExitStack) -> None:
        for hook in (patches.CALL_FFI, patches.CALL_FFI_BY_NAME):
            undo.enter_context(hook.wrapped(functools.partial(choosing, _call_ffi)))

    # TVM-FFI imports PyTorch, which takes seconds, so it is left until the program needs it.
    if find_spec("tvm_ffi") and _pytorch_needs_an_extension():
        import_module("tvm_ffi")  # now, before PyTorch is given a simulated card
    with contextlib.ExitStack() as undo:
        for hook, ours in _methods():
            undo.enter_context(hook.wrapped(functools.partial(choosing, ours)))
        undo.enter_context(patching.patched(patches.FFI_MODULE, intercept_ffi))
        yield


@functools.cache
def guarded(kind: type) -> type:
    """A class of handle that, after its `with` block, runs on the card or says why it cannot."""

    def call(handle: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not TAKERS.get():
            named = dict(zip(handle.execution_args.signature.parameters, args, strict=False))
            on_cpu = (t.name for t in arguments.tensors_in(named | kwargs) if not t.on_gpu)
            if not hardware.has_gpu():
                reason = "this machine has no GPU"
            elif name := next(on_cpu, None):
                reason = f"its argument {name} is not in GPU memory"
            else:
                return kind.__call__(handle, *args, **kwargs)
            raise CuteUtilsError(
                f"{_name(handle)} was compiled in a cu.simulate() or cu.check() block, and is "
                f"called outside one, but {reason}. Call it inside such a block."
            )
        return kind.__call__(handle, *args, **kwargs)

    return type(kind.__name__, (kind,), {"__call__": call, "__slots__": ()})
