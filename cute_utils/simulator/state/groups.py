"""A *group*: lanes, from any warps and blocks of one wave, that are at the same instruction.

A group has a list of warps, and a mask that says which lanes of them are *active*. The rest are
*idle*: they have exited, or belong to another group.

A register is an array of shape (warps, 32), with a row for each of the group's warps and a column
for each lane. An axis along which the value cannot vary has length 1, so a kernel's parameter is
(1, 1), `%ctaid` is (warps, 1) and `%laneid` is (1, 32).

A step replaces a register's array, and never changes it in place. So groups can share arrays. Nor
does a step need the mask to write a register, since what idle lanes hold is dropped when groups
merge. The one array that does change in place is a WGMMA's accumulator, when the WGMMA lands.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from cute_utils.simulator.arrays import Array, Indices, LaneBits, Mask

if TYPE_CHECKING:
    from cute_utils.gpus.hangs import Waiter
    from cute_utils.simulator.ptx.syntax import Place
    from cute_utils.simulator.state.waves import Wave

#: A dtype for each size in bytes. NumPy has no integer of 16 bytes, so complex128 carries the bits.
UNSIGNED: dict[int, np.dtype[Any]] = {
    **{size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)},
    16: np.dtype(np.complex128),
}
#: Each lane's number, as a register.
LANES = np.arange(32).reshape(1, 32)


class Next(Enum):
    """What a step that has finished asks of the scheduler."""

    #: All the group's lanes take the step's branch.
    BRANCH = auto()
    #: The group's threads have finished.
    EXIT = auto()
    #: Go to the next step, but let the seed choose whether another group runs first.
    OFFER = auto()
    #: Go to the next step, and merge with the groups that are there already.
    GATHER = auto()


class Diverge(NamedTuple):
    """A branch that only some of a group's active lanes take."""

    taken: Mask


@dataclass
class Wait:
    """Why a step cannot finish yet. It is run again when something has happened.

    A step that polls, and so finishes either way, leaves one in `Group.polled`.
    """

    #: The lanes for which the step could finish, in the shape of a register.
    ready: Mask
    #: Says what each warp is waiting for, for the report of a hang. It is None for a sleep.
    explain: Callable[[], Iterable[Waiter]] | None
    #: If the step can give up, the nanoseconds after which it is run with `Group.expired` set.
    timeout: int | None = None
    #: Whether it waits for other lanes to reach this same step.
    gathers: bool = False
    #: For each active lane, the slot of the mbarrier that it waits on.
    mbarriers: Indices | None = None
    #: Whether it waits only so that other lanes may catch up, and ends once nothing else can run.
    is_pause: bool = False
    #: Whether the step polls global memory.
    on_global: bool = False
    #: The step's source line.
    place: Place | None = None


#: What running a step gives. None means that the group goes on to the next step.
Signal: TypeAlias = Next | Diverge | Wait | None
#: The function that runs a step.
Action: TypeAlias = "Callable[[Group], Signal]"
#: Makes one register of a merged group from that register of each of its two parts.
_Blend: TypeAlias = Callable[[Array, Array], Array]


def typed(value: Array, dtype: np.dtype[Any]) -> Array:
    """A register's bits as another type. A narrower type takes the low bits."""
    if value.dtype is dtype:
        return value
    if value.itemsize == dtype.itemsize:
        return value.view(dtype)
    return value.view(UNSIGNED[value.itemsize]).astype(UNSIGNED[dtype.itemsize]).view(dtype)


@cache
def cell_of(byte: int, width: int) -> Array:
    """One element of `width` bytes that all have the same value. It is read-only.

    It has no axis, since NumPy scatters such an array twice as fast as one of length 1.
    """
    return np.frombuffer(bytes([byte]) * width, UNSIGNED[width]).reshape(())


def lane_bits(mask: Mask) -> LaneBits:
    """Each row of 32 booleans as one word, with lane 0 in the lowest bit."""
    return np.packbits(mask, axis=1, bitorder="little").view(np.uint32)[:, 0]


