"""Loads, stores and `discard`, and the address operand that all accesses of memory have.

Terms:
    state space: PTX's word for a kind of memory. Here it is "global", "shared", "shared::cluster"
        or "local", or "" for a generic address. Constants and parameters count as global.
    width: The bytes that each lane accesses.
    part: The lanes of one access that fall in one region of memory, with their offsets there.
    poll: A read of memory that another thread may change. A loop that only polls is waiting.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cute_utils.gpus.hangs import Waiter
from cute_utils.simulator.arithmetic.spelling import DTYPES
from cute_utils.simulator.arrays import Array, Mask
from cute_utils.simulator.observer import Access
from cute_utils.simulator.ptx.operands import Builder, Line, Reader, dtype_of
from cute_utils.simulator.ptx.syntax import Variable
from cute_utils.simulator.state.addresses import Part, Request
from cute_utils.simulator.state.groups import UNSIGNED, Action, Group, Wait
from cute_utils.simulator.state.memory import Span

#: The state space that each of PTX's modifiers stands for.
_SPACES = {
    "global": "global", "const": "global", "local": "local",
    "param": "global", "param::entry": "global", "param::func": "global",
    "shared": "shared", "shared::cta": "shared", "shared::cluster": "shared::cluster",
}  # fmt: skip
_ORDERS = ("volatile", "relaxed", "acquire", "release", "acq_rel")
_CACHE_LINE = 128
SCOPES = ("cta", "cluster", "gpu", "sys")


class Target(NamedTuple):
    """An instruction's address operand, with its state space and its memory order."""

    line: Line
    space: str
    address: Reader
    order: str
    scope: str

    @classmethod
    def of(cls, line: Line, operand: str, order: str = "") -> "Target":
        """Take the operand and its modifiers. `order` is the default."""
        space = _SPACES.get(line.take(*_SPACES), "")
        named = line.scope.find(line.split_address(operand)[0])
        if isinstance(named, Variable) and named.space != "reg":
            space = _SPACES[line.frame.space_of(named)]
        order = line.take(*_ORDERS) or order
        scope = line.take(*SCOPES)
        if order and not scope:
            scope = "sys" if order == "volatile" else "gpu"
        return cls(line, space, line.address(operand), order, scope)

    def locate(self, group: Group, verb: str, width: int, used: int = 0) -> list[Part]:
        """Where the active lanes' bytes are.

        The compiler may widen a load to a whole vector. Then `used` is how many bytes the kernel
        wanted, and only those must be inside a buffer.
        """
        request = Request(group.wave, self.line.step, verb, used or width, width)
        parts = request.locate(self.space, group.threads, self.address(group))
        if trace := group.wave.run.trace:
            for part in parts:
                trace.touch(self.line.step, part.region, part.offsets, width)
        return parts

    def tell(
        self, group: Group, verb: str, part: Part, width: int,
        values: Array | None = None, found: Array | None = None, failed: Mask | None = None,
    ) -> None:  # fmt: skip
        """Tell the observer, if there is one. `found` is an atomic's, by (element, lane)."""
        if observer := group.wave.run.observer:
            region, lanes, offsets = part
            threads = group.threads[lanes]
            access = Access(group, self.line.step, verb, region, threads, offsets, width, lanes)
            access.values = values
            access.order = self.order
            access.scope = self.scope
            if found is not None:
                access.found = found[0]
                access.all_found = found
                access.failed = failed
            observer.access(access)

    def poll(self, group: Group, parts: list[Part]) -> None:
        """Record that the group has polled this memory, in case it is in a spin loop."""
        wave = group.wave
        threads = group.threads
        place = self.line.step.place

        def explain() -> Iterator[Waiter]:
            for region, lanes, offsets in parts:
                warps, firsts = np.unique(threads[lanes] >> 5, return_index=True)
                for warp, offset in zip(warps.tolist(), offsets[firsts].tolist(), strict=True):
                    name = wave.name_of(region, offset)
                    yield wave.waiter(warp, place, "spin on", name, "no thread will change it")

        on_global = any(isinstance(part.region, Span) for part in parts)
        group.polled = Wait(np.zeros((1, 1), bool), explain, on_global=on_global, place=place)


def gather(parts: list[Part], count: int, width: int) -> Array:
    """What `count` lanes read. A lane that is in no part was at fault, and reads zeros."""
    if len(parts) == 1 and isinstance(parts[0].lanes, slice):
        return parts[0].region.load(parts[0].offsets, width)
    values = np.zeros(count, UNSIGNED[width])
    for region, lanes, offsets in parts:
        values[lanes] = region.load(offsets, width)
    return values


def pack(group: Group, readers: list[Reader]) -> Array:
    """The active lanes' values of some registers, side by side in one element for each lane."""
    if len(readers) == 1:
        return group.pick(readers[0](group))
    values = np.stack([group.pick(read(group)) for read in readers], axis=1)
    return values.view(UNSIGNED[values.itemsize * len(readers)])[:, 0]


