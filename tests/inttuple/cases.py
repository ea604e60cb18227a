"""Calls of the tuple functions for the tests of every level, and ways to run them staged."""

import ast
import json
import random
import re
from pathlib import Path

import cutlass
import cutlass.cute as cute
import numpy as np
import pytest
from cutlass import Int32, Int64
from cutlass.cute.runtime import from_dlpack

from cute_utils import inttuple

SHARED = Path(__file__).parents[3] / "shared" / "cases"

# (function, arguments, result), each result worked out from the function's definition.
CALLS = [
    ("product", (((2, 4), 8),), 64),
    ("product", ((3, (-5, 7)),), -105),
    ("product", ((3, 0, 7),), 0),
    ("size", (((4, 8, 4), (2, 2, 16)),), 8192),
    ("product_each", (((4, 8), 3, (2, (5,))),), (32, 3, 10)),
    ("product_like", (((2, 4), (3, (5, 2))), (1, (1, 1))), (8, (3, 10))),
    ("inner_product", ((1, (2, -3)), (64, (8, 1))), 77),
    ("prefix_product", (((2, 3), (2, 1, 2), 5),), ((1, 2), (6, 12, 12), 24)),
    ("ceil_div", (4097, 128), 33),
    ("ceil_div", (2**31 - 1, 128), 2**24),
    ("ceil_div", ((0, -7), (4, 2)), (0, -3)),
    ("ceil_div", ((4097, (6, 5), (3, 2)), (128, 4)), (33, 8, (3, 2))),
    ("ceil_div", ((8, 4), 8), 4),
    ("ceil_div", ((25, 4), ((2, 3), 2)), (5, 2)),
    ("shape_div", ((4, 6, 8), 8), (1, 3, 8)),
    ("shape_div", (((2, 2, 16), 2, 1), 64), ((1, 1, 1), 2, 1)),
    ("shape_div", ((128, (4, 6)), (32, (8, 2))), (4, (1, 3))),
    ("shape_div", (24, (2, 3)), 4),
    ("elem_less", ((3, (1, 0)), (4, (2, 2))), True),
    ("elem_less", ((3, 8), (4, 8)), False),
    ("elem_less", (-1, 0), True),
    ("compatible", ((4, 6), ((2, 2), 6)), True),
    ("compatible", ((4, 6), ((2, 3), 6)), False),
    ("idx2crd", (13, ((2, 2), 8)), ((1, 0), 3)),
    ("idx2crd", (100, (4, 8)), (0, 25)),
    ("idx2crd", ((3, 5), ((2, 2), 8)), ((1, 1), 5)),
    ("idx2crd", (2**31 - 1, (7, 1, 2**30)), (1, 0, 306783378)),
    ("idx2crd", (5, (2, (), (4, 3))), (1, (), (2, 0))),
    ("crd2idx", ((1, 3), (4, 8)), 13),
    ("crd2idx", ((5, (1, 2)), ((2, 4), (3, 5))), 61),
    ("crd2idx", ((-1, 3), (4, 8), (8, 1)), -5),
    ("crd2idx", (13, ((2, 2), 8), ((1, 100), 10)), 31),
]

# The same, for results or operands past 32 bits.
WIDE_CALLS = [
    ("product", ((65536, 65536),), 2**32),
    ("product", ((3, (2**20, 2**20)),), 3 * 2**40),
    ("size", ((2**33, 5),), 5 * 2**33),
    ("product_each", (((2**31, 3), 2**40),), (3 * 2**31, 2**40)),
    ("inner_product", ((2**20, 3), (2**20, 2**35)), 2**40 + 3 * 2**35),
    ("prefix_product", ((2**20, 2**20, 3, 2),), (1, 2**20, 2**40, 3 * 2**40)),
    ("ceil_div", ((2**40 + 1, 5), (128, 2**33)), (2**33 + 1, 1)),
    ("shape_div", ((4, 2**40), 8), (1, 2**39)),
    ("shape_div", ((2**20, 2**20), 2**33), (1, 128)),
    ("elem_less", ((5, 2**32), (2**32, 2**32 + 1)), True),
    ("elem_less", ((2**32 + 1, 0), (5, 1)), False),
    ("compatible", (2**32, (65536, 65536)), True),
    ("idx2crd", (2**40 + 7, (4, 8)), (3, 2**38 + 1)),
    ("idx2crd", (2**40 + 2**32, (2**33, 256)), (2**32, 128)),
    ("idx2crd", (9, (2**33, 2)), (9, 0)),
    ("idx2crd", (70000, ((65536, 65536), 2)), ((4464, 1), 0)),
    ("crd2idx", (70000, ((65536, 65536), 2), ((1, 3), 5)), 4467),
    ("crd2idx", ((2**28, 0), (2**29, 8), (8, 1)), 2**31),
    ("crd2idx", ((5, 2**19), (2**20, 2**20)), 2**39 + 5),
    ("crd2idx", (2**35 + 1, (2, 2**40), (2**33, 1)), 2**33 + 2**34),
]