def lanes_of(bits: LaneBits) -> Mask:
    """The inverse of `lane_bits`."""
    lanes: Mask = (bits[:, None] >> LANES) & 1 != 0
    return lanes


class Group:
    """Lanes that run together. The set never changes: a split or a merge makes new groups."""

    def __init__(self, wave: Wave, warps: Indices, mask: Mask, regs: list[Any], pc: int) -> None:
        self.wave = wave
        #: (warps,): the number in the wave of each row's warp, in rising order.
        self.warps = warps
        #: (warps, 32): the active lanes.
        self.mask = mask
        #: Each register's array, by its number. One that no later step reads may be None.
        self.regs = regs
        #: The index of the step that it runs next.
        self.pc = pc
        #: How many lanes are active, and whether all are.
        self.count = int(np.count_nonzero(mask))
        self.full = self.count == mask.size
        #: Arrays that an observer keeps beside registers, by a name of its own and the register's
        #: number. They are split and merged as registers are. A missing one counts as zeros.
        self.taints: dict[tuple[str, int], Array] = {}
        #: The pcs at which it is to wait for lanes from which it has split, the innermost last.
        #: Each has a token, which the groups that came of that split share.
        self.reconvergence_points: dict[int, object] = {}
        #: How many steps its lanes have run. After a merge it is the larger count.
        self.executed = 0
        #: Set when its wait has timed out. The step that waited clears it.
        self.expired = False
        #: Its latest poll in this iteration of a loop: a look, without blocking, at memory that
        #: others may change, at an mbarrier's phase, or at the clock.
        self.polled: Wait | None = None
        #: Whether this iteration did something that neither memory nor registers show, such as
        #: read the clock or arrive at a barrier. The next iteration may then go differently.
        self.has_hidden_effects = False
        #: By the head of each loop in which it has polled: `Run.changes` and the loop's state at
        #: the end of the last iteration. Groups share this dict, so it is replaced and not changed.
        self.polling_loops: dict[int, tuple[int, list[Array]]] = {}

    @cached_property
    def _active(self) -> tuple[Indices, ...]:
        """The row of each active lane, and its column."""
        return np.nonzero(self.mask)

    @cached_property
    def _stretch(self) -> slice | None:
        """Where the active lanes are in a flattened register, if no idle lane lies among them."""
        flat = self.mask.reshape(-1)
        first = int(flat.argmax())
        stretch = slice(first, first + self.count)
        return stretch if np.count_nonzero(flat[stretch]) == self.count else None

    @cached_property
    def threads(self) -> Indices:
        """(count,): each active lane's number in the wave, 32 times its warp plus its lane."""
        return self.pick(self.warps[:, None] * 32 + LANES)

    @cached_property
    def bits(self) -> LaneBits:
        """(warps,): the active lanes of each warp, as a word."""
        return lane_bits(self.mask)

    @cached_property
    def active_warps(self) -> Indices:
        """The warps that have an active lane."""
        return self.warps if self.full else self.warps[self.bits != 0]

    @property
    def splits_a_warp(self) -> bool:
        """Whether some warp has lanes here, and others elsewhere that have not exited."""
        if self.full:
            return False
        return bool(((self.bits != 0) & (self.bits != self.wave.alive[self.warps])).any())

    def whole(self, value: Array) -> Array:
        """A register, broadcast to (warps, 32)."""
        return value if value.shape == self.mask.shape else np.broadcast_to(value, self.mask.shape)

    def pick(self, value: Array) -> Array:
        """(count,): a register's values in the active lanes. It is a fast `whole(value)[mask]`."""
        rows, columns = value.shape
        if value.size == 1:
            return value.repeat(self.count)
        if self.full and rows == len(self.warps):
            return value.reshape(-1) if columns == 32 else value.repeat(32)
        if self._stretch and value.shape == self.mask.shape:
            return value.ravel()[self._stretch]
        active_rows, active_columns = self._active
        if rows == 1:
            return value.take(active_columns)
        if columns == 1:
            return value.take(active_rows)
        return value[active_rows, active_columns]

    def spread(self, values: Array) -> Array:
        """The inverse of `pick`, with zeros in the idle lanes."""
        if self.full:
            return np.ascontiguousarray(values).reshape(self.mask.shape)
        register = np.zeros(self.mask.shape, values.dtype)
        if self._stretch:
            register.ravel()[self._stretch] = values
        else:
            register[self._active] = values
        return register

    def part(self, mask: Mask, pc: int, compact: bool) -> Group:
        """A new group at `pc`, of the lanes in a mask. `compact` drops the warps that have none."""
        has_lanes = mask.any(axis=1) if compact else None
        if has_lanes is None or has_lanes.all():
            part = Group(self.wave, self.warps, mask, self.regs.copy(), pc)
            part.taints = self.taints.copy()
        else:
            rows = np.flatnonzero(has_lanes)
            regs = self.wave.blank_registers()
            for number in self.wave.run.program.flow.live(pc):
                value = self.wave.settled(self.regs[number])
                regs[number] = value if len(value) == 1 else value[rows]
            part = Group(self.wave, self.warps[rows], mask[rows], regs, pc)
            for key, value in self.taints.items():
                part.taints[key] = value if len(value) == 1 else value[rows]
        part.reconvergence_points = self.reconvergence_points.copy()
        part.executed = self.executed
        part.polled = self.polled
        part.has_hidden_effects = self.has_hidden_effects
        part.polling_loops = self.polling_loops
        return part

    def merged(self, other: Group) -> Group:
        """A new group with the lanes of two that are at the same step."""
        blend: _Blend
        same_warps = self.warps is other.warps or np.array_equal(self.warps, other.warps)
        if same_warps:
            warps = self.warps
            mask = self.mask | other.mask
            blend = self._choose_by_lane
        else:
            warps, mask, blend = self._unite_warps(other)

        regs = self.regs.copy()
        settled = self.wave.settled
        for number in self.wave.run.program.flow.live(self.pc):
            mine = regs[number]
            theirs = other.regs[number]
            if mine is theirs and (same_warps or len(mine) <= 1):
                continue  # both have the same array, and it fits the merged group as it is
            regs[number] = blend(settled(mine), typed(settled(theirs), mine.dtype))
        group = Group(self.wave, warps, mask, regs, self.pc)

        for key, value in (self.taints | other.taints).items():
            zeros = np.zeros((1, 1), value.dtype)
            mine = self.taints.get(key, zeros)
            theirs = other.taints.get(key, zeros)
            group.taints[key] = mine if mine is theirs and same_warps else blend(mine, theirs)
        group.reconvergence_points = self.reconvergence_points | other.reconvergence_points
        group.executed = max(self.executed, other.executed)
        group.polled = self.polled or other.polled
        group.has_hidden_effects = self.has_hidden_effects or other.has_hidden_effects
        if self.polling_loops is other.polling_loops:
            group.polling_loops = self.polling_loops
        return group

    def _choose_by_lane(self, mine: Array, theirs: Array) -> Array:
        return np.where(self.mask, mine, theirs)

    def _unite_warps(self, other: Group) -> tuple[Indices, Mask, _Blend]:
        """The warps, the mask and the blend for a merge with a group that has different warps."""
        warps = np.union1d(self.warps, other.warps)
        my_rows = np.searchsorted(warps, self.warps)
        their_rows = np.searchsorted(warps, other.warps)
        share_a_warp = len(warps) < len(my_rows) + len(their_rows)
        mask = np.zeros((len(warps), 32), bool)
        mask[my_rows] = self.mask
        mask[their_rows] |= other.mask

        def blend(mine: Array, theirs: Array) -> Array:
            columns = 32 if share_a_warp else max(mine.shape[1], theirs.shape[1])
            both = np.zeros((len(warps), columns), mine.dtype)
            both[my_rows] = mine
            if share_a_warp:
                theirs = np.where(other.mask, theirs, both[their_rows])
            both[their_rows] = theirs
            return both

        return warps, mask, blend
