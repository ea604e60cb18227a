"""Which of Python's frames run the user's code."""

from types import FrameType

_LIBRARIES = frozenset(("cute_utils", "cutlass", "contextlib", "typing_extensions", "warnings"))


def is_users(frame: FrameType) -> bool:
    """Whether a frame is outside this library, the DSL and the wrappers that they use."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    # A docstring's example runs in its module's globals, but is the user's code.
    return package not in _LIBRARIES or frame.f_code.co_filename.startswith("<doctest")
