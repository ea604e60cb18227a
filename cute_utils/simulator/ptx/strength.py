"""Which steps may make *strong* accesses to global memory: atomic, volatile or ordered ones."""

from __future__ import annotations

from cute_utils.simulator.ptx.flow import Step

#: The instructions whose accesses can be strong.
ACCESSES = ("ld", "st", "atom", "red")
#: The words that make a load or a store strong.
STRONG = {"volatile", "relaxed", "acquire", "release"}


def is_strong_read(step: Step) -> bool:
    """Whether it is a strong load or an atomic, perhaps of global memory, whose result is used."""
    if step.mnemonic not in ("ld", "atom") or step.is_aside or set(step.writes) <= set(step.dead):
        return False
    words = step.words
    return "shared" not in words and (step.mnemonic == "atom" or bool(words & STRONG))


def is_strong_write(step: Step) -> bool:
    """Whether it is a strong store or an atomic, perhaps to global memory."""
    if step.mnemonic not in ("st", "atom", "red") or step.is_aside:
        return False
    words = step.words
    return "shared" not in words and (step.mnemonic != "st" or bool(words & STRONG))
