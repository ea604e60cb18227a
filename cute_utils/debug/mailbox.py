"""How a kernel reports a failed run-time check without a call.

A printf, even one that never runs, serialises a kernel's WGMMAs and makes each launch slower. So
the first thread to fail stores a format and its numbers in a page of host memory. A thread of the
host prints them and empties the page, and the kernel then traps. The page lies at a fixed address,
so the kernel needs no parameter for it. The host function opens it before the kernel's first
launch. In a process that has no Python it stays closed, and the store itself faults.
"""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Iterable
from functools import cache

from cute_utils.debug.position import ThisThread
from cute_utils.gpus.annotations import failure_annotation
from cute_utils.host import driver, pages, threads, transfers
from cute_utils.host.simulated import IS_SIMULATING
from cute_utils.lowering.codegen import foreign, kernels, runtime
from cute_utils.lowering.codegen.memory import Address, c_string, module_zeros
from cute_utils.lowering.codegen.words import Word, loop, repeat_while, when, word
from cute_utils.lowering.dsl import modules
from cute_utils.lowering.dsl.context import enclosing_function
from cute_utils.passes.graph import launches_of
from cute_utils.sites.site import Field, Piece, Site

_ADDRESS, _BYTES = 0x3D20_0000_0000, 1 << 16
# Where each part starts: the format's length, which is stored last, the numbers and the format.
_LENGTH, _NUMBERS, _FORMAT = 0, 8, _BYTES // 2
_POLL_SECONDS = 0.1
_LONGEST_WAIT_NS = 2 * 10**9

_lock = threading.Lock()


def as_format(pieces: Iterable[Piece]) -> tuple[str, list[Word]]:
    """A line of integers as a format for `str.format`, and its staged values in 64 bits."""
    text, numbers = "", []
    for piece in pieces:
        if isinstance(piece, Field) and piece.is_staged:
            text += "{}"
            numbers.append(piece.bits.resize(64, signed=piece.type.signed))
        else:
            text += str(piece).replace("{", "{{").replace("}", "}}")
    return text, numbers


def post_and_stop(site: Site) -> None:
    """Build the code by which one of the threads that get here reports `site`, and all trap."""
    me = ThisThread()
    text, numbers = as_format([*site.prefix_pieces(me.block(), me.thread_index()), *site.pieces])
    runtime.annotate(failure_annotation(text), numbers)
    page = Address.at(_ADDRESS)
    state = module_zeros("mailbox_state", 8)
    arrivals, is_printed = state, state + 4
    is_first = arrivals.atomic_add(word(1, 32)) == 0
    for _ in when(is_first):
        _store(page, text, numbers)
    since = runtime.nanoseconds()

    def is_waiting() -> Word:
        runtime.pause()
        for _ in when(is_first):
            is_empty = (page + _LENGTH).load(32, volatile=True) == 0
            is_printed.store(is_empty.resize(32), volatile=True)
        has_time = runtime.nanoseconds() - since < _LONGEST_WAIT_NS
        result: Word = (is_printed.load(32, volatile=True) == 0) & has_time
        return result

    repeat_while(is_waiting)
    runtime.stop()


def _store(page: Address, text: str, numbers: list[Word]) -> None:
    for index, number in enumerate(numbers):
        (page + (_NUMBERS + 8 * index)).store(number, volatile=True)
    source = Address.at(c_string(text), 0)
    length = len(text.encode(errors="backslashreplace"))
    for index in loop(length):
        (page + _FORMAT + index).store((source + index).load(8), volatile=True)
    runtime.fence_system()
    (page + _LENGTH).store(word(length, 32), volatile=True)


def open_before_launches() -> None:
    """In a pass, build the host code that opens the mailbox for the kernel, unless it has that."""
    if kernels.next_number("mailbox"):
        return
    kernel = enclosing_function()
    for launch in launches_of(kernel.parent.parent, kernel):
        with modules.before(launch):
            is_open = module_zeros("mailbox_is_open", 8)
            for _ in when(is_open.load(64) == 0):
                is_open.store(foreign.call_python(__name__, "open_mailbox", word(0, 64)))


def open_mailbox(_: int) -> int:
    """Give the GPU the page, and start to watch it. The result is 0 if no GPU runs the launch."""
    context = None if IS_SIMULATING.get() else driver.context_for_kernels()
    if context is None:
        return 0
    with _lock, driver.beside_captures(context):
        _open()
    return 1


@cache
def _open() -> None:
    pages.map_at(_ADDRESS, _BYTES)
    transfers.pin(_ADDRESS, _BYTES)
    threads.Background(_watch, "mailbox").start()
    atexit.register(_deliver_at_exit)


def _watch() -> None:
    while True:
        time.sleep(_POLL_SECONDS)
        _deliver()


def _deliver_at_exit() -> None:
    try:
        driver.synchronize_at_exit()
    except driver.DriverError:
        _deliver()


def _deliver() -> None:
    """Print the line that is in the mailbox, if there is one, and empty it."""
    page = pages.bytes_at(_ADDRESS, _BYTES)
    length = page[_LENGTH:_NUMBERS].view("u4")[:1]
    if length[0]:
        with _lock:
            if length[0]:
                text = page[_FORMAT:][: length[0]].tobytes().decode(errors="replace")
                print(text.format(*page[_NUMBERS:_FORMAT].view("i8").tolist()), flush=True)
                length[0] = 0
