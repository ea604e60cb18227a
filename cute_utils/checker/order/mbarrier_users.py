"""Which lines and warps have used each mbarrier. This decides no order, but messages name them.

An mbarrier is known by its *slot*, which is its offset in the wave's shared memory divided by 8.
All blocks run the same code, so the mbarriers at one address of every block share one record.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from cute_utils.checker.findings import Findings
from cute_utils.simulator.arrays import Indices
from cute_utils.simulator.ptx.syntax import Place
from cute_utils.simulator.state.waves import Wave
from cute_utils.wording import runs

#: The kinds of *use* of an mbarrier, and how a message says each.
VERBS = {
    "init": "initialises",
    "arrive": "arrives on",
    "expect": "expects bytes on",
    "send": "sends bytes to",
    "wait": "waits on",
}


class MbarrierUsers:
    """The users of one wave's mbarriers."""

    def __init__(self, wave: Wave, findings: Findings) -> None:
        self._findings = findings
        self._wave = wave
        #: By (offset in a block's shared memory, use), then by line: the warps of a block.
        self._users: dict[tuple[int, str], dict[Place, set[int]]] = {}
        #: Shape (warps,). The slot of the mbarrier on which each warp last finished a wait.
        self.last_awaited = np.zeros(wave.warps, np.int64)

    def record(self, place: Place, use: str, warps: Indices, slots: Indices) -> None:
        """At one line, `warps[i]` uses the mbarrier `slots[i]`."""
        wave = self._wave
        offsets_in_block = slots * 8 % wave.shared_stride
        # Every block does much the same, so the pairs are packed and their repeats dropped.
        for packed in set((offsets_in_block * 32 + wave.warp_in_block[warps]).tolist()):
            offset, warp = divmod(packed, 32)
            warps_by_line = self._users.setdefault((offset, use), {})
            warps_by_line.setdefault(place, set()).add(warp)

    def of(self, slot: int, use: str) -> dict[Place, set[int]]:
        """The lines that have used an mbarrier in this way, each with the warps that ran it."""
        offset_in_block = slot * 8 % self._wave.shared_stride
        return self._users.get((offset_in_block, use), {})

    def describe(self, slot: int, uses: Iterable[str]) -> tuple[str, list[Place]]:
        """A sentence for each line that has used an mbarrier in these ways, and those lines."""
        name = self._wave.mbarriers.name(slot)
        sentences = []
        places = []
        for use in uses:
            for place, warps in self.of(slot, use).items():
                who = runs("warp", warps) + place.called_from()
                sentences.append(f"{place} {VERBS[use]} {name} ({who}).")
                places.append(place)
        return "\n".join(sentences), places

    def arrival_lines(self) -> set[Place]:
        """The lines that have arrived on any mbarrier."""
        lines: set[Place] = set()
        for (_, use), warps_by_line in self._users.items():
            if use == "arrive":
                lines.update(warps_by_line)
        return lines

    def releases_awaited_by(self, warp: int, arrivers: set[int]) -> list[Place]:
        """The lines at which any of `arrivers` arrives on the mbarrier that `warp` last waited on.

        `warp` is numbered within the wave, and `arrivers` within their block.
        """
        warps_by_line = self.of(int(self.last_awaited[warp]), "arrive")
        return [place for place, warps in warps_by_line.items() if warps & arrivers]

    def report(
        self,
        place: Place,
        threads: Indices,
        slot: int,
        text: str,
        listed_uses: Sequence[str] = (),
        advice: str = "",
        witness: str = "",
    ) -> None:
        """Add a finding, which ends with the lines that make the `listed_uses` of the mbarrier.

        One use can break two rules. A `witness` keeps it from counting twice: see `Findings.add`.
        """
        sentences, places = self.describe(slot, listed_uses)
        fault = self._wave.fault("barrier", place, threads, text)._replace(witness=witness)
        self._findings.add_fault(fault, places, f"{advice}\n{sentences}")
