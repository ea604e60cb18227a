"""Registers and memory that nobody wrote, followed until they affect what the kernel does.

To read them is no fault: kernels load whole tiles, and drop what lies past an edge. So a load only
taints its registers (see `taints`), and `undefined_bits` passes the taint from step to step. It is
a finding if an undefined value decides a branch, makes an address, or goes to global memory, and
if unwritten bytes serve as a tensor map. The finding is reported at the line that read them.

`unwritten` says which bytes of memory are undefined. A register starts out undefined in two ways:

- It holds the junk with which `passes/junk.py` fills each new register tensor. Without that, the
  compiler would put any value that suits it in place of an unwritten element.
- Only predicated instructions write it, as when inline PTX loads a result under a predicate.

A shuffle from a lane that takes no part gives an undefined value too (see `absent_lanes`).
"""

from __future__ import annotations

import re

import numpy as np

from cute_utils.checker.findings import Findings
from cute_utils.checker.values.absent_lanes import AbsentLanes
from cute_utils.checker.values.products import spoilt_by_wgmma, spoilt_in_registers, spoilt_lines
from cute_utils.checker.values.states import (
    States,
    fill_states,
    into_registers,
    load_states,
    out_of_registers,
    read_end,
    store_states,
    write_end,
)
from cute_utils.checker.values.taints import (
    Taints,
    first_origin,
    origins_of_result,
    tainted_threads,
    uniform_origins,
)
from cute_utils.checker.values.tensor_memory import UndefinedWords
from cute_utils.checker.values.undefined_bits import UNDEFINED, UndefinedBits, entries
from cute_utils.checker.values.unwritten import (
    DEFINED,
    UndefinedOrigin,
    Unwritten,
    UnwrittenMemory,
    is_bookkeeping,
)
from cute_utils.simulator import tensormaps
from cute_utils.simulator.arrays import Indices, Mask, Offsets
from cute_utils.simulator.observer import Access, Copies, Multiply
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.programs import Program
from cute_utils.simulator.state.ends import Copy, End
from cute_utils.simulator.state.groups import Group
from cute_utils.simulator.state.memory import Region, Span
from cute_utils.simulator.state.transfers import InFlight
from cute_utils.simulator.state.waves import Wave

#: The results of these do not take their taints from the operands. They come from memory, through
#: `Undefined.access` and `Undefined.multiply`, or else count as defined.
_NOT_COMPUTED = (
    *("ld", "ldu", "ldmatrix", "st", "stmatrix", "atom", "red", "cp"),
    *("wgmma", "tcgen05", "annotation", "call"),
)
_JUNK = "annotation.junk"
_TMA_COPIES = ("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")
#: In the operand `[map+offset, {coordinates}]` of such a copy.
_MAP_OFFSET = re.compile(r"\+\s*(-?\w+)\s*,\s*\{")
_ABSENT_LANE = "by a shuffle from a lane that takes no part"


