"""Which bits of a step's results are undefined, given which bits of its operands are.

The taint of an undefined value (see `taints`) has the width of its register, with a 1 in each bit
that is undefined. Single bits matter because kernels pack small numbers: a register may hold one
good float16 and one that was read past the edge of a tile, and only the good one may be stored.

    the instruction                 undefined in its result are
    one that only moves bits        the bits to which undefined bits are moved
    `and`, `or`, `xor`, `not`       the bits that depend on undefined bits
    an integer sum or product       the lowest undefined bit, and all above it
    an integer product with 0       none
    arithmetic on packed pairs      each half in which an operand has an undefined bit
    a ballot                        the bits of the lanes whose votes are undefined
    `mma`                           the rows and columns that `products` gives
    any other                       all bits, if any bit of an operand is undefined

An instruction that moves bits is simply run on the taints in place of the values. If the taint of
%r1 is 0x000000FF, then `shl.b32 %r2, %r1, 8` gives %r2 the taint 0x0000FF00.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from cute_utils.checker.values.products import spoilt_by_mma, spoilt_by_scaled_mma
from cute_utils.checker.values.taints import (
    Origins,
    Taint,
    TaintKind,
    Taints,
    moved_operand_count,
    run_on,
)
from cute_utils.simulator.arithmetic.spelling import join, split
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.state.groups import UNSIGNED, Group, lane_bits, typed

UNDEFINED = TaintKind("undefined", origin_name="read at")

#: No bit of these results depends on a higher bit of an operand. The compiler relies on that: it
#: adds bytes in 16-bit registers, whose upper halves may hold anything.
_CARRIES_UPWARD = re.compile(r"(add|sub|neg|mul\.lo|mad\.lo)\.[su](16|32|64)")
_INTEGER_PRODUCT = re.compile(r"(mul|mad)\.(lo|hi|wide)\.[su](16|32|64)")
#: These combine the operands of all active lanes of a warp.
_WARP_REDUCTIONS = ("vote", "redux", "match")


class UndefinedBits:
    """The rules for one kernel. `sizes` has each register's bytes, and 1 for a predicate."""

    def __init__(self, sizes: list[int]) -> None:
        self._sizes = sizes

    def dtype(self, register: int) -> np.dtype[Any]:
        """The type of a register's taint. A 128-bit register makes do with 64 bits."""
        return UNSIGNED[min(self._sizes[register], 8)]

    def of(self, group: Group, register: int) -> Taint:
        """A register's taint, which is zeros if it has none."""
        taint = group.taints.get((UNDEFINED.name, register))
        return np.zeros((1, 1), self.dtype(register)) if taint is None else taint

    def of_results(self, group: Group, step: Step, tainted: list[int]) -> list[Taint]:
        """The taints of a step's first results, or of all. `tainted` are its tainted operands."""
        mnemonic = step.mnemonic
        operands = [self.of(group, register) for register in step.reads]
        sizes = [self._sizes[register] for register in step.reads + step.writes]
        is_packed = "x2" in step.spelling

        moved_count = moved_operand_count(step)
        if moved_count:
            moved = step.reads[:moved_count]
            # A predicate has no bits to move, and a 128-bit register's taint is too narrow.
            sizes_fit = min(sizes[:moved_count]) > 1 and max(sizes) <= 8
            if sizes_fit and set(tainted) <= set(moved):
                results = run_on(group, step, dict(zip(moved, operands, strict=False)))
                if mnemonic == "shfl":  # its predicate is not made of the moved bits
                    results = results[:1]
                return [_fill_halves(each) for each in results] if is_packed else results
        if mnemonic == "mma":
            undefined = np.stack([group.whole(each) for each in operands])
            if ".block_scale" in step.spelling:
                selectors = [group.whole(group.regs[each]) for each in step.reads[-6:]]
                spoilt = spoilt_by_scaled_mma(step, undefined, np.array(selectors, np.int64) & 3)
            else:
                spoilt = spoilt_by_mma(step, undefined)
            return list(np.where(spoilt, self._all_ones(step.writes[0]), 0))
        if mnemonic in ("and", "or"):
            return [self._of_and_or(group, step, operands)]
        if mnemonic in ("xor", "not"):
            return [operands[0] | operands[-1]]
        if is_packed and set(sizes) == {4}:
            return [_fill_halves(np.bitwise_or.reduce(np.broadcast_arrays(*operands)))]

        if _INTEGER_PRODUCT.fullmatch(step.spelling):
            operands[:2] = self._unless_times_zero(group, step, operands)
        if _CARRIES_UPWARD.fullmatch(step.spelling) and len(set(sizes)) == 1:
            in_operands = np.bitwise_or.reduce(np.broadcast_arrays(*operands))
            return [in_operands | -in_operands]
        if mnemonic == "dp2a":  # it reads only one half of its second operand
            operands[1] = operands[1] & np.uint32(0xFFFF if ".lo" in step.spelling else 0xFFFF_0000)

        in_any_operand = np.any(np.broadcast_arrays(*(each != 0 for each in operands)), axis=0)
        if ".ballot" in step.spelling and tainted == step.reads[:1]:
            return [lane_bits(in_any_operand & group.mask)[:, None]]
        if mnemonic in _WARP_REDUCTIONS:
            in_any_operand = (in_any_operand & group.mask).any(axis=1, keepdims=True)
        return [np.where(in_any_operand, self._all_ones(register), 0) for register in step.writes]

    def _all_ones(self, register: int) -> Taint:
        return ~np.zeros((), self.dtype(register))

    def _unless_times_zero(self, group: Group, step: Step, operands: list[Taint]) -> list[Taint]:
        """The taints of two integer factors, but none in a lane where either is a defined 0."""
        factors = operands[:2]
        first, second = (
            (typed(group.regs[register], taint.dtype) | taint) == 0
            for register, taint in zip(step.reads, factors, strict=False)
        )
        return [np.where(first | second, 0, taint) for taint in factors]

    def _of_and_or(self, group: Group, step: Step, operands: list[Taint]) -> Taint:
        """A defined 0 decides a bit of an `and`, whatever the other bit is, and a 1 of an `or`."""
        dtype = self.dtype(step.writes[0])
        # A predicate is 0 or 1, but its taint is a whole byte. So 1 is widened to 0xFF.
        widening = dtype.type(0xFF if self._sizes[step.writes[0]] == 1 else 1)
        a, b = (typed(group.regs[register], dtype) * widening for register in step.reads)
        a_leaves_open = a if step.mnemonic == "and" else ~a
        b_leaves_open = b if step.mnemonic == "and" else ~b
        a_taint, b_taint = operands
        return (a_taint & b_taint) | (a_taint & b_leaves_open) | (b_taint & a_leaves_open)


def entries(group: Group, taint_by_register: dict[int, Taint], origins: Origins) -> Taints:
    """The entries of `group.taints` for those registers that an active lane has undefined."""
    result: Taints = {}
    for register, taint in taint_by_register.items():
        if group.pick(taint).any():
            result[UNDEFINED.name, register] = taint
            result[UNDEFINED.origin_name, register] = origins
    return result


def _fill_halves(taint: Taint) -> Taint:
    """Make each half of a packed pair wholly undefined if any bit of it is."""
    half = UNSIGNED[taint.itemsize // 2]
    all_ones = ~np.zeros((), half)
    return join(np.where(split(taint, half) != 0, all_ones, 0).astype(half))
