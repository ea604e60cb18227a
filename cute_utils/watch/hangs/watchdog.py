"""The host's side of a record block with time-outs. `breadcrumbs.py` defines the terms.

If every stuck warp is at a named, block or cluster barrier, no warp can time out. So a thread of
the host, the *watchdog*, reads the seats several times in each time-out. A seat whose breadcrumb
has not changed for its wait's whole time-out is *overdue*. The watchdog then raises the alarm, in
case warps on mbarriers can make a fuller report. If none does, it makes the report from the seats,
and launches a kernel that traps, which ends all of the GPU's work.

The simulator finds its own deadlocks, so the watchdog looks only at a card.
"""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import sys
import threading
import time
from functools import cache
from typing import Any

import numpy as np

from cute_utils.host import driver, threads
from cute_utils.host.driver import DriverError
from cute_utils.watch import boards
from cute_utils.watch.boards import Board, CardBoard
from cute_utils.watch.hangs import breadcrumbs, reports
from cute_utils.watch.hangs.reports import Hang
from cute_utils.watch.settings import ENDS_PROCESS_ON_HANG, HANG_WATCH
from cute_utils.wording import encodable

_LOOKS_PER_TIMEOUT = 8
#: A seat is overdue only after this many looks, however long the host was kept from looking.
_LEAST_LOOKS = 4

# All of these times are in seconds.
_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.25
#: How long the GPU has to answer an alarm.
_TIME_TO_REPORT = 0.1
#: How much longer it has if some warp may be on an mbarrier. Other processes can keep it that long.
_MORE_TIME_TO_REPORT = 2.0
#: How long it has to run the kernel that traps.
_TIME_TO_STOP = 2.0
#: How long after a report the record block raises, even if the kernel has not ended.
_TIME_TO_RAISE = 2.5
#: How long after a report it is printed, if the record block has not raised it.
_TIME_TO_PRINT = 6.0

_UNSTOPPABLE = (
    "The kernel that would stop it has not run, as happens when the GPU is full. It may go on "
    "until this process ends."
)
_TRAP = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry cute_utils_stop(.param .u32 really) {
    .reg .b32 r; .reg .pred p;
    ld.param.u32 r, [really]; setp.ne.u32 p, r, 0; @p trap; ret;
}\0"""

#: The hangs that a watchdog has found, until a record block raises one.
_found: list[Hang] = []


def _prepared_boards() -> list[Board]:
    return [board for board in boards.existing() if board in breadcrumbs.inboxes]


def _card() -> CardBoard | None:
    return next((board for board in _prepared_boards() if isinstance(board, CardBoard)), None)


def _clear_simulated(board: Board) -> None:
    """Forget a hang on the simulator, which goes on after one. A card's context does not."""
    if not isinstance(board, CardBoard):
        board.clear(boards.HANGS, breadcrumbs.INBOX_ADDRESS)
        board.clear(boards.HANGS + breadcrumbs.SEATS, breadcrumbs.SIZE - breadcrumbs.SEATS)


