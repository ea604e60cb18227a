"""Objects for PyTorch's C++ interfaces, made without a C++ compiler.

A back end gives PyTorch a few C++ objects, such as an allocator. Such an object is the address of a
table of its methods. Ours copy the table of one of PyTorch's own classes, and replace some entries
with the functions below, which the DSL's LLVM compiles. Those that PyTorch may call at any time, in
any thread, never call Python. For that reason too, nothing that is made here is ever freed.
"""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from cutlass._mlir import ir
from cutlass._mlir.execution_engine import ExecutionEngine

_T = TypeVar("_T")

WORD = ctypes.sizeof(ctypes.c_void_p)
# A table is preceded by two words that describe its class. No class here has 64 methods.
TABLE_PREFIX_WORDS = 2
_MOST_METHODS = 64

# A `c10::Device` is a byte for its type, where CUDA is 1, and a byte for its index.
# A `c10::Stream` is a device and an id. A `c10::DataPtr` is the data's address, the function that
# frees it, that function's argument, and a device.
_FUNCTIONS = """
!data_ptr = !llvm.struct<(ptr, ptr, ptr, i64)>
!stream = !llvm.struct<(i64, i64)>

llvm.func @posix_memalign(!llvm.ptr, i64, i64) -> i32
llvm.func @free(!llvm.ptr)
llvm.func @pthread_getspecific(i32) -> i64
llvm.func @pthread_setspecific(i32, i64) -> i32

// True, DeviceType::CUDA and the device cuda:0 all have this value.
llvm.func @one() -> i64 {
  %one = llvm.mlir.constant(1 : i64) : i64
  llvm.return %one : i64
}

llvm.func @stream_with(%id: i64) -> !stream {
  %device = llvm.call @one() : () -> i64
  %zeros = llvm.mlir.zero : !stream
  %with_device = llvm.insertvalue %device, %zeros[0] : !stream
  %stream = llvm.insertvalue %id, %with_device[1] : !stream
  llvm.return %stream : !stream
}

llvm.func @default_stream() -> !stream {
  %id = llvm.mlir.constant(0 : i64) : i64
  %stream = llvm.call @stream_with(%id) : (i64) -> !stream
  llvm.return %stream : !stream
}

// The key under which each thread has the id of its current stream.
llvm.mlir.global external @stream_key(0 : i64) : i64

llvm.func @current_stream() -> !stream {
  %variable = llvm.mlir.addressof @stream_key : !llvm.ptr
  %key = llvm.load %variable : !llvm.ptr -> i32
  %id = llvm.call @pthread_getspecific(%key) : (i32) -> i64
  %stream = llvm.call @stream_with(%id) : (i64) -> !stream
  llvm.return %stream : !stream
}

llvm.func @exchange_stream(%self: !llvm.ptr, %device: i64, %id: i64) -> !stream {
  %old = llvm.call @current_stream() : () -> !stream
  %variable = llvm.mlir.addressof @stream_key : !llvm.ptr
  %key = llvm.load %variable : !llvm.ptr -> i32
  %status = llvm.call @pthread_setspecific(%key, %id) : (i32, i64) -> i32
  llvm.return %old : !stream
}

// The address of a function that gives the id of a new stream. ctypes cannot return a struct.
llvm.mlir.global external @next_handle(0 : i64) : i64

llvm.func @new_stream(%self: !llvm.ptr, %device: i64, %priority: i32) -> !stream {
  %variable = llvm.mlir.addressof @next_handle : !llvm.ptr
  %function = llvm.load %variable : !llvm.ptr -> !llvm.ptr
  %id = llvm.call %function(%priority) : !llvm.ptr, (i32) -> i64
  %stream = llvm.call @stream_with(%id) : (i64) -> !stream
  llvm.return %stream : !stream
}

// `self` has four words: its table, the alignment, the device, and PyTorch's own CPU allocator.
llvm.func @allocate(%result: !llvm.ptr {llvm.sret = !data_ptr}, %self: !llvm.ptr, %size: i64) {
  %fields = llvm.load %self : !llvm.ptr -> !llvm.struct<(ptr, i64, i64, ptr)>
  %alignment = llvm.extractvalue %fields[1] : !llvm.struct<(ptr, i64, i64, ptr)>
  %device = llvm.extractvalue %fields[2] : !llvm.struct<(ptr, i64, i64, ptr)>
  %null = llvm.mlir.zero : !llvm.ptr
  %no_bytes = llvm.mlir.constant(0 : i64) : i64
  %is_empty = llvm.icmp "eq" %size, %no_bytes : i64
  llvm.cond_br %is_empty, ^fill(%null : !llvm.ptr), ^allocate
^allocate:
  // The size is rounded up, so that no other memory shares the last unit of the alignment.
  %mask = llvm.sub %no_bytes, %alignment : i64
  %negated = llvm.sub %no_bytes, %size : i64
  %rounded_down = llvm.and %negated, %mask : i64
  %rounded = llvm.sub %no_bytes, %rounded_down : i64
  %status = llvm.call @posix_memalign(%result, %alignment, %rounded) : (!llvm.ptr, i64, i64) -> i32
  %success = llvm.mlir.constant(0 : i32) : i32
  %succeeded = llvm.icmp "eq" %status, %success : i32
  %allocated = llvm.load %result : !llvm.ptr -> !llvm.ptr
  llvm.cond_br %succeeded, ^fill(%allocated : !llvm.ptr), ^fail
^fill(%data: !llvm.ptr):
  %free = llvm.mlir.addressof @free : !llvm.ptr
  %blank = llvm.mlir.zero : !data_ptr
  %with_data = llvm.insertvalue %data, %blank[0] : !data_ptr
  %with_free = llvm.insertvalue %free, %with_data[1] : !data_ptr
  %with_argument = llvm.insertvalue %data, %with_free[2] : !data_ptr
  %whole = llvm.insertvalue %device, %with_argument[3] : !data_ptr
  llvm.store %whole, %result : !data_ptr, !llvm.ptr
  llvm.return
^fail:
  // PyTorch's allocator fails as well, and throws the exception that callers expect.
  // No exception can pass through this function, so its frame is gone by then.
  %stock = llvm.extractvalue %fields[3] : !llvm.struct<(ptr, i64, i64, ptr)>
  %table = llvm.load %stock : !llvm.ptr -> !llvm.ptr
  %entry = llvm.getelementptr %table[2] : (!llvm.ptr) -> !llvm.ptr, !llvm.ptr
  %method = llvm.load %entry : !llvm.ptr -> !llvm.ptr
  llvm.call musttail %method(%result, %stock, %size)
      : !llvm.ptr, (!llvm.ptr {llvm.sret = !data_ptr}, !llvm.ptr, i64) -> ()
  llvm.return
}

llvm.mlir.global external @pinned_allocator(0 : i64) : i64

llvm.func @get_pinned_allocator() -> i64 {
  %variable = llvm.mlir.addressof @pinned_allocator : !llvm.ptr
  %allocator = llvm.load %variable : !llvm.ptr -> i64
  llvm.return %allocator : i64
}
"""
# The engine finds only wrappers of functions, so a function tells each name's true address.
_ADDRESS_OF = """
llvm.func @address_of_{0}() -> !llvm.ptr {{
  %address = llvm.mlir.addressof @{0} : !llvm.ptr
  llvm.return %address : !llvm.ptr
}}
"""
_NAMES = (
    "one",
    "default_stream",
    "stream_key",
    "current_stream",
    "exchange_stream",
    "next_handle",
    "new_stream",
    "allocate",
    "free",
    "address_of_free",
    "pinned_allocator",
    "get_pinned_allocator",
)

