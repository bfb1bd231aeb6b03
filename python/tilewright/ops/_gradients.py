"""The gradients of the operations along rows. Their operands were checked on the way forward."""

import math
from typing import Any

import tilewright.language as T
from tilewright.math import cdiv
from tilewright.ops import _rows
from tilewright.ops._machines import Machine, machine_for
from tilewright.ops._norms import moments
from tilewright.ops._operands import Tensor, as_matrix, dense, dtype_of, result
from tilewright.ops._programs import FAST_MATH, kernels, strided
from tilewright.ops._row_costs import Tiling, tiling_for
from tilewright.ops._softmax import exponentials

_STRIP = 32, 128
"""The rows and columns of a tile in sums down the columns."""


@kernels(FAST_MATH)
def _norm_backward(
    machine: Machine,
    tiling: Tiling,
    width: int,
    centres: bool,
    dtype: str,
    weight_dtype: str | None,
) -> Any:
    count = T.dynamic("count")

    @T.prim_func
    def norm_backward(
        Grad: strided((count, width), dtype),
        X: strided((count, width), dtype),
        Weight: T.Tensor((width,), weight_dtype or dtype),
        eps: T.float32,
        DX: T.Tensor((count, width), dtype),
        Moments: T.Tensor((count, 2), T.float32),
        Board: _rows.board(),
    ) -> None:
        with _rows.kernel(tiling, Board, X, Grad) as rows:
            distance, scale = moments(rows, width, eps, centres)

            def pull(j: Any, grad: Any) -> Any:
                return grad * Weight[j] if weight_dtype else grad

            shift = rows.reduce("sum", lambda i, j, x, grad: pull(j, grad)) if centres else None
            stretch = rows.reduce("sum", lambda i, j, x, grad: pull(j, grad) * distance(i, x))

            def gradient(i: Any, j: Any, x: Any, grad: Any) -> Any:
                taken = distance(i, x) * scale[i] * (stretch[i] * scale[i])
                taken = taken if shift is None else taken + shift[i]
                return (pull(j, grad) - taken * (1 / width)) * scale[i]

            rows.write(DX, gradient)

            def store(i: Any) -> None:
                Moments[rows.first + i, 0] = -distance(i, 0.0)
                Moments[rows.first + i, 1] = scale[i]

            rows.once(store)

    return norm_backward


@kernels()
def _parameter_sums(machine: Machine, width: int, dtype: str) -> Any:
    count, parts = T.dynamic("count, parts")
    rows, columns = _STRIP

    @T.prim_func
    def parameter_sums(
        Grad: strided((count, width), dtype),
        X: strided((count, width), dtype),
        Moments: T.Tensor((count, 2), T.float32),
        Parts: T.Tensor((parts, 2, width), T.float32),
        Sums: T.Tensor((2, width), T.float32),
    ) -> None:
        with T.Kernel(cdiv(width, columns), parts) as (bx, part):
            terms = T.alloc_fragment(_STRIP, T.float32), T.alloc_fragment(_STRIP, T.float32)
            sums = T.alloc_fragment((columns,), T.float32)
            T.clear(terms[0])
            T.clear(terms[1])
            for step in T.serial(part, T.ceildiv(count, rows), parts):
                for i, j in T.Parallel(rows, columns):
                    row, column = step * rows + i, bx * columns + j
                    normal = (X[row, column] - Moments[row, 0]) * Moments[row, 1]
                    terms[0][i, j] += Grad[row, column] * normal
                    terms[1][i, j] += Grad[row, column]
            T.reduce_sum(terms[0], sums, dim=0)
            T.copy(sums, Parts[part, 0, bx * columns : (bx + 1) * columns])
            T.reduce_sum(terms[1], sums, dim=0)
            T.copy(sums, Parts[part, 1, bx * columns : (bx + 1) * columns])

        with T.Kernel(cdiv(width, 32), 2) as (bx, kind):
            sums = T.alloc_reducer((32,), T.float32)
            T.clear(sums)
            for step in T.serial(T.ceildiv(parts, 64)):
                for i, j in T.Parallel(64, 32):
                    sums[j] += Parts[step * 64 + i, kind, bx * 32 + j]
            T.copy(sums, Sums[kind, bx * 32 : (bx + 1) * 32])

    return parameter_sums


def norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor | None, eps: float, centres: bool, learns: bool
) -> tuple[Tensor, Tensor]:
    """The gradient of `x`; and if `learns`, those of the weight and bias, as float32 rows."""
    dtype, machine, grads, rows = dtype_of(x), machine_for(x), as_matrix(grad), as_matrix(x)
    count, width = rows.shape
    dx, sums = result(x, x.shape, dtype), result(x, (2 * learns, width), "float32")
    found = result(x, (count, 2), "float32")
    if count and width:
        tiling = tiling_for(machine, count, width, dtype.bytes, inputs=2)
        weight, weight_dtype = (None, None) if weight is None else (dense(weight), dtype_of(weight))
        kernel = _norm_backward(machine, tiling, width, centres, dtype, weight_dtype)
        kernel(
            grads, rows, weight, eps, as_matrix(dx), found, _rows.board_for(machine, tiling, rows)
        )
    if learns and width:
        parts = min(cdiv(count, _STRIP[0]), cdiv(4 * machine.units, cdiv(width, _STRIP[1])))
        scratch = result(x, (max(parts, 1), 2, width), "float32")
        _parameter_sums(machine, width, dtype)(grads, rows, found, scratch, sums)
    return dx, sums


@kernels()
def _softmax_backward(machine: Machine, tiling: Tiling, dtype: str) -> Any:
    count, width = T.dynamic("count, width")

    @T.prim_func
    def softmax_backward(
        Grad: strided((count, width), dtype),
        Y: strided((count, width), dtype),
        DX: T.Tensor((count, width), dtype),
        Board: _rows.board(),
    ) -> None:
        with _rows.kernel(tiling, Board, Y, Grad) as rows:
            mean = rows.reduce("sum", lambda i, j, y, grad: y * grad)
            rows.write(DX, lambda i, j, y, grad: y * (grad - mean[i]))

    return softmax_backward


def softmax_backward(grad: Tensor, y: Tensor) -> Tensor:
    dtype, machine, rows = dtype_of(y), machine_for(y), as_matrix(y)
    (count, width), dx = rows.shape, result(y, y.shape, dtype)
    if count and width:
        tiling = tiling_for(machine, count, width, dtype.bytes, inputs=2)
        kernel = _softmax_backward(machine, tiling, dtype)
        kernel(as_matrix(grad), rows, as_matrix(dx), _rows.board_for(machine, tiling, rows))
    return dx


@kernels(FAST_MATH)
def _cross_entropy_backward(machine: Machine, tiling: Tiling, dtype: str, index: str) -> Any:
    count, width = T.dynamic("count, width")

    @T.prim_func
    def cross_entropy_backward(
        Grad: T.Tensor((count, 1), T.float32),
        X: strided((count, width), dtype),
        Target: T.Tensor((count, 1), index),
        ignored: T.int64,
        DX: T.Tensor((count, width), dtype),
        Board: _rows.board(),
    ) -> None:
        with _rows.kernel(tiling, Board, X) as rows:
            top, total = exponentials(rows)
            scale = _rows.by_row(total, lambda total: 1 / total)

            def gradient(i: Any, j: Any, x: Any) -> Any:
                target = Target[rows.first + i, 0]
                slope = T.exp(x - top[i]) * scale[i] - T.if_then_else(j == target, 1.0, 0.0)
                is_known = T.And(target >= 0, target < width)
                grad = T.if_then_else(is_known, Grad[rows.first + i, 0], math.nan)
                return T.if_then_else(target == ignored, 0.0, slope * grad)

            rows.write(DX, gradient)

    return cross_entropy_backward


def cross_entropy_backward(grad: Tensor, logits: Tensor, target: Tensor, ignored: int) -> Tensor:
    """`grad` has a float32 for each target."""
    dtype, machine, rows = dtype_of(logits), machine_for(logits), as_matrix(logits)
    (count, width), dx = rows.shape, result(logits, logits.shape, dtype)
    if count and width:
        tiling = tiling_for(machine, count, width, dtype.bytes)
        kernel = _cross_entropy_backward(machine, tiling, dtype, dtype_of(target))
        grads, targets = dense(grad).reshape(count, 1), dense(target).reshape(count, 1)
        board = _rows.board_for(machine, tiling, rows)
        kernel(grads, rows, targets, ignored, as_matrix(dx), board)
    return dx
