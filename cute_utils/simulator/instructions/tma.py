"""TMA: copies between a tensor in global memory and a box in shared memory, and edits of maps.

`tensormaps` defines the terms of a map, and `tensor_ends` finds a copy's end in global memory.

Terms:
    stage: The box's place in shared memory.
    cell: 16 bytes, which is the unit that a swizzle moves.
    swizzle: A permutation of the cells within each 32, 64 or 128 bytes of shared memory. It XORs
        the bits of an address from bit 4 on with those from bit 7 on. Blackwell can move *atoms*
        of 32 or 64 bytes instead.
    gather, scatter: A copy of four rows of a matrix, each with a coordinate of its own.
"""

from functools import lru_cache
from math import prod

import numpy as np

from cute_utils.errors import DeviceFault, UnsupportedError
from cute_utils.gpus.annotations import NOTE
from cute_utils.simulator import tensormaps
from cute_utils.simulator.arrays import Addresses, Array
from cute_utils.simulator.instructions import im2col
from cute_utils.simulator.instructions.accesses import Target
from cute_utils.simulator.instructions.atomics import OPERATIONS
from cute_utils.simulator.instructions.bulk import launcher
from cute_utils.simulator.instructions.packed_stages import padded
from cute_utils.simulator.instructions.tensor_ends import box_shape, tensor_end
from cute_utils.simulator.instructions.unready_maps import once_ready
from cute_utils.simulator.observer import Access
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.operands import Builder, Line
from cute_utils.simulator.ptx.syntax import split_operands
from cute_utils.simulator.state.addresses import Request
from cute_utils.simulator.state.ends import Copy, End, Nowhere, Rows, Stretch
from cute_utils.simulator.state.groups import UNSIGNED, Action, Group
from cute_utils.simulator.state.memory import Span
from cute_utils.simulator.state.waves import Wave
from cute_utils.simulator.tensormaps import TensorMap

_FIELDS = (
    "global_address", "rank", "box_dim", "global_dim", "global_stride", "element_stride",
    "elemtype", "interleave_layout", "swizzle_mode", "swizzle_atomicity", "fill_mode",
)  # fmt: skip


#: Every swizzle repeats after this many bytes.
_LONGEST_PERIOD = 1024
_MAYBE_UNWRITTEN = ". Perhaps nobody has copied a whole map there yet"


def swizzled(addresses: Addresses, swizzle: int, atom: int = 16) -> Addresses:
    """Shared addresses after the hardware's swizzle of 32, 64 or 128 bytes, or of none."""
    return addresses ^ ((addresses >> 8 - atom.bit_length()) & max(swizzle - atom, 0))


def _map_at(wave: Wave, step: Step, thread: int, address: int) -> TensorMap:
    """The map at an address. Most lanes of a step have the same one, which is read once."""
    key = (wave.run.clock, address)
    if key not in wave.last_map:
        wave.last_map = {key: _read_map(wave, step, thread, address)}
    return wave.last_map[key]


def _read_map(wave: Wave, step: Step, thread: int, address: int) -> TensorMap:
    end = Stretch.at(Request(wave, step, "reads", tensormaps.SIZE, 64), "", thread, address)
    if end is None:
        raise DeviceFault(f"{step.place} has no tensor map at its address.")
    is_writable = isinstance(end.region, Span) and end.region.writable
    hint = _MAYBE_UNWRITTEN if is_writable else ""
    try:
        return tensormaps.decode(end.read().tobytes())
    except UnsupportedError as error:
        raise UnsupportedError(f"{step.place}: {str(error).rstrip('.')}{hint}.") from None
    except DeviceFault as error:
        text = f"cannot use its tensor map. {str(error).rstrip('.')}{hint}"
        kind = "alignment" if "multiple" in text else "bounds"
        wave.run.fail(wave.fault(kind, step.place, np.array([thread]), text))


def _stage(
    request: Request, space: str, thread: int, address: int, map: TensorMap
) -> Stretch | None:
    """A box's place in shared memory, or None after a fault."""
    wave = request.wave
    # Rows that are narrower than the swizzle are padded to it, but an interleaved box has no gaps.
    row_bytes = request.width if map.interleave else map.box[0] * map.element_bytes
    pitch = row_bytes + -row_bytes % (map.swizzle or 16)
    nbytes = request.width // row_bytes * pitch
    parts = request._replace(width=nbytes).locate(space, np.array([thread]), np.array([address]))
    if not parts:
        return None
    start = parts[0].offsets.item()
    period = 8 * map.swizzle
    is_misaligned = 0 < period <= nbytes and address % period
    if is_misaligned and wave.run.observer and wave.run.observer.wants_violations:
        buffer = wave.name_at(start, staged=False)
        kind = "alignment"
        text = f"has a box with the {map.swizzle}-byte swizzle in "
        if wave.run.gpu.is_blackwell:  # its stock kernels align to only 128 bytes
            kind = NOTE
            text += (
                f"{buffer}, which is not aligned to {period} bytes. That is right only while each "
                "access to it swizzles by address, as one through a swizzled pointer does."
            )
        else:
            text += (
                f"{wave.name_at(start)}, "
                f"whose address {address % 2**24:#x} is not a multiple of {period}"
            )
        fault = wave.fault(kind, request.step.place, np.array([thread]), text)
        wave.run.observer.violation(fault._replace(buffer=buffer))
    within = start % _LONGEST_PERIOD
    cells = _stage_cells(within, nbytes, pitch, row_bytes, map.swizzle, map.swizzle_atom)
    return Stretch(parts[0].region, cells + (start - within))


