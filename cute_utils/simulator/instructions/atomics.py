"""`atom` and `red`. Lanes that meet at one address take their turns in the order of threads.

A *cell* is one of the distinct addresses of an instruction. The lanes are sorted by their cells,
and the functions here share these arrays:

| name | an entry for each | meaning |
| --- | --- | --- |
| `before` | cell | its value before the instruction |
| `starts` | cell | the first of its lanes |
| `cell_of` | sorted lane | its cell |
| `values` | sorted lane | its operand |
| `after` | sorted lane | the value of its cell after its turn |

If three lanes add 1, 2 and 4 to a cell that holds 10, `after` is 11, 13, 17. Each lane finds what
the lane before it left: 10, 11, 13.
"""

from collections.abc import Callable

import numpy as np

from cute_utils.simulator.arithmetic import combine
from cute_utils.simulator.arrays import Array, Indices, Offsets
from cute_utils.simulator.instructions.accesses import Target, element_type
from cute_utils.simulator.ptx.operands import Builder, Line, dtype_of
from cute_utils.simulator.state.groups import UNSIGNED, Action, Group
from cute_utils.simulator.state.memory import Region

OPERATIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor", "exch")
_Combine = Callable[[Array, Array], Array]


def update(
    region: Region,
    offsets: Offsets,
    operation: str,
    type: str,
    values: Array,
    expected: Array | None = None,
) -> tuple[Array, bool]:
    """Apply an atomic operation for each lane in turn.

    Gives what each lane found, and whether memory is now different. `expected` is for ``cas``.
    """
    order = np.argsort(offsets, kind="stable")
    starts = np.flatnonzero(np.diff(offsets[order], prepend=-1))
    cells = offsets[order[starts]]
    values = values[order]
    before = region.load(cells, values.itemsize).view(values.dtype)
    cell_of = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
    if expected is not None:
        after = _swaps(before, cell_of, values, expected[order])
    elif operation == "exch":
        after = values
    else:
        function = combine(operation, type, region.space)
        is_integer = type[0] in "bus" and type[1:].isdigit()
        is_associative = is_integer and operation not in ("inc", "dec")
        scan = _scan if is_associative else _turns
        after = scan(function, before, starts, cell_of, values)
    found = np.roll(after, 1)
    found[starts] = before
    final = after[np.append(starts[1:], len(order)) - 1]
    region.store(cells, final)
    in_order = np.empty_like(found)
    in_order[order] = found
    return in_order, final.tobytes() != before.tobytes()


def _scan(
    function: _Combine, before: Array, starts: Indices, cell_of: Indices, values: Array
) -> Array:
    """`after` for an associative operation: a prefix scan, whose reach doubles in each pass."""
    after = values.copy()
    reach = 1
    after[starts] = function(before, values[starts])
    while (same := np.flatnonzero(cell_of[reach:] == cell_of[:-reach])).size:
        after[same + reach] = function(after[same], after[same + reach])
        reach *= 2
    return after


def _turns(
    function: _Combine, before: Array, starts: Indices, cell_of: Indices, values: Array
) -> Array:
    """`after` where the order matters. Pass n gives every cell the turn of its nth lane."""
    after = np.empty_like(values)
    lanes = starts
    current = before
    ends = np.append(starts[1:], len(values))
    if values.dtype.kind == "f" and len(starts) ** 2 < len(values):
        # Many lanes add floats to a few cells. NumPy's running sum is quicker than the passes, and
        # is used if the instruction's own arithmetic agrees with each of its steps.
        for start, end, first in zip(starts, ends, before, strict=True):
            after[start:end] = np.add.accumulate(np.append(first, values[start:end]))[1:]
        found = np.roll(after, 1)
        found[starts] = before
        if function(found, values).tobytes() == after.tobytes():
            return after
    while lanes.size:
        after[lanes] = function(current, values[lanes])
        more = lanes + 1 < ends[cell_of[lanes]]
        current = after[lanes][more]
        lanes = lanes[more] + 1
    return after


def _swaps(before: Array, cell_of: Indices, values: Array, expected: Array) -> Array:
    """`after` for compare-and-swap. Each pass finds, in every cell, the next lane that succeeds."""
    bits = f"V{values.itemsize}"
    after = before[cell_of]
    undecided = np.ones(len(values), bool)  # the lanes that come after the last success
    while (hits := np.flatnonzero(undecided & (after.view(bits) == expected.view(bits)))).size:
        cells, firsts = np.unique(cell_of[hits], return_index=True)
        winner = np.full(len(before), len(values))
        winner[cells] = hits[firsts]
        beyond = np.arange(len(values)) - winner[cell_of]
        after[beyond >= 0] = values[winner[cell_of[beyond >= 0]]]
        undecided = beyond > 0
    return after


def _atomic(line: Line) -> Action:
    line.skip_cache_hints()
    line.take("noftz")
    returns = line.mnemonic == "atom"
    if returns:
        operation = line.need(*OPERATIONS, "cas")
        result, address, *compared, last = line.expect(4 if operation == "cas" else 3)
        results = line.elements(result)
    else:
        operation = line.need(*OPERATIONS)
        address, *compared, last = line.expect(2)
        results = ()
    type, width = element_type(line, line.elements(last))
    target = Target.of(line, address, "relaxed")
    size = dtype_of(type).itemsize
    compare = line.source(compared[0], type) if compared else None
    readers = line.stored(last, type)
    writers = [line.result(name, type) for name in results]
    if operation not in ("cas", "exch"):
        combine(operation, type, "global")  # refuses a type that the operation does not have

    def run(group: Group) -> None:
        values = np.stack([group.pick(read(group)) for read in readers])
        expected = group.pick(compare(group)) if compare else None
        found = np.zeros(values.shape, UNSIGNED[size])
        parts = target.locate(group, "updates", width)
        for part in parts:
            region, lanes, offsets = part
            for index, each in enumerate(values):
                old, changed = update(
                    region, offsets + index * size, operation, type,
                    each[lanes], None if expected is None else expected[lanes],
                )  # fmt: skip
                found[index, lanes] = old.view(found.dtype)
                if changed:
                    group.wave.run.changed()
            failed = None
            if expected is not None:
                failed = found[0, lanes] != expected[lanes].view(found.dtype)
            target.tell(group, "updates", part, width, found=found[:, lanes], failed=failed)
        for write, each in zip(writers, found, strict=False):
            write(group, group.spread(each))
        if returns:
            target.poll(group, parts)

    return run


BUILDERS: dict[str, Builder] = {"atom": _atomic, "red": _atomic}
