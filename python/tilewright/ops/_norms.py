"""RMS normalisation and layer normalisation, which is the same about each row's mean."""

import math
from typing import Any

import tilewright.language as T
from tilewright.ops import _rows
from tilewright.ops._machines import Machine, machine_for
from tilewright.ops._operands import (
    FLOATS,
    Tensor,
    as_matrix,
    dense,
    dtype_of,
    require,
    require_rows,
    result,
    writable_matrix,
)
from tilewright.ops._overlap import require_apart, require_in_place_or_apart
from tilewright.ops._programs import FAST_MATH, kernels, strided
from tilewright.ops._row_costs import Tiling, tiling_for


def moments(rows: _rows.Rows, width: int, eps: Any, centres: bool) -> tuple[_rows.Visitor, Any]:
    """A function that gives an element's distance from its row's centre, and each row's scale."""
    if centres:
        squared = _rows.Spread("mean", lambda d: d * d, lambda total, n, by: total + n * by * by)
        mean, squares = rows.spread(squared)
    else:
        squares = rows.reduce("sum", lambda i, j, x, *_: x * x)

    def distance(i: Any, x: Any) -> Any:
        return x - mean[i] if centres else x

    def scale(total: Any) -> Any:
        """As in torch, a variance that overflows gives NaN."""
        found = T.rsqrt(total * (1 / width) + eps)
        return T.if_then_else(T.isinf(total), math.nan, found) if centres else found

    return distance, _rows.by_row(squares, scale)


@kernels(FAST_MATH)
def _norm(
    machine: Machine,
    tiling: Tiling,
    width: int,
    centres: bool,
    dtype: str,
    weight_dtype: str | None,
    bias_dtype: str | None,
) -> Any:
    count = T.dynamic("count")

    @T.prim_func
    def norm(
        X: strided((count, width), dtype),
        Weight: T.Tensor((width,), weight_dtype or dtype),
        Bias: T.Tensor((width,), bias_dtype or dtype),
        eps: T.float32,
        Y: strided((count, width), dtype),
        Board: _rows.board(),
    ) -> None:
        with _rows.kernel(tiling, Board, X) as rows:
            distance, scale = moments(rows, width, eps, centres)

            def normalised(i: Any, j: Any, x: Any) -> Any:
                y = distance(i, x) * scale[i] * (Weight[j] if weight_dtype else 1)
                return y + Bias[j] if bias_dtype else y

            rows.write(Y, normalised)

    return norm


def _parameter(name: str, vector: Tensor | None, x: Tensor) -> tuple[Tensor | None, str | None]:
    if vector is None:
        return None, None
    require(name, vector, x.shape[-1:], FLOATS)
    return dense(vector), dtype_of(vector)


def _normalise(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, out: Tensor, centres: bool
) -> Tensor:
    require_rows("x", x, FLOATS)
    weight, weight_dtype = _parameter("weight", weight, x)
    bias, bias_dtype = _parameter("bias", bias, x)
    dtype, machine = dtype_of(x), machine_for(x)
    given, out = out, result(x, x.shape, dtype, out)
    require_in_place_or_apart(given, x=x)
    require_apart(given, weight=weight, bias=bias)
    rows, results = as_matrix(x), writable_matrix("out", out)
    count, width = rows.shape
    if count and width:
        tiling = tiling_for(machine, count, width, dtype.bytes)
        kernel = _norm(machine, tiling, width, centres, dtype, weight_dtype, bias_dtype)
        kernel(rows, weight, bias, eps, results, _rows.board_for(machine, tiling, rows))
    return out


def rms_norm(
    x: Tensor, weight: Tensor | None = None, *, eps: float = 1e-6, out: Tensor | None = None
) -> Tensor:
    """`x / sqrt(mean(x²) + eps) * weight` along the last axis."""
    return _normalise(x, weight, None, eps, out, centres=False)


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    out: Tensor | None = None,
) -> Tensor:
    """`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias` along the last axis."""
    return _normalise(x, weight, bias, eps, out, centres=True)
