"""Staged machine integers and control flow, for the code that the debugging tools generate.

The DSL's own integers promote and fold by rules that differ between its versions. A `Word` is one
MLIR integer with one meaning for each operator, and mixes with Python ints, so that a routine
written for ints also builds IR.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from cutlass._mlir import ir
from cutlass._mlir.dialects import arith, scf

_ADDED = "cute_utils.added"


def added(made: Any) -> Any:
    """Mark an op, or a value's op, as a tool's: it is no access or wait of the kernel's own."""
    getattr(made, "owner", made).attributes[_ADDED] = ir.UnitAttr.get()
    return made


def is_added(op: Any) -> bool:
    return _ADDED in op.attributes


def integer_type(bits: int) -> Any:
    return ir.IntegerType.get_signless(bits)


def _operator(op: Any, swap: bool = False) -> Callable[[Word, Word | int], Word]:
    def apply(self: Word, other: Word | int) -> Word:
        left, right = _same_width(self, other)
        return Word(op(right, left).result if swap else op(left, right).result)

    return apply


def _comparison(name: str) -> Callable[[Word, Any], Any]:
    return _operator(lambda a, b: arith.CmpIOp(getattr(arith.CmpIPredicate, name), a, b))


class Word:
    """A staged integer. Comparisons are signed; `//`, `%` and `>>` are unsigned.

    Of two operands the narrower is sign-extended. A condition is a Word of one bit.
    """

    __slots__ = ("bits", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.bits: int = value.type.width

    __add__ = __radd__ = _operator(arith.AddIOp)
    __mul__ = __rmul__ = _operator(arith.MulIOp)
    __and__ = __rand__ = _operator(arith.AndIOp)
    __or__ = __ror__ = _operator(arith.OrIOp)
    __xor__ = __rxor__ = _operator(arith.XOrIOp)
    __sub__, __rsub__ = _operator(arith.SubIOp), _operator(arith.SubIOp, swap=True)
    __floordiv__, __rfloordiv__ = _operator(arith.DivUIOp), _operator(arith.DivUIOp, swap=True)
    __mod__, __rmod__ = _operator(arith.RemUIOp), _operator(arith.RemUIOp, swap=True)
    __lshift__, __rlshift__ = _operator(arith.ShLIOp), _operator(arith.ShLIOp, swap=True)
    __rshift__ = _operator(arith.ShRUIOp)
    __lt__, __le__ = _comparison("slt"), _comparison("sle")
    __gt__, __ge__ = _comparison("sgt"), _comparison("sge")
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")

    def __bool__(self) -> bool:
        raise TypeError("A staged value has no truth value while it is traced.")

    def resize(self, bits: int, *, signed: bool = False) -> Word:
        """Truncate or extend to `bits`."""
        if bits == self.bits:
            return self
        op = arith.TruncIOp if bits < self.bits else arith.ExtSIOp if signed else arith.ExtUIOp
        return Word(op(integer_type(bits), self.value).result)

    def choose(self, then: Word | int, otherwise: Word | int) -> Word:
        """`then` where this condition holds, else `otherwise`."""
        return Word(arith.SelectOp(self.value, *_same_width(then, otherwise)).result)


def word(value: Word | int, bits: int) -> Word:
    """`value` in `bits` bits, truncated or sign-extended."""
    if isinstance(value, Word):
        return value.resize(bits, signed=True)
    half = 1 << bits - 1
    signed = (int(value) + half) % (2 * half) - half
    kind = integer_type(bits)
    if bits > 64:
        return Word(arith.ConstantOp(kind, ir.Attribute.parse(f"{signed} : i{bits}")).result)
    return Word(arith.ConstantOp(kind, ir.IntegerAttr.get(kind, signed)).result)


def _same_width(left: Word | int, right: Word | int) -> tuple[Any, Any]:
    bits = max((side.bits for side in (left, right) if isinstance(side, Word)), default=64)
    return word(left, bits).value, word(right, bits).value


def as_double(bits: Word) -> Any:
    """The double with these 64 bits, as an MLIR value."""
    return arith.BitcastOp(ir.F64Type.get(), bits.value).result


def double_bits(value: Word, *, signed: bool = False, scale: Word | None = None) -> Word:
    """The bits of the double nearest to an integer, times the double whose bits are `scale`."""
    double = (arith.SIToFPOp if signed else arith.UIToFPOp)(ir.F64Type.get(), value.value).result
    if scale is not None:
        double = arith.MulFOp(double, as_double(scale)).result
    return Word(arith.BitcastOp(integer_type(64), double).result)


def when(condition: Word | int) -> Iterator[None]:
    """`for _ in when(c):` builds its body under an `if`."""
    if isinstance(condition, Word):
        with ir.InsertionPoint(scf.IfOp(condition.value).then_block):
            yield
            scf.YieldOp([])
    elif condition:
        yield


def loop(count: Word | int) -> Iterator[Any]:
    """`for i in loop(n):` builds its body once, in a loop that the compiler leaves rolled."""
    if isinstance(count, int) and count <= 1:
        yield from range(count)
        return
    op = scf.ForOp(*(word(bound, 64).value for bound in (0, count, 1)))
    op.attributes["loop_annotation"] = ir.Attribute.parse(
        "#llvm.loop_annotation<unroll = <disable = true>>"
    )
    with ir.InsertionPoint(op.body):
        yield Word(op.induction_variable)
        scf.YieldOp([])


def repeat_while(body: Callable[[], Word]) -> None:
    """Build a loop that runs `body` until the condition that it returns is false."""
    op = added(scf.WhileOp([], []))
    with ir.InsertionPoint(op.before.blocks.append()):
        scf.ConditionOp(body().value, [])
    with ir.InsertionPoint(op.after.blocks.append()):
        scf.YieldOp([])
