"""What each command does. Each takes the parsed options, and gives the text to print."""

import sys
from argparse import Namespace
from typing import Any

import cute_utils.analysis as analysis
from cute_utils.cli.expressions import evaluate, outermost_call
from cute_utils.layout import ComposedLayout, Layout, Swizzle
from cute_utils.layout.refusals import text


def _source(argument: str) -> str:
    return sys.stdin.read() if argument == "-" else argument


def _layout(argument: str, *also: type) -> Any:
    value = evaluate(_source(argument))
    if not isinstance(value, (Layout, ComposedLayout, *also)):
        raise TypeError(f"{text(value)} is not a layout. Write shape:stride, as in (4,8):(8,1).")
    return value


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _view(options: Namespace) -> dict[str, Any]:
    if options.by == "bank" and options.element_bits is None:
        raise ValueError("--by bank needs --bits, the width of an element.")
    if options.element_bits is not None and options.by is None:
        options.by = "bank"
    return _given(options, "by", "element_bits", "tile_shape", "origin", "max_rows", "max_cols")


def _access(options: Namespace, *names: str) -> dict[str, Any]:
    tile = None if options.tile is None else _layout(options.tile)
    given = _given(options, "element_bits", "vector_bits", *names)
    return {"access": _layout(options.access), "tile": tile, **given}


def show(options: Namespace) -> str:
    color = {"auto": None, "always": True, "never": False}[options.color]
    return analysis.table(_layout(options.layout, Swizzle), color=color, **_view(options))


def draw(options: Namespace) -> str:
    analysis.draw(_layout(options.layout, Swizzle), options.output, **_view(options))
    return ""


def calculate(options: Namespace) -> str:
    value = evaluate(_source(options.expression))
    return "None" if value is None else text(value)


def explain(options: Namespace) -> str:
    name, args, kwargs = outermost_call(_source(options.expression))
    if kwargs:
        raise TypeError(f"explain takes the operands in order, without {next(iter(kwargs))}=.")
    return str(analysis.explain(name, *args))


def owners(options: Namespace) -> str:
    ownership = analysis.owners(_layout(options.layout), options.tile_shape)
    lines = [str(ownership)]
    if options.element is not None:
        holders = [f"thread {t}, register {v}" for t, v in ownership[options.element]]
        lines.append(f"{text(options.element)} is held by {'; '.join(holders) or 'no thread'}")
    if options.thread is not None:
        held = " ".join(map(text, ownership.elements(options.thread)))
        lines.append(f"Thread {options.thread} holds {held}")
    return "\n".join(lines)


def banks(options: Namespace) -> str:
    access = _access(options, "op", "matrices")
    report = analysis.bank_conflicts(**access)
    lines = [str(report)]
    memory = access["tile"] or access["access"]
    if report.ways > 1 and memory.offsets().min() >= 0:
        swizzle = analysis.suggest_swizzle(**access)
        if swizzle is None:
            lines.append("No swizzle removes the conflicts.")
        elif swizzle.bits:
            lines.append(f"The swizzle {swizzle} removes the conflicts.")
        else:
            lines.append("There is no conflict without the swizzle.")
    return "\n".join(lines)


def coalescing(options: Namespace) -> str:
    return str(analysis.coalescing(**_access(options, "start")))


def log(options: Namespace) -> str:
    from cute_utils.cli.logs import read_logs  # It loads NumPy.

    filters = _given(options, "tag", "site", "block", "warp", "thread")
    return read_logs(options.files, filters, options.order, options.tile)
