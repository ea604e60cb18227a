"""`any_shape`: a launcher that takes arrays of any extents, and is compiled once for them all."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from cute_utils.options import whole_number
from cute_utils.testing.deadlines import outside_the_deadline


def any_shape(launcher: Callable[..., Any], *, alignment: int | None = None) -> Callable[..., None]:
    """Make a `@cute.jit` launcher take NumPy arrays or PyTorch tensors, with staged extents.

    It is compiled once for each set of element types, ranks and contiguous modes, and for each
    value of a `Constexpr` parameter. Its time does not count against Hypothesis's deadline.

    Tensors in the host's memory run on the simulator. If no `cu.simulate` or `cu.check` is open,
    and the pytest plugin is off, each call is checked by itself and may raise `cu.CheckError`.

    Args:
        launcher: A function, or an object whose `__call__` is one. It gets a `cute.Tensor` for each
            array among its arguments, in tuples and lists too.
        alignment: A promise that each row of each tensor starts at a multiple of this many bytes.
            TMA and vector copies need 16. By default it is the size of an element.

    Returns:
        A function with the launcher's parameters. It raises `ValueError` for a tensor that breaks
        the promise of alignment.

    Raises:
        TypeError: `launcher` cannot be called, or `alignment` is no integer.
        ValueError: `alignment` is no power of 2.

    >>> @cute.kernel
    ... def double(a):
    ...     a[cu.block_index()] *= 2
    >>> @cute.jit
    ... def launch(a):
    ...     double(a).launch(grid=(a.shape[0], 1, 1), block=(1, 1, 1))
    >>> run = cu.testing.any_shape(launch)
    >>> a = np.arange(5, dtype=np.int32)
    >>> run(a), run(a[:2]), a.tolist()
    (None, None, [0, 4, 4, 6, 8])
    """
    if not callable(launcher):
        raise TypeError(f"any_shape takes a @cute.jit function; got {type(launcher).__name__}.")
    promised = 1 if alignment is None else whole_number("alignment", alignment, 1)
    if promised & (promised - 1):
        raise ValueError(f"alignment must be a power of 2; got {promised}.")
    compiled: dict[Hashable, Any] = {}

    def launch(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        with outside_the_deadline():
            from cute_utils.testing.staged_calls import StagedCall

            StagedCall(launcher, args, kwargs, promised).run(compiled)

    return launch
