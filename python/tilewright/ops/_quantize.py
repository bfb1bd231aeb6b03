"""Weights of four bits: how they are stored, made and read."""

from typing import Any, NamedTuple

import tilewright.language as T
from tilewright._arrays import detached
from tilewright.math import cdiv
from tilewright.ops._machines import Machine, machine_for
from tilewright.ops._operands import FLOATS, Tensor, dtype_of, require, result, with_dense_rows
from tilewright.ops._programs import kernels, strided

RUN = 128
"""So many weights of a row fill 16 words."""
GROUPS = (32, 64, 128)
LARGEST = {"int4": 7, "fp4": 6}
_FP4_MIDPOINTS = 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5


class QuantizedWeight(NamedTuple):
    """A matrix of `depth` columns in four bits, with scales. docs/ops.md gives the layout."""

    codes: Tensor
    scales: Tensor
    format: str
    depth: int
    version: int = 1


QuantizedWeight.__module__ = "tilewright.ops"  # The name by which a pickle finds it.


def word_of(k: Any) -> Any:
    """Where weight k of a row is. A thread of a matrix instruction finds its own side by side."""
    return k // RUN * 16 + k % 8 // 2 * 4 + k % RUN // 32


def decode(word: Any, k: Any, format: str, dtype: str) -> Any:
    """Weight k, from its word. It and its neighbour are made in the two halves of one word."""
    pair = word >> T.uint32(k % 32 // 8 * 4)
    is_half = dtype == "float16"
    if format == "int4":  # As the last bits of a number in which they count ones.
        pair = pair & 0x000F000F | (0x64006400 if is_half else 0x43004300)
    else:  # As the sign, the least bits of the exponent, and the first of the fraction.
        pair = (pair & 0x00080008) << 12 | (pair & 0x00070007) << (9 if is_half else 6)
    narrow = T.float16 if is_half else T.bfloat16
    x = T.reinterpret(T.cast(pair >> T.uint32(k % 2 * 16), T.uint16), narrow)
    if format == "int4":
        return x - narrow(1032 if is_half else 136)
    return x * narrow(2.0**14 if is_half else 2.0**126)


def _encode(x: Any, format: str) -> Any:
    if format == "int4":
        return T.cast(T.clamp(T.nearbyint(x), -8, 7) + 8, T.uint32)
    steps = sum(T.cast(T.abs(x) > midpoint, T.uint32) for midpoint in _FP4_MIDPOINTS)
    return T.cast(x < 0, T.uint32) * 8 + steps


@kernels()
def _quantize(machine: Machine, format: str, group: int, dtype: str, rows: int = 32) -> Any:
    N, K = T.dynamic("N, K")
    runs = T.ceildiv(K, RUN)
    # A scale that was rounded up must not take the largest weight to infinity.
    most = T.float32(T.max_value(dtype)) * (0.99 / LARGEST[format])

    @T.prim_func
    def quantize(
        W: strided((N, K), dtype),
        Codes: T.Tensor((N, runs * 16), T.int32),
        Scales: T.Tensor((runs * (RUN // group), N), dtype),
    ) -> None:
        with T.Kernel(runs, T.ceildiv(N, rows)) as (run, block):
            w = T.alloc_shared((rows, RUN), T.float32)
            scales = T.alloc_shared((rows, RUN // group), dtype)
            T.copy(W[block * rows, run * RUN], w)
            for i, g in T.Parallel(rows, RUN // group):
                top: Any = T.alloc_var(T.float32)
                for k in T.serial(g * group, (g + 1) * group):
                    top = T.if_then_else(
                        T.isnan(w[i, k]) or T.abs(w[i, k]) > top, T.abs(w[i, k]), top
                    )
                scales[i, g] = T.if_then_else(
                    T.isfinite(top), T.min(top / LARGEST[format], most), top
                )
                Scales[run * (RUN // group) + g, block * rows + i] = scales[i, g]
            for i, pair, quarter in T.Parallel(rows, 4, 4):
                first, word = quarter * 32 + pair * 2, T.alloc_var(T.uint32)
                scale = T.cast(scales[i, quarter * 32 // group], T.float32)
                for nibble in T.unroll(8):
                    x = w[i, first + nibble % 4 * 8 + nibble // 4]
                    code = _encode(T.if_then_else(scale > 0, x / scale, 0), format)
                    word = word | code << T.uint32(4 * nibble)
                Codes[block * rows + i, run * 16 + word_of(first)] = T.reinterpret(word, T.int32)

    return quantize


def check_format(format: str) -> None:
    if format not in LARGEST:
        raise ValueError(f"unknown format {format!r}; the known ones are 'int4' and 'fp4'")


def quantize(weight: Tensor, format: str = "int4", group: int = 128) -> QuantizedWeight:
    """Rounds an (N, K) matrix to four bits, with a scale for each `group` weights of a row."""
    require("weight", weight, (None, None), FLOATS)
    check_format(format)
    if group not in GROUPS:
        raise ValueError(f"'group' is {group}, but must be 32, 64 or 128")
    weight = detached(weight)
    (rows, depth), dtype = weight.shape, dtype_of(weight)
    codes = result(weight, (rows, cdiv(depth, RUN) * 16), "int32")
    scales = result(weight, (cdiv(depth, RUN) * RUN // group, rows), dtype)
    _quantize(machine_for(weight), format, group, dtype)(with_dense_rows(weight), codes, scales)
    return QuantizedWeight(codes, scales, format, depth)
