"""One call of a launcher from `any_shape`: which compiled function it needs, and its arguments."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import cutlass
import cutlass.cute as cute
import numpy as np

from cute_utils.checker.verdicts import judge
from cute_utils.debug.settings import cache_key
from cute_utils.errors import CheckError
from cute_utils.launches.pytorch import following_operators
from cute_utils.running.checking import check
from cute_utils.running.runners import RUNNERS
from cute_utils.scopes import changes_to_kernels
from cute_utils.testing.operands import TensorArgument


class StagedCall:
    """A launcher with its arguments, among which each array has become a `TensorArgument`."""

    def __init__(
        self,
        launcher: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        alignment: int,
    ) -> None:
        self._launcher = launcher
        self._alignment = alignment
        self._operands: list[TensorArgument] = []
        signature = inspect.signature(launcher)
        self._bound = signature.bind(*args, **kwargs)
        self._bound.apply_defaults()
        #: The parameters whose values are compiled in, and which the compiled function lacks.
        self._constants = {
            name
            for name, each in signature.parameters.items()
            if "Constexpr" in str(each.annotation)
        }
        self._values = {
            name: value if name in self._constants else self._with_operands(value, name)
            for name, value in self._bound.arguments.items()
        }

    def _with_operands(self, value: Any, name: str) -> Any:
        if hasattr(type(value), "__dlpack__"):
            self._operands.append(TensorArgument(value, name, self._alignment))
            return self._operands[-1]
        if type(value) in (tuple, list):
            members = enumerate(value)
            return type(value)(self._with_operands(each, f"{name}[{i}]") for i, each in members)
        return value

    def run(self, compiled: dict[Hashable, Any]) -> None:
        """Make the call. `compiled` has the functions so far, by all that they depend on."""
        __tracebackhide__ = True
        needs_simulator = not RUNNERS.all() and not any(each.on_gpu for each in self._operands)
        with _checking() if needs_simulator else contextlib.nullcontext():
            values = self._values.items()
            kinds = (_Same(v) if name in self._constants else _kind(v) for name, v in values)
            key = (cache_key(), *changes_to_kernels(), *kinds)
            if key not in compiled:
                args, kwargs = self._arguments(TensorArgument.for_compiling, leave_out=set())
                with following_operators() if needs_simulator else contextlib.nullcontext():
                    compiled[key] = cute.compile(self._launcher, *args, **kwargs)
            args, kwargs = self._arguments(TensorArgument.for_running, leave_out=self._constants)
            try:
                compiled[key](*args, **kwargs)
            finally:
                for operand in self._operands:
                    operand.finish()

    def _arguments(
        self, convert: Callable[[TensorArgument], Any], leave_out: set[str]
    ) -> tuple[list[Any], dict[str, Any]]:
        def converted(value: Any) -> Any:
            if type(value) in (tuple, list):
                return type(value)(map(converted, value))
            return convert(value) if isinstance(value, TensorArgument) else value

        args = []
        kwargs: dict[str, Any] = {}
        for name, value in self._values.items():
            kind = self._bound.signature.parameters[name].kind
            if name in leave_out:
                continue
            if kind is inspect.Parameter.VAR_POSITIONAL:
                args += converted(value)
            elif kind is inspect.Parameter.VAR_KEYWORD:
                kwargs |= value
            elif kind is inspect.Parameter.KEYWORD_ONLY:
                kwargs[name] = converted(value)
            else:
                args.append(converted(value))
        return args, kwargs


@contextlib.contextmanager
def _checking() -> Iterator[None]:
    """`cu.check()`, but a launcher may launch nothing, as it will for an empty tensor."""
    __tracebackhide__ = True
    block = check()
    block.follows_operators = False  # only a compile runs the user's Python in it
    try:
        with block:
            yield
    except CheckError as error:
        if judge(error.report, needs_launch=False) != "clean":
            raise


class _Same:
    """A value as part of a key. It equals one of the same type and value, so 1 is not True."""

    def __init__(self, value: Any) -> None:
        self._value = copy.copy(value) if isinstance(value, list | dict | set) else value

    def __hash__(self) -> int:
        return hash(type(self._value))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Same):
            return False
        mine, theirs = self._value, other._value
        return mine is theirs or (repr(mine) == repr(theirs) and bool(np.all(mine == theirs)))


def _kind(value: Any) -> Hashable:
    """What a compiled function fixes of an argument that is not a `Constexpr`."""
    if isinstance(value, TensorArgument):
        return value.kind
    if type(value) in (tuple, list):
        return tuple(map(_kind, value))
    if isinstance(value, int) and not isinstance(value, bool):
        return int, -(2**31) <= value < 2**31  # The DSL gives a larger one 64 bits.
    if isinstance(value, bool | float | cutlass.Numeric) or type(value).__name__ == "CUstream":
        return type(value).__name__
    return _Same(value)
