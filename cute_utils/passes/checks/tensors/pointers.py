"""The view of a pointer that arithmetic has made: by an offset, or from an integer.

An offset may lead to a field of a struct, or be that of a coordinate, as in `domain_offset`. Any
other was worked out by hand, and mostly leaves a view by address alone.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cute_utils.passes import names, types
from cute_utils.passes.checks.tensors import layouts, matching, views
from cute_utils.passes.checks.tensors.views import BitRange, TensorView
from cute_utils.passes.graph import Value, attribute
from cute_utils.passes.polynomials import Poly, poly
from cute_utils.passes.types import Lost, leaves

if TYPE_CHECKING:
    from cute_utils.passes.checks.tensors.provenance import Provenance

# How many ops before a `cute.add_offset` its `cute.crd2idx` is looked for.
_LOOK_BACK = 8


def of_add_offset(provenance: Provenance, value: Value) -> TensorView:
    """The view of `pointer + count`: a struct's field, a `domain_offset`, or arithmetic."""
    pointer, step = value.operands
    source = provenance.view(pointer)
    count = provenance.numbers.tuple(step)
    pointee = types.pointee(value.type_text)
    if pointee is None or not isinstance(count, Poly):
        raise Lost("an offset that is no integer")
    bits = pointee.bits
    field = provenance.members.get(value) or _field(provenance, pointer, count)
    if field:
        start = source.offset + count * bits
        struct = source.storage and (source.storage.outer or source.storage)
        storage = BitRange(
            field.name,
            start,
            start + 8 * field.size,
            allocated=True,
            is_field=True,
            outer=struct,
        )
        return source.by_address(start).but(own_range=None, storage=storage)
    if pointer.name == "cute.add_offset" and bits == 64:
        source = _in_twin_field(source)
    indexed = _index_op(provenance, value, count) if source.roots and bits == source.bits else None
    if indexed is not None:  # The offset is that of a coordinate, so this is a slice.
        coordinate, layout = provenance.graph.operands(indexed)
        with contextlib.suppress(Lost):
            modes = layouts.read_modes(provenance.numbers, provenance.view, layout).in_bits(bits)
            same = matching.regrouped(source, modes)
            if same and not types.is_composed(layout.type_text):
                moved = same.sliced(provenance.numbers.tuple(coordinate))
                return moved.but(modes=source.modes, is_shifted=True)
    return _moved_by_hand(source, count * bits)


def of_getelementptr(provenance: Provenance, value: Value) -> TensorView:
    """The view of an LLVM pointer that has been moved by some elements."""
    pointer, *staged = value.operands
    constants = list(attribute(value.op, "rawConstantIndices"))
    bits = types.plain_bits(str(attribute(value.op, "elem_type")))
    if len(constants) != 1 or bits is None:
        raise Lost("an index into an aggregate")
    count = provenance.numbers.integer(staged[0]) if staged else poly(constants[0])
    return _moved_by_hand(provenance.view(pointer), count * bits)


def _field(provenance: Provenance, pointer: Value, count: Poly) -> names.SharedBuffer | None:
    """The field of an allocated struct that `pointer + count` is the start of."""
    pointer = provenance.graph.source(pointer)
    if pointer.name != "cute.get_iter" or pointer.operands[0].name not in names.ALLOCATIONS:
        return None
    return next((x for x in names.fields(pointer.operands[0]) if count == x.offset), None)


def _index_op(provenance: Provenance, value: Value, count: Poly) -> Any:
    """The `cute.crd2idx` that gave an offset, as in `domain_offset`; or None."""
    if count.symbol is not None and count.symbol.anchor is not None:
        return count.symbol.anchor.op if count.symbol.anchor.name == "cute.crd2idx" else None
    # A static offset has become a Python int on the way, so no operand leads to its op. That
    # op is recognised by standing just before, with the same line and the same value.
    ops, index = provenance.graph.positions[value.op]
    for op in reversed(ops[max(index - _LOOK_BACK, 0) : index]):
        if op.name == "cute.crd2idx" and op.location == value.op.location:
            return op if types.quoted(str(op.results.types[0])) == str(count.constant) else None
    return None


def at_address(
    provenance: Provenance, address: Poly, pointee: types.Pointee | None = None
) -> TensorView:
    """The view of a pointer that is made from an integer, if one known address is in that."""
    unrounded = _before_alignment(address)
    plain = address if unrounded is None else unrounded
    symbols = (term.symbol for term in plain.each())
    bases = [symbol for symbol in symbols if symbol and symbol.kind == "address"]
    if len(bases) != 1 or bases[0].anchor is None:
        raise Lost("a pointer made from an integer")
    base = bases[0].anchor
    source = provenance.view(base)
    theirs = types.pointee(base.type_text)
    if pointee and theirs and pointee.space != theirs.space:
        if {pointee.space, theirs.space} != {"gmem", "generic"}:
            raise Lost("a pointer into another space")
    moved = (address - poly(bases[0])) * 8
    if unrounded == poly(bases[0]):
        # `Pointer.align` is how authors say that a tile's pointer is aligned already. So the
        # view keeps its coordinates.
        return source.but(offset=source.offset + moved)
    return _moved_by_hand(source, moved)


def _before_alignment(address: Poly) -> Poly | None:
    """`p`, if `address` is `(p + n - 1) & -n` for a power of two `n`, as `Pointer.align` makes."""
    symbol = address.symbol
    if symbol is None or symbol.kind != "and":
        return None
    raised, mask = symbol.operands
    if mask.constant is None or mask.constant >= 0:
        return None
    alignment = -mask.constant
    is_power_of_two = alignment & (alignment - 1) == 0
    return raised - (alignment - 1) if is_power_of_two else None


def _in_twin_field(source: TensorView) -> TensorView:
    """Let a pointer just past a field of barriers belong to the next field, if that is as large.

    A pipeline keeps its empty barriers after its full ones. NVIDIA's examples declare the two
    arrays as separate fields, but pass only a pointer to the first.
    """
    field = source.storage
    if field and field.is_field and source.offset == field.end:
        for each in names.fields(source.origin) if source.origin.op is not None else ():
            if field.end == 8 * each.offset and field.end - field.start == 8 * each.size:
                end = field.end + 8 * each.size
                twin = replace(field, name=each.name, start=field.end, end=end, entered_from=field)
                return source.but(storage=twin)
    return source


def _moved_by_hand(source: TensorView, bits: Poly) -> TensorView:
    """The view of a pointer to which the author has added `bits`.

    It keeps its coordinates only if it points to a whole contiguous vector. In a matrix, an offset
    does not say which row and column are meant.
    """
    if bits == 0:
        return source
    run = views.merged(list(leaves(source.modes))) if source.whole else []
    if len(run) == 1 and run[0].stride == source.bits:
        index = bits.divided(source.bits)
        if index is not None:
            return source.moved([(run[0], index)])
    moved_from = source if source.roots else source.moved_from
    return source.by_address(source.offset + bits).but(moved_from=moved_from)
