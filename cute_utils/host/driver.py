"""The few calls that the debugging tools make to the CUDA driver."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from cute_utils.errors import CuteUtilsError
from cute_utils.host import threads
from cute_utils.host.environment import environment_count

_POLL_SECONDS = 0.05

#: Set once the user has given up on a kernel, so that nothing waits for it again at exit.
given_up = threading.Event()


class DriverError(CuteUtilsError, RuntimeError):
    """A call to the CUDA driver failed."""


def api() -> Any:
    from cuda.bindings import driver

    return driver


def call(name: str, *args: object) -> Any:
    """Call the driver and give its result."""
    function = inspect.unwrap(getattr(api(), name))  # past the stand-in that a script may be given
    error, *results = function(*args)
    if error:
        raise DriverError(f"{name} failed with {error.name}.")
    return results[0] if results else None


def is_started() -> bool:
    """Whether CUDA has been started on a real GPU. Until then no memory is a GPU's."""
    try:
        return bool(call("cuDeviceGetCount"))
    except (ImportError, RuntimeError):
        return False


def current_context() -> Any:
    """This thread's CUDA context, or None without one or without a driver."""
    try:
        context = call("cuCtxGetCurrent")
    except (ImportError, RuntimeError):
        return None
    return context if int(context) else None


def context_for_kernels() -> Any:
    """This thread's context, or with none yet that of torchrun's local rank or of GPU 0.

    It is None on a machine with no GPU, where kernels are only compiled.
    """
    context = current_context()
    if context is None:
        with contextlib.suppress(ImportError, RuntimeError):
            call("cuInit", 0)
            device = environment_count("LOCAL_RANK", 0) % call("cuDeviceGetCount")
            context = call("cuDevicePrimaryCtxRetain", device)
    if context is not None:
        threads.keep_a_spare()  # exit handlers will wait for these kernels
    return context


@contextlib.contextmanager
def using(context: Any) -> Iterator[None]:
    """Make a context this thread's for the length of a `with` block."""
    call("cuCtxPushCurrent", context)
    try:
        yield
    finally:
        api().cuCtxPopCurrent()


@contextlib.contextmanager
def beside_captures(context: Any) -> Iterator[None]:
    """Like `using`, and this thread may call the driver even while a graph is being captured."""
    relaxed = api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    mode = api().cuThreadExchangeStreamCaptureMode(relaxed)[1]  # None after a fault
    try:
        with using(context):
            yield
    finally:
        if mode is not None:
            api().cuThreadExchangeStreamCaptureMode(mode)


def interruptibly(work: Callable[[], object], checks: Iterable[Callable[[], object]] = ()) -> None:
    """Do `work`, which may block in the driver, where Python cannot see Ctrl-C.

    Another thread does it. This one calls `checks` meanwhile, and any of them may raise.
    """
    done, errors = threading.Event(), []

    def run() -> None:
        try:
            work()
        except Exception as error:
            errors.append(error)
        finally:
            done.set()

    threads.start(run)
    try:
        while not done.wait(_POLL_SECONDS):
            for check in checks:
                check()
    except BaseException:
        given_up.set()
        raise
    if errors:
        raise errors[0]


def synchronize(context: Any = None, checks: Iterable[Callable[[], object]] = ()) -> None:
    """Wait for a context, by default this thread's if it has one. That delivers printf's buffer."""
    chosen = current_context() if context is None else context

    def wait() -> None:
        with using(chosen):
            call("cuCtxSynchronize")

    if chosen is not None:
        interruptibly(wait, checks)
        given_up.clear()


def synchronize_at_exit() -> None:
    """Wait for this thread's GPU, unless that has been given up."""
    if not given_up.is_set():
        synchronize()
