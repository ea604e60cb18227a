"""`torch.cuda`'s streams, events and graphs, each a face for one of `launches.streams`."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch

from cute_utils.errors import UnsupportedError
from cute_utils.launches import streams
from cute_utils.launches.captures import CapturedGraph
from cute_utils.launches.patching import set_attributes

_CUDA = 1  # c10::DeviceType::CUDA
_POOL_STREAMS = 32
_graph_pools = itertools.count(1)


_libc = ctypes.PyDLL(None)
_libc.pthread_getspecific.restype = ctypes.c_size_t
#: Under this key each thread has the handle of its current stream, where C++ finds it too.
CURRENT_KEY = ctypes.c_uint()
_libc.pthread_key_create(ctypes.byref(CURRENT_KEY), None)


def current() -> streams.Stream:
    """The stream that PyTorch's operators use in this thread."""
    return streams.with_handle(_libc.pthread_getspecific(CURRENT_KEY))


def _make_current(stream: streams.Stream) -> None:
    _libc.pthread_setspecific(CURRENT_KEY, ctypes.c_size_t(stream.handle))


@functools.cache
def _pool(priority: int) -> Iterator[streams.Stream]:
    """PyTorch makes no new stream for a `torch.cuda.Stream`: it hands out a few, in turn."""
    return itertools.cycle(streams.Stream() for _ in range(_POOL_STREAMS))


def next_handle(priority: int) -> int:
    """The handle for a stream that a program asks PyTorch for."""
    return next(_pool(priority)).handle


@functools.cache
def _stream_for_captures() -> TorchStream:
    return TorchStream(stream_id=streams.Stream().handle)


def _behind(stream: Any) -> streams.Stream:
    """What a `torch.cuda.Stream` or a `torch.Stream` stands for. None means the current stream."""
    return current() if stream is None else streams.with_handle(stream.stream_id)


class TorchStream(torch.Stream):  # type: ignore[misc]
    """Stands in for `torch.cuda.Stream`. Its id is its handle."""

    priority: int
    cuda_stream: int
    #: The stream that was current before each of its `with` blocks that is open.
    _outer: list[streams.Stream]

    def __new__(cls, device: object = None, priority: int = 0, **known: int) -> TorchStream:
        handle = known["stream_id"] if known else next_handle(priority)
        self: TorchStream = super().__new__(
            cls, stream_id=handle, device_index=0, device_type=_CUDA
        )
        self.priority = priority
        self.cuda_stream = handle
        self._outer = []
        return self

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def wait_event(self, event: TorchEvent) -> None:
        event.wait(self)

    def wait_stream(self, stream: TorchStream) -> None:
        self.wait_event(stream.record_event())

    def record_event(self, event: TorchEvent | None = None) -> TorchEvent:
        event = TorchEvent() if event is None else event
        event.record(self)
        return event

    def synchronize(self) -> None:
        _behind(self).synchronize()

    def query(self) -> bool:
        return _behind(self).query()

    def is_capturing(self) -> bool:
        return _behind(self).graph is not None

    def __enter__(self) -> TorchStream:
        self._outer.append(current())
        set_stream(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _make_current(self._outer.pop())

    @property
    def native_handle(self) -> int:
        return self.cuda_stream

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_stream)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class ExternalStream(TorchStream):
    """Stands in for `torch.cuda.ExternalStream`."""

    def __new__(cls, stream_ptr: int, device: object = None) -> Any:
        return super().__new__(cls, stream_id=int(stream_ptr))


class TorchEvent(torch.Event):  # type: ignore[misc]
    """Stands in for `torch.cuda.Event`."""

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> Any:
        self = super().__new__(cls, "cpu")
        self._is_timed = enable_timing
        self._event = streams.Event(is_external=external)
        return self

    @property
    def _is_recorded(self) -> bool:
        return self._event.nanoseconds is not None

    @property
    def cuda_event(self) -> int:
        return int(self._event.handle) if self._is_recorded else 0

    @property
    def device(self) -> Any:
        return torch.device("cuda", 0) if self._is_recorded else None

    def record(self, stream: TorchStream | None = None) -> None:
        self._event.record(_behind(stream))

    def wait(self, stream: TorchStream | None = None) -> None:
        _behind(stream).wait(self._event)

    def synchronize(self) -> None:
        self._event.synchronize()

    def query(self) -> bool:
        return bool(self._event.query())

    def elapsed_time(self, end_event: TorchEvent) -> float:
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (self._is_recorded and end_event._is_recorded):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return float(self._event.milliseconds_until(end_event._event))

    def __repr__(self) -> str:
        state = f"{self.cuda_event:#x}" if self._is_recorded else "uninitialized"
        return f"<torch.cuda.Event {state}>"


