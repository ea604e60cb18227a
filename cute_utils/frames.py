"""Which of Python's frames run the user's code."""

import sys
import threading
import traceback
from types import FrameType

_LIBRARIES = frozenset(("cute_utils", "cutlass", "contextlib", "typing_extensions", "warnings"))
_HELPERS = frozenset(("torch", "numpy", "copy", "ctypes"))
_NOT_CALLERS = _HELPERS | sys.stdlib_module_names


def is_users(frame: FrameType) -> bool:
    """Whether a frame is outside this library, the DSL and the wrappers that they use."""
    # A docstring's example runs in its module's globals, but is the user's code.
    return _package(frame) not in _LIBRARIES or frame.f_code.co_filename.startswith("<doctest")


def is_ours(frame: FrameType) -> bool:
    """Whether a frame runs this library's code."""
    return _package(frame) == "cute_utils" and not is_users(frame)


def users_line(start: FrameType | None = None) -> tuple[str, int]:
    """The file and the line of the innermost call that is the user's, and not PyTorch's or NumPy's.

    The search goes outwards from `start`, or else from the caller. A thread that C++ has started,
    as autograd's are, has no such call, and is taken to work for the main thread.
    """
    frame = start or sys._getframe(1)
    while frame.f_back is not None and not (is_users(frame) and _package(frame) not in _HELPERS):
        frame = frame.f_back
    main = threading.main_thread()
    if is_ours(frame) and threading.get_ident() != main.ident:
        in_main = sys._current_frames().get(main.ident or 0)
        if in_main is not None and start is None:
            return users_line(in_main)
    return frame.f_code.co_filename, frame.f_lineno


def users_stack() -> list[tuple[str, int]]:
    """The file and the line of each of the user's calls that is under way, innermost first.

    They end with the script, the notebook's cell or the test, and have nothing of what runs that.
    """
    lines = []
    for frame, line in traceback.walk_stack(sys._getframe(1)):
        package = _package(frame)
        if is_users(frame) and package not in _NOT_CALLERS:
            if package == "_pytest":
                break
            lines.append((frame.f_code.co_filename, line))
            if frame.f_code.co_name == "<module>":
                break
    return lines


def _package(frame: FrameType) -> str:
    name: str = frame.f_globals.get("__name__", "")
    return name.partition(".")[0]
