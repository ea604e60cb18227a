"""What the simulator tells its observers, such as the checker.

To add an observer, subclass `Observer`, override the events that it needs, and pass an instance in
`Simulator(observers=[...])`. Each observer hears every event, in the order of that list.

An observer is *passive* unless it says otherwise: with it, a seed gives the same order of steps,
the same results and the same errors as without it. It must not change what an event hands it.

`state/__init__.py` defines the terms: group, step, wave, region, work, key and slot.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from cute_utils.errors import CuteUtilsError
    from cute_utils.simulator.arrays import Addresses, Array, Counts, Indices, Mask, Offsets
    from cute_utils.simulator.checkpoints import Checkpoint
    from cute_utils.simulator.ptx.flow import Step
    from cute_utils.simulator.state.ends import Copy
    from cute_utils.simulator.state.groups import Action, Group, Wait
    from cute_utils.simulator.state.launches import Fault, Run
    from cute_utils.simulator.state.memory import Region, Span
    from cute_utils.simulator.state.tensor_memory import WordTile
    from cute_utils.simulator.state.transfers import InFlight
    from cute_utils.simulator.state.waves import Wave

#: Runs the clusters with these linear indices in the grid, or all clusters if it is given None.
Execute: TypeAlias = "Callable[[Indices | None], None]"


@dataclass(slots=True)
class Access:
    """One instruction's access to one region of memory. It is told when the instruction is issued.

    No byte has moved yet, unless the instruction is an atomic.
    """

    group: Group
    step: Step
    #: "reads", "writes" or "updates".
    verb: str
    region: Region
    #: (threads,): the threads that take part.
    threads: Indices
    #: (threads,) or (threads, several): where in the region each thread touches `width` bytes.
    offsets: Offsets
    width: int
    #: The positions of `threads` among the group's active lanes.
    lanes: Indices | slice | None = None
    #: What a store writes. The data of a `cp.async` is not known yet, so it has a number for each
    #: thread in its place: two threads have the same number only if they write the same data.
    values: Array | None = None
    #: What each lane of an atomic found in memory. Of a vector, it is the first element.
    found: Array | None = None
    #: The same for all the elements of a vector, by (element, lane).
    all_found: Array | None = field(default=None, kw_only=True)
    #: For a compare-and-swap, the lanes at which it has failed, and so has only read.
    failed: Mask | None = field(default=None, kw_only=True)
    #: For the write of a `cp.async`, the global addresses that it reads.
    sources: Addresses | None = None
    #: Its memory order, such as "relaxed" or "acquire", and its scope. A weak access has neither.
    order: str = ""
    scope: str = ""
    #: The hardware that makes an asynchronous access: "cp.async", "st.async", "bulk copy", "TMA",
    #: "try_cancel", "tcgen05.ld" or "tcgen05.st". It is "" if the thread itself makes the access.
    unit: str = ""
    #: The asynchronous work of which the access is a part.
    work: InFlight | None = None
    #: For each thread, the slot of the mbarrier that is signalled when the work lands.
    mbarriers: Indices | None = None

    @property
    def is_by_whole_warps(self) -> bool:
        """Whether `threads` are all the lanes of all the group's warps."""
        group = self.group
        return group.full and isinstance(self.lanes, slice) and len(self.threads) == group.count


class Copies(NamedTuple):
    """The bulk copies that one instruction issues: one for each lane and each receiving block."""

    group: Group
    step: Step
    #: "bulk copy" or "TMA".
    unit: str
    work: InFlight
    #: For each copy, the position of the lane that issues it among the group's active lanes.
    lanes: Indices
    copies: Sequence[Copy]
    #: For each copy, the slot of the mbarrier that it signals. None if the copies signal none.
    mbarriers: Indices | None
    #: For each copy of TMA, the address of its tensor map.
    maps: Addresses | None = None


