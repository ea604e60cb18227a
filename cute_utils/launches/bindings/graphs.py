"""CUDA's functions that capture a stream's work in a graph, and that launch the graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver, runtime

from cute_utils.launches import streams
from cute_utils.launches.bindings.device import ILLEGAL_STATE, INVALID_VALUE, FailedCall
from cute_utils.launches.bindings.queues import stream_of
from cute_utils.launches.captures import CapturedGraph

_CAPTURE_UNSUPPORTED = 900
_CAPTURE_UNJOINED = 904

_new_handles = itertools.count(0x6A00)
#: By handle. A graph and its instances have a handle each, since either may be destroyed first.
_graphs: dict[int, CapturedGraph] = {}


def _new_handle(graph: CapturedGraph) -> int:
    handle = next(_new_handles)
    _graphs[handle] = graph
    return handle


def _graph_of(handle: Any, results: int = 0) -> CapturedGraph:
    if int(handle) not in _graphs:
        raise FailedCall(INVALID_VALUE, results)
    return _graphs[int(handle)]


def _begin_capture(handle: Any, mode: Any) -> None:
    stream = stream_of(handle)
    if stream is streams.DEFAULT:
        raise FailedCall(_CAPTURE_UNSUPPORTED)
    if stream.graph is not None:
        raise FailedCall(ILLEGAL_STATE)
    CapturedGraph(stream)


def _end_capture(handle: Any) -> int:
    graph = stream_of(handle).graph
    if graph is None:
        raise FailedCall(ILLEGAL_STATE, results=1)
    try:
        graph.end_capture()
    except streams.CaptureError:
        raise FailedCall(_CAPTURE_UNJOINED, results=1) from None
    return _new_handle(graph)


def _is_capturing(handle: Any) -> bool:
    return stream_of(handle).graph is not None


def _instantiate(handle: Any, flags: int) -> int:
    return _new_handle(_graph_of(handle, results=1))


def _destroy(handle: Any) -> None:
    _graph_of(handle)
    del _graphs[int(handle)]


_IN_BOTH: dict[str, Callable[..., Any]] = {
    "StreamBeginCapture": _begin_capture,
    "GraphLaunch": lambda graph, stream: _graph_of(graph).replay(stream_of(stream)),
    "GraphDestroy": _destroy,
    "GraphExecDestroy": _destroy,
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{prefix + name: function for name, function in _IN_BOTH.items() for prefix in ("cu", "cuda")},
    "cuStreamEndCapture": lambda stream: driver.CUgraph(_end_capture(stream)),
    "cudaStreamEndCapture": lambda stream: runtime.cudaGraph_t(_end_capture(stream)),
    "cuStreamIsCapturing": lambda stream: driver.CUstreamCaptureStatus(_is_capturing(stream)),
    "cudaStreamIsCapturing": lambda stream: runtime.cudaStreamCaptureStatus(_is_capturing(stream)),
    "cuGraphInstantiate": lambda graph, flags: driver.CUgraphExec(_instantiate(graph, flags)),
    "cudaGraphInstantiate": lambda graph, flags: runtime.cudaGraphExec_t(
        _instantiate(graph, flags)
    ),
}
