"""Taking over the launches of an unedited host function.

| module | its job |
| --- | --- |
| `takeover` | the `with` block, in which functions are compiled with their PTX kept |
| `handles`, `calls` | turn each call of a compiled function into a `HostCall` |
| `arguments` | finds the memory that a call was given |
| `host`, `runtimes` | run the host function against a stand-in for the CUDA runtime |
| `hardware` | answers what launchers ask about the card |
| `streams` | the simulated card's streams, events, graphs and clock |
| `lending`, `iterators` | the memory that kernels may reach through raw pointers |
| `lifetimes` | which allocation some memory is in, and when that is freed |
| `borrowing` | the memory that a graph uses, and does not keep alive |
| `pytorch`, `bindings`, `benchmarks` | stand-ins for `torch.cuda`, cuda-bindings and timers |
| `patching` | changes other libraries for a `with` block |
| `turns` | keeps threads out of each other's way |
"""

import cute_utils.lowering  # noqa: F401  (says what to install)
