"""A *finding* is one thing that is wrong with a kernel, however often it occurs.

Each thread that runs into it is an *occurrence*. Occurrences with the same *key*, which is usually
their kind and their line, make one finding: the first is described, and the rest are counted.

A `Place` is a source line together with the lines that called it. A `Fault` is the simulator's
short description of something that some threads did wrong at a place.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cute_utils.simulator.ptx.syntax import Place
from cute_utils.simulator.state.launches import Fault

KINDS = (
    "bounds",
    "alignment",
    "overflow",
    "uninitialised",
    "nonfinite",
    "race",
    "barrier",
    "hang",
    "layout",
    "leak",
    "undefined",
)


@dataclass
class Finding:
    """One thing that is wrong with a kernel. `block` and `threads` are of its first occurrence.

    >>> print(cu.Finding("race", "gemm.py:82 writes ...", (("gemm.py", 82),), 0, (0,), count=3))
    race: gemm.py:82 writes ...
      Seen 3 times.
    """

    #: Such as "bounds" or "race". The checker's manual lists the kinds.
    kind: str
    message: str
    #: The (file, line) of each line that the message names, and of the lines that called those.
    places: tuple[tuple[str, int], ...]
    #: The block's linear index, or None for a finding that no thread made.
    block: int | None = None
    #: Linear indices in that block.
    threads: tuple[int, ...] = ()
    #: How often it occurred, over all threads and launches.
    count: int = 1
    #: False if it may have occurred more often, since one check stood for several accesses.
    count_is_exact: bool = True

    def __str__(self) -> str:
        least = "" if self.count_is_exact else "at least "
        times = f"\n  Seen {least}{self.count} times." if self.count > 1 else ""
        return f"{self.kind}: {self.message}{times}"


def files_and_lines(places: Iterable[Place]) -> tuple[tuple[str, int], ...]:
    """Places as (file, line), with their callers after them all."""
    places = list(places)
    callers = [caller for place in places for caller in place.chain()[1:]]
    return tuple(dict.fromkeys((place.file, place.line) for place in places + callers))


def from_fault(fault: Fault, others: Sequence[Place] = (), advice: str = "") -> Finding:
    """A fault as a finding. `advice` has further lines for its message, which name `others`."""
    lines = [str(fault), *advice.splitlines()]
    message = "\n  ".join(line for line in lines if line)
    places = files_and_lines([fault.place, *fault.other_places, *others])
    return Finding(fault.kind, message, places, fault.block, fault.threads)


class Findings:
    """What has been found. `on_new` is called after each finding that is the first of its key."""

    def __init__(self, on_new: Callable[[], None]) -> None:
        self.on_new = on_new
        self._by_key: dict[Hashable, Finding] = {}
        #: By key, and then by witness: the occurrences that the witness has seen.
        self._counts: dict[Hashable, Counter[Hashable]] = {}
        #: By key: the rank of the occurrence that the finding describes.
        self._ranks: dict[Hashable, int] = {}
        #: By (kind, name of a buffer of this launch): the key of the first fault of that buffer.
        self._keys_by_buffer: dict[tuple[str, str], tuple[str, Place]] = {}
        #: The findings, in the order in which they were made.
        self.found: list[Finding] = []
        #: By kind and places: something that may be wrong, and what could not be checked about it.
        self.undecided: dict[Hashable, tuple[Finding, str]] = {}

    def add(
        self,
        key: Hashable,
        count: int,
        describe: Callable[[], Finding],
        witness: Hashable = "",
        rank: int = 0,
    ) -> None:
        """Add `count` occurrences to the finding with this key. If it is new, `describe` makes it.

        A *witness* is a check that sees an occurrence, and one occurrence can have several: a stray
        read fails the check that was compiled into the kernel, and then faults as well. So each
        witness has a count of its own, and the finding's count is the highest of those.

        Occurrences can differ in what would mend them. One whose fix also mends the others has a
        higher `rank`, and its description takes the place of theirs.
        """
        is_new = key not in self._by_key
        if is_new:
            self._by_key[key] = describe()
            self.found.append(self._by_key[key])
            self._ranks[key] = rank
        elif rank > self._ranks[key]:
            vars(self._by_key[key]).update(vars(describe()))
            self._ranks[key] = rank
        counts = self._counts.setdefault(key, Counter())
        counts[witness] += count
        self._by_key[key].count = max(counts.values())
        if is_new:
            self.on_new()

    def add_fault(self, fault: Fault, others: Sequence[Place] = (), advice: str = "") -> None:
        """Add a fault to the finding of its kind at its line. See `from_fault` for the rest.

        If the fault is a buffer's, such as a wrong alignment, all lines that use the buffer share
        one finding.
        """
        key = (fault.kind, fault.place)
        if fault.buffer:
            # The key is that of the first line, since another kernel's buffer may have this name.
            key = self._keys_by_buffer.setdefault((fault.kind, fault.buffer), key)
        self.add(key, fault.times, lambda: from_fault(fault, others, advice), fault.witness)
        finding = self._by_key[key]
        finding.count_is_exact &= not fault.is_several
        if fault.buffer:
            places = finding.places + files_and_lines([fault.place])
            finding.places = tuple(dict.fromkeys(places))

    def add_new(self, other: Findings, ending: str = "") -> None:
        """Add those of some other findings that these lack, with `ending` after each message."""
        for key, finding in other._by_key.items():
            if key not in self._by_key:
                ended = partial(replace, finding, message=finding.message + ending)
                self.add(key, finding.count, ended)

    def add_undecided(self, finding: Finding, why: str) -> None:
        """Add something that may be wrong. See `Report.add_undecided`."""
        if (key := (finding.kind, finding.places)) not in self.undecided:
            self.undecided[key] = finding, why
            self.on_new()

    def begin_launch(self) -> None:
        """A new launch begins, in which a buffer's name may mean another buffer."""
        self._keys_by_buffer.clear()
