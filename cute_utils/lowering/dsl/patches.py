"""Every attribute of the DSL that this library replaces, and the one way to replace one.

A *hook* is such an attribute. Most are private to the DSL, so a new release may lack one. That
gives one error here, which names the hook and what it was for.
"""

from __future__ import annotations

import contextlib
import functools
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cutlass

from cute_utils.errors import CuteUtilsError
from cute_utils.scopes import replaced

#: The newest release that has been tested.
_NEWEST = "4.9"
#: As the start of a hook's path, this stands for each of `front_ends`.
_FRONT_END = "dsl"


def front_ends() -> list[Any]:
    """The DSL's objects that trace and compile: that of `cute.jit`, and the experimental one."""
    kinds = cutlass.cutlass_dsl.CuTeDSL, cutlass.cutlass_dsl.CuteExperimentalDSL
    return [kind._get_dsl() for kind in kinds]


@dataclass(frozen=True)
class Hook:
    """An attribute of the DSL.

    Args:
        path: What has it: a module, or "module:name" for a class or an object in one.
        names: Its name. Of several, separated by spaces, the first that a release has is meant.
        purpose: Why it is replaced, as words that follow "to".
        is_optional: Whether a supported release may lack it.
    """

    path: str
    names: str
    purpose: str
    is_optional: bool = False

    def owners(self) -> list[Any]:
        """What `path` names: one object, or one for each front end."""
        try:
            root, *rest = self.path.split(".")
            if root == _FRONT_END:
                return [functools.reduce(getattr, rest, dsl) for dsl in front_ends()]
            return [_resolve(self.path)]
        except (ImportError, AttributeError) as error:
            raise self._missing() from error

    @contextlib.contextmanager
    def wrapped(self, make: Callable[[Any], object], owner: Any = None) -> Iterator[None]:
        """Replace it with `make(its present value)` for a `with` block, in one owner or in all."""
        with contextlib.ExitStack() as stack:
            for each in self.owners() if owner is None else [owner]:
                name = next((name for name in self.names.split() if hasattr(each, name)), None)
                if name is not None:
                    stack.enter_context(_layered(each, name, make))
                elif not self.is_optional:
                    raise self._missing()
            yield

    def replaced(self, value: object) -> contextlib.AbstractContextManager[None]:
        """Replace it with a value for a `with` block."""
        return self.wrapped(lambda _: value)

    def _missing(self) -> CuteUtilsError:
        name = f"{self.path.replace(':', '.')}.{self.names.split()[-1]}"
        return CuteUtilsError(
            f"Version {cutlass.__version__} of the CuTe DSL has no {name}, which cute_utils "
            f"replaces to {self.purpose}. Upgrade cute_utils, or install DSL {_NEWEST}."
        )


_resolve = functools.cache(pkgutil.resolve_name)


@dataclass(eq=False)
class _Layer:
    """One replacement of an attribute. Closing `undo` takes it off."""

    make: Callable[[Any], object]
    undo: contextlib.ExitStack

    def put_on(self, owner: Any, name: str) -> None:
        self.undo.enter_context(replaced(owner, name, self.make(getattr(owner, name))))


#: The replacements in force, oldest first, by the id of the attribute's owner and by its name.
_layers: dict[tuple[int, str], list[_Layer]] = {}


@contextlib.contextmanager
def _layered(owner: Any, name: str, make: Callable[[Any], object]) -> Iterator[None]:
    """Replace an attribute that others may replace too. They can end in any order."""
    layer = _Layer(make, contextlib.ExitStack())
    layer.put_on(owner, name)
    layers = _layers.setdefault((id(owner), name), [])
    layers.append(layer)
    try:
        yield
    finally:
        index = layers.index(layer)
        for each in reversed(layers[index:]):
            each.undo.close()
        del layers[index]
        for each in layers[index:]:
            each.put_on(owner, name)


# While any pass is on.
_LINES = "keep each op's source line"
LOCATION_OF_FRAME = Hook("cutlass._mlir_helpers.op", "_get_location_from_frame_info", _LINES)
FRAME_INFO = Hook("cutlass._mlir_helpers.op", "_fast_frameinfo", _LINES, is_optional=True)
LINE_INFO = Hook("dsl.envar", "lineinfo", _LINES)
SHARED_OPTIONS = Hook("cutlass.cute:compile", "_compile_options", _LINES)

