"""The user's line, and the lines that called it, as an MLIR location."""

from __future__ import annotations

import contextlib
import functools
import inspect
import linecache
import re
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from types import CodeType, FrameType
from typing import Any

import cutlass
from cutlass._mlir import ir
from cutlass._mlir_helpers import op as dsl_ops

from cute_utils.frames import is_users
from cute_utils.lowering.dsl import names, patches, variables

_LOOP_BODY = re.compile(r"loop_body_\d+")
# The DSL's functions that call the body of a kernel and of a host function.
_ENTRIES = (names.KERNEL_ENTRY, "build_ir_module")
_MOST_LINES = 8
_COLUMNS = 65535  # LLVM keeps 16 bits of a column

_given: list[Any] = [None]
#: In `located_ops`, for the latest context: the locations by their lines. Most make many ops.
_made: dict[Any, dict[tuple[tuple[str, int], ...], Any]] = {}
_calls_between: dict[tuple[int, int], tuple[tuple[str, int], ...]] = {}


def _user_lines(frames: list[FrameType]) -> Iterator[tuple[str, int]]:
    """The line of each frame, less those that only enter a staged loop or branch."""
    in_body = False
    for each in frames:
        if not in_body:
            yield each.f_code.co_filename, each.f_lineno
        in_body = variables.is_body(each.f_code.co_name)


def _user_frames(frame: FrameType | None) -> list[FrameType]:
    """The user's frames from `frame` outwards, as far as the kernel or host function.

    On the way it keeps what the passes will name things by: their variables, and the kernel. It
    reads no variable outside a trace, since before Python 3.13 that keeps its value alive.
    """
    frames = []
    while frame is not None:
        if is_users(frame):
            frames.append(frame)
        elif frame.f_code.co_name in _ENTRIES:
            if frame.f_code.co_name == names.KERNEL_ENTRY:
                names.remember(frame)
            variables.remember(frames)
            break
        frame = frame.f_back
    return frames


def loop_variables(frame: FrameType | None) -> Iterator[tuple[str, Any]]:
    """The name and value of the variable of each run-time `for` around a frame, innermost first."""
    while frame is not None and frame.f_code.co_name not in _ENTRIES:
        if _LOOP_BODY.fullmatch(frame.f_code.co_name):
            name = frame.f_code.co_varnames[0]
            yield name, frame.f_locals.get(name)
        frame = frame.f_back


def _column_for(line: int, calls: tuple[tuple[str, int], ...]) -> int:
    """PTX keeps only the outermost caller of an op, so its column stands for the others."""
    if not calls:
        return 0
    column = zlib.crc32(repr(calls).encode()) % _COLUMNS + 1
    while _calls_between.setdefault((line, column), calls) != calls:
        column = column % _COLUMNS + 1
    return column


def calls_between(line: int, column: int) -> tuple[tuple[str, int], ...]:
    """The calls, innermost first, between an op and the position at which its PTX is inlined."""
    return _calls_between.get((line, column), ())


def user_location() -> Any:
    """The location of the nearest call outside cute_utils and the DSL; None outside a trace."""
    if ir.Context.current is None:
        return None
    if _given[-1] is not None:
        return _given[-1]
    lines = tuple(islice(_user_lines(_user_frames(sys._getframe(1))), _MOST_LINES))
    if not lines:
        return ir.Location.current
    if len(_given) == 1:
        return _location_of(lines)
    if ir.Context.current not in _made:
        _made.clear()
    made = _made.setdefault(ir.Context.current, {})
    if lines not in made:
        made[lines] = _location_of(lines)
    return made[lines]


def _location_of(lines: tuple[tuple[str, int], ...]) -> Any:
    callers = [ir.Location.file(*line, 0) for line in lines[1:-1]]
    if len(lines) > 1:
        callers.append(ir.Location.file(*lines[-1], _column_for(lines[-1][1], lines[1:-1])))
    # The DSL's own locations have this form, and its diagnostics take the source text from it.
    text = linecache.getline(*lines[0]).strip() or "?"
    location = ir.Location.name(text, childLoc=ir.Location.file(*lines[0], 0))
    return ir.Location.callsite(location, callers) if callers else location


