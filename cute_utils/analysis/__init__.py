"""Seeing a layout: tables, pictures, ownership, bank conflicts and the steps of the algebra.

Each name loads on first use, since some need NumPy or matplotlib and the rest start faster without.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cute_utils.analysis.accumulators import accumulator_mn
    from cute_utils.analysis.banks import BankConflicts, bank_conflicts
    from cute_utils.analysis.explanations import Explanation, explain
    from cute_utils.analysis.ownership import Ownership, owners
    from cute_utils.analysis.pictures import draw
    from cute_utils.analysis.sectors import Coalescing, coalescing
    from cute_utils.analysis.swizzles import suggest_swizzle
    from cute_utils.analysis.tables import table

__all__ = [
    "BankConflicts",
    "Coalescing",
    "Explanation",
    "Ownership",
    "accumulator_mn",
    "bank_conflicts",
    "coalescing",
    "draw",
    "explain",
    "owners",
    "suggest_swizzle",
    "table",
]

_HOMES = {
    "accumulators": ("accumulator_mn",),
    "banks": ("BankConflicts", "bank_conflicts"),
    "explanations": ("Explanation", "explain"),
    "ownership": ("Ownership", "owners"),
    "pictures": ("draw",),
    "sectors": ("Coalescing", "coalescing"),
    "swizzles": ("suggest_swizzle",),
    "tables": ("table",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
