"""Softmax, and the cross-entropy that is its logarithm at one place."""

import math
from typing import Any

import tilewright.language as T
from tilewright.language._debugging import report_unless
from tilewright.math import cdiv
from tilewright.ops import _rows
from tilewright.ops._machines import Machine, machine_for
from tilewright.ops._operands import (
    FLOATS,
    INDICES,
    Tensor,
    as_matrix,
    dense,
    dtype_of,
    require,
    require_rows,
    result,
    writable_matrix,
)
from tilewright.ops._overlap import require_in_place_or_apart
from tilewright.ops._programs import FAST_MATH, kernels, strided
from tilewright.ops._row_costs import Tiling, tiling_for

_PARTS = 64


def exponentials(rows: _rows.Rows) -> tuple[Any, Any]:
    """Each row's greatest element, and the sum of its exponentials relative to that."""
    return rows.spread(_rows.Spread("max", T.exp, lambda total, _, by: total * T.exp(by)))


@kernels(FAST_MATH)
def _softmax(machine: Machine, tiling: Tiling, dtype: str) -> Any:
    count, width = T.dynamic("count, width")

    @T.prim_func
    def softmax(
        X: strided((count, width), dtype), Y: strided((count, width), dtype), Board: _rows.board()
    ) -> None:
        with _rows.kernel(tiling, Board, X) as rows:
            top, total = exponentials(rows)
            scale = _rows.by_row(total, lambda total: 1 / total)
            rows.write(Y, lambda i, j, x: T.exp(x - top[i]) * scale[i])

    return softmax


@kernels(FAST_MATH)
def _softmax_in_parts(machine: Machine, dtype: str, tile: int = 4096) -> Any:
    """For rows that are too few to occupy a GPU. A row's blocks take turns at its tiles."""
    count, width = T.dynamic("count, width")
    lowest = T.min_value(T.float32)

    @T.prim_func
    def softmax(
        X: strided((count, width), dtype),
        Y: strided((count, width), dtype),
        Parts: T.Tensor((count, 2, _PARTS), T.float32),
    ) -> None:
        tiles = T.ceildiv(width, tile)
        with T.Kernel(_PARTS, count, threads=256) as (part, row):
            x = T.alloc_fragment((tile,), T.float32)
            top, total = T.alloc_fragment((1,), T.float32), T.alloc_fragment((1,), T.float32)
            T.fill(top, lowest)
            T.clear(total)
            for step in T.serial(part, tiles, _PARTS):
                T.copy(X[row, step * tile], x)
                for j in T.Parallel(tile):
                    x[j] = T.if_then_else(step * tile + j < width, x[j], -T.infinity(T.float32))
                before = top[0]
                T.reduce_max(x, top, clear=False)
                total[0] *= T.exp(before - top[0])
                for j in T.Parallel(tile):
                    x[j] = T.exp(x[j] - top[0])
                T.reduce_sum(x, total, clear=False)
            Parts[row, 0, part], Parts[row, 1, part] = top[0], total[0]

        with T.Kernel(tiles, count, threads=256) as (step, row):
            x = T.alloc_fragment((tile,), T.float32)
            top, total = (T.alloc_reducer((1,), T.float32, op) for op in ("max", "sum"))
            T.copy(X[row, step * tile], x)
            T.fill(top, lowest)
            T.clear(total)
            for part in T.Parallel(_PARTS):
                top[0] = T.max(top[0], Parts[row, 0, part])
            for part in T.Parallel(_PARTS):
                total[0] += Parts[row, 1, part] * T.exp(Parts[row, 0, part] - top[0])
            for j in T.Parallel(tile):
                Y[row, step * tile + j] = T.exp(x[j] - top[0]) * (1 / total[0])

    return softmax


def softmax(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The softmax along the last axis."""
    require_rows("x", x, FLOATS)
    dtype, machine = dtype_of(x), machine_for(x)
    given, out = out, result(x, x.shape, dtype, out)
    require_in_place_or_apart(given, x=x)
    rows, results = as_matrix(x), writable_matrix("out", out)
    count, width = rows.shape
    if count and width:
        tiling = tiling_for(machine, count, width, dtype.bytes)
        few = count <= cdiv(machine.units, 2) and not machine.is_batch_invariant
        if machine.is_gpu and tiling.pieces and few:
            parts = result(x, (count, 2, _PARTS), "float32")
            _softmax_in_parts(machine, dtype)(rows, results, parts)
        else:
            _softmax(machine, tiling, dtype)(rows, results, _rows.board_for(machine, tiling, rows))
    return out


@kernels(FAST_MATH)
def _cross_entropy(machine: Machine, tiling: Tiling, dtype: str, index: str) -> Any:
    count, width = T.dynamic("count, width")

    @T.prim_func
    def cross_entropy(
        X: strided((count, width), dtype),
        Target: T.Tensor((count, 1), index),
        ignored: T.int64,
        Loss: T.Tensor((count, 1), T.float32),
        Board: _rows.board(),
    ) -> None:
        with _rows.kernel(tiling, Board, X) as rows:
            top, total = exponentials(rows)

            @T.macro
            def store(i: Any) -> None:
                target = Target[rows.first + i, 0]
                loss = top[i] - X[rows.first + i, T.int32(target)] + T.log(total[i])
                is_bad = target != ignored and not 0 <= target < width
                report_unless(not is_bad or rows.first + i >= count, "'target' names no class")
                known = T.if_then_else(0 <= target < width, loss, math.nan)
                Loss[rows.first + i, 0] = T.if_then_else(target == ignored, 0.0, known)

            rows.once(store)

    return cross_entropy


def cross_entropy(
    logits: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`-log(softmax(logits)[target])` along the last axis, in float32.

    `reduction` is "mean", "sum" or "none". A target of `ignore_index` has no loss and is not
    counted; any other that names no class is an error.
    """
    require_rows("logits", logits, FLOATS)
    require("target", target, logits.shape[:-1], INDICES)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"'reduction' is {reduction!r}, but must be 'mean', 'sum' or 'none'")
    dtype, machine, rows = dtype_of(logits), machine_for(logits), as_matrix(logits)
    count, width = rows.shape
    loss = result(logits, target.shape, "float32")
    if count:
        tiling = tiling_for(machine, count, max(width, 1), dtype.bytes)
        kernel = _cross_entropy(machine, tiling, dtype, dtype_of(target))
        targets, losses = dense(target).reshape(count, 1), loss.reshape(count, 1)
        kernel(rows, targets, ignore_index, losses, _rows.board_for(machine, tiling, rows))
    if reduction == "none":
        return loss
    return loss.sum() / (
        1 if reduction == "sum" else (target != ignore_index).sum(dtype=loss.dtype)
    )
