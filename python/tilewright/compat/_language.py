"""TileLang's rarer names for what the language can say already."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import tilewright.language as T
from tilewright._errors import CompileError
from tilewright.compat._tvm import PrimExpr
from tilewright.language import _buffers, _patterns, _reductions, _threads, _trace
from tilewright.language._buffers import Element, Tile
from tilewright.language._values import Expr, Scalar, node

__all__ = [
    "Buffer",
    "PrimExpr",
    "__cos",
    "__exp",
    "__exp10",
    "__ldg",
    "__log",
    "__log2",
    "__log10",
    "__sin",
    "__tan",
    "align_up",
    "all_sync",
    "annotate_min_blocks_per_sm",
    "any_sync",
    "atomic_addx2",
    "ballot",
    "evaluate",
    "reduce_abssum",
    "transpose",
    "warp_reduce_bitand",
    "warp_reduce_bitor",
]

Buffer = T.Tensor
__cos, __exp, __log, __log2, __sin = T.cos, T.exp, T.log, T.log2, T.sin


def __exp10(x: Scalar) -> Expr:
    return T.exp2(x * math.log2(10))


def __log10(x: Scalar) -> Expr:
    return T.log2(x) * math.log10(2)


def __tan(x: Scalar) -> Expr:
    return T.sin(x) / T.cos(x)


def __ldg(load_or_buf: Any, index: Scalar | None = None) -> Any:
    return load_or_buf if index is None else load_or_buf[index]


def align_up(x: Scalar, y: Scalar) -> Any:
    return T.ceildiv(x, y) * y


def annotate_min_blocks_per_sm(n: int) -> None:
    """A wish about occupancy, which the compiler works out itself."""


def evaluate(value: object) -> None:
    """Does nothing more, since whatever has an effect had it when it was called."""


def atomic_addx2(dst: Tile, value: Tile, return_prev: bool = False) -> None:
    _patterns.atomic_add_run(dst, value, 2, return_prev)


def reduce_abssum(
    buffer: Tile, out: Tile, dim: int = -1, batch: int = 1, annotations: object = None
) -> None:
    _reductions.reduce("sum", buffer, out, dim, clear=True, nan=False, magnitudes=True)


def transpose(src: _buffers.Buffer, dst: _buffers.Buffer, annotations: object = None) -> None:
    shapes = [getattr(tile, "shape", ()) for tile in (src, dst)]
    if len(shapes[0]) != 2 or list(shapes[0]) != list(shapes[1])[::-1]:
        raise CompileError("T.transpose takes two whole matrices, of opposite shapes")
    loop = T.Parallel(*dst.shape)
    i, j = loop.begin(("i", "j"), unpacked=True)
    element = src[j, i]
    assert isinstance(element, Element)
    dst[i, j] = element
    loop.end()


warp_reduce_bitand: Callable[[Scalar], Expr] = functools.partial(
    _threads.over_warp, combine=operator.and_
)
warp_reduce_bitor: Callable[[Scalar], Expr] = functools.partial(
    _threads.over_warp, combine=operator.or_
)


def ballot(predicate: Scalar) -> Expr:
    """A bit for each lane of the warp."""
    return T.uint64(Expr(_trace.builder().ballot(node(predicate))))


def any_sync(predicate: Scalar) -> Expr:
    return T.int32(ballot(predicate) != 0)


def all_sync(predicate: Scalar) -> Expr:
    return T.int32(ballot(Expr(node(predicate)) == 0) == 0)