def _written_hang() -> Hang | None:
    """The hang that the watchdog has found, or else the one that an inbox tells of."""
    if _found:
        return _found[-1]
    for board in _prepared_boards():
        inbox = breadcrumbs.inboxes[board]
        hang_area = inbox[: breadcrumbs.SIZE // 4]
        report_words = inbox[breadcrumbs.SIZE // 4 :]
        if report_words.any():
            return reports.read(hang_area, report_words)
    return None


def take_hang() -> Hang | None:
    """The hang that kernels have reported or the host has found, if nobody has taken it yet."""
    hang = _written_hang()
    if hang is not None:
        _found.clear()
        for board in _prepared_boards():
            breadcrumbs.inboxes[board][:] = 0
            _clear_simulated(board)
    return hang


def _print(hang: Hang) -> None:
    print(encodable(f"BarrierTimeout: {hang.text}", sys.stderr), file=sys.stderr, flush=True)


@atexit.register
def _print_at_exit() -> None:
    """A kernel keeps its time-outs after its `with` block, when nobody is there to raise."""
    hang = take_hang()
    if hang is not None:
        _print(hang)


def _exit_at_once() -> None:
    """End the process. The usual way to end would wait for the kernel that hangs."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


def _launch_trap(board: CardBoard, really: bool) -> None:
    """Launch one thread, which traps if `really` is true."""
    argument = np.array([really], np.uint32)
    pointers = np.array([argument.ctypes.data], np.uint64)
    grid = block = (1, 1, 1)
    shared_bytes = 0
    with board.current():
        configuration = (*grid, *block, shared_bytes, board.stream.handle)
        driver.call("cuLaunchKernel", _trap(board), *configuration, pointers.ctypes.data, 0)


@cache
def _trap(board: CardBoard) -> Any:
    with board.current():
        module = driver.call("cuModuleLoadData", _TRAP)
        return driver.call("cuModuleGetFunction", module, b"cute_utils_stop")


@cache
def _prepare_trap(board: CardBoard) -> None:
    """The driver cannot load a kernel while another hangs, so this one is run once beforehand."""
    _launch_trap(board, really=False)


def _ends_within(board: CardBoard, seconds: float) -> bool:
    """Whether a trap ends the GPU's work in this time."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(_SHORTEST_PAUSE)
        with board.current():
            (status,) = driver.api().cuStreamQuery(board.stream.handle)
        if status.name not in ("CUDA_SUCCESS", "CUDA_ERROR_NOT_READY"):
            return True
    return False


def _stop(board: CardBoard, overdue: dict[int, Any]) -> bool:
    """Report a hang and end it. The answer is False if there is none after all.

    `overdue` has each overdue seat as it was last seen, by its number.
    """
    # Warps that are stuck on mbarriers answer the alarm with a fuller report, and trap.
    board.write(boards.HANGS + breadcrumbs.ALARM, np.ones(1, np.uint32))
    if _ends_within(board, _TIME_TO_REPORT):
        return True
    hang_area = board.read(boards.HANGS, breadcrumbs.SIZE)
    if not hang_area[breadcrumbs.REPORTERS // 4] and reports.may_answer(hang_area):
        if _ends_within(board, _MORE_TIME_TO_REPORT):
            return True
        hang_area = board.read(boards.HANGS, breadcrumbs.SIZE)
    if hang_area[breadcrumbs.REPORTERS // 4]:
        return True
    seats = breadcrumbs.seats(hang_area)
    standing = [number for number, seat in overdue.items() if seats[number] == seat]
    hang = reports.read(hang_area, np.zeros(0, np.uint32), standing)
    if hang is None:  # they have all gone on, at the last moment
        board.write(boards.HANGS + breadcrumbs.ALARM, np.zeros(1, np.uint32))
        return False
    _found.append(hang)
    _launch_trap(board, really=True)
    if not _ends_within(board, _TIME_TO_STOP):
        # Another thread may have taken the hang meanwhile, and then the list stays empty.
        unstopped = hang._replace(text=f"{hang.text}\n{_UNSTOPPABLE}")
        _found[:] = [unstopped for _ in _found]
        atexit.register(_exit_at_once)
    return True


class HangWatch:
    """The watchdog of one record block. Of nested ones, only the innermost looks."""

    def __init__(self, timeout_ms: float) -> None:
        pause = timeout_ms / 1e3 / _LOOKS_PER_TIMEOUT
        self._pause = min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        # How many kernels the pass has seen in the record block, and how many waits it has timed.
        self._kernels = 0
        self._waits = 0
        #: When a whole report was first seen on the host.
        self._reported_at = math.inf
        self._scope = HANG_WATCH.scope(self)
        self._closed = threading.Event()

    def __enter__(self) -> HangWatch:
        for board in _prepared_boards():
            _clear_simulated(board)
        self._seats_before = {board: _seat_bytes(board) for board in _prepared_boards()}
        self._scope.open()
        for work in (self._watch, self._listen):
            threads.Background(work, "hangs").start()
        return self

    def traced(self, waits: int) -> None:
        """Count a kernel that the pass has seen, and its timed waits."""
        self._kernels += 1
        self._waits += waits
        board = _card()
        if board is not None:
            _prepare_trap(board)

    def _seconds_since_report(self) -> float:
        """For how long a whole report has been on the host. This makes no call to the driver."""
        board = _card()
        if _found or (board is not None and breadcrumbs.inboxes[board][breadcrumbs.COPIED // 4]):
            self._reported_at = min(self._reported_at, time.monotonic())
        return time.monotonic() - self._reported_at

    def check(self) -> None:
        """End the record block's wait for the GPU, if a report has been in for a while.

        The driver takes about a second over a trap, and with many processes on the GPU far longer.
        """
        if self._seconds_since_report() > _TIME_TO_RAISE:
            raise DriverError("The kernel has not ended yet.")

    def _listen(self) -> None:
        """Print a report that the program's own thread, waiting in the driver, cannot raise."""
        while not self._closed.wait(_LONGEST_PAUSE):
            if HANG_WATCH.get() is self and self._seconds_since_report() > _TIME_TO_PRINT:
                hang = _written_hang()
                if hang is not None:
                    _print(hang)
                    if ENDS_PROCESS_ON_HANG.get():
                        _exit_at_once()
                return

    def __exit__(self, *exception: object) -> None:
        self._scope.close()
        self._closed.set()

    def warnings(self) -> list[str]:
        """After the record block: a warning if no wait in it had a time-out."""
        if self._waits:
            return []
        try:
            # A kernel that an earlier record block has timed changes the seats when it runs.
            if any(_seat_bytes(board) != before for board, before in self._seats_before.items()):
                return []
        except DriverError:  # then the record block has worse to tell
            return []
        if self._kernels:
            why = "the kernels that were traced in it have none"
        else:
            why = (
                "no kernel was traced in it. One that was compiled before, or that a library keeps "
                "in a cache, has no time-outs: open the block before its first call"
            )
        return [f"This block timed no wait: {why}."]

    def _watch(self) -> None:
        # For each seat: what it held at the last look, and since when and for how many looks its
        # breadcrumb has stood.
        last = np.zeros(breadcrumbs.SEAT_COUNT, breadcrumbs.SEAT)
        since = np.zeros(breadcrumbs.SEAT_COUNT)
        looks = np.zeros(breadcrumbs.SEAT_COUNT, int)
        with contextlib.suppress(DriverError):  # a kernel has died: the record block will say why
            while not self._closed.wait(self._pause):
                board = _card()
                if board is None or HANG_WATCH.get() is not self:
                    continue
                seats = breadcrumbs.seats(board.read(boards.HANGS, breadcrumbs.SIZE))
                now = time.monotonic()
                standing = (seats == last) & (seats["breadcrumb"] != 0) & (seats["lanes"] != 0)
                last = seats
                since = np.where(standing, since, now)
                looks = np.where(standing, looks + 1, 0)
                overdue = {}
                for number in np.flatnonzero(looks >= _LEAST_LOOKS).tolist():
                    wait = reports.wait_at(seats[number])
                    if wait is not None and (now - since[number]) * 1e3 >= wait.timeout_ms:
                        overdue[number] = seats[number]
                if overdue and _stop(board, overdue):
                    return


def _seat_bytes(board: Board) -> bytes:
    return breadcrumbs.seats(board.read(boards.HANGS, breadcrumbs.SIZE)).tobytes()
