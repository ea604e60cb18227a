"""The ops that touch memory, and which elements each touches.

`accesses` gives a `TensorAccess` for each part of an op that is on or off as a whole. A plain load
is one access. A copy with a predicate tensor is one access for each predicate and each tensor.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import cutlass.cute as cute
from cutlass._mlir import ir
from cutlass._mlir.dialects import arith, vector
from cutlass.cute.tensor import _Tensor

from cute_utils.lowering.codegen.words import integer_type, is_added
from cute_utils.passes import types
from cute_utils.passes.checks.tensors import layouts, matching, pointers, replay, rows, views
from cute_utils.passes.checks.tensors.provenance import Provenance, is_pointer
from cute_utils.passes.checks.tensors.views import TensorView
from cute_utils.passes.graph import Value, attribute
from cute_utils.passes.polynomials import Poly, Symbol, poly
from cute_utils.passes.types import Lost
from cute_utils.passes.waits import assembly

_MOST_PREDICATES = 4096
_THROUGH_POINTER = re.compile(
    r"(?:llvm|nvvm|cute\.ptr)\.(load|store|atomicrmw|cmpxchg|red\b|mbarrier|ldmatrix|stmatrix)"
)
# The word that a finding has for each op or opcode. Any other "updates".
_VERBS = {
    "load": "reads",
    "ld": "reads",
    "ldmatrix": "reads",
    "store": "writes",
    "st": "writes",
    "stmatrix": "writes",
    "mbarrier": "uses",
}
# In inline PTX: an access, as (opcode, modifiers, address); and an address, as (the operand's
# number in LLVM's spelling, the same in NVVM's, a constant offset).
_INSTRUCTION = re.compile(r"\b(ld|st|atom|red)((?:\.[\w:]+)+)[^;\[]*\[([^\]]*)\]")
_ADDRESS = re.compile(r"\s*(?:\$(\d+)|\{\$r(\d+)\})\s*(?:\+\s*(\d+))?\s*")

# A bulk copy with no tensor map, as (".reduce" or "", destination, source, size); and its size, as
# (an operand's number in LLVM's spelling, the same in NVVM's, a constant).
_BULK = re.compile(
    r"\bcp(\.reduce)?\.async\.bulk\.(?:global|shared)[\w.:]*\s*\[([^\]]*)\]\s*,\s*\[([^\]]*)\]\s*,([^,;]*)"
)
_SIZE = re.compile(r"\s*(?:\$(\d+)|\{\$r(\d+)\}|(\d+))\s*")
_BULK_OPS = ("nvvm.cp.async.bulk.shared.", "nvvm.cp.async.bulk.global.")


class TensorAccess(NamedTuple):
    """An access to all the elements of `view`, which happens wherever `when` is not negative.

    `view` is None if the access could not be traced to a tensor.
    """

    verb: str
    view: TensorView | None
    when: Poly | None = None


def accesses(provenance: Provenance, op: Any) -> Iterator[TensorAccess]:
    """What one op touches."""
    name = op.name
    if name in ("cute.memref.load", "cute.memref.store"):
        tensor, coordinate = provenance.graph.operands(op)[:2]
        verb = _VERBS[name.rpartition(".")[2]]
        view = _element(provenance, tensor, coordinate)
        in_registers = verb == "reads" and ", rmem" in tensor.type_text
        yield TensorAccess(verb, view, _stored_in_range(provenance, op) if in_registers else None)
    elif name in ("cute.memref.load_vec", "cute.memref.store_vec"):
        yield from _vector(provenance, op)
    elif name in ("cute.copy", "cute.copy_atom_call"):
        yield from _copy(provenance, op)
    elif name in ("cute.gemm", "cute.mma_atom_call"):
        for each in provenance.graph.operands(op):
            if "smem_desc_view" in each.type_text:
                yield from _whole(provenance, "reads", each, None)
    elif _THROUGH_POINTER.match(name):
        yield from _through_pointer(provenance, op)
    elif name.startswith(_BULK_OPS):
        target, source, *rest = provenance.graph.operands(op)
        nbytes = provenance.numbers.integer(next(x for x in rest if x.type_text == "i32"))
        yield from _run("writes", provenance.view(target), nbytes)
        yield from _run("reads", provenance.view(source), nbytes)
    elif name in assembly.TEXT and not is_added(op):
        yield from _assembly(provenance, op)
    elif name.startswith("lir.") and re.search("copy|load|store|dot", name):
        yield TensorAccess("touches", None)


def _vector(provenance: Provenance, op: Any) -> Iterator[TensorAccess]:
    """A load or a store of a whole tensor, which may have a mask."""
    if op.name.endswith("store_vec"):
        verb = "writes"
        _, tensor, *rest = provenance.graph.operands(op)
    else:
        verb = "reads"
        tensor, *rest = provenance.graph.operands(op)
    mask = next((each for each in rest if each.type_text.endswith("xi1>")), None)
    yield from _whole(provenance, verb, tensor, mask)


def _element(provenance: Provenance, tensor: Value, coordinate: Value) -> TensorView | None:
    """The view of `tensor[coordinate]`: with coordinates if possible, or else by address."""
    view = provenance.view(tensor)
    index = provenance.numbers.tuple(coordinate)
    if not view.is_known:
        return None
    try:
        return view.sliced(index)
    except Lost:
        if not view.addressable:
            return None
        modes = layouts.own_modes(provenance.numbers, tensor).in_bits(view.bits)
        return view.by_address(view.offset, modes).sliced(index)


def _stored_in_range(provenance: Provenance, load: Any) -> Poly | None:
    """The `when` of a load from registers that excuses one idiom of flash-attn's; or else None.

    It stores its log-sum-exp with `target[i] = registers[i]`, where `i` runs past the end of both.
    That mode of `target` ends in a stride of 0, so the extra stores hit the same elements again.
    Their values are undefined, so the compiler drops them. The result is negative for those `i`.
    """
    graph = provenance.graph
    users = [use.owner.operation for use in graph.values(load.results)[0].raw.uses]
    if len(users) != 1 or users[0].name != "cute.memref.store":
        return None
    target, coordinate = graph.operands(users[0])[:2]
    index = provenance.numbers.tuple(graph.operands(load)[1])
    parts = provenance.numbers.tuple(coordinate)
    modes = provenance.view(target).modes or ()
    if type(parts) is tuple:
        modes = views.top_modes(modes)
    else:
        parts = [parts]
        modes = [modes]
    if len(modes) != len(parts):
        return None
    for part, mode in zip(parts, modes, strict=True):
        extent = views.size(mode).constant
        run = list(types.leaves(mode))
        if isinstance(part, Poly) and part == index and extent and run and run[-1].stride == 0:
            return -part + (extent - 1) if part.bounds[1] >= extent else None
    return None


def _copy(provenance: Provenance, op: Any) -> Iterator[TensorAccess]:
    atom, *operands = provenance.graph.operands(op)
    # The operands after the atom are some sources, some targets, and perhaps a predicate tensor.
    _, sources, targets, *_ = attribute(op, "operandSegmentSizes")
    predicate = next(iter(operands[sources + targets :]), None)
    for index, tensor in enumerate(operands[: sources + targets]):
        if tensor.type_text.startswith("!cute.memref"):
            writes = index >= sources
            # Where its predicate is false, `cp.async` writes zeros.
            mask = None if writes and "simt_async_copy" in atom.type_text else predicate
            yield from _whole(provenance, "writes" if writes else "reads", tensor, mask)


def _whole(
    provenance: Provenance, verb: str, tensor: Value, mask: Value | None
) -> Iterator[TensorAccess]:
    """The accesses of an op that touches all of a tensor, or the parts that `mask` turns on."""
    # `autovec_copy` divides its tensors first. If that adds no element, the undivided tensor has
    # the same elements, and its coordinates are more often known.
    while mask is None and tensor.name in replay.DIVIDES:
        if not _size(tensor) or _size(tensor) != _size(tensor.operands[0]):
            break
        tensor = tensor.operands[0]
    view = provenance.view(tensor)
    if not view.is_known or view.modes is None:
        yield TensorAccess(verb, None)
    elif mask is None:
        yield TensorAccess(verb, view)
    else:
        try:
            flags = _flags(mask)
            if not views.is_ordered(view.modes) and view.addressable:
                modes = layouts.own_modes(provenance.numbers, tensor).in_bits(view.bits)
                view = view.by_address(view.offset, modes)
            parts = views.groups(view, len(flags))
        except Lost:
            yield TensorAccess(verb, None)
            return
        yield from (TensorAccess(verb, *pair) for pair in zip(parts, flags, strict=True))


def _size(tensor: Value) -> int | None:
    """The number of a tensor's elements, if it is static."""
    count = 1
    for extent in types.leaves(types.read_layout(tensor.type_text)[0]):
        if type(extent) is not int:
            return None
        count *= extent
    return count


