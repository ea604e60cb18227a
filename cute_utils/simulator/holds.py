"""Why a group of lanes is not running. `scheduler.py` says when each reason begins and ends."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from cute_utils.simulator.state.groups import Group, Wait


class HoldReason(Enum):
    """The three ways in which a group can be kept from running."""

    #: Its next step cannot finish yet, such as a wait at a barrier.
    BLOCKED = auto()
    #: It is at a reconvergence point, and the lanes that took the other path are not there yet.
    PARKED = auto()
    #: It is in a loop that polls, and no memory changed during its last iteration.
    SPINNING = auto()


@dataclass
class Hold:
    """Why one group is not running, and since when."""

    reason: HoldReason
    #: The clock when the hold began.
    since: int
    #: For a blocked group, `Run.events` when it last tried its step. For a spinning group,
    #: `Run.changes` when it last polled. The group tries again once that count has moved on.
    seen: int = 0
    #: What it is waiting or polling for.
    wait: Wait | None = None
    #: The nanoseconds after `since` at which it is woken even if nothing has happened.
    timeout: int | None = None


def has_timeout(hold: Hold | None) -> bool:
    """Whether a group is woken after a while, even if nothing happens."""
    return hold is not None and hold.timeout is not None


#: All the groups of a launch, each with its hold, or with None if nothing holds it. The seed picks
#: groups by their position, so the order of the entries is part of what a seed means.
GroupTable: TypeAlias = dict[Group, Hold | None]