#: The symbols of PyTorch's libraries, by their mangled names.
library = ctypes.CDLL(torch._C.__file__)


def _kept_for_good(value: _T) -> _T:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def compiled(text: str, names: Sequence[str]) -> dict[str, int]:
    """Compile some text in MLIR's LLVM dialect. Gives the addresses of some of its names."""
    text += "".join(map(_ADDRESS_OF.format, names))
    with _kept_for_good(ir.Context()):
        engine = _kept_for_good(ExecutionEngine(ir.Module.parse(text), opt_level=0))
    addresses = {}
    for name in names:
        address = ctypes.c_size_t()
        wrapper = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.raw_lookup(f"address_of_{name}"))
        wrapper(ctypes.byref(ctypes.pointer(address)))
        addresses[name] = address.value
    return addresses


@functools.cache
def _addresses() -> dict[str, int]:
    return compiled(_FUNCTIONS, _NAMES)


def address_of(name: str) -> int:
    """The address of one of the functions or variables above."""
    return _addresses()[name]


def word_at(address: int) -> ctypes.c_size_t:
    """A word of memory, whose `value` may be read or set."""
    return ctypes.c_size_t.from_address(address)


def variable(name: str) -> ctypes.c_size_t:
    """One of the variables above, whose `value` may be set."""
    return word_at(address_of(name))


def address_of_callback(callback: Any) -> int:
    """The address of a Python function that ctypes has wrapped."""
    return int(ctypes.cast(_kept_for_good(callback), ctypes.c_void_p).value or 0)


def symbol(name: str) -> int:
    """The address of a variable of PyTorch's."""
    return ctypes.addressof(ctypes.c_char.in_dll(library, name))


def call(name: str) -> int:
    """Call a function of PyTorch's that takes nothing and returns an address."""
    return int(ctypes.CFUNCTYPE(ctypes.c_size_t)((name, library))())


def new_object(*words: int) -> int:
    """The address of a new object with these words."""
    return ctypes.addressof(_kept_for_good((ctypes.c_size_t * len(words))(*words)))


def derived_table(base: int, methods: Mapping[int, int]) -> int:
    """A copy of the table at `base`, with the addresses of other functions at some positions."""
    prefix = TABLE_PREFIX_WORDS * WORD
    words = (ctypes.c_size_t * (TABLE_PREFIX_WORDS + _MOST_METHODS)).from_address(base - prefix)
    table = new_object(*words) + prefix
    for position, address in methods.items():
        word_at(table + position * WORD).value = address
    return table


def virtual_methods(header: str) -> list[str]:
    """The names in an interface's table, or none if PyTorch came without the interface's header.

    Releases add methods, so their order is read and not assumed.
    """
    # The headers are beside the libraries. conda keeps both outside the package, behind links.
    libraries = (Path(torch.__file__).parent / "lib" / "libc10.so").resolve().parent
    path = libraries.parent / "include" / header
    text = path.read_text() if path.exists() else ""
    names = []
    for name in re.findall(r"^\s*virtual\s[^(]*?([~\w]+)\(", text, re.MULTILINE):
        is_destructor = name.startswith("~")
        names += [name, name] if is_destructor else [name]
    return names
