"""What reaches from one launch to another: races between them, and memory that nobody has written.

docs/programs.md is the specification. *Work* is one thing that a stream does,
and comes with its vector clock (see `host/work.py`). Read the modules in this order:

- `extents`: a set of bytes, as ranges of addresses.
- `touches`: the bytes that one line of some work has read or written.
- `prologues`: what a programmatic dependent launch does before its `griddepcontrol.wait`.
- `pending`: the touches that later work may still race with, and the check against them.
- `overwrites`: reads of what a graph has overwritten, in a pool that it shares.
- `staging`: pinned memory that the host changes while a stream may be reading it.
- `freeing`: a pinned tensor that is freed while a stream may be using it.
- `sharing`: memory that two Python threads use, in an order that is left to chance.
- `wording`: from such a race to a finding or a note.
- `unwritten`: tells `values/` which bytes of global memory nobody has written.
"""
