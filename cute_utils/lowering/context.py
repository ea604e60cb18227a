"""Where the caller is: in plain Python, in a host `@cute.jit` function, or in a kernel."""

from typing import Any

from cutlass._mlir import ir

_KERNELS = ("gpu.module", "gpu.func", "cuda.kernel")


def is_tracing() -> bool:
    """Whether the DSL is building a function, so that ops can be emitted."""
    if ir.Context.current is None:
        return False
    try:
        return ir.InsertionPoint.current is not None
    except ValueError:
        return False


def enclosing_kernel() -> Any:
    """The op of the kernel that is being traced, or None."""
    op = ir.InsertionPoint.current.block.owner.operation if is_tracing() else None
    while op is not None and op.name not in _KERNELS:
        op = op.parent
    return op


def in_kernel() -> bool:
    """Whether the code being traced will run on the device."""
    return enclosing_kernel() is not None
