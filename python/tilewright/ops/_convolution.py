"""Convolution, as the GEMM of a matrix of patches that is never stored and one of filters."""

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
from tilewright.ops._tiles import GemmTiles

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

    def sees(self, step: Any, tap: Any) -> Any:
        return T.And(self.place(step, tap) >= 0, self.place(step, tap) < self.size)


@functools.cache
def _tiles(machine: Machine, shifts: bool, waves: int, filters: int, itemsize: int) -> GemmTiles:
    """`waves` is how often tiles of 128 x 128 would fill the machine, up to 4."""
    columns = max(next_power_of_2(filters), 16)
    if not machine.is_gpu:
        return GemmTiles(192, min(columns, 256), 256)
    if itemsize == 4:
        return GemmTiles(64, min(columns, 64), 32, 3, 128)
    if shifts and waves >= 4:
        return GemmTiles(
            *((128, 256) if filters % 256 == 0 else (256, min(columns, 128))), 64, 4, 256
        )
    rows = 128 if waves else 64
    return GemmTiles(rows, min(columns, 128), 64, 4 if shifts else 3, 2 * rows)


@T.macro
def _gather(
    X: Any, W: Any, y: Any, m: Any, n: Any, axes: tuple[Axis, Axis], tiles: GemmTiles
) -> None:
    """Accumulates the GEMMs of patches that are gathered element by element."""
    (down, across), (filters, taps, channels), depth = axes, W.shape, tiles.k
    x = T.alloc_shared((tiles.m, depth), X.dtype)
    w = T.alloc_shared((tiles.n, depth), X.dtype)
    Filters, area = T.reshape(W, (filters, taps * channels)), down.steps * across.steps
    for k in T.Pipelined(cdiv(taps * channels, depth), num_stages=tiles.stages):
        for i, j in T.Parallel(tiles.m, depth):
            pixel, tap = m + i, (k * depth + j) // channels
            row = down.place(pixel % area // across.steps, tap // across.taps)
            column = across.place(pixel % across.steps, tap % across.taps)
            at = pixel // area, row, column, (k * depth + j) % channels
            x[i, j] = T.if_then_else(tap < taps, X[at], X.dtype(0))
        T.copy(Filters[n : n + tiles.n, k * depth : (k + 1) * depth], w)
        T.gemm(x, w, y, transpose_B=True)


@T.macro
def _shift(
    X: Any, W: Any, y: Any, m: Any, n: Any, axes: tuple[Axis, Axis], tiles: GemmTiles
) -> None:
    """The same where the image keeps its size. A tap then reads a run of pixels, as a plain tile,
    and those that have come from over an edge are cleared."""
    (down, across), (_, taps, channels), depth = axes, W.shape, tiles.k
    x = T.alloc_shared((tiles.m, depth), X.dtype)
    w = T.alloc_shared((tiles.n, depth), X.dtype)
    seen = T.alloc_fragment((tiles.m, depth), X.dtype) if taps > 1 else x
    Pixels = T.reshape(X, (X.shape[0] * down.size * across.size, channels))
    for k in T.Pipelined(taps * cdiv(channels, depth), num_stages=tiles.stages):
        tap, c = k % taps, k // taps * depth
        first = (
            m + down.place(0, tap // across.taps) * across.size + across.place(0, tap % across.taps)
        )
        T.copy(Pixels[first : first + tiles.m, c : c + depth], x)
        T.copy(W[n : n + tiles.n, tap, c : c + depth], w)
        if taps > 1:
            T.copy(x, seen)
            for i, j in T.Parallel(tiles.m, depth):
                row, column = (m + i) // across.size % down.size, (m + i) % across.size
                is_inside = T.And(
                    down.sees(row, tap // across.taps), across.sees(column, tap % across.taps)
                )
                seen[i, j] = T.if_then_else(is_inside, seen[i, j], X.dtype(0))
        T.gemm(seen, w, y, transpose_B=True)


@kernels(EXACT_FLOAT32)
def _conv2d(
    machine: Machine,
    tiles: GemmTiles,
    shifts: bool,
    axes: tuple[Axis, Axis],
    channels: int,
    filters: int,
    has_bias: bool,
    activation: str | None,
    dtype: str,
) -> Any:
    batch, (down, across) = T.dynamic("batch"), axes
    pixels = batch * (down.steps * across.steps)

    @T.prim_func
    def conv2d(
        X: T.Tensor((batch, down.size, across.size, channels), dtype),
        W: T.Tensor((filters, down.taps * across.taps, channels), dtype),
        Bias: T.Tensor((filters,), dtype),
        Y: strided((pixels, filters), dtype),
    ) -> None:
        with T.Kernel(*tiles.grid(pixels, filters), threads=tiles.threads) as (bx, by):
            m, n = by * tiles.m, bx * tiles.n
            y = T.alloc_fragment((tiles.m, tiles.n), T.float32)
            T.clear(y)
            (_shift if shifts else _gather)(X, W, y, m, n, axes, tiles)
            for i, j in T.Parallel(tiles.m, tiles.n):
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
        keeps_size = all(axis.stride == 1 and axis.steps == axis.size for axis in (down, across))
        shifts = keeps_size and machine.has_wgmma and dtype.bytes == 2 and channels % 32 == 0
        waves = min(cdiv(len(results), 128) * cdiv(filters, 128) // machine.units, 4)
        tiles = _tiles(machine, shifts, waves, filters, dtype.bytes)
        sizes = (down, across), channels, filters
        kernel = _conv2d(machine, tiles, shifts, *sizes, bias is not None, activation, dtype)
        matrix = dense(weight).reshape(filters, -1, channels)
        kernel(dense(x), matrix, bias if bias is None else dense(bias), results)
    return out
