"""The host's side: a meter for each CUDA context, with a thread that empties the driver's ring."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import mmap
import os
import select
import threading
import time
import warnings
from typing import Any

import numpy as np

from cute_utils.debug.pacing import layout
from cute_utils.host import driver, threads, transfers
from cute_utils.host.driver import DriverError
from cute_utils.host.simulated import IS_SIMULATING

#: With a ring of this size a kernel can print 100,000 short lines and never wait for the host.
RING_BYTES = 128 << 20
_WINDOWS_IN_A_RING = 3
_POLL_SECONDS = 0.01
_BEAT_SECONDS = 0.05
#: The driver takes about 13 µs over a line. Emptying that takes this long for each slot is stuck.
_SLOWEST_SECONDS_A_SLOT = 200e-6
_STDOUT = 1

_CUT = (
    "cute_utils: the GPU's output above may be cut. This process could not take its lines for "
    "several seconds, and more were printed than the driver's buffer of {megabytes:.0f} MiB holds. "
    "Synchronize right after the launch, or use cu.record().\n"
)

_lock = threading.Lock()
_meters: dict[int, Meter] = {}


def ticket_for_launch(stream: int) -> int:
    """The address of a ticket for this thread's context, or 0. Compiled host functions call it."""
    context = None if IS_SIMULATING.get() else driver.context_for_kernels()
    if context is None:
        return 0
    try:
        identity = int(driver.call("cuCtxGetId", context))
    except DriverError:  # the context has failed, as the launch will say
        return 0
    with _lock:
        if identity not in _meters:
            try:
                _meters[identity] = Meter(context, identity, stream)
            except DriverError as error:
                message = f"This kernel's printed lines may be cut, as they are not paced: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
                return 0
        return int(_meters[identity].ticket.ctypes.data)


def _enlarge_ring(stream: int) -> int:
    """Enlarge the current context's ring if that is still possible, and give its bytes."""
    limit = driver.api().CUlimit.CU_LIMIT_PRINTF_FIFO_SIZE
    # The driver refuses once a kernel that can print has run, as many of PyTorch's can.
    with contextlib.suppress(DriverError):
        is_capturing = int(driver.call("cuStreamIsCapturing", stream)) != 0
        if not is_capturing and driver.call("cuCtxGetLimit", limit) < RING_BYTES:
            driver.call("cuCtxSetLimit", limit, RING_BYTES)
    return int(driver.call("cuCtxGetLimit", limit))


class Meter:
    """One context's counts. They last as long as the process, as compiled kernels do."""

    def __init__(self, context: Any, identity: int, stream: int) -> None:
        self._context = context
        self._identity = identity
        self._emptying = threading.Lock()
        self._emptied = 0
        self._emptying_since: float | None = None
        # The page is ours and not the driver's, so that it can be read after a device reset.
        memory = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        memory.madvise(mmap.MADV_DONTFORK)
        self._page = np.frombuffer(memory, np.int64)
        with driver.beside_captures(context):
            self._ring_slots = _enlarge_ring(stream) // layout.SLOT_BYTES
            self._window = self._ring_slots // _WINDOWS_IN_A_RING
            self._stream = transfers.SideStream()
            self._address = int(driver.call("cuMemAlloc", 8 * layout.DEVICE_WORDS))
            page = self._page.ctypes.data
            transfers.pin(page, mmap.PAGESIZE)
            self._page[layout.GRANTED] = self._window
            words = np.zeros(layout.DEVICE_WORDS, np.int64)
            words[layout.ALLOWED] = self._window
            words[layout.WINDOW] = self._window
            words[layout.PAGE] = transfers.address_on_device(page)
            self._stream.copy_to_device(self._address, words)
        get_context_id = ctypes.cast(ctypes.CDLL("libcuda.so.1").cuCtxGetId, ctypes.c_void_p)
        self.ticket = np.zeros(layout.TICKET_WORDS, np.uint64)
        self.ticket[layout.METER] = self._address
        self.ticket[layout.CONTEXT_ID] = identity
        self.ticket[layout.GET_CONTEXT_ID] = get_context_id.value or 0
        # Both start now: Python 3.12 starts no thread at exit, when lines may still be coming.
        for work in (self._keep_emptying, self._keep_beating):
            threads.Background(work, "printf").start()

    def _backlog(self) -> int:
        return int(self._page[layout.WRITTEN]) - self._emptied

    def _keep_emptying(self) -> None:
        with contextlib.suppress(DriverError):  # a kernel has failed, and no other will run
            while True:
                time.sleep(_POLL_SECONDS)
                # A few lines are left for the program's own next wait.
                if self._backlog() > self._window // 4:
                    self._emptying_since = time.monotonic()
                    try:
                        self._empty()
                    finally:
                        self._emptying_since = None

    def _empty(self) -> None:
        """Empty the ring, and grant another window if that has surely worked.

        The driver may take nothing while a line is half written. So it has surely worked only if no
        line was under way from before the call until after it. That comes true at the latest when
        the threads have used up their allowance.
        """
        with self._emptying, driver.beside_captures(self._context):
            written = int(self._page[layout.WRITTEN])
            if self._page[layout.STARTED] != written:
                return
            self._stream.synchronize()
            if self._page[layout.STARTED] == written:
                self._count_as_emptied(written)
                self._page[layout.GRANTED] = written + self._window

    def _count_as_emptied(self, written: int) -> None:
        may_have_overflowed = written - self._emptied > self._ring_slots
        self._emptied = written
        if may_have_overflowed:
            megabytes = self._ring_slots * layout.SLOT_BYTES / 2**20
            os.write(_STDOUT, _CUT.format(megabytes=megabytes).encode())

    def _keep_beating(self) -> None:
        """Ask the kernel to go on waiting, while emptying is merely slow or the output is full."""
        output = select.poll()
        output.register(_STDOUT, select.POLLOUT)
        while True:
            since = self._emptying_since
            time.sleep(_BEAT_SECONDS)
            # Only a call that lasts counts. Quick ones that free nothing must not hold the kernel.
            if since is not None and since == self._emptying_since:
                deadline = since + self._window * _SLOWEST_SECONDS_A_SLOT
                if time.monotonic() < deadline or not output.poll(0):
                    self._page[layout.HEARTBEAT] += 1

    def finish(self) -> None:
        """Deliver what is left at exit, whichever thread has launched it."""
        with contextlib.suppress(DriverError):  # a trap has had its own report
            if int(driver.call("cuCtxGetId", self._context)) == self._identity:
                driver.synchronize(self._context)
        with self._emptying:
            self._count_as_emptied(int(self._page[layout.WRITTEN]))


@atexit.register
def _finish() -> None:
    for meter in list(_meters.values()):
        if not driver.given_up.is_set():
            meter.finish()


def _after_fork() -> None:
    """A child cannot use its parent's GPU. Host functions may still point at the tickets."""
    global _lock
    _lock = threading.Lock()
    _inherited.extend(_meters.values())
    _meters.clear()


_inherited: list[Meter] = []
os.register_at_fork(after_in_child=_after_fork)
