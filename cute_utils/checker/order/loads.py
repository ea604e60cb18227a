"""Loads that may still be under way when a copy, or another block, overwrites what they read.

A thread waits for a load only where it needs the value. An arrival on an mbarrier, a relaxed
arrival at the cluster's barrier and the issue of a copy do not wait for it. We call each a
*signal*. So a copy can *overtake* the load:

    ld.shared %r1, [stage];         the load starts
    mbarrier.arrive _, [empty];     a signal: the producer may now refill the stage
    st.global [out], %r1;           only here does the thread wait for the load

Another block's store can overtake a load too, unless the load is from the thread's own block's
shared memory.

A load is surely over after a fence or a block barrier, and after any instruction but arithmetic
that needs its value, or that of a later load from shared memory. Arithmetic does not count, since
ptxas moves it past a signal in order to hide the load's delay.

`Overtakers` follows every path of the kernel's text from a load, to the signals that it reaches in
that state. `Signals` keeps those that each warp has really given, so that a load and a later copy
are compared by the very signal that ordered them.

The loads of an unrolled loop share a line, and a signal may overtake only some of them. So in a
kernel with signals, each load has an access site of its own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cute_utils.checker.order import epochs
from cute_utils.checker.order.arrays import Epochs, Times
from cute_utils.checker.order.clocks import Clocks
from cute_utils.checker.order.sites import AccessSite, Sites
from cute_utils.simulator.arrays import Counts, Indices
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.programs import Program
from cute_utils.simulator.ptx.syntax import Place

#: The signals after a load are counted up to this one, which stands for all later ones too.
_LAST_COUNTED = 4
#: How many of each warp's latest signals are kept.
_KEPT = 32
#: Sites are few, so only this many loads get their own. Any further ones are judged by their lines.
_MOST_OWN_SITES = 1024
_LOADS = ("ld", "ldmatrix")
_RELAXED_ARRIVAL = "barrier.cluster.arrive.relaxed"


class NthSignal(NamedTuple):
    """A signal's line, and which signal after a load it is, from 1 to `_LAST_COUNTED`."""

    place: Place
    number: int


class _Path(NamedTuple):
    """A path from a load, on which the load may not be over."""

    pc: int
    #: The registers that depend on the load, and those that depend on it or on a later load.
    holders: frozenset[int]
    waiters: frozenset[int]
    signals: int = 0
    #: Whether arithmetic has used the value, and whether the thread has since released a stage.
    is_used: bool = False
    is_released: bool = False


class Overtakers:
    """The signals that can overtake each load of one kernel."""

    def __init__(self, program: Program) -> None:
        self._steps = program.steps
        self._flow = program.flow
        self._is_blackwell = program.gpu.is_blackwell
        self._own_sites_left = _MOST_OWN_SITES if any(map(_is_signal, self._steps)) else 0
        #: By line: the pcs of its loads.
        self._loads: dict[Place, list[int]] = {}
        for pc, step in enumerate(self._steps):
            if step.mnemonic in _LOADS and not step.is_aside:
                self._loads.setdefault(step.place, []).append(pc)
        #: By the site of a load and its space: the answer that `of` has given.
        self._by_site: dict[tuple[AccessSite, str], dict[NthSignal, bool]] = {}

    def refined(self, site: AccessSite, step: Step) -> AccessSite:
        """The site for a step's accesses, given that of its line. Ask once for each step."""
        if not self._own_sites_left or not (_may_load(step, "shared") or _may_load(step, "global")):
            return site
        self._own_sites_left -= 1
        return site._replace(load=step)

    def of(self, site: AccessSite, space: str) -> dict[NthSignal, bool]:
        """The signals that can overtake a load of this site, from "shared" or "global" memory.

        Each comes with True, except in two cases on Blackwell, where no card has been tried, which
        get only a note. Arithmetic uses the value before the thread releases the stage. Or the load
        is an `ldmatrix`: NVIDIA's own GEMMs for sm_120 release a stage under one.
        """
        if (site, space) not in self._by_site:
            found = self._by_site[site, space] = {}
            for pc in self._loads.get(site.place, ()):
                step = self._steps[pc]
                if (site.load is None or site.load is step) and _may_load(step, space):
                    self._follow(pc, found)
        return self._by_site[site, space]

    def _follow(self, load_pc: int, found: dict[NthSignal, bool]) -> None:
        loaded = frozenset(self._steps[load_pc].writes)
        is_matrix = self._steps[load_pc].mnemonic == "ldmatrix"
        pending = [_Path(load_pc + 1, loaded, loaded, is_used=is_matrix)]
        seen = set()
        while pending:
            path = pending.pop()
            step = self._steps[path.pc]
            key = (path.pc, path.signals, path.is_used, path.is_released)
            needs_value = not path.waiters.isdisjoint(step.reads)
            waits = _waits_for_all_loads(step) or (needs_value and not step.is_pure)
            if key in seen or (waits and not step.is_aside):
                continue
            seen.add(key)
            if _is_signal(step):
                if path.holders.isdisjoint(self._flow.live(path.pc)):
                    continue  # nothing will use the value
                releases = step.mnemonic == "mbarrier" and "expect_tx" not in step.spelling
                path = path._replace(
                    signals=min(path.signals + 1, _LAST_COUNTED),
                    is_released=path.is_released or (releases and path.is_used),
                )
                signal = NthSignal(step.place, path.signals)
                is_in_doubt = self._is_blackwell and path.is_released
                found[signal] = found.get(signal, False) or not is_in_doubt
            if step.writes and (step.is_pure or not step.is_aside):
                holds = not path.holders.isdisjoint(step.reads)
                path = path._replace(
                    holders=_after(step, path.holders, holds),
                    waiters=_after(step, path.waiters, needs_value or _names_shared(step)),
                    is_used=path.is_used
                    or (needs_value and step.mnemonic != "mov" and not step.is_aside),
                )
            if path.holders:
                pending += [path._replace(pc=pc) for pc in step.successors(path.pc)]


