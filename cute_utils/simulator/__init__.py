"""Reads PTX and runs it on NumPy arrays. It knows nothing of the DSL.

| part | its job |
| --- | --- |
| `card.py` | `Simulator`, which checks a launch, sets it up and runs it |
| `ptx/` | parses PTX, and decodes each instruction once into a function of many lanes |
| `instructions/`, `arithmetic/` | what each instruction does |
| `state/` | what instructions change: registers, memory and barriers. It defines the terms |
| `scheduler.py` | picks what runs next, with `holds`, `stalls`, `reconvergence` and `residency` |
| `staggered.py` | a scheduler that keeps blocks apart in time, for the checker |
| `checkpoints.py` | the moments between waves, from which a launch can be run again |
| `parallel/` | runs the waves of a long launch on several cores |
| `loops/` | proves that a loop does not end |
| `standstills.py` | the errors for a deadlock and for an endless loop |
| `pace.py` | tells the user how long a slow launch will take |
| `observer.py`, `broadcast.py` | the events that the checker and other observers hear |
"""

from cute_utils.simulator.card import Simulator
from cute_utils.simulator.ptx.syntax import Module
from cute_utils.simulator.state.launches import LaunchShape, Outcome

__all__ = ["LaunchShape", "Module", "Outcome", "Simulator"]
