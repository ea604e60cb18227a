"""The instructions of mbarriers. `state.mbarriers` keeps their counts and phases.

Terms:
    slot: The number of an mbarrier: its offset in the wave's shared memory, divided by 8.
    phase: An mbarrier's phase completes when no arrival is pending and all the bytes that it
        expects have come. A wait names a phase by its parity, and passes once that one is over.
    token: What an arrival gives back, which PTX calls the state. Its form is left open. Here it has
        the pending arrivals in its upper half, and the number of the phase in its lower.
"""

from collections.abc import Callable, Iterator

import numpy as np

from cute_utils.errors import DeviceFault
from cute_utils.gpus.hangs import Waiter
from cute_utils.simulator.arrays import Addresses, Counts, Indices, Mask, Offsets
from cute_utils.simulator.instructions.accesses import Target
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.operands import Builder, Line
from cute_utils.simulator.state.addresses import Request
from cute_utils.simulator.state.groups import Action, Group, Next, Signal, Wait
from cute_utils.simulator.state.mbarriers import MOST
from cute_utils.simulator.state.transfers import InFlight
from cute_utils.simulator.state.waves import Wave

#: The nanoseconds for which a `try_wait` with no limit of its own waits.
_PATIENCE = 10_000
_PENDING_SHIFT = 32


def slots_at(wave: Wave, step: Step, space: str, threads: Indices, addresses: Addresses) -> Indices:
    """The slots of the mbarriers at some addresses."""
    parts = Request(wave, step, "uses an mbarrier of", 8, 8).locate(space, threads, addresses)
    if len(parts) != 1 or len(parts[0].offsets) < len(threads):
        raise DeviceFault(f"{step.place} has no mbarrier at its address.")
    if parts[0].region is not wave.shared:
        wave.run.fail(
            wave.fault("bounds", step.place, threads, "has an mbarrier outside shared memory")
        )
    slots = parts[0].offsets >> 3
    if not step.spelling.startswith(("mbarrier.init", "mbarrier.inval")):
        wave.mbarriers.require_intact(step, threads, slots)
    return slots


