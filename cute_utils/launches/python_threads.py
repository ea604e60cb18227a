"""The order among the program's Python threads, as a vector clock for each.

A thread's clock counts, for each thread, the pieces of work that it is known to have submitted.
Clocks pass from one thread to another through `Thread.start` and `join`, an executor's `submit`,
a `queue.SimpleQueue` and any `threading.Condition`. Other queues, events, semaphores, barriers,
futures and pools are made of those. A bare lock is written in C, and is not seen.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any
from weakref import WeakKeyDictionary

from cute_utils.host.work import Clock, joined
from cute_utils.launches.patching import set_attributes
from cute_utils.scopes import WhileAnyIsOpen

_numbers = itertools.count()


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.number = next(_numbers)
        #: It is replaced and not changed, since others keep it.
        self.clock: Clock = {}


_this = _ThisThread()
#: The clock that was last left with each thread, and with each lock of a `Condition`.
_left = WeakKeyDictionary[object, Clock]()


def _exchange(place: object) -> None:
    """Learn what was left at a place, and leave there all that this thread knows."""
    if clock := joined(_this.clock, _left.get(place, {})):
        _this.clock = _left[place] = clock


def _learn(clock: Clock) -> None:
    """Learn what a clock has, and leave that for whoever joins this thread."""
    _this.clock = joined(_this.clock, clock)
    _exchange(threading.current_thread())


def submit() -> tuple[int, Clock] | None:
    """Count a piece of this thread's work. Gives the thread's number and its clock.

    It gives None in a thread that C++ has started, as autograd's are, whose waits are not seen.
    """
    thread = threading.current_thread()
    if isinstance(thread, threading._DummyThread):
        return None
    _this.clock = _this.clock | {_this.number: _this.clock.get(_this.number, 0) + 1}
    _exchange(thread)
    return _this.number, _this.clock


def _start(stock: Any, thread: threading.Thread) -> None:
    _exchange(threading.current_thread())
    _exchange(thread)
    stock(thread)


def _join(stock: Any, thread: threading.Thread, *args: Any, **kwargs: Any) -> None:
    stock(thread, *args, **kwargs)
    if not thread.is_alive():
        _learn(_left.get(thread, {}))


def _enter(stock: Any, condition: Any) -> Any:
    result = stock(condition)
    _exchange(condition._lock)
    return result


def _while_held(stock: Any, condition: Any, *args: Any, **kwargs: Any) -> Any:
    """For a method that is called with the lock held, and returns with it held."""
    _exchange(condition._lock)
    result = stock(condition, *args, **kwargs)
    _exchange(condition._lock)
    return result


def _exit(stock: Any, condition: Any, *exception: object) -> Any:
    _exchange(condition._lock)
    return stock(condition, *exception)


def _submit(stock: Any, executor: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    _exchange(threading.current_thread())
    return stock(executor, functools.partial(_call_after, _this.clock, function), *args, **kwargs)


def _call_after(clock: Clock, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    _this.clock = joined(_this.clock, clock)
    return function(*args, **kwargs)


class _QueueType(type):
    def __instancecheck__(cls, value: object) -> bool:
        """A stock queue, which was made before the check, is still a `queue.SimpleQueue`."""
        return type.__instancecheck__(SimpleQueue if cls is _SimpleQueue else cls, value)


class _SimpleQueue(SimpleQueue[Any], metaclass=_QueueType):
    """Stands in for a class that is written in C, and so cannot be patched.

    Each item travels with its sender's clock. So `put` takes no lock and changes nothing of ours,
    and may still be called from a finaliser or a signal's handler.
    """

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        super().put((item, _this.clock))

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        item, clock = super().get(block, timeout)
        _learn(clock)
        return item

    def put_nowait(self, item: Any) -> None:
        _SimpleQueue.put(self, item)

    def get_nowait(self) -> Any:
        return _SimpleQueue.get(self, block=False)


_OURS: dict[type, dict[str, Callable[..., Any]]] = {
    threading.Thread: {"start": _start, "join": _join},
    threading.Condition: {
        "__enter__": _enter,
        "__exit__": _exit,
        "wait": _while_held,
        "notify": _while_held,
    },
    ThreadPoolExecutor: {"submit": _submit},
}


def _follow(undo: contextlib.ExitStack) -> None:
    set_attributes(queue, {"SimpleQueue": _SimpleQueue}, undo)
    for kind, functions in _OURS.items():
        for name, ours in functions.items():
            method = functools.partialmethod(_as_method, ours, getattr(kind, name))
            set_attributes(kind, {name: method}, undo)


def _as_method(owner: object, ours: Any, stock: Any, /, *args: Any, **kwargs: Any) -> Any:
    return ours(stock, owner, *args, **kwargs)


#: A `with` block in which clocks are passed on, in every thread.
following = WhileAnyIsOpen(_follow)
