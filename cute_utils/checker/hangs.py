"""A deadlock as a finding: who waits, for whom, and the lines that set up and feed each barrier.

A barrier's *feeders* are the warps that have arrived at it so far. The warps that are stuck at the
barrier are presumably waiting for those to arrive again.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cute_utils.checker.findings import Finding, files_and_lines
from cute_utils.checker.order.model import Order
from cute_utils.simulator.ptx.syntax import Place
from cute_utils.simulator.state.barriers import BARRIERS
from cute_utils.simulator.state.groups import Group, Wait
from cute_utils.wording import runs

_ARRIVALS = (
    *("mbarrier.arrive", "tcgen05.commit"),
    *("bar.arrive", "barrier.arrive", "barrier.cta.arrive"),
)
#: The most lines that are listed as arrivals which no warp has reached.
_MOST_UNREACHED = 4

#: By each set of warps that waits in one place: the other warps that feed its barriers.
_WaitsFor = dict[frozenset[int], set[int]]


def describe(
    stuck: Sequence[tuple[Group, Wait]], order: Order, table: str, givers: dict[Place, set[int]]
) -> Finding:
    """The finding for a deadlock.

    It starts with `table`, the simulator's list of who waits where in all blocks. The rest is about
    the first block that is stuck in the wave of `order`. If warps wait for registers, `givers` has
    the warps that have given some back at each line.
    """
    wave = order.clocks.wave
    stuck_in_wave = [(group, wait) for group, wait in stuck if group.wave is wave]
    block = min(int(wave.block_of[group.active_warps[0]]) for group, _ in stuck_in_wave)
    places = [wait.place for _, wait in stuck if wait.place]
    sentences: list[str] = []
    threads: list[int] = []
    waits_for: _WaitsFor = {}
    for group, wait in stuck_in_wave:
        lanes = np.flatnonzero(wave.block_of[group.threads >> 5] == block)
        if not lanes.size:
            continue
        threads += wave.who(group.threads[lanes])[1]
        warps_in_wave = group.threads[lanes] >> 5
        warps = frozenset(wave.warp_in_block[warps_in_wave].tolist())
        feeders_by_line: dict[Place, set[int]] = {}
        is_at_barrier = wave.run.program.steps[group.pc].mnemonic in ("bar", "barrier")
        if wait.mbarriers is not None:
            for slot in np.unique(wait.mbarriers[lanes]).tolist():
                text, named = order.mbarriers.users.describe(slot, ["init", "arrive", "send"])
                sentences += text.splitlines()
                places += named
                feeders_by_line |= order.mbarriers.users.of(slot, "arrive")
        # A lane may spin, as on another block's flag, while the rest of its warp is at a barrier.
        elif is_at_barrier and wave.barriers.held[warps_in_wave[0]]:
            barrier_id = int(wave.barriers.key[warps_in_wave[0]]) % BARRIERS
            feeders_by_line = order.barriers.users.get(barrier_id, {})
            for place, feeders in feeders_by_line.items():
                places.append(place)
                if place != wait.place or feeders - warps:  # or else `table` says it all
                    who = runs("warp", feeders) + place.called_from()
                    sentences.append(f"{place} arrives at barrier {barrier_id} ({who}).")
        waits_for.setdefault(warps, set()).update(set().union(*feeders_by_line.values()) - warps)

    for place, warps_in_block in givers.items():
        who = runs("warp", warps_in_block) + place.called_from()
        sentences.append(f"{place} gives registers back ({who}).")
        places.append(place)
    unreached = _unreached_arrivals(order)[:_MOST_UNREACHED]
    if unreached:
        listed = ", ".join(place.with_callers() for place in unreached)
        sentences.append(f"Arrivals that no warp has reached: {listed}.")
    distinct_sentences = dict.fromkeys(_who_waits_for_whom(waits_for) + sentences)
    return Finding(
        kind="hang",
        message="\n  ".join([*table.splitlines(), *distinct_sentences]),
        places=files_and_lines(places + unreached),
        block=int(wave.block_indices[block]),
        threads=tuple(sorted(threads)),
    )


def _unreached_arrivals(order: Order) -> list[Place]:
    """The kernel's lines that arrive at some barrier, and that no warp of the wave has run."""
    reached = order.mbarriers.users.arrival_lines()
    for warps_by_line in order.barriers.users.values():
        reached.update(warps_by_line)
    steps = order.clocks.wave.run.program.steps
    arrivals = dict.fromkeys(step.place for step in steps if step.spelling.startswith(_ARRIVALS))
    return [place for place in arrivals if place not in reached]


def _who_waits_for_whom(waits_for: _WaitsFor) -> list[str]:
    """One sentence, or none, that follows the waits until they come round or lead to an exit."""
    current = next((warps for warps, feeders in waits_for.items() if feeders), None)
    if current is None:
        return []
    chain = [runs("warp", current)]
    for _ in waits_for:
        feeders = waits_for[current]
        current = next((warps for warps in waits_for if warps & feeders), None)
        if current is None:  # none of the feeders is waiting
            if feeders:
                chain.append(f"{runs('warp', feeders)}, finished")
            break
        name = runs("warp", current)
        closes_cycle = name in chain
        chain.append(name)
        if closes_cycle:
            break
    return [f"Who waits for whom: {' -> '.join(chain)}."]
