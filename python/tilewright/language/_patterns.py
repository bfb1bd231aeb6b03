"""Operations that are short tile programs themselves."""

from typing import Any

from tilewright._errors import CompileError
from tilewright.language import _math
from tilewright.language._atomics import atomic_add
from tilewright.language._buffers import Buffer, Element, Tile
from tilewright.language._functions import macro
from tilewright.language._loops import Parallel, vectorized
from tilewright.language._values import Expr, Scalar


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
) -> None:
    """Loads a tile of an NHWC image's matrix of patches, counting in units of `col`'s shape."""
    rows, columns = col.shape
    _, height, width, channels = img.shape
    margin = 2 * pad - dilation * (kernel - 1) - 1
    high, wide = (height + margin) // stride + 1, (width + margin) // stride + 1
    for i, j in Parallel(rows, columns):
        pixel, tap = nhw_step * rows + i, (c_step * columns + j) // channels
        y = pixel // wide % high * stride + tap // kernel * dilation - pad
        x = pixel % wide * stride + tap % kernel * dilation - pad
        value: Any = img[pixel // (high * wide), y, x, (c_step * columns + j) % channels]
        col[i, j] = _math.if_then_else(tap < kernel * kernel, value, col.dtype(0))


def _further(corner: Element, distance: Scalar) -> Element:
    *outer, last = map(Expr, corner._indices)
    element = Buffer(corner._buffer)[(*outer, last + distance)]
    assert isinstance(element, Element)
    return element


def atomic_add_run(dst: Tile, value: Tile, count: int, return_prev: Scalar) -> None:
    if return_prev:
        raise CompileError(f"T.atomic_addx{count} returns nothing")
    if not (isinstance(dst, Element) and isinstance(value, Element)):
        atomic_add(dst, value)
        return
    loop = vectorized(count)
    distance = loop.begin(("lane",), unpacked=False)
    atomic_add(_further(dst, distance), _further(value, distance))
    loop.end()


def atomic_addx4(dst: Tile, value: Tile, return_prev: Scalar = False) -> None:
    """Adds the four elements from `value` onwards to the four from `dst` onwards."""
    atomic_add_run(dst, value, 4, return_prev)
