"""Tracing each tensor and pointer of the IR back to the tensor that its author made or passed.

`Provenance.view(value)` looks at the op that makes a value, and derives the value's view from the
views of that op's operands. `views.py` defines a view, a root, and "by address". The chain starts
at a root: an argument of the host function, an allocation, or a `make_tensor`. A kernel's argument
has the view of what the host passes for it.

Each step keeps as much as it can be sure of. From most to least, that is: coordinates in a root;
an address within the range of a root or of an allocation; or nothing, and `is_known` is false.
"""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace
from typing import Any

from cute_utils.passes import names, types
from cute_utils.passes import polynomials as polys
from cute_utils.passes.checks.annotating import AnnotationWriter
from cute_utils.passes.checks.tensors import carried, layouts, matching, pointers, replay, views
from cute_utils.passes.checks.tensors.views import BitRange, Leaf, Recast, TensorView, Unordered
from cute_utils.passes.graph import Value
from cute_utils.passes.numbers import Numbers
from cute_utils.passes.polynomials import ZERO, Poly, poly
from cute_utils.passes.types import Lost, leaves

_FROM_INTEGER = ("cute.inttoptr", "llvm.inttoptr")


def _is_tensor(value: Value) -> bool:
    return value.type_text.startswith("!cute.memref") or "smem_desc_view" in value.type_text


def is_pointer(value: Value) -> bool:
    return value.type_text.startswith(("!cute.ptr", "!llvm.ptr"))


def _bits(value: Value) -> int:
    pointee = types.pointee(value.type_text)
    return pointee.bits if pointee else 8


def _is_addressable(value: Value) -> bool:
    """Whether a pass may read a value's pointer, and gets the address of its first element.

    To take the address of a tensor in registers would move that tensor to local memory.
    """
    pointee = types.pointee(value.type_text)
    return (
        pointee is not None and pointee.space != "rmem" and not types.is_composed(value.type_text)
    )


