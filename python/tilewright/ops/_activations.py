"""Activations outside a GEMM: the gated one of a Llama, and those that training keeps apart."""

from collections.abc import Callable
from typing import Any

import tilewright.language as T
from tilewright.math import next_power_of_2
from tilewright.ops._machines import Machine, machine_for
from tilewright.ops._operands import (
    FLOATS,
    Tensor,
    as_matrix,
    dtype_of,
    require,
    require_rows,
    result,
    writable_matrix,
)
from tilewright.ops._overlap import require_in_place_or_apart
from tilewright.ops._programs import kernels, strided

_TILE = 2048
ACTIVATIONS: dict[str | None, Callable[[Any], Any]] = {
    None: lambda x: x,
    "relu": lambda x: T.if_then_else(x < 0, 0, x),
    "gelu": lambda x: 0.5 * x * (1 + T.erf(x * 0.7071067811865476)),
    "gelu_tanh": lambda x: 0.5 * x * (1 + T.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))),
    "silu": lambda x: x * T.sigmoid(x),
}


def _gelu_tanh_slope(x: Any) -> Any:
    bent = T.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))
    flat = x * (1 - bent * bent) * 0.7978845608028654  # It is 0 where `x * x` would overflow.
    return 0.5 * (1 + bent + flat + flat * x * x * 0.134145)


_SLOPES: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: T.if_then_else(x <= 0, 0.0, 1.0),
    "gelu": lambda x: (
        0.5 * (1 + T.erf(x * 0.7071067811865476)) + 0.3989422804014327 * x * T.exp(-0.5 * x * x)
    ),
    "gelu_tanh": _gelu_tanh_slope,
    "silu": lambda x: T.sigmoid(x) * (1 + x * T.sigmoid(-x)),
}


@kernels()
def _gated(
    machine: Machine, function: Callable[[Any], Any], has_factor: bool, columns: int, dtype: str
) -> Any:
    count, width = T.dynamic("count, width")
    rows = _TILE // columns

    @T.prim_func
    def gated(
        X: strided((count, width), dtype),
        Factor: strided((count, width), dtype),
        Y: strided((count, width), dtype),
    ) -> None:
        with T.Kernel(T.ceildiv(width, columns), T.ceildiv(count, rows), threads=256) as (bx, by):
            for i, j in T.Parallel(rows, columns):
                at = by * rows + i, bx * columns + j
                Y[at] = function(T.float32(X[at])) * (Factor[at] if has_factor else 1)

    return gated


def _apply(function: Callable[[Any], Any], x: Tensor, factor: Tensor, out: Tensor) -> Tensor:
    """`function(x) * factor`. Either of the last two may be None."""
    if x.ndim == 0:
        return _apply(function, x[None], factor if factor is None else factor[None], None)[0]
    out = result(x, x.shape, dtype_of(x), out)
    results = writable_matrix("out", out)
    count, width = results.shape
    if count and width:
        columns = min(next_power_of_2(width), _TILE)
        kernel = _gated(machine_for(x), function, factor is not None, columns, dtype_of(x))
        kernel(as_matrix(x), factor if factor is None else as_matrix(factor), results)
    return out


def swiglu(gate: Tensor, up: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`silu(gate) * up`. They may be the two halves of one GEMM's result, which are not copied."""
    require_rows("gate", gate, FLOATS)
    require("up", up, gate.shape, [dtype_of(gate)])
    given, out = out, result(gate, gate.shape, dtype_of(gate), out)
    require_in_place_or_apart(given, gate=gate, up=up)
    return _apply(ACTIVATIONS["silu"], gate, up, out)


def require_activation(activation: str | None) -> None:
    if activation not in ACTIVATIONS:
        known = ", ".join(map(repr, ACTIVATIONS))
        raise ValueError(f"unknown activation {activation!r}; the known ones are {known}")


def activate(x: Tensor, activation: str) -> Tensor:
    require_activation(activation)
    return _apply(ACTIVATIONS[activation], x, None, None)


def activate_backward(grad: Tensor, x: Tensor, activation: str) -> Tensor:
    return _apply(_SLOPES[activation], x, grad, None)
