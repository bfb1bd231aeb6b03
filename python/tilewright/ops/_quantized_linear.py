"""The product of activations and weights of four bits."""

from typing import Any

import tilewright.language as T
from tilewright.math import cdiv
from tilewright.ops import _gemm_costs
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
from tilewright.ops._overlap import require_apart
from tilewright.ops._programs import EXACT_FLOAT32, kernels, strided
from tilewright.ops._quantize import GROUPS, RUN, QuantizedWeight, check_format, decode, word_of
from tilewright.ops._tiles import GemmTiles


@kernels(EXACT_FLOAT32)
def quantized_kernel(
    machine: Machine, dtype: str, format: str, group: int, biased: bool, tiles: GemmTiles
) -> Any:
    M, N, K, words, groups = T.dynamic("M, N, K, words, groups")

    @T.prim_func
    def quantized_linear(
        X: strided((M, K), dtype),
        Codes: T.Tensor((N, words), T.int32),
        Scales: T.Tensor((groups, N), dtype),
        Bias: T.Tensor((N,), dtype),
        Y: strided((M, N), dtype),
    ) -> None:
        with T.Kernel(*tiles.grid(M, N), threads=tiles.threads) as (column, row):
            m, n = row * tiles.m, column * tiles.n
            x = T.alloc_shared((tiles.m, tiles.k), dtype)
            codes = T.alloc_shared((tiles.n, tiles.k // 8), T.int32)
            scales = T.alloc_shared((tiles.k // group, tiles.n), dtype)
            w = T.alloc_fragment((tiles.n, tiles.k), dtype)
            y = T.alloc_fragment((tiles.m, tiles.n), T.float32)

            T.clear(y)
            for step in T.Pipelined(T.ceildiv(K, tiles.k), num_stages=tiles.stages):
                T.copy(Codes[n, step * (tiles.k // 8)], codes)
                T.copy(Scales[step * (tiles.k // group), n], scales)
                T.copy(X[m, step * tiles.k], x)
                for j, k in T.Parallel(tiles.n, tiles.k):
                    word = T.reinterpret(codes[j, word_of(k)], T.uint32)
                    w[j, k] = decode(word, k, format, dtype) * scales[k // group, j]
                T.gemm(x, w, y, transpose_B=True)

            for i, j in T.Parallel(tiles.m, tiles.n):
                Y[m + i, n + j] = y[i, j] + Bias[n + j] if biased else y[i, j]

    return quantized_linear


def _group_of(weight: QuantizedWeight, dtype: str) -> int:
    """Refuses a weight whose parts do not belong together."""
    if not isinstance(weight, QuantizedWeight):
        raise TypeError(f"'weight' must come from ops.quantize, not be a {type(weight).__name__}")
    if weight.version != 1:
        raise ValueError(f"'weight' has version {weight.version}, which needs a later Tilewright")
    check_format(weight.format)
    runs = cdiv(weight.depth, RUN)
    require("weight.codes", weight.codes, (None, runs * 16), ("int32",))
    require("weight.scales", weight.scales, (None, len(weight.codes)), (dtype,))
    for group in GROUPS:
        if len(weight.scales) * group == runs * RUN:
            return group
    raise ValueError(f"'weight' has {len(weight.scales)} scales for {weight.depth} columns")


def quantized_linear(
    x: Tensor, weight: QuantizedWeight, bias: Tensor | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`x @ weight.T + bias`, with each weight scaled and rounded to the dtype of `x`."""
    require_rows("x", x, FLOATS)
    dtype, machine = dtype_of(x), machine_for(x)
    group, columns = _group_of(weight, dtype), len(weight.codes)
    require("x", x, (*x.shape[:-1], weight.depth), (dtype,))
    if bias is not None:
        require("bias", bias, (columns,), (dtype,))
        bias = dense(bias)
    y = result(x, (*x.shape[:-1], columns), dtype, out)
    require_apart(out, x=x, bias=bias, codes=weight.codes, scales=weight.scales)
    rows = as_matrix(x)
    tiles = _gemm_costs.quantized_tiles(machine, len(rows), dtype.bytes)
    kernel = quantized_kernel(machine, dtype, weight.format, group, bias is not None, tiles)
    kernel(rows, dense(weight.codes), dense(weight.scales), bias, writable_matrix("out", y))
    return y
