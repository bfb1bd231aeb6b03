"""How weights pass through torch's operators, which take no tuples.

An operator has five parameters for a weight, plain or quantized: those of `from_arguments`. Its
caller fills them with `to_arguments`.
"""

from collections.abc import Callable
from typing import Any

import torch

from tilewright.ops import _weights
from tilewright.ops._operands import Tensor
from tilewright.ops._torch_library import define
from tilewright.ops._weights import QuantizedWeight, require_quantized

operators = torch.ops.tilewright
Arguments = tuple[Tensor, Tensor | None, Tensor | None, str | None, int | None]


def to_arguments(weight: Tensor | QuantizedWeight) -> Arguments:
    if not isinstance(weight, QuantizedWeight):
        return weight, None, None, None, None
    if weight.version != 1:
        raise ValueError(f"a weight has version {weight.version}, which needs a later Tilewright")
    return weight.codes, weight.scales, weight.global_scale, weight.format, weight.depth


def from_arguments(
    codes: Tensor,
    scales: Tensor | None,
    global_scale: Tensor | None,
    format: str | None,
    depth: int | None,
) -> Any:
    if format is None:
        return codes
    return QuantizedWeight(codes, scales, format, depth, global_scale=global_scale)


def shape_of(weight: Tensor | QuantizedWeight) -> tuple[int, ...]:
    """(N, K) or (experts, N, K), also of fake tensors."""
    if not isinstance(weight, QuantizedWeight):
        return tuple(weight.shape)
    if weight.format in ("mxfp4", "mxfp8", "nvfp4"):
        *rows, blocks = weight.scales.shape
        return *rows, blocks * (16 if weight.format == "nvfp4" else 32)
    *rows, columns = weight.codes.shape
    return *rows, columns if weight.depth is None else weight.depth


def quantized_linear(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    global_scale: Tensor | None,
    format: str,
    depth: int | None,
    bias: Tensor | None,
) -> Tensor:
    weight = from_arguments(codes, scales, global_scale, format, depth)
    return _weights.quantized_linear(x, weight, bias)


def dequantize(
    codes: Tensor,
    scales: Tensor,
    global_scale: Tensor | None,
    format: str,
    depth: int | None,
    dtype: str,
) -> Tensor:
    return _weights.dequantize(from_arguments(codes, scales, global_scale, format, depth), dtype)


def _shape_in(call: Any) -> tuple[int, ...]:
    return shape_of(QuantizedWeight(call.codes, call.scales, call.format, call.depth))


def _call_quantized_linear(x: Tensor, weight: Any, bias: Tensor | None = None) -> Tensor:
    require_quantized(weight)
    return operators.quantized_linear(x, *to_arguments(weight), bias)


def _call_dequantize(weight: Any, dtype: Any = "float32") -> Tensor:
    require_quantized(weight)
    return operators.dequantize(*to_arguments(weight), str(dtype).removeprefix("torch."))


define(quantized_linear, lambda call: call.x.new_empty((*call.x.shape[:-1], _shape_in(call)[0])))
define(
    dequantize, lambda call: call.codes.new_empty(_shape_in(call), dtype=getattr(torch, call.dtype))
)

ADAPTERS: dict[str, Callable[..., Tensor]] = {
    "quantized_linear": _call_quantized_linear,
    "dequantize": _call_dequantize,
}
