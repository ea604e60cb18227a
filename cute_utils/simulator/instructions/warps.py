"""Instructions in which the lanes of a warp meet: shuffles, votes, matches and reductions.

Terms:
    members: The lanes that an instruction's mask names, as a word with a bit for each lane. Each
        lane has its own mask, so that two halves of a warp can meet separately.
    present: The members that are at the instruction. It runs when all the others have exited.
    segment: One of the equal parts of a warp, within which a shuffle stays.
"""

from collections.abc import Callable, Iterator

import numpy as np

from cute_utils.errors import UnsupportedError
from cute_utils.gpus.hangs import Waiter
from cute_utils.simulator.arithmetic.floats import extreme
from cute_utils.simulator.arithmetic.formats import FORMATS
from cute_utils.simulator.arithmetic.spelling import DTYPES
from cute_utils.simulator.arrays import Array, Indices, Mask
from cute_utils.simulator.ptx.operands import Builder, Line
from cute_utils.simulator.state.groups import (
    LANES,
    Action,
    Group,
    Next,
    Signal,
    Wait,
    lane_bits,
    lanes_of,
)
from cute_utils.wording import runs

_ALL = np.full((1, 1), 2**32 - 1, np.uint32)
_OWN_BIT = (1 << LANES).astype(np.uint32)
_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add, "min": np.minimum, "max": np.maximum,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip


def converged(line: Line, members: str | None, body: Callable[[Group, Array], Signal]) -> Action:
    """Run `body` once the lanes in the mask `members` that have not exited are all here.

    If `members` is None, the mask is the whole warp. `body` gets the group, and for each lane the
    members that are present.
    """
    read = line.source(members, "b32") if members else lambda _: _ALL
    place = line.step.place

    def run(group: Group) -> Signal:
        wave = group.wave
        named = read(group)
        if not group.full:
            missing = named & (wave.alive[group.warps] & ~group.bits)[:, None]
            if (held := group.mask & (missing != 0)).any():
                absent = np.bitwise_or.reduce(np.where(held, missing, 0), axis=1)

                def explain() -> Iterator[Waiter]:
                    for warp, lanes in zip(group.warps.tolist(), lanes_of(absent), strict=True):
                        if lanes.any():
                            lack = f"it lacks {runs('lane', np.flatnonzero(lanes).tolist())}"
                            yield wave.waiter(warp, place, "wait at", line.text, lack)

                return Wait(~held, explain, gathers=True)
        if named is not _ALL and (outside := group.mask & (named & _OWN_BIT == 0)).any():
            text = f"runs {line.text} in lanes that its member mask leaves out"
            wave.run.complain(
                wave.fault("barrier", place, group.threads[group.pick(outside)], text)
            )
        if wave.run.observer:
            wave.run.observer.converge(group, named)
        return body(group, named if group.full else named & group.bits[:, None])

    return run


def whole_warps(line: Line, body: Callable[[Group], None]) -> Action:
    """Run `body` once each warp has met. A warp that lacks some of its 32 lanes is refused."""
    line.skip(["sync", "aligned"])

    def checked(group: Group, present: Array) -> None:
        if not group.full and (group.bits[group.bits != 0] != 2**32 - 1).any():
            reason = "PTX leaves its result open in a warp that lacks some of its lanes"
            raise UnsupportedError(f"{line.step.place}: {line.text} is not simulated: {reason}.")
        body(group)

    return converged(line, None, checked)


def source_lanes(mode: str, lane: Array, packed: Array) -> tuple[Indices, Mask]:
    """The lane that each lane of a shuffle reads, and whether that was in range.

    `lane` and `packed` are the operands that PTX calls b and c. A lane whose source is out of range
    reads itself.
    """
    lane = lane & 31
    clamp = packed & 31
    segment = packed >> 8 & 31
    lowest = LANES & segment
    bound = lowest | clamp & ~segment
    if mode == "up":
        source = LANES - lane
        inside = source >= bound
    else:
        source = {"down": LANES + lane, "bfly": LANES ^ lane}.get(mode, lowest | lane & ~segment)
        inside = source <= bound
    return np.where(inside, source, LANES), inside


def shuffled(group: Group, value: Array, source: Indices) -> Array:
    """A register as each lane reads it from the lane `source`."""
    if value.shape[1] == 1:
        return value
    if len(source) > 1:
        return np.take_along_axis(group.whole(value), source, axis=1)
    first = source[0, 0]
    if (source == first).all():
        return value[:, first : first + 1]
    return value.take(source[0], axis=1)


def _shuffle(line: Line) -> Action:
    mode = line.need("up", "down", "bfly", "idx")
    line.type("b32")
    target, value, lane, packed, members = line.expect(5)
    read, lanes, bounds = (line.source(name, "s32") for name in (value, lane, packed))
    write, write_inside = line.results(target, "b32", "pred")

    def body(group: Group, present: Array) -> None:
        source, inside = source_lanes(mode, lanes(group), bounds(group))
        result = shuffled(group, read(group), source)
        if not group.full:  # PTX leaves an absent lane's value open, and an H100 gives zero
            result = np.where(shuffled(group, group.mask, source), result, 0)
        write(group, result)
        write_inside(group, inside)

    return converged(line, members, body)