class Undefined:
    """The tracker of undefined values, for one launch."""

    kind = UNDEFINED

    def __init__(self, program: Program, findings: Findings, memory: UnwrittenMemory | None):
        self._bits = UndefinedBits(program.sizes)
        self._constants = program.constants
        self._findings = findings
        self.unwritten = Unwritten(memory)
        self.words = UndefinedWords(self.unwritten, self._bits)
        self._has_tensor_memory = "tcgen05" in program.mnemonics
        self._unset = program.unset
        self._absent_lanes = AbsentLanes(program)
        self._first_step = program.steps[0]
        #: The last `cp.async` that read undefined bytes, and their states by (active lane, byte).
        self._fetching: tuple[InFlight | None, States] | None = None

    def begin(self, wave: Wave) -> None:
        """A wave starts, with all its shared and local memory unwritten."""
        self.unwritten.track(wave.shared)
        self.unwritten.track(wave.local)
        if self._has_tensor_memory:
            self.unwritten.track(wave.tensor.region)

    def end(self, wave: Wave) -> None:
        """A wave is over."""
        self.unwritten.forget(wave.shared)
        self.unwritten.forget(wave.local)
        if self._has_tensor_memory:
            self.unwritten.forget(wave.tensor.region)

    def always_watches(self, step: Step) -> bool:
        is_start = step is self._first_step and bool(self._unset)
        return is_start or step.spelling.startswith((_JUNK, "shfl", *_TMA_COPIES))

    def before(self, group: Group, step: Step) -> Taints:
        if step is self._first_step and not group.executed:
            group.taints |= self._wholly_undefined(group, self._unset, UndefinedOrigin(None, ""))
        if step.spelling == _JUNK:
            return self._wholly_undefined(group, step.writes, UndefinedOrigin.of_junk(step))
        if group.expired and step.spelling.startswith(_TMA_COPIES):
            self._check_maps_of_copy(group, step)
        if step.mnemonic == "shfl" and not group.full:
            lanes = self._absent_lanes.spoilt(group, step)
            if lanes is not None:
                origin = self.unwritten.number(UndefinedOrigin(step.place, _ABSENT_LANE))
                result = step.writes[0]
                taint = np.where(lanes, np.uint32(0xFFFF_FFFF), np.uint32(0))
                moved = self._of_operands(group, step).get((UNDEFINED.name, result), 0)
                return entries(group, {result: taint | moved}, uniform_origins(origin))
        return self._of_operands(group, step)

    def _of_operands(self, group: Group, step: Step) -> Taints:
        """Check a step's uses of undefined operands, and give the taints of its results."""
        tainted = UNDEFINED.tainted(group, step.reads)
        for register in dict.fromkeys(tainted):
            if step.mnemonic == "bra" or register in step.addressing:
                use = "decides a branch" if step.mnemonic == "bra" else "makes an address"
                threads = tainted_threads(group, self._bits.of(group, register))
                origin = first_origin(group, [register], UNDEFINED)
                self._report(group.wave, step, threads, origin, use)
        if not tainted or not step.writes or step.mnemonic in _NOT_COMPUTED:
            return {}
        results = self._bits.of_results(group, step, tainted)
        origins = origins_of_result(group, step, UNDEFINED)
        if not is_bookkeeping(step, self._constants):
            origins = self.unwritten.all_used_at(origins, step.place)
        return entries(group, dict(zip(step.writes, results, strict=False)), origins)

    def _wholly_undefined(
        self, group: Group, registers: list[int], origin: UndefinedOrigin
    ) -> Taints:
        taints = {each: ~np.zeros((1, 1), self._bits.dtype(each)) for each in registers}
        return entries(group, taints, uniform_origins(self.unwritten.number(origin)))

    # Loads, stores and atomics.

    def access(self, access: Access) -> None:
        """A load taints its registers, and a store passes its registers' taints to memory."""
        states = self.unwritten.states_of(access.region)
        if states is not None and access.verb != "writes":
            found = load_states(states, access.offsets, access.width).reshape(-1, access.width)
            if (found != DEFINED).any():
                self._load_undefined(access, states, found)
        if access.verb == "reads":
            return
        if access.step.spelling.startswith("tensormap.replace"):  # it keeps the other fields
            start = access.offsets.item(0)
            self._check_map(access.group.wave, access.step, access.threads, access.region, start)
        if access.step.mnemonic == "discard":
            return self.unwritten.discard(access.region, access.offsets, access.width)
        stored = [register for register in access.step.data if register is not None]
        if UNDEFINED.tainted(access.group, stored):
            self._store_undefined(access, states, stored)
        elif states is not None and (access.verb == "writes" or ".exch" in access.step.spelling):
            if self._fetching and self._fetching[0] is access.work:
                store_states(
                    states, access.offsets, self._fetching[1][access.lanes, : access.width]
                )
            else:
                fill_states(states, access.offsets, access.width, DEFINED)

    def define(self, wave: Wave, offsets: Offsets, width: int) -> None:
        """Bytes of shared memory are set by something other than a store, such as an `init`."""
        if states := self.unwritten.states_of(wave.shared):
            fill_states(states, offsets, width, DEFINED)

    def _load_undefined(self, access: Access, states: Region, found: States) -> None:
        """Taint the registers of a load or atomic. `found` has shape (threads, width)."""
        group = access.group
        step = access.step
        if ".param" in step.spelling and (found <= DEFINED).all():
            return  # the result of a call, such as printf's, or the padding of an argument
        origin = self.unwritten.origin_of(
            group.wave, access.region, step.place, access.offsets, found
        )
        is_undefined = found != DEFINED
        if access.unit == "cp.async":
            if not self._fetching or self._fetching[0] is not access.work:
                self._fetching = access.work, np.full((group.count, 16), DEFINED, np.uint8)
            self._fetching[1][access.lanes, : access.width] = self._as_states(is_undefined, origin)
            return
        if access.verb == "updates" and ".exch" not in step.spelling:
            self._leave(access, states, is_undefined, origin)  # what it leaves is undefined too
        registers = step.data if access.verb == "reads" else step.writes
        if not registers:
            return
        byte_taints = np.where(is_undefined, 0xFF, 0).astype(np.uint8)
        flat_taints = into_registers(access, byte_taints, len(registers))
        taints = {}
        for register, flat in zip(registers, flat_taints, strict=False):
            if register is not None and register not in step.dead:
                taints[register] = group.spread(flat.astype(self._bits.dtype(register)))
        group.taints |= entries(group, taints, uniform_origins(origin))

    def _store_undefined(self, access: Access, states: Region | None, stored: list[int]) -> None:
        group = access.group
        is_undefined = (
            out_of_registers(access, [self._bits.of(group, each) for each in stored]) != 0
        )
        origin = first_origin(group, UNDEFINED.tainted(group, stored), UNDEFINED)
        self._leave(access, states, is_undefined, self.unwritten.used_at(origin, access.step.place))

    def _leave(
        self, access: Access, states: Region | None, is_undefined: Mask, origin: int
    ) -> None:
        """Store undefined bytes, given by (thread, byte). In global memory that is a finding."""
        wave = access.group.wave
        if not isinstance(access.region, Span):
            assert states is not None
            store_states(states, access.offsets, self._as_states(is_undefined, origin))
            return
        rows = is_undefined.any(axis=1)
        if rows.any():
            name = wave.name_of(access.region, access.offsets[rows][0])
            self._report(wave, access.step, access.threads[rows], origin, f"goes into {name}")
        if states is not None:  # so that one bug gives one finding
            fill_states(states, access.offsets, access.width, DEFINED)

    def _as_states(self, is_undefined: Mask, origin: int) -> States:
        return np.where(is_undefined, self.unwritten.state_for(origin), DEFINED).astype(np.uint8)

    # Bulk copies.

    def copies(self, issued: Copies) -> None:
        """Bulk copies carry the states of their bytes."""
        for lane, copy in zip(issued.lanes.tolist(), issued.copies, strict=True):
            target = copy.destination
            carried = self._undefined_in(issued, copy, copy.source)
            if copy.operation and carried is None:  # a reduction reads its destination too
                carried = self._undefined_in(issued, copy, target)
                if carried is None:
                    continue
            is_global = isinstance(target.region, Span)
            if carried is not None and is_global:
                self._copy_undefined_out(issued, lane, target, *carried)
            states = self.unwritten.states_of(target.region)
            if states is None:
                continue
            if carried is None or is_global:
                offsets, width, _ = target.cells()
                fill_states(states, offsets, width, DEFINED)
            else:
                write_end(states, target, self._as_states(*carried))

    def _undefined_in(self, issued: Copies, copy: Copy, end: End) -> tuple[Mask, int] | None:
        """Which of a copy's bytes are undefined at one end, and an origin. None if none is."""
        states = self.unwritten.states_of(end.region)
        if states is None:
            return None
        offsets, width, _ = end.cells()
        found = load_states(states, offsets, width).reshape(-1, width)
        if (found == DEFINED).all():
            return None
        wave = issued.group.wave
        origin = self.unwritten.origin_of(wave, end.region, issued.step.place, offsets, found)
        return read_end(states, end, copy.nbytes, outside=DEFINED) != DEFINED, origin

    def _copy_undefined_out(
        self, issued: Copies, lane: int, target: End, is_undefined: Mask, origin: int
    ) -> None:
        """Report a copy to global memory, unless its undefined bytes fall outside the tensor."""
        wave = issued.group.wave
        offsets, width, inside = target.cells()
        cells = is_undefined.reshape(-1, width)
        if (cells if inside is None else cells[inside]).any():
            name = wave.name_of(target.region, offsets[0])
            threads = issued.group.threads[lane : lane + 1]
            self._report(wave, issued.step, threads, origin, f"goes into {name}")

    # Tensor maps.

    def _check_maps_of_copy(self, group: Group, step: Step) -> None:
        """A TMA copy has waited in vain for a valid map (see `unready_maps`), and will now fail."""
        offset = _MAP_OFFSET.search(" ".join(step.operands))
        bases = group.pick(group.regs[step.addressing[0]])
        memory = group.wave.run.memory
        for base in np.unique(bases).tolist():
            address = base + (int(offset[1], 0) if offset else 0)
            span = memory.find(address)
            if span and span.writable and address + tensormaps.SIZE <= span.end:
                start = address - span.base
                # A page gets its states as it is first accessed.
                memory.prepare(step, "reads", span, np.array([start]), tensormaps.USED)
                self._check_map(group.wave, step, group.threads[bases == base], span, start)

    def _check_map(
        self, wave: Wave, step: Step, threads: Indices, region: Region, offset: int
    ) -> None:
        """Report a tensor map that has undefined bytes."""
        if states := self.unwritten.states_of(region):
            found = states.data[None, offset : offset + tensormaps.USED]
            if (found != DEFINED).any():
                offsets = np.array([offset])
                origin = self.unwritten.origin_of(wave, region, step.place, offsets, found)
                self._report(wave, step, np.unique(threads), origin, "serves as a tensor map")

    # WGMMA.

    def multiply(self, issued: Multiply) -> None:
        """An undefined element of A spoils its row of the product, and one of B its column."""
        group = issued.group
        step = issued.step
        # Both masks have a row for each warpgroup, or are None if nothing is spoilt.
        rows, origin = self._spoilt_in_shared(issued, issued.a, issued.transposed[0])
        columns, origin_in_b = self._spoilt_in_shared(issued, issued.b, issued.transposed[1])
        if origin_in_b is not None:
            origin = origin_in_b

        metadata = step.reads[-1:] if ".sp." in step.spelling else []
        if tainted := UNDEFINED.tainted(group, [*issued.a_registers, *metadata]):
            by_registers = spoilt_in_registers(issued, lambda each: self._bits.of(group, each))
            rows = by_registers if rows is None else rows | by_registers
            origin = first_origin(group, tainted, UNDEFINED)
        if origin is None:
            tainted = UNDEFINED.tainted(group, step.writes)
            if not tainted or not issued.keeps.any():
                return
            origin = first_origin(group, tainted, UNDEFINED)

        taints = {}
        for register, spoilt in zip(
            step.writes, spoilt_by_wgmma(issued, rows, columns), strict=True
        ):
            adds_to_undefined = issued.keeps & (self._bits.of(group, register) != 0)
            is_undefined = spoilt | adds_to_undefined
            taints[register] = np.where(is_undefined, np.uint32(0xFFFF_FFFF), np.uint32(0))
        origin = self.unwritten.used_at(origin, step.place)
        group.taints |= entries(group, taints, uniform_origins(origin))

    def _spoilt_in_shared(
        self, issued: Multiply, offsets: Offsets | None, is_transposed: bool
    ) -> tuple[Mask | None, int | None]:
        """Which rows of A, or columns of B, have an undefined element, and the origin of one.

        Both are None if the operand is wholly defined, or is not in shared memory.
        """
        wave = issued.group.wave
        states = self.unwritten.states_of(wave.shared)
        if offsets is None or states is None:
            return None, None
        found = load_states(states, offsets, 16)
        if (found == DEFINED).all():
            return None, None
        origin = self.unwritten.origin_of(
            wave, wave.shared, issued.step.place, offsets.reshape(-1), found.reshape(-1, 16)
        )
        return spoilt_lines(found != DEFINED, is_transposed), origin

    def _report(self, wave: Wave, step: Step, threads: Indices, number: int, use: str) -> None:
        if not threads.size:
            return
        origin = self.unwritten.origins[number]
        what = f"bytes of {origin.name}" if origin.name else "a register"
        text = f"reads {what} that nobody has written"
        if origin.name == _ABSENT_LANE:
            text = f"reads {_ABSENT_LANE}, which is undefined, and is 0 on an H100"
        fault = wave.fault("uninitialised", origin.read_at or step.place, threads, text)
        # One read may have several uses, and counts once: see `Findings.add`.
        fault = fault._replace(witness=f"{step.mnemonic} at {step.place}")
        advice = f"The value {use} at {step.place}{step.place.called_from()}."
        others = [step.place]
        if origin.made_at or origin.maker:
            by = f" by {origin.maker}" if origin.maker else ""
            at = f" at {origin.made_at}{origin.made_at.called_from()}" if origin.made_at else ""
            advice += f"\nThe tensor was made{by}{at}, which does not clear it."
            others += [origin.made_at] if origin.made_at else []
        self._findings.add_fault(fault, others, advice)