# While kernels are checked.
_CONDITIONS = "know the conditions that the user wrote"
MAKE_BRANCH = Hook("cutlass._mlir.dialects.scf:IfOp", "__init__", _CONDITIONS)
MAKE_SELECT = Hook("cutlass._mlir.dialects.arith:SelectOp", "__init__", _CONDITIONS)

# While `show_at` or `break_at` is open.
_VISITING = "add code at a line of a kernel"
BEFORE_JIT_CALL = Hook("cutlass.base_dsl.dsl:BaseDSL", "_preprocess_and_replace_code", _VISITING)
PARSED_FUNCTION = Hook("dsl.preprocessor", "check_decorator", _VISITING)

# While launches are taken over: compiling.
_COMPILING = "compile for the simulator"
PREPROCESS = Hook("cutlass.base_dsl.dsl:BaseDSL", "_preprocess_and_replace_code", _COMPILING)
CALL_JIT_FUNCTION = Hook("dsl", "_func", _COMPILING)
GENERATE = Hook("dsl", "generate_mlir", _COMPILING)
COMPILE = Hook("dsl", "compile_and_cache", _COMPILING)
# Reading 4.9's `arch` asks the driver, so the attribute behind it is the one replaced.
ARCH = Hook("dsl.envar", "_arch arch", _COMPILING)
COMPILER_BACK_END = Hook("dsl.envar", "compiler_backend", _COMPILING, is_optional=True)
TENSOR_TYPE = Hook("cutlass.cute.runtime:_Tensor", "mlir_type", _COMPILING)
TENSOR_ITERATOR = Hook("cutlass.cute.runtime:_Tensor", "iterator", "follow a raw pointer")
NEW_TENSOR = Hook("cutlass.cute.runtime:_Tensor", "__init__", "learn when a tensor is freed")
FFI_PARAMETERS = Hook("dsl", "_tvm_ffi_args_spec_converter", _COMPILING)

# While launches are taken over: our wrappers' frames come between the user's and the DSL's.
_BLAMING = "make the DSL's messages name the user's line"
PLACE_OF_ERROR = Hook("cutlass.base_dsl.common", "_find_user_source_location", _BLAMING)
NOT_DEPRECATED_IN = Hook(
    "cutlass.base_dsl.common", "_DSL_PLUMBING_PACKAGES", _BLAMING, is_optional=True
)

# While launches are taken over: each way to call a compiled function.
_CALLING = "take over a launch"
_FUNCTION = "cutlass.base_dsl.jit_executor:JitCompiledFunction"
FFI_MODULE = "cutlass.cutlass_dsl.tvm_ffi_provider"
CALL = Hook(_FUNCTION, "__call__", _CALLING)
PACK_ARGUMENTS = Hook(_FUNCTION, "generate_execution_args", _CALLING)
RUN = Hook(_FUNCTION, "run_compiled_program", _CALLING)
TO_DEVICE = Hook(
    "cutlass.cutlass_dsl.cuda_jit_executor:CudaDialectJitCompiledFunction", "to", _CALLING
)
RUN_EXECUTOR = Hook("cutlass.base_dsl.jit_executor:JitExecutor", "run_compiled_program", _CALLING)
LOAD_FUNCTION = Hook(
    "cutlass.base_dsl.export.external_binary_module:ExternalBinaryModule", "__getattr__", _CALLING
)
CALL_FFI = Hook(f"{FFI_MODULE}:TVMFFIJitCompiledFunction", "__call__", _CALLING)
CALL_FFI_BY_NAME = Hook(f"{FFI_MODULE}:TVMFFIJitCompiledFunctionWithKwargs", "__call__", _CALLING)

# While launches are taken over, with no card: what launchers ask about it.
_ANSWERING = "answer for the simulated GPU"
HARDWARE_INFO = {
    name: Hook("cutlass.utils:HardwareInfo", name, _ANSWERING)
    for name in (
        "__init__",
        "get_max_active_clusters",
        "get_l2_cache_size_in_bytes",
        "get_device_multiprocessor_count",
    )
}
DRIVER_HELPERS = {
    name: Hook("cutlass:cuda", name, _ANSWERING)
    for name in (
        "initialize_cuda_context",
        "get_compute_capability_major_minor",
        "get_device_attribute",
        "default_stream",
        "stream_create",
        "stream_sync",
        "stream_destroy",
    )
}
BENCHMARKS = [
    Hook("cutlass.testing", "benchmark", _ANSWERING),
    Hook("cutlass.cute.testing", "benchmark", _ANSWERING),
]
BENCHMARK_FOR_TUNING = Hook("cutlass.testing", "_benchmark_for_autotune", _ANSWERING)
