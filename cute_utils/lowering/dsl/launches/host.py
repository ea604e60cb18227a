"""A compiled host function, linked a second time: against a CUDA runtime that only takes notes.

The host function runs to its end before any of its kernels does, as it may on a card. So no kernel
runs under C frames, where an exception or a Ctrl-C would be lost.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint32, c_void_p
from typing import Any, NamedTuple

from cuda.bindings.runtime import cudaError_t
from cutlass._mlir.execution_engine import ExecutionEngine

from cute_utils.errors import DeviceAssertionError, DeviceFault, UnsupportedError
from cute_utils.lowering.dsl import modules
from cute_utils.lowering.dsl.launches import hardware
from cute_utils.simulator import h100

Dimensions = tuple[int, int, int]
#: Gives the size in bytes of each parameter of the kernel with a name.
ParameterSizes = Callable[[str], Sequence[int]]

_CLUSTER_DIMENSION = 4  # the one attribute of a launch that changes what a kernel computes
_FAILED = int(cudaError_t.cudaErrorUnknown)
_libc = ctypes.CDLL(None)


class KernelLaunch(NamedTuple):
    """What a host function asked of the card."""

    kernel: str
    grid: Dimensions
    block: Dimensions
    cluster: Dimensions
    shared_bytes: int
    arguments: list[bytes]


class Outcome(NamedTuple):
    """The launches of a host function, and the error that ended it after them, if one did."""

    launches: list[KernelLaunch]
    error: Exception | None


class _Attribute(ctypes.Structure):
    _fields_ = (("id", c_int32), ("padding", c_int32), ("value", c_uint32 * 16))


class _Configuration(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared_bytes", c_int64),
        ("stream", c_void_p),
        ("attributes", POINTER(_Attribute)),
        ("attribute_count", c_uint32),
    )


class _Runtime:
    """The functions of CUDA that host functions call. A kernel's handle is its number, from 1."""

    def __init__(self) -> None:
        self.kernels: list[str] = []
        self.sizes: ParameterSizes = lambda _: ()
        self.launches: list[KernelLaunch] = []
        self.errors: list[Exception] = []
        number, handle = POINTER(c_int32), POINTER(c_void_p)
        self._functions: dict[str, tuple[Any, ...]] = {
            "_cudaLibraryGetKernel": (self._get_kernel, handle, c_void_p, c_char_p),
            "_cudaLaunchKernelEx": (self._launch_ex, POINTER(_Configuration), c_void_p, handle),
            "_cudaLaunchKernel": (self._launch, c_void_p, *[c_uint32] * 6, handle, c_int64),
            "_cudaDeviceGetAttribute": (self._device_attribute, number, c_int32),
            "_cudaOccupancyMaxActiveBlocksPerMultiprocessor": (
                self._occupancy,
                *(number, c_void_p, c_int32, c_int64),
            ),
            "_cudaGetDevice": (self._zero, number),
            "_cuKernelGetAttribute": (self._zero, number),
            **dict.fromkeys(
                (
                    "_cudaLibraryLoadData",
                    "_cudaFuncSetAttribute",
                    "_cudaKernelSetAttributeForDevice",
                    "_cudaSetDevice",
                    "cuda_dialect_init_library_once",
                ),
                (lambda: None,),
            ),
        }

    def callback(self, name: str) -> Any:
        """The C function for an external name, or None if the name is not CUDA's."""

        def refuse() -> None:
            raise UnsupportedError(
                f"The host function calls {name.lstrip('_')}, which the simulator does not model."
            )

        if name not in self._functions and not name.startswith("_cu"):
            return None
        function, *parameters = self._functions.get(name, (refuse,))

        def call(*arguments: Any) -> int:
            try:
                function(*arguments)
            except Exception as error:
                self.errors.append(error)
                return _FAILED
            return 0

        return ctypes.CFUNCTYPE(c_int32, *parameters)(call)

    def _zero(self, result: Any) -> None:
        result[0] = 0

    def _get_kernel(self, result: Any, _library: int, name: bytes) -> None:
        self.kernels.append(name.decode())
        result[0] = len(self.kernels)

    def _device_attribute(self, result: Any, attribute: int) -> None:
        result[0] = hardware.device_attribute(attribute)

    def _occupancy(self, result: Any, _kernel: int, threads: int, shared_bytes: int) -> None:
        result[0] = h100.resident_blocks(threads, shared_bytes)

    def _launch_ex(self, pointer: Any, kernel: int, arguments: Any) -> None:
        given = pointer.contents
        attributes = (given.attributes[i] for i in range(given.attribute_count))
        clusters = [each.value[:3] for each in attributes if each.id == _CLUSTER_DIMENSION]
        dimensions = (*given.grid, *given.block)
        self._launch(kernel, *dimensions, arguments, given.shared_bytes)
        if clusters:
            self.launches[-1] = self.launches[-1]._replace(cluster=tuple(clusters[-1]))

    def _launch(self, kernel: int, *rest: Any) -> None:
        name, (pointers, shared_bytes) = self.kernels[kernel - 1], rest[6:]
        arguments = [ctypes.string_at(pointers[i], n) for i, n in enumerate(self.sizes(name))]
        launch = KernelLaunch(name, rest[:3], rest[3:6], (1, 1, 1), shared_bytes, arguments)
        self.launches.append(launch)


