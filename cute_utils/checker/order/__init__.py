"""Happens-before, and what it decides: races, and the rules of barriers.

One event *happens before* another if a chain of synchronisation leads from the first to the second.
docs/rules.md lists the links that such a chain may have. Two accesses to one cell of
memory *race* if one of them writes and neither happens before the other.

Read the modules in this order:

- `clocks`, `learned`, `snapshots`: vector clocks, which say what happens before what.
- `epochs`, `agents`, `sites`: the record of one access: who made it, when, and at which line.
- `shadows`, `crowds`, `deferred`: shadow memory, which keeps those records for each cell.
- `batches`, `races`: the accesses of one instruction, and their check against shadow memory.
  `roles` and `results` say which atomic and volatile accesses race all the same.
- `barriers`, `mbarriers`, `fences`, `flags`, `multiplies`: the kinds of synchronisation, which move
  clocks. `semantics` reads their spellings. `lanes`, `lifetimes`, `meetings`, `relaxed`,
  `skipped_phases` and `unseen_phases` have special cases.
- `visibility`, with `publication` and `loads`: the pairs that are ordered, and wrong all the same.
- `exits`, `tensor_maps`, `repeated_sums`: the rules on a block's lifetime, on maps that a kernel
  writes, and on bulk reductions.
- `clashes`, `reporting`, `wording`: from a race to a finding.
- `model`: `Order`, which holds all of these for one wave. `launches` has what waves share.

A *wave* is a set of whole clusters that the simulator runs together. Threads, warps and blocks are
numbered from 0 within their wave, and thread `t` is lane `t & 31` of warp `t >> 5`. A launch
without clusters has clusters of one block.
"""