def stock_location(frame: FrameType) -> Any:
    """The location that one of the DSL's ops would have if `frame` called it; None if none."""
    if not dsl_ops._ENABLE_FRAME_FILTERING:
        return None
    return dsl_ops._get_location_from_frame_info(inspect.getframeinfo(frame))


def place_of_error() -> tuple[str | None, int | None, int | None, int | None]:
    """For the DSL's messages: the user's file and line, and the columns if Python knows them."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if is_users(frame))
    # The DSL's generated functions have file names such as "<string>".
    frame = next((each for each in frames if not each.f_code.co_filename.startswith("<")), None)
    if frame is None:
        return None, None, None, None
    span = getattr(inspect.getframeinfo(frame, context=0), "positions", None)  # from Python 3.11
    if span is None or span.lineno != span.end_lineno:
        return frame.f_code.co_filename, frame.f_lineno, None, None
    return frame.f_code.co_filename, frame.f_lineno, span.col_offset, span.end_col_offset


def user_op(build: Callable[..., Any]) -> Callable[..., Any]:
    """Make `build(*args, loc)` take `loc=` and `ip=` as the DSL's ops do.

    With no `loc` it is the user's line, where the DSL would name one of ours. Casts take neither
    argument, so both are entered.
    """

    @functools.wraps(build)
    def entered(*args: Any, loc: Any = None, ip: Any = None) -> Any:
        with loc or contextlib.nullcontext(), ip or contextlib.nullcontext():
            return build(*args, loc)

    verified = cutlass.dsl_user_op(entered)

    @functools.wraps(build)
    def op(*args: Any, loc: Any = None, ip: Any = None) -> Any:
        return verified(*args, loc=loc or user_location(), ip=ip)

    return op


@contextlib.contextmanager
def located_ops(location: Any = None) -> Iterator[None]:
    """Give the DSL's ops this location, or else the user's line with its callers.

    Left alone, the DSL names only the innermost line outside itself, which may be one of ours, or
    one in a wrapper that the whole kernel calls.
    """

    def ours(stock: Any) -> Any:
        # quack keys its epilogues by the globals of every function that they reach, and refuses
        # some of ours. Of a callable that is no function it looks only at what that wraps.
        return functools.update_wrapper(functools.partial(lambda _: user_location()), stock)

    _given.append(location)
    try:
        with patches.LOCATION_OF_FRAME.wrapped(ours):
            yield
    finally:
        _given.pop()
        _made.clear()


def once_for_each_call(describe: Callable[[FrameType], Any]) -> Callable[[FrameType], Any]:
    """Make the DSL's description of a frame be computed once for each call in the source.

    With line info on, it describes a frame for each op. That takes it the longer, the further down
    a function the call is, and is most of the time to trace a long kernel.
    """
    known: dict[tuple[int, int], tuple[CodeType, Any]] = {}  # The code keeps its id from reuse.

    def described(frame: FrameType) -> Any:
        call = (id(frame.f_code), frame.f_lasti)
        if call not in known:
            known[call] = (frame.f_code, describe(frame))
        return known[call][1]

    return functools.update_wrapper(functools.partial(described), describe)  # as for quack above


def places(op: Any) -> tuple[tuple[str, int], ...]:
    """The (file, line) of the user's call that made an op, then of each call that led to it."""
    return tuple(_places(op.location))


def _places(location: Any) -> Iterator[tuple[str, int]]:
    if location.is_a_callsite():
        yield from _places(location.callee)
        yield from _places(location.caller)
    elif location.is_a_name():
        yield from _places(location.child_loc)
    elif location.is_a_file():
        yield location.filename, location.start_line