class Multiply(NamedTuple):
    """One WGMMA instruction. Each four consecutive warps of the group are one warpgroup."""

    group: Group
    step: Step
    work: InFlight
    #: Where each operand's 16-byte cells are in shared memory. The shape is (warpgroups, rows, K),
    #: or (warpgroups, K, rows) for a transposed operand. `a` is None if it is in registers.
    a: Offsets | None
    b: Offsets
    #: Whether `a` is transposed, and whether `b` is.
    transposed: tuple[bool, bool]
    a_registers: Sequence[int]
    #: The lanes that add the product to their accumulators. The others overwrite theirs.
    keeps: Mask


class Allocation(NamedTuple):
    """Whole warps are at an instruction that manages tensor memory."""

    group: Group
    step: Step
    #: "ask to alloc" or "ask to dealloc" as they reach it, and "alloc" or "dealloc" as they go on,
    #: which in a pair is after the peer has asked. Or else "relinquish".
    verb: str
    #: For each active warp: the first of its columns, and how many. The first is not known at
    #: "ask to alloc", and both are empty for "relinquish".
    firsts: Indices
    counts: Counts


class TensorWork(NamedTuple):
    """One `tcgen05.mma`, `cp` or `shift`. A *share* is what one block does of one thread's."""

    group: Group
    step: Step
    #: "tcgen05.mma", "tcgen05.cp" or "tcgen05.shift".
    unit: str
    work: InFlight
    #: (shares,): the issuing lane's position among the group's active lanes, and the block whose
    #: memory is used. The two shares of a pair are neighbours.
    lanes: Indices
    blocks: Indices
    #: What it reads and writes of tensor memory.
    tiles: Sequence[WordTile]
    #: The 16-byte cells of shared memory that it reads, by share first: of "A" and "B" as in
    #: `Multiply`, or of "the source" of a copy by (share, quarter, lane, cell) as its tile is.
    cells: dict[str, Offsets]
    #: For an MMA, its `tcgen05.products.Product`.
    details: object


class GiveUpShare(Exception):
    """Ends a worker's share, so that its waves are run in order after all. See `parallel/`."""