class CUDAGraph:
    """Stands in for `torch.cuda.CUDAGraph`."""

    def __init__(self, keep_graph: bool = False) -> None:
        self._graph: CapturedGraph | None = None
        self._pool = graph_pool_handle()

    def capture_begin(self, pool: tuple[int, int] | None = None, **options: object) -> None:
        if current() is streams.DEFAULT:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        self._pool = pool or self._pool
        self._graph = CapturedGraph(current(), self._pool)

    def capture_end(self) -> None:
        self._captured().end_capture()

    def instantiate(self) -> None:
        self._captured()

    def replay(self) -> None:
        self._captured().replay(current())

    def reset(self) -> None:
        self._graph = None

    def pool(self) -> tuple[int, int]:
        return self._pool

    def register_generator_state(self, generator: object) -> None:
        """Each replay draws from the generators themselves, so there is nothing to register."""

    def raw_cuda_graph(self) -> int:
        raise UnsupportedError("A CUDA graph of the simulated card has no handle of the driver's.")

    raw_cuda_graph_exec = raw_cuda_graph

    def _captured(self) -> CapturedGraph:
        if self._graph is None:
            raise RuntimeError("Called a method of CUDAGraph without a preceding capture.")
        return self._graph


def graph_pool_handle() -> tuple[int, int]:
    return 0, next(_graph_pools)


@contextlib.contextmanager
def graph(
    cuda_graph: CUDAGraph,
    pool: tuple[int, int] | None = None,
    stream: TorchStream | None = None,
    capture_error_mode: str = "global",
    **options: object,
) -> Iterator[None]:
    """Stands in for `torch.cuda.graph`."""
    streams.synchronize()
    with _stream_for_captures() if stream is None else stream:
        cuda_graph.capture_begin(pool)
        try:
            yield
        finally:
            cuda_graph.capture_end()


def current_stream(device: object = None) -> TorchStream:
    return TorchStream(stream_id=current().handle)


def default_stream(device: object = None) -> TorchStream:
    return TorchStream(stream_id=streams.DEFAULT.handle)


def set_stream(stream: TorchStream | None) -> None:
    _make_current(_behind(stream))


def _set_stream_by_id(stream_id: int, device_index: int, device_type: int) -> None:
    _make_current(streams.with_handle(stream_id))


def synchronize(device: object = None) -> None:
    streams.synchronize()


def install(undo: contextlib.ExitStack) -> None:
    """Put these in the place of PyTorch's."""
    classes = {"Stream": TorchStream, "ExternalStream": ExternalStream, "Event": TorchEvent}
    graphs = {
        "CUDAGraph": CUDAGraph,
        "graph": graph,
        "graph_pool_handle": graph_pool_handle,
        "is_current_stream_capturing": lambda: current().graph is not None,
    }
    bindings = {
        "_cuda_getCurrentRawStream": lambda device: current().handle,
        "_cuda_getCurrentStream": lambda device: (current().handle, 0, _CUDA),
        "_cuda_getDefaultStream": lambda device: (streams.DEFAULT.handle, 0, _CUDA),
        "_cuda_getStreamFromExternal": lambda handle, device: (handle, 0, _CUDA),
        "_cuda_setStream": _set_stream_by_id,
        "_cuda_synchronize": synchronize,
        "_accelerator_getStream": current_stream,
        "_accelerator_setStream": set_stream,
        "_accelerator_synchronizeDevice": synchronize,
    }
    set_attributes(torch.cuda, classes | graphs, undo)
    set_attributes(torch.cuda.streams, classes, undo)
    set_attributes(torch.cuda.graphs, graphs, undo)
    set_attributes(torch._C, bindings, undo)
