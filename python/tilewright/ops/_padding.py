"""A GPU loads a matrix at full speed only if its rows start on multiples of 16 bytes."""

import math
from typing import Any

import tilewright.language as T
from tilewright._arrays import is_torch
from tilewright.math import cdiv
from tilewright.ops._machines import Machine
from tilewright.ops._operands import Tensor, dtype_of, result, strides_of
from tilewright.ops._programs import kernels, strided

LINE_BYTES = 128


@kernels()
def _copy(machine: Machine, dtype: str, rows: int = 16, columns: int = 256) -> Any:
    batch, M, N = T.dynamic("batch, M, N")

    @T.prim_func
    def pad(X: strided((batch, M, N), dtype), Y: strided((batch, M, N), dtype)) -> None:
        with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, rows), batch) as (column, row, b):
            x = T.alloc_fragment((rows, columns), dtype)
            T.copy(X[b, row * rows, column * columns], x)
            T.copy(x, Y[b, row * rows, column * columns])

    return pad


def _row_alignment(matrices: Tensor) -> int:
    start = matrices.data_ptr() if is_torch(matrices) else matrices.ctypes.data
    strides = (stride * matrices.itemsize for stride in strides_of(matrices)[:-1])
    return math.gcd(LINE_BYTES, start, *strides)


def is_aligned(matrices: Tensor) -> bool:
    return _row_alignment(matrices) >= 16


def alignment_of(a: Tensor, b: Tensor) -> int:
    """128, 32 or 16: the bytes that the rows of both start on a multiple of."""
    least = min(_row_alignment(a), _row_alignment(b))
    return 128 if least == 128 else 32 if least >= 32 else 16


def aligned(machine: Machine, matrices: Tensor) -> Tensor:
    """The matrices if their rows are aligned, or else a copy whose rows start cache lines."""
    if is_aligned(matrices):
        return matrices
    dtype, width = dtype_of(matrices), matrices.shape[-1]
    line = LINE_BYTES // dtype.bytes
    copy = result(matrices, (*matrices.shape[:-1], cdiv(width, line) * line), dtype)[..., :width]
    _copy(machine, dtype)(*(x if x.ndim == 3 else x[None] for x in (matrices, copy)))
    return copy
