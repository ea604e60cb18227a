"""Which elements of its first operand an operator such as `gather` or `index_put_` touches.

To find out, the matching read is done on a tensor of those elements' addresses.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

#: Each read, with its other parameters, and the operators that touch the elements which it reads.
_READS = {
    ("index", "indices"): "index _index_put_impl_",
    ("index_select", "dim index"): "index_select index_add_ index_copy_ index_fill_ index_reduce_",
    ("embedding", "indices"): "_embedding_bag _embedding_bag_forward_only",
    ("gather", "dim index"): "gather scatter_ scatter_add_ scatter_reduce_",
    ("take", "index"): "take put_",
    ("masked_select", "mask"): "masked_select",
}
_BY_OPERATOR = {name: read for read, names in _READS.items() for name in names.split()}
OPERATORS = _BY_OPERATOR.keys()


def picker(name: str, operands: dict[str, Any], keep: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """What picks from an array as a call does. `keep` copies an operand to the CPU, for later."""
    read, parameters = _BY_OPERATOR[name]
    arguments = [keep(operands[parameter]) for parameter in parameters.split()]
    return lambda array: getattr(torch.ops.aten, read)(torch.from_numpy(array), *arguments).numpy()
