"""Prints whose text is known, to be checked on the host and on the GPU alike.

Each is a function of a runner. It makes its own inputs, and asserts on the lines of both sinks.
"""

import cutlass
import cutlass.cute as cute
import numpy as np
from cutlass import pipeline

import cute_utils as cu
from tests.harness import NARROW_TYPES, as_text, cells, every_pattern, lines_of, recorded, typed

ALL = {"max_rows": None, "max_cols": None}


def integers_are_read_by_their_own_type(run):
    def body(i8, u32, i64, u64, flag):
        cu.printf("{} {} {} {} {} {}", i8, u32, i64, u64, flag, 2**40)
        cu.printf("%d %d %d %d %u %i", i8, u32, i64, u64, i8, flag)
        cu.printf("{} {}", cutlass.Int4(i8), (cutlass.Int128(i64) << 64) - 1)

    values = [-1, 2**32 - 1, -(2**63), 2**64 - 1, True]
    types = cutlass.Int8, cutlass.Uint32, cutlass.Int64, cutlass.Uint64, cutlass.Boolean
    wide = "4294967295 -9223372036854775808 18446744073709551615"
    assert lines_of(body, *(t(v) for t, v in zip(types, values, strict=True)), run=run) == [
        f"-1 {wide} 1 1099511627776",
        f"-1 {wide} -1 1",
        f"-1 {2**127 - 1}",
    ]


def floats_never_read_as_zero(run):
    def body(single, double, tf32):
        for i in range(6):
            cu.printf("{} {} {:08.2f} %+.1e", single[i], double[i], single[i], double[i])
        cu.printf("{} {}", tf32, 1e-300)

    values = np.array([1e-8, -3.5, -0.0, 1e-45, -np.inf, -np.nan])
    assert lines_of(body, values.astype(np.float32), values, cutlass.TFloat32(1.5), run=run) == [
        "1e-08 1e-08 00000.00 +1.0e-08",
        "-3.5 -3.5 -0003.50 -3.5e+00",
        "-0 -0 -0000.00 -0.0e+00",
        "1.4013e-45 1e-45 00000.00 +1.0e-45",
        "-inf -inf     -inf -inf",
        "nan nan      nan +nan",
        "1.5 1e-300",
    ]


def narrow_scalars_print_by_value(run):
    names = [n for n in NARROW_TYPES if "Float" in n and getattr(cutlass, n).width >= 8]
    data = np.array([0x3C, 0xC2, 0x7E, 0x7F, 1, 0x80, 0, 0x80], np.uint8)

    def body(t):
        for name in names:
            cu.printf("{} {} {} {}", *(typed(t, name, 4)[i] for i in range(4)))

    expected = [" ".join(as_text(data.view(NARROW_TYPES[name])[:4])) for name in names]
    assert "1.5 -2.5 448 nan" in expected
    assert lines_of(body, data, run=run) == expected


def python_specs_mean_what_they_do_in_python(run):
    specs = ["04d", "<6", "+", "x", "#010b", "*^11,", "=+8", "#o", "_X", " 5", ".2f", "0<6"]
    values = [0, 7, -255, 1234567, -(2**31)]

    def body(t):
        for i in range(len(values)):
            cu.printf("|".join(f"{{0:{spec}}}" for spec in specs), t[i])

    expected = ["|".join(format(value, spec) for spec in specs) for value in values]
    assert lines_of(body, np.array(values, np.int32), run=run) == expected


def c_conversions_mean_what_they_do_in_c(run):
    def body(t):
        cu.printf(
            "%x|%#x|%5.3d|%-4d|%c%c|%lld|%s|%%\n", t[0], t[1], t[0], t[1], t[2], t[2], t[0], t[1]
        )

    expected = ["ffff|0| -001|0   |AA|-1|0|%"]
    assert lines_of(body, np.array([-1, 0, 65], np.int16), run=run) == expected


def structures_and_text(run):
    def body(n, x):
        layout = cute.make_layout((n, (2, 4)), stride=(1, (n, 64)))
        cu.printf("{} {} {} {}", layout, [n, (x, None)], "100%d {} %s", cu.Layout(4, 2))
        cu.printf("{}", cute.make_composed_layout(cute.make_swizzle(3, 4, 3), 0, layout))
        cu.printf("{}", cute.make_identity_layout((n, 8)))
        state = pipeline.make_pipeline_state(pipeline.PipelineUserType.Producer, 2)
        state.advance()
        cu.show(state)
        cu.show((x, 0.5), "pair", precision=2)
        cu.show(-n, "bits", hex=True)
        cu.show("text")

    assert lines_of(body, cutlass.Int32(5), cutlass.Float32(1.234), run=run) == [
        "(5,(2,4)):(1,(5,64)) [5,(1.234,None)] 100%d {} %s 4:2",
        "S<3,4,3> o 0 o (5,(2,4)):(1,(5,64))",
        "(5,8):(1@0,1@1)",
        "state: PipelineState(index=1, phase=1, count=1)",
        "pair: (1.2,0.5)",
        "bits: 0xfffffffb",
        "'text': text",
    ]