def _error(status: int) -> Exception:
    if status == cudaError_t.cudaErrorAssert:
        return DeviceAssertionError("An assert failed in the host function.")
    return DeviceFault(f"The host function refused a launch, with {cudaError_t(status).name}.")


def _pack(*values: Any) -> Any:
    """Arguments as MLIR's entry points take them: an array of their addresses."""
    return (c_void_p * len(values))(*values)


class Host:
    """The host function of a compiled module. With `quiet`, its printf writes nothing."""

    def __init__(self, module: Any, name: str, libraries: Sequence[str], *, quiet: bool) -> None:
        self._name, self._runtime, self._lock = name, _Runtime(), threading.Lock()
        declared = (op.operation for op in module.body.operations)
        names = [
            modules.symbol(op)
            for op in declared
            if op.name == "llvm.func" and not len(op.regions[0].blocks)
        ]
        self._callbacks = {name: self._runtime.callback(name) for name in names}
        if quiet:
            self._callbacks["printf"] = ctypes.CFUNCTYPE(c_int32)(lambda: 0)
        with module.context:
            self._engine = ExecutionEngine(module, opt_level=0, shared_libs=list(libraries))
        for external, callback in self._callbacks.items():
            if callback is not None:
                self._engine.raw_register_runtime(external, ctypes.cast(callback, c_void_p))
        library, device, status = c_void_p(), c_int32(0), c_int32(0)
        pointer = ctypes.pointer(library)
        load = ctypes.CFUNCTYPE(None, c_void_p)(self._engine.raw_lookup("cuda_load_to_device"))
        packed = _pack(*map(ctypes.addressof, (pointer, device, status)))
        if error := self._run(lambda: load(packed), self._runtime.sizes).error:
            raise error

    def call(self, pointers: Sequence[Any], sizes: ParameterSizes) -> Outcome:
        """Run the function, given the DSL's pointers to its arguments."""
        status = c_int32(0)
        function = self._engine.lookup(self._name)
        packed = _pack(*pointers, ctypes.addressof(status))
        outcome = self._run(lambda: function(packed), sizes)
        if status.value and outcome.error is None:
            return outcome._replace(error=_error(status.value))
        return outcome

    def call_ffi(self, arguments: Sequence[Any], sizes: ParameterSizes) -> Outcome:
        """The same through the TVM-FFI entry, which checks its arguments as it does on a card."""
        import tvm_ffi

        entry = self._engine.raw_lookup(f"__tvm_ffi_{self._name}")
        function = tvm_ffi.Function.__from_mlir_packed_safe_call__(entry, keep_alive_object=self)
        return self._run(lambda: function(*arguments), sizes)

    def _run(self, function: Callable[[], object], sizes: ParameterSizes) -> Outcome:
        launches: list[KernelLaunch] = []
        errors: list[Exception] = []

        def run() -> None:
            with self._lock:
                runtime = self._runtime
                runtime.sizes, runtime.launches, runtime.errors = sizes, launches, errors
                try:
                    function()
                except Exception as error:
                    errors.append(error)
                _libc.fflush(None)

        # Python gives signals to the main thread, so in this one none can strike inside a callback.
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        thread.join()
        return Outcome(launches, next(iter(errors), None))
