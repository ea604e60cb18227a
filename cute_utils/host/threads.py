"""Our own threads: ones that watch a running kernel, and ones that wait for it.

A kernel may be waiting for such a thread, so the thread must never wait for the kernel by chance.
But the garbage collector runs finalizers in whichever thread sets it off, and one that unloads a
kernel or frees GPU memory waits for the GPU. So in our threads it finds nothing to collect.
"""

import contextlib
import gc
import queue
import threading
from collections.abc import Callable

Work = Callable[[], None]

_this_thread = threading.local()


def _hide_garbage(phase: str, _details: object) -> None:
    # This also thaws what the program has frozen, which costs it only time. To hold the objects
    # of `gc.get_objects` instead would break a tuple that another thread is building.
    if getattr(_this_thread, "is_ours", False):
        (gc.freeze if phase == "start" else gc.unfreeze)()


class Background(threading.Thread):
    """A thread of ours, which does not keep the process alive."""

    def __init__(self, work: Work, purpose: str) -> None:
        super().__init__(target=work, name=f"cute_utils {purpose}", daemon=True)

    def start(self) -> None:
        if _hide_garbage not in gc.callbacks:
            gc.callbacks.append(_hide_garbage)
        super().start()

    def run(self) -> None:
        _this_thread.is_ours = True
        super().run()


class _Spare(Background):
    """Is started before exit, when Python 3.12 starts no thread. It does one work at a time."""

    def __init__(self) -> None:
        super().__init__(self._serve, "spare")
        self.works: queue.SimpleQueue[Work] = queue.SimpleQueue()

    def _serve(self) -> None:
        while True:
            self.works.get()()


_spare = _Spare()


def keep_a_spare() -> None:
    """Start the spare thread unless it is running. A fork leaves the child without it."""
    global _spare
    if not _spare.is_alive():
        _spare = spare = _Spare()
        with contextlib.suppress(RuntimeError):  # Python 3.12 is already exiting
            spare.start()


def start(work: Work) -> None:
    """Begin `work` in a new thread, or else in the spare one. With neither, do it in this one."""
    keep_a_spare()
    try:
        Background(work, "wait").start()
    except RuntimeError:
        if _spare.is_alive():
            _spare.works.put(work)
        else:
            work()
