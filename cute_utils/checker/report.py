"""`Report`: what was found, and what was looked at."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import chain

from cute_utils.checker import costs, display
from cute_utils.checker.costs import Accesses
from cute_utils.checker.coverage.lines import LineCoverage
from cute_utils.checker.findings import Finding
from cute_utils.checker.ignoring import Rule, commented_rules
from cute_utils.checker.occupancy import Launched
from cute_utils.checker.verdicts import Verdict, judge
from cute_utils.gpus import H100, choosing
from cute_utils.wording import counted, runs

#: The most ranges of blocks that are listed for a launch that was checked in part.
_MOST_LISTED = 8


@dataclass
class Coverage:
    """How much of one launch was checked."""

    #: The kernel's name in its PTX, and its first line.
    kernel: str
    place: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    cluster: tuple[int, int, int]
    #: The number of blocks in the grid, and the linear indices of those that were run.
    blocks: int
    checked: tuple[int, ...] | range
    #: Why the launch stopped before its end, or "".
    stopped: str = ""
    #: Whether a card would neither hang nor fault, as far as was seen.
    safe: bool = True
    #: The instruction set of the GPU that was simulated.
    arch: str = H100.arch

    @property
    def complete(self) -> bool:
        """Whether every block ran to its end."""
        return len(self.checked) == self.blocks and not self.stopped

    def __str__(self) -> str:
        text = f"all {self.blocks} blocks" if self.blocks > 1 else "its one block"
        if len(self.checked) < self.blocks:
            text = f"only {len(self.checked)} of {self.blocks} blocks"
            _, _, numbers = runs("block", self.checked).partition(" ")
            ranges = numbers.split(", ")
            listed = ", ".join(ranges[:_MOST_LISTED])
            if len(ranges) > _MOST_LISTED:
                listed += ", ..."
            if listed:
                text += f" ({listed})"
        if self.stopped:
            text += f", until {self.stopped}"
        return f"the kernel at {self.place}: {text}"


class Report:
    """What `cu.check` found. Printed, it gives the findings and then what was covered.

    >>> with cu.check(raises=False) as report:
    ...     pass
    >>> report.findings, report.complete, report.verdict
    ([], False, 'could not check')
    """

    def __init__(self, findings: list[Finding] | None = None, sums: costs.Sums | None = None):
        #: What is wrong, in the order found.
        self.findings: list[Finding] = [] if findings is None else findings
        #: The findings that `ignore=` or a comment has set aside.
        self.ignored: list[Finding] = []
        #: For each launch, in order: its kernel, which of its blocks were run, and why it stopped.
        self.launches: list[Coverage] = []
        #: Sentences about what else was not checked.
        self.not_covered: list[str] = []
        #: For some of those sentences: the finding that could not be decided, for `ignore=`.
        self.undecided: dict[str, Finding] = {}
        #: The report's notes, as sentences. They do not change the verdict.
        self.remarks: list[str] = []
        #: The lines and conditions of the launches that ran to their end.
        self.lines = LineCoverage()
        #: The things to ignore that should each match a finding here.
        self.ignore_rules: set[Rule] = set()
        #: An ordered set of the kernels that were launched, for `accesses.kernels`.
        self.launched: dict[Launched, None] = {}
        self._sums: costs.Sums = {} if sums is None else sums
        #: The findings that `absorb` has added, by (whether it is ignored, its identity).
        self._absorbed: dict[Hashable, Finding] = {}

    @classmethod
    def of_unchecked(cls, sentence: str) -> Report:
        """A report that says only that something was not checked."""
        report = cls()
        report.not_covered.append(sentence)
        return report

    def add_undecided(self, finding: Finding, why: str) -> None:
        """Say that something may be wrong. That is not clean, unless the finding is ignored."""
        sentence = f"{why}\n  {finding.kind}: {finding.message}"
        if sentence not in self.undecided:
            self.undecided[sentence] = finding
            self.not_covered.append(sentence)

    def absorb(self, other: Report) -> None:
        """Add a copy of what another report holds. A finding that is here already is counted."""
        for is_ignored, ours, theirs in (
            (False, self.findings, other.findings),
            (True, self.ignored, other.ignored),
        ):
            for identity, finding in _identities(theirs):
                known = self._absorbed.get((is_ignored, identity))
                if known is None:
                    ours.append(replace(finding))
                    self._absorbed[is_ignored, identity] = ours[-1]
                elif finding.kind != "layout":  # a wrong layout counts once, however often it runs
                    known.count += finding.count
                    known.count_is_exact &= finding.count_is_exact
        self.launches += map(replace, other.launches)
        self.not_covered += [text for text in other.not_covered if text not in self.not_covered]
        self.undecided |= other.undecided
        self.remarks += [text for text in other.remarks if text not in self.remarks]
        self.lines.absorb(other.lines)
        self.ignore_rules |= other.ignore_rules
        self.launched |= other.launched
        for key, cost in other._sums.items():
            costs.add_cost(self._sums, key, cost)

    def copy(self) -> Report:
        """A report that holds the same, and shares nothing with this one."""
        twin = Report()
        twin.absorb(self)
        return twin

    @property
    def verdict(self) -> Verdict:
        """One of `"clean"`, `"findings"` and `"could not check"`."""
        return judge(self)

    @property
    def complete(self) -> bool:
        """Whether a kernel was run, and every block of every launch was run and understood."""
        whole = all(launch.complete for launch in self.launches)
        return bool(self.launches) and whole and not self.not_covered

    @property
    def accesses(self) -> Accesses:
        """A `LineAccess` for each line that touches memory, the most wasteful first.

        Its `kernels` has a `KernelResources` for each kernel. Reading or printing those compiles
        the kernels once more.
        """
        accesses = costs.table(self._sums)
        accesses.launched = tuple(self.launched)
        return accesses

    @property
    def unrun(self) -> list[tuple[str, int]]:
        """The (file, line) of each line of a kernel that was compiled, and that no thread ran."""
        return self.lines.unrun()

    @property
    def one_sided(self) -> list[tuple[str, int]]:
        """The (file, line) of each branch, select or predicate that has gone only one way."""
        return list(self.lines.one_sided())

    @property
    def unused_ignores(self) -> list[str]:
        """Each entry of `ignore=`, and each such comment in a kernel, that matched nothing."""
        unused = (rule for rule in self.ignore_rules if not any(map(rule.matches, self.ignored)))
        return sorted(rule.text for rule in unused)

    def ignoring(self, rules: Collection[Rule]) -> Report:
        """This report, or a copy in which each finding that a rule matches is in `ignored`."""
        candidates = [*self.findings, *self.undecided.values()]
        matched = [each for each in candidates if any(rule.matches(each) for rule in rules)]
        if not matched:
            return self
        result = self.copy()
        result.findings = [each for each in result.findings if each not in matched]
        for sentence, finding in self.undecided.items():
            if finding in matched:
                result.not_covered.remove(sentence)
                del result.undecided[sentence]
        result.ignored += matched
        return result

    def obeying_comments(self) -> Report:
        """This report, or a copy that has taken in each `# cute: ignore` at its lines."""
        named = (
            place for each in (*self.findings, *self.undecided.values()) for place in each.places
        )
        try:
            rules = commented_rules(chain(self.lines.compiled, named))
        except ValueError as error:
            result = self.copy()
            result.not_covered.append(f"what comments set aside. {error}")
            return result
        if not rules:
            return self
        result = self.ignoring(rules).copy()
        result.ignore_rules |= rules
        return result

    def coverage(self) -> str:
        """What was checked, and what was not."""
        listed = []
        for text, count in Counter(map(str, self.launches)).items():
            listed.append(f"  {text} ({count} launches)" if count > 1 else f"  {text}")
        head = "Checked:" if self.complete else "Checked in part:"
        if not self.launches:
            head = "NO KERNEL WAS CHECKED: none was launched here."
        not_covered = [f"Not checked: {text}" for text in self.not_covered]
        remarks = [f"Note: {text}" for text in self.remarks]
        archs = dict.fromkeys(launch.arch for launch in self.launches)
        gpus = [choosing.named(arch).introduction() for arch in archs]
        remarks += [f"Note: {text} matched no finding." for text in self.unused_ignores]
        lines = self.lines.summary().splitlines()
        return "\n".join([head, *listed, *gpus, *lines, *not_covered, *remarks])

    def to_json(self) -> str:
        """The whole report, for tools."""
        launches = [
            vars(launch) | {"checked": list(launch.checked), "complete": launch.complete}
            for launch in self.launches
        ]
        parts = {
            "verdict": self.verdict,
            "findings": [asdict(finding) for finding in self.findings],
            "ignored": [asdict(finding) for finding in self.ignored],
            "complete": self.complete,
            "launches": launches,
            "not_covered": self.not_covered,
            "remarks": self.remarks,
            "unrun": self.unrun,
            "one_sided": self.one_sided,
            "unused_ignores": self.unused_ignores,
            "accesses": [access._asdict() for access in self.accesses],
        }
        return json.dumps(parts)

    def __str__(self) -> str:
        ignored = f" ({len(self.ignored)} ignored)" if self.ignored else ""
        if self.findings:
            verdict = f"{counted(len(self.findings), 'finding')}{ignored}. "
        elif not any(len(launch.checked) for launch in self.launches):
            verdict = ""
        else:
            verdict = f"No findings{'' if self.complete else ' in what was run'}{ignored}. "
        if self.launches and self.verdict == "could not check":
            verdict = f"COULD NOT CHECK EVERYTHING. {verdict}"
        return "\n\n".join([*map(str, self.findings), verdict + self.coverage()])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return display.report_as_html(self)


def _identities(findings: list[Finding]) -> Iterator[tuple[Hashable, Finding]]:
    """Each finding with its *identity*, by which it is known again in another launch's report.

    That is its kind and its lines. If several findings of one report agree in both, the identity
    also says which of them it is: the first, the second, and so on.
    """
    seen = Counter[Hashable]()
    for finding in findings:
        key = (finding.kind, frozenset(finding.places) or finding.message)
        seen[key] += 1
        yield (key, seen[key]), finding
