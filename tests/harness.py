"""Run a function of tensors in a host `@cute.jit` function or a kernel, and collect its lines."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import cutlass
import cutlass.cute as cute
import ml_dtypes
import numpy as np
from cutlass.cute.runtime import from_dlpack, make_fake_compact_tensor

import cute_utils as cu
from cute_utils.lowering import DSL_VERSION
from cute_utils.testing import capture_output, compile_to_ptx
from examples.device_arrays import DeviceArray, hopper

ROOT = Path(__file__).parent.parent
PREFIX = re.compile(r"\S+:\d+ \[(?:host|B\((\d+),(\d+),(\d+)\) WG(\d+) W(\d+) T(\d+))\] ")

_NUMPY_NAMES = {
    "Int4": "int4", "Int8": "int8", "Uint8": "uint8", "Int16": "int16", "Uint16": "uint16",
    "Float16": "float16", "BFloat16": "bfloat16", "Float8E5M2": "float8_e5m2",
    "Float8E4M3": "float8_e4m3", "Float8E4M3FN": "float8_e4m3fn",
    "Float8E4M3B11FNUZ": "float8_e4m3b11fnuz", "Float8E8M0FNU": "float8_e8m0fnu",
    "FloatNV8E5M3FNU": "float8_e5m3fnu", "Float6E3M2FN": "float6_e3m2fn",
    "Float6E2M3FN": "float6_e2m3fn", "Float4E2M1FN": "float4_e2m1fn",
}  # fmt: skip
#: The DSL's types of 16 bits and fewer, with the NumPy type that is the oracle for each.
NARROW_TYPES = {
    name: np.dtype(getattr(ml_dtypes, numpy, numpy))
    for name, numpy in _NUMPY_NAMES.items()
    if hasattr(cutlass, name) and (hasattr(ml_dtypes, numpy) or hasattr(np, numpy))
}


def every_pattern(name):
    """Memory that holds each bit pattern of a type in turn, and the values that those are."""
    width = getattr(cutlass, name).width
    patterns = np.arange(2**width, dtype=f"u{-(-width // 8)}")
    values = patterns.view(NARROW_TYPES[name])
    dense = width == 4 or (width == 6 and DSL_VERSION >= (4, 9))
    if dense:
        bits = np.unpackbits(patterns[:, None], axis=1, bitorder="little")[:, :width]
        return np.packbits(bits.ravel(), bitorder="little"), values
    return patterns.view(np.uint8), values


def as_text(values):
    """Values as `%g` or `%d` writes them."""
    with np.errstate(invalid="ignore"):
        numbers = np.asarray(values).astype(np.float64).ravel().tolist()
    return [f"{n:.0f}" if "int" in values.dtype.name else f"{n:g}" for n in numbers]


def typed(tensor, name, layout):
    """The tensor's memory as elements of the DSL type `name`."""
    dtype = getattr(cutlass, name)
    result = cute.make_tensor(cute.recast_ptr(tensor.iterator, dtype=dtype), layout)
    # A pointer forgets that it is unsigned; a tensor can be told.
    return cute.recast_tensor(result, dtype) if name.startswith("Uint") else result


# The DSL takes no empty tuple as an argument, so `args` starts with a filler.
@cute.jit
def _host(body: cutlass.Constexpr, args):
    body(*args[1:])


@cute.kernel
def _kernel(body: cutlass.Constexpr, args):
    body(*args[1:])


@cute.jit
def _launch(body: cutlass.Constexpr, shape: cutlass.Constexpr, args):
    _kernel(body, args).launch(**dict(shape))


def run_host(body, *args):
    given = (from_dlpack(a, assumed_align=16) if isinstance(a, np.ndarray) else a for a in args)
    _host(body, (cutlass.Int32(0), *given))


def _launch_shape(grid, block, cluster=None, smem=None):
    dims = {"grid": grid, "block": block} | ({"cluster": cluster} if cluster else {})
    return (*((name, (*cu.wrap(dim), 1, 1)[:3]) for name, dim in dims.items()), ("smem", smem))


def run_kernel(body, *args, grid=1, block=1, cluster=None, smem=None):
    """Launch `body` on the card or else the simulator, and give what each array then holds."""
    given = [DeviceArray(a) if isinstance(a, np.ndarray) else a for a in args]
    tensors = tuple(a.tensor if isinstance(a, DeviceArray) else a for a in given)
    with hopper():
        _launch(body, _launch_shape(grid, block, cluster, smem), (cutlass.Int32(0), *tensors))
    return [a.numpy() for a in given if isinstance(a, DeviceArray)]


def kernel_ptx(body, shape=(64, 64), dtype=cutlass.Float32):
    """The PTX of a kernel that calls `body` with one tensor in global memory."""
    tensor = make_fake_compact_tensor(dtype, shape, assumed_align=16)
    return compile_to_ptx(_launch, body, _launch_shape(2, 128), (cutlass.Int32(0), tensor))


def printed(run, *args, **options):
    with capture_output() as output:
        run(*args, **options)
    return output.lines


def recorded(run, *args, **options):
    with cu.record() as log:
        run(*args, **options)
    return log


def without_prefix(lines):
    assert all(PREFIX.match(line) for line in lines), lines
    return [PREFIX.sub("", line, count=1) for line in lines]


def lines_of(body, *args, run=run_host):
    """What `body` prints, less the prefixes. Both sinks must give it."""
    lines = printed(run, body, *args)
    assert str(recorded(run, body, *args)).splitlines() == lines
    return without_prefix(lines)


def cells(lines):
    """The cells of the numbered rows among these lines."""
    rows = (re.match(r" *-?\d+ \|(.*?)(?: \.\.\.)?$", line) for line in lines)
    return [row[1].split() for row in rows if row]


def _environment(changes):
    path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    return os.environ | {"PYTHONPATH": path} | changes


def run_python(*arguments, cwd=ROOT, timeout=120, **environment):
    """Run Python in a process of its own, with this checkout on its path.

    If it runs out of time, the test's captured output shows where each of its threads stood.
    """
    command = [sys.executable, "-X", "faulthandler", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=cwd, env=_environment(environment), **pipes) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGABRT)
            print(*process.communicate(timeout=10))
            raise
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def _write_script(folder, text):
    head = "import cutlass, cutlass.cute as cute, numpy as np, cute_utils as cu\n"
    (folder / "script.py").write_text(head + textwrap.dedent(text))
    return "script.py"


def run_script(folder, text, **options):
    """Run a script in a process of its own, with the usual imports."""
    return run_python(_write_script(folder, text), cwd=folder, **options)


def start_script(folder, text, **options):
    """The process of such a script, which is still running."""
    command = [sys.executable, _write_script(folder, text)]
    return subprocess.Popen(command, cwd=folder, env=_environment({}), text=True, **options)
