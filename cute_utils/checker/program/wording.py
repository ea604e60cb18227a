"""From clashes between pieces of work to a report: findings, and notes where a race is not sure."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from cute_utils.checker.findings import Finding, files_and_lines
from cute_utils.checker.program.overwrites import Write
from cute_utils.checker.program.pending import Job, LaunchClash, Located, Pending
from cute_utils.checker.program.staging import Staged
from cute_utils.checker.report import Report
from cute_utils.host.work import DEFAULT_STREAM, HOST, Engine, Work
from cute_utils.notebooks import place_name
from cute_utils.simulator.ptx.syntax import Place

_DOING = {"reads": "reading", "writes": "writing", "updates": "updating"}
_REUSED = "That tensor has been freed, and PyTorch may have given its memory to this one."
_ONLY_A_COMPILE = "Their streams are not ordered. Only the time of a cute.compile is between them."
_IN_A_REPLAY = (
    "A replay has a stream for each that was captured, so a wait may be missing in the capture."
)
_IN_ONE_POOL = (
    "That is another tensor, but one was freed before the other was made in the same graph pool, "
    "so PyTorch may have given them the same memory."
)


def report_of(work: Work, clashes: Sequence[LaunchClash]) -> Report:
    """For the clashes of some work: a finding for each pair of lines, and a note for each doubt."""
    report = Report()
    findings: dict[object, Finding] = {}
    notes: dict[str, str] = {}
    for clash in clashes:
        later = clash.later.touch.use
        earlier = clash.earlier.use
        by_later, by_earlier = _by_each(clash.later_job, clash.earlier_job)
        what = (
            f"{later.place.with_callers()} {later.verb} {clash.later.name}{by_later}\n"
            f"  while {earlier.place.with_callers()} may still be {_DOING[earlier.verb]} it"
            f"{by_earlier}."
        )
        if doubt := _doubt(work, clash):
            notes.setdefault(doubt, f"This may be a race: {what}\n  {doubt}")
            continue
        places = [later.place, earlier.place, clash.later_job.place, clash.earlier_job.place]
        finding = _race(f"{what}\n  {_reason(clash)}", *places)
        if unknown := _unknown(clash):
            report.add_undecided(finding, unknown)
        else:
            findings.setdefault(finding.places, finding)
    report.findings += findings.values()
    report.remarks += notes.values()
    return report


def _race(message: str, *places: Place | None) -> Finding:
    return Finding("race", message, files_and_lines(filter(None, places)), count_is_exact=False)


def overwritten(read: Located, job: Job, write: Write) -> Finding:
    """The finding for a read of memory that a graph has reused since it was written."""
    use = read.touch.use
    by_reader, by_writer = _by_each(job, write.job)
    message = (
        f"{use.place.with_callers()} {use.verb} {read.name}{by_reader}\n"
        f"  after {write.place.with_callers()} may have overwritten it{by_writer}.\n"
        f"  {_IN_ONE_POOL} Replay graphs that share a pool in the order of their captures, or copy "
        "a result before the next replay."
    )
    return _race(message, use.place, write.place, job.place, write.job.place)


def changed_by_host(staged: Staged) -> Finding:
    """The finding for a write to pinned memory that was not seen as it was made."""
    place = staged.read.touch.use.place
    message = (
        f"the host has changed {staged.read.name}\n"
        f"  while {place.with_callers()} may still have been reading it{_by(staged.job)}.\n"
        f"  Wait for {_stream(staged.job)} before that memory is written again."
    )
    return _race(message, place, staged.job.place)


def used_by_host(place: Place, write: Pending) -> Finding:
    """The finding for an access to pinned memory that only a tripwire has seen."""
    use = write.touch.use
    message = (
        f"{place} uses pinned or managed memory, through an address or an array,\n"
        f"  while {use.place.with_callers()} may still be {_DOING[use.verb]} it{_by(write.job)}.\n"
        f"  The host has not waited for {_stream(write.job)}."
    )
    return _race(message, place, use.place, write.job.place)


def shared_by_threads(clash: LaunchClash) -> Finding:
    """The finding for work that two Python threads may submit in either order."""
    later = clash.later.touch.use
    earlier = clash.earlier.use
    by_later, by_earlier = _by_each(clash.later_job, clash.earlier_job)
    message = (
        f"{later.place.with_callers()} {later.verb} {clash.later.name}{by_later},\n"
        f"  and for another Python thread {earlier.place.with_callers()} {earlier.verb} it"
        f"{by_earlier}.\n"
        "  No start, join, queue, event or future orders the two threads."
    )
    return _race(
        message, later.place, earlier.place, clash.later_job.place, clash.earlier_job.place
    )


def freed_in_use(used: Located, job: Job) -> Finding:
    """The finding for a pinned tensor that was freed under work of which PyTorch knows nothing."""
    use = used.touch.use
    message = (
        f"{used.name} was freed\n"
        f"  while {use.place.with_callers()} may still be {_DOING[use.verb]} it{_by(job)}.\n"
        f"  Keep it until the host has waited for {_stream(job)}."
    )
    return _race(message, use.place, job.place)


def escaped(job: Job, capture: Place) -> Finding:
    """The finding for a launch, during a capture, on a stream that is not being captured."""
    launch = f"the launch at {job.place}" if job.place else "a launch"
    message = (
        f"{launch} is on {_stream(job)}, which the capture at {capture} does not include.\n"
        "  So it runs now, and in no replay. Has it lost its stream=, or a wait_stream?"
    )
    return Finding("race", message, files_and_lines(filter(None, [job.place, capture])))


def _by(job: Job) -> str:
    """Which work made a touch, as words to put after its line and its buffer."""
    if job.engine is Engine.SIMULATED_KERNEL:
        return f", in the kernel launched at {job.place}" if job.place else ", in a kernel"
    return f", by {job.name.removeprefix('aten::')}"


def _by_each(one: Job, other: Job) -> list[str]:
    """`_by` for two pieces of work, with the callers that tell them apart.

    The outer callers that they share are left out, unless they have just the same lines, as in a
    loop around one helper.
    """
    shared = 0
    if (one.place, one.callers) != (other.place, other.callers):
        pairs = zip(reversed(one.callers), reversed(other.callers), strict=False)
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    texts = []
    for job in (one, other):
        own = [place_name(*line) for line in job.callers[: len(job.callers) - shared]]
        texts.append(_by(job) + (f" (called from {', '.join(own)})" if own else ""))
    return texts


def _stream(job: Job) -> str:
    return "the default stream" if job.stream == DEFAULT_STREAM else f"stream {job.stream:#x}"


def _reason(clash: LaunchClash) -> str:
    later = clash.later_job
    earlier = clash.earlier_job
    if later.stream == HOST:
        return f"The host has not waited for {_stream(earlier)}."
    if clash.later.touch.is_early:
        return _reason_for_early(clash)
    pool = clash.later.lifetime.pool if clash.is_reused else None
    if pool and pool.is_for_graphs:
        return (
            f"{_IN_ONE_POOL} Graphs that share a pool must not run at once, and within a graph a "
            "tensor that another stream uses needs record_stream."
        )
    if pool and earlier.stream == pool.stream:
        return (
            f"{_REUSED} Only later work on {_stream(earlier)} is safe from that, and this is on "
            f"{_stream(later)}. Has it lost a wait_stream?"
        )
    if pool:
        return (
            f"That was another tensor, on {_stream(earlier)}. It was freed with no record_stream "
            "of that stream, so PyTorch may have given its memory to this one."
        )
    text = f"The later is on {_stream(later)} and the earlier on {_stream(earlier)}. "
    if earlier.conduct.fires_event:
        return (
            f"{text}The event of the earlier launch fires before its kernel has ended. After a "
            "programmatic_event, only a kernel's griddepcontrol.wait waits for the end."
        )
    if later.replay or earlier.replay:
        return f"{text}No event orders them.\n  {_where_to_wait(later, earlier)}"
    on_default = [job for job in (later, earlier) if job.stream == DEFAULT_STREAM]
    if on_default and on_default[0].engine is Engine.SIMULATED_KERNEL:
        cause = "Has a launch lost its stream=?"
        if earlier.engine is not Engine.SIMULATED_KERNEL:
            cause = "Has a launch lost its stream=, or is a wait_stream missing?"
        return f"{text}No event orders them.\n  {cause}"
    return text + "No event orders them."


def _where_to_wait(later: Job, earlier: Job) -> str:
    """For two pieces of work of which a replay does one or both."""
    if later.replay is earlier.replay:
        return _IN_A_REPLAY
    if later.replay:
        return "Only the later is part of this replay, so the wait belongs before replay()."
    return "Only the earlier is part of a replay, so the wait belongs after replay()."


def _reason_for_early(clash: LaunchClash) -> str:
    conduct = clash.later_job.conduct
    how = "this comes before any griddepcontrol.wait" if conduct.waits else "it never waits"
    if conduct.waits and clash.later.touch.use.place in conduct.invariant_loads:
        how = "ptxas may move an invariant load (ld.global.nc) above the wait. Use a plain load"
    lines = [f"The launch is a programmatic dependent one, so it may start early, and {how}."]
    earlier, later = clash.earlier_job, clash.later_job
    if earlier.stream == later.stream and earlier.number < later.number - 1:
        lines.append("The kernels between the two let it start before they have waited themselves.")
    if clash.is_reused:
        lines.append(_REUSED)
    return "\n  ".join(lines)


def _unknown(clash: LaunchClash) -> str:
    """What would have to be known to say whether a clash is a race, or "" if nothing."""
    if clash.later_job.call is not clash.earlier_job.call:
        return (
            "whether something that is not seen on a card, such as another library, orders these."
        )
    if clash.shares_a_flag:
        return "whether a flag orders these two kernels, which share one."
    if not (clash.is_reused or clash.earlier.is_known):
        return "which elements an operator picked, since that was many operators ago."
    return ""


def _doubt(work: Work, clash: LaunchClash) -> str:
    """Why a clash gets only a note, or "" if it does not."""
    later = clash.later_job
    earlier = clash.earlier_job
    if clash.later.touch.is_early:
        if earlier.engine is Engine.OPERATOR and later.conduct.waits:
            return (
                "It may run before griddepcontrol.wait. That operator does not start the next "
                "kernel early, but another kernel in its place might."
            )
    elif earlier.stream == DEFAULT_STREAM and earlier.number <= work.before_compile:
        return "" if earlier.is_users_kernel else _ONLY_A_COMPILE
    return ""
