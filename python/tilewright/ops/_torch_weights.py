"""How quantized weights pass through torch's operators, which take no tuples."""

from collections.abc import Callable

import torch

from tilewright.ops import _weights
from tilewright.ops._operands import Tensor
from tilewright.ops._torch_library import define

operators = torch.ops.tilewright


def quantized_linear(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    format: str,
    depth: int,
    version: int,
    bias: Tensor | None,
) -> Tensor:
    weight = _weights.QuantizedWeight(codes, scales, format, depth, version)
    return _weights.quantized_linear(x, weight, bias)


def dequantize(codes: Tensor, scales: Tensor, format: str, depth: int, version: int) -> Tensor:
    return _weights.dequantize(_weights.QuantizedWeight(codes, scales, format, depth, version))


define(quantized_linear, lambda call: call.x.new_empty((*call.x.shape[:-1], call.codes.shape[0])))
define(dequantize, lambda call: call.scales.new_empty((call.codes.shape[0], call.depth)))

ADAPTERS: dict[str, Callable[..., Tensor]] = {
    "quantized_linear": lambda x, weight, bias=None: operators.quantized_linear(x, *weight, bias),
    "dequantize": lambda weight: operators.dequantize(*weight),
}