def element_type(line: Line, names: tuple[str, ...]) -> tuple[str, int]:
    """The type of an access of these registers, and its width in bytes."""
    type = line.take("b128") or line.type(*DTYPES)
    vector = line.take("v2", "v4", "v8")
    count = int(vector[1:]) if vector else 1
    width = dtype_of(type).itemsize * count
    if count != len(names) or width > 16:
        line.refuse("its vector is not one that is simulated")
    return type, width


def _skip_hints(line: Line) -> None:
    line.skip_cache_hints()
    line.skip(["weak", "mmio", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"])


def _load(line: Line) -> Action:
    _skip_hints(line)
    # `ptx.syntax` adds this modifier to a load that the compiler has widened.
    widened = line.take(*(f"used::{count}" for count in range(17)))
    used = int(widened.removeprefix("used::")) if widened else 0
    registers, address = line.expect(2)
    type, width = element_type(line, line.elements(registers))
    writers = line.loaded(registers, type)
    element = UNSIGNED[dtype_of(type).itemsize]
    name, offset = line.split_address(address)
    named = line.scope.find(name)
    if named in line.frame.program.kernel.parameters and isinstance(named, Variable):
        line.need("param", "param::entry")
        if not 0 <= offset <= named.size - width:
            line.refuse("it reads outside its parameter")

        def read_parameter(group: Group) -> None:
            data = np.asarray(group.wave.run.variables[named].owner)[offset : offset + width]
            for write, value in zip(writers, data.view(element).reshape(-1, 1, 1), strict=True):
                write(group, value)

        return read_parameter
    target = Target.of(line, address)

    def run(group: Group) -> None:
        parts = target.locate(group, "reads", width, used)
        values = gather(parts, group.count, width).view(element)
        for index, write in enumerate(writers):
            write(group, group.spread(values[index :: len(writers)]))
        for part in parts:
            target.tell(group, "reads", part, width)
        if target.order:
            target.poll(group, parts)

    return run


def _store(line: Line) -> Action:
    _skip_hints(line)
    address, registers = line.expect(2)
    type, width = element_type(line, line.elements(registers))
    readers = line.stored(registers, type)
    target = Target.of(line, address)

    def run(group: Group) -> None:
        values = pack(group, readers)
        for part in target.locate(group, "writes", width):
            target.tell(group, "writes", part, width, values[part.lanes])
            part.region.store(part.offsets, values[part.lanes])
        group.wave.run.changed()

    return run


def _discard(line: Line) -> Action:
    """PTX makes this a write of values that cannot be relied on. All ones is NaN in every float."""
    line.need("L2")
    address, size = line.expect(2)
    if line.number(size) != _CACHE_LINE:
        line.refuse(f"its size must be {_CACHE_LINE}")
    target = Target.of(line, address)
    ones = np.full(16, 0xFF, np.uint8).view(UNSIGNED[16])

    def run(group: Group) -> None:
        request = Request(group.wave, line.step, "writes", _CACHE_LINE, _CACHE_LINE)
        for part in request.locate("global", group.threads, target.address(group)):
            values = ones.repeat(len(part.offsets))
            for within in range(0, _CACHE_LINE, 16):
                cells = part._replace(offsets=part.offsets + within)
                target.tell(group, "writes", cells, 16, values)
                part.region.store(cells.offsets, values)
        group.wave.run.changed()

    return run


def _require_alignment(line: Line) -> Action:
    """The step that `ptx.wide_accesses` puts before the two halves of an access."""
    operand, size = line.expect(2)
    address = line.address(operand)
    width = line.number(size)

    def run(group: Group) -> None:
        if (bad := address(group) % width != 0).any():
            text = f"accesses {width} bytes at an address that is not a multiple of {width}"
            wave = group.wave
            wave.run.complain(wave.fault("alignment", line.step.place, group.threads[bad], text))

    return run


def _store_zeros(line: Line) -> Action:
    """`st.bulk`, with which each lane clears a stretch of shared memory."""
    line.take("weak")
    address, size, _ = line.expect(3)
    target = Target.of(line, address)
    read_size = line.register(size, "u64")

    def run(group: Group) -> None:
        wave = group.wave
        addresses = target.address(group)
        for lane, nbytes in enumerate(group.pick(group.regs[read_size]).tolist()):
            lanes = np.array([lane])
            if nbytes % 8:
                text = f"clears {nbytes} bytes in bulk, which is not a multiple of 8"
                wave.run.fail(wave.fault("alignment", line.step.place, group.threads[lanes], text))
            request = Request(wave, line.step, "writes", nbytes, 8)
            for part in request.locate(target.space, group.threads[lanes], addresses[lanes]):
                offsets = part.offsets + np.arange(0, nbytes, 8)
                zeros = np.zeros(len(offsets), np.uint64)
                cells = Part(part.region, lanes.repeat(len(offsets)), offsets)
                if nbytes:
                    target.tell(group, "writes", cells, 8, zeros)
                part.region.store(offsets, zeros)
        wave.run.changed()

    return run


BUILDERS: dict[str, Builder] = {
    "ld": _load,
    "ldu": _load,
    "st": _store,
    "discard": _discard,
    "st.bulk": _store_zeros,
    "aligned": _require_alignment,
}
