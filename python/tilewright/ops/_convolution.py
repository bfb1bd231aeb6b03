"""Convolution, as the product of a matrix of patches that is never stored and one of filters."""

import functools
from typing import Any, NamedTuple

import tilewright.language as T
from tilewright.math import cdiv, next_power_of_2
from tilewright.ops._activations import require_activation
from tilewright.ops._machines import Machine, machine_for
from tilewright.ops._matmul_program import ACTIVATIONS
from tilewright.ops._operands import (
    FLOATS,
    Tensor,
    dense,
    dtype_of,
    require,
    writable_matrix,
)
from tilewright.ops._overlap import separate_result
from tilewright.ops._programs import EXACT_FLOAT32, kernels, strided
from tilewright.ops._tiles import ProductTiles

Pair = int | tuple[int, int]


class Axis(NamedTuple):
    """How a filter moves down an image, or across it."""

    size: int
    taps: int
    stride: int
    padding: int
    dilation: int

    @property
    def steps(self) -> int:
        return (
            self.size + 2 * self.padding - self.dilation * (self.taps - 1) - 1
        ) // self.stride + 1

    def place(self, step: Any, tap: Any) -> Any:
        return step * self.stride + tap * self.dilation - self.padding


@functools.cache
def _tiles(machine: Machine, is_large: bool, filters: int, itemsize: int) -> ProductTiles:
    columns = max(next_power_of_2(filters), 16)
    if not machine.is_gpu:
        return ProductTiles(192, min(columns, 256), 256)
    if itemsize == 4:
        return ProductTiles(64, min(columns, 64), 32, 3, 128)
    rows = 128 if is_large else 64
    return ProductTiles(rows, min(columns, 128), 64, 3, 2 * rows)


@kernels(EXACT_FLOAT32)
def _conv2d(
    machine: Machine,
    tiles: ProductTiles,
    axes: tuple[Axis, Axis],
    channels: int,
    filters: int,
    has_bias: bool,
    activation: str | None,
    dtype: str,
) -> Any:
    batch, (down, across) = T.dynamic("batch"), axes
    rows, columns, depth = tiles.m, tiles.n, tiles.k
    area, patch = down.steps * across.steps, down.taps * across.taps * channels

    @T.prim_func
    def conv2d(
        X: T.Tensor((batch, down.size, across.size, channels), dtype),
        W: T.Tensor((filters, patch), dtype),
        Bias: T.Tensor((filters,), dtype),
        Y: strided((batch * area, filters), dtype),
    ) -> None:
        grid = cdiv(filters, columns), T.ceildiv(batch * area, rows)
        with T.Kernel(*grid, threads=tiles.threads) as (bx, by):
            x = T.alloc_shared((rows, depth), dtype)
            w = T.alloc_shared((columns, depth), dtype)
            y = T.alloc_fragment((rows, columns), T.float32)

            m, n = by * rows, bx * columns
            T.clear(y)
            for k in T.Pipelined(cdiv(patch, depth), num_stages=tiles.stages):
                for i, j in T.Parallel(rows, depth):
                    pixel, tap = m + i, (k * depth + j) // channels
                    row = down.place(pixel % area // across.steps, tap // across.taps)
                    column = across.place(pixel % across.steps, tap % across.taps)
                    x[i, j] = T.if_then_else(
                        tap < down.taps * across.taps,
                        X[pixel // area, row, column, (k * depth + j) % channels],
                        X.dtype(0),
                    )
                T.copy(W[n : n + columns, k * depth : (k + 1) * depth], w)
                T.gemm(x, w, y, transpose_B=True)
            for i, j in T.Parallel(rows, columns):
                total = y[i, j] + Bias[n + j] if has_bias else y[i, j]
                Y[m + i, n + j] = ACTIVATIONS[activation](total)

    return conv2d


def _pair(name: str, value: Pair, least: int) -> tuple[int, ...]:
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2 or not all(isinstance(n, int) and n >= least for n in pair):
        raise ValueError(f"'{name}' is {value!r}, but must be one or two ints from {least} up")
    return pair


def axes_of(x: Tensor, weight: Tensor, stride: Pair, padding: Pair, dilation: Pair) -> list[Axis]:
    moves = _pair("stride", stride, 1), _pair("padding", padding, 0), _pair("dilation", dilation, 1)
    return list(map(Axis, x.shape[1:3], weight.shape[1:3], *moves))


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    activation: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """torch's `conv2d` with the channels last, and then an activation as in `matmul`.

    `x` is (batch, height, width, channels), `weight` is (filters, height, width, channels), and the
    result is (batch, height, width, filters).
    """
    require("x", x, [None] * 4, FLOATS)
    (batch, *image, channels), dtype, machine = x.shape, dtype_of(x), machine_for(x)
    require("weight", weight, (None, None, None, channels), [dtype])
    filters, *taps, _ = weight.shape
    if bias is not None:
        require("bias", bias, (filters,), [dtype])
    require_activation(activation)
    down, across = axes_of(x, weight, stride, padding, dilation)
    if min(down.steps, across.steps, channels, *taps) < 1:
        raise ValueError(
            f"'weight' has shape {tuple(weight.shape)}, but a filter must have elements, and fit "
            f"in the padded {image[0]} x {image[1]} image"
        )
    shape = batch, down.steps, across.steps, filters
    out = separate_result(shape, out, x=x, weight=weight)
    results = writable_matrix("out", out)
    if batch and filters:
        is_large = cdiv(len(results), 128) * cdiv(filters, 128) >= 2 * machine.units
        tiles = _tiles(machine, is_large, filters, dtype.bytes)
        kernel = _conv2d(
            machine, tiles, (down, across), channels, filters, bias is not None, activation, dtype
        )
        matrix = dense(weight).reshape(filters, -1)
        kernel(dense(x), matrix, bias if bias is None else dense(bias), results)
    return out