def _flags(mask: Value) -> list[Poly]:
    """For each element of a mask or a predicate tensor, a number that is negative if it is off."""
    in_vector = re.fullmatch(r"vector<(\d+)xi1>", mask.type_text)
    if in_vector:
        count: int | None = int(in_vector[1])
    else:
        count = _size(mask) if '"' in mask.type_text else None
    if not count or count > _MOST_PREDICATES:
        raise Lost("a predicate of no static size")

    def flag(index: int) -> Poly:
        def build(raw: Any) -> Any:
            if in_vector:
                return arith.extui(integer_type(64), vector.extract(raw, [], [index]))
            return cute.Boolean(_Tensor(raw)[index] != 0).to(cute.Int64).ir_value()

        return poly(Symbol("flag", (0, 1), mask, build)) - 1

    # A predicate tensor is often broadcast. Elements at one offset share a flag, so that their
    # accesses are checked as one.
    offsets: list[Any] = list(range(count))
    if not in_vector and not types.is_composed(mask.type_text):
        shape, stride = (list(types.leaves(part)) for part in types.read_layout(mask.type_text))
        if all(type(step) is int for step in stride):
            offsets = [0]
            for extent, step in zip(shape, stride, strict=True):
                offsets = [offset + i * step for i in range(extent) for offset in offsets]
    flags: dict[int, Poly] = {}
    for index, offset in enumerate(offsets):
        if offset not in flags:
            flags[offset] = flag(index)
    return [flags[offset] for offset in offsets]


