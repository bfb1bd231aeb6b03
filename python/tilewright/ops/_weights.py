"""Weights of four or eight bits, whose programs and checks are in C++."""

from typing import NamedTuple

from tilewright._arrays import detached
from tilewright._native import ops as native
from tilewright.ops._operands import Tensor


class QuantizedWeight(NamedTuple):
    """A matrix of `depth` columns in four bits, with scales. docs/weights.md gives the layout."""

    codes: Tensor
    scales: Tensor
    format: str
    depth: int
    version: int = 1


QuantizedWeight.__module__ = "tilewright.ops"  # The name by which a pickle finds it.


def quantize(weight: Tensor, format: str = "int4", group: int = 128) -> QuantizedWeight:
    """Rounds an (N, K) matrix to four bits, with a scale for each `group` weights of a row."""
    codes, scales = native.quantize(detached(weight), format, group)
    return QuantizedWeight(codes, scales, format, weight.shape[1])


def quantized_linear(
    x: Tensor, weight: QuantizedWeight, bias: Tensor | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`x @ weight.T + bias`, with each weight scaled and rounded to the dtype of `x`."""
    return native.quantized_linear(x, *_parts(weight), bias, out)


def dequantize(weight: QuantizedWeight, *, out: Tensor | None = None) -> Tensor:
    """The matrix that a weight stands for."""
    return native.dequantize(*_parts(weight), out)


def _parts(weight: QuantizedWeight) -> tuple[Tensor, Tensor, str, int]:
    if not isinstance(weight, QuantizedWeight):
        raise TypeError(f"'weight' must come from ops.quantize, not be a {type(weight).__name__}")
    codes, scales, format, depth, version = weight
    if version != 1:
        raise ValueError(f"'weight' has version {version}, which needs a later Tilewright")
    return codes, scales, format, depth
