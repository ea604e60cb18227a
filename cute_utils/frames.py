"""Which of Python's frames run the user's code."""

import sys
from types import FrameType

_LIBRARIES = frozenset(("cute_utils", "cutlass", "contextlib", "typing_extensions", "warnings"))
_HELPERS = frozenset(("torch", "numpy", "copy"))


def is_users(frame: FrameType) -> bool:
    """Whether a frame is outside this library, the DSL and the wrappers that they use."""
    # A docstring's example runs in its module's globals, but is the user's code.
    return _package(frame) not in _LIBRARIES or frame.f_code.co_filename.startswith("<doctest")


def users_line(start: FrameType | None = None) -> tuple[str, int]:
    """The file and the line of the innermost call that is the user's, and not PyTorch's or NumPy's.

    The search goes outwards from `start`, or else from the caller.
    """
    frame = start or sys._getframe(1)
    while frame.f_back is not None and not (is_users(frame) and _package(frame) not in _HELPERS):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _package(frame: FrameType) -> str:
    name: str = frame.f_globals.get("__name__", "")
    return name.partition(".")[0]
