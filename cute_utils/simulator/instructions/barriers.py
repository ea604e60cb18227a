"""The instructions of named barriers, such as `bar.sync`, and of the cluster's barrier.

Terms:
    named barrier: One of a block's 16 barriers. It counts whole warps. It opens when the number of
        threads that the instruction gives have arrived, or the whole block if it gives none.
    held: Of a warp, that it has arrived and the barrier has not opened yet.

An instruction that waits at a named barrier is two steps, `arrive` and `leave`, so that a warp is
counted only once however often it tries to leave.

Some lanes may have been let run ahead while another spun on a flag (see `stalls`). A barrier brings
their warp together again, as on a card. Otherwise each part would issue the warp's one TMA store.
"""

from collections.abc import Iterator

import numpy as np

from cute_utils.gpus.hangs import Waiter
from cute_utils.simulator.arrays import Counts
from cute_utils.simulator.ptx.operands import Builder, Line, Reader
from cute_utils.simulator.state.barriers import BARRIERS
from cute_utils.simulator.state.groups import Action, Group, Next, Signal, Wait


def _for_each_warp(group: Group, read: Reader) -> Counts:
    """An operand as the first active lane of each active warp has it."""
    rows = np.flatnonzero(group.bits)
    first_lanes = group.mask[rows].argmax(axis=1)
    return group.whole(read(group))[rows, first_lanes].astype(np.int64)


def _barrier(line: Line) -> Action:
    line.skip(["cta", "aligned"])
    kind = line.need("sync", "arrive", "red")
    step = line.step
    operands = line.operands
    reduction = line.need("popc", "and", "or") if kind == "red" else ""
    if reduction:
        target, *middle, last = line.expect(3, 4)
        operands = tuple(middle)
        vote = line.source(last, "pred")
        write = line.result(target, line.type("u32" if reduction == "popc" else "pred"))
    else:
        line.expect(1, 2)
    has_count = len(operands) > 1
    number = line.source(operands[0], "u32")
    count = line.source(operands[1] if has_count else "0", "u32")  # 0 stands for the whole block

    def arrive(group: Group) -> Signal:
        wave = group.wave
        ids = _for_each_warp(group, number)
        counts = _for_each_warp(group, count)
        if (bad := (ids >= BARRIERS) | (counts % 32 != 0)).any():
            text = (
                f"uses named barrier {ids[bad][0]} for {counts[bad][0]} threads, "
                "where the id must be below 16 and the count a multiple of 32"
            )
            wave.run.fail(wave.fault("barrier", step.place, group.active_warps[bad] * 32, text))
        votes = None  # for each warp: how many lanes vote true, and how many vote
        if reduction:
            both = np.stack([group.mask & vote(group), group.mask], axis=1)
            votes = both.sum(axis=2)[group.bits != 0]
        wave.barriers.arrive(step, group, ids, counts, kind != "arrive", votes)
        if kind == "arrive":
            return Next.OFFER
        return Next.GATHER if not has_count or group.splits_a_warp else None

    def leave(group: Group) -> Signal:
        wave = group.wave
        barriers = group.wave.barriers
        held = (barriers.held[group.warps] & group.bits) != 0
        if held.any():

            def explain() -> Iterator[Waiter]:
                for warp in group.warps[held].tolist():
                    yield wave.waiter(warp, step.place, "wait at", *barriers.lack(warp))

            return Wait(~held[:, None], explain)
        if reduction:
            true, total = barriers.outcome[group.warps].T[:, :, None]
            results = {"popc": true.astype(np.uint32), "and": true == total, "or": true > 0}
            write(group, results[reduction])
        return None

    line.then = None if kind == "arrive" else leave
    return arrive


def _cluster_arrive(line: Line) -> Action:
    line.skip(["release", "relaxed", "aligned"])

    def run(group: Group) -> Signal:
        wave = group.wave
        arrivals = group.wave.cluster_barriers.arrivals
        if (early := arrivals[group.threads] > wave.cluster_barriers.waits[group.threads]).any():
            text = "arrives at the cluster's barrier again, with no wait since its last arrival"
            wave.run.violate(wave.fault("undefined", line.step.place, group.threads[early], text))
        arrivals[group.threads] += 1
        group.has_hidden_effects = True
        wave.run.events += 1
        if wave.run.observer:
            wave.run.observer.cluster_arrive(group, arrivals[group.threads])
        return Next.GATHER if group.splits_a_warp else None

    return run


def _cluster_wait(line: Line) -> Action:
    line.skip(["acquire", "aligned"])

    def run(group: Group) -> Signal:
        wave = group.wave
        barriers = group.wave.cluster_barriers
        threads = group.threads
        if not (passes := barriers.is_open(threads)).all():

            def explain() -> Iterator[Waiter]:
                one_of_each_warp = {thread >> 5: thread for thread in threads[~passes].tolist()}
                for warp, thread in one_of_each_warp.items():
                    name = "the cluster's barrier"
                    yield wave.waiter(warp, line.step.place, "wait at", name, barriers.lack(thread))

            return Wait(group.spread(passes), explain)
        barriers.waits[threads] += 1
        if wave.run.observer:
            wave.run.observer.cluster_pass(group, barriers.waits[threads])
        return None

    return run


BUILDERS: dict[str, Builder] = {
    "bar": _barrier,
    "barrier": _barrier,
    "barrier.cluster.arrive": _cluster_arrive,
    "barrier.cluster.wait": _cluster_wait,
}
