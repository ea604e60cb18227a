"""The scalar types as NumPy knows them, and the values at which each goes wrong."""

import cutlass
import ml_dtypes
import numpy as np

INTEGERS = ["Int32", "Uint32", "Int64", "Uint64"]
FLOATS = ["Float16", "BFloat16", "Float32", "Float64"]
SHUFFLED = ["Int16", "Uint16", *INTEGERS, *FLOATS]
ATOMICS = {
    "add": INTEGERS + FLOATS,
    "sub": INTEGERS + FLOATS,
    "exch": [*INTEGERS, "Float32", "Float64"],
    "inc": ["Uint32"],
    "dec": ["Uint32"],
    "cas": ["Int16", "Uint16", *INTEGERS],
    **dict.fromkeys(["min", "max", "and", "or", "xor"], INTEGERS),
}


def types(name):
    """The DSL's type of that name, and NumPy's."""
    numpy_type = ml_dtypes.bfloat16 if name == "BFloat16" else name.lower()
    return getattr(cutlass, name), np.dtype(numpy_type)


def bits(array):
    """The array as unsigned integers: the form in which every type can be passed to a kernel."""
    return array.view(f"u{array.itemsize}")


def edges(name):
    dtype = types(name)[1]
    if name in FLOATS:
        info = ml_dtypes.finfo(dtype)
        values = [0.0, -0.0, 1, -1, 0.1, info.max, info.min, info.tiny, np.inf, -np.inf, np.nan]
        return np.array([float(value) for value in values]).astype(dtype)
    width = 8 * dtype.itemsize
    top, half = 1 << width - 1, 1 << width // 2
    patterns = [0, 1, 2, half - 1, half, top - 1, top, top + 1, 2 * top - 2, 2 * top - 1]
    return np.array(patterns, f"u{dtype.itemsize}").view(dtype)


def canonical(array):
    """The array's bits, with all NaNs made one."""
    with np.errstate(invalid="ignore"):
        return np.where(array != array, np.iinfo(bits(array).dtype).max, bits(array))
