"""Runs a function of scalars over arrays, with TileLang's names at hand."""

import numpy as np
from gemms import poisoned

import tilewright as tw
from tilewright.compat._modules import Facade

T = Facade("tilelang.language")


def apply(target, function, result, *arrays, **options):
    """`function` of each element of up to three arrays."""
    a, b, c = (*arrays, *arrays, *arrays)[:3]
    size = len(a)

    @T.prim_func
    def program(
        A: T.Tensor(size, a.dtype),
        B: T.Tensor(size, b.dtype),
        C: T.Tensor(size, c.dtype),
        Y: T.Tensor(size, result),
    ):
        with T.Kernel(T.ceildiv(size, 256)) as block:
            for i in T.Parallel(256):
                at = block * 256 + i
                Y[at] = function(*(A[at], B[at], C[at])[: len(arrays)])

    y = poisoned((size,), result)
    tw.compile(program, target=target, **options)(a, b, c, y)
    return y


def bits(array):
    """Those of each element, with one pattern for every NaN."""
    raw = array.view(f"uint{8 * array.itemsize}")
    return np.where(array != array, np.iinfo(raw.dtype).max, raw)