class Signals:
    """The latest signals of each warp of one wave."""

    def __init__(self, clocks: Clocks, sites: Sites) -> None:
        self._clocks = clocks
        self._sites = sites
        #: Shape (warps, _KEPT). The epochs of each warp's latest signals, as a ring.
        self._rings = np.zeros((clocks.wave.warps, _KEPT), np.int64)
        #: Shape (warps,). How many signals each has given.
        self._counts = np.zeros(clocks.wave.warps, np.int64)

    def record(self, step: Step, warps: Indices) -> None:
        """These warps are about to run a step, which may be a signal."""
        if _is_signal(step):
            clocks = self._clocks
            site = self._sites.number(AccessSite(step.place, "signals"))
            made_at = epochs.pack(clocks.now[warps], clocks.agent_of[warps], site, 0)
            self._rings[warps, self._counts[warps] % _KEPT] = made_at
            self._counts[warps] += 1

    def nth(self, loads: Epochs, known_times: Times, site: int, is_own: Counts) -> Counts:
        """Shape (loads, 2). The site and the number of the signal that orders each load and a copy.

        The copy, at `site`, knows each load's warp up to `known_times`. If that same warp issues
        it, as `is_own` says, the copy is the signal. The number is 0 if no signal orders the two.
        """
        rings = self._rings[epochs.agent_of(loads) - self._clocks.agent_of[0]]
        times = epochs.time_of(rings)
        is_since_load = times >= epochs.time_of(loads)[:, None]
        is_last_known = times == known_times[:, None]
        up_to_known = (is_since_load & (times <= known_times[:, None])).sum(axis=1)
        numbers = np.where(
            is_own, is_since_load.sum(axis=1) + 1, up_to_known * is_last_known.any(axis=1)
        )
        last_known_sites = np.where(is_last_known, epochs.site_of(rings), 0).max(axis=1)
        sites = np.where(is_own, site, last_known_sites)
        return np.stack([sites, np.minimum(numbers, _LAST_COUNTED)], axis=1)


def _after(step: Step, registers: frozenset[int], gains_results: bool) -> frozenset[int]:
    """A set of registers after a step, whose results join the set or leave it."""
    changed = registers.union(step.writes) if gains_results else registers.difference(step.writes)
    return changed.difference(step.dead)


def _may_load(step: Step, space: str) -> bool:
    """Whether it may be a load from "shared" or "global" memory, as one from any address may."""
    other = ".global" if space == "shared" else ".shared"
    words = (other, ".param", ".local", ".const")
    return step.mnemonic in _LOADS and not any(each in step.spelling for each in words)


def _names_shared(step: Step) -> bool:
    return _may_load(step, "shared") and ".shared" in step.spelling


def _is_signal(step: Step) -> bool:
    is_arrival = step.spelling.startswith(("mbarrier.arrive", _RELAXED_ARRIVAL))
    return is_arrival or "mbarrier::complete_tx" in step.spelling


def _waits_for_all_loads(step: Step) -> bool:
    """Barriers do, unless relaxed or of a single warp. So do fences whose SASS has a MEMBAR."""
    words = set(step.spelling.split("."))
    if step.mnemonic in ("fence", "membar"):
        return words.isdisjoint(["acquire", "mbarrier_init", "global"])
    return step.mnemonic in ("bar", "barrier") and words.isdisjoint(["warp", "relaxed"])
