"""Weights of four or eight bits, whose programs and checks are in C++."""

from typing import Any, NamedTuple

from tilewright._arrays import detached
from tilewright._native import ops as native
from tilewright.language import _dtypes
from tilewright.language._dtype_names import is_known
from tilewright.ops._operands import FLOATS, Tensor


class QuantizedWeight(NamedTuple):
    """A matrix of `depth` columns in codes and scales, or one for each expert.

    It comes from `quantize`, or is made of a checkpoint's tensors. docs/weights.md has the formats.
    """

    codes: Tensor
    scales: Tensor
    format: str
    depth: int | None = None
    version: int = 1
    global_scale: Tensor | None = None


QuantizedWeight.__module__ = "tilewright.ops"  # The name by which a pickle finds it.


def require_quantized(weight: object) -> None:
    if not isinstance(weight, QuantizedWeight):
        raise TypeError(f"'weight' must be a QuantizedWeight, not a {type(weight).__name__}")


def quantize(
    weight: Tensor, format: str = "int4", group: int | str | None = None
) -> QuantizedWeight:
    """Rounds an (N, K) matrix, or one for each expert. `group` says which weights share a scale."""
    codes, scales, *others = native.quantize(detached(weight), format, group)
    return QuantizedWeight(codes, scales, format, weight.shape[-1], 1, *others)


def dequantize(
    weight: QuantizedWeight, dtype: Any = "float32", *, out: Tensor | None = None
) -> Tensor:
    """The numbers that a weight stands for."""
    require_quantized(weight)
    if not is_known(dtype) or (name := _dtypes.dtype(dtype)) not in FLOATS:
        raise TypeError(f"'dtype' is {dtype}, but must be {' or '.join(FLOATS)}")
    return native.dequantize(weight, name, out)


def quantized_linear(
    x: Tensor, weight: QuantizedWeight, bias: Tensor | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`x @ weight.T + bias`, with the weights in the dtype of `x`."""
    require_quantized(weight)
    return native.quantized_linear(x, weight, bias, out)
