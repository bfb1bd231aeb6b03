"""TileLang's rarer names for operations on tiles."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import tilewright.language as T
from tilewright._errors import CompileError
from tilewright.language import _buffers, _patterns, _reductions
from tilewright.language._buffers import Tile, view_of
from tilewright.language._values import Expr, plain

__all__ = [
    "all_of",
    "annotate_min_blocks_per_sm",
    "any_of",
    "atomic_addx2",
    "c2d_im2col",
    "call_pure_extern",
    "evaluate",
    "reduce",
    "reduce_abssum",
    "transpose",
    "wgmma_mma",
]

_MOST_UNROLLED = 64

wgmma_mma = T.wgmma_gemm
c2d_im2col = T.im2col
call_pure_extern = T.call_extern


def annotate_min_blocks_per_sm(n: int) -> None:
    """A wish about occupancy, which the compiler works out itself."""


def evaluate(value: object) -> None:
    """Does nothing more, since whatever has an effect had it when it was called."""


def atomic_addx2(dst: Tile, value: Tile, return_prev: bool = False) -> Any:
    return _patterns.atomic_add_run(dst, value, 2, return_prev)


def reduce(
    buffer: Any,
    out: Any,
    reduce_type: Any = None,
    dim: int = -1,
    clear: bool | None = None,
    batch: int = 1,
    annotations: Any = None,
    **named: Any,
) -> None:
    """With `clear`, as TileLang has it, one of `T.reduce_sum` and its kin. Else the language's."""
    if clear is None:
        return T.reduce(buffer, out, named.pop("op", reduce_type), dim, **named)
    nan = bool(annotations and annotations.get("nan_propagate"))
    op = reduce_type.removeprefix("abs")
    return _reductions.reduce(op, buffer, out, dim, clear, nan, magnitudes=op != reduce_type)


def reduce_abssum(
    buffer: Tile, out: Tile, dim: int = -1, batch: int = 1, annotations: object = None
) -> None:
    reduce(buffer, out, "abssum", dim, clear=True)


def _fold(combine: Callable[[Any, Any], Any], empty: bool, buffer: Tile) -> Any:
    """Each thread's own look at all the elements."""
    view = view_of(buffer, "what is tested")
    extents = [1 if extent is None else plain(extent) for extent in view.extents]

    def holds(point: Any) -> Any:
        at = [Expr(start) + index for start, index in zip(view.origin, point, strict=True)]
        return _buffers.Buffer(view.buffer)[tuple(at)] != 0

    if all(isinstance(n, int) for n in extents) and math.prod(extents) <= _MOST_UNROLLED:
        points = itertools.product(*map(range, extents))
        return functools.reduce(combine, map(holds, points), T.bool(empty))
    result, loop = T.alloc_var(T.bool, empty), T.grid(*extents)
    point = loop.begin(("i",) * len(extents), unpacked=len(extents) > 1)
    result._store(combine(result, holds(point if len(extents) > 1 else [point])))
    loop.end()
    return +result


any_of = functools.partial(_fold, T.Or, False)
all_of = functools.partial(_fold, T.And, True)


def transpose(src: _buffers.Buffer, dst: _buffers.Buffer, annotations: object = None) -> None:
    shapes = [getattr(tile, "shape", ()) for tile in (src, dst)]
    is_whole = isinstance(src, _buffers.Buffer) and isinstance(dst, _buffers.Buffer)
    if not is_whole or len(shapes[0]) != 2 or list(shapes[0]) != list(shapes[1])[::-1]:
        raise CompileError("T.transpose takes two whole matrices, of opposite shapes")
    loop = T.Parallel(*dst.shape)
    i, j = loop.begin(("i", "j"), unpacked=True)
    dst[i, j] = src[j, i]
    loop.end()