class Provenance:
    """The view of each tensor and pointer of one module."""

    def __init__(self, numbers: Numbers, writer: AnnotationWriter) -> None:
        self.numbers = numbers
        self.graph = numbers.graph
        self.writer = writer
        #: value -> its view, in the order in which they were worked out.
        self.known: dict[Value, TensorView] = {}
        #: The recasts through which an access may reach past their field, as an ordered set.
        self.overlays: dict[Recast, None] = {}
        numbers.from_tensor_views = functools.partial(layouts.staged_parts, numbers, self.view)
        #: pointer -> the array of a struct that it points to.
        self.members = names.struct_members(self.graph)
        # `SharedBuffer.region` -> the name of the first buffer that has those bytes.
        self._buffers = {
            buffer.region: buffer.name
            for kernel in self.graph.kernels
            for buffer in reversed(names.shared_buffers(self.graph, kernel))
        }

    def view(self, value: Value) -> TensorView:
        """What is known of a tensor or a pointer, which may be nothing."""
        value = self.graph.source(value)
        pending = [value]  # An unrolled loop can make a chain too long for recursion.
        while pending:
            last = pending[-1]
            if last in self.known:
                pending.pop()
                continue
            missing = [each for each in self._made_from(last) if each not in self.known]
            if missing:
                pending += missing
                continue
            try:
                self.known[last] = self._view_from_op(last)
            except Lost:
                self.known[last] = self._unknown(last)
        return self.known[value]

    def _made_from(self, value: Value) -> list[Value]:
        """The tensors and pointers whose views are needed first. In a loop, the initial value."""
        incoming = self.graph.incoming(value)
        if incoming:
            made_from = [incoming[0][0]]
        elif value.name in _FROM_INTEGER:
            made_from = list(self.numbers.integer(value.operands[0]).anchors)
        else:
            made_from = value.operands if value.op is not None else []
        return [
            self.graph.source(each) for each in made_from if _is_tensor(each) or is_pointer(each)
        ]

    def _unknown(self, value: Value) -> TensorView:
        """A view with nothing to check against, which has the layout of the value's type."""
        view = TensorView(value, ZERO, _bits(value), addressable=_is_addressable(value))
        view = view.but(swizzled=types.is_composed(value.type_text))
        with contextlib.suppress(Lost):
            if types.pointee(value.type_text) and _is_tensor(value):
                return view.but(modes=self._own_modes(value))
        return view

    def _own_modes(self, value: Value) -> Any:
        return layouts.own_modes(self.numbers, value).in_bits(_bits(value))

    def _view_from_op(self, value: Value) -> TensorView:
        """The view of a value, from the op that makes it. Raises `Lost` if there is none."""
        name = value.name
        if self.graph.incoming(value):
            return carried.joined(self, value)
        if value.op is None:
            passed = self.graph.passed(value)
            if passed is not None:
                return self.view(passed)
            is_parameter = value.function.parent == self.graph.module.operation  # of the host
            return self.root(value, given=is_parameter)
        if name in names.ALLOCATIONS or (
            name in names.FRAGMENTS and types.pointee(value.type_text)
        ):
            return self._of_allocation(value)
        if name == "cute.make_view":
            return self._of_make_tensor(value)
        if name == "cute.add_offset":
            return pointers.of_add_offset(self, value)
        if name == "llvm.getelementptr":
            return pointers.of_getelementptr(self, value)
        if name in _FROM_INTEGER:
            return pointers.at_address(
                self, self.numbers.integer(value.operands[0]), types.pointee(value.type_text)
            )
        if name == "cute.get_iter":
            return self._of_get_iter(value, value.operands[0])
        if name == "llvm.addrspacecast":  # The bytes are the same, but not always the address.
            return self.view(value.operands[0]).but(addressable=False)
        if name == "nvvm.mapa":  # Every block of a cluster lays out its memory alike.
            return self.view(value.operands[0]).but(addressable=False)
        if name in names.CASTS:
            view = self.view(value.operands[0])
            # Authors recast the pointer of one field to lay a tensor over it and its neighbours.
            # So the storage widens from the field to the whole struct.
            if (
                name == "cute.recast_iter"
                and view.own_range
                and view.storage
                and view.storage.is_field
            ):
                recast = Recast(value, view.offset, view.storage)
                return view.but(storage=view.storage.outer, recast=recast)
            return view
        return self._of_tensor_op(value)

    def _of_tensor_op(self, value: Value) -> TensorView:
        """The view of a tensor that is made from another: with coordinates, or else by address."""
        name = value.name
        tensor = next(filter(_is_tensor, value.operands), None)
        if tensor is None or not _is_tensor(value):
            raise Lost(name)
        source = self.view(tensor)
        if not source.is_known:
            raise Lost(name)
        try:
            return self._derived(value, tensor, source)
        except Lost:
            if name in replay.IN_PLACE and types.pointee(value.type_text) and not source.swizzled:
                return self._rearranged(value, source)
            if name not in (*replay.TILING, "cute.slice"):
                raise
            if source.swizzled and _is_addressable(value):
                source = source.but(swizzled=False, addressable=True)
            return self.rebased(source, value)

    def _of_get_iter(self, value: Value, tensor: Value) -> TensorView:
        """The view of a tensor's pointer. Slicing may have moved a swizzled tensor's pointer."""
        view = self.view(tensor)
        if not view.swizzled:
            return view
        view = view.but(swizzled=False, addressable=_is_addressable(value))
        if types.is_composed(tensor.type_text) and types.composed_offset(tensor.type_text) == 0:
            return view
        return self.rebased(view, value)

    def _derived(self, value: Value, tensor: Value, source: TensorView) -> TensorView:
        """The view of `value` with coordinates, where `source` is the view of its `tensor`."""
        name = value.name
        if name == "cute.slice":
            view = source.sliced(self.numbers.tuple(value.operands[1]))
            shape = types.read_layout(value.type_text)[0]
            if type(shape) is not tuple and len(views.top_modes(view.modes)) == 1:
                return view.but(modes=views.top_modes(view.modes)[0])
            return view
        if name == "cute.group_modes":
            return source.but(modes=layouts.grouped(source.modes, value.op))
        if name in ("cute_nvgpu.atom.tma_partition", "cute.mma.make_fragment"):
            # One instruction touches all of mode 0, in an order that the op does not show. In a
            # multicast each block moves its own share, so the real pointer is not the view's.
            if value.index or isinstance(source.modes, Unordered):
                raise Lost(name)
            first, *rest = views.top_modes(source.modes)
            return source.but(modes=(Unordered(leaves(first)), *rest), addressable=False)
        if name in replay.TILING and types.pointee(value.type_text):
            return replay.replayed(value, tensor, source)
        raise Lost(name)

    def _rearranged(self, value: Value, source: TensorView) -> TensorView:
        """The view after an op that keeps the start of `source`, but hides where its leaves go."""
        modes = self._own_modes(value)
        if value.name in replay.KEEP_ALL and views.size(modes) == views.size(source.modes):
            return source.but(modes=Unordered(leaves(source.modes)))
        return source.by_address(source.offset, modes)

    def rebased(self, source: TensorView, value: Value) -> TensorView:
        """The view of `value`, which lies in the tensor of `source`, by its address alone."""
        if not source.addressable or not _is_addressable(value):
            raise Lost("a view whose address cannot be read")
        offset = (self.numbers.address(value) - self.numbers.address(source.origin)) * 8
        if _is_tensor(value):
            return source.by_address(offset, self._own_modes(value)).but(bits=_bits(value))
        return source.by_address(offset)

    def _name(self, value: Value, view: TensorView) -> str:
        """What a finding calls a new root."""
        if value in self.graph.names:
            return self.graph.names[value]
        if value.op is None and value.holder == value.function:
            return f"tensor argument {value.index}"
        storage = view.storage
        if storage and storage.allocated and storage.start == view.offset:
            return storage.name
        return names.made_at("tensor", value.holder)

    def root(self, value: Value, *, given: bool) -> TensorView:
        """The view of a tensor as a new root, with no knowledge of how it was made.

        `given` says that its own range is all the memory there is, as for an argument of the host.
        That range is then its storage too, which limits any tensor that is laid over its pointer.
        """
        view = self._unknown(value)
        if view.modes is None:
            return view
        view = views.as_root(view, self._name(value, view), fits=True)
        if view.own_range is None or types.composed_offset(value.type_text) != 0:
            return view.but(own_range=None)
        own_range = replace(view.own_range, rows=_rows(view))
        return view.but(own_range=own_range, storage=own_range if given else None)

    def _of_allocation(self, value: Value) -> TensorView:
        pointee = types.pointee(value.type_text)
        if pointee is None or pointee.space != "smem":
            return self.root(value, given=True)
        size = names.allocated_bytes(value)
        fallback = names.made_at("buffer", value.op)
        name = fallback if names.fields(value) else self._buffers.get((value, 0, size), fallback)
        storage = BitRange(name, ZERO, poly(8 * size), allocated=True) if size else None
        # A tensor of bytes is how the DSL allocates raw memory, so it is storage and not a root.
        if _is_tensor(value) and pointee.bits != 8:
            return self.root(value, given=False).but(storage=storage)
        return TensorView(value, ZERO, pointee.bits, storage=storage)

    def _of_make_tensor(self, value: Value) -> TensorView:
        """The view of a `make_tensor`, which is a new root unless it only regroups a tensor."""
        pointer, layout = value.operands
        modes = layouts.read_modes(self.numbers, self.view, layout)
        pointer = self.graph.source(pointer)
        if pointer.name == "cute.get_iter" and modes.tensor is not None:
            if self.graph.source(pointer.operands[0]) is self.graph.source(modes.tensor):
                source = self.view(modes.tensor)
                same = matching.regrouped(source, modes.in_bits(source.bits))
                if same:
                    return same
        if types.pointee(value.type_text) is None:
            raise Lost("a descriptor that is laid out anew")
        source = self.view(pointer)
        bits = _bits(value)
        if modes.tensor and self.view(modes.tensor).swizzled:
            modes = layouts.own_modes(self.numbers, layout)
        wanted = modes.in_bits(bits)
        composed_offset = types.composed_offset(value.type_text)
        if composed_offset is None:
            source = self._unknown(pointer)
        elif composed_offset:
            source = source.by_address(source.offset + composed_offset * bits)
        if types.is_composed(value.type_text):
            source = source.but(swizzled=True, addressable=False)
        same = matching.regrouped(source, wanted) if bits == source.bits else None
        return same or self._laid_over(value, source, wanted)

    def _laid_over(self, value: Value, source: TensorView, modes: Any) -> TensorView:
        """The view of a new root with `modes`, which starts where `source` does."""
        bits = _bits(value)
        view = matching.relaid(source, modes, bits)
        view = view.but(addressable=source.addressable and _is_addressable(value))
        low, high = view.reach(None)
        storage = view.storage
        fits = storage is None or (
            (low - storage.start).bounds[0] >= 0 and (storage.end - high - bits).bounds[0] >= 0
        )
        if source.whole and view.roots and not any(conditions for _, conditions in view.roots):
            # All of it lies in the older root, so its own shape is the only one to check.
            fits = fits or any(root.fits for root, _ in view.roots)
            view = view.by_address(view.offset, types.mapped(Leaf.without_steps, modes))
        return views.as_root(view, self._name(value, view), fits=fits)


def _rows(view: TensorView) -> tuple[Poly, Poly] | None:
    """The bits in a tensor's contiguous row, and its pitch, if there may be gaps between rows.

    The pitch is the least of the other strides. Where one of those turns out not to be a multiple
    of it, the row is given as the whole pitch, so that no gap is reported.
    """
    run = [leaf for leaf in leaves(view.modes) if leaf.extent != 1 and leaf.stride != 0]
    units = [leaf for leaf in run if leaf.stride == view.bits]
    others = [leaf.stride for leaf in run if leaf.stride != view.bits]
    if len(units) != 1 or not others:
        return None
    row = units[0].extent * view.bits
    pitch = others[0]
    for stride in others[1:]:
        pitch = polys.least(pitch, stride)
    pitch = polys.greatest(pitch, poly(1))
    if len(others) > 1:
        for stride in others:
            left_over = polys.remainder(stride, pitch)
            row = polys.choose(-left_over, pitch, row)
    return None if (pitch - row).bounds[1] <= 0 else (row, pitch)
