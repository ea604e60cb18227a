"""Which elements of its first operand an operator such as `gather` or `index_put_` touches.

To find out, the matching read is done on tensors of those elements' coordinates.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

_aten = torch.ops.aten


def _select(array: Any, dim: int, index: Any) -> Any:
    """`index_select`, which would first copy an array whose strides are 0."""
    return _aten.index(array, [*[None] * (dim % array.dim()), index]) if array.dim() else array


#: Each read, with its other parameters, and the operators that touch the elements which it reads.
_READS = [
    (_aten.index, "indices", "index _index_put_impl_"),
    (_select, "dim index", "index_select index_add_ index_copy_ index_fill_ index_reduce_"),
    (operator.getitem, "indices", "_embedding_bag _embedding_bag_forward_only"),
    (_aten.gather, "dim index", "gather scatter_ scatter_add_ scatter_reduce_"),
    (_aten.take, "index", "take put_"),
    (_aten.masked_select, "mask", "masked_select"),
]
_BY_OPERATOR = {name: each[:2] for each in _READS for name in each[2].split()}
OPERATORS = _BY_OPERATOR.keys()


def uses_old_values(name: str, operands: dict[str, Any]) -> bool:
    """Whether a call that writes the elements which it picks also reads them, as a sum does."""
    if "reduce" in operands:
        return bool(operands.get("include_self", True))
    return name in ("index_add_", "scatter_add_") or bool(operands.get("accumulate"))


def picker(name: str, operands: dict[str, Any], keep: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """What picks from an array as a call does. `keep` copies an operand to the CPU, for later."""
    read, parameters = _BY_OPERATOR[name]
    arguments = [keep(operands[parameter]) for parameter in parameters.split()]
    return lambda array: read(torch.from_numpy(array), *arguments).numpy()
