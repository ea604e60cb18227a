"""A race in words: the two lines, who ran them, and what would have ordered them.

The *later* access is the one that was being checked, and the *earlier* one was in shadow memory.
A message has a line for each, and then a line of advice:

    k.py:9 reads tile (threads 0-31, block 0)
      while k.py:7 may still be writing it (threads 32-63, block 0).
      No barrier orders the two.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cute_utils.checker.findings import Finding, files_and_lines
from cute_utils.checker.order import epochs
from cute_utils.checker.order.agents import NOT_A_WARP
from cute_utils.checker.order.clashes import Clash, Reason
from cute_utils.checker.order.clocks import PROXY_FENCED, Clocks
from cute_utils.checker.order.epochs import IN_FLIGHT, WHOLE_WARP
from cute_utils.checker.order.mbarriers import MbarrierOrder
from cute_utils.checker.order.roles import Role
from cute_utils.checker.order.semantics import BLOCK, CLUSTER, SCOPES
from cute_utils.checker.order.sites import AccessSite, Sites
from cute_utils.simulator.arrays import Mask
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.strength import ACCESSES
from cute_utils.simulator.ptx.syntax import Place
from cute_utils.simulator.state.footprints import is_strong
from cute_utils.simulator.state.memory import Span
from cute_utils.wording import runs

_DOING = {"reads": "reading", "writes": "writing", "updates": "updating"}
#: The advice when the earlier access is a `tcgen05.mma`, `cp` or `shift`.
NO_COMMIT = "No wait for a tcgen05.commit that its thread issues after it comes first."
_BULK_UNITS = ("TMA", "bulk copy")
#: The units that copy into shared memory.
_COPYING_UNITS = (*_BULK_UNITS, "cp.async")
#: By unit: the call that commits its work, and the instructions that make that call needless.
_COMMITS = {
    "WGMMA": ("warpgroup.commit_group()", ("wgmma.commit_group",)),
    "cp.async": (
        "cp_async_commit_group()",
        ("cp.async.commit_group", "cp.async.wait_all", "cp.async.mbarrier"),
    ),
    **dict.fromkeys(_BULK_UNITS, ("cp_async_bulk_commit_group()", ("cp.async.bulk.commit_group",))),
}
MANY_ISSUERS = (
    "Each thread that runs this line issues a whole copy, and elect_one() picks a thread in every "
    "warp. If one copy is meant, let one thread of the block issue it."
)
#: By the reason why an access that happens after a store may not see it: the advice.
_AFTER_A_STORE = {
    "unpublished": (
        "The arrival between the two does not wait for the store, since it is relaxed or its scope "
        "is only its own block. Use cluster_arrive(), or run fence_acq_rel_cluster() first."
    ),
    "stale": (
        "Its L1 cache may still hold the value that it read before, since the scope of its wait is "
        "only its own block. It needs fence_acq_rel_cluster() after the wait."
    ),
    "read-only load": (
        "An invariant load (ld.global.nc) is for memory that the launch does not write, and no "
        "barrier makes it see the new value. Use a plain load."
    ),
}


class _Party(NamedTuple):
    """Those who make one of the two accesses of a race."""

    site: AccessSite
    #: The block's linear index in the grid, and the warps' numbers in that block.
    block: int
    warps: set[int]
    #: The warps or threads in words.
    who: str
    #: Whether `block` is the one that a copy signals, which need not be the one that issued it.
    is_receiver: bool = False

    def __str__(self) -> str:
        block = f"for block {self.block}" if self.is_receiver else f"block {self.block}"
        parts = [self.site.unit, self.who, block]
        return ", ".join(part for part in parts if part) + self.site.place.called_from()


def kind_of(clash: Clash) -> str:
    """The kind of finding that a clash is."""
    return "undefined" if clash.reason == "read-only load" else "race"


def late_use(writer: AccessSite, reader: AccessSite) -> str:
    """The note on a pipeline's stage whose load may be under way when it is released."""
    return (
        f"{reader.place} reads a stage that {writer.place} refills by {writer.unit}, and nothing "
        "before the stage's release is sure to wait for that load. Many kernels do so, but only a "
        "fence_view_async_shared() before the release makes sure that the load is over."
    )


def crowd_overflow(site: AccessSite, name: str) -> Finding:
    """The race that may be hidden from an access to a buffer that has had too many readers."""
    message = (
        f"{site.place} {site.verb} {name}, which so many warps have used that it was compared "
        "with only some of them. Smaller sizes can be checked in full."
    )
    return Finding("race", message, files_and_lines([site.place]), count_is_exact=False)


