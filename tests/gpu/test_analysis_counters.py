"""Predicted wavefronts and sectors against Nsight Compute's hardware counters."""

import shutil

import pytest

import cute_utils as cu
from tests.analysis import counters, patterns


def first_bytes(offsets, element_bits):
    return offsets.reshape(len(offsets), -1)[:, 0] * element_bits // 8


def cases():
    """(what it is, its instruction, each lane's address, the counts that it should have)."""
    for text, element_bits, op, bits, wavefronts in patterns.SHARED:
        access = cu.parse(text)
        counts = {wavefronts, patterns.predicted(access, element_bits, op, bits).wavefronts}
        yield (
            text,
            counters.instruction(op, bits),
            first_bytes(access.offsets(), element_bits),
            counts,
        )
    for text, element_bits, bits, sectors in patterns.GLOBAL:
        access = cu.parse(text)
        counts = {sectors, cu.coalescing(access, element_bits).sectors}
        for op in ("load", "store"):
            lanes = first_bytes(access.offsets(), element_bits)
            yield text, counters.instruction(op, bits, "global"), lanes, counts
    matrix_ops = ("ldmatrix", "ldmatrix.trans", "stmatrix")
    for offsets, op, bits in patterns.random_accesses(0, 600, matrix_ops):
        counts = {patterns.predicted(offsets, 8, op, bits).wavefronts}
        yield "random", counters.instruction(op, bits), offsets[:, 0], counts
    for offsets, op, bits in patterns.random_accesses(1, 100, ()):
        counts = {cu.coalescing(offsets, 8).sectors}
        yield "random", counters.instruction(op, bits, "global"), offsets[:, 0], counts


# One test, since only one process at a time can have the counters.
@pytest.mark.skipif(not shutil.which("ncu"), reason="Nsight Compute (ncu) is not on the PATH")
def test_predictions_equal_the_counters(tmp_path):
    every = list(cases())
    accesses = [(instruction, lanes) for _, instruction, lanes, _ in every]
    try:
        measured = counters.measure(accesses, tmp_path)
    except counters.NoCounters as error:
        pytest.skip(f"ncu cannot read this card's counters: {error}")
    wrong = [
        (*case, count) for case, count in zip(every, measured, strict=True) if case[3] != {count}
    ]
    assert not wrong, f"{len(wrong)} of {len(every)} differ: {wrong[:10]}"
