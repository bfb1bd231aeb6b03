"""Operations that are short tile programs themselves."""

import math
from typing import Any

from tilewright.language import _math
from tilewright.language._atomics import atomic_add
from tilewright.language._buffers import Buffer, Element, Elements, Slice, Tile, further, view_of
from tilewright.language._functions import macro
from tilewright.language._loops import Parallel, vectorized
from tilewright.language._values import Scalar, Vector


@macro
def im2col(
    img: Buffer,
    col: Buffer,
    nhw_step: Any,
    c_step: Any,
    kernel: int,
    stride: int,
    dilation: int,
    pad: int,
    eviction_policy: str | None = None,
    annotations: object = None,
) -> None:
    """Loads a tile of an NHWC image's matrix of patches, counting in units of `col`'s shape."""
    rows, columns = col.shape
    _, height, width, channels = img.shape
    margin = 2 * pad - dilation * (kernel - 1) - 1
    high, wide = (height + margin) // stride + 1, (width + margin) // stride + 1
    for i, j in Parallel(rows, columns):
        pixel, tap = nhw_step * rows + i, (c_step * columns + j) // channels
        y = pixel // wide % high * stride + tap // kernel % kernel * dilation - pad
        x = pixel % wide * stride + tap % kernel * dilation - pad
        value: Any = img[pixel // (high * wide), y, x, (c_step * columns + j) % channels]
        col[i, j] = _math.if_then_else(tap < kernel * kernel, value, col.dtype(0))


def _first_of(run: Any, count: int) -> Any:
    is_run = isinstance(run, Buffer | Slice) and all(isinstance(n, int) for n in run.shape)
    if is_run and run.shape[-1] == math.prod(run.shape) == count:
        return further(view_of(run, "an operand"), 0)
    return run


def atomic_add_run(dst: Any, value: Any, count: int, return_prev: Scalar) -> Any:
    if isinstance(dst, Elements) or isinstance(value, Vector):
        return atomic_add(dst, value, return_prev=bool(return_prev))
    dst, value = (_first_of(each, count) for each in (dst, value))
    if not (isinstance(dst, Element) and isinstance(value, Element)):
        return atomic_add(dst, value, return_prev=bool(return_prev))
    to, source = view_of(dst, "the target"), view_of(value, "the operand")
    if return_prev:
        lanes = Vector(further(source, lane, count) for lane in range(count))
        return atomic_add(dst, lanes, return_prev=True)
    loop = vectorized(count)
    distance = loop.begin(("lane",), unpacked=False)
    atomic_add(further(to, distance, count), further(source, distance, count))
    loop.end()
    return None


def atomic_addx4(dst: Tile, value: Tile, return_prev: Scalar = False) -> Any:
    """Adds the four elements from `value` onwards to the four from `dst` onwards."""
    return atomic_add_run(dst, value, 4, return_prev)