def repeated_store(one: AccessSite, other: AccessSite, name: str) -> str:
    """The remark on two blocks that store one value to one cell of the buffer `name`."""
    places = dict.fromkeys(sorted([one.place, other.place], key=str))
    return (
        f"Several blocks write the same cells of {name}, at {_listed(places)}. "
        "Those of the writes that had equal values are no race, but only for that reason."
    )


def describe(clash: Clash, sites: Sites, clocks: Clocks, mbarriers: MbarrierOrder) -> Finding:
    """The finding for a clash. It names the two blocks of its first pair, and their threads."""
    later, threads = _later_party(clash, sites, clocks)
    earlier = _earlier_party(clash, sites, clocks)
    earlier_line = earlier.site.place
    named_in_advice: list[Place] = []
    if clash.reason == "unfenced store":
        second = f"after {earlier_line} has written it ({earlier}), with no proxy fence between."
        is_global = clash.batch.region.space == "global"
        fence = 'fence_proxy("async.global")' if is_global else "fence_view_async_shared()"
        advice = f"The writers need {fence} before they synchronise."
    elif clash.reason in _AFTER_A_STORE:
        second = f"after {earlier_line} has written it ({earlier})."
        advice = _AFTER_A_STORE[clash.reason]
    elif clash.reason == "unfenced load":
        second = f"while {earlier_line} may still be reading it ({earlier})."
        assert clash.signal
        if clash.signal == later.site.place:
            advice = "A copy does not wait for the loads of its own warp. "
        else:
            named_in_advice = [clash.signal]
            advice = f"{_listed([clash.signal])} releases it, and does not wait for the load. "
        advice += "The readers need fence_view_async_shared() first."
    elif clash.reason == "remote load":
        second = f"while {earlier_line} may still be reading it ({earlier})."
        assert clash.signal
        named_in_advice = [clash.signal]
        advice = (
            f"The arrival of {_listed([clash.signal])} does not wait for the load, since it is "
            "relaxed or its scope is only its own block. Use cluster_arrive(), or run "
            "fence_acq_rel_cluster() first."
        )
    elif clash.reason == "same instruction":
        what = "another copy" if later.site.unit in _COPYING_UNITS else "another value"
        second = f"while the same line writes {what} there ({earlier})."
        is_in_one_block = earlier.block == later.block
        advice = MANY_ISSUERS if later.site.unit in _BULK_UNITS and is_in_one_block else ""
    else:
        second = f"while {earlier_line} may still be {_DOING[earlier.site.verb]} it ({earlier})."
        advice, named_in_advice = _missing_wait(clash, later, earlier, clocks, mbarriers)
        # Two blocks that write the same global cells are not kept apart by a wait in one of them.
        both_write = "reads" not in (later.site.verb, earlier.site.verb)
        no_wait_would_help = both_write and clash.batch.region.space == "global"
        is_one_copy = later.site == earlier.site and later.site.unit in _BULK_UNITS
        if is_one_copy and earlier.block == later.block and later.warps != earlier.warps:
            advice = f"{MANY_ISSUERS} Otherwise each needs a wait for the one before."
        elif only_other_lanes_know(clash, clocks)[0]:
            advice = "Another lane of its warp has waited for that, but no sync_warp follows."
        elif earlier.block != later.block and (no_wait_would_help or not advice):
            advice = "No barrier, and no release that is met by an acquire, orders the two blocks."
            if narrow := _too_narrow(clash, later, earlier, clocks):
                advice += (
                    f"\n  The scope at {_listed(narrow)} leaves out the other block. "
                    'The scope "gpu" takes in every block.'
                )
        elif not advice and _is_within_warps(clash, clocks):
            advice = "They are lanes of one warp, with no sync_warp between that names both."
        elif not advice:
            advice = "No barrier orders the two."
        advice += _role_of_strong_pair(clash.reason, later.site, earlier.site)
        if mbarriers.has_relaxed_uses:
            scope = "cta" if earlier.block == later.block else "cluster"
            advice += (
                " A relaxed arrival or wait on an mbarrier orders nothing without a fence such as "
                f"fence_acq_rel_{scope}()."
            )
    first = _first_line(clash, later, earlier, clocks)
    message = "\n  ".join(line for line in (first, second, advice) if line)
    places = files_and_lines([later.site.place, earlier_line, *named_in_advice])
    return Finding(kind_of(clash), message, places, later.block, threads)


