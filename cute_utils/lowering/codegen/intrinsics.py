"""Raw values, addresses and instructions, under the checked builtins."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import cutlass
from cutlass._mlir import ir
from cutlass._mlir.dialects import llvm

from cute_utils.lowering.algebra.integers import UNSIGNED, as_integer

_Function = TypeVar("_Function", bound=Callable[..., Any])

_INTEGER_REGISTERS = {16: "h", 32: "r", 64: "l"}


def dsl_user_op(function: _Function) -> _Function:
    """The DSL's decorator of that name, with the function's signature kept for type checkers."""
    return cast(_Function, cutlass.dsl_user_op(function))


def staged_scalar(value: Any) -> Any:
    """`value` as a `cutlass.Numeric` if it is one of the DSL's scalars, else None."""
    if isinstance(value, cutlass.Numeric):
        return value
    if isinstance(value, ir.Value) and isinstance(value.type, ir.FloatType):
        return cutlass.as_numeric(value)
    return as_integer(value)


def to_bits(value: Any, *, loc: Any = None, ip: Any = None) -> Any:
    """The bits of a 16-, 32- or 64-bit scalar, as an unsigned integer."""
    return value.bitcast(UNSIGNED[value.width], loc=loc, ip=ip)


def address_of(pointer: Any, *, loc: Any = None, ip: Any = None) -> Any:
    """The address that a load through `pointer` reads. `toint` leaves its swizzle out."""
    address = to_bits(pointer.toint(loc=loc, ip=ip), loc=loc, ip=ip)
    if not pointer.type.is_swizzled:
        return address
    swizzle = pointer.type.swizzle_type
    shift = swizzle.num_shift
    source = address & type(address)(
        ((1 << swizzle.num_bits) - 1) << swizzle.num_base + max(shift, 0)
    )
    return address ^ (source >> shift if shift >= 0 else source << -shift)


def atom(instruction: str, address: Any, *operands: Any, loc: Any = None, ip: Any = None) -> Any:
    """Emit one PTX `atom` instruction and return the old value, in the operands' type.

    This is inline PTX because the DSL's atomic op takes the instruction from a signless type.
    """
    inputs = [address, *(to_bits(operand, loc=loc, ip=ip) for operand in operands)]
    bits = type(inputs[1])
    registers = [_INTEGER_REGISTERS[each.width] for each in (bits, *inputs)]
    old = llvm.inline_asm(
        bits.mlir_type,
        [each.ir_value(loc=loc, ip=ip) for each in inputs],
        f"{instruction} $0, [$1], {', '.join(f'${2 + i}' for i in range(len(operands)))};",
        f"={','.join(registers)},~{{memory}}",
        has_side_effects=True,
        loc=loc,
        ip=ip,
    )
    return bits(old).bitcast(type(operands[0]), loc=loc, ip=ip)
