"""Observers of the simulator, which name what is wrong with a kernel. They know nothing of the DSL.

docs/checker.md is the specification. `checker.Checker` receives the simulator's events, and hands
them to the checks:

- `order/` decides what happens before what, and from that finds races and misused barriers.
- `rules/` holds the kernel to what the hardware asks of its registers.
- `values/` follows undefined, wrapped and unfinished values through registers.
- `coverage/` tells which lines no thread ran.
- `program/` finds races between launches, and knows which global memory nobody has written.
- `timings` runs the checks again with the blocks apart in time.
- `hangs` explains a deadlock, and `costs` counts bank conflicts and sectors. `widths` finds
  accesses that could be wider, and `occupancy` how many blocks a multiprocessor holds.
- `history/` is no check: it says where an element's value came from.

The checks add `findings` to a `report`, on which `verdicts` passes judgement. `sampling`,
`repeats`, `omissions` and `ignoring` decide what is run and what is reported.
"""

from cute_utils.checker.checker import Checker
from cute_utils.checker.costs import LineAccess
from cute_utils.checker.findings import KINDS, Finding
from cute_utils.checker.report import Coverage, Report

__all__ = ["KINDS", "Checker", "Coverage", "Finding", "LineAccess", "Report"]