def _through_pointer(provenance: Provenance, op: Any) -> Iterator[TensorAccess]:
    """The access of an op that takes a pointer and not a tensor."""
    (action,) = _THROUGH_POINTER.findall(op.name)
    operands = provenance.graph.operands(op)
    candidates = [each for each in operands if is_pointer(each)]
    if not candidates:
        return
    pointer = candidates[-1 if op.name == "llvm.store" else 0]  # The stored value may be one too.
    view = provenance.view(pointer)
    verb = _VERBS.get(action, "updates")
    is_predicated = op.name.startswith("nvvm") and any(each.type_text == "i1" for each in operands)
    if view.is_known and not is_predicated and "matrix" not in action:
        bits = 64 if action == "mbarrier" else _data_bits(op, operands)
        if action == "mbarrier" and view.bits != bits and view.storage and view.storage.allocated:
            view = view.but(own_range=None)  # it is no element of that tensor, and may follow it
        yield TensorAccess(verb, matching.relaid(view, (), bits))
    elif action != "mbarrier" and view.origin.type_text.startswith("!cute."):
        # A pointer that was never one of the DSL's belongs to our own prints and records.
        yield TensorAccess(verb, None)


def _data_bits(op: Any, operands: list[Value]) -> int:
    """The size of what an op moves: of its first result or operand that is a scalar or a vector."""
    texts = [str(each) for each in op.results.types] + [each.type_text for each in operands]
    return next(filter(None, map(types.plain_bits, texts)), 8)


def _assembly(provenance: Provenance, op: Any) -> Iterator[TensorAccess]:
    """The accesses of the author's inline PTX. Those under a predicate are not traced."""
    text = assembly.text_of(op)
    operands = provenance.graph.operands(op)
    is_predicated = "@" in text
    if op.name == "llvm.inline_asm":
        outputs = ir.StringAttr(attribute(op, "constraints")).value.count("=")
    else:
        outputs = 0
        is_predicated = is_predicated or attribute(op, "operandSegmentSizes")[2] > 0

    def operand(found: re.Match[str]) -> Value | None:
        index = int(found[1] or found[2]) - outputs  # The text numbers the outputs first.
        return operands[index] if index >= 0 and not is_predicated else None

    def pointed_at(address: str) -> TensorView | None:
        found = _ADDRESS.fullmatch(address)
        base = operand(found) if found else None
        return _at_operand(provenance, base, int(found[3] or 0)) if found and base else None

    for action, modifiers, address in _INSTRUCTION.findall(text):
        bits = _instruction_bits(modifiers)
        view = pointed_at(address)
        view = matching.relaid(view, (), bits) if view and bits else None
        yield TensorAccess(_VERBS.get(action, "updates"), view)
    for reduces, target, source, size in _BULK.findall(text):
        found = _SIZE.fullmatch(size)
        nbytes = None
        if found and found[3]:
            nbytes = poly(int(found[3]))
        elif found and (staged := operand(found)):
            nbytes = provenance.numbers.integer(staged)
        yield from _run("updates" if reduces else "writes", pointed_at(target), nbytes)
        yield from _run("reads", pointed_at(source), nbytes)


def _run(verb: str, start: TensorView | None, nbytes: Poly | None) -> Iterator[TensorAccess]:
    """The accesses of one end of a bulk copy."""
    if start is None or not start.is_known or nbytes is None:
        yield TensorAccess(verb, None)
    else:
        yield from (TensorAccess(verb, *pair) for pair in rows.run_views(start, nbytes))


def _instruction_bits(modifiers: str) -> int | None:
    """The bits that an instruction moves, from modifiers such as `.global.v4.f16x2`."""
    element = re.search(r"\.(?:[bsuf]|bf)(\d+)(x2)?\b", modifiers)
    if element is None:
        return None
    packed = 2 if element[2] else 1
    in_vector = re.search(r"\.v(\d)", modifiers)
    count = int(in_vector[1]) if in_vector else 1
    return int(element[1]) * packed * count


def _at_operand(provenance: Provenance, operand: Value, offset: int) -> TensorView | None:
    """The view at `offset` bytes after a pointer, or after an integer address."""
    try:
        if operand.type_text.startswith("!llvm.ptr"):
            address = provenance.numbers.address(operand)
        else:
            address = provenance.numbers.integer(operand)
        view = pointers.at_address(provenance, address + offset)
    except Lost:
        return None
    return view if view.is_known else None
