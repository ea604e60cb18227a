"""See which instructions a few lines of device code become, with no GPU."""

import re
from collections.abc import Callable
from typing import Any

from cute_utils.testing.ptx import compile_to_ptx, instructions


def opcodes(body: Callable[..., object], *args: object, match: str = "") -> list[str]:
    """The opcodes of a kernel that calls `body(*args)`: those in which the regex `match` is found.

    >>> opcodes(cute.arch.sync_threads)
    ['bar.sync', 'ret']
    """
    import cute_utils.lowering  # noqa: F401, I001  (says what to install)
    import cutlass.cute as cute

    def kernel(values: Any) -> None:
        body(*(values or ()))

    def launch(values: Any) -> None:
        cute.kernel(preprocess=False)(kernel)(values).launch(grid=(1, 1, 1), block=(128, 1, 1))

    ptx = compile_to_ptx(cute.jit(preprocess=False)(launch), args or None)  # the DSL warns of ()
    names = (re.sub(r"^@\S+ ", "", line).split()[0] for line in instructions(ptx))
    return [name for name in names if re.search(match, name)]