@lru_cache(maxsize=64)
def _stage_cells(
    start: int, nbytes: int, pitch: int, row_bytes: int, swizzle: int, atom: int
) -> Addresses:
    """The addresses of a stage's cells, in the order of its box's bytes."""
    cells = np.arange(start, start + nbytes, 16).reshape(-1, pitch // 16)[:, : row_bytes // 16]
    return swizzled(cells.reshape(-1), swizzle, atom)


def _tensor_copy(line: Line) -> Action:
    line.skip_cache_hints()
    step = line.step
    rank = int(line.need(*(f"{n}d" for n in range(1, 6)))[0])
    operation = line.need(*OPERATIONS) if "reduce" in line.text else ""
    spaces = line.in_order("global", "shared::cta", "shared::cluster")
    if len(spaces) != 2 or len(line.operands) < 2:
        line.refuse("it needs two state spaces")
    to, from_ = (space.removesuffix("::cta") for space in spaces)
    loads = from_ == "global"
    modes = ("im2col", "tile::gather4") if loads else ("im2col_no_offs", "tile::scatter4")
    mode = line.take("tile", *modes)
    is_im2col = mode == modes[0]
    has_four_rows = mode == modes[1]
    if loads:
        shared, tensor = line.operands[:2]
    else:
        tensor, shared = line.operands[:2]
    pointer, *rest = split_operands(tensor[1:-1])
    readers = [line.address(f"[{pointer}]"), line.address(shared)]
    readers += [line.coordinate(name, "s32") for part in rest for name in line.elements(part)]
    if len(readers) != 2 + (5 if has_four_rows else rank):
        line.refuse(f"it has {len(readers) - 2} coordinates")
    completion = line.operands[2:]
    if is_im2col and loads:
        tap_names = line.elements(completion[1]) if len(completion) > 1 else ()
        if len(tap_names) != rank - 2:
            line.refuse(f"it has {len(tap_names)} offsets")
        readers += [line.coordinate(name, "u16") for name in tap_names]
        completion = (completion[0], *completion[2:])

    def make_copy(wave: Wave, thread: int, pointer: int, address: int, *numbers: int) -> Copy:
        map = _map_at(wave, step, thread, pointer)
        if has_four_rows:
            starts: list[tuple[int, ...]] = [(numbers[0], row) for row in numbers[1:]]
        else:
            starts = [numbers[:rank]]
        taps = numbers[rank:] if is_im2col and loads else (0,) * (rank - 2)
        for start in starts:
            objection = _objection(map, start, loads, is_im2col)
            if objection := objection or _blackwell_objection(wave, map, start, mode, loads):
                kind, text = objection
                wave.run.fail(wave.fault(kind, step.place, np.array([thread]), text))
        if is_im2col and max(taps) >> tensormaps.CORNER_BITS[rank]:
            raise UnsupportedError(
                f"{step.place}: the im2col offsets {taps} are not simulated: PTX allows "
                f"{tensormaps.CORNER_BITS[rank]} bits for each in a copy of rank {rank}."
            )
        # A padded element takes a byte of the stage, as the packed map's own sizes say.
        stage_map = map.in_bytes() if map.element == "b4x16" else map
        padded_bits = tensormaps.PACKED_BITS.get(stage_map.element, 0)
        if bits := tensormaps.PACKED_BITS.get(map.element):
            map = map.in_bytes()
            starts = [(start[0] * bits // 8, *start[1:]) for start in starts]
        box_bytes = prod(box_shape(map)) * map.element_bytes
        nbytes = box_bytes * len(starts)
        on_tensor = Request(wave, step, "reads" if loads else "writes", box_bytes, 16)
        boxes = [
            tensor_end(on_tensor, thread, map, at, taps) or Nowhere(box_bytes) for at in starts
        ]
        box = Rows(tuple(boxes), box_bytes) if has_four_rows else boxes[0]
        stage_bytes = nbytes * 8 // padded_bits if padded_bits else nbytes
        on_stage = Request(wave, step, "writes" if loads else "reads", stage_bytes, 128)
        cells = _stage(on_stage, to if loads else from_, thread, address, stage_map)
        stage: End = cells or Nowhere(nbytes)
        if cells and padded_bits:
            stage = padded(cells, padded_bits, loads)
        if loads:
            return Copy(box, stage, nbytes, "", "")
        if isinstance(box, Nowhere) or isinstance(stage, Nowhere):
            return Copy(stage, box, nbytes, "", "")
        return Copy(stage, box, nbytes, operation, map.element.replace("tf32", "f32"))

    return once_ready(launcher(line, "TMA", to, completion, readers, make_copy), readers[0])


def _objection(
    map: TensorMap, start: tuple[int, ...], loads: bool, is_im2col: bool
) -> tuple[str, str] | None:
    """The kind and the text of the fault that a card has for a copy from `start`, if any."""
    if len(start) != len(map.extents):
        rank = len(map.extents)
        return "bounds", f"gives {len(start)} coordinates for a tensor map of rank {rank}"
    if is_im2col and not map.corners:
        return "bounds", "gives a tiled tensor map to an im2col copy"
    if map.corners and not is_im2col:
        return "bounds", "gives an im2col tensor map to a tiled copy"
    if start[0] * map.element_bytes % 16 and not map.interleave:
        return "alignment", f"starts a TMA box at {start}, which is not at a multiple of 16 bytes"
    if not loads and min(start) < 0:
        return "bounds", f"stores a TMA box at {start}, and a store's corner cannot be negative"
    if is_im2col and (text := im2col.objection(map, start, loads)):
        return "bounds", text
    return None


def _write_map(group: Group, step: Step, thread: int, end: Stretch, data: Array) -> None:
    """One thread writes a whole map."""
    if observer := group.wave.run.observer:
        threads = np.full(len(end.offsets), thread)
        access = Access(group, step, "writes", end.region, threads, end.offsets, 16)
        access.values = data.view(UNSIGNED[16])
        observer.access(access)
    end.write(data)


def _blackwell_objection(
    wave: Wave, map: TensorMap, start: tuple[int, ...], mode: str, loads: bool
) -> tuple[str, str] | None:
    """The same, for the rules of packed maps, gathers and scatters."""
    gpu = wave.run.gpu
    if map.swizzle_atom != 16 and not gpu.is_blackwell:
        return "undefined", (
            f"uses a tensor map with a swizzle that the {gpu} does not have: a TMA atom takes its "
            "swizzle in bytes, as S<1,4,3>, S<2,4,3> or S<3,4,3>"
        )
    if map.element in tensormaps.PACKED_BITS and not gpu.is_blackwell:
        return "undefined", f"uses a tensor map of packed elements that the {gpu} does not have"
    if mode.startswith("tile::") and map.box[1] != 1:
        return "bounds", f"copies four rows with a map whose box has {map.box[1]} rows, and not 1"
    if map.element not in tensormaps.PACKED_BITS:
        return None
    if map.element == "b4x16_p64" and not loads:
        return "bounds", "stores with a map of padded 4-bit elements, which TMA can only load"
    unit = 32 if map.element == "b4x16" else 128 if loads else 64
    if start[0] % unit:
        return "alignment", f"starts a TMA box at {start}, not at a multiple of {unit} elements"
    return None


def _replace(line: Line) -> Action:
    """`tensormap.replace`, which changes one field of a map in memory."""
    line.need("tile")
    line.need("b1024")
    field = line.need(*_FIELDS)
    type = line.type("b32", "b64")
    address, *ordinal, value = line.expect(2, 3)
    target = Target.of(line, address)
    read = line.source(value, type)
    index = line.number(ordinal[0]) if ordinal else None

    def run(group: Group) -> None:
        request = Request(group.wave, line.step, "writes", tensormaps.SIZE, 64)
        lanes = group.threads, target.address(group), group.pick(read(group))
        last = None
        for thread, at, new in zip(*(each.tolist() for each in lanes), strict=True):
            if last == (thread >> 5, at, new):  # the DSL has all the lanes of a warp make one edit
                continue
            last = (thread >> 5, at, new)
            if end := Stretch.at(request, target.space, thread, at):
                data = tensormaps.replace(end.read().tobytes(), field, index, new)
                _write_map(group, line.step, thread, end, np.frombuffer(data, np.uint8))
        group.wave.run.changed()

    return run


def _copy_map(line: Line) -> Action:
    """`tensormap.cp_fenceproxy`: each warp copies one map from shared to global memory."""
    line.skip()
    destination, source = (line.address(operand) for operand in line.expect(3)[:2])

    def run(group: Group) -> None:
        wave = group.wave
        lanes = (group.threads, destination(group), source(group))
        read, write = (
            Request(wave, line.step, verb, tensormaps.SIZE, 64) for verb in ("reads", "writes")
        )
        firsts = np.unique(group.threads >> 5, return_index=True)[1]
        for thread, to, from_ in zip(*(each[firsts].tolist() for each in lanes), strict=True):
            old = Stretch.at(read, "shared", thread, from_)
            new = Stretch.at(write, "global", thread, to)
            if old and new:
                _write_map(group, line.step, thread, new, old.read())
        wave.run.changed()

    return run


BUILDERS: dict[str, Builder] = {
    "cp.async.bulk.tensor": _tensor_copy,
    "cp.reduce.async.bulk.tensor": _tensor_copy,
    "tensormap.replace": _replace,
    "tensormap.cp_fenceproxy": _copy_map,
}
