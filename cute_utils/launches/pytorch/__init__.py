"""PyTorch on a machine with no card.

`stand_ins` is for a program that hands CPU tensors to its kernels. `cuda_on_cpu` is for one that
was written for a GPU: it gives PyTorch a back end for CUDA whose memory is the host's.

| module | its job |
| --- | --- |
| `native`, `allocators`, `guard`, `backend` | the C++ objects of a back end |
| `storages` | the card's memory, and the CPU twins of CUDA tensors |
| `pools` | which tensors PyTorch's allocator may give the same memory |
| `operators`, `operands`, `variants`, `composites` | a CUDA kernel for each operator |
| `generators` | random numbers |
| `cuda_streams` | `torch.cuda`'s streams, events and graphs |
| `queries` | the rest of `torch.cuda` |
| `compiling` | `torch.compile` |
| `pointers` | the memory behind `data_ptr()` |
| `uses`, `accesses`, `picks` | the memory that an operator reads and writes |
| `following` | the kernels that see each call of an operator |
| `empties`, `spoiling`, `trials`, `elements` | junk in new tensors, and what operators make of it |
| `hand_overs` | such junk in lists and NumPy arrays |
| `real_card`, `gpu_trace` | the operators, events and waits of a card that is really there |

Those modules import PyTorch, so they are loaded only once the program has imported it. Each of the
`with` blocks below holds for every thread, from the first that opens it to the last that closes it.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from cute_utils.errors import UnsupportedError
from cute_utils.launches import bindings, hardware, patching
from cute_utils.scopes import WhileAnyIsOpen


def stand_ins() -> contextlib.AbstractContextManager[None]:
    """Answer what launchers ask of `torch.cuda`, and align the CPU tensors that they allocate."""
    return _stand_ins


def cuda_on_cpu() -> contextlib.AbstractContextManager[None]:
    """Let a script that was written for a GPU run whole, with its CUDA tensors in host memory."""
    return _cuda_on_cpu


def lending_what_is_pointed_at() -> contextlib.AbstractContextManager[None]:
    """Let kernels reach each tensor in host memory whose `data_ptr()` is taken, while it lives."""
    return _lending


def following_operators() -> contextlib.AbstractContextManager[None]:
    """Follow unwritten memory through operators, and a real card's operators and events."""
    return _following


def _answer_launchers(torch: Any, undo: contextlib.ExitStack) -> None:
    if hardware.has_gpu() and torch.cuda.is_available():
        return
    from cute_utils.launches.pytorch import allocators, cuda_streams, queries

    allocators.align_cpu_tensors(undo)
    cuda_streams.install(undo)
    queries.answer_launchers(undo)


def _refuse(reason: str) -> None:
    raise UnsupportedError(reason)


def _add_the_card(torch: Any, undo: contextlib.ExitStack) -> None:
    from cute_utils.launches.pytorch import backend

    if reason := backend.why_impossible():
        # A program that makes no CUDA tensor still runs.
        patching.set_attributes(
            torch.cuda, {"_lazy_init": functools.partial(_refuse, reason)}, undo
        )
        return
    from cute_utils.launches.pytorch import (
        accesses,
        compiling,
        generators,
        operators,
        queries,
        storages,
    )

    backend.install(undo)
    queries.answer_scripts(undo)
    storages.install(undo)
    accesses.install(undo)
    generators.install(undo)
    compiling.install(undo)
    operators.register()


def _lend(torch: Any, undo: contextlib.ExitStack) -> None:
    from cute_utils.launches.pytorch import pointers

    pointers.install(undo)


def _fill_new_tensors(torch: Any, undo: contextlib.ExitStack) -> None:
    from cute_utils.launches.pytorch import empties

    empties.install(undo)


def _follow_operators(torch: Any, undo: contextlib.ExitStack) -> None:
    from cute_utils.launches.pytorch import following, hand_overs, real_card

    following.install(undo)
    hand_overs.install(undo)
    if hardware.has_gpu():
        real_card.install(undo)


def _start_following(undo: contextlib.ExitStack) -> None:
    undo.enter_context(patching.patched("torch", _follow_operators))


def _start_stand_ins(undo: contextlib.ExitStack) -> None:
    undo.enter_context(patching.patched("torch", _fill_new_tensors))
    undo.enter_context(patching.patched("torch", _answer_launchers))


def _start_cuda_on_cpu(undo: contextlib.ExitStack) -> None:
    undo.enter_context(_stand_ins)
    undo.enter_context(_lending)
    undo.enter_context(bindings.stand_ins())
    undo.enter_context(patching.patched("torch", _add_the_card))


def _start_lending(undo: contextlib.ExitStack) -> None:
    undo.enter_context(patching.patched("torch", _lend))


_stand_ins = WhileAnyIsOpen(_start_stand_ins)
_cuda_on_cpu = WhileAnyIsOpen(_start_cuda_on_cpu)
_lending = WhileAnyIsOpen(_start_lending)
_following = WhileAnyIsOpen(_start_following)
