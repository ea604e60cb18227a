"""An *access site* is a source line together with the way in which it touches memory.

An epoch has no room for a line, so the sites of a launch are numbered, and it holds the number.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cute_utils.checker.order.epochs import MOST_SITES
from cute_utils.checker.order.roles import Role
from cute_utils.errors import UnsupportedError
from cute_utils.simulator.ptx.flow import Step
from cute_utils.simulator.ptx.syntax import Place


class AccessSite(NamedTuple):
    """One line's way of touching memory."""

    place: Place
    #: "reads", "writes", or "updates" for an atomic. A use of an mbarrier has a verb of its own,
    #: such as "arrives on".
    verb: str
    #: What makes the access, if the thread itself does not: "cp.async", "st.async", "bulk copy",
    #: "TMA", "WGMMA", "try_cancel", or an instruction such as "tcgen05.mma".
    unit: str = ""
    #: For a *strong* access, which in PTX's terms is an atomic or volatile one, its scope: "cta",
    #: "cluster", "gpu" or "sys". A plain access has none.
    scope: str = ""
    #: Whether it is an `ld.global.nc`, which promises that the launch does not write what it reads.
    is_read_only_load: bool = False
    #: For a load that has a site of its own, apart from the others of its line: its step.
    load: Step | None = None
    #: For a strong access, what the kernel uses it for, and whether a flag may announce it.
    role: Role = Role.NONE
    is_announced: bool = False

    @property
    def is_plain_write(self) -> bool:
        """Whether it is a store or a copy that is neither atomic nor volatile."""
        return self.verb == "writes" and not self.scope


class Sites:
    """The access sites of one launch, numbered in the order of their first use."""

    def __init__(self) -> None:
        self._numbers: dict[AccessSite, int] = {}
        #: The site that has each number.
        self.all: list[AccessSite] = []
        # The masks below are indexed by site number, to ask about many epochs at once.
        #: Whether the access is strong.
        self.is_strong = np.zeros(MOST_SITES, bool)
        #: Whether it is strong, with a scope that leaves out other clusters.
        self.is_narrow = np.zeros(MOST_SITES, bool)
        #: Its `Role`, and whether it is announced.
        self.roles = np.zeros(MOST_SITES, np.int8)
        self.is_announced = np.zeros(MOST_SITES, bool)
        #: Whether the thread makes it itself, and no asynchronous unit.
        self.is_by_thread = np.zeros(MOST_SITES, bool)
        #: Whether it is that or a `cp.async`, which takes the same path: PTX's *generic proxy*.
        self.is_generic = np.zeros(MOST_SITES, bool)

    def number(self, site: AccessSite) -> int:
        """A site's number. A new site gets the next one."""
        if site not in self._numbers:
            number = len(self.all)
            if number == MOST_SITES:
                raise UnsupportedError(
                    f"A kernel with over {number} lines of accesses is not checked."
                )
            self._numbers[site] = number
            self.all.append(site)
            self.is_strong[number] = bool(site.scope)
            self.is_narrow[number] = site.scope in ("cta", "cluster")
            self.roles[number] = site.role
            self.is_announced[number] = site.is_announced
            self.is_by_thread[number] = not site.unit
            self.is_generic[number] = site.unit in ("", "cp.async")
        return self._numbers[site]