def _value(text):
    return ast.literal_eval(re.sub(r"(?<!\()\)", ",)", text).title())


def shared_cases(file):
    """The tuple cases of a file in the shared folder. A layout becomes a shape and a stride."""
    if not (SHARED / file).exists():
        pytest.skip(f"{file} is not beside the checkout")
    calls = []
    for case in map(json.loads, (SHARED / file).read_text().splitlines()):
        if case["op"] in inttuple.__all__:
            args = tuple(_value(part) for arg in case["args"] for part in arg.split(":"))
            args = args[:1] if case["op"] == "size" else args
            calls.append((case["op"], args, _value(case.get("expect", "None"))))
    return calls


def ours(name, *args):
    return getattr(inttuple, name)(*args)


def stock(name, *args):
    if name == "crd2idx" and len(args) == 3:
        args = (args[0], cute.make_layout(args[1], stride=args[2]))
    return getattr(cute, name)(*args)


def leaves(value):
    return [x for mode in value for x in leaves(mode)] if isinstance(value, tuple) else [value]


def map_leaves(f, value):
    return tuple(map_leaves(f, mode) for mode in value) if isinstance(value, tuple) else f(value)


def every(dtype):
    """Stage every leaf with this type."""
    return lambda leaf: dtype


def some(*dtypes, seed=0):
    """Stage each leaf with one of these types that can hold it. None keeps it static."""
    generator = random.Random(seed)

    def holds(dtype, leaf):
        if dtype is None:
            return True
        half = 2 ** (dtype.width - 1)
        return -half <= leaf < half if dtype.signed else 0 <= leaf < 2 * half

    return lambda leaf: generator.choice([d for d in dtypes if holds(d, leaf)])


class Batch:
    """Many calls in one trace, with leaves read from one tensor and results written to another."""

    def __init__(self, calls, choose, library=ours):
        self.calls, self.library = calls, library
        flat = leaves(tuple(call[1] for call in calls))
        self.types = [choose(leaf) for leaf in flat]
        self.inputs = np.array(flat, dtype=np.int64)
        self.outputs = np.zeros(len(flat) + len(calls), dtype=np.int64)

    def trace(self, inputs, outputs):
        types, slots = enumerate(self.types), iter(range(len(self.outputs)))

        def load(leaf):
            index, dtype = next(types)
            return leaf if dtype is None else dtype(inputs[index])

        def store(leaf):
            slot = next(slots)
            outputs[slot] = Int64(leaf)
            return slot

        self.slots = [
            map_leaves(store, self.library(name, *map_leaves(load, args)))
            for name, args, *_ in self.calls
        ]

    def results(self, outputs):
        return [map_leaves(lambda slot: int(outputs[slot]), slots) for slots in self.slots]

    def on_host(self):
        """The results of the calls in a host function."""
        _host(self.trace, from_dlpack(self.inputs), from_dlpack(self.outputs))
        return self.results(self.outputs)


@cute.jit
def _host(trace: cutlass.Constexpr, inputs, outputs):
    trace(inputs, outputs)


@cute.kernel
def _kernel(trace: cutlass.Constexpr, inputs, outputs):
    trace(inputs, outputs)


@cute.jit
def launch(trace: cutlass.Constexpr, inputs, outputs):
    _kernel(trace, inputs, outputs).launch(grid=(1, 1, 1), block=(1, 1, 1))


def wrong(calls, results):
    """The calls whose result is not the expected one, each with what it gave."""
    return [(*call, got) for call, got in zip(calls, results, strict=True) if got != call[2]]


ANY_TYPE = (None, Int32, Int64, cutlass.Int8, cutlass.Uint8, cutlass.Uint32, cutlass.Uint64)
WIDE_TYPES = (None, Int64, cutlass.Uint32, cutlass.Uint64)

# The host, the PTX and the GPU tests all take these.
KERNEL_BATCHES = {
    "Int32": lambda: Batch(CALLS, every(Int32)),
    "Int64": lambda: Batch(CALLS + WIDE_CALLS, every(Int64)),
    "static and Int32": lambda: Batch(CALLS * 2, some(None, Int32)),
    "any type": lambda: Batch(CALLS * 2, some(*ANY_TYPE)),
    "past 32 bits": lambda: Batch(WIDE_CALLS * 4, some(*WIDE_TYPES)),
}
