"""What some operators do on a card, where their CPU kernels do less or do it otherwise.

Each function here is given the operator and its arguments, all of them on the CPU.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from cute_utils.launches.pytorch.scaled_products import scaled_grouped_product, scaled_product

_HALVES = (torch.float16, torch.bfloat16)
#: One instruction of the tensor cores sums this many products of halves.
_STEP = 16
_CACHED_ELEMENTS = 1 << 17


def _softmax(operator: Any, values: Any, dim: int, half_to_float: bool) -> Any:
    return operator(values.float() if half_to_float else values, dim, False)


def _softmax_backward(operator: Any, gradient: Any, output: Any, dim: int, input_type: Any) -> Any:
    return operator(gradient, output, dim, gradient.dtype).to(input_type)


def _as_tensor_cores_sum(left: Any, right: Any) -> Any:
    """A product of matrices of halves, or of batches of them, in float32.

    On a card, cuBLAS and a user's kernel sum in the same steps, and tests count on their agreeing
    to the last bit. So this sums as the simulator's tensor cores do: each step in float64, rounded
    to float32 and then added.
    """
    left = left.double()
    right = right.double()
    product = (left[..., :0] @ right[..., :0, :]).float()
    rows_in_cache = max(_CACHED_ELEMENTS * product.shape[-2] // max(product.numel(), 1), 64)
    for rows, sums in zip(
        left.split(rows_in_cache, -2), product.split(rows_in_cache, -2), strict=True
    ):
        for a, b in zip(rows.split(_STEP, -1), right.split(_STEP, -2), strict=True):
            sums += (a @ b).float()
    return product


def _in_float32(operator: Any, tensors: Sequence[Any], beta: float = 1, alpha: float = 1) -> Any:
    """One of `_PRODUCTS`. The last two tensors are the factors, and any before them is added."""
    plain = operator.overloadpacket.default
    *addends, left, right = tensors
    if left.dtype not in _HALVES or not _are_factors(left, right, plain):
        scales = {"beta": beta, "alpha": alpha} if addends else {}
        return plain(*(tensor.float() for tensor in tensors), **scales)
    product = _as_tensor_cores_sum(left, right).mul_(alpha)
    return product.add_(addends[0], alpha=beta) if addends and beta else product


def _are_factors(left: Any, right: Any, operator: Any) -> bool:
    """Whether the shapes fit. If they do not, the operator itself says what is wrong."""
    rank = 3 if "bmm" in operator.name() else 2
    same_batch = left.dim() == right.dim() == rank and left.shape[:-2] == right.shape[:-2]
    return bool(same_batch and left.shape[-1] == right.shape[-2])


def _product(operator: Any, *tensors: Any, out: Any = None, **scales: Any) -> Any:
    dtypes = {tensor.dtype for tensor in tensors}
    if not any(dtype.is_floating_point or dtype.is_complex for dtype in dtypes):
        raise NotImplementedError(f'"{operator.__name__}" on CUDA is not implemented for integers')
    if out is not None:
        dtypes.add(out.dtype)
    if len(dtypes) == 1 and tensors[0].dtype in _HALVES:
        return _product_with_type(operator, *tensors, tensors[0].dtype, out=out, **scales)
    return operator(*tensors, **scales) if out is None else operator(*tensors, out=out, **scales)


def _product_with_type(operator: Any, *args: Any, out: Any = None, **scales: Any) -> Any:
    *tensors, out_dtype = args
    product = _in_float32(operator, tensors, **scales).to(out_dtype)
    return product if out is None else out.resize_(product.shape).copy_(product)


def _copy(operator: Any, target: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
    """The CPU's kernel cannot transpose a large matrix of packed FP4, so those go as bytes."""
    if target.dtype == source.dtype == getattr(torch, "float4_e2m1fn_x2", None):
        target = target.view(torch.uint8)
        source = source.view(torch.uint8)
    return operator(target, source, *args, **kwargs)


def _never(operator: Any, *args: Any) -> bool:
    return False


_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")

#: By the operator's name, with its overload if that is not the default one.
VARIANTS: dict[str, Callable[..., Any]] = {
    "_scaled_mm": scaled_product,
    "_scaled_mm_v2": scaled_product,
    "_scaled_grouped_mm": scaled_grouped_product,
    "_scaled_grouped_mm_v2": scaled_grouped_product,
    "copy_": _copy,
    "_softmax": _softmax,
    "_log_softmax": _softmax,
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax_backward_data": _softmax_backward,
    **dict.fromkeys(_PRODUCTS, _product),
    **{f"{name}.out": _product for name in _PRODUCTS},
    **{f"{name}.dtype": _product_with_type for name in _PRODUCTS},
    **{f"{name}.dtype_out": _product_with_type for name in _PRODUCTS},
    **{
        f"_use_{library}_ctc_loss{overload}": _never
        for library in ("cudnn", "miopen")
        for overload in ("", ".Tensor")
    },
}