def more_values_than_one_printf_takes(run):
    def body(n):
        cu.printf("{}", tuple(n + i for i in range(70)))
        cu.printf(" ".join(f"v{i}={{}}" for i in range(40)), *(n + i for i in range(40)))

    lines = lines_of(body, cutlass.Int32(100), run=run)
    assert "".join(lines[:3]).replace(" ", "") == f"({','.join(map(str, range(100, 170)))})"
    assert " ".join(lines[3:]).split() == [f"v{i}={100 + i}" for i in range(40)]


def every_bit_pattern(run, name):
    memory, values = every_pattern(name)

    def body(t):
        cu.show(typed(t, name, len(values)), "all", **ALL)

    assert [c for row in cells(lines_of(body, memory, run=run)) for c in row] == as_text(values)
    tile = recorded(run, body, memory).tile("all")
    assert tile.dtype == values.dtype
    assert tile.data.tobytes() == values.tobytes()


def wide_types_and_booleans(run):
    arrays = [
        np.array([[-(2**63), 2**63 - 1]]),
        np.array([[2**64 - 1, 0]], np.uint64),
        np.array([[2**32 - 1, 1]], np.uint32),
        np.array([[5e-324, -1.5e308]]),
        np.array([[True, False]]),
    ]

    def body(*tensors):
        for tensor in tensors:
            cu.show(tensor)
        cu.show(typed(tensors[2], "TFloat32", (1, 2)))
        cu.show(typed(tensors[1], "Int128", 1))

    assert cells(lines_of(body, *arrays, run=run)) == [
        *([str(v) for v in array[0]] for array in arrays[:3]),
        ["4.94066e-324", "-1.5e+308"],
        ["1", "0"],
        ["nan", "1.4013e-45"],
        [str(2**64 - 1)],
    ]


def a_swizzle_on_the_layout_or_the_pointer(run):
    def body(t):
        plain, swizzle = cute.make_layout((4, 4), stride=(4, 1)), cute.make_swizzle(2, 0, 2)
        tile = cute.make_tensor(t.iterator, cute.make_composed_layout(swizzle, 0, plain))
        cu.show(tile)
        cu.show(tile[1, None])
        cu.show(tile, raw=True)
        # The pointer's swizzle acts on the address, so what it gives is checked against a load.
        swizzled = cute.make_tensor(cute.recast_ptr(t.iterator, cute.make_swizzle(1, 2, 1)), plain)
        cu.show(swizzled)
        cu.printf("{} {} {} {}", *(swizzled[1, i] for i in range(4)))

    lines = lines_of(body, np.arange(16, dtype=np.int32), run=run)
    rows = cells(lines)
    assert rows[1] == rows[4] == ["5", "4", "7", "6"]
    assert rows[5:9] == np.arange(16).reshape(4, 4).astype(str).tolist()
    assert rows[10] == lines[-1].split() == ["4", "5", "7", "6"]


def registers_and_ssa_values(run):
    a = np.arange(-6, 6, dtype=np.float16).reshape(3, 4)

    def body(t):
        registers = cute.make_rmem_tensor(t.shape, t.element_type)
        registers.store(t.load())
        cu.show(registers)
        cu.show(registers.load() + registers.load())
        cu.show(registers.load() > 0)
        cu.show(registers, valid=(2, 1))

    expected = [*a, *(2 * a), *(a > 0).astype(np.int8), *a[:2, :1]]
    assert cells(lines_of(body, a, run=run)) == [as_text(row) for row in expected]


def staged_extents_nested_modes_and_slices(run):
    a = np.arange(2 * 3 * 40 * 3, dtype=np.int32)

    def body(t, n):
        layout = cute.make_layout(((2, 3), n, 3), stride=((120, 240), 3, 1))
        cu.show(cute.make_tensor(t.iterator, layout), "t", max_rows=5, max_cols=30, max_slices=2)

    lines = lines_of(body, a, cutlass.Int32(40), run=run)
    cube = a.reshape(6, 40, 3)
    bands = [cube[:5, cols, k] for k in range(2) for cols in (slice(0, 16), slice(16, 30))]
    assert cells(lines) == [as_text(row) for band in bands for row in band]
    assert [line for line in lines if line.startswith("[")] == ["[:,:,0]", "[:,:,1]"]
    assert lines[-1] == "... not shown: 1 rows, 10 columns, 1 slices"
    assert np.array_equal(recorded(run, body, a, cutlass.Int32(40)).tile("t"), cube)


def raw_memory(run):
    def body(t, n):
        cu.show_memory(t.iterator + 1, n, "p", per_row=3)
        cu.show_memory(t.iterator, 2, "bits", hex=True)
        cu.show_memory(t, 1, dtype=cutlass.Uint64)

    lines = lines_of(body, np.arange(8, dtype=np.float32), cutlass.Int32(5), run=run)
    assert cells(lines) == [
        ["1", "2", "3"],
        ["4", "5"],
        ["0x00000000", "0x3f800000"],
        [str(0x3F800000 << 32)],
    ]
    assert [line.split()[0] for line in lines[1:3]] == ["0", "3"]


CASES = [
    integers_are_read_by_their_own_type,
    floats_never_read_as_zero,
    narrow_scalars_print_by_value,
    python_specs_mean_what_they_do_in_python,
    c_conversions_mean_what_they_do_in_c,
    structures_and_text,
    more_values_than_one_printf_takes,
    wide_types_and_booleans,
    a_swizzle_on_the_layout_or_the_pointer,
    registers_and_ssa_values,
    staged_extents_nested_modes_and_slices,
    raw_memory,
]
