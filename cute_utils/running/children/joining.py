"""In a child of a check: the `with` block that checks its launches, from import to exit."""

from __future__ import annotations

import atexit
import contextlib
import sys
import threading
import time
import traceback
from types import FrameType
from typing import Any

from cute_utils.frames import is_users
from cute_utils.running.children import inheritance

#: How long a thread that nobody joined is given to reach its launch, as the process exits.
_GRACE_SECONDS = 1.0

_blocks = contextlib.ExitStack()
_has_joined = False


def join() -> None:
    """Open the `with` block, unless that has been done."""
    global _has_joined
    if _has_joined:
        return
    _has_joined = True
    from cute_utils.launches import hardware, pytorch
    from cute_utils.running.checking import InheritedCheck
    from cute_utils.running.children.journals import Journal

    if not (journals := Journal.inherited()):
        return
    check = InheritedCheck(journals)
    _blocks.enter_context(check)
    for journal in journals:
        if journal.settings.requests:
            from cute_utils.running.visiting import InheritedVisitors

            visitors = InheritedVisitors(journal)
            check.listeners = [visitors, *check.listeners]
            atexit.register(visitors.tell)
    if any(journal.settings.covers_process for journal in journals) and not hardware.has_gpu():
        _blocks.enter_context(pytorch.cuda_on_cpu())
    _report_uncaught_errors()
    threading._register_atexit(_let_threads_go_on_compiling)  # type: ignore[attr-defined]
    atexit.register(_let_daemon_threads_finish)


def _report_uncaught_errors() -> None:
    """A thread that dies leaves its process's status as it is, and its launches are never made."""
    stock = threading.excepthook

    def hook(ending: Any) -> None:
        if not issubclass(ending.exc_type, SystemExit):
            name = ending.exc_type.__name__
            inheritance.report_unchecked(f"whatever follows the {name} that ended a thread.")
        stock(ending)

    threading.excepthook = hook


def _let_threads_go_on_compiling() -> None:
    """The DSL's first compile hashes its own files in a pool, which ends with the main thread."""
    from cute_utils.launches import turns
    from cute_utils.lowering.dsl import patches

    if _threads_of_the_program():
        front_end = patches.front_ends()[0]
        with turns.tracing():  # or another thread may still be hashing when this one is done
            front_end.get_version()


def _let_daemon_threads_finish() -> None:
    """Python kills these threads as it exits. On a card their kernels would have been launched."""
    from cute_utils.launches import turns

    deadline = time.monotonic() + _GRACE_SECONDS
    for thread in _threads_of_the_program():
        thread.join(max(deadline - time.monotonic(), 0))
    turns.wait_for_calls()


def _threads_of_the_program() -> list[threading.Thread]:
    """The other threads, less the idle daemon threads that libraries keep."""
    frames = sys._current_frames()
    others = (each for each in threading.enumerate() if each is not threading.current_thread())
    return [
        thread
        for thread in others
        if not thread.daemon or _may_run_the_programs_code(frames.get(thread.ident or 0))
    ]


def _may_run_the_programs_code(frame: FrameType | None) -> bool:
    frames = [each for each, _ in traceback.walk_stack(frame)] if frame else []
    functions = [each.f_code.co_name for each in frames]
    if "_bootstrap_inner" in functions and "run" not in functions[1:]:  # it is only starting
        return True
    installed = (sys.prefix, sys.base_prefix)
    return any(is_users(f) and not f.f_code.co_filename.startswith(installed) for f in frames)
