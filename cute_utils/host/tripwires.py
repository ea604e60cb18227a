"""Notices when the program touches some of its memory, by whatever means.

A *wire* lies over whole pages, and takes away the permission to use them. The first access to such
a page raises SIGSEGV. Our handler gives the permission back and tells the wire's owner, and the
access then goes on as if nothing had happened. So it sees NumPy, ctypes and C libraries alike.
A system call raises no signal: it fails with EFAULT.

This library's own code works on the same memory, inside `with lifted():`. As the last such block
closes, each *source* is asked where its wires lie now. The handler is installed only while there
are some, and it hands any other SIGSEGV to the handler that was there before.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from cute_utils import frames
from cute_utils.host.mistakes import Line

PAGE = mmap.PAGESIZE
_PROT_NONE = 0
_SA_SIGINFO = 4
_SA_NODEFER = 0x4000_0000
#: Where a `siginfo_t` has the address of the access.
_SI_ADDR = 16


class Wire(NamedTuple):
    """Some bytes to watch. Their pages must hold nothing but their own allocation."""

    start: int
    end: int
    #: Keeps them allocated. `free` would touch them while it holds a lock that the handler needs.
    owner: object
    #: Is called with the address of the program's first access to a page, and with its line.
    on_trip: Callable[[int, Line], None]

    @property
    def pages(self) -> range:
        """The address of each of its pages."""
        return range(self.start - self.start % PAGE, self.end, PAGE)


_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t)


class _Sigaction(ctypes.Structure):
    _fields_ = (
        ("handler", _Handler),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


_libc = ctypes.PyDLL(None)
_sources: list[Callable[[], Iterable[Wire]]] = []
_wires: list[Wire] = []
#: An item for each `with lifted():` that is open, which is the id of its thread.
_lifters: list[int] = []
_lock = threading.RLock()
_former = _Sigaction()
#: By thread: the address of its last fault that was under no wire.
_strays: dict[int, int] = {}


def _protect(pages: range, permission: int) -> None:
    _libc.mprotect(ctypes.c_size_t(pages.start), ctypes.c_size_t(len(pages) * PAGE), permission)


def _on_fault(_number: int, details: int, _context: int) -> None:
    address = ctypes.c_size_t.from_address(details + _SI_ADDR).value
    page = address - address % PAGE
    wire = next((each for each in _wires if page in each.pages), None)
    if wire is None:  # another thread may just have lifted it, so the access gets a second try
        if _strays.get(threading.get_ident()) == address:
            _libc.sigaction(signal.SIGSEGV, ctypes.byref(_former), None)
        _strays[threading.get_ident()] = address
        return
    _protect(range(page, page + PAGE, PAGE), mmap.PROT_READ | mmap.PROT_WRITE)
    # A thread of a C library has no frame of Python's, and most likely works for the main one.
    frame = sys._getframe().f_back or sys._current_frames()[threading.main_thread().ident or 0]
    if not frames.is_ours(frame):
        wire.on_trip(address, frames.users_line(frame))


_OURS = _Sigaction(_Handler(_on_fault), flags=_SA_SIGINFO | _SA_NODEFER)


def _lift() -> None:
    if _wires:
        for wire in _wires:
            _protect(wire.pages, mmap.PROT_READ | mmap.PROT_WRITE)
        _libc.sigaction(signal.SIGSEGV, ctypes.byref(_former), None)
        _wires.clear()


def _lay() -> None:
    _wires.extend([wire for source in _sources for wire in source()])
    if _wires:
        _strays.clear()
        _libc.sigaction(signal.SIGSEGV, ctypes.byref(_OURS), ctypes.byref(_former))
        for wire in _wires:
            _protect(wire.pages, _PROT_NONE)


@contextlib.contextmanager
def lifted() -> Iterator[None]:
    """A `with` block for code of ours that may touch watched memory, or change what is watched."""
    with _lock:
        _lifters.append(threading.get_ident())
        _lift()
    try:
        yield
    finally:
        with _lock:
            try:
                if len(_lifters) == 1:
                    _lay()
            finally:
                _lifters.remove(threading.get_ident())


@contextlib.contextmanager
def laid_by(source: Callable[[], Iterable[Wire]]) -> Iterator[None]:
    """Add a source, for the length of a `with` block."""
    _sources.append(source)
    try:
        yield
    finally:
        with lifted():
            _sources.remove(source)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _lifters[:] = [each for each in _lifters if each == threading.get_ident()]
    _lift()


os.register_at_fork(after_in_child=_after_fork)