def require_beside(
    wave: Wave, step: Step, threads: Indices, offsets: Offsets, slots: Indices, together: int = 1
) -> None:
    """Complain of data that is sent to one block while another block's mbarrier is told of it.

    If `together` is 2, the two may be the blocks of one pair.
    """
    receivers = offsets // wave.shared_stride
    owners = slots * 8 // wave.shared_stride
    if (apart := np.flatnonzero(receivers // together != owners // together)).size:
        receiver, owner = (wave.block_indices[blocks[apart[0]]] for blocks in (receivers, owners))
        text = (
            f"sends data to block {receiver} and names an mbarrier of block {owner}, "
            f"where PTX requires both to be in one {'pair' if together == 2 else 'block'}"
        )
        wave.run.complain(wave.fault("undefined", step.place, threads[apart], text))


def held_at(group: Group, step: Step, action: str, slots: Indices, passes: Mask) -> Wait:
    """A wait of the lanes that do not pass. `slots` and `passes` are for the active lanes."""
    wave = group.wave
    barriers = group.wave.mbarriers

    def explain() -> Iterator[Waiter]:
        pairs = np.stack([group.threads >> 5, slots], axis=1)[~passes]
        for warp, slot in np.unique(pairs, axis=0).tolist():
            phase = f", phase {barriers.phase[slot] % 2}" if barriers.live[slot] else ""
            yield wave.waiter(
                warp, step.place, action, barriers.name(slot) + phase, barriers.lack(slot)
            )

    return Wait(group.spread(passes), explain, mbarriers=slots, place=step.place)


def until_initialised(group: Group, step: Step, action: str, slots: Indices) -> Wait | None:
    """Hold a group that uses a barrier before its `init`, which another warp may be about to run.

    `slots` has an entry for each active lane, or a row if a lane uses several barriers.
    """
    exists = group.wave.mbarriers.live[slots]
    if exists.all():
        return None
    if slots.ndim == 1:
        return held_at(group, step, action, slots, exists)
    first_missing = slots[np.arange(len(slots)), exists.argmin(axis=1)]
    return held_at(group, step, action, first_missing, np.asarray(exists.all(axis=1)))


def _barriers(line: Line, operand: str) -> Callable[[Group], Indices]:
    """Reads an address operand as the slot of each active lane's mbarrier."""
    line.type("b64")
    target = Target.of(line, operand)

    def slots(group: Group) -> Indices:
        return slots_at(group.wave, line.step, target.space, group.threads, target.address(group))

    return slots


def _count(line: Line, operand: str, noun: str, least: int) -> Callable[[Group], Counts]:
    """Reads each active lane's number of arrivals or bytes, which must be one that PTX allows."""
    read = line.source(operand, "u32")

    def counts(group: Group) -> Counts:
        values = group.pick(read(group))
        if (bad := (values < least) | (values > MOST)).any():
            text = f"gives an mbarrier {values[bad][0]} {noun}, outside {least} to {MOST}"
            group.wave.run.fail(
                group.wave.fault("barrier", line.step.place, group.threads[bad], text)
            )
        return values.astype(np.int32)

    return counts


def _tell_observer(group: Group, step: Step, use: str, slots: Indices, counts: Counts) -> None:
    if observer := group.wave.run.observer:
        observer.mbarrier_use(group.wave, step, use, group.threads, slots, counts)


def _init(line: Line) -> Action:
    address, count = line.expect(2)
    barriers = _barriers(line, address)
    counts = _count(line, count, "arrivals", 1)

    def run(group: Group) -> None:
        wave = group.wave
        slots = barriers(group)
        wave.mbarriers.initialise(slots, counts(group))
        if wave.run.observer:
            wave.run.observer.mbarrier_init(group, line.step, slots)

    return run


def _invalidate(line: Line) -> Action:
    barriers = _barriers(line, line.expect(1)[0])

    def run(group: Group) -> None:
        wave = group.wave
        slots = barriers(group)
        if wave.run.observer:
            wave.run.observer.mbarrier_invalidate(group, line.step, slots)
        wave.mbarriers.invalidate(slots)

    return run


def _transaction(line: Line) -> Action:
    expects = "expect_tx" in line.text
    address, count = line.expect(2)
    barriers = _barriers(line, address)
    counts = _count(line, count, "bytes", 0)

    def run(group: Group) -> Signal:
        slots = barriers(group)
        nbytes = counts(group)
        state = group.wave.mbarriers
        if wait := until_initialised(group, line.step, "count bytes on", slots):
            return wait
        if expects:
            _tell_observer(group, line.step, "expect", slots, nbytes)
            state.expect(slots, nbytes)
        else:
            _tell_observer(group, line.step, "send", slots, nbytes)
            state.deliver(slots, nbytes)
        return None

    return run


def _arrive(line: Line) -> Action:
    expects = line.take("expect_tx")
    drops = "arrive_drop" in line.text
    line.take("noComplete")
    target, address, *rest = line.expect(2, 3)
    count = rest[0] if rest else "1"  # of bytes with `.expect_tx`, and else of arrivals
    barriers = _barriers(line, address)
    write = line.result(target, "b64")
    step = line.step
    counts = _count(line, "1" if expects else count, "arrivals", 1)
    expected = _count(line, count, "bytes", 0) if expects else None

    def run(group: Group) -> Signal:
        slots = barriers(group)
        arrivals = counts(group)
        state = group.wave.mbarriers
        if wait := until_initialised(group, step, "arrive on", slots):
            return wait
        token = state.pending[slots].astype(np.int64) << _PENDING_SHIFT | state.phase[slots]
        if expected:
            _tell_observer(group, step, "expect", slots, expected(group))
            np.add.at(state.expected, slots, expected(group))
        _tell_observer(group, step, "arrive", slots, arrivals)
        if drops:
            np.subtract.at(state.count, slots, arrivals)
        state.arrive(step, group.threads, slots, arrivals)
        write(group, group.spread(token))
        return Next.OFFER

    return run


def _pending_count(line: Line) -> Action:
    target, token = line.expect(2)
    read = line.source(token, line.type("b64"))
    write = line.result(target, "u32")
    return lambda group: write(group, (read(group) >> _PENDING_SHIFT).astype(np.uint32))


def _is_patient(group: Group, step: Step) -> bool:
    """Whether a `try_wait` with no time limit of its own waits, which PTX leaves open.

    If no loop repeats it, a bug may lie on either path after it. So it waits only once, just after
    it has first failed. But a relaxed one always waits, since by passing it fails to order.
    """
    wave = group.wave
    if ".relaxed" in step.spelling or wave.run.program.flow.is_retried(group.pc):
        return True
    return wave.run.is_staggered or wave.mbarriers.tries.get(step) == 1


def _wait(line: Line) -> Action:
    may_suspend = "try_wait" in line.text
    by_parity = line.take("parity")
    target, address, phase, *rest = line.expect(3, 4)
    limit = rest[0] if rest else str(_PATIENCE)
    barriers = _barriers(line, address)
    write = line.result(target, "pred")
    step = line.step
    parity = line.source(phase, "s32" if by_parity else "s64")
    patience = line.source(limit, "u32")

    def run(group: Group) -> Signal:
        wave = group.wave
        slots = barriers(group)
        expired = group.expired
        state = wave.mbarriers
        group.expired = False
        is_over = ((state.phase[slots] ^ group.pick(parity(group))) & 1) != 0
        passes = is_over & state.live[slots]
        if not passes.all():
            wait = held_at(group, step, "wait on", slots, passes)
            if may_suspend and not expired and (rest or _is_patient(group, step)):
                wait.timeout = int(group.pick(patience(group)).max())
                return wait
            group.polled = wait
        if wave.run.observer and passes.any():
            wave.run.observer.mbarrier_pass(wave, step, group.threads[passes], slots[passes])
        if step in state.tries or not passes.all():
            state.tries[step] = state.tries.get(step, 0) + 1
        write(group, group.spread(passes))
        return None

    return run


def _arrive_after_copies(line: Line) -> Action:
    """An arrival that lands after the thread's earlier `cp.async` copies."""
    # Without `.noinc` it first adds one to the pending arrivals, so that the two cancel out.
    increments = not line.take("noinc")
    step = line.step
    barriers = _barriers(line, line.expect(1)[0])

    def run(group: Group) -> Signal:
        wave = group.wave
        threads = group.threads
        slots = barriers(group)
        if wait := until_initialised(group, step, "arrive on", slots):
            return wait
        ones = np.ones(len(slots), np.int32)
        slot_of = np.zeros(wave.warps * 32, np.int64)  # by thread of the wave
        slot_of[threads] = slots
        if increments:
            np.add.at(wave.mbarriers.pending, slots, ones)
        _tell_observer(group, step, "arrive", slots, ones)
        copies = wave.queues.copies.covered(threads)
        if observer := wave.run.observer:
            for work, among in copies:
                observer.retire("cp.async", work, among, slot_of[work.threads])

        def move(lanes: Indices) -> None:
            for work, among in copies:
                work.land(among)
            wave.mbarriers.arrive(step, threads[lanes], slots[lanes], ones[lanes])

        InFlight(wave, threads, move, signals=True).issue()
        return Next.OFFER

    return run


BUILDERS: dict[str, Builder] = {
    "mbarrier.init": _init,
    "mbarrier.inval": _invalidate,
    "mbarrier.expect_tx": _transaction,
    "mbarrier.complete_tx": _transaction,
    "mbarrier.arrive": _arrive,
    "mbarrier.arrive_drop": _arrive,
    "mbarrier.pending_count": _pending_count,
    "mbarrier.test_wait": _wait,
    "mbarrier.try_wait": _wait,
    "cp.async.mbarrier.arrive": _arrive_after_copies,
}
