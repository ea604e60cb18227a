"""Hears of PyTorch's events and waits on a real card, those of its C++ code too.

PyTorch tells them to its *GPU trace*, a C++ object. The stock one calls Python, even while an
exception is on its way, and so loses that exception. Ours only writes an *entry* in a ring, from
which `catch_up` passes it on.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable

from cute_utils.launches import real_streams, streams
from cute_utils.launches.pytorch import native

#: The trace's methods that matter: how many handles each is given, and what it means.
_METHODS: dict[str, tuple[int, Callable[..., None]]] = {
    "trace_gpu_event_record": (2, real_streams.record),
    "trace_gpu_event_wait": (2, real_streams.wait),
    "trace_gpu_event_deletion": (1, real_streams.destroy_event),
    "trace_gpu_event_synchronization": (1, real_streams.synchronize_event),
    "trace_gpu_stream_synchronization": (1, real_streams.synchronize_stream),
    "trace_gpu_device_synchronization": (0, streams.synchronize),
}
_MEANINGS = list(_METHODS.values())
_TABLE = native.virtual_methods("c10/core/impl/PyInterpreter.h")
IS_POSSIBLE = _METHODS.keys() <= set(_TABLE)

#: If more entries than this come between two launches or operators, the oldest are lost.
_ENTRIES = 1 << 16
# An entry has four words. The first is its number, counted from 1, and is written last.
_FUNCTIONS = f"""
llvm.mlir.global external @count(0 : i64) : i64
llvm.mlir.global external @ring(0 : i64) : i64

llvm.func @ignore() {{
  llvm.return
}}

llvm.func @add_entry(%method: i64, %first: i64, %second: i64) {{
  %one = llvm.mlir.constant(1 : i64) : i64
  %last = llvm.mlir.constant({_ENTRIES - 1} : i64) : i64
  %counter = llvm.mlir.addressof @count : !llvm.ptr
  %before = llvm.atomicrmw add %counter, %one monotonic : !llvm.ptr, i64
  %number = llvm.add %before, %one : i64
  %place = llvm.and %number, %last : i64
  %variable = llvm.mlir.addressof @ring : !llvm.ptr
  %ring = llvm.load %variable : !llvm.ptr -> !llvm.ptr
  %entry = llvm.getelementptr %ring[%place] : (!llvm.ptr, i64) -> !llvm.ptr, !llvm.array<4 x i64>
  %word_1 = llvm.getelementptr %entry[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %word_2 = llvm.getelementptr %entry[2] : (!llvm.ptr) -> !llvm.ptr, i64
  %word_3 = llvm.getelementptr %entry[3] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.store %method, %word_1 : i64, !llvm.ptr
  llvm.store %first, %word_2 : i64, !llvm.ptr
  llvm.store %second, %word_3 : i64, !llvm.ptr
  llvm.fence release
  llvm.store %number, %entry : i64, !llvm.ptr
  llvm.return
}}
"""
_METHOD = """
llvm.func @{1}(%self: !llvm.ptr, %device_type: i64, %first: i64, %second: i64) {{
  %method = llvm.mlir.constant({0} : i64) : i64
  llvm.call @add_entry(%method, %first, %second) : (i64, i64, i64) -> ()
  llvm.return
}}
"""


class _Trace:
    """The C++ object and its ring."""

    def __init__(self) -> None:
        text = _FUNCTIONS + "".join(_METHOD.format(*each) for each in enumerate(_METHODS))
        addresses = native.compiled(text, ["count", "ring", "ignore", *_METHODS])
        self._count = native.word_at(addresses["count"])
        ring = native.new_object(*[0] * 4 * _ENTRIES)
        native.word_at(addresses["ring"]).value = ring
        self._ring = (ctypes.c_size_t * 4 * _ENTRIES).from_address(ring)
        table = native.new_object(*(addresses.get(name, addresses["ignore"]) for name in _TABLE))
        #: A `c10::impl::PyInterpreter`, which points to the object that has the methods.
        self.address = native.new_object(native.new_object(table))
        self._passed_on = 0
        self._lock = threading.RLock()

    def catch_up(self) -> None:
        with self._lock:
            self._passed_on = max(self._passed_on, self._count.value - _ENTRIES)
            while (entry := self._ring[(self._passed_on + 1) % _ENTRIES])[0] > self._passed_on:
                self._passed_on += 1
                count, meaning = _MEANINGS[entry[1]]
                meaning(*entry[2 : 2 + count])


_trace = functools.cache(_Trace)


def install(undo: contextlib.ExitStack) -> None:
    """Hear of the events and the waits of every thread from now on."""
    state = native.word_at(native.symbol("_ZN3c104impl8GPUTrace13gpuTraceStateE"))
    is_on = ctypes.c_bool.from_address(native.symbol("_ZN3c104impl8GPUTrace9haveStateE"))
    for variable, value in ((state, _trace().address), (is_on, True)):
        undo.callback(setattr, variable, "value", variable.value)
        variable.value = value
    undo.enter_context(real_streams.BACKLOGS.scope(_trace().catch_up))
