"""Run work in another thread, also in an exit handler, where Python 3.12 starts none."""

import contextlib
import queue
import threading
from collections.abc import Callable

Work = Callable[[], None]


class _Spare(threading.Thread):
    """A thread that is started before exit. It does the work that it is given, one at a time."""

    def __init__(self) -> None:
        super().__init__(name="cute_utils spare", daemon=True)
        self.works: queue.SimpleQueue[Work] = queue.SimpleQueue()

    def run(self) -> None:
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
        threading.Thread(target=work, name="cute_utils wait", daemon=True).start()
    except RuntimeError:
        if _spare.is_alive():
            _spare.works.put(work)
        else:
            work()
