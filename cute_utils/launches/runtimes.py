"""What a compiled host function gets in place of the CUDA runtime, so that it launches nothing.

`ListingRuntime` needs no card: it answers as one would, and lists each launch.
`DeferringRuntime` passes everything on to the real runtime but the launches. Those are made when
they have been checked, so that the host function need not run a second time.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint32, c_void_p
from math import prod
from typing import Any, NamedTuple

from cuda.bindings.runtime import cudaError_t
from cutlass.base_dsl.common import DSLCudaRuntimeError
from cutlass.cutlass_dsl import CuTeDSL

from cute_utils.errors import DeviceAssertionError, DeviceFault, UnsupportedError
from cute_utils.launches import hardware
from cute_utils.launches.arguments import Given
from cute_utils.lowering.dsl import names
from cute_utils.scopes import Setting

Dimensions = tuple[int, int, int]
#: Gives the size in bytes of each parameter of the kernel with a name.
ParameterSizes = Callable[[str], Sequence[int]]

# The numbers of some attributes of a launch.
_COOPERATIVE = 2
_CLUSTER_DIMENSION = 4
_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_PROGRAMMATIC_EVENT = 7
_LAUNCH_COMPLETION_EVENT = 12
_MULTIPROCESSOR_COUNT = 16  # an attribute of the device
_FAILED = int(cudaError_t.cudaErrorUnknown)
#: The TVM-FFI entry loads its kernels through this. `Host` has done that already.
_LOAD_ONCE = "cuda_dialect_init_library_once"
#: This aborts the process unless its argument is the status of success.
_ASSERT_SUCCESS = "cuda_dialect_assert_success"
#: No function of CUDA's has more parameters than this, and each is an integer or a pointer.
_ANY_PARAMETERS = (c_void_p,) * 16
_TENSOR_MAP_BYTES = 128

#: Stand-ins for the driver's encoders of tensor maps. Only the simulator knows what they write.
ENCODERS = Setting[dict[str, tuple[Any, ...]]]("encoders")


class KernelLaunch(NamedTuple):
    """What a host function asked of the card."""

    kernel: str
    grid: Dimensions
    block: Dimensions
    cluster: Dimensions
    shared_bytes: int
    arguments: list[bytes]
    #: The handle of its stream.
    stream: int
    #: Whether all its blocks must be on the card at once.
    is_cooperative: bool
    #: Whether it is a programmatic dependent launch, which may overlap the kernel before it.
    may_start_early: bool
    #: The handle of the event that it records as its blocks start, and of the one that it records
    #: as they trigger their dependents. Each is 0 if there is none.
    start_event: int
    trigger_event: int
    #: Whether each block triggers as it starts, with no `griddepcontrol.launch_dependents`.
    triggers_at_start: bool
    #: From a `DeferringRuntime`: makes the launch on the card, unless it has been made.
    submit: Callable[[], None] = lambda: None

    def points_into(self, tensor: Given) -> bool:
        """Whether a parameter holds an address in a tensor's memory."""
        start, size = tensor.span()
        return any(0 <= address - start < size for address in possible_addresses(self.arguments))


