"""Checked layout algebra, printing, asserts and a record log for CuTe DSL kernels."""

from importlib import import_module
from typing import Any

from cute_utils.errors import (
    BarrierTimeout,
    CuteUtilsError,
    DeviceAssertionError,
    LayoutError,
    StructureError,
)

__all__ = [
    "BarrierTimeout",
    "CuteUtilsError",
    "DeviceAssertionError",
    "LayoutError",
    "StructureError",
]


def __getattr__(name: str) -> Any:
    for room in ("layout", "inttuple", "debug", "analysis", "device"):
        try:
            module = import_module(f"cute_utils.{room}")
        except Exception as error:
            print(f"cute_utils.{room} does not import: {error!r}", file=__import__("sys").stderr)
            continue
        if name in getattr(module, "__all__", ()):
            globals()[name] = getattr(module, name)
            return globals()[name]
    raise AttributeError(f"module 'cute_utils' has no attribute {name!r}")
