"""Checked layout algebra, printing, asserts and a record log for CuTe DSL kernels."""

from importlib import import_module
from typing import Any

from cute_utils.errors import (
    BarrierTimeout,
    CuteUtilsError,
    DeviceAssertionError,
    DeviceFault,
    FormatError,
    LogError,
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


from cute_utils.record import record

_LAZY = {
    "debug.selectors": "Selector block cluster_rank warpgroup warp lane thread per_warp per_warpgroup per_block everywhere",
    "debug.settings": "configure cache_key",
    "debug.printing": "printf",
    "debug.showing": "show show_memory",
    "debug.asserts": "device_assert assert_finite assert_in_bounds assert_aligned",
    "debug.barriers": "wait_barrier",
    "record.log": "Log load_log",
    "record.diffs": "diff",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("cute_utils.testing")
    for home, names in _LAZY.items():
        if name in names.split():
            return getattr(import_module(f"cute_utils.{home}"), name)
    for room in ("layout", "inttuple", "analysis", "device"):
        try:
            module = import_module(f"cute_utils.{room}")
        except Exception as error:
            print(f"cute_utils.{room} does not import: {error!r}", file=__import__("sys").stderr)
            continue
        if name in getattr(module, "__all__", ()):
            globals()[name] = getattr(module, name)
            return globals()[name]
    raise AttributeError(f"module 'cute_utils' has no attribute {name!r}")
