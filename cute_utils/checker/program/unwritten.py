"""Which bytes of a launch's global memory nobody has written (see `host/unwritten.py`).

A span may be far larger than what a launch touches of it. So its states are filled in a page at a
time, when the launch's footprint first asks for that page's digest.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np

from cute_utils.checker.report import Report
from cute_utils.host import unwritten
from cute_utils.simulator.arrays import Array, Mask
from cute_utils.simulator.ptx.syntax import Place
from cute_utils.simulator.state.memory import PAGE, GlobalMemory, Span


class UnwrittenSpans:
    """The `UnwrittenMemory` of one launch."""

    def __init__(self) -> None:
        #: By the start of each span: its states, or None if all of it is written.
        self._states: dict[int, Array | None] = {}
        #: By (start of a span, page): the source of the page's first unwritten byte.
        self._sources: dict[tuple[int, int], unwritten.AllocatingCall] = {}

    def states(self, span: Span) -> Array | None:
        if span.start not in self._states:
            has_any = unwritten.may_have_any(span.start, span.end - span.start)
            self._states[span.start] = np.zeros(len(span.data), np.uint8) if has_any else None
        return self._states[span.start]

    def source(self, span: Span, offset: int) -> tuple[str, Place | None]:
        source = self._sources[span.start, offset // PAGE]
        return source.call, Place(source.file, source.line)

    def sort_findings(self, report: Report) -> None:
        """Where memory had no junk, it is not certain that nobody wrote it."""
        unsure = {(each.file, each.line) for each in self._sources.values() if not each.has_junk}
        for finding in report.findings.copy():
            if finding.kind == "uninitialised" and not unsure.isdisjoint(finding.places):
                report.findings.remove(finding)
                report.add_undecided(finding, unwritten.FOR_LACK_OF_JUNK)

    def digest(self, span: Span, page: int) -> bytes:
        """A hash of a page before the launch changes it: its bytes, and which are written."""
        digest = hashlib.sha1(span.page(page).data, usedforsecurity=False)
        states = self.states(span)
        if states is not None:
            states[page * PAGE : (page + 1) * PAGE] = 1
            bounds = span.page_bounds(page)
            found = unwritten.find(span.base + bounds.start, bounds.stop - bounds.start)
            if found is not None:
                is_unwritten, self._sources[span.start, page] = found
                states[bounds] = ~is_unwritten
                digest.update(np.packbits(is_unwritten).data)
                digest.update(repr(found[1]).encode())
        return digest.digest()


def record_writes(span: Span, pages: Iterable[tuple[int, Mask]]) -> None:
    """A launch has written the chosen bytes within the bounds of each of some pages."""
    if unwritten.may_have_any(span.start, span.end - span.start):
        for page, is_written in pages:
            unwritten.written(span.base + span.page_bounds(page).start, is_written)


def give_up_on(memory: GlobalMemory) -> None:
    """A launch has not run whole. The rest of it might have written anything within its reach."""
    for span in memory.spans():
        if span.writable:
            unwritten.all_written(span.start, span.end - span.start)
