"""The flow of control in a kernel: which registers are live, and where a branch's paths meet.

Terms:
    pc: The index of a step in its program.
    basic block: A run of steps that is entered only at its first and left only at its last. It is
        known by the pc of its first step, its *start*.
    live: Of a register at some step, that its value may still be read.
    join: A step at which the lanes that a branch has parted wait for each other.
    head: The start of a loop, to which its branches go back. A *lap* is one time round the loop.

A set of registers or of basic blocks is often an int, with a bit for each member.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from cute_utils.simulator.ptx.syntax import Place

if TYPE_CHECKING:
    from cute_utils.simulator.state.groups import Action

#: Up to this many steps, a branch's paths keep the idle warps, which is cheaper than copying.
_SHORT_PATH = 48


@dataclass(eq=False)
class Step:
    """One decoded instruction. Registers are numbers, and so are the steps that branches go to."""

    spelling: str
    place: Place
    run: Action
    operands: tuple[str, ...] = ()
    reads: list[int] = field(default_factory=list)
    writes: list[int] = field(default_factory=list)
    #: The registers among `reads` that make an address or a coordinate.
    addressing: list[int] = field(default_factory=list)
    #: Those of them that are coordinates or sizes.
    coordinates: list[int] = field(default_factory=list)
    #: The registers that go to memory or come from it, in its order. A discarded one is None.
    data: list[int | None] = field(default_factory=list)
    #: For a branch, the pc that it goes to.
    target: int | None = None
    #: Whether the next step can follow it.
    falls_through: bool = True
    #: Whether all that it does is to compute registers from registers.
    is_pure: bool = False
    #: How it may end a thread: "exit", "trap", "refusal" if it is not simulated, or "".
    ending: str = ""
    #: The registers whose values are not needed after this step.
    dead: tuple[int, ...] = ()
    #: For a conditional branch: where its paths meet, the farthest first.
    joins: tuple[int, ...] = ()
    #: For a conditional branch: whether its paths have at most `_SHORT_PATH` steps in all.
    is_short: bool = False
    #: Whether it is in an aside (`gpus.annotations`), and so is not the kernel's own.
    is_aside: bool = False

    @cached_property
    def mnemonic(self) -> str:
        """The first word of the spelling."""
        return self.spelling.partition(".")[0]

    @cached_property
    def words(self) -> frozenset[str]:
        """The words of the spelling. `shared::cta` counts as two."""
        return frozenset(self.spelling.replace("::", ".").split("."))

    @cached_property
    def is_invariant_load(self) -> bool:
        """Whether it promises that nothing writes its memory while the kernel runs."""
        return self.mnemonic == "ldu" or "nc" in self.spelling.split(".")

    @property
    def is_for_tools(self) -> bool:
        """Whether it is only there for the checker or the debugger."""
        return self.is_aside or self.mnemonic == "annotation"

    def successors(self, pc: int) -> list[int]:
        """The steps that may come next, given where this one is."""
        following = [pc + 1] if self.falls_through else []
        if self.target is not None:
            following.append(self.target)
        return following


class Flow:
    """The basic blocks of some steps. Making one fills in each step's `dead` and `joins`."""

    def __init__(self, steps: Sequence[Step], constants: Iterable[int]) -> None:
        self._steps = steps
        #: The set of the registers that are no literals.
        self._variable = ~_bits(constants)
        starts = {0}
        for pc, step in enumerate(steps):
            if step.target is not None or not step.falls_through:
                starts |= {pc + 1, step.target or 0}
        ordered = sorted(starts - {len(steps)})
        #: For each basic block: the pc past its last step, and the basic blocks that can follow it.
        self._ends = dict(zip(ordered, [*ordered[1:], len(steps)], strict=True))
        self._next = {at: steps[end - 1].successors(end - 1) for at, end in self._ends.items()}
        #: For each basic block, those that it can follow, among those that can be reached at all.
        self._previous: dict[int, list[int]] = {start: [] for start in self._ends}
        for start in _reached(0, self._next):
            for following in self._next[start]:
                self._previous[following].append(start)
        #: For each pc, the set of the registers that are live on reaching it.
        self._live = [0] * len(steps)
        #: For each conditional branch, the step at which its paths meet, if they do.
        self._meetings: dict[int, int | None] = {}
        # The answers so far of the public methods.
        self._listed: dict[int, list[int]] = {}
        self._steering: dict[int, list[int]] = {}
        self._paths: dict[int, list[Step]] = {}
        self._endings: dict[int, set[str]] = {}
        self._retried: dict[int, bool] = {}
        self._tests: set[Step] | None = None
        self._find_live()
        self._find_joins()

    @cached_property
    def readers(self) -> dict[int, list[int]]:
        """By register: the pc of each step that reads it, but for the checker's and debugger's."""
        readers = defaultdict(list)
        for pc, step in enumerate(self._steps):
            for register in () if step.is_for_tools else step.reads:
                readers[register].append(pc)
        return readers

    def live(self, pc: int) -> list[int]:
        """The registers whose values matter on reaching a step."""
        if pc not in self._listed:
            self._listed[pc] = _numbers(self._live[pc])
        return self._listed[pc]

    def steering(self, head: int) -> list[int]:
        """The registers at a loop's head that decide what its laps do, until one of them stores.

        A count of the laps is not among them if it is used only after the loop, or only stored.
        """
        if head not in self._steering:
            steps = [self._steps[pc] for pc in sorted(self.cycle(head))]
            acting = (s for s in steps if not s.is_pure and s.mnemonic not in ("st", "nanosleep"))
            needed = {register for step in acting if not step.is_aside for register in step.reads}
            # Add the registers from which those are computed, until there are no more.
            count = 0
            while count < len(needed):
                count = len(needed)
                for step in reversed(steps):
                    if not needed.isdisjoint(step.writes):
                        needed.update(step.reads)
            self._steering[head] = [register for register in self.live(head) if register in needed]
        return self._steering[head]

    def cycle(self, head: int) -> set[int]:
        """The steps that lie on some way from a branch's target back to it."""
        blocks = _reached(head, self._next) & _reached(head, self._previous)
        return {pc for start in blocks for pc in range(start, self._ends[start])}

    def paths(self, branch: int) -> list[Step]:
        """The steps that can run after a conditional branch, before its paths meet."""
        if branch not in self._paths:
            meeting = self._meetings.get(branch)
            edges = self._next if meeting is None else self._next | {meeting: []}
            starts = self._steps[branch].successors(branch)
            blocks = set[int]().union(*(_reached(start, edges) for start in starts))
            self._paths[branch] = self._steps_of(blocks - {meeting})
        return self._paths[branch]

    def steps_after(self, pc: int) -> list[Step]:
        """The steps that a thread can run after one."""
        start = max(start for start in self._ends if start <= pc)
        blocks = set[int]().union(*(_reached(each, self._next) for each in self._next[start]))
        return [*self._steps[pc + 1 : self._ends[start]], *self._steps_of(blocks)]

    def endings_after(self, head: int) -> set[str]:
        """The ways in which a thread can end, once it is at a branch's target."""
        if head not in self._endings:
            steps = self._steps_of(_reached(head, self._next))
            self._endings[head] = {step.ending for step in steps}
        return self._endings[head]

    def is_retried(self, pc: int) -> bool:
        """Whether a step is in a loop that does nothing else but compute and branch."""
        if pc not in self._retried:
            seen = set()
            pending = self._steps[pc].successors(pc)
            while pending and pc not in seen:
                if (at := pending.pop()) not in seen:
                    seen.add(at)
                    step = self._steps[at]
                    if step.is_pure or step.target is not None:
                        pending += step.successors(at)
            self._retried[pc] = pc in seen
        return self._retried[pc]

    def loop_tests(self) -> set[Step]:
        """For each loop that only one branch leaves, traps aside, the step that decides it."""
        if self._tests is None:
            self._tests = set()
            for _, body in self._loops():
                exits = [
                    start
                    for start in body
                    for following in self._next[start]
                    if following not in body and "exit" in self.endings_after(following)
                ]
                if len(exits) == 1:
                    condition = self._steps[self._ends[exits[0]] - 1].reads
                    self._tests.update(s for s in self._steps_of(body) if s.writes == condition)
        return self._tests

    @cached_property
    def loops(self) -> list[tuple[int, set[int]]]:
        """Each loop's head, and the pcs of all its steps."""
        return [
            (head, {pc for start in body for pc in range(start, self._ends[start])})
            for head, body in self._loops()
        ]

    def _steps_of(self, blocks: Iterable[int]) -> list[Step]:
        return [step for start in blocks for step in self._steps[start : self._ends[start]]]

    def _find_live(self) -> None:
        reads = [_bits(step.reads) & self._variable for step in self._steps]
        writes = [_bits(step.writes) for step in self._steps]
        after = [0] * len(self._steps)  # for each pc, the registers that are live after it
        changed = True
        while changed:
            changed = False
            for start, end in reversed(self._ends.items()):
                live = 0
                before = self._live[start]
                for following in self._next[start]:
                    live |= self._live[following]
                for pc in reversed(range(start, end)):
                    after[pc] = live
                    live = (live & ~writes[pc]) | reads[pc]
                    self._live[pc] = live
                changed |= live != before
        for pc, step in enumerate(self._steps):
            step.dead = tuple(_numbers((reads[pc] | writes[pc]) & ~after[pc]))

    def _find_joins(self) -> None:
        """A branch's join is the nearest basic block on every path from it to the kernel's end.

        Paths that end in a trap are not counted, or else the branch of an assert would have no
        join. A `break` can put the join beyond a loop. Then a branch both of whose paths stay in
        the loop gets the loop's head as a second join.
        """
        index = {start: i for i, start in enumerate(self._ends)}
        everything = (1 << len(index)) - 1
        # For each basic block, the set of its post-dominators: those on every path to the end.
        later = dict.fromkeys(index, everything)
        changed = True
        while changed:
            changed = False
            for start, end in reversed(self._ends.items()):
                found = 0 if self._steps[end - 1].mnemonic == "exit" else everything
                for following in self._next[start]:
                    found &= later[following]
                found |= 1 << index[start]
                changed |= found != later[start]
                later[start] = found
        block_with = {bits: start for start, bits in later.items() if bits != everything}
        loops = self._loops()
        for start, end in self._ends.items():
            step = self._steps[end - 1]
            if len(self._next[start]) == 2:
                join = block_with.get(later[start] & ~(1 << index[start]))
                self._meetings[end - 1] = join
                if join is not None and self._steps[join].mnemonic != "exit":
                    step.joins = (join,)
                    step.is_short = self._is_short(start, join)
                head, body = next((loop for loop in loops if start in loop[1]), (0, set()))
                if join not in body and body.issuperset(self._next[start]):
                    step.joins += (head,)

    def _loops(self) -> list[tuple[int, set[int]]]:
        """Each loop's head and basic blocks, the smallest first."""
        bodies: dict[int, set[int]] = {}
        # A depth-first search. An edge to a basic block that is on the path closes a loop.
        path = {0: iter(self._next[0])}
        seen = {0}
        back_edges = list[tuple[int, int]]()
        while path:
            block = next(reversed(path))
            if (following := next(path[block], None)) is None:
                del path[block]
                continue
            if following in path:
                back_edges.append((following, block))
            elif following not in seen:
                seen.add(following)
                path[following] = iter(self._next[following])
        for head, last in back_edges:
            body = bodies.setdefault(head, {head})
            pending = [last]
            while pending:
                if (block := pending.pop()) not in body:
                    body.add(block)
                    pending += self._previous[block]
        return sorted(bodies.items(), key=lambda loop: len(loop[1]))

    def _is_short(self, branch: int, join: int) -> bool:
        seen = {join}
        pending = list(self._next[branch])
        length = 0
        while pending and length <= _SHORT_PATH:
            if (start := pending.pop()) not in seen:
                seen.add(start)
                pending += self._next[start]
                length += self._ends[start] - start
        return length <= _SHORT_PATH


def _reached(start: int, edges: dict[int, list[int]]) -> set[int]:
    found = set[int]()
    pending = [start]
    while pending:
        if (block := pending.pop()) not in found:
            found.add(block)
            pending += edges[block]
    return found


def _bits(registers: Iterable[int]) -> int:
    """Some registers as a set of bits. `_numbers` is the inverse."""
    return sum({1 << register for register in registers})


def _numbers(bits: int) -> list[int]:
    numbers = []
    while bits:
        numbers.append(bits.bit_length() - 1)
        bits ^= 1 << numbers[-1]
    return numbers
