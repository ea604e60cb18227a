"""The checks that the builtins make when they are traced."""

from typing import Any

from cute_utils.errors import CuteUtilsError
from cute_utils.lowering.context import in_kernel


def require_kernel(function: str) -> None:
    """Refuse a call from plain Python or from host code."""
    if not in_kernel():
        raise CuteUtilsError(
            f"{function} was called outside a kernel. Call it in a @cute.kernel function, "
            "or in a @cute.jit function that a kernel calls."
        )


def require_type(function: str, what: str, dtype: object, allowed: tuple[Any, ...]) -> None:
    """Refuse a `dtype` that is not one of `allowed`."""
    if not any(dtype is each for each in allowed):
        names = ", ".join(each.__name__ for each in allowed)
        got = getattr(dtype, "__name__", repr(dtype))
        raise TypeError(f"{function}: {what} must be one of cutlass's {names}; got {got}.")
