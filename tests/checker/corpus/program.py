"""A program of the corpus is one kernel, which is right until a bug is switched on by name.

A comment such as `# race: no_barrier` plants the bug `no_barrier`: with `bug="no_barrier"`, a
finding of that kind must name that line. `# barrier or hang: ...` allows either kind. A
comment on a line of its own marks the next line of code.
"""

import inspect
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import cutlass
import cutlass.cute as cute
import numpy as np
from cutlass.cute.runtime import from_dlpack

from cute_utils.checker.findings import KINDS

_KIND = f"(?:{'|'.join(KINDS)})"
_MARK = re.compile(rf"(?:#|;) ({_KIND}(?: or {_KIND})?): (\w+(?:, \w+)*)")


@dataclass
class Bug:
    name: str
    kinds: list
    program: "Program"
    #: (file, line) pairs.
    places: list = field(default_factory=list)


@cute.jit
def _launch(program: cutlass.Constexpr, a, out, bug: cutlass.Constexpr):
    program.kernel(*program.prepare(a, out), bug).launch(
        grid=(program.grid, 1, 1),
        block=(program.block, 1, 1),
        cluster=(program.cluster, 1, 1) if program.cluster else None,
        min_blocks_per_mp=program.resident,
    )


@dataclass(frozen=True, eq=False)
class Program:
    """`kernel(a, out, bug)`, its input, and what NumPy expects in `out`, which starts at 0."""

    kernel: Callable
    make_input: Callable
    expect: Callable
    block: int = 64
    grid: int = 1
    cluster: int | None = None
    #: What the host function makes of `a` and `out`, such as TMA atoms, for the kernel.
    prepare: Callable = lambda a, out: (a, out)
    #: The blocks that a multiprocessor is to hold, or 0 to leave that to the compiler.
    resident: int = 0
    arch: str | None = None

    @property
    def name(self):
        return self.kernel.__name__

    def bugs(self):
        found, function = {}, inspect.unwrap(self.kernel)
        lines, first = inspect.getsourcelines(function)
        marks = []
        for number, line in enumerate(lines, first):
            marks += _MARK.findall(line)
            while marks and not line.lstrip().startswith("#"):
                kinds, names = marks.pop(0)
                for name in names.split(", "):
                    bug = found.setdefault(name, Bug(name, kinds.split(" or "), self))
                    bug.places.append((inspect.getsourcefile(function), number))
        return list(found.values())

    def arrays(self):
        """The input, an output of zeros, and what a right run leaves there."""
        a = self.make_input()
        expected = np.ascontiguousarray(self.expect(a))
        return a, aligned(expected.shape, expected.dtype), expected

    def compile(self, a, out, bug=""):
        """A function that launches it on these NumPy arrays, or on others that have DLPack."""
        tensors = from_dlpack(a, assumed_align=16), from_dlpack(out, assumed_align=16)
        return partial(cute.compile(_launch, self, *tensors, bug), *tensors)


@cute.jit
def _launch_switched(program: cutlass.Constexpr, a, out, bug: cutlass.Int32):
    program.kernel(a, out, bug).launch(
        grid=(program.grid, 1, 1),
        block=(program.block, 1, 1),
        cluster=(program.cluster, 1, 1) if program.cluster else None,
    )


def switch(name):
    """The number by which a `SwitchedProgram` knows a bug."""
    return zlib.crc32(name.encode()) >> 1


class SwitchedProgram(Program):
    """Its kernel tests `bug == switch(name)` as it runs, so all its bugs share one compile."""

    def compile(self, a, out, bug=""):
        tensors = from_dlpack(a, assumed_align=16), from_dlpack(out, assumed_align=16)
        if self not in _COMPILED:
            _COMPILED[self] = cute.compile(_launch_switched, self, *tensors, cutlass.Int32(0))
        return partial(_COMPILED[self], *tensors, cutlass.Int32(switch(bug)))


_COMPILED = {}


def aligned(shape, dtype):
    """Zeros, at an address as aligned as the card's allocations are."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    spare = np.zeros(size + 256, np.uint8)
    return spare[-spare.ctypes.data % 256 :][:size].view(dtype).reshape(shape)


def numbers(*shape, dtype=np.float32, below=100):
    """A maker of whole numbers, whose sums are exact in any order."""

    def make():
        array = aligned(shape, dtype)
        array[...] = np.random.default_rng(0).integers(0, below, shape)
        return array

    return make


def shared(allocator, dtype, shape, alignment=16):
    """A tensor in shared memory whose first mode is the fastest."""
    return allocator.allocate_tensor(dtype, cute.make_layout(shape), alignment)
