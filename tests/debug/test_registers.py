"""Narrow values that are held in registers, and not read from memory."""

import cutlass
import cutlass.cute as cute
import ml_dtypes
import numpy as np
import pytest

import cute_utils as cu
from tests.harness import as_text, cells, every_pattern, lines_of, recorded, run_host, typed


def test_a_bfloat16_keeps_its_bits_across_a_branch():
    @cute.jit
    def body(memory):
        values = typed(memory, "BFloat16", 2**16)
        for i in range(2**16):
            value = values[i]
            if i >= 0:
                cu.printf("{}", value, tag="t")

    patterns = np.arange(2**16, dtype=np.uint16)
    with cu.configure(debug="t"):
        log = recorded(run_host, body, patterns)
    np.testing.assert_array_equal(log.values("t")["value"].view(np.uint16), patterns)


def test_a_float_that_is_printed_as_a_bfloat16_is_rounded_as_ml_dtypes_does():
    @cute.jit
    def body(floats):
        for i in range(cute.size(floats)):
            value = cutlass.BFloat16(floats[i])
            cu.printf("{}", value, tag="t")

    # Normal numbers only: a CPU that has the conversion flushes the others to zero.
    upper = np.array([0x80, 0x3F80, 0x3F81, 0xBF81, 0x7F7F, 0x7F80, 0x7FFF, 0xFFC0], np.uint32)
    lower = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    floats = (upper[:, None] << 16 | lower).ravel().view(np.float32)
    with cu.configure(debug="t"), np.errstate(invalid="ignore"):
        got = recorded(run_host, body, floats).values("t")["value"]
        expected = floats.astype(ml_dtypes.bfloat16)
        np.testing.assert_array_equal(got.astype(np.float32), expected.astype(np.float32))


def test_a_comparison_of_vectors_shows_as_ones_and_zeros():
    def body(t):
        cu.show(t.load() > 2.0, "large")

    lines = lines_of(body, np.array([1, 3, 2, 4, 9], np.float32))
    assert "Boolean" in lines[0] and cells(lines) == [list("01011")]


@pytest.mark.parametrize("name", ["Int4", "Float4E2M1FN", "Float8E4M3FN", "Float8E8M0FNU"])
def test_a_vector_of_a_narrow_type_shows_its_values(name):
    memory, values = every_pattern(name)

    def body(t):
        cu.show(typed(t, name, 16).load(), "v", max_cols=16)

    assert cells(lines_of(body, memory)) == [as_text(values[:16])]