def possible_addresses(parameters: Sequence[bytes]) -> list[int]:
    """Each word of some parameters. Of a tensor map only the first, since the last may be junk."""
    data = (each[:8] if len(each) == _TENSOR_MAP_BYTES else each for each in parameters)
    whole_words = b"".join(each[: len(each) // 8 * 8] for each in data)
    return memoryview(whole_words).cast("Q").tolist()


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


class CudaRefusal(DeviceFault, DSLCudaRuntimeError):  # type: ignore[misc]
    """CUDA would return an error. A program may catch it as it would the DSL's own on a card."""

    def __init__(self, message: str, error_code: int = _FAILED) -> None:
        Exception.__init__(self, message)  # the DSL's would ask the driver
        self.message = message
        self.error_code = error_code


def error_for(status: int) -> Exception:
    """The error for a status of the CUDA runtime's."""
    if status == cudaError_t.cudaErrorAssert:
        return DeviceAssertionError("An assert failed in the host function.")
    return CudaRefusal(
        f"CUDA refused a call of the host function's, with {cudaError_t(status).name}.", status
    )


def addresses(*values: Any) -> Any:
    """A C array of pointers."""
    return (c_void_p * len(values))(*values)


class ListingRuntime:
    """The functions of CUDA that host functions call. `begin` starts the list of a call."""

    def __init__(self) -> None:
        #: The name of the kernel that each handle stands for.
        self._kernels: dict[int, str] = {}
        self.begin(lambda _: ())
        number, handle = POINTER(c_int32), POINTER(c_void_p)
        shape = [c_uint32] * 6
        #: By name: our function, and the types of the parameters that it takes.
        self._functions: dict[str, tuple[Any, ...]] = {
            "_cudaLibraryGetKernel": (self._get_kernel, handle, c_void_p, c_char_p),
            "_cudaLaunchKernelEx": (self._launch_ex, POINTER(_Configuration), c_void_p, handle),
            "_cudaLaunchKernel": (self._launch, c_void_p, *shape, handle, c_int64, c_void_p),
            _LOAD_ONCE: (_succeed,),
            "puts": (self._put_line, c_char_p),
            _ASSERT_SUCCESS: (self._take_status, c_int32),
        }
        self._queries: dict[str, tuple[Any, ...]] = {
            "_cudaDeviceGetAttribute": (_device_attribute, number, c_int32),
            "_cudaOccupancyMaxActiveBlocksPerMultiprocessor": (
                _occupancy,
                *(number, c_void_p, c_int32, c_int64),
            ),
            "_cudaGetDevice": (_zero, number),
            "_cuKernelGetAttribute": (_zero, number),
            "_cudaLibraryLoadData": (_succeed,),
            "_cudaFuncSetAttribute": (_succeed,),
            "_cudaKernelSetAttributeForDevice": (_succeed,),
            "_cudaSetDevice": (_succeed,),
            **(ENCODERS.get() or {}),
        }

    def begin(self, sizes: ParameterSizes) -> None:
        self._sizes = sizes
        self.launches: list[KernelLaunch] = []
        self.errors: list[Exception] = []
        #: The function of CUDA's that made launches go to the card before they were checked.
        self.overtaken_by = ""

    def callback(self, name: str) -> Any:
        """The C function for an external name, or None if the name is not CUDA's."""
        if name not in self._functions and not name.startswith("_cu"):
            return None
        function, *parameters = self._functions.get(name) or self._other(name)

        def call(*arguments: Any) -> int:
            try:
                return function(*arguments) or 0
            except Exception as error:
                self.errors.append(error)
                return _FAILED

        return ctypes.CFUNCTYPE(c_int32, *parameters)(call)

    def _other(self, name: str) -> tuple[Any, ...]:
        def refuse() -> None:
            raise UnsupportedError(
                f"The host function calls {name.lstrip('_')}, which the simulator does not model."
            )

        return self._queries.get(name, (refuse,))

    def _put_line(self, line: bytes) -> None:
        """Write a line. The report of a failed run-time check is also the call's error."""
        ctypes.CDLL(None).puts(line)
        if b" check failed: " in line:
            self.errors.append(DeviceAssertionError(line.decode(errors="replace")))

    def _take_status(self, status: int) -> None:
        """The host function goes on after a failure, but nothing more that it asks for is done."""
        if status and not self.errors:
            self.errors.append(error_for(status))

    def _resident_blocks(self, kernel: int, threads: int, shared_bytes: int) -> int:
        """How many blocks of a kernel the card holds at once."""
        gpu = hardware.simulated_gpu()
        return gpu.multiprocessors * gpu.resident_blocks(threads, shared_bytes)

    def _get_kernel(self, result: Any, _library: int, name: bytes) -> int:
        result[0] = len(self._kernels) + 1
        self._kernels[result[0]] = name.decode()
        return 0

    def _launch(self, kernel: int, *rest: Any) -> None:
        arguments, shared_bytes, stream = rest[6:]
        configuration = _Configuration(rest[:3], rest[3:6], shared_bytes, stream)
        self._launch_ex(ctypes.pointer(configuration), kernel, arguments)

    def _launch_ex(self, pointer: Any, kernel: int, arguments: Any) -> None:
        if self.errors:
            raise self.errors[0]
        given, name = pointer.contents, self._kernels[kernel]
        attributes = {each.id: each.value for each in given.attributes[: given.attribute_count]}
        unset = (0, 0, 0, 0)
        launch = KernelLaunch(
            name,
            tuple(given.grid),
            tuple(given.block),
            tuple(attributes.get(_CLUSTER_DIMENSION, (1, 1, 1))[:3]),
            given.shared_bytes,
            [ctypes.string_at(arguments[i], size) for i, size in enumerate(self._sizes(name))],
            stream=given.stream or 0,
            is_cooperative=bool(attributes.get(_COOPERATIVE, unset)[0]),
            may_start_early=bool(attributes.get(_PROGRAMMATIC_STREAM_SERIALIZATION, unset)[0]),
            start_event=_handle_in(attributes.get(_LAUNCH_COMPLETION_EVENT)),
            trigger_event=_handle_in(attributes.get(_PROGRAMMATIC_EVENT)),
            triggers_at_start=bool(attributes.get(_PROGRAMMATIC_EVENT, unset)[3]),
        )
        if launch.is_cooperative:
            most = self._resident_blocks(kernel, prod(launch.block), launch.shared_bytes)
            if prod(launch.grid) > most:
                file, line = names.launch_lines.get(name, ("?", 0))
                raise CudaRefusal(
                    f"A card would refuse the launch at {file}:{line}: it is cooperative and has "
                    f"{prod(launch.grid)} blocks, but only {most} fit on the card at once.",
                    int(cudaError_t.cudaErrorCooperativeLaunchTooLarge),
                )
        self.launches.append(launch)


def _handle_in(attribute: Any) -> int:
    """The handle with which an attribute's value starts, or 0 if there is no such attribute."""
    return 0 if attribute is None else ctypes.c_uint64.from_buffer_copy(attribute).value


def _succeed() -> None:
    pass


def _zero(result: Any) -> None:
    result[0] = 0


def _device_attribute(result: Any, attribute: int) -> None:
    result[0] = hardware.device_attribute(attribute)


def _occupancy(result: Any, _kernel: int, threads: int, shared_bytes: int) -> None:
    result[0] = hardware.simulated_gpu().resident_blocks(threads, shared_bytes)


@functools.cache
def _real_function(name: str) -> Any:
    libraries = map(ctypes.CDLL, CuTeDSL._get_dsl().get_shared_libs())
    return next(library[name] for library in libraries if hasattr(library, name))


def call_real(name: str, *arguments: Any) -> int:
    """Call the runtime that the DSL links with, and give the status."""
    return int(_real_function(name)(*arguments))


def current_device() -> int:
    """The number of this thread's GPU."""
    device = c_int32(0)
    call_real("_cudaGetDevice", ctypes.pointer(device))
    return device.value


class DeferringRuntime(ListingRuntime):
    """The real runtime, but that each launch waits for its `submit`."""

    def _other(self, name: str) -> tuple[Any, ...]:
        may_overtake = name not in self._queries and not name.startswith("_cuTensorMap")

        def forward(*arguments: int | None) -> int:
            if may_overtake and self.errors:
                return _FAILED
            if may_overtake and self.launches:  # such as a copy, which must come after them
                self.overtaken_by = name.lstrip("_")
                for launch in self.launches:
                    launch.submit()
            return call_real(name, *map(c_void_p, arguments))

        return forward, *_ANY_PARAMETERS

    def _resident_blocks(self, kernel: int, threads: int, shared_bytes: int) -> int:
        multiprocessors = c_int32(0)
        blocks_in_each = c_int32(0)
        status = call_real(
            "_cudaDeviceGetAttribute",
            *(ctypes.pointer(multiprocessors), _MULTIPROCESSOR_COUNT, current_device()),
        ) or call_real(
            "_cudaOccupancyMaxActiveBlocksPerMultiprocessor",
            *(ctypes.pointer(blocks_in_each), c_void_p(kernel), threads, c_int64(shared_bytes)),
        )
        if status:
            return super()._resident_blocks(kernel, threads, shared_bytes)
        return multiprocessors.value * blocks_in_each.value

    def _get_kernel(self, result: Any, library: int, name: bytes) -> int:
        status = call_real("_cudaLibraryGetKernel", result, c_void_p(library), name)
        self._kernels[result[0]] = name.decode()
        return status

    def _launch_ex(self, pointer: Any, kernel: int, arguments: Any) -> None:
        super()._launch_ex(pointer, kernel, arguments)
        # What the host function passed is on its stack, so each part is copied.
        configuration = _Configuration.from_buffer_copy(pointer.contents)
        count = configuration.attribute_count
        configuration.attributes = (_Attribute * count)(*configuration.attributes[:count])
        values = [*map(ctypes.create_string_buffer, self.launches[-1].arguments)]
        device = current_device()

        @functools.cache
        def submit() -> None:
            pointers = addresses(*map(ctypes.addressof, values))
            before = current_device()
            if device != before:
                call_real("_cudaSetDevice", device)
            status = call_real(
                "_cudaLaunchKernelEx", ctypes.pointer(configuration), c_void_p(kernel), pointers
            )
            if device != before:
                call_real("_cudaSetDevice", before)
            if status:
                raise error_for(status)

        self.launches[-1] = self.launches[-1]._replace(submit=submit)
