"""The arguments of one call of an operator: which it reads and writes, and where they must be."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from itertools import takewhile
from numbers import Number
from typing import Any

import torch

#: The arguments of one call, by name.
Operands = dict[str, Any]

# The parameters that may have any number of elements on the CPU, although others are on the card.
_MAY_BE_ON_THE_CPU = {
    "copy_": ("self", "src"),
    "index": ("indices",),
    "index_put_": ("indices",),
    "_index_put_impl_": ("indices",),
    "_use_cudnn_ctc_loss": ("targets", "input_lengths", "target_lengths"),
    "_use_miopen_ctc_loss": ("targets", "input_lengths", "target_lengths"),
    "_ctc_loss": ("input_lengths", "target_lengths"),
    "_ctc_loss_backward": ("input_lengths", "target_lengths"),
    **{f"_foreach_{name}": ("scalars",) for name in ("addcmul", "addcmul_", "addcdiv", "addcdiv_")},
}
_OVERWRITING = """
    copy_ fill_ zero_
    bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_
""".split()


class Schema:
    """What an operator's schema says of its parameters and results."""

    def __init__(self, operator: Any) -> None:
        declared = operator._schema
        self.name = declared.name.removeprefix("aten::")
        self.parameters = [parameter.name for parameter in declared.arguments]
        self.positional = [p.name for p in declared.arguments if not p.kwarg_only]
        written = [p for p in declared.arguments if p.alias_info and p.alias_info.is_write]
        self.written = [parameter.name for parameter in written]
        #: The `out=` parameters, which the operator may resize.
        self.outputs = [parameter.name for parameter in written if parameter.is_out]
        #: The parameters whose old values do not matter.
        self.overwritten = list(self.outputs)
        if self.name in _OVERWRITING:
            self.overwritten.append("self")
        #: For each result, the parameter that is handed back there, or None for a new value.
        self.handed_back = [_aliased_by(result, written) for result in declared.returns]
        #: The parameters that are one tensor each.
        self.tensors = [p.name for p in declared.arguments if p.type == torch.TensorType.get()]
        self.is_pointwise = torch.Tag.pointwise in operator.tags
        self._takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments by name. A number that C++ had wrapped in a tensor is wrapped again."""
        operands = dict(zip(self.positional, args, strict=False)) | kwargs
        for name in () if self._takes_numbers else self.tensors:
            if isinstance(number := operands[name], Number):
                dtype = torch.result_type(next(tensors_in(operands), number), number)
                operands[name] = holding(number).to(dtype)
        return operands

    def changed(self, operands: dict[str, Any]) -> list[str]:
        """The parameters that a call writes. Batch norm's schema leaves its statistics out."""
        updates = operands.get("training") or self.name == "batch_norm_update_stats"
        hidden = ["running_mean", "running_var"] if updates else []
        return [name for name in dict.fromkeys(self.written + hidden) if name in operands]

    def call(self, function: Callable[..., Any], operands: dict[str, Any]) -> Any:
        """Call the operator, or a function with its parameters."""
        kwargs = dict(operands)
        args = [kwargs.pop(name) for name in takewhile(operands.__contains__, self.positional)]
        return function(*args, **kwargs)

    def require_one_device(self, operands: dict[str, Any]) -> None:
        """Refuse a CPU tensor as a card does. One with no dimensions may be read, as a number."""
        if self.name in ("index", "index_put_", "_index_put_impl_") and operands["self"].is_cpu:
            if any(index.is_cuda for index in tensors_in(operands["indices"])):
                raise RuntimeError(
                    "indices should be either on cpu or on the same device as the indexed tensor "
                    "(cpu)"
                )
        for name, value in operands.items():
            if name in _MAY_BE_ON_THE_CPU.get(self.name, ()):
                continue
            for tensor in tensors_in(value):
                if not tensor.is_cuda and (tensor.dim() or name in self.written):
                    raise RuntimeError(
                        "Expected all tensors to be on the same device, but found at least two "
                        f"devices, cuda:0 and {tensor.device}! (when checking argument {name} of "
                        f"{self.name})"
                    )


schema_of = functools.cache(Schema)


@functools.cache
def aten_operator(name: str) -> Any:
    """The operator with a name such as "add.out"."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def registered_for(key: str) -> set[str]:
    """The names of the operators that have a kernel for a dispatch key."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def holding(number: Any) -> Any:
    """A tensor that is wide enough for a number. A cast of it wraps or overflows as C++'s does."""
    if isinstance(number, int):
        dtype = torch.int64 if number < 2**63 else torch.uint64
    else:
        dtype = torch.complex128 if isinstance(number, complex) else torch.float64
    return torch.scalar_tensor(number, dtype=dtype, device="cpu")


def _aliased_by(result: Any, written: list[Any]) -> str | None:
    if result.alias_info is None:
        return None
    same = (p.name for p in written if p.alias_info.before_set == result.alias_info.before_set)
    return str(next(same))


def copy_lazy_bits(source: Any, target: Any) -> None:
    """Mark a tensor as conjugated or negated, if another is."""
    if source.is_conj():
        torch._C._set_conj(target, True)
    if source.is_neg():
        torch._C._set_neg(target, True)


def tensors_in(value: Any) -> Iterator[Any]:
    """Each tensor in an argument or a result, or in a dict of them."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(member)


def with_tensors(convert: Callable[[Any], Any], value: Any) -> Any:
    """An argument or a result, or a dict of them, with `convert(tensor)` for each tensor."""
    if isinstance(value, torch.Tensor):
        return convert(value)
    if isinstance(value, dict):
        return {name: with_tensors(convert, member) for name, member in value.items()}
    if isinstance(value, list):
        return [with_tensors(convert, member) for member in value]
    if isinstance(value, tuple):
        return tuple(with_tensors(convert, member) for member in value)
    return value