class Observer:
    """The events of a launch. This class ignores them all.

    Warps, threads, keys and slots are numbered within their wave.
    """

    #: Whether the launch goes on after a fault, with the lanes at fault skipping their access.
    #: Otherwise `DeviceFault` is raised as soon as `fault` returns.
    takes_faults = False
    #: Whether all asynchronous work lands as late as it can, so that no seed hides a missing wait.
    #: Otherwise the seed chooses when it lands.
    delays_async_work = False
    #: Whether to test the rules that do not stop a card, and to call `violation` for a broken one.
    wants_violations = False

    #: For the line that says how long a launch will take: what is being done, and a sentence on
    #: how to run fewer blocks.
    activity = "simulating"
    advice = ""

    def launch(self, run: Run, execute: Execute) -> None:
        """Carry out a launch, by calling `execute` once. A passive observer passes it None."""
        execute(None)

    def instrument(self, step: Step, action: Action) -> Action:
        """What to run for a step: `action`, or a function that calls it and returns its result."""
        return action

    def can_be_shared(self) -> bool:
        """Between waves: whether workers may run the rest of the launch. See `parallel/`.

        Each worker has a copy of the observer, which hears its share's events. The observer itself
        then hears only `checkpoint`, a `reach` that covers each step's, and `absorb_share`.
        """
        return False

    def begin_share(self) -> None:
        """This is a worker's copy. Any event may raise `GiveUpShare` from now on."""

    def end_share(self) -> object:
        """In a worker: what the share has added to the observer's results, for pickling."""
        return None

    def absorb_share(self, observed: Any) -> None:
        """Take what `end_share` gave. The shares come in the order of their waves."""

    def checkpoint(self, checkpoint: Checkpoint) -> None:
        """No block is running: the launch is about to start, is between two waves, or is over."""

    def wave_begin(self, wave: Wave) -> None:
        """A wave's clusters are about to start."""

    def wave_end(self, wave: Wave) -> None:
        """All of a wave's threads have exited, and their asynchronous work has landed."""

    def fault(self, fault: Fault) -> None:
        """A card would stop here. See `takes_faults`."""

    def violation(self, finding: Fault) -> None:
        """A rule is broken, though a card would go on. See `wants_violations`.

        The rule is a check that was compiled into the kernel, or a rule of TMA or WGMMA.
        """

    def hang(self, stuck: Sequence[tuple[Group, Wait]], error: CuteUtilsError) -> None:
        """These groups will never go on. The error is raised next."""

    def reach(
        self, step: Step, verb: str, span: Span, addresses: range, offsets: Offsets | None
    ) -> None:
        """A step is about to use global memory, at some of these addresses.

        Unlike `access`, this comes before any use at all: an atomic's, a tensor map's, a printf's.
        If each lane touches at most 16 bytes, `offsets` says where in the span.
        """

    def access(self, access: Access) -> None:
        """Memory is about to be read or written."""

    def copies(self, issued: Copies) -> None:
        """Bulk copies are about to be issued."""

    def landing(self, work: InFlight, indices: Indices) -> None:
        """Work is about to move its data, for the threads at these positions in `work.threads`."""

    def converge(self, group: Group, members: Array) -> None:
        """Lanes meet at a `.sync` instruction. `members` is its mask, by warp and lane."""

    def fence(self, group: Group, step: Step, maps: Addresses | None) -> None:
        """A group runs a fence. If that acquires a tensor map, `maps` has each lane's."""

    def barrier_arrive(self, wave: Wave, step: Step, warps: Indices, keys: Indices) -> None:
        """Whole warps are counted at named barriers: `warps[i]` at the barrier `keys[i]`."""

    def barrier_open(self, wave: Wave, opened: Indices, warps: Indices, keys: Indices) -> None:
        """The barriers whose keys are `opened` complete, which frees `warps[i]` from `keys[i]`."""

    def cluster_arrive(self, group: Group, rounds: Counts) -> None:
        """Lanes arrive at their cluster's barrier. `rounds` counts each lane's arrivals."""

    def cluster_pass(self, group: Group, rounds: Counts) -> None:
        """Lanes pass their cluster's barrier. `rounds` counts each lane's waits."""

    def mbarrier_init(self, group: Group, step: Step, slots: Indices) -> None:
        """Each active lane initialises the mbarrier in its slot."""

    def mbarrier_invalidate(self, group: Group, step: Step, slots: Indices) -> None:
        """Each active lane invalidates the mbarrier in its slot."""

    def mbarrier_use(
        self, wave: Wave, step: Step, use: str, threads: Indices, slots: Indices, counts: Counts
    ) -> None:
        """Threads are about to "arrive" on mbarriers, "expect" bytes, or "send" bytes to them."""

    def mbarrier_pass(self, wave: Wave, step: Step, threads: Indices, slots: Indices) -> None:
        """Threads have found the phase of mbarriers complete, for which they waited."""

    def phase_complete(self, wave: Wave, slots: Indices) -> None:
        """These mbarriers are about to go to their next phase."""

    def retire(self, kind: str, work: InFlight, among: Mask, slots: Indices | None = None) -> None:
        """Some threads have waited for their part of some work. `among` masks `work.threads`.

        With `slots`, they have instead asked for an arrival on those mbarriers when it lands.
        """

    def multiply(self, issued: Multiply) -> None:
        """A WGMMA is about to be issued."""

    def tensor_allocation(self, event: Allocation) -> None:
        """Columns of tensor memory are asked for, allocated or freed."""

    def tensor_access(self, access: Access) -> None:
        """A `tcgen05.ld` or `tcgen05.st` is issued. `retire` tells of the wait for it."""

    def tensor_work(self, issued: TensorWork) -> None:
        """A `tcgen05.mma`, `cp` or `shift` is about to be issued."""

    def tensor_commit(
        self, group: Group, step: Step, work: InFlight, threads: Indices, slots: Indices
    ) -> None:
        """`threads[i]` will arrive on `slots[i]` once its earlier `TensorWork` has landed.

        `mbarrier_use` tells of those arrivals next.
        """

    def tensor_fence(self, group: Group, kind: str) -> None:
        """A group runs the `tcgen05.fence` that goes "before" or "after" a synchronisation."""
