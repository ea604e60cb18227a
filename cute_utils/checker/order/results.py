"""Tells a read that needs a cell's final value from one that takes a sample of it.

In the code the two look alike: each is a result read (see `roles`). But a sample, such as of a
progress counter, may come before some of the writes, and in one of a launch's runs it does (see
`timings`). The last block of a reduction always reads after them all, and lacks only their fences.
"""

from __future__ import annotations

from collections.abc import Sequence

from cute_utils.checker.findings import Findings
from cute_utils.simulator.ptx.syntax import Place


class ResultReads:
    """The result reads of one run that are not ordered with some write."""

    def __init__(self) -> None:
        #: By a read's line: its races with earlier writes, in case it is no sample.
        self._races: dict[Place, Findings] = {}
        #: The lines whose reads have come before a write.
        self.samples: set[Place] = set()

    def races_of(self, read: Place) -> Findings:
        return self._races.setdefault(read, Findings(lambda: None))

    def report(self, findings: Findings, other_runs: Sequence[ResultReads]) -> None:
        """Add the races of the lines that no run has shown to be samples."""
        samples = self.samples.union(*(run.samples for run in other_runs))
        for read, races in self._races.items():
            if other_runs and read not in samples:
                findings.add_new(races)