def _first_line(clash: Clash, later: _Party, earlier: _Party, clocks: Clocks) -> str:
    region = clash.batch.region
    name = clocks.wave.name_of(region, clash.offset)
    if isinstance(region, Span):
        name += f" at byte {region.byte_at(clash.offset)}"
    copies_over_a_read = later.site.unit in _COPYING_UNITS and earlier.site.verb == "reads"
    verb = "refills" if copies_over_a_read and region.space != "global" else later.site.verb
    return f"{later.site.place} {verb} {name} ({later})"


def _later_party(clash: Clash, sites: Sites, clocks: Clocks) -> tuple[_Party, tuple[int, ...]]:
    """Those who make the later access, and their threads' numbers in the block."""
    site = sites.all[clash.batch.site]
    block, threads = clocks.wave.who(clash.batch.threads[clash.rows])
    warps = {thread // 32 for thread in threads}
    if site.unit == "WGMMA":
        warps = _whole_warpgroups(warps)
        threads = tuple(warp * 32 + lane for warp in sorted(warps) for lane in range(32))
    who = runs("warp", warps) if site.unit else runs("thread", threads, most=4)
    return _Party(site, block, warps, who), threads


def _earlier_party(clash: Clash, sites: Sites, clocks: Clocks) -> _Party:
    """Those who made the earlier access."""
    earlier = clash.earlier[_in_first_two_blocks(clash, clocks)]
    site = sites.all[epochs.site_of(earlier)[0]]
    agents = epochs.agent_of(earlier)
    lanes = epochs.lane_of(earlier)
    agent_warps = clocks.agents.warp[agents]
    # For an agent that is not a warp, the lane field holds the warp that issued the work.
    warps = set(np.where(agent_warps == NOT_A_WARP, lanes, agent_warps).tolist())
    if site.unit == "WGMMA":
        warps = _whole_warpgroups(warps)
    if site.unit or (lanes == WHOLE_WARP).any():
        who = runs("warp", warps)
    else:
        who = runs("thread", (agent_warps * 32 + lanes).tolist(), most=4)
    is_copy = site.unit in (*_BULK_UNITS, "st.async") and agent_warps[0] == NOT_A_WARP
    is_receiver = bool(is_copy and clocks.wave.cluster_size > 1)
    return _Party(site, int(clocks.agents.block[agents[0]]), warps, who, is_receiver)


def _in_first_two_blocks(clash: Clash, clocks: Clocks) -> Mask:
    """Which of a clash's pairs are between the same two blocks as its first pair."""
    later_blocks = clocks.wave.block_of[clash.batch.warps[clash.rows]]
    earlier_blocks = clocks.agents.block[epochs.agent_of(clash.earlier)]
    return (later_blocks == later_blocks[0]) & (earlier_blocks == earlier_blocks[0])


def only_other_lanes_know(clash: Clash, clocks: Clocks) -> Mask:
    """For each pair: whether the later thread lags behind its warp, which is ordered in time."""
    warps = clash.batch.warps[clash.rows]
    agents = epochs.agent_of(clash.earlier)
    warp_knows = clocks.knows(
        warps, agents, epochs.time_of(clash.earlier), clocks.cluster_of[warps]
    )
    return warp_knows & (clocks.lagging[warps] != 0)


def _is_within_warps(clash: Clash, clocks: Clocks) -> bool:
    """For a race within one block: whether each pair is between two lanes of one warp."""
    shown = _in_first_two_blocks(clash, clocks)
    earlier_warps = clocks.agents.warp[epochs.agent_of(clash.earlier[shown])]
    later_warps = clocks.wave.warp_in_block[clash.batch.warps[clash.rows[shown]]]
    return bool((earlier_warps == later_warps).all())


def _missing_wait(
    clash: Clash, later: _Party, earlier: _Party, clocks: Clocks, mbarriers: MbarrierOrder
) -> tuple[str, list[Place]]:
    """Advice where asynchronous work takes part, and the lines that it names. Otherwise ""."""
    warp = int(clash.batch.warps[clash.rows[0]])
    agent = epochs.agent_of(clash.earlier)[0]
    time = epochs.time_of(clash.earlier)[0]
    releases = mbarriers.users.releases_awaited_by(warp, earlier.warps)
    is_refill_after_release = bool(releases and later.site.unit)
    lines = _listed(releases)
    steps = clocks.wave.run.program.steps
    if earlier.site.unit == "WGMMA":
        if advice := _missing_commit(earlier.site.unit, steps):
            return advice, []
        latest_known_issued = clocks.table[warp, PROXY_FENCED, clocks.agents.column[agent]]
        if latest_known_issued < time:
            return "No barrier tells the writer that the WGMMA is over.", []
        if is_refill_after_release:
            advice = f"{lines} releases the stage before the wait_group that covers that WGMMA."
            return advice, releases
        return "No wait_group that covers that WGMMA comes first.", []
    if earlier.site.unit.startswith("tcgen05"):
        if is_refill_after_release:
            return f"{NO_COMMIT} The stage is released by {lines}.", releases
        return NO_COMMIT, []
    mbarrier = mbarriers.name_of_agent(agent)
    if mbarrier and earlier.block != later.block and clash.batch.region.space == "global":
        return "", []  # that mbarrier is the other block's own
    if mbarrier and earlier.block != later.block and later.site.unit:
        advice = (
            f"Block {earlier.block} must wait on {mbarrier} for that copy, and then tell block "
            f"{later.block}, by an arrival for which that block waits."
        )
        return advice, []
    if mbarrier:
        return f"No wait on {mbarrier}, for the phase of that copy, comes first.", []
    if time >= IN_FLIGHT:
        advice = "No wait_group that covers that copy comes first."
        is_bulk_write = earlier.site.unit in _BULK_UNITS and earlier.site.verb != "reads"
        if is_bulk_write and _has(steps, "cp.async.bulk.wait_group.read"):
            advice += " One with read=True waits only for the copy's reads, and not for its writes."
        return _missing_commit(earlier.site.unit, steps) or advice, []
    if is_refill_after_release and earlier.site.verb == "reads":
        advice = f"The writer does not wait for a release after that read; {lines} makes those."
        return advice, releases
    return "", []


def _role_of_strong_pair(reason: Reason, one: AccessSite, other: AccessSite) -> str:
    """A further line that says why two atomic or volatile accesses need an order, or ""."""
    if reason == "stale result":
        why = "this reads a final result after a flag, and without a fence it may be stale"
    elif {one.role, other.role} == {Role.OVERWRITE, Role.ADDITION}:
        why = "the addition is lost if it comes first"
    else:
        return ""
    return f"\n  Both are atomic or volatile, but {why}."


def _has(steps: list[Step], *spellings: str) -> bool:
    return any(step.spelling.startswith(spellings) for step in steps)


def _missing_commit(unit: str, steps: list[Step]) -> str:
    """The advice for a kernel that never commits a unit's work. Otherwise ""."""
    if unit not in _COMMITS:
        return ""
    call, spellings = _COMMITS[unit]
    advice = f"The kernel has no {call}, and a wait_group covers only what has been committed."
    return "" if _has(steps, *spellings) else advice


def _too_narrow(clash: Clash, later: _Party, earlier: _Party, clocks: Clocks) -> list[Place]:
    """The lines whose scope lacks one of the two blocks: the race's own, or any that order."""
    if clash.batch.region.space != "global":
        return []
    later_agent = clocks.agent_of[clash.batch.warps[clash.rows[0]]]
    clusters = clocks.agents.cluster[[later_agent, epochs.agent_of(clash.earlier)[0]]]
    widest = BLOCK if clusters[0] == clusters[1] else CLUSTER
    scopes = {word for word, scope in SCOPES.items() if scope <= widest}
    places = [party.site.place for party in (later, earlier) if party.site.scope in scopes]
    steps = clocks.wave.run.program.steps
    # With no flag in global memory, no scope would order the two.
    has_flags = any(
        step.mnemonic in ACCESSES and is_strong(step) and "shared" not in step.spelling
        for step in steps
    )
    for step in steps if has_flags else ():
        if _may_order_global_memory(step) and scopes.intersection(step.spelling.split(".")):
            places.append(step.place)
    return list(dict.fromkeys(places))


def _may_order_global_memory(step: Step) -> bool:
    """Whether a step is a plain fence, or an access to global memory that releases or acquires."""
    if step.is_aside or any(word in step.spelling for word in ("shared", "proxy", "mbarrier")):
        return False
    if step.mnemonic in ACCESSES:
        return not {"acquire", "release", "acq_rel"}.isdisjoint(step.spelling.split("."))
    return step.mnemonic in ("fence", "membar")


def _whole_warpgroups(warps: set[int]) -> set[int]:
    """These warps, and the others of their warpgroups."""
    return {warp // 4 * 4 + member for warp in warps for member in range(4)}


def _listed(places: Iterable[Place]) -> str:
    return " and ".join(place.with_callers() for place in places)