def _vote(line: Line) -> Action:
    mode = line.need("all", "any", "uni", "ballot")
    type = line.type("pred", "b32")
    target, value, members = line.expect(3)
    read = line.source(value, "pred")
    write = line.result(target, type)

    def body(group: Group, present: Array) -> None:
        votes = lane_bits(group.mask & read(group))[:, None] & present
        everyone = votes == present
        anyone = votes != 0
        results = {"all": everyone, "any": anyone, "uni": everyone | ~anyone, "ballot": votes}
        write(group, results[mode])

    return converged(line, members, body)


def _match(line: Line) -> Action:
    mode = line.need("any", "all")
    type = line.type("b32", "b64")
    line.need("sync")
    target, value, members = line.expect(3)
    read = line.source(value, type)
    write, write_all = line.results(target, "b32", "pred")

    def body(group: Group, present: Array) -> None:
        values = group.whole(read(group))
        equal = (values[:, :, None] == values[:, None, :]).reshape(-1, 32)
        same = lane_bits(equal).reshape(-1, 32) & present
        write(group, same if mode == "any" else np.where(same == present, same, 0))
        write_all(group, same == present)

    return converged(line, members, body)


def _reduce_floats(line: Line) -> Action:
    name = line.need("min", "max")
    choose = extreme(name, FORMATS[line.type("f32")], keeps_nan=bool(line.take("NaN")))
    of_magnitudes = line.take("abs")
    target, value, members = line.expect(3)
    read = line.source(value, "f32")
    write = line.result(target, "f32")

    def body(group: Group, present: Array) -> None:
        own = group.whole(np.abs(read(group)) if of_magnitudes else read(group))
        # By (warp, lane that gets the result, lane that gives a value). A lane's own value stands
        # in for those that do not count.
        values = np.where(present[:, :, None] & _OWN_BIT, own[:, None, :], own[:, :, None])
        while values.shape[2] > 1:
            values = choose(values[..., ::2], values[..., 1::2])
        write(group, values[..., 0])

    return converged(line, members, body)


def _reduce(line: Line) -> Action:
    if "f32" in line.types:
        return _reduce_floats(line)
    name = line.need(*_REDUCTIONS)
    type = line.type("u32", "s32", "b32")
    target, value, members = line.expect(3)
    read = line.source(value, type)
    write = line.result(target, type)
    dtype = DTYPES[type]
    limits = np.iinfo(DTYPES[type])
    neutral = {"min": limits.max, "max": limits.min, "and": limits.max}.get(name, 0)

    def body(group: Group, present: Array) -> None:
        # By (warp, lane that gets the result, lane that gives a value).
        counted = (present[:, :, None] & _OWN_BIT) != 0
        values = np.where(counted, group.whole(read(group))[:, None, :], dtype.type(neutral))
        write(group, _REDUCTIONS[name].reduce(values, axis=2, dtype=dtype))

    return converged(line, members, body)


def _elect(line: Line) -> Action:
    target, members = line.expect(2)
    write_lane, write_chosen = line.results(target, "u32", "pred")

    def body(group: Group, present: Array) -> None:
        lowest = present & -present
        lane = np.frexp(lowest)[1] - 1  # the position of that one bit
        write_lane(group, lane.astype(np.uint32))
        write_chosen(group, lowest == _OWN_BIT)

    return converged(line, members, body)


def _active_mask(line: Line) -> Action:
    write = line.result(line.expect(1)[0], line.type("b32"))
    return lambda group: write(group, group.bits[:, None])


def _sync_warp(line: Line) -> Action:
    """Unlike the others, this may be met by lanes that are at another `bar.warp.sync`.

    So each lane that arrives leaves its mask in `wave.syncing`, until all its members have done so.
    """
    members = line.source(line.expect(1)[0], "b32")
    place = line.step.place

    def arrive(group: Group) -> Signal:
        wave = group.wave
        if wave.run.observer:
            wave.run.observer.converge(group, members(group))
        if not group.full:
            wave.syncing[group.threads] = group.pick(members(group))
            wave.run.events += 1
        return Next.GATHER if group.splits_a_warp else None

    def leave(group: Group) -> Signal:
        wave = group.wave
        if group.full and not wave.syncing.any():
            return None
        needs = wave.syncing.reshape(-1, 32)[group.warps]
        not_arrived = wave.alive[group.warps] & ~lane_bits(needs != 0)
        absent = needs & not_arrived[:, None]
        wave.syncing.reshape(-1, 32)[group.warps] = np.where(absent != 0, needs, 0)
        if not (held := group.mask & (absent != 0)).any():
            return None
        group.has_hidden_effects = True

        def explain() -> Iterator[Waiter]:
            for row in np.flatnonzero(held.any(axis=1)):
                lanes = np.flatnonzero(lanes_of(absent[row, held[row]]).any(axis=0)).tolist()
                lack = f"it lacks {runs('lane', lanes)}"
                yield wave.waiter(group.warps[row], place, "wait at", "sync_warp", lack)

        return Wait(~held, explain, gathers=True)

    line.then = leave
    return arrive


BUILDERS: dict[str, Builder] = {
    "shfl.sync": _shuffle,
    "vote.sync": _vote,
    "match": _match,
    "redux.sync": _reduce,
    "elect.sync": _elect,
    "activemask": _active_mask,
    "bar.warp.sync": _sync_warp,
}
